//! Start-up: move what the logs hold into segments, and hand each queue to the shard that owns it now.
//!
//! Nothing that the folder says is changed until one commit of the index, so a crash during
//! recovery only makes the next start do it again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::checkpoint::write_segment;
use super::entry::Secret;
use super::index::{Folder, Key, LogState};
use super::replay::{QueueReplay, read_log};
use super::segment::ExtentReader;
use super::{
    AlignedBuffer, Block, Damage, Disk, Extent, FileId, FileName, Index, IndexChange, LaneState, Mark, QueueState,
    Rewrite, Store, Tally,
};
use crate::limits::EXTENT_BYTES;
use crate::model::{Record, SeqSet, ShardId, StoreId, lane_of};

/// So many extents behind a lane's cursor are read to measure their messages. Of any more, as where
/// millions wait for their time, the size is estimated.
const MEASURED_EXTENTS: usize = 16;

/// A stored queue that the catalog knows.
pub struct Owner {
    pub shard: ShardId,
    pub name: Arc<str>,
}

/// One shard's part of the folder.
pub struct Recovered {
    pub run: u32,
    pub store: Store,
    pub queues: HashMap<StoreId, RecoveredQueue>,
}

pub struct RecoveredQueue {
    pub lanes: Vec<RecoveredLane>,
    pub marks: Vec<(Range<u64>, Mark)>,
    pub expires: bool,
}

pub struct RecoveredLane {
    pub state: LaneState,
    pub extents: Vec<Extent>,
    /// The messages below the cursor, and those from it on.
    pub unsettled: Tally,
    pub fresh: Tally,
}

/// `secret` is a random number, used if the folder is new.
pub fn recover(
    disk: &dyn Disk,
    mut index: Index,
    owners: &HashMap<StoreId, Owner>,
    shards: usize,
    log_bytes: usize,
    secret: u64,
) -> io::Result<Vec<Recovered>> {
    let files: BTreeMap<FileName, u64> = disk.list()?.into_iter().collect();
    if index.folder.is_none() && !files.is_empty() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "the folder has messages but its index is missing or empty",
        ));
    }
    let folder = index.folder.map_or(Folder { secret, run: 1 }, |folder| Folder { run: folder.run + 1, ..folder });
    let mut recovery = Recovery {
        disk,
        reader: ExtentReader { secret: Secret(folder.secret), run: folder.run },
        owners,
        extents: live_extents(&mut index, &files, |queue| owners.contains_key(&queue)),
        changes: vec![Key::Folder.put(&folder)],
        buffers: Default::default(),
        index,
        files,
    };
    recovery.remove_files(|file, index| matches!(file, FileName::Segment(id) if !index.segments.contains_key(&id)))?;
    let logs = std::mem::take(&mut recovery.index.logs);
    for log in logs.values() {
        recovery.replay(*log)?;
    }
    recovery.settle_states(logs.values().any(|log| !log.closed));

    let new_log = |shard: ShardId| FileId { run: folder.run, shard: shard.0, serial: 0 };
    recovery.changes.extend(logs.keys().map(|&shard| Key::Log(shard).remove()));
    let log_state = |shard: ShardId| Key::Log(shard.0).put(&LogState { first: new_log(shard), closed: false });
    recovery.changes.extend(ShardId::all(shards).map(log_state));
    let mut recovered: Vec<Recovered> = ShardId::all(shards)
        .map(|shard| {
            let file_bytes =
                [0, 1].map(|turn| recovery.files.get(&FileName::Log { shard, turn }).copied().unwrap_or(0));
            let store = Store::new(recovery.reader, new_log(shard), file_bytes, log_bytes);
            Recovered { run: folder.run, store, queues: HashMap::new() }
        })
        .collect();
    recovery.hand_out_segments(&mut recovered);
    recovery.hand_out_queues(&mut recovered)?;

    // A log file that the last run created may not have reached the disk by name.
    disk.sync_folder()?;
    disk.commit_index(&recovery.changes)?;
    recovery.remove_files(|file, index| match file {
        FileName::Segment(id) => !index.segments.contains_key(&id),
        FileName::Log { shard, .. } => shard.index() >= shards,
    })?;
    Ok(recovered)
}

