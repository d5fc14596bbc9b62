//! One user of the broker, who does random things to an exchange and some queues of its own.
//!
//! It publishes and manages on one channel, so that it knows the order of these. On another
//! connection each queue has a channel for its consumer.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use shardmq::amqp::method::*;
use shardmq::amqp::{PERSISTENT, Properties};
use shardmq::model::Millis;

use super::history::{Kind, Known, MessageId, QueueHistory};
use super::link::{Incoming, Link};
use super::{Down, Network};

const UNCONFIRMED_MAX: usize = 100;

/// What the publishing channel waits for.
#[derive(Clone, Copy, Debug)]
enum Request {
    Exchange,
    Graveyard,
    Declare(usize),
    Bind(usize, Known),
    Purge(usize),
    Delete(usize),
    Commit,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Subscription {
    #[default]
    Off,
    Changing,
    On,
}

#[derive(Default)]
struct Consumer {
    subscription: Subscription,
    /// By delivery tag.
    held: BTreeMap<u64, MessageId>,
    /// Requeued since the last cancel, so a purge may overtake them.
    returning: Vec<MessageId>,
}

pub struct Tenant {
    pub exchange: String,
    /// The queue that dead letters go to.
    pub graveyard: String,
    pub has_exchange: bool,
    pub has_graveyard: bool,
    pub queues: Vec<QueueHistory>,
    /// All that was ever rejected, and so may be in the graveyard.
    pub rejected: BTreeSet<MessageId>,
    last_id: MessageId,
}

/// A tenant's connections, and what it has under way on them.
pub struct Session {
    publisher: Link,
    transactional: bool,
    persistent_percent: u8,
    request: Option<Request>,
    last_tag: u64,
    /// By tag, each with the queues that it has surely reached.
    unconfirmed: BTreeMap<u64, (MessageId, Vec<usize>)>,
    subscriber: Link,
    consumers: Vec<Consumer>,
    /// Each was asked after all acks on its channel.
    unanswered_pings: usize,
}

impl Tenant {
    pub fn new(name: &str, random: &mut Rng) -> Self {
        let kinds = [Kind::Classic, Kind::Classic, Kind::Priority, Kind::Quorum, Kind::DeadLettering, Kind::Transient];
        let queues = (0..random.usize(1..5)).map(|number| {
            let kind = random.choice(kinds).unwrap();
            QueueHistory::new(format!("{name}-{number}-{kind:?}"), kind)
        });
        Self {
            exchange: name.to_owned(),
            graveyard: format!("{name}-graveyard"),
            has_exchange: false,
            has_graveyard: false,
            queues: queues.collect(),
            rejected: BTreeSet::new(),
            last_id: MessageId(0),
        }
    }
}

impl Session {
    pub fn open(tenant: &Tenant, network: &mut impl Network, random: &mut Rng) -> Result<Self, Down> {
        let (publisher, transactional) = (Link::open(network.connect()?, 1), random.u8(..5) == 0);
        if transactional {
            publisher.send(1, TxSelect {})
        } else {
            publisher.send(1, ConfirmSelect::default())
        }
        Ok(Self {
            publisher,
            transactional,
            persistent_percent: random.choice([100, 100, 90, 50, 10]).unwrap(),
            request: None,
            last_tag: 0,
            unconfirmed: BTreeMap::new(),
            subscriber: Link::open(network.connect()?, tenant.queues.len() as u16),
            consumers: tenant.queues.iter().map(|_| Consumer::default()).collect(),
            unanswered_pings: 0,
        })
    }

    pub fn act(&mut self, tenant: &mut Tenant, now: Millis, random: &mut Rng) {
        let queue = random.usize(..tenant.queues.len());
        if self.request.is_none() {
            self.request = self.manage(tenant, queue, random);
        }
        if self.request.is_none() && self.unconfirmed.len() < UNCONFIRMED_MAX && random.u8(..3) == 0 {
            (0..random.usize(1..8)).for_each(|_| self.publish(tenant, queue, random));
        }
        let being_emptied = matches!(self.request, Some(Request::Purge(at) | Request::Delete(at)) if at == queue);
        if tenant.queues[queue].exists == Known::Yes && !being_emptied {
            self.consume(tenant, queue, now, random);
        }
    }

