//! Declaring and deleting queues. Here a queue is only its name, its arguments and its bindings: its
//! shard has the messages, and hears of each change by an [`Effect`].

use std::sync::Arc;

use super::equivalence::check_attribute;
use super::{Applied, Bindings, Catalog, Definition, Effect, ExchangeSpec, Resource, VhostId, arguments};
use crate::amqp::{Exception, ReplyCode, TableBuf};
use crate::model::{ConnectionId, QueueId, QueueType, ShardId, StoreId};

/// The name that clients consume for direct reply-to. Replies go to a queue named after it.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// A [`StoreId`] is the run that made the queue, above a count of the queues of that run.
const RUN_SHIFT: u32 = 40;

#[derive(Debug)]
pub struct QueueSpec {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    /// The broker chose the name, so it may start with `amq.`.
    pub server_named: bool,
    /// Never set together with `owner`.
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<ConnectionId>,
    pub arguments: TableBuf,
    /// Set when the queue is restored from disk.
    pub store_id: Option<StoreId>,
}

impl QueueSpec {
    pub fn resource(&self) -> Resource<'_> {
        Resource::queue(&self.vhost, &self.name)
    }

    /// The queue in which a delayed exchange's messages wait. It has the exchange's name, but can't be found by it.
    pub(super) fn for_delays(exchange: &ExchangeSpec, store_id: Option<StoreId>) -> Self {
        Self {
            vhost: exchange.vhost.clone(),
            name: exchange.name.clone(),
            server_named: false,
            durable: exchange.durable,
            auto_delete: false,
            owner: None,
            arguments: arguments::of_kind(QueueType::Delay),
            store_id,
        }
    }

    /// Whether it is the broker's own, and so hidden from operators, their policies and their limits.
    pub fn is_hidden(&self) -> bool {
        self.name.starts_with(REPLY_TO) || self.kind() == QueueType::Delay
    }

    pub fn kind(&self) -> QueueType {
        arguments::kind(self)
    }

    pub fn check_access(&self, connection: ConnectionId) -> Result<(), Exception> {
        if self.owner.is_none_or(|owner| owner == connection) { Ok(()) } else { Err(self.locked()) }
    }

    fn locked(&self) -> Exception {
        ReplyCode::ResourceLocked.because(format!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on another connection \
             or the exclusive property value does not match that of the original declaration.",
            self.resource()
        ))
    }
}

pub struct QueueEntry {
    pub id: QueueId,
    pub store_id: StoreId,
    pub vhost: VhostId,
    pub spec: Arc<QueueSpec>,
    pub is_paused: bool,
    pub(super) incoming: Bindings,
}

impl Catalog {
    #[inline]
    pub fn find_queue(&self, vhost: VhostId, name: &[u8]) -> Option<QueueId> {
        self.vhosts[vhost.0].queues.get(name).copied()
    }

    pub fn queue_named(&self, vhost: VhostId, name: &str) -> Option<&QueueEntry> {
        self.queue(self.find_queue(vhost, name.as_bytes())?)
    }

    pub fn require_queue(&self, vhost: VhostId, name: &str) -> Result<&QueueEntry, Exception> {
        self.queue_named(vhost, name).ok_or_else(|| Resource::queue(self.vhost_name(vhost), name).not_found())
    }

    pub fn queue(&self, id: QueueId) -> Option<&QueueEntry> {
        self.queues.get(id.slot as usize).filter(|entry| entry.id == id)
    }

    /// Those that clients have declared.
    pub fn queues(&self) -> impl Iterator<Item = &QueueEntry> {
        self.all_queues().filter(|queue| !queue.spec.is_hidden())
    }

    pub fn all_queues(&self) -> impl Iterator<Item = &QueueEntry> {
        self.queues.iter().map(|(_, entry)| entry)
    }

    pub fn has_exclusive_queues(&self, connection: ConnectionId) -> bool {
        self.exclusive_queues.contains_key(&connection)
    }

