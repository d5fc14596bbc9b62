//! Things that come and go in every round, never under the same name twice.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;
use shardmq::amqp::method::*;
use shardmq::amqp::{PROTOCOL_HEADER, Properties};

use crate::client::{no_arguments, persistent, through};
use crate::subject::Subject;
use crate::support::raw::{NO_PROPERTIES, message_frames};

pub fn round(subject: &Subject, round: usize) {
    let (name, mut client) = (&format!("passing-{round}"), subject.client());
    client.declare_exchange(name, ["direct", "topic", "fanout", "headers"][round % 4], &no_arguments());
    client.declare(name, &no_arguments());
    let own = client.declare_own();
    for queue in [name, &own] {
        client.call(1, QueueBind { queue, exchange: name, routing_key: name, ..Default::default() }, QueueBindOk {});
    }
    let policy = format!("policies/%2F/{name}");
    subject.api.put(&policy, json!({ "pattern": format!("^{name}$"), "definition": { "max-length": 10 } }));
    client.flood(through(name, name), &persistent(Properties::default()), 1000, 20);
    assert_eq!([client.ready(name), client.ready(&own)], [10, 20]);
    subject.api.delete(&policy);
    subject.api.get("queues");

    // One leaves in the handshake, and one in the middle of a message, with deliveries unread.
    TcpStream::connect(subject.address).unwrap().write_all(&PROTOCOL_HEADER).unwrap();
    let mut careless = subject.client();
    careless.consume(name, "careless");
    careless.write(&message_frames(1, through(name, name), NO_PROPERTIES, &[0; 100_000])[..90_000]);
    drop(careless);

    client.open_channel(2);
    client.send(2, BasicGet { queue: "missing", ..Default::default() });
    assert_eq!(client.skip_to(BasicGetOk::ID).unwrap_err().0, 404);
    client.send(1, QueueDelete { queue: name, ..Default::default() });
    client.receive(1, QueueDeleteOk::ID);
    client.call(1, ExchangeDelete { exchange: name, ..Default::default() }, ExchangeDeleteOk {});
}
