//! Dead letters, delays, retries, expiry, groups and streams on a clock that the test moves, to the millisecond.

mod dead_letters;
mod delays;
mod expiry;
mod groups;
mod retries;
mod streams;

use fastrand::Rng;
use shardmq::amqp::method::*;
use shardmq::amqp::{PERSISTENT, Properties, TableBuf, Value};
use shardmq::limits::KIB;
use shardmq::model::{Millis, ShardId};

use crate::clients::{Incoming, Link, Network};
use crate::machine::{FakeDisk, Machine, Setup};

const START: Millis = 1_700_000_000_000;
const HOUR: Millis = 3_600_000;
/// Enough for pages, spills and picks.
const MANY: u64 = 6_000;

/// None, a restart and a crash, each of which ends at the given time.
const INTERRUPTIONS: [fn(Bench, Millis) -> Bench; 3] =
    [|bench, _| bench, |bench, now| bench.restart(now), |bench, now| bench.lose_power(now)];

fn disk() -> FakeDisk {
    FakeDisk::new(Rng::with_seed(1), None)
}

fn table<'a>(entries: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> TableBuf {
    entries.into_iter().collect()
}

fn ms(count: u64) -> Value<'static> {
    Value::I64(count as i64)
}

/// A broker that is never late, with little memory, and one client.
struct Bench<'a> {
    disk: &'a FakeDisk,
    machine: Machine<'a>,
    link: Link,
    delivered: Vec<Delivery>,
}

struct Delivery {
    at: Millis,
    tag: u64,
    number: u64,
    message: Incoming,
}

impl Delivery {
    fn header(&self, name: &str) -> Option<i64> {
        self.message.properties().headers?.get(name)?.as_integer()
    }
}

impl<'a> Bench<'a> {
    fn start(disk: &'a FakeDisk, shards: usize, now: Millis) -> Self {
        let mut setup = Setup::prompt(shards);
        (setup.budget.spill_bytes, setup.budget.log_bytes) = (128 * KIB, 128 * KIB);
        setup.budget.unacked = 1 << 20;
        let mut machine = Machine::boot(disk, setup, now, Rng::with_seed(1)).unwrap();
        let link = Link::open(machine.connect().unwrap(), 1);
        let mut bench = Self { disk, machine, link, delivered: Vec::new() };
        bench.call(BasicQos::default());
        bench
    }

    /// The wall clock is at `now` when the broker is back, on another number of shards.
    fn lose_power(self, now: Millis) -> Self {
        self.disk.lose_power();
        Self::start(self.disk, 3, now)
    }

    fn restart(mut self, now: Millis) -> Self {
        self.link.wire.borrow_mut().is_hung_up = true;
        assert!(self.machine.stop().unwrap());
        Self::start(self.disk, 2, now)
    }

    fn now(&self) -> Millis {
        self.machine.now()
    }

    /// Lets the broker do all that it can without time passing. Returns its last reply.
    fn settle(&mut self) -> Option<Incoming> {
        let mut reply = None;
        loop {
            self.machine.run_until(self.now()).unwrap();
            let received: Vec<_> = std::iter::from_fn(|| self.link.receive()).collect();
            if received.is_empty() {
                return reply;
            }
            for message in received {
                let Method::BasicDeliver(BasicDeliver { delivery_tag: tag, .. }) = message.method() else {
                    assert!(!matches!(message.method(), Method::ChannelClose(_)), "{:?}", message.method());
                    reply = Some(message);
                    continue;
                };
                let number = u64::from_le_bytes(*message.body.first_chunk().unwrap());
                self.delivered.push(Delivery { at: self.now(), tag, number, message });
            }
        }
    }

    fn call(&mut self, method: impl Encode) -> Incoming {
        self.send(method).expect("a reply")
    }

    fn send(&mut self, method: impl Encode) -> Option<Incoming> {
        self.link.send(1, method);
        self.settle()
    }

    /// Nothing may be delivered on the way.
    fn skip_to(&mut self, time: Millis) {
        self.machine.run_until(time).unwrap();
        self.settle();
        assert_eq!(self.take().first().map(|early| early.number), None, "delivered by {time}");
    }

    /// What is delivered up to and at `time`.
    fn step_to(&mut self, time: Millis) -> Vec<Delivery> {
        while self.now() < time {
            self.machine.run_until(self.now() + 1).unwrap();
            self.settle();
        }
        self.take()
    }

    fn take(&mut self) -> Vec<Delivery> {
        std::mem::take(&mut self.delivered)
    }

    fn declare(&mut self, queue: &str, arguments: &TableBuf) {
        self.call(QueueDeclare { queue, durable: true, arguments: arguments.as_table(), ..Default::default() });
    }

    fn ready(&mut self, queue: &str) -> u64 {
        let reply = self.call(QueueDeclare { queue, passive: true, ..Default::default() });
        let Method::QueueDeclareOk(QueueDeclareOk { message_count, .. }) = reply.method() else { unreachable!() };
        message_count.into()
    }

    fn consume(&mut self, queue: &str, arguments: &TableBuf) {
        self.call(BasicConsume { queue, arguments: arguments.as_table(), ..Default::default() });
    }

    /// It is sent when the broker next runs. Bodies differ in size, so that a pick has to search.
    fn publish(&self, (exchange, key): (&str, &str), number: u64, properties: Properties) {
        let publish = BasicPublish { exchange: exchange.as_bytes(), routing_key: key.as_bytes(), ..Default::default() };
        let body = number.to_le_bytes().repeat(1 + (number * number % 31) as usize);
        self.link.publish(1, publish, &Properties { delivery_mode: Some(PERSISTENT), ..properties }, &body);
    }

    fn publish_with(&self, route: (&str, &str), number: u64, header: (&str, Value)) {
        let headers = table([header]);
        self.publish(route, number, Properties { headers: Some(headers.as_table()), ..Default::default() });
    }

    fn ack_all(&mut self) {
        self.send(BasicAck { delivery_tag: 0, multiple: true });
    }

    fn requeue(&self, delivery: &Delivery) {
        self.link.send(1, BasicReject { delivery_tag: delivery.tag, requeue: true });
    }

    fn memory_bytes(&mut self) -> u64 {
        self.machine.shard(ShardId(0)).report().memory_bytes
    }

    #[track_caller]
    fn assert_nothing_is_left(&mut self) {
        self.ack_all();
        self.skip_to(self.now() + 10_000);
        assert_eq!((self.disk.segments(), self.memory_bytes()), (vec![], 0));
    }
}

fn numbers(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|delivery| delivery.number).collect()
}

fn times(deliveries: &[Delivery]) -> Vec<(Millis, u64)> {
    deliveries.iter().map(|delivery| (delivery.at, delivery.number)).collect()
}

/// For each of `MANY` messages, how long it waits beyond an hour. Many wait equally long.
fn scattered() -> Vec<Millis> {
    let mut random = Rng::with_seed(2);
    (0..MANY).map(|_| HOUR + random.u64(..3_000)).collect()
}

/// When the messages that were given these waits at `since` come due, in order.
fn due_times(since: Millis, waits: &[Millis]) -> Vec<(Millis, u64)> {
    let mut due: Vec<_> = waits.iter().map(|wait| since + wait + 1).zip(0..).collect();
    due.sort_unstable();
    due
}