/// Each known queue's extents that hold live messages, in order.
pub(super) fn live_extents(
    index: &mut Index,
    files: &BTreeMap<FileName, u64>,
    is_known: impl Fn(StoreId) -> bool,
) -> HashMap<StoreId, Vec<Extent>> {
    let mut segments: Vec<_> = index.segments.iter().collect();
    // A rewritten extent overlaps its sources, and wins if it is newer and its file exists.
    // Recovery's segments have serial 0 and the number of the queue's former shard, which says nothing of age.
    segments.sort_by_key(|(id, _)| Reverse((files.contains_key(&FileName::Segment(**id)), id.run, id.serial)));
    let mut chosen: HashMap<StoreId, BTreeMap<u64, Extent>> = HashMap::new();
    let mut emptied: HashMap<StoreId, QueueState> = HashMap::new();
    for &(queue, extent) in segments.into_iter().flat_map(|(_, table)| table).filter(|(queue, _)| is_known(*queue)) {
        let Some(state) = index.queues.get_mut(&queue) else {
            // The crash came in the middle of deleting it. Its numbers must not be used again.
            let lane = emptied.entry(queue).or_default().lane_mut(lane_of(extent.first));
            lane.cursor = lane.cursor.max(extent.end);
            lane.next = lane.cursor;
            continue;
        };
        let chosen = chosen.entry(queue).or_default();
        let superseded = chosen.range(..extent.end).next_back().is_some_and(|(_, newer)| newer.end > extent.first);
        if !superseded && state.lane_mut(lane_of(extent.first)).any_live(extent.range()) {
            chosen.insert(extent.first, extent);
        }
    }
    index.queues.extend(emptied);
    chosen.into_iter().map(|(queue, extents)| (queue, extents.into_values().collect())).collect()
}

struct Recovery<'a> {
    disk: &'a dyn Disk,
    reader: ExtentReader,
    owners: &'a HashMap<StoreId, Owner>,
    index: Index,
    files: BTreeMap<FileName, u64>,
    extents: HashMap<StoreId, Vec<Extent>>,
    changes: Vec<IndexChange>,
    buffers: [AlignedBuffer; 2],
}

