//! Orders of events that random runs reach too rarely.

use fastrand::Rng;
use shardmq::amqp::method::*;
use shardmq::amqp::{Properties, TableBuf, Value};
use shardmq::limits::KIB;
use shardmq::model::ShardId;
use shardmq::store::{self, AlignedBuffer, Disk, FileName, Index};

use crate::clients::{Auditor, Link, Network};
use crate::life::assert_no_damage;
use crate::machine::{FakeDisk, Machine, Setup};

const QUEUE: &str = "work";

fn start(disk: &FakeDisk, shards: usize) -> Machine<'_> {
    Machine::start(disk, shards, 0, Rng::with_seed(1)).unwrap()
}

fn lose_power(disk: &FakeDisk) {
    disk.halt_after(None);
    disk.fail(0);
    disk.lose_power();
}

/// Each message is given by whether it is persistent, and by its size.
fn fill(machine: &mut Machine, messages: &[(bool, usize)]) {
    let mut client = Auditor::connect(machine).unwrap();
    client.ask(ConfirmSelect::default()).unwrap();
    client.ask(QueueDeclare { queue: QUEUE, durable: true, ..Default::default() }).unwrap();
    for &(persistent, bytes) in messages {
        assert!(client.publish(QUEUE, persistent, &vec![0; bytes]).unwrap());
    }
}

fn count(machine: &mut Machine) -> Option<u32> {
    Auditor::connect(machine).unwrap().count(QUEUE).unwrap()
}

fn take(machine: &mut Machine) {
    let get = BasicGet { queue: QUEUE, no_ack: true, ticket: 0 };
    assert!(!Auditor::connect(machine).unwrap().ask(get).unwrap().body.is_empty());
}

fn purge(machine: &mut Machine) -> bool {
    let reply = Auditor::connect(machine).unwrap().ask(QueuePurge { queue: QUEUE, ..Default::default() }).unwrap();
    matches!(reply.method(), Method::QueuePurgeOk(_))
}

#[test]
fn a_purge_that_is_repeated_after_a_failure_holds_once_it_succeeds() {
    let disk = &FakeDisk::new(Rng::with_seed(1), None);
    let mut machine = start(disk, 1);
    fill(&mut machine, &[(true, 10)]);
    disk.fail(100);
    assert!(!purge(&mut machine));
    // The log works again, but has lost the first purge, and the second finds nothing to add.
    disk.fail(0);
    disk.fail_index();
    assert!(!purge(&mut machine));
    disk.fail(0);
    assert!((0..1_000).any(|_| purge(&mut machine)));
    lose_power(disk);
    assert_eq!(count(&mut start(disk, 1)), Some(0));
}

#[test]
fn a_crash_while_a_segment_with_transient_messages_is_removed_leaves_no_damage() {
    for (seed, calls) in (0..60).zip((1..12).cycle()) {
        let disk = &FakeDisk::new(Rng::with_seed(seed), None);
        let mut machine = start(disk, 1);
        fill(&mut machine, &[(true, 10), (false, 100 * KIB)]);
        machine.wait_until("the queue has spilled", |_| !disk.segments().is_empty()).unwrap();
        (0..2).for_each(|_| take(&mut machine));
        disk.halt_after(Some(calls));
        // It may halt first.
        let _ = machine.wait_until("the segment is gone", |_| disk.segments().is_empty());
        disk.halt_after(None);
        assert_no_damage(disk);
    }
}

#[test]
fn messages_merged_with_what_recovery_wrote_survive_the_next_start() {
    for shards in 2..=4 {
        let disk = &FakeDisk::new(Rng::with_seed(1), None);
        fill(&mut start(disk, shards), &[(true, 3 * KIB)]);
        lose_power(disk);
        let mut machine = start(disk, 1);
        // Enough for a spill, in a size that takes the small extent in.
        fill(&mut machine, &[(true, 70 * KIB)]);
        machine.wait_until("the queue has spilled", |_| disk.segments().len() == 2).unwrap();
        lose_power(disk);
        assert_eq!(count(&mut start(disk, 1)), Some(2));
    }
}

#[test]
fn transient_messages_of_an_earlier_run_keep_no_segment_alive() {
    for consumed_before_the_restart in [false, true] {
        let disk = &FakeDisk::new(Rng::with_seed(1), None);
        let mut machine = start(disk, 1);
        fill(&mut machine, &[(false, 10), (true, 10), (false, 100 * KIB)]);
        machine.wait_until("the queue has spilled", |_| !disk.segments().is_empty()).unwrap();
        if consumed_before_the_restart {
            let mut client = Auditor::connect(&mut machine).unwrap();
            for no_ack in [false, true] {
                client.ask(BasicGet { queue: QUEUE, no_ack, ticket: 0 }).unwrap();
            }
        }
        assert!(machine.stop().unwrap());
        let mut machine = start(disk, 1);
        if !consumed_before_the_restart {
            take(&mut machine);
        }
        machine.wait_until("the segment is gone", |_| disk.segments().is_empty()).unwrap();
    }
}

