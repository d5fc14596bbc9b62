//! Messages that have died in this queue and are on their way to others.
//!
//! The queue holds on to each, outside its length limit, until every target has stored it. So a
//! crash may duplicate a dead letter, but can't lose it.

use std::collections::VecDeque;
use std::ops::Range;

use slab::Slab;

use super::{Context, DeadLetter, Queue};
use crate::limits::DEAD_LETTER_WINDOW_BYTES;
use crate::model::{DeathReason, DeliveryLimit, QueueSettings, Record};
use crate::store::Mark;

/// Room for so many is kept after a burst.
const SENT_AT_REST: usize = 16;

#[derive(Default)]
pub(super) struct DeadLetters {
    /// In the order of their deaths.
    waiting: VecDeque<(Range<u64>, DeathReason)>,
    waiting_count: u64,
    sent: Slab<Sent>,
    sent_bytes: usize,
    /// How many times a sent one is in line for a target that has been refusing.
    in_line: usize,
    lost: u64,
}

/// Names a letter that is on its way.
#[derive(Clone, Copy)]
pub struct Ticket(usize);

struct Sent {
    sequence: u64,
    reason: DeathReason,
    bytes: usize,
    /// Targets that haven't stored it yet.
    targets: usize,
}

impl DeadLetters {
    pub fn marks(&self) -> impl Iterator<Item = (Range<u64>, Mark)> {
        let mut sent: Vec<_> =
            self.sent.iter().map(|(_, sent)| (sent.sequence..sent.sequence + 1, sent.reason)).collect();
        sent.sort_unstable_by_key(|(range, _)| range.start);
        sent.into_iter().chain(self.waiting.iter().cloned()).map(|(range, reason)| (range, Mark::Dead(reason)))
    }

    /// The next one to send, if the window has room.
    fn next(&self, crowded: bool) -> Option<(u64, DeathReason)> {
        let room = self.sent.is_empty() || (!crowded && self.sent_bytes < DEAD_LETTER_WINDOW_BYTES);
        self.waiting.front().filter(|_| room).map(|(range, reason)| (range.start, *reason))
    }

    fn pop(&mut self) {
        self.waiting_count -= 1;
        self.waiting[0].0.start += 1;
        self.waiting.pop_front_if(|(range, _)| range.is_empty());
    }
}

impl Queue {
    /// Held messages die: they are dead-lettered if the queue has an exchange for that.
    pub(super) fn condemn(&mut self, range: Range<u64>, reason: DeathReason, context: &mut Context<'_>) {
        match (self.may_spare(reason), &mut self.groups) {
            (true, Some(groups)) => groups.handle_return(range.clone()),
            (false, Some(groups)) => groups.handle_gone(range.clone()),
            (_, None) => {}
        }
        let Some(letters) = self.dead_letters.as_mut().filter(|_| self.settings.dead_letter.is_some()) else {
            return self.discard(range, context);
        };
        letters.waiting_count += range.end - range.start;
        match letters.waiting.back_mut() {
            Some((last, last_reason)) if (last.end, *last_reason) == (range.start, reason) => last.end = range.end,
            _ => letters.waiting.push_back((range.clone(), reason)),
        }
        // After a crash a delayed message comes due again by itself.
        if reason != DeathReason::Due {
            self.log(range, Mark::Dead(reason), context);
        }
    }

    /// How many have died here, and aren't in all their targets yet.
    #[inline]
    pub fn dead_letters(&self) -> u64 {
        self.dead_letters.as_ref().map_or(0, |letters| letters.waiting_count + letters.sent.len() as u64)
    }

    /// Whether some won't be gone in a moment.
    pub(super) fn dead_letters_are_held_up(&self) -> bool {
        let is_held_up = |letters: &DeadLetters| letters.in_line > 0 || letters.sent_bytes >= DEAD_LETTER_WINDOW_BYTES;
        self.dead_letters.as_deref().is_some_and(is_held_up)
    }

    #[inline]
    pub fn has_waiting_dead_letters(&self) -> bool {
        self.dead_letters.as_ref().is_some_and(|letters| !letters.waiting.is_empty())
    }

