//! Memory that only a client can free: half-sent messages and open transactions.
//!
//! When a shard's budget for these is used up, one connection at a time reads on, so that they can't
//! all wait for each other. It has room for one more message of the largest size. A finished message
//! is in transit, so while too much is, none reads on.

use std::collections::VecDeque;

use super::{Commons, Context, Session};
use crate::amqp::{Exception, ReplyCode};
use crate::limits::{HOARD_FLOOR_BYTES, HOARD_PATIENCE_MS, HOARD_SLACK_BYTES};
use crate::model::{Millis, NEVER};

/// A connection's part.
#[derive(Default)]
pub(super) struct Hoard {
    bytes: usize,
    /// The connection isn't read; at this time it takes the turn from one that has stalled.
    pub waits_until: Option<Millis>,
}

impl Hoard {
    #[inline]
    pub fn is_large(&self) -> bool {
        self.bytes > HOARD_FLOOR_BYTES
    }

    /// How much room to add to a buffer that has grown to `arrived_bytes`: an announced size reserves
    /// nothing. Room saves copies but isn't counted, so there is little while others hold much.
    pub fn spare_bytes(&self, arrived_bytes: usize, commons: &Commons) -> usize {
        let others_hold_little = commons.hoards.bytes - self.bytes < commons.budget.hoard_bytes / 8;
        if others_hold_little { 3 * arrived_bytes } else { arrived_bytes / 4 }
    }

    #[inline]
    pub fn deadline(&self) -> Millis {
        self.waits_until.unwrap_or(NEVER)
    }
}

/// A shard's whole, with connections by slot.
#[derive(Default)]
pub(super) struct Hoards {
    pub bytes: usize,
    finisher: Option<u32>,
    waiting: VecDeque<u32>,
}

impl Commons {
    #[inline]
    pub(super) fn hoards_are_full(&self) -> bool {
        self.hoards.bytes > self.budget.hoard_bytes
    }

    /// The slot of the next connection that may read on.
    pub fn poll_hoarder(&mut self) -> Option<u32> {
        if self.hoards.finisher.is_some() && self.hoards_are_full() { None } else { self.hoards.waiting.pop_front() }
    }
}

impl Session {
    pub(super) fn hoard(&mut self, bytes: usize, commons: &mut Commons) -> Result<(), Exception> {
        let limit = commons.budget.hoard_bytes + commons.budget.message_bytes + HOARD_SLACK_BYTES;
        if commons.hoards.bytes + bytes > limit && self.hoard.bytes + bytes > HOARD_FLOOR_BYTES {
            let detail = format!(
                "unfinished messages and transactions take more than the {limit} bytes that a shard allows them"
            );
            return Err(ReplyCode::PreconditionFailed.because(detail));
        }
        self.hoard.bytes += bytes;
        commons.hoards.bytes += bytes;
        Ok(())
    }

    pub(super) fn unhoard(&mut self, bytes: usize, commons: &mut Commons) {
        self.hoard.bytes -= bytes;
        commons.hoards.bytes -= bytes;
        commons.hoards.finisher.take_if(|finisher| *finisher == self.id.slot && bytes > 0);
    }

    /// Decides whether the connection is read on.
    #[inline]
    pub(super) fn review_hoard(&mut self, context: &mut Context<'_>) {
        if self.hoard.is_large() && context.commons.is_congested() {
            self.hold(context.commons);
        }
        let (hoards, slot) = (&mut context.commons.hoards, self.id.slot);
        let is_in_excess = self.hoard.is_large() && hoards.bytes > context.commons.budget.hoard_bytes;
        if is_in_excess && (hoards.finisher.is_none() || self.hoard.deadline() <= context.now) {
            hoards.finisher = Some(slot);
        }
        match (is_in_excess && hoards.finisher != Some(slot), self.hoard.waits_until) {
            (true, None) => {
                self.hoard.waits_until = Some(context.now + HOARD_PATIENCE_MS);
                hoards.waiting.push_back(slot);
            }
            (false, Some(_)) => {
                self.hoard.waits_until = None;
                hoards.waiting.retain(|&waiting| waiting != slot);
            }
            _ => {}
        }
    }
}
