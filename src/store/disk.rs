//! All that the store asks of a file system. The runtime provides the real one; tests provide one
//! that loses power.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::model::ShardId;

/// Writes are whole blocks, so a torn one can't reach what an earlier one has synced.
pub const BLOCK_BYTES: usize = 4096;

/// Names a segment, or one use of a log file. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId {
    /// How many times the broker had been started on this folder.
    pub run: u32,
    pub shard: u8,
    pub serial: u64,
}

impl FileId {
    /// Which of its shard's two log files a use is of.
    pub(super) fn turn(self) -> usize {
        (self.serial % 2) as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FileName {
    /// A shard writes to its two logs in turn.
    Log {
        shard: ShardId,
        turn: u8,
    },
    Segment(FileId),
}

impl FileName {
    pub(super) fn log(id: FileId) -> Self {
        Self::Log { shard: ShardId(id.shard), turn: id.turn() as u8 }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (numbers, extension) = name.split_once('.')?;
        let file = match (extension, numbers.split('-').collect::<Vec<_>>().as_slice()) {
            ("log", [shard, turn]) => Self::Log { shard: ShardId(shard.parse().ok()?), turn: turn.parse().ok()? },
            ("segment", [run, shard, serial]) => Self::Segment(FileId {
                run: run.parse().ok()?,
                shard: shard.parse().ok()?,
                serial: serial.parse().ok()?,
            }),
            _ => return None,
        };
        (file.to_string() == name).then_some(file)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Log { shard, turn } => write!(f, "{}-{turn}.log", shard.0),
            Self::Segment(FileId { run, shard, serial }) => write!(f, "{run}-{shard}-{serial}.segment"),
        }
    }
}

/// Puts a value under a key of the index, or with `None` removes the key.
pub type IndexChange = (Vec<u8>, Option<Vec<u8>>);

pub trait Disk: Send + Sync {
    /// Opens a file for writing, and creates it if need be.
    fn create(&self, file: FileName, truncate: bool) -> io::Result<Box<dyn WriteFile + '_>>;

    /// Reads up to `length` bytes: fewer only where the file ends.
    fn read<'b>(
        &self,
        file: FileName,
        offset: u64,
        length: usize,
        buffer: &'b mut AlignedBuffer,
    ) -> io::Result<&'b [u8]>;

    /// The logs and segments, with their sizes.
    fn list(&self) -> io::Result<Vec<(FileName, u64)>>;

    /// Succeeds also if the file is gone already.
    fn remove(&self, file: FileName) -> io::Result<()>;

    /// Makes the creation and removal of files durable.
    fn sync_folder(&self) -> io::Result<()>;

    /// Keeps damaged bytes, durably, where an operator can find them.
    fn set_aside(&self, name: &str, bytes: &[u8]) -> io::Result<()>;

    /// All of the index, sorted by key.
    fn read_index(&self) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>>;

    /// Makes all of the changes durable, or none. After an error either may have happened.
    fn commit_index(&self, changes: &[IndexChange]) -> io::Result<()>;
}

pub trait WriteFile {
    /// The offset, the length and the address of `blocks` are multiples of [`BLOCK_BYTES`].
    fn write(&mut self, offset: u64, blocks: &[u8]) -> io::Result<()>;

    fn sync(&mut self) -> io::Result<()>;
}

/// Reusable memory that starts on a block boundary, as direct I/O requires.
#[derive(Default)]
pub struct AlignedBuffer(Vec<u8>);

impl AlignedBuffer {
    /// `length` bytes with any content.
    pub fn get(&mut self, length: usize) -> &mut [u8] {
        if self.0.len() < length + BLOCK_BYTES {
            self.0 = vec![0; length + BLOCK_BYTES];
        }
        let start = self.0.as_ptr().align_offset(BLOCK_BYTES);
        &mut self.0[start..start + length]
    }

    /// Gives the memory back if an unusually large message has grown it beyond `bytes`.
    pub(super) fn trim(&mut self, bytes: usize) {
        if self.0.len() > bytes {
            self.0 = Vec::new();
        }
    }
}
