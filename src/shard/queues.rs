//! A queue's life on its shard: it is created, given commands and policies, served, and deleted.
//!
//! A deleted queue is retired first. Nothing can reach it by its id any more, but it stays until
//! the messages that had died in it have reached their targets.

use std::collections::HashMap;

use super::berths::{Berth, Entry};
use super::receipts::Verdict;
use super::{Shard, Stop, Timer};
use crate::catalog::Change;
use crate::limits::{POLICY_QUEUES_PER_TURN, RECLAIM_MS};
use crate::mail::{Answer, Command, ToQueue};
use crate::model::{NEVER, QueueId, ShardCounter, ShardId, StoreId};
use crate::queue::{Interrupted, Queue, Reply};
use crate::store::RecoveredQueue;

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
        self.queues.insert(Entry::new(id, queue, vhost, spec, born));
    }

    pub(super) fn begin_applying_policies(&mut self) {
        self.queues.mark_all_outdated();
        self.apply_policies();
    }

    /// To as many of the outdated queues as one turn allows.
    pub(super) fn apply_policies(&mut self) {
        let catalog = &self.services.catalog;
        let own = std::iter::from_fn(|| self.queues.next_outdated()).filter_map(|id| catalog.queue(id));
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
        let Some(entry) = self.queues.retire(id) else { return };
        entry.queue.retire(&mut self.services.for_queue());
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
        let entry = self.queues.remove(berth, &mut self.services.memory);
        self.services.timers.cancel(Timer::Queue(berth), entry.armed);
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
        let mut active = self.queues.start_round();
        active.drain(..).for_each(|berth| self.serve_queue(berth));
        self.queues.end_round(active);
    }

    #[inline]
    fn serve_queue(&mut self, berth: Berth) {
        let Some(entry) = self.queues.begin_serving(berth) else { return };
        let services = &mut self.services;
        let served = entry.queue.serve(&mut services.for_queue());
        let mut has_more = served == Err(Interrupted::OutOfBudget);
        if services.stop == Stop::Running {
            has_more |=
                entry.queue.has_waiting_dead_letters() && self.transfers.send_dead_letters(berth, entry, services);
            // A queue that waits for an answer is served when that comes, overdue or not.
            let deadline = if entry.is_retired() { NEVER } else { entry.queue.deadline().max(services.now + 1) };
            services.timers.arm(Timer::Queue(berth), &mut entry.armed, deadline);
        }
        let entry = self.queues.end_serving(berth, has_more, &mut services.memory);
        let id = entry.id;
        if entry.is_retired() {
            if served.is_ok() && entry.queue.dead_letters() == 0 {
                self.remove_queue(berth);
            }
        } else if let Some(end) = entry.queue.unsynced_end() {
            self.sync_stream(id, berth, end);
        // Only once it has caught up: what expired before the lease did is still dead-lettered.
        } else if entry.queue.lease_end() <= services.now && served.is_ok() && services.stop == Stop::Running {
            self.delete_queue(id);
        }
    }

    /// Has the stream told when it is on disk up to `end`. A failing disk is only looked at now and then.
    fn sync_stream(&mut self, id: QueueId, berth: Berth, end: u64) {
        let (Some(entry), services) = (self.queues.get_mut(id), &mut self.services) else { return };
        if services.store.is_failing() || services.store.has_lost_marks() {
            services.timers.arm(Timer::Queue(berth), &mut entry.armed, services.now + RECLAIM_MS);
        } else if services.stop == Stop::Running {
            entry.queue.await_sync();
            let born = entry.born;
            self.when_stored(Verdict::Readable(id, end), born);
        }
    }
}
