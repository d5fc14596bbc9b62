//! Fetching figures from the shards in lots that disturb no traffic, and showing counts with their rates.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::call::{Call, Scope};
use crate::connection::ConnectionReport;
use crate::limits::REPORTS_PER_CALL;
use crate::model::{QueueCounter, QueueId, Reading, Readings, ShardCounter};
use crate::queue::{Gauges, QueueReport};
use crate::runtime::{Handle, Load};
use crate::shard::{Shard, ShardReport};

pub(super) async fn of_shards(broker: &Handle) -> Vec<(ShardReport, Load)> {
    let mut reports = Vec::new();
    for shard in broker.shard_ids() {
        reports.push(tokio::join!(broker.ask(shard, Shard::report), broker.load(shard)));
    }
    reports
}

/// In the order of `ids`, and `None` for a queue that has gone meanwhile.
pub(super) async fn of_queues(broker: &Handle, ids: &[QueueId]) -> Vec<Option<QueueReport>> {
    let mut reports = vec![None; ids.len()];
    let mut asked: Vec<(QueueId, usize)> = ids.iter().copied().zip(0..).collect();
    asked.sort_unstable();
    let lots = asked.chunk_by(|a, b| a.0.shard == b.0.shard).flat_map(|owned| owned.chunks(REPORTS_PER_CALL));
    for lot in lots.map(<[_]>::to_vec).collect::<Vec<_>>() {
        let answers: Vec<_> = broker
            .ask(lot[0].0.shard, move |shard| lot.into_iter().map(|(id, at)| (at, shard.report_queue(id))).collect())
            .await;
        answers.into_iter().for_each(|(at, report)| reports[at] = report);
    }
    reports
}

pub(super) async fn of_connections(broker: &Handle) -> Vec<ConnectionReport> {
    let mut reports = Vec::new();
    for shard in broker.shard_ids() {
        let mut next = Some(0);
        while let Some(first) = next {
            let (lot, rest) =
                broker.ask(shard, move |shard| shard.report_connections(first, REPORTS_PER_CALL as u32)).await;
            reports.extend(lot);
            next = rest;
        }
    }
    reports
}

/// The sum over the queues of some virtual hosts.
pub(super) async fn of_scope(call: &Call, scope: &Scope) -> Totals {
    let ids: Vec<_> =
        call.broker.catalog().all_queues().filter(|queue| scope.contains(&queue.vhost)).map(|queue| queue.id).collect();
    let mut totals = Totals::default();
    of_queues(&call.broker, &ids).await.iter().flatten().for_each(|report| totals.add(report));
    totals
}

#[derive(Default, Serialize)]
pub(super) struct Totals {
    #[serde(flatten)]
    pub depth: Depth,
    pub message_stats: MessageStats,
    #[serde(skip)]
    pub consumers: u64,
}

impl Totals {
    pub fn add(&mut self, report: &QueueReport) {
        self.message_stats.add(&report.counters, QUEUE_COUNTERS);
        self.add_gauges(report.gauges);
    }

    pub fn add_shard(&mut self, report: &ShardReport) {
        self.message_stats.add(&report.counters, SHARD_COUNTERS);
        self.add_gauges(report.gauges);
    }

    fn add_gauges(&mut self, gauges: Gauges) {
        self.depth.messages += gauges.messages;
        self.depth.messages_ready += gauges.ready;
        self.depth.messages_unacknowledged += gauges.unacknowledged;
        self.depth.messages_delayed += gauges.delayed;
        self.depth.messages_dlx += gauges.dead_letters;
        self.consumers += gauges.consumers;
    }
}

#[derive(Default, Serialize)]
pub(super) struct Depth {
    messages: u64,
    messages_ready: u64,
    messages_unacknowledged: u64,
    messages_delayed: u64,
    messages_dlx: u64,
}

/// Writes `NAME` and `NAME_details`.
pub(super) fn put_reading<M: SerializeMap>(map: &mut M, name: &str, reading: Reading) -> Result<(), M::Error> {
    #[derive(Serialize)]
    struct Details {
        rate: f64,
    }
    map.serialize_entry(name, &reading.count)?;
    let rate = (reading.per_second * 10.0).round() / 10.0;
    map.serialize_entry(&format_args!("{name}_details"), &Details { rate })
}

const STATS: [&str; 6] = ["publish", "deliver", "get", "get_empty", "redeliver", "ack"];
const QUEUE_COUNTERS: [QueueCounter; STATS.len()] = {
    use QueueCounter::*;
    [Published, Delivered, Fetched, FetchedNothing, Redelivered, Acknowledged]
};

const SHARD_COUNTERS: [ShardCounter; STATS.len()] = {
    use ShardCounter::*;
    [Received, Delivered, Fetched, FetchedNothing, Redelivered, Acknowledged]
};

/// What queues and shards both count, in the order of [`STATS`].
#[derive(Default)]
pub(super) struct MessageStats([Reading; STATS.len()]);

impl MessageStats {
    fn add<const N: usize>(&mut self, readings: &Readings<N>, counters: [impl Into<usize>; STATS.len()]) {
        self.0.iter_mut().zip(counters).for_each(|(sum, counter)| *sum += readings[counter]);
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|reading| reading.count == 0)
    }
}

impl Serialize for MessageStats {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let [_, mut handed_out, fetched, ..] = self.0;
        handed_out += fetched;
        let mut map = output.serialize_map(None)?;
        for (name, reading) in STATS.into_iter().zip(self.0).chain([("deliver_get", handed_out)]) {
            put_reading(&mut map, name, reading)?;
        }
        map.end()
    }
}
