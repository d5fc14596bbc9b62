//! Plays seeded random scripts of methods, valid and not, to two brokers, and compares all that they
//! send back. A script on which they differ is shrunk, and printed with its seed.
//!
//! | Variable | Meaning | Default |
//! | --- | --- | --- |
//! | `SHARDMQ_REFERENCE_URL` | The broker that is taken to be right | shardmq on one shard |
//! | `SHARDMQ_SUBJECT_URL` | The broker that is tested | shardmq on four shards |
//! | `SHARDMQ_SEEDS` | One seed, or a range such as `0..1000` | `0..5` |
//!
//! ```sh
//! SHARDMQ_REFERENCE_URL=amqp://localhost SHARDMQ_SEEDS=0..1000 cargo test --test differential -- --nocapture
//! ```
//!
//! Give it brokers that hold nothing of value. What isn't compared, and why, is in [`exclusions`].

mod channel;
mod compare;
mod exclusions;
mod generator;
mod link;
mod names;
mod outcome;
mod player;
mod render;
mod script;
#[path = "../broker/support/mod.rs"]
#[allow(unused, reason = "shared with the broker's tests, which use all of it")]
mod support;

use std::env;
use std::ops::Range;

use lapin::uri::AMQPUri;

use crate::compare::{Finding, Trial};
use crate::support::Broker;

const DEFAULT_SEEDS: Range<u64> = 0..5;

#[test]
fn brokers_agree() {
    let mut different = Vec::new();
    with_broker("SHARDMQ_REFERENCE_URL", 1, |reference| {
        with_broker("SHARDMQ_SUBJECT_URL", 4, |subject| different = differing_seeds(&reference, &subject));
    });
    // Out here, so that the brokers' logs don't bury the findings.
    assert!(different.is_empty(), "the brokers differ on seeds {different:?}");
}

/// Gives `test` the broker whose URL is in `variable`, or else one of its own.
fn with_broker(variable: &str, shards: usize, test: impl FnOnce(AMQPUri)) {
    match env::var(variable) {
        Ok(url) => test(url.parse().expect("an amqp:// URL")),
        Err(_) => Broker::test_own(variable, shards, |it| test(format!("amqp://{}", it.address()).parse().unwrap())),
    }
}

fn differing_seeds(reference: &AMQPUri, subject: &AMQPUri) -> Vec<u64> {
    let (mut same, mut unsteady, mut different) = (0, Vec::new(), Vec::new());
    for seed in seeds() {
        print!("seed {seed}: ");
        match (Trial { reference, subject, seed }).run() {
            Finding::Same => {
                println!("the same");
                same += 1;
            }
            Finding::Unsteady(mismatch) => {
                println!("differed, but not every time, at\n{}", mismatch.last_step());
                unsteady.push(seed);
            }
            Finding::Different(mismatch) => {
                println!("DIFFERENT\n{mismatch}");
                different.push(seed);
            }
        }
    }
    println!("the same on {same} seeds; unsteady on {unsteady:?}");
    assert!(same > 0 || !different.is_empty(), "no seed gave a steady result");
    different
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SHARDMQ_SEEDS") else { return DEFAULT_SEEDS };
    let number = |text: &str| text.parse().expect("SHARDMQ_SEEDS is a number, or a range such as 0..1000");
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}
