//! A data folder that format 1 wrote, which every later version must open.
//!
//! It has segments from a clean stop, and logs from a crash. Once its format is released, an archive is never
//! written again: a new format gets one of its own, from `cargo test --test storage -- --ignored write`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use shardmq::store::FORMAT_VERSION;

use crate::files::check;
use crate::support::*;

fn archive(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{version}.tar.gz"))
}

fn tar(action: &str, archive: &Path, folder: &Path, arguments: &[&str]) {
    let status = Command::new("tar").arg(action).arg(archive).arg("-C").arg(folder).args(arguments).status();
    assert!(status.expect("tar is installed").success());
}

fn rich_properties() -> lapin::BasicProperties {
    persistent().with_content_type("text/plain".into()).with_headers(table! { "colour" => "red" })
}

fn declare(channel: &Channel) {
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    let queue = |name, arguments| channel.declare(name, QueueDeclareOptions::durable(), arguments);
    channel.declare_exchange("topic", "topic", durable, table! { "alternate-exchange" => "fanout" });
    channel.declare_exchange("fanout", "fanout", durable, table! {});
    channel.declare_exchange("direct", "direct", durable, table! {});
    channel.declare_exchange("headers", "headers", ExchangeDeclareOptions { internal: true, ..durable }, table! {});
    channel.declare_exchange("hash", "x-consistent-hash", durable, table! {});
    for name in ["classic", "routed", "unrouted", "purged", "deleted"] {
        queue(name, table! {});
    }
    queue("priority", table! { "x-max-priority" => 5 });
    queue("quorum", table! { "x-queue-type" => "quorum" });
    queue("dying", table! { "x-dead-letter-exchange" => "direct", "x-dead-letter-routing-key" => "dead" });
    queue("graveyard", table! { "x-max-length" => 1, "x-overflow" => "reject-publish" });
    channel.bind("direct", "graveyard", "dead");
    channel.bind("fanout", "unrouted", "");
    channel.bind("hash", "routed", "1");
    channel.bind_exchange("topic", "headers", "a.#");
    channel.bind_with("headers", "routed", "", table! { "x-match" => "any", "colour" => "red" });
    channel.send_with("graveyard", "in the way", persistent());
}

/// Leaves every kind of message and mark. Returns with some still unacknowledged.
fn use_queues(channel: &Channel, era: &str) {
    let send = |queue, name: &str, properties| channel.send_with(queue, &format!("{era} {name}"), properties);
    let hold_up_to = |queue, name: &str| loop {
        let message = channel.get(queue);
        if message.body == format!("{era} {name}") {
            return message.tag;
        }
    };
    send("classic", "held", persistent());
    send("classic", "acked", persistent());
    send("classic", "transient", properties());
    send("classic", "fresh", rich_properties());
    channel.ack(hold_up_to("classic", "acked"));
    send("priority", "low", persistent());
    send("priority", "high", persistent().with_priority(5));
    send("quorum", "requeued", properties());
    channel.requeue(hold_up_to("quorum", "requeued"));
    hold_up_to("quorum", "requeued");
    send("dying", "rejected", persistent());
    channel.reject(hold_up_to("dying", "rejected"));
    send("unrouted", "lasting", persistent());
    send("unrouted", "expiring", persistent().with_expiration("1".into()));
    send("purged", "purged", persistent());
    channel.purge("purged");
}

#[test]
#[ignore = "writes the fixture of a new format"]
fn write() {
    assert!(!archive(FORMAT_VERSION).exists(), "this format has its fixture");
    Broker::test_own(module_path!(), 1, |broker| {
        let channel = broker.channel();
        declare(&channel);
        channel.send_with("deleted", "deleted", persistent());
        use_queues(&channel, "old");
        broker.stop();
        broker.start(2, &[]);
        let channel = broker.channel();
        use_queues(&channel, "new");
        channel.delete_queue("deleted");
        // A purge waits for its shard's log, and so for all the marks before it.
        for queue in ["dying", "quorum"] {
            assert_eq!(channel.purge(queue), 0);
        }
        broker.kill();
        tar("-czf", &archive(FORMAT_VERSION), broker.data_dir(), &["--owner=0", "--group=0", "--numeric-owner", "."]);
        broker.start(1, &[]);
    });
}

#[apply(on_shardmq)]
fn format_1_opens(broker: &mut Broker) {
    broker.stop();
    fs::remove_dir_all(broker.data_dir()).and_then(|()| fs::create_dir(broker.data_dir())).unwrap();
    tar("-xzf", &archive(1), broker.data_dir(), &["--no-same-owner"]);
    assert!(check(broker.data_dir()).0);
    broker.start(broker.shards(), &[]);
    let channel = broker.channel();

    let classic = [(); 4].map(|()| channel.get("classic"));
    assert_eq!(bodies(&classic), ["old held", "old fresh", "new held", "new fresh"]);
    assert!(classic[0].redelivered && classic[1].properties == rich_properties());
    assert_eq!(channel.drain("priority"), ["old high", "new high", "old low", "new low"]);
    let quorum = [(); 2].map(|()| channel.get("quorum")).map(|message| (message.delivery_count(), message.body));
    assert_eq!(quorum, [(Some(3), "old requeued".into()), (Some(2), "new requeued".into())]);
    for queue in ["classic", "quorum", "dying", "purged"] {
        assert_eq!(channel.ready(queue), 0);
    }
    assert!(!channel.has_queue("deleted"));

    assert_eq!(channel.get("graveyard").body, "in the way");
    let mut dead = [(); 2].map(|()| channel.await_message("graveyard"));
    dead.sort_by(|one, other| one.body.cmp(&other.body));
    assert_eq!(bodies(&dead), ["new rejected", "old rejected"]);
    dead[0].assert_died_of("rejected");

    channel.publish_with("topic", "a.b", "by headers", rich_properties());
    channel.publish("hash", "any", "by hash");
    channel.publish("topic", "other", "by the alternate");
    assert_eq!(channel.drain("routed"), ["by headers", "by hash"]);
    assert_eq!(channel.drain("unrouted"), ["old lasting", "new lasting", "by the alternate"]);
}
