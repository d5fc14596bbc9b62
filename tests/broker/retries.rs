//! Retries with back-off.

use std::time::{Duration, Instant};

use crate::dead_letters::dying_into;
use crate::support::*;

const REQUEUE: BasicNackOptions = BasicNackOptions { multiple: false, requeue: true };

fn retrying(kind: &str, min_ms: i64) -> FieldTable {
    table! { "x-delayed-retry-type" => kind, "x-delayed-retry-min" => min_ms }
}

#[apply(on_shardmq)]
fn a_message_waits_longer_each_time_and_dies_at_the_limit(broker: &Broker) {
    let channel = broker.channel();
    for kind in ["classic", "quorum"] {
        let grave = channel.queue("grave");
        let args = table! {
            "x-queue-type" => kind, "x-delivery-limit" => 3,
            "x-delayed-retry-type" => "all", "x-delayed-retry-min" => 30, "x-delayed-retry-max" => 70,
        };
        let queue = channel.durable_queue(kind, dying_into(&grave, args));
        channel.send(&queue, ["poison"]);
        let mut consumer = channel.consume(&queue);
        let mut message = consumer.receive();
        for (count, wait_ms) in [(1, 30), (2, 60), (3, 70)] {
            let returned = Instant::now();
            channel.requeue(message.tag);
            message = consumer.receive();
            assert!(returned.elapsed() >= Duration::from_millis(wait_ms));
            assert_eq!((message.redelivered, message.delivery_count()), (true, Some(count)));
        }
        channel.nack(message.tag, REQUEUE);
        channel.await_message(&grave).assert_died_of("delivery_limit");
    }
}

#[apply(on_shardmq)]
fn the_type_says_which_returns_wait_while_others_pass(broker: &Broker) {
    for (kind, ready) in [
        ("all", &["fresh"][..]),
        ("failed", &["nacked", "fresh"]),
        ("returned", &["rejected", "abandoned", "fresh"]),
        ("disabled", &["rejected", "nacked", "abandoned", "fresh"]),
    ] {
        let (channel, worker) = (broker.channel(), broker.channel());
        let queue = channel.queue_with(kind, retrying(kind, 600_000));
        channel.send(&queue, ["rejected", "nacked", "abandoned", "fresh"]);
        let [rejected, nacked, _] = [(); 3].map(|()| worker.get(&queue).tag);
        worker.requeue(rejected);
        worker.nack(nacked, REQUEUE);
        worker.close();
        assert_eq!(channel.drain(&queue), ready, "{kind}");
        assert_eq!(channel.purge(&queue) as usize, 4 - ready.len(), "{kind}");
    }
}

#[apply(on_shardmq)]
fn a_queue_with_waiting_messages_is_not_empty(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue_with("queue", retrying("all", 600_000));
    channel.send(&queue, ["waits"]);
    channel.requeue(channel.get(&queue).tag);
    let if_empty = QueueDeleteOptions { if_empty: true, ..Default::default() };
    assert_eq!(channel.ready(&queue), 0);
    assert!(matches!(channel.refusal(|channel| channel.delete_queue_with(&queue, if_empty)), Some((406, _))));
}

#[apply(on_shardmq)]
fn arguments_that_would_do_nothing_are_refused(broker: &Broker) {
    let channel = broker.channel();
    for (args, key) in [
        (retrying("sometimes", 1), "x-delayed-retry-type"),
        (retrying("all", 0), "x-delayed-retry-min"),
        (table! { "x-delayed-retry-type" => "all" }, "x-delayed-retry-type"),
        (table! { "x-delayed-retry-min" => 2, "x-delayed-retry-max" => 1 }, "x-delayed-retry-max"),
    ] {
        let (code, text) = channel.refusal(|channel| channel.queue_with("bad", args)).unwrap();
        assert!(code == 406 && text.contains(&format!("invalid arg '{key}'")), "{text}");
    }
}

#[apply(on_shardmq)]
fn a_wait_goes_on_after_a_restart(broker: &mut Broker) {
    let channel = broker.channel();
    let queue = channel.durable_queue("queue", retrying("all", 1_000));
    channel.send_with(&queue, "waits", persistent());
    let (tag, returned) = (channel.get(&queue).tag, Instant::now());
    channel.requeue(tag);
    // Its confirm says that the log has all before it.
    channel.send_with(&queue, "passes", persistent());
    broker.crash_and_restart();
    broker.restart();

    let messages = broker.channel().consume(&queue).take(2);
    assert!(returned.elapsed() >= Duration::from_secs(1));
    assert!(messages.iter().any(|message| message.body == "waits" && message.delivery_count() == Some(1)));
}
