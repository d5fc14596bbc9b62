//! What an operator can ask of a shard. Each call is short, so that a listing of any size can be
//! taken piece by piece between turns.

use hdrhistogram::Histogram;

use super::Shard;
use crate::connection::{ConnectionReport, Peer};
use crate::model::{QueueId, Readings, ShardCounter};
use crate::queue::{Gauges, QueueReport};

#[derive(Clone, Debug)]
pub struct ShardReport {
    pub counters: Readings<{ ShardCounter::COUNT }>,
    pub queues: usize,
    /// Summed over them.
    pub gauges: Gauges,
    /// What messages take.
    pub memory_bytes: u64,
    /// Why publishers are blocked, if they are.
    pub alarm: Option<&'static str>,
    /// From a message's arrival to its first delivery, in milliseconds, since the start.
    pub waits_ms: Histogram<u64>,
}

impl Shard {
    pub fn report(&mut self) -> ShardReport {
        let services = &mut self.services;
        ShardReport {
            counters: services.commons.meter.read(services.now),
            queues: self.queues.len(),
            gauges: self.queues.total(),
            memory_bytes: services.memory.bytes() as u64,
            alarm: services.commons.alarm,
            waits_ms: services.waits_ms.clone(),
        }
    }

    /// `None` if the queue has been deleted.
    pub fn report_queue(&mut self, id: QueueId) -> Option<QueueReport> {
        self.queues.get_mut(id).map(|entry| entry.queue.report(self.services.now))
    }

    /// The open connections in so many slots from `first`, and the slot to go on from.
    pub fn report_connections(&self, first: u32, slots: u32) -> (Vec<ConnectionReport>, Option<u32>) {
        let reports = (first..first + slots).filter_map(|slot| self.connections.get(slot)?.report()).collect();
        (reports, Some(first + slots).filter(|&next| (next as usize) < self.connections.slots()))
    }

    /// Closes the connections that `chosen` picks by peer and user. Returns how many there were.
    pub fn close_connections(&mut self, reason: &str, chosen: impl Fn(&Peer, &str) -> bool) -> usize {
        let picked = self
            .connections
            .iter()
            .filter(|(_, connection)| connection.identity().is_some_and(|(peer, user)| chosen(peer, user)));
        let slots: Vec<u32> = picked.map(|(slot, _)| slot).collect();
        for &slot in &slots {
            self.with_connection(slot, |connection, context| connection.force_close(reason, context));
        }
        slots.len()
    }
}
