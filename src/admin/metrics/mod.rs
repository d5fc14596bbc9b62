//! Metrics for Prometheus, under RabbitMQ's names where it has them.
//!
//! Nothing is kept for a scrape: each asks the shards for their plain counters, and adds them up here.

mod page;
mod series;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;

use super::figures;
use super::unread::{self, Unread};
use crate::catalog::QueueSpec;
use crate::queue::QueueReport;
use crate::runtime::{Handle, Load, ProcessUsage};
use crate::shard::ShardReport;

pub(super) fn routes(broker: Arc<Handle>) -> Router {
    Router::new()
        .route("/metrics", get(scrape::<false>))
        .route("/metrics/per-object", get(scrape::<true>))
        .layer(from_fn_with_state(Unread::default(), unread::count))
        .with_state((broker, Turn::default()))
}

/// Scrapes take no login, and each can hold a report of every queue. So they go one at a time.
type Turn = Arc<Mutex<()>>;

type Queues = Vec<(Arc<QueueSpec>, QueueReport)>;

/// All that one scrape says.
#[derive(Debug)]
struct Snapshot {
    shards: Vec<(ShardReport, Load)>,
    /// Only if each is asked for.
    queues: Option<Queues>,
    uptime: Duration,
    process: ProcessUsage,
    memory_limit_bytes: u64,
    disk_free_bytes: Option<u64>,
    disk_free_limit_bytes: u64,
}

async fn queues(broker: &Handle) -> Queues {
    let (ids, specs): (Vec<_>, Vec<_>) = broker.catalog().queues().map(|queue| (queue.id, queue.spec.clone())).unzip();
    let reports = figures::of_queues(broker, &ids).await;
    specs.into_iter().zip(reports).filter_map(|(spec, report)| Some((spec, report?))).collect()
}

async fn scrape<const PER_OBJECT: bool>(State((broker, turn)): State<(Arc<Handle>, Turn)>) -> impl IntoResponse {
    let turn = turn.lock_owned().await;
    let queues = if PER_OBJECT { Some(queues(&broker).await) } else { None };
    let shards = figures::of_shards(&broker).await;
    // Reading /proc and writing a page of many queues would hold up the API.
    let write = move || {
        // The writing goes on even if the client hangs up.
        let _turn = turn;
        let mut registry = Registry::default();
        registry.register_collector(Box::new(Snapshot {
            shards,
            queues,
            uptime: broker.facts.started.elapsed(),
            process: ProcessUsage::measure(),
            memory_limit_bytes: broker.facts.memory_limit_bytes,
            disk_free_bytes: broker.disk_space().ok().map(|space| space.free_bytes),
            disk_free_limit_bytes: broker.facts.disk_free_limit_bytes,
        }));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    };
    let text = tokio::task::spawn_blocking(write).await.expect("a panic aborts");
    ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text)
}
