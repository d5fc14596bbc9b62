//! The work of routing a connection's messages, which needn't have anything to do with their size,
//! so that no credit bounds it. After a turn's worth the connection rests, and routes nothing.

use crate::amqp::{Exception, ReplyCode};
use crate::limits::{MATCH_FURTHER_REST_MS, MATCH_REST_MS, MATCH_STEPS_FREE, MATCH_STEPS_MAX, MATCH_STEPS_PER_TURN};
use crate::model::{Millis, NEVER};

#[derive(Default)]
pub(super) struct Effort {
    /// Since the last rest.
    steps: usize,
    rests_until: Option<Millis>,
}

impl Effort {
    #[inline]
    pub fn is_resting(&self) -> bool {
        self.rests_until.is_some()
    }

    #[inline]
    pub fn deadline(&self) -> Millis {
        self.rests_until.unwrap_or(NEVER)
    }

    /// Returns whether a rest has ended.
    pub fn handle_timer(&mut self, now: Millis) -> bool {
        self.rests_until.take_if(|until| now >= *until).is_some()
    }

    /// Follows the routing of a message, and refuses one that the router has given up on.
    #[inline]
    pub fn charge(&mut self, steps: usize, now: Millis) -> Result<(), Exception> {
        if steps > MATCH_STEPS_FREE { self.charge_dear_match(steps, now) } else { Ok(()) }
    }

    #[cold]
    fn charge_dear_match(&mut self, steps: usize, now: Millis) -> Result<(), Exception> {
        self.steps += steps;
        if self.steps >= MATCH_STEPS_PER_TURN {
            let further_turns = (std::mem::take(&mut self.steps) / MATCH_STEPS_PER_TURN - 1) as u64;
            self.rests_until = Some(now + MATCH_REST_MS + further_turns * MATCH_FURTHER_REST_MS);
        }
        if steps > MATCH_STEPS_MAX {
            let detail = format!("the message takes more than {MATCH_STEPS_MAX} steps to match against the bindings");
            return Err(ReplyCode::PreconditionFailed.because(detail));
        }
        Ok(())
    }
}
