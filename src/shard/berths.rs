//! Where a shard keeps its queues, how it finds them, and which of them need serving.
//!
//! Whoever changes a queue *activates* it, and it is then served in the same turn.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use slab::Slab;

use super::memory::{Charge, Memory};
use crate::catalog::{QueueSpec, VhostId};
use crate::model::{Millis, NEVER, QueueId, StoreId};
use crate::queue::{Gauges, Queue};

/// Where a shard keeps a queue. Unlike its slot in the catalog, a queue has this until it is gone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Berth(u32);

pub(super) struct Entry {
    pub id: QueueId,
    is_active: bool,
    is_retired: bool,
    /// When its timer fires.
    pub armed: Millis,
    /// What the shard's totals count for it.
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

    pub fn insert(&mut self, entry: Entry) {
        let (slot, store_id) = (entry.id.slot as usize, entry.queue.store_id());
        let berth = Berth(self.entries.insert(Box::new(entry)) as u32);
        self.berths.resize(self.berths.len().max(slot + 1), None);
        self.berths[slot] = Some(berth);
        self.by_store_id.insert(store_id, berth);
        self.activate_berth(berth);
    }

    /// Activates the queue, which its id then finds no more.
    pub fn retire(&mut self, id: QueueId) -> Option<&mut Entry> {
        let berth = self.berth(id)?;
        self.berths[id.slot as usize] = None;
        self.retired += 1;
        self.entries[berth.0 as usize].is_retired = true;
        self.activate_berth(berth)
    }

    /// Of a retired queue.
    pub fn remove(&mut self, berth: Berth, memory: &mut Memory) -> Box<Entry> {
        let mut entry = self.entries.remove(berth.0 as usize);
        self.by_store_id.remove(&entry.queue.store_id());
        self.retired -= 1;
        memory.recharge(&mut entry.charge, Charge::default());
        entry
    }

    pub fn mark_all_outdated(&mut self) {
        self.outdated = 0..self.berths.len();
    }

    pub fn next_outdated(&mut self) -> Option<QueueId> {
        self.outdated.find_map(|slot| Some(self.entries[self.berths[slot]?.0 as usize].id))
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

    /// The berths to serve now, each through `begin_serving`. The emptied list goes back to `end_round`.
    #[inline]
    pub fn start_round(&mut self) -> Vec<Berth> {
        std::mem::take(&mut self.active)
    }

    #[inline]
    pub fn end_round(&mut self, mut list: Vec<Berth>) {
        list.append(&mut self.active);
        self.active = list;
    }

    /// `None` if the queue has been served since it was activated, or is gone.
    #[inline]
    pub fn begin_serving(&mut self, berth: Berth) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(berth.0 as usize).filter(|entry| entry.is_active)?;
        entry.is_active = false;
        Some(entry)
    }

    /// Brings the totals up to date with the queue. One that `has_more` to do is served in the next turn too.
    #[inline]
    pub fn end_serving(&mut self, berth: Berth, has_more: bool, memory: &mut Memory) -> &mut Entry {
        let entry = &mut self.entries[berth.0 as usize];
        entry.recharge(memory);
        recount(&mut self.total, &mut entry.gauges, entry.queue.gauges());
        if has_more {
            self.unfinished.push(berth);
        }
        entry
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
    pub fn new(id: QueueId, queue: Queue, vhost: VhostId, spec: Arc<QueueSpec>, born: u64) -> Self {
        let (charge, gauges) = Default::default();
        Self { id, is_active: false, is_retired: false, armed: NEVER, charge, gauges, born, queue, vhost, spec }
    }

    #[inline]
    pub fn is_retired(&self) -> bool {
        self.is_retired
    }

    pub fn has_cache(&self) -> bool {
        self.charge.cached_bytes > 0
    }

    /// Brings the shard's account of memory up to date with the queue.
    #[inline]
    pub fn recharge(&mut self, memory: &mut Memory) {
        memory.recharge(&mut self.charge, Charge::of(&self.queue));
    }
}

/// Has `total` count `new` in the place of `counted`.
#[inline]
fn recount(total: &mut Gauges, counted: &mut Gauges, new: Gauges) {
    let old = std::mem::replace(counted, new);
    total.messages = total.messages - old.messages + new.messages;
    total.ready = total.ready - old.ready + new.ready;
    total.unacknowledged = total.unacknowledged - old.unacknowledged + new.unacknowledged;
    total.delayed = total.delayed - old.delayed + new.delayed;
    total.dead_letters = total.dead_letters - old.dead_letters + new.dead_letters;
    total.consumers = total.consumers - old.consumers + new.consumers;
}
