//! Input that breaks the protocol closes its connection with a reason, and touches nobody else.

use shardmq::amqp::method::*;
use shardmq::amqp::{FrameKind, LongStr, PROTOCOL_HEADER};

use crate::support::raw::*;
use crate::support::*;

/// Sends each input on a connection of its own, while a bystander holds a message and goes on working.
#[track_caller]
fn assert_each_closes_with(broker: &Broker, code: u16, inputs: &[(&str, Vec<u8>)]) {
    let bystander = broker.channel();
    let queue = bystander.queue("bystander");
    let mut consumer = bystander.consume(&queue);
    for (case, bytes) in inputs {
        let mut client = broker.raw();
        client.write(bytes);
        let (found, text) = client.connection_error();
        assert_eq!(found, code, "{case}: {text}");
        let name = reply_text(code, "");
        assert!(text.starts_with(&name) && text.len() > name.len(), "{case}: {text}");

        bystander.send(&queue, [case]);
        assert_eq!(consumer.receive().body, *case);
    }
}

/// Properties whose headers are `entries`, however wrong.
fn properties_with_headers(entries: &[u8]) -> Vec<u8> {
    [&[0x20, 0], &(entries.len() as u32).to_be_bytes()[..], entries].concat()
}

/// The entries of a table that is `depth` tables deep, counting itself.
fn nested_entries(depth: usize) -> Vec<u8> {
    (1..depth).fold(Vec::new(), |inner, _| [b"\x01kF", &(inner.len() as u32).to_be_bytes()[..], &inner].concat())
}

#[apply(on_any_broker)]
fn broken_framing_is_a_frame_error(broker: &Broker) {
    let mut bad_end = method_frame(1, BasicQos::default());
    *bad_end.last_mut().unwrap() = 0;
    let inputs = [
        ("a wrong end octet", bad_end),
        ("an unknown frame type", vec![9, 0, 1, 0, 0, 0, 0, 0xCE]),
        ("a frame over the limit", frame(FrameKind::Body, 1, &vec![0; FRAME_MAX + 1])),
        ("a size of 4 GiB with nothing behind it", vec![1, 0, 1, 0xFF, 0xFF, 0xFF, 0xFF]),
        ("a method cut short", frame(FrameKind::Method, 1, &[0, 60, 0, 10, 0])),
        ("a method with bytes to spare", frame(FrameKind::Method, 1, &[0, 90, 0, 10, 0])),
        ("half a method id", frame(FrameKind::Method, 1, &[0, 60])),
    ];
    assert_each_closes_with(broker, 501, &inputs);
}

#[apply(on_any_broker)]
fn frames_out_of_order_are_unexpected(broker: &Broker) {
    let publish = || method_frame(1, to_queue("nowhere"));
    let header = || header_frame(1, 4, NO_PROPERTIES);
    let body = || frame(FrameKind::Body, 1, b"bo");
    let inputs = [
        ("a header without a method", header()),
        ("a body without a method", body()),
        ("a body without a header", [publish(), body()].concat()),
        ("a method in place of the header", [publish(), publish()].concat()),
        ("two headers", [publish(), header(), header()].concat()),
        ("a method in the middle of a body", [publish(), header(), body(), publish()].concat()),
        ("a heartbeat on a channel", frame(FrameKind::Heartbeat, 1, &[])),
    ];
    assert_each_closes_with(broker, 505, &inputs);
}

#[apply(on_shardmq)]
fn malformed_tables_and_properties_are_frame_errors(broker: &Broker) {
    let publish = |properties: &[u8]| message_frames(1, to_queue("nowhere"), properties, b"body");
    let declare_with_bad_arguments = b"\x00\x32\x00\x0a\x00\x00\x01q\x00\x00\x00\x00\x03\x01k?";
    let inputs = [
        ("an unknown field type", publish(&properties_with_headers(b"\x01k?"))),
        ("a string longer than its table", publish(&properties_with_headers(b"\x01kS\xFF\xFF\xFF\xFF"))),
        ("a key without a value", publish(&properties_with_headers(b"\x01k"))),
        ("tables 65 deep", publish(&properties_with_headers(&nested_entries(65)))),
        ("tables 10,000 deep", publish(&properties_with_headers(&nested_entries(10_000)))),
        ("a flagged property that is missing", publish(&[0x80, 0])),
        ("an unknown field type in arguments", frame(FrameKind::Method, 1, declare_with_bad_arguments)),
    ];
    assert_each_closes_with(broker, 501, &inputs);
}

