//! One lane of a queue: a log of messages addressed by sequence number.
//!
//! A live message is in exactly one of four states. From the cursor on it is *fresh*. Below the
//! cursor it is *held* (by a consumer, or as a dead letter), *waiting* for its time, or *returned*.
//! Fresh and returned messages are ready, and leave in the order of their numbers. For one to leave
//! out of turn, those before it are *passed over*: they count as returned, and unseen.

use std::ops::Range;

use super::lookup::{Loader, Lookup, Position};
use super::shelf::{Place, Shelf};
use crate::mail::Parcel;
use crate::model::{Record, SeqSet, first_of_lane, lane_of};
use crate::store::{Damage, Extent, LaneState, Loaded, Mark, RecoveredLane, Tally};

const ALL: Range<u64> = 0..u64::MAX;

/// Messages that have just become held.
pub(super) struct Taken {
    pub range: Range<u64>,
    /// Where in their block their records are.
    pub part: Range<usize>,
    /// Whether they had been delivered before, and whether they may have been.
    pub returned: bool,
    pub redelivered: bool,
}

#[derive(Default)]
pub(super) struct Lane {
    pub shelf: Shelf,
    cursor: u64,
    next: u64,
    held: SeqSet,
    waiting: SeqSet,
    returned: SeqSet,
    /// Returned messages that no client has seen.
    unseen: SeqSet,
    /// Messages below this were there at the last crash, and so may have been delivered.
    doubtful_below: u64,
    fresh: Tally,
    /// An estimate if messages came back whose records were only on disk.
    returned_body_bytes: u64,
    /// Returned numbers that lie in gaps, which nobody has found yet.
    phantoms: u64,
    /// No message from here on outlives a restart, so what becomes of them needn't be logged.
    pub lasting_end: u64,
    /// Numbers below this were given out by an earlier run.
    pub restored_end: u64,
    /// Whether it has had a message that a restart would leave a gap for.
    pub has_gaps: bool,
}

impl Lane {
    pub fn new(number: usize) -> Self {
        let first = first_of_lane(number);
        Self { cursor: first, next: first, shelf: Shelf::restore(Vec::new(), first), ..Self::default() }
    }

    pub fn restore(RecoveredLane { state, extents, unsettled, fresh }: RecoveredLane) -> Self {
        Self {
            shelf: Shelf::restore(extents, state.next),
            cursor: state.cursor,
            next: state.next,
            returned: state.unsettled,
            doubtful_below: state.doubtful_below,
            fresh,
            returned_body_bytes: unsettled.body_bytes,
            lasting_end: state.next,
            restored_end: state.next,
            ..Self::default()
        }
    }

    pub fn state(&self) -> LaneState {
        self.state_within(ALL)
    }

    /// As if all below the cursor and outside `range` were settled.
    pub fn state_within(&self, range: Range<u64>) -> LaneState {
        let unsettled = union([&self.held, &self.waiting, &self.returned], range);
        LaneState { cursor: self.cursor, next: self.next, doubtful_below: self.doubtful_below, unsettled }
    }

    /// What a restart must know of the messages below the cursor, which it takes to be returned and seen.
    pub fn marks(&self) -> Vec<(Range<u64>, Mark)> {
        let all = first_of_lane(lane_of(self.next))..self.next;
        let mut marks = Vec::from_iter((self.has_gaps && self.has_live_in(all.clone())).then_some((all, Mark::Gaps)));
        let mut add = |set: &SeqSet, others: [&SeqSet; 3], mark| {
            marks.extend(set.spans_avoiding(&union(others, ALL), self.cursor).into_iter().map(|span| (span, mark)));
        };
        if !self.waiting.is_empty() {
            add(&self.waiting, [&self.held, &self.returned, &SeqSet::default()], Mark::Waiting);
        }
        if !self.unseen.is_empty() {
            add(&self.unseen, [&self.held, &self.waiting, &self.seen()], Mark::Delivered(0));
        }
        marks
    }

