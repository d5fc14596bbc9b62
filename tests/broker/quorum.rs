//! What clients can see of `x-queue-type: quorum`.

use shardmq::amqp::method::*;

use crate::dead_letters::{death, dying_into};
use crate::support::*;

/// Requeues the next `rounds` deliveries, and returns their delivery counts.
pub fn requeue_repeatedly(channel: &Channel, queue: &str, rounds: usize) -> Vec<Option<i64>> {
    let requeue = |_| {
        let message = channel.await_message(queue);
        channel.requeue(message.tag);
        message.delivery_count()
    };
    (0..rounds).map(requeue).collect()
}

#[apply(on_any_broker)]
fn a_quorum_queue_must_be_durable_shared_and_named(broker: &Broker) {
    let channel = broker.channel();
    let queue = broker.name("queue");
    let quorum = || table! { "x-queue-type" => "quorum" };
    let durable = QueueDeclareOptions::durable();
    for (property, options) in [
        ("non-durable", QueueDeclareOptions::default()),
        ("exclusive-owner", QueueDeclareOptions { exclusive: true, ..durable }),
        ("auto-delete", durable.auto_delete()),
    ] {
        let detail = format!("invalid property '{property}' for queue '{queue}' in vhost '/'");
        channel.refuses(406, detail, |channel| channel.declare(&queue, options, quorum()));
    }
    assert!(matches!(channel.refusal(|channel| channel.declare("", durable, quorum())), Some((406, _))));
}

#[apply(on_any_broker)]
fn its_type_and_arguments_are_checked(broker: &Broker) {
    let channel = broker.channel();
    let queue = broker.name("queue");
    for (key, value) in [("x-max-priority", 5.into_value()), ("x-queue-mode", "lazy".into_value())] {
        let detail = format!("invalid arg '{key}' for queue '{queue}' in vhost '/' of queue type rabbit_quorum_queue");
        channel.refuses(406, detail, |channel| channel.quorum_queue("queue", table! { key => value }));
    }
    channel.quorum_queue("queue", table! { "x-max-in-memory-length" => 10, "x-quorum-initial-group-size" => 3 });

    let classic = channel.durable_queue("classic", table! { "x-queue-type" => "classic" });
    let detail = format!(
        "inequivalent arg 'x-queue-type' for queue '{classic}' in vhost '/': received 'quorum' but current is 'classic'"
    );
    channel.refuses(406, detail, |channel| channel.quorum_queue("classic", table! {}));
}

#[apply(on_any_broker)]
fn deliveries_are_counted_up_to_the_limit(broker: &Broker) {
    let channel = broker.channel();
    let grave = channel.queue("grave");
    let queue = channel.quorum_queue("queue", dying_into(&grave, table! { "x-delivery-limit" => 2 }));
    let mut consumer = channel.consume(&queue);
    channel.send(&queue, ["poison"]);
    for count in [None, Some(1), Some(2)] {
        let message = consumer.receive();
        assert_eq!((message.delivery_count(), message.redelivered), (count, count.is_some()));
        channel.requeue(message.tag);
    }
    assert_eq!(channel.await_message(&grave).deaths(), [death(&queue, "delivery_limit", 1)]);
    assert!(consumer.cancel().is_empty());
}

#[apply(on_any_broker)]
fn a_lost_channel_counts_as_a_delivery(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.quorum_queue("queue", table! {});
    channel.send(&queue, ["crashes its worker"]);
    for count in [None, Some(1), Some(2)] {
        let worker = broker.channel();
        let mut consumer = worker.consume(&queue);
        assert_eq!(consumer.receive().delivery_count(), count);
        worker.close_connection();
    }
}

#[apply(on_any_broker)]
fn the_default_limit_is_twenty_and_minus_one_lifts_it(broker: &Broker) {
    let channel = broker.channel();
    let grave = channel.queue("grave");
    let limited = channel.quorum_queue("limited", dying_into(&grave, table! {}));
    channel.send(&limited, ["limited"]);
    requeue_repeatedly(&channel, &limited, 21);
    channel.await_message(&grave).assert_died_of("delivery_limit");

    let lifted = channel.quorum_queue("lifted", dying_into(&grave, table! { "x-delivery-limit" => -1 }));
    channel.send(&lifted, ["lifted"]);
    assert_eq!(requeue_repeatedly(&channel, &lifted, 25)[24], Some(24));
}

