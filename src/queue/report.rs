//! What a queue tells an operator of itself.

use super::Queue;
use crate::model::{ChannelId, ConsumerId, Millis, QueueCounter, QueueType, Readings};

/// What a shard adds up over its queues.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    /// In any state.
    pub messages: u64,
    pub ready: u64,
    pub unacknowledged: u64,
    /// Waiting for a delay or a back-off to end.
    pub delayed: u64,
    /// Dead, and not yet in all their targets.
    pub dead_letters: u64,
    pub consumers: u64,
}

#[derive(Clone, Debug)]
pub struct QueueReport {
    pub gauges: Gauges,
    /// Of the bodies of ready messages.
    pub ready_bytes: u64,
    /// What its messages take.
    pub memory_bytes: u64,
    /// The exclusive or the single active one.
    pub sole_consumer: Option<(ChannelId, ConsumerId)>,
    pub lost_dead_letters: u64,
    pub counters: Readings<{ QueueCounter::COUNT }>,
}

impl Queue {
    #[inline]
    pub fn gauges(&self) -> Gauges {
        let (ready, unacknowledged) = (self.reported_length(), self.unacknowledged);
        let (delayed, dead_letters) = match self.settings.kind {
            // Those that are due count on, until their queues have taken them.
            QueueType::Delay => (self.waiting() + self.dead_letters(), 0),
            _ => (self.waiting(), self.dead_letters()),
        };
        // A stream's messages stay ready while they are read.
        let messages = ready + delayed + dead_letters + if self.stream.is_some() { 0 } else { unacknowledged };
        Gauges { messages, ready, unacknowledged, delayed, dead_letters, consumers: self.consumers.len() as u64 }
    }

    pub fn report(&mut self, now: Millis) -> QueueReport {
        let footprint = self.footprint();
        QueueReport {
            gauges: self.gauges(),
            ready_bytes: self.ready().body_bytes,
            memory_bytes: (footprint.unspilled_bytes + footprint.cached_bytes) as u64,
            sole_consumer: self.consumers.sole(),
            lost_dead_letters: self.lost_dead_letters(),
            counters: self.meter.read(now),
        }
    }
}
