//! Message groups.

use std::collections::HashMap;

use crate::support::*;

fn grouped() -> FieldTable {
    table! { "x-group-header" => "group" }
}

/// A body's first letter is its group, and `-` is none.
fn send(channel: &Channel, queue: &str, bodies: impl IntoIterator<Item: AsRef<str>>) {
    let message = |body: String| {
        let group = &body[..1];
        let properties = if group == "-" { properties() } else { headers(table! { "group" => group }) };
        (queue, body, properties.with_delivery_mode(2))
    };
    channel.publish_all("", bodies.into_iter().map(|body| message(body.as_ref().to_owned())));
}

fn worker(broker: &Broker, queue: &str, prefetch: u16) -> (Channel, Consumer) {
    let channel = broker.channel();
    channel.prefetch(prefetch);
    let consumer = channel.consume(queue);
    (channel, consumer)
}

#[apply(on_shardmq)]
fn a_busy_group_holds_up_no_other(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue_with("queue", grouped());
    let (first, mut slow) = worker(broker, &queue, 2);
    send(&channel, &queue, ["a1", "a2", "a3", "b1", "-", "a4", "b2"]);
    let held = slow.take(2);
    assert_eq!(bodies(&held), ["a1", "a2"]);

    let (_second, mut quick) = worker(broker, &queue, 10);
    assert_eq!(bodies(&quick.take(3)), ["b1", "-", "b2"]);
    assert_eq!(channel.ready(&queue), 2);
    first.ack(held[0].tag);
    let next = slow.receive();
    assert_eq!((&*next.body, next.redelivered), ("a3", false));

    first.close();
    assert_eq!(bodies(&quick.take(3)), ["a2", "a3", "a4"]);
}

#[apply(on_shardmq)]
fn a_group_follows_its_requeued_message_through_a_back_off(broker: &mut Broker) {
    let channel = broker.channel();
    let args = table! { "x-group-header" => "group", "x-delayed-retry-type" => "all", "x-delayed-retry-min" => 1_000 };
    let queue = channel.durable_queue("queue", args);
    send(&channel, &queue, ["a1", "a2", "b1"]);
    channel.requeue(channel.get(&queue).tag);
    let other = channel.get(&queue);
    assert_eq!(other.body, "b1");
    channel.ack(other.tag);
    channel.round_trip();
    broker.restart();

    assert_eq!(bodies(&broker.channel().consume(&queue).take(2)), ["a1", "a2"]);
}

#[apply(on_shardmq)]
fn a_fetched_message_holds_its_group(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.quorum_queue("queue", grouped());
    send(&channel, &queue, ["a1", "a2", "b1"]);
    let first = channel.get(&queue);
    assert_eq!(channel.drain(&queue), ["b1"]);
    channel.ack(first.tag);
    let next = channel.get(&queue);
    assert_eq!((&*next.body, next.redelivered, next.delivery_count()), ("a2", false, None));
}

#[apply(on_shardmq)]
fn messages_behind_a_busy_group_are_ready_like_any_other(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue_with("queue", table! { "x-group-header" => "group", "x-max-length" => 2 });
    send(&channel, &queue, ["a1", "a2"]);
    let first = channel.get(&queue);
    assert!(channel.drain(&queue).is_empty());
    send(&channel, &queue, ["a3", "a4"]);
    channel.ack(first.tag);
    assert_eq!(channel.get(&queue).body, "a3");
    assert_eq!(channel.purge(&queue), 1);
    channel.recover();
    send(&channel, &queue, ["a5"]);
    assert_eq!(channel.drain(&queue), ["a3", "a5"]);
}

#[apply(on_shardmq)]
fn a_consumer_that_comes_late_gets_some_of_the_groups(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue_with("queue", grouped());
    send(&channel, &queue, (0..1_200).map(|number| format!("{}{number}", ["a", "b"][number % 2])));
    let (first, mut early) = worker(broker, &queue, 8);
    let mut held = std::collections::VecDeque::from(early.take(8));
    let (_second, mut late) = worker(broker, &queue, 1_000);

    // Neither group is ever free by chance: the first consumer always has more of both.
    let mut last = HashMap::new();
    while channel.ready(&queue) > 600 {
        let message = held.pop_front().unwrap_or_else(|| early.receive());
        let number: u32 = message.body[1..].parse().unwrap();
        assert!(last.insert(number % 2, number).is_none_or(|before| before + 2 == number));
        first.ack(message.tag);
    }
    assert!(!late.receive().redelivered);
}

#[apply(on_shardmq)]
fn groups_need_a_name_and_no_priorities(broker: &Broker) {
    let channel = broker.channel();
    for args in [
        table! { "x-group-header" => "" },
        table! { "x-group-header" => 5 },
        table! { "x-group-header" => "group", "x-max-priority" => 5 },
    ] {
        let (code, text) = channel.refusal(|channel| channel.queue_with("bad", args)).unwrap();
        assert!(code == 406 && text.contains("invalid arg 'x-group-header'"), "{text}");
    }
}
