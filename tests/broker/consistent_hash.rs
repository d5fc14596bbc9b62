//! The `x-consistent-hash` exchange, which spreads one stream over queues and keeps each key's order.

use std::collections::BTreeSet;

use lapin::BasicProperties;

use crate::support::*;

const KEYS: usize = 200;

/// Publishes a message for each of the keys, and returns the keys that each queue got.
pub fn spread<const N: usize>(channel: &Channel, exchange: &str, queues: &[String; N]) -> [BTreeSet<String>; N] {
    spread_by(channel, exchange, queues, |key| (key.to_owned(), properties()))
}

fn spread_by<const N: usize>(
    channel: &Channel,
    exchange: &str,
    queues: &[String; N],
    address: impl Fn(&str) -> (String, BasicProperties),
) -> [BTreeSet<String>; N] {
    let messages = numbers(0..KEYS).into_iter().map(|key| {
        let (routing_key, properties) = address(&key);
        (routing_key, key, properties)
    });
    channel.publish_all(exchange, messages);
    let shares = queues.each_ref().map(|queue| channel.drain(queue));
    assert_eq!(shares.iter().map(Vec::len).sum::<usize>(), KEYS, "each message goes to one queue");
    shares.map(BTreeSet::from_iter)
}

#[apply(on_any_broker)]
fn a_key_stays_with_its_queue_and_shares_follow_weights(broker: &Broker) {
    let channel = broker.channel();
    let exchange = channel.exchange("exchange", "x-consistent-hash");
    assert_eq!(channel.offer(&exchange, "key", "no queues yet"), Outcome::Returned);
    let queues = [("light", "2"), ("heavy", "8")].map(|(label, weight)| channel.bound_queue(label, &exchange, weight));

    let shares = spread(&channel, &exchange, &queues);
    assert!((KEYS / 20..KEYS * 2 / 5).contains(&shares[0].len()), "a fifth is not {}", shares[0].len());
    assert_eq!(spread(&broker.channel(), &exchange, &queues), shares);
}

#[apply(on_any_broker)]
fn a_new_queue_takes_keys_without_moving_the_others(broker: &Broker) {
    let channel = broker.channel();
    let exchange = channel.exchange("exchange", "x-consistent-hash");
    let queues =
        [channel.bound_queue("a", &exchange, "4"), channel.bound_queue("b", &exchange, "4"), channel.queue("c")];
    let before = spread(&channel, &exchange, &queues);

    channel.bind(&exchange, &queues[2], "4");
    let [a, b, c] = spread(&channel, &exchange, &queues);
    assert!(a.is_subset(&before[0]) && b.is_subset(&before[1]) && !c.is_empty());

    channel.unbind(&exchange, &queues[2], "4", table! {});
    assert_eq!(spread(&channel, &exchange, &queues), before);
}

#[apply(on_any_broker)]
fn a_header_or_property_can_be_hashed_instead(broker: &Broker) {
    type Carrier = fn(&str) -> BasicProperties;
    let sources: [(&str, &str, Carrier); 2] = [
        ("hash-header", "tenant", |key| headers(table! { "tenant" => key })),
        ("hash-property", "message_id", |key| properties().with_message_id(key.into())),
    ];
    let channel = broker.channel();
    for (argument, source, carrier) in sources {
        let args = table! { argument => source };
        let exchange = channel.exchange_with(argument, "x-consistent-hash", Default::default(), args);
        let queues = ["a", "b"].map(|label| channel.bound_queue(label, &exchange, "4"));
        let [first, second] = ["one key", "another"]
            .map(|routing_key| spread_by(&channel, &exchange, &queues, |key| (routing_key.into(), carrier(key))));
        assert!(first.iter().all(|share| !share.is_empty()), "{argument}");
        assert_eq!(first, second, "{argument}");
    }
}

#[apply(on_any_broker)]
fn a_weight_must_be_a_positive_number(broker: &Broker) {
    let channel = broker.channel();
    let (exchange, queue) = (channel.exchange("exchange", "x-consistent-hash"), channel.queue("queue"));
    for (weight, detail) in [
        ("heavy", r#"The binding key must be an integer: <<"heavy">>"#),
        ("0", "The binding key must be greater than 0"),
    ] {
        channel.refuses(406, detail, |channel| channel.bind(&exchange, &queue, weight));
    }
}
