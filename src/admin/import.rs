//! Importing definitions, all or nothing: they are tried on a scratch catalog, and then proposed as
//! one change. What can't have an effect here is left out, and named.

use std::path::Path;
use std::sync::Arc;

use ahash::HashSet;
use serde_json::{Map, Value};

use super::bindings::{BindingDefinition, Kind};
use super::definitions::{Definitions, LIMITS_COMPONENT, OPERATOR_POLICY_COMPONENT, Parameter};
use super::exchanges::ExchangeDefinition;
use super::failure::{Answer, Failure};
use super::json::{self, Name};
use super::policies::PolicyDefinition;
use super::queues::QueueDefinition;
use super::vhosts::{MAX_QUEUES, NO_LIMIT, VhostDefinition, set_limit};
use crate::amqp::{Exception, TableBuf};
use crate::catalog::{
    BindingSpec, Catalog, Change, DEFAULT_VHOST, DestinationName, ExchangeSpec, GUEST, Policy, QUEUE_TYPE, QueueSpec,
    Quotas, VhostSpec, is_standard_exchange,
};
use crate::routing::ExchangeKind;
use crate::runtime::{Handle, StartError};

/// RabbitMQ puts these into every export, for its own use.
const BOOKKEEPING: [&str; 3] = ["internal_cluster_id", "cluster_tags", "imported_definition_hash_value"];

/// An export says with these where it comes from.
#[rustfmt::skip]
const ORIGIN_KEYS: [&str; 11] = [
    "rabbit_version", "rabbitmq_version", "product_name", "product_version", "rabbitmq_definition_format",
    "original_cluster_name", "original_vhost_name", "explanation", "description", "metadata", "limits",
];

pub async fn import_file(broker: &Handle, path: &Path) -> Result<(), StartError> {
    let failed = |cause: String| {
        StartError::new(
            format!("cannot import {}: {cause}", path.display()),
            "Nothing was imported. Check --definitions",
        )
    };
    let text = std::fs::read(path).map_err(|error| failed(error.to_string()))?;
    if text.is_empty() {
        return Err(failed("the file is empty".to_owned()));
    }
    let definitions: Definitions = json::parse(&text).map_err(|error| failed(error.to_string()))?;
    // As in RabbitMQ, a broker that gets its users from a file has no guest unless the file has.
    let has_others_only = !definitions.users.is_empty() && definitions.users.iter().all(|user| &*user.name != GUEST);
    let is_untouched = broker.catalog().user(GUEST).is_some_and(|guest| guest.password.matches(GUEST.as_bytes()));
    let last = (has_others_only && is_untouched).then(|| Change::DeleteUser(GUEST.into()));
    import(broker, definitions, last, false).await.map(drop).map_err(|failure| failed(failure.reason))
}

/// Returns a note on each thing that has no effect. `last` is made with the rest, and after it.
pub(super) async fn import(
    broker: &Handle,
    mut all: Definitions,
    last: Option<Change>,
    dry_run: bool,
) -> Answer<Vec<String>> {
    let mut plan = Plan::new(&broker.catalog());
    // Once guest is gone, no file brings back a password that everyone knows.
    if broker.catalog().user(GUEST).is_none() && all.users.iter().any(|user| &*user.name == GUEST) {
        all.users.retain(|user| &*user.name != GUEST);
        all.permissions.retain(|permission| &*permission.user != GUEST);
        plan.notes.push("user 'guest' and its permissions: guest has been deleted here".to_owned());
    }
    for user in std::mem::take(&mut all.users) {
        let name = named(&user.name, "user")?;
        plan.notes.extend(user.limits.keys().map(|limit| format!("limit '{limit}' of user '{name}'")));
        let in_user = |failure: Failure| Failure::bad_request(format!("user '{name}': {}", failure.reason));
        plan.add(Change::PutUser(user.into_user(broker).await.map_err(in_user)?))?;
    }
    plan.add_all(all)?;
    if dry_run {
        return Ok(plan.notes);
    }
    broker.propose(Change::All(plan.changes.into_iter().chain(last).collect())).await?;
    plan.notes.iter().for_each(|note| tracing::warn!(what = note, "a definition has no effect"));
    tracing::info!(without_effect = plan.notes.len(), "imported definitions");
    Ok(plan.notes)
}

fn named(name: &Name, kind: &str) -> Answer<Arc<str>> {
    // AMQP drops line breaks from names, so such a name would stand for another one there.
    if name.is_empty() || name.contains(['\r', '\n']) {
        return Err(Failure::bad_request(format!("a {kind} has no name, or a line break in it")));
    }
    Ok(name.0.clone())
}

fn invalid(refusal: Exception) -> Failure {
    Failure::bad_request(Failure::from(refusal).reason)
}

struct Plan {
    scratch: Catalog,
    changes: Vec<Change>,
    notes: Vec<String>,
    /// By virtual host and name. Their bindings are left out too.
    left_out: HashSet<(Kind, Name, Name)>,
}

