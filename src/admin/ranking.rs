//! A page of queues in the order of one figure. Only that figure is kept of each queue, where the
//! general way would build all of its JSON.

use super::call::Call;
use super::figures;
use super::listing::Page;
use crate::model::{QueueCounter, QueueId};
use crate::queue::QueueReport;

pub(super) type Figure = fn(&QueueReport) -> f64;

pub(super) fn figure(column: &str) -> Option<Figure> {
    use QueueCounter::*;
    Some(match column {
        "messages" => |report| (report.gauges.ready + report.gauges.unacknowledged + report.gauges.delayed) as f64,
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

/// Equals stay in the order of `ids`.
pub(super) async fn page_by(call: &Call, ids: Vec<QueueId>, figure: Figure, page: Page) -> Vec<QueueId> {
    let reports = figures::of_queues(&call.broker, &ids).await;
    let mut ranked: Vec<_> = reports.iter().map(|report| report.as_ref().map_or(0.0, figure)).zip(ids).collect();
    ranked.sort_by(|a, b| call.listing.directed(a.0.total_cmp(&b.0)));
    page.cut(&mut ranked);
    ranked.into_iter().map(|(_, id)| id).collect()
}