    /// Takes in what has arrived. Fails with the reason if the broker has closed something.
    pub fn react(&mut self, tenant: &mut Tenant) -> Result<(), String> {
        while let Some(incoming) = self.publisher.receive() {
            self.handle_reply(tenant, &incoming)?;
        }
        while let Some(incoming) = self.subscriber.receive() {
            let queue = usize::from(incoming.channel).wrapping_sub(1);
            match incoming.method() {
                Method::BasicDeliver(BasicDeliver { delivery_tag, redelivered, .. }) => {
                    let id = MessageId::of(&incoming.body);
                    tenant.queues[queue].delivered(id, redelivered);
                    self.consumers[queue].held.insert(delivery_tag, id);
                }
                Method::BasicConsumeOk(_) => self.consumers[queue].subscription = Subscription::On,
                Method::BasicCancelOk(_) => self.consumers[queue].subscription = Subscription::Off,
                Method::BasicQosOk(_) => {}
                Method::ExchangeDeclareOk(_) => self.unanswered_pings -= 1,
                other => return Err(describe(other)),
            }
        }
        Ok(())
    }

    /// Asks the broker to show that it has read all acks.
    pub fn ping(&mut self) {
        for channel in 1..=self.consumers.len() as u16 {
            self.subscriber
                .send(channel, ExchangeDeclare { exchange: "amq.direct", passive: true, ..Default::default() });
            self.unanswered_pings += 1;
        }
    }

    pub fn awaits_ping(&self) -> bool {
        self.unanswered_pings > 0
    }

    pub fn hang_up(self, tenant: &mut Tenant) {
        [&self.publisher, &self.subscriber].iter().for_each(|link| link.wire.borrow_mut().to_broker.clear());
        let subscribed = tenant.queues.iter_mut().zip(self.consumers);
        subscribed.filter(|(_, it)| it.subscription != Subscription::Off).for_each(|(it, _)| it.doubt_deliveries());
    }

    fn manage(&mut self, tenant: &mut Tenant, at: usize, random: &mut Rng) -> Option<Request> {
        let (link, history, exchange) = (&self.publisher, &mut tenant.queues[at], &*tenant.exchange);
        let (queue, roll) = (&*history.name.clone(), random.u16(..1000));
        let idle = self.consumers[at].subscription == Subscription::Off;
        if !tenant.has_exchange {
            link.send(1, ExchangeDeclare { exchange, kind: "fanout", durable: true, ..Default::default() });
            Some(Request::Exchange)
        } else if !tenant.has_graveyard {
            link.send(1, QueueDeclare { queue: &tenant.graveyard, durable: true, ..Default::default() });
            Some(Request::Graveyard)
        } else if self.transactional && !self.unconfirmed.is_empty() {
            (roll < 300).then(|| link.send(1, TxCommit {})).map(|()| Request::Commit)
        } else if history.exists != Known::Yes {
            let (durable, arguments) = (history.kind != Kind::Transient, history.arguments(&tenant.graveyard));
            link.send(1, QueueDeclare { queue, durable, arguments: arguments.as_table(), ..Default::default() });
            history.exists = Known::InDoubt;
            Some(Request::Declare(at))
        } else if roll < 20 {
            history.bound = Known::InDoubt;
            if roll < 14 {
                link.send(1, QueueBind { queue, exchange, ..Default::default() });
            } else {
                link.send(1, QueueUnbind { queue, exchange, ..Default::default() });
            }
            Some(Request::Bind(at, if roll < 14 { Known::Yes } else { Known::No }))
        } else if roll < 26 && idle && self.unconfirmed.is_empty() {
            link.send(1, QueuePurge { queue, ..Default::default() });
            history.may_be_emptied(&self.held(at));
            Some(Request::Purge(at))
        } else if roll > 996 && idle {
            link.send(1, QueueDelete { queue, ..Default::default() });
            self.unconfirmed.values_mut().for_each(|(_, queues)| queues.retain(|&queue| queue != at));
            history.may_be_emptied(&BTreeSet::new());
            (history.exists, history.bound) = (Known::InDoubt, Known::InDoubt);
            Some(Request::Delete(at))
        } else {
            None
        }
    }

    fn publish(&mut self, tenant: &mut Tenant, at: usize, random: &mut Rng) {
        let id = tenant.last_id.next(random.u8(..100) < self.persistent_percent, random);
        let exchange = if random.u8(..4) == 0 { tenant.exchange.as_bytes() } else { b"" };
        let publish = BasicPublish { exchange, routing_key: tenant.queues[at].name.as_bytes(), ..Default::default() };
        let delivery_mode = id.is_persistent().then_some(PERSISTENT);
        let properties = Properties { delivery_mode, priority: Some(id.priority()), ..Default::default() };
        self.publisher.publish(1, publish, &properties, &id.body());

        let mut reached = Vec::new();
        for (number, queue) in tenant.queues.iter_mut().enumerate() {
            let reaches = match exchange {
                [] if number == at => queue.exists,
                [] => Known::No,
                _ => queue.bound,
            };
            if reaches != Known::No {
                queue.published(id);
            }
            reached.extend((reaches == Known::Yes).then_some(number));
        }
        (tenant.last_id, self.last_tag) = (id, self.last_tag + 1);
        self.unconfirmed.insert(self.last_tag, (id, reached));
    }

