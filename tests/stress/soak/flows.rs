//! The steady traffic: one publisher for each feature, and a consumer for each queue that its messages reach.
//!
//! A body follows from its message's number. Every message is confirmed, and arrives once and
//! whole in each of its queues; in order, unless the feature is there to change the order.

use std::collections::BTreeSet;
use std::ops::Range;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use shardmq::amqp::method::*;
use shardmq::amqp::{Properties, TableBuf, Value};
use shardmq::limits::KIB;

use crate::client::{Client, dying_into, no_arguments, persistent, through, with_header};
use crate::subject::Subject;
use crate::support::raw::{NO_PROPERTIES, message_frames};

const BURSTS: usize = 6;
const BURST_MAX: u64 = 16;
const DELAYED_EXCHANGE: &str = "later";

struct Feature {
    /// The routing key, and the name of the queue that is declared with `arguments` and bound with it.
    name: &'static str,
    exchange: &'static str,
    arguments: fn() -> TableBuf,
    properties: fn(u64) -> Vec<u8>,
    body_bytes_max: usize,
    /// Where the messages arrive, if not just in that queue.
    sinks: &'static [&'static str],
    /// Messages that are always waiting.
    backlog: u64,
    is_ordered: bool,
    /// Whether the consumer requeues each message once.
    is_requeued: bool,
    is_transacted: bool,
}

const PLAIN: Feature = Feature {
    name: "persistent",
    exchange: "amq.direct",
    arguments: no_arguments,
    properties: |_| persistent(Properties::default()),
    body_bytes_max: 2 * KIB,
    sinks: &[],
    backlog: 0,
    is_ordered: true,
    is_requeued: false,
    is_transacted: false,
};

const FEATURES: &[Feature] = &[
    PLAIN,
    Feature { name: "transient", properties: |_| NO_PROPERTIES.into(), ..PLAIN },
    Feature { name: "large", body_bytes_max: 80 * KIB, ..PLAIN },
    Feature { name: "backlog", body_bytes_max: 16 * KIB, backlog: 1500, ..PLAIN },
    Feature { name: "transacted", is_transacted: true, ..PLAIN },
    Feature { name: "fanned", exchange: "amq.fanout", sinks: &["fanned", "fanned-1", "fanned-2"], ..PLAIN },
    Feature { name: "a.topic", exchange: "amq.topic", ..PLAIN },
    Feature {
        name: "quorum",
        arguments: || no_arguments().with("x-queue-type", Value::String(b"quorum")),
        is_ordered: false,
        is_requeued: true,
        ..PLAIN
    },
    Feature {
        name: "priorities",
        arguments: || no_arguments().with("x-max-priority", Value::I32(3)),
        properties: |number| persistent(Properties { priority: Some((number % 4) as u8), ..Default::default() }),
        is_ordered: false,
        ..PLAIN
    },
    Feature {
        name: "expiring",
        arguments: || dying_into("expired").with("x-message-ttl", Value::I32(30)),
        sinks: &["expired"],
        ..PLAIN
    },
    Feature {
        name: "lapsing",
        arguments: || dying_into("lapsed"),
        properties: |number| {
            let expiration = (number * 37 % 90).to_string();
            persistent(Properties { expiration: Some(expiration.as_bytes()), ..Default::default() })
        },
        sinks: &["lapsed"],
        is_ordered: false,
        ..PLAIN
    },
    Feature {
        name: "delayed",
        exchange: DELAYED_EXCHANGE,
        properties: |number| with_header("x-delay", Value::I32((number * 37 % 90) as i32)),
        is_ordered: false,
        ..PLAIN
    },
    Feature {
        name: "retried",
        arguments: || {
            no_arguments()
                .with("x-delayed-retry-type", Value::String(b"all"))
                .with("x-delayed-retry-min", Value::I32(30))
        },
        is_ordered: false,
        is_requeued: true,
        ..PLAIN
    },
    Feature {
        name: "grouped",
        arguments: || no_arguments().with("x-group-header", Value::String(b"group")),
        properties: |number| with_header("group", Value::I64(number as i64 / 3)),
        ..PLAIN
    },
    Feature {
        name: "stream",
        arguments: || {
            no_arguments()
                .with("x-queue-type", Value::String(b"stream"))
                .with("x-max-length-bytes", Value::I32(1 << 20))
        },
        ..PLAIN
    },
];

impl Feature {
    fn body(&self, number: u64) -> Vec<u8> {
        let words = Rng::with_seed(number).usize(1..=self.body_bytes_max / 8);
        number.to_be_bytes().repeat(words)
    }

    fn sinks(&self) -> &[&'static str] {
        if self.sinks.is_empty() { std::slice::from_ref(&self.name) } else { self.sinks }
    }
}

