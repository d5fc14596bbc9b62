//! A connection's own accounts. No shard answers it, and its client reads nothing.

use std::net::{Ipv4Addr, SocketAddr};

use shardmq::amqp::method::*;
use shardmq::amqp::{ContentHeader, LongStr, PROTOCOL_HEADER, TableBuf};
use shardmq::catalog::Catalog;
use shardmq::connection::{Commons, Connection, Context};
use shardmq::limits::{Budget, MATCH_FURTHER_REST_MS, MATCH_REST_MS, MATCH_STEPS_PER_TURN, MIB};
use shardmq::mail::Outbox;
use shardmq::model::{ConnectionId, Millis, NEVER, ShardId};

use crate::declarations::*;

struct Rig {
    connection: Connection,
    catalog: Catalog,
    outbox: Outbox,
    commons: Commons,
    now: Millis,
}

impl Rig {
    fn open(catalog: Catalog) -> Self {
        let (id, peer) = (ConnectionId { shard: ShardId(0), slot: 0 }, SocketAddr::from((Ipv4Addr::LOCALHOST, 1)));
        let mut rig = Self {
            connection: Connection::new(id, peer.into(), 0),
            catalog,
            outbox: Outbox::new(id.shard, 1),
            commons: Commons::new(Budget::new(1, 64 * MIB, 64 * MIB, MIB, 1), 0, 0),
            now: 0,
        };
        rig.write(&PROTOCOL_HEADER);
        rig.send(
            0,
            ConnectionStartOk { mechanism: "PLAIN", response: LongStr(b"\0guest\0guest"), ..Default::default() },
        );
        rig.send(0, ConnectionTuneOk { channel_max: 100, frame_max: 4096, heartbeat: 0 });
        rig.send(0, ConnectionOpen { virtual_host: "/", ..Default::default() });
        rig
    }

    fn step(&mut self, step: impl FnOnce(&mut Connection, &mut Context<'_>)) {
        let Self { connection, catalog, outbox, commons, now } = self;
        step(connection, &mut Context { now: *now, catalog, outbox, commons });
    }

    fn write(&mut self, bytes: &[u8]) {
        self.step(|connection, context| connection.handle_input(bytes, context));
    }

    fn send(&mut self, channel: u16, method: impl Encode) {
        let mut frame = Vec::new();
        method.encode(channel, &mut frame);
        self.write(&frame);
    }

    /// Completes a publish, with neither properties nor a body.
    fn send_content(&mut self, channel: u16) {
        let mut frame = Vec::new();
        ContentHeader::basic(0, &[0, 0]).encode(channel, &mut frame);
        self.write(&frame);
    }

    fn wait_for_timer(&mut self) {
        self.now = self.connection.deadline();
        self.step(Connection::handle_timer);
    }

    fn published(&self) -> u64 {
        self.connection.report().unwrap().channels.iter().map(|channel| channel.published).sum()
    }
}

/// Each word at the start of a key brings a pattern with 50 `#` into play.
fn with_dear_patterns() -> Rig {
    let pattern = |word: usize| format!("#.{word}{}", ".#.a".repeat(50));
    let bindings = (0..30).map(|word| queue_binding("amq.topic", "queue", &pattern(word), TableBuf::default()));
    Rig::open(catalog_of([queue("queue", TableBuf::default())].into_iter().chain(bindings)))
}

fn begin_dear_publish(rig: &mut Rig, channel: u16, patterns: usize) {
    let key = (0..patterns).map(|word| format!("{word}.")).collect::<String>() + &"a.".repeat(80) + "a";
    rig.send(channel, BasicPublish { exchange: b"amq.topic", routing_key: key.as_bytes(), ..Default::default() });
}

#[test]
fn a_publisher_rests_the_longer_the_dearer_its_match_was() {
    for (patterns, turns, rest_ms) in
        [(1, 0, NEVER), (12, 1, MATCH_REST_MS), (30, 3, MATCH_REST_MS + 2 * MATCH_FURTHER_REST_MS)]
    {
        let mut rig = with_dear_patterns();
        rig.send(1, ChannelOpen::default());
        begin_dear_publish(&mut rig, 1, patterns);
        rig.send_content(1);
        assert_eq!(rig.commons.router.steps() / MATCH_STEPS_PER_TURN, turns);
        assert_eq!(rig.connection.deadline(), rest_ms);

        rig.send(1, BasicPublish::default());
        rig.send_content(1);
        if turns > 0 {
            assert_eq!(rig.published(), 1);
            rig.wait_for_timer();
        }
        assert_eq!(rig.published(), 2);
    }
}

#[test]
fn publishes_that_have_begun_on_other_channels_wait_for_the_rest_too() {
    let (mut rig, channels) = (with_dear_patterns(), 1..=3);
    for channel in channels.clone() {
        rig.send(channel, ChannelOpen::default());
        begin_dear_publish(&mut rig, channel, 12);
    }
    channels.clone().for_each(|channel| rig.send_content(channel));
    for published in channels {
        assert_eq!(rig.published(), u64::from(published));
        rig.wait_for_timer();
    }
}

#[test]
fn a_closed_channel_takes_no_memory() {
    let mut rig = Rig::open(catalog_of([]));
    let without_channels = rig.commons.accounts();
    (1..=2).for_each(|channel| rig.send(channel, ChannelOpen::default()));
    assert_ne!(rig.commons.accounts(), without_channels);

    rig.send(1, ChannelClose::default());
    rig.send(2, BasicAck { delivery_tag: 1, multiple: false });
    rig.send(2, ChannelCloseOk {});
    assert_eq!(rig.commons.accounts(), without_channels);
}

#[test]
fn the_queues_that_a_channel_remembers_are_on_account() {
    let names: Vec<_> = (0..10_000).map(|number| number.to_string()).collect();
    let bound = names.iter().flat_map(|name| {
        [queue(name, TableBuf::default()), queue_binding("amq.fanout", name, "", TableBuf::default())]
    });
    let mut rig = Rig::open(catalog_of(bound));
    rig.commons = Commons::new(Budget { upkeep_bytes: MIB, ..rig.commons.budget }, 0, 0);
    for channel in 1..=16 {
        rig.send(channel, ChannelOpen::default());
        rig.send(channel, BasicPublish { exchange: b"amq.fanout", ..Default::default() });
        rig.send_content(channel);
        while rig.connection.deadline() != NEVER {
            rig.wait_for_timer();
        }
    }
    assert!((1..10).contains(&rig.published()), "{}", rig.published());
}
