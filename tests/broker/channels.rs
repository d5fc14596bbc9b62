//! Opening and closing channels, and how far an error reaches.

use shardmq::amqp::method::*;
use shardmq::amqp::{FrameKind, Table};

use crate::support::raw::*;
use crate::support::*;

/// Makes the broker close channel 1, and leaves that unanswered.
fn provoke_channel_error(client: &mut Raw) {
    client.send(1, BasicGet { queue: "no-such-queue", ..Default::default() });
    client.expect_channel_error(1, 404, "no queue 'no-such-queue' in vhost '/'", BasicGet::ID);
}

#[apply(on_any_broker)]
fn an_error_closes_only_its_channel_whose_number_is_free_at_once(broker: &Broker) {
    let mut client = broker.raw();
    client.open_channel(2);
    provoke_channel_error(&mut client);
    client.round_trip(2);
    client.send(1, ChannelCloseOk {});
    client.open_channel(1);
    client.round_trip(1);
}

#[apply(on_any_broker)]
fn frames_on_a_closing_channel_are_dropped(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    let mut client = broker.raw();
    provoke_channel_error(&mut client);
    client.publish(to_queue(&queue), b"too late");
    client.send(1, QueueDelete { queue: &queue, ..Default::default() });
    client.send(1, ChannelCloseOk {});
    client.open_channel(1);
    assert_eq!(channel.ready(&queue), 0);
}

#[apply(on_any_broker)]
fn crossing_closes_are_both_answered(broker: &Broker) {
    let mut client = broker.raw();
    provoke_channel_error(&mut client);
    client.call(1, ChannelClose { reply_code: 200, ..Default::default() }, ChannelCloseOk {});
    client.send(1, ChannelCloseOk {});
    client.open_channel(1);
}

#[apply(on_any_broker)]
fn a_reopened_channel_inherits_nothing(broker: &Broker) {
    let channel = broker.channel();
    let mut client = broker.raw();
    for queue in channel.several_queues() {
        channel.send(&queue, ["held"]);
        for redelivered in [false, true] {
            client.consume(&queue, "tag");
            let routing_key = queue.as_bytes();
            client.expect(
                1,
                BasicDeliver { consumer_tag: b"tag", delivery_tag: 1, redelivered, exchange: b"", routing_key },
            );
            client.content();
            client.call(1, ChannelClose::default(), ChannelCloseOk {});
            client.open_channel(1);
        }
    }
}

#[apply(on_any_broker)]
fn a_channel_must_be_opened_exactly_once(broker: &Broker) {
    let mut client = broker.raw();
    client.send(1, ChannelOpen::default());
    client.expect_connection_error(504, "second 'channel.open' seen", ChannelOpen::ID);

    let mut client = broker.raw();
    client.send(2, BasicQos::default());
    client.expect_connection_error(504, "expected 'channel.open'", BasicQos::ID);
}

#[apply(on_any_broker)]
fn channels_are_limited_to_the_agreed_number(broker: &Broker) {
    let mut client = broker.socket().opened_with(Table::default(), ConnectionTuneOk { channel_max: 2, ..TUNING });
    client.open_channel(2);
    client.send(3, ChannelOpen::default());
    let (code, text) = client.connection_error();
    assert_eq!(code, 530, "{text}");

    broker.raw().open_channel(2047);
}

#[apply(on_any_broker)]
fn what_rabbitmq_does_not_implement_closes_the_connection(broker: &Broker) {
    let immediate = BasicPublish { immediate: true, ..Default::default() };
    for (bytes, detail, failed) in [
        (message_frames(1, immediate, NO_PROPERTIES, b"now"), "immediate=true", BasicPublish::ID),
        (method_frame(1, BasicQos { prefetch_size: 1, ..Default::default() }), "prefetch_size!=0 (1)", BasicQos::ID),
        (method_frame(1, ChannelFlow { active: false }), "active=false", ChannelFlow::ID),
        (method_frame(1, BasicRecover { requeue: false }), "requeue=false", BasicRecover::ID),
    ] {
        let mut client = broker.raw();
        client.call(1, ChannelFlow { active: true }, ChannelFlowOk { active: true });
        client.write(&bytes);
        client.expect_connection_error(540, detail, failed);
    }
}

#[apply(on_any_broker)]
fn a_reply_text_is_cut_to_fit(broker: &Broker) {
    let name = "q".repeat(255);
    let whole = reply_text(404, &format!("no queue '{name}' in vhost '/'"));
    let refusal = broker.channel().refusal(|channel| channel.ready(&name));
    assert_eq!(refusal, Some((404, format!("{}...", &whole[..252]))));
}

#[apply(on_any_broker)]
fn no_wait_methods_take_effect_without_a_reply(broker: &Broker) {
    let (source, exchange, queue) = (&broker.name("source"), &broker.name("exchange"), &broker.name("queue"));
    let no_wait = true;
    let mut client = broker.raw();
    for exchange in [source, exchange] {
        client.send(1, ExchangeDeclare { exchange, kind: "fanout", no_wait, ..Default::default() });
    }
    client.send(1, QueueDeclare { queue, no_wait, ..Default::default() });
    client.send(1, ExchangeBind { source, destination: exchange, no_wait, ..Default::default() });
    client.send(1, QueueBind { queue, exchange, no_wait, ..Default::default() });
    client.send(1, QueuePurge { queue, no_wait, ticket: 0 });
    client.send(1, BasicConsume { queue, consumer_tag: "tag", no_wait, ..Default::default() });
    client.publish(BasicPublish { exchange: source.as_bytes(), ..Default::default() }, b"through");
    client.receive(1, BasicDeliver::ID);
    assert_eq!(client.content().body(), b"through");

    client.send(1, BasicCancel { consumer_tag: "tag", no_wait });
    client.send(1, ExchangeUnbind { source, destination: exchange, no_wait, ..Default::default() });
    client.send(1, ExchangeDelete { exchange, no_wait, ..Default::default() });
    client.send(1, QueueDelete { queue, no_wait, ..Default::default() });
    client.send(1, ConfirmSelect { no_wait });
    client.round_trip(1);
    let channel = broker.channel();
    assert!(!channel.has_queue(queue) && !channel.has_exchange(exchange));
}

#[apply(on_any_broker)]
fn the_frames_of_two_channels_may_interleave(broker: &Broker) {
    let channel = broker.channel();
    let queues = [(1, channel.queue("one")), (2, channel.queue("two"))];
    let mut client = broker.raw();
    client.open_channel(2);
    let frames = queues.each_ref().map(|(number, queue)| {
        let (start, end) = queue.as_bytes().split_at(2);
        [
            method_frame(*number, to_queue(queue)),
            header_frame(*number, queue.len(), NO_PROPERTIES),
            frame(FrameKind::Body, *number, start),
            frame(FrameKind::Body, *number, end),
        ]
    });
    for (first, second) in frames[0].iter().zip(&frames[1]) {
        client.write(&[first, &frame(FrameKind::Heartbeat, 0, &[]), second].map(Vec::as_slice).concat());
    }
    for (_, queue) in &queues {
        assert_eq!(&channel.await_message(queue).body, queue);
    }
}
