//! From queue to queue. A dead letter is published to each of its targets with a receipt, and offered
//! again, with a growing pause, to a target that refuses it.

use std::collections::HashMap;

use bytes::Bytes;
use smallvec::SmallVec;

use super::queues::{Berth, Entry};
use super::{Services, Shard, Stop, Timer};
use crate::catalog::VhostId;
use crate::limits::{RETRY_MAX_MS, RETRY_MIN_MS, SHARE_BYTES};
use crate::mail::{Origin, Outbox, Receipt};
use crate::model::{NEVER, QueueId, Record, ShardCounter};
use crate::queue::DeadLetter;

/// Letters that one queue routes in a turn. Those with no target take none of its window.
const LETTERS_PER_TURN: usize = 256;

/// One dead letter on its way to one queue.
struct Transfer {
    source: Berth,
    sequence: u64,
    target: QueueId,
    record: Bytes,
    pause_ms: u64,
}

#[derive(Default)]
pub(super) struct Transfers {
    by_tag: HashMap<u64, Transfer, ahash::RandomState>,
    next_tag: u64,
    bytes: usize,
    /// Those that await a verdict, rather than a retry.
    pub unanswered: usize,
    targets: Vec<QueueId>,
}

impl Transfer {
    fn send(&self, tag: u64, outbox: &mut Outbox) {
        let (record, to) = (Record::first(&self.record), self.target.shard);
        let payload = if self.record.len() < SHARE_BYTES {
            outbox.pack(to, [&self.record, &[]])
        } else {
            outbox.attach(to, self.record.clone())
        };
        let receipt = Receipt { origin: Origin::Transfer, first_tag: tag };
        outbox.publish(&[self.target], payload, record.body().len(), record.traits(), Some(receipt));
    }
}

impl Transfers {
    /// Returns whether the queue should be served again in the next turn.
    pub fn send_dead_letters(&mut self, source: Berth, entry: &mut Entry, services: &mut Services) -> bool {
        let mut sent_any = false;
        for _ in 0..LETTERS_PER_TURN {
            let crowded = self.bytes > services.commons.budget.transit_bytes;
            let Some(letter) = entry.queue.poll_dead_letter(&entry.spec.name, crowded, &mut services.for_queue())
            else {
                break;
            };
            sent_any = true;
            self.route(&letter, entry.vhost, services);
            if entry.queue.handle_dead_letter_routed(&letter, self.targets.len(), &mut services.for_queue()) {
                services.commons.meter.add(ShardCounter::DeadLettersLost, 1);
                if entry.queue.lost_dead_letters().is_power_of_two() {
                    let (queue, reason, so_far) =
                        (&*entry.spec.name, letter.reason().name(), entry.queue.lost_dead_letters());
                    tracing::warn!(
                        queue,
                        reason,
                        so_far,
                        "dropped a dead letter that has no queue to go to, or would go round in a cycle"
                    );
                }
            }
            for &target in &self.targets {
                let transfer = Transfer {
                    source,
                    sequence: letter.sequence(),
                    target,
                    record: letter.record.clone(),
                    pause_ms: RETRY_MIN_MS,
                };
                transfer.send(self.next_tag, &mut services.outbox);
                self.bytes += transfer.record.len();
                self.by_tag.insert(self.next_tag, transfer);
                self.next_tag += 1;
                self.unanswered += 1;
            }
        }
        sent_any
    }

    fn route(&mut self, letter: &DeadLetter, vhost: VhostId, services: &mut Services) {
        let (record, catalog) = (Record::first(&letter.record), &services.catalog);
        self.targets.clear();
        let Some(exchange) = catalog.find_exchange(vhost, record.exchange()) else {
            return;
        };
        let properties = record.properties();
        let headers = properties.headers.unwrap_or_default();
        let keys: SmallVec<[&[u8]; 2]> = letter.routing_keys(headers).collect();
        services.commons.router.route(catalog, exchange, &keys, &properties, &mut self.targets);
        self.targets.retain(|&target| {
            catalog.queue(target).is_some_and(|queue| !DeadLetter::would_cycle(headers, &queue.spec.name))
        });
    }
}

impl Shard {
    pub(super) fn handle_transferred(&mut self, tag: u64, stored: bool) {
        let (transfers, services) = (&mut self.transfers, &mut self.services);
        transfers.unanswered -= 1;
        let transfer = transfers.by_tag.get_mut(&tag).expect("a verdict has its transfer");
        if !stored {
            services.timers.arm(Timer::Transfer(tag), &mut { NEVER }, services.now + transfer.pause_ms);
            transfer.pause_ms = (2 * transfer.pause_ms).min(RETRY_MAX_MS);
            return;
        }
        let source = self.queues.activate_berth(transfer.source).expect("a queue outlives its dead letters");
        source.queue.handle_dead_letter_stored(transfer.sequence, &mut services.for_queue());
        transfers.bytes -= transfer.record.len();
        transfers.by_tag.remove(&tag);
    }

    pub(super) fn retry_transfer(&mut self, tag: u64) {
        if self.services.stop == Stop::Running {
            self.transfers.by_tag[&tag].send(tag, &mut self.services.outbox);
            self.transfers.unanswered += 1;
        }
    }
}
