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
