//! Consuming, getting and settling.

use shardmq::amqp::method::*;
use shardmq::amqp::{Table, TableBuf, Value};
use shardmq::model::DeathReason;

use super::publishing::identify;
use super::{Channel, Context, Mode, REPLIES_TAG, Request, text};
use crate::clients::fact::{Known, Tick};
use crate::clients::history::{
    Address, Consumer, ConsumerId, Delivery, DeliveryId, History, Item, QueueId, Reading, Start, Verdict,
};
use crate::clients::link::Incoming;
use crate::clients::mix::Dice;
use crate::clients::topology::{GROUPS, Kind, Topology};

const CONSUMERS_MAX: usize = 3;
const OFFSET: &str = "x-stream-offset";

impl Channel {
    pub(super) fn set_any_prefetch(&mut self, context: &mut Context) {
        self.set_prefetch(context.random.pick(&[1, 1, 2, 5, 30, 0]), context);
    }

    pub(super) fn set_prefetch(&mut self, prefetch_count: u16, context: &mut Context) {
        self.prefetch = prefetch_count;
        self.prefetch_max = self.prefetch_max.max(if prefetch_count == 0 { usize::MAX } else { prefetch_count.into() });
        self.ask(BasicQos { prefetch_count, global: self.shares_prefetch, prefetch_size: 0 }, Request::Other, context);
    }

    pub(super) fn consume(&mut self, queue: QueueId, context: &mut Context) {
        let Context { history, mix, random, .. } = context;
        let (kind, plain) = (history.topology.queues[queue].kind, Consumer::new(self.id, queue));
        let no_ack = random.chance(mix.no_ack);
        let consumer = match kind {
            _ if self.consumers.len() >= CONSUMERS_MAX => return,
            Kind::Classic => Consumer { no_ack, is_exclusive: random.chance(mix.exclusive), ..plain },
            _ if self.shares_prefetch => return,
            Kind::Quorum => Consumer { no_ack, ..plain },
            Kind::Stream if self.prefetch == 0 => return,
            Kind::Stream => {
                let start =
                    random.pick(&[Start::Offset(0), Start::Offset(0), Start::Offset(7), Start::Last, Start::Next]);
                Consumer { reading: Some(Reading { start, only_group: random.maybe(25, &GROUPS) }), ..plain }
            }
        };
        self.subscribe(consumer, None, context);
    }

    pub(super) fn subscribe(&mut self, consumer: Consumer, timeout_ms: Option<i64>, context: &mut Context) {
        let Consumer { queue, no_ack, is_exclusive: exclusive, reading, .. } = consumer;
        let mut table = match reading {
            Some(reading) => stream_arguments(reading),
            None => TableBuf::default().with("x-priority", Value::I32(context.random.pick(&[0, 0, 0, 1]))),
        };
        timeout_ms.into_iter().for_each(|timeout_ms| table.push("x-consumer-timeout", Value::I64(timeout_ms)));
        let id = add_consumer(consumer, context.history);
        let (queue, consumer_tag) = (&context.history.topology.queues[queue].name.clone(), &id.0.to_string());
        let consume =
            BasicConsume { queue, consumer_tag, no_ack, exclusive, arguments: table.as_table(), ..Default::default() };
        self.ask(consume, Request::Consume(id), context);
    }

    pub(super) fn get(&mut self, id: QueueId, context: &mut Context) {
        let (queue, no_ack) = (&context.history.topology.queues[id], context.random.chance(context.mix.no_ack));
        if queue.kind == Kind::Classic || !queue.single_active {
            let get = BasicGet { queue: &queue.name.clone(), no_ack, ticket: 0 };
            let consumer =
                add_consumer(Consumer { is_get: true, no_ack, ..Consumer::new(self.id, id) }, context.history);
            self.ask(get, Request::Get(consumer), context);
        }
    }

    pub(super) fn cancel(&mut self, context: &mut Context) {
        let Some(&id) = context.random.choice(&self.consumers) else { return };
        let now = self.ask(BasicCancel { consumer_tag: &id.0.to_string(), no_wait: false }, Request::Other, context);
        let cancelled = &mut context.history.consumers[id].cancelled;
        *cancelled = now.min(*cancelled);
    }

    pub(super) fn handle_cancelled(&mut self, tag: &str, history: &mut History) {
        if let Some(place) = self.consumers.iter().position(|id| id.0.to_string() == tag) {
            history.consumers[self.consumers.remove(place)].ended = history.last_tick();
        }
    }

    pub(super) fn handle_queue_gone(&mut self, tag: &str, context: &mut Context) {
        let consumer = &context.history.consumers[ConsumerId(tag.parse().expect("a tag of ours"))];
        let exists = context.history.topology.queues[consumer.queue].exists.since(consumer.began);
        assert!(exists != Known::Yes, "{consumer:?} is cancelled for no reason");
        self.handle_cancelled(tag, context.history);
    }

    pub(super) fn handle_delivery(&mut self, deliver: BasicDeliver, incoming: &Incoming, context: &mut Context) {
        let tag = text(deliver.consumer_tag);
        if tag == REPLIES_TAG {
            self.count_tag(deliver.delivery_tag);
            return self.handle_reply(incoming, context);
        }
        let id = ConsumerId(tag.parse().expect("a tag of ours"));
        assert!(self.consumers.contains(&id), "{id:?} gets a delivery before consume-ok or after its cancel");
        self.receive(id, deliver.delivery_tag, deliver.redelivered, incoming, context);

        let History { deliveries, consumers, .. } = &*context.history;
        let unsettled = self.held.values().chain(self.uncommitted.values().map(|(id, _)| id));
        let counts = |&other: &ConsumerId| other == id || (self.shares_prefetch && !consumers[other].is_get);
        let is_within = self.held.len() + self.uncommitted.len() <= self.prefetch_max
            || unsettled.map(|&held| deliveries[held].consumer).filter(counts).count() <= self.prefetch_max;
        assert!(is_within, "{id:?} gets more than the prefetch of {self:?}");
    }

