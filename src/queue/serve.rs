//! Serving a queue: expire, answer gets, deliver, and trim to the length limit.

use super::lane::{Head, Loader, Position};
use super::{Context, Queue};
use crate::limits::{MESSAGE_OVERHEAD_BYTES, QUEUE_TURN_BYTES};
use crate::mail::{Answer, Delivery, Run, ToChannel};
use crate::model::{QueueCounter, Record, ShardId, lane_of};

/// Why serving stopped before it was done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupted {
    /// The disk or a channel will answer, and the queue is served again then.
    Waiting,
    OutOfBudget,
}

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
}

impl Head {
    #[inline]
    pub(super) fn position(self) -> Result<Option<Position>, Interrupted> {
        match self {
            Self::Empty => Ok(None),
            Self::Loading => Err(Interrupted::Waiting),
            Self::At(position) => Ok(Some(position)),
        }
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
        let outcome = self.serve_in_order(&mut TurnBudget::whole(), context);
        if !self.consumers.is_paused() {
            self.consumers.return_grants(context.outbox);
        }
        outcome
    }

    #[inline]
    fn serve_in_order(&mut self, budget: &mut TurnBudget, context: &mut Context<'_>) -> Result<(), Interrupted> {
        self.condemn_refused(context)?;
        if self.must_trim {
            self.trim(budget, context)?;
        }
        self.answer_gets(budget, context)?;
        if !self.settings.paused {
            self.deliver(budget, context)?;
        }
        self.end_grace();
        self.expire(budget, context)?;
        self.trim(budget, context)
    }

    #[inline]
    fn answer_gets(&mut self, budget: &mut TurnBudget, context: &mut Context<'_>) -> Result<(), Interrupted> {
        while let Some(&channel) = self.gets.front() {
            self.expire(budget, context)?;
            let answer = match self.next_ready(context)? {
                Some((from, _)) => {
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
        if self.consumers.anyone_in_line() {
            self.read_ahead(context);
        }
        while self.consumers.anyone_in_line() {
            self.expire(budget, context)?;
            let Some((from, longest)) = self.next_ready(context)? else { break };
            budget.check()?;
            if context.windows.holds_back(self.id, || self.lanes[lane_of(from.sequence)].record(from).as_bytes().len())
            {
                break;
            }
            let Some(turn) = self.consumers.next_turn(self.id, context) else { break };
            let run = self.hand_out(from, longest.min(turn.messages.into()), turn.bytes, turn.channel.shard, context);
            context.outbox.to_channel(turn.channel, ToChannel::Deliver(Delivery { consumer: turn.consumer, run }));
            self.count(QueueCounter::Delivered, run.count.into(), context.now);
            self.consumers.end_turn(run.count, run.cost(), context.windows);
            budget.spend(run.payload.len(), run.count.into());
        }
        if self.consumers.is_paused() { Err(Interrupted::Waiting) } else { Ok(()) }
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
        if context.read_ahead
            && let Some(lane) = self.highest_ready_lane()
        {
            self.lanes[lane].read_ahead(&mut Loader { store: context.store, queue: self.store_id });
        }
    }

    #[inline(always)]
    pub(super) fn head_of(&mut self, lane: usize, context: &mut Context<'_>) -> Result<Option<Position>, Interrupted> {
        self.lanes[lane].head(&mut Loader { store: context.store, queue: self.store_id }).position()
    }

    pub(super) fn open(&mut self, sequence: u64, context: &mut Context<'_>) -> Result<Option<Position>, Interrupted> {
        self.lanes[lane_of(sequence)]
            .open(sequence, &mut Loader { store: context.store, queue: self.store_id })
            .position()
    }
}
