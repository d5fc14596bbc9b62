//! RabbitMQ's extensions across a restart. Each restart changes the number of shards.

use std::thread;
use std::time::{Duration, Instant};

use crate::consistent_hash::spread;
use crate::dead_letters::{death, dying_into};
use crate::quorum::requeue_repeatedly;
use crate::support::*;

fn durable_exchange(channel: &Channel, label: &str, kind: &str, args: FieldTable) -> String {
    channel.exchange_with(label, kind, ExchangeDeclareOptions { durable: true, ..Default::default() }, args)
}

#[apply(on_shardmq)]
fn a_ttl_runs_on_while_the_broker_is_down(broker: &mut Broker) {
    const TTL: Duration = Duration::from_secs(1);
    let channel = broker.channel();
    let grave = channel.durable_queue("grave", table! {});
    let by_queue =
        channel.durable_queue("by-queue", dying_into(&grave, table! { "x-message-ttl" => TTL.as_millis() as i64 }));
    let by_message = channel.durable_queue("by-message", dying_into(&grave, table! {}));
    channel.send_with(&by_queue, "expires", persistent());
    channel.send_with(&by_message, "expires", persistent().with_expiration(TTL.as_millis().to_string().into()));
    channel.send_with(&by_message, "lasts", persistent().with_expiration("600000".into()));
    let sent = Instant::now();

    broker.stop();
    thread::sleep((TTL + Duration::from_millis(50)).saturating_sub(sent.elapsed()));
    broker.start(3, &[]);

    let channel = broker.channel();
    assert!(channel.drain(&by_queue).is_empty());
    assert_eq!(channel.drain(&by_message), ["lasts"]);
    for _ in 0..2 {
        channel.await_message(&grave).assert_died_of("expired");
    }
}

#[apply(on_shardmq)]
fn arguments_stay_in_force(broker: &mut Broker) {
    let channel = broker.channel();
    let limit = table! { "x-max-length-bytes" => 4, "x-overflow" => "reject-publish" };
    let limited = channel.durable_queue("limited", limit.clone());
    channel.send_with(&limited, "full", persistent());
    let spare = durable_exchange(&channel, "spare", "fanout", table! {});
    let main = durable_exchange(&channel, "main", "direct", table! { "alternate-exchange" => &spare });
    let strays = channel.durable_queue("strays", table! {});
    channel.bind(&spare, &strays, "");
    let leased = channel.durable_queue("leased", table! { "x-expires" => 500 });
    broker.crash_and_restart();

    let channel = broker.channel();
    channel.durable_queue("limited", limit);
    assert_eq!(channel.offer("", &limited, "x"), Outcome::Nacked);
    channel.publish(&main, "unbound", "stray");
    assert_eq!(channel.drain(&strays), ["stray"]);
    eventually(Outcome::Returned, || channel.offer("", &leased, "still there?"));
}

#[apply(on_shardmq)]
fn priorities_keep_their_order(broker: &mut Broker) {
    let channel = broker.channel();
    let queue = channel.durable_queue("queue", table! { "x-max-priority" => 9 });
    for (body, priority) in [("1a", 1), ("9", 9), ("5a", 5), ("1b", 1)] {
        channel.send_with(&queue, body, persistent().with_priority(priority));
    }
    broker.crash_and_restart();
    broker.channel().send_with(&queue, "5b", persistent().with_priority(5));
    broker.restart();
    assert_eq!(broker.channel().drain(&queue), ["9", "5a", "5b", "1a", "1b"]);
}

#[apply(on_shardmq)]
fn delivery_counts_go_on_towards_the_limit(broker: &mut Broker) {
    let channel = broker.channel();
    let grave = channel.durable_queue("grave", table! {});
    let queue = channel.quorum_queue("queue", dying_into(&grave, table! { "x-delivery-limit" => 3 }));
    channel.send_with(&queue, "poison", persistent());
    assert_eq!(requeue_repeatedly(&channel, &queue, 2), [None, Some(1)]);
    channel.await_ready(&queue, 1);
    broker.restart();

    let channel = broker.channel();
    assert_eq!(requeue_repeatedly(&channel, &queue, 2), [Some(2), Some(3)]);
    channel.await_message(&grave).assert_died_of("delivery_limit");
}

