//! Entries that have left the timetable because they are nearly due, with copies of the records
//! that were in memory by then.
//!
//! All that is due in one millisecond lies together, entries and copies. In a heap, and strewn over
//! the allocator's pages, they spent a third of a delayed message's time on cache misses.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::timetable::Entry;
use crate::limits::SHARE_BYTES;
use crate::model::Millis;

#[derive(Default)]
struct Moment {
    entries: VecDeque<(Entry, Option<Bytes>)>,
    /// What is left of the last buffer for copies, and how large that was.
    room: BytesMut,
    buffer_bytes: usize,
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
        let copy = record.map(|record| {
            if moment.room.capacity() < record.len() {
                moment.buffer_bytes = (2 * moment.buffer_bytes).min(SHARE_BYTES).max(record.len());
                moment.room = BytesMut::with_capacity(moment.buffer_bytes);
            }
            moment.room.extend_from_slice(record);
            moment.room.split().freeze()
        });
        let entries = &mut moment.entries;
        let is_last = entries.back().is_none_or(|last| last.0 <= entry);
        entries.insert(
            if is_last { entries.len() } else { entries.partition_point(|other| other.0 <= entry) },
            (entry, copy),
        );
        self.len += 1;
        self.bytes += record.map_or(0, <[u8]>::len);
    }

    /// Takes the first entry out. Its copy is kept if it `is_sent` on.
    pub fn pop(&mut self, is_sent: bool) {
        let Some(mut first) = self.moments.first_entry() else { return };
        match first.get_mut().entries.pop_front() {
            Some((entry, Some(copy))) if is_sent => self.unsent.push_back((entry.sequence, copy)),
            Some((_, Some(copy))) => self.bytes -= copy.len(),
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
