//! Each matcher against a naive one, through random binds and unbinds, and what RabbitMQ refuses.

use std::collections::BTreeSet;

use allocation_counter::measure;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use shardmq::amqp::{ArrayBuf, Exception, Properties, Table, TableBuf, Value};
use shardmq::routing::ExchangeKind::{self, ConsistentHash, Direct, Fanout, Headers, Topic};
use shardmq::routing::{Binding, Matcher, Scratch};

const KINDS: [ExchangeKind; 5] = [Direct, Fanout, Topic, Headers, ConsistentHash];

/// A key with a table: a binding's arguments, or a message's headers.
type Keyed = (String, TableBuf);

fn keyed(key: impl ToString) -> Keyed {
    (key.to_string(), TableBuf::default())
}

fn binding((key, arguments): &Keyed, destination: u32) -> Binding<'_, u32> {
    Binding { key, arguments: arguments.as_table(), destination, identity: destination.into() }
}

/// An exchange with the nth binding leading to destination n.
fn exchange(kind: ExchangeKind, bindings: &[Keyed]) -> Matcher<u32> {
    let mut matcher = Matcher::new(kind, Table::default()).unwrap();
    bindings.iter().zip(0..).for_each(|(bound, destination)| matcher.insert(binding(bound, destination)));
    matcher
}

fn with_headers(headers: &TableBuf) -> Properties<'_> {
    Properties { headers: (!headers.as_table().is_empty()).then(|| headers.as_table()), ..Properties::default() }
}

fn route_with(matcher: &Matcher<u32>, key: &str, properties: &Properties<'_>) -> Vec<u32> {
    let mut found = Vec::new();
    matcher.matches(key.as_bytes(), properties, &mut Scratch::default(), &mut found);
    found.sort_unstable();
    found
}

fn route(matcher: &Matcher<u32>, (key, headers): &Keyed) -> Vec<u32> {
    route_with(matcher, key, &with_headers(headers))
}

#[derive(Clone, Debug)]
enum Step {
    Bind(Keyed, u32),
    Unbind(Index),
}

fn steps(bindings: impl Strategy<Value = Keyed>) -> impl Strategy<Value = Vec<Step>> {
    let bind = (bindings, 0..6u32).prop_map(|(bound, destination)| Step::Bind(bound, destination));
    vec((bind, any::<Index>(), 0..3).prop_map(|(bind, at, die)| if die == 0 { Step::Unbind(at) } else { bind }), 0..40)
}

/// Takes the steps and then unbinds what is left, comparing with `expected` after each change.
fn hold_against(
    kind: ExchangeKind,
    steps: Vec<Step>,
    messages: &[Keyed],
    expected: impl Fn(&[(Keyed, u32)], &Keyed) -> BTreeSet<u32>,
) {
    let mut matcher = exchange(kind, &[]);
    let mut scratch = Scratch::default();
    let mut bound = Vec::new();
    let mut steps = steps.into_iter();
    loop {
        let unbound = match steps.next() {
            Some(Step::Bind(new, destination)) => {
                matcher.check(&new.0, new.1.as_table()).unwrap();
                matcher.insert(binding(&new, destination));
                bound.push((new, destination));
                None
            }
            Some(Step::Unbind(at)) => (!bound.is_empty()).then(|| bound.swap_remove(at.index(bound.len()))),
            None if bound.is_empty() => return,
            None => bound.pop(),
        };
        if let Some(((key, arguments), destination)) = unbound {
            matcher.remove(binding(&(key, arguments.as_table().canonical()), destination));
        }
        for message in messages {
            let mut found = Vec::new();
            matcher.matches(message.0.as_bytes(), &with_headers(&message.1), &mut scratch, &mut found);
            assert_eq!(BTreeSet::from_iter(found), expected(&bound, message), "{message:?} with {bound:?}");
        }
    }
}

fn trying_each(matches: fn(&Keyed, &Keyed) -> bool) -> impl Fn(&[(Keyed, u32)], &Keyed) -> BTreeSet<u32> {
    move |bound, message| bound.iter().filter(|(one, _)| matches(one, message)).map(|&(_, to)| to).collect()
}

