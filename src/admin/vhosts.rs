//! `/api/vhosts` and `/api/vhost-limits`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::access::Role;
use super::call::{Call, Scope, done, stored};
use super::failure::{Answer, Failure};
use super::figures::{self, Totals};
use super::json::{Name, Tags, loose, object};
use crate::catalog::{Change, Permission, Quotas, VhostId, VhostSpec};

/// As is any negative number.
pub(super) const NO_LIMIT: i64 = -1;
pub(super) const MAX_QUEUES: &str = "max-queues";
/// The one limit that RabbitMQ doesn't have.
pub(super) const MAX_CHANNELS: &str = "max-channels";

/// What is absent stays as it is.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Metadata {
    description: Option<String>,
    tags: Option<Tags>,
    default_queue_type: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct VhostDefinition {
    pub name: Name,
    /// RabbitMQ's files have these in both places.
    #[serde(flatten)]
    own: Metadata,
    metadata: Option<Metadata>,
    #[serde(deserialize_with = "object")]
    pub limits: Map<String, Value>,
}

impl VhostDefinition {
    pub fn of(spec: &VhostSpec) -> Self {
        let own = Metadata {
            description: Some(spec.description.clone()),
            tags: Some(Tags::List(spec.tags.clone())),
            default_queue_type: Some(if spec.quorum_by_default { "quorum" } else { "classic" }.to_owned()),
        };
        Self { name: Name::from(&spec.name), metadata: Some(own.clone()), own, limits: limits_of(spec.quotas) }
    }

    /// Returns a default queue type that doesn't exist here, if that is asked for.
    pub fn update(&self, spec: &mut VhostSpec) -> Option<String> {
        let mut unknown_type = None;
        for Metadata { description, tags, default_queue_type } in self.metadata.iter().chain([&self.own]).cloned() {
            description.into_iter().for_each(|description| spec.description = description);
            tags.into_iter().for_each(|tags| spec.tags = tags.into());
            match default_queue_type.as_deref() {
                None | Some("" | "undefined") => {}
                Some(known @ ("classic" | "quorum")) => spec.quorum_by_default = known == "quorum",
                Some(_) => unknown_type = default_queue_type,
            }
        }
        unknown_type
    }
}

