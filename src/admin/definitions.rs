//! `/api/definitions`: RabbitMQ's file format, and exporting to it.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bindings::BindingDefinition;
use super::call::{Call, done, reply};
use super::exchanges::ExchangeDefinition;
use super::failure::Answer;
use super::json::Name;
use super::node::{PRODUCT_NAME, PRODUCT_VERSION, RABBITMQ_VERSION};
use super::policies::PolicyDefinition;
use super::queues::QueueDefinition;
use super::users::UserDefinition;
use super::vhosts::{MAX_CHANNELS, VhostDefinition, limits_of};
use crate::catalog::{Catalog, Permission, VhostId, is_standard_exchange};

pub(super) const LIMITS_COMPONENT: &str = "vhost-limits";
pub(super) const OPERATOR_POLICY_COMPONENT: &str = "operator_policy";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Parameter {
    pub vhost: Name,
    pub component: String,
    pub name: Name,
    pub value: Value,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Definitions {
    /// Sections that have no effect.
    #[serde(flatten, skip_serializing)]
    pub others: BTreeMap<String, IgnoredAny>,
    pub users: Vec<UserDefinition>,
    pub vhosts: Vec<VhostDefinition>,
    pub permissions: Vec<Permission>,
    pub topic_permissions: Vec<Value>,
    pub parameters: Vec<Parameter>,
    pub global_parameters: Vec<Parameter>,
    pub policies: Vec<PolicyDefinition>,
    pub queues: Vec<QueueDefinition>,
    pub exchanges: Vec<ExchangeDefinition>,
    pub bindings: Vec<BindingDefinition>,
}

impl Definitions {
    /// What is in the chosen virtual hosts, but for exclusive queues and what every host has.
    fn of_contents(catalog: &Catalog, is_chosen: impl Fn(VhostId) -> bool) -> Self {
        let mut all = Self::default();
        for vhost in catalog.vhosts().filter(|&vhost| is_chosen(vhost)) {
            let spec = catalog.vhost_spec(vhost);
            let parameter = |component: &str, name, value| Parameter {
                vhost: Name::from(&spec.name),
                component: component.to_owned(),
                name,
                value,
            };
            let mut limits = limits_of(spec.quotas);
            // RabbitMQ would refuse it here. The virtual host's own entry has it.
            limits.remove(MAX_CHANNELS);
            if !limits.is_empty() {
                all.parameters.push(parameter(LIMITS_COMPONENT, Name::from(&"limits"), limits.into()));
            }
            for policy in catalog.policies(vhost) {
                let definition = PolicyDefinition::of(policy);
                if policy.is_operator {
                    let mut value = json!(definition);
                    value
                        .as_object_mut()
                        .into_iter()
                        .for_each(|all| all.retain(|key, _| key != "vhost" && key != "name"));
                    all.parameters.push(parameter(OPERATOR_POLICY_COMPONENT, definition.name, value));
                } else {
                    all.policies.push(definition);
                }
            }
        }
        for queue in catalog.queues().filter(|queue| is_chosen(queue.vhost) && queue.spec.owner.is_none()) {
            all.queues.push(QueueDefinition::of(&queue.spec));
            all.bindings.extend(catalog.bindings_to_queue(queue).map(BindingDefinition::of));
        }
        for exchange in catalog.exchanges().filter(|exchange| is_chosen(exchange.vhost)) {
            if !is_standard_exchange(&exchange.spec.name) {
                all.exchanges.push(ExchangeDefinition::of(&exchange.spec));
            }
            all.bindings.extend(catalog.bindings_to_exchange(exchange).map(BindingDefinition::of));
        }
        // So that two exports can be compared.
        all.queues.sort_by_key(|queue| (queue.vhost.0.clone(), queue.name.0.clone()));
        all.exchanges.sort_by_key(|exchange| (exchange.vhost.0.clone(), exchange.name.0.clone()));
        all.bindings.sort_by_key(|one| [&one.vhost, &one.source, &one.destination].map(|name| name.0.clone()));
        all
    }

    /// Keeps only what a virtual host holds, and moves that to `vhost`.
    fn confined_to(self, vhost: &Name) -> Self {
        let global = [
            ("users", self.users.len()),
            ("vhosts", self.vhosts.len()),
            ("permissions", self.permissions.len()),
            ("topic_permissions", self.topic_permissions.len()),
        ];
        let dropped = global.into_iter().filter(|(_, count)| *count > 0).map(|(key, _)| (key.to_owned(), IgnoredAny));
        let others = self.others.into_iter().chain(dropped).collect();
        let Self { mut parameters, mut policies, mut queues, mut exchanges, mut bindings, .. } = self;
        (parameters.iter_mut().map(|parameter| &mut parameter.vhost))
            .chain(policies.iter_mut().map(|policy| &mut policy.vhost))
            .chain(queues.iter_mut().map(|queue| &mut queue.vhost))
            .chain(exchanges.iter_mut().map(|exchange| &mut exchange.vhost))
            .chain(bindings.iter_mut().map(|binding| &mut binding.vhost))
            .for_each(|home| *home = vhost.clone());
        Self { others, parameters, policies, queues, exchanges, bindings, ..Self::default() }
    }
}

/// The virtual host in the path, if there is one.
fn only_vhost(call: &Call, catalog: &Catalog) -> Answer<Option<VhostId>> {
    (!call.target.vhost.is_empty()).then(|| call.vhost(catalog)).transpose()
}

pub(super) async fn export(call: Call) -> Answer {
    #[derive(Serialize)]
    struct Export {
        #[serde(flatten)]
        origin: Value,
        #[serde(flatten)]
        definitions: Definitions,
    }
    let catalog = call.broker.catalog();
    let only = only_vhost(&call, &catalog)?;
    let mut definitions = Definitions::of_contents(&catalog, |vhost| only.is_none_or(|only| only == vhost));
    if only.is_none() {
        definitions.users = catalog.users().map(|user| UserDefinition::of(user)).collect();
        definitions.vhosts = catalog.vhosts().map(|vhost| VhostDefinition::of(catalog.vhost_spec(vhost))).collect();
        definitions.permissions = catalog.permissions().map(|permission| Permission::clone(permission)).collect();
    }
    let origin = json!({
        "rabbit_version": RABBITMQ_VERSION, "rabbitmq_version": RABBITMQ_VERSION,
        "product_name": PRODUCT_NAME, "product_version": PRODUCT_VERSION,
    });
    reply(Export { origin, definitions })
}

pub(super) async fn import(call: Call) -> Answer {
    let only =
        call.read(|catalog| Ok(only_vhost(&call, catalog)?.map(|vhost| Name::from(catalog.vhost_name(vhost)))))?;
    let mut definitions: Definitions = call.body()?;
    if let Some(vhost) = only {
        definitions = definitions.confined_to(&vhost);
    }
    let _turn = call.api.vhost_edits.lock().await;
    let notes = super::import::import(&call.broker, definitions, None, call.conditions.dry_run).await?;
    if notes.is_empty() { done() } else { reply(json!({ "without_effect": notes })) }
}
