//! Declaring, purging and deleting queues, and the exclusive and auto-delete ones.

use shardmq::amqp::method::*;

use crate::support::raw::*;
use crate::support::*;

#[apply(on_any_broker)]
fn declare_reports_ready_messages_and_consumers(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    channel.send(&queue, numbers(0..5));
    channel.prefetch(2);
    let mut consumer = channel.consume(&queue);
    consumer.take(2);
    assert_eq!((channel.ready(&queue), channel.consumers(&queue)), (3, 1));

    let reply = QueueDeclareOk { queue: &queue, message_count: 3, consumer_count: 1 };
    broker.raw().call(1, QueueDeclare { queue: &queue, ..Default::default() }, reply);
}

#[apply(on_shardmq)]
fn counts_include_the_channels_unconfirmed_publishes(broker: &Broker) {
    let mut client = broker.raw();
    for queue in &broker.channel().several_queues() {
        let declare = method_frame(1, QueueDeclare { queue, passive: true, ..Default::default() });
        client.write(&[message_frames(1, to_queue(queue), NO_PROPERTIES, b"x").repeat(50), declare].concat());
        client.expect(1, QueueDeclareOk { queue, message_count: 50, consumer_count: 0 });
    }
}

#[apply(on_any_broker)]
fn names_may_hold_nearly_anything(broker: &Broker) {
    let channel = broker.channel();
    let longest = "n".repeat(255 - broker.name("").len());
    for label in ["with space", "a/b", "größe", &longest] {
        let queue = channel.durable_queue(label, table! {});
        assert_eq!(queue, broker.name(label));
        channel.send_with(&queue, label, persistent());
        assert_eq!(channel.drain(&queue), [label]);
    }
    assert_eq!(channel.queue("line\r\nbreak"), broker.name("linebreak"));
    channel.refuses(403, "queue name 'amq.mine' contains reserved prefix 'amq.*'", |channel| {
        channel.declare("amq.mine", Default::default(), table! {})
    });
}

#[apply(on_any_broker)]
fn the_broker_names_a_queue_that_has_no_name(broker: &Broker) {
    let channel = broker.channel();
    let [first, second] = [(); 2].map(|()| channel.declare("", QueueDeclareOptions::exclusive(), table! {}));
    assert_ne!(first, second);
    assert_eq!(first.strip_prefix("amq.gen-").map(str::len), Some(22), "{first}");
    channel.send(&first, ["found"]);
    assert_eq!(channel.drain(&first), ["found"]);
}

#[apply(on_any_broker)]
fn an_empty_name_means_the_channels_last_declared_queue(broker: &Broker) {
    let channel = broker.channel();
    let exchange = channel.exchange("exchange", "direct");
    channel.queue("earlier");
    let queue = channel.queue("last");
    channel.bind(&exchange, "", "");
    channel.publish(&exchange, &queue, "keyed by its name");
    assert_eq!(channel.drain(""), ["keyed by its name"]);
    channel.refuses(404, "no previously declared queue", |channel| channel.drain(""));
}

#[apply(on_any_broker)]
fn a_missing_queue_is_not_found_but_can_be_deleted(broker: &Broker) {
    let channel = broker.channel();
    let queue = broker.name("missing");
    let detail = &format!("no queue '{queue}' in vhost '/'");
    channel.refuses(404, detail, |channel| channel.ready(&queue));
    channel.refuses(404, detail, |channel| channel.purge(&queue));
    channel.refuses(404, detail, |channel| channel.drain(&queue));
    channel.refuses(404, detail, |channel| channel.consume(&queue));
    channel.refuses(404, detail, |channel| channel.bind("amq.direct", &queue, "key"));
    assert_eq!(channel.delete_queue(&queue), 0);
}

#[apply(on_any_broker)]
fn a_redeclare_must_have_the_same_flags(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    for (key, options) in
        [("durable", QueueDeclareOptions::durable()), ("auto_delete", QueueDeclareOptions::default().auto_delete())]
    {
        let detail = format!(
            "inequivalent arg '{key}' for queue '{queue}' in vhost '/': received 'true' but current is 'false'"
        );
        channel.refuses(406, detail, |channel| channel.declare(&queue, options, table! {}));
        channel.declare(&queue, options.passive(), table! { "x-max-length" => 1 });
    }
}

