//! Delivery tags, the ways to settle them, and what becomes of messages that nobody settles.

use shardmq::amqp::method::*;
use shardmq::amqp::{TableBuf, Value};

use crate::support::*;

/// Takes all that is ready, as bodies with a `*` after the redelivered ones.
fn flagged(channel: &Channel, queue: &str) -> Vec<String> {
    let messages = (0..channel.ready(queue)).map(|_| channel.get(queue));
    messages.map(|message| message.body + if message.redelivered { "*" } else { "" }).collect()
}

#[apply(on_any_broker)]
fn tags_count_from_one_on_each_channel(broker: &Broker) {
    let channel = broker.channel();
    let queues = channel.several_queues();
    queues.iter().for_each(|queue| channel.send(queue, ["message"]));
    let tags = [
        channel.get(&queues[0]).tag,
        channel.consume(&queues[1]).receive().tag,
        channel.consume_no_ack(&queues[2]).receive().tag,
        channel.sibling().get(&queues[3]).tag,
        channel.get(&queues[4]).tag,
    ];
    assert_eq!(tags, [1, 2, 3, 1, 4]);
}

#[apply(on_any_broker)]
fn one_ack_or_nack_settles_messages_of_many_queues(broker: &Broker) {
    let channel = broker.channel();
    let queues = channel.several_queues();
    queues.iter().for_each(|queue| channel.send(queue, ["acked", "dropped", "requeued", "held"]));
    let worker = broker.channel();
    let [acked, dropped, requeued, _held] =
        [(); 4].map(|()| queues.iter().map(|queue| worker.get(queue).tag).max().unwrap());

    worker.ack(acked - 3);
    worker.ack_through(acked);
    worker.nack(dropped, BasicNackOptions { multiple: true, requeue: false });
    worker.nack(requeued, BasicNackOptions { multiple: true, requeue: true });
    queues.iter().for_each(|queue| channel.await_ready(queue, 1));
    worker.close();
    for queue in &queues {
        channel.await_ready(queue, 2);
        assert_eq!(flagged(&channel, queue), ["requeued*", "held*"]);
    }
}

#[apply(on_any_broker)]
fn tag_zero_with_multiple_means_everything(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    channel.ack_through(0);
    channel.send(&queue, ["a", "b"]);
    flagged(&channel, &queue);
    channel.nack(0, BasicNackOptions { multiple: true, requeue: true });
    channel.await_ready(&queue, 2);
    assert_eq!(flagged(&channel, &queue), ["a*", "b*"]);
    channel.ack_through(0);
    channel.recover();
    assert!(channel.drain(&queue).is_empty());
}

#[apply(on_any_broker)]
fn an_unknown_or_settled_tag_closes_the_channel(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    channel.refuses(406, "unknown delivery tag 0", |channel| channel.ack(0));
    channel.refuses(406, "unknown delivery tag 7", |channel| channel.ack(7));
    channel.refuses(406, "unknown delivery tag 7", |channel| channel.ack_through(7));
    channel.refuses(406, "unknown delivery tag 7", |channel| channel.reject(7));
    channel.refuses(406, "unknown delivery tag 7", |channel| channel.nack(7, BasicNackOptions::default()));

    channel.send(&queue, ["acked twice", "needs no ack"]);
    channel.refuses(406, "unknown delivery tag 1", |channel| {
        channel.ack(channel.get(&queue).tag);
        channel.ack(1);
    });
    channel.refuses(406, "unknown delivery tag 1", |channel| {
        assert_eq!(channel.drain(&queue), ["needs no ack"]);
        channel.ack(1);
    });
}

#[apply(on_any_broker)]
fn a_requeued_message_returns_to_its_place(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    channel.send(&queue, numbers(0..6));
    let tags = [(); 5].map(|()| channel.get(&queue).tag);
    channel.requeue(tags[4]);
    channel.reject(tags[1]);
    channel.nack(tags[0], BasicNackOptions { multiple: false, requeue: true });
    channel.nack(tags[3], BasicNackOptions { multiple: false, requeue: false });
    channel.requeue(tags[2]);
    channel.await_ready(&queue, 4);
    assert_eq!(flagged(&channel, &queue), ["0*", "2*", "4*", "5"]);
}

