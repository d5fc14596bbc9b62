//! What each matcher costs with few and with many bindings: for one message, and for one change.
//!
//! Messages take turns over up to 1,024 of the bindings, so that no one path stays in the cache.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use shardmq::amqp::{Properties, Table, TableBuf, Value};
use shardmq::routing::{Binding, ExchangeKind, Matcher, Scratch};

/// A key with a table: a binding's arguments, or a message's headers.
type Keyed = (String, TableBuf);

fn keyed(key: impl ToString) -> Keyed {
    (key.to_string(), TableBuf::default())
}

fn table<const N: usize>(entries: [(&str, Value<'_>); N]) -> Keyed {
    (String::new(), entries.into_iter().collect())
}

fn binding((key, arguments): &Keyed, destination: u32) -> Binding<'_, u32> {
    Binding { key, arguments: arguments.as_table(), destination, identity: destination.into() }
}

/// The nth `message` is one that the nth `bound` matches.
fn measure(
    criterion: &mut Criterion,
    (kind, shape): (ExchangeKind, &str),
    sizes: &[u32],
    bound: impl Fn(u32) -> Keyed,
    message: impl Fn(u32) -> Keyed,
) {
    let mut group = criterion.benchmark_group(format!("{}/{shape}", kind.name()));
    for &size in sizes {
        let mut matcher = Matcher::new(kind, Table::default()).unwrap();
        (0..size).for_each(|number| matcher.insert(binding(&bound(number), number)));
        let messages: Vec<_> = (0..1024).map(|turn| message(turn * 7919 % size)).collect();
        let (mut scratch, mut found, mut turns) = (Scratch::default(), Vec::new(), messages.iter().cycle());
        group.bench_function(BenchmarkId::new("match", size), |bencher| {
            bencher.iter(|| {
                let (key, headers) = turns.next().unwrap();
                let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
                found.clear();
                matcher.matches(key.as_bytes(), black_box(&properties), &mut scratch, &mut found);
                assert!(!black_box(&found).is_empty());
            });
        });
        let another = bound(size);
        group.bench_function(BenchmarkId::new("bind and unbind", size), |bencher| {
            bencher.iter(|| {
                matcher.insert(binding(&another, size));
                matcher.remove(binding(&another, size));
            });
        });
    }
}

fn direct(criterion: &mut Criterion) {
    let key = |number| keyed(format!("orders.{number}"));
    measure(criterion, (ExchangeKind::Direct, "a key each"), &[10, 100_000], key, key);
}

fn fanout(criterion: &mut Criterion) {
    measure(criterion, (ExchangeKind::Fanout, "all match"), &[1, 20, 100_000], keyed, keyed);
}

fn topic(criterion: &mut Criterion) {
    let pattern = |number| match number % 3 {
        0 => keyed(format!("orders.{number}.*.created")),
        1 => keyed(format!("*.{number}.#")),
        _ => keyed(format!("#.{number}.eu.*")),
    };
    let key = |number| keyed(format!("orders.{number}.eu.created"));
    measure(criterion, (ExchangeKind::Topic, "mixed wildcards"), &[10, 10_000, 100_000], pattern, key);
    let pattern = |number| keyed(format!("orders.{number}.*.#"));
    measure(criterion, (ExchangeKind::Topic, "trailing wildcards"), &[10_000], pattern, key);
    let pattern = |number| keyed(format!("{}{number}", "#.a.".repeat(20)));
    let key = |number| keyed(format!("{}{number}", "a.".repeat(100)));
    measure(criterion, (ExchangeKind::Topic, "20 hashes, 100 words"), &[10], pattern, key);
}

fn headers(criterion: &mut Criterion) {
    let tenant = |number| table([("format", "json".into()), ("tenant", format!("t{number}").as_str().into())]);
    measure(criterion, (ExchangeKind::Headers, "one shared, one own"), &[10, 1_000, 100_000], tenant, tenant);
    let cell = |number| table([("row", Value::U32(number / 300)), ("column", Value::U32(number % 300))]);
    measure(criterion, (ExchangeKind::Headers, "both shared"), &[100_000], cell, cell);
    let any = |number| table([("x-match", "any".into()), ("to", Value::U32(number)), ("cc", Value::U32(number))]);
    let to = |number| table([("trace", "4bf92f3577b34da6".into()), ("to", Value::U32(number))]);
    measure(criterion, (ExchangeKind::Headers, "any"), &[1_000], any, to);
}

fn consistent_hash(criterion: &mut Criterion) {
    measure(criterion, (ExchangeKind::ConsistentHash, "equal weights"), &[10, 1_000], |_| keyed(1), keyed);
    measure(criterion, (ExchangeKind::ConsistentHash, "weights from 1 up"), &[10], |number| keyed(number + 1), keyed);
}

criterion_group!(benches, direct, fanout, topic, headers, consistent_hash);
criterion_main!(benches);
