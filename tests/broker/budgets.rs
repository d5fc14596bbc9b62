//! What a client can make the broker keep, or do at once, has a bound. `tests/stress` has the same at full size.

use shardmq::amqp::method::*;
use shardmq::amqp::{TableBuf, Value};
use shardmq::limits::{CHANNELS_FLOOR, MIB, REMOVALS_PER_STEP, UNACKED_FLOOR};

use crate::support::raw::{NO_PROPERTIES, message_frames, to_queue};
use crate::support::*;

/// Every budget is at its least.
const TIGHT: [&str; 4] = ["--memory-limit", "1MiB", "--max-message-size", "8MiB"];
/// More than a socket's buffers take, and two of them more than a tight shard lets go unread.
const LARGE_BYTES: usize = 8 * MIB;

fn ballast() -> TableBuf {
    TableBuf::default().with("ballast", Value::String(&[0; 100_000]))
}

/// Returns the reply's text if it is a refusal, which this acknowledges.
fn attempt(client: &mut Raw, method: impl Encode) -> Option<String> {
    client.send(1, method);
    let reply = client.next_frame();
    let Method::ChannelClose(ChannelClose { reply_text, .. }) = reply.method() else { return None };
    client.send(1, ChannelCloseOk {});
    client.open_channel(1);
    Some(String::from_utf8_lossy(reply_text).into_owned())
}

/// On a channel each, so that they share their syncs.
fn bind_all(broker: &Broker, exchange: &str, queue: &str, keys: impl Iterator<Item = String>) {
    let (mut client, mut replies) = (broker.raw(), 0);
    for (channel, routing_key) in (2..).zip(keys) {
        client.send(channel, ChannelOpen::default());
        client.send(channel, QueueBind { queue, exchange, routing_key: &routing_key, ..Default::default() });
        replies += 2;
    }
    (0..replies).for_each(|_| assert!(!matches!(client.next_frame().method(), Method::ChannelClose(_))));
}

#[apply(on_shardmq)]
fn declaring_stops_at_the_budget_and_goes_on_after_a_delete(broker: &mut Broker) {
    broker.restart_with(&TIGHT);
    let (mut client, ballast) = (broker.raw(), ballast());
    let queue = QueueDeclare { queue: "queue", ..Default::default() };
    let bind = QueueBind { queue: "queue", exchange: "amq.direct", ..Default::default() };
    assert_eq!([attempt(&mut client, queue), attempt(&mut client, bind)], [None, None]);
    let heavy = |routing_key| QueueBind { routing_key, arguments: ballast.as_table(), ..bind };
    let keys: Vec<String> = (0..200).map(|number| number.to_string()).collect();
    let full = |what: &str| {
        let cause = "queues, exchanges and bindings take the 16777216 bytes that --memory-limit allows them";
        Some(reply_text(406, &format!("cannot {what}: {cause}")))
    };
    assert_eq!(keys.iter().find_map(|key| attempt(&mut client, heavy(key))), full("add a binding"));

    let exchange = ExchangeDeclare { exchange: "new", kind: "direct", ..Default::default() };
    assert_eq!(attempt(&mut client, exchange), full("declare an exchange"));
    assert_eq!(attempt(&mut client, QueueDeclare { queue: "new", ..queue }), full("declare a queue"));
    assert_eq!([attempt(&mut client, queue), attempt(&mut client, bind)], [None, None]);
    assert_eq!(attempt(&mut client, QueueDelete { queue: "queue", ..Default::default() }), None);
    assert_eq!(attempt(&mut client, exchange), None);
}

#[apply(on_shardmq)]
fn only_those_with_few_channels_and_consumers_get_more_on_a_full_shard(broker: &mut Broker) {
    const FULL: &str = "channels and consumers take the 4194304 bytes that a shard allows them";
    broker.restart_with(&TIGHT);
    let (queue, mut client, ballast) = (broker.channel().queue("queue"), broker.raw(), ballast());
    let modest = BasicConsume { queue: &queue, ..Default::default() };
    let heavy = BasicConsume { arguments: ballast.as_table(), ..modest };
    let fill = |client: &mut Raw, channel| {
        (0..42).for_each(|_| client.send(channel, BasicConsume { no_wait: true, ..heavy }));
        client.round_trip(channel);
    };
    client.open_channel(2);
    fill(&mut client, 2);
    assert_eq!(attempt(&mut client, heavy), Some(reply_text(406, FULL)));
    client.call(2, ChannelClose::default(), ChannelCloseOk {});
    client.open_channel(2);
    fill(&mut client, 2);

    assert_eq!(attempt(&mut client, modest), None);
    (3..=CHANNELS_FLOOR as u16).for_each(|channel| client.open_channel(channel));
    client.send(100, ChannelOpen::default());
    assert_eq!(client.connection_error(), (530, reply_text(530, FULL)));
}

