//! The time index: which of a queue's messages is due when.
//!
//! New entries lie *loose* in a heap. When those are many, the later ones are sorted into *pages*,
//! which go to disk and leave only a line here. A page is poured back into the heap when its time
//! comes near. Where pages overlap in time the heap overflows again, into pages that overlap less:
//! that is all the merging there is.
//!
//! An entry is never withdrawn. Whoever takes one checks whether its message still cares.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::{Millis, lane_of};
use crate::store::{Mark, Purpose};

/// About one block of the disk.
const PAGE_ENTRIES: usize = 256;
/// Sorting this many takes two milliseconds.
const LOOSE_MAX: usize = 128 * PAGE_ENTRIES;
/// Pages that are read at a time, and entries that stay loose if they are due soon.
const BATCH_PAGES: usize = 32;
const BATCH_ENTRIES: usize = BATCH_PAGES * PAGE_ENTRIES;
/// A checkpoint stores loose entries each time, and pages once.
const LOOSE_AT_REST: usize = 2 * PAGE_ENTRIES;

/// Ordered by time, and then by arrival.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub due: Millis,
    pub sequence: u64,
    /// What would take a read of the message or memory to know: its body's size, or its delivery count.
    pub note: u32,
}

/// Sorts before all of its entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Page {
    pub due: Millis,
    /// Its entries' messages lie between these.
    pub first: u64,
    pub end: u64,
    /// The record that has the entries.
    pub record: u64,
}

impl Page {
    /// Of entries in order, at least one.
    pub fn of(entries: &[Entry], record: u64) -> Self {
        let sequences = || entries.iter().map(|entry| entry.sequence);
        let (first, last) = (sequences().fold(u64::MAX, u64::min), sequences().fold(0, u64::max));
        Self { due: entries[0].due, first, end: last + 1, record }
    }

    pub fn span(self) -> Range<u64> {
        self.first..self.end
    }

    fn may_precede(self, entry: Entry) -> bool {
        (self.due, self.first) <= (entry.due, entry.sequence)
    }
}

#[derive(Default)]
pub(super) struct Timetable {
    loose: BinaryHeap<Reverse<Entry>>,
    pub pages: BTreeSet<Page>,
}

impl Timetable {
    #[inline]
    pub fn insert(&mut self, entry: Entry) {
        self.loose.push(Reverse(entry));
    }

    /// The next entry, unless a page may have an earlier one.
    #[inline]
    pub fn first(&self) -> Option<Entry> {
        self.loose.peek().map(|first| first.0).filter(|&first| !self.pages_may_precede(first))
    }

    #[inline]
    pub fn pop(&mut self) {
        self.loose.pop();
    }

    /// Whether `entry`, taken earlier, is before all that is still here.
    #[inline]
    pub fn comes_after(&self, entry: Entry) -> bool {
        self.loose.peek().is_none_or(|first| first.0 >= entry) && !self.pages_may_precede(entry)
    }

    /// When the first loose entry is due, and the first page.
    pub fn next_times(&self) -> impl Iterator<Item = Millis> {
        self.loose.peek().map(|first| first.0.due).into_iter().chain(self.pages.first().map(|page| page.due))
    }

    /// The pages to pour next, of those that start by `horizon`.
    pub fn wanted_pages(&self, horizon: Millis) -> Vec<Page> {
        let has_enough = self.loose.len() >= 2 * BATCH_ENTRIES && self.first().is_some();
        let near = self.pages.iter().take_while(|page| page.due <= horizon);
        near.take(if has_enough { 0 } else { BATCH_PAGES }).copied().collect()
    }

