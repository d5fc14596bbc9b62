//! Many queues, bindings, channels and consumers: making them, using them, and deleting them at once.

use serde_json::json;
use shardmq::amqp::Properties;
use shardmq::amqp::method::*;

use super::{Case, refused};
use crate::client::{Client, Refusal, no_arguments, persistent, through};
use crate::subject::Subject;
use crate::support::eventually;
use crate::support::raw::{NO_PROPERTIES, message_frames, method_frame, to_queue};

pub const CASES: &[Case] = &[
    Case { name: "queues", memory_limit_mib: 512, sizes: &[10_000, 100_000], offend: durable_queues },
    Case { name: "exclusive-queues", memory_limit_mib: 512, sizes: &[10_000, 100_000], offend: exclusive_queues },
    Case { name: "bindings", memory_limit_mib: 2048, sizes: &[100_000, 1_000_000], offend: bindings },
    Case { name: "wildcards", memory_limit_mib: 512, sizes: &[500, 5000], offend: wildcards },
    Case { name: "endless-queues", memory_limit_mib: 128, sizes: &[1], offend: endless_queues },
    Case { name: "endless-exchanges", memory_limit_mib: 128, sizes: &[1], offend: endless_exchanges },
    Case { name: "endless-bindings", memory_limit_mib: 128, sizes: &[1], offend: endless_bindings },
    Case { name: "endless-consumers", memory_limit_mib: 128, sizes: &[1], offend: endless_consumers },
    Case { name: "endless-channels", memory_limit_mib: 128, sizes: &[1], offend: endless_channels },
];

const DECLARED: &str = "queues, exchanges and bindings";
const UPKEEP: &str = "channels and consumers";

fn declare_queues(client: &mut Client, count: usize, kind: QueueDeclare<'_>) -> Result<(), Refusal> {
    client.bulk(count, |channel, number| {
        method_frame(channel, QueueDeclare { queue: &format!("queue-{number}"), no_wait: true, ..kind })
    })
}

/// From `exchange` to the queue `bound`, which this declares.
fn bind(client: &mut Client, exchange: &str, count: usize, key: impl Fn(usize) -> String) -> Result<(), Refusal> {
    client.declare("bound", &no_arguments());
    client.bulk(count, |channel, number| {
        let routing_key = &key(number);
        method_frame(channel, QueueBind { queue: "bound", exchange, routing_key, no_wait: true, ..Default::default() })
    })
}

fn total(subject: &Subject, group: &str, figure: &str) -> usize {
    subject.api.get("overview")[group][figure].as_u64().unwrap() as usize
}

/// Each gets enough messages for several checkpoints, then a policy, and all go with their virtual host.
fn durable_queues(subject: &Subject, queues: usize) -> String {
    subject.api.put("vhosts/crowded", json!({}));
    subject.api.put("permissions/crowded/guest", json!({ "configure": ".*", "write": ".*", "read": ".*" }));
    let mut client = Client::open(subject.address, "crowded").unwrap();
    declare_queues(&mut client, queues, QueueDeclare { durable: true, ..Default::default() }).unwrap();
    let properties = persistent(Properties::default());
    let publish = |channel, number| {
        message_frames(channel, to_queue(&format!("queue-{}", number % queues)), &properties, &[0; 1024])
    };
    client.bulk(2 * queues, publish).unwrap();
    eventually(2 * queues, || total(subject, "queue_totals", "messages"));
    subject.api.put("policies/crowded/short", json!({ "pattern": "^queue-", "definition": { "max-length": 1 } }));
    eventually(queues, || total(subject, "queue_totals", "messages"));
    subject.api.delete("vhosts/crowded");
    assert_eq!(total(subject, "queue_totals", "messages"), 0);
    "declares, fills, limits and deletes them".to_owned()
}

