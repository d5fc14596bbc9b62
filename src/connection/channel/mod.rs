//! One channel. It handles its frames in order: while a method waits for answers from shards,
//! the frames after it wait too.

mod closing;
mod confirms;
mod consume;
mod declare;
mod forward;
mod get;
mod ledger;
mod prefetch;
mod publish;
mod replies;
mod report;
mod route;
mod settle;
mod stash;
mod topology;
mod transaction;
mod waiting;

use std::sync::Arc;

use bytes::Bytes;

use self::closing::Phase;
use self::confirms::Confirms;
use self::consume::Consumers;
use self::ledger::Ledger;
use self::prefetch::Quota;
use self::publish::Publisher;
use self::stash::Stash;
use self::transaction::Transaction;
use self::waiting::{Unmarked, Waiting};
use super::{Context, Fault, Session};
use crate::amqp::method::{AccessRequestOk, BasicAck, BasicGet, BasicPublish, ChannelFlowOk};
use crate::amqp::{Exception, Frame, FrameKind, Method, MethodId, ReplyCode};
use crate::limits::GETS_MAX;
use crate::mail::{Outcome, ToChannel};
use crate::model::{ChannelId, NEVER, Return};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Done,
    /// The frame can't be handled yet.
    Wait,
}

pub(super) struct Channel {
    id: ChannelId,
    phase: Phase,
    /// The connection is closing, so the client will answer nothing.
    is_orphan: bool,
    waiting: Option<Box<Waiting>>,
    pub stash: Stash,
    publisher: Publisher,
    /// Set by `confirm.select`, and by `tx.select`, which uses confirms without sending them.
    confirms: Option<Confirms>,
    transaction: Option<Box<Transaction>>,
    consumers: Consumers,
    ledger: Ledger,
    quota: Quota,
    last_queue: Option<Arc<str>>,
    published: u64,
    /// Whether it counts towards the limit on channels.
    is_counted: bool,
    unmarked: Unmarked,
}

