//! Between a shard's queues and its store: starting the disk's jobs, and taking in their results.

use super::Shard;
use crate::store::{Done, Job};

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
                self.handle_checkpointed(rewritten);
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
                if store.definitions.handle_written(result, now) {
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
        let failed = self.start_checkpoint();
        self.advance_checkpoint();
        let failed = failed.or_else(|| self.services.store.poll_commit(self.services.now));
        failed.into_iter().for_each(|commit| self.handle_committed(commit, false));
        self.write_definitions();
    }

    fn evict(&mut self) {
        let memory = &mut self.services.memory;
        for keep_heads in [true, false] {
            for entry in self.queues.iter_mut().filter(|entry| entry.has_cache()) {
                if keep_heads || memory.cache_is_over_budget() {
                    entry.queue.evict(keep_heads);
                    entry.recharge(memory);
                }
            }
        }
        memory.note_evicted();
    }
}
