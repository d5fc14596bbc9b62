//! Messages and queues that outlive their time.
//!
//! A test that needs time to have passed waits for a message to expire: see [`let_pass`].

use std::time::{Duration, Instant};

use lapin::BasicProperties;

use crate::dead_letters::with_grave;
use crate::support::*;

fn expiring(milliseconds: u64) -> BasicProperties {
    properties().with_expiration(milliseconds.to_string().into())
}

/// Returns when the broker's own clock has moved on by this much.
fn let_pass(channel: &Channel, milliseconds: u64) {
    let queue = channel.queue("clock");
    channel.send_with(&queue, "tick", expiring(milliseconds));
    channel.await_ready(&queue, 0);
}

#[apply(on_any_broker)]
fn the_lower_of_the_two_ttls_applies_and_not_early(broker: &Broker) {
    let channel = broker.channel();
    for (label, args, properties) in [
        ("queue", table! { "x-message-ttl" => 100 }, properties()),
        ("message", table! {}, expiring(100)),
        ("queue-lower", table! { "x-message-ttl" => 100 }, expiring(600_000)),
        ("message-lower", table! { "x-message-ttl" => 600_000 }, expiring(100)),
    ] {
        let (queue, grave) = with_grave(&channel, label, args);
        let mut mourner = channel.consume(&grave);
        let sent = Instant::now();
        channel.send_with(&queue, label, properties);
        mourner.receive().assert_died_of("expired");
        // The broker may read its clock once for a whole batch of work.
        assert!(sent.elapsed() >= Duration::from_millis(80), "{label} expired after {:?}", sent.elapsed());
        assert_eq!(channel.ready(&queue), 0);
    }
}

#[apply(on_any_broker)]
fn ttls_need_64_bits(broker: &Broker) {
    let channel = broker.channel();
    for ttl in [(1 << 32) + 1, 315_360_000_000_i64] {
        let queue = channel.queue_with(&ttl.to_string(), table! { "x-message-ttl" => ttl, "x-expires" => ttl });
        channel.send_with(&queue, "lasting", expiring(ttl as u64));
        let_pass(&channel, 30);
        assert_eq!(channel.drain(&queue), ["lasting"]);
    }
}

#[apply(on_any_broker)]
fn an_expiration_must_be_a_whole_number_in_range(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    for (expiration, reason) in [
        ("", "no_integer"),
        ("soon", "no_integer"),
        ("-1", "{value_negative,-1}"),
        ("1.5", "{leftover_string,\".5\"}"),
        ("315360000001", "{value_too_large,315360000001}"),
    ] {
        channel.refuses(406, format!("invalid expiration '{expiration}': {reason}"), |channel| {
            channel.send_with(&queue, "message", properties().with_expiration(expiration.into()));
        });
    }
}

#[apply(on_shardmq)]
fn a_message_expires_wherever_it_is(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    channel.send(&queue, ["first"]);
    channel.send_with(&queue, "stale", expiring(10));
    channel.send(&queue, ["last"]);
    channel.await_ready(&queue, 2);
    assert_eq!(channel.drain(&queue), ["first", "last"]);
}

#[apply(on_any_broker)]
fn a_held_message_does_not_expire_but_keeps_its_deadline(broker: &Broker) {
    let channel = broker.channel();
    let (queue, grave) = with_grave(&channel, "queue", table! { "x-message-ttl" => 200 });
    let mut consumer = channel.consume(&queue);
    channel.send(&queue, ["held"]);
    let held = consumer.receive();
    let_pass(&channel, 250);
    assert_eq!(channel.ready(&grave), 0);

    // With a fresh deadline it would go straight back to the consumer.
    channel.requeue(held.tag);
    channel.await_message(&grave).assert_died_of("expired");
    assert!(consumer.cancel().is_empty());
}

#[apply(on_any_broker)]
fn a_ttl_of_zero_reaches_only_a_ready_consumer(broker: &Broker) {
    let channel = broker.channel();
    let (queue, grave) = with_grave(&channel, "queue", table! { "x-message-ttl" => 0 });
    assert_eq!(channel.offer("", &queue, "nobody there"), Outcome::Acked);
    assert_eq!(channel.await_message(&grave).body, "nobody there");

    channel.prefetch(1);
    let mut consumer = channel.consume(&queue);
    channel.send(&queue, ["in time", "consumer full"]);
    assert_eq!(consumer.receive().body, "in time");
    assert_eq!(channel.await_message(&grave).body, "consumer full");
}

#[apply(on_any_broker)]
fn an_unused_queue_expires_although_it_is_published_to(broker: &Broker) {
    let channel = broker.channel();
    let (queue, grave) = with_grave(&channel, "queue", table! { "x-expires" => 200 });
    eventually(Outcome::Returned, || channel.offer("", &queue, "no sign of use"));
    assert!(!channel.has_queue(&queue));
    assert_eq!(channel.ready(&grave), 0);
}

#[apply(on_any_broker)]
fn declares_gets_and_consumers_renew_a_queues_lease(broker: &Broker) {
    let channel = broker.channel();
    let declare = |label| channel.queue_with(label, table! { "x-expires" => 1000 });
    let [declared, polled, consumed] = ["declared", "polled", "consumed"].map(declare);
    channel.send(&declared, ["shows that it is the same queue"]);
    let consumer = channel.consume(&consumed);
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(1300) {
        declare("declared");
        channel.drain(&polled);
        let_pass(&channel, 50);
    }
    consumer.cancel();
    assert_eq!([&declared, &polled, &consumed].map(|queue| channel.ready(queue)), [1, 0, 0]);

    // Asking by a passive declare would renew the lease.
    for queue in [declared, polled, consumed] {
        eventually(Outcome::Returned, || channel.offer("", &queue, "still there?"));
    }
}

#[apply(on_any_broker)]
fn a_time_to_live_counts_from_the_commit(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue_with("queue", table! { "x-message-ttl" => 0 });
    let mut consumer = channel.consume(&queue);
    let publisher = broker.plain_channel().transactional();
    publisher.send(&queue, ["late"]);
    std::thread::sleep(std::time::Duration::from_millis(100));
    publisher.commit();
    assert_eq!(consumer.receive().body, "late");
}

#[apply(on_shardmq)]
fn a_durable_queue_that_expires_at_once_can_be_declared(broker: &Broker) {
    let channel = broker.channel();
    for label in numbers(0..20) {
        let queue = channel.durable_queue(&label, table! { "x-expires" => 1 });
        eventually(false, || channel.has_queue(&queue));
    }
}
