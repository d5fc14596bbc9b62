//! The memory that a shard's queues take, and what to do about it.

use crate::limits::{Budget, COLD_WEIGHT};
use crate::queue::Queue;

/// What one queue is charged.
#[derive(Clone, Copy, Default)]
pub(super) struct Charge {
    /// Bytes that are only in memory, weighted by how unlikely they are to be wanted soon.
    weight: usize,
    unspilled_bytes: usize,
    pub cached_bytes: usize,
}

impl Charge {
    #[inline]
    pub fn of(queue: &Queue) -> Self {
        let footprint = queue.footprint();
        let weight = footprint.unspilled_bytes * if queue.is_warm() { 1 } else { COLD_WEIGHT };
        Self { weight, unspilled_bytes: footprint.unspilled_bytes, cached_bytes: footprint.cached_bytes }
    }
}

pub(super) struct Memory {
    budget: Budget,
    total: Charge,
    /// The least that has been cached since the last eviction.
    cache_floor_bytes: usize,
}

impl Memory {
    pub fn new(budget: Budget) -> Self {
        Self { budget, total: Charge::default(), cache_floor_bytes: 0 }
    }

    #[inline]
    pub fn recharge(&mut self, charge: &mut Charge, new: Charge) {
        let old = std::mem::replace(charge, new);
        self.total.weight = self.total.weight - old.weight + new.weight;
        self.total.unspilled_bytes = self.total.unspilled_bytes - old.unspilled_bytes + new.unspilled_bytes;
        self.total.cached_bytes = self.total.cached_bytes - old.cached_bytes + new.cached_bytes;
    }

    pub fn bytes(&self) -> usize {
        self.total.unspilled_bytes + self.total.cached_bytes
    }

    pub fn wants_spill(&self) -> bool {
        self.total.weight >= self.budget.spill_bytes
    }

    /// Whether publishers have to wait for a spill.
    pub fn is_crowded(&self) -> bool {
        self.total.weight >= 2 * self.budget.spill_bytes
    }

    #[inline]
    pub fn allows_read_ahead(&self) -> bool {
        self.total.cached_bytes < self.budget.cache_bytes / 2
    }

    /// Eviction looks at every queue, so it waits until the cache has grown by enough to be worth that.
    pub fn wants_eviction(&mut self) -> bool {
        self.cache_floor_bytes = self.cache_floor_bytes.min(self.total.cached_bytes);
        self.total.cached_bytes > self.cache_floor_bytes + self.budget.spill_bytes / 8
    }

    pub fn cache_is_over_budget(&self) -> bool {
        self.total.cached_bytes > self.budget.cache_bytes
    }

    pub fn note_evicted(&mut self) {
        self.cache_floor_bytes = self.total.cached_bytes;
    }
}
