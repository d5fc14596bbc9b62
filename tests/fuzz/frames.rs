//! What a client might send. These frames are well-formed; the peer mangles some afterwards.

use shardmq::amqp::method::*;
use shardmq::amqp::{
    ContentHeader, FRAME_MIN_BYTES, Frame, FrameKind, LongStr, PERSISTENT, PROTOCOL_HEADER, Properties, TableBuf, Value,
};
use shardmq::limits::{CHANNEL_MAX, FRAME_MAX_BYTES};

use crate::tables::*;
use crate::tape::Tape;

const CONSUMERS: &[&str] = &["", "one", "two"];
/// Arguments that are refused, or do nothing, unless they come together.
const COMPANIONS: [&[&str]; 6] = [
    &[],
    &["x-queue-type"],
    &["x-dead-letter-exchange", "x-dead-letter-routing-key"],
    &["x-dead-letter-exchange", "x-message-ttl"],
    &["x-delayed-retry-type", "x-delayed-retry-min", "x-delivery-limit"],
    &["x-group-header"],
];

pub fn handshake(tape: &mut Tape, out: &mut Vec<u8>) {
    let wishes = ["consumer_cancel_notify", "connection.blocked", "authentication_failure_close"];
    let capabilities: TableBuf = wishes.into_iter().map(|wish| (wish, Value::Bool(!tape.one_in(8)))).collect();
    let properties = table(tape, CLIENT_PROPERTIES).with("capabilities", Value::Table(capabilities.as_table()));
    let login = TableBuf::default().with("LOGIN", "guest").with("PASSWORD", "guest");
    let (mechanism, response) =
        tape.pick(&[("PLAIN", &b"\0guest\0guest"[..]), ("AMQPLAIN", login.as_table().as_bytes()), ("ANONYMOUS", b"")]);
    let frame_max = tape.pick(&[FRAME_MAX_BYTES, FRAME_MAX_BYTES, FRAME_MIN_BYTES]) as u32;

    out.extend(PROTOCOL_HEADER);
    let (client_properties, response) = (properties.as_table(), LongStr(response));
    ConnectionStartOk { client_properties, mechanism, response, locale: "en_US" }.encode(0, out);
    ConnectionTuneOk { channel_max: CHANNEL_MAX, frame_max, heartbeat: tape.pick(&[0, 60, 1]) }.encode(0, out);
    ConnectionOpen { virtual_host: &name(tape, &["/"]), ..Default::default() }.encode(0, out);
}

/// `tags` are the channel's deliveries that it hasn't settled.
pub fn request(tape: &mut Tape, channel: u16, tags: &mut Vec<u64>, out: &mut Vec<u8>) {
    match tape.below(16) {
        0..6 => publish(tape, channel, out),
        6 | 7 => declare_queue(tape, channel, out),
        8 | 9 => topology(tape, channel, out),
        10 | 11 => consume(tape, channel, out),
        12..15 if !tags.is_empty() => {
            let tag = tags.swap_remove(tape.below(tags.len()));
            let (multiple, requeue) = (tape.one_in(4), tape.flag());
            tags.retain(|&other| !multiple || other > tag);
            let delivery_tag = if tape.one_in(32) { tape.number() } else { tag };
            match tape.below(3) {
                0 => BasicAck { delivery_tag, multiple }.encode(channel, out),
                1 => BasicNack { delivery_tag, multiple, requeue }.encode(channel, out),
                _ => BasicReject { delivery_tag, requeue }.encode(channel, out),
            }
        }
        12..15 => BasicGet { ticket: 0, queue: &name(tape, QUEUES), no_ack: tape.one_in(4) }.encode(channel, out),
        _ => other(tape, channel, out),
    }
}

pub fn declare_queue(tape: &mut Tape, channel: u16, out: &mut Vec<u8>) {
    let (mut arguments, companions) = (TableBuf::default(), tape.pick(&COMPANIONS));
    add_all(tape, &mut arguments, QUEUE_ARGUMENTS, companions);
    table(tape, QUEUE_ARGUMENTS).as_table().iter().for_each(|(key, value)| arguments.push(key, value));
    let [passive, transient, exclusive, auto_delete, no_wait] = [(); 5].map(|()| tape.one_in(8));
    let (queue, durable, arguments) = (&name(tape, QUEUES), !transient, arguments.as_table());
    QueueDeclare { ticket: 0, queue, passive, durable, exclusive, auto_delete, no_wait, arguments }
        .encode(channel, out);
}

