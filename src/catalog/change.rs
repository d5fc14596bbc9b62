//! The ways in which a catalog can change. A change is checked as it is applied, since others may
//! have come between, and leaves what it means for shards and disk as [`Effect`]s.

use std::sync::Arc;

use super::{BindingSpec, Catalog, Definition, ExchangeSpec, Permission, Policy, QueueSpec, User, VhostSpec};
use crate::amqp::Exception;
use crate::model::{ConnectionId, QueueId, StoreId};

#[derive(Clone, Debug)]
pub enum Change {
    DeclareExchange(Arc<ExchangeSpec>),
    /// A delayed exchange comes back from disk, with the queue that has its messages.
    RestoreDelayedExchange(Arc<ExchangeSpec>, StoreId),
    DeleteExchange {
        vhost: Arc<str>,
        name: Arc<str>,
        if_unused: bool,
    },
    DeclareQueue(Arc<QueueSpec>),
    /// The queue's shard has decided that it goes.
    DeleteQueue(QueueId),
    DeleteExclusiveQueues(ConnectionId),
    PauseQueue {
        vhost: Arc<str>,
        name: Arc<str>,
        paused: bool,
    },
    Bind(Arc<BindingSpec>),
    Unbind(Arc<BindingSpec>),
    PutVhost(Arc<VhostSpec>),
    DeleteVhost(Arc<str>),
    PutUser(Arc<User>),
    DeleteUser(Arc<str>),
    PutPermission(Arc<Permission>),
    DeletePermission {
        vhost: Arc<str>,
        user: Arc<str>,
    },
    PutPolicy(Arc<Policy>),
    DeletePolicy {
        vhost: Arc<str>,
        name: Arc<str>,
        is_operator: bool,
    },
    /// Takes effect and reaches the disk as one. Its sender has checked it against a copy of the
    /// catalog, so a part is refused only if another change has come between: that one stands.
    All(Arc<[Change]>),
    /// Is answered when all changes before it are everywhere, and on disk.
    Nothing,
}

impl Change {
    /// The queue that this change restores from disk, if it does, with its virtual host and its name.
    pub fn stored_queue(&self) -> Option<(StoreId, &Arc<str>, &Arc<str>)> {
        match self {
            Self::DeclareQueue(spec) => Some((spec.store_id?, &spec.vhost, &spec.name)),
            Self::RestoreDelayedExchange(spec, id) => Some((*id, &spec.vhost, &spec.name)),
            _ => None,
        }
    }
}

/// What a change means outside the catalog.
#[derive(Debug)]
pub enum Effect {
    QueueCreated(QueueId),
    QueueDeleted(QueueId),
    QueueChanged(QueueId),
    AccessChanged,
    PoliciesChanged,
    Store(Definition),
    Unstore(Definition),
}

#[derive(Clone, Copy, Debug)]
pub struct Applied {
    /// If not, things were as asked already, and the other shards needn't hear of it.
    pub changed: bool,
    /// Whether the answer vouches for something on disk, be it by this change or an earlier one.
    pub durable: bool,
}

impl Applied {
    pub(super) const CHANGED: Self = Self { changed: true, durable: false };
    /// For removing what isn't there: it may have been durable, with its removal not yet synced.
    pub(super) const ALREADY_GONE: Self = Self { changed: false, durable: true };
}

impl Catalog {
    /// A refused change leaves the catalog as it was.
    pub fn apply(&mut self, change: &Change, effects: &mut Vec<Effect>) -> Result<Applied, Exception> {
        let earlier = effects.len();
        let mut applied = self.make(change, effects)?;
        applied.durable |=
            effects[earlier..].iter().any(|effect| matches!(effect, Effect::Store(_) | Effect::Unstore(_)));
        self.version += u64::from(applied.changed);
        Ok(applied)
    }

    fn make(&mut self, change: &Change, effects: &mut Vec<Effect>) -> Result<Applied, Exception> {
        match change {
            Change::DeclareExchange(spec) => self.declare_exchange(spec, None, effects),
            Change::RestoreDelayedExchange(spec, id) => self.declare_exchange(spec, Some(*id), effects),
            Change::DeleteExchange { vhost, name, if_unused } => self.delete_exchange(vhost, name, *if_unused, effects),
            Change::DeclareQueue(spec) => self.declare_queue(spec, effects),
            Change::DeleteQueue(queue) => Ok(self.delete_queue(*queue, effects)),
            Change::DeleteExclusiveQueues(owner) => Ok(self.delete_exclusive_queues(*owner, effects)),
            Change::PauseQueue { vhost, name, paused } => self.pause_queue(vhost, name, *paused, effects),
            Change::Bind(spec) => self.bind(spec, effects),
            Change::Unbind(spec) => self.unbind(spec, effects),
            Change::PutVhost(spec) => Ok(self.put_vhost(spec, effects)),
            Change::DeleteVhost(name) => self.delete_vhost(name, effects),
            Change::PutUser(user) => Ok(self.put_user(user, effects)),
            Change::DeleteUser(name) => self.delete_user(name, effects),
            Change::PutPermission(permission) => self.put_permission(permission, effects),
            Change::DeletePermission { vhost, user } => Ok(self.delete_permission(vhost, user, effects)),
            Change::PutPolicy(policy) => self.put_policy(policy, effects),
            Change::DeletePolicy { vhost, name, is_operator } => self.delete_policy(vhost, name, *is_operator, effects),
            Change::All(changes) => {
                changes.iter().for_each(|change| _ = self.make(change, effects));
                Ok(Applied { changed: true, durable: true })
            }
            Change::Nothing => Ok(Applied::ALREADY_GONE),
        }
    }
}
