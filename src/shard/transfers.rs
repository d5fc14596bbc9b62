//! From queue to queue. A dead letter is published to each of its targets with a receipt. Once a
//! target has refused one, all letters for it line up, and are offered in order after a growing pause.

use std::collections::btree_map::Entry::Occupied;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use smallvec::SmallVec;

use super::berths::{Berth, Entry};
use super::{Services, Shard, Stop, Timer};
use crate::catalog::QueueSpec;
use crate::limits::{MATCH_STEPS_PER_TURN, RETRY_MAX_MS, RETRY_MIN_MS};
use crate::mail::{Origin, Outbox, Receipt};
use crate::model::{DeathReason, NEVER, QueueId, Record, ShardCounter};
use crate::queue::{DeadLetter, Ticket};

/// Letters that a shard's queues route in one turn, and the least for a queue each time that it is served.
/// Windows alone don't bound that: letters go round rings of queues, and those with no target take none.
const LETTERS_PER_TURN: usize = 768;
const LETTERS_EACH_MIN: usize = 8;

/// One dead letter on its way to one queue.
struct Transfer {
    source: Berth,
    ticket: Ticket,
    target: QueueId,
    record: Bytes,
    /// Whether it was last sent from its target's line.
    is_retry: bool,
}

/// The letters for a target that has been refusing.
#[derive(Default)]
struct Line {
    tags: BTreeSet<u64>,
    /// How many were offered last time, and how many of those await their verdicts.
    offered: usize,
    unanswered: usize,
    /// Whether one of those was refused, and the pause that followed the last refusal.
    was_refused: bool,
    pause_ms: u64,
}

#[derive(Default)]
pub(super) struct Transfers {
    /// Tags come and go in order, which would scatter over a hash table.
    by_tag: BTreeMap<u64, Transfer>,
    lines: HashMap<QueueId, Line, ahash::RandomState>,
    next_tag: u64,
    bytes: usize,
    /// Those that await a verdict, rather than a retry.
    pub unanswered: usize,
    targets: Vec<QueueId>,
    /// Of this turn: letters, and steps of matching them.
    letters_left: usize,
    steps_left: usize,
}

impl Transfer {
    fn send(&self, tag: u64, outbox: &mut Outbox) {
        send_record(&self.record, self.target, Receipt { origin: Origin::Transfer, first_tag: tag }, outbox);
    }
}

pub(super) fn send_record(bytes: &Bytes, target: QueueId, receipt: Receipt, outbox: &mut Outbox) {
    let (record, to) = (Record::first(bytes), target.shard);
    let payload = outbox.carry(to, bytes);
    outbox.publish(&[target], payload, record.body().len(), record.traits(), Some(receipt));
}

impl Transfers {
    pub fn under_way(&self) -> usize {
        self.by_tag.len()
    }

    pub fn start_turn(&mut self) {
        (self.letters_left, self.steps_left) = (LETTERS_PER_TURN, MATCH_STEPS_PER_TURN);
    }

    /// Returns whether the queue should be served again in the next turn.
    pub fn send_dead_letters(&mut self, source: Berth, entry: &mut Entry, services: &mut Services) -> bool {
        let mut sent_any = false;
        // Half, so that the queues after it get some too.
        for _ in 0..(self.letters_left / 2).max(LETTERS_EACH_MIN) {
            if self.steps_left == 0 {
                return true;
            }
            let crowded = self.bytes > services.commons.budget.transit_bytes;
            let Some(letter) = entry.queue.poll_dead_letter(&entry.spec.name, crowded, &mut services.for_queue())
            else {
                break;
            };
            sent_any = true;
            self.letters_left = self.letters_left.saturating_sub(1);
            self.route(&letter, entry, services);
            if self.targets.is_empty() {
                if entry.queue.handle_dead_letter_unroutable(&letter, &mut services.for_queue()) {
                    report_lost(&letter, entry, services);
                }
                continue;
            }
            let ticket = entry.queue.handle_dead_letter_sent(&letter, self.targets.len());
            // The last target takes the record itself: sharing it costs an allocation.
            for (&target, record) in self.targets.iter().zip(std::iter::repeat_n(letter.record, self.targets.len())) {
                let transfer = Transfer { source, ticket, target, record, is_retry: false };
                if let Some(line) = self.lines.get_mut(&target) {
                    line.tags.insert(self.next_tag);
                    entry.queue.handle_dead_letter_lined_up();
                } else {
                    transfer.send(self.next_tag, &mut services.outbox);
                    self.unanswered += 1;
                }
                self.bytes += transfer.record.len();
                self.by_tag.insert(self.next_tag, transfer);
                self.next_tag += 1;
            }
        }
        sent_any || !entry.queue.has_waiting_dead_letters()
    }