    /// The next dead letter, to be followed by word that it was sent or is unroutable. In a `crowded`
    /// shard a queue has only one on its way at a time.
    pub fn poll_dead_letter(&mut self, name: &str, crowded: bool, context: &mut Context<'_>) -> Option<DeadLetter> {
        while self.settings.dead_letter.is_none() {
            let letters = self.dead_letters.as_mut()?;
            let (range, _) = letters.waiting.pop_front()?;
            letters.waiting_count -= range.end - range.start;
            if let Some(schedule) = &mut self.schedule {
                schedule.imminent.forget(range.clone());
                schedule.picks.forget_all(range.clone());
            }
            self.discard(range, context);
        }
        loop {
            let (sequence, reason) = self.dead_letters.as_ref()?.next(crowded)?;
            let now = context.now;
            let write = |record: Record<'_>, settings: &QueueSettings| match reason {
                DeathReason::Due => Some(DeadLetter::delayed(sequence, record, now)),
                _ => Some(DeadLetter::new(sequence, record, reason, name, settings.dead_letter.as_ref()?, now)),
            };
            let letter = match self.schedule.as_mut().and_then(|schedule| schedule.imminent.take_copy(sequence)) {
                // That of a delayed message was rewritten as it was made.
                Some(record) if reason == DeathReason::Due => Some(DeadLetter { sequence, reason, record }),
                Some(record) => write(Record::first(&record), &self.settings),
                None => self.read_once(sequence, context, write).ok()?.flatten(),
            };
            self.dead_letters.as_mut()?.pop();
            match letter {
                Some(letter) => return Some(letter),
                None => self.discard(sequence..sequence + 1, context),
            }
        }
    }

    /// The letter is on its way to so many queues, at least one.
    pub fn handle_dead_letter_sent(&mut self, letter: &DeadLetter, targets: usize) -> Ticket {
        let (letters, bytes) = (self.dead_letters.get_or_insert_default(), letter.record.len());
        letters.sent_bytes += bytes;
        Ticket(letters.sent.insert(Sent { sequence: letter.sequence, reason: letter.reason, bytes, targets }))
    }

    /// The letter has no target. Returns whether its message is lost for that.
    pub fn handle_dead_letter_unroutable(&mut self, letter: &DeadLetter, context: &mut Context<'_>) -> bool {
        let DeadLetter { sequence, reason, .. } = *letter;
        let spared = self.may_spare(reason);
        if spared {
            self.spare(sequence, context)
        } else {
            self.discard(sequence..sequence + 1, context)
        }
        self.dead_letters.iter_mut().for_each(|letters| letters.lost += u64::from(!spared));
        !spared
    }

    /// Whether a message that dies of this stays if no queue takes it.
    fn may_spare(&self, reason: DeathReason) -> bool {
        reason == DeathReason::DeliveryLimit && matches!(self.settings.delivery_limit, Some(DeliveryLimit::IfRouted(_)))
    }

    pub fn lost_dead_letters(&self) -> u64 {
        self.dead_letters.as_ref().map_or(0, |letters| letters.lost)
    }

    /// A letter has to get in line for one of its targets.
    pub fn handle_dead_letter_lined_up(&mut self) {
        self.dead_letters.get_or_insert_default().in_line += 1;
    }

    /// One of a dead letter's targets has stored it.
    pub fn handle_dead_letter_stored(&mut self, Ticket(key): Ticket, was_in_line: bool, context: &mut Context<'_>) {
        let letters = self.dead_letters.as_mut().expect("a ticket comes from this queue");
        letters.in_line -= usize::from(was_in_line);
        letters.sent[key].targets -= 1;
        if letters.sent[key].targets == 0 {
            let Sent { sequence, bytes, .. } = letters.sent.remove(key);
            letters.sent_bytes -= bytes;
            if letters.sent.is_empty() && letters.waiting.is_empty() && letters.sent.capacity() > SENT_AT_REST {
                letters.sent = Slab::new();
            }
            self.discard(sequence..sequence + 1, context);
        }
    }
}
