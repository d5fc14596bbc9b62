//! A queue's consumers, and whose turn it is.
//!
//! Consumers that may have room wait in line, by priority and then by turn. One found without
//! room leaves the line, and joins its end when room comes.

use std::cmp::Reverse;
use std::collections::VecDeque;

use slab::Slab;

use super::Context;
use super::succession::{Candidate, Sharing, Succession};
use super::windows::{WindowId, Windows};
use crate::mail::{Consume, Outbox, Prefetch, ToChannel};
use crate::model::{ChannelId, ConsumerId, QueueId, Seat};

/// Where a consumer under a channel-wide prefetch stands with its channel.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Grant {
    None,
    /// The queue waits for the answer, so that turns stay strict.
    Asked,
    /// The channel will send a grant when it has room.
    Refused,
    Held(u32),
}

struct Consumer {
    channel: ChannelId,
    id: ConsumerId,
    generation: u32,
    window: WindowId,
    priority: i64,
    prefetch: Prefetch,
    unacked: u32,
    grant: Grant,
    in_line: bool,
    /// It is listed as waiting for its connection's window.
    stalled: bool,
    /// Its channel is closing, and the queue is paused until it is cancelled.
    detached: bool,
}

impl Consumer {
    fn candidate(&self, slot: u32) -> Candidate {
        Candidate { priority: Reverse(self.priority), generation: self.generation, slot }
    }

    #[inline]
    fn room(&self, windows: &Windows) -> u32 {
        let most = windows.unacked_max;
        let limit = if self.prefetch.own == 0 { most } else { most.min(self.prefetch.own.into()) };
        limit.saturating_sub(self.unacked)
    }
}

/// What a consumer can take.
pub(super) struct Turn {
    pub seat: Seat,
    pub channel: ChannelId,
    pub consumer: ConsumerId,
    pub room: u32,
    pub bytes: usize,
}

#[derive(Default)]
pub(super) struct Consumers {
    seats: Slab<Consumer>,
    line: VecDeque<u32>,
    /// The line as it was when consumers began to leave together, so that each needn't be looked for in it.
    /// Empty unless the queue is paused.
    set_aside: Vec<Seat>,
    succession: Succession,
    exclusive: bool,
    /// How many answers and cancellations the queue waits for.
    pauses: u32,
    /// Consumers that may hold a grant.
    granted: Vec<u32>,
    generation: u32,
}

