//! Which messages a channel's delivery tags stand for. Tags are given in runs, and kept as runs.

use std::collections::VecDeque;
use std::ops::Range;

use crate::model::{Millis, NEVER, QueueId, Seat, SeqSet};

/// Settled entries that may linger behind an unsettled one, however few the others are.
const LINGERING_MAX: usize = 64;
/// Room that a list keeps after a burst. No budget counts it, but steady traffic must not allocate.
const KEPT_ENTRIES: usize = 1024;

/// Where delivered messages came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Source {
    pub queue: QueueId,
    pub seat: Seat,
}

struct Entry {
    first_tag: u64,
    first_sequence: u64,
    source: Source,
    count: u32,
    unsettled: u32,
}

impl Entry {
    #[inline]
    fn end_tag(&self) -> u64 {
        self.first_tag + u64::from(self.count)
    }
}

/// Tags that have to be settled in time.
struct Timed {
    tags: Range<u64>,
    deadline: Millis,
    timeout_ms: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    last_tag: u64,
    outstanding: SeqSet,
    /// In the order of their tags. Settled ones linger until they reach the front, or are many.
    entries: VecDeque<Entry>,
    settled_entries: usize,
    /// Unsettled deliveries to consumers, which is what a channel-wide prefetch counts.
    pub consumed: u64,
    timed: Vec<Timed>,
}

impl Ledger {
    pub fn issued(&self) -> u64 {
        self.last_tag
    }

    pub fn outstanding(&self) -> u64 {
        self.outstanding.len()
    }

    pub fn first_outstanding(&self) -> Option<u64> {
        self.outstanding.first()
    }

    /// Gives out tags, and returns the first.
    #[inline]
    pub fn issue(&mut self, count: u32) -> u64 {
        self.last_tag += u64::from(count);
        self.last_tag + 1 - u64::from(count)
    }

    /// Notes that tags just given out await acknowledgement.
    #[inline]
    pub fn record(&mut self, first_tag: u64, source: Source, sequences: Range<u64>) {
        let count = sequences.end - sequences.start;
        self.outstanding.insert(first_tag..first_tag + count);
        self.consumed += if source.seat == Seat::NONE { 0 } else { count };
        self.entries.push_back(Entry {
            first_tag,
            first_sequence: sequences.start,
            source,
            count: count as u32,
            unsettled: count as u32,
        });
    }

    #[inline]
    pub fn is_outstanding(&self, tag: u64) -> bool {
        self.outstanding.contains(tag)
    }

    /// Takes one tag out of the outstanding ones, and says whether it was there.
    #[inline]
    pub fn claim(&mut self, tag: u64) -> bool {
        tag <= self.last_tag && self.outstanding.remove(tag..tag + 1) > 0
    }

    /// Takes the first run below `end` out of the outstanding tags.
    pub fn claim_run(&mut self, end: u64) -> Option<Range<u64>> {
        let tags = self.outstanding.first_run_in(0..end)?;
        self.outstanding.remove(tags.clone());
        Some(tags)
    }

    pub fn unclaim(&mut self, tags: Range<u64>) {
        self.outstanding.insert(tags);
    }

    /// Forgets claimed tags, and shows their messages to `settle`.
    #[inline]
    pub fn resolve(&mut self, tags: Range<u64>, mut settle: impl FnMut(Source, Range<u64>)) {
        let at_front = self.entries.front().is_some_and(|first| tags.start < first.end_tag());
        let mut at = if at_front { 0 } else { self.entries.partition_point(|entry| entry.end_tag() <= tags.start) };
        while let Some(entry) = self.entries.get_mut(at).filter(|entry| entry.first_tag < tags.end) {
            let (start, end) = (tags.start.max(entry.first_tag), tags.end.min(entry.end_tag()));
            let first = entry.first_sequence + (start - entry.first_tag);
            settle(entry.source, first..first + (end - start));
            self.consumed -= if entry.source.seat == Seat::NONE { 0 } else { end - start };
            entry.unsettled -= (end - start) as u32;
            self.settled_entries += usize::from(entry.unsettled == 0);
            at += 1;
        }
        while self.entries.pop_front_if(|entry| entry.unsettled == 0).is_some() {
            self.settled_entries -= 1;
        }
        if self.settled_entries > LINGERING_MAX.max(self.entries.len() / 2) {
            self.entries.retain(|entry| entry.unsettled > 0);
            self.settled_entries = 0;
        }
        if self.entries.capacity() > KEPT_ENTRIES && self.entries.len() < self.entries.capacity() / 8 {
            self.shrink();
        }
    }

    /// Returns the deadline.
    pub fn set_timeout(&mut self, tags: Range<u64>, timeout_ms: u64, now: Millis) -> Millis {
        if self.timed.len() == self.timed.capacity() {
            self.forget_timely();
            self.timed.reserve(self.timed.len());
        }
        let deadline = now.saturating_add(timeout_ms).saturating_add(1);
        self.timed.push(Timed { tags, deadline, timeout_ms });
        deadline
    }

    pub fn deadline(&self) -> Millis {
        self.timed.iter().map(|timed| timed.deadline).min().unwrap_or(NEVER)
    }

    /// The timeout that some delivery has exceeded.
    pub fn exceeded_timeout_ms(&mut self, now: Millis) -> Option<u64> {
        self.forget_timely();
        self.timed.iter().find(|timed| timed.deadline <= now).map(|timed| timed.timeout_ms)
    }

    #[cold]
    fn shrink(&mut self) {
        self.entries.shrink_to(KEPT_ENTRIES.max(2 * self.entries.len()));
        self.forget_timely();
        self.timed.shrink_to(KEPT_ENTRIES.max(2 * self.timed.len()));
    }

    fn forget_timely(&mut self) {
        self.timed.retain(|timed| self.outstanding.first_run_in(timed.tags.clone()).is_some());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ShardId;

    #[test]
    fn the_room_for_a_burst_is_given_back() {
        let source = Source { queue: QueueId { shard: ShardId(0), slot: 0, generation: 0 }, seat: Seat::NONE };
        let (mut ledger, tags) = (Ledger::default(), 1..100 * KEPT_ENTRIES as u64);
        for tag in tags.clone() {
            assert_eq!(ledger.issue(1), tag);
            ledger.record(tag, source, tag..tag + 1);
            ledger.set_timeout(tag..tag + 1, 1_000, 0);
        }
        // The first stays unacknowledged.
        for tag in tags.skip(1) {
            assert!(ledger.claim(tag));
            ledger.resolve(tag..tag + 1, |_, sequences| assert_eq!(sequences.start, tag));
        }
        assert!(ledger.entries.capacity() <= KEPT_ENTRIES && ledger.timed.capacity() <= KEPT_ENTRIES);
        assert_eq!(ledger.exceeded_timeout_ms(2_000), Some(1_000));
    }
}
