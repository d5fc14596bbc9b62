//! Publisher confirms and mandatory returns.

use std::collections::BTreeMap;

use shardmq::amqp::method::*;
use shardmq::amqp::{PERSISTENT, Properties};

use crate::support::raw::*;
use crate::support::*;

fn confirming(broker: &Broker) -> Raw {
    let mut client = broker.raw();
    client.call(1, ConfirmSelect::default(), ConfirmSelectOk {});
    client
}

/// Reads confirms until the tags from 1 to `last` are settled, each once. Says which were acked.
fn read_confirms(client: &mut Raw, last: u64) -> Vec<bool> {
    let mut acked = BTreeMap::new();
    while acked.len() < last as usize {
        let (tag, multiple, is_ack) = match client.next_frame().method() {
            Method::BasicAck(ack) => (ack.delivery_tag, ack.multiple, true),
            Method::BasicNack(nack) => (nack.delivery_tag, nack.multiple, false),
            other => panic!("expected a confirm, but got {other:?}"),
        };
        assert!((1..=last).contains(&tag) && !acked.contains_key(&tag), "tag {tag} is not outstanding");
        for tag in if multiple { 1 } else { tag }..=tag {
            acked.entry(tag).or_insert(is_ack);
        }
    }
    acked.into_values().collect()
}

#[apply(on_any_broker)]
fn tags_start_at_the_first_select_and_survive_a_second(broker: &Broker) {
    let queue = broker.channel().queue("queue");
    let mut client = broker.raw();
    client.publish(to_queue(&queue), b"not counted");
    for delivery_tag in 1..=2 {
        client.call(1, ConfirmSelect::default(), ConfirmSelectOk {});
        client.publish(to_queue(&queue), b"counted");
        let received = client.receive(1, BasicAck::ID);
        assert_eq!(BasicAck::decode(&received.payload).unwrap().delivery_tag, delivery_tag);
    }
}

#[apply(on_any_broker)]
fn each_tag_is_settled_once_and_rightly_when_queues_answer_at_different_speeds(broker: &Broker) {
    let channel = broker.channel();
    let full = channel.queue_with("full", table! { "x-max-length" => 0, "x-overflow" => "reject-publish" });
    let mut keys = vec![channel.durable_queue("durable", table! {}), full.clone(), broker.name("missing")];
    keys.extend(channel.several_queues());
    let mut properties = Vec::new();
    Properties { delivery_mode: Some(PERSISTENT), ..Default::default() }.encode(&mut properties);

    let mut random = fastrand::Rng::with_seed(1);
    let targets: Vec<_> = (0..1000).map(|_| random.choice(&keys).unwrap()).collect();
    let mut client = confirming(broker);
    client
        .write(&targets.iter().flat_map(|key| message_frames(1, to_queue(key), &properties, b"x")).collect::<Vec<_>>());
    let expected: Vec<_> = targets.iter().map(|key| **key != full).collect();
    assert_eq!(read_confirms(&mut client, 1000), expected);
    client.round_trip(1);
}

#[apply(on_any_broker)]
fn a_confirm_means_that_every_queue_has_the_message(broker: &Broker) {
    let (publisher, observer) = (broker.channel(), broker.channel());
    let exchange = publisher.exchange("exchange", "fanout");
    let queues = publisher.several_queues();
    queues.iter().for_each(|queue| publisher.bind(&exchange, queue, ""));
    for count in 1..=5 {
        publisher.publish(&exchange, "", "message");
        assert_eq!(queues.each_ref().map(|queue| observer.ready(queue)), [count; SEVERAL]);
    }
}

#[apply(on_any_broker)]
fn one_refusing_queue_nacks_and_the_others_keep_their_copies(broker: &Broker) {
    let channel = broker.channel();
    let exchange = channel.exchange("exchange", "fanout");
    let full = channel.queue_with("full", table! { "x-max-length" => 0, "x-overflow" => "reject-publish" });
    let queues = channel.several_queues();
    queues.iter().chain([&full]).for_each(|queue| channel.bind(&exchange, queue, ""));
    assert_eq!(channel.offer(&exchange, "", "partly"), Outcome::Nacked);
    queues.iter().for_each(|queue| channel.await_ready(queue, 1));
}

#[apply(on_any_broker)]
fn an_unroutable_mandatory_message_is_returned_whole_before_its_ack(broker: &Broker) {
    let missing = broker.name("missing");
    let mut properties = Vec::new();
    Properties { message_id: Some(b"id"), ..Default::default() }.encode(&mut properties);
    let body = vec![7; 300_000];

    let mut client = confirming(broker);
    client.write(&message_frames(1, BasicPublish { mandatory: true, ..to_queue(&missing) }, &properties, &body));
    client.expect(
        1,
        BasicReturn { reply_code: 312, reply_text: "NO_ROUTE", exchange: b"", routing_key: missing.as_bytes() },
    );
    let returned = client.content();
    assert!(returned.properties == properties && returned.body() == body);
    assert_eq!(read_confirms(&mut client, 1), [true]);
}

#[apply(on_any_broker)]
fn only_unroutable_mandatory_messages_are_returned(broker: &Broker) {
    let (queue, missing) = (broker.channel().queue("queue"), broker.name("missing"));
    let mut client = broker.raw();
    client.publish(to_queue(&missing), b"dropped");
    client.publish(BasicPublish { mandatory: true, ..to_queue(&queue) }, b"routed");
    client.publish(BasicPublish { mandatory: true, ..to_queue(&missing) }, b"returned");
    client.receive(1, BasicReturn::ID);
    assert_eq!(client.content().body(), b"returned");
    client.round_trip(1);
}