#[apply(on_shardmq)]
fn a_refused_consumer_of_replies_leaves_no_queue_behind(broker: &mut Broker) {
    broker.restart_with(&TIGHT);
    let (queue, mut client, ballast) = (broker.channel().queue("queue"), broker.raw(), ballast());
    let modest = BasicConsume { queue: &queue, no_wait: true, ..Default::default() };
    client.open_channel(2);
    (0..42).for_each(|_| client.send(2, BasicConsume { arguments: ballast.as_table(), ..modest }));
    client.round_trip(2);
    // This leaves room for fewer queues than there will be refusals.
    let (exchange, arguments) = ("amq.direct", ballast.as_table());
    let bind = QueueBind { queue: &queue, exchange, arguments, ..Default::default() };
    (0..200).find_map(|key| attempt(&mut client, QueueBind { routing_key: &key.to_string(), ..bind })).unwrap();
    let unbind = QueueUnbind { ticket: 0, queue: &queue, exchange, routing_key: "0", arguments };
    assert_eq!(attempt(&mut client, unbind), None);

    let replies = BasicConsume { queue: "amq.rabbitmq.reply-to", no_ack: true, ..Default::default() };
    for _ in 0..400 {
        (0..2).for_each(|_| client.send(1, modest));
        assert!(attempt(&mut client, replies).is_some());
    }
    assert_eq!(attempt(&mut client, QueueDeclare { queue: "new", ..Default::default() }), None);
}

#[apply(on_shardmq)]
fn large_messages_wait_until_stopped_readers_are_disconnected(broker: &mut Broker) {
    broker.restart_with(&TIGHT);
    let (channel, mut publisher) = (broker.channel(), broker.raw());
    let queue = channel.queue("queue");
    let mut stopped = [broker.raw(), broker.raw()];
    stopped.iter_mut().for_each(|client| client.consume(&queue, "stopped"));
    (0..2).for_each(|_| publisher.publish(to_queue(&queue), &vec![0; LARGE_BYTES]));
    publisher.round_trip(1);
    channel.await_ready(&queue, 0);

    let mut reader = broker.raw();
    reader.consume(&queue, "reader");
    for body in [vec![1], vec![2; LARGE_BYTES]] {
        publisher.publish(to_queue(&queue), &body);
        reader.receive(1, BasicDeliver::ID);
        assert!(reader.content().body_frames[0].len() == 1 || channel.consumers(&queue) < 3);
    }
}

#[apply(on_shardmq)]
fn large_gets_and_returns_are_refused_while_others_lie_unread(broker: &mut Broker) {
    broker.restart_with(&TIGHT);
    let (channel, mut client) = (broker.channel(), broker.raw());
    let queue = channel.queue("queue");
    (0..3).for_each(|_| client.publish(to_queue(&queue), &vec![0; LARGE_BYTES]));
    client.round_trip(1);
    // Of the connections that follow, each whose number is a multiple of the shards' shares the client's shard.
    let mut others: Vec<Raw> = (0..2 * broker.shards()).map(|_| broker.raw()).collect();
    let get = BasicGet { queue: &queue, ..Default::default() };
    others.iter_mut().skip(broker.shards() - 1).step_by(broker.shards()).for_each(|other| {
        other.send(1, get);
        other.receive(1, BasicGetOk::ID);
    });

    let is_refusal = |text: &str| text.contains("returns and gets that clients haven't read");
    assert!(attempt(&mut client, get).is_some_and(|text| is_refusal(&text)));
    assert_eq!(channel.ready(&queue), 1);
    let unroutable = BasicPublish { mandatory: true, ..to_queue("nowhere") };
    client.publish(unroutable, b"small");
    client.receive(1, BasicReturn::ID);
    client.content();
    client.publish(unroutable, &vec![0; MIB]);
    let close = client.receive(1, ChannelClose::ID);
    assert!(is_refusal(&String::from_utf8_lossy(ChannelClose::decode(&close.payload).unwrap().reply_text)));
}

#[apply(on_shardmq)]
fn a_shard_that_is_full_of_unacknowledged_messages_gives_each_consumer_a_few(broker: &mut Broker) {
    const MESSAGES: usize = 100_000;
    broker.restart_with(&TIGHT);
    let (channel, mut hoarder) = (broker.channel(), broker.raw());
    let queue = channel.queue("queue");
    hoarder.write(&message_frames(1, to_queue(&queue), NO_PROPERTIES, b"").repeat(MESSAGES));
    hoarder.consume(&queue, "hoarder");
    let take = |client: &mut Raw, count| (0..2 * count).for_each(|_| drop(client.next_frame()));
    let (mut taken, mut ready) = (0, channel.ready(&queue) as usize);
    // The budget is 52,428 messages.
    while taken < 52_428 || taken < MESSAGES - ready {
        take(&mut hoarder, MESSAGES - ready - taken);
        (taken, ready) = (MESSAGES - ready, channel.ready(&queue) as usize);
    }

    let mut other = broker.raw();
    other.consume(&queue, "other");
    take(&mut other, UNACKED_FLOOR as usize);
    assert_eq!(channel.ready(&queue), ready as u32 - UNACKED_FLOOR);
    other.send(1, BasicAck { delivery_tag: 1, multiple: false });
    take(&mut other, 1);

    // A consumer that acknowledges in large lots would wait for ever if only an acknowledgement got it more.
    drop(hoarder);
    take(&mut other, 1);
}

