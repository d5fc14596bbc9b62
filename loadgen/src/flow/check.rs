//! Finds lost, duplicated and reordered messages, exactly, in memory that follows the gaps
//! between messages and not their number.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use shardmq::amqp::method::BasicAck;

use super::stamp::MessageId;
use crate::report::Faults;

/// A number further than this beyond the first gap is taken for garbage, and not given a bit.
const MAX_GAP: u64 = 1 << 30;

/// A set of numbers that fills up from 0.
#[derive(Clone, Default)]
pub struct Seen {
    /// The first number that is missing.
    gap: u64,
    /// A bit for each number from the start of the gap's word on. Empty if none lies beyond the gap.
    words: VecDeque<u64>,
    len: u64,
}

impl Seen {
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Returns whether the number is new.
    #[inline(always)]
    pub fn insert(&mut self, number: u64) -> bool {
        if number == self.gap && self.len == self.gap {
            self.gap += 1;
            self.len += 1;
            return true;
        }
        number >= self.gap && self.insert_bit(number)
    }

    pub fn insert_below(&mut self, end: u64) {
        while self.gap < end && self.len > self.gap {
            self.insert_bit(self.gap);
        }
        self.gap = self.gap.max(end);
        self.len = self.len.max(end);
    }

    /// Takes in a confirm, for one or more of the `published` messages.
    pub fn insert_confirm(&mut self, BasicAck { delivery_tag, multiple }: BasicAck, published: u64) -> Result<()> {
        ensure!((1..=published).contains(&delivery_tag), "the broker confirmed {delivery_tag}, which wasn't sent");
        if multiple {
            self.insert_below(delivery_tag);
        } else {
            ensure!(self.insert(delivery_tag - 1), "the broker confirmed message {delivery_tag} twice");
        }
        Ok(())
    }

    fn insert_bit(&mut self, number: u64) -> bool {
        let index = (number / 64 - self.gap / 64) as usize;
        if index >= self.words.len() {
            self.words.resize(index + 1, 0);
        }
        let (word, bit) = (&mut self.words[index], 1 << (number % 64));
        if *word & bit != 0 {
            return false;
        }
        *word |= bit;
        self.len += 1;
        if number == self.gap {
            self.advance_gap();
        }
        true
    }

    fn advance_gap(&mut self) {
        while let Some(word) = self.words.front() {
            let offset = self.gap % 64;
            let run = u64::from((word >> offset).trailing_ones());
            self.gap += run;
            if offset + run < 64 {
                break;
            }
            self.words.pop_front();
        }
        if self.len == self.gap {
            self.words.clear();
        }
    }

    fn len_below(&self, end: u64) -> u64 {
        let has = |number: &u64| self.words[(number / 64 - self.gap / 64) as usize] >> (number % 64) & 1 == 1;
        let bits_end = (self.gap / 64 + self.words.len() as u64) * 64;
        self.gap.min(end) + (self.gap..end.min(bits_end)).filter(has).count() as u64
    }
}

/// What has arrived of each stream in each queue, over all consumers.
pub struct Ledger {
    streams: Vec<Seen>,
    faults: Faults,
}

impl Ledger {
    pub fn new(streams: usize) -> Self {
        Self { streams: vec![Seen::default(); streams], faults: Faults::default() }
    }

    /// Returns how many of the messages are new.
    pub fn record(&mut self, arrivals: &[MessageId]) -> u64 {
        let mut new = 0;
        for id in arrivals {
            let seen = &mut self.streams[id.stream()];
            if id.sequence() > seen.gap + MAX_GAP {
                self.faults.foreign += 1;
            } else if seen.insert(id.sequence()) {
                new += 1;
            } else {
                self.faults.duplicated += 1;
            }
        }
        new
    }

    /// Holds what arrived against how long each stream should be.
    pub fn faults(&self, lengths: impl Iterator<Item = u64>) -> Faults {
        let mut faults = self.faults;
        for (seen, length) in self.streams.iter().zip(lengths) {
            let rightful = seen.len_below(length);
            faults.lost += length - rightful;
            faults.foreign += seen.len - rightful;
        }
        faults
    }
}

/// The order in which one consumer sees one stream. Gaps are fine: other consumers fill them.
#[derive(Clone, Copy, Default)]
pub struct Order {
    last: u64,
}

impl Order {
    /// Returns whether the message was overtaken by the one before it.
    #[inline(always)]
    pub fn steps_back(&mut self, sequence: u64) -> bool {
        sequence < std::mem::replace(&mut self.last, sequence)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn faults_of(sequences: impl IntoIterator<Item = u64>, length: u64) -> Faults {
        let mut ledger = Ledger::new(1);
        ledger.record(&sequences.into_iter().map(|sequence| MessageId::new(0, sequence)).collect::<Vec<_>>());
        ledger.faults([length].into_iter())
    }

    #[test]
    fn any_order_of_all_messages_is_complete() {
        assert_eq!(faults_of((0..500).rev(), 500), Faults::default());
    }

    #[test]
    fn losses_are_counted_at_the_start_middle_and_end() {
        let faults = faults_of((1..499).filter(|&sequence| sequence != 200), 500);
        assert_eq!(faults, Faults { lost: 3, ..Faults::default() });
    }

    #[test]
    fn a_duplicate_does_not_make_up_for_a_loss() {
        assert_eq!(faults_of([0, 0, 2, 2], 4), Faults { lost: 2, duplicated: 2, ..Faults::default() });
    }

    #[test]
    fn a_message_that_was_never_sent_does_not_make_up_for_a_loss() {
        assert_eq!(faults_of([0, 7, 1 << 39], 3), Faults { lost: 2, foreign: 2, ..Faults::default() });
    }

    #[test]
    fn only_a_step_back_is_disorder() {
        let mut order = Order::default();
        let steps = [0, 3, 9, 4, 5, 5].map(|sequence| order.steps_back(sequence));
        assert_eq!(steps, [false, false, false, true, false, false]);
    }

    #[test]
    fn seen_behaves_as_a_set_and_forgets_what_is_complete() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut seen, mut model) = (Seen::default(), BTreeSet::new());
        for _ in 0..5000 {
            let reach = [3, 8, 200][random.usize(..3)];
            let number = (seen.gap + random.u64(..reach)).saturating_sub(1);
            if random.u8(..50) == 0 {
                model.extend(seen.gap..number);
                seen.insert_below(number);
            } else {
                assert_eq!(seen.insert(number), model.insert(number));
            }
            assert_eq!(seen.len(), model.len() as u64);
            assert_eq!(seen.len_below(number), (model.len() - model.range(number..).count()) as u64);
            assert!(seen.words.len() <= 5);
        }
    }
}
