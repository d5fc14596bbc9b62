//! `/api/exchanges`.

use serde::{Deserialize, Serialize};

use super::call::{Call, done, found, stored};
use super::failure::Answer;
use super::figures;
use super::json::{Fields, Name, loose};
use crate::amqp::method::{ExchangeDeclare, ExchangeDelete};
use crate::catalog::{Catalog, Exchange, ExchangeSpec};
use crate::model::QueueId;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ExchangeDefinition {
    pub name: Name,
    pub vhost: Name,
    pub r#type: Option<Name>,
    #[serde(deserialize_with = "loose")]
    pub durable: bool,
    #[serde(deserialize_with = "loose")]
    pub auto_delete: bool,
    #[serde(deserialize_with = "loose")]
    pub internal: bool,
    pub arguments: Fields,
}

impl ExchangeDefinition {
    pub fn of(spec: &ExchangeSpec) -> Self {
        let ExchangeSpec { ref name, ref vhost, kind, durable, auto_delete, internal, ref arguments } = *spec;
        let (r#type, arguments) = (Some(Name::from(&kind.name())), Fields(arguments.clone()));
        Self { name: name.into(), vhost: vhost.into(), r#type, durable, auto_delete, internal, arguments }
    }

    pub fn type_name(&self) -> &str {
        self.r#type.as_deref().unwrap_or("direct")
    }
}

/// A path can't hold the empty name of the default exchange.
pub(super) fn named(in_path: &str) -> Answer<Name> {
    Name::checked(if in_path == "amq.default" { "" } else { in_path })
}

pub(super) fn find<'c>(call: &Call, catalog: &'c Catalog, in_path: &str) -> Answer<&'c Exchange> {
    found(catalog.find_exchange(call.vhost(catalog)?, named(in_path)?.as_bytes())).map(|id| catalog.exchange(id))
}

#[derive(Serialize)]
struct ExchangeView {
    #[serde(flatten)]
    definition: ExchangeDefinition,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    messages_delayed: Option<u64>,
    #[serde(skip)]
    delay_queue: Option<QueueId>,
}

fn view(catalog: &Catalog, Exchange { spec, vhost, delay_queue, .. }: &Exchange) -> ExchangeView {
    let policy = catalog.policy_of_exchange(*vhost, &spec.name).map(|policy| Name::from(&policy.name));
    ExchangeView { definition: ExchangeDefinition::of(spec), policy, messages_delayed: None, delay_queue: *delay_queue }
}

async fn count_delayed(call: &Call, views: &mut [ExchangeView]) {
    let queues: Vec<QueueId> = views.iter().filter_map(|view| view.delay_queue).collect();
    let reports = figures::of_queues(&call.broker, &queues).await;
    for (view, report) in views.iter_mut().filter(|view| view.delay_queue.is_some()).zip(reports) {
        view.messages_delayed = report.map(|report| report.gauges.messages);
    }
}

pub(super) async fn list(call: Call) -> Answer {
    let (mut views, page) = call.read(|catalog| {
        let scope = call.scope(catalog)?;
        let mut exchanges: Vec<_> = catalog.exchanges().filter(|exchange| scope.contains(&exchange.vhost)).collect();
        let page = call.listing.narrow(&mut exchanges, |exchange| (&exchange.spec.vhost, &exchange.spec.name))?;
        Ok((exchanges.into_iter().map(|exchange| view(catalog, exchange)).collect::<Vec<_>>(), page))
    })?;
    count_delayed(&call, &mut views).await;
    call.listing.finish(views, page)
}

pub(super) async fn show(call: Call) -> Answer {
    let mut view = call.read(|catalog| Ok(view(catalog, find(&call, catalog, &call.target.name)?)))?;
    count_delayed(&call, std::slice::from_mut(&mut view)).await;
    call.listing.one(view)
}

pub(super) async fn declare(call: Call) -> Answer {
    let exchange = &named(&call.target.name)?;
    let existed = call
        .read(|catalog| Ok(catalog.find_exchange(call.vhost(catalog)?, exchange.as_bytes()).is_some()))
        .map_err(|failure| failure.if_missing("vhost_not_found"))?;
    let definition @ ExchangeDefinition { durable, auto_delete, internal, .. } = call.body()?;
    let (kind, arguments) = (definition.type_name(), definition.arguments.0.as_table());
    let declare = ExchangeDeclare { exchange, kind, durable, auto_delete, internal, arguments, ..Default::default() };
    call.client().await?.call_and_close(declare).await?;
    stored(existed)
}

pub(super) async fn delete(call: Call) -> Answer {
    let exchange = &call.read(|catalog| Ok(find(&call, catalog, &call.target.name)?.spec.name.clone()))?;
    let delete = ExchangeDelete { exchange, if_unused: call.conditions.if_unused, ..Default::default() };
    call.client().await?.call_and_close(delete).await?;
    done()
}
