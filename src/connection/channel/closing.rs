//! How a channel opens and closes.
//!
//! Closing takes two rounds. First the channel's queues stop, and what was on its way here turns
//! back. Then the unacknowledged messages follow, and the queues go on. So all return in order.

use super::waiting::Then;
use super::{Channel, Context, Fault, Session};
use crate::amqp::method::{ChannelClose, ChannelCloseOk, ChannelOpen, ChannelOpenOk};
use crate::amqp::{Frame, ReplyCode};
use crate::mail::{Occupant, Outcome, QueueRequest};
use crate::model::{QueueId, Return, Seat, ShardCounter};

pub(super) enum Phase {
    Open,
    /// Closes when the method that is under way has finished.
    Due(Closer),
    Closing(Closer),
    AwaitingCloseOk,
    Closed,
}

pub(super) enum Closer {
    Client,
    Broker(Fault),
    Connection,
}

/// So many consumers of a channel leave at once. Any more go a few at a time, because a connection's
/// channels all close together, and 100,000 consumers would hold up their shards for a tenth of a second.
const AT_ONCE: usize = 64;
const AT_A_TIME: usize = 4;

/// Unacknowledged messages that go back before the next lot does: a third of a millisecond's work.
const RETURNED_AT_A_TIME: u64 = 2048;

/// Consumers whose queues have yet to be asked.
pub(super) struct Seats {
    left: std::vec::IntoIter<(QueueId, Seat)>,
    lot: usize,
}

impl Seats {
    fn of(all: Vec<(QueueId, Seat)>) -> Self {
        Self { lot: if all.len() <= AT_ONCE { AT_ONCE } else { AT_A_TIME }, left: all.into_iter() }
    }
}

impl Channel {
    #[inline]
    pub fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed)
    }

    pub fn fail(&mut self, fault: Fault, session: &mut Session, context: &mut Context<'_>) {
        if matches!(self.phase, Phase::Open) {
            self.phase = Phase::Due(Closer::Broker(fault));
            self.close_if_due(session, context);
        }
    }

    pub fn close_silently(&mut self, session: &mut Session, context: &mut Context<'_>) {
        match self.phase {
            Phase::Open => self.phase = Phase::Due(Closer::Connection),
            Phase::AwaitingCloseOk => self.phase = Phase::Closed,
            Phase::Due(_) | Phase::Closing(_) | Phase::Closed => {}
        }
        self.is_orphan = true;
        self.close_if_due(session, context);
    }

    pub(super) fn close_for_client(&mut self, session: &mut Session, context: &mut Context<'_>) {
        self.phase = Phase::Due(Closer::Client);
        self.close_if_due(session, context);
    }

    pub(super) fn handle_frame_unless_open(
        &mut self,
        frame: Frame<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Fault> {
        match (&self.phase, frame.method_id()) {
            (Phase::AwaitingCloseOk, Some(ChannelCloseOk::ID)) => self.phase = Phase::Closed,
            (Phase::AwaitingCloseOk, Some(ChannelClose::ID)) => session.output.send(self.id.number, ChannelCloseOk {}),
            (Phase::AwaitingCloseOk, Some(ChannelOpen::ID)) => {
                return Err(Fault::of(ChannelOpen::ID)(ReplyCode::ChannelError.because("second 'channel.open' seen")));
            }
            (Phase::Closed, Some(ChannelOpen::ID)) => {
                ChannelOpen::decode(frame.payload).map_err(|error| Fault::undecodable(frame, error))?;
                self.phase = Phase::Open;
                if session.seek_admission(Occupant::Channel, self.id.number, context) {
                    self.wait_for_admission();
                } else {
                    self.finish_opening(session, context);
                }
            }
            (Phase::Closed, Some(method)) => {
                return Err(Fault::of(method)(ReplyCode::ChannelError.because("expected 'channel.open'")));
            }
            (Phase::Closed, None) => return Err(self.publisher.out_of_order(frame)),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn finish_opening(&mut self, session: &mut Session, context: &mut Context<'_>) {
        self.is_counted = true;
        context.commons.meter.add(ShardCounter::ChannelsOpened, (!session.is_internal).into());
        session.output.send(self.id.number, ChannelOpenOk::default());
    }

    pub(super) fn close_if_due(&mut self, session: &mut Session, context: &mut Context<'_>) {
        if self.is_waiting() || !matches!(self.phase, Phase::Due(_)) {
            return;
        }
        if let Phase::Due(closer) = std::mem::replace(&mut self.phase, Phase::Closed) {
            self.phase = Phase::Closing(closer);
        }
        self.abandon_content(session, context);
        self.undo_transaction(session, context);
        self.detach(Seats::of(self.consumers.seats()), session, context);
    }

    /// When all are detached, the unacknowledged messages go back.
    pub(super) fn detach(&mut self, seats: Seats, session: &mut Session, context: &mut Context<'_>) {
        if seats.left.len() > 0 {
            self.ask_next(seats, Then::Release, QueueRequest::Detach, context);
        } else if !self.settle_first(RETURNED_AT_A_TIME, Outcome::Requeue(Return::Failed), context) {
            self.wait(Then::Release(seats), false);
            self.mark(false, context);
        } else {
            self.ask_next(Seats::of(self.consumers.seats()), Then::FinishClosing, QueueRequest::Cancel, context);
            self.mark(false, context);
            self.wait_for_confirms();
        }
        self.keep_closing(session, context);
    }

    pub(super) fn cancel_or_finish(&mut self, seats: Seats, session: &mut Session, context: &mut Context<'_>) {
        if seats.left.len() > 0 {
            self.ask_next(seats, Then::FinishClosing, QueueRequest::Cancel, context);
        } else {
            self.finish_closing(session, context);
        }
    }

    fn ask_next(
        &mut self,
        mut seats: Seats,
        then: fn(Seats) -> Then,
        request: fn(Seat) -> QueueRequest,
        context: &mut Context<'_>,
    ) {
        let lot: Vec<_> = seats.left.by_ref().take(seats.lot).collect();
        self.wait(then(seats), false);
        lot.into_iter().for_each(|(queue, seat)| self.ask(queue, request(seat), context));
    }

    fn finish_closing(&mut self, session: &mut Session, context: &mut Context<'_>) {
        if self.is_counted {
            session.leave(Occupant::Channel, context);
        }
        context.commons.meter.add(ShardCounter::PublishersClosed, (self.published > 0).into());
        context.commons.upkeep.remove(self.consumers.upkeep_bytes);
        let fresh = Self { stash: std::mem::take(&mut self.stash), ..Self::new(self.id) };
        let Self { phase, is_orphan, .. } = std::mem::replace(self, fresh);
        match phase {
            Phase::Closing(Closer::Client) => session.output.send(self.id.number, ChannelCloseOk {}),
            Phase::Closing(Closer::Broker(Fault { exception, method })) => {
                let text = exception.reply_text();
                let (reply_code, reply_text) = (exception.code() as u16, text.as_bytes());
                session.output.send(
                    self.id.number,
                    ChannelClose { reply_code, reply_text, class_id: method.class, method_id: method.method },
                );
                if !is_orphan {
                    self.phase = Phase::AwaitingCloseOk;
                }
            }
            _ => {}
        }
    }

    fn keep_closing(&mut self, session: &mut Session, context: &mut Context<'_>) {
        self.proceed_if_answered(&[], session, context).expect("the steps of closing refuse nothing");
    }
}
