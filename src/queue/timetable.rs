//! The time index: which of a queue's messages is due when.
//!
//! New entries lie *loose* in a heap. When those are many, the later ones are sorted into a *sheaf* of
//! *pages*, which go to disk and leave only one line here. A page is poured back into the heap when its
//! time comes near. Where sheaves overlap in time the heap overflows again, into sheaves that overlap
//! less: that is all the merging there is.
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
/// Sorting this many takes two milliseconds. It is also the most that a sheaf has.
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

/// Pages of entries in order, at least one. Sorts before all of its entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sheaf {
    /// No entry comes before this time and number.
    pub start: (Millis, u64),
    pub last_due: Millis,
    /// Its entries' messages lie between these.
    pub first: u64,
    pub end: u64,
    /// The pages are records in a row.
    pub record: u64,
    pub pages: u8,
}

impl Sheaf {
    /// `store` takes each page, and returns its record.
    fn bind(entries: &[Entry], store: impl FnMut(&[Entry]) -> u64) -> Self {
        let records: Vec<u64> = entries.chunks(PAGE_ENTRIES).map(store).collect();
        let sequences = || entries.iter().map(|entry| entry.sequence);
        Self {
            start: (entries[0].due, entries[0].sequence),
            last_due: entries[entries.len() - 1].due,
            first: sequences().fold(u64::MAX, u64::min),
            end: sequences().fold(0, u64::max) + 1,
            record: records[0],
            pages: records.len() as u8,
        }
    }

    pub fn span(self) -> Range<u64> {
        self.first..self.end
    }

    pub fn records(self) -> Range<u64> {
        self.record..self.record + u64::from(self.pages)
    }

    fn mark(self, purpose: Purpose) -> (Range<u64>, Mark) {
        let Self { start: (due, _), record, pages, .. } = self;
        let spread_ms = self.last_due.saturating_sub(due).try_into().unwrap_or(u32::MAX);
        (self.span(), Mark::Paged { purpose, due, spread_ms, record, pages })
    }

    /// When each page would start if the entries were evenly spread.
    fn likely_starts(self) -> impl Iterator<Item = Millis> {
        let step_ms = self.last_due.saturating_sub(self.start.0) / u64::from(self.pages);
        (0..self.pages.into()).map(move |page: u64| self.start.0 + page * step_ms)
    }
}

#[derive(Default)]
pub(super) struct Timetable {
    loose: BinaryHeap<Reverse<Entry>>,
    pub sheaves: BTreeSet<Sheaf>,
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

    /// When the first loose entry is due, and the first sheaf.
    pub fn next_times(&self) -> impl Iterator<Item = Millis> {
        self.loose.peek().map(|first| first.0.due).into_iter().chain(self.sheaves.first().map(|sheaf| sheaf.start.0))
    }

    /// The pages to pour next, by sheaf, of those that may start by `horizon`.
    pub fn wanted_pages(&self, horizon: Millis) -> Vec<(Sheaf, Range<u64>)> {
        let has_enough = self.loose.len() >= 2 * BATCH_ENTRIES && self.first().is_some();
        let near = self.sheaves.iter().take_while(|sheaf| sheaf.start.0 <= horizon && !has_enough).take(BATCH_PAGES);
        let mut wanted: Vec<_> = near.map(|&sheaf| (sheaf, sheaf.record..sheaf.record)).collect();
        let pages = wanted.iter().enumerate().flat_map(|(at, (sheaf, _))| {
            sheaf.likely_starts().take(BATCH_PAGES).take_while(|&due| due <= horizon).map(move |due| (due, at))
        });
        let mut pages: Vec<(Millis, usize)> = pages.collect();
        pages.sort_unstable();
        pages.into_iter().take(BATCH_PAGES).for_each(|(_, at)| wanted[at].1.end += 1);
        wanted
    }

    /// Takes the first page off a sheaf, with the entries that it had. Returns what is left.
    pub fn pour(&mut self, sheaf: Sheaf, entries: &[Entry]) -> Sheaf {
        entries.iter().for_each(|&entry| self.insert(entry));
        let start = entries.last().map_or(sheaf.start, |last| (last.due, last.sequence.saturating_add(1)));
        let rest = Sheaf { start, record: sheaf.record + 1, pages: sheaf.pages - 1, ..sheaf };
        self.sheaves.remove(&sheaf);
        self.sheaves.extend((rest.pages > 0).then_some(rest));
        rest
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

    /// Gives up its loose entries, a sheaf of one lane at a time, but for the first of those due by `horizon`.
    pub fn page_out(&mut self, horizon: Millis, mut store: impl FnMut(&[Entry]) -> u64) {
        let mut entries: Vec<Entry> = std::mem::take(&mut self.loose).into_iter().map(|entry| entry.0).collect();
        entries.sort_unstable();
        let kept = entries.partition_point(|entry| entry.due <= horizon).min(BATCH_ENTRIES);
        self.loose.extend(entries.drain(..kept).map(Reverse));
        entries.sort_by_key(|entry| lane_of(entry.sequence));
        let lanes = entries.chunk_by(|left, right| lane_of(left.sequence) == lane_of(right.sequence));
        self.sheaves.extend(lanes.flat_map(|lane| lane.chunks(LOOSE_MAX)).map(|sheaf| Sheaf::bind(sheaf, &mut store)));
    }

    pub fn marks(&self, purpose: Purpose) -> impl Iterator<Item = (Range<u64>, Mark)> {
        let sheaves = self.sheaves.iter().map(move |sheaf| sheaf.mark(purpose));
        self.loose.iter().map(move |entry| entry.0.mark(purpose)).chain(sheaves)
    }

    #[inline]
    fn pages_may_precede(&self, entry: Entry) -> bool {
        self.sheaves.first().is_some_and(|sheaf| sheaf.start <= (entry.due, entry.sequence))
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
    fn pages_come_back_in_order_with_few_rewrites() {
        let mut random = fastrand::Rng::with_seed(1);
        assert!(writes_of_each_entry(true, |_| random.u64(1..2_000)) < 4.0);
        assert!(writes_of_each_entry(false, |_| random.u64(1..2_000)) < 1.5);
        assert_eq!(writes_of_each_entry(false, |sequence| 1 + sequence / 100), 1.0);
        assert_eq!(writes_of_each_entry(false, |_| 1), 1.0);
    }

    fn writes_of_each_entry(has_checkpoints: bool, mut due: impl FnMut(u64) -> Millis) -> f64 {
        const COUNT: usize = 8 * LOOSE_MAX;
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
            expected.push(Entry { due: due(sequence), sequence, note: 0 });
            timetable.insert(expected[sequence as usize]);
            tidy(&mut timetable, &mut disk, has_checkpoints, 0);
        }
        assert!(has_checkpoints || timetable.marks(Purpose::Leave).count() == COUNT / LOOSE_MAX);
        expected.sort_unstable();

        for entry in expected {
            while timetable.first().is_none() {
                for (sheaf, records) in timetable.wanted_pages(Millis::MAX) {
                    records.fold(sheaf, |sheaf, record| timetable.pour(sheaf, &disk[record as usize]));
                }
                tidy(&mut timetable, &mut disk, false, Millis::MAX);
            }
            assert_eq!(timetable.first(), Some(entry));
            timetable.pop();
        }
        assert_eq!(timetable.next_times().count(), 0);
        (disk.len() * PAGE_ENTRIES) as f64 / COUNT as f64
    }
}
