//! Bodies and properties arrive as they were sent, whatever their size and however they were cut.

use lapin::types::DecimalValue;
use shardmq::amqp::method::*;
use shardmq::amqp::{FRAME_OVERHEAD_BYTES, FrameKind, Properties, Table, TableBuf, Value};

use crate::support::raw::*;
use crate::support::*;

fn random_bytes(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::Rng::with_seed(count as u64).fill(&mut bytes);
    bytes
}

fn with_frame_max(broker: &Broker, frame_max: usize) -> Raw {
    broker.socket().opened_with(Table::default(), ConnectionTuneOk { frame_max: frame_max as u32, ..TUNING })
}

#[track_caller]
fn assert_arrives_unchanged(broker: &Broker, properties: Properties) {
    let queue = broker.channel().queue("queue");
    let mut encoded = Vec::new();
    properties.encode(&mut encoded);
    let mut client = broker.raw();
    client.write(&message_frames(1, to_queue(&queue), &encoded, b"body"));
    assert_eq!(Properties::decode(&client.get(&queue).properties), Ok(properties));
}

#[track_caller]
fn assert_bodies_are_cut_to(broker: &Broker, frame_max: usize) {
    let queue = broker.channel().queue(&format!("queue-{frame_max}"));
    let (mut writer, mut reader) = (broker.raw(), with_frame_max(broker, frame_max));
    reader.consume(&queue, "tag");
    let room = frame_max - FRAME_OVERHEAD_BYTES;
    for size in [0, 1, room - 1, room, room + 1, 2 * room, 1_000_000] {
        let body = random_bytes(size);
        writer.send(1, to_queue(&queue));
        writer.write(&header_frame(1, size, NO_PROPERTIES));
        for part in body.chunks(FRAME_MAX - FRAME_OVERHEAD_BYTES) {
            writer.write(&frame(FrameKind::Body, 1, part));
        }
        reader.receive(1, BasicDeliver::ID);
        let content = reader.content();
        assert!(content.body_frames.iter().all(|part| part.len() <= room), "{size} bytes in too large frames");
        assert!(content.body() == body, "{size} bytes differ");
    }
}

#[apply(on_any_broker)]
fn every_property_and_field_type_arrives_unchanged(broker: &Broker) {
    let fields = table! {
        "bool" => true, "i8" => i8::MIN, "u8" => u8::MAX, "i16" => i16::MIN, "u16" => u16::MAX,
        "i32" => i32::MIN, "u32" => u32::MAX, "i64" => i64::MIN, "f32" => 1.5_f32, "f64" => -2.25,
        "decimal" => AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 314 }),
        "timestamp" => AMQPValue::Timestamp(1_700_000_000),
        "string" => "größe", "bytes" => AMQPValue::ByteArray(vec![0, 0xCE, 0xFF].into()), "void" => AMQPValue::Void,
        "array" => [1.into_value(), "two".into_value(), [3].into_value()],
        "table" => table! { "inner" => table! {} },
    };
    let sent = headers(fields)
        .with_content_type("text/plain".into())
        .with_content_encoding("identity".into())
        .with_delivery_mode(2)
        .with_priority(7)
        .with_correlation_id("correlation".into())
        .with_reply_to("replies".into())
        .with_expiration("600000".into())
        .with_message_id("id".into())
        .with_timestamp(1_700_000_000)
        .with_type("type".into())
        .with_user_id("guest".into())
        .with_app_id("app".into())
        .with_cluster_id("cluster".into());

    let channel = broker.channel();
    let queue = channel.durable_queue("queue", table! {});
    channel.send_with(&queue, "pulled", sent.clone());
    channel.send_with(&queue, "pushed", sent.clone());
    assert_eq!(channel.get(&queue).properties, sent);
    assert_eq!(channel.consume(&queue).receive().properties, sent);
}

#[apply(on_any_broker)]
fn odd_but_legal_properties_arrive_unchanged(broker: &Broker) {
    let odd = TableBuf::default().with("k".repeat(255), Value::String(b"\xFF\xFE"));
    for properties in [
        Properties::default(),
        Properties { headers: Some(Table::default()), ..Default::default() },
        Properties { headers: Some(odd.as_table()), ..Default::default() },
        Properties { timestamp: Some(u64::MAX), delivery_mode: Some(9), ..Default::default() },
        Properties { correlation_id: Some(b"\x00\xFF"), content_type: Some(b""), ..Default::default() },
    ] {
        assert_arrives_unchanged(broker, properties);
    }
}

