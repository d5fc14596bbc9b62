//! Times a run and watches over it: starts its threads, prints a line each second, notices a
//! stall, and reads the broker's use of CPU and memory from `/proc`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use procfs::process::Process;

use crate::link::Link;
use crate::placement::Layout;
use crate::report::{Figures, human};
use crate::settings::{Load, Settings};

/// How often the broker's memory is sampled: rarely enough not to show in the 99.9th percentile.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
const LINE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_LATENCY_NS: u64 = 3600 * 1_000_000_000;

/// One load on one broker.
pub struct Run<'a> {
    pub title: String,
    pub settings: &'a Settings,
    pub layout: Layout<'a>,
    pub broker: Option<&'a Process>,
    pub quiet: bool,
    /// Set when the user wants the run to end early, but in good order.
    pub interrupted: &'a AtomicBool,
}

#[derive(Clone, Copy)]
pub struct Usage {
    cpu_seconds: f64,
    pub anonymous_bytes: u64,
}

impl Run<'_> {
    pub fn connect(&self) -> Result<Link> {
        self.layout.connect(self.settings.timeout)
    }

    /// Does `work` on a connection of its own.
    pub fn with_link<T>(&self, work: impl FnOnce(&mut Link) -> Result<T>) -> Result<T> {
        let mut link = self.connect()?;
        let value = work(&mut link)?;
        link.close()?;
        Ok(value)
    }

    pub fn broker_usage(&self) -> Result<Option<Usage>> {
        let read = |process: &Process| {
            let stat = process.stat()?;
            anyhow::Ok(Usage {
                cpu_seconds: (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64,
                anonymous_bytes: process.status()?.rssanon.unwrap_or(0) << 10,
            })
        };
        self.broker.map(read).transpose().context("can't read the broker's process")
    }
}

/// What the threads of a run share. They update it once for a batch, never for a message.
pub struct Meter<'a> {
    pub run: &'a Run<'a>,
    start: Instant,
    /// What the rate counts: distinct deliveries, or requests, or for a fill stored messages.
    pub completed: AtomicU64,
    aborted: AtomicBool,
    recent_latency_ns: Mutex<Histogram<u64>>,
}

pub struct Measured {
    pub figures: Figures,
    /// Whether the run was given up because nothing was completed any more.
    pub stalled: bool,
}

impl<'a> Meter<'a> {
    pub fn start(run: &'a Run<'a>) -> Self {
        Self {
            run,
            recent_latency_ns: Mutex::new(histogram()),
            completed: AtomicU64::new(0),
            aborted: AtomicBool::new(false),
            start: Instant::now(),
        }
    }

