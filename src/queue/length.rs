//! Length limits. They count ready messages, and the bytes of their bodies.

use super::priority::REFUSED_LANE;
use super::serve::{Interrupted, TurnBudget};
use super::{Arrival, Context, Queue};
use crate::limits::STREAM_GRACE_BYTES;
use crate::mail::Origin;
use crate::model::{DeathReason, Overflow, QueueSettings, Records, SeqSet, lane_of};
use crate::store::Tally;

fn exceeds(tally: Tally, settings: &QueueSettings) -> bool {
    settings.max_length.is_some_and(|max| tally.messages > max)
        || settings.max_length_bytes.is_some_and(|max| tally.body_bytes > max)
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
                !exceeds(ready, &queue.settings)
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

    /// How many messages may go from the head. A stream keeps what a reader has yet to see, up to a point.
    fn droppable(&self) -> u64 {
        let Some(slowest) = self.stream.as_ref().and_then(|stream| stream.positions().min()) else { return u64::MAX };
        let excess_bytes = self.ready().body_bytes.saturating_sub(self.settings.max_length_bytes.unwrap_or(0));
        let read_by_all = slowest.saturating_sub(self.lanes[0].first_ready().unwrap_or(0));
        // One at a time, so that the reader loses no more than it must.
        read_by_all.max(u64::from(excess_bytes > STREAM_GRACE_BYTES as u64))
    }

    /// Drops from the head until the queue is within its limits.
    #[inline]
    pub(super) fn trim(&mut self, budget: &mut TurnBudget, context: &mut Context<'_>) -> Result<(), Interrupted> {
        self.must_trim = true;
        while self.is_limited() && !self.refuses_overflow() && exceeds(self.ready(), &self.settings) {
            let most = self.droppable();
            if most == 0 {
                break;
            }
            let Some((head, longest)) = self.next_ready(context)? else { break };
            budget.check()?;
            let ready = self.ready();
            let lane = &mut self.lanes[lane_of(head.sequence)];
            let mut left = ready.minus(Tally::of(lane.record(head)));
            let taken = lane.take(head, longest.min(most), |_, record| {
                let over = exceeds(left, &self.settings);
                left = left.minus(Tally::of(record));
                over
            });
            budget.spend(0, taken.range.end - taken.range.start);
            self.condemn(taken.range, DeathReason::MaxLength, context);
        }
        self.must_trim = false;
        Ok(())
    }
}