    fn consume(&mut self, tenant: &mut Tenant, at: usize, now: Millis, random: &mut Rng) {
        let (link, channel) = (&self.subscriber, at as u16 + 1);
        let (consumer, history) = (&mut self.consumers[at], &mut tenant.queues[at]);
        match (consumer.subscription, random.u8(..100)) {
            (Subscription::Off, 0..2) => {
                link.send(
                    channel,
                    BasicQos { prefetch_count: random.choice([3, 30, 0]).unwrap(), ..Default::default() },
                );
                link.send(channel, BasicConsume { queue: &history.name, consumer_tag: "c", ..Default::default() });
                consumer.subscription = Subscription::Changing;
            }
            (Subscription::On, 0..2) => {
                link.send(channel, BasicCancel { consumer_tag: "c", no_wait: false });
                consumer.returning.clear();
                consumer.subscription = Subscription::Changing;
            }
            _ => {}
        }
        for _ in 0..random.usize(..4) {
            let Some(&delivery_tag) = random.choice(consumer.held.keys()) else { break };
            let roll = random.u8(..100);
            let (multiple, requeue, reject) = (roll < 10, roll >= 90, roll >= 75);
            if reject {
                link.send(channel, BasicReject { delivery_tag, requeue });
            } else {
                link.send(channel, BasicAck { delivery_tag, multiple });
            }
            let dies = reject && history.kind == Kind::DeadLettering;
            let tags = if multiple { 0 } else { delivery_tag }..=delivery_tag;
            for (_, id) in consumer.held.extract_if(tags, |_, _| true) {
                if requeue {
                    consumer.returning.push(id);
                } else {
                    history.settled(id, dies, now);
                    tenant.rejected.extend(dies.then_some(id));
                }
            }
        }
    }

    fn handle_reply(&mut self, tenant: &mut Tenant, incoming: &Incoming) -> Result<(), String> {
        let tags = |tag: u64, multiple: bool| if multiple { 0 } else { tag }..=tag;
        let confirmed = match incoming.method() {
            Method::BasicAck(BasicAck { delivery_tag, multiple }) => tags(delivery_tag, multiple),
            Method::BasicNack(BasicNack { delivery_tag, multiple, .. }) => {
                self.unconfirmed.extract_if(tags(delivery_tag, multiple), |_, _| true).for_each(drop);
                return Ok(());
            }
            Method::TxSelectOk(_) | Method::ConfirmSelectOk(_) => return Ok(()),
            close @ (Method::ChannelClose(_) | Method::ConnectionClose(_)) => return Err(describe(close)),
            _ => match self.request.take().expect("a reply has its request") {
                Request::Commit => 0..=self.last_tag,
                request => {
                    self.handle_done(tenant, request);
                    return Ok(());
                }
            },
        };
        for (_, (id, queues)) in self.unconfirmed.extract_if(confirmed, |_, _| true) {
            queues.into_iter().for_each(|queue| tenant.queues[queue].confirmed(id));
        }
        Ok(())
    }

    fn handle_done(&mut self, tenant: &mut Tenant, request: Request) {
        match request {
            Request::Exchange => tenant.has_exchange = true,
            Request::Graveyard => tenant.has_graveyard = true,
            Request::Declare(at) => tenant.queues[at].exists = Known::Yes,
            Request::Bind(at, bound) => tenant.queues[at].bound = bound,
            Request::Purge(at) => {
                let mut spared = self.held(at);
                spared.extend(&self.consumers[at].returning);
                tenant.queues[at].purged(&spared);
            }
            Request::Delete(at) => tenant.queues[at].deleted(),
            Request::Commit => {}
        }
    }

    fn held(&self, queue: usize) -> BTreeSet<MessageId> {
        self.consumers[queue].held.values().copied().collect()
    }
}

pub fn describe(method: Method) -> String {
    match method {
        Method::ChannelClose(ChannelClose { reply_text, .. })
        | Method::ConnectionClose(ConnectionClose { reply_text, .. }) => String::from_utf8_lossy(reply_text).into(),
        other => format!("{other:?}"),
    }
}