pub struct Flow {
    feature: &'static Feature,
    random: Rng,
    publisher: Client,
    /// The first number that this publisher's connection has sent, and the next.
    first: u64,
    next: u64,
    consumers: Vec<Client>,
}

pub fn all(subject: &Subject, random: &mut Rng) -> Vec<Flow> {
    subject.client().declare_delayed_exchange(DELAYED_EXCHANGE);
    FEATURES.iter().map(|feature| Flow::new(subject, feature, random.fork())).collect()
}

impl Flow {
    fn new(subject: &Subject, feature: &'static Feature, random: Rng) -> Self {
        let (&Feature { name, exchange, .. }, mut publisher) = (feature, publisher(subject, feature));
        publisher.declare(name, &(feature.arguments)());
        for sink in feature.sinks.iter().filter(|&&sink| sink != name) {
            publisher.declare(sink, &no_arguments());
        }
        for &queue in if feature.sinks.contains(&name) { feature.sinks } else { std::slice::from_ref(&name) } {
            publisher.call(1, QueueBind { queue, exchange, routing_key: name, ..Default::default() }, QueueBindOk {});
        }
        let mut flow = Self { feature, random, publisher, first: 0, next: 0, consumers: Vec::new() };
        flow.publish(feature.backlog);
        flow
    }

    /// Returns how many deliveries it has checked.
    pub fn round(&mut self, subject: &Subject) -> u64 {
        let feature = self.feature;
        if self.random.u8(..8) == 0 {
            (self.publisher, self.first) = (publisher(subject, feature), self.next);
        }
        if self.consumers.is_empty() || self.random.u8(..8) == 0 {
            for mut consumer in self.consumers.drain(..) {
                consumer.send(0, ConnectionClose::default());
                consumer.skip_to(ConnectionCloseOk::ID).unwrap();
            }
            self.consumers = feature.sinks().iter().map(|queue| self.subscribe(subject, queue)).collect();
        }
        let began_at = self.next;
        for _ in 0..BURSTS {
            let count = self.random.u64(1..=BURST_MAX);
            self.publish(count);
            let due = self.next - feature.backlog - count..self.next - feature.backlog;
            self.consumers.iter_mut().for_each(|consumer| take(consumer, feature, due.clone()));
            thread::sleep(Duration::from_millis(self.random.u64(..40)));
        }
        (self.next - began_at) * self.consumers.len() as u64
    }

    fn subscribe(&self, subject: &Subject, queue: &str) -> Client {
        let mut consumer = subject.client();
        consumer.prefetch(BURST_MAX as u16 / 2);
        consumer.consume(queue, "soak");
        consumer
    }

    /// Returns when the broker has vouched for them all.
    fn publish(&mut self, count: u64) {
        let Self { feature, publisher, .. } = self;
        let (publish, numbers) = (through(feature.exchange, feature.name), self.next..self.next + count);
        for number in numbers.clone() {
            publisher.write(&message_frames(1, publish, &(feature.properties)(number), &feature.body(number)));
        }
        self.next = numbers.end;
        if feature.is_transacted {
            return publisher.call(1, TxCommit {}, TxCommitOk {});
        }
        let mut unconfirmed: BTreeSet<u64> = numbers.map(|number| number - self.first + 1).collect();
        while !unconfirmed.is_empty() {
            let received = publisher.receive(1, BasicAck::ID);
            let BasicAck { delivery_tag, multiple } = BasicAck::decode(&received.payload).unwrap();
            assert!(unconfirmed.remove(&delivery_tag), "{}: a second confirm", feature.name);
            unconfirmed.retain(|&tag| !multiple || tag > delivery_tag);
        }
    }
}

fn publisher(subject: &Subject, feature: &Feature) -> Client {
    let mut client = subject.client();
    match feature.is_transacted {
        true => client.call(1, TxSelect {}, TxSelectOk {}),
        false => client.call(1, ConfirmSelect::default(), ConfirmSelectOk {}),
    }
    client
}

fn take(consumer: &mut Client, feature: &Feature, due: Range<u64>) {
    let (mut missing, mut requeued): (BTreeSet<u64>, _) = (due.collect(), BTreeSet::new());
    while let Some(&first) = missing.first() {
        let (delivery_tag, body) = consumer.delivery();
        let (name, number) = (feature.name, u64::from_be_bytes(*body.first_chunk().unwrap()));
        assert!(body == feature.body(number), "{name}: message {number} is damaged");
        assert!(number == first || !feature.is_ordered, "{name}: message {number} in the place of {first}");
        if feature.is_requeued && requeued.insert(number) {
            consumer.send(1, BasicReject { delivery_tag, requeue: true });
        } else {
            assert!(missing.remove(&number), "{name}: message {number} has come twice");
            consumer.ack(delivery_tag);
        }
    }
}
