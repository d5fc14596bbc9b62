//! The real shards and the real store, on one thread and a simulated machine, from a seed.
//!
//! `SHARDMQ_TEST_SEEDS=100..5000` runs other seeds. A single one, as in `SHARDMQ_TEST_SEEDS=7`,
//! also prints the broker's log.

mod clients;
mod machine;
mod power_loss;
mod scenarios;

use std::ops::Range;
use std::panic;

use machine::Ignored;

const SEEDS: Range<u64> = 0..40;

/// What went wrong, if anything.
fn failure(seed: u64, ignored: Option<Ignored>) -> Option<String> {
    let panic = panic::catch_unwind(|| power_loss::simulate(seed, ignored)).err()?;
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Some(text.unwrap_or("a panic").to_owned())
}

fn assert_all_pass(seeds: impl IntoIterator<Item = u64>) {
    let failures: Vec<_> =
        seeds.into_iter().filter_map(|seed| Some(format!("seed {seed}: {}", failure(seed, None)?))).collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

#[track_caller]
fn assert_loss_is_caught(ignored: Ignored) {
    let mut failures = SEEDS.filter_map(|seed| failure(seed, Some(ignored)));
    assert!(failures.any(|failure| failure.ends_with("which was confirmed")), "no confirmed message was missed");
}

#[test]
fn promises_hold_through_power_loss_and_disk_failures() {
    let Ok(seeds) = std::env::var("SHARDMQ_TEST_SEEDS") else { return assert_all_pass(SEEDS) };
    let number = |text: &str| text.parse::<u64>().expect("a seed, or a range such as 0..1000");
    match seeds.split_once("..") {
        Some((first, end)) => assert_all_pass(number(first)..number(end)),
        None => {
            let _log = tracing::subscriber::set_default(tracing_subscriber::fmt().without_time().finish());
            assert_all_pass([number(&seeds)]);
        }
    }
}

#[test]
fn a_missing_file_sync_is_caught() {
    assert_loss_is_caught(Ignored::FileSync);
}

#[test]
fn a_missing_folder_sync_is_caught() {
    assert_loss_is_caught(Ignored::FolderSync);
}