    pub(super) fn declare_queue(
        &mut self,
        spec: &Arc<QueueSpec>,
        effects: &mut Vec<Effect>,
    ) -> Result<Applied, Exception> {
        let (vhost, resource) = (self.vhost(&spec.vhost)?, spec.resource());
        if spec.server_named {
            arguments::check_server_named(spec)?;
        } else {
            resource.check_prefix()?;
        }
        if let Some(QueueEntry { spec: current, .. }) = self.queue_named(vhost, &spec.name) {
            if spec.owner != current.owner {
                return Err(current.locked());
            }
            check_attribute(resource, "durable", spec.durable, current.durable)?;
            check_attribute(resource, "auto_delete", spec.auto_delete, current.auto_delete)?;
            arguments::check_equivalent(spec, current)?;
            return Ok(Applied { changed: false, durable: spec.durable });
        }
        arguments::check(spec)?;
        let counted = usize::from(!spec.is_hidden());
        if spec.store_id.is_none() && counted > 0 {
            self.check_queue_quota(vhost, &spec.name)?;
        }
        self.declared_queues += counted;
        self.vhosts[vhost.0].declared_queues += counted;
        let QueueEntry { id, store_id, .. } = *self.add_queue(vhost, spec, effects);
        self.vhosts[vhost.0].queues.insert(spec.name.clone().into(), id);
        if let Some(owner) = spec.owner {
            self.exclusive_queues.entry(owner).or_default().insert(id);
        }
        effects.extend(spec.durable.then(|| Effect::Store(Definition::of_queue(spec, store_id))));
        Ok(Applied { changed: true, durable: spec.durable })
    }

    pub(super) fn add_queue(
        &mut self,
        vhost: VhostId,
        spec: &Arc<QueueSpec>,
        effects: &mut Vec<Effect>,
    ) -> &QueueEntry {
        self.queues_created += 1;
        self.footprint_bytes += self.queue_bytes(spec);
        let shard = ShardId::owner_of(&spec.vhost, &spec.name, self.shards);
        let id = QueueId { shard, slot: self.queues.vacant_key() as u32, generation: self.queues_created as u32 };
        let store_id = spec.store_id.unwrap_or(StoreId(u64::from(self.run) << RUN_SHIFT | self.queues_created));
        effects.push(Effect::QueueCreated(id));
        let entry = QueueEntry { id, store_id, vhost, spec: spec.clone(), is_paused: false, incoming: Bindings::new() };
        self.queues.vacant_entry().insert(entry)
    }

    pub(super) fn remove_queue(&mut self, id: QueueId, effects: &mut Vec<Effect>) -> QueueEntry {
        let entry = self.queues.remove(id.slot as usize);
        self.footprint_bytes -= self.queue_bytes(&entry.spec);
        effects.push(Effect::QueueDeleted(id));
        entry
    }

    pub(super) fn delete_queue(&mut self, id: QueueId, effects: &mut Vec<Effect>) -> Applied {
        let Some(bindings) = self.queue(id).map(|entry| entry.incoming.clone()) else { return Applied::ALREADY_GONE };
        let unused = bindings.iter().filter_map(|binding| self.remove_binding(binding, effects)).collect();
        self.remove_exchanges(unused, effects);

        let QueueEntry { spec, vhost, store_id, is_paused, .. } = self.remove_queue(id, effects);
        self.vhosts[vhost.0].queues.remove(spec.name.as_bytes());
        let counted = usize::from(!spec.is_hidden());
        self.declared_queues -= counted;
        self.vhosts[vhost.0].declared_queues -= counted;
        if let Some(owner) = spec.owner
            && let Some(owned) = self.exclusive_queues.get_mut(&owner)
            && owned.remove(&id)
            && owned.is_empty()
        {
            self.exclusive_queues.remove(&owner);
        }
        effects.extend((spec.durable && is_paused).then(|| Effect::Unstore(Definition::of_pause(&spec))));
        effects.extend(spec.durable.then(|| Effect::Unstore(Definition::of_queue(&spec, store_id))));
        Applied::CHANGED
    }

    pub(super) fn pause_queue(
        &mut self,
        vhost: &str,
        name: &str,
        paused: bool,
        effects: &mut Vec<Effect>,
    ) -> Result<Applied, Exception> {
        let id = self.require_queue(self.vhost(vhost)?, name)?.id;
        let QueueEntry { spec, is_paused, .. } = &mut self.queues[id.slot as usize];
        *is_paused = paused;
        effects.push(Effect::QueueChanged(id));
        let pause = spec.durable.then(|| Definition::of_pause(spec));
        effects.extend(pause.map(if paused { Effect::Store } else { Effect::Unstore }));
        Ok(Applied::CHANGED)
    }

    pub(super) fn delete_exclusive_queues(&mut self, owner: ConnectionId, effects: &mut Vec<Effect>) -> Applied {
        let owned = self.exclusive_queues.remove(&owner).unwrap_or_default();
        for &id in &owned {
            self.delete_queue(id, effects);
        }
        Applied { changed: !owned.is_empty(), durable: false }
    }
}