impl Plan {
    fn new(current: &Catalog) -> Self {
        let vhosts = || current.vhosts().map(|vhost| current.vhost_spec(vhost));
        let unlimited = |spec: &Arc<VhostSpec>| VhostSpec { quotas: Quotas::default(), ..VhostSpec::clone(spec) };
        // A new catalog has `/` and guest, which this one may have lost.
        // Limits come last, because a virtual host may hold more than they allow now.
        let existing = [Change::DeleteVhost(DEFAULT_VHOST.into()), Change::DeleteUser(GUEST.into())]
            .into_iter()
            .chain(vhosts().map(|spec| Change::PutVhost(unlimited(spec).into())))
            .chain(current.users().cloned().map(Change::PutUser))
            .chain(current.exchanges().map(|exchange| Change::DeclareExchange(exchange.spec.clone())))
            .chain(current.queues().map(|queue| Change::DeclareQueue(queue.spec.clone())))
            .chain(vhosts().cloned().map(Change::PutVhost));
        let scratch = Catalog::new(current.shards(), 0, current.quotas(), &[Change::All(existing.collect())]);
        Self { scratch, changes: Vec::new(), notes: Vec::new(), left_out: HashSet::default() }
    }

    fn add(&mut self, change: Change) -> Answer<()> {
        self.scratch.apply(&change, &mut Vec::new()).map_err(invalid)?;
        self.changes.push(change);
        Ok(())
    }

    /// A queue or an exchange that exists stays as it is.
    fn declare(&mut self, change: Change, exists: bool) -> Answer<()> {
        match self.add(change) {
            Err(difference) if exists => self.notes.push(format!("left as it is: {}", difference.reason)),
            outcome => outcome?,
        }
        Ok(())
    }

    fn leave_out(&mut self, kind: Kind, vhost: &Name, name: &Name, why: &str) -> Answer<()> {
        let noun = if kind == Kind::Queue { "queue" } else { "exchange" };
        self.notes.push(format!("{noun} '{}' in vhost '{}': {why}", name.0, vhost.0));
        self.left_out.insert((kind, vhost.clone(), name.clone()));
        Ok(())
    }

    fn vhost(&self, name: &str) -> Answer<VhostSpec> {
        Ok(VhostSpec::clone(self.scratch.vhost_spec(self.scratch.vhost(name).map_err(invalid)?)))
    }

    fn add_all(&mut self, all: Definitions) -> Answer<()> {
        all.vhosts.iter().try_for_each(|vhost| self.add_vhost(vhost))?;
        all.permissions.into_iter().try_for_each(|permission| self.add(Change::PutPermission(permission.into())))?;
        all.policies.into_iter().try_for_each(|policy| self.add_policy(policy.into_policy(false)))?;
        all.exchanges.into_iter().try_for_each(|exchange| self.add_exchange(exchange))?;
        // A limit on queues that the file replaces must not keep the file's queues out.
        let parameters = all.parameters.iter().filter(|parameter| parameter.component == LIMITS_COMPONENT);
        let limited = (parameters.filter(|one| one.value.get(MAX_QUEUES).is_some()).map(|one| &one.vhost))
            .chain(all.vhosts.iter().filter(|one| one.limits.contains_key(MAX_QUEUES)).map(|one| &one.name));
        for vhost in limited {
            self.add_limits(vhost, &Map::from_iter([(MAX_QUEUES.to_owned(), NO_LIMIT.into())]))?;
        }
        all.queues.into_iter().try_for_each(|queue| self.add_queue(queue))?;
        all.bindings.into_iter().try_for_each(|binding| self.add_binding(binding))?;
        all.vhosts.iter().try_for_each(|vhost| self.add_limits(&vhost.name, &vhost.limits))?;
        all.parameters.into_iter().try_for_each(|parameter| self.add_parameter(parameter))?;
        let unknown = all.others.keys().filter(|key| !ORIGIN_KEYS.contains(&key.as_str()));
        self.notes.extend(unknown.map(|key| format!("section '{key}'")));
        let global = all.global_parameters.iter().filter(|parameter| !BOOKKEEPING.contains(&&*parameter.name));
        self.notes.extend(global.map(|parameter| format!("global parameter '{}'", parameter.name.0)));
        self.notes.extend(all.topic_permissions.iter().map(|permission| {
            let [user, exchange, vhost] =
                ["user", "exchange", "vhost"].map(|key| permission[key].as_str().unwrap_or(""));
            format!("topic permission of user '{user}' on exchange '{exchange}' in vhost '{vhost}'")
        }));
        Ok(())
    }

    fn add_vhost(&mut self, definition: &VhostDefinition) -> Answer<()> {
        let name = named(&definition.name, "virtual host")?;
        let mut spec = self.vhost(&name).unwrap_or_else(|_| VhostSpec { name, ..VhostSpec::default() });
        let unknown_type = definition.update(&mut spec);
        self.notes.extend(unknown_type.map(|kind| format!("default queue type '{kind}' of vhost '{}'", spec.name)));
        self.add(Change::PutVhost(spec.into()))
    }

