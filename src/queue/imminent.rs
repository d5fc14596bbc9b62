//! Entries that have left the timetable because they are nearly due, with copies of the records
//! that were in memory by then.
//!
//! All that is due in one millisecond lies together, entries and copies. In a heap, and strewn over
//! the allocator's pages, they spent a third of a delayed message's time on cache misses.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;

use super::timetable::Entry;
use crate::limits::SHARE_BYTES;
use crate::model::Millis;

/// Where in its moment's buffers a copy is.
struct Spot {
    buffer: u32,
    bytes: Range<u32>,
}

#[derive(Default)]
struct Moment {
    entries: VecDeque<(Entry, Option<Spot>)>,
    sealed: Vec<Bytes>,
    /// Follows the sealed ones. Counting a reference to it would have to wait until each copy had reached memory.
    open: Vec<u8>,
}

impl Moment {
    fn keep(&mut self, record: &[u8]) -> Spot {
        if self.open.capacity() - self.open.len() < record.len() {
            let capacity = (2 * self.open.capacity()).min(SHARE_BYTES).max(record.len());
            self.seal();
            self.open = Vec::with_capacity(capacity);
        }
        let start = self.open.len() as u32;
        self.open.extend_from_slice(record);
        Spot { buffer: self.sealed.len() as u32, bytes: start..self.open.len() as u32 }
    }

    fn share(&mut self, Spot { buffer, bytes }: Spot) -> Bytes {
        if buffer as usize == self.sealed.len() {
            self.seal();
        }
        self.sealed[buffer as usize].slice(bytes.start as usize..bytes.end as usize)
    }

    fn seal(&mut self) {
        if !self.open.is_empty() {
            self.sealed.push(std::mem::take(&mut self.open).into());
        }
    }
}

#[derive(Default)]
pub(super) struct Imminent {
    moments: BTreeMap<Millis, Moment>,
    pub len: usize,
    /// The copies of those that have come due, in the order in which they are sent.
    unsent: VecDeque<(u64, Bytes)>,
    /// Of all copies.
    pub bytes: usize,
}

impl Imminent {
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.moments.values().flat_map(|moment| &moment.entries).map(|(entry, _)| *entry)
    }

    pub fn first(&self) -> Option<Entry> {
        self.moments.first_key_value().map(|(_, moment)| moment.entries[0].0)
    }

    pub fn unsent(&self) -> usize {
        self.unsent.len()
    }

    pub fn insert(&mut self, entry: Entry, record: Option<&[u8]>) {
        let moment = self.moments.entry(entry.due).or_default();
        let spot = record.map(|record| moment.keep(record));
        let entries = &mut moment.entries;
        let is_last = entries.back().is_none_or(|last| last.0 <= entry);
        entries.insert(
            if is_last { entries.len() } else { entries.partition_point(|other| other.0 <= entry) },
            (entry, spot),
        );
        self.len += 1;
        self.bytes += record.map_or(0, <[u8]>::len);
    }

    /// Takes the first entry out. Its copy is kept if it `is_sent` on.
    pub fn pop(&mut self, is_sent: bool) {
        let Some(mut first) = self.moments.first_entry() else { return };
        match first.get_mut().entries.pop_front() {
            Some((entry, Some(spot))) if is_sent => {
                self.unsent.push_back((entry.sequence, first.get_mut().share(spot)))
            }
            Some((_, Some(spot))) => self.bytes -= spot.bytes.len(),
            _ => {}
        }
        self.len -= 1;
        if first.get().entries.is_empty() {
            first.remove();
        }
    }

    pub fn take_copy(&mut self, sequence: u64) -> Option<Bytes> {
        let (_, copy) = self.unsent.pop_front_if(|(first, _)| *first == sequence)?;
        self.bytes -= copy.len();
        if let Some(capacity) = super::capacity_after_burst(self.unsent.len(), self.unsent.capacity()) {
            self.unsent.shrink_to(capacity);
        }
        Some(copy)
    }

    /// The next messages won't be sent after all.
    pub fn forget(&mut self, range: Range<u64>) {
        while let Some(&(first, _)) = self.unsent.front().filter(|(first, _)| range.contains(first)) {
            self.take_copy(first);
        }
    }
}
