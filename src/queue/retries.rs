//! Messages that consumers give back. They are ready again at once or after a back-off, unless
//! they have expired meanwhile or reached the delivery limit.

use std::ops::Range;

use super::serve::{Interrupted, TurnBudget};
use super::timetable::Entry;
use super::{Context, Queue};
use crate::model::{DeathReason, NEVER, Return, lane_of};
use crate::store::Purpose;

/// A ready retry has its count in memory. Beyond so many, the due ones wait on for consumers.
const READY_MAX: u64 = 1 << 16;

impl Queue {
    pub(super) fn requeue(&mut self, range: Range<u64>, kind: Return, context: &mut Context<'_>) {
        self.must_trim = true;
        if self.delivery_counts.is_none() && self.expiry.is_none() {
            return self.put_back(range, true);
        }
        for sequence in range {
            let deadline = self.resident_deadline(sequence, context.now).unwrap_or(NEVER);
            if self.is_over_delivery_limit(sequence) {
                self.condemn(sequence..sequence + 1, DeathReason::DeliveryLimit, context);
            } else if deadline <= context.now {
                self.condemn(sequence..sequence + 1, DeathReason::Expired, context);
            } else if let Some(retry) = self.settings.retry.filter(|retry| retry.delays(kind))
                && let Some(counts) = &mut self.delivery_counts
            {
                let times = counts.take(sequence);
                // The time is rounded down, and nothing may come early.
                let due = deadline.min(context.now + 1 + retry.back_off_ms(times));
                self.back_off(Entry { due, sequence, note: times }, context);
            } else {
                self.requeue_at_once(sequence);
            }
        }
    }

    fn back_off(&mut self, entry: Entry, context: &mut Context<'_>) {
        self.lanes[lane_of(entry.sequence)].wait(entry.range());
        self.groups.iter_mut().for_each(|groups| groups.handle_return(entry.range()));
        self.schedule().timetable(Purpose::Retry).insert(entry);
        let (range, mark) = entry.mark(Purpose::Retry);
        self.log(range, mark, context);
    }

    pub(super) fn end_back_offs(
        &mut self,
        budget: &mut TurnBudget,
        context: &mut Context<'_>,
    ) -> Result<(), Interrupted> {
        while let Some(entry) = self.schedule().timetable(Purpose::Retry).first()
            && entry.due <= context.now
            && self.lanes[lane_of(entry.sequence)].redeliverable() < READY_MAX
        {
            budget.check()?;
            budget.spend(0, 4);
            self.schedule().timetable(Purpose::Retry).pop();
            if !self.is_outdated(entry) && self.lanes[lane_of(entry.sequence)].hold_waiting(entry.sequence) {
                self.delivery_counts.iter_mut().for_each(|counts| counts.set(entry.range(), entry.note));
                self.must_trim = true;
                if self.resident_deadline(entry.sequence, context.now).is_some_and(|deadline| deadline <= context.now) {
                    self.condemn(entry.range(), DeathReason::Expired, context);
                } else {
                    self.requeue_at_once(entry.sequence);
                }
            }
        }
        Ok(())
    }

    pub(super) fn restore_back_off(&mut self, entry: Entry) {
        if !self.is_outdated(entry) {
            self.lanes[lane_of(entry.sequence)].restore_wait(entry.range());
        }
    }

    /// A crash can bring back the entry of an earlier attempt, but the log tells of the later delivery.
    fn is_outdated(&self, entry: Entry) -> bool {
        self.delivery_counts.as_ref().is_some_and(|counts| counts.times(entry.sequence) > entry.note)
    }
}
