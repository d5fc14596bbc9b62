//! A shard's queues: which need serving, and what follows when they have been served.

use std::collections::HashMap;
use std::sync::Arc;

use super::memory::{Charge, Memory};
use super::receipts::Verdict;
use super::{Shard, Stop, Timer};
use crate::catalog::{Change, QueueSpec};
use crate::mail::{Answer, Command, ToQueue};
use crate::model::{Millis, NEVER, QueueId, ShardCounter, ShardId, StoreId};
use crate::queue::{Gauges, Queue, Reply};
use crate::store::RecoveredQueue;

pub(super) struct Entry {
    pub id: QueueId,
    is_active: bool,
    armed: Millis,
    charge: Charge,
    /// The version of the catalog that the queue came with.
    pub born: u64,
    pub queue: Queue,
    pub spec: Arc<QueueSpec>,
    gauges: Gauges,
}

#[derive(Default)]
pub(super) struct Queues {
    /// By slot. Other shards' queues leave holes.
    entries: Vec<Option<Box<Entry>>>,
    by_store_id: HashMap<StoreId, QueueId>,
    /// To be served in this turn, and in the next.
    active: Vec<u32>,
    unfinished: Vec<u32>,
    total: Gauges,
}

/// Has `total` count `new` in the place of `counted`.
#[inline]
fn recount(total: &mut Gauges, counted: &mut Gauges, new: Gauges) {
    let old = std::mem::replace(counted, new);
    total.ready = total.ready - old.ready + new.ready;
    total.unacknowledged = total.unacknowledged - old.unacknowledged + new.unacknowledged;
    total.consumers = total.consumers - old.consumers + new.consumers;
}

impl Queues {
    pub fn has_work(&self) -> bool {
        !self.active.is_empty() || !self.unfinished.is_empty()
    }

    pub fn len(&self) -> usize {
        self.by_store_id.len()
    }

    pub fn total(&self) -> Gauges {
        self.total
    }

    pub fn get_mut(&mut self, id: QueueId) -> Option<&mut Entry> {
        self.entries.get_mut(id.slot as usize)?.as_deref_mut().filter(|entry| entry.id == id)
    }

    pub fn start_turn(&mut self) {
        while let Some(slot) = self.unfinished.pop() {
            self.activate_slot(slot);
        }
    }

    /// The queue, which will be served in this turn. `None` if it has been deleted.
    #[inline]
    pub fn activate(&mut self, id: QueueId) -> Option<&mut Entry> {
        self.activate_slot(id.slot).filter(|entry| entry.id == id)
    }

    pub fn activate_stored(&mut self, id: StoreId) -> Option<&mut Entry> {
        self.activate(*self.by_store_id.get(&id)?)
    }

    pub fn handle_timer(&mut self, slot: u32) {
        self.activate_slot(slot).into_iter().for_each(|entry| entry.armed = NEVER);
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.entries.iter_mut().flatten().map(|entry| &mut **entry)
    }

    #[inline]
    fn activate_slot(&mut self, slot: u32) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(slot as usize)?.as_mut()?;
        if !std::mem::replace(&mut entry.is_active, true) {
            self.active.push(slot);
        }
        Some(entry)
    }
}

impl Entry {
    /// Brings the shard's account of memory up to date with the queue.
    #[inline]
    pub fn recharge(&mut self, memory: &mut Memory) {
        memory.recharge(&mut self.charge, Charge::of(&self.queue));
    }
}

impl Shard {
    /// `stored` has what the last run left of queues.
    pub(super) fn create_queue(&mut self, id: QueueId, stored: &mut HashMap<StoreId, RecoveredQueue>) {
        let catalog = &self.services.catalog;
        let declared = catalog.queue(id).expect("the queue has just been declared");
        let (spec, store_id, born) = (declared.spec.clone(), declared.store_id, catalog.version());
        let mut queue = Queue::new(id, store_id, catalog.settings_of(declared), self.services.now);
        if let Some(recovered) = stored.remove(&store_id) {
            queue.restore(recovered, &mut self.services.for_queue());
        }
        let entry = Entry {
            id,
            is_active: false,
            armed: NEVER,
            charge: Charge::default(),
            born,
            queue,
            spec,
            gauges: Gauges::default(),
        };
        let entries = &mut self.queues.entries;
        entries.resize_with(entries.len().max(id.slot as usize + 1), || None);
        entries[id.slot as usize] = Some(Box::new(entry));
        self.queues.by_store_id.insert(store_id, id);
        self.queues.activate(id);
    }