#[apply(on_shardmq)]
fn headers_keep_their_order_duplicates_and_nans(broker: &Broker) {
    let headers = TableBuf::default().with("z", "first").with("a", Value::F64(f64::NAN)).with("z", "again");
    assert_arrives_unchanged(broker, Properties { headers: Some(headers.as_table()), ..Default::default() });
}

#[apply(on_any_broker)]
fn bodies_are_cut_to_the_readers_frame_size(broker: &Broker) {
    assert_bodies_are_cut_to(broker, 8192);
    assert_bodies_are_cut_to(broker, FRAME_MAX);
}

#[apply(on_shardmq)]
fn a_frame_size_of_4096_works(broker: &Broker) {
    assert_bodies_are_cut_to(broker, 4096);
}

#[apply(on_any_broker)]
fn a_payload_of_the_whole_frame_size_is_tolerated(broker: &Broker) {
    let queue = broker.channel().queue("queue");
    let body = random_bytes(8192);
    let mut client = with_frame_max(broker, body.len());
    client.send(1, to_queue(&queue));
    client.write(&[header_frame(1, body.len(), NO_PROPERTIES), frame(FrameKind::Body, 1, &body)].concat());
    assert!(client.get(&queue).body() == body);
}

#[apply(on_any_broker)]
fn a_large_body_reaches_queues_on_every_shard(broker: &Broker) {
    let channel = broker.channel();
    let exchange = channel.exchange("exchange", "fanout");
    let queues = channel.several_queues();
    queues.iter().for_each(|queue| channel.bind(&exchange, queue, ""));
    let body = numbers(0..300_000).join(" ");
    channel.publish(&exchange, "", &body);
    for queue in &queues {
        assert!(channel.get(queue).body == body);
    }
}

#[apply(on_any_broker)]
fn bytes_may_arrive_cut_anywhere(broker: &Broker) {
    let queue = broker.channel().queue("queue");
    let get = method_frame(1, BasicGet { queue: &queue, no_ack: true, ticket: 0 });
    let request = [message_frames(1, to_queue(&queue), NO_PROPERTIES, b"body"), get].concat();
    let mut client = broker.raw();
    for cut in 1..request.len() {
        // The reply to a method in the same write shows that the broker has read up to the cut.
        let (start, end) = request.split_at(cut);
        client.write(&[&method_frame(1, BasicQos::default()), start].concat());
        client.expect(1, BasicQosOk {});
        client.write(end);
        client.receive(1, BasicGetOk::ID);
        assert_eq!(client.content().body(), b"body", "cut at {cut}");
    }
}

#[apply(on_any_broker)]
fn a_user_id_must_be_the_login(broker: &Broker) {
    let detail = "user_id property set to 'root' but authenticated user was 'guest'";
    broker.channel().refuses(406, detail, |channel| {
        channel.send_with("anywhere", "forged", properties().with_user_id("root".into()));
    });
}

#[apply(on_shardmq)]
fn the_message_size_limit_can_be_set(broker: &mut Broker) {
    broker.restart_with(&["--max-message-size", "64KiB"]);
    let channel = broker.channel();
    let queue = channel.queue("queue");
    channel.send(&queue, ["x".repeat(65_536)]);
    channel.refuses(406, "message size 65537 is larger than configured max size 65536", |channel| {
        channel.send(&queue, ["x".repeat(65_537)]);
    });
    assert_eq!(channel.ready(&queue), 1);
}

#[apply(on_shardmq)]
fn a_message_over_128_mib_is_refused_at_its_header(broker: &Broker) {
    for size in [(128 << 20) + 1, usize::MAX] {
        let mut client = broker.raw();
        client.send(1, to_queue("anywhere"));
        client.write(&header_frame(1, size, NO_PROPERTIES));
        let detail = format!("message size {size} is larger than configured max size 134217728");
        client.expect_channel_error(1, 406, &detail, BasicPublish::ID);
    }
}

#[apply(on_shardmq)]
fn an_announced_size_reserves_no_memory(broker: &mut Broker) {
    let path = format!("/proc/{}/status", broker.process().id());
    let mapped_kib = || -> u64 { process::status_field(&path, "VmSize").trim_end_matches(" kB").parse().unwrap() };
    let mut client = broker.raw();
    let before = mapped_kib();
    for channel in 2..202 {
        client.open_channel(channel);
        client.send(channel, to_queue("anywhere"));
        client
            .write(&[header_frame(channel, 128 << 20, NO_PROPERTIES), frame(FrameKind::Body, channel, b"x")].concat());
    }
    client.round_trip(1);
    // 25 GiB are announced. The allocator maps address space a GiB at a time.
    assert!(mapped_kib() < before + (4 << 20));
}
