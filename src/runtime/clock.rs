//! Wall time that doesn't step: read once at start, and counted on from there.

use std::time::{Duration, Instant, SystemTime};

use crate::model::Millis;

#[derive(Clone, Copy)]
pub(super) struct Clock {
    started: Instant,
    since_epoch: Duration,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now(), since_epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() }
    }

    pub fn now(&self) -> Millis {
        self.millis_at(Instant::now())
    }

    pub fn millis_at(&self, instant: Instant) -> Millis {
        (self.since_epoch + (instant - self.started)).as_millis() as Millis
    }

    pub fn time_until(&self, deadline: Millis) -> Duration {
        Duration::from_millis(deadline).saturating_sub(self.since_epoch + self.started.elapsed())
    }
}
