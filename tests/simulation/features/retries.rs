use shardmq::catalog::{ApplyTo, Change, DEFAULT_VHOST, Policy};

use super::*;

fn with_retries(disk: &FakeDisk, min_ms: Millis, more: TableBuf) -> Bench<'_> {
    let mut bench = Bench::start(disk, 1, START);
    let retries = more.with("x-delayed-retry-type", "all").with("x-delayed-retry-min", ms(min_ms));
    bench.declare("queue", &retries.with("x-delayed-retry-max", ms(min_ms * 5 / 2)));
    bench.consume("queue", &table([]));
    bench
}

#[test]
fn the_wait_grows_with_each_delivery_up_to_the_maximum() {
    let disk = &disk();
    let mut bench = with_retries(disk, 100, table([]));
    bench.publish(("", "queue"), 0, Properties::default());
    bench.settle();
    let mut delivered = bench.take();
    for (count, wait) in (1..).zip([100, 200, 250, 250]) {
        bench.requeue(&delivered[0]);
        bench.settle();
        bench.skip_to(bench.now() + wait);
        delivered = bench.step_to(bench.now() + 1);
        assert_eq!(delivered[0].header("x-delivery-count"), Some(count));
    }
}

#[test]
fn many_keep_their_waits_and_counts_through_crashes() {
    let disk = &disk();
    let mut bench = with_retries(disk, HOUR, table([]));
    (0..MANY).for_each(|number| bench.publish(("", "queue"), number, Properties::default()));
    bench.settle();
    let mut delivered = bench.take();
    for (count, wait) in [(1, HOUR), (2, 2 * HOUR)] {
        delivered.iter().for_each(|delivery| bench.requeue(delivery));
        bench.settle();
        let returned = bench.now();
        bench.skip_to(returned + 500);
        bench = bench.lose_power(returned + 500).lose_power(returned + 600);
        assert_eq!(bench.ready("queue"), 0);
        bench.consume("queue", &table([]));
        bench.skip_to(returned + wait);
        delivered = bench.step_to(returned + wait + 1);
        assert_eq!(numbers(&delivered), Vec::from_iter(0..MANY));
        assert!(delivered.iter().all(|delivery| delivery.header("x-delivery-count") == Some(count)));
    }
    bench.assert_nothing_is_left();
}

#[test]
fn a_waiting_message_expires_on_time() {
    let disk = &disk();
    let route = [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "grave".into())];
    let mut bench = with_retries(disk, HOUR, table(route).with("x-message-ttl", ms(500)));
    bench.declare("grave", &table([]));
    bench.consume("grave", &table([]));
    bench.publish(("", "queue"), 0, Properties::default());
    bench.settle();
    let delivered = bench.take();
    bench.requeue(&delivered[0]);
    let dead = bench.step_to(START + 1_000);
    assert_eq!(times(&dead), [(START + 501, 0)]);
    assert!(dead[0].message.properties().headers.unwrap().get("x-death").is_some());
}

#[test]
fn a_wait_that_was_to_end_with_expiry_goes_on_if_the_policy_is_lifted() {
    let disk = &disk();
    let mut bench = with_retries(disk, 1_000, table([]));
    let (vhost, name, pattern) = (DEFAULT_VHOST.into(), "short".into(), String::new().try_into().unwrap());
    let definition = table([("message-ttl", ms(100))]);
    let policy = Policy { vhost, name, is_operator: false, pattern, apply_to: ApplyTo::All, priority: 0, definition };
    let lift = Change::DeletePolicy { vhost: policy.vhost.clone(), name: policy.name.clone(), is_operator: false };
    bench.machine.shard(ShardId::SEQUENCER).propose(Change::PutPolicy(policy.into()), Result::unwrap);
    bench.publish(("", "queue"), 0, Properties::default());
    bench.settle();
    let delivered = bench.take();
    bench.requeue(&delivered[0]);
    bench.settle();
    bench.machine.shard(ShardId::SEQUENCER).propose(lift, Result::unwrap);
    bench.skip_to(START + 1_000);
    assert_eq!(numbers(&bench.step_to(START + 1_200)), [0]);
}