#[apply(on_any_broker)]
fn a_redeclare_must_have_the_same_known_arguments(broker: &Broker) {
    let channel = broker.channel();
    let plain = channel.queue("plain");
    for (key, value, shown) in [
        ("x-message-ttl", 60_000.into_value(), "'60000' of type 'signedint'"),
        ("x-expires", 60_000_i64.into_value(), "'60000' of type 'long'"),
        ("x-max-length", 5_i16.into_value(), "'5' of type 'short'"),
        ("x-max-length-bytes", 5.into_value(), "'5' of type 'signedint'"),
        ("x-max-priority", 5_i8.into_value(), "'5' of type 'byte'"),
        ("x-overflow", "drop-head".into_value(), "'drop-head' of type 'longstr'"),
        ("x-dead-letter-exchange", "dead".into_value(), "'dead' of type 'longstr'"),
        ("x-single-active-consumer", true.into_value(), "'true' of type 'bool'"),
        ("x-queue-mode", "lazy".into_value(), "'lazy' of type 'longstr'"),
    ] {
        let args = table! { key => value };
        let mismatch = |queue: &str| format!("inequivalent arg '{key}' for queue '{queue}' in vhost '/': received");
        let queue = channel.queue_with(key, args.clone());
        channel.queue_with(key, args.clone());
        let detail = format!("{} none but current is the value {shown}", mismatch(&queue));
        channel.refuses(406, detail, |channel| channel.queue(key));
        let detail = format!("{} the value {shown} but current is none", mismatch(&plain));
        channel.refuses(406, detail, |channel| channel.queue_with("plain", args));
    }
}

#[apply(on_any_broker)]
fn a_redeclare_compares_values_not_widths_or_unknown_arguments(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue_with("queue", table! { "x-max-length" => 5_i8 });
    let same = table! { "x-max-length" => 5_i64, "x-queue-type" => "classic", "x-ha-policy" => "all", "mine" => 1 };
    channel.queue_with("queue", same);
    let detail =
        format!("inequivalent arg 'x-max-length' for queue '{queue}' in vhost '/': received '6' but current is '5'");
    channel.refuses(406, detail, |channel| channel.queue_with("queue", table! { "x-max-length" => 6_i8 }));
}

#[apply(on_any_broker)]
fn invalid_arguments_are_refused(broker: &Broker) {
    let channel = broker.channel();
    let queue = broker.name("queue");
    for (key, value, reason) in [
        ("x-message-ttl", (-1).into_value(), "{value_negative,-1}"),
        ("x-message-ttl", "soon".into_value(), "\"expected integer, got longstr\""),
        ("x-message-ttl", 315_360_000_001_i64.into_value(), "{value_too_large,315360000001}"),
        ("x-expires", 0.into_value(), "{value_zero,0}"),
        ("x-max-length", (-1).into_value(), "{value_negative,-1}"),
        ("x-max-length-bytes", (-1).into_value(), "{value_negative,-1}"),
        ("x-max-priority", 256.into_value(), "{max_value_exceeded,256}"),
        ("x-overflow", "explode".into_value(), "invalid_overflow"),
        ("x-dead-letter-routing-key", "key".into_value(), "routing_key_but_no_dlx_defined"),
    ] {
        let detail = format!("invalid arg '{key}' for queue '{queue}' in vhost '/': {reason}");
        channel.refuses(406, detail, |channel| channel.queue_with("queue", table! { key => value }));
    }
    for args in [
        table! { "x-queue-type" => "heap" },
        table! { "x-dead-letter-exchange" => AMQPValue::Void },
        table! { "x-delivery-limit" => 3 },
    ] {
        let refusal = channel.refusal(|channel| channel.queue_with("queue", args.clone()));
        assert!(matches!(refusal, Some((406, _))), "{args:?}: {refusal:?}");
    }
    assert!(!channel.has_queue(&queue));
}

#[apply(on_any_broker)]
fn purge_leaves_unacked_messages(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    channel.send(&queue, ["held", "purged", "purged"]);
    let held = channel.get(&queue);
    assert_eq!(channel.purge(&queue), 2);
    channel.send(&queue, ["new"]);
    channel.requeue(held.tag);
    assert_eq!(channel.drain(&queue), ["held", "new"]);
}

#[apply(on_any_broker)]
fn a_new_queue_inherits_nothing_from_a_deleted_namesake(broker: &Broker) {
    let channel = broker.channel();
    let exchange = channel.exchange("exchange", "fanout");
    let queue = channel.bound_queue("queue", &exchange, "");
    channel.send(&queue, numbers(0..5));
    let (first, second) = (channel.get(&queue), channel.get(&queue));
    assert_eq!(channel.delete_queue(&queue), 3);
    assert!(!channel.has_queue(&queue));

    channel.queue("queue");
    channel.send(&queue, ["new"]);
    channel.ack(first.tag);
    channel.requeue(second.tag);
    assert_eq!(channel.offer(&exchange, "", "unbound"), Outcome::Returned);
    assert_eq!(channel.drain(&queue), ["new"]);
}

