//! Who gets a queue's messages: turns, priorities, exclusive and single active consumers, cancelling.

use shardmq::amqp::method::*;

use crate::support::raw::*;
use crate::support::*;

#[apply(on_any_broker)]
fn consumers_take_strict_turns(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    let mut consumers = [(); 3].map(|()| broker.channel().consume(&queue));
    channel.send(&queue, numbers(0..9));
    let shares = consumers.each_mut().map(|consumer| bodies(&consumer.take(3)).concat());
    assert_eq!(shares, ["036", "147", "258"]);
}

#[apply(on_any_broker)]
fn get_reports_what_is_left_and_sees_the_channels_publishes(broker: &Broker) {
    let mut client = broker.raw();
    let mut delivery_tag = 0;
    for queue in &broker.channel().several_queues() {
        let get = BasicGet { queue, no_ack: true, ticket: 0 };
        client.publish(to_queue(queue), b"first");
        client.publish(to_queue(queue), b"second");
        for (body, message_count) in [("first", 1), ("second", 0)] {
            delivery_tag += 1;
            let routing_key = queue.as_bytes();
            client.call(1, get, BasicGetOk { delivery_tag, routing_key, message_count, ..Default::default() });
            assert_eq!(client.content().body(), body.as_bytes());
        }
        client.call(1, get, BasicGetEmpty::default());
    }
}

#[apply(on_any_broker)]
fn consumer_tags_are_made_up_or_must_be_unique(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    let tags = [(); 2].map(|()| channel.consume(&queue).tag());
    assert!(tags[0].starts_with("amq.ctag-") && tags[0] != tags[1], "{tags:?}");

    let mut client = broker.raw();
    let cancel = BasicCancel { consumer_tag: "tag", no_wait: false };
    client.call(1, cancel, BasicCancelOk { consumer_tag: "tag" });
    client.consume(&queue, "tag");
    client.call(1, cancel, BasicCancelOk { consumer_tag: "tag" });
    client.consume(&queue, "tag");
    client.send(1, BasicConsume { queue: &queue, consumer_tag: "tag", ..Default::default() });
    client.expect_connection_error(530, "attempt to reuse consumer tag 'tag'", BasicConsume::ID);
}

#[apply(on_any_broker)]
fn a_cancel_leaves_held_deliveries_to_be_settled(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    channel.send(&queue, ["acked", "requeued"]);
    let mut consumer = channel.consume(&queue);
    let held = consumer.take(2);
    consumer.cancel();
    assert_eq!((channel.ready(&queue), channel.consumers(&queue)), (0, 0));

    channel.ack(held[0].tag);
    channel.requeue(held[1].tag);
    assert_eq!(channel.drain(&queue), ["requeued"]);
}

#[apply(on_any_broker)]
fn a_cancel_in_mid_flow_loses_nothing_and_nothing_follows_its_ok(broker: &Broker) {
    let channel = broker.channel();
    let mut client = broker.raw();
    let sent = numbers(0..300);
    for queue in &channel.several_queues()[..4] {
        channel.send(queue, &sent);
        let consume = BasicConsume { queue, consumer_tag: "tag", no_ack: true, ..Default::default() };
        client.call(1, consume, BasicConsumeOk { consumer_tag: "tag" });
        client.send(1, BasicCancel { consumer_tag: "tag", no_wait: false });
        let mut received = Vec::new();
        while let Method::BasicDeliver(_) = client.next_frame().method() {
            received.push(String::from_utf8(client.content().body()).unwrap());
        }
        received.extend(channel.drain(queue));
        assert_eq!(received, sent);
        client.round_trip(1);
    }
}

