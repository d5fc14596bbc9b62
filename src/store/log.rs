//! Writing the write-ahead log: one commit is one write and one sync for all of a shard's queues.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::entry::{Entry, EntryWriter, Kind, Marker};
use super::{AlignedBuffer, BLOCK_BYTES, Disk, FileName, Mark};
use crate::limits::MIB;
use crate::model::{Records, StoreId};

/// A sync that grows a file takes twice as long, so a log grows in steps of this size.
const GROWTH_BYTES: u64 = MIB as u64;
/// A count and the longest mark that is logged, with each number at its longest.
const MARK_BYTES_MAX: usize = 32;

#[derive(Debug)]
pub enum LogEntry {
    Messages { queue: StoreId, first: u64, records: Bytes },
    Mark { queue: StoreId, range: Range<u64>, mark: Mark },
}

/// How far a log file has been written.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogPosition {
    /// Where the last commit's entries end. The next commit starts at the next block.
    pub(super) end: u64,
    /// The size of the file, from this use or an earlier one.
    pub(super) file_bytes: u64,
}

#[derive(Debug)]
pub struct Commit {
    pub(super) file: FileName,
    pub(super) marker: Marker,
    pub(super) position: LogPosition,
    /// The size that the file is meant to have.
    pub(super) log_bytes: u64,
    pub(super) entries: Vec<LogEntry>,
}

impl Commit {
    pub(super) fn run(self, disk: &dyn Disk, buffer: &mut AlignedBuffer) -> io::Result<LogPosition> {
        let LogPosition { end: previous_end, file_bytes } = self.position;
        let offset = previous_end.next_multiple_of(BLOCK_BYTES as u64);
        let oversized = offset == 0 && file_bytes > 2 * self.log_bytes;
        let file_bytes = if oversized { 0 } else { file_bytes };

        let mut writer = EntryWriter::new(disk.create(self.file, oversized)?, self.marker, offset, buffer)?;
        writer.write(Entry { kind: Kind::Commit, queue: StoreId(0), sequence: previous_end, payload: &[] })?;
        for entry in &self.entries {
            match *entry {
                LogEntry::Messages { queue, first, ref records } => {
                    for (sequence, record) in (first..).zip(Records(records)) {
                        writer.write(Entry { kind: Kind::Message, queue, sequence, payload: record.as_bytes() })?;
                    }
                }
                LogEntry::Mark { queue, ref range, mark } => {
                    let mut payload = [0; MARK_BYTES_MAX];
                    let payload =
                        postcard::to_slice(&(range.end - range.start, mark), &mut payload).map_err(io::Error::other)?;
                    writer.write(Entry { kind: Kind::Mark, queue, sequence: range.start, payload })?;
                }
            }
        }
        let end = writer.position();
        // A large commit pays for its own growth; zeros ahead of it would double its cost.
        let step = GROWTH_BYTES.min(self.log_bytes);
        let grows_ahead = end > file_bytes && end - offset < step / 8;
        let written = writer.finish(if grows_ahead { end.next_multiple_of(step) } else { end })?;
        if file_bytes == 0 {
            disk.sync_folder()?;
        }
        Ok(LogPosition { end, file_bytes: file_bytes.max(written) })
    }
}
