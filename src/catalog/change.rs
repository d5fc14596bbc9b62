//! The ways in which a catalog can change.

use std::sync::Arc;

use super::{BindingSpec, Catalog, Definition, ExchangeSpec, QueueSpec};
use crate::amqp::Exception;
use crate::model::{ConnectionId, QueueId, StoreId};

#[derive(Clone, Debug)]
pub enum Change {
    DeclareExchange(Arc<ExchangeSpec>),
    DeleteExchange {
        vhost: Arc<str>,
        name: Arc<str>,
        if_unused: bool,
    },
    DeclareQueue(Arc<QueueSpec>),
    /// The queue's shard has decided that it goes.
    DeleteQueue(QueueId),
    DeleteExclusiveQueues(ConnectionId),
    Bind(Arc<BindingSpec>),
    Unbind(Arc<BindingSpec>),
    /// Is answered when all changes before it are everywhere, and on disk.
    Nothing,
}

impl Change {
    /// The queue that this change restores from disk, if it does.
    pub fn stored_queue(&self) -> Option<(StoreId, &QueueSpec)> {
        if let Self::DeclareQueue(spec) = self { Some((spec.store_id?, spec)) } else { None }
    }
}

/// What a change means outside the catalog.
#[derive(Debug)]
pub enum Effect {
    QueueCreated(QueueId),
    QueueDeleted(QueueId),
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
    /// For removing what isn't there: it may have been durable, with its removal not yet synced.
    pub(super) const ALREADY_GONE: Self = Self { changed: false, durable: true };
}

impl Catalog {
    /// A refused change leaves the catalog as it was.
    pub fn apply(&mut self, change: &Change, effects: &mut Vec<Effect>) -> Result<Applied, Exception> {
        let earlier = effects.len();
        let mut applied = match change {
            Change::DeclareExchange(spec) => self.declare_exchange(spec, effects),
            Change::DeleteExchange { vhost, name, if_unused } => self.delete_exchange(vhost, name, *if_unused, effects),
            Change::DeclareQueue(spec) => self.declare_queue(spec, effects),
            Change::DeleteQueue(queue) => Ok(self.delete_queue(*queue, effects)),
            Change::DeleteExclusiveQueues(owner) => Ok(self.delete_exclusive_queues(*owner, effects)),
            Change::Bind(spec) => self.bind(spec, effects),
            Change::Unbind(spec) => self.unbind(spec, effects),
            Change::Nothing => Ok(Applied::ALREADY_GONE),
        }?;
        applied.durable |=
            effects[earlier..].iter().any(|effect| matches!(effect, Effect::Store(_) | Effect::Unstore(_)));
        self.version += u64::from(applied.changed);
        Ok(applied)
    }
}
