//! basic.qos: limits for each consumer, and one for a whole channel whose queues are on many shards.

use std::collections::BTreeMap;

use shardmq::amqp::method::*;

use crate::support::*;

/// Asserts that the consumer is sent `count` more messages, and then none although `left` are ready.
#[track_caller]
fn assert_takes(channel: &Channel, queue: &str, consumer: &mut Consumer, count: usize, left: u32) {
    consumer.take(count);
    assert_eq!(channel.ready(queue), left);
}

#[apply(on_any_broker)]
fn each_settled_delivery_makes_room_for_one(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    channel.send(&queue, numbers(0..10));
    channel.prefetch(3);
    let mut consumer = channel.consume(&queue);
    assert_takes(&channel, &queue, &mut consumer, 3, 7);
    channel.ack(2);
    assert_takes(&channel, &queue, &mut consumer, 1, 6);
    channel.reject(4);
    assert_takes(&channel, &queue, &mut consumer, 1, 5);
    channel.ack_through(5);
    assert_takes(&channel, &queue, &mut consumer, 3, 2);
    channel.requeue(6);
    assert_takes(&channel, &queue, &mut consumer, 1, 2);
}

#[apply(on_any_broker)]
fn each_consumer_keeps_the_limit_it_started_with(broker: &Broker) {
    for limits in [[100, 1], [1, 100]] {
        let channel = broker.channel();
        let subscriptions = limits.map(|limit| {
            let queue = channel.queue(&format!("{limit}-of-{limits:?}"));
            channel.prefetch(limit);
            (channel.consume(&queue), queue, limit)
        });
        for (mut consumer, queue, limit) in subscriptions {
            channel.send(&queue, numbers(0..110));
            assert_takes(&channel, &queue, &mut consumer, limit.into(), (110 - limit).into());
        }
    }
}

/// Celery does this to go on working while it holds tasks that aren't due.
#[apply(on_shardmq)]
fn a_later_qos_raises_a_live_consumer(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    channel.send(&queue, numbers(0..10));
    channel.prefetch(2);
    let mut consumer = channel.consume(&queue);
    assert_takes(&channel, &queue, &mut consumer, 2, 8);
    channel.prefetch(5);
    assert_takes(&channel, &queue, &mut consumer, 3, 5);
    channel.ack(5);
    assert_takes(&channel, &queue, &mut consumer, 1, 4);
}

#[apply(on_any_broker)]
fn prefetch_holds_back_neither_get_nor_no_ack(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    channel.send(&queue, numbers(0..6));
    channel.prefetch(1);
    channel.global_prefetch(1);
    assert_eq!([(); 3].map(|()| channel.get(&queue).body), ["0", "1", "2"]);
    assert_eq!(bodies(&channel.consume_no_ack(&queue).take(3)), ["3", "4", "5"]);
}

#[apply(on_any_broker)]
fn a_global_limit_is_shared_and_can_be_raised_or_lifted(broker: &Broker) {
    let channel = broker.channel();
    let queues = channel.several_queues();
    queues.iter().for_each(|queue| channel.send(queue, numbers(0..4)));
    let held = || 4 * SEVERAL as u32 - queues.iter().map(|queue| channel.ready(queue)).sum::<u32>();

    channel.global_prefetch(3);
    let consumers = queues.each_ref().map(|queue| channel.consume(queue));
    eventually(3, held);
    channel.global_prefetch(7);
    eventually(7, held);
    assert_eq!(consumers.map(|consumer| consumer.cancel().len()).iter().sum::<usize>(), 7);

    let _consumers = queues.each_ref().map(|queue| channel.consume(queue));
    assert_eq!(held(), 7, "deliveries of cancelled consumers still count");
    channel.global_prefetch(0);
    eventually(4 * SEVERAL as u32, held);
}

#[apply(on_any_broker)]
fn a_global_limit_of_one_starves_no_queue(broker: &Broker) {
    let channel = broker.channel();
    let queues = channel.several_queues();
    let mut client = broker.raw();
    client.call(1, BasicQos { prefetch_count: 1, global: true, prefetch_size: 0 }, BasicQosOk {});
    queues.iter().for_each(|queue| client.consume(queue, queue));

    // The idle half of the queues must not sit on the one credit.
    let busy = &queues[..SEVERAL / 2];
    busy.iter().for_each(|queue| channel.send(queue, [queue; 5]));
    let mut received = BTreeMap::new();
    for delivery_tag in 1..=5 * busy.len() as u64 {
        client.receive(1, BasicDeliver::ID);
        *received.entry(String::from_utf8(client.content().body()).unwrap()).or_insert(0) += 1;
        client.round_trip(1);
        client.send(1, BasicAck { delivery_tag, multiple: false });
    }
    assert_eq!(received, busy.iter().map(|queue| (queue.clone(), 5)).collect());
}

#[apply(on_any_broker)]
fn both_kinds_of_limit_apply_together(broker: &Broker) {
    let channel = broker.channel();
    let (first, second) = (channel.queue("first"), channel.queue("second"));
    channel.send(&first, numbers(0..5));
    channel.send(&second, numbers(0..5));
    channel.prefetch(2);
    channel.global_prefetch(3);
    let mut limited_alone = channel.consume(&first);
    assert_takes(&channel, &first, &mut limited_alone, 2, 3);
    assert_takes(&channel, &second, &mut channel.consume(&second), 1, 4);
}
