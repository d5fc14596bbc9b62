use shardmq::amqp::ArrayBuf;
use shardmq::store::Disk;

use super::*;
use crate::clients::Auditor;

fn reject_all(bench: &mut Bench) {
    bench.send(BasicNack { delivery_tag: 0, multiple: true, requeue: false });
}

#[test]
fn queues_whose_letters_are_dear_to_route_take_turns() {
    const SOURCES: [&str; 3] = ["first", "second", "third"];
    const EACH: usize = 6;
    let disk = &disk();
    let mut bench = Bench::start(disk, 1, START);
    bench.declare("grave", &table([]));
    // Each key matches every binding, so that one letter takes a whole turn's steps.
    for stars in 0..=u8::MAX {
        let words = (0..8).map(|word| if stars >> word & 1 == 1 { "*" } else { "a" }).collect::<Vec<_>>().join(".");
        bench.call(QueueBind { queue: "grave", exchange: "amq.topic", routing_key: &words, ..Default::default() });
    }
    let copies: ArrayBuf = std::iter::repeat_n(Value::from("a.a.a.a.a.a.a.a"), 100).collect();
    for (number, source) in (0..).zip(SOURCES) {
        bench.declare(source, &table([("x-dead-letter-exchange", "amq.topic".into())]));
        bench.consume(source, &table([]));
        (0..EACH).for_each(|_| bench.publish_with(("", source), number, ("CC", Value::Array(copies.as_array()))));
        assert_eq!(bench.step_to(bench.now() + 100).len(), EACH);
    }
    reject_all(&mut bench);
    bench.consume("grave", &table([]));
    let dead = numbers(&bench.take());
    assert_eq!(dead.len(), SOURCES.len() * EACH);
    assert!((0..3).all(|source| dead[..EACH].contains(&source)), "{dead:?}");
}

#[test]
fn letters_that_wait_for_their_target_leave_the_time_index() {
    let disk = &disk();
    let mut bench = Bench::start(disk, 1, START);
    bench.declare(
        "queue",
        &table([("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "full".into())]),
    );
    bench.declare("full", &table([("x-max-length", ms(0)), ("x-overflow", "reject-publish".into())]));
    bench.consume("queue", &table([]));
    bench.publish(("", "queue"), MANY, Properties::default());
    for number in 0..MANY {
        bench.publish(("", "queue"), number, Properties { expiration: Some(b"100"), ..Default::default() });
    }
    assert_eq!(bench.step_to(START + 1).len() as u64, MANY + 1);
    reject_all(&mut bench);
    bench.skip_to(START + 5_000);
    bench.restart(START + 5_000);

    // An entry takes over ten bytes.
    let index_bytes: usize = disk.read_index().unwrap().iter().map(|(_, value)| value.len()).sum();
    assert!(index_bytes < 10 * MANY as usize, "{index_bytes} bytes");
}

#[test]
fn letters_that_wait_for_their_target_are_counted_and_keep_their_queue() {
    for (count, interruption) in [1, MANY].into_iter().flat_map(|count| INTERRUPTIONS.map(|it| (count, it))) {
        let disk = &disk();
        let mut bench = Bench::start(disk, 1, START);
        let route = table([("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "full".into())]);
        bench.declare("queue", &route.with("x-message-ttl", ms(1)).with("x-expires", ms(1_000)));
        bench.declare("full", &table([("x-max-length", ms(1)), ("x-overflow", "reject-publish".into())]));
        (0..=count).for_each(|number| bench.publish(("", "queue"), number, Properties::default()));
        bench.skip_to(START + 5_000);
        let gauges = bench.machine.shard(ShardId(0)).report().gauges;
        assert_eq!((gauges.messages, gauges.dead_letters), (count + 1, count));
        let delete = QueueDelete { queue: "queue", if_empty: true, ..Default::default() };
        let answer = Auditor::connect(&mut bench.machine).unwrap().ask(delete).unwrap();
        assert!(matches!(answer.method(), Method::ChannelClose(ChannelClose { reply_code: 406, .. })));

        let mut bench = interruption(bench, START + 5_000);
        bench.consume("full", &table([]));
        assert_eq!(numbers(&bench.step_to(START + 7_000)), Vec::from_iter(0..=count));
        assert_eq!(Auditor::connect(&mut bench.machine).unwrap().count("queue").unwrap(), None);
    }
}
