//! A shard's timers, in one ordered set that the driver's single timer follows. They are set by
//! connection and by queue, never by message.

use std::collections::BTreeSet;

use super::berths::Berth;
use crate::model::{Millis, NEVER, QueueId};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Connection(u32),
    Queue(Berth),
    Transfer(QueueId),
}

#[derive(Default)]
pub(super) struct Timers(BTreeSet<(Millis, Timer)>);

impl Timers {
    /// Has the timer fire by `deadline`. One that is `armed` for earlier stays so, because an owner
    /// that is woken early just sets it again, and deadlines that keep moving on then cost nothing.
    #[inline]
    pub fn arm(&mut self, timer: Timer, armed: &mut Millis, deadline: Millis) {
        if deadline < *armed {
            self.cancel(timer, std::mem::replace(armed, deadline));
            self.0.insert((deadline, timer));
        }
    }

    pub fn cancel(&mut self, timer: Timer, armed: Millis) {
        self.0.remove(&(armed, timer));
    }

    pub fn deadline(&self) -> Millis {
        self.0.first().map_or(NEVER, |(deadline, _)| *deadline)
    }

    pub fn poll_due(&mut self, now: Millis) -> Option<Timer> {
        if self.deadline() <= now { self.0.pop_first().map(|(_, timer)| timer) } else { None }
    }
}
