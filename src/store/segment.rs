//! Extents, the parts of a segment that each hold one lane's messages, and how they are read.

use std::io;
use std::ops::{AddAssign, Range};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::entry::{Entry, Kind, Secret, scan};
use super::{AlignedBuffer, Disk, FileId, FileName};
use crate::limits::PACK_BYTES;
use crate::model::{Record, StoreId};

/// A number of messages, and the size of their bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub messages: u64,
    pub body_bytes: u64,
}

impl Tally {
    #[inline]
    pub fn of(record: Record<'_>) -> Self {
        Self { messages: 1, body_bytes: record.body().len() as u64 }
    }

    #[inline]
    #[must_use]
    pub fn minus(self, other: Self) -> Self {
        Self {
            messages: self.messages.saturating_sub(other.messages),
            body_bytes: self.body_bytes.saturating_sub(other.body_bytes),
        }
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.body_bytes += other.body_bytes;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub segment: FileId,
    pub offset: u64,
    pub bytes: u32,
    /// The extent has every message from `first` to `end` that was live when it was written.
    pub first: u64,
    pub end: u64,
    pub tally: Tally,
}

impl Extent {
    pub fn range(&self) -> Range<u64> {
        self.first..self.end
    }
}

/// Records with consecutive sequence numbers, end to end.
#[derive(Clone, Debug)]
pub struct Block {
    pub range: Range<u64>,
    pub records: Bytes,
}

/// Gathers records, in the order of their sequence numbers, into blocks.
#[derive(Default)]
pub(super) struct BlockBuilder {
    blocks: Vec<Block>,
    range: Range<u64>,
    records: Vec<u8>,
}

impl BlockBuilder {
    /// `bytes_to_come` says how much room is worth reserving.
    #[inline]
    pub fn push(&mut self, sequence: u64, record: &[u8], bytes_to_come: usize) {
        if sequence != self.range.end || self.records.len() + record.len() > PACK_BYTES {
            self.seal();
        }
        if self.records.is_empty() {
            self.range.start = sequence;
            self.records.reserve_exact(bytes_to_come.min(PACK_BYTES).max(record.len()));
        }
        self.range.end = sequence + 1;
        self.records.extend_from_slice(record);
    }

    pub fn finish(mut self) -> Vec<Block> {
        self.seal();
        self.blocks
    }

    fn seal(&mut self) {
        if !self.records.is_empty() {
            self.records.shrink_to_fit();
            self.blocks.push(Block { range: self.range.clone(), records: std::mem::take(&mut self.records).into() });
        }
    }
}

/// Messages that could not be read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    /// `None` if the damage hides whose they were.
    pub queue: Option<StoreId>,
    pub file: FileName,
    pub offset: u64,
    pub lost: Tally,
}

impl Damage {
    pub fn report(&self, queue: Option<&str>) {
        let (messages, offset) = (self.lost.messages, self.offset);
        tracing::error!(queue, messages, file = %self.file, offset, "damaged records were set aside in the folder `damaged`");
    }

    pub(super) fn set_aside(&self, disk: &dyn Disk, bytes: &[u8]) -> io::Result<()> {
        disk.set_aside(&format!("{}-{}-{:08x}", self.file, self.offset, crc32fast::hash(bytes)), bytes)
    }
}

#[derive(Debug)]
pub struct Loaded {
    pub blocks: Vec<Block>,
    pub damage: Option<Damage>,
}

/// Reads extents for one run of the broker.
#[derive(Clone, Copy, Debug)]
pub(super) struct ExtentReader {
    pub secret: Secret,
    /// What earlier runs spilled was transient, and is passed over.
    pub run: u32,
}

impl ExtentReader {
    #[inline]
    pub fn accepts(self, segment: FileId, entry: Entry<'_>) -> bool {
        entry.kind == Kind::Message || (entry.kind == Kind::Spilled && segment.run == self.run)
    }

    /// Shows each intact message to `visit`. Returns the damage, if any, with the extent's bytes.
    pub fn visit<'b>(
        self,
        disk: &dyn Disk,
        (queue, extent): (StoreId, &Extent),
        buffer: &'b mut AlignedBuffer,
        mut visit: impl FnMut(Entry<'_>) -> io::Result<()>,
    ) -> io::Result<Option<(Damage, &'b [u8])>> {
        let file = FileName::Segment(extent.segment);
        let bytes = match disk.read(file, extent.offset, extent.bytes as usize, buffer) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => &[],
            other => other?,
        };
        let mut found = Tally::default();
        let mut expected = extent.first;
        for (_, entry) in scan(bytes, self.secret.marker(extent.segment)) {
            // A block that landed in the wrong place holds intact entries, but not this extent's.
            if self.accepts(extent.segment, entry)
                && entry.queue == queue
                && (expected..extent.end).contains(&entry.sequence)
            {
                expected = entry.sequence + 1;
                found += Tally::of(Record::first(entry.payload));
                visit(entry)?;
            }
        }
        let lost = extent.tally.minus(found);
        Ok((lost.messages > 0).then_some((Damage { queue: Some(queue), file, offset: extent.offset, lost }, bytes)))
    }

    /// Like `visit`, and sets damaged bytes aside.
    pub fn salvage(
        self,
        disk: &dyn Disk,
        extent: (StoreId, &Extent),
        buffer: &mut AlignedBuffer,
        visit: impl FnMut(Entry<'_>) -> io::Result<()>,
    ) -> io::Result<Option<Damage>> {
        let Some((damage, bytes)) = self.visit(disk, extent, buffer, visit)? else { return Ok(None) };
        if !bytes.is_empty() {
            damage.set_aside(disk, bytes)?;
        }
        Ok(Some(damage))
    }

    pub fn load(
        self,
        disk: &dyn Disk,
        queue: StoreId,
        extent: &Extent,
        buffer: &mut AlignedBuffer,
    ) -> io::Result<Loaded> {
        let mut blocks = BlockBuilder::default();
        let damage = self.salvage(disk, (queue, extent), buffer, |entry| {
            blocks.push(entry.sequence, entry.payload, extent.bytes as usize);
            Ok(())
        })?;
        Ok(Loaded { blocks: blocks.finish(), damage })
    }
}
