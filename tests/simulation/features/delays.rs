use super::*;

const YEAR: Millis = 365 * 24 * HOUR;

fn with_delayed_exchange(disk: &FakeDisk) -> Bench<'_> {
    let (mut bench, arguments) = (Bench::start(disk, 1, START), table([("x-delayed-type", "fanout".into())]));
    let (exchange, kind, arguments) = ("later", "x-delayed-message", arguments.as_table());
    bench.call(ExchangeDeclare { exchange, kind, durable: true, arguments, ..Default::default() });
    bench.declare("due", &table([]));
    bench.call(QueueBind { queue: "due", exchange, ..Default::default() });
    bench.call(ConfirmSelect::default());
    bench
}

fn delay(bench: &mut Bench, waits: &[Millis]) {
    (0..).zip(waits).for_each(|(number, &wait)| bench.publish_with(("later", ""), number, ("x-delay", ms(wait))));
    let confirm = bench.settle().unwrap();
    assert!(matches!(confirm.method(), Method::BasicAck(_)));
}

#[test]
fn a_delay_of_a_year_ends_on_the_millisecond() {
    let disk = &disk();
    let mut bench = with_delayed_exchange(disk);
    delay(&mut bench, &[YEAR]);
    let mut bench = bench.lose_power(START + YEAR / 2).restart(START + YEAR - HOUR);
    bench.consume("due", &table([]));
    bench.skip_to(START + YEAR);
    assert_eq!(times(&bench.step_to(START + YEAR + 10)), [(START + YEAR + 1, 0)]);
}

#[test]
fn many_wait_on_disk_and_come_in_order_whatever_happens_meanwhile() {
    for interruption in INTERRUPTIONS {
        let (disk, waits) = (&disk(), scattered());
        let mut bench = with_delayed_exchange(disk);
        delay(&mut bench, &waits);
        assert!(bench.memory_bytes() < 300 * KIB as u64, "{}", bench.memory_bytes());
        let mut bench = interruption(bench, START + 5);
        bench.consume("due", &table([]));
        bench.skip_to(START + HOUR);
        let mut delivered = bench.step_to(START + HOUR + 1_000);

        // What was acknowledged a second ago doesn't come again. The rest comes when the broker is back.
        bench.ack_all();
        let stopped = bench.now();
        bench.call(QueuePurge { queue: "due", ..Default::default() });
        let mut bench = bench.restart(stopped);
        bench.consume("due", &table([]));
        delivered.extend(bench.step_to(START + HOUR + 3_000));
        let due = due_times(START, &waits);
        assert_eq!(numbers(&delivered), due.iter().map(|&(_, number)| number).collect::<Vec<_>>());
        assert!(delivered.iter().zip(due).all(|(it, (due, _))| it.at == due || (stopped..stopped + 20).contains(&due)));
        bench.assert_nothing_is_left();
    }
}

#[test]
fn a_step_of_the_wall_clock_neither_loses_nor_repeats() {
    let disk = &disk();
    let mut bench = with_delayed_exchange(disk);
    delay(&mut bench, &[10, 5_000, HOUR]);
    bench.consume("due", &table([]));
    assert_eq!(numbers(&bench.step_to(START + 20)), [0]);
    bench.ack_all();
    bench.skip_to(START + 2_000);

    let mut bench = bench.lose_power(START - HOUR);
    bench.consume("due", &table([]));
    bench.publish_with(("later", ""), 3, ("x-delay", ms(10)));
    bench.settle();
    assert_eq!(times(&bench.step_to(START - HOUR + 20)), [(START - HOUR + 11, 3)]);
    bench.ack_all();
    bench.skip_to(START + 5_000);

    let mut bench = bench.lose_power(START + YEAR);
    bench.consume("due", &table([]));
    assert_eq!(numbers(&bench.take()), [1, 2]);
    bench.assert_nothing_is_left();
}

#[test]
fn deleting_the_exchange_frees_the_disk() {
    let disk = &disk();
    let mut bench = with_delayed_exchange(disk);
    delay(&mut bench, &scattered());
    assert!(!disk.segments().is_empty());
    bench.call(ExchangeDelete { exchange: "later", ..Default::default() });
    bench.assert_nothing_is_left();
}