#[test]
fn a_shard_moves_out_of_a_shared_segment_once_the_others_have_left_it() {
    let disk = &FakeDisk::new(Rng::with_seed(1), None);
    let is_elsewhere = |name: &String| ShardId::owner_of("/", name, 2) != ShardId::owner_of("/", QUEUE, 2);
    let stuck = (0..).map(|number| format!("stuck-{number}")).find(is_elsewhere).unwrap();
    let mut machine = start(disk, 1);
    fill(&mut machine, &[(true, 600)]);
    let mut client = Auditor::connect(&mut machine).unwrap();
    client.ask(ConfirmSelect::default()).unwrap();
    client.ask(QueueDeclare { queue: &stuck, durable: true, ..Default::default() }).unwrap();
    assert!(client.publish(&stuck, true, &[0; 1500]).unwrap() && client.publish(QUEUE, true, &[0; 1200]).unwrap());
    lose_power(disk);

    let mut machine = start(disk, 2);
    let [shared] = disk.segments()[..] else { panic!("recovery writes one segment") };
    machine.wait_until("both shards are at rest", |machine| machine.now() > 5_000).unwrap();
    assert_eq!(disk.segments(), [shared]);
    assert!(purge(&mut machine));
    machine.wait_until("the shared segment is gone", |_| !disk.segments().contains(&shared)).unwrap();
}

#[test]
fn a_message_larger_than_the_cache_reaches_a_consumer_that_needs_grants() {
    for seed in 0..8 {
        let (disk, mut setup) = (&FakeDisk::new(Rng::with_seed(1), None), Setup::prompt(2));
        (setup.budget.spill_bytes, setup.budget.cache_bytes) = (4 * KIB, 8 * KIB);
        let mut machine = Machine::boot(disk, setup, 0, Rng::with_seed(seed)).unwrap();
        fill(&mut machine, &[(true, 70 * KIB)]);
        machine.run_until(1_000).unwrap();
        let mut client = Auditor::connect(&mut machine).unwrap();
        client.ask(BasicQos { prefetch_count: 1, global: true, prefetch_size: 0 }).unwrap();
        client.ask(BasicConsume { queue: QUEUE, ..Default::default() }).unwrap();
        assert_eq!(client.receive().unwrap().body.len(), 70 * KIB);
    }
}

/// Publishes to a stream at every step, after `meddle` has had the disk, until the power goes.
fn assert_stream_has_no_gap(seed: u64, meddle: impl Fn(&FakeDisk, usize)) {
    let disk = &FakeDisk::new(Rng::with_seed(seed), None);
    let mut machine = Machine::boot(disk, Setup { disk_ms: 5, ..Setup::prompt(1) }, 0, Rng::with_seed(seed)).unwrap();
    let (link, kind) = (Link::open(machine.connect().unwrap(), 1), TableBuf::default().with("x-queue-type", "stream"));
    link.send(1, QueueDeclare { queue: QUEUE, durable: true, arguments: kind.as_table(), ..Default::default() });
    link.send(1, ConfirmSelect::default());
    let _may_halt = (0..100).try_for_each(|step| {
        meddle(disk, step);
        let publish = BasicPublish { routing_key: QUEUE.as_bytes(), ..Default::default() };
        link.publish(1, publish, &Properties::default(), &[1; 500]);
        machine.step()
    });
    lose_power(disk);

    let mut machine = start(disk, 1);
    let (length, first) = (count(&mut machine).unwrap(), TableBuf::default().with("x-stream-offset", "first"));
    let mut reader = Auditor::connect(&mut machine).unwrap();
    reader.ask(BasicQos { prefetch_count: 100, ..Default::default() }).unwrap();
    reader.ask(BasicConsume { queue: QUEUE, arguments: first.as_table(), ..Default::default() }).unwrap();
    assert!(length > 0);
    for offset in 0..length {
        let message = reader.receive().unwrap();
        assert_eq!(message.properties().headers.unwrap().get("x-stream-offset"), Some(Value::I64(offset.into())));
    }
}

#[test]
fn a_crash_after_a_failed_write_leaves_no_gap_in_a_stream() {
    for seed in 0..5 {
        assert_stream_has_no_gap(seed, |disk, step| {
            if step == 40 {
                disk.fail(100);
            } else if disk.failures() > 0 {
                disk.fail(0);
                disk.fail_index();
            }
        });
    }
}

