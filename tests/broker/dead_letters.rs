//! Where rejected, expired and dropped messages go, and the history that they carry.

use crate::support::*;

/// `args`, and dead letters sent straight to the queue `target`.
pub fn dying_into(target: &str, mut args: FieldTable) -> FieldTable {
    args.insert("x-dead-letter-exchange".into(), "".into_value());
    args.insert("x-dead-letter-routing-key".into(), target.into_value());
    args
}

/// Declares a queue, and another for its dead letters.
pub fn with_grave(channel: &Channel, label: &str, args: FieldTable) -> (String, String) {
    let grave = channel.queue(&format!("{label}-grave"));
    (channel.queue_with(label, dying_into(&grave, args)), grave)
}

/// An entry of `x-death` for a message that was sent straight to its queue.
pub fn death(queue: &str, reason: &str, count: i64) -> FieldTable {
    table! { "queue" => queue, "reason" => reason, "count" => count, "exchange" => "", "routing-keys" => [queue] }
}

#[apply(on_any_broker)]
fn a_rejected_message_carries_its_history(broker: &Broker) {
    let channel = broker.channel();
    let (exchange, dead) = (channel.exchange("live", "direct"), channel.exchange("dead", "direct"));
    let queue = channel.queue_with("queue", table! { "x-dead-letter-exchange" => &dead });
    channel.bind(&exchange, &queue, "key");
    let grave = channel.bound_queue("grave", &dead, "key");
    let sent = headers(table! { "own" => 1 }).with_message_id("id".into()).with_expiration("600000".into());
    channel.publish_with(&exchange, "key", "body", sent);
    channel.reject(channel.get(&queue).tag);

    let message = channel.await_message(&grave);
    assert_eq!([&message.exchange, &message.routing_key, &message.body], [&dead, "key", "body"]);
    assert!(!message.redelivered);
    let death = table! {
        "queue" => &queue, "reason" => "rejected", "count" => 1_i64, "exchange" => &exchange,
        "routing-keys" => ["key"], "original-expiration" => "600000",
    };
    assert_eq!(message.deaths(), [death]);
    let expected = table! {
        "own" => 1, "x-death" => message.header("x-death").unwrap(),
        "x-first-death-queue" => &queue, "x-first-death-reason" => "rejected", "x-first-death-exchange" => &exchange,
        "x-last-death-queue" => &queue, "x-last-death-reason" => "rejected", "x-last-death-exchange" => &exchange,
    };
    assert_eq!(message.properties, headers(expected).with_message_id("id".into()));
}

#[apply(on_any_broker)]
fn dead_letters_from_every_shard_arrive_in_order(broker: &Broker) {
    let channel = broker.channel();
    let sent = numbers(0..50);
    for label in numbers(0..SEVERAL) {
        let (queue, grave) = with_grave(&channel, &label, table! {});
        channel.send(&queue, &sent);
        let last = channel.consume(&queue).take(sent.len()).pop().unwrap();
        channel.nack(last.tag, BasicNackOptions { multiple: true, requeue: false });
        assert_eq!(bodies(&channel.consume_no_ack(&grave).take(sent.len())), sent);
    }
}

#[apply(on_any_broker)]
fn cc_and_bcc_keys_apply_again_unless_a_key_is_set(broker: &Broker) {
    let channel = broker.channel();
    let dead = channel.exchange("dead", "direct");
    let [cc, bcc, fixed] = ["cc", "bcc", "fixed"].map(|key| channel.bound_queue(key, &dead, key));
    let bury = |label, args| {
        let queue = channel.queue_with(label, args);
        channel.send_with(&queue, label, headers(table! { "CC" => ["cc"], "BCC" => ["bcc"] }));
        channel.reject(channel.get(&queue).tag);
        queue
    };

    bury("rekeyed", table! { "x-dead-letter-exchange" => &dead, "x-dead-letter-routing-key" => "fixed" });
    assert_eq!(channel.await_message(&fixed).routing_key, "fixed");

    let queue = bury("unchanged", table! { "x-dead-letter-exchange" => &dead });
    for grave in [cc, bcc] {
        let message = channel.await_message(&grave);
        assert_eq!(message.body, "unchanged");
        assert_eq!(message.deaths()[0].inner()["routing-keys"], [&queue, "cc"].into_value());
        assert_eq!(message.header("BCC"), None);
    }
}

