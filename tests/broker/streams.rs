//! Streams.

use crate::support::*;

fn stream(channel: &Channel, label: &str, mut args: FieldTable) -> String {
    args.insert("x-queue-type".into(), "stream".into_value());
    channel.durable_queue(label, args)
}

fn read(channel: &Channel, stream: &str, args: FieldTable) -> Consumer {
    channel.prefetch(1_000);
    channel.consume_with(stream, Default::default(), args)
}

fn from(offset: impl IntoValue) -> FieldTable {
    table! { "x-stream-offset" => offset }
}

fn offset(message: &Message) -> i64 {
    message.header("x-stream-offset").and_then(|offset| offset.as_long_long_int()).expect("an offset")
}

#[apply(on_any_broker)]
fn each_reader_starts_where_it_asks(broker: &Broker) {
    let channel = broker.channel();
    let stream = stream(&channel, "log", table! {});
    numbers(0..5).iter().for_each(|body| channel.send(&stream, [body]));
    let readers = [
        (from("first"), 0),
        (from(2), 2),
        (from("last"), 4),
        (from("next"), 5),
        (from(99), 5),
        (table! {}, 5),
        (from("1h"), 0),
        (from(AMQPValue::Timestamp(1)), 0),
        (from(AMQPValue::Timestamp(1 << 33)), 5),
    ];
    let readers = readers.map(|(args, first)| (read(&channel, &stream, args), first));
    channel.send(&stream, ["5"]);
    for (mut reader, first) in readers {
        let messages = reader.take(6 - first);
        assert_eq!(bodies(&messages), numbers(first..6));
        assert!(messages.iter().all(|message| offset(message).to_string() == message.body && !message.redelivered));
    }
}

#[apply(on_any_broker)]
fn settling_in_any_way_only_makes_room(broker: &Broker) {
    let channel = broker.channel();
    let stream = stream(&channel, "log", table! {});
    channel.send(&stream, numbers(0..5));
    for _ in 0..2 {
        channel.prefetch(1);
        let mut reader = channel.consume_with(&stream, Default::default(), from(0));
        for (body, settle) in numbers(0..3).into_iter().zip([Channel::ack, Channel::requeue, Channel::reject]) {
            let message = reader.receive();
            assert_eq!(message.body, body);
            settle(&channel, message.tag);
        }
        assert_eq!(reader.receive().body, "3");
        assert!(reader.cancel().is_empty());
    }
}

#[apply(on_any_broker)]
fn a_filter_picks_messages_by_their_value(broker: &Broker) {
    let channel = broker.channel();
    let stream = stream(&channel, "log", table! {});
    for value in ["a", "b", "", "c", "a"] {
        let filtered = headers(table! { "x-stream-filter-value" => value });
        channel.send_with(&stream, value, if value.is_empty() { properties() } else { filtered });
    }
    for (filter, unfiltered, expected) in [
        ("a".into_value(), false, &[0, 4][..]),
        (["a", "c"].into_value(), false, &[0, 3, 4]),
        ("a".into_value(), true, &[0, 2, 4]),
    ] {
        let args =
            table! { "x-stream-offset" => 0, "x-stream-filter" => filter, "x-stream-match-unfiltered" => unfiltered };
        assert_eq!(read(&channel, &stream, args).take(expected.len()).iter().map(offset).collect::<Vec<_>>(), expected);
    }
}

#[apply(on_any_broker)]
fn what_would_take_messages_away_is_refused(broker: &Broker) {
    let name = stream(&broker.channel(), "log", table! {});
    let queue = format!("queue '{name}' in vhost '/'");
    let unlimited = format!("consumer prefetch count is not set for stream {queue}");
    broker.channel().refuses(406, unlimited, |channel| channel.consume(&name));
    broker.channel().refuses(540, format!("automatic acknowledgement not supported by stream {queue}"), |channel| {
        channel.prefetch(1);
        channel.consume_no_ack(&name)
    });
    broker.channel().refuses(540, format!("basic.get not supported by stream queues {queue}"), |it| it.get(&name));
    broker.channel().refuses(540, format!("queue.purge not supported by stream queues {queue}"), |it| it.purge(&name));

    let channel = broker.channel();
    let bad = format!("queue '{}' in vhost '/'", broker.name("bad"));
    for (args, detail) in [
        (table! { "x-message-ttl" => 5 }, format!("'x-message-ttl' for {bad} of queue type rabbit_stream_queue")),
        (table! { "x-max-length" => 5 }, format!("'x-max-length' for {bad} of queue type rabbit_stream_queue")),
        (table! { "x-max-age" => "7" }, format!("'x-max-age' for {bad}: invalid_max_age")),
        (table! { "x-max-age" => "0s" }, format!("'x-max-age' for {bad}: invalid_max_age")),
    ] {
        channel.refuses(406, format!("invalid arg {detail}"), |channel| stream(channel, "bad", args));
    }
}

#[apply(on_shardmq)]
fn an_offset_that_means_nothing_is_refused(broker: &Broker) {
    let channel = broker.channel();
    let stream = stream(&channel, "log", table! {});
    let no_values = table! { "x-stream-filter" => lapin::types::AMQPValue::FieldArray(Default::default()) };
    for args in [from("yesterday"), from(true), table! { "x-stream-filter" => 5 }, no_values] {
        assert!(matches!(channel.refusal(|channel| read(channel, &stream, args)), Some((406, _))));
    }
}

#[apply(on_shardmq)]
fn retention_drops_the_oldest_and_offsets_go_on(broker: &mut Broker) {
    let channel = broker.channel();
    let by_size = stream(&channel, "size", table! { "x-max-length-bytes" => 20 });
    let by_age = stream(&channel, "age", table! { "x-max-age" => "1s" });
    channel.send(&by_size, numbers(0..100));
    channel.send(&by_age, numbers(0..100));
    channel.send_with(&by_size, "00", properties().with_expiration("1".into()));
    channel.await_ready(&by_age, 0);
    broker.crash_and_restart();

    let channel = broker.channel();
    assert_eq!(channel.ready(&by_size), 10);
    assert_eq!(
        read(&channel, &by_size, from(0)).take(10).iter().map(offset).collect::<Vec<_>>(),
        Vec::from_iter(91..101)
    );
    channel.await_ready(&by_age, 0);
    let mut reader = read(&channel, &by_age, from("first"));
    channel.send(&by_age, ["new"]);
    assert_eq!(offset(&reader.receive()), 100);
}