#[apply(on_any_broker)]
fn deleting_a_queue_tells_the_consumers_that_asked_to_know(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    let consumer = broker.channel().consume(&queue);
    let mut told = broker.socket().opened_with(announcing("consumer_cancel_notify").as_table(), TUNING);
    let mut not_told = broker.raw();
    told.consume(&queue, "tag");
    not_told.consume(&queue, "tag");

    channel.delete_queue(&queue);
    assert!(consumer.until_cancelled().is_empty());
    told.expect(1, BasicCancel { consumer_tag: "tag", no_wait: true });
    told.consume(&channel.queue("another"), "tag");
    not_told.round_trip(1);
}

#[apply(on_any_broker)]
fn an_exclusive_consumer_tolerates_no_other(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    let exclusively = |channel: &Channel| {
        channel.consume_with(&queue, BasicConsumeOptions { exclusive: true, ..Default::default() }, table! {})
    };
    let detail = &format!("queue '{queue}' in vhost '/' in exclusive use");

    let ordinary = channel.consume(&queue);
    broker.channel().refuses(403, detail, exclusively);
    ordinary.cancel();

    let exclusive = exclusively(&channel);
    broker.channel().refuses(403, detail, |channel| channel.consume(&queue));
    exclusive.cancel();
    assert_eq!(channel.refusal(|channel| channel.consume(&queue)), None);
}

#[apply(on_any_broker)]
fn a_higher_priority_consumer_is_served_until_it_is_full(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    let [mut low, mut high, mut normal] =
        [table! { "x-priority" => -1 }, table! { "x-priority" => 5 }, table! {}].map(|args| {
            let channel = broker.channel();
            channel.prefetch(2);
            channel.consume_with(&queue, Default::default(), args)
        });
    channel.send(&queue, numbers(0..6));
    assert_eq!(
        [&mut high, &mut normal, &mut low].map(|consumer| bodies(&consumer.take(2)).concat()),
        ["01", "23", "45"]
    );
}

#[apply(on_any_broker)]
fn a_single_active_consumer_gets_everything_until_it_leaves(broker: &Broker) {
    let (channel, first_channel, second_channel) = (broker.channel(), broker.channel(), broker.channel());
    let queue = channel.queue_with("queue", table! { "x-single-active-consumer" => true });
    first_channel.prefetch(2);
    let mut first = first_channel.consume(&queue);
    let mut second = second_channel.consume(&queue);
    let mut third = channel.consume_with(&queue, Default::default(), table! { "x-priority" => 9 });

    channel.send(&queue, numbers(0..4));
    assert_eq!(bodies(&first.take(2)), ["0", "1"]);
    assert_eq!((channel.ready(&queue), channel.consumers(&queue)), (2, 3));

    // Its priority has won it nothing.
    assert!(third.cancel().is_empty());
    first.cancel();
    assert_eq!(bodies(&second.take(2)), ["2", "3"]);

    third = channel.consume(&queue);
    second_channel.close_connection();
    assert_eq!(bodies(&third.take(2)), ["2", "3"]);
}

#[apply(on_any_broker)]
fn a_channel_that_deletes_its_own_queue_hears_delete_ok_first(broker: &Broker) {
    use shardmq::amqp::method::{BasicCancel, QueueDelete, QueueDeleteOk};

    for queue in broker.channel().several_queues() {
        let mut client = broker.socket().opened_with(raw::announcing("consumer_cancel_notify").as_table(), raw::TUNING);
        client.consume(&queue, "tag");
        client.call(1, QueueDelete { queue: &queue, ..Default::default() }, QueueDeleteOk { message_count: 0 });
        client.expect(1, BasicCancel { consumer_tag: "tag", no_wait: true });
    }
}

#[apply(on_any_broker)]
fn the_single_active_consumer_is_followed_by_the_highest_priority(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue_with("queue", table! { "x-single-active-consumer" => true });
    let (first, _earlier) = (channel.consume(&queue), channel.consume(&queue));
    let mut urgent = channel.consume_with(&queue, Default::default(), table! { "x-priority" => 1 });
    assert!(first.cancel().is_empty());
    channel.send(&queue, ["next"]);
    assert_eq!(urgent.receive().body, "next");
}
