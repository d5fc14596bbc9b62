use shardmq::limits::{MIB, STREAM_GRACE_BYTES};

use super::*;

fn with_stream(disk: &FakeDisk, arguments: TableBuf) -> Bench<'_> {
    let mut bench = Bench::start(disk, 1, START);
    bench.declare("log", &arguments.with("x-queue-type", "stream"));
    bench
}

/// A hundred messages each second, from `START` on.
fn fill(bench: &mut Bench, seconds: u64) {
    for second in 0..seconds {
        bench.skip_to(START + 1_000 * second);
        (100 * second..100 * (second + 1)).for_each(|number| bench.publish(("", "log"), number, Properties::default()));
        bench.settle();
    }
}

fn read(bench: &mut Bench, offset: Value) -> Vec<u64> {
    bench.call(BasicQos { prefetch_count: u16::MAX, ..Default::default() });
    bench.consume("log", &table([("x-stream-offset", offset)]));
    let delivered = bench.take();
    assert!(delivered.iter().all(|delivery| delivery.header("x-stream-offset") == Some(delivery.number as i64)));
    numbers(&delivered)
}

#[test]
fn a_time_is_found_on_disk() {
    let disk = &disk();
    let mut bench = with_stream(disk, table([]));
    fill(&mut bench, 60);
    let mut bench = bench.lose_power(START + 60_000);
    for second in [0, 1, 37, 59, 60] {
        let since = Value::Timestamp(START / 1_000 + second);
        assert_eq!(read(&mut bench, since), Vec::from_iter(100 * second..6_000));
    }
    assert_eq!(read(&mut bench, "10s".into()), Vec::from_iter(5_000..6_000));
}

#[test]
fn age_takes_messages_and_their_disk() {
    let disk = &disk();
    let mut bench = with_stream(disk, table([("x-max-age", "1m".into())]));
    fill(&mut bench, 60);
    bench.skip_to(START + 90_000);
    assert_eq!(bench.ready("log"), 3_000);
    bench.skip_to(START + 90_001);
    assert_eq!(read(&mut bench, ms(5)), Vec::from_iter(3_100..6_000));
    bench.skip_to(START + HOUR);
    bench.assert_nothing_is_left();
}

#[test]
fn a_reader_may_fall_behind_the_limit_of_bytes_but_not_for_ever() {
    let disk = &disk();
    let mut bench = with_stream(disk, table([("x-max-length-bytes", ms(MIB as u64))]));
    bench.call(BasicQos { prefetch_count: 1, ..Default::default() });
    bench.consume("log", &table([]));
    let kept = (STREAM_GRACE_BYTES / MIB + 1) as u64;
    for number in 0..kept + 3 {
        let publish = BasicPublish { routing_key: b"log", ..Default::default() };
        bench.link.publish(1, publish, &Properties::default(), &number.to_le_bytes().repeat(MIB / 8));
        bench.settle();
    }
    assert_eq!(bench.ready("log"), kept);
    (0..=kept).for_each(|_| bench.ack_all());
    assert_eq!(numbers(&bench.take()), Vec::from_iter([0].into_iter().chain(3..kept + 3)));
    assert_eq!(bench.ready("log"), 1);
}

#[test]
fn nothing_is_read_before_it_is_on_disk() {
    let disk = &disk();
    let mut bench = with_stream(disk, table([]));
    read(&mut bench, "next".into());
    disk.fail(100);
    bench.publish(("", "log"), 0, Properties::default());
    bench.skip_to(START + 5_000);
    disk.fail(0);
    assert_eq!(numbers(&bench.step_to(START + 10_000)), [0]);
    assert_eq!(read(&mut bench.lose_power(START + 10_000), "first".into()), [0]);
}

#[test]
fn a_message_counts_once_however_many_hold_it() {
    let disk = &disk();
    let mut bench = with_stream(disk, table([]));
    fill(&mut bench, 1);
    (0..2).for_each(|_| drop(read(&mut bench, "first".into())));
    let gauges = bench.machine.shard(ShardId(0)).report().gauges;
    assert_eq!((gauges.messages, gauges.unacknowledged), (100, 200));
}

#[test]
fn the_newest_message_stays_however_large() {
    let disk = &disk();
    let mut bench = with_stream(disk, table([("x-max-length-bytes", ms(1))]));
    fill(&mut bench, 1);
    assert_eq!(read(&mut bench, "first".into()), [99]);
}
