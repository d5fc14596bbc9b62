//! Delays, groups and streams, which keep more for a message than a plain queue does.

use shardmq::amqp::Value;
use shardmq::amqp::method::*;
use shardmq::limits::KIB;

use super::Case;
use crate::client::{Client, no_arguments, through, with_header};
use crate::subject::Subject;
use crate::support::eventually;
use crate::support::raw::{NO_PROPERTIES, message_frames, to_queue};

pub const CASES: &[Case] = &[
    Case { name: "delays", memory_limit_mib: 128, sizes: &[50_000, 500_000], offend: delays },
    Case { name: "groups", memory_limit_mib: 128, sizes: &[50_000, 500_000], offend: groups },
    Case { name: "stream-readers", memory_limit_mib: 128, sizes: &[30, 300], offend: stream_readers },
];

/// Half come due within two seconds, in no order, and half in a day.
fn delays(subject: &Subject, messages: usize) -> String {
    let mut client = subject.client();
    client.declare_delayed_exchange("later");
    client.declare("due", &no_arguments());
    client.call(1, QueueBind { queue: "due", exchange: "later", ..Default::default() }, QueueBindOk {});
    let publish = |channel, number: usize| {
        let delay_ms = 1 + number * 7919 % 2000 + number % 2 * 86_400_000;
        message_frames(channel, through("later", ""), &with_header("x-delay", Value::I32(delay_ms as i32)), &[0; 256])
    };
    client.bulk(messages, publish).unwrap();
    eventually(messages / 2, || client.ready("due"));
    client.call(1, ExchangeDelete { exchange: "later", ..Default::default() }, ExchangeDeleteOk {});
    "gets those that are due, and deletes the rest".to_owned()
}

/// Each group has a message that is never acknowledged, and many behind it.
fn groups(subject: &Subject, messages: usize) -> String {
    const GROUPS: usize = 1000;
    let mut client = subject.client();
    client.declare("grouped", &no_arguments().with("x-group-header", Value::String(b"group")));
    let publish = |channel, number| {
        message_frames(channel, to_queue("grouped"), &with_header("group", Value::I32((number % GROUPS) as i32)), b"")
    };
    client.bulk(messages, publish).unwrap();
    let mut holder = subject.client();
    for _ in 0..GROUPS {
        holder.send(1, BasicGet { queue: "grouped", ..Default::default() });
        holder.receive(1, BasicGetOk::ID);
        holder.content();
    }
    let get = BasicGet { queue: "grouped", ..Default::default() };
    (0..100).for_each(|_| client.call(1, get, BasicGetEmpty::default()));
    drop(holder);
    eventually(messages, || client.ready("grouped"));
    "holds up every group until it leaves".to_owned()
}

/// They start all over 200 MiB, and none reads.
fn stream_readers(subject: &Subject, readers: usize) -> String {
    const MESSAGES: usize = 50 * KIB;
    let mut publisher = subject.client();
    publisher.declare("stream", &no_arguments().with("x-queue-type", Value::String(b"stream")));
    publisher.flood(to_queue("stream"), NO_PROPERTIES, 4 * KIB, MESSAGES);
    eventually(MESSAGES, || publisher.ready("stream"));
    let start_at = |offset: usize| {
        let (mut reader, arguments) =
            (subject.client(), no_arguments().with("x-stream-offset", Value::I32(offset as i32)));
        reader.prefetch(u16::MAX);
        reader.send(1, BasicConsume { queue: "stream", arguments: arguments.as_table(), ..Default::default() });
        reader
    };
    let mut stalled: Vec<Client> = (0..readers).map(|reader| start_at(reader * MESSAGES / readers)).collect();
    stalled.iter_mut().for_each(|reader| drop(reader.skip_to(BasicDeliver::ID).unwrap()));
    "waits with a full window".to_owned()
}