fn topic_matches((pattern, _): &Keyed, (key, _): &Keyed) -> bool {
    fn words(text: &str) -> Vec<&str> {
        if text.is_empty() { Vec::new() } else { text.split('.').collect() }
    }
    fn fits(pattern: &[&str], key: &[&str]) -> bool {
        match pattern {
            [] => key.is_empty(),
            ["#", rest @ ..] => (0..=key.len()).any(|skipped| fits(rest, &key[skipped..])),
            [word, rest @ ..] => {
                key.first().is_some_and(|first| *word == "*" || word == first) && fits(rest, &key[1..])
            }
        }
    }
    fits(&words(pattern), &words(key))
}

fn headers_match((_, arguments): &Keyed, (_, headers): &Keyed) -> bool {
    let mode = arguments.as_table().get("x-match").map_or("all", |mode| mode.as_str().unwrap());
    let mut verdicts = (arguments.as_table().iter())
        .filter(|(name, _)| *name != b"x-match" && (mode.ends_with("-with-x") || !name.starts_with(b"x-")))
        .map(|(name, wanted)| match (wanted, headers.as_table().get(str::from_utf8(name).unwrap())) {
            (_, None) => false,
            (Value::Void, Some(_)) => true,
            (Value::String(a) | Value::Bytes(a), Some(Value::String(b) | Value::Bytes(b))) => a == b,
            (a, Some(b)) => a == b || a.as_integer().is_some_and(|a| Some(a) == b.as_integer()),
        });
    if mode.starts_with("all") { verdicts.all(|met| met) } else { verdicts.any(|met| met) }
}

fn keys(max_words: usize) -> impl Strategy<Value = Keyed> {
    let words = select(&["a", "a", "b", "", "*", "*", "#", "#", "a*", "a-word-too-long-to-be-inline"][..]);
    vec(words, 0..=max_words).prop_map(|words| keyed(words.join(".")))
}

fn tables() -> impl Strategy<Value = Keyed> {
    use Value::{Bool, Bytes, F64, I8, I64, String, Void};
    let names = select(&["a", "b", "c", "", "x-a"][..]);
    let values = select(&[I8(1), I64(1), I8(2), F64(1.0), Bool(true), String(b"1"), Bytes(b"1"), Void, Void][..]);
    let modes = proptest::option::of(select(&["all", "any", "all-with-x", "any-with-x"][..]));
    (vec((names, values), 0..5), modes).prop_map(|(entries, mode)| {
        ("".into(), entries.into_iter().chain(mode.map(|mode| ("x-match", mode.into()))).collect())
    })
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn direct_matches_equal_keys(steps in steps(keys(1)), messages in vec(keys(1), 8)) {
        hold_against(Direct, steps, &messages, trying_each(|bound, message| bound.0 == message.0));
    }

    #[test]
    fn fanout_matches_everything(steps in steps(keys(1)), message in keys(1)) {
        hold_against(Fanout, steps, &[message], trying_each(|_, _| true));
    }

    #[test]
    fn topic_agrees_with_backtracking(steps in steps(keys(4)), messages in vec(keys(6), 8)) {
        hold_against(Topic, steps, &messages, trying_each(topic_matches));
    }

    #[test]
    fn headers_agree_with_trying_each_binding(steps in steps(tables()), messages in vec(tables(), 8)) {
        hold_against(Headers, steps, &messages, trying_each(headers_match));
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn consistent_hash_picks_the_nearest_point_whatever_came_before(
        steps in steps(select(&[1, 2, 3, 4, 7, 100, u32::MAX][..]).prop_map(keyed)),
        messages in vec(any::<u32>().prop_map(keyed), 4),
    ) {
        use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};
        let points: Vec<Vec<u32>> = (0..6)
            .map(|identity| (0..128u64).map(|point| xxh3_64_with_seed(&point.to_le_bytes(), identity) as u32).collect())
            .collect();
        hold_against(ConsistentHash, steps, &messages, |bound, (key, _)| {
            let probes = [0, 32, 64, 96].map(|shift| (xxh3_128(key.as_bytes()) >> shift) as u32);
            let scores = bound.iter().map(|((weight, _), to)| {
                let distances = points[*to as usize].iter().flat_map(|at| probes.map(|probe| at.wrapping_sub(probe)));
                (f64::from(distances.min().unwrap()) / weight.parse::<f64>().unwrap(), *to)
            });
            scores.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, to)| to).into_iter().collect()
        });
    }
}

