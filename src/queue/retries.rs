//! Messages that consumers give back. They are ready again at once or after a back-off, unless
//! they have expired meanwhile or reached the delivery limit.

use std::ops::Range;

use super::serve::{Interrupted, TurnBudget};
use super::timetable::Entry;
use super::{Context, Queue};
use crate::model::{DeathReason, Millis, NEVER, Return, lane_of};
use crate::store::Purpose;

/// A ready retry has its count in memory. Beyond so many, the due ones wait on for consumers; but not
/// with groups, where the ready ones may be waiting for those.
const READY_MAX: u64 = 1 << 16;

/// In an entry's note, beside the count: the wait was cut short for the message to expire.
const CUT_SHORT: u32 = 1 << 31;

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
            } else if self.settings.retry.is_some_and(|retry| retry.delays(kind)) {
                self.back_off(sequence, deadline, context);
            } else {
                self.requeue_at_once(sequence);
            }
        }
    }

    /// For a held message that has reached a delivery limit which turned out not to apply.
    pub(super) fn spare(&mut self, sequence: u64, context: &mut Context<'_>) {
        if self.settings.retry.is_some() {
            self.back_off(sequence, NEVER, context)
        } else {
            self.requeue_at_once(sequence)
        }
    }

    /// The wait ends by the message's `deadline` in any case.
    fn back_off(&mut self, sequence: u64, deadline: Millis, context: &mut Context<'_>) {
        let (counts, schedule) = (self.delivery_counts.get_or_insert_default(), self.schedule.get_or_insert_default());
        let (lane, timetable) = (&mut self.lanes[lane_of(sequence)], schedule.timetable(Purpose::Retry));
        let times = counts.times(sequence);
        // The entry has the count now, unless one from before a crash may yet turn up.
        if !(lane.is_doubtful(sequence) && timetable.next_times().any(|due| due <= context.now)) {
            counts.forget(sequence..sequence + 1);
        }
        // The time is rounded down, and nothing may come early.
        let wait_ms = 1 + self.settings.retry.map_or(0, |retry| retry.back_off_ms(times));
        let (due, times) = (context.now + wait_ms, times.min(!CUT_SHORT));
        let entry =
            Entry { due: due.min(deadline), sequence, note: times | if deadline < due { CUT_SHORT } else { 0 } };
        lane.wait(entry.range());
        timetable.insert(entry);
        self.note_returned(entry.range());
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
            && (self.groups.is_some() || self.lanes[lane_of(entry.sequence)].redeliverable() < READY_MAX)
        {
            budget.check()?;
            budget.spend_on_single(0);
            let is_cut_short = entry.note & CUT_SHORT != 0;
            if is_cut_short && self.lanes[lane_of(entry.sequence)].is_live(entry.sequence) {
                self.open(entry.sequence, context)?;
            }
            self.schedule().timetable(Purpose::Retry).pop();
            if self.is_outdated(entry) || !self.lanes[lane_of(entry.sequence)].hold_waiting(entry.sequence) {
                continue;
            }
            self.delivery_counts.iter_mut().for_each(|counts| counts.set(entry.range(), entry.note & !CUT_SHORT));
            self.must_trim = true;
            match self.resident_deadline(entry.sequence, context.now).unwrap_or(NEVER) {
                deadline if deadline <= context.now => self.condemn(entry.range(), DeathReason::Expired, context),
                // A policy has given it longer to live.
                deadline if is_cut_short => self.back_off(entry.sequence, deadline, context),
                _ => self.requeue_at_once(entry.sequence),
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
        self.delivery_counts.as_ref().is_some_and(|counts| counts.times(entry.sequence) > entry.note & !CUT_SHORT)
    }
}