    /// The clock of a run, and of the stamps in its messages.
    pub fn now_ns(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    /// Whether threads must start nothing new.
    pub fn is_over(&self, now_ns: u64) -> bool {
        Duration::from_nanos(now_ns) >= self.run.settings.deadline()
            || self.run.interrupted.load(Relaxed)
            || self.is_aborted()
    }

    /// Whether threads must return at once.
    pub fn is_aborted(&self) -> bool {
        self.aborted.load(Relaxed)
    }

    pub fn record_latencies(&self, latencies_ns: impl IntoIterator<Item = u64>) {
        let mut histogram = lock(&self.recent_latency_ns);
        latencies_ns.into_iter().for_each(|latency_ns| histogram.saturating_record(latency_ns));
    }

    /// Runs `work` on a thread for each of `workers`. It returns the time that it was busy.
    pub fn measure<W: Send>(
        &self,
        workers: &mut [W],
        work: impl Fn(&mut W) -> Result<Duration> + Sync,
    ) -> Result<Measured> {
        let first_usage = self.run.broker_usage()?;
        let (running, finished) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let spawn = |worker| {
                let (running, work) = (running.clone(), &work);
                scope.spawn(move || {
                    let _until_done = running;
                    work(worker).inspect_err(|_| self.aborted.store(true, Relaxed))
                })
            };
            let threads: Vec<_> = workers.iter_mut().map(spawn).collect();
            drop(running);
            let measured = self.watch(&finished, first_usage);
            self.aborted.store(true, Relaxed);
            let mut busiest = Duration::ZERO;
            for thread in threads {
                busiest = busiest.max(thread.join().expect("a worker panicked")?);
            }
            let mut measured = measured?;
            measured.figures.generator_busy = (busiest.as_secs_f64() / measured.figures.seconds).min(1.0);
            Ok(measured)
        })
    }

    fn watch(&self, finished: &mpsc::Receiver<()>, first_usage: Option<Usage>) -> Result<Measured> {
        let (mut latency_ns, mut recent_ns) = (histogram(), histogram());
        let mut peak_bytes = first_usage.map(|usage| usage.anonymous_bytes);
        let mut line = Sample { time: Duration::ZERO, completed: 0, usage: first_usage };
        let (first, mut progress) = (line, line);
        loop {
            let done = finished.recv_timeout(SAMPLE_INTERVAL) != Err(RecvTimeoutError::Timeout);
            let (time, completed) = (self.start.elapsed(), self.completed.load(Relaxed));
            let sample = Sample { time, completed, usage: self.run.broker_usage()? };
            peak_bytes = peak_bytes.max(sample.usage.map(|usage| usage.anonymous_bytes));
            if completed > progress.completed || self.run.settings.load == Load::Idle {
                progress = sample;
            }
            let stalled = !done && time - progress.time > self.run.settings.timeout;
            if !done && !stalled && time - line.time < LINE_INTERVAL {
                continue;
            }
            mem::swap(&mut *lock(&self.recent_latency_ns), &mut recent_ns);
            latency_ns.add(&recent_ns)?;
            if done || stalled {
                let anonymous_bytes = peak_bytes.map(|bytes| bytes as f64);
                return Ok(Measured {
                    figures: Figures { anonymous_bytes, ..sample.since(first, &latency_ns) },
                    stalled,
                });
            }
            if !self.run.quiet {
                self.print_line(time, &sample.since(line, &recent_ns));
            }
            recent_ns.reset();
            line = sample;
        }
    }

    fn print_line(&self, time: Duration, figures: &Figures) {
        let mut line = format!("{} {:4.0}s {:>6}/s", self.run.title, time.as_secs_f64(), human::count(figures.rate));
        if let (Some(p50), Some(p99)) = (figures.p50_us, figures.p99_us) {
            line += &format!("  p50 {:>7}  p99 {:>7}", human::micros(p50), human::micros(p99));
        }
        if let (Some(busy), Some(bytes)) = (figures.broker_busy, figures.anonymous_bytes) {
            line += &format!("  broker {:>4} CPU, {}", human::percent(busy), human::bytes(bytes));
        }
        eprintln!("{line}");
    }
}

#[derive(Clone, Copy)]
struct Sample {
    time: Duration,
    completed: u64,
    usage: Option<Usage>,
}

impl Sample {
    fn since(self, earlier: Self, latency_ns: &Histogram<u64>) -> Figures {
        let seconds = (self.time - earlier.time).as_secs_f64();
        let count = (self.completed - earlier.completed) as f64;
        let cpu_seconds = self.usage.zip(earlier.usage).map(|(now, then)| now.cpu_seconds - then.cpu_seconds);
        let micros = |quantile| (!latency_ns.is_empty()).then(|| latency_ns.value_at_quantile(quantile) as f64 / 1e3);
        Figures {
            count,
            seconds,
            rate: count / seconds,
            p50_us: micros(0.5),
            p99_us: micros(0.99),
            p999_us: micros(0.999),
            max_us: micros(1.0),
            broker_busy: cpu_seconds.map(|cpu| cpu / seconds),
            broker_cpu_us: cpu_seconds.filter(|_| count > 0.0).map(|cpu| cpu * 1e6 / count),
            anonymous_bytes: self.usage.map(|usage| usage.anonymous_bytes as f64),
            ..Figures::default()
        }
    }
}

fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(MAX_LATENCY_NS, 3).expect("the bounds are valid")
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a worker panicked")
}