#[apply(on_shardmq)]
fn large_deletions_are_complete_when_they_are_answered(broker: &mut Broker) {
    let (channel, mut client) = (broker.channel(), broker.raw());
    let (kept, doomed) = (channel.durable_queue("kept", table!()), channel.durable_queue("doomed", table!()));
    let declare = |exchange, auto_delete: bool| ExchangeDeclare {
        exchange,
        kind: "direct",
        durable: !auto_delete,
        auto_delete,
        ..Default::default()
    };
    let keys = || (0..2 * REMOVALS_PER_STEP).map(|number| number.to_string());
    for (exchange, queue) in [("deleted", &kept), ("left-unused", &doomed)] {
        client.call(1, declare(exchange, queue == &doomed), ExchangeDeclareOk {});
        bind_all(broker, exchange, queue, keys());
    }
    let delete = ExchangeDelete { exchange: "deleted", ..Default::default() };
    assert!(attempt(&mut client, ExchangeDelete { if_unused: true, ..delete }).is_some());
    channel.publish("deleted", "0", "still bound");
    client.call(1, delete, ExchangeDeleteOk {});
    channel.delete_queue(&doomed);
    assert!(!channel.has_exchange("left-unused"));

    for queue in keys() {
        client.send(1, QueueDeclare { queue: &queue, exclusive: true, no_wait: true, ..Default::default() });
    }
    client.call(0, ConnectionClose::default(), ConnectionCloseOk {});
    assert!(!channel.has_queue("0") && !channel.has_queue(&keys().next_back().unwrap()));

    broker.restart_with(&[]);
    let channel = broker.channel();
    broker.raw().call(1, declare("deleted", false), ExchangeDeclareOk {});
    keys().for_each(|key| channel.publish("deleted", &key, "unbound"));
    assert_eq!(channel.ready(&kept), 0);
}

#[apply(on_shardmq)]
fn dear_matches_keep_their_order_and_the_dearest_are_refused(broker: &Broker) {
    let (channel, mut client) = (broker.channel(), broker.raw());
    let queue = channel.queue("queue");
    let pattern = |n: usize| format!("#.{}{}{}", n / 2, ["", ".*"][n % 2], ".#.a".repeat(50));
    bind_all(broker, "amq.topic", &queue, (0..120).map(pattern));
    let key =
        |patterns: usize, run| (0..patterns).map(|n| format!("{n}.")).collect::<String>() + &"a.".repeat(run) + "a";
    for number in 0..12 {
        let routing_key = key(3 + number % 2, 100).into_bytes();
        let publish = BasicPublish { exchange: b"amq.topic", routing_key: &routing_key, ..Default::default() };
        client.publish(publish, number.to_string().as_bytes());
    }
    client.round_trip(1);
    channel.await_ready(&queue, 12);
    assert_eq!(channel.drain(&queue), (0..12).map(|number| number.to_string()).collect::<Vec<_>>());
    channel.refuses(406, "the message takes more than 200000 steps to match against the bindings", |channel| {
        channel.publish("amq.topic", &key(40, 70), "");
    });
}

#[apply(on_shardmq)]
fn consumers_keep_their_turns_when_many_others_leave_together(broker: &Broker) {
    let (channel, mut leaving) = (broker.channel(), broker.raw());
    let queue = channel.queue("queue");
    let mut stayers = [0, 1, 2].map(|stayer| {
        (0..20).for_each(|number| leaving.consume(&queue, &format!("{stayer}-{number}")));
        channel.consume_no_ack(&queue)
    });
    leaving.call(1, ChannelClose::default(), ChannelCloseOk {});
    channel.send(&queue, numbers(0..3));
    assert_eq!(bodies(&stayers.each_mut().map(Consumer::receive)), numbers(0..3));
}

#[apply(on_shardmq)]
fn large_messages_that_are_finished_together_wait_for_the_disk(broker: &mut Broker) {
    const CLIENTS: usize = 40;
    broker.restart_with(&TIGHT);
    let (queue, address) = (broker.channel().queue("queue"), broker.address());
    let message = message_frames(1, to_queue(&queue), NO_PROPERTIES, &vec![0; LARGE_BYTES]);
    let clients: Vec<Raw> = (0..CLIENTS).map(|_| Raw::connect(address).opened()).collect();
    let status = format!("/proc/{}/status", broker.process().id());
    let peak_bytes = || process::status_field(&status, "VmHWM").trim_end_matches(" kB").parse::<usize>().unwrap() << 10;
    let before = peak_bytes();
    std::thread::scope(|scope| {
        for mut client in clients {
            let message = &message;
            scope.spawn(move || {
                client.write(message);
                client.round_trip(1);
            });
        }
    });
    broker.channel().await_ready(&queue, CLIENTS as u32);
    assert!(peak_bytes() - before < 60 * MIB + broker.shards() * 6 * LARGE_BYTES);
}
