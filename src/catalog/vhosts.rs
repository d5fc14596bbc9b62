//! Virtual hosts, and the limits on what they and the whole broker may hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::policies::Policies;
use super::{Applied, Catalog, Definition, Effect, ExchangeId, Names, Permission};
use crate::amqp::{Exception, ReplyCode};
use crate::model::QueueId;

pub const DEFAULT_VHOST: &str = "/";

/// Never reused, and good even after its virtual host is deleted, which then looks empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct VhostId(pub(super) usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas {
    pub connections: Option<u64>,
    pub channels: Option<u64>,
    pub queues: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VhostSpec {
    pub name: Arc<str>,
    pub description: String,
    pub tags: Vec<String>,
    /// Whether a queue that names no type becomes a quorum queue, if it can be one.
    pub quorum_by_default: bool,
    pub quotas: Quotas,
}

#[derive(Default)]
pub(super) struct Vhost {
    pub spec: Arc<VhostSpec>,
    pub exchanges: Names<ExchangeId>,
    pub queues: Names<QueueId>,
    /// Those of the queues that clients have declared, rather than got for direct replies.
    pub declared_queues: usize,
    pub permissions: BTreeMap<Arc<str>, Arc<Permission>>,
    pub policies: Policies,
}

impl Catalog {
    pub fn vhost(&self, name: &str) -> Result<VhostId, Exception> {
        self.vhost_ids
            .get(name)
            .copied()
            .ok_or_else(|| ReplyCode::NotAllowed.because(format!("vhost {name} not found")))
    }

    /// In the order of their names.
    pub fn vhosts(&self) -> impl Iterator<Item = VhostId> {
        self.vhost_ids.values().copied()
    }

    pub fn vhost_spec(&self, vhost: VhostId) -> &Arc<VhostSpec> {
        &self.vhosts[vhost.0].spec
    }

    pub fn vhost_name(&self, vhost: VhostId) -> &Arc<str> {
        &self.vhost_spec(vhost).name
    }

    /// Those of the whole broker.
    pub fn quotas(&self) -> Quotas {
        self.quotas
    }

    pub(super) fn put_vhost(&mut self, spec: &Arc<VhostSpec>, effects: &mut Vec<Effect>) -> Applied {
        if let Ok(vhost) = self.vhost(&spec.name) {
            self.vhosts[vhost.0].spec = spec.clone();
        } else {
            let vhost = VhostId(self.vhosts.len());
            self.vhosts.push(Vhost { spec: spec.clone(), ..Vhost::default() });
            self.vhost_ids.insert(spec.name.clone(), vhost);
            self.add_standard_exchanges(vhost);
        }
        effects.push(Effect::Store(Definition::Vhost(spec.clone())));
        Applied::CHANGED
    }

    pub(super) fn delete_vhost(&mut self, name: &str, effects: &mut Vec<Effect>) -> Result<Applied, Exception> {
        let id = self.vhost(name)?;
        // Sorted, because the order of freeing slots decides later ids.
        let mut queues: Vec<QueueId> = self.vhosts[id.0].queues.values().copied().collect();
        queues.sort_unstable();
        queues.into_iter().for_each(|queue| _ = self.delete_queue(queue, effects));
        let mut exchanges: Vec<ExchangeId> = self.vhosts[id.0].exchanges.values().copied().collect();
        exchanges.sort_unstable();
        self.remove_exchanges(exchanges, effects);

        self.vhost_ids.remove(name);
        let emptied = Vhost { spec: self.vhost_spec(id).clone(), ..Vhost::default() };
        let Vhost { spec, permissions, policies, .. } = std::mem::replace(&mut self.vhosts[id.0], emptied);
        let definitions =
            permissions.into_values().map(Definition::Permission).chain(policies.into_values().map(Definition::Policy));
        effects.extend(definitions.chain([Definition::Vhost(spec)]).map(Definition::unstore));
        effects.push(Effect::AccessChanged);
        Ok(Applied::CHANGED)
    }

    pub(super) fn check_queue_quota(&self, vhost: VhostId, name: &str) -> Result<(), Exception> {
        let Vhost { spec, declared_queues, .. } = &self.vhosts[vhost.0];
        let reached = |quota: Option<u64>, count: usize| quota.filter(|&quota| count as u64 >= quota);
        let detail =
            match (reached(spec.quotas.queues, *declared_queues), reached(self.quotas.queues, self.declared_queues)) {
                (Some(quota), _) => format!("queue limit in vhost \"{}\" ({quota}) is reached", spec.name),
                (_, Some(quota)) => format!("queue limit in cluster ({quota}) is reached"),
                (None, None) => return Ok(()),
            };
        Err(ReplyCode::PreconditionFailed.because(format!("cannot declare queue \"{name}\": {detail}")))
    }
}
