//! What a body starts with: 8 bytes of identity, then 8 of the time that it is due: when it
//! was meant to be sent, and any delay or expiration later.
//!
//! A stream is what a broker must keep in order: the messages of one producer, in one lane (a
//! channel and a priority), for one queue (or, through a fanout, for all). Each stream counts its
//! messages from 0. Each reader of a stream queue counts as a queue here.

use crate::settings::{Settings, share};

pub const ID_BYTES: usize = 8;
pub const STAMP_BYTES: usize = 16;
/// Enough for 15 hours at 20 million a second in one stream.
const SEQUENCE_BITS: u32 = 40;
pub const MAX_STREAMS: usize = 1 << (u64::BITS - SEQUENCE_BITS);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MessageId(pub u64);

impl MessageId {
    pub fn new(stream: usize, sequence: u64) -> Self {
        Self((stream as u64) << SEQUENCE_BITS | sequence)
    }

    pub fn stream(self) -> usize {
        (self.0 >> SEQUENCE_BITS) as usize
    }

    pub fn sequence(self) -> u64 {
        self.0 & ((1 << SEQUENCE_BITS) - 1)
    }
}

/// How streams are numbered: by queue, then producer, then lane. A producer goes round its
/// streams one message at a time, so its total alone says how long each of them is.
#[derive(Clone, Copy)]
pub struct Streams {
    pub queues: usize,
    /// The queues that a producer chooses from: all, or one for a fanout.
    targets: usize,
    producers: usize,
    lanes: usize,
}

impl Streams {
    pub fn new(settings: &Settings) -> Self {
        let (queues, producers) = (settings.places(), settings.producers);
        Self { queues, targets: queues / settings.copies() as usize, producers, lanes: settings.lanes() }
    }

    pub fn per_queue(self) -> usize {
        self.producers * self.lanes
    }

    /// How many messages make one round of a producer's streams.
    pub fn round(self) -> usize {
        self.targets * self.lanes
    }

    /// The identity and the lane of a producer's message `number`.
    pub fn message(self, producer: usize, number: usize) -> (MessageId, usize) {
        let lane = number / self.targets % self.lanes;
        let stream = number % self.targets * self.per_queue() + producer * self.lanes + lane;
        (MessageId::new(stream, (number / self.round()) as u64), lane)
    }

    /// The first of the `per_queue` streams that are sent to a queue.
    pub fn first_for(self, queue: usize) -> usize {
        queue % self.targets * self.per_queue()
    }

    /// How many messages each stream must bring to each queue, in the order of their numbering.
    pub fn lengths(self, published: &[u64]) -> impl Iterator<Item = u64> {
        (0..self.queues * self.per_queue()).map(move |index| {
            let (queue, stream) = (index / self.per_queue(), index % self.per_queue());
            let place = stream % self.lanes * self.targets + queue % self.targets;
            share(published[stream / self.lanes], place, self.round())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_agree_with_the_messages_that_producers_send() {
        let streams = Streams::new(&Settings { queues: 3, producers: 2, priorities: 4, ..Settings::default() });
        let published = [29, 7];
        let mut lengths = vec![0; 24];
        for (producer, count) in published.into_iter().enumerate() {
            for number in 0..count as usize {
                let (id, _) = streams.message(producer, number);
                assert_eq!(id.sequence(), lengths[id.stream()]);
                assert_eq!(id.stream() / streams.per_queue(), number % 3);
                lengths[id.stream()] += 1;
            }
        }
        assert_eq!(streams.lengths(&published).collect::<Vec<_>>(), lengths);
    }
}
