//! A queue's part in checkpoints: what of it is on disk, and what should be written.

use std::collections::HashSet;
use std::sync::Arc;

use super::Queue;
use super::lane::Lane;
use crate::limits::{EXTENT_BYTES, MESSAGE_OVERHEAD_BYTES};
use crate::model::lane_of;
use crate::store::{Checkpoint, Extent, FileId, Loaded, QueueState, Rewrite, Rewritten, Usage};

/// Extents below this size are merged as a queue grows, so that many slow queues don't end up
/// with an extent, and its memory, for each message.
const MERGED_BYTES: usize = EXTENT_BYTES / 8;

/// What a shard wants of a checkpoint.
pub struct SpillOrder {
    /// Whether transient messages are written too.
    pub free_memory: bool,
    /// Whether every stored queue's state is written, changed or not.
    pub all_states: bool,
    /// Segments to move out of.
    pub sparse: HashSet<FileId>,
    /// What may yet be read back for merging.
    pub merge_bytes: usize,
}

impl Queue {
    /// Forgets dead extents, and adds the live bytes of the others to `usage`.
    pub fn survey(&mut self, usage: &mut Usage) {
        self.drop_dead_pages();
        for lane in self.lanes.iter_mut().filter(|lane| !lane.shelf.extents.is_empty()) {
            let mut extents = std::mem::take(&mut lane.shelf.extents);
            extents.retain(|shelved| {
                let live = live_bytes(lane, &shelved.extent);
                if live > 0 {
                    *usage.entry(shelved.extent.segment).or_default() += live as u64;
                }
                live > 0
            });
            extents.shrink_to(2 * extents.len());
            lane.shelf.extents = extents;
        }
    }

    pub fn plan_checkpoint(&mut self, order: &mut SpillOrder, checkpoint: &mut Checkpoint) {
        self.tidy_schedule();
        for lane in &mut self.lanes {
            let flush = order.free_memory || lane.lasting_end > lane.shelf.stored_end;
            for Sources { extents, blocks, .. } in choose_sources(lane, flush, order) {
                let blocks: Vec<_> = lane.shelf.blocks.range_mut(blocks).map(|block| block.freeze()).collect();
                let ranges = extents.iter().map(Extent::range).chain(blocks.iter().map(|block| block.range.clone()));
                let Some(range) = ranges.reduce(|first, last| first.start..last.end) else { continue };
                checkpoint.rewrites.push(Rewrite {
                    queue: self.store_id,
                    stored: self.settings.stored,
                    stores_all: self.settings.kind.stores_all(),
                    state: Arc::new(lane.state_within(range.clone())),
                    range,
                    extents,
                    blocks,
                });
            }
        }
        if (std::mem::take(&mut self.changed) || order.all_states) && self.has_stored_state {
            checkpoint.states.push((self.store_id, self.state()));
        }
    }

    pub fn handle_rewritten(&mut self, Rewritten { extent, damage, .. }: Rewritten) {
        let lane = &mut self.lanes[lane_of(extent.first)];
        lane.shelf.replace(extent);
        damage.iter().for_each(|damage| lane.forget_lost(extent.range(), damage.lost));
        self.rouse_readers();
    }

    pub fn handle_loaded(&mut self, extent: &Extent, loaded: Loaded, name: &str) {
        let damage = self.lanes[lane_of(extent.first)].handle_loaded(extent, loaded);
        damage.inspect(|damage| damage.report(Some(name)));
        self.rouse_readers();
    }

    /// Drops what is cached from disk; with `keep_heads`, not what consumers will want next.
    pub fn evict(&mut self, keep_heads: bool) {
        let keep_heads = keep_heads && !self.consumers.is_empty();
        for lane in self.lanes.iter_mut().filter(|lane| lane.shelf.footprint.cached_bytes > 0) {
            let seen_end = self.groups.as_ref().map_or(0, |groups| groups.seen_end);
            let head = lane.first_ready().map(|first| first..first.max(seen_end));
            let next = Some(lane.first_undelivered())
                .into_iter()
                .chain(self.stream.iter().flat_map(|stream| stream.positions()));
            lane.shelf.evict(head.into_iter().chain(next.map(|at| at..at)).filter(|_| keep_heads));
        }
    }

