//! Damage to logs and segments costs only the damaged records.

use std::fs;

use crate::files::{assert_check_fails_saying, check, edit, find, snapshot};
use crate::support::*;

fn text(number: usize) -> String {
    format!("message {number:03} {}", "-".repeat(200))
}

fn fill(broker: &Broker) -> String {
    let channel = broker.channel();
    let queue = channel.durable_queue("work", table! {});
    channel.publish_all("", (0..100).map(|number| (&queue, text(number), persistent())));
    // Damage in the very last commit can't be told from a torn write.
    channel.send_with(&queue, &text(100), persistent());
    queue
}

/// Restarts, and expects to get all but `lost`, and to hear of those.
#[track_caller]
fn assert_costs(broker: &mut Broker, queue: &str, lost: &[usize]) {
    broker.start(3, &[]);
    let expected: Vec<_> = (0..=100).filter(|number| !lost.contains(number)).map(text).collect();
    let channel = broker.channel();
    assert_eq!(channel.drain(queue), expected);
    assert_eq!(channel.ready(queue), 0);
    eventually(lost.len() as u64, || {
        let events = broker.process().events().into_iter().filter(|event| event["fields"]["queue"] == queue);
        events.map(|event| event["fields"]["messages"].as_u64().unwrap()).sum()
    });
}

fn flip_two_messages(broker: &mut Broker, queue: &str, extension: &str) {
    assert!(check(broker.data_dir()).0);
    for number in [10, 11] {
        let (file, at) = find(broker.data_dir(), extension, &text(number));
        edit(&file, |bytes| bytes[at + 100] ^= 1);
    }
    assert_check_fails_saying(broker.data_dir(), &format!("messages of queue {queue:?}"));
    assert_costs(broker, queue, &[10, 11]);
    let set_aside = snapshot(&broker.data_dir().join("damaged")).into_values().flatten().collect::<Vec<u8>>();
    assert!(["message 010", "message 011"].iter().all(|it| String::from_utf8_lossy(&set_aside).contains(it)));

    broker.stop();
    assert!(check(broker.data_dir()).0);
    broker.start(1, &[]);
}

#[apply(on_shardmq)]
fn flipped_bits_in_a_log_cost_their_records(broker: &mut Broker) {
    let queue = fill(broker);
    broker.kill();
    flip_two_messages(broker, &queue, "log");
}

#[apply(on_shardmq)]
fn flipped_bits_in_a_segment_cost_their_records(broker: &mut Broker) {
    let queue = fill(broker);
    broker.stop();
    flip_two_messages(broker, &queue, "segment");
}

#[apply(on_shardmq)]
fn a_wrong_length_does_not_hide_the_records_after_it(broker: &mut Broker) {
    let queue = fill(broker);
    broker.stop();
    let (file, end) = find(broker.data_dir(), "segment", &text(9));
    let length = end + text(9).len() + 8;
    edit(&file, |bytes| bytes[length + 1] ^= 0x10);
    assert_costs(broker, &queue, &[10]);
}

#[apply(on_shardmq)]
fn a_torn_tail_is_cut_and_is_no_damage(broker: &mut Broker) {
    let queue = fill(broker);
    broker.kill();
    let (file, at) = find(broker.data_dir(), "log", &text(100));
    edit(&file, |bytes| bytes.truncate(at + 100));
    assert!(check(broker.data_dir()).0);
    broker.start(2, &[]);
    assert_eq!(broker.channel().drain(&queue), (0..100).map(text).collect::<Vec<_>>());
    assert!(!broker.data_dir().join("damaged").exists());
}

#[apply(on_shardmq)]
fn a_missing_segment_is_reported_and_not_counted(broker: &mut Broker) {
    let queue = fill(broker);
    broker.stop();
    fs::remove_file(find(broker.data_dir(), "segment", &text(0)).0).unwrap();
    assert_check_fails_saying(broker.data_dir(), "101 messages");
    broker.start(2, &[]);
    assert_eq!(broker.channel().ready(&queue), 0);
    assert!(broker.process().events().iter().any(|event| event["fields"]["messages"] == 101));
}

#[apply(on_shardmq)]
fn a_damaged_header_is_found_and_costs_nothing(broker: &mut Broker) {
    let queue = fill(broker);
    broker.stop();
    for extension in ["log", "segment"] {
        let (file, _) = find(broker.data_dir(), extension, &text(0));
        // As if the version were 3.
        edit(&file, |bytes| bytes[8] ^= 2);
        assert_check_fails_saying(broker.data_dir(), &format!("header of {}", file.file_name().unwrap().display()));
    }
    assert_costs(broker, &queue, &[]);
}
