//! Serving a queue: expire, answer gets, deliver, and trim to the length limit.

use super::consumers::Turn;
use super::lookup::Position;
use super::{Context, Queue};
use crate::limits::{MESSAGE_OVERHEAD_BYTES, QUEUE_TURN_BYTES};
use crate::mail::{Answer, Delivery, Run, ToChannel};
use crate::model::{QueueCounter, Record, Seat, ShardId, lane_of};

/// Why serving stopped before it was done. Of two outcomes, the greater is the one to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interrupted {
    /// The disk or a channel will answer, and the queue is served again then.
    Waiting,
    OutOfBudget,
}

/// Handling one message by itself, for its time or its group, is as much work as so many in a run.
const SINGLE_WEIGHT: u64 = 4;

/// What is left of a queue's turn.
pub(super) struct TurnBudget(usize);

impl TurnBudget {
    #[inline]
    pub fn whole() -> Self {
        Self(QUEUE_TURN_BYTES)
    }

    #[inline]
    pub fn check(&self) -> Result<(), Interrupted> {
        if self.0 > 0 { Ok(()) } else { Err(Interrupted::OutOfBudget) }
    }

    #[inline]
    pub fn spend(&mut self, bytes: usize, messages: u64) {
        self.0 = self.0.saturating_sub(bytes + messages as usize * MESSAGE_OVERHEAD_BYTES);
    }

    #[inline]
    pub fn spend_on_single(&mut self, bytes: usize) {
        self.spend(bytes, SINGLE_WEIGHT);
    }
}

impl Queue {
    /// Does what has become possible, as far as one turn allows.
    #[inline]
    pub fn serve(&mut self, context: &mut Context<'_>) -> Result<(), Interrupted> {
        self.changed = true;
        if self.consumers.is_paused() {
            return Err(Interrupted::Waiting);
        }
        if context.stopping || self.settings.paused {
            self.gets.drain(..).for_each(|channel| context.outbox.answer(channel, Answer::Empty));
        }
        if context.stopping {
            return Ok(());
        }
        let timed = if self.schedule.is_some() { self.keep_time(context) } else { Ok(()) };
        let outcome = self.serve_in_order(context);
        // Grants outlast a wait for the disk, or what was read could be evicted during each wait for a grant.
        if !self.consumers.is_paused() && outcome != Err(Interrupted::Waiting) {
            self.consumers.return_grants(context.outbox);
        }
        outcome.max(timed)
    }

    #[inline]
    fn serve_in_order(&mut self, context: &mut Context<'_>) -> Result<(), Interrupted> {
        let budget = &mut TurnBudget::whole();
        if self.stream.is_some() {
            let read =
                if self.settings.paused { Ok(()) } else { self.deliver_to_readers(&mut TurnBudget::whole(), context) };
            return read.max(self.drop_excess(budget, context));
        }
        self.condemn_refused(context)?;
        if self.must_trim {
            self.trim(budget, context)?;
        }
        self.answer_gets(budget, context)?;
        if !self.settings.paused {
            self.deliver(budget, context)?;
        }
        self.drop_excess(budget, context)
    }

    /// Drops what has expired or is beyond the length limit, now that consumers have had their chance.
    #[inline]
    fn drop_excess(&mut self, budget: &mut TurnBudget, context: &mut Context<'_>) -> Result<(), Interrupted> {
        self.end_grace();
        self.expire(budget, context)?;
        self.trim(budget, context)
    }

    #[inline]
    fn answer_gets(&mut self, budget: &mut TurnBudget, context: &mut Context<'_>) -> Result<(), Interrupted> {
        while let Some(&channel) = self.gets.front() {
            self.expire(budget, context)?;
            let next = if self.groups.is_some() {
                self.claim_for_get(budget, context)?
            } else {
                self.next_ready(context)?.map(|(from, _)| from)
            };
            let answer = match next {
                Some(from) => {
                    let run = self.hand_out(from, 1, 0, channel.shard, context);
                    self.count(QueueCounter::Fetched, 1, context.now);
                    // The count leaves out what has expired behind it, as far as that is in memory.
                    _ = self.expire(budget, context);
                    Answer::Got {
                        run,
                        remaining: self.reported_length(),
                        timeout_ms: self.settings.consumer_timeout_ms,
                    }
                }
                None => {
                    self.count(QueueCounter::FetchedNothing, 1, context.now);
                    Answer::Empty
                }
            };
            context.outbox.answer(channel, answer);
            self.gets.pop_front();
            self.read_ahead(context);
        }
        Ok(())
    }

