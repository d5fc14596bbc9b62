//! Messages on disk. `docs/storage.md` explains the scheme and `docs/formats.md` the bytes.
//!
//! Each shard appends to a write-ahead log. A checkpoint moves what is still unconsumed into a
//! segment, sorted by queue, and records each queue's state in the index; then the log is reused.
//! A shard only plans this work, as [`Job`]s. They run elsewhere, against a [`Disk`].

mod check;
mod checkpoint;
mod definitions;
mod disk;
mod entry;
mod header;
mod holdings;
mod index;
mod job;
mod loads;
mod log;
mod pick;
mod recovery;
mod replay;
mod segment;
mod shard_store;
mod soundness;

pub use check::{CheckReport, check};
pub use checkpoint::{Checkpoint, Rewrite, Rewritten};
pub use disk::{AlignedBuffer, BLOCK_BYTES, Disk, FileId, FileName, IndexChange, WriteFile};
pub use header::FORMAT_VERSION;
pub use holdings::Usage;
pub use index::{Index, LaneState, Mark, Purpose, QueueState};
pub use job::{Done, Job, Worker};
pub use log::LogEntry;
pub use pick::Picked;
pub use recovery::{Owner, Recovered, RecoveredLane, RecoveredQueue, recover};
pub use segment::{Block, Damage, Extent, Loaded, Tally};
pub use shard_store::{Durability, Store};
