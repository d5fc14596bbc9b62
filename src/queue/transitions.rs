//! A message's changes of state that concern more than its lane: it arrives, comes back, or is gone.
//!
//! Each tells the log and the features that keep something for the message, so that none falls out of step.

use std::ops::Range;

use super::priority::REFUSED_LANE;
use super::{Arrival, Context, Queue};
use crate::model::{QueueType, lane_of};
use crate::store::{LogEntry, Mark};

impl Queue {
    #[inline]
    pub(super) fn append(&mut self, lane: usize, arrival: Arrival<'_>, context: &mut Context<'_>) {
        self.lane_mut(lane);
        // A delayed message's time to live starts when it has been routed.
        if (arrival.traits.expires || self.expiry.is_some())
            && self.settings.kind != QueueType::Delay
            && lane != REFUSED_LANE
        {
            self.note_deadlines(lane, arrival);
        }
        let range = self.lanes[lane].append(arrival.records, arrival.tally, arrival.share);
        if self.stores(arrival.traits) {
            self.lanes[lane].lasting_end = range.end;
            self.has_stored_state = true;
            let entry =
                LogEntry::Messages { queue: self.store_id, first: range.start, records: arrival.records.share() };
            context.store.append(entry, context.now);
        } else {
            self.lanes[lane].has_gaps = true;
        }
    }

    /// Held messages are done with.
    #[inline]
    pub(super) fn discard(&mut self, range: Range<u64>, context: &mut Context<'_>) {
        self.lanes[lane_of(range.start)].settle(range.clone());
        self.note_settled(range, context);
    }

    /// Messages have left their lane for good.
    #[inline]
    pub(super) fn note_settled(&mut self, range: Range<u64>, context: &mut Context<'_>) {
        if let Some(counts) = &mut self.delivery_counts {
            counts.forget(range.clone());
        }
        if let Some(groups) = &mut self.groups {
            groups.handle_gone(range.clone());
        }
        if let Some(schedule) = &mut self.schedule {
            schedule.handle_gone(range.clone());
        }
        if range.start < self.lanes[lane_of(range.start)].shelf.stored_end {
            context.store.want_reclaim(context.now);
        }
        self.log(range, Mark::Settled, context);
    }

    /// Unless none of the messages outlives a restart.
    #[inline]
    pub(super) fn log(&mut self, range: Range<u64>, mark: Mark, context: &mut Context<'_>) {
        if range.start < self.lanes[lane_of(range.start)].lasting_end && self.settings.stored {
            context.store.append(LogEntry::Mark { queue: self.store_id, range, mark }, context.now);
        }
    }

    /// Held messages are ready again, in their old places.
    pub(super) fn put_back(&mut self, range: Range<u64>, seen: bool) {
        self.note_returned(range.clone());
        self.lanes[lane_of(range.start)].put_back(range, seen);
    }

    /// Held messages are ready or waiting again.
    pub(super) fn note_returned(&mut self, range: Range<u64>) {
        self.groups.iter_mut().for_each(|groups| groups.handle_return(range.clone()));
        self.schedule.iter_mut().for_each(|schedule| schedule.handle_return(range.clone()));
    }

    /// Moves the lane's cursor to `end`, so that a message up to there can leave out of turn.
    pub(super) fn pass_over(&mut self, lane: usize, end: u64, context: &mut Context<'_>) {
        let passed = self.lanes[lane].pass_over(end);
        if !passed.is_empty() {
            self.uncount_delivery(passed, false, context);
        }
    }
}
