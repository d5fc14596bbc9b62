//! Messages that leave when their time comes, wherever in the queue they are: delayed ones, and
//! those that expire before others ahead of them.
//!
//! If they go on to other queues, their records are copied or picked off the disk ahead of time.

use super::schedule::Schedule;
use super::serve::{Interrupted, TurnBudget};
use super::shelf::Place;
use super::timetable::Entry;
use super::{Context, Queue};
use crate::limits::LEAD_MS;
use crate::model::{DeathReason, QueueType, lane_of};
use crate::store::Purpose;

/// Most of a second at full speed.
const IMMINENT_MAX: usize = 1 << 17;
/// No more is picked while this many have come due and haven't been sent.
const UNSENT_MAX: usize = 1 << 14;

/// In an entry's note, beside the body's size: the entry outlives a restart, but its message doesn't.
pub(super) const TRANSIENT: u32 = 1 << 31;

fn body_bytes(entry: Entry) -> u32 {
    entry.note & !TRANSIENT
}

impl Schedule {
    /// Whether to get an entry's record ready now, ahead of its time.
    #[inline]
    pub fn is_near(&self, entry: Entry, context: &Context<'_>) -> bool {
        let unsent = self.imminent.unsent() + self.picks.len().saturating_sub(self.imminent.len);
        let has_room = context.read_ahead && self.imminent.len < IMMINENT_MAX && unsent < UNSENT_MAX;
        has_room && entry.due <= context.now + LEAD_MS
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
            budget.spend_on_single(0);
            self.leave(entry, context);
        }
        outcome
    }

    fn pick_ahead(&mut self, budget: &mut TurnBudget, context: &mut Context<'_>) -> Result<(), Interrupted> {
        let (goes_on, is_idle) = (self.settings.dead_letter.is_some(), !self.has_waiting_dead_letters());
        let is_delayed = self.settings.kind == QueueType::Delay;
        let Some(schedule) = &mut self.schedule else { return Ok(()) };
        while let Some(entry) = schedule.timetable(Purpose::Leave).first() {
            let is_wanted = (goes_on && schedule.is_near(entry, context)) || (entry.due <= context.now && is_idle);
            if !is_wanted {
                break;
            }
            budget.check()?;
            budget.spend_on_single(0);
            schedule.timetable(Purpose::Leave).pop();
            let lane = &mut self.lanes[lane_of(entry.sequence)];
            // A gap passes for live until its extent has been read.
            let is_gap = entry.note & TRANSIENT != 0 && entry.sequence < lane.restored_end;
            if is_gap || !lane.is_live(entry.sequence) {
                continue;
            }
            budget.spend(if goes_on { body_bytes(entry) as usize } else { 0 }, 0);
            match lane.shelf.locate(entry.sequence) {
                Place::Block(at) if goes_on => {
                    let record = lane.shelf.blocks[at].record(entry.sequence);
                    schedule.imminent.insert_copy(entry, record, is_delayed.then_some(context.now));
                }
                Place::Extent(_) if goes_on => {
                    schedule.picks.want(entry.sequence, body_bytes(entry) as usize);
                    schedule.imminent.insert(entry);
                }
                _ => schedule.imminent.insert(entry),
            }
        }
        Ok(())
    }

    /// Of the first imminent entry. Its message may be gone, or with a consumer.
    fn leave(&mut self, entry: Entry, context: &mut Context<'_>) {
        let number = lane_of(entry.sequence);
        let leaves = self.lanes[number].hold_waiting(entry.sequence) || {
            let is_ready = self.lanes[number].is_ready(entry.sequence);
            if is_ready {
                self.pass_over(number, u64::MAX, context);
                self.lanes[number].hold_sized(entry.range(), body_bytes(entry).into());
            }
            is_ready
        };
        let is_sent = leaves && self.settings.dead_letter.is_some();
        self.schedule().imminent.pop(is_sent);
        if !is_sent {
            self.schedule().picks.forget(entry.sequence);
        }
        if leaves {
            let reason = if self.settings.kind == QueueType::Delay { DeathReason::Due } else { DeathReason::Expired };
            self.condemn(entry.range(), reason, context);
        } else if self.lanes[number].is_live(entry.sequence) {
            self.schedule.get_or_insert_default().postpone(entry, self.unacknowledged);
        }
    }
}
