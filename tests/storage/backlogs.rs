//! A backlog takes disk rather than memory, and gives the disk back.

use shardmq::limits::{KIB, MIB};

use crate::files::segment_bytes;
use crate::support::process::status_field;
use crate::support::*;
use crate::traffic::{BODY_BYTES, Publisher, consume, drain, list};

const LITTLE_MEMORY: &[&str] = &["--memory-limit", "8MiB"];
const PER_MIB: usize = MIB / BODY_BYTES;

fn peak_memory_bytes(broker: &mut Broker) -> usize {
    let peak = status_field(format!("/proc/{}/status", broker.process().id()), "VmHWM");
    peak.strip_suffix(" kB").unwrap().parse::<usize>().unwrap() * KIB
}

/// The first part of the backlog fills every buffer, and the rest must take next to nothing.
fn assert_memory_is_bounded(broker: &mut Broker, persistent: bool, stalled_consumer: bool) {
    broker.restart_with(LITTLE_MEMORY);
    let queue = broker.channel().durable_queue("backlog", table! {});
    let stalled = stalled_consumer.then(|| {
        let mut raw = broker.raw();
        raw.consume(&queue, "stalled");
        raw
    });
    let mut publisher = Publisher::new(broker, persistent);
    publisher.send_all(&[&queue], 24 * PER_MIB);
    let before = peak_memory_bytes(broker);
    publisher.send_all(&[&queue], 104 * PER_MIB);
    drop(stalled);
    broker.channel().await_ready(&queue, publisher.sent as u32);
    assert!(drain(broker, &queue) == list(0..publisher.sent));
    let growth = peak_memory_bytes(broker).saturating_sub(before);
    assert!(growth < 48 * MIB, "memory has grown by {} MiB", growth / MIB);
    eventually(0, || segment_bytes(broker.data_dir()));
}

#[apply(on_shardmq)]
fn a_persistent_backlog_takes_no_memory(broker: &mut Broker) {
    assert_memory_is_bounded(broker, true, false);
}

#[apply(on_shardmq)]
fn a_transient_backlog_takes_no_memory(broker: &mut Broker) {
    assert_memory_is_bounded(broker, false, false);
}

#[apply(on_shardmq)]
fn a_consumer_that_stops_reading_takes_no_memory(broker: &mut Broker) {
    assert_memory_is_bounded(broker, false, true);
}

#[apply(on_shardmq)]
fn a_few_old_unacked_messages_pin_little_disk(broker: &mut Broker) {
    broker.restart_with(LITTLE_MEMORY);
    let queue = broker.channel().durable_queue("backlog", table! {});
    Publisher::new(broker, true).send_all(&[&queue], 16 * PER_MIB);
    assert!(segment_bytes(broker.data_dir()) > 12 * MIB);

    let (mut held, _connection) = consume(broker, &queue, |number| number % 40 != 0);
    held.retain(|number| number % 40 == 0);
    eventually(true, || segment_bytes(broker.data_dir()) < 3 * held.len() * BODY_BYTES);
    broker.restart();
    assert_eq!(drain(broker, &queue), held);
}

#[apply(on_shardmq)]
fn a_queue_that_never_drains_pins_only_its_own_share(broker: &mut Broker) {
    broker.restart_with(LITTLE_MEMORY);
    let channel = broker.channel();
    let queues: Vec<_> = (0..32).map(|number| channel.durable_queue(&format!("queue-{number}"), table! {})).collect();
    Publisher::new(broker, true).send_all(&queues, 16 * PER_MIB);
    // The shards that the queues move to share the segments.
    broker.restart();
    assert!(segment_bytes(broker.data_dir()) > 16 * MIB);

    queues[1..].iter().for_each(|queue| drop(drain(broker, queue)));
    eventually(true, || segment_bytes(broker.data_dir()) < 3 * MIB / 2);
    assert_eq!(drain(broker, &queues[0]), (0..16 * PER_MIB).step_by(32).collect::<Vec<_>>());
    eventually(0, || segment_bytes(broker.data_dir()));
}