#[apply(on_shardmq)]
fn only_a_quorum_queue_stores_transient_messages(broker: &mut Broker) {
    let channel = broker.channel();
    let (quorum, classic) = (channel.quorum_queue("quorum", table! {}), channel.durable_queue("classic", table! {}));
    for queue in [&quorum, &classic] {
        channel.send(queue, ["transient"]);
        channel.send_with(queue, "persistent", persistent());
    }
    broker.crash_and_restart();

    let channel = broker.channel();
    assert_eq!(channel.drain(&quorum), ["transient", "persistent"]);
    assert_eq!(channel.drain(&classic), ["persistent"]);
}

#[apply(on_shardmq)]
fn hashed_keys_stay_with_their_queues(broker: &mut Broker) {
    let channel = broker.channel();
    let exchange = durable_exchange(&channel, "exchange", "x-consistent-hash", table! {});
    // Bound in no sorted order, which a restart might fall back to.
    let queues = [("c", "2"), ("a", "5"), ("d", "1"), ("b", "3")].map(|(label, weight)| {
        let queue = channel.durable_queue(label, table! {});
        channel.bind(&exchange, &queue, weight);
        queue
    });
    let before = spread(&channel, &exchange, &queues);
    broker.crash_and_restart();
    assert_eq!(spread(&broker.channel(), &exchange, &queues), before);
}

#[apply(on_shardmq)]
fn commit_ok_means_that_publishes_and_acks_are_stored(broker: &mut Broker) {
    let setup = broker.channel();
    let queues =
        numbers(0..SEVERAL).into_iter().map(|label| setup.durable_queue(&label, table! {})).collect::<Vec<_>>();
    let channel = broker.plain_channel().transactional();
    for queue in &queues {
        setup.send_with(queue, "consumed", persistent());
        channel.ack(channel.get(queue).tag);
        channel.send_with(queue, "committed", persistent());
    }
    channel.commit();
    queues.iter().for_each(|queue| channel.send_with(queue, "uncommitted", persistent()));
    channel.round_trip();
    broker.crash_and_restart();

    let channel = broker.channel();
    for queue in &queues {
        assert_eq!(channel.drain(queue), ["committed"]);
    }
}

#[apply(on_shardmq)]
fn a_dead_letter_keeps_its_history(broker: &mut Broker) {
    let channel = broker.channel();
    let first = channel.durable_queue("first", dying_into(&broker.name("second"), table! {}));
    let second = channel.durable_queue("second", dying_into(&first, table! {}));
    channel.send_with(&first, "bounced", persistent());
    channel.reject(channel.get(&first).tag);
    channel.await_ready(&second, 1);
    broker.restart();

    let channel = broker.channel();
    assert_eq!(channel.ready(&first), 0);
    channel.reject(channel.get(&second).tag);
    assert_eq!(channel.await_message(&first).deaths(), [death(&second, "rejected", 1), death(&first, "rejected", 1)]);
}

#[apply(on_shardmq)]
fn a_crash_loses_no_dead_letter_on_its_way(broker: &mut Broker) {
    const EACH: usize = 50;
    let channel = broker.channel();
    let grave = channel.durable_queue("grave", table! {});
    let sources = numbers(0..SEVERAL)
        .into_iter()
        .map(|label| channel.durable_queue(&label, dying_into(&grave, table! { "x-message-ttl" => 1 })))
        .collect::<Vec<_>>();
    let sent = numbers(0..SEVERAL * EACH);
    channel.publish_all("", sources.iter().cycle().zip(&sent).map(|(queue, body)| (queue, body, persistent())));
    broker.crash_and_restart();

    // Some may come twice.
    let mut missing = std::collections::BTreeSet::from_iter(sent);
    let mut consumer = broker.channel().consume_no_ack(&grave);
    while !missing.is_empty() {
        missing.remove(&consumer.receive().body);
    }
}
