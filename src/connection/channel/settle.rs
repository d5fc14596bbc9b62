//! Acknowledging, rejecting and requeueing.

use std::ops::Range;

use super::{Channel, Context, Session};
use crate::amqp::method::BasicRecoverOk;
use crate::amqp::{Exception, ReplyCode};
use crate::mail::Outcome;
use crate::model::{Millis, Return, ShardCounter};

impl Channel {
    #[inline(always)]
    pub(super) fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        if multiple && (tag == 0 || self.ledger.is_outstanding(tag)) {
            while let Some(tags) = self.ledger.claim_run(if tag == 0 { u64::MAX } else { tag + 1 }) {
                self.settle_or_defer(tags, outcome, context);
            }
        } else if self.ledger.claim(tag) {
            self.settle_or_defer(tag..tag + 1, outcome, context);
        } else {
            return Err(ReplyCode::PreconditionFailed.because(format!("unknown delivery tag {tag}")));
        }
        Ok(())
    }

    /// `session` is given if the client waits for an answer.
    pub(super) fn recover(
        &mut self,
        requeue: bool,
        session: Option<&mut Session>,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        if !requeue {
            return Err(ReplyCode::NotImplemented.because("requeue=false"));
        }
        self.settle_first(u64::MAX, Outcome::Requeue(Return::Released), context);
        if let Some(session) = session {
            session.output.send(self.id.number, BasicRecoverOk {});
        }
        Ok(())
    }

    /// Of the outstanding tags, so many at most. Returns whether those were all.
    pub(super) fn settle_first(&mut self, mut most: u64, outcome: Outcome, context: &mut Context<'_>) -> bool {
        while let Some(first) = self.ledger.first_outstanding()
            && let Some(tags) = self.ledger.claim_run(first.saturating_add(most))
        {
            most -= tags.end - tags.start;
            self.settle_claimed(tags, outcome, context);
        }
        self.ledger.outstanding() == 0
    }

    #[inline(always)]
    fn settle_or_defer(&mut self, tags: Range<u64>, outcome: Outcome, context: &mut Context<'_>) {
        match &mut self.transaction {
            Some(transaction) => transaction.settlements.push((tags, outcome)),
            None => self.settle_claimed(tags, outcome, context),
        }
    }

    #[inline]
    pub(super) fn settle_claimed(&mut self, tags: Range<u64>, outcome: Outcome, context: &mut Context<'_>) {
        context
            .commons
            .meter
            .add(ShardCounter::Acknowledged, if outcome == Outcome::Ack { tags.end - tags.start } else { 0 });
        self.ledger.resolve(tags, |source, sequences| {
            context.outbox.settle(source.queue, source.seat, sequences, outcome);
            self.unmarked.insert(source.queue.shard);
        });
        self.grant_freed_room(context);
    }

    pub(super) fn check_ack_timeouts(&mut self, now: Millis) -> Result<(), Exception> {
        let Some(timeout_ms) = self.ledger.exceeded_timeout_ms(now) else { return Ok(()) };
        Err(ReplyCode::PreconditionFailed.because(format!(
            "delivery acknowledgement on channel {} timed out. Timeout value used: {timeout_ms} ms. \
             This timeout value can be configured, see consumers doc guide to learn more",
            self.id.number
        )))
    }
}
