//! An operator moves ready messages to other queues.
//!
//! As with a dead letter, the queue holds a message until its target has stored it. Unlike one, a
//! message that can't go keeps its place, as if nobody had looked at it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::browse::HEAD;
use super::death::LastDeath;
use super::lane::Taken;
use super::lookup::Position;
use super::serve::{Interrupted, TurnBudget};
use super::{Context, Queue};
use crate::model::{Content, Millis, QueueId, Record, RecordHead, first_of_lane, lane_of};

#[derive(Clone, Copy)]
pub enum Destination {
    Queue(QueueId),
    /// The queue in which each message last died.
    Origin,
}

/// Why a message stays.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    NotDeadLetter,
    NoSuchQueue,
    Refused,
}

/// A message on its way.
pub struct Departure {
    pub target: QueueId,
    pub record: Bytes,
    taken: Taken,
}

/// One pass over a queue, lot by lot.
pub struct Move {
    pub moved: BTreeMap<QueueId, u64>,
    pub left: BTreeMap<Obstacle, u64>,
    destination: Destination,
    chosen: Option<BTreeSet<u64>>,
    /// How many more may go.
    remaining: u64,
    next: u64,
    /// By lane, where the pass ends: a message that dies again meanwhile must not go round for ever.
    ends: Vec<u64>,
    refusing: BTreeSet<QueueId>,
}

enum Fate {
    Goes(QueueId),
    Stays(Option<Obstacle>),
}

impl Move {
    /// Of at most `count` messages, and only of those whose sequence numbers are `chosen`.
    pub fn new(destination: Destination, count: u64, chosen: Option<BTreeSet<u64>>) -> Self {
        let remaining = chosen.as_ref().map_or(count, |chosen| count.min(chosen.len() as u64));
        let (moved, left, ends, refusing) = Default::default();
        Self { moved, left, destination, chosen, remaining, next: HEAD, ends, refusing }
    }

    pub fn is_complete(&self) -> bool {
        self.remaining == 0
    }

    fn fate(
        &self,
        sequence: u64,
        record: Record<'_>,
        source: QueueId,
        find: impl Fn(&[u8]) -> Option<QueueId>,
    ) -> Fate {
        if self.chosen.as_ref().is_some_and(|chosen| !chosen.contains(&sequence)) {
            return Fate::Stays(None);
        }
        let target = match self.destination {
            Destination::Queue(target) => Some(Some(target)),
            Destination::Origin => LastDeath::of(record).map(|death| find(death.queue)),
        };
        match target.filter(|&target| target != Some(source)) {
            None => Fate::Stays(Some(Obstacle::NotDeadLetter)),
            Some(None) => Fate::Stays(Some(Obstacle::NoSuchQueue)),
            Some(Some(target)) if self.refusing.contains(&target) => Fate::Stays(Some(Obstacle::Refused)),
            Some(Some(target)) => Fate::Goes(target),
        }
    }

    fn leave(&mut self, obstacle: Option<Obstacle>, count: u64) {
        obstacle.into_iter().for_each(|obstacle| *self.left.entry(obstacle).or_default() += count);
    }

    /// The record as if it were published now, which also makes its next death its first.
    fn renew(&self, old: Record<'_>, now: Millis) -> Bytes {
        let death = matches!(self.destination, Destination::Origin).then(|| LastDeath::of(old)).flatten();
        let (exchange, routing_key) =
            death.and_then(|death| death.route).unwrap_or((old.exchange(), old.routing_key()));
        let content = Content {
            hidden_headers: &[],
            properties: old.encoded_properties(),
            traits: old.traits(),
            time: now,
            body_bytes: old.body().len(),
        };
        RecordHead::assemble(exchange, routing_key, &content, old.body()).into()
    }
}

impl Queue {
    /// Holds the next lot and adds it to `departures`. `find` looks a queue up by its name.
    pub fn take_departures(
        &mut self,
        pass: &mut Move,
        departures: &mut Vec<Departure>,
        find: impl Fn(&[u8]) -> Option<QueueId>,
        context: &mut Context<'_>,
    ) -> Result<(), Interrupted> {
        self.changed = true;
        if pass.next == HEAD {
            self.begin_move(pass);
        }
        let (mut budget, source) = (TurnBudget::whole(), self.id);
        while !pass.is_complete() {
            budget.check()?;
            let Some(from) = self.next_of_move(pass, context)? else { break };
            let (lane, end) = (&mut self.lanes[lane_of(from.sequence)], pass.ends[lane_of(from.sequence)]);
            match pass.fate(from.sequence, lane.record(from), source, &find) {
                Fate::Goes(target) => {
                    let record = pass.renew(lane.record(from), context.now);
                    budget.spend(record.len(), 1);
                    departures.push(Departure { target, record, taken: lane.take(from, 1, |_, _| false) });
                    (pass.next, pass.remaining) = (from.sequence + 1, pass.remaining - 1);
                }
                Fate::Stays(obstacle) => {
                    pass.leave(obstacle, 1);
                    let taken = lane.take(from, end - from.sequence, |sequence, record| {
                        let Fate::Stays(obstacle) = pass.fate(sequence, record, source, &find) else { return false };
                        pass.leave(obstacle, 1);
                        true
                    });
                    budget.spend(taken.part.len(), taken.range.end - taken.range.start);
                    pass.next = taken.range.end;
                    self.keep_in_place(&taken, context);
                }
            }
        }
        pass.remaining = 0;
        Ok(())
    }

    /// The target has stored the message, or won't.
    pub fn handle_departed(&mut self, pass: &mut Move, departure: &Departure, stored: bool, context: &mut Context<'_>) {
        if stored {
            *pass.moved.entry(departure.target).or_default() += 1;
            return self.discard(departure.taken.range.clone(), context);
        }
        self.keep_in_place(&departure.taken, context);
        pass.refusing.insert(departure.target);
        // If all go the same way, there is no need to look at the rest.
        let rest = if let Destination::Queue(_) = pass.destination { std::mem::take(&mut pass.remaining) } else { 0 };
        pass.leave(Some(Obstacle::Refused), 1 + rest);
    }

    fn begin_move(&self, pass: &mut Move) {
        pass.remaining = pass.remaining.min(self.ready().messages);
        let ends = self.lanes.iter().enumerate().map(|(number, lane)| match &pass.chosen {
            Some(chosen) => chosen.range(first_of_lane(number)..lane.next()).next_back().map_or(0, |last| last + 1),
            None => lane.next(),
        });
        (pass.ends, pass.next) = (ends.collect(), first_of_lane(self.lanes.len().saturating_sub(1)));
    }

    fn next_of_move(&mut self, pass: &mut Move, context: &mut Context<'_>) -> Result<Option<Position>, Interrupted> {
        while let Some(sequence) = self.first_ready_from(pass.next) {
            let lane = lane_of(sequence);
            if pass.ends.get(lane).is_none_or(|&end| sequence >= end) {
                let Some(lower) = lane.checked_sub(1) else { break };
                pass.next = first_of_lane(lower);
            } else if let Some(position) = self.open(sequence, context)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    fn keep_in_place(&mut self, taken: &Taken, context: &mut Context<'_>) {
        if !taken.returned {
            self.uncount_delivery(taken.range.clone(), false, context);
        }
        self.put_back(taken.range.clone(), taken.returned);
    }
}
