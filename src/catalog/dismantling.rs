//! Deleting something large a step at a time, so that no shard stands still for it.
//!
//! A step is made of changes that a client could have asked for, so the catalog is whole between
//! any two. When less than a step is left, the deletion itself takes the rest.

use std::iter::once;
use std::sync::Arc;

use super::{Catalog, Change, Exchange, QueueEntry, is_standard_exchange};
use crate::limits::REMOVALS_PER_STEP;
use crate::model::QueueId;

impl Catalog {
    /// What to apply before `change`, if that would remove too much at once.
    pub fn step_before(&self, change: &Change) -> Option<Change> {
        let whole_queue = |&id: &QueueId| {
            self.queue(id).into_iter().flat_map(|queue| self.unbind_queue(queue)).chain(once(Change::DeleteQueue(id)))
        };
        match change {
            Change::DeleteQueue(id) => full_step(self.unbind_queue(self.queue(*id)?)),
            Change::DeleteExclusiveQueues(owner) => {
                full_step(self.exclusive_queues.get(owner)?.iter().flat_map(whole_queue))
            }
            Change::DeleteExchange { vhost, name, if_unused } => {
                let exchange = self.exchange(self.find_exchange(self.vhost(vhost).ok()?, name.as_bytes())?);
                let is_refused =
                    is_standard_exchange(&exchange.spec.name) || (*if_unused && !exchange.outgoing.is_empty());
                if is_refused { None } else { full_step(self.unbind_exchange(exchange)) }
            }
            Change::DeleteVhost(name) => {
                let vhost = &self.vhosts[self.vhost(name).ok()?.0];
                let exchanges = vhost.exchanges.values().map(|&id| self.exchange(id)).flat_map(|exchange| {
                    let (vhost, name) = (exchange.spec.vhost.clone(), exchange.spec.name.clone());
                    let delete = Change::DeleteExchange { vhost, name, if_unused: false };
                    self.unbind_exchange(exchange).chain((!is_standard_exchange(&exchange.spec.name)).then_some(delete))
                });
                full_step(vhost.queues.values().flat_map(whole_queue)).or_else(|| full_step(exchanges))
            }
            _ => None,
        }
    }

    fn unbind_queue<'c>(&'c self, queue: &'c QueueEntry) -> impl Iterator<Item = Change> {
        self.bindings_to_queue(queue).map(Arc::new).map(Change::Unbind)
    }

    /// Its own bindings go last: an auto-delete exchange goes with them.
    fn unbind_exchange<'c>(&'c self, exchange: &'c Exchange) -> impl Iterator<Item = Change> {
        self.bindings_to_exchange(exchange).chain(self.bindings_from(exchange)).map(Arc::new).map(Change::Unbind)
    }
}

fn full_step(removals: impl Iterator<Item = Change>) -> Option<Change> {
    let step: Vec<Change> = removals.take(REMOVALS_PER_STEP).collect();
    (step.len() == REMOVALS_PER_STEP).then(|| Change::All(step.into()))
}
