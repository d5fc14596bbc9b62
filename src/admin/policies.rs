//! `/api/policies` and `/api/operator-policies`, which differ in `OPERATOR`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::access::Role;
use super::call::{Call, done, found, stored};
use super::failure::{Answer, Failure};
use super::json::{Fields, Name, loose};
use crate::amqp::Value;
use crate::catalog::{ALTERNATE_EXCHANGE, ApplyTo, Catalog, Change, Pattern, Policy, Resource, Right};

#[derive(Serialize, Deserialize)]
pub(super) struct PolicyDefinition {
    #[serde(default)]
    pub vhost: Name,
    #[serde(default)]
    pub name: Name,
    pattern: Pattern,
    #[serde(rename = "apply-to")]
    apply_to: Option<ApplyTo>,
    definition: Fields,
    #[serde(default, deserialize_with = "loose")]
    priority: i64,
}

impl PolicyDefinition {
    pub fn of(policy: &Policy) -> Self {
        let Policy { vhost, name, pattern, apply_to, priority, definition, .. } = policy.clone();
        let (vhost, name, apply_to, definition) = (Name(vhost), Name(name), Some(apply_to), Fields(definition));
        Self { vhost, name, pattern, apply_to, definition, priority }
    }

    pub fn into_policy(self, is_operator: bool) -> Policy {
        let Self { vhost: Name(vhost), name: Name(name), pattern, apply_to, definition: Fields(definition), priority } =
            self;
        Policy { vhost, name, is_operator, pattern, apply_to: apply_to.unwrap_or(ApplyTo::All), priority, definition }
    }
}

fn find(call: &Call, is_operator: bool) -> Answer<Arc<Policy>> {
    let is_meant = |policy: &&Arc<Policy>| policy.is_operator == is_operator && *policy.name == call.target.name;
    call.read(|catalog| found(catalog.policies(call.vhost(catalog)?).find(is_meant).cloned()))
}

pub(super) async fn list<const OPERATOR: bool>(call: Call) -> Answer {
    let catalog = call.broker.catalog();
    let policies = call.scope(&catalog)?.into_iter().flat_map(|vhost| catalog.policies(vhost));
    let views = policies.filter(|policy| policy.is_operator == OPERATOR).map(|policy| PolicyDefinition::of(policy));
    call.listing.all(views.collect(), |policy| (&policy.vhost, &policy.name))
}

pub(super) async fn show<const OPERATOR: bool>(call: Call) -> Answer {
    call.listing.one(PolicyDefinition::of(&*find(&call, OPERATOR)?))
}

pub(super) async fn put<const OPERATOR: bool>(call: Call) -> Answer {
    let vhost = call.read(|catalog| Ok(Name::from(catalog.vhost_name(call.vhost(catalog)?))))?;
    let policy = PolicyDefinition { vhost, name: call.name()?, ..call.body()? }.into_policy(OPERATOR);
    if policy.definition.as_table().is_empty() {
        return Err(Failure::bad_request("Validation failed\n\nno policy provided\n"));
    }
    if !call.is(Role::Administrator) {
        call.read(|catalog| check_diversions(&call, catalog, &policy))?;
    }
    let existed = find(&call, OPERATOR).is_ok();
    call.change(Change::PutPolicy(policy.into())).await?;
    stored(existed)
}

/// A policy that sends messages elsewhere needs the rights that the same argument would: to write
/// there, and to read from all that it matches now.
fn check_diversions(call: &Call, catalog: &Catalog, policy: &Policy) -> Answer<()> {
    let (vhost, definition) = (call.vhost(catalog)?, policy.definition.as_table());
    let permission = found(catalog.permission(vhost, &call.user.name))?;
    let is_matched = |home, name: &str| home == vhost && policy.pattern.matches(name);
    if let Some(Value::String(target)) = definition.get("dead-letter-exchange") {
        permission.check(Right::Write, Resource::exchange(&policy.vhost, target))?;
        let mut sources = catalog.queues().filter(|queue| is_matched(queue.vhost, &queue.spec.name));
        sources.try_for_each(|queue| permission.check(Right::Read, queue.spec.resource()))?;
    }
    if let Some(Value::String(target)) = definition.get(ALTERNATE_EXCHANGE) {
        permission.check(Right::Write, Resource::exchange(&policy.vhost, target))?;
        let mut sources = catalog.exchanges().filter(|exchange| is_matched(exchange.vhost, &exchange.spec.name));
        sources.try_for_each(|exchange| permission.check(Right::Read, exchange.spec.resource()))?;
    }
    Ok(())
}

pub(super) async fn delete<const OPERATOR: bool>(call: Call) -> Answer {
    let policy = find(&call, OPERATOR)?;
    let (vhost, name) = (policy.vhost.clone(), policy.name.clone());
    call.change(Change::DeletePolicy { vhost, name, is_operator: OPERATOR }).await?;
    done()
}
