//! The `x-delayed-message` exchange.

use std::time::{Duration, Instant};

use lapin::BasicProperties;

use crate::support::*;

const KIND: &str = "x-delayed-message";
const HOUR_MS: i64 = 3_600_000;

fn delayed_exchange(channel: &Channel, label: &str, kind: &str) -> String {
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    channel.exchange_with(label, KIND, durable, table! { "x-delayed-type" => kind })
}

fn delay(value: impl IntoValue) -> BasicProperties {
    headers(table! { "x-delay" => value })
}

#[apply(on_shardmq)]
fn a_message_is_routed_when_its_delay_is_over(broker: &Broker) {
    let channel = broker.channel();
    let exchange = delayed_exchange(&channel, "later", "topic");
    let (queue, other) = (channel.bound_queue("queue", &exchange, "a.*"), channel.bound_queue("other", &exchange, "b"));
    let mut consumer = channel.consume(&queue);
    let sent = Instant::now();
    channel.publish_with(&exchange, "a.far", "far", delay(HOUR_MS));
    channel.publish_with(&exchange, "a.near", "near", delay(100_u8));

    let message = consumer.receive();
    assert!(sent.elapsed() >= Duration::from_millis(100));
    assert_eq!((&*message.body, &message.exchange, &*message.routing_key), ("near", &exchange, "a.near"));
    assert_eq!(message.header("x-delay"), Some((-100_i64).into_value()));
    assert_eq!((consumer.cancel().len(), channel.ready(&other)), (0, 0));
}

#[apply(on_shardmq)]
fn only_a_positive_number_delays(broker: &Broker) {
    let channel = broker.channel();
    let exchange = delayed_exchange(&channel, "later", "fanout");
    let queue = channel.bound_queue("queue", &exchange, "");
    for waits in [delay(HOUR_MS), delay("3600000"), delay(3.6e6_f64), delay(i64::MAX), delay("99999999999999999999")] {
        channel.publish_with(&exchange, "", "waits", waits);
    }
    for passes in [properties(), delay(0), delay(-5), delay("soon"), delay(true)] {
        channel.publish_with(&exchange, "", "passes", passes);
    }
    assert_eq!(channel.drain(&queue), ["passes"; 5]);
}

#[apply(on_shardmq)]
fn the_exchange_needs_a_type_to_route_by(broker: &Broker) {
    let channel = broker.channel();
    let unknown = "'x-delayed-type' must be an existing exchange type";
    for (args, complaint) in [
        (table! {}, unknown),
        (table! { "x-delayed-type" => "nonsense" }, unknown),
        (table! { "x-delayed-type" => KIND }, "'x-delayed-message' can't be used for 'x-delayed-type'"),
    ] {
        let declare = |channel: &Channel| channel.exchange_with("bad", KIND, Default::default(), args);
        channel.refuses(406, format!("Invalid argument, {complaint}"), declare);
    }
    delayed_exchange(&channel, "later", "direct");
    assert!(matches!(channel.refusal(|channel| delayed_exchange(channel, "later", "topic")), Some((406, _))));
}

#[apply(on_shardmq)]
fn its_queue_is_out_of_reach_and_goes_with_it(broker: &Broker) {
    let channel = broker.channel();
    let exchange = delayed_exchange(&channel, "later", "fanout");
    channel.publish_with(&exchange, "", "dropped", delay(300));
    assert!(!channel.has_queue(&exchange));
    assert_eq!(channel.offer("", &exchange, "nowhere"), Outcome::Returned);
    let hidden_type = table! { "x-queue-type" => "delay" };
    assert!(matches!(channel.refusal(|channel| channel.durable_queue("like", hidden_type)), Some((406, _))));

    channel.delete_exchange(&exchange);
    delayed_exchange(&channel, "later", "fanout");
    // MassTransit gives a queue the name of its exchange.
    let namesake = channel.declare(&exchange, Default::default(), table! {});
    channel.bind(&exchange, &namesake, "");
    channel.publish_with(&exchange, "", "kept", delay(400));
    assert_eq!(channel.await_message(&namesake).body, "kept");
}

#[apply(on_shardmq)]
fn it_works_behind_another_exchange_and_for_dead_letters(broker: &Broker) {
    let channel = broker.channel();
    let (front, exchange) = (channel.exchange("front", "fanout"), delayed_exchange(&channel, "later", "fanout"));
    channel.bind_exchange(&front, &exchange, "");
    let at_once = channel.queue_with("at-once", table! { "x-dead-letter-exchange" => &exchange });
    channel.bind(&front, &at_once, "");
    let later = channel.bound_queue("later", &exchange, "");

    channel.publish_with(&front, "", "message", delay(50).with_expiration("600000".into()));
    let first = channel.get(&at_once);
    assert_eq!(channel.await_message(&later).exchange, front);
    let rejected = Instant::now();
    channel.reject(first.tag);
    channel.await_message(&later).assert_died_of("rejected");
    assert!(rejected.elapsed() >= Duration::from_millis(50));
}

#[apply(on_shardmq)]
fn confirmed_messages_outlast_crashes_in_order(broker: &mut Broker) {
    let channel = broker.channel();
    let (exchange, queue) = (delayed_exchange(&channel, "later", "fanout"), channel.durable_queue("queue", table! {}));
    channel.bind(&exchange, &queue, "");
    let message = |body| ("", body, delay(2_000).with_delivery_mode(2));
    channel.publish_with(&exchange, "", "next year", delay(365 * 24 * HOUR_MS));
    let sent = Instant::now();
    channel.publish_all(&exchange, numbers(0..1_000).into_iter().map(message));
    broker.restart();
    broker.channel().publish_all(&exchange, numbers(1_000..1_100).into_iter().map(message));
    broker.crash_and_restart();

    let mut consumer = broker.channel().consume(&queue);
    let mut received = vec![consumer.receive().body];
    assert!(sent.elapsed() >= Duration::from_secs(2));
    // On a slow machine some come due just before the crash, and so come twice.
    while received.len() < 1_100 {
        let body = consumer.receive().body;
        received.extend((!received.contains(&body)).then_some(body));
    }
    assert_eq!(received, numbers(0..1_100));
}
