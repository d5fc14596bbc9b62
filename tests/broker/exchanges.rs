//! Declaring and deleting exchanges, and their flags: internal, auto-delete, alternate.

use crate::support::*;

const PLAIN: ExchangeDeclareOptions =
    ExchangeDeclareOptions { passive: false, durable: false, auto_delete: false, internal: false, nowait: false };
const DURABLE: ExchangeDeclareOptions = ExchangeDeclareOptions { durable: true, ..PLAIN };
const AUTO_DELETE: ExchangeDeclareOptions = ExchangeDeclareOptions { auto_delete: true, ..PLAIN };
const INTERNAL: ExchangeDeclareOptions = ExchangeDeclareOptions { internal: true, ..PLAIN };

#[apply(on_any_broker)]
fn the_standard_exchanges_exist_and_route(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    for (exchange, kind) in [
        ("amq.direct", "direct"),
        ("amq.fanout", "fanout"),
        ("amq.topic", "topic"),
        ("amq.headers", "headers"),
        ("amq.match", "headers"),
    ] {
        channel.declare_exchange(exchange, kind, DURABLE, table! {});
        channel.bind(exchange, &queue, &queue);
        channel.publish(exchange, &queue, &queue);
        channel.unbind(exchange, &queue, &queue, table! {});
        // On a shared broker, other people's messages may get in.
        assert!(channel.drain(&queue).contains(&queue), "{exchange}");
    }
}

#[apply(on_any_broker)]
fn reserved_names_are_protected(broker: &Broker) {
    let channel = broker.channel();
    channel.refuses(403, "exchange name 'amq.mine' contains reserved prefix 'amq.*'", |channel| {
        channel.declare_exchange("amq.mine", "direct", PLAIN, table! {});
    });
    channel.refuses(403, "deletion of system exchange 'amq.mine' in vhost '/' not allowed", |channel| {
        channel.delete_exchange("amq.mine");
    });

    let (queue, exchange) = (channel.queue("queue"), channel.exchange("exchange", "direct"));
    let detail = "operation not permitted on the default exchange";
    channel.refuses(403, detail, |channel| channel.declare_exchange("", "direct", DURABLE, table! {}));
    channel.refuses(403, detail, |channel| channel.check_exchange(""));
    channel.refuses(403, detail, |channel| channel.delete_exchange(""));
    channel.refuses(403, detail, |channel| channel.bind("", &queue, "key"));
    channel.refuses(403, detail, |channel| channel.unbind("", &queue, &queue, table! {}));
    channel.refuses(403, detail, |channel| channel.bind_exchange("", &exchange, "key"));
    channel.refuses(403, detail, |channel| channel.bind_exchange(&exchange, "", "key"));
}

#[apply(on_any_broker)]
fn a_redeclare_must_be_equivalent(broker: &Broker) {
    let channel = broker.channel();
    let exchange = channel.exchange("exchange", "topic");
    channel.declare_exchange(&exchange, "topic", PLAIN, table! { "unknown" => "ignored" });
    channel.declare_exchange(&exchange, "fanout", ExchangeDeclareOptions { passive: true, ..DURABLE }, table! {});

    let flag_set = "received 'true' but current is 'false'";
    for (key, kind, options, args, difference) in [
        ("type", "direct", PLAIN, table! {}, "received 'direct' but current is 'topic'"),
        ("durable", "topic", DURABLE, table! {}, flag_set),
        ("auto_delete", "topic", AUTO_DELETE, table! {}, flag_set),
        ("internal", "topic", INTERNAL, table! {}, flag_set),
        (
            "alternate-exchange",
            "topic",
            PLAIN,
            table! { "alternate-exchange" => "other" },
            "received the value 'other' of type 'longstr' but current is none",
        ),
    ] {
        let detail = format!("inequivalent arg '{key}' for exchange '{exchange}' in vhost '/': {difference}");
        channel.refuses(406, detail, |channel| channel.declare_exchange(&exchange, kind, options, args));
    }
}

#[apply(on_any_broker)]
fn an_unknown_type_is_refused(broker: &Broker) {
    broker
        .channel()
        .refuses(406, "unknown exchange type 'sideways'", |channel| channel.exchange("exchange", "sideways"));
}

#[apply(on_any_broker)]
fn a_missing_exchange_is_not_found_but_can_be_deleted(broker: &Broker) {
    let channel = broker.channel();
    let (missing, present, queue) = (broker.name("missing"), channel.exchange("present", "direct"), channel.queue("q"));
    let detail = &format!("no exchange '{missing}' in vhost '/'");
    channel.refuses(404, detail, |channel| channel.check_exchange(&missing));
    channel.refuses(404, detail, |channel| channel.publish(&missing, "key", "lost"));
    channel.refuses(404, detail, |channel| channel.bind(&missing, &queue, "key"));
    channel.refuses(404, detail, |channel| channel.bind_exchange(&missing, &present, "key"));
    channel.refuses(404, detail, |channel| channel.bind_exchange(&present, &missing, "key"));
    channel.delete_exchange(&missing);
}