    #[inline]
    pub fn ready(&self) -> Tally {
        Tally {
            messages: self.fresh.messages + self.returned.len() - self.phantoms,
            body_bytes: self.fresh.body_bytes + self.returned_body_bytes,
        }
    }

    #[inline]
    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn returned(&self) -> &SeqSet {
        &self.returned
    }

    /// The returned messages that a client has seen.
    pub fn seen(&self) -> SeqSet {
        self.returned.without(&self.unseen)
    }

    /// How many those are.
    #[inline]
    pub fn redeliverable(&self) -> u64 {
        self.returned.len() - self.unseen.len()
    }

    #[inline]
    pub fn waiting(&self) -> u64 {
        self.waiting.len()
    }

    #[inline]
    pub fn is_ready(&self, sequence: u64) -> bool {
        (self.cursor..self.next).contains(&sequence) || self.returned.contains(sequence)
    }

    #[inline]
    pub fn is_live(&self, sequence: u64) -> bool {
        self.waiting.contains(sequence) || self.is_ready(sequence) || self.held.contains(sequence)
    }

    pub fn has_live_in(&self, range: Range<u64>) -> bool {
        let firsts = self.first_unheld_from(range.start).into_iter().chain(self.held.first_from(range.start));
        firsts.min().is_some_and(|first| first < range.end)
    }

    /// At most this many of the range's messages are live: exactly so, unless it has gaps.
    pub fn live_in(&self, range: Range<u64>) -> u64 {
        live_in(range, self.cursor, [&self.held, &self.waiting, &self.returned])
    }

    #[inline]
    pub fn append(&mut self, records: Parcel<'_>, tally: Tally, share: bool) -> Range<u64> {
        let range = self.next..self.next + tally.messages;
        // A block whose last message has left is not grown, or a steady trickle would keep it alive.
        let last = self.next.wrapping_sub(1);
        let may_grow = self.cursor < self.next || self.waiting.contains(last) || self.unseen.contains(last);
        self.shelf.append(range.clone(), records, share, may_grow);
        self.next = range.end;
        self.fresh += tally;
        range
    }

    /// The number that the next ready message has, or lies beyond.
    #[inline]
    pub fn first_ready(&self) -> Option<u64> {
        self.returned.first().or((self.cursor < self.next).then_some(self.cursor))
    }

    pub fn first_ready_from(&self, from: u64) -> Option<u64> {
        self.returned.first_from(from).or(Some(from.max(self.cursor)).filter(|&fresh| fresh < self.next))
    }

    /// Ready or waiting.
    pub fn first_unheld_from(&self, from: u64) -> Option<u64> {
        self.first_ready_from(from).into_iter().chain(self.waiting.first_from(from)).min()
    }

    /// The ready numbers that follow the ready number `first` without a break.
    pub fn ready_run_at(&self, first: u64) -> Range<u64> {
        self.returned.first_run_in(first..self.next).unwrap_or(first..self.next)
    }

    /// Whether a ready message would be flagged as redelivered.
    pub fn is_redelivery(&self, sequence: u64) -> bool {
        self.is_doubtful(sequence) || self.is_seen(sequence)
    }

    /// Whether the message was there at the last crash.
    pub fn is_doubtful(&self, sequence: u64) -> bool {
        sequence < self.doubtful_below
    }

    #[inline]
    pub fn is_seen(&self, sequence: u64) -> bool {
        self.returned.contains(sequence) && !self.unseen.contains(sequence)
    }

    #[inline(always)]
    pub fn head(&mut self, loader: &mut Loader<'_>) -> Lookup {
        while let Some(sequence) = self.first_ready() {
            match self.open(sequence, loader) {
                Lookup::Nothing => {}
                found => return found,
            }
        }
        Lookup::Nothing
    }

    /// Finds one live message. If there is none, the lane forgets it and the rest of its gap.
    #[inline(always)]
    pub fn open(&mut self, sequence: u64, loader: &mut Loader<'_>) -> Lookup {
        self.shelf.reach(sequence, loader).unwrap_or_else(|end| {
            self.phantoms = self.phantoms.saturating_sub(self.returned.remove(sequence..end));
            self.unseen.remove(sequence..end);
            self.waiting.remove(sequence..end);
            if sequence == self.cursor {
                self.cursor = end.min(self.next);
            }
            self.correct_tallies();
            Lookup::Nothing
        })
    }

