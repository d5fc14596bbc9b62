//! Length limits. They count ready messages, and the bytes of their bodies.

use super::priority::REFUSED_LANE;
use super::serve::{Interrupted, TurnBudget};
use super::{Arrival, Context, Queue};
use crate::limits::STREAM_GRACE_BYTES;
use crate::mail::Origin;
use crate::model::{DeathReason, Overflow, Records, SeqSet, lane_of};
use crate::store::Tally;

fn exceeds(tally: Tally, max_length: Option<u64>, max_bytes: Option<u64>) -> bool {
    max_length.is_some_and(|max| tally.messages > max) || max_bytes.is_some_and(|max| tally.body_bytes > max)
}

impl Queue {
    #[inline]
    pub(super) fn is_limited(&self) -> bool {
        self.settings.max_length.is_some() || self.settings.max_length_bytes.is_some()
    }

    #[inline]
    pub(super) fn refuses_overflow(&self) -> bool {
        self.settings.overflow != Overflow::DropHead && self.is_limited()
    }

    /// Leaves out what will be dropped as soon as it has been read from disk.
    pub(super) fn reported_length(&self) -> u64 {
        self.ready().messages.min(self.settings.max_length.filter(|_| !self.refuses_overflow()).unwrap_or(u64::MAX))
    }

    pub(super) fn publish_within_limit(
        &mut self,
        arrival: Arrival<'_>,
        refused: &mut SeqSet,
        context: &mut Context<'_>,
    ) {
        let mut served = false;
        for (position, record) in (0..).zip(Records(arrival.records.bytes)) {
            let single =
                Arrival { records: arrival.records.part(record.as_bytes()), tally: Tally::of(record), ..arrival };
            let fits = |queue: &Self| {
                let mut ready = queue.ready();
                ready += single.tally;
                !queue.is_over_limit(ready)
            };
            // Only what consumers can't take at once counts against the limit.
            if !served && !fits(self) {
                _ = self.serve(context);
                served = true;
            }
            let single = Arrival { share: arrival.share && arrival.tally.messages == 1, ..single };
            if fits(self) {
                self.append(self.lane_for(arrival.traits.priority), single, context);
                served = false;
                continue;
            }
            let diverts = self.settings.overflow == Overflow::RejectPublishDlx
                && self.settings.dead_letter.is_some()
                && arrival.origin != Some(Origin::Move);
            if diverts {
                self.append(REFUSED_LANE, single, context);
            }
            // Each new offer would be dead-lettered once more.
            if !(diverts && arrival.origin == Some(Origin::Transfer)) {
                refused.insert(position..position + 1);
            }
        }
    }

    #[inline]
    pub(super) fn condemn_refused(&mut self, context: &mut Context<'_>) -> Result<(), Interrupted> {
        while self.lanes.len() > REFUSED_LANE
            && let Some(head) = self.head_of(REFUSED_LANE, context)?
        {
            let taken = self.lanes[REFUSED_LANE].take(head, u64::MAX, |_, _| true);
            self.condemn(taken.range, DeathReason::MaxLength, context);
        }
        Ok(())
    }

    /// Tells by a message's number, and by what is left with it, whether it has to go from the head.
    fn excess_test(&self) -> impl Fn(u64, Tally) -> bool + use<> {
        let (max_length, max_bytes) = (self.settings.max_length, self.settings.max_length_bytes);
        // A stream keeps its newest message, and up to a point what a reader has yet to see.
        let unread = self.stream.as_ref().map(|stream| stream.positions().min().unwrap_or(u64::MAX));
        move |sequence, left| match unread {
            None => exceeds(left, max_length, max_bytes),
            Some(unread) => {
                let grace_bytes = if sequence < unread { 0 } else { STREAM_GRACE_BYTES as u64 };
                left.messages > 1 && exceeds(left, None, max_bytes.map(|max| max.saturating_add(grace_bytes)))
            }
        }
    }

    #[inline]
    fn is_over_limit(&self, tally: Tally) -> bool {
        exceeds(tally, self.settings.max_length, self.settings.max_length_bytes)
    }

    /// Drops from the head until the queue is within its limits.
    #[inline]
    pub(super) fn trim(&mut self, budget: &mut TurnBudget, context: &mut Context<'_>) -> Result<(), Interrupted> {
        self.must_trim = true;
        if self.is_limited() && !self.refuses_overflow() && self.is_over_limit(self.ready()) {
            let is_excess = self.excess_test();
            // A stream has one lane, and for others the number doesn't matter. So the head needn't be read to ask.
            while is_excess(self.lanes[0].first_ready().unwrap_or(0), self.ready())
                && let Some((head, longest)) = self.next_ready(context)?
            {
                budget.check()?;
                let ready = self.ready();
                let lane = &mut self.lanes[lane_of(head.sequence)];
                let mut left = ready.minus(Tally::of(lane.record(head)));
                let taken = lane.take(head, longest, |sequence, record| {
                    let after = left.minus(Tally::of(record));
                    is_excess(sequence, std::mem::replace(&mut left, after))
                });
                budget.spend(0, taken.range.end - taken.range.start);
                self.condemn(taken.range, DeathReason::MaxLength, context);
            }
        }
        self.must_trim = false;
        Ok(())
    }
}
