//! `/api/shards`: how busy each core is, and which queues make it so.

use serde::Serialize;

use super::call::Call;
use super::failure::Answer;
use super::figures;
use super::json::Name;
use crate::model::{QueueCounter, QueueId, ShardCounter, ShardId};
use crate::queue::QueueReport;
use crate::shard::Shard;

const HOTTEST: usize = 5;

#[derive(Serialize)]
struct ShardView {
    shard: usize,
    cpu: usize,
    busy: f64,
    queues: usize,
    connections: u64,
    consumers: u64,
    messages: u64,
    memory: u64,
    /// The sum over the queues that the user may see.
    rate: f64,
    hottest_queues: Vec<HotQueue>,
}

#[derive(Serialize)]
struct HotQueue {
    vhost: Name,
    name: Name,
    rate: f64,
}

/// Messages in and out, a second.
fn traffic(report: &QueueReport) -> f64 {
    use QueueCounter::*;
    [Published, Delivered, Fetched].into_iter().map(|counter| report.counters[counter].per_second).sum()
}

async fn view(call: &Call, shard: ShardId, owned: &[QueueId]) -> ShardView {
    let reports = figures::of_queues(&call.broker, owned).await;
    let rates = reports.iter().map(|report| report.as_ref().map_or(0.0, traffic));
    let mut active: Vec<_> = owned.iter().zip(rates).filter(|&(_, rate)| rate > 0.0).collect();
    active.sort_by(|a, b| b.1.total_cmp(&a.1));
    let report = call.broker.ask(shard, Shard::report).await;
    let catalog = call.broker.catalog();
    let hottest = active.iter().filter_map(|&(&id, rate)| {
        let spec = &catalog.queue(id)?.spec;
        Some(HotQueue { vhost: Name::from(&spec.vhost), name: Name::from(&spec.name), rate })
    });
    let count = |counter: ShardCounter| report.counters[counter].count;
    ShardView {
        shard: shard.index(),
        cpu: call.broker.facts.cpus[shard.index()],
        busy: call.api.history.busy(shard),
        queues: report.queues,
        connections: count(ShardCounter::ConnectionsOpened) - count(ShardCounter::ConnectionsClosed),
        consumers: report.gauges.consumers,
        messages: report.gauges.messages,
        memory: report.memory_bytes,
        rate: active.iter().fold(0.0, |sum, (_, rate)| sum + rate),
        hottest_queues: hottest.take(HOTTEST).collect(),
    }
}

pub(super) async fn list(call: Call) -> Answer {
    let mut by_shard = vec![Vec::new(); call.broker.facts.cpus.len()];
    call.read(|catalog| {
        let scope = call.scope(catalog)?;
        let shown = catalog.queues().filter(|queue| scope.contains(&queue.vhost));
        shown.for_each(|queue| by_shard[queue.id.shard.index()].push(queue.id));
        Ok(())
    })?;
    let mut views = Vec::new();
    for (shard, owned) in ShardId::all(by_shard.len()).zip(&by_shard) {
        views.push(view(&call, shard, owned).await);
    }
    call.listing.finish(views, None)
}