    pub fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.loose.retain(|entry| keep(entry.0.sequence));
    }

    pub fn shrink(&mut self) {
        if self.loose.len() <= self.loose.capacity() / 8 {
            self.loose.shrink_to(2 * self.loose.len());
        }
    }

    /// What a checkpoint would page out.
    pub fn spillable_bytes(&self, horizon: Millis) -> usize {
        let is_near = self.loose.peek().is_some_and(|first| first.0.due <= horizon);
        self.loose.len().saturating_sub(LOOSE_AT_REST + if is_near { BATCH_ENTRIES } else { 0 }) * size_of::<Entry>()
    }

    pub fn is_crowded(&self, at_checkpoint: bool) -> bool {
        self.loose.len() >= if at_checkpoint { LOOSE_AT_REST } else { LOOSE_MAX }
    }

    /// Gives up its loose entries, a page of one lane at a time, but for the first of those due by `horizon`.
    pub fn page_out(&mut self, horizon: Millis, mut store: impl FnMut(&[Entry]) -> u64) {
        let mut entries: Vec<Entry> = std::mem::take(&mut self.loose).into_iter().map(|entry| entry.0).collect();
        entries.sort_unstable();
        let kept = entries.partition_point(|entry| entry.due <= horizon).min(BATCH_ENTRIES);
        self.loose.extend(entries.drain(..kept).map(Reverse));
        entries.sort_by_key(|entry| lane_of(entry.sequence));
        let lanes = entries.chunk_by(|left, right| lane_of(left.sequence) == lane_of(right.sequence));
        self.pages.extend(lanes.flat_map(|lane| lane.chunks(PAGE_ENTRIES)).map(|page| Page::of(page, store(page))));
    }

    pub fn marks(&self, purpose: Purpose) -> impl Iterator<Item = (Range<u64>, Mark)> {
        let pages = self
            .pages
            .iter()
            .map(move |page| (page.span(), Mark::Paged { purpose, due: page.due, record: page.record }));
        self.loose.iter().map(move |entry| entry.0.mark(purpose)).chain(pages)
    }

    #[inline]
    fn pages_may_precede(&self, entry: Entry) -> bool {
        self.pages.first().is_some_and(|page| page.may_precede(entry))
    }
}

// As one number, so that a heap compares without branches.
impl Ord for Entry {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl PartialOrd for Entry {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }

    #[inline]
    fn le(&self, other: &Self) -> bool {
        self.key() <= other.key()
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Entry {}

impl Entry {
    #[inline]
    fn key(self) -> u128 {
        u128::from(self.due) << 64 | u128::from(self.sequence)
    }

    pub fn range(self) -> Range<u64> {
        self.sequence..self.sequence + 1
    }

    pub fn mark(self, purpose: Purpose) -> (Range<u64>, Mark) {
        (self.range(), Mark::Due { purpose, due: self.due, note: self.note })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_pages_come_back_in_order_with_few_rewrites() {
        const COUNT: usize = 8 * LOOSE_MAX;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut timetable, mut disk, mut expected) = (Timetable::default(), Vec::<Vec<Entry>>::new(), Vec::new());
        let tidy = |timetable: &mut Timetable, disk: &mut Vec<Vec<Entry>>, at_checkpoint, horizon| {
            if timetable.is_crowded(at_checkpoint) {
                timetable.page_out(horizon, |page| {
                    disk.push(page.to_vec());
                    disk.len() as u64 - 1
                });
            }
        };
        for sequence in 0..COUNT as u64 {
            expected.push(Entry { due: random.u64(1..2_000), sequence, note: 0 });
            timetable.insert(expected[sequence as usize]);
            tidy(&mut timetable, &mut disk, true, 0);
        }
        expected.sort_unstable();

        for entry in expected {
            while timetable.first().is_none() {
                for page in timetable.wanted_pages(Millis::MAX) {
                    timetable.pages.remove(&page);
                    disk[page.record as usize].iter().for_each(|&entry| timetable.insert(entry));
                }
                tidy(&mut timetable, &mut disk, false, Millis::MAX);
            }
            assert_eq!(timetable.first(), Some(entry));
            timetable.pop();
        }
        assert_eq!(timetable.next_times().count(), 0);
        assert!(disk.len() * PAGE_ENTRIES < 4 * COUNT, "{} pages were written", disk.len());
    }
}
