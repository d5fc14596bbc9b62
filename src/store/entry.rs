//! Entries, which logs and segments are made of: how they are written, and found again.
//!
//! Every entry starts with its file's marker, a number that differs from one use of a file to the
//! next and that no client can know. So what is left of an earlier use is never taken for new,
//! and after damage the next entry can be found without trusting anything in a message's body.

use std::io;
use std::ops::Range;

use memchr::memmem;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::header::{FORMAT_VERSION, file_header};
use super::{AlignedBuffer, BLOCK_BYTES, FileId, WriteFile};
use crate::limits::MIB;
use crate::model::StoreId;

const CHECKSUM: Range<usize> = 4..8;
const LENGTH: Range<usize> = 8..12;
const QUEUE: Range<usize> = 12..20;
const SEQUENCE: Range<usize> = 20..28;
const KIND: usize = 28;
pub(super) const ENTRY_HEADER_BYTES: usize = 29;

/// How much is handed to the disk at once.
const WRITE_BYTES: usize = MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A record that outlives a restart.
    Message = 1,
    /// A record that is on disk only to free memory.
    Spilled = 2,
    /// A [`Mark`](super::Mark) on a range of messages.
    Mark = 3,
    /// The start of a commit. Its sequence is the offset at which the previous one's entries end.
    Commit = 4,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub kind: Kind,
    pub queue: StoreId,
    pub sequence: u64,
    pub payload: &'a [u8],
}

/// A random number that is chosen when a data folder is made.
#[derive(Clone, Copy, Debug)]
pub(super) struct Secret(pub u64);

#[derive(Clone, Copy, Debug)]
pub(super) struct Marker([u8; 4]);

impl Secret {
    pub fn marker(self, file: FileId) -> Marker {
        let name = [&file.run.to_le_bytes()[..], &[file.shard], &file.serial.to_le_bytes()].concat();
        // Odd, so that padding is never a marker.
        Marker((xxh3_64_with_seed(&name, self.0) as u32 | 1).to_le_bytes())
    }
}

/// Covers the marker too, so that an old entry can't pass by a change of its marker alone.
#[inline]
fn checksum(marker: Marker, header: &[u8; ENTRY_HEADER_BYTES], payload: &[u8]) -> [u8; 4] {
    let seed = xxh3_64_with_seed(&header[LENGTH.start..], u32::from_le_bytes(marker.0).into());
    let mut hasher = crc32fast::Hasher::new_with_initial(seed as u32);
    hasher.update(payload);
    hasher.finalize().to_le_bytes()
}

/// Streams entries to a file, in whole blocks.
pub(super) struct EntryWriter<'a> {
    file: Box<dyn WriteFile + 'a>,
    marker: Marker,
    buffer: &'a mut [u8],
    /// Where in the file the buffer starts.
    offset: u64,
    filled: usize,
}

impl<'a> EntryWriter<'a> {
    /// Starts at a block boundary: at offset 0, with the file's header.
    pub fn new(
        file: Box<dyn WriteFile + 'a>,
        marker: Marker,
        offset: u64,
        buffer: &'a mut AlignedBuffer,
    ) -> io::Result<Self> {
        let mut writer = Self { file, marker, buffer: buffer.get(WRITE_BYTES), offset, filled: 0 };
        if offset == 0 {
            writer.put(&file_header(FORMAT_VERSION))?;
        }
        Ok(writer)
    }

    pub fn position(&self) -> u64 {
        self.offset + self.filled as u64
    }

    #[inline]
    pub fn write(&mut self, entry: Entry<'_>) -> io::Result<()> {
        let mut header = [0; ENTRY_HEADER_BYTES];
        header[..CHECKSUM.start].copy_from_slice(&self.marker.0);
        header[LENGTH].copy_from_slice(&(entry.payload.len() as u32).to_le_bytes());
        header[QUEUE].copy_from_slice(&entry.queue.0.to_le_bytes());
        header[SEQUENCE].copy_from_slice(&entry.sequence.to_le_bytes());
        header[KIND] = entry.kind as u8;
        let checksum = checksum(self.marker, &header, entry.payload);
        header[CHECKSUM].copy_from_slice(&checksum);
        self.put(&header)?;
        self.put(entry.payload)
    }

    /// Pads with zeros to a block boundary at or beyond `pad_to`, writes and syncs. Returns that boundary.
    pub fn finish(mut self, pad_to: u64) -> io::Result<u64> {
        let end = pad_to.max(self.position()).next_multiple_of(BLOCK_BYTES as u64);
        while self.offset < end {
            let filled = ((end - self.offset) as usize).min(self.buffer.len());
            self.buffer[self.filled..filled].fill(0);
            self.filled = filled;
            self.flush()?;
        }
        self.file.sync().map(|()| end)
    }

    #[inline(always)]
    fn put(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some(part) = bytes.split_off(..self.buffer.len() - self.filled) {
            self.buffer[self.filled..].copy_from_slice(part);
            self.filled = self.buffer.len();
            self.flush()?;
        }
        self.buffer[self.filled..][..bytes.len()].copy_from_slice(bytes);
        self.filled += bytes.len();
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write(self.offset, &self.buffer[..self.filled])?;
        self.offset += std::mem::take(&mut self.filled) as u64;
        Ok(())
    }
}

/// The intact entries in `bytes`, each with the place that it takes. All else is passed over.
pub(super) fn scan(bytes: &[u8], marker: Marker) -> impl Iterator<Item = (Range<usize>, Entry<'_>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            if let Some(entry) = intact_entry(&bytes[at..], marker).filter(|entry| entry.is_sound(at)) {
                let start = at;
                at += ENTRY_HEADER_BYTES + entry.payload.len();
                return Some((start..at, entry));
            }
            at += 1 + memmem::find(bytes.get(at + 1..)?, &marker.0)?;
        }
    })
}

#[inline]
fn intact_entry(bytes: &[u8], marker: Marker) -> Option<Entry<'_>> {
    let (header, rest) =
        bytes.split_first_chunk::<ENTRY_HEADER_BYTES>().filter(|(header, _)| header.starts_with(&marker.0))?;
    let payload = rest.get(..u32::from_le_bytes(header[LENGTH].try_into().ok()?) as usize)?;
    let kind = [Kind::Message, Kind::Spilled, Kind::Mark, Kind::Commit]
        .into_iter()
        .find(|&kind| kind as u8 == header[KIND])?;
    (header[CHECKSUM] == checksum(marker, header, payload)).then_some(Entry {
        kind,
        queue: StoreId(u64::from_le_bytes(header[QUEUE].try_into().ok()?)),
        sequence: u64::from_le_bytes(header[SEQUENCE].try_into().ok()?),
        payload,
    })
}

/// The queue of each message whose header can still be made out in damaged `bytes`.
pub(super) fn guess_queues(bytes: &[u8], marker: Marker) -> Vec<StoreId> {
    let starts = std::iter::once(0).chain(memmem::find_iter(bytes, &marker.0).filter(|&start| start > 0));
    starts
        .filter_map(|start| bytes[start..].first_chunk::<ENTRY_HEADER_BYTES>())
        .filter(|header| header[KIND] == Kind::Message as u8)
        .filter_map(|header| Some(StoreId(u64::from_le_bytes(header[QUEUE].try_into().ok()?))))
        .collect()
}
