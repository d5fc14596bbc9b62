//! The extents that a shard wants read: a few at a time, and none for a while after a failure.

use std::collections::VecDeque;

use super::job::Load;
use crate::limits::{LOADS_IN_FLIGHT, RECLAIM_MS};
use crate::model::{Millis, NEVER};

#[derive(Default)]
pub(super) struct Loads {
    waiting: VecDeque<Load>,
    under_way: usize,
    resume_at: Millis,
}

impl Loads {
    pub fn push(&mut self, load: Load) {
        self.waiting.push_back(load);
    }

    pub fn poll(&mut self, now: Millis) -> Option<Load> {
        let may_start = self.under_way < LOADS_IN_FLIGHT && now >= self.resume_at;
        self.waiting.pop_front_if(|_| may_start).inspect(|_| self.under_way += 1)
    }

    pub fn handle_done(&mut self, failed: bool, now: Millis) {
        self.under_way -= 1;
        if failed {
            self.resume_at = now + RECLAIM_MS;
        }
    }

    /// When to start one, if no other's end will prompt that.
    pub fn deadline(&self) -> Millis {
        if self.waiting.is_empty() || self.under_way > 0 { NEVER } else { self.resume_at }
    }
}
