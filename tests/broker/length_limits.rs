//! `x-max-length`, `x-max-length-bytes`, and the three things that overflow can mean.

use crate::dead_letters::with_grave;
use crate::support::Outcome::{Acked, Nacked};
use crate::support::*;

#[apply(on_any_broker)]
fn each_overflow_mode_works_with_each_limit(broker: &Broker) {
    let channel = broker.channel();
    for (limit, size) in [("x-max-length", 2), ("x-max-length-bytes", 4)] {
        for (mode, outcome, kept, buried) in [
            ("drop-head", Acked, ["bb", "cc"], &["aa"][..]),
            ("reject-publish", Nacked, ["aa", "bb"], &[]),
            ("reject-publish-dlx", Nacked, ["aa", "bb"], &["cc"]),
        ] {
            let label = format!("{limit}-{mode}");
            let (queue, grave) = with_grave(&channel, &label, table! { limit => size, "x-overflow" => mode });
            assert_eq!(
                ["aa", "bb", "cc"].map(|body| channel.offer("", &queue, body)),
                [Acked, Acked, outcome],
                "{label}"
            );
            for body in buried {
                let dead = channel.await_message(&grave);
                assert_eq!(dead.body, *body, "{label}");
                dead.assert_died_of("maxlen");
            }
            assert_eq!(channel.drain(&queue), kept, "{label}");
            assert_eq!(channel.offer("", &queue, "dd"), Acked, "{label}");
            assert_eq!(channel.ready(&grave), 0, "{label}");
        }
    }
}

#[apply(on_any_broker)]
fn the_byte_limit_counts_bodies_and_can_drop_the_new_message(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue_with("queue", table! { "x-max-length-bytes" => 4 });
    channel.send_with(&queue, "1234", headers(table! { "padding" => "not counted" }));
    assert_eq!(channel.ready(&queue), 1);
    channel.send(&queue, ["12345"]);
    assert_eq!(channel.ready(&queue), 0);
}

#[apply(on_any_broker)]
fn unacked_messages_do_not_count_until_they_are_requeued(broker: &Broker) {
    let channel = broker.channel();
    for (mode, kept) in [("drop-head", &["ready"][..]), ("reject-publish", &["held", "ready"])] {
        let queue = channel.queue_with(mode, table! { "x-max-length" => 1, "x-overflow" => mode });
        channel.send(&queue, ["held"]);
        let held = channel.get(&queue);
        channel.send(&queue, ["ready"]);
        channel.requeue(held.tag);
        assert_eq!(channel.drain(&queue), kept, "{mode}");
    }
}

#[apply(on_any_broker)]
fn a_limit_of_zero_still_feeds_a_ready_consumer(broker: &Broker) {
    let channel = broker.channel();
    let queue = channel.queue_with("queue", table! { "x-max-length" => 0 });
    channel.send(&queue, ["dropped"]);
    let mut consumer = channel.consume(&queue);
    channel.send(&queue, ["delivered"]);
    assert_eq!(consumer.receive().body, "delivered");
}
