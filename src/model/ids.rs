//! Ids. One that can be sent to another shard carries the shard that it belongs to.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(pub u8);

impl ShardId {
    /// The shard that puts changes to the catalog in order.
    pub const SEQUENCER: Self = Self(0);

    pub fn all(shards: usize) -> impl Iterator<Item = Self> {
        (0..shards).map(|index| Self(index as u8))
    }

    /// The same in every run that has as many shards.
    pub fn owner_of(vhost: &str, queue: &str, shards: usize) -> Self {
        Self((xxh3_64_with_seed(queue.as_bytes(), xxh3_64(vhost.as_bytes())) % shards as u64) as u8)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A queue in this run of the broker. Sorting groups queues by shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId {
    pub shard: ShardId,
    pub slot: u32,
    /// Tells a queue from earlier ones in its slot.
    pub generation: u32,
}

/// A queue on disk: the same in every run, and never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StoreId(pub u64);

/// Needs no generation: a connection keeps its slot until no mail for it can be on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId {
    pub shard: ShardId,
    pub slot: u32,
}

impl ConnectionId {
    #[inline]
    pub fn channel(self, number: u16) -> ChannelId {
        ChannelId { shard: self.shard, slot: self.slot, number }
    }
}

/// Like a connection, a channel outlives all mail for it. Number 0 is the connection itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelId {
    pub shard: ShardId,
    pub slot: u32,
    pub number: u16,
}

impl ChannelId {
    pub fn connection(self) -> ConnectionId {
        ConnectionId { shard: self.shard, slot: self.slot }
    }
}

/// A consumer, as its channel knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsumerId(pub u32);

/// A consumer, as its queue knows it. Acknowledgements may name a seat after it was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seat {
    pub slot: u32,
    pub generation: u32,
}

impl Seat {
    /// The seat of messages that were fetched by `basic.get`.
    pub const NONE: Self = Self { slot: u32::MAX, generation: 0 };
}

/// A sequence number addresses one message of a queue. Its top bits are the lane.
const LANE_SHIFT: u32 = 55;

#[inline]
pub fn lane_of(sequence: u64) -> usize {
    (sequence >> LANE_SHIFT) as usize
}

pub fn first_of_lane(lane: usize) -> u64 {
    (lane as u64) << LANE_SHIFT
}
