//! Which queues each type of exchange chooses.

use crate::support::*;

#[apply(on_any_broker)]
fn the_default_exchange_routes_by_queue_name(broker: &Broker) {
    let channel = broker.channel();
    let queues = channel.several_queues();
    queues.iter().for_each(|queue| channel.send(queue, [queue]));
    for queue in queues {
        assert_eq!(channel.drain(&queue), [queue]);
    }
}

#[apply(on_any_broker)]
fn a_direct_key_reaches_every_queue_bound_with_it(broker: &Broker) {
    let channel = broker.channel();
    let exchange = channel.exchange("exchange", "direct");
    let keys = ["red", "", "*"];
    let queues = channel.several_queues();
    let bindings = || queues.iter().zip(keys.iter().cycle());
    bindings().for_each(|(queue, key)| channel.bind(&exchange, queue, key));
    for key in ["red", "Red", "", "*", "blue"] {
        channel.publish(&exchange, key, key);
    }
    for (queue, key) in bindings() {
        assert_eq!(channel.drain(queue), [*key]);
    }
}

#[apply(on_any_broker)]
fn a_fanout_ignores_keys(broker: &Broker) {
    let channel = broker.channel();
    let exchange = channel.exchange("exchange", "fanout");
    let queues = channel.several_queues();
    queues.iter().for_each(|queue| channel.bind(&exchange, queue, queue));
    channel.publish(&exchange, "", "first");
    channel.publish(&exchange, "anything", "second");
    for queue in &queues {
        assert_eq!(channel.drain(queue), ["first", "second"]);
    }
}

#[apply(on_any_broker)]
fn topic_patterns_match_by_words(broker: &Broker) {
    let keys = ["", ".", "a", "a.", "a.b", "a.x.b", "a.x.y.b", "ab", "a*", "*", "b"];
    let patterns: [(&str, &[&str]); 12] = [
        ("#", &keys),
        ("", &[""]),
        ("*", &["a", "ab", "a*", "*", "b"]),
        ("#.*", &keys[1..]),
        ("*.*", &[".", "a.", "a.b"]),
        ("a", &["a"]),
        ("a*", &["a*"]),
        ("a.*", &["a.", "a.b"]),
        ("a.#", &["a", "a.", "a.b", "a.x.b", "a.x.y.b"]),
        ("a.*.b", &["a.x.b"]),
        ("a.#.b", &["a.b", "a.x.b", "a.x.y.b"]),
        ("#.x.#.#", &["a.x.b", "a.x.y.b"]),
    ];
    let channel = broker.channel();
    let exchange = channel.exchange("exchange", "topic");
    let queues = patterns.map(|(pattern, _)| channel.bound_queue(pattern, &exchange, pattern));
    channel.publish_all(&exchange, keys.map(|key| (key, key, properties())));
    for ((pattern, matches), queue) in patterns.iter().zip(&queues) {
        assert_eq!(channel.drain(queue), *matches, "pattern {pattern:?}");
    }
}

#[apply(on_any_broker)]
fn headers_match_by_all_or_any(broker: &Broker) {
    let messages = [
        ("bare", properties()),
        ("a", headers(table! { "a" => 1_i8 })),
        ("ab", headers(table! { "a" => 1_i64, "b" => "two" })),
        ("b", headers(table! { "b" => "two" })),
        ("text", headers(table! { "a" => "1" })),
        ("float", headers(table! { "a" => 1.0 })),
        ("ax", headers(table! { "a" => 1, "x-c" => true })),
        ("x", headers(table! { "x-c" => true })),
        ("nested", headers(table! { "n" => table! { "list" => ["p", "q"] } })),
    ];
    let everything = messages.each_ref().map(|(body, _)| *body);
    let bindings: [(FieldTable, &[&str]); 11] = [
        (table! { "a" => 1, "b" => "two" }, &["ab"]),
        (table! { "x-match" => "all", "a" => 1 }, &["a", "ab", "ax"]),
        (table! { "x-match" => "any", "a" => 1, "b" => "two" }, &["a", "ab", "b", "ax"]),
        (table! { "x-match" => "all" }, &everything),
        (table! { "x-match" => "any" }, &[]),
        (table! { "x-match" => "all", "a" => 1, "x-c" => true }, &["a", "ab", "ax"]),
        (table! { "x-match" => "all-with-x", "a" => 1, "x-c" => true }, &["ax"]),
        (table! { "x-match" => "any-with-x", "b" => "two", "x-c" => true }, &["ab", "b", "ax", "x"]),
        (table! { "a" => AMQPValue::Void }, &["a", "ab", "text", "float", "ax"]),
        (table! { "n" => table! { "list" => ["p", "q"] } }, &["nested"]),
        (table! { "n" => table! { "list" => ["q", "p"] } }, &[]),
    ];
    let channel = broker.channel();
    let exchange = channel.exchange("exchange", "headers");
    let queue = |index: usize| channel.queue(&index.to_string());
    for (index, (args, _)) in bindings.iter().enumerate() {
        channel.bind_with(&exchange, &queue(index), "ignored", args.clone());
    }
    channel.publish_all(&exchange, messages.map(|(body, properties)| ("", body, properties)));
    for (index, (args, matches)) in bindings.iter().enumerate() {
        assert_eq!(channel.drain(&queue(index)), *matches, "{args:?}");
    }
}

#[apply(on_any_broker)]
fn an_unknown_x_match_is_refused(broker: &Broker) {
    let channel = broker.channel();
    let (exchange, queue) = (channel.exchange("exchange", "headers"), channel.queue("queue"));
    let detail = r#"Invalid x-match field value <<"some">>; expected all, any, all-with-x, or any-with-x"#;
    channel.refuses(406, detail, |channel| channel.bind_with(&exchange, &queue, "", table! { "x-match" => "some" }));
}
