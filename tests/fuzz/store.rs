//! Logs, segments and the index, through `check`, recovery, and the consumers that come after it.
//!
//! Damage costs messages and nothing else: the broker starts, and delivers only what was published.
//! A folder that is forged, with the right checksums, may be refused too, or have other messages.

use std::sync::LazyLock;

use fastrand::Rng;
use shardmq::amqp::method::*;
use shardmq::amqp::{PERSISTENT, Properties, TableBuf, Value};
use shardmq::limits::{Budget, KIB};
use shardmq::store::{self, Index};

use crate::clients::{Incoming, Link, Network};
use crate::connection::{ROUND_TRIP_MS, START, assert_serves_and_stops, boot, converse, wait};
use crate::image::Image;
use crate::machine::{FakeDisk, Machine, Setup};
use crate::tables::QUEUES;
use crate::tape::Tape;

const MESSAGES: u8 = 80;
/// When what waits in the images is due.
const WAIT_MS: i32 = 5_000;

/// As a crash leaves a folder, and as a stop does.
static IMAGES: LazyLock<[Image; 2]> = LazyLock::new(|| {
    let (disk, prompt) = (FakeDisk::new(Rng::with_seed(0), None), Setup::prompt(2));
    let setup = Setup { budget: Budget { log_bytes: 16 * KIB, ..prompt.budget }, ..prompt };
    let mut machine = Machine::boot(&disk, setup, START, Rng::with_seed(0)).unwrap();
    let _link = fill(&mut machine);
    let crashed = Image::of(&disk);
    assert!(machine.stop().unwrap());
    [crashed, Image::of(&disk)].map(|image| {
        let found = drain(&mut boot(&image.clone().into_disk(), START, &mut Tape(&[])).unwrap());
        assert!(found.len() > usize::from(MESSAGES) / 2, "an image has only {} messages", found.len());
        image
    })
});

pub fn fuzz(input: &[u8]) {
    let tape = &mut Tape(input);
    let (mut image, is_forged) = (IMAGES[tape.below(IMAGES.len())].clone(), tape.flag());
    for _ in 0..=tape.below(3) {
        match tape.below(if is_forged { 5 } else { 1 }) {
            0 => image.damage(tape),
            1 | 2 => image.forge_entry(tape),
            _ => image.forge_record(tape),
        }
    }
    exercise(image, is_forged, tape);
}

fn exercise(image: Image, is_forged: bool, tape: &mut Tape) {
    let disk = image.into_disk();
    let report = Index::read(&disk).and_then(|index| store::check(&disk, index, |_| true, |_, _| {}));
    assert!(is_forged || report.is_ok());

    let mut machine = match boot(&disk, START, tape) {
        Ok(machine) => machine,
        Err(error) => return assert!(is_forged, "damage keeps the broker from starting: {error}"),
    };
    let bodies = drain(&mut machine);
    assert!(is_forged || bodies.iter().all(|found| *found == body(found[0])), "a message was altered");
    converse(&mut machine, tape);
    assert_serves_and_stops(&mut machine);
    boot(&disk, machine.now(), tape).expect("the broker can read what it wrote");
}

fn body(number: u8) -> Vec<u8> {
    vec![number; 50 + usize::from(number) * 5]
}