    fn state(&self) -> QueueState {
        let counted = self.delivery_counts.iter().flat_map(|counts| counts.marks());
        let dead = self.dead_letters.iter().flat_map(|letters| letters.marks());
        let scheduled = self.schedule.iter().flat_map(|schedule| schedule.marks());
        // Counts come first: in the log, one that follows a wait ends it.
        let marks = counted.chain(self.lanes.iter().flat_map(Lane::marks)).chain(dead).chain(scheduled).collect();
        QueueState { lanes: self.lanes.iter().map(Lane::state).collect(), marks, expires: self.expiry.is_some() }
    }
}

/// An estimate, which is 0 only if the extent is dead.
fn live_bytes(lane: &Lane, extent: &Extent) -> usize {
    let live = lane.live_in(extent.range()).min(extent.tally.messages);
    (u64::from(extent.bytes) * live).div_ceil(extent.tally.messages.max(1)) as usize
}

/// What one new extent is made from.
#[derive(Default)]
struct Sources {
    extents: Vec<Extent>,
    blocks: std::ops::Range<usize>,
    bytes: usize,
}

fn choose_sources(lane: &Lane, flush: bool, order: &mut SpillOrder) -> Vec<Sources> {
    let shelf = &lane.shelf;
    let unspilled = if flush { shelf.block_from(shelf.stored_end)..shelf.blocks.len() } else { 0..0 };
    let block_bytes = |at: usize| {
        let block = &shelf.blocks[at];
        block.bytes().len() + block.range.clone().count() * MESSAGE_OVERHEAD_BYTES
    };

    // As in a binary counter, the new messages take in extents about as small as they have become.
    let mut merged_from = shelf.extents.len();
    let mut merged_bytes: usize = unspilled.clone().map(block_bytes).sum();
    for bytes in shelf.extents.iter().rev().map(|shelved| shelved.extent.bytes as usize) {
        if 2 * bytes > 3 * merged_bytes || merged_bytes + bytes > MERGED_BYTES || bytes > order.merge_bytes {
            break;
        }
        merged_from -= 1;
        merged_bytes += bytes;
        order.merge_bytes -= bytes;
    }

    let mut groups = vec![];
    let mut group = Sources::default();
    let mut make_room = |group: &mut Sources, bytes: usize| {
        // An extent that has died since the survey adds no bytes, but its numbers are in the group.
        if (group.bytes > 0 || !group.extents.is_empty()) && group.bytes.saturating_add(bytes) > EXTENT_BYTES {
            groups.push(std::mem::take(group));
        }
    };
    let first = if order.sparse.is_empty() { merged_from } else { 0 };
    for (at, extent) in (first..).zip(shelf.extents.range(first..).map(|shelved| shelved.extent)) {
        if at < merged_from && !order.sparse.contains(&extent.segment) {
            // An extent that stays keeps its neighbours apart.
            make_room(&mut group, usize::MAX);
            continue;
        }
        let bytes = live_bytes(lane, &extent);
        make_room(&mut group, bytes);
        group.bytes += bytes;
        group.extents.push(extent);
    }
    for at in unspilled {
        make_room(&mut group, block_bytes(at));
        group.bytes += block_bytes(at);
        group.blocks = if group.blocks.is_empty() { at } else { group.blocks.start }..at + 1;
    }
    make_room(&mut group, usize::MAX);
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SeqSet;
    use crate::store::{LaneState, RecoveredLane, Tally};

    #[test]
    fn a_new_extent_never_spans_one_that_stays() {
        let extent = |serial: u64| Extent {
            segment: FileId { run: 1, shard: 0, serial },
            offset: 0,
            bytes: 1_000,
            first: 10 * serial,
            end: 10 * (serial + 1),
            tally: Tally { messages: 10, body_bytes: 0 },
        };
        let [dead, staying, moving] = [0, 1, 2].map(extent);
        let lane = Lane::restore(RecoveredLane {
            state: LaneState { cursor: dead.end, next: moving.end, doubtful_below: 0, unsettled: SeqSet::default() },
            extents: vec![dead, staying, moving],
            unsettled: Tally::default(),
            fresh: Tally { messages: 20, body_bytes: 0 },
        });
        let sparse = HashSet::from([dead.segment, moving.segment]);
        let mut order = SpillOrder { free_memory: false, all_states: false, sparse, merge_bytes: 0 };
        let groups: Vec<_> = choose_sources(&lane, false, &mut order).into_iter().map(|it| it.extents).collect();
        assert_eq!(groups, [[dead], [moving]]);
    }
}
