//! `/api/history`: the broker's figures over the last hour, so that charts are full when a page opens.
//!
//! A rate is the plain difference of two samples. Nothing outlasts a restart.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use super::call::{Call, reply};
use super::failure::{Answer, Failure};
use super::figures;
use crate::limits::{HISTORY_INTERVAL_MS, HISTORY_SAMPLES};
use crate::model::{ShardCounter, ShardId};
use crate::runtime::{Handle, ProcessUsage};
use crate::shard::ShardReport;

#[derive(Serialize)]
struct Sample {
    /// In milliseconds since 1970.
    at: u64,
    publish: f64,
    deliver_get: f64,
    ack: f64,
    redeliver: f64,
    unroutable: f64,
    messages_ready: u64,
    messages_unacknowledged: u64,
    mem_used: Option<u64>,
    mem_messages: u64,
    disk_free: Option<u64>,
    /// By shard, the share of the time that it worked.
    busy: Vec<f64>,
}

/// What the shards have counted up to one moment.
struct Tally {
    taken: Instant,
    reports: Vec<ShardReport>,
    busy: Vec<Duration>,
}

impl Tally {
    async fn take(broker: &Handle) -> Self {
        let (reports, busy) =
            figures::of_shards(broker).await.into_iter().map(|(report, load)| (report, load.busy)).unzip();
        Self { taken: Instant::now(), reports, busy }
    }

    fn sum(&self, figure: impl Fn(&ShardReport) -> u64) -> u64 {
        self.reports.iter().map(figure).sum()
    }

    fn since(&self, earlier: &Self, broker: &Handle) -> Sample {
        use ShardCounter::*;
        let elapsed = self.taken - earlier.taken;
        let rate = |counters: &[ShardCounter]| {
            let count = |report: &ShardReport| counters.iter().map(|&counter| report.counters[counter].count).sum();
            ((self.sum(count) - earlier.sum(count)) as f64 / elapsed.as_secs_f64() * 10.0).round() / 10.0
        };
        let share = |(now, then): (&Duration, &Duration)| {
            ((*now - *then).div_duration_f64(elapsed).min(1.0) * 1e3).round() / 1e3
        };
        Sample {
            at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
            publish: rate(&[Received]),
            deliver_get: rate(&[Delivered, Fetched]),
            ack: rate(&[Acknowledged]),
            redeliver: rate(&[Redelivered]),
            unroutable: rate(&[UnroutableDropped, UnroutableReturned]),
            messages_ready: self.sum(|report| report.gauges.ready),
            messages_unacknowledged: self.sum(|report| report.gauges.unacknowledged),
            mem_used: ProcessUsage::resident_bytes(),
            mem_messages: self.sum(|report| report.memory_bytes),
            disk_free: broker.disk_space().ok().map(|space| space.free_bytes),
            busy: self.busy.iter().zip(&earlier.busy).map(share).collect(),
        }
    }
}

/// The oldest first.
#[derive(Default)]
pub(super) struct History(Mutex<VecDeque<Sample>>);

impl History {
    /// Runs for as long as the process does.
    pub async fn record(self: Arc<Self>, broker: Arc<Handle>) {
        let mut earlier = Tally::take(&broker).await;
        loop {
            sleep(Duration::from_millis(HISTORY_INTERVAL_MS)).await;
            let tally = Tally::take(&broker).await;
            let sample = tally.since(&earlier, &broker);
            let mut samples = self.samples();
            if samples.len() == HISTORY_SAMPLES {
                samples.pop_front();
            }
            samples.push_back(sample);
            earlier = tally;
        }
    }

    /// The share of the last interval in which the shard worked.
    pub fn busy(&self, shard: ShardId) -> f64 {
        self.samples().back().map_or(0.0, |sample| sample.busy[shard.index()])
    }

    fn samples(&self) -> MutexGuard<'_, VecDeque<Sample>> {
        self.0.lock().expect("a panic aborts")
    }
}

#[derive(Deserialize)]
pub(super) struct Span {
    #[serde(default)]
    after: u64,
}

pub(super) async fn show(span: Result<Query<Span>, QueryRejection>, call: Call) -> Answer {
    let Query(Span { after }) = span.map_err(Failure::bad_request)?;
    let samples = call.api.history.samples();
    let newer: Vec<_> = samples.iter().filter(|sample| sample.at > after).collect();
    reply(json!({ "interval": HISTORY_INTERVAL_MS, "samples": newer }))
}
