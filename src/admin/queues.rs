//! `/api/queues`.

use serde::{Deserialize, Serialize};

use super::call::{Call, done, found, stored};
use super::consumers::{self, ConsumerView};
use super::failure::Answer;
use super::figures::{self, Depth, MessageStats, Totals};
use super::json::{Fields, Name, loose};
use super::ranking;
use crate::amqp::method::{QueueDeclare, QueueDelete, QueuePurge};
use crate::catalog::{Catalog, QUEUE_TYPE, QueueEntry, QueueSpec};
use crate::model::{DeliveryLimit, QueueId, QueueType};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct QueueDefinition {
    pub name: Name,
    pub vhost: Name,
    #[serde(deserialize_with = "loose")]
    pub durable: bool,
    #[serde(deserialize_with = "loose")]
    pub auto_delete: bool,
    pub arguments: Fields,
}

impl QueueDefinition {
    /// Always names its type, so that it means the same whatever the default is.
    pub fn of(spec: &QueueSpec) -> Self {
        let others = spec.arguments.as_table().iter().filter(|(key, _)| *key != QUEUE_TYPE.as_bytes());
        let arguments = Fields(others.chain([(QUEUE_TYPE.as_bytes(), spec.kind().name().into())]).collect());
        let QueueSpec { ref name, ref vhost, durable, auto_delete, .. } = *spec;
        Self { name: name.into(), vhost: vhost.into(), durable, auto_delete, arguments }
    }
}

/// The queue in the path.
pub(super) fn find<'c>(call: &Call, catalog: &'c Catalog) -> Answer<&'c QueueEntry> {
    found(catalog.queue_named(call.vhost(catalog)?, &call.target.name).filter(|queue| !queue.spec.is_hidden()))
}

pub(super) fn state(queue: &QueueEntry) -> &'static str {
    if queue.is_paused { "paused" } else { "running" }
}

#[derive(Serialize)]
struct QueueView {
    #[serde(flatten)]
    definition: QueueDefinition,
    r#type: &'static str,
    exclusive: bool,
    node: Name,
    shard: usize,
    state: &'static str,
    policy: Option<Name>,
    operator_policy: Option<Name>,
    effective_policy_definition: Fields,
    #[serde(skip_serializing_if = "Option::is_none")]
    delivery_limit: Option<serde_json::Value>,
    consumers: u64,
    memory: u64,
    #[serde(flatten)]
    depth: Depth,
    message_bytes_ready: u64,
    #[serde(skip_serializing_if = "MessageStats::is_empty")]
    message_stats: MessageStats,
}

async fn views(call: &Call, ids: &[QueueId]) -> Vec<QueueView> {
    let reports = figures::of_queues(&call.broker, ids).await;
    let catalog = call.broker.catalog();
    let views = ids.iter().zip(reports).filter_map(|(&id, report)| {
        let (queue, report, mut totals) = (catalog.queue(id)?, report?, Totals::default());
        totals.add(&report);
        let [policy, operator_policy] = catalog.policies_of(queue).map(|policy| Some(Name::from(&policy?.name)));
        let settings = catalog.settings_of(queue);
        let delivery_limit = || match settings.delivery_limit {
            Some(DeliveryLimit::Always(limit) | DeliveryLimit::IfRouted(limit)) => limit.into(),
            None => "unlimited".into(),
        };
        Some(QueueView {
            definition: QueueDefinition::of(&queue.spec),
            r#type: queue.spec.kind().name(),
            exclusive: queue.spec.owner.is_some(),
            node: call.api.node.clone(),
            shard: id.shard.index(),
            state: state(queue),
            policy,
            operator_policy,
            effective_policy_definition: Fields(catalog.effective_definition(queue)),
            delivery_limit: (settings.kind == QueueType::Quorum || settings.retry.is_some()).then(delivery_limit),
            consumers: totals.consumers,
            memory: report.memory_bytes,
            depth: totals.depth,
            message_bytes_ready: report.ready_bytes,
            message_stats: totals.message_stats,
        })
    });
    views.collect()
}

pub(super) async fn list(call: Call) -> Answer {
    let key = ranking::key(&call.listing.sort).filter(|_| call.listing.is_paged());
    let (ids, page) = call.read(|catalog| {
        let scope = call.scope(catalog)?;
        let shown = catalog.queues().filter(|queue| scope.contains(&queue.vhost));
        let mut queues: Vec<_> = shown.map(|queue| (&*queue.spec.vhost, &*queue.spec.name, queue.id)).collect();
        let page = match key {
            Some(_) => call.listing.filter(&mut queues, |queue| (queue.0, queue.1))?,
            None => call.listing.narrow(&mut queues, |queue| (queue.0, queue.1))?,
        };
        Ok((queues.iter().map(|queue| queue.2).collect::<Vec<_>>(), page))
    })?;
    if let Some((page, key)) = page.zip(key) {
        let ids = ranking::page_by(&call, ids, key, page).await;
        return call.listing.answer(&views(&call, &ids).await, Some(page));
    }
    call.listing.finish(views(&call, &ids).await, page)
}

pub(super) async fn show(call: Call) -> Answer {
    #[derive(Serialize)]
    struct Detailed {
        #[serde(flatten)]
        queue: QueueView,
        consumer_details: Vec<ConsumerView>,
    }
    let id = call.read(|catalog| Ok(find(&call, catalog)?.id))?;
    let queue = found(views(&call, &[id]).await.pop())?;
    let consumer_details =
        if queue.consumers == 0 { Vec::new() } else { consumers::of_queues(&call, |queue| queue.id == id).await };
    call.listing.one(Detailed { queue, consumer_details })
}

pub(super) async fn declare(call: Call) -> Answer {
    let existed = call
        .read(|catalog| Ok(catalog.queue_named(call.vhost(catalog)?, &call.target.name).is_some()))
        .map_err(|failure| failure.if_missing("vhost_not_found"))?;
    let (QueueDefinition { durable, auto_delete, arguments, .. }, queue) = (call.body()?, &call.name()?);
    let declare = QueueDeclare { queue, durable, auto_delete, arguments: arguments.0.as_table(), ..Default::default() };
    call.client().await?.call_and_close(declare).await?;
    stored(existed)
}

pub(super) async fn delete(call: Call) -> Answer {
    call.read(|catalog| find(&call, catalog).map(drop))?;
    let (if_empty, if_unused) = (call.conditions.if_empty, call.conditions.if_unused);
    call.client()
        .await?
        .call_and_close(QueueDelete { queue: &call.name()?, if_empty, if_unused, ..Default::default() })
        .await?;
    done()
}

pub(super) async fn purge(call: Call) -> Answer {
    call.read(|catalog| find(&call, catalog).map(drop))?;
    call.client().await?.call_and_close(QueuePurge { queue: &call.name()?, ..Default::default() }).await?;
    done()
}
