//! Nothing happens without a cause: no delivery, no dead letter, no flag, no return and no refusal.

use shardmq::model::{DeathReason, Millis, Overflow};

use super::Judge;
use crate::clients::fact::{Attempt, Known, NEVER, Tick};
use crate::clients::history::{Delivery, Item, Message, Receipt, Verdict};
use crate::clients::topology::{Kind, Rules};

/// A new message is offered to consumers for this long, whatever its time to live.
const GRACE_MS: Millis = 50;

impl Judge<'_> {
    pub(super) fn check_receipt(&self, message: &Message) {
        let (targets, queues) = (self.targets(message), &self.history.topology.queues);
        if message.is_mandatory {
            let is_routed = targets.values().any(|&known| known == Known::Yes);
            assert!(!message.has_come_back || !is_routed, "{message:?} was returned, though it has a queue");
            let must_return = targets.is_empty() && message.receipt.is_some();
            assert!(message.has_come_back || !must_return, "{message:?} has no queue, and was not returned");
        }
        if let Some((Receipt::Refused, at)) = message.receipt {
            let may_be_full = targets.keys().any(|&queue| queues[queue].may_refuse(message.sent));
            assert!(may_be_full || self.history.was_troubled(at, at), "{message:?} was refused for no reason");
        }
    }

    pub(super) fn check_origin(&self, delivery: &Delivery) {
        let (message, item) = (self.message(delivery.item), delivery.item);
        self.require(message.released < delivery.received, "delivered without a commit", &[delivery]);
        let is_in_place = |item: Item| match item.ancestor() {
            Some(ancestor) => self.queue(ancestor).graveyard == Some(item.queue),
            None => self.targets(message).contains_key(&item.queue) && !message.has_come_back,
        };
        self.require(item.lineage().all(is_in_place), "delivered by a queue that it was not routed to", &[delivery]);
    }

    /// What has been deleted, purged or lost with a restart stays gone, and a paused queue delivers nothing.
    pub(super) fn check_presence(&self, delivery: &Delivery) {
        let (item, earliest) = (delivery.item, self.earliest(delivery));
        let (message, queue) = (self.message(item), self.queue(item));
        let may_last = message.delay_ms.is_some() || item.lineage().any(|item| self.is_stored(item));
        let has_lasted = self.history.has_restarted(message.released, delivery.received);
        self.require(may_last || !has_lasted, "a transient message has outlived a restart", &[delivery]);
        let is_paused = queue.is_paused.over(earliest, delivery.received) == Known::Yes;
        self.require(!is_paused, "delivered by a paused queue", &[delivery]);
        if item.deaths != 0 || message.arrived() > earliest {
            return;
        }
        let came_between =
            |it: &&Attempt| !it.value && it.succeeded && it.began > message.arrived() && it.ended < earliest;
        let is_deleted = queue.exists.attempts.iter().any(|it| came_between(&it));
        self.require(!is_deleted, "delivered after its queue was deleted", &[delivery]);
        let spares = |purge: &Attempt| {
            self.may_be_away(delivery, purge.began, purge.ended, |_, _| true)
                // A dying message is out of a purge's reach, and comes back if it finds no queue.
                || (queue.may_count_deliveries() && self.rivals_of(delivery).next().is_some())
        };
        self.require(
            queue.contents.attempts.iter().filter(came_between).all(spares),
            "delivered after a purge",
            &[delivery],
        );
        let age_ms = self.history.times[earliest].saturating_sub(self.history.times[message.arrived()]);
        let has_expired = queue.rules.ttl_ms.into_iter().chain(message.ttl_ms).any(|ttl_ms| age_ms > ttl_ms + GRACE_MS);
        // Retention says how long a stream keeps a message at least.
        self.require(!has_expired || queue.kind == Kind::Stream, "delivered after it had expired", &[delivery]);
    }

    pub(super) fn check_death(&self, delivery: &Delivery) {
        let Some(ancestor) = delivery.item.ancestor() else { return };
        let released = self.message(ancestor).released;
        let was_settled = |verdict| {
            let earlier = self.deliveries_of(ancestor).iter().copied();
            earlier.filter(move |it| it.settlement.is_some_and(|(given, _)| given == verdict))
        };
        let has_cause = match delivery.last_death {
            Some(DeathReason::Rejected) => {
                was_settled(Verdict::Reject).any(|it| self.held_until(it) < delivery.received)
            }
            Some(reason) => self.may_die_of(reason, ancestor, released, delivery.received),
            None => false,
        };
        self.require(has_cause, "dead-lettered without cause", &[delivery]);
        for acked in was_settled(Verdict::Ack).filter(|it| self.proof_of_settlement(it).is_some()) {
            let by = delivery.received.max(acked.received);
            let may_repeat = self.history.was_troubled(released, by) || self.may_be_doubled(ancestor, by);
            self.require(may_repeat, "both acknowledged and dead-lettered", &[acked, delivery]);
        }
    }

    /// Whether the queue may have let the message go for this reason between two ticks.
    pub(super) fn may_die_of(&self, reason: DeathReason, item: Item, from: Tick, to: Tick) -> bool {
        let (message, queue) = (self.message(item), self.queue(item));
        let mut rules = queue.rules_since(from);
        match reason {
            DeathReason::Due => false,
            DeathReason::Rejected => false,
            DeathReason::Expired => {
                let mut ttls_ms = rules
                    .filter_map(|it| it.ttl_ms)
                    .chain(message.ttl_ms.filter(|_| item.deaths == 0 && queue.kind != Kind::Stream));
                // One that came here in a later run got its time from a clock that may have gone back.
                let came_later = item.deaths != 0 || message.delay_ms.is_some();
                let age_is_unknown = came_later && self.history.has_restarted(message.released, to);
                ttls_ms.any(|ttl_ms| age_is_unknown || self.history.elapsed_ms(message.released, to) >= ttl_ms)
            }
            DeathReason::MaxLength => {
                let is_refusable = item.deaths != 0 || message.arrived() == NEVER;
                let drops = queue.overflow == Overflow::DropHead
                    || (queue.overflow == Overflow::RejectPublishDlx && is_refusable);
                drops && rules.any(Rules::is_limited)
            }
            DeathReason::DeliveryLimit => {
                let may_be_delivered = !self.deliveries_of(item).is_empty()
                    || self.blind_consumers(item.queue, message.released, to).next().is_some()
                    || self.history.has_crashed(message.released, to);
                queue.may_count_deliveries()
                    && may_be_delivered
                    && rules.any(|it| it.delivery_limit.is_some() || it.dead_letters)
            }
        }
    }

    pub(super) fn check_flag(&self, delivery: &Delivery) {
        let (item, released) = (delivery.item, self.message(delivery.item).released);
        if delivery.is_flagged {
            let has_cause = self.rivals_of(delivery).any(|other| self.held_until(other) < delivery.received)
                || self.blind_consumers(item.queue, released, delivery.received).next().is_some()
                || self.history.has_crashed(released, delivery.received);
            self.require(has_cause, "flagged at its first delivery", &[delivery]);
            return;
        }
        for other in
            self.rivals_of(delivery).filter(|it| !self.may_be_doubled(item, it.received.max(delivery.received)))
        {
            let may_follow = other.is_flagged && self.held_until(delivery) < other.received;
            self.require(may_follow, "delivered again without the flag", &[other, delivery]);
        }
    }
}
