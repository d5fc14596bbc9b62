use std::collections::BTreeMap;

use super::*;

const GROUPS: u64 = 40;

#[test]
fn groups_keep_their_order_through_a_backlog_with_retries() {
    let (disk, mut random) = (&disk(), Rng::with_seed(3));
    let mut bench = Bench::start(disk, 1, START);
    let retries = [("x-delayed-retry-type", "all".into()), ("x-delayed-retry-min", ms(3))];
    bench.declare("queue", &table(retries).with("x-group-header", "group"));
    (0..MANY).for_each(|number| bench.publish_with(("", "queue"), number, ("group", ms(number % GROUPS))));
    bench.call(BasicQos { prefetch_count: 1, ..Default::default() });
    (0..8).for_each(|_| bench.consume("queue", &table([])));

    let (mut next, mut held) = (Vec::from_iter(0..GROUPS), BTreeMap::new());
    while next.iter().any(|&number| number < MANY) {
        assert!(bench.now() < START + 60_000, "the groups are stuck at {next:?}");
        for delivery in bench.step_to(bench.now() + 1) {
            let group = delivery.number % GROUPS;
            assert_eq!(delivery.number, next[group as usize]);
            assert!(held.insert(group, delivery).is_none(), "two consumers have group {group}");
        }
        for (group, delivery) in held.extract_if(.., |_, _| random.bool()).collect::<Vec<_>>() {
            if random.u8(..10) == 0 {
                bench.requeue(&delivery);
            } else {
                bench.link.send(1, BasicAck { delivery_tag: delivery.tag, multiple: false });
                next[group as usize] += GROUPS;
            }
        }
    }
    bench.assert_nothing_is_left();
}

fn with_one_group<'a>(disk: &'a FakeDisk, arguments: TableBuf, count: u64) -> Bench<'a> {
    let mut bench = Bench::start(disk, 1, START);
    let retries = arguments.with("x-delayed-retry-type", "failed").with("x-delayed-retry-min", ms(10));
    bench.declare("queue", &retries.with("x-group-header", "group"));
    (0..count).for_each(|number| bench.publish_with(("", "queue"), number, ("group", ms(0))));
    bench
}

#[test]
fn any_number_of_requeued_messages_follow_one_that_waits() {
    let disk = &disk();
    let mut bench = with_one_group(disk, table([]), 70_000);
    bench.consume("queue", &table([]));
    let delivered = bench.take();
    bench.requeue(&delivered[0]);
    bench.send(BasicNack { delivery_tag: 0, multiple: true, requeue: true });
    assert_eq!(numbers(&bench.step_to(START + 11)), numbers(&delivered));
}

#[test]
fn a_message_that_no_dead_letter_queue_takes_keeps_its_place_and_its_back_off() {
    let disk = &disk();
    let mut bench = with_one_group(disk, table([("x-dead-letter-exchange", "nowhere".into())]), 2);
    bench.call(BasicQos { prefetch_count: 1, ..Default::default() });
    bench.consume("queue", &table([]));
    let mut delivered = bench.take();
    for _ in 0..25 {
        bench.requeue(&delivered[0]);
        bench.settle();
        let due = bench.now() + 11;
        delivered = bench.step_to(due);
        assert_eq!(times(&delivered), [(due, 0)]);
    }
}