#[apply(on_any_broker)]
fn a_delete_can_be_conditional(broker: &Broker) {
    let if_empty = QueueDeleteOptions { if_empty: true, ..Default::default() };
    let if_unused = QueueDeleteOptions { if_unused: true, ..Default::default() };
    let channel = broker.channel();
    let (full, used) = (channel.queue("full"), channel.queue("used"));
    channel.send(&full, ["message"]);
    let _consumer = channel.consume(&used);
    channel.refuses(406, format!("queue '{full}' in vhost '/' not empty"), |channel| {
        channel.delete_queue_with(&full, if_empty)
    });
    channel.refuses(406, format!("queue '{used}' in vhost '/' in use"), |channel| {
        channel.delete_queue_with(&used, if_unused)
    });
    assert_eq!(channel.delete_queue_with(&full, if_unused), 1);
    assert_eq!(channel.delete_queue_with(&used, if_empty), 0);
}

#[apply(on_any_broker)]
fn an_exclusive_queue_is_locked_against_other_connections(broker: &Broker) {
    let (owner, other) = (broker.channel(), broker.channel());
    let queue = owner.declare(&broker.name("mine"), QueueDeclareOptions::exclusive(), table! {});
    let locked = |queue: &str| {
        format!(
            "cannot obtain exclusive access to locked queue '{queue}' in vhost '/'. It could be originally declared \
             on another connection or the exclusive property value does not match that of the original declaration."
        )
    };
    let detail = &locked(&queue);
    other.refuses(405, detail, |channel| channel.declare(&queue, QueueDeclareOptions::exclusive(), table! {}));
    other.refuses(405, detail, |channel| channel.ready(&queue));
    other.refuses(405, detail, |channel| channel.bind("amq.direct", &queue, "key"));
    other.refuses(405, detail, |channel| channel.consume(&queue));
    other.refuses(405, detail, |channel| channel.drain(&queue));
    other.refuses(405, detail, |channel| channel.purge(&queue));
    other.refuses(405, detail, |channel| channel.delete_queue(&queue));
    owner.refuses(405, detail, |channel| channel.queue("mine"));

    let shared = owner.queue("ours");
    owner
        .refuses(405, locked(&shared), |channel| channel.declare(&shared, QueueDeclareOptions::exclusive(), table! {}));

    other.send(&queue, ["anyone may publish"]);
    assert_eq!(owner.sibling().drain(&queue), ["anyone may publish"]);
}

#[apply(on_any_broker)]
fn exclusive_queues_go_with_their_connection(broker: &Broker) {
    let (owner, observer) = (broker.channel(), broker.channel());
    let declarer = owner.sibling();
    let closed = declarer.declare("", QueueDeclareOptions::exclusive(), table! {});
    declarer.close();
    assert!(owner.has_queue(&closed));
    owner.close_connection();
    eventually(false, || observer.has_queue(&closed));

    let names = numbers(0..SEVERAL).into_iter().map(|label| broker.name(&label)).collect::<Vec<_>>();
    let mut vanishing = broker.raw();
    for queue in &names {
        let declare = QueueDeclare { queue, exclusive: true, ..Default::default() };
        vanishing.call(1, declare, QueueDeclareOk { queue, ..Default::default() });
    }
    drop(vanishing);
    eventually(false, || names.iter().any(|queue| observer.has_queue(queue)));
}

#[apply(on_any_broker)]
fn auto_delete_fires_when_the_last_consumer_leaves(broker: &Broker) {
    let channel = broker.channel();
    let declare = |label| channel.declare(&broker.name(label), QueueDeclareOptions::default().auto_delete(), table! {});
    let queue = declare("cancelled");
    channel.send(&queue, ["a get is no consumer"]);
    channel.drain(&queue);
    let (first, second) = (channel.consume(&queue), channel.consume(&queue));
    first.cancel();
    assert!(channel.has_queue(&queue));
    second.cancel();
    assert!(!channel.has_queue(&queue));

    let queue = declare("abandoned");
    broker.raw().consume(&queue, "tag");
    eventually(false, || channel.has_queue(&queue));
}