#[apply(on_any_broker)]
fn a_retry_loop_counts_its_rounds(broker: &Broker) {
    let channel = broker.channel();
    let work = channel.queue_with("work", dying_into(&broker.name("wait"), table! {}));
    let wait = channel.queue_with("wait", dying_into(&work, table! { "x-message-ttl" => 10 }));
    let mut consumer = channel.consume(&work);
    channel.send(&work, ["job"]);
    for _ in 0..3 {
        channel.reject(consumer.receive().tag);
    }
    let message = consumer.receive();
    assert_eq!(message.deaths(), [death(&wait, "expired", 3), death(&work, "rejected", 3)]);
    assert_eq!(message.header("x-first-death-queue"), Some(work.into_value()));
    assert_eq!(message.header("x-last-death-queue"), Some(wait.into_value()));
}

#[apply(on_any_broker)]
fn a_cycle_is_cut_only_for_the_queue_that_closes_it(broker: &Broker) {
    let channel = broker.channel();
    let dead = channel.exchange("dead", "fanout");
    let looping = channel.queue_with("looping", table! { "x-dead-letter-exchange" => &dead, "x-message-ttl" => 10 });
    channel.bind(&dead, &looping, "");
    let mut witness = channel.consume(&channel.bound_queue("witness", &dead, ""));
    // A second round of one message would come before the first round of a later one.
    for body in numbers(0..4) {
        channel.send(&looping, [&body]);
        assert_eq!(witness.receive().body, body);
    }
    channel.await_ready(&looping, 0);
    assert!(witness.cancel().is_empty());
}

#[apply(on_any_broker)]
fn a_clients_own_x_death_is_overwritten_and_cuts_no_cycle(broker: &Broker) {
    let channel = broker.channel();
    let (queue, grave) = with_grave(&channel, "queue", table! { "x-message-ttl" => 0 });
    for forged in [[death(&queue, "expired", 5), death(&grave, "expired", 5)].into_value(), "junk".into_value()] {
        channel.send_with(&queue, "retry", headers(table! { "x-death" => forged }));
        assert_eq!(channel.await_message(&grave).deaths(), [death(&queue, "expired", 1)]);
    }
}

#[apply(on_any_broker)]
fn full_queues_that_overflow_into_each_other_come_to_rest(broker: &Broker) {
    let channel = broker.channel();
    let [left, right] = [("left", "right"), ("right", "left")].map(|(label, other)| {
        channel.queue_with(label, dying_into(&broker.name(other), table! { "x-max-length" => 50 }))
    });
    channel.send(&left, numbers(0..500));
    eventually([50, 50], || [channel.ready(&left), channel.ready(&right)]);
}

#[apply(on_any_broker)]
fn purge_and_delete_bury_nothing(broker: &Broker) {
    let channel = broker.channel();
    let (queue, grave) = with_grave(&channel, "queue", table! {});
    channel.send(&queue, ["purged"]);
    channel.purge(&queue);
    channel.send(&queue, ["rejected", "deleted"]);
    channel.reject(channel.get(&queue).tag);
    assert_eq!(channel.await_message(&grave).body, "rejected");
    channel.delete_queue(&queue);
    assert_eq!(channel.ready(&grave), 0);
}

#[apply(on_any_broker)]
fn a_dead_letter_with_nowhere_to_go_holds_nothing_up(broker: &Broker) {
    let channel = broker.channel();
    let args = table! { "x-dead-letter-exchange" => &broker.name("missing"), "x-max-length" => 1 };
    let queue = channel.queue_with("queue", args);
    channel.send(&queue, ["lost", "lost too", "kept"]);
    assert_eq!(channel.drain(&queue), ["kept"]);
}

#[apply(on_shardmq)]
fn a_dead_letter_with_nowhere_to_go_is_logged(broker: &mut Broker) {
    let channel = broker.channel();
    let queue = channel.queue_with("queue", table! { "x-dead-letter-exchange" => "missing" });
    channel.send(&queue, ["lost"]);
    channel.reject(channel.get(&queue).tag);
    eventually(true, || broker.process().log().iter().any(|line| line.contains("WARN") && line.contains(&queue)));
}

