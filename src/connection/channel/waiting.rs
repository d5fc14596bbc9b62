//! Methods that need answers from shards, and what each does when it has them.

use std::sync::Arc;

use bytes::Bytes;

use super::closing::Seats;
use super::declare::Attempt;
use super::get::Getting;
use super::{Channel, Context, Fault, Session};
use crate::amqp::method::{ChannelOpen, QueueDeleteOk, QueuePurgeOk};
use crate::amqp::{Exception, Method, MethodId, ReplyCode};
use crate::catalog::{Change, QueueSpec};
use crate::mail::{Answer, Command, Consume, QueueRequest, ToQueue};
use crate::model::{ConsumerId, QueueId, ShardId};

pub(super) struct Waiting {
    /// What a refusal is about.
    pub method: MethodId,
    then: Then,
    no_wait: bool,
    answers_missing: u32,
    /// One of the missing answers is that all publishes have been confirmed.
    pub for_confirms: bool,
    /// The first answer that says more than "done".
    answer: Answer,
}

/// The shards that have been sent something without an answer since they were last marked. Beyond
/// 64 shards several share a bit, which costs only a needless mark.
#[derive(Default)]
pub(super) struct Unmarked(u64);

impl Unmarked {
    #[inline]
    pub fn insert(&mut self, shard: ShardId) {
        self.0 |= Self::bit(shard);
    }

    fn contains(&self, shard: ShardId) -> bool {
        self.0 & Self::bit(shard) != 0
    }

    #[inline]
    fn bit(shard: ShardId) -> u64 {
        1 << (u32::from(shard.0) % u64::BITS)
    }
}

/// What follows the last answer.
pub(super) enum Then {
    Reply(Method<'static>),
    OpenOk,
    CountQueue(Arc<QueueSpec>, Attempt),
    /// With no attempt, the declaration is passive.
    DeclareOk(Arc<QueueSpec>, Option<Attempt>),
    PurgeOk(Arc<QueueSpec>),
    DeleteOk,
    ConsumeReplies {
        tag: Arc<str>,
        name: Arc<str>,
    },
    ConsumeOk(ConsumerId, Arc<QueueSpec>),
    CancelOk(ConsumerId, Arc<str>),
    GetOk(Getting),
    CommitAcks,
    /// With the consumers that are still to be detached, or cancelled.
    Release(Seats),
    FinishClosing(Seats),
}

impl Channel {
    /// Follow with at least one request.
    pub(super) fn wait(&mut self, then: Then, no_wait: bool) {
        let waiting = Waiting {
            method: MethodId::default(),
            then,
            no_wait,
            answers_missing: 0,
            for_confirms: false,
            answer: Answer::Done,
        };
        self.waiting = Some(Box::new(waiting));
    }

    pub(super) fn propose(&mut self, change: Change, context: &mut Context<'_>) {
        self.request(ShardId::SEQUENCER, Command::Propose { change, channel: Some(self.id) }, context);
    }

    pub(super) fn ask(&mut self, queue: QueueId, request: QueueRequest, context: &mut Context<'_>) {
        self.request(queue.shard, Command::Queue(queue, ToQueue::Ask(self.id, request)), context);
    }

    pub(super) fn ask_to_consume(&mut self, queue: QueueId, request: Consume, context: &mut Context<'_>) {
        self.ask(queue, QueueRequest::Consume(Box::new(request)), context);
    }

    /// Waits until the shards have done all that the channel has sent them.
    pub(super) fn mark(&mut self, sync: bool, context: &mut Context<'_>) {
        let unmarked = std::mem::take(&mut self.unmarked);
        for shard in ShardId::all(context.catalog.shards()).filter(|&shard| unmarked.contains(shard)) {
            self.request(shard, Command::Mark { channel: self.id, sync }, context);
        }
    }

    pub(super) fn wait_for_admission(&mut self) {
        self.wait(Then::OpenOk, false);
        if let Some(waiting) = &mut self.waiting {
            (waiting.method, waiting.answers_missing) = (ChannelOpen::ID, 1);
        }
    }

    pub(super) fn wait_for_confirms(&mut self) {
        if let Some(waiting) =
            self.waiting.as_mut().filter(|_| self.confirms.as_ref().is_some_and(|confirms| !confirms.is_empty()))
        {
            waiting.for_confirms = true;
            waiting.answers_missing += 1;
        }
    }