    fn route(&mut self, letter: &DeadLetter, source: &Entry, services: &mut Services) {
        let (record, catalog) = (Record::first(&letter.record), &services.catalog);
        self.targets.clear();
        let route = source.queue.settings().dead_letter.as_ref();
        let Some(exchange) = route.and_then(|route| catalog.find_exchange(source.vhost, &route.exchange)) else {
            return;
        };
        let properties = record.properties();
        let headers = properties.headers.unwrap_or_default();
        let keys: SmallVec<[&[u8]; 2]> = letter.routing_keys(headers).collect();
        services.commons.router.route(catalog, exchange, &keys, &properties, &mut self.targets);
        self.steps_left = self.steps_left.saturating_sub(services.commons.router.steps());
        if letter.reason() != DeathReason::Due {
            let would_cycle = |queue: &QueueSpec| DeadLetter::would_cycle(headers, &queue.name) && !queue.is_hidden();
            self.targets.retain(|&target| catalog.queue(target).is_some_and(|queue| !would_cycle(&queue.spec)));
        }
    }
}

/// Counts each, and logs ever more rarely.
fn report_lost(letter: &DeadLetter, source: &Entry, services: &mut Services) {
    let is_delayed = letter.reason() == DeathReason::Due;
    let counter = if is_delayed { ShardCounter::UnroutableDropped } else { ShardCounter::DeadLettersLost };
    services.commons.meter.add(counter, 1);
    let (name, reason, so_far) = (&*source.spec.name, letter.reason().name(), source.queue.lost_dead_letters());
    match (so_far.is_power_of_two(), is_delayed) {
        (false, _) => {}
        (true, true) => tracing::warn!(exchange = name, so_far, "dropped a delayed message that has no queue to go to"),
        (true, false) => tracing::warn!(
            queue = name,
            reason,
            so_far,
            "dropped a dead letter that has no queue to go to, or would go round in a cycle"
        ),
    }
}

impl Shard {
    /// A target's verdict on one letter. Its line goes on once all that it has offered are answered.
    pub(super) fn handle_transferred(&mut self, tag: u64, stored: bool) {
        let (transfers, services) = (&mut self.transfers, &mut self.services);
        transfers.unanswered -= 1;
        let Occupied(transfer) = transfers.by_tag.entry(tag) else { unreachable!("a verdict has its transfer") };
        let Transfer { source, ticket, target, is_retry, .. } = *transfer.get();
        let source = &mut self.queues.activate_berth(source).expect("a queue outlives its dead letters").queue;
        if stored {
            transfers.bytes -= transfer.remove().record.len();
            source.handle_dead_letter_stored(ticket, is_retry, &mut services.for_queue());
            if !is_retry {
                return;
            }
        } else if !is_retry {
            source.handle_dead_letter_lined_up();
        }
        let is_new = !transfers.lines.contains_key(&target);
        let line = transfers.lines.entry(target).or_default();
        line.tags.extend((!stored).then_some(tag));
        line.unanswered -= usize::from(is_retry);
        line.was_refused |= !stored;
        line.pause_ms = if stored { 0 } else { line.pause_ms };
        if line.unanswered > 0 || !(is_retry || is_new) {
            return;
        }
        if line.was_refused {
            line.pause_ms = (2 * line.pause_ms).clamp(RETRY_MIN_MS, RETRY_MAX_MS);
            services.timers.arm(Timer::Transfer(target), &mut { NEVER }, services.now + line.pause_ms);
        } else {
            self.offer_line(target);
        }
    }

    /// One letter after a refusal, and then twice as many each time that all were taken.
    pub(super) fn offer_line(&mut self, target: QueueId) {
        let transfers = &mut self.transfers;
        let Some(line) = transfers.lines.get_mut(&target).filter(|_| self.services.stop == Stop::Running) else {
            return;
        };
        line.offered = if std::mem::take(&mut line.was_refused) { 1 } else { 2 * line.offered }.min(line.tags.len());
        line.unanswered = line.offered;
        transfers.unanswered += line.offered;
        for tag in std::iter::from_fn(|| line.tags.pop_first()).take(line.offered) {
            let transfer = transfers.by_tag.get_mut(&tag).expect("a tag in a line has its transfer");
            transfer.is_retry = true;
            transfer.send(tag, &mut self.services.outbox);
        }
        if line.offered == 0 {
            transfers.lines.remove(&target);
        }
    }
}
