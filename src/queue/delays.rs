//! The hidden queue behind an `x-delayed-message` exchange.
//!
//! It has no consumers. Each message waits in the timetable, and then leaves as a dead letter does,
//! for the same exchange. A message's own header says when, so waiting needn't be logged: after a
//! crash, those that no checkpoint has seen waiting are just ready again.

use super::serve::{Interrupted, TurnBudget};
use super::timetable::Entry;
use super::{Context, Queue};
use crate::model::{Record, delay_ms};
use crate::store::Purpose;

fn entry_for(sequence: u64, record: Record<'_>) -> Entry {
    // A record's time is rounded down, and nothing may come early.
    let due = (record.time() + 1).saturating_add(delay_ms(&record.properties()).unwrap_or(0));
    Entry { due, sequence, note: record.body().len() as u32 }
}

impl Queue {
    /// Nothing may leave until all are entered, so that goes on when the budget for `copies` is spent.
    pub(super) fn schedule_arrivals(
        &mut self,
        copies: &mut TurnBudget,
        context: &mut Context<'_>,
    ) -> Result<(), Interrupted> {
        let mut budget = TurnBudget::whole();
        while !self.lanes.is_empty()
            && let Some(head) = self.head_of(0, context)?
        {
            budget.check()?;
            let (lane, schedule) = (&mut self.lanes[0], self.schedule.get_or_insert_default());
            let mut enter = |sequence, record: Record<'_>| {
                let entry = entry_for(sequence, record);
                if copies.check().is_ok() && schedule.is_near(entry, context) {
                    // Now, while it is in the cache and takes no search of its block.
                    schedule.imminent.insert_copy(entry, record, Some(context.now));
                    copies.spend_on_single(record.as_bytes().len());
                } else {
                    schedule.timetable(Purpose::Leave).insert(entry);
                }
                true
            };
            enter(head.sequence, lane.record(head));
            let taken = lane.take(head, u64::MAX, enter);
            budget.spend(0, taken.range.end - taken.range.start);
            lane.wait(taken.range);
        }
        Ok(())
    }
}
