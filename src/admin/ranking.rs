//! A page of queues in the order of one column. Only that column is kept of each queue, where the
//! general way would build all of its JSON.

use serde_json::Value;

use super::call::Call;
use super::figures;
use super::listing::{Page, arrange, compare};
use super::queues;
use crate::catalog::{Catalog, QueueEntry};
use crate::model::{QueueCounter, QueueId};
use crate::queue::QueueReport;

type Figure = fn(&QueueReport) -> f64;
type Trait = fn(&Catalog, &QueueEntry) -> Value;

pub(super) enum Key {
    /// The shards know it.
    Figure(Figure),
    /// The catalog knows it.
    Trait(Trait),
}

pub(super) fn key(column: &str) -> Option<Key> {
    figure(column).map(Key::Figure).or(queue_trait(column).map(Key::Trait))
}

fn queue_trait(column: &str) -> Option<Trait> {
    Some(match column {
        // It is the same for all.
        "node" => |_, _| Value::Null,
        "type" => |_, queue| queue.spec.kind().name().into(),
        "durable" => |_, queue| queue.spec.durable.into(),
        "auto_delete" => |_, queue| queue.spec.auto_delete.into(),
        "exclusive" => |_, queue| queue.spec.owner.is_some().into(),
        "shard" => |_, queue| queue.id.shard.index().into(),
        "state" => |_, queue| queues::state(queue).into(),
        "policy" => |catalog, queue| catalog.policies_of(queue)[0].map(|policy| &*policy.name).into(),
        "operator_policy" => |catalog, queue| catalog.policies_of(queue)[1].map(|policy| &*policy.name).into(),
        _ => return None,
    })
}

fn figure(column: &str) -> Option<Figure> {
    use QueueCounter::*;
    Some(match column {
        "messages" => |report| report.gauges.messages as f64,
        "messages_delayed" => |report| report.gauges.delayed as f64,
        "messages_ready" => |report| report.gauges.ready as f64,
        "messages_unacknowledged" => |report| report.gauges.unacknowledged as f64,
        "message_bytes_ready" => |report| report.ready_bytes as f64,
        "consumers" => |report| report.gauges.consumers as f64,
        "memory" => |report| report.memory_bytes as f64,
        "message_stats.publish_details.rate" => |report| report.counters[Published].per_second,
        "message_stats.ack_details.rate" => |report| report.counters[Acknowledged].per_second,
        "message_stats.deliver_get_details.rate" => {
            |report| report.counters[Delivered].per_second + report.counters[Fetched].per_second
        }
        _ => return None,
    })
}

/// Equals are in the order of their names.
pub(super) async fn page_by(call: &Call, ids: Vec<QueueId>, key: Key, page: Page) -> Vec<QueueId> {
    let reports = match key {
        Key::Figure(_) => figures::of_queues(&call.broker, &ids).await,
        Key::Trait(_) => Vec::new(),
    };
    let catalog = call.broker.catalog();
    let rank = |(at, id): (usize, QueueId)| {
        let queue = catalog.queue(id)?;
        let value = match key {
            Key::Figure(figure) => figure(reports[at].as_ref()?).into(),
            Key::Trait(value_of) => value_of(&catalog, queue),
        };
        Some((value, (&*queue.spec.vhost, &*queue.spec.name), id))
    };
    let mut ranked: Vec<(Value, _, _)> = ids.into_iter().enumerate().filter_map(rank).collect();
    arrange(&mut ranked, Some(page), |a, b| call.listing.directed(compare(&a.0, &b.0)).then_with(|| a.1.cmp(&b.1)));
    ranked.into_iter().map(|(.., id)| id).collect()
}
