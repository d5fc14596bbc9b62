//! Transactions. A commit stores the publishes, then the acknowledgements, and then answers. It is
//! not atomic across shards: a crash in between may repeat work, but loses none.

use std::ops::Range;

use bytes::Bytes;

use super::confirms::Audience;
use super::forward::{Envelope, Forwarder, Message};
use super::waiting::Then;
use super::{Channel, Confirms, Context, Session, Unmarked};
use crate::amqp::method::{TxCommitOk, TxRollbackOk, TxSelectOk};
use crate::amqp::{Exception, Method, ReplyCode};
use crate::mail::Outcome;
use crate::model::{QueueId, Record};

#[derive(Default)]
pub(super) struct Transaction {
    publishes: Vec<Publish>,
    hoard_bytes: usize,
    /// Delivery tags, which the ledger no longer counts as outstanding.
    pub settlements: Vec<(Range<u64>, Outcome)>,
}

struct Publish {
    record: Bytes,
    queues: Box<[QueueId]>,
    mandatory: bool,
}

impl Transaction {
    #[inline(never)]
    pub fn add_publish(
        &mut self,
        message: Message<'_>,
        envelope: Envelope<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let publish =
            Publish { record: message.to_bytes(), queues: envelope.queues.into(), mandatory: envelope.mandatory };
        let bytes = publish.record.len() + size_of_val(envelope.queues) + size_of::<Publish>();
        session.hoard(bytes, context.commons)?;
        self.hoard_bytes += bytes;
        self.publishes.push(publish);
        Ok(())
    }

    /// How many publishes and acknowledgements it holds.
    pub fn size(&self) -> (u64, u64) {
        (self.publishes.len() as u64, self.settlements.iter().map(|(tags, _)| tags.end - tags.start).sum())
    }

    fn take_publishes(&mut self, session: &mut Session, context: &mut Context<'_>) -> Vec<Publish> {
        session.unhoard(std::mem::take(&mut self.hoard_bytes), context.commons);
        std::mem::take(&mut self.publishes)
    }
}

fn not_transactional() -> Exception {
    ReplyCode::PreconditionFailed.because("channel is not transactional")
}

impl Channel {
    pub(super) fn select_transactions(&mut self, session: &mut Session) -> Result<(), Exception> {
        if self.transaction.is_none() && self.confirms.is_some() {
            return Err(ReplyCode::PreconditionFailed.because("cannot switch from confirm to tx mode"));
        }
        self.transaction.get_or_insert_default();
        self.confirms.get_or_insert_with(|| Confirms::new(Audience::Transaction { refused: false }));
        session.output.send(self.id.number, TxSelectOk {});
        Ok(())
    }

    pub(super) fn commit(&mut self, session: &mut Session, context: &mut Context<'_>) -> Result<(), Exception> {
        let publishes = self.transaction.as_mut().ok_or_else(not_transactional)?.take_publishes(session, context);
        // Confirms cover the publishes, so no shard needs a mark for them.
        let mut forwarder =
            Forwarder { channel: self.id, confirms: self.confirms.as_mut(), unmarked: &mut Unmarked::default() };
        for Publish { record, queues, mandatory } in publishes {
            // A time to live counts from the commit.
            let mut record = Vec::from(record);
            Record::set_time(&mut record, context.now);
            let record = &Bytes::from(record);
            let first = Record::first(record);
            let envelope =
                Envelope { queues: &queues, traits: first.traits(), body_bytes: first.body().len(), mandatory };
            forwarder.forward(Message::Whole(record), envelope, session, context);
        }
        self.wait(Then::CommitAcks, false);
        self.wait_for_confirms();
        self.proceed_if_answered(&[], session, context)
    }

    pub(super) fn commit_acks(&mut self, session: &mut Session, context: &mut Context<'_>) -> Result<(), Exception> {
        // The acknowledgements are not made: the work that they stand for has not been passed on.
        if self.confirms.as_ref().is_some_and(|confirms| confirms.audience == Audience::Transaction { refused: true }) {
            return Err(ReplyCode::PreconditionFailed.because("partial tx completion"));
        }
        for (tags, outcome) in self
            .transaction
            .as_mut()
            .map(|transaction| std::mem::take(&mut transaction.settlements))
            .unwrap_or_default()
        {
            self.settle_claimed(tags, outcome, context);
        }
        self.wait(Then::Reply(Method::TxCommitOk(TxCommitOk {})), false);
        self.mark(true, context);
        self.proceed_if_answered(&[], session, context)
    }

    pub(super) fn roll_back(&mut self, session: &mut Session, context: &mut Context<'_>) -> Result<(), Exception> {
        self.transaction.as_ref().ok_or_else(not_transactional)?;
        self.undo_transaction(session, context);
        session.output.send(self.id.number, TxRollbackOk {});
        Ok(())
    }

    pub(super) fn undo_transaction(&mut self, session: &mut Session, context: &mut Context<'_>) {
        if let Some(transaction) = &mut self.transaction {
            transaction.take_publishes(session, context);
            transaction.settlements.drain(..).for_each(|(tags, _)| self.ledger.unclaim(tags));
        }
    }
}
