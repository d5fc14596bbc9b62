//! What a scrape says after traffic that is known.

use std::collections::BTreeMap;

use shardmq::amqp::method::*;
use shardmq::amqp::{TableBuf, Value};

use crate::client::Client;
use crate::http::Api;
use crate::server::{SHARDS, Server, assert_says};
use crate::support::raw::{message_frames, to_queue};
use crate::support::{SEVERAL, eventually};

const PERSISTENT: &[u8] = &[0x10, 0, 2];

/// Values by name and labels.
struct Scrape(BTreeMap<String, f64>);

impl Scrape {
    fn of(server: &Server, path: &str) -> Self {
        let (status, text) = Api::at(server.address("listening for metrics")).send_for_text("GET", path, &().into());
        assert_eq!(status, 200);
        let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
        Self(samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect())
    }

    fn series(&self, name: &str) -> Vec<f64> {
        self.0.iter().filter(|(series, _)| series.split('{').next() == Some(name)).map(|(_, value)| *value).collect()
    }

    #[track_caller]
    fn sum(&self, name: &str) -> f64 {
        self.series(name).into_iter().reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no {name}"))
    }
}

#[track_caller]
fn await_sums(server: &Server, expected: &[(&str, u32)]) {
    eventually(expected.to_vec(), || {
        let scrape = Scrape::of(server, "/metrics");
        expected.iter().map(|&(name, _)| (name, scrape.sum(name) as u32)).collect()
    });
}

#[test]
fn totals_follow_the_traffic() {
    let server = Server::with(&[]);
    let (mut producer, mut consumer) = (server.connect("guest", "/"), server.connect("guest", "/"));
    for queue in ["a", "b", "b", "empty", "gone"] {
        producer.declare(queue).unwrap();
    }
    producer.ask(1, QueueDelete { queue: "gone", ..Default::default() }).unwrap();
    for queue in ["a", "b"] {
        producer.ask(1, QueueBind { queue, exchange: "amq.fanout", ..Default::default() }).unwrap();
    }
    producer.publish(BasicPublish { mandatory: true, ..to_queue("nowhere") }, b"returned");
    producer.receive(1, BasicReturn::ID);
    producer.content();
    (0..2).for_each(|_| producer.publish(to_queue("nowhere"), b"dropped"));
    producer.ask(1, ConfirmSelect::default()).unwrap();
    for _ in 0..5 {
        producer.publish(BasicPublish { exchange: b"amq.fanout", ..Default::default() }, b"twice");
        producer.receive(1, BasicAck::ID);
    }
    consumer.ask(1, BasicGet { queue: "empty", ..Default::default() }).unwrap();
    consumer.consume("a", "tag");
    for tag in 1..=6 {
        consumer.receive(1, BasicDeliver::ID);
        consumer.content();
        if tag == 5 {
            consumer.send(1, BasicAck { delivery_tag: 3, multiple: true });
            consumer.send(1, BasicReject { delivery_tag: 4, requeue: true });
        }
    }
    producer.get("b");
    server.connect("guest", "/").hang_up();
    assert!(!server.accepts("guest", "wrong"));

    await_sums(
        &server,
        &[
            ("rabbitmq_global_messages_received_total", 8),
            ("rabbitmq_global_messages_routed_total", 10),
            ("rabbitmq_global_messages_confirmed_total", 5),
            ("rabbitmq_global_messages_unroutable_returned_total", 1),
            ("rabbitmq_global_messages_unroutable_dropped_total", 2),
            ("rabbitmq_global_messages_delivered_total", 7),
            ("rabbitmq_global_messages_redelivered_total", 1),
            ("rabbitmq_global_messages_acknowledged_total", 3),
            ("rabbitmq_global_messages_get_empty_total", 1),
            ("rabbitmq_global_publishers", 1),
            ("rabbitmq_global_consumers", 1),
            ("rabbitmq_queue_messages_ready", 4),
            ("rabbitmq_queue_messages_unacked", 2),
            ("rabbitmq_queues", 3),
            ("rabbitmq_queues_declared_total", 5),
            ("rabbitmq_queues_created_total", 4),
            ("rabbitmq_queues_deleted_total", 1),
            ("rabbitmq_connections", 2),
            ("rabbitmq_connections_opened_total", 3),
            ("rabbitmq_connections_closed_total", 1),
            ("rabbitmq_channels", 2),
            ("rabbitmq_channels_opened_total", 3),
            ("rabbitmq_channels_closed_total", 1),
            ("shardmq_message_wait_seconds_count", 6),
        ],
    );
    drop((producer, consumer));
    let gauges =
        ["rabbitmq_connections", "rabbitmq_channels", "rabbitmq_global_publishers", "rabbitmq_global_consumers"];
    await_sums(&server, &gauges.map(|name| (name, 0)));
    await_sums(&server, &[("rabbitmq_queue_messages_ready", 6), ("rabbitmq_queue_messages_unacked", 0)]);
}