#[test]
fn many_hashes_in_a_pattern_do_not_multiply_the_work() {
    let matcher = exchange(Topic, &[keyed(["#.a"; 60].join(".")), keyed(["#.*"; 60].join(".") + ".b")]);
    assert_eq!(route(&matcher, &keyed(["a"; 128].join("."))), [0]);
    assert_eq!(route(&matcher, &keyed(["*"; 127].join(".") + ".b")), [1]);
    assert_eq!(route(&matcher, &keyed(["a"; 59].join("."))), [0; 0]);
}

#[test]
fn a_binding_with_very_many_criteria_needs_no_deep_stack() {
    let wide = ("".into(), (0..50_000).map(|name| (name.to_string(), Value::Void)).collect());
    assert_eq!(route(&exchange(Headers, std::slice::from_ref(&wide)), &wide), [0]);
}

/// A header with a table of one-item arrays.
fn nested(entries: [(&str, Value<'_>); 2]) -> TableBuf {
    let arrays = entries.map(|(name, item)| (name, ArrayBuf::from_iter([item])));
    let table: TableBuf = arrays.iter().map(|(name, array)| (name, Value::Array(array.as_array()))).collect();
    TableBuf::default().with("h", Value::Table(table.as_table()))
}

#[test]
fn nested_headers_compare_by_meaning() {
    let matcher = exchange(Headers, &[("".into(), nested([("a", Value::I8(1)), ("b", Value::I8(2))]))]);
    assert_eq!(route(&matcher, &("".into(), nested([("b", Value::U16(2)), ("a", Value::I32(1))]))), [0]);
    assert_eq!(route(&matcher, &("".into(), nested([("b", Value::U16(1)), ("a", Value::I32(2))]))), [0; 0]);
}

fn choices(matcher: &Matcher<u32>) -> Vec<u32> {
    (0..10_000).flat_map(|key| route(matcher, &keyed(key))).collect()
}

#[test]
fn consistent_hash_shares_follow_the_weights() {
    for weights in [[1, 1, 1, 1], [1, 2, 3, 4], [100_000_000, 200_000_000, 300_000_000, 400_000_000]] {
        let choices = choices(&exchange(ConsistentHash, &weights.map(keyed)));
        for (weight, destination) in weights.into_iter().zip(0..) {
            let share = choices.iter().filter(|&&chosen| chosen == destination).count() as f64 / 10_000.0;
            let due = f64::from(weight) / f64::from(weights.iter().sum::<u32>());
            assert!((share / due - 1.0).abs() < 0.12, "{share} for {weight} of {weights:?}");
        }
    }
}

#[test]
fn consistent_hash_moves_keys_only_to_a_new_destination() {
    let weights = [1, 5, 2, 9, 3].map(keyed);
    let [before, after] = [4, 5].map(|count| choices(&exchange(ConsistentHash, &weights[..count])));
    let moved_to: BTreeSet<_> = before.iter().zip(after).filter(|(old, new)| *old != new).map(|(_, new)| new).collect();
    assert_eq!(moved_to, [4].into());
}

#[test]
fn consistent_hash_reads_only_the_part_that_the_exchange_names() {
    for (argument, part) in [
        ("hash-header", "h"),
        ("hash-property", "correlation_id"),
        ("hash-property", "message_id"),
        ("hash-property", "timestamp"),
    ] {
        let mut matcher = Matcher::new(ConsistentHash, TableBuf::default().with(argument, part).as_table()).unwrap();
        assert!(matcher.reads_properties());
        (0..3).for_each(|destination| matcher.insert(binding(&keyed(1), destination)));
        let reached = |varies: fn(&str, &str) -> bool| {
            let destinations = (0..50).flat_map(|number: u8| {
                let value = |name| varies(name, part).then_some(number);
                let headers = value("h").map(|number| ("h", Value::U8(number))).into_iter().collect();
                let properties = Properties {
                    correlation_id: value("correlation_id").map(|_| std::slice::from_ref(&number)),
                    message_id: value("message_id").map(|_| std::slice::from_ref(&number)),
                    timestamp: value("timestamp").map(u64::from),
                    ..with_headers(&headers)
                };
                route_with(&matcher, &format!("{:?}", value("key")), &properties)
            });
            destinations.collect::<BTreeSet<_>>().len()
        };
        assert_eq!((reached(|name, part| name == part), reached(|name, part| name != part)), (3, 1), "{part}");
    }
}

#[test]
fn kinds_know_their_names_and_what_they_read() {
    assert_eq!(["direct", "fanout", "topic", "headers", "x-consistent-hash"].map(ExchangeKind::parse), KINDS.map(Some));
    assert_eq!(ExchangeKind::parse("Direct"), None);
    assert_eq!(KINDS.map(|kind| exchange(kind, &[]).reads_properties()), [false, false, false, true, false]);
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Exception>, detail: &str) {
    assert_eq!(result.err().expect(detail).text(), format!("PRECONDITION_FAILED - {detail}"));
}

#[test]
fn a_bad_x_match_is_refused() {
    let check =
        |mode: Value<'_>| exchange(Headers, &[]).check("", TableBuf::default().with("x-match", mode).as_table());
    assert_refused(
        check("foo".into()),
        r#"Invalid x-match field value <<"foo">>; expected all, any, all-with-x, or any-with-x"#,
    );
    assert_refused(check(Value::I32(5)), "Invalid x-match field type signedint (value 5); expected longstr");
    assert_refused(check(Value::Void), "Invalid x-match field type void (value undefined); expected longstr");
}

#[test]
fn a_weight_is_a_positive_integer() {
    let check = |key: &str| exchange(ConsistentHash, &[]).check(key, Table::default());
    let huge = "9".repeat(30);
    for key in ["1", "+2", "007", "4294967296", &huge] {
        assert_eq!(check(key), Ok(()));
    }
    for key in ["0", "-1", &format!("-{huge}")] {
        assert_refused(check(key), "The binding key must be greater than 0");
    }
    for key in ["a", "1.5", " 2", &format!("{huge}x")] {
        assert_refused(check(key), &format!(r#"The binding key must be an integer: <<"{key}">>"#));
    }
}

#[test]
fn bad_hash_arguments_are_refused() {
    let declare = |arguments: TableBuf| Matcher::<u32>::new(ConsistentHash, arguments.as_table());
    let property = |name: &str| TableBuf::default().with("hash-property", name);
    assert_refused(declare(property("foo")), "Unsupported property: foo");
    assert_refused(
        declare(property("message_id").with("hash-header", "h")),
        "hash-header and hash-property are mutually exclusive",
    );
    assert_refused(declare(TableBuf::default().with("hash-header", Value::I8(5))), "hash-header must be a string");
}

/// Bindings that suit `kind`. Each also serves as a message that it matches.
fn varied_bindings(kind: ExchangeKind) -> Vec<Keyed> {
    let varied = |number: i32| {
        let key = if kind == ConsistentHash { (number + 1).to_string() } else { format!("a.#.{}.*", number / 2) };
        (key, nested([("b", Value::I32(number)), ("a", Value::Void)]).with("group", Value::I32(number % 3)))
    };
    (0..200).map(varied).collect()
}

#[test]
fn matching_allocates_nothing_once_warm() {
    for kind in KINDS {
        let bindings = varied_bindings(kind);
        let matcher = exchange(kind, &bindings);
        let (mut scratch, mut found) = (Scratch::default(), Vec::new());
        let mut route_all = || {
            for (key, headers) in &bindings {
                found.clear();
                matcher.matches(key.as_bytes(), &with_headers(headers), &mut scratch, &mut found);
                assert!(!found.is_empty());
            }
        };
        route_all();
        assert_eq!(measure(route_all).count_total, 0, "{kind:?}");
    }
}

#[test]
fn unbinding_frees_what_binding_took() {
    for kind in KINDS {
        let bindings = varied_bindings(kind);
        let mut matcher = exchange(kind, &[]);
        let usage = measure(|| {
            bindings.iter().zip(0..).for_each(|(bound, destination)| matcher.insert(binding(bound, destination)));
            bindings.iter().zip(0..).for_each(|(bound, destination)| matcher.remove(binding(bound, destination)));
        });
        assert_eq!(usage.bytes_current, 0, "{kind:?}");
    }
}
