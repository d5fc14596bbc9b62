//! The real shards and the real store, on one thread and a simulated machine, from a seed.
//!
//! `SHARDMQ_TEST_SEEDS=100..5000` runs other seeds. A single one, as in `SHARDMQ_TEST_SEEDS=7`,
//! also prints what each client sends and sees, and the broker's log.

mod clients;
mod features;
mod life;
mod machine;
mod operator;
mod scenarios;

use std::num::NonZero;
use std::ops::Range;
use std::sync::Mutex;
use std::{panic, thread};

use machine::Ignored;

const SEEDS: Range<u64> = 0..150;

/// What went wrong, if anything.
fn failure(seed: u64, ignored: Option<Ignored>) -> Option<String> {
    let panic = panic::catch_unwind(|| life::simulate(seed, ignored)).err()?;
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Some(format!("SHARDMQ_TEST_SEEDS={seed}: {}", text.unwrap_or("a panic")))
}

/// On all cores. Each seed has one thread to itself.
fn assert_all_pass(seeds: Range<u64>) {
    let (seeds, failures) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let work = || {
        for failure in std::iter::from_fn(|| seeds.lock().unwrap().next()).filter_map(|seed| failure(seed, None)) {
            eprintln!("{failure}");
            failures.lock().unwrap().push(failure);
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().map_or(1, NonZero::get)).for_each(|_| _ = scope.spawn(work))
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{} seeds fail:\n{}", failures.len(), failures.join("\n"));
}

#[track_caller]
fn assert_loss_is_caught(ignored: Ignored) {
    let mut failures = SEEDS.filter_map(|seed| failure(seed, Some(ignored)));
    assert!(failures.any(|failure| failure.ends_with("which was confirmed")), "no confirmed message was missed");
}

#[test]
fn promises_hold_under_faults() {
    let Ok(seeds) = std::env::var("SHARDMQ_TEST_SEEDS") else { return assert_all_pass(SEEDS) };
    let number = |text: &str| text.parse::<u64>().expect("a seed, or a range such as 0..1000");
    match seeds.split_once("..") {
        Some((first, end)) => assert_all_pass(number(first)..number(end)),
        None => {
            let log = tracing_subscriber::fmt().without_time().with_target(false).with_max_level(tracing::Level::DEBUG);
            tracing::subscriber::with_default(log.finish(), || life::simulate(number(&seeds), None));
        }
    }
}

/// The broker's hash tables get new keys each time, so this shows if their order matters.
#[test]
fn a_seed_replays_exactly() {
    let traces = || SEEDS.take(20).map(|seed| life::simulate(seed, None)).collect::<Vec<_>>();
    let first = traces();
    assert_eq!(first, traces());
    assert_ne!(first[0], first[1]);
}

#[test]
fn a_missing_file_sync_is_caught() {
    assert_loss_is_caught(Ignored::FileSync);
}

#[test]
fn a_missing_folder_sync_is_caught() {
    assert_loss_is_caught(Ignored::FolderSync);
}
