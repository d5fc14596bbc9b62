//! Policies give arguments to the queues and exchanges whose names they match, also to live ones.
//!
//! Of the matching policies only the one with the highest priority applies, and likewise one
//! operator policy. Of numeric limits the lowest wins; otherwise an argument wins over a policy.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Applied, Catalog, Definition, Effect, ExchangeSpec, Pattern, QueueEntry, VhostId, arguments};
use crate::amqp::{Exception, ReplyCode, SHORT_STRING_MAX_BYTES, Table, TableBuf, Value};
use crate::model::{QueueSettings, QueueType};

pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

const NUMERIC_KEYS: [&str; 8] = [
    "message-ttl",
    "expires",
    "max-length",
    "max-length-bytes",
    "delivery-limit",
    "consumer-timeout",
    "delayed-retry-min",
    "delayed-retry-max",
];
const RETRY_TYPE: &str = "delayed-retry-type";
const TEXT_KEYS: [&str; 6] =
    ["overflow", "dead-letter-exchange", "dead-letter-routing-key", ALTERNATE_EXCHANGE, RETRY_TYPE, "max-age"];

/// By whether they are operator policies, and by name.
pub(super) type Policies = BTreeMap<(bool, Arc<str>), Arc<Policy>>;

/// Stored by position: new ones go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub is_operator: bool,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    /// A queue's keys are those of its arguments, less the `x-`.
    pub definition: TableBuf,
}

impl Policy {
    /// Whether a policy can have this key. The others that RabbitMQ knows would do nothing here.
    pub fn knows(key: &str) -> bool {
        NUMERIC_KEYS.contains(&key) || TEXT_KEYS.contains(&key) || arguments::is_inert(&format!("x-{key}"))
    }

    /// Whether the key would change anything, in a policy of this kind.
    pub fn acts_on(&self, key: &str) -> bool {
        NUMERIC_KEYS.contains(&key) || key == RETRY_TYPE || (!self.is_operator && TEXT_KEYS.contains(&key))
    }

    fn check(&self) -> Result<(), String> {
        for (key, value) in self.definition.as_table().iter() {
            let key = String::from_utf8_lossy(key);
            if !Self::knows(&key) || (self.is_operator && !self.acts_on(&key)) {
                return Err(format!("'{key}' is not a recognised policy setting"));
            }
            let is_fit = match value {
                Value::String(text) => !NUMERIC_KEYS.contains(&&*key) && text.len() <= SHORT_STRING_MAX_BYTES,
                _ => !TEXT_KEYS.contains(&&*key) && value.as_integer().is_some(),
            };
            let outcome = if is_fit {
                arguments::check_value(&format!("x-{key}"), value)
            } else {
                Err("wrong type, or too long".to_owned())
            };
            outcome.map_err(|complaint| format!("invalid value for '{key}': {complaint}"))?;
        }
        arguments::check_retry(as_arguments(&self.definition).as_table())
            .map_err(|(key, complaint)| format!("invalid '{}': {complaint}", key.trim_start_matches("x-")))
    }
}

impl Catalog {
    /// Ordinary ones first, each kind in the order of their names.
    pub fn policies(&self, vhost: VhostId) -> impl Iterator<Item = &Arc<Policy>> {
        self.vhosts[vhost.0].policies.values()
    }

    /// The policy and the operator policy that apply to a queue.
    pub fn policies_of(&self, queue: &QueueEntry) -> [Option<&Arc<Policy>>; 2] {
        let kind = || match queue.spec.kind() {
            QueueType::Quorum => ApplyTo::QuorumQueues,
            QueueType::Stream => ApplyTo::Streams,
            _ => ApplyTo::ClassicQueues,
        };
        let applies = |to| !queue.spec.is_hidden() && (matches!(to, ApplyTo::All | ApplyTo::Queues) || to == kind());
        [false, true].map(|is_operator| self.best_policy(queue.vhost, &queue.spec.name, is_operator, applies))
    }

    pub fn policy_of_exchange(&self, vhost: VhostId, name: &str) -> Option<&Arc<Policy>> {
        self.best_policy(vhost, name, false, |to| matches!(to, ApplyTo::All | ApplyTo::Exchanges))
            .filter(|_| !name.is_empty())
    }

    /// What a queue's two policies say together.
    pub fn effective_definition(&self, queue: &QueueEntry) -> TableBuf {
        let [ordinary, operator] =
            self.policies_of(queue).map(|policy| policy.map(|policy| policy.definition.as_table()).unwrap_or_default());
        merged(ordinary, operator)
    }

