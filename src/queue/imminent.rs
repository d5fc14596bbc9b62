//! Entries that have left the timetable because they are nearly due, with copies of the records
//! that were in memory by then.
//!
//! All that is due in one millisecond lies together, entries and copies. In a heap, and strewn over
//! the allocator's pages, they spent a third of a delayed message's time on cache misses. Keeping their
//! blocks instead of copies saves a quarter of the memory, but is a seventh slower.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;

use super::death::write_delayed;
use super::timetable::Entry;
use crate::limits::SHARE_BYTES;
use crate::model::{DELAY_HEADER, Millis, Record};

/// Where in its moment's buffers a copy is.
struct Spot {
    buffer: u32,
    bytes: Range<u32>,
}

#[derive(Default)]
struct Moment {
    entries: VecDeque<(Entry, Option<Spot>)>,
    /// The highest number so far. It saves a look at the entries, which have left the cache.
    last: u64,
    sealed: Vec<Bytes>,
    /// Follows the sealed ones. Counting a reference to it would have to wait until each copy had reached memory.
    open: Vec<u8>,
}

impl Moment {
    /// `write` appends no more than `most_bytes`.
    fn keep(&mut self, most_bytes: usize, write: impl FnOnce(&mut Vec<u8>)) -> Spot {
        if self.open.capacity() - self.open.len() < most_bytes {
            let capacity = (2 * self.open.capacity()).min(SHARE_BYTES).max(most_bytes);
            self.seal();
            self.open = Vec::with_capacity(capacity);
        }
        let start = self.open.len() as u32;
        write(&mut self.open);
        Spot { buffer: self.sealed.len() as u32, bytes: start..self.open.len() as u32 }
    }

    fn insert(&mut self, entry: Entry, spot: Option<Spot>) {
        if entry.sequence >= self.last {
            self.last = entry.sequence;
            self.entries.push_back((entry, spot));
        } else {
            self.entries.insert(self.entries.partition_point(|other| other.0 <= entry), (entry, spot));
        }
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

    pub fn insert(&mut self, entry: Entry) {
        self.moments.entry(entry.due).or_default().insert(entry, None);
        self.len += 1;
    }

    /// The copy of a message that is `delayed_at` this time is made as the message will go on.
    pub fn insert_copy(&mut self, entry: Entry, record: Record<'_>, delayed_at: Option<Millis>) {
        let moment = self.moments.entry(entry.due).or_default();
        let spot = moment.keep(record.bytes_with_header(DELAY_HEADER), |out| match delayed_at {
            Some(now) => write_delayed(record, entry.due.max(now), out),
            None => out.extend_from_slice(record.as_bytes()),
        });
        self.bytes += spot.bytes.len();
        moment.insert(entry, Some(spot));
        self.len += 1;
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
