//! `/api/consumers`. They are shown with their queues, so whoever sees a virtual host sees all in it.

use serde::Serialize;
use serde_json::{Value, json};

use super::call::Call;
use super::failure::Answer;
use super::json::{Fields, Name};
use super::{channels, figures};
use crate::catalog::QueueEntry;
use crate::model::QueueId;

#[derive(Serialize)]
struct QueueName {
    name: Name,
    vhost: Name,
}

#[derive(Serialize)]
pub(super) struct ConsumerView {
    consumer_tag: Name,
    queue: QueueName,
    channel_details: Value,
    ack_required: bool,
    exclusive: bool,
    prefetch_count: u16,
    active: bool,
    activity_status: &'static str,
    arguments: Fields,
}

pub(super) async fn of_queues(call: &Call, chosen: impl Fn(&QueueEntry) -> bool) -> Vec<ConsumerView> {
    let (connections, mut consumers) = (figures::of_connections(&call.broker).await, Vec::new());
    for connection in &connections {
        let catalog = call.broker.catalog();
        for channel in &connection.channels {
            consumers.extend(channel.consumers.iter().filter_map(|consumer| {
                let queue = catalog.queue(consumer.queue).filter(|queue| !queue.spec.is_hidden() && chosen(queue))?;
                let name = QueueName { name: Name::from(&queue.spec.name), vhost: Name::from(&queue.spec.vhost) };
                Some((connection, channel, consumer, name))
            }));
        }
    }
    let ids: Vec<QueueId> = consumers.iter().map(|(_, _, consumer, _)| consumer.queue).collect();
    let reports = figures::of_queues(&call.broker, &ids).await;
    let views = consumers.into_iter().zip(reports).map(|((connection, channel, consumer, queue), report)| {
        let (active, activity_status) = match report.and_then(|report| report.sole_consumer) {
            Some(sole) if sole != (channel.id, consumer.id) => (false, "waiting"),
            Some(_) if !consumer.exclusive => (true, "single_active"),
            _ => (true, "up"),
        };
        let peer = &connection.peer;
        ConsumerView {
            consumer_tag: Name::from(&consumer.tag),
            queue,
            channel_details: json!({
                "name": channels::name_of(peer, channel), "number": channel.id.number, "connection_name": peer.name(),
                "peer_host": peer.address.ip(), "peer_port": peer.address.port(),
                "user": connection.user, "node": call.api.node,
            }),
            ack_required: !consumer.no_ack,
            exclusive: consumer.exclusive,
            prefetch_count: consumer.prefetch,
            active,
            activity_status,
            arguments: Fields(consumer.arguments.clone()),
        }
    });
    views.collect()
}

pub(super) async fn list(call: Call) -> Answer {
    let scope = call.read(|catalog| call.scope(catalog))?;
    let views = of_queues(&call, |queue| scope.contains(&queue.vhost)).await;
    call.listing.all(views, |view| (&view.queue.vhost, &view.queue.name))
}