fn slots(quotas: &mut Quotas) -> [(&'static str, &mut Option<u64>); 3] {
    let Quotas { connections, channels, queues } = quotas;
    [("max-connections", connections), (MAX_CHANNELS, channels), (MAX_QUEUES, queues)]
}

pub(super) fn limits_of(mut quotas: Quotas) -> Map<String, Value> {
    slots(&mut quotas).into_iter().filter_map(|(name, limit)| Some((name.to_owned(), (*limit)?.into()))).collect()
}

pub(super) fn set_limit(quotas: &mut Quotas, name: &str, value: &Value) -> Answer<()> {
    let value: Option<i64> = loose(value).map_err(Failure::bad_request)?;
    let value = value.ok_or_else(|| Failure::bad_request(format!("the limit '{name}' needs a number")))?;
    let slot = slots(quotas).into_iter().find(|(known, _)| *known == name);
    *slot.ok_or_else(|| Failure::bad_request(format!("'{name}' is not a limit")))?.1 = value.try_into().ok();
    Ok(())
}

#[derive(Serialize)]
struct VhostView {
    #[serde(flatten)]
    definition: VhostDefinition,
    tracing: bool,
    cluster_state: Value,
    #[serde(flatten)]
    totals: Totals,
}

async fn views(call: &Call, vhosts: &[VhostId]) -> Vec<VhostView> {
    let scope: Scope = vhosts.iter().copied().filter(|_| !call.listing.is_of_names_alone()).collect();
    let (homes, ids): (Vec<_>, Vec<_>) = call
        .broker
        .catalog()
        .all_queues()
        .filter(|queue| scope.contains(&queue.vhost))
        .map(|queue| (queue.vhost, queue.id))
        .unzip();
    let mut totals: ahash::HashMap<VhostId, Totals> = Default::default();
    for (home, report) in homes.into_iter().zip(figures::of_queues(&call.broker, &ids).await) {
        report.inspect(|report| totals.entry(home).or_default().add(report));
    }
    let catalog = call.broker.catalog();
    let view = |vhost: &VhostId| VhostView {
        definition: VhostDefinition::of(catalog.vhost_spec(*vhost)),
        tracing: false,
        cluster_state: json!({ &*call.api.node: "running" }),
        totals: totals.remove(vhost).unwrap_or_default(),
    };
    vhosts.iter().map(view).collect()
}

pub(super) async fn list(call: Call) -> Answer {
    let (ids, page) = call.read(|catalog| {
        let shown = catalog.vhosts().filter(|&vhost| call.is(Role::Monitoring) || call.may_see(catalog, vhost));
        let mut vhosts: Vec<_> = shown.map(|vhost| (vhost, catalog.vhost_name(vhost))).collect();
        let page = call.listing.narrow(&mut vhosts, |(_, name)| (name, name))?;
        Ok((vhosts.iter().map(|(vhost, _)| *vhost).collect::<Vec<_>>(), page))
    })?;
    call.listing.finish(views(&call, &ids).await, page)
}

pub(super) async fn show(call: Call) -> Answer {
    let vhost = call.read(|catalog| call.vhost(catalog))?;
    call.listing.one(views(&call, &[vhost]).await.pop())
}

fn current(call: &Call) -> Answer<VhostSpec> {
    call.read(|catalog| Ok(VhostSpec::clone(catalog.vhost_spec(call.vhost(catalog)?))))
}

pub(super) async fn put(call: Call) -> Answer {
    let _turn = call.api.vhost_edits.lock().await;
    let (name, current) = (Name::checked(&call.target.vhost)?.0, current(&call).ok());
    let existed = current.is_some();
    let mut spec = current.unwrap_or_else(|| VhostSpec { name: name.clone(), ..VhostSpec::default() });
    let definition: VhostDefinition = call.body()?;
    definition.limits.iter().try_for_each(|(name, value)| set_limit(&mut spec.quotas, name, value))?;
    if let Some(unknown) = definition.update(&mut spec) {
        return Err(Failure::bad_request(format!("unsupported queue type '{unknown}'")));
    }
    // As in RabbitMQ, whoever makes a virtual host may use it.
    let grant = (!existed).then(|| Change::PutPermission(Permission::everything(call.user.name.clone(), name).into()));
    call.change(Change::All([Change::PutVhost(spec.into())].into_iter().chain(grant).collect())).await?;
    stored(existed)
}

pub(super) async fn delete(call: Call) -> Answer {
    let _turn = call.api.vhost_edits.lock().await;
    call.change(Change::DeleteVhost(current(&call)?.name)).await?;
    done()
}

pub(super) async fn list_limits(call: Call) -> Answer {
    let catalog = call.broker.catalog();
    let specs = call.scope(&catalog)?.into_iter().map(|vhost| catalog.vhost_spec(vhost));
    let limited: BTreeMap<_, _> = specs
        .filter(|spec| spec.quotas != Quotas::default())
        .map(|spec| (&spec.name, limits_of(spec.quotas)))
        .collect();
    call.listing.finish(limited.iter().map(|(vhost, value)| json!({ "vhost": vhost, "value": value })).collect(), None)
}

pub(super) async fn put_limit(call: Call) -> Answer {
    #[derive(Deserialize)]
    struct Limit {
        value: Value,
    }
    change_limit(&call, &call.body::<Limit>()?.value).await
}

pub(super) async fn delete_limit(call: Call) -> Answer {
    change_limit(&call, &NO_LIMIT.into()).await
}

async fn change_limit(call: &Call, value: &Value) -> Answer {
    let _turn = call.api.vhost_edits.lock().await;
    let mut spec = current(call)?;
    set_limit(&mut spec.quotas, &call.target.name, value)?;
    call.change(Change::PutVhost(Arc::new(spec))).await?;
    done()
}