fn topology(tape: &mut Tape, channel: u16, out: &mut Vec<u8>) {
    let (queue, routing_key) = (&name(tape, QUEUES), &name(tape, &["a", "#", "b", "2"]));
    let (exchange, source) = (&name(tape, &EXCHANGES[1..4]), &name(tape, &EXCHANGES[1..]));
    let (ticket, destination, no_wait, choice) = (0, exchange, tape.one_in(8), tape.below(16));
    let mut table = table(tape, if choice < 4 { EXCHANGE_ARGUMENTS } else { BINDING_ARGUMENTS });
    if choice < 2 {
        add_all(tape, &mut table, EXCHANGE_ARGUMENTS, &["x-delayed-type"]);
    }
    let (arguments, [if_unused, if_empty]) = (table.as_table(), [(); 2].map(|()| tape.one_in(4)));
    match choice {
        0..4 => {
            let [passive, transient, auto_delete, internal] = [(); 4].map(|()| tape.one_in(8));
            let (kind, durable) =
                (&name(tape, if choice == 0 { &EXCHANGE_KINDS[5..] } else { EXCHANGE_KINDS }), !transient);
            ExchangeDeclare { ticket, exchange, kind, passive, durable, auto_delete, internal, no_wait, arguments }
                .encode(channel, out);
        }
        4..10 => QueueBind { ticket, queue, exchange: source, routing_key, no_wait, arguments }.encode(channel, out),
        10 => QueueUnbind { ticket, queue, exchange: source, routing_key, arguments }.encode(channel, out),
        11 => ExchangeBind { ticket, destination, source, routing_key, no_wait, arguments }.encode(channel, out),
        12 => ExchangeUnbind { ticket, destination, source, routing_key, no_wait, arguments }.encode(channel, out),
        13 => ExchangeDelete { ticket, exchange, if_unused, no_wait }.encode(channel, out),
        14 => QueueDelete { ticket, queue, if_unused, if_empty, no_wait }.encode(channel, out),
        _ => QueuePurge { ticket, queue, no_wait }.encode(channel, out),
    }
}

fn publish(tape: &mut Tape, channel: u16, out: &mut Vec<u8>) {
    let (exchange, routing_key) = (if tape.flag() { name(tape, EXCHANGES) } else { String::new() }, name(tape, QUEUES));
    let (exchange, routing_key) = (exchange.as_bytes(), routing_key.as_bytes());
    let method = BasicPublish { ticket: 0, exchange, routing_key, mandatory: tape.flag(), immediate: tape.one_in(128) };

    let (headers, expiration) = (table(tape, HEADERS), tape.one_in(4).then(|| tape.number().to_string()));
    let rare = tape.one_in(8).then(|| name(tape, &["guest", "amq.rabbitmq.reply-to"]));
    let mut rarely = || rare.as_ref().filter(|_| tape.flag()).map(String::as_bytes);
    let [reply_to, user_id, message_id, correlation_id] = [(); 4].map(|()| rarely());
    let mut encoded = Vec::new();
    Properties {
        headers: Some(headers.as_table()).filter(|headers| !headers.is_empty()),
        delivery_mode: (!tape.one_in(4)).then_some(PERSISTENT),
        priority: tape.flag().then(|| tape.number() as u8),
        expiration: expiration.as_ref().map(String::as_bytes),
        timestamp: rare.as_ref().map(|_| tape.number()),
        reply_to,
        user_id,
        message_id,
        correlation_id,
        ..Default::default()
    }
    .encode(&mut encoded);

    let (bytes, frame_bytes) =
        if tape.one_in(16) { (40_000, tape.pick(&[4_000, 30_000])) } else { (tape.pick(&[5, 0, 700]), 500) };
    let body = vec![b'.'; bytes];
    for _ in 0..if bytes < 1_000 { tape.pick(&[1, 1, 3, 12]) } else { 1 } {
        method.encode(channel, out);
        ContentHeader::basic(bytes as u64, &encoded).encode(channel, out);
        body.chunks(frame_bytes).for_each(|payload| Frame { kind: FrameKind::Body, channel, payload }.encode(out));
    }
}

fn consume(tape: &mut Tape, channel: u16, out: &mut Vec<u8>) {
    if !tape.one_in(4) {
        let (prefetch_size, prefetch_count) = (tape.one_in(64).into(), tape.number() as u16);
        BasicQos { prefetch_size, prefetch_count, global: tape.one_in(8) }.encode(channel, out);
    }
    let (queue, consumer_tag) = (&name(tape, QUEUES), &name(tape, CONSUMERS));
    let table = if tape.one_in(3) { table(tape, CONSUMER_ARGUMENTS) } else { TableBuf::default() };
    let ([no_local, no_ack, exclusive, no_wait], arguments) = ([(); 4].map(|()| tape.one_in(8)), table.as_table());
    BasicConsume { ticket: 0, queue, consumer_tag, no_local, no_ack, exclusive, no_wait, arguments }
        .encode(channel, out);
}

fn other(tape: &mut Tape, channel: u16, out: &mut Vec<u8>) {
    let (flag, consumer_tag) = (tape.flag(), &name(tape, CONSUMERS));
    match tape.below(16) {
        0 | 1 => ConfirmSelect { no_wait: flag }.encode(channel, out),
        2 => TxSelect {}.encode(channel, out),
        3 | 4 => TxCommit {}.encode(channel, out),
        5 => TxRollback {}.encode(channel, out),
        6 | 7 => BasicCancel { consumer_tag, no_wait: flag }.encode(channel, out),
        8 => BasicRecover { requeue: !tape.one_in(8) }.encode(channel, out),
        9 => BasicConsume { queue: "amq.rabbitmq.reply-to", no_ack: true, ..Default::default() }.encode(channel, out),
        10 | 11 => {
            ChannelClose::default().encode(channel, out);
            ChannelOpen::default().encode(channel, out);
        }
        12 => ConnectionClose::default().encode(0, out),
        13 => Frame::HEARTBEAT.encode(out),
        _ => {
            let (class, method) = (tape.pick(&[10, 20, 30, 40, 50, 60, 85, 90]), tape.byte());
            let kind = tape.pick(&[FrameKind::Method, FrameKind::Method, FrameKind::Header, FrameKind::Body]);
            let (channel, payload) = (tape.number() as u16, &[&[0, class, 0, method], tape.bytes(24)].concat());
            Frame { kind, channel, payload }.encode(out);
        }
    }
}
