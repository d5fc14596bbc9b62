//! Soak: rounds of mixed traffic with idle gaps between, for as long as is asked.
//!
//! A round ends with all its messages taken, so the broker should then be as it was after the last.

mod churn;
mod flows;

use std::thread;
use std::time::{Duration, Instant};

use shardmq::limits::MIB;

use crate::Setup;
use crate::probe::Probe;
use crate::subject::Subject;

/// Small enough for the standing backlog to be on disk.
const SHARD_MEMORY_BYTES: usize = 32 * MIB;
/// Around the times after which a shard parks, and after which a parked one ticks.
const GAPS_MS: [u64; 8] = [1, 10, 19, 21, 25, 40, 120, 520];
const REPORTS: u32 = 15;
/// The most that a shard's two logs may take.
const LOGS_BYTES: usize = 2 * 64 * MIB;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1800)]
    seconds: u64,
    /// A message to an idle broker that takes longer has met a stall. A parked shard's next tick would end one
    #[arg(long, default_value_t = 250)]
    stall_ms: u64,
    /// Chooses the traffic and the gaps
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// Something that must not grow.
struct Gauge {
    name: &'static str,
    read: fn(&Subject) -> usize,
    /// Growth that is noise, for each shard.
    slack: usize,
}

const GAUGES: [Gauge; 3] = [
    Gauge { name: "Memory KiB", read: |subject| subject.resident_bytes() / 1024, slack: 4096 },
    Gauge { name: "Descriptors", read: Subject::descriptors, slack: 2 },
    Gauge { name: "Disk KiB", read: |subject| subject.file_bytes(|name| !is_log(name)) / 1024, slack: 8192 },
];

/// Logs grow until they have their size, which takes long at this pace, and are then reused.
fn is_log(name: &str) -> bool {
    name.ends_with(".log")
}

/// Returns the breaches.
pub fn run(setup: &Setup, options: &Options) -> Vec<String> {
    let subject = &Subject::start(setup, setup.shards * SHARD_MEMORY_BYTES);
    let (duration, stall) = (Duration::from_secs(options.seconds), Duration::from_millis(options.stall_ms));
    let mut random = fastrand::Rng::with_seed(options.seed);
    let (mut probe, mut flows) = (Probe::new(subject), flows::all(subject, &mut random));
    let (began, mut reports, mut messages, mut slowest) = (Instant::now(), 0, 0, Duration::ZERO);
    let (mut samples, mut breaches) = (Vec::new(), Vec::new());
    println!("| Seconds | Messages | Slowest ms | {} |", GAUGES.map(|gauge| gauge.name).join(" | "));
    println!("| --- | --- | --- | --- | --- | --- |");
    while began.elapsed() < duration {
        let round = samples.len();
        // Every wait is on a thread of the round's own, where it has the tests' time limits.
        thread::scope(|scope| {
            scope.spawn(|| churn::round(subject, round));
            let rounds: Vec<_> = flows.iter_mut().map(|flow| scope.spawn(|| flow.round(subject))).collect();
            messages += rounds.into_iter().map(|flow| flow.join().expect("every message is right")).sum::<u64>();
        });
        let mut time_gap = || {
            thread::sleep(Duration::from_millis(random.choice(GAPS_MS).unwrap()));
            probe.time()
        };
        let woken = thread::scope(|scope| scope.spawn(|| (0..12).map(|_| time_gap()).max()).join().unwrap().unwrap());
        breaches.extend((woken > stall).then(|| format!("a stall of {woken:?} after {:?}", began.elapsed())));
        slowest = slowest.max(woken);
        samples.push(GAUGES.map(|gauge| (gauge.read)(subject)));
        if began.elapsed() >= duration * (reports + 1) / REPORTS {
            let (seconds, slowest_ms) = (began.elapsed().as_secs(), std::mem::take(&mut slowest).as_millis());
            let figures = samples[round].map(|figure| figure.to_string()).join(" | ");
            println!("| {seconds} | {messages} | {slowest_ms} | {figures} |");
            reports += 1;
        }
    }

    for (column, Gauge { name, slack, .. }) in GAUGES.into_iter().enumerate() {
        // The first quarter warms up. All three rise and fall with checkpoints, hence the extremes.
        let quarter = |number: usize| {
            let samples = &samples[samples.len() * number / 4..(samples.len() * (number + 1)).div_ceil(4)];
            let figures = || samples.iter().map(|sample| sample[column]);
            [figures().min().unwrap(), figures().max().unwrap()]
        };
        let (early, late) = (quarter(1), quarter(3));
        println!("{name}: {early:?} in the second quarter, {late:?} in the last");
        let has_grown = late.iter().zip(early).all(|(&late, early)| late > early + slack * setup.shards);
        breaches.extend(has_grown.then(|| format!("{name} has grown from {early:?} to {late:?}")));
    }
    let log_bytes = subject.file_bytes(is_log);
    breaches.extend((log_bytes > setup.shards * (LOGS_BYTES + 8 * MIB)).then(|| format!("logs of {log_bytes} bytes")));
    breaches.extend(subject.errors());
    breaches
}
