//! Counters with rates. Counting is a plain addition; the clock comes in only now and then.

use std::ops::{AddAssign, Index};

use super::Millis;

/// A rate is an average over the last one to two such periods.
const PERIOD_MS: Millis = 5_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub count: u64,
    pub per_second: f64,
}

impl AddAssign for Reading {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.per_second += other.per_second;
    }
}

#[derive(Clone, Copy)]
struct Sample<const N: usize> {
    at: Millis,
    counts: [u64; N],
}

/// `N` counters, indexed by an enum's discriminants.
pub struct Meter<const N: usize> {
    counts: [u64; N],
    next_sample_at: Millis,
    /// The older and the newer.
    samples: Box<[Sample<N>; 2]>,
}

impl<const N: usize> Meter<N> {
    pub fn new(now: Millis) -> Self {
        Self { counts: [0; N], next_sample_at: 0, samples: Box::new([Sample { at: now, counts: [0; N] }; 2]) }
    }

    /// Call before counting, so that nothing is counted after a sample was due.
    #[inline]
    pub fn advance(&mut self, now: Millis) {
        if now >= self.next_sample_at {
            let missed = (now - self.samples[1].at) / PERIOD_MS;
            let newer = Sample { at: self.samples[1].at + missed * PERIOD_MS, counts: self.counts };
            *self.samples =
                [if missed > 1 { Sample { at: newer.at - PERIOD_MS, ..newer } } else { self.samples[1] }, newer];
            self.next_sample_at = newer.at + PERIOD_MS;
        }
    }

    #[inline]
    pub fn add(&mut self, counter: impl Into<usize>, count: u64) {
        self.counts[counter.into()] += count;
    }

    pub fn read(&mut self, now: Millis) -> Readings<N> {
        self.advance(now);
        let Sample { at, counts } = self.samples[0];
        // The first messages of a new meter would otherwise make a huge rate.
        let seconds = (now - at).max(1_000) as f64 / 1e3;
        Readings(std::array::from_fn(|at| Reading {
            count: self.counts[at],
            per_second: (self.counts[at] - counts[at]) as f64 / seconds,
        }))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Readings<const N: usize>(pub [Reading; N]);

impl<const N: usize, C: Into<usize>> Index<C> for Readings<N> {
    type Output = Reading;

    fn index(&self, counter: C) -> &Reading {
        &self.0[counter.into()]
    }
}

/// Declares an enum whose variants name the counters of a [`Meter`].
macro_rules! counters {
    ($(#[$about:meta])* $name:ident { $($(#[$meaning:meta])* $counter:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$meaning])* $counter),* }

        impl $name {
            pub const COUNT: usize = [$(Self::$counter),*].len();
        }

        impl From<$name> for usize {
            #[inline]
            fn from(counter: $name) -> Self {
                counter as Self
            }
        }
    };
}

counters! {
    /// What a queue counts.
    QueueCounter {
        Published,
        /// To consumers, and by `basic.get`.
        Delivered,
        Fetched,
        FetchedNothing,
        Redelivered,
        Acknowledged,
    }
}

counters! {
    /// What a shard counts. Messages count where their connection is, not where their queue is.
    ShardCounter {
        Received,
        /// Once for each queue that a message goes to.
        Routed,
        Confirmed,
        UnroutableDropped,
        UnroutableReturned,
        Delivered,
        Fetched,
        FetchedNothing,
        Redelivered,
        Acknowledged,
        ConnectionsOpened,
        ConnectionsClosed,
        ChannelsOpened,
        ChannelsClosed,
        PublishersOpened,
        PublishersClosed,
        QueuesDeclared,
        QueuesCreated,
        QueuesDeleted,
        DeadLettersLost,
        /// From other shards.
        BatchesReceived,
        BatchBytesReceived,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_follows_recent_traffic_and_falls_to_zero() {
        let mut meter = Meter::<1>::new(0);
        for now in (0..20_000).step_by(100) {
            meter.advance(now);
            meter.add(0usize, 10);
        }
        assert_eq!(meter.read(20_000)[0usize], Reading { count: 2_000, per_second: 100.0 });
        assert_eq!(meter.read(31_000)[0usize], Reading { count: 2_000, per_second: 0.0 });
    }
}
