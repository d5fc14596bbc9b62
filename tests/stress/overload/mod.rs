//! Overload: each case gets a broker of its own, an offender, and a neighbour who only wants to be served.

mod connections;
mod declarations;
mod features;
mod messages;

use std::thread;
use std::time::{Duration, Instant};

use clap::builder::PossibleValuesParser;
use hdrhistogram::Histogram;
use rustix::process::{Signal, setpriority_process};
use rustix::thread::gettid;
use shardmq::limits::MIB;

use crate::Setup;
use crate::probe::Probe;
use crate::subject::Subject;

/// Memory beyond `--memory-limit`: the program, its buffers, and what the allocator hasn't returned yet.
const BASE_BYTES: usize = 48 * MIB;
const SHARD_BASE_BYTES: usize = 8 * MIB;
/// The neighbour's pace.
const INTERVAL: Duration = Duration::from_millis(1);
/// A case is watched for at least this long, so that a percentile means something.
const WATCH_MIN: Duration = Duration::from_secs(1);
const CASE_TIMEOUT: Duration = Duration::from_secs(90);
/// Ten times the job may cost this many times as much, and so much on top for noise.
const GROWTH_MAX: u32 = 15;
const NOISE: Cost = Cost { time: Duration::from_secs(1), bytes: 32 * MIB };

#[derive(clap::Args)]
pub struct Options {
    /// All, unless some are named
    #[arg(value_parser = PossibleValuesParser::new(cases().map(|case| case.name)))]
    cases: Vec<String>,
    /// The most that the neighbour's 99th percentile may be
    #[arg(long, default_value_t = 10)]
    p99_ms: u64,
}

struct Case {
    name: &'static str,
    memory_limit_mib: usize,
    /// The usual one, and ten times that if the case can grow.
    sizes: &'static [usize],
    /// Checks what becomes of the offender, and says it.
    offend: fn(&Subject, usize) -> String,
}

fn cases() -> impl Iterator<Item = &'static Case> {
    [messages::CASES, connections::CASES, declarations::CASES, features::CASES].into_iter().flatten()
}

#[derive(Clone, Copy)]
struct Cost {
    time: Duration,
    bytes: usize,
}

/// Returns the breaches.
pub fn run(setup: &Setup, options: &Options) -> Vec<String> {
    println!("| Case | Size | Seconds | Peak MiB | Budget MiB | p99 ms | Max ms | The offender |");
    println!("| --- | --- | --- | --- | --- | --- | --- | --- |");
    let mut breaches = Vec::new();
    for case in cases().filter(|case| options.cases.is_empty() || options.cases.iter().any(|name| name == case.name)) {
        let mut usual: Option<Cost> = None;
        for &size in case.sizes {
            let trial = thread::scope(|scope| scope.spawn(|| try_case(setup, options, case, size)).join());
            let (cost, mut faults) = trial.unwrap_or_else(|_| (NOISE, vec!["see the panic above".to_owned()]));
            if let Some(usual) = usual.replace(cost) {
                let is_slow = cost.time > usual.time * GROWTH_MAX + NOISE.time;
                let is_large = cost.bytes > usual.bytes * GROWTH_MAX as usize + NOISE.bytes;
                faults.extend(is_slow.then(|| "time grows faster than the job".to_owned()));
                faults.extend(is_large.then(|| "memory grows faster than the job".to_owned()));
            }
            breaches.extend(faults.iter().map(|fault| format!("{} at {size}: {fault}", case.name)));
        }
    }
    breaches
}

/// Prints the case's row, and returns what it has cost and what was wrong.
fn try_case(setup: &Setup, options: &Options, case: &Case, size: usize) -> (Cost, Vec<String>) {
    let subject = Subject::start(setup, case.memory_limit_mib * MIB);
    let budget_bytes = case.memory_limit_mib * MIB + BASE_BYTES + setup.shards * SHARD_BASE_BYTES;
    let (mut neighbour, idle_bytes, began) = (Probe::new(&subject), subject.resident_bytes(), Instant::now());
    let mut latencies_us = Histogram::<u64>::new(2).unwrap();
    let (outcome, time) = thread::scope(|scope| {
        let offender = scope.spawn(|| {
            // As if on another machine: it should load the broker, not take the broker's cores.
            setpriority_process(Some(gettid()), 19).unwrap();
            ((case.offend)(&subject, size), began.elapsed())
        });
        while !offender.is_finished() || began.elapsed() < WATCH_MIN {
            // A stall also counts for the messages that would have been sent during it.
            latencies_us.record_correct(neighbour.time().as_micros() as u64, INTERVAL.as_micros() as u64).unwrap();
            let is_past_cap = subject.resident_bytes() > 2 * budget_bytes;
            if is_past_cap || began.elapsed() > CASE_TIMEOUT {
                subject.process.signal(Signal::KILL);
                panic!("the broker is killed for taking too much {}", if is_past_cap { "memory" } else { "time" });
            }
            thread::sleep(INTERVAL);
        }
        offender.join().expect("the offender is treated as the limits say")
    });

    let [p99_ms, max_ms] = [0.99, 1.0].map(|quantile| latencies_us.value_at_quantile(quantile) as f64 / 1000.0);
    let (name, seconds, peak_bytes) = (case.name, time.as_secs_f64(), subject.peak_bytes());
    let (peak, budget) = (peak_bytes / MIB, budget_bytes / MIB);
    println!("| {name} | {size} | {seconds:.1} | {peak} | {budget} | {p99_ms:.1} | {max_ms:.0} | {outcome} |");
    let mut faults = subject.errors();
    faults.extend((peak_bytes > budget_bytes).then(|| format!("{peak} MiB are over the budget of {budget}")));
    faults.extend((p99_ms > options.p99_ms as f64).then(|| format!("the neighbour's p99 is {p99_ms:.1} ms")));
    (Cost { time, bytes: peak_bytes.saturating_sub(idle_bytes) }, faults)
}

/// Checks that a refusal has this code and names its cause, and says so.
#[track_caller]
fn refused(refusal: crate::client::Refusal, code: u16, cause: &str) -> String {
    assert!(refusal.0 == code && refusal.1.contains(cause), "expected {code} for {cause}, but got {refusal:?}");
    format!("{code}, {cause}")
}