impl Channel {
    pub fn new(id: ChannelId) -> Self {
        Self {
            id,
            phase: Phase::Closed,
            is_orphan: false,
            waiting: None,
            stash: Stash::default(),
            publisher: Publisher::default(),
            confirms: None,
            transaction: None,
            consumers: Consumers::default(),
            ledger: Ledger::default(),
            quota: Quota::default(),
            last_queue: None,
            published: 0,
            is_counted: false,
            unmarked: Unmarked::default(),
        }
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    #[inline(always)]
    pub fn handle_frame(
        &mut self,
        frame: Frame<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<Progress, Fault> {
        if self.is_waiting() {
            return Ok(Progress::Wait);
        }
        if !matches!(self.phase, Phase::Open) {
            return self.handle_frame_unless_open(frame, session, context).map(|()| Progress::Done);
        }
        if self.publisher.expects_content() || frame.kind != FrameKind::Method {
            return self.handle_content(frame, session, context);
        }
        let undecodable = |error| Fault::undecodable(frame, error);
        // The two methods that come with every message are decoded apart from the rest, which keeps
        // them in registers.
        let id = MethodId::of(frame.payload).map_err(undecodable)?;
        match id {
            BasicPublish::ID if !session.may_publish(context.commons) => return Ok(Progress::Wait),
            BasicPublish::ID => self.publisher.begin(BasicPublish::decode(frame.payload).map_err(undecodable)?),
            BasicAck::ID => {
                let BasicAck { delivery_tag, multiple } = BasicAck::decode(frame.payload).map_err(undecodable)?;
                self.settle(delivery_tag, multiple, Outcome::Ack, context)
            }
            BasicGet::ID if session.gets == GETS_MAX => return Ok(Progress::Wait),
            _ if session.output.is_backed_up() => return Ok(Progress::Wait),
            _ => self.handle_method(id, Method::decode(frame.payload).map_err(undecodable)?, session, context),
        }
        .map(|()| Progress::Done)
        .map_err(Fault::of(id))
    }

    #[inline(never)]
    fn handle_method(
        &mut self,
        id: MethodId,
        method: Method<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let number = self.id.number;
        let rejection = |requeue, kind| if requeue { Outcome::Requeue(kind) } else { Outcome::Reject };
        match method {
            Method::ChannelOpen(_) => return Err(ReplyCode::ChannelError.because("second 'channel.open' seen")),
            Method::ChannelClose(_) => self.close_for_client(session, context),
            Method::ChannelFlow(flow) if flow.active => session.output.send(number, ChannelFlowOk { active: true }),
            Method::ChannelFlow(_) => return Err(ReplyCode::NotImplemented.because("active=false")),
            Method::AccessRequest(_) => session.output.send(number, AccessRequestOk { ticket: 1 }),

            Method::ExchangeDeclare(declare) => self.declare_exchange(declare, session, context)?,
            Method::ExchangeDelete(delete) => self.delete_exchange(delete, session, context)?,
            Method::ExchangeBind(bind) => self.bind_exchange(bind, session, context)?,
            Method::ExchangeUnbind(unbind) => self.unbind_exchange(unbind, session, context)?,
            Method::QueueDeclare(declare) => self.declare_queue(declare, session, context)?,
            Method::QueueBind(bind) => self.bind_queue(bind, session, context)?,
            Method::QueueUnbind(unbind) => self.unbind_queue(unbind, session, context)?,
            Method::QueuePurge(purge) => self.purge_queue(purge, session, context)?,
            Method::QueueDelete(delete) => self.delete_queue(delete, session, context)?,

            Method::BasicQos(qos) => self.set_qos(qos, session, context)?,
            Method::BasicConsume(consume) => self.consume(consume, session, context)?,
            Method::BasicCancel(cancel) => self.cancel(cancel, session, context),
            Method::BasicGet(get) => self.get(get, session, context)?,
            Method::BasicNack(nack) => {
                self.settle(nack.delivery_tag, nack.multiple, rejection(nack.requeue, Return::Released), context)?
            }
            Method::BasicReject(reject) => {
                self.settle(reject.delivery_tag, false, rejection(reject.requeue, Return::Failed), context)?
            }
            Method::BasicRecover(recover) => self.recover(recover.requeue, Some(session), context)?,
            Method::BasicRecoverAsync(recover) => self.recover(recover.requeue, None, context)?,

            Method::ConfirmSelect(select) => self.select_confirms(select, session)?,
            Method::TxSelect(_) => self.select_transactions(session)?,
            Method::TxCommit(_) => self.commit(session, context)?,
            Method::TxRollback(_) => self.roll_back(session, context)?,
            _ => return Err(ReplyCode::CommandInvalid.because("unimplemented method")),
        }
        if let Some(waiting) = &mut self.waiting {
            waiting.method = id;
        }
        Ok(())
    }

    #[inline]
    pub fn handle_mail(
        &mut self,
        mail: ToChannel,
        buffers: &[Bytes],
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Fault> {
        match mail {
            ToChannel::Deliver(delivery) => self.deliver(delivery, buffers, session, context),
            ToChannel::Stored { tags, stored } => return self.handle_stored(tags, stored, session, context),
            ToChannel::Want(consumer) => self.handle_want(consumer, context),
            ToChannel::Ungrant(consumer, count) => self.handle_ungrant(consumer, count, context),
            ToChannel::Ended(consumer) => self.handle_ended(consumer, session, context),
            ToChannel::Answer(answer) => return self.handle_answer(answer, buffers, session, context),
        }
        Ok(())
    }

    pub fn handle_timer(&mut self, session: &mut Session, context: &mut Context<'_>) -> Result<(), Fault> {
        if !matches!(self.phase, Phase::Open) {
            return Ok(());
        }
        self.raise_prefetch_if_due(context);
        self.check_ack_timeouts(context.now)?;
        let deadline = self.quota.raise_at.unwrap_or(NEVER).min(self.ledger.deadline());
        session.channels_deadline = session.channels_deadline.min(deadline);
        Ok(())
    }
}
