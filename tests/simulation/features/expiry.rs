use super::*;

/// A message that lasts is at the head, and the numbered ones are behind it.
fn with_expiring<'a>(disk: &'a FakeDisk, kind: &str, ttls: &[Millis]) -> Bench<'a> {
    let mut bench = Bench::start(disk, 1, START);
    let route = [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "grave".into())];
    bench.declare("queue", &table(route).with("x-queue-type", kind));
    bench.declare("grave", &table([]));
    bench.call(ConfirmSelect::default());
    bench.publish(("", "queue"), MANY, Properties::default());
    for (number, ttl) in (0..).zip(ttls.iter().map(Millis::to_string)) {
        bench.publish(("", "queue"), number, Properties { expiration: Some(ttl.as_bytes()), ..Default::default() });
    }
    bench.settle();
    bench
}

#[test]
fn each_message_of_a_backlog_dies_at_its_own_time() {
    for interruption in INTERRUPTIONS {
        let (disk, ttls) = (&disk(), scattered());
        let mut bench = interruption(with_expiring(disk, "classic", &ttls), START + 5);
        bench.consume("grave", &table([]));
        bench.skip_to(START + HOUR);
        let mut dead = bench.step_to(START + HOUR + 1_500);
        assert_eq!(bench.ready("queue"), 1 + MANY - dead.len() as u64);
        dead.extend(bench.step_to(START + HOUR + 3_000));
        assert_eq!(times(&dead), due_times(START, &ttls));

        bench.consume("queue", &table([]));
        assert_eq!(numbers(&bench.take()), [MANY]);
        bench.assert_nothing_is_left();
    }
}

#[test]
fn messages_that_one_expired_behind_are_still_new() {
    for (kind, interruption) in ["classic", "quorum"].into_iter().zip(&INTERRUPTIONS[1..]) {
        let disk = &disk();
        let mut bench = with_expiring(disk, kind, &[HOUR, 100, HOUR]);
        bench.skip_to(START + 2_000);
        let mut bench = interruption(bench, START + 2_000);
        bench.consume("queue", &table([]));
        let rest = bench.take();
        assert_eq!(numbers(&rest), [MANY, 0, 2]);
        assert!(rest.iter().all(|delivery| delivery.header("x-delivery-count").is_none()));
        let is_flagged = |it: &Delivery| matches!(it.message.method(), Method::BasicDeliver(it) if it.redelivered);
        assert!(kind == "quorum" || !rest.iter().any(is_flagged));
    }
}

#[test]
fn messages_that_expire_while_they_are_held_die_when_they_come_back() {
    for interruption in INTERRUPTIONS {
        let disk = &disk();
        let mut bench = with_expiring(disk, "classic", &[100; MANY as usize]);
        bench.call(BasicConsume { queue: "queue", consumer_tag: "holder", ..Default::default() });
        assert_eq!(bench.take().len() as u64, MANY + 1);
        bench.call(BasicCancel { consumer_tag: "holder", ..Default::default() });
        bench.skip_to(START + 5_000);
        let mut bench = interruption(bench, START + 5_000);
        bench.send(BasicRecover { requeue: true });
        bench.skip_to(START + 5_001);
        assert_eq!((bench.ready("queue"), bench.ready("grave")), (1, MANY));
    }
}

#[test]
fn the_index_lets_go_of_messages_that_were_consumed_in_time() {
    let disk = &disk();
    let mut bench = with_expiring(disk, "classic", &scattered());
    bench.consume("queue", &table([]));
    assert_eq!(bench.take().len() as u64, MANY + 1);
    bench.assert_nothing_is_left();
}

#[test]
fn transient_messages_of_an_earlier_run_never_count_again() {
    let disk = &disk();
    let mut bench = with_expiring(disk, "classic", &[]);
    for number in 0..MANY {
        bench.publish(("", "queue"), number, Properties::default());
        let publish = BasicPublish { routing_key: b"queue", ..Default::default() };
        bench.link.publish(1, publish, &Properties::default(), &[0; 500]);
    }
    bench.settle();
    let mut bench = bench.restart(START);
    bench.publish(("", "queue"), 0, Properties { expiration: Some(b"100"), ..Default::default() });
    bench.skip_to(START + 200);
    assert_eq!((bench.ready("queue"), bench.ready("grave")), (1 + MANY, 1));
    assert_eq!(bench.restart(START + 200).ready("queue"), 1 + MANY);
}