    #[inline]
    fn deliver(&mut self, budget: &mut TurnBudget, context: &mut Context<'_>) -> Result<(), Interrupted> {
        if self.groups.is_some() {
            self.deliver_grouped(budget, context)?;
        } else if self.consumers.anyone_in_line() {
            self.deliver_in_turn(budget, context)?;
        }
        if self.consumers.is_paused() { Err(Interrupted::Waiting) } else { Ok(()) }
    }

    #[inline]
    fn deliver_in_turn(&mut self, budget: &mut TurnBudget, context: &mut Context<'_>) -> Result<(), Interrupted> {
        self.read_ahead(context);
        while self.consumers.anyone_in_line() {
            self.expire(budget, context)?;
            let Some((from, longest)) = self.next_ready(context)? else { break };
            budget.check()?;
            let Some(turn) = self.turn_for(from, None, context) else { break };
            self.deliver_run(from, if self.consumers.has_rivals() { 1 } else { longest }, &turn, budget, context);
        }
        Ok(())
    }

    /// The turn of the consumer that the message is for, or of the next in line, if it can go now.
    #[inline(always)]
    pub(super) fn turn_for(&mut self, from: Position, seat: Option<Seat>, context: &mut Context<'_>) -> Option<Turn> {
        if context.windows.holds_back(self.id, || self.lanes[lane_of(from.sequence)].record(from).as_bytes().len()) {
            return None;
        }
        match seat {
            Some(seat) => self.consumers.turn_of(seat, self.id, context),
            None => self.consumers.next_turn(self.id, context),
        }
    }

    #[inline(always)]
    pub(super) fn deliver_run(
        &mut self,
        from: Position,
        most: u64,
        turn: &Turn,
        budget: &mut TurnBudget,
        context: &mut Context<'_>,
    ) {
        let run = self.hand_out(from, most.min(turn.room.into()), turn.bytes, turn.channel.shard, context);
        self.send(run, turn, budget, context);
    }

    #[inline(always)]
    pub(super) fn send(&mut self, run: Run, turn: &Turn, budget: &mut TurnBudget, context: &mut Context<'_>) {
        context.outbox.to_channel(turn.channel, ToChannel::Deliver(Delivery { consumer: turn.consumer, run }));
        self.count(QueueCounter::Delivered, run.count.into(), context.now);
        self.consumers.end_turn(turn.seat, run.count, run.cost(), context.windows);
        budget.spend(run.payload.len(), run.count.into());
    }

    /// Holds a run of about `bytes` at most, and puts its records in the batch for `to`.
    #[inline(always)]
    fn hand_out(&mut self, from: Position, most: u64, mut bytes: usize, to: ShardId, context: &mut Context<'_>) -> Run {
        let (number, clock) = (lane_of(from.sequence), self.expiry_clock(from.sequence, context.now));
        let lane = &mut self.lanes[number];
        let taken = lane.take(from, most, |sequence, record: Record<'_>| {
            bytes = bytes.saturating_sub(record.as_bytes().len() + MESSAGE_OVERHEAD_BYTES);
            bytes > 0 && clock.is_none_or(|clock| !clock.has_expired(sequence, record))
        });
        let (first, count) = (taken.range.start, (taken.range.end - taken.range.start) as u32);
        self.unacknowledged += u64::from(count);
        if taken.returned {
            self.count(QueueCounter::Redelivered, count.into(), context.now);
        } else {
            // A run's messages came together, so the first speaks for all.
            let arrived = Record::first(&lane.shelf.blocks[from.block].bytes()[taken.part.start..]).time();
            context.waits_ms.saturating_record_n(context.now.saturating_sub(arrived), count.into());
        }
        let stamped = if self.delivery_counts.is_some() { self.count_delivery(from, &taken, context) } else { None };
        let payload = match stamped {
            Some(record) => context.outbox.attach(to, record.into()),
            None => self.lanes[number].shelf.blocks[from.block].ship(taken.part, to, context.outbox),
        };
        Run { first, count, redelivered: taken.redelivered, payload }
    }

    #[inline]
    fn read_ahead(&mut self, context: &mut Context<'_>) {
        if let Some(lane) = self.highest_ready_lane() {
            let lane = &mut self.lanes[lane];
            lane.shelf.read_ahead(lane.first_undelivered(), &mut context.loader(self.store_id));
        }
    }

    #[inline(always)]
    pub(super) fn head_of(&mut self, lane: usize, context: &mut Context<'_>) -> Result<Option<Position>, Interrupted> {
        self.lanes[lane].head(&mut context.loader(self.store_id)).position()
    }

    pub(super) fn open(&mut self, sequence: u64, context: &mut Context<'_>) -> Result<Option<Position>, Interrupted> {
        self.lanes[lane_of(sequence)].open(sequence, &mut context.loader(self.store_id)).position()
    }
}