    pub(super) fn receive(
        &mut self,
        consumer: ConsumerId,
        tag: u64,
        is_flagged: bool,
        incoming: &Incoming,
        context: &mut Context,
    ) {
        self.count_tag(tag);
        let (history, properties) = (&mut *context.history, incoming.properties());
        let (message, requester) = Some(identify(incoming, history)).map(|it| (it.id, it.channel)).unwrap();
        let headers = properties.headers.unwrap_or_default();
        let (deaths, last_death) = read_deaths(headers, &history.topology);
        let offset = headers.get(OFFSET).and_then(Value::as_integer).map(|offset| offset as u64);
        let (Consumer { queue, no_ack, .. }, received) = (&history.consumers[consumer], history.last_tick());
        let settlement = if *no_ack {
            Some((Verdict::Ack, received))
        } else {
            self.recovery().map(|asked| (Verdict::Requeue, asked))
        };
        if settlement.is_none() {
            self.held.insert(tag, DeliveryId(history.deliveries.len()));
        }
        let item = Item { message, queue: *queue, deaths };
        tracing::debug!("{received} {:?} has {item:?}", self.id);
        history.deliveries.push(Delivery { item, consumer, received, is_flagged, last_death, offset, settlement });
        if let Some(token) = properties.reply_to.filter(|_| !self.is_closing) {
            self.publish(Address::Requester(requester), text(token), context);
        }
    }

    fn count_tag(&mut self, tag: u64) {
        self.last_delivery_tag += 1;
        assert!(tag == self.last_delivery_tag, "{self:?} gets delivery tag {tag}");
    }

    pub(super) fn settle_some(&mut self, context: &mut Context) {
        for _ in 0..context.random.usize(1..=context.mix.burst + 1) {
            let Context { random, mix, .. } = context;
            let Some(&tag) = (if random.bool() { self.held.keys().next() } else { random.choice(self.held.keys()) })
            else {
                return;
            };
            let verdict = match () {
                () if random.chance(mix.requeued) => Verdict::Requeue,
                () if random.chance(mix.rejected) => Verdict::Reject,
                () => Verdict::Ack,
            };
            self.settle(tag, random.chance(20), verdict, context);
        }
    }

    pub(super) fn settle(&mut self, delivery_tag: u64, multiple: bool, verdict: Verdict, context: &mut Context) {
        let (now, requeue) = (context.history.tick(), verdict == Verdict::Requeue);
        let method = match verdict {
            Verdict::Ack => Method::BasicAck(BasicAck { delivery_tag, multiple }),
            _ if multiple => Method::BasicNack(BasicNack { delivery_tag, multiple, requeue }),
            _ => Method::BasicReject(BasicReject { delivery_tag, requeue }),
        };
        tracing::debug!("{now} {:?} -> {method:?}", self.id);
        context.link.send(self.number, method);
        for (tag, id) in self.held.extract_if(if multiple { 0 } else { delivery_tag }..=delivery_tag, |_, _| true) {
            if self.mode == Mode::Transactions {
                self.uncommitted.insert(tag, (id, verdict));
            } else {
                context.history.deliveries[id].settlement = Some((verdict, now));
            }
        }
    }

    pub(super) fn recover(&mut self, context: &mut Context) {
        let now = self.ask(BasicRecover { requeue: true }, Request::Recover, context);
        for id in std::mem::take(&mut self.held).into_values() {
            context.history.deliveries[id].settlement = Some((Verdict::Requeue, now));
        }
    }

    /// A recover that is under way takes back what arrives before its answer.
    fn recovery(&self) -> Option<Tick> {
        self.pending.iter().find(|(request, _)| matches!(request, Request::Recover)).map(|&(_, asked)| asked)
    }
}

fn add_consumer(consumer: Consumer, history: &mut History) -> ConsumerId {
    let began = history.tick();
    history.consumers.push(Consumer { began, ..consumer });
    ConsumerId(history.consumers.len() - 1)
}

fn stream_arguments(Reading { start, only_group }: Reading) -> TableBuf {
    let start = match start {
        Start::Offset(0) => "first".into(),
        Start::Offset(offset) => Value::I64(offset as i64),
        Start::Last => "last".into(),
        Start::Next => "next".into(),
    };
    let group = only_group.map(|group| group.to_string());
    let filter = group.as_deref().map(|group| ("x-stream-filter", group.into()));
    [(OFFSET, start)].into_iter().chain(filter).collect()
}

/// The queues in a message's `x-death`, as bits, and the reason of the latest entry.
fn read_deaths(headers: Table, topology: &Topology) -> (u32, Option<DeathReason>) {
    let Some(Value::Array(entries)) = headers.get("x-death") else { return (0, None) };
    let reasons = [DeathReason::Rejected, DeathReason::Expired, DeathReason::MaxLength, DeathReason::DeliveryLimit];
    entries.iter().fold((0, None), |(deaths, latest), entry| {
        let Value::Table(entry) = entry else { panic!("x-death has {entry:?}") };
        let queue = topology.queues.iter().position(|it| entry.get("queue") == Some((*it.name).into()));
        let reason = reasons.into_iter().find(|it| entry.get("reason") == Some(it.name().into()));
        (deaths | 1 << queue.expect("a queue of ours"), latest.or(reason))
    })
}