#[test]
fn a_torn_write_leaves_no_gap_in_a_stream() {
    for seed in 0..20 {
        assert_stream_has_no_gap(seed, |disk, step| {
            if step == 40 {
                // A commit opens, writes and syncs.
                disk.halt_after(Some(3));
            }
        });
    }
}

#[test]
fn a_message_that_expires_while_it_is_held_and_only_on_disk_is_not_delivered_again() {
    let (disk, mut setup) = (&FakeDisk::new(Rng::with_seed(1), None), Setup::prompt(1));
    (setup.budget.spill_bytes, setup.budget.cache_bytes) = (4 * KIB, 0);
    let mut machine = Machine::boot(disk, setup, 0, Rng::with_seed(1)).unwrap();
    let (mut link, arguments) =
        (Link::open(machine.connect().unwrap(), 1), TableBuf::default().with("x-queue-type", "quorum"));
    link.send(1, QueueDeclare { queue: QUEUE, durable: true, arguments: arguments.as_table(), ..Default::default() });
    let get = BasicGet { queue: QUEUE, ..Default::default() };
    for expiration in [None, Some(&b"100"[..])] {
        let publish = BasicPublish { routing_key: QUEUE.as_bytes(), ..Default::default() };
        link.publish(1, publish, &Properties { expiration, ..Default::default() }, &[0; 10 * KIB]);
        link.send(1, get);
    }
    machine.run_until(1_000).unwrap();
    // The expired one is first in the order of returning, but not at the head.
    [2, 1].into_iter().for_each(|delivery_tag| link.send(1, BasicReject { delivery_tag, requeue: true }));
    (0..2).for_each(|_| link.send(1, get));
    machine.run_until(2_000).unwrap();
    let messages = std::iter::from_fn(|| link.receive()).filter(|incoming| !incoming.body.is_empty());
    let expires: Vec<_> = messages.map(|message| message.properties().expiration.is_some()).collect();
    assert_eq!(expires, [false, true, false]);
}

#[test]
fn transient_messages_of_an_earlier_run_dont_expire_from_the_count() {
    const ROUNDS: u32 = 100;
    let disk = &FakeDisk::new(Rng::with_seed(1), None);
    let mut machine = start(disk, 1);
    fill(&mut machine, &[]);
    let link = Link::open(machine.connect().unwrap(), 1);
    for _ in 0..ROUNDS {
        for (delivery_mode, expiration) in [(2, None), (1, Some(&b"60000"[..])), (2, Some(b"60000"))] {
            let publish = BasicPublish { routing_key: QUEUE.as_bytes(), ..Default::default() };
            let properties = Properties { delivery_mode: Some(delivery_mode), expiration, ..Default::default() };
            link.publish(1, publish, &properties, &[0; 10 * KIB]);
        }
    }
    machine.run_until(30_000).unwrap();
    assert!(machine.stop().unwrap());
    let mut machine = start(disk, 1);
    assert_eq!(count(&mut machine), Some(2 * ROUNDS));
    machine.run_until(100_000).unwrap();
    assert_eq!(count(&mut machine), Some(ROUNDS));
}

#[test]
fn damage_in_the_last_commit_of_the_older_log_is_not_taken_for_a_torn_write() {
    let (disk, mut setup) = (&FakeDisk::new(Rng::with_seed(1), None), Setup::prompt(1));
    setup.budget.log_bytes = 4 * KIB;
    let mut machine = Machine::boot(disk, setup, 0, Rng::with_seed(1)).unwrap();
    fill(&mut machine, &[]);
    // No checkpoint succeeds, so both logs stay in use.
    disk.fail_index();
    let link = Link::open(machine.connect().unwrap(), 1);
    machine.run_until(1_000).unwrap();
    for filler in [b'a', b'b', b'c'] {
        let publish = BasicPublish { routing_key: QUEUE.as_bytes(), ..Default::default() };
        link.publish(1, publish, &Properties { delivery_mode: Some(2), ..Default::default() }, &[filler; 2 * KIB]);
    }
    machine.run_until(2_000).unwrap();
    take(&mut machine);
    machine.run_until(3_000).unwrap();
    lose_power(disk);

    let older = FileName::Log { shard: ShardId(0), turn: 0 };
    let mut buffer = AlignedBuffer::default();
    let bytes = buffer.get(8 * KIB);
    bytes.copy_from_slice(disk.read(older, 0, bytes.len(), &mut Default::default()).unwrap());
    let middle = bytes.windows(100).position(|window| window == [b'b'; 100]).unwrap();
    bytes[middle] = 0;
    disk.create(older, false).unwrap().write(0, bytes).unwrap();
    let report = store::check(disk, Index::read(disk).unwrap(), |_| true, |_, _| {}).unwrap();
    assert_eq!(
        report.damage.iter().map(|damage| (damage.file, damage.lost.messages)).collect::<Vec<_>>(),
        [(older, 1)]
    );
}
