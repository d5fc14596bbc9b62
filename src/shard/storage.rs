//! Between a shard's queues and its store: starting the disk's jobs, and taking in their results.

use super::{Shard, Stop};
use crate::queue::SpillOrder;
use crate::store::{Checkpoint, Done, Durability, Job, Usage};

impl Shard {
    pub fn poll_job(&mut self) -> Option<Job> {
        self.services.store.poll_job(self.services.now)
    }

    pub fn handle_done(&mut self, done: Done) {
        let (store, now) = (&mut self.services.store, self.services.now);
        match done {
            Done::Commit(result) => {
                let (commit, synced) = store.handle_commit(result, now);
                self.handle_committed(commit, synced);
            }
            Done::Checkpoint(result) => {
                let rewritten = store.handle_checkpoint(result, now);
                if self.services.stop == Stop::Saving {
                    self.services.stop = Stop::Saved { cleanly: rewritten.is_some() };
                }
                for rewritten in rewritten.into_iter().flatten() {
                    if let Some(entry) = self.queues.activate_stored(rewritten.queue) {
                        rewritten.damage.iter().for_each(|damage| damage.report(Some(&entry.spec.name)));
                        entry.queue.handle_rewritten(rewritten);
                    }
                }
            }
            Done::Load(queue, extent, result) => {
                store.handle_load(result.is_err(), now);
                let Some(entry) = self.queues.activate_stored(queue) else { return };
                match result {
                    Ok(loaded) => entry.queue.handle_loaded(&extent, loaded, &entry.spec.name),
                    Err(error) => {
                        tracing::error!(queue = &*entry.spec.name, %error, "cannot read messages; trying again");
                        store.load(queue, extent);
                    }
                }
            }
            Done::Pick(picked) => {
                if let Some(entry) = self.queues.activate_stored(picked.queue) {
                    entry.queue.handle_picked(picked);
                }
            }
            Done::Define(result) => {
                if store.handle_define(result, now) {
                    self.handle_definitions_written();
                }
            }
        }
    }

    /// Publishers are blocked while the disk is low.
    pub fn handle_disk_space(&mut self, is_low: bool) {
        self.disk_is_low = is_low;
    }

    pub(super) fn drive_store(&mut self) {
        if self.services.memory.wants_eviction() {
            self.evict();
        }
        let last = self.services.stop == Stop::AllQuiet;
        let services = &self.services;
        let failed = if services.stop < Stop::Saving
            && services.store.checkpoint_is_due(services.memory.wants_spill(), last, services.now)
        {
            self.begin_checkpoint(last)
        } else {
            self.services.store.poll_commit(self.services.now)
        };
        failed.into_iter().for_each(|commit| self.handle_committed(commit, false));
        self.write_definitions();
    }

    fn begin_checkpoint(&mut self, last: bool) -> Option<Durability> {
        let services = &mut self.services;
        let mut usage = (last || services.store.wants_survey(services.now)).then(Usage::new);
        if let Some(usage) = &mut usage {
            self.queues.iter_mut().for_each(|entry| entry.queue.survey(usage));
        }

        let retry = services.store.last_checkpoint_failed();
        let tidy_bytes = if retry || last { 0 } else { services.commons.budget.spill_bytes };
        let mut order = SpillOrder {
            free_memory: services.memory.wants_spill() && !last,
            all_states: retry,
            sparse: usage.iter().flat_map(|usage| services.store.sparse_segments(usage, tidy_bytes as u64)).collect(),
            merge_bytes: 2 * tidy_bytes,
        };
        let mut plan = Checkpoint::default();
        self.queues.iter_mut().for_each(|entry| entry.queue.plan_checkpoint(&mut order, &mut plan));
        if last {
            services.stop = Stop::Saving;
        }
        services.store.begin_checkpoint(plan, usage.as_ref(), last, services.now)
    }

    fn evict(&mut self) {
        let memory = &mut self.services.memory;
        for keep_heads in [true, false] {
            for entry in self.queues.iter_mut() {
                if keep_heads || memory.cache_is_over_budget() {
                    entry.queue.evict(keep_heads);
                    entry.recharge(memory);
                }
            }
        }
        memory.note_evicted();
    }
}
