//! What one queue in memory costs for a message: publishing, serving and settling, without sockets or a disk.

use std::collections::HashMap;
use std::hint::black_box;
use std::ops::Range;

use bytes::Bytes;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use hdrhistogram::Histogram;
use shardmq::catalog::Resource;
use shardmq::limits::{MIB, SHARE_BYTES};
use shardmq::mail::{Answer, Command, Consume, Outbox, Outcome, Parcel, Prefetch, QueueRequest, ToChannel};
use shardmq::model::{
    ConnectionId, ConsumerId, Content, QueueId, QueueSettings, RecordHead, Seat, SeqSet, ShardId, StoreId, Traits,
};
use shardmq::queue::{Arrival, Context, Interrupted, Queue, Reply, Windows};
use shardmq::runtime::Folder;
use shardmq::store::{self, Index, Store, Tally};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Messages in a round: about what one read from a busy publisher holds.
const ROUND: u64 = 512;
const BODY_BYTES: usize = 256;
const SHARD: ShardId = ShardId(0);

/// What a shard lends to its queues.
struct Services {
    outbox: Outbox,
    store: Store,
    windows: Windows,
    waits_ms: Histogram<u64>,
}

impl Services {
    fn new() -> Self {
        // A transient queue never asks for the disk, so the folder may go.
        let path = tempfile::tempdir().unwrap();
        let folder = Folder::open(path.path(), true).unwrap();
        let mut shards = store::recover(&folder, Index::read(&folder).unwrap(), &HashMap::new(), 1, MIB, 0).unwrap();
        Self {
            outbox: Outbox::new(SHARD, 1),
            store: shards.remove(0).store,
            windows: Windows::new(64 * MIB, 256 * MIB),
            waits_ms: Histogram::new(2).unwrap(),
        }
    }

    fn context(&mut self) -> Context<'_> {
        let Self { outbox, store, windows, waits_ms } = self;
        Context { now: 0, outbox, store, windows, waits_ms, read_ahead: true, stopping: false }
    }
}

/// A queue, and stand-ins for the channels that consume from it.
struct Rig {
    queue: Queue,
    services: Services,
    /// By consumer.
    seats: Vec<Seat>,
    unsettled: Vec<(Seat, Range<u64>)>,
}

impl Rig {
    fn new(consumers: u32) -> Self {
        let id = QueueId { shard: SHARD, slot: 0, generation: 0 };
        let (mut queue, mut services) = (Queue::new(id, StoreId(0), QueueSettings::default(), 0), Services::new());
        let subscribe = |slot| {
            let channel = ConnectionId { shard: SHARD, slot }.channel(1);
            let consume = Consume {
                consumer: ConsumerId(slot),
                prefetch: Prefetch::default(),
                priority: 0,
                exclusive: false,
                reading: None,
            };
            let request = QueueRequest::Consume(Box::new(consume));
            match queue.handle_request(channel, request, Resource::queue("/", "bench"), &mut services.context()) {
                Reply::Now(Answer::Consuming { seat, .. }) => seat,
                _ => panic!("the queue refused a consumer"),
            }
        };
        let seats = (0..consumers).map(subscribe).collect();
        Self { queue, services, seats, unsettled: Vec::new() }
    }

    fn publish(&mut self, arrival: Arrival<'_>) {
        let (context, mut refused) = (&mut self.services.context(), SeqSet::default());
        for _ in 0..ROUND / arrival.tally.messages {
            self.queue.publish(black_box(arrival), &mut refused, context);
        }
    }

    fn serve(&mut self) {
        while self.queue.serve(&mut self.services.context()) == Err(Interrupted::OutOfBudget) {}
        let mut delivered = 0;
        for command in self.services.outbox.seal(SHARD, 0).expect("the queue has delivered").commands {
            let Command::Channel(channel, ToChannel::Deliver(delivery)) = command else { panic!("{command:?}") };
            self.services.windows.handle_credit(channel.connection(), delivery.run.cost());
            self.unsettled.push((self.seats[delivery.consumer.0 as usize], delivery.run.range()));
            delivered += u64::from(delivery.run.count);
        }
        assert_eq!(delivered, ROUND);
    }

    /// Settles all that was delivered, `at_once` messages at a time at most.
    fn settle(&mut self, outcome: Outcome, at_once: u64) {
        let context = &mut self.services.context();
        for (seat, run) in self.unsettled.drain(..) {
            for first in run.clone().step_by(at_once as usize) {
                self.queue.settle(seat, first..run.end.min(first + at_once), outcome, context);
            }
        }
    }
}

fn records(count: u64) -> Bytes {
    let mut head = RecordHead::default();
    head.set_route(b"", b"bench");
    let traits = Traits::default();
    head.set_content(&Content { hidden_headers: &[], properties: &[0, 0], traits, time: 0, body_bytes: BODY_BYTES });
    [head.as_bytes(), &[7; BODY_BYTES]].concat().repeat(count as usize).into()
}

/// Each round leaves the queue empty. The cases differ from the first in one step, which shows that step's cost.
fn rounds(criterion: &mut Criterion) {
    for consumers in [1, 4] {
        let mut group = criterion.benchmark_group(format!("queue/consumers={consumers}"));
        group.throughput(Throughput::Elements(ROUND));
        for (name, published_at_once, settled_at_once, outcomes) in [
            ("in runs", ROUND, ROUND, &[Outcome::Ack][..]),
            ("published singly", 1, ROUND, &[Outcome::Ack]),
            ("settled singly", ROUND, 1, &[Outcome::Ack]),
            ("requeued once", ROUND, ROUND, &[Outcome::Requeue(shardmq::model::Return::Failed), Outcome::Ack]),
        ] {
            let (mut rig, records) = (Rig::new(consumers), records(published_at_once));
            let arrival = Arrival {
                records: Parcel::whole(&records),
                tally: Tally { messages: published_at_once, body_bytes: published_at_once * BODY_BYTES as u64 },
                traits: Traits::default(),
                share: records.len() >= SHARE_BYTES,
                origin: None,
            };
            group.bench_function(name, |bencher| {
                bencher.iter(|| {
                    rig.publish(arrival);
                    for &outcome in outcomes {
                        rig.serve();
                        rig.settle(outcome, settled_at_once);
                    }
                });
            });
        }
    }
}

criterion_group!(benches, rounds);
criterion_main!(benches);
