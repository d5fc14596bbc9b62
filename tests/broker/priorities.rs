//! Priority queues.

use crate::support::*;

fn send_by_priority(channel: &Channel, queue: &str, messages: &[(&str, u8)]) {
    channel
        .publish_all("", messages.iter().map(|&(body, priority)| (queue, body, properties().with_priority(priority))));
}

#[apply(on_any_broker)]
fn higher_priorities_come_first_and_equals_in_order(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue_with("queue", table! { "x-max-priority" => 5 });
    channel.send(&queue, ["none"]);
    send_by_priority(&channel, &queue, &[("0", 0), ("3a", 3), ("5", 5), ("1", 1), ("over", 200), ("3b", 3)]);
    let messages = channel.consume(&queue).take(7);
    assert_eq!(bodies(&messages), ["5", "over", "3a", "3b", "1", "none", "0"]);
    assert_eq!(*messages[1].properties.priority(), Some(200));
}

#[apply(on_any_broker)]
fn an_ordinary_queue_ignores_priorities(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    send_by_priority(&channel, &queue, &[("low", 1), ("high", 9)]);
    assert_eq!(channel.drain(&queue), ["low", "high"]);
}

#[apply(on_any_broker)]
fn an_urgent_message_overtakes_the_backlog_and_a_requeued_one(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue_with("queue", table! { "x-max-priority" => 9 });
    send_by_priority(&channel, &queue, &[("held", 2), ("waiting", 2), ("low", 1)]);
    channel.prefetch(1);
    let mut consumer = channel.consume(&queue);
    let held = consumer.receive();
    send_by_priority(&channel, &queue, &[("urgent", 9)]);
    channel.requeue(held.tag);
    for body in ["urgent", "held", "waiting", "low"] {
        let message = consumer.receive();
        assert_eq!(message.body, body);
        channel.ack(message.tag);
    }
}

#[apply(on_any_broker)]
fn counts_purges_and_limits_cover_all_priorities(broker: &Broker) {
    let channel = broker.channel();
    let args = table! { "x-max-priority" => 3, "x-max-length" => 3, "x-overflow" => "reject-publish" };
    let queue = channel.queue_with("queue", args);
    send_by_priority(&channel, &queue, &[("a", 1), ("b", 2), ("c", 3)]);
    assert_eq!(channel.offer("", &queue, "one too many"), Outcome::Nacked);
    assert_eq!([channel.ready(&queue), channel.purge(&queue), channel.ready(&queue)], [3, 3, 0]);
}

#[apply(on_shardmq)]
fn a_backlog_larger_than_memory_keeps_its_priorities(broker: &mut Broker) {
    const COUNT: usize = 1500;
    broker.restart_with(&["--memory-limit", "64MiB"]);
    let channel = broker.channel();
    let queue = channel.queue_with("queue", table! { "x-max-priority" => 2 });
    let padding = " ".repeat(64 << 10);
    let messages = (0..COUNT).map(|n| (&queue, format!("{padding}{n}"), properties().with_priority((n % 3) as u8)));
    channel.publish_all("", messages);

    let mut consumer = channel.consume_no_ack(&queue);
    for n in [2, 1, 0].into_iter().flat_map(|priority| (priority..COUNT).step_by(3)) {
        assert_eq!(consumer.receive().body.strip_prefix(&padding), Some(&*n.to_string()));
    }
}
