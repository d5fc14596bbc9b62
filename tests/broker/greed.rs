//! Clients that ask for more than the broker can give at once.

use std::thread;

use shardmq::amqp::method::*;
use shardmq::amqp::{Table, TableBuf, Value};

use crate::support::raw::{TUNING, method_frame, to_queue};
use crate::support::*;

const MIB: usize = 1 << 20;

#[apply(on_shardmq)]
fn gets_on_many_channels_wait_for_the_client_to_read(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    let mut client = broker.raw();
    (0..60).for_each(|_| client.publish(to_queue(&queue), &vec![0; MIB]));
    (2..=60).for_each(|number| client.open_channel(number));
    channel.await_ready(&queue, 60);

    let gets = (1..=60).flat_map(|number| method_frame(number, BasicGet { queue: &queue, no_ack: true, ticket: 0 }));
    client.write(&gets.collect::<Vec<_>>());
    eventually(true, || channel.ready(&queue) < 60);
    (0..20).for_each(|_| channel.round_trip());
    assert!(channel.ready(&queue) > 20);

    let mut answers = 0;
    while answers < 60 {
        answers += usize::from(client.next_frame().payload.starts_with(&[0, 60, 0, 71]));
    }
    assert_eq!(channel.ready(&queue), 0);
}

#[apply(on_shardmq)]
fn a_frozen_client_misses_its_heartbeats_even_with_replies_waiting(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue("queue");
    let mut client = broker.socket().opened_with(Table::default(), ConnectionTuneOk { heartbeat: 1, ..TUNING });
    client.publish(to_queue(&queue), &vec![0; 40 * MIB]);
    channel.await_ready(&queue, 1);
    client.send(1, BasicGet { queue: &queue, no_ack: false, ticket: 0 });
    channel.await_ready(&queue, 0);
    channel.await_ready(&queue, 1);
}

#[apply(on_shardmq)]
fn large_messages_beyond_the_budget_take_turns(broker: &mut Broker) {
    broker.restart_with(&["--memory-limit", "16MiB", "--max-message-size", "12MiB"]);
    let channel = broker.channel();
    let queue = channel.queue("queue");
    let clients: Vec<Raw> = (0..12).map(|_| broker.raw()).collect();
    thread::scope(|scope| {
        for mut client in clients {
            let queue = &queue;
            scope.spawn(move || {
                client.publish(to_queue(queue), &vec![0; 12 * MIB]);
                client.round_trip(1);
            });
        }
    });
    channel.await_ready(&queue, 12);
}

#[apply(on_shardmq)]
fn too_many_carbon_copies_are_refused(broker: &Broker) {
    let keys: shardmq::amqp::ArrayBuf = (0..4097).map(|_| Value::String(b"")).collect();
    let headers = TableBuf::default().with("CC", Value::Array(keys.as_array()));
    let mut properties = Vec::new();
    shardmq::amqp::Properties { headers: Some(headers.as_table()), ..Default::default() }.encode(&mut properties);
    let mut client = broker.raw();
    client.write(&raw::message_frames(1, to_queue("any"), &properties, b""));
    client.expect_channel_error(1, 406, "invalid message: more than 4096 keys in CC and BCC", BasicPublish::ID);
}
