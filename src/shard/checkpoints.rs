//! A shard's part in a checkpoint: going through its queues before, and telling them of the result after.
//!
//! Both take several turns if the queues are many. That is safe because the log is switched first:
//! whatever a queue does while its turn is awaited, or after it, is in the new log, and replaying
//! that on a later state changes nothing.

use std::collections::{HashSet, VecDeque};

use super::{Shard, Stop};
use crate::queue::SpillOrder;
use crate::store::{Checkpoint, Durability, Rewritten, Usage};

#[derive(Default)]
pub(super) enum Progress {
    /// Nothing for the shard to do, though the disk may be at work.
    #[default]
    Idle,
    /// Each with the berth to go on from.
    Surveying(usize, Usage),
    Planning(usize, Box<Plan>),
    Announcing(VecDeque<Rewritten>),
}

pub(super) struct Plan {
    usage: Option<Usage>,
    order: SpillOrder,
    checkpoint: Checkpoint,
}

impl Progress {
    pub fn has_work(&self) -> bool {
        !matches!(self, Self::Idle)
    }
}

impl Shard {
    /// Starts a checkpoint if one is due. Returns the old log's last commit if that has failed at once.
    pub(super) fn start_checkpoint(&mut self) -> Option<Durability> {
        let (last, services) = (self.services.stop == Stop::AllQuiet, &mut self.services);
        let is_due = services.store.checkpoint_is_due(services.memory.wants_spill(), last, services.now);
        if !is_due || services.stop >= Stop::Saving || self.checkpoint.has_work() {
            return None;
        }
        let surveys = last || services.store.wants_survey(services.now);
        let failed = services.store.switch_log(surveys, services.now);
        if last {
            services.stop = Stop::Saving;
        }
        self.checkpoint = if surveys { Progress::Surveying(0, Usage::new()) } else { self.begin_planning(None) };
        failed
    }

    /// The last one is planned at once, because no log follows it.
    pub(super) fn advance_checkpoint(&mut self) {
        let last = self.services.stop == Stop::Saving;
        let mut steps = if last { usize::MAX } else { self.services.commons.budget.queues_per_step };
        while steps > 0 {
            self.checkpoint = match std::mem::take(&mut self.checkpoint) {
                Progress::Idle => return,
                Progress::Surveying(from, mut usage) => {
                    match self.queues.sweep(from, &mut steps, |queue| queue.survey(&mut usage)) {
                        Some(next) => Progress::Surveying(next, usage),
                        None => self.begin_planning(Some(usage)),
                    }
                }
                Progress::Planning(from, mut plan) => {
                    let Plan { order, checkpoint, .. } = &mut *plan;
                    let next = self.queues.sweep(from, &mut steps, |queue| queue.plan_checkpoint(order, checkpoint));
                    if let Some(next) = next {
                        Progress::Planning(next, plan)
                    } else {
                        self.services.store.write_checkpoint(
                            plan.checkpoint,
                            plan.usage.as_ref(),
                            last,
                            self.services.now,
                        );
                        Progress::Idle
                    }
                }
                Progress::Announcing(mut extents) => {
                    let count = extents.len().min(std::mem::take(&mut steps));
                    extents.drain(..count).for_each(|rewritten| self.announce(rewritten));
                    if extents.is_empty() { Progress::Idle } else { Progress::Announcing(extents) }
                }
            };
        }
    }

    /// `None` if the checkpoint has failed.
    pub(super) fn handle_checkpointed(&mut self, rewritten: Option<Vec<Rewritten>>) {
        if self.services.stop == Stop::Saving {
            self.services.stop = Stop::Saved { cleanly: rewritten.is_some() };
        }
        self.checkpoint = Progress::Announcing(rewritten.unwrap_or_default().into());
        self.advance_checkpoint();
    }

    fn begin_planning(&self, usage: Option<Usage>) -> Progress {
        let (services, last) = (&self.services, self.services.stop == Stop::Saving);
        let retry = services.store.last_checkpoint_failed();
        let tidy_bytes = if retry || last { 0 } else { services.commons.budget.spill_bytes };
        let order = SpillOrder {
            free_memory: services.memory.wants_spill() && !last,
            all_states: retry,
            sparse: usage
                .as_ref()
                .map_or_else(HashSet::new, |usage| services.store.sparse_segments(usage, tidy_bytes as u64)),
            merge_bytes: 2 * tidy_bytes,
        };
        Progress::Planning(0, Box::new(Plan { usage, order, checkpoint: Checkpoint::default() }))
    }

    fn announce(&mut self, rewritten: Rewritten) {
        if let Some(entry) = self.queues.activate_stored(rewritten.queue) {
            rewritten.damage.iter().for_each(|damage| damage.report(Some(&entry.spec.name)));
            entry.queue.handle_rewritten(rewritten);
            // The next checkpoint must not be started for memory that this one has freed.
            entry.recharge(&mut self.services.memory);
        }
    }
}