#[apply(on_any_broker)]
fn unacked_messages_return_in_order_however_their_holder_goes(broker: &Broker) {
    let channel = broker.channel();
    let queues = channel.several_queues();
    let assert_all_return = |hold_and_go: &dyn Fn()| {
        queues.iter().for_each(|queue| channel.send(queue, ["a", "b", "c"]));
        hold_and_go();
        for queue in &queues {
            channel.await_ready(queue, 3);
            assert_eq!(flagged(&channel, queue), ["a*", "b*", "c"]);
        }
    };
    let hold = |holder: &Channel| {
        holder.prefetch(1);
        for queue in &queues {
            holder.get(queue);
            let mut consumer = holder.consume(queue);
            consumer.receive();
            consumer.cancel();
        }
    };

    let keeper = broker.channel();
    for leave in [Channel::recover, Channel::close, Channel::close_connection] {
        assert_all_return(&|| {
            let holder = keeper.sibling();
            hold(&holder);
            leave(&holder);
        });
    }
    assert_all_return(&|| {
        broker.channel().refuses(406, "unknown delivery tag 999", |holder| {
            hold(holder);
            holder.ack(999);
        });
    });
    assert_all_return(&|| {
        let mut vanishing = broker.raw();
        vanishing.call(1, BasicQos { prefetch_count: 2, ..Default::default() }, BasicQosOk {});
        for queue in &queues {
            vanishing.consume(queue, queue);
            for _ in 0..2 {
                vanishing.receive(1, BasicDeliver::ID);
                vanishing.content();
            }
        }
    });
}

#[apply(on_any_broker)]
fn what_one_consumer_drops_goes_to_another(broker: &Broker) {
    let (failing, channel) = (broker.channel(), broker.channel());
    let queue = channel.queue("queue");
    let mut first = failing.consume(&queue);
    channel.send(&queue, ["job"]);
    assert!(!first.receive().redelivered);
    let mut second = channel.consume(&queue);
    failing.close();
    assert!(second.receive().redelivered);
}

#[apply(on_any_broker)]
fn no_ack_deliveries_never_return(broker: &Broker) {
    let (leaving, channel) = (broker.channel(), broker.channel());
    let queue = channel.queue("queue");
    channel.send(&queue, ["gone", "gone"]);
    let mut consumer = leaving.consume_no_ack(&queue);
    consumer.take(2);
    leaving.close();
    eventually(0, || channel.consumers(&queue));
    assert_eq!(channel.ready(&queue), 0);
}

/// RabbitMQ has this too, but looks only once a minute.
#[apply(on_shardmq)]
fn a_consumer_timeout_applies_where_it_is_asked_for(broker: &Broker) {
    let channel = broker.channel();
    let patient = channel.queue("patient");
    channel.send(&patient, ["held throughout"]);
    let mut consumer = channel.consume(&patient);
    let held = consumer.receive();

    let timeout = TableBuf::default().with("x-consumer-timeout", Value::I32(200));
    for (queue, arguments) in [
        (channel.queue_with("by-queue", table! { "x-consumer-timeout" => 200 }), TableBuf::default()),
        (channel.queue("by-consumer"), timeout),
    ] {
        channel.send(&queue, ["slow"]);
        let mut client = broker.raw();
        let consume =
            BasicConsume { queue: &queue, no_wait: true, arguments: arguments.as_table(), ..Default::default() };
        client.send(1, BasicConsume { consumer_tag: "tag", ..consume });
        client.receive(1, BasicDeliver::ID);
        client.content();

        let received = client.receive(1, ChannelClose::ID);
        let close = ChannelClose::decode(&received.payload).unwrap();
        let text = String::from_utf8_lossy(close.reply_text);
        assert_eq!(close.reply_code, 406);
        assert!(text.starts_with(&reply_text(406, "delivery acknowledgement on channel 1 timed out")), "{text}");
        client.send(1, ChannelCloseOk {});
        assert!(broker.channel().await_message(&queue).redelivered);
    }

    channel.ack(held.tag);
    assert!(consumer.cancel().is_empty());
}

#[apply(on_any_broker)]
fn a_channel_that_closes_gives_back_any_number_in_order(broker: &Broker) {
    let (channel, hoarder) = (broker.channel(), broker.channel());
    let queue = channel.queue("queue");
    channel.send(&queue, numbers(0..5_000));
    let mut holding = hoarder.consume(&queue);
    holding.take(5_000);
    let mut next = channel.consume_no_ack(&queue);
    hoarder.close();
    assert_eq!(bodies(&next.take(5_000)), numbers(0..5_000));
}
