//! What declarations cost, what they mean, and how much work routing through them may be.

use std::sync::Arc;

use shardmq::amqp::{ArrayBuf, Properties, TableBuf, Value};
use shardmq::catalog::{ApplyTo, Catalog, Change, DEFAULT_VHOST, DestinationName, Policy, Router, carbon_copies};
use shardmq::limits::{CARBON_COPIES_MAX, MIB};
use shardmq::routing::{DELAYED_TYPE, ExchangeKind};

use crate::declarations::*;

fn none() -> TableBuf {
    TableBuf::default()
}

/// Headers, or criteria that ask for their presence.
fn voids(names: impl IntoIterator<Item: ToString>) -> TableBuf {
    names.into_iter().map(|name| (name.to_string(), Value::Void)).collect()
}

/// How many queues a message with these headers reaches.
fn reached(catalog: &Catalog, exchange: &str, headers: &TableBuf) -> usize {
    let start = catalog.find_exchange(catalog.vhost(DEFAULT_VHOST).unwrap(), exchange.as_bytes()).unwrap();
    let keys: Vec<_> = [&b""[..]].into_iter().chain(carbon_copies(headers.as_table().get("CC"))).collect();
    let (properties, mut queues) = (Properties { headers: Some(headers.as_table()), ..Default::default() }, Vec::new());
    Router::default().route(catalog, start, &keys, &properties, &mut queues);
    queues.len()
}

#[test]
fn bindings_of_every_type_of_exchange_stay_within_their_budget() {
    const LIMIT_BYTES: usize = 16 * MIB;
    /// The one shard's, and the HTTP thread's.
    const COPIES: usize = 2;
    let routing_kinds = ExchangeKind::ALL.into_iter().filter(|&kind| kind != ExchangeKind::Delayed);
    for (declared, kind) in routing_kinds.flat_map(|kind| [(kind, kind), (ExchangeKind::Delayed, kind)]) {
        let mut catalog = catalog_of([exchange("source", declared, none().with(DELAYED_TYPE, kind.name()))]);
        let allocated = allocation_counter::measure(|| {
            for name in (1..).map(|number: usize| number.to_string()) {
                let (key, arguments) = match kind {
                    ExchangeKind::Topic => (name.clone() + &".".repeat(200), none()),
                    ExchangeKind::Headers => (name.clone(), voids((0..100).map(|at| format!("{name}-{at}")))),
                    _ => (name.clone(), none()),
                };
                let bind = queue_binding("source", &name, &key, arguments);
                apply(&mut catalog, &queue(&name, none()));
                if catalog.check_room(&bind, LIMIT_BYTES).is_err() {
                    break;
                }
                apply(&mut catalog, &bind);
            }
        });
        let bytes = COPIES * allocated.bytes_current as usize;
        assert!(bytes <= LIMIT_BYTES, "{declared:?} as {kind:?} takes {bytes} bytes");
    }
}

#[test]
fn a_policy_leaves_the_first_of_a_repeated_argument_in_force() {
    let arguments = none().with("x-max-priority", Value::U8(9)).with("x-max-priority", Value::U8(1));
    let policy = Policy {
        vhost: DEFAULT_VHOST.into(),
        name: "policy".into(),
        is_operator: false,
        pattern: ".*".to_owned().try_into().unwrap(),
        apply_to: ApplyTo::All,
        priority: 0,
        definition: none().with("max-length", Value::U8(5)),
    };
    let catalog = catalog_of([queue("queue", arguments), Change::PutPolicy(Arc::new(policy))]);
    let settings = catalog.settings_of(catalog.queues().next().unwrap());
    assert_eq!((settings.max_priority, settings.max_length), (9, Some(5)));
}

#[test]
fn a_message_that_nearly_fits_many_bindings_by_its_headers_is_given_up() {
    let mut catalog = catalog_of([queue("queue", none())]);
    let mut bind = |criteria| apply(&mut catalog, &queue_binding("amq.headers", "queue", "", criteria));
    (0..1_000).for_each(|name| bind(voids([name])));
    (0..1_000).for_each(|name| bind(voids([name, -1])));
    assert_eq!(reached(&catalog, "amq.headers", &voids(0..100)), 1);
    assert_eq!(reached(&catalog, "amq.headers", &voids(0..1_000)), 0);
}

#[test]
fn a_message_whose_headers_many_exchanges_would_read_is_given_up() {
    let copies: ArrayBuf = (0..CARBON_COPIES_MAX).map(|_| "key".into()).collect();
    for (kind, headers) in [
        (ExchangeKind::Direct, none().with("CC", Value::Array(copies.as_array()))),
        (ExchangeKind::Headers, voids(0..10_000)),
    ] {
        let catalog = catalog_of([queue("queue", none())].into_iter().chain((0..100).flat_map(|number| {
            let name = number.to_string();
            [
                exchange(&name, kind, none()),
                queue_binding(&name, "queue", "", none()),
                binding("amq.fanout", DestinationName::Exchange(name), "", none()),
            ]
        })));
        assert_eq!(reached(&catalog, "0", &headers), 1, "{kind:?}");
        assert_eq!(reached(&catalog, "amq.fanout", &voids(0..20)), 1, "{kind:?}");
        assert_eq!(reached(&catalog, "amq.fanout", &headers), 0, "{kind:?}");
    }
}