impl Recovery<'_> {
    fn remove_files(&mut self, is_unused: impl Fn(FileName, &Index) -> bool) -> io::Result<()> {
        self.files
            .extract_if(.., |file, _| is_unused(*file, &self.index))
            .try_for_each(|(file, _)| self.disk.remove(file))
    }

    fn report(&self, damage: &Damage) {
        damage.report(damage.queue.and_then(|queue| self.owners.get(&queue)).map(|owner| &*owner.name));
    }

    /// Applies one shard's log to its queues, and writes the messages that are still live to a segment.
    fn replay(&mut self, log: LogState) -> io::Result<()> {
        let mut replays: BTreeMap<StoreId, QueueReplay> = BTreeMap::new();
        let damage = read_log(self.disk, self.reader.secret, log, &self.files, |entry| {
            if self.owners.contains_key(&entry.queue) {
                let start = || QueueReplay::new(self.index.queues.remove(&entry.queue).unwrap_or_default());
                replays.entry(entry.queue).or_insert_with(start).apply(entry);
            }
        })?;
        for (damage, bytes) in damage {
            damage.set_aside(self.disk, &bytes)?;
            self.report(&damage);
        }
        let mut rewrites = Vec::new();
        for (queue, replay) in replays {
            let (state, blocks) = replay.finish(self.extents.entry(queue).or_default());
            rewrites.extend(rewrites_of(queue, &state, blocks));
            self.index.queues.insert(queue, state);
        }
        let segment = FileId { run: self.reader.run, shard: log.first.shard, serial: 0 };
        let (_, table) = write_segment(self.disk, self.reader, segment, rewrites, &mut self.buffers)?;
        for &(queue, extent) in &table {
            self.extents.entry(queue).or_default().push(extent);
        }
        if !table.is_empty() {
            self.changes.push(Key::Segment(segment).put(&table));
            self.index.segments.insert(segment, table);
        }
        Ok(())
    }

    /// Forgets deleted queues. After a crash, any message may have been delivered.
    fn settle_states(&mut self, crashed: bool) {
        let deleted = self.index.queues.extract_if(.., |queue, _| !self.owners.contains_key(queue));
        self.changes.extend(deleted.map(|(queue, _)| Key::Queue(queue).remove()));
        for (queue, state) in self.index.queues.iter_mut().filter(|_| crashed) {
            state.lanes.iter_mut().for_each(|lane| lane.doubtful_below = lane.next);
            self.changes.push(Key::Queue(*queue).put(state));
        }
    }

    fn hand_out_segments(&mut self, recovered: &mut [Recovered]) {
        let mut holders: BTreeMap<FileId, BTreeSet<ShardId>> = BTreeMap::new();
        for (queue, extents) in &self.extents {
            for extent in extents {
                holders.entry(extent.segment).or_default().insert(self.owners[queue].shard);
            }
        }
        let unused = self.index.segments.extract_if(.., |id, _| !holders.contains_key(id));
        self.changes.extend(unused.map(|(id, _)| Key::Segment(id).remove()));
        for (id, shards) in holders {
            // Those that recovery has just written aren't listed, and have only what their tables say.
            let table_bytes = || self.index.segments[&id].iter().map(|(_, extent)| u64::from(extent.bytes)).sum();
            let bytes = self.files.get(&FileName::Segment(id)).copied().unwrap_or_else(table_bytes);
            let hold = Arc::new(id);
            shards.into_iter().for_each(|shard| recovered[shard.index()].store.hold_segment(hold.clone(), bytes));
        }
    }

    fn hand_out_queues(&mut self, recovered: &mut [Recovered]) -> io::Result<()> {
        for (queue, QueueState { lanes, marks, expires }) in std::mem::take(&mut self.index.queues) {
            let extents = self.extents.remove(&queue).unwrap_or_default();
            let lanes = lanes.into_iter().enumerate().map(|(number, state)| {
                let extents = extents.iter().filter(|extent| lane_of(extent.first) == number).copied().collect();
                self.count(
                    queue,
                    state,
                    extents,
                    marks.iter().any(|(range, mark)| *mark == Mark::Gaps && lane_of(range.start) == number),
                )
            });
            let lanes = lanes.collect::<io::Result<_>>()?;
            recovered[self.owners[&queue].shard.index()].queues.insert(queue, RecoveredQueue { lanes, marks, expires });
        }
        Ok(())
    }

    /// Counts a lane's messages. An extent's tally will do, unless the cursor has reached it or its file is gone.
    fn count(
        &mut self,
        queue: StoreId,
        mut state: LaneState,
        mut extents: Vec<Extent>,
        has_gaps: bool,
    ) -> io::Result<RecoveredLane> {
        let (mut unsettled, mut fresh, mut found) = (Tally::default(), Tally::default(), SeqSet::default());
        for (number, extent) in extents.iter_mut().enumerate() {
            let is_there = self.files.contains_key(&FileName::Segment(extent.segment));
            if is_there && extent.first >= state.cursor {
                fresh += extent.tally;
                continue;
            }
            if is_there && !has_gaps && number >= MEASURED_EXTENTS && extent.end <= state.cursor {
                let (live, Tally { messages, body_bytes }) = (state.unsettled.part(extent.range()), extent.tally);
                unsettled += Tally { messages: live.len(), body_bytes: live.len() * (body_bytes / messages.max(1)) };
                found.insert_all(&live);
                continue;
            }
            let damage = self.reader.salvage(self.disk, (queue, extent), &mut self.buffers[1], |entry| {
                let tally = Tally::of(Record::first(entry.payload));
                if entry.sequence >= state.cursor {
                    fresh += tally;
                } else if state.unsettled.contains(entry.sequence) {
                    unsettled += tally;
                    found.insert(entry.sequence..entry.sequence + 1);
                }
                Ok(())
            })?;
            if let Some(damage) = damage {
                self.report(&damage);
                extent.tally = extent.tally.minus(damage.lost);
            }
        }
        state.unsettled = found;
        Ok(RecoveredLane { state, extents, unsettled, fresh })
    }
}

/// Groups the blocks that only the log has into extents: each within one lane, and of the usual size.
fn rewrites_of(queue: StoreId, state: &QueueState, blocks: Vec<Block>) -> Vec<Rewrite> {
    let lanes: Vec<Arc<LaneState>> = state.lanes.iter().cloned().map(Arc::new).collect();
    let mut rewrites: Vec<Rewrite> = Vec::new();
    let mut bytes = 0;
    for block in blocks {
        let lane = lane_of(block.range.start);
        bytes += block.records.len();
        match rewrites.last_mut().filter(|last| lane_of(last.range.start) == lane && bytes <= EXTENT_BYTES) {
            Some(last) => {
                last.range.end = block.range.end;
                last.blocks.push(block);
            }
            None => {
                bytes = block.records.len();
                let (range, state) = (block.range.clone(), lanes[lane].clone());
                rewrites.push(Rewrite {
                    queue,
                    stored: true,
                    stores_all: true,
                    range,
                    extents: vec![],
                    blocks: vec![block],
                    state,
                });
            }
        }
    }
    rewrites
}