    pub(super) fn apply_policies(&mut self) {
        let catalog = &self.services.catalog;
        for declared in catalog.queues().filter(|declared| declared.id.shard == self.id) {
            let settings = catalog.settings_of(declared);
            if self.queues.get_mut(declared.id).is_some_and(|entry| *entry.queue.settings() != settings) {
                self.queues
                    .activate(declared.id)
                    .into_iter()
                    .for_each(|entry| entry.queue.reconfigure(settings.clone()));
            }
        }
    }

    pub(super) fn remove_queue(&mut self, id: QueueId) {
        let Some(mut entry) = self.queues.entries[id.slot as usize].take_if(|entry| entry.id == id) else { return };
        self.queues.by_store_id.remove(&entry.queue.store_id());
        self.services.timers.cancel(Timer::Queue(id.slot), entry.armed);
        self.services.memory.recharge(&mut entry.charge, Charge::default());
        recount(&mut self.queues.total, &mut entry.gauges, Gauges::default());
        self.services.commons.meter.add(ShardCounter::QueuesDeleted, 1);
        entry.queue.delete(&mut self.services.for_queue());
    }

    /// The queue's shard decides that it goes, in order with its publishes, and then tells the catalog.
    fn delete_queue(&mut self, id: QueueId) {
        self.remove_queue(id);
        self.services
            .outbox
            .send(ShardId::SEQUENCER, Command::Propose { change: Change::DeleteQueue(id), channel: None });
    }

    #[inline]
    pub(super) fn handle_queue_command(&mut self, id: QueueId, command: ToQueue) {
        let Some(entry) = self.queues.activate(id) else {
            if let ToQueue::Ask(channel, _) = command {
                self.services.outbox.answer(channel, Answer::Gone(id));
            }
            return;
        };
        let context = &mut self.services.for_queue();
        match command {
            ToQueue::Settle { seat, range, outcome } => entry.queue.settle(seat, range, outcome, context),
            ToQueue::Grant { seat, count } => entry.queue.handle_grant(seat, count),
            ToQueue::SetPrefetch { seat, prefetch } => entry.queue.set_prefetch(seat, prefetch),
            ToQueue::Ask(channel, request) => {
                match entry.queue.handle_request(channel, request, entry.spec.resource(), context) {
                    Reply::Now(answer) => context.outbox.answer(channel, answer),
                    Reply::WhenStored(answer) => self.when_stored(Verdict::Answer(channel, answer), 0),
                    Reply::Later => {}
                    Reply::Delete(messages) => {
                        self.delete_queue(id);
                        self.services.outbox.answer(channel, Answer::Deleted { queue: id, messages });
                    }
                }
            }
        }
    }

    pub(super) fn serve_queues(&mut self) {
        let mut active = std::mem::take(&mut self.queues.active);
        active.drain(..).for_each(|slot| self.serve_queue(slot));
        self.queues.active = active;
    }

    #[inline]
    fn serve_queue(&mut self, slot: u32) {
        let Some(entry) = self.queues.entries[slot as usize].as_mut().filter(|entry| entry.is_active) else { return };
        let services = &mut self.services;
        entry.is_active = false;
        let mut unfinished = entry.queue.serve(&mut services.for_queue());
        if services.stop == Stop::Running {
            if entry.queue.lease_end() <= services.now {
                let id = entry.id;
                return self.delete_queue(id);
            }
            unfinished |= entry.queue.has_dead_letters() && self.transfers.send_dead_letters(entry, services);
            // A queue that waits for an answer is served when that comes, overdue or not.
            let deadline = entry.queue.deadline().max(services.now + 1);
            services.timers.arm(Timer::Queue(slot), &mut entry.armed, deadline);
        }
        entry.recharge(&mut services.memory);
        recount(&mut self.queues.total, &mut entry.gauges, entry.queue.gauges());
        if unfinished {
            self.queues.unfinished.push(slot);
        }
    }
}