#[apply(on_shardmq)]
fn without_a_dead_letter_exchange_only_a_stated_limit_discards(broker: &Broker) {
    let channel = broker.channel();
    let unstated = channel.quorum_queue("unstated", table! {});
    channel.send(&unstated, ["kept"]);
    assert_eq!(requeue_repeatedly(&channel, &unstated, 25)[24], Some(24));

    let stated = channel.quorum_queue("stated", table! { "x-delivery-limit" => 1 });
    channel.send(&stated, ["discarded"]);
    requeue_repeatedly(&channel, &stated, 2);
    assert!(channel.drain(&stated).is_empty());
}

#[apply(on_shardmq)]
fn reject_publish_lets_no_extra_message_in(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.quorum_queue("queue", table! { "x-max-length" => 1, "x-overflow" => "reject-publish" });
    assert_eq!(["fits", "extra"].map(|body| channel.offer("", &queue, body)), [Outcome::Acked, Outcome::Nacked]);
}

#[apply(on_any_broker)]
fn at_least_once_dead_lettering_can_be_asked_for(broker: &Broker) {
    let channel = broker.channel();
    let grave = channel.quorum_queue("grave", table! {});
    let args =
        table! { "x-dead-letter-strategy" => "at-least-once", "x-overflow" => "reject-publish", "x-message-ttl" => 10 };
    channel.send(&channel.quorum_queue("queue", dying_into(&grave, args)), ["delayed"]);
    channel.await_message(&grave).assert_died_of("expired");
}

#[apply(on_any_broker)]
fn the_exclusive_flag_of_a_consumer_is_ignored(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.quorum_queue("queue", table! {});
    let exclusive = BasicConsumeOptions { exclusive: true, ..Default::default() };
    let _consumers = [(); 2].map(|()| channel.consume_with(&queue, exclusive, table! {}));
    eventually(2, || channel.consumers(&queue));
}

#[apply(on_any_broker)]
fn a_higher_priority_takes_over_as_single_active_consumer(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.quorum_queue("queue", table! { "x-single-active-consumer" => true });
    let first = channel.consume(&queue);
    let mut preferred = channel.consume_with(&queue, Default::default(), table! { "x-priority" => 5 });
    channel.send(&queue, ["a", "b"]);
    assert_eq!(bodies(&preferred.take(2)), ["a", "b"]);
    assert!(first.cancel().is_empty());
    assert!(matches!(channel.refusal(|channel| channel.drain(&queue)), Some((405, _))));
}

#[apply(on_any_broker)]
fn consuming_under_a_global_limit_is_not_implemented(broker: &Broker) {
    let queue = broker.channel().quorum_queue("queue", table! {});
    let mut client = broker.raw();
    client.call(1, BasicQos { prefetch_count: 1, global: true, prefetch_size: 0 }, BasicQosOk {});
    client.send(1, BasicConsume { queue: &queue, ..Default::default() });
    let detail = format!("queue '{queue}' in vhost '/' does not support global qos");
    client.expect_connection_error(540, &detail, BasicConsume::ID);
}

#[apply(on_any_broker)]
fn a_conditional_delete_is_not_implemented(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.quorum_queue("queue", table! {});
    for (flag, if_empty, if_unused) in
        [("if-empty", true, false), ("if-unused", false, true), ("if-unused", true, true)]
    {
        let mut client = broker.raw();
        client.send(1, QueueDelete { queue: &queue, if_empty, if_unused, ..Default::default() });
        let detail = format!(
            "cannot delete queue '{queue}' in vhost '/'. \
             queue.delete operations with {flag} flag set are not supported by quorum queues"
        );
        client.expect_connection_error(540, &detail, QueueDelete::ID);
    }
    assert!(channel.has_queue(&queue));
}

#[apply(on_any_broker)]
fn priorities_above_four_are_one_class_that_gets_two_turns_in_three(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.quorum_queue("queue", table! {});
    for (body, priority) in numbers(0..9).iter().zip([0, 4, 1, 3, 5, 255, 9, 5, 6]) {
        channel.send_with(&queue, body, properties().with_priority(priority));
    }
    assert_eq!(bodies(&channel.consume(&queue).take(9)), ["4", "5", "0", "6", "7", "1", "8", "2", "3"]);
}

#[apply(on_any_broker)]
fn requeued_messages_come_first_in_the_order_of_their_return(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.quorum_queue("queue", table! {});
    channel.send(&queue, ["a", "b", "c", "fresh"]);
    let [a, b, c] = [(); 3].map(|()| channel.get(&queue));
    channel.send_with(&queue, "urgent", properties().with_priority(9));
    for (message, ready) in [c, a, b].iter().zip(3..) {
        channel.requeue(message.tag);
        channel.await_ready(&queue, ready);
    }
    assert_eq!(channel.drain(&queue), ["c", "a", "b", "urgent", "fresh"]);
}