#[apply(on_shardmq)]
fn a_dead_letter_waits_for_a_target_that_refuses_it(broker: &Broker) {
    let channel = broker.channel();
    let grave = channel.queue_with("grave", table! { "x-max-length" => 1, "x-overflow" => "reject-publish" });
    let queue = channel.queue_with("queue", dying_into(&grave, table! { "x-message-ttl" => 0 }));
    channel.send(&queue, ["a", "b", "c"]);
    let mut buried = [(); 3].map(|()| channel.await_message(&grave).body);
    buried.sort();
    assert_eq!(buried, ["a", "b", "c"]);
}

/// Celery and NServiceBus spell a delay in binary, and each level either holds the message or passes it on.
#[apply(on_any_broker)]
fn a_delay_chain_of_28_levels_delivers(broker: &Broker) {
    const LEVELS: usize = 28;
    let channel = broker.channel();
    let mut next = channel.exchange("delivery", "topic");
    let destination = channel.bound_queue("destination", &next, "#.task");
    for level in 0..LEVELS {
        let label = format!("level-{level}");
        let exchange = channel.exchange(&label, "topic");
        let args = table! { "x-message-ttl" => 10_i64 << level, "x-dead-letter-exchange" => &next };
        let higher_bits = "*.".repeat(LEVELS - 1 - level);
        channel.bind(&exchange, &channel.queue_with(&label, args), &format!("{higher_bits}1.#"));
        channel.bind_exchange(&exchange, &next, &format!("{higher_bits}0.#"));
        next = exchange;
    }

    channel.publish(&next, &format!("{}1.0.1.1.task", "0.".repeat(LEVELS - 4)), "delayed");
    let deaths = channel.await_message(&destination).deaths();
    let visited: Vec<_> = deaths.iter().map(|death| death.inner()["queue"].clone()).collect();
    assert_eq!(visited, ["level-0", "level-1", "level-3"].map(|label| broker.name(label).into_value()));
}

#[apply(on_any_broker)]
fn letters_outlive_the_queue_that_they_died_in(broker: &Broker) {
    use shardmq::amqp::method::{BasicDeliver, BasicNack, QueueDelete};

    let channel = broker.channel();
    let (queue, grave) = with_grave(&channel, "queue", FieldTable::default());
    channel.send(&queue, numbers(0..1000));
    let mut client = broker.raw();
    client.consume(&queue, "tag");
    for _ in 0..1000 {
        client.receive(1, BasicDeliver::ID);
        client.content();
    }
    let nack = raw::method_frame(1, BasicNack { delivery_tag: 1000, multiple: true, requeue: false });
    client.write(&[nack, raw::method_frame(1, QueueDelete { queue: &queue, ..Default::default() })].concat());
    channel.await_ready(&grave, 1000);
}

#[apply(on_shardmq)]
fn a_target_that_dead_letters_what_it_refuses_does_so_once(broker: &Broker) {
    let channel = broker.channel();
    let (full, grave) =
        with_grave(&channel, "full", table! { "x-max-length" => 0, "x-overflow" => "reject-publish-dlx" });
    let queue = channel.queue_with("queue", dying_into(&full, table! { "x-message-ttl" => 0 }));
    channel.send(&queue, ["once"]);
    channel.await_ready(&grave, 1);
    // Long enough for several retries.
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert_eq!(channel.drain(&grave), ["once"]);
}

#[apply(on_shardmq)]
fn letters_that_wait_for_a_full_target_keep_their_order(broker: &Broker) {
    let channel = broker.channel();
    let full = channel.queue_with("full", table! { "x-max-length" => 5, "x-overflow" => "reject-publish" });
    let queue = channel.queue_with("queue", dying_into(&full, table! { "x-message-ttl" => 0 }));
    channel.send(&queue, numbers(0..300));
    channel.await_ready(&full, 5);
    channel.prefetch(1);
    let mut consumer = channel.consume(&full);
    for expected in numbers(0..300) {
        let message = consumer.receive();
        assert_eq!(message.body, expected);
        channel.ack(message.tag);
    }
}
