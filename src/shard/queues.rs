//! A shard's queues: which need serving, and what follows when they have been served.
//!
//! A deleted queue is retired first. Nothing can reach it by its id any more, but it stays until
//! the messages that had died in it have reached their targets.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use slab::Slab;

use super::memory::{Charge, Memory};
use super::receipts::Verdict;
use super::{Shard, Stop, Timer};
use crate::catalog::{Change, QueueSpec, VhostId};
use crate::limits::{POLICY_QUEUES_PER_TURN, RECLAIM_MS};
use crate::mail::{Answer, Command, ToQueue};
use crate::model::{Millis, NEVER, QueueId, ShardCounter, ShardId, StoreId};
use crate::queue::{Gauges, Interrupted, Queue, Reply};
use crate::store::RecoveredQueue;

/// Where a shard keeps a queue. Unlike its slot in the catalog, a queue has this until it is gone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Berth(u32);

pub(super) struct Entry {
    id: QueueId,
    is_active: bool,
    is_retired: bool,
    armed: Millis,
    charge: Charge,
    gauges: Gauges,
    /// The version of the catalog that the queue came with.
    pub born: u64,
    pub queue: Queue,
    pub vhost: VhostId,
    pub spec: Arc<QueueSpec>,
}

#[derive(Default)]
pub(super) struct Queues {
    entries: Slab<Box<Entry>>,
    /// By the catalog's slots. Other shards' queues leave holes.
    berths: Vec<Option<Berth>>,
    by_store_id: HashMap<StoreId, Berth>,
    retired: usize,
    /// To be served in this turn, and in the next. A berth may be listed twice, or have been left since.
    active: Vec<Berth>,
    unfinished: Vec<Berth>,
    total: Gauges,
    /// The catalog's slots whose queues haven't been given the latest policies yet.
    outdated: Range<usize>,
}

/// Has `total` count `new` in the place of `counted`.
#[inline]
fn recount(total: &mut Gauges, counted: &mut Gauges, new: Gauges) {
    let old = std::mem::replace(counted, new);
    total.messages = total.messages - old.messages + new.messages;
    total.ready = total.ready - old.ready + new.ready;
    total.unacknowledged = total.unacknowledged - old.unacknowledged + new.unacknowledged;
    total.delayed = total.delayed - old.delayed + new.delayed;
    total.consumers = total.consumers - old.consumers + new.consumers;
}

impl Queues {
    pub fn has_work(&self) -> bool {
        !self.active.is_empty() || !self.unfinished.is_empty() || !self.outdated.is_empty()
    }

    pub fn len(&self) -> usize {
        self.entries.len() - self.retired
    }

    pub fn retired(&self) -> usize {
        self.retired
    }

    pub fn total(&self) -> Gauges {
        self.total
    }

    pub fn get_mut(&mut self, id: QueueId) -> Option<&mut Entry> {
        let berth = self.berth(id)?;
        Some(&mut self.entries[berth.0 as usize])
    }

    /// The unfinished go first, led by another each turn: the first may use up a budget that all of them share.
    pub fn start_turn(&mut self) {
        if self.unfinished.is_empty() {
            return;
        }
        self.unfinished.rotate_left(1);
        for berth in &self.unfinished {
            self.entries.get_mut(berth.0 as usize).into_iter().for_each(|entry| entry.is_active = true);
        }
        self.active.splice(..0, self.unfinished.drain(..));
    }

    /// The queue, which will be served in this turn. `None` if it has been deleted.
    #[inline]
    pub fn activate(&mut self, id: QueueId) -> Option<&mut Entry> {
        self.activate_berth(self.berth(id)?)
    }

    pub fn activate_stored(&mut self, id: StoreId) -> Option<&mut Entry> {
        self.activate_berth(*self.by_store_id.get(&id)?)
    }

    #[inline]
    pub fn activate_berth(&mut self, berth: Berth) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(berth.0 as usize)?;
        if !std::mem::replace(&mut entry.is_active, true) {
            self.active.push(berth);
        }
        Some(entry)
    }

    pub fn handle_timer(&mut self, berth: Berth) {
        self.activate_berth(berth).into_iter().for_each(|entry| entry.armed = NEVER);
    }

    /// Visits the queues from one berth on, each for one of `steps`. Returns the next berth, unless all are done.
    pub fn sweep(&mut self, from: usize, steps: &mut usize, mut visit: impl FnMut(&mut Queue)) -> Option<usize> {
        for berth in from..self.entries.capacity() {
            let Some(entry) = self.entries.get_mut(berth) else { continue };
            let Some(left) = steps.checked_sub(1) else { return Some(berth) };
            *steps = left;
            visit(&mut entry.queue);
        }
        None
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.entries.iter_mut().map(|(_, entry)| &mut **entry)
    }

    #[inline]
    fn berth(&self, id: QueueId) -> Option<Berth> {
        self.berths.get(id.slot as usize)?.filter(|berth| self.entries[berth.0 as usize].id == id)
    }
}