/// Leaves something of every kind on disk. Some messages are unacknowledged while the link lives.
fn fill(machine: &mut Machine) -> Link {
    let plain = TableBuf::default;
    let dying = || plain().with("x-dead-letter-exchange", "").with("x-dead-letter-routing-key", "d");
    let retrying = dying().with("x-delayed-retry-type", "all").with("x-delayed-retry-min", Value::I32(WAIT_MS));
    let arguments = [
        dying().with("x-max-priority", Value::I32(2)),
        retrying.with("x-queue-type", "quorum"),
        plain().with("x-queue-type", "stream"),
        plain().with("x-group-header", "h"),
    ];
    let mut link = Link::open(machine.connect().unwrap(), 1);
    let (exchange, kind, delayed) = ("x", "x-delayed-message", plain().with("x-delayed-type", "topic"));
    link.send(
        1,
        ExchangeDeclare { exchange, kind, durable: true, arguments: delayed.as_table(), ..Default::default() },
    );
    link.send(1, BasicQos { prefetch_count: 6, ..Default::default() });
    for (queue, arguments) in QUEUES.iter().zip(&arguments) {
        link.send(1, QueueDeclare { queue, durable: true, arguments: arguments.as_table(), ..Default::default() });
        link.send(1, QueueBind { queue, exchange, routing_key: queue, ..Default::default() });
        link.send(1, BasicConsume { queue, ..Default::default() });
    }
    let expiration = WAIT_MS.to_string();
    for number in 0..MESSAGES {
        let delay = Value::I32(if number % 7 == 0 { WAIT_MS } else { 0 });
        let headers = plain().with("h", Value::U8(number % 3)).with("x-delay", delay);
        let properties = Properties {
            headers: Some(headers.as_table()),
            delivery_mode: (number % 11 > 0).then_some(PERSISTENT),
            priority: Some(number % 3),
            expiration: (number % 5 == 0).then_some(expiration.as_bytes()),
            ..Default::default()
        };
        let (exchange, routing_key) = (exchange.as_bytes(), QUEUES[usize::from(number) % QUEUES.len()].as_bytes());
        link.publish(1, BasicPublish { exchange, routing_key, ..Default::default() }, &properties, &body(number));
        wait(machine, 10);
        for (delivery_tag, _) in deliveries(&mut link) {
            match delivery_tag % 5 {
                0 => link.send(1, BasicAck { delivery_tag, multiple: false }),
                1 | 2 => link.send(1, BasicReject { delivery_tag, requeue: delivery_tag % 5 == 1 }),
                _ => {}
            }
        }
    }
    wait(machine, 1_000);
    assert!(!link.wire.borrow().is_closed);
    link
}

fn deliveries(link: &mut Link) -> Vec<(u64, Incoming)> {
    let tagged = |incoming: Incoming| match incoming.method() {
        Method::BasicDeliver(deliver) => Some((deliver.delivery_tag, incoming)),
        _ => None,
    };
    std::iter::from_fn(|| link.receive()).filter_map(tagged).collect()
}

/// Consumes every queue, until after all that waits is due. Returns the bodies.
fn drain(machine: &mut Machine) -> Vec<Vec<u8>> {
    let mut link = Link::open(machine.connect().expect("the broker takes a connection"), QUEUES.len() as u16);
    for (channel, queue) in (1..).zip(QUEUES) {
        let arguments: TableBuf = (*queue == "c").then_some(("x-stream-offset", "first".into())).into_iter().collect();
        link.send(channel, BasicQos { prefetch_count: MESSAGES.into(), ..Default::default() });
        link.send(channel, BasicConsume { queue, arguments: arguments.as_table(), ..Default::default() });
    }
    let mut bodies = Vec::new();
    while machine.now() < START + 2 * WAIT_MS as u64 {
        wait(machine, ROUND_TRIP_MS);
        for (delivery_tag, incoming) in deliveries(&mut link) {
            incoming.properties();
            link.send(incoming.channel, BasicAck { delivery_tag, multiple: false });
            bodies.push(incoming.body);
        }
    }
    bodies
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unsound_entry_is_damage() {
        const MESSAGE: u8 = 1;
        const COMMIT: u8 = 4;
        // A record's three lengths, its time and the length of its exchange; the end of the previous commit.
        for (kind, offset) in [32, 33, 36, 40, 48, 51].map(|offset| (MESSAGE, offset)).into_iter().chain([(COMMIT, 24)])
        {
            let mut image = IMAGES[0].clone();
            image.forge_entries(kind, offset);
            exercise(image, false, &mut Tape(&[]));
        }
    }

    #[test]
    fn an_unsound_record_of_the_index_stops_the_start() {
        const QUEUE: u8 = 2;
        const SEGMENT: u8 = 3;
        // A lane's cursor and end; an extent's file, offset, range and tally.
        let fields =
            [1, 2].map(|place| (QUEUE, place)).into_iter().chain([4, 5, 7, 8, 9, 10].map(|place| (SEGMENT, place)));
        for (kind, place) in fields {
            let mut image = IMAGES[1].clone();
            image.forge_records(kind, place, u64::MAX);
            let refusal = boot(&image.into_disk(), START, &mut Tape(&[])).err().expect("the start is refused");
            assert!(refusal.to_string().contains("a record of the index is damaged"), "{refusal}");
        }
    }
}
