//! Delivering from a queue with groups: free groups go round in turn, and the others to their owners.

use std::collections::VecDeque;

use super::consumers::Turn;
use super::groups::{Groups, Name, Owner};
use super::lookup::Position;
use super::serve::{Interrupted, TurnBudget};
use super::{Context, Queue};
use crate::limits::GROUP_LOOK_AHEAD;
use crate::model::Seat;

/// With fewer in line, trying each is cheaper than listing the groups' owners.
const FEW_CONSUMERS: usize = 16;

impl Queue {
    pub(super) fn deliver_grouped(
        &mut self,
        budget: &mut TurnBudget,
        context: &mut Context<'_>,
    ) -> Result<(), Interrupted> {
        // Only one that is in line can have room, and only an owner has work. Mostly one kind are few.
        let mut owners: VecDeque<Seat> = self.consumers.in_line().take(FEW_CONSUMERS).collect();
        if owners.len() == FEW_CONSUMERS {
            owners = self.groups().owners().collect();
        }
        while self.consumers.anyone_in_line() && !self.consumers.is_paused() {
            self.expire(budget, context)?;
            budget.check()?;
            if let Some(from) = self.open_offer(None, context)? {
                let Some(turn) = self.turn_for(from, None, context) else { break };
                self.deliver_member(from, &turn, budget, context);
                owners.push_back(turn.seat);
            } else if let Some(owner) = owners.pop_front() {
                if self.consumers.room_of(owner, self.id, context.windows).is_some()
                    && let Some(from) = self.open_offer(Some(owner), context)?
                    && let Some(turn) = self.turn_for(from, Some(owner), context)
                {
                    self.deliver_member(from, &turn, budget, context);
                    owners.push_back(owner);
                }
            } else {
                let Some(owner) = self.look_ahead(budget, context)? else { break };
                owners.extend(owner);
            }
        }
        Ok(())
    }

    /// The message for a `basic.get`, which is the first of a free group.
    pub(super) fn claim_for_get(
        &mut self,
        budget: &mut TurnBudget,
        context: &mut Context<'_>,
    ) -> Result<Option<Position>, Interrupted> {
        loop {
            if let Some(from) = self.open_offer(None, context)? {
                self.pass_over(0, from.sequence, context);
                self.groups().handle_delivered(from.sequence, Seat::NONE, |_| true);
                return Ok(Some(from));
            }
            budget.check()?;
            if self.look_ahead(budget, context)?.is_none() {
                return Ok(None);
            }
        }
    }

    /// For when messages have become ready in bulk.
    pub(super) fn regroup(&mut self) {
        self.groups.iter_mut().for_each(|groups| groups.renew_offers());
    }

    fn deliver_member(&mut self, from: Position, turn: &Turn, budget: &mut TurnBudget, context: &mut Context<'_>) {
        self.pass_over(0, from.sequence, context);
        self.deliver_run(from, 1, turn, budget, context);
        let consumers = &self.consumers;
        let should_yield = |of_group| consumers.is_busier_than_another(turn.seat, of_group);
        self.groups.get_or_insert_default().handle_delivered(from.sequence, turn.seat, should_yield);
    }

    fn open_offer(&mut self, owner: Owner, context: &mut Context<'_>) -> Result<Option<Position>, Interrupted> {
        while let Some(sequence) = self.groups().first_offer(owner) {
            if !self.lanes[0].is_ready(sequence) && self.lanes[0].is_live(sequence) {
                self.groups().withdraw_offer(owner, sequence);
            } else if let Some(position) = self.open_unexpired(sequence, context)? {
                return Ok(Some(position));
            } else {
                self.groups().handle_gone(sequence..sequence + 1);
            }
        }
        Ok(None)
    }

    /// Parks one more message, and returns whose it is. After a restart that may be one that waits.
    fn look_ahead(&mut self, budget: &mut TurnBudget, context: &mut Context<'_>) -> Result<Option<Owner>, Interrupted> {
        while let (Some(groups), Some(header), Some(lane)) =
            (&mut self.groups, &self.settings.group_header, self.lanes.first_mut())
            && groups.parked < GROUP_LOOK_AHEAD
            && let Some(sequence) = lane.first_unheld_from(groups.seen_end)
        {
            budget.check()?;
            budget.spend_on_single(0);
            if groups.knows(sequence) {
                groups.seen_end = sequence + 1;
                continue;
            }
            let loader = &mut context.loader(self.store_id);
            let found = lane.shelf.find(sequence..sequence + 1, loader).position()?;
            lane.shelf.read_ahead(sequence, loader);
            if let Some(position) = found {
                groups.seen_end = sequence + 1;
                return Ok(Some(groups.park(sequence, Name::of(sequence, lane.record(position), header))));
            }
            // A lane forgets a gap when its cursor has reached it.
            self.pass_over(0, sequence, context);
            self.open(sequence, context)?;
        }
        Ok(None)
    }

    fn groups(&mut self) -> &mut Groups {
        self.groups.get_or_insert_default()
    }
}
