//! A checkpoint: write one segment, then record it and the queues' states in one commit of the index.
//!
//! Spilling to free memory, emptying the log, merging small extents and compacting sparse ones are
//! all the same step, a [`Rewrite`].

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::entry::{Entry, EntryWriter, Kind};
use super::index::{Key, LogState, SegmentTable};
use super::segment::ExtentReader;
use super::{AlignedBuffer, Block, Damage, Disk, Extent, FileId, FileName, IndexChange, LaneState, QueueState, Tally};
use crate::model::{Record, Records, StoreId};

/// Asks for the live messages of adjacent extents and blocks to become one new extent.
#[derive(Debug)]
pub struct Rewrite {
    pub queue: StoreId,
    /// Whether persistent messages outlive a restart, and whether all the others do too.
    pub stored: bool,
    pub stores_all: bool,
    pub range: Range<u64>,
    pub extents: Vec<Extent>,
    /// These follow the extents.
    pub blocks: Vec<Block>,
    /// Says which messages of `range` are live.
    pub state: Arc<LaneState>,
}

#[derive(Debug)]
pub struct Rewritten {
    pub queue: StoreId,
    pub extent: Extent,
    pub damage: Vec<Damage>,
}

/// What the queues contribute to a checkpoint.
#[derive(Debug, Default)]
pub struct Checkpoint {
    pub rewrites: Vec<Rewrite>,
    pub states: Vec<(StoreId, QueueState)>,
}

/// A segment that a shard reads from. After a change of the shard count several may, and the
/// last one to let go of it removes the file.
pub(super) type SegmentHold = Arc<FileId>;

pub struct CheckpointJob {
    pub(super) plan: Checkpoint,
    pub(super) reader: ExtentReader,
    pub(super) segment: FileId,
    pub(super) log: LogState,
    pub(super) dead_segments: Vec<SegmentHold>,
    /// Keys of deleted queues.
    pub(super) removals: Vec<IndexChange>,
}

#[derive(Debug)]
pub struct CheckpointFailure {
    pub(super) error: io::Error,
    /// The index may or may not name the new segment, which therefore still exists.
    pub(super) in_doubt: bool,
    pub(super) removals: Vec<IndexChange>,
}

impl CheckpointJob {
    pub(super) fn run(
        self,
        disk: &dyn Disk,
        buffers: &mut [AlignedBuffer; 2],
    ) -> Result<Vec<Rewritten>, CheckpointFailure> {
        let Self { plan, reader, segment, log, dead_segments, mut removals } = self;
        let mut unused: Vec<FileId> = dead_segments.into_iter().filter_map(Arc::into_inner).collect();
        removals.extend(unused.iter().map(|&dead| Key::Segment(dead).remove()));
        let result = match write_segment(disk, reader, segment, plan.rewrites, buffers) {
            Ok((rewritten, table)) => {
                let mut changes = removals.clone();
                changes.extend(plan.states.iter().map(|(queue, state)| Key::Queue(*queue).put(state)));
                changes.extend((!table.is_empty()).then(|| Key::Segment(segment).put(&table)));
                changes.push(Key::Log(segment.shard).put(&log));
                let failure = |error| CheckpointFailure { error, in_doubt: true, removals };
                disk.commit_index(&changes).map(|()| rewritten).map_err(failure)
            }
            Err(error) => {
                unused.push(segment);
                Err(CheckpointFailure { error, in_doubt: false, removals })
            }
        };
        // After the commit, or a crash would leave the index naming a file that is gone. But also
        // after a failure, because a full disk may need this room for the next attempt.
        unused.into_iter().for_each(|dead| remove_segment(disk, dead));
        result
    }
}

fn remove_segment(disk: &dyn Disk, segment: FileId) {
    let file = FileName::Segment(segment);
    if let Err(error) = disk.remove(file) {
        tracing::warn!(%file, %error, "cannot remove an unused segment; the next start will");
    }
}

/// Writes and syncs a segment, unless there is nothing to write.
pub(super) fn write_segment(
    disk: &dyn Disk,
    reader: ExtentReader,
    segment: FileId,
    rewrites: Vec<Rewrite>,
    [write_buffer, read_buffer]: &mut [AlignedBuffer; 2],
) -> io::Result<(Vec<Rewritten>, SegmentTable)> {
    let (mut rewritten, mut table) = (Vec::with_capacity(rewrites.len()), SegmentTable::new());
    if rewrites.is_empty() {
        return Ok((rewritten, table));
    }
    let file = disk.create(FileName::Segment(segment), true)?;
    let mut writer = EntryWriter::new(file, reader.secret.marker(segment), 0, write_buffer)?;
    for rewrite in rewrites {
        let Rewrite { queue, ref range, .. } = rewrite;
        let offset = writer.position();
        let (mut all, mut lasting, mut lasting_end) = (Tally::default(), Tally::default(), range.start);
        let mut keep = |sequence: u64, record: Record<'_>| {
            if !rewrite.state.is_live(sequence) {
                return Ok(());
            }
            let lasts = rewrite.stored && (rewrite.stores_all || record.traits().persistent);
            all += Tally::of(record);
            if lasts {
                lasting += Tally::of(record);
                lasting_end = sequence + 1;
            }
            let kind = if lasts { Kind::Message } else { Kind::Spilled };
            writer.write(Entry { kind, queue, sequence, payload: record.as_bytes() })
        };
        let mut damage = Vec::new();
        for extent in &rewrite.extents {
            let visit = |entry: Entry<'_>| keep(entry.sequence, Record::first(entry.payload));
            damage.extend(reader.salvage(disk, (queue, extent), read_buffer, visit)?);
        }
        for block in &rewrite.blocks {
            block
                .range
                .clone()
                .zip(Records(&block.records))
                .try_for_each(|(sequence, record)| keep(sequence, record))?;
        }
        let bytes = (writer.position() - offset) as u32;
        let extent = Extent { segment, offset, bytes, first: range.start, end: range.end, tally: all };
        if lasting.messages > 0 {
            // No later run settles the transient messages at its end, so they would keep it alive.
            table.push((queue, Extent { tally: lasting, end: lasting_end, ..extent }));
        }
        rewritten.push(Rewritten { queue, extent, damage });
    }
    writer.finish(0)?;
    disk.sync_folder()?;
    Ok((rewritten, table))
}