impl Consumers {
    pub fn new(sharing: Sharing) -> Self {
        Self { succession: Succession::new(sharing), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.seats.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.seats.is_empty()
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.pauses > 0
    }

    #[inline]
    pub fn anyone_in_line(&self) -> bool {
        !self.line.is_empty()
    }

    /// The exclusive or the single active consumer.
    pub fn sole(&self) -> Option<(ChannelId, ConsumerId)> {
        let exclusive = self.seats.iter().next().filter(|_| self.exclusive).map(|(_, consumer)| consumer);
        let active = self.succession.active().map(|slot| &self.seats[slot as usize]);
        exclusive.or(active).map(|consumer| (consumer.channel, consumer.id))
    }

    /// `None` if exclusive use stands in the way.
    pub fn add(&mut self, channel: ChannelId, request: &Consume, windows: &mut Windows) -> Option<Seat> {
        if self.exclusive || (request.exclusive && (!self.is_empty() || self.succession.is_single())) {
            return None;
        }
        self.exclusive = request.exclusive;
        self.generation = self.generation.wrapping_add(1);
        if self.seats.capacity() == 0 {
            self.seats.reserve_exact(1);
        }
        let slot = self.seats.insert(Consumer {
            channel,
            id: request.consumer,
            generation: self.generation,
            window: windows.join(channel.connection()),
            priority: request.priority,
            prefetch: request.prefetch,
            unacked: 0,
            grant: Grant::None,
            in_line: false,
            stalled: false,
            detached: false,
        }) as u32;
        self.succession.add(self.seats[slot as usize].candidate(slot));
        self.hand_over();
        self.join_line(slot);
        Some(Seat { slot, generation: self.generation })
    }

    pub fn detach(&mut self, seat: Seat) {
        if let Some(consumer) = self.get(seat).filter(|consumer| !consumer.detached) {
            consumer.detached = true;
            self.pauses += 1;
        }
    }

    /// The channel reclaims the consumer's grant by itself.
    pub fn remove(&mut self, seat: Seat, windows: &mut Windows) {
        if self.get(seat).is_none() {
            return;
        }
        if self.pauses > 1 && self.set_aside.is_empty() {
            self.set_aside = self.in_line().collect();
            self.line.clear();
        }
        let consumer = self.seats.remove(seat.slot as usize);
        if consumer.in_line
            && let Some(place) = self.line.iter().position(|&slot| slot == seat.slot)
        {
            self.line.remove(place);
        }
        self.end_pauses(u32::from(consumer.detached) + u32::from(consumer.grant == Grant::Asked));
        windows.leave(consumer.window);
        self.exclusive = false;
        self.succession.remove(&consumer.candidate(seat.slot));
        self.hand_over();
    }

    /// Tells every consumer that its queue is gone.
    pub fn end(self, context: &mut Context<'_>) {
        for (_, consumer) in self.seats {
            context.windows.leave(consumer.window);
            context.outbox.to_channel(consumer.channel, ToChannel::Ended(consumer.id));
        }
    }

    #[inline]
    pub fn handle_settled(&mut self, seat: Seat, count: u32) {
        if let Some(consumer) = self.get(seat) {
            consumer.unacked -= count;
            if self.succession.awaits_hand_over() {
                self.hand_over();
            }
            self.join_line(seat.slot);
        }
    }

    pub fn handle_grant(&mut self, seat: Seat, count: u32) {
        let Some(consumer) = self.get(seat) else { return };
        let asked = consumer.grant == Grant::Asked;
        consumer.grant = match consumer.grant {
            Grant::Held(held) => Grant::Held(held + count),
            _ if count > 0 => Grant::Held(count),
            _ => Grant::Refused,
        };
        self.end_pauses(asked.into());
        if count > 0 {
            self.granted.push(seat.slot);
            self.join_line(seat.slot);
        }
    }

    pub fn set_prefetch(&mut self, seat: Seat, prefetch: Prefetch) {
        if let Some(consumer) = self.get(seat) {
            let was_shared = std::mem::replace(&mut consumer.prefetch, prefetch).shared;
            // A channel that lifts its limit forgets who was waiting for it.
            if consumer.grant == Grant::Refused && prefetch.shared && !was_shared {
                consumer.grant = Grant::None;
            }
            self.join_line(seat.slot);
        }
    }

    /// The consumer's window has opened again.
    pub fn resume(&mut self, seat: Seat) {
        if let Some(consumer) = self.get(seat) {
            consumer.stalled = false;
            self.join_line(seat.slot);
        }
    }

    /// Any of them may have room again.
    pub fn resume_all(&mut self) {
        let slots: Vec<u32> = self.seats.iter().map(|(slot, _)| slot as u32).collect();
        slots.into_iter().for_each(|slot| self.join_line(slot));
    }

    /// For a consumer that has left the line for want of messages.
    pub fn rejoin(&mut self, seat: Seat) {
        if self.get(seat).is_some() {
            self.join_line(seat.slot);
        }
    }

    #[inline]
    pub fn in_line(&self) -> impl Iterator<Item = Seat> {
        self.line.iter().map(|&slot| Seat { slot, generation: self.seats[slot as usize].generation })
    }

    #[inline]
    pub fn first_in_line(&self) -> Option<Seat> {
        self.in_line().next()
    }

    #[inline]
    pub fn leave_line(&mut self) {
        if let Some(slot) = self.line.pop_front() {
            self.seats[slot as usize].in_line = false;
        }
    }

    /// Whether the first two in line take strict turns.
    #[inline]
    pub fn has_rivals(&self) -> bool {
        let priority = |place: usize| self.line.get(place).map(|&slot| self.seats[slot as usize].priority);
        priority(1).is_some_and(|second| Some(second) == priority(0))
    }

    /// Whether the consumer holds more than so many messages, while another waits with none.
    pub fn is_busier_than_another(&self, seat: Seat, messages: u32) -> bool {
        self.seats[seat.slot as usize].unacked > messages
            && self.line.iter().any(|&slot| self.seats[slot as usize].unacked == 0)
    }

    /// Call only if a message is ready. `None` if nobody can take it now.
    #[inline(always)]
    pub fn next_turn(&mut self, queue: QueueId, context: &mut Context<'_>) -> Option<Turn> {
        loop {
            let turn = self.turn_of(self.first_in_line()?, queue, context);
            if turn.is_some() || self.is_paused() {
                return turn;
            }
        }
    }

    /// The same for a message that only this consumer may have.
    #[inline(always)]
    pub fn turn_of(&mut self, seat: Seat, queue: QueueId, context: &mut Context<'_>) -> Option<Turn> {
        let (room, bytes) = self.room_of(seat, queue, context.windows)?;
        let consumer = &mut self.seats[seat.slot as usize];
        let room = match consumer.grant {
            _ if !consumer.prefetch.shared => room,
            Grant::Held(held) => room.min(held),
            _ => {
                consumer.grant = Grant::Asked;
                context.outbox.to_channel(consumer.channel, ToChannel::Want(consumer.id));
                self.pauses += 1;
                return None;
            }
        };
        Some(Turn { seat, channel: consumer.channel, consumer: consumer.id, room, bytes })
    }

    /// How many messages and bytes the consumer can take, if its channel agrees. With none, it leaves the line's head.
    #[inline(always)]
    pub fn room_of(&mut self, seat: Seat, queue: QueueId, windows: &mut Windows) -> Option<(u32, usize)> {
        let is_active = self.succession.may_receive(seat.slot);
        let consumer = self.get(seat)?;
        let (room, bytes) = (if is_active { consumer.room(windows) } else { 0 }, windows.room_bytes(consumer.window));
        if room > 0 && bytes == 0 && !consumer.stalled {
            consumer.stalled = true;
            windows.stall(consumer.window, queue, seat);
        }
        if room > 0 && bytes > 0 && !(consumer.prefetch.shared && consumer.grant == Grant::Refused) {
            return Some((room, bytes));
        }
        windows.note_full(queue, consumer.unacked);
        if self.line.front() == Some(&seat.slot) {
            self.leave_line();
        }
        None
    }

    /// The consumer has been sent `count` messages.
    #[inline]
    pub fn end_turn(&mut self, Seat { slot, .. }: Seat, count: u32, cost_bytes: usize, windows: &mut Windows) {
        let consumer = &mut self.seats[slot as usize];
        consumer.unacked += count;
        windows.spend(consumer.window, cost_bytes);
        if let Grant::Held(held) = consumer.grant {
            consumer.grant = if held > count { Grant::Held(held - count) } else { Grant::None };
        }
        if self.line.len() > 1 && self.line[0] == slot {
            self.line.pop_front();
            self.queue_up(slot);
        }
    }

    /// Unused grants go back at once: another queue may be waiting for them.
    #[inline]
    pub fn return_grants(&mut self, outbox: &mut Outbox) {
        while let Some(slot) = self.granted.pop() {
            if let Some(consumer) = self.seats.get_mut(slot as usize)
                && let Grant::Held(held) = consumer.grant
            {
                consumer.grant = Grant::None;
                outbox.to_channel(consumer.channel, ToChannel::Ungrant(consumer.id, held));
            }
        }
    }

    #[inline]
    fn get(&mut self, seat: Seat) -> Option<&mut Consumer> {
        self.seats.get_mut(seat.slot as usize).filter(|consumer| consumer.generation == seat.generation)
    }

    #[inline]
    fn join_line(&mut self, slot: u32) {
        if !std::mem::replace(&mut self.seats[slot as usize].in_line, true) {
            self.queue_up(slot);
        }
    }

    #[inline]
    fn queue_up(&mut self, slot: u32) {
        let priority = self.seats[slot as usize].priority;
        let goes_first = |other: &u32| self.seats[*other as usize].priority >= priority;
        if self.line.back().is_none_or(goes_first) {
            self.line.push_back(slot);
        } else {
            self.line.insert(self.line.partition_point(goes_first), slot);
        }
    }

    fn end_pauses(&mut self, count: u32) {
        self.pauses -= count;
        if self.pauses == 0 && !self.set_aside.is_empty() {
            let newcomers = std::mem::take(&mut self.line);
            let stayers = std::mem::take(&mut self.set_aside).into_iter().filter(|&seat| self.get(seat).is_some());
            self.line = stayers.map(|seat| seat.slot).collect();
            newcomers.into_iter().for_each(|slot| self.queue_up(slot));
        }
    }

    /// To the successor, if the single active consumer has nothing left to settle.
    fn hand_over(&mut self) {
        if self.succession.active().is_none_or(|slot| self.seats[slot as usize].unacked == 0) {
            self.succession.hand_over();
        }
        if let Some(slot) = self.succession.active() {
            self.join_line(slot);
        }
    }
}
