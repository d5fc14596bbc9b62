//! Messages that leave when their time comes, wherever in the queue they are: delayed ones, and
//! those that expire before others ahead of them.
//!
//! If they go on to other queues, their records are picked ahead of time. From then on their
//! entries are *imminent*, and no longer in the timetable.

use std::collections::{BTreeMap, VecDeque};

use super::serve::{Interrupted, TurnBudget};
use super::timetable::Entry;
use super::{Context, Queue};
use crate::limits::LEAD_MS;
use crate::model::{DeathReason, Millis, QueueType, lane_of};
use crate::store::Purpose;

/// Most of a second at full speed.
const IMMINENT_MAX: usize = 1 << 17;
/// No more is picked while this many have come due and haven't been sent.
const UNSENT_MAX: usize = 1 << 14;

/// By the millisecond. A heap would miss the cache at each of its levels.
#[derive(Default)]
pub(super) struct Imminent {
    by_time: BTreeMap<Millis, VecDeque<Entry>>,
    len: usize,
}

impl Imminent {
    pub fn next_time(&self) -> Option<Millis> {
        self.first().map(|first| first.due)
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.by_time.values().flatten().copied()
    }

    fn first(&self) -> Option<Entry> {
        self.by_time.first_key_value().map(|(_, entries)| entries[0])
    }

    fn insert(&mut self, entry: Entry) {
        let entries = self.by_time.entry(entry.due).or_default();
        let is_last = entries.back().is_none_or(|last| *last <= entry);
        entries.insert(if is_last { entries.len() } else { entries.partition_point(|other| *other <= entry) }, entry);
        self.len += 1;
    }

    fn pop(&mut self) {
        let Some(mut first) = self.by_time.first_entry() else { return };
        first.get_mut().pop_front();
        self.len -= 1;
        if first.get().is_empty() {
            first.remove();
        }
    }
}

impl Queue {
    pub(super) fn let_leave(&mut self, budget: &mut TurnBudget, context: &mut Context<'_>) -> Result<(), Interrupted> {
        if self.settings.kind == QueueType::Delay {
            self.schedule_arrivals(budget, context)?;
        }
        let outcome = self.pick_ahead(budget, context);
        let budget = &mut TurnBudget::whole();
        while let Some(schedule) = &mut self.schedule
            && let Some(entry) = schedule.imminent.first()
            && entry.due <= context.now
            && schedule.timetable(Purpose::Leave).comes_after(entry)
        {
            budget.check()?;
            budget.spend(0, 4);
            schedule.imminent.pop();
            self.leave(entry, context);
        }
        outcome
    }

    fn pick_ahead(&mut self, budget: &mut TurnBudget, context: &mut Context<'_>) -> Result<(), Interrupted> {
        let (goes_on, is_idle) = (self.settings.dead_letter.is_some(), !self.has_waiting_dead_letters());
        let Some(schedule) = &mut self.schedule else { return Ok(()) };
        while let Some(entry) = schedule.timetable(Purpose::Leave).first() {
            let imminent = schedule.imminent.len;
            let has_room =
                context.read_ahead && imminent < IMMINENT_MAX && schedule.picks.len() < imminent + UNSENT_MAX;
            let is_wanted = if goes_on && has_room {
                entry.due <= context.now + LEAD_MS
            } else {
                entry.due <= context.now && is_idle
            };
            if !is_wanted {
                break;
            }
            budget.check()?;
            budget.spend(0, 4);
            schedule.timetable(Purpose::Leave).pop();
            let lane = &mut self.lanes[lane_of(entry.sequence)];
            if !lane.is_live(entry.sequence) {
                continue;
            }
            if goes_on {
                budget.spend(entry.note as usize, 0);
                schedule.picks.want(entry, lane);
            }
            schedule.imminent.insert(entry);
        }
        Ok(())
    }

    fn leave(&mut self, entry: Entry, context: &mut Context<'_>) {
        let is_delayed = self.settings.kind == QueueType::Delay;
        let number = lane_of(entry.sequence);
        if self.lanes[number].is_ready(entry.sequence) {
            self.pass_over(number, u64::MAX, context);
            self.lanes[number].hold_sized(entry.range(), entry.note.into());
        } else if !self.lanes[number].hold_waiting(entry.sequence) {
            // It is gone, or a consumer has it.
            return self.schedule().picks.forget(entry.sequence);
        }
        if self.settings.dead_letter.is_none() {
            self.schedule().picks.forget(entry.sequence);
        }
        self.condemn(entry.range(), if is_delayed { DeathReason::Due } else { DeathReason::Expired }, context);
    }
}