#[apply(on_any_broker)]
fn deleting_an_exchange_takes_its_bindings_along(broker: &Broker) {
    let channel = broker.channel();
    let (source, exchange) = (channel.exchange("source", "fanout"), channel.exchange("exchange", "fanout"));
    channel.bind_exchange(&source, &exchange, "");
    let queue = channel.bound_queue("queue", &exchange, "");
    channel.refuses(406, format!("exchange '{exchange}' in vhost '/' in use"), |channel| {
        channel.delete_exchange_with(&exchange, ExchangeDeleteOptions { if_unused: true, nowait: false });
    });
    channel.delete_exchange(&exchange);
    assert!(!channel.has_exchange(&exchange));

    channel.exchange("exchange", "fanout");
    assert_eq!(channel.offer(&exchange, "", "lost"), Outcome::Returned);
    channel.bind(&exchange, &queue, "");
    assert_eq!(channel.offer(&source, "", "lost"), Outcome::Returned);
}

#[apply(on_any_broker)]
fn an_internal_exchange_is_reached_only_through_another(broker: &Broker) {
    let channel = broker.channel();
    let internal = channel.exchange_with("internal", "fanout", INTERNAL, table! {});
    let queue = channel.bound_queue("queue", &internal, "");
    channel.refuses(403, format!("cannot publish to internal exchange '{internal}' in vhost '/'"), |channel| {
        channel.publish(&internal, "", "direct");
    });

    let front = channel.exchange_with("front", "direct", PLAIN, table! { "alternate-exchange" => &internal });
    channel.bind_exchange(&front, &internal, "bound");
    channel.publish(&front, "bound", "by binding");
    channel.publish(&front, "other", "as alternate");
    assert_eq!(channel.drain(&queue), ["by binding", "as alternate"]);
}

#[apply(on_any_broker)]
fn auto_delete_fires_when_the_last_binding_goes(broker: &Broker) {
    let channel = broker.channel();
    let exchange = channel.exchange_with("exchange", "direct", AUTO_DELETE, table! {});
    let queue = channel.bound_queue("queue", &exchange, "one");
    channel.bind(&exchange, &queue, "two");
    channel.unbind(&exchange, &queue, "one", table! {});
    assert!(channel.has_exchange(&exchange));
    channel.unbind(&exchange, &queue, "two", table! {});
    assert!(!channel.has_exchange(&exchange));
}

#[apply(on_any_broker)]
fn auto_delete_cascades_from_a_deleted_queue(broker: &Broker) {
    let channel = broker.channel();
    let [top, bottom, unused] =
        ["top", "bottom", "unused"].map(|label| channel.exchange_with(label, "fanout", AUTO_DELETE, table! {}));
    channel.bind_exchange(&top, &bottom, "");
    channel.delete_queue(&channel.bound_queue("queue", &bottom, ""));
    assert_eq!([top, bottom, unused].map(|exchange| channel.has_exchange(&exchange)), [false, false, true]);
}

#[apply(on_any_broker)]
fn the_alternate_takes_what_matched_no_binding(broker: &Broker) {
    let channel = broker.channel();
    let exchange =
        channel.exchange_with("main", "direct", PLAIN, table! { "alternate-exchange" => &broker.name("spare") });
    assert_eq!(channel.offer(&exchange, "stray", "no alternate yet"), Outcome::Returned);

    let strays = channel.bound_queue("strays", &channel.exchange("spare", "fanout"), "");
    let wanted = channel.bound_queue("wanted", &exchange, "wanted");
    channel.bind_exchange(&exchange, &channel.exchange("dead-end", "fanout"), "dead-end");
    assert_eq!(channel.offer(&exchange, "wanted", "matched"), Outcome::Acked);
    assert_eq!(channel.offer(&exchange, "dead-end", "matched in vain"), Outcome::Returned);
    assert_eq!(channel.offer(&exchange, "stray", "unmatched"), Outcome::Acked);

    assert_eq!(channel.drain(&wanted), ["matched"]);
    let stray = channel.get(&strays);
    assert_eq!([&stray.exchange, &stray.routing_key, &stray.body], [&exchange, "stray", "unmatched"]);
    assert_eq!(channel.ready(&strays), 0);
}

#[apply(on_any_broker)]
fn a_ring_of_alternates_ends(broker: &Broker) {
    let channel = broker.channel();
    let [first, _, last] = [("a", "b"), ("b", "c"), ("c", "a")].map(|(label, next)| {
        channel.exchange_with(label, "direct", PLAIN, table! { "alternate-exchange" => &broker.name(next) })
    });
    let queue = channel.bound_queue("queue", &last, "known");
    assert_eq!(channel.offer(&first, "unknown", "round and round"), Outcome::Returned);
    channel.publish(&first, "known", "two steps on");
    assert_eq!(channel.drain(&queue), ["two steps on"]);
}
