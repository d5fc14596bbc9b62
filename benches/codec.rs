//! What the codec costs for one message: reading a publish, writing a delivery, and their parts.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use shardmq::amqp::method::{BasicAck, BasicDeliver, BasicPublish, QueueDeclare};
use shardmq::amqp::{ContentHeader, Encode, Frame, FrameKind, Method, PERSISTENT, Properties, Table, TableBuf, Value};

fn headers(count: i32) -> TableBuf {
    let value = |number| if number % 2 == 0 { Value::I32(number) } else { "a value of usual length".into() };
    (0..count).rev().map(|number| (format!("header-{number}"), value(number))).collect()
}

fn encode_message(method: &impl Encode, properties: &[u8], body: &[u8], out: &mut Vec<u8>) {
    method.encode(1, out);
    ContentHeader::basic(body.len() as u64, properties).encode(1, out);
    Frame { kind: FrameKind::Body, channel: 1, payload: body }.encode(out);
}

fn take_payload<'a>(input: &mut &'a [u8]) -> &'a [u8] {
    Frame::take(input, 128 << 10).unwrap().unwrap().payload
}

fn messages(criterion: &mut Criterion) {
    let headers = headers(10);
    let rich = Properties {
        content_type: Some(b"application/json"),
        headers: Some(headers.as_table()),
        delivery_mode: Some(PERSISTENT),
        message_id: Some(b"0b5f1c1e-7d5c-4a53-9a0e-3f6f5f1b2c4d"),
        timestamp: Some(1_700_000_000),
        ..Properties::default()
    };
    let (exchange, routing_key) = (b"orders", b"orders.eu.created");
    for (name, properties, body_bytes) in [("bare/16B", Properties::default(), 16), ("10 headers/4KiB", rich, 4096)] {
        let (mut encoded, mut wire, body) = (Vec::new(), Vec::new(), vec![7; body_bytes]);
        properties.encode(&mut encoded);
        encode_message(&BasicPublish { exchange, routing_key, ..Default::default() }, &encoded, &body, &mut wire);
        criterion.bench_function(&format!("decode publish/{name}"), |bencher| {
            bencher.iter(|| {
                let input = &mut black_box(&wire[..]);
                black_box(&BasicPublish::decode(take_payload(input)));
                black_box(&Properties::decode(ContentHeader::decode(take_payload(input)).unwrap().properties));
                take_payload(input)
            });
        });
        let deliver = BasicDeliver { consumer_tag: b"worker-1", exchange, routing_key, ..Default::default() };
        criterion.bench_function(&format!("encode delivery/{name}"), |bencher| {
            bencher.iter(|| {
                wire.clear();
                encode_message(black_box(&deliver), black_box(&encoded), black_box(&body), black_box(&mut wire));
            });
        });
    }
}

fn methods(criterion: &mut Criterion) {
    let arguments = headers(3);
    let declare = QueueDeclare { queue: "orders", arguments: arguments.as_table(), ..Default::default() };
    let ack = BasicAck { delivery_tag: 1, multiple: false };
    for (name, method) in [("basic.ack", Method::BasicAck(ack)), ("queue.declare", Method::QueueDeclare(declare))] {
        let mut wire = Vec::new();
        method.encode(1, &mut wire);
        criterion.bench_function(&format!("decode method/{name}"), |bencher| {
            bencher.iter(|| Method::decode(take_payload(&mut black_box(&wire[..]))).unwrap());
        });
    }
}

fn tables(criterion: &mut Criterion) {
    for count in [4, 100] {
        let table = headers(count);
        let table = table.as_table();
        let mut group = criterion.benchmark_group(format!("table of {count}"));
        group.bench_function("check", |bencher| bencher.iter(|| Table::decode(black_box(table.as_bytes())).unwrap()));
        group.bench_function("get the last", |bencher| bencher.iter(|| black_box(table).get("header-0").unwrap()));
        group.bench_function("canonical", |bencher| bencher.iter(|| black_box(table).canonical()));
    }
}

criterion_group!(benches, messages, methods, tables);
criterion_main!(benches);
