//! Whether what has passed its checksum makes sense. Only a bug or a forger makes anything that
//! doesn't, but all that comes later relies on it, and a panic would return at every start.
//!
//! An unsound entry is damage like any other. An unsound record of the index stops the start.

use std::ops::Range;

use super::entry::{ENTRY_HEADER_BYTES, Entry, Kind};
use super::index::{Folder, decode};
use super::{Extent, FileId, LaneState, Mark, QueueState};
use crate::model::{Record, first_of_lane, lane_of};

/// Far beyond any sequence in a lane, serial, offset or time, and far from overflowing.
const COUNT_MAX: u64 = 1 << 54;

fn is_in_one_lane(range: &Range<u64>) -> bool {
    range.start <= range.end && range.end - first_of_lane(lane_of(range.start)) < COUNT_MAX
}

impl Entry<'_> {
    /// `at` is its offset, which for a commit is in the file.
    #[inline]
    pub fn is_sound(&self, at: usize) -> bool {
        let covers = |count: u64| is_in_one_lane(&(self.sequence..self.sequence.saturating_add(count)));
        match self.kind {
            Kind::Message | Kind::Spilled => {
                covers(1) && Record::checked(self.payload).is_some_and(|record| record.time() < COUNT_MAX)
            }
            Kind::Mark => {
                decode::<(u64, Mark)>(self.payload).is_some_and(|(count, mark)| covers(count) && mark.is_sound())
            }
            Kind::Commit => self.sequence <= at as u64,
        }
    }
}

impl Folder {
    pub(super) fn is_sound(&self) -> bool {
        self.run < u32::MAX / 2
    }
}

impl Mark {
    fn is_sound(self) -> bool {
        let Self::Paged { record, pages, .. } = self else { return true };
        pages > 0 && is_in_one_lane(&(record..record.saturating_add(pages.into())))
    }
}

impl FileId {
    pub(super) fn is_sound(&self) -> bool {
        self.serial < COUNT_MAX
    }
}

impl Extent {
    pub(super) fn is_sound(&self) -> bool {
        let Self { offset, bytes, first, end, tally, .. } = *self;
        is_in_one_lane(&self.range())
            && offset < COUNT_MAX
            && (1..=(end - first).min(u64::from(bytes) / ENTRY_HEADER_BYTES as u64)).contains(&tally.messages)
            && tally.body_bytes <= bytes.into()
    }
}

impl LaneState {
    fn is_sound(&self, lane: usize) -> bool {
        let Self { cursor, next, ref unsettled, .. } = *self;
        lane_of(cursor) == lane
            && is_in_one_lane(&(cursor..next))
            && unsettled.count_in(first_of_lane(lane)..cursor) == unsettled.len()
    }
}

impl QueueState {
    pub(super) fn is_sound(&self) -> bool {
        let is_known = |sequence| lane_of(sequence) < self.lanes.len();
        self.lanes.iter().enumerate().all(|(number, lane)| lane.is_sound(number))
            && self.marks.iter().all(|(range, mark)| is_in_one_lane(range) && is_known(range.start) && mark.is_sound())
    }
}
