//! Reading a shard's write-ahead log after a crash.
//!
//! A commit starts only when the one before it is synced. So a gap with a commit after it is
//! damage, and a gap with none after it is a write that the crash tore. That is cut at the
//! gap, so that no message comes back without those before it.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use super::entry::{Entry, Kind, Marker, Secret, guess_queues, scan};
use super::header::FILE_HEADER_BYTES;
use super::index::{LogState, decode};
use super::segment::BlockBuilder;
use super::{
    AlignedBuffer, BLOCK_BYTES, Block, Damage, Disk, Extent, FileId, FileName, Mark, Purpose, QueueState, Tally,
};
use crate::model::{Record, StoreId, first_of_lane, lane_of};

/// Shows each intact entry of a shard's log to `visit`, and returns the damage with its bytes.
pub(super) fn read_log(
    disk: &dyn Disk,
    secret: Secret,
    log: LogState,
    files: &BTreeMap<FileName, u64>,
    mut visit: impl FnMut(Entry<'_>),
) -> io::Result<Vec<(Damage, Vec<u8>)>> {
    let mut damage = Vec::new();
    let mut buffers: [AlignedBuffer; 2] = Default::default();
    // Shared by both files: a commit in the newer one vouches for the end of the older.
    let (mut beyond_gap, mut torn) = (Vec::new(), Vec::new());
    for (id, buffer) in [log.first, FileId { serial: log.first.serial + 1, ..log.first }].into_iter().zip(&mut buffers)
    {
        let (file, marker) = (FileName::log(id), secret.marker(id));
        let Some(&length) = files.get(&file).filter(|_| !log.closed) else { continue };
        let bytes = disk.read(file, 0, length as usize, buffer)?;
        let gap = |place: Range<usize>| {
            (!place.is_empty()).then(|| Gap { file, marker, offset: place.start, bytes: &bytes[place] })
        };
        let mut end = FILE_HEADER_BYTES;
        for (place, entry) in scan(bytes, marker) {
            if entry.kind == Kind::Commit {
                beyond_gap.drain(..).for_each(&mut visit);
                // Between the previous commit's end and this one there is only padding.
                torn.extend(gap(end..entry.sequence as usize));
                damage.extend(torn.drain(..).flat_map(Gap::describe));
            } else {
                torn.extend(gap(end..place.start));
                if torn.is_empty() { visit(entry) } else { beyond_gap.push(entry) }
            }
            end = place.end;
        }
    }
    if let Some(Gap { file, offset, .. }) = torn.first() {
        tracing::info!(%file, offset = offset / BLOCK_BYTES * BLOCK_BYTES, "the log's last write was torn");
    }
    Ok(damage)
}

/// Where entries should be, and none is intact.
struct Gap<'a> {
    file: FileName,
    marker: Marker,
    offset: usize,
    bytes: &'a [u8],
}

impl Gap<'_> {
    /// One [`Damage`] for each queue that seems to have had messages in it.
    fn describe(self) -> Vec<(Damage, Vec<u8>)> {
        let Self { file, marker, offset, bytes } = self;
        let mut lost: BTreeMap<Option<StoreId>, u64> = BTreeMap::new();
        guess_queues(bytes, marker).into_iter().for_each(|queue| *lost.entry(Some(queue)).or_default() += 1);
        if lost.is_empty() {
            lost.insert(None, 0);
        }
        let damage =
            |(queue, messages)| Damage { queue, file, offset: offset as u64, lost: Tally { messages, body_bytes: 0 } };
        lost.into_iter().map(|lost| (damage(lost), bytes.to_vec())).collect()
    }
}

/// What the log says of one queue, on top of its last checkpoint.
pub(super) struct QueueReplay {
    state: QueueState,
    lanes: BTreeMap<usize, LaneReplay>,
}

#[derive(Default)]
struct LaneReplay {
    blocks: BlockBuilder,
    settled: Vec<Range<u64>>,
    /// The cursor had passed all that has a mark.
    marked_end: u64,
    has_gaps: bool,
}

impl QueueReplay {
    pub fn new(state: QueueState) -> Self {
        Self { state, lanes: BTreeMap::new() }
    }

    pub fn apply(&mut self, entry: Entry<'_>) {
        let number = lane_of(entry.sequence);
        let lane = self.lanes.entry(number).or_default();
        let state = self.state.lane_mut(number);
        if entry.kind == Kind::Message && entry.sequence >= state.next {
            lane.has_gaps |= entry.sequence > std::mem::replace(&mut state.next, entry.sequence + 1);
            let record = Record::first(entry.payload);
            if let Some(due) = record.expires_at() {
                let mark = Mark::Due { purpose: Purpose::Leave, due, note: record.body().len() as u32 };
                self.state.marks.push((entry.sequence..entry.sequence + 1, mark));
                self.state.expires = true;
            }
            lane.blocks.push(entry.sequence, entry.payload, 0);
        } else if entry.kind == Kind::Mark
            && let Some((count, mark)) = decode::<(u64, Mark)>(entry.payload)
        {
            let range = entry.sequence..entry.sequence + count;
            lane.marked_end = lane.marked_end.max(range.end);
            match mark {
                Mark::Settled => lane.settled.push(range),
                _ => self.state.marks.push((range, mark)),
            }
        }
    }

    /// Drops the extents that are dead now. Returns the queue's state at the crash, and the live
    /// blocks that only the log has.
    pub fn finish(mut self, extents: &mut Vec<Extent>) -> (QueueState, Vec<Block>) {
        let mut live_blocks = Vec::new();
        for (number, mut lane) in self.lanes {
            let state = &mut self.state.lanes[number];
            let blocks = lane.blocks.finish();
            lane.settled.sort_unstable_by_key(|range| range.start); // So that the set shrinks from its front.
            let passed = state.cursor..lane.marked_end.max(state.cursor);
            // Only where there are messages: transient ones may have taken any number of numbers.
            let stored = extents.iter().map(Extent::range).chain(blocks.iter().map(|block| block.range.clone()));
            for range in stored {
                state.unsettled.insert(range.start.max(passed.start)..range.end.min(passed.end));
            }
            for range in lane.settled {
                state.unsettled.remove(range);
            }
            state.cursor = passed.end;
            state.next = state.next.max(state.cursor);
            self.state.marks.extend(lane.has_gaps.then(|| (first_of_lane(number)..state.next, Mark::Gaps)));
            live_blocks.extend(blocks.into_iter().filter(|block| state.any_live(block.range.clone())));
        }
        let lanes = &self.state.lanes;
        extents.retain(|extent| lanes[lane_of(extent.first)].any_live(extent.range()));
        self.state.marks.retain(|(range, _)| lanes[lane_of(range.start)].any_live(range.clone()));
        (self.state, live_blocks)
    }
}