#[test]
fn the_process_and_each_shard_are_described() {
    let server = Server::with(&["--memory-limit=100MB"]);
    let mut raw = server.connect("guest", "/");
    let lossy = TableBuf::default().with("x-max-length", Value::I32(0)).with("x-dead-letter-exchange", "missing");
    raw.ask(1, QueueDeclare { queue: "lossy", arguments: lossy.as_table(), ..Default::default() }).unwrap();
    raw.publish(to_queue("lossy"), b"lost");
    raw.ask(1, ConfirmSelect::default()).unwrap();
    for queue in (0..SEVERAL).map(|number| number.to_string()) {
        raw.declare(&queue).unwrap();
        raw.write(&message_frames(1, to_queue(&queue), PERSISTENT, b"synced"));
        raw.receive(1, BasicAck::ID);
    }
    await_sums(
        &server,
        &[("shardmq_dead_letters_lost_total", 1), ("rabbitmq_resident_memory_limit_bytes", 100_000_000)],
    );

    let scrape = Scrape::of(&server, "/metrics");
    for name in ["busy_seconds_total", "cross_shard_batches_total", "cross_shard_bytes_total", "sync_seconds_sum"] {
        let series = scrape.series(&format!("shardmq_{name}"));
        assert!(series.len() == SHARDS && series.iter().any(|&value| value > 0.0), "{name}: {series:?}");
    }
    for name in ["build_info", "process_resident_memory_bytes", "disk_space_available_bytes", "process_open_fds"] {
        assert!(scrape.sum(&format!("rabbitmq_{name}")) > 0.0, "{name}");
    }
    assert!(scrape.sum("rabbitmq_process_open_fds") < scrape.sum("rabbitmq_process_max_fds"));
    let identity = scrape.0.keys().find(|series| series.starts_with("rabbitmq_identity_info")).unwrap();
    for label in ["rabbitmq_node=\"shardmq", "rabbitmq_cluster=\"shardmq", "rabbitmq_endpoint=\"aggregated\""] {
        assert_says(identity, label);
    }
}

#[test]
fn each_queue_has_its_series_whatever_its_name() {
    const MANY: usize = 2_000;
    let (server, odd) = (Server::with(&[]), "a \"quoted\\\" é} 1");
    server.put("vhosts/two%0Alines", serde_json::json!({}));
    server.grant("guest", "two%0Alines", crate::server::EVERYTHING);
    let mut raw = server.connect("guest", "two\nlines");
    for number in 0..MANY {
        raw.send(1, QueueDeclare { queue: &number.to_string(), no_wait: true, ..Default::default() });
    }
    raw.declare(odd).unwrap();
    (0..3).for_each(|_| raw.publish(to_queue(odd), b"12345"));
    raw.get(odd);
    // Its hidden queue has no series.
    let delayed = serde_json::json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "direct" } });
    server.put("exchanges/two%0Alines/later", delayed);

    let scrape = Scrape::of(&server, "/metrics/per-object");
    assert_eq!(scrape.series("rabbitmq_queue_messages_ready").len(), MANY + 1);
    let value = |name| scrape.0[&format!(r#"{name}{{vhost="two\nlines",queue="a \"quoted\\\" é}} 1"}}"#)];
    assert_eq!(value("rabbitmq_queue_messages_ready"), 2.0);
    assert_eq!(value("rabbitmq_queue_messages_ready_bytes"), 10.0);
    assert_eq!(value("rabbitmq_queue_messages_published_total"), 3.0);
    assert_eq!(value("shardmq_queue_messages_delivered_total"), 1.0);
    for name in scrape.0.keys().filter_map(|series| series.split('{').next()).collect::<std::collections::BTreeSet<_>>()
    {
        let name = ["_bucket", "_sum", "_count"].iter().fold(name, |name, suffix| name.trim_end_matches(suffix));
        assert_says(include_str!("../../docs/metrics.md"), &format!("`{name}`"));
    }
}