    pub fn settings_of(&self, queue: &QueueEntry) -> QueueSettings {
        QueueSettings { paused: queue.is_paused, ..self.declared_settings_of(queue) }
    }

    fn declared_settings_of(&self, queue: &QueueEntry) -> QueueSettings {
        let (definition, own) = (self.effective_definition(queue), queue.spec.arguments.as_table());
        if definition.as_table().is_empty() {
            return arguments::settings(&queue.spec, own);
        }
        arguments::settings(&queue.spec, merged(own, as_arguments(&definition).as_table()).as_table())
    }

    pub(super) fn alternate_of(&self, vhost: VhostId, spec: &ExchangeSpec) -> Option<Box<[u8]>> {
        let by_policy = || self.policy_of_exchange(vhost, &spec.name)?.definition.as_table().get(ALTERNATE_EXCHANGE);
        if let Value::String(name) = spec.arguments.as_table().get(ALTERNATE_EXCHANGE).or_else(by_policy)? {
            Some(name.into())
        } else {
            None
        }
    }

    pub(super) fn put_policy(&mut self, policy: &Arc<Policy>, effects: &mut Vec<Effect>) -> Result<Applied, Exception> {
        let vhost = self.vhost(&policy.vhost)?;
        policy.check().map_err(|complaint| {
            ReplyCode::PreconditionFailed.because(format!("policy '{}': {complaint}", policy.name))
        })?;
        self.vhosts[vhost.0].policies.insert((policy.is_operator, policy.name.clone()), policy.clone());
        effects.push(Effect::Store(Definition::Policy(policy.clone())));
        Ok(self.reapply_policies(vhost, effects))
    }

    pub(super) fn delete_policy(
        &mut self,
        vhost: &str,
        name: &Arc<str>,
        is_operator: bool,
        effects: &mut Vec<Effect>,
    ) -> Result<Applied, Exception> {
        let vhost = self.vhost(vhost)?;
        let policy = self.vhosts[vhost.0].policies.remove(&(is_operator, name.clone()));
        effects.push(
            Definition::Policy(policy.ok_or_else(|| ReplyCode::NotFound.because(format!("no policy '{name}'")))?)
                .unstore(),
        );
        Ok(self.reapply_policies(vhost, effects))
    }

    fn reapply_policies(&mut self, vhost: VhostId, effects: &mut Vec<Effect>) -> Applied {
        for id in self.vhosts[vhost.0].exchanges.values().copied().collect::<Vec<_>>() {
            self.exchange_mut(id).alternate = self.alternate_of(vhost, &self.exchange(id).spec);
        }
        effects.push(Effect::PoliciesChanged);
        Applied::CHANGED
    }

    fn best_policy(
        &self,
        vhost: VhostId,
        name: &str,
        is_operator: bool,
        applies: impl Fn(ApplyTo) -> bool,
    ) -> Option<&Arc<Policy>> {
        let matching = self.policies(vhost).filter(|policy| {
            policy.is_operator == is_operator && applies(policy.apply_to) && policy.pattern.matches(name)
        });
        matching.max_by_key(|policy| policy.priority)
    }
}

fn as_arguments(definition: &TableBuf) -> TableBuf {
    definition.as_table().iter().map(|(key, value)| ([b"x-", key].concat(), value)).collect()
}

/// A value in `first` stays, unless `second` has a stricter limit. If `first` repeats a key, the
/// earliest value counts, as it does without a policy: the others were never checked.
fn merged(first: Table<'_>, second: Table<'_>) -> TableBuf {
    let mut merged = BTreeMap::new();
    for (key, value) in first.iter() {
        merged.entry(key).or_insert(value);
    }
    for (key, value) in second.iter() {
        let kept = merged.entry(key).or_insert(value);
        if limit(key, value).zip(limit(key, *kept)).is_some_and(|(new, kept)| new < kept) {
            *kept = value;
        }
    }
    merged.into_iter().collect()
}

/// The value as a number of which less is stricter.
fn limit(key: &[u8], value: Value<'_>) -> Option<u64> {
    if key.ends_with(b"max-age") {
        return arguments::age_ms(value).ok();
    }
    // A negative delivery limit is none.
    value.as_integer().map(|number| number.try_into().unwrap_or(u64::MAX))
}