#[apply(on_any_broker)]
fn tables_may_nest_64_deep(broker: &Broker) {
    let queue = broker.channel().queue("queue");
    let properties = properties_with_headers(&nested_entries(64));
    let mut client = broker.raw();
    client.write(&message_frames(1, to_queue(&queue), &properties, b""));
    assert_eq!(client.get(&queue).properties, properties);
}

#[apply(on_shardmq)]
fn other_nonsense_closes_the_connection(broker: &Broker) {
    let overlong_body =
        [method_frame(1, to_queue("nowhere")), header_frame(1, 1, NO_PROPERTIES), frame(FrameKind::Body, 1, b"long")];
    for (case, bytes) in [
        ("an unknown method", frame(FrameKind::Method, 1, &[0, 99, 0, 99])),
        ("a method that only brokers send", method_frame(1, BasicQosOk {})),
        ("a channel's method on channel 0", method_frame(0, BasicQos::default())),
        ("a connection's method on a channel", method_frame(1, TUNING)),
        ("content on channel 0", header_frame(0, 0, NO_PROPERTIES)),
        ("a second connection.open", method_frame(0, ConnectionOpen { virtual_host: "/", ..Default::default() })),
        ("a body longer than announced", overlong_body.concat()),
    ] {
        let mut client = broker.raw();
        client.write(&bytes);
        let (code, text) = client.connection_error();
        assert!((501..=540).contains(&code), "{case}: {code} {text}");
    }
}

#[apply(on_any_broker)]
fn the_login_cannot_be_skipped(broker: &Broker) {
    let start_ok =
        |mechanism, response| ConnectionStartOk { mechanism, response: LongStr(response), ..Default::default() };
    let clients = [
        method_frame(0, TUNING),
        method_frame(0, ConnectionOpen { virtual_host: "/", ..Default::default() }),
        method_frame(1, ChannelOpen::default()),
        method_frame(0, start_ok("UNHEARD-OF", GUEST)),
        method_frame(0, start_ok("PLAIN", b"guest")),
        method_frame(0, start_ok("AMQPLAIN", b"\x05LOGIN?")),
    ]
    .map(|bytes| {
        let mut client = broker.socket();
        client.write(&PROTOCOL_HEADER);
        client.receive(0, ConnectionStart::ID);
        client.write(&bytes);
        client
    });
    for mut client in clients {
        if let Some(answer) = client.frame() {
            assert!(matches!(answer.method(), Method::ConnectionClose(_)), "{:?}", answer.method());
        }
    }
}

#[apply(on_any_broker)]
fn a_message_cut_off_by_a_disconnect_is_not_enqueued(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    let message = message_frames(1, to_queue(&queue), NO_PROPERTIES, b"half");
    for cut in 1..message.len() {
        broker.raw().write(&message[..cut]);
    }
    channel.send(&queue, ["whole"]);
    assert_eq!(channel.drain(&queue), ["whole"]);
}

#[apply(on_shardmq)]
fn damaged_conversations_leave_the_broker_serving(broker: &Broker) {
    let queue = &broker.name("target");
    let conversation = [
        method_frame(1, QueueDeclare { queue, ..Default::default() }),
        method_frame(1, QueueBind { queue, exchange: "amq.topic", routing_key: "a.#", ..Default::default() }),
        method_frame(1, ConfirmSelect::default()),
        method_frame(1, BasicConsume { queue, ..Default::default() }),
        message_frames(1, to_queue(queue), &properties_with_headers(&nested_entries(3)), b"body"),
        method_frame(1, BasicNack { delivery_tag: 0, multiple: true, requeue: false }),
        method_frame(0, ConnectionClose::default()),
    ]
    .concat();

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let mut bytes = conversation.clone();
        bytes[random.usize(..conversation.len())] = random.u8(..);
        let mut client = broker.raw();
        client.write(&bytes);
        client.hang_up();
    }

    let channel = broker.channel();
    for queue in channel.several_queues() {
        channel.send(&queue, ["alive"]);
        assert_eq!(channel.drain(&queue), ["alive"]);
    }
}
