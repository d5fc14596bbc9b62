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
