//! The segments that one shard reads from, and which of them have become garbage.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem;
use std::sync::Arc;

use super::FileId;
use super::checkpoint::SegmentHold;
use crate::limits::RECLAIM_MS;
use crate::model::{Millis, NEVER};

/// So few that surveying them costs nothing to speak of.
const FEW_SEGMENTS: usize = 16;

/// The live bytes in each segment, as the queues see them.
pub type Usage = HashMap<FileId, u64>;

struct Segment {
    hold: SegmentHold,
    bytes: u64,
    /// A failed checkpoint may have entered it in the index, so it stays until one has succeeded.
    in_doubt: bool,
}

impl Segment {
    fn holders(&self) -> usize {
        Arc::strong_count(&self.hold)
    }

    /// The shards that hold a file answer for equal parts of it.
    fn share_bytes(&self) -> u64 {
        self.bytes / self.holders() as u64
    }
}

pub(super) struct Holdings {
    segments: BTreeMap<FileId, Segment>,
    /// Other shards' holds on these segments, and when to count them again.
    other_holds: usize,
    count_holds_at: Millis,
}

impl Holdings {
    pub fn new() -> Self {
        // So that the first count leads to a look for garbage that the last run has left.
        Self { segments: BTreeMap::new(), other_holds: usize::MAX, count_holds_at: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub fn are_few(&self) -> bool {
        self.segments.len() <= FEW_SEGMENTS
    }

    pub fn hold(&mut self, hold: SegmentHold, bytes: u64) {
        self.segments.insert(*hold, Segment { hold, bytes, in_doubt: false });
    }

    pub fn hold_in_doubt(&mut self, id: FileId) {
        self.segments.insert(id, Segment { hold: Arc::new(id), bytes: 0, in_doubt: true });
    }

    pub fn end_doubts(&mut self) {
        self.segments.values_mut().for_each(|segment| segment.in_doubt = false);
    }

    pub fn take_unused(&mut self, usage: &Usage) -> Vec<SegmentHold> {
        let unused = self.segments.extract_if(.., |id, segment| !usage.contains_key(id) && !segment.in_doubt);
        unused.map(|(_, segment)| segment.hold).collect()
    }

    /// The emptiest segments that are mostly dead, with at most `budget_bytes` live between them.
    pub fn sparse(&self, usage: &Usage, mut budget_bytes: u64) -> HashSet<FileId> {
        let live = self.segments.iter().filter_map(|(id, segment)| Some((*usage.get(id)?, *id, segment.share_bytes())));
        let mut sparse: Vec<_> = live.filter(|(live, _, bytes)| live * 2 < *bytes).collect();
        sparse.sort_unstable();
        let fits = |&(live, ..): &(u64, FileId, u64)| {
            let fits = budget_bytes > 0;
            budget_bytes = budget_bytes.saturating_sub(live);
            fits
        };
        sparse.into_iter().take_while(fits).map(|(_, id, _)| id).collect()
    }

    /// Whether another shard has let go of a segment. That makes it sparser for this one, and nothing announces it.
    #[inline]
    pub fn poll_sparser(&mut self, now: Millis) -> bool {
        if now < self.count_holds_at {
            return false;
        }
        let holds = self.segments.values().map(|segment| segment.holders() - 1).sum();
        self.count_holds_at = if holds > 0 { now + RECLAIM_MS } else { NEVER };
        holds < mem::replace(&mut self.other_holds, holds)
    }

    pub fn deadline(&self) -> Millis {
        self.count_holds_at
    }
}