/// Each has a consumer, and all go with their connection.
fn exclusive_queues(subject: &Subject, queues: usize) -> String {
    let mut client = subject.client();
    declare_queues(&mut client, queues, QueueDeclare { exclusive: true, ..Default::default() }).unwrap();
    let consume = |channel, number| {
        method_frame(channel, BasicConsume { queue: &format!("queue-{number}"), no_wait: true, ..Default::default() })
    };
    client.bulk(queues, consume).unwrap();
    client.call(0, ConnectionClose::default(), ConnectionCloseOk {});
    assert_eq!(total(subject, "object_totals", "queues"), subject.shards);
    "declares them, consumes, and closes".to_owned()
}

fn bindings(subject: &Subject, bindings: usize) -> String {
    let mut client = subject.client();
    client.call(1, ExchangeDeclare { exchange: "wide", kind: "direct", ..Default::default() }, ExchangeDeclareOk {});
    bind(&mut client, "wide", bindings, |number| format!("key-{number}")).unwrap();
    client.publish(through("wide", &format!("key-{}", bindings - 1)), b"");
    client.call(1, ExchangeDelete { exchange: "wide", ..Default::default() }, ExchangeDeleteOk {});
    assert_eq!(client.ready("bound"), 1);
    "binds, and deletes the exchange".to_owned()
}

/// Patterns with 14 `#` each that share little of a trie, and keys that fit all of them in many ways.
fn wildcards(subject: &Subject, patterns: usize) -> String {
    let mut client = subject.client();
    let pattern = |number: usize| (0..14).map(|bit| ["#.a", "#.b"][number >> bit & 1]).collect::<Vec<_>>().join(".");
    bind(&mut client, "amq.topic", patterns, pattern).unwrap();
    let publish = |channel, number| {
        let key = format!("{number}{}", ".b.a".repeat(14));
        message_frames(channel, through("amq.topic", &key), NO_PROPERTIES, b"")
    };
    match client.bulk(500, publish) {
        Ok(()) => {
            eventually(500, || client.ready("bound"));
            "is paced by the matching".to_owned()
        }
        Err(refusal) => refused(refusal, 406, "steps to match"),
    }
}

fn endless_queues(subject: &Subject, _: usize) -> String {
    refused(declare_queues(&mut subject.client(), usize::MAX, QueueDeclare::default()).unwrap_err(), 406, DECLARED)
}

fn endless_exchanges(subject: &Subject, _: usize) -> String {
    let declare = |channel, number: usize| {
        let exchange = &number.to_string();
        method_frame(channel, ExchangeDeclare { exchange, kind: "topic", no_wait: true, ..Default::default() })
    };
    refused(subject.client().bulk(usize::MAX, declare).unwrap_err(), 406, DECLARED)
}

/// The dearest there are: each has a hundred words of its own.
fn endless_bindings(subject: &Subject, _: usize) -> String {
    let key = |number| format!("{number}{}", ".a".repeat(100));
    refused(bind(&mut subject.client(), "amq.topic", usize::MAX, key).unwrap_err(), 406, DECLARED)
}

fn endless_consumers(subject: &Subject, _: usize) -> String {
    let mut client = subject.client();
    client.declare("popular", &no_arguments());
    let consume =
        |channel, _| method_frame(channel, BasicConsume { queue: "popular", no_wait: true, ..Default::default() });
    let outcome = refused(client.bulk(usize::MAX, consume).unwrap_err(), 406, UPKEEP);
    drop(client);
    eventually(subject.shards, || total(subject, "object_totals", "consumers"));
    outcome
}

fn endless_channels(subject: &Subject, _: usize) -> String {
    let opens: Vec<u8> = (2..=2047).flat_map(|channel| method_frame(channel, ChannelOpen::default())).collect();
    let mut clients = Vec::new();
    loop {
        let mut client = subject.client();
        client.write(&opens);
        if let Err(refusal) = (2..=2047).try_for_each(|_| client.skip_to(ChannelOpenOk::ID).map(drop)) {
            return refused(refusal, 530, UPKEEP);
        }
        clients.push(client);
    }
}