impl Entry {
    pub fn has_cache(&self) -> bool {
        self.charge.cached_bytes > 0
    }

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
        let (vhost, spec, store_id, born) =
            (declared.vhost, declared.spec.clone(), declared.store_id, catalog.version());
        let mut queue = Queue::new(id, store_id, catalog.settings_of(declared), self.services.now);
        if let Some(recovered) = stored.remove(&store_id) {
            queue.restore(recovered, &mut self.services.for_queue());
        }
        let (charge, gauges) = Default::default();
        let entry =
            Entry { id, is_active: false, is_retired: false, armed: NEVER, charge, gauges, born, queue, vhost, spec };
        let queues = &mut self.queues;
        let berth = Berth(queues.entries.insert(Box::new(entry)) as u32);
        queues.berths.resize(queues.berths.len().max(id.slot as usize + 1), None);
        queues.berths[id.slot as usize] = Some(berth);
        queues.by_store_id.insert(store_id, berth);
        queues.activate_berth(berth);
    }

    pub(super) fn begin_applying_policies(&mut self) {
        self.queues.outdated = 0..self.queues.berths.len();
        self.apply_policies();
    }

    /// To as many of the outdated queues as one turn allows.
    pub(super) fn apply_policies(&mut self) {
        let (catalog, Queues { outdated, berths, entries, .. }) = (&self.services.catalog, &mut self.queues);
        let own = outdated.filter_map(|slot| catalog.queue(entries[berths[slot]?.0 as usize].id));
        for declared in own.take(POLICY_QUEUES_PER_TURN).collect::<Vec<_>>() {
            let settings = catalog.settings_of(declared);
            if self.queues.get_mut(declared.id).is_some_and(|entry| *entry.queue.settings() != settings)
                && let Some(entry) = self.queues.activate(declared.id)
            {
                entry.queue.reconfigure(settings);
            }
        }
    }

    pub(super) fn reconfigure_queue(&mut self, id: QueueId) {
        let catalog = &self.services.catalog;
        if let Some((declared, entry)) = catalog.queue(id).zip(self.queues.activate(id)) {
            entry.queue.reconfigure(catalog.settings_of(declared));
        }
    }

    pub(super) fn retire_queue(&mut self, id: QueueId) {
        let Some(entry) = self.queues.activate(id) else { return };
        entry.is_retired = true;
        entry.queue.retire(&mut self.services.for_queue());
        self.queues.berths[id.slot as usize] = None;
        self.queues.retired += 1;
        self.services.commons.meter.add(ShardCounter::QueuesDeleted, 1);
    }

    /// The queue's shard decides that it goes, in order with its publishes, and then tells the catalog.
    fn delete_queue(&mut self, id: QueueId) {
        self.retire_queue(id);
        self.services
            .outbox
            .send(ShardId::SEQUENCER, Command::Propose { change: Change::DeleteQueue(id), channel: None });
    }

    fn remove_queue(&mut self, berth: Berth) {
        let mut entry = self.queues.entries.remove(berth.0 as usize);
        self.queues.by_store_id.remove(&entry.queue.store_id());
        self.queues.retired -= 1;
        self.services.timers.cancel(Timer::Queue(berth), entry.armed);
        self.services.memory.recharge(&mut entry.charge, Charge::default());
        entry.queue.delete(&mut self.services.for_queue());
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
        active.drain(..).for_each(|berth| self.serve_queue(berth));
        active.append(&mut self.queues.active);
        self.queues.active = active;
    }

    /// Has the stream told when it is on disk up to `end`. A failing disk is only looked at now and then.
    fn sync_stream(&mut self, berth: Berth, end: u64) {
        let (entry, services) = (&mut self.queues.entries[berth.0 as usize], &mut self.services);
        if services.store.is_failing() || services.store.has_lost_marks() {
            services.timers.arm(Timer::Queue(berth), &mut entry.armed, services.now + RECLAIM_MS);
        } else if services.stop == Stop::Running {
            entry.queue.await_sync();
            let (verdict, born) = (Verdict::Readable(entry.id, end), entry.born);
            self.when_stored(verdict, born);
        }
    }

    #[inline]
    fn serve_queue(&mut self, berth: Berth) {
        let Some(entry) = self.queues.entries.get_mut(berth.0 as usize).filter(|entry| entry.is_active) else { return };
        let services = &mut self.services;
        entry.is_active = false;
        let served = entry.queue.serve(&mut services.for_queue());
        let mut unfinished = served == Err(Interrupted::OutOfBudget);
        if services.stop == Stop::Running {
            unfinished |=
                entry.queue.has_waiting_dead_letters() && self.transfers.send_dead_letters(berth, entry, services);
            // A queue that waits for an answer is served when that comes, overdue or not.
            let deadline = if entry.is_retired { NEVER } else { entry.queue.deadline().max(services.now + 1) };
            services.timers.arm(Timer::Queue(berth), &mut entry.armed, deadline);
        }
        entry.recharge(&mut services.memory);
        recount(&mut self.queues.total, &mut entry.gauges, entry.queue.gauges());
        if unfinished {
            self.queues.unfinished.push(berth);
        }
        if entry.is_retired {
            if served.is_ok() && !entry.queue.has_dead_letters() {
                self.remove_queue(berth);
            }
        } else if let Some(end) = entry.queue.unsynced_end() {
            self.sync_stream(berth, end);
        // Only once it has caught up: what expired before the lease did is still dead-lettered.
        } else if entry.queue.lease_end() <= services.now && served.is_ok() && services.stop == Stop::Running {
            let id = entry.id;
            self.delete_queue(id);
        }
    }
}