    fn add_limits(&mut self, vhost: &str, limits: &Map<String, Value>) -> Answer<()> {
        let mut spec = self.vhost(vhost)?;
        for (name, value) in limits {
            set_limit(&mut spec.quotas, name, value)?;
        }
        self.add(Change::PutVhost(spec.into()))
    }

    fn add_parameter(&mut self, Parameter { vhost, component, name, value }: Parameter) -> Answer<()> {
        match component.as_str() {
            LIMITS_COMPONENT => self.add_limits(&vhost, &json::object(value).map_err(Failure::bad_request)?),
            OPERATOR_POLICY_COMPONENT => {
                let mut policy: PolicyDefinition = serde_json::from_value(value).map_err(Failure::bad_request)?;
                (policy.vhost, policy.name) = (vhost, name);
                self.add_policy(policy.into_policy(true))
            }
            // Never its value, which for a shovel or a federation holds passwords.
            _ => {
                self.notes.push(format!("{component} parameter '{}' in vhost '{}'", name.0, vhost.0));
                Ok(())
            }
        }
    }

    fn add_policy(&mut self, mut policy: Policy) -> Answer<()> {
        named(&Name::from(&policy.name), "policy")?;
        let mut kept = TableBuf::default();
        for (key, value) in policy.definition.as_table().iter() {
            let key = String::from_utf8_lossy(key);
            let acts = policy.acts_on(&key);
            if !acts {
                self.notes.push(format!("key '{key}' of policy '{}' in vhost '{}'", policy.name, policy.vhost));
            }
            if acts || (!policy.is_operator && Policy::knows(&key)) {
                kept.push(&*key, value);
            }
        }
        if kept.as_table().is_empty() {
            if policy.is_operator {
                return Ok(());
            }
            // It still has to keep policies of lower priority away, and RabbitMQ takes no empty one back.
            kept.push("queue-leader-locator", "client-local");
        }
        policy.definition = kept;
        self.add(Change::PutPolicy(policy.into()))
    }

    fn add_exchange(&mut self, definition: ExchangeDefinition) -> Answer<()> {
        let ExchangeDefinition { ref name, ref vhost, durable, auto_delete, internal, .. } = definition;
        let home = self.scratch.vhost(vhost).map_err(invalid)?;
        let exists = self.scratch.find_exchange(home, name.as_bytes()).is_some();
        let kind = match ExchangeKind::parse(definition.type_name()) {
            _ if is_standard_exchange(name) && exists => return Ok(()),
            _ if is_standard_exchange(name) => {
                return self.leave_out(Kind::Exchange, vhost, name, "the name is reserved");
            }
            None => {
                return self.leave_out(Kind::Exchange, vhost, name, &format!("no type '{}'", definition.type_name()));
            }
            Some(kind) => kind,
        };
        let (vhost, name, arguments) =
            (definition.vhost.0, named(&definition.name, "exchange")?, definition.arguments.0);
        let spec = ExchangeSpec { vhost, name, kind, durable, auto_delete, internal, arguments };
        self.declare(Change::DeclareExchange(spec.into()), exists)
    }

    fn add_queue(&mut self, definition: QueueDefinition) -> Answer<()> {
        let QueueDefinition { name, vhost, durable, auto_delete, arguments: json::Fields(mut arguments) } = definition;
        let home = self.scratch.vhost(&vhost).map_err(invalid)?;
        let exists = self.scratch.queue_named(home, &name).is_some();
        let server_named = name.starts_with("amq.gen-");
        let becomes_quorum =
            self.scratch.vhost_spec(home).quorum_by_default && durable && !auto_delete && !server_named;
        match arguments.as_table().get(QUEUE_TYPE) {
            _ if name.starts_with("amq.") && !server_named => {
                return self.leave_out(Kind::Queue, &vhost, &name, "the name is reserved");
            }
            None if becomes_quorum => arguments.push(QUEUE_TYPE, "quorum"),
            _ => {}
        }
        let (vhost, name) = (vhost.0, named(&name, "queue")?);
        let spec =
            QueueSpec { vhost, name, server_named, durable, auto_delete, owner: None, arguments, store_id: None };
        self.declare(Change::DeclareQueue(spec.into()), exists)
    }

    fn add_binding(&mut self, definition: BindingDefinition) -> Answer<()> {
        let BindingDefinition { source, vhost, destination, destination_type, routing_key, arguments } = definition;
        let is_left_out = |kind, name: &Name| self.left_out.contains(&(kind, vhost.clone(), name.clone()));
        if is_left_out(Kind::Exchange, &source) || is_left_out(destination_type, &destination) {
            self.notes.push(format!("binding from '{}' to '{}' in vhost '{}'", source.0, destination.0, vhost.0));
            return Ok(());
        }
        let destination = match destination_type {
            Kind::Queue => DestinationName::Queue(destination.to_string()),
            Kind::Exchange => DestinationName::Exchange(destination.to_string()),
        };
        let (source, key) = (source.to_string(), routing_key.to_string());
        let spec = BindingSpec { vhost: vhost.0, source, destination, key, arguments: arguments.0, by: None };
        self.add(Change::Bind(spec.into()))
    }
}