    /// Goes on at once if it has turned out that there is nothing to wait for.
    pub(super) fn proceed_if_answered(
        &mut self,
        buffers: &[Bytes],
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let Some(waiting) = self.waiting.take_if(|waiting| waiting.answers_missing == 0) else { return Ok(()) };
        let Waiting { method, then, no_wait, answer, .. } = *waiting;
        let result = self.proceed(then, answer, no_wait, buffers, session, context);
        if let Some(next) = &mut self.waiting {
            next.method = method;
        }
        result
    }

    pub(super) fn handle_answer(
        &mut self,
        answer: Answer,
        buffers: &[Bytes],
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Fault> {
        // The client's next method must find the queue gone on every shard.
        if let Answer::Gone(queue) | Answer::Deleted { queue, .. } = answer {
            self.propose(Change::DeleteQueue(queue), context);
        }
        let waiting = self.waiting.as_mut().expect("an answer has a request");
        waiting.answers_missing -= 1;
        if matches!(waiting.answer, Answer::Done) {
            waiting.answer = answer;
        }
        let blame = Fault::of(waiting.method);
        let result = self.proceed_if_answered(buffers, session, context).map_err(blame);
        self.announce_ended_consumers(session);
        self.close_if_due(session, context);
        result
    }

    fn request(&mut self, shard: ShardId, command: Command, context: &mut Context<'_>) {
        self.waiting.as_mut().expect("a request follows `wait`").answers_missing += 1;
        context.outbox.send(shard, command);
    }

    fn proceed(
        &mut self,
        then: Then,
        answer: Answer,
        no_wait: bool,
        buffers: &[Bytes],
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let reply = match (then, answer) {
            (Then::Release(seats), _) => {
                self.detach(seats, session, context);
                None
            }
            (Then::FinishClosing(seats), _) => {
                self.cancel_or_finish(seats, session, context);
                None
            }
            (Then::ConsumeOk(consumer, spec), answer) => {
                return self.finish_consume(consumer, &spec, answer, no_wait, session, context);
            }
            (Then::GetOk(getting), answer) => return self.finish_get(&getting, &answer, buffers, session, context),
            (_, Answer::Refused(exception)) => return Err(exception),
            (_, Answer::NotStored) => {
                return Err(ReplyCode::InternalError.because("the change could not be written to disk"));
            }
            (Then::Reply(method), _) => Some(method),
            (Then::OpenOk, _) => {
                self.finish_opening(session, context);
                None
            }
            (Then::CountQueue(spec, attempt), _) => {
                self.count_declared_queue(spec, attempt, no_wait, session, context);
                None
            }
            (Then::DeclareOk(spec, _), Answer::Counts { messages, consumers }) => {
                self.send_declare_ok(spec.name.clone(), messages, consumers, no_wait, session);
                None
            }
            (Then::DeclareOk(spec, Some(attempt)), _) => {
                self.declare_again(spec, attempt, no_wait, session, context);
                None
            }
            (Then::PurgeOk(_), Answer::Counts { messages, .. }) => {
                Some(Method::QueuePurgeOk(QueuePurgeOk { message_count: clamp(messages) }))
            }
            (Then::DeclareOk(spec, _) | Then::PurgeOk(spec), _) => return Err(spec.resource().not_found()),
            (Then::DeleteOk, answer) => {
                let messages = if let Answer::Deleted { messages, .. } = answer { messages } else { 0 };
                Some(Method::QueueDeleteOk(QueueDeleteOk { message_count: clamp(messages) }))
            }
            (Then::ConsumeReplies { tag, name }, _) => {
                return self.consume_replies(tag, &name, no_wait, session, context);
            }
            (Then::CancelOk(consumer, tag), _) => {
                self.finish_cancel(consumer, &tag, no_wait, session, context);
                None
            }
            (Then::CommitAcks, _) => return self.commit_acks(session, context),
        };
        if let Some(method) = reply.filter(|_| !no_wait) {
            session.output.send(self.id.number, method);
        }
        Ok(())
    }
}

/// Counts are 32 bits on the wire.
pub(super) fn clamp(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