    /// Where reading goes on in order: a requeued message may lie far behind that.
    #[inline]
    pub fn first_undelivered(&self) -> u64 {
        self.unseen.first().unwrap_or(self.cursor)
    }

    pub fn record(&mut self, position: Position) -> Record<'_> {
        self.shelf.blocks[position.block].record(position.sequence)
    }

    /// Holds the ready message at `from`, and up to `most - 1` after it for as long as `more` says so.
    #[inline(always)]
    pub fn take(&mut self, from: Position, most: u64, more: impl FnMut(u64, Record<'_>) -> bool) -> Taken {
        let (first, block) = (from.sequence, &mut self.shelf.blocks[from.block]);
        let mut end = block.range.end.min(first.saturating_add(most));
        let mut returned = first < self.cursor;
        if returned {
            end = self.returned.first_run_in(first..end).map_or(end, |run| run.end);
            // A run has one redelivered flag.
            if let Some(unseen) = self.unseen.first_run_in(first..end) {
                returned = unseen.start > first;
                end = if returned { unseen.start } else { unseen.end };
            }
        }
        if first < self.doubtful_below {
            end = end.min(self.doubtful_below);
        }

        let (tally, part) = block.span(first..end, more);
        let range = first..first + tally.messages;
        if first < self.cursor {
            self.returned.remove(range.clone());
            self.unseen.remove(range.clone());
            self.returned_body_bytes = self.returned_body_bytes.saturating_sub(tally.body_bytes);
        } else {
            self.cursor = range.end;
            self.fresh = self.fresh.minus(tally);
        }
        self.correct_tallies();
        self.held.insert(range.clone());
        Taken { range, part, returned, redelivered: returned || first < self.doubtful_below }
    }

    /// Held messages are gone for good.
    #[inline]
    pub fn settle(&mut self, range: Range<u64>) {
        self.held.remove(range.clone());
        self.shelf.release(range);
    }

    /// Held messages become ready again, in their old places.
    pub fn put_back(&mut self, range: Range<u64>, seen: bool) {
        self.held.remove(range.clone());
        self.returned.insert(range.clone());
        self.returned_body_bytes += self.shelf.body_bytes_in(range.clone());
        if !seen {
            self.mark_unseen(range);
        }
    }

    /// Fresh messages before `end` are passed over. Returns them.
    pub fn pass_over(&mut self, end: u64) -> Range<u64> {
        let passed = self.cursor..end.clamp(self.cursor, self.next);
        let body_bytes =
            if passed.end == self.next { self.fresh.body_bytes } else { self.shelf.body_bytes_in(passed.clone()) };
        let before = self.returned.len();
        while self.cursor < passed.end {
            let (end, is_gap) = match self.shelf.locate(self.cursor) {
                Place::Block(at) => (self.shelf.blocks[at].range.end, false),
                Place::Extent(at) => (self.shelf.extents[at].extent.end, false),
                Place::Gap(end) => (end, true),
            };
            let end = end.min(passed.end);
            let part = std::mem::replace(&mut self.cursor, end)..end;
            if !is_gap {
                self.returned.insert(part.clone());
                self.unseen.insert(part);
            }
        }
        let numbers = self.returned.len() - before;
        self.phantoms += numbers.saturating_sub(self.fresh.messages);
        self.fresh = self.fresh.minus(Tally { messages: numbers, body_bytes });
        self.returned_body_bytes += body_bytes;
        self.correct_tallies();
        passed
    }

    /// Held messages wait for their time.
    pub fn wait(&mut self, range: Range<u64>) {
        self.held.remove(range.clone());
        self.waiting.insert(range);
    }

    /// Holds the message if it is waiting, and says whether it was.
    pub fn hold_waiting(&mut self, sequence: u64) -> bool {
        let was_waiting = self.waiting.remove(sequence..sequence + 1) > 0;
        if was_waiting {
            self.held.insert(sequence..sequence + 1);
        }
        was_waiting
    }

    /// Those of the range's messages that are returned wait instead. They count with the average size.
    pub fn restore_wait(&mut self, range: Range<u64>) {
        let part = self.returned.part(range.clone());
        self.returned_body_bytes -= self.returned_body_bytes / self.returned.len().max(1) * part.len();
        self.waiting.insert_all(&part);
        self.returned.remove(range.clone());
        self.unseen.remove(range);
        self.correct_tallies();
    }

    /// Those of the range's messages that are waiting are ready at once. Their size isn't counted.
    pub fn end_wait(&mut self, range: Range<u64>) {
        self.returned.insert_all(&self.waiting.part(range.clone()));
        self.waiting.remove(range);
    }

    pub fn mark_unseen(&mut self, range: Range<u64>) {
        self.unseen.insert_all(&self.returned.part(range));
    }

    pub fn mark_seen(&mut self, range: Range<u64>) {
        self.unseen.remove(range);
    }

    /// Holds returned messages without reading them.
    pub fn hold(&mut self, range: Range<u64>) {
        let body_bytes = self.shelf.body_bytes_in(range.clone());
        self.hold_sized(range, body_bytes);
    }

    /// The same, if the size of their bodies is known.
    pub fn hold_sized(&mut self, range: Range<u64>, body_bytes: u64) {
        self.returned.remove(range.clone());
        self.unseen.remove(range.clone());
        self.returned_body_bytes = self.returned_body_bytes.saturating_sub(body_bytes);
        self.held.insert(range);
        self.correct_tallies();
    }

    /// Drops all messages but the held ones, and returns ranges that cover them.
    pub fn purge(&mut self) -> Vec<Range<u64>> {
        let mut purged = union([&self.returned, &self.waiting], ALL).spans_avoiding(&self.held, self.cursor);
        purged.extend(Some(self.cursor..self.next).filter(|fresh| !fresh.is_empty()));
        (self.returned, self.unseen, self.waiting) = Default::default();
        self.cursor = self.next;
        self.correct_tallies();
        self.shelf.recount(|range| self.held.count_in(range));
        purged
    }

    /// Returns the damage that the load has found, if the extent still matters.
    pub fn handle_loaded(&mut self, extent: &Extent, loaded: Loaded) -> Option<Damage> {
        let shelved = self.shelf.loading_extent(extent)?;
        if let Some(damage) = loaded.damage {
            shelved.tally = shelved.tally.minus(damage.lost);
            self.forget_lost(extent.range(), damage.lost);
        }
        let blocks = loaded.blocks.into_iter().map(|block| {
            let live = live_in(block.range.clone(), self.cursor, [&self.held, &self.waiting, &self.returned]);
            (block, live)
        });
        self.shelf.finish_loading(extent.range(), blocks);
        loaded.damage
    }

    pub fn forget_lost(&mut self, range: Range<u64>, lost: Tally) {
        if range.end > self.cursor {
            self.fresh = self.fresh.minus(lost);
        }
    }

    /// Estimates and damage can put a tally out; it is exact again once its messages are gone.
    #[inline]
    fn correct_tallies(&mut self) {
        if self.cursor == self.next {
            self.fresh = Tally::default();
        }
        if self.returned.is_empty() {
            self.returned_body_bytes = 0;
        }
        self.phantoms = self.phantoms.min(self.returned.len().saturating_sub(1));
    }
}

fn live_in(range: Range<u64>, cursor: u64, below_cursor: [&SeqSet; 3]) -> u64 {
    let fresh = range.end.saturating_sub(range.start.max(cursor));
    fresh + below_cursor.iter().map(|set| set.count_in(range.clone())).sum::<u64>()
}

fn union<const COUNT: usize>(mut sets: [&SeqSet; COUNT], range: Range<u64>) -> SeqSet {
    sets.sort_by_key(|set| std::cmp::Reverse(set.len()));
    let mut union = sets[0].part(range.clone());
    sets[1..].iter().for_each(|set| union.insert_all(&set.part(range.clone())));
    union
}
