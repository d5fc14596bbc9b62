//! The work that a shard hands to the disk, and what comes back.

use std::io;

use super::checkpoint::{CheckpointFailure, CheckpointJob};
use super::log::{Commit, LogPosition};
use super::pick::{Pick, Picked};
use super::segment::ExtentReader;
use super::{AlignedBuffer, Disk, Extent, IndexChange, Loaded, Rewritten};
use crate::limits::EXTENT_BYTES;
use crate::model::StoreId;

/// Jobs of different kinds may run at the same time, and finish in any order.
pub enum Job {
    Commit(Commit),
    Checkpoint(Box<CheckpointJob>),
    Load(Load),
    Pick(Pick),
    Define(Vec<IndexChange>),
}

pub struct Load {
    pub(super) reader: ExtentReader,
    pub(super) queue: StoreId,
    pub(super) extent: Extent,
}

#[derive(Debug)]
pub enum Done {
    Commit(io::Result<LogPosition>),
    Checkpoint(Result<Vec<Rewritten>, CheckpointFailure>),
    Load(StoreId, Extent, io::Result<Loaded>),
    Pick(Picked),
    Define(Result<(), (io::Error, Vec<IndexChange>)>),
}

impl Job {
    /// Each kind has a thread by this name, so that a slow job of one never delays another.
    pub const KINDS: [&str; 5] = ["log", "spill", "load", "define", "pick"];

    /// An index into [`Job::KINDS`].
    pub fn kind(&self) -> usize {
        match self {
            Self::Commit(_) => 0,
            Self::Checkpoint(_) => 1,
            Self::Load(_) | Self::Pick(Pick { is_urgent: true, .. }) => 2,
            Self::Define(_) => 3,
            Self::Pick(_) => 4,
        }
    }
}

/// Runs jobs, one after another, with buffers that it reuses.
#[derive(Default)]
pub struct Worker {
    /// For writing, and for reading.
    buffers: [AlignedBuffer; 2],
}

impl Worker {
    pub fn run(&mut self, job: Job, disk: &dyn Disk) -> Done {
        let done = match job {
            Job::Commit(commit) => Done::Commit(commit.run(disk, &mut self.buffers[0])),
            Job::Checkpoint(checkpoint) => Done::Checkpoint(checkpoint.run(disk, &mut self.buffers)),
            Job::Load(Load { reader, queue, extent }) => {
                Done::Load(queue, extent, reader.load(disk, queue, &extent, &mut self.buffers[1]))
            }
            Job::Pick(pick) => Done::Pick(pick.run(disk, &mut self.buffers[1])),
            Job::Define(changes) => Done::Define(disk.commit_index(&changes).map_err(|error| (error, changes))),
        };
        self.buffers[1].trim(4 * EXTENT_BYTES);
        done
    }
}
