//! The broker's promises, as rules on a history.
//!
//! Clients see events late, and those of different connections in any order. So each rule works with
//! bounds on when something happened in the broker, and fails only if no order of events explains them.

mod causes;
mod loss;
mod order;
mod sharing;
mod streams;
mod waits;

use std::collections::BTreeMap;

use shardmq::model::Millis;

use super::fact::{Known, NEVER, Tick};
use super::history::{Channel, Consumer, Delivery, History, Item, Message, QueueId};
use super::topology::{Kind, Queue};

pub struct Judge<'h> {
    history: &'h History,
    /// In the order in which they were received.
    deliveries: BTreeMap<Item, Vec<&'h Delivery>>,
    /// Those whose channels may have closed with deliveries on their way.
    strays: Vec<&'h Consumer>,
}

impl<'h> Judge<'h> {
    pub fn new(history: &'h History) -> Self {
        let mut deliveries: BTreeMap<Item, Vec<&Delivery>> = BTreeMap::new();
        history.deliveries.iter().for_each(|delivery| deliveries.entry(delivery.item).or_default().push(delivery));
        let strays = history.consumers.iter().filter(|it| it.ended > history.channels[it.channel].open_until());
        Self { history, deliveries, strays: strays.collect() }
    }

    pub fn check_all(&self, ack_holds_after_ms: Millis) {
        self.history.messages.iter().for_each(|message| self.check_receipt(message));
        for (&item, deliveries) in &self.deliveries {
            for delivery in deliveries {
                self.check_origin(delivery);
                self.check_presence(delivery);
                self.check_death(delivery);
                self.check_delay(delivery);
            }
            if self.queue(item).kind != Kind::Stream {
                deliveries.iter().for_each(|delivery| self.check_flag(delivery));
                self.check_repeats(deliveries, ack_holds_after_ms);
                self.check_back_offs(deliveries);
            }
        }
        for id in self.history.topology.queue_ids() {
            let deliveries: Vec<_> = self.history.deliveries.iter().filter(|it| it.item.queue == id).collect();
            self.check_sole_consumer(&deliveries);
            match &self.history.topology.queues[id] {
                Queue { kind: Kind::Stream, .. } => self.check_stream(&deliveries),
                Queue { is_grouped: true, .. } => self.check_groups(&deliveries),
                _ => self.check_order(&deliveries),
            }
        }
    }

    #[track_caller]
    fn require(&self, holds: bool, complaint: &str, deliveries: &[&Delivery]) {
        let describe =
            |it: &&Delivery| format!("\n  {it:?}\n    of {:?}\n    to {:?}", self.message(it.item), self.consumer(it));
        assert!(holds, "{complaint}:{}", deliveries.iter().map(describe).collect::<String>());
    }

    fn message(&self, item: Item) -> &'h Message {
        &self.history.messages[item.message]
    }

    fn queue(&self, item: Item) -> &'h Queue {
        &self.history.topology.queues[item.queue]
    }

    fn consumer(&self, delivery: &Delivery) -> &'h Consumer {
        &self.history.consumers[delivery.consumer]
    }

    fn channel(&self, delivery: &Delivery) -> &'h Channel {
        &self.history.channels[self.consumer(delivery).channel]
    }

    fn deliveries_of(&self, item: Item) -> &[&'h Delivery] {
        self.deliveries.get(&item).map_or(&[], Vec::as_slice)
    }

    fn rivals_of(&self, delivery: &Delivery) -> impl Iterator<Item = &'h Delivery> {
        self.deliveries_of(delivery.item).iter().copied().filter(|other| other.received != delivery.received)
    }

    /// The queue handed the message out between this tick and its receipt.
    fn earliest(&self, delivery: &Delivery) -> Tick {
        self.consumer(delivery).began.max(self.message(delivery.item).released)
    }

    /// Until then the consumer surely held it.
    fn held_until(&self, delivery: &Delivery) -> Tick {
        match delivery.settlement {
            _ if self.consumer(delivery).no_ack => self.earliest(delivery),
            Some((_, at)) => at.min(self.channel(delivery).open_until()),
            None => self.channel(delivery).open_until(),
        }
    }

    /// The consumers of a queue that may have been sent something between two ticks that they never saw.
    fn blind_consumers(&self, queue: QueueId, from: Tick, to: Tick) -> impl Iterator<Item = &'h Consumer> {
        self.strays.iter().copied().filter(move |it| {
            let channel = &self.history.channels[it.channel];
            it.queue == queue && channel.is_lost && it.began < to && channel.ended.min(it.ended) > from
        })
    }

    /// The queues that a message may have reached from its publisher.
    fn targets(&self, message: &Message) -> BTreeMap<QueueId, Known> {
        let routed_by = message.receipt.map_or(self.history.channels[message.channel].ended, |(_, at)| at);
        let routed_by = if message.delay_ms.is_some() { NEVER } else { routed_by };
        self.history.topology.route(message.address, message.sent, routed_by)
    }

    fn is_stored(&self, item: Item) -> bool {
        let queue = self.queue(item);
        queue.lifetime.is_durable() && (self.message(item).is_persistent || queue.kind != Kind::Classic)
    }

    /// What goes from queue to queue is sent again if a crash or a failed write has hidden that it arrived,
    /// or if the broker stops while another of its targets is full.
    fn may_be_doubled(&self, item: Item, by: Tick) -> bool {
        let message = self.message(item);
        let awaits_a_target = || {
            let mut targets = self.targets(message).into_keys().map(|queue| &self.history.topology.queues[queue]);
            self.history.has_restarted(message.released, by) && targets.any(|queue| queue.may_refuse(message.sent))
        };
        (item.deaths != 0 || message.delay_ms.is_some()) && self.history.was_troubled(message.released, by)
            || (message.delay_ms.is_some() && awaits_a_target())
    }

    /// Whether both were from the same queue, and not from one that has taken its name.
    fn share_a_queue(&self, first: &Delivery, second: &Delivery) -> bool {
        let from = self.consumer(first).began.min(self.consumer(second).began);
        self.queue(first.item).exists.over(from, first.received.max(second.received)) == Known::Yes
    }
}
