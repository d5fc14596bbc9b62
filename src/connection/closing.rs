//! How a connection ends, whoever ends it.
//!
//! Its channels give back what they hold and its exclusive queues go. Only then does the client
//! hear of it, so that whatever the client does next sees all that done.

use super::{Connection, Context, Fault, Intake, Stage};
use crate::amqp::method::{ConnectionClose, ConnectionCloseOk};
use crate::amqp::{Frame, ReplyCode};
use crate::catalog::Change;
use crate::limits::{CLOSE_TIMEOUT_MS, HASTY_CLOSE_TIMEOUT_MS};
use crate::mail::{Command, Occupant};
use crate::model::{NEVER, ShardId};

/// What is still to be said.
pub(super) enum Farewell {
    NotYet,
    OweClose(Fault),
    OweCloseOk,
    AwaitCloseOk,
    /// After `close-ok` the client closes the socket. Some report an error if the broker is first.
    AwaitHangUp,
    /// The socket can close once the output is written.
    Said,
}

impl Connection {
    pub fn wants_socket_closed(&self) -> bool {
        matches!(self.farewell, Farewell::Said) && self.session.output.is_empty()
    }

    /// Whether the connection has nothing more to do with queues.
    pub fn is_closed(&self) -> bool {
        self.stage == Stage::Closed
    }

    /// Whether no mail for the connection can be on its way, so that its slot may be reused.
    pub fn is_finished(&self) -> bool {
        self.is_closed() && self.wants_socket_closed() && self.session.credit.is_settled()
    }

    /// The client is gone, but its last publishes and acknowledgements may still be in the socket.
    pub fn handle_write_failure(&mut self, context: &mut Context<'_>) {
        self.session.output.abandon(&mut context.commons.spare_buffers);
        self.stage_deadline = self.stage_deadline.min(context.now + HASTY_CLOSE_TIMEOUT_MS);
        self.resume(context);
    }

    /// The socket has ended or failed, or is given up.
    pub fn hang_up(&mut self, context: &mut Context<'_>) {
        self.session.output.abandon(&mut context.commons.spare_buffers);
        (self.intake, self.stage_deadline) = (Intake::Over, NEVER);
        self.heartbeat.stop();
        if context.commons.alarm.is_some() {
            self.drop_stashes(context.commons);
        }
        self.drain(Farewell::Said, context);
        self.resume(context);
    }

    /// The broker stops. Acknowledgements that the client has sent by the time it hears so still count.
    pub fn stop(&mut self, context: &mut Context<'_>) {
        let fault =
            ReplyCode::ConnectionForced.because("broker forced connection closure with reason 'shutdown'").into();
        match self.stage {
            Stage::Running => {
                self.send_close(&fault);
                self.stage = Stage::Stopping;
                self.channels
                    .iter_mut()
                    .flatten()
                    .for_each(|channel| channel.abandon_content(&mut self.session, context));
                self.resume(context);
            }
            Stage::Header => self.hang_up(context),
            _ if matches!(self.farewell, Farewell::AwaitHangUp) => self.farewell = Farewell::Said,
            stage if stage < Stage::Running => self.close(fault, context),
            _ if context.commons.alarm.is_some() => self.hang_up(context),
            _ => {}
        }
        if !self.wants_socket_closed() {
            self.stage_deadline = self.stage_deadline.min(context.now + HASTY_CLOSE_TIMEOUT_MS);
        }
    }

    /// An operator ends the connection, or has taken away its user's rights.
    pub fn force_close(&mut self, reason: &str, context: &mut Context<'_>) {
        self.close(ReplyCode::ConnectionForced.because(reason).into(), context);
    }

    pub(super) fn close(&mut self, fault: Fault, context: &mut Context<'_>) {
        if matches!(self.farewell, Farewell::NotYet | Farewell::OweCloseOk) {
            tracing::warn!(peer = %self.peer.address, cause = fault.exception.text(), "closing a connection");
            let hasty = self.intake == Intake::Over || self.stage < Stage::Running;
            self.stage_deadline = context.now + if hasty { HASTY_CLOSE_TIMEOUT_MS } else { CLOSE_TIMEOUT_MS };
            self.close_crossed = matches!(self.farewell, Farewell::OweCloseOk);
            self.farewell = Farewell::OweClose(fault);
        }
        self.begin_closing(context);
    }

    /// Closes once the frames that have arrived are worked off.
    pub(super) fn drain(&mut self, farewell: Farewell, context: &mut Context<'_>) {
        self.farewell = farewell;
        self.stage = self.stage.max(Stage::Draining);
        self.settle_down(context);
    }

    pub(super) fn begin_closing(&mut self, context: &mut Context<'_>) {
        if self.stage < Stage::ClosingChannels {
            self.stage = Stage::ClosingChannels;
            if self.intake == Intake::Held {
                (self.intake, self.held_input) = (Intake::Open, Vec::new());
            }
            self.drop_stashes(context.commons);
            for number in 0..self.channels.len() {
                if let Some(channel) = &mut self.channels[number] {
                    channel.close_silently(&mut self.session, context);
                }
                self.forget_if_closed(number as u16, context.commons);
            }
        }
        self.settle_down(context);
    }

    pub(super) fn handle_frame_while_closing(&mut self, frame: Frame<'_>, context: &mut Context<'_>) {
        match (&self.farewell, frame.method_id()) {
            (Farewell::AwaitCloseOk, Some(ConnectionCloseOk::ID)) => self.drain(Farewell::Said, context),
            (Farewell::AwaitCloseOk, Some(ConnectionClose::ID)) => {
                self.session.output.send_past_mute(ConnectionCloseOk {});
                self.drain(Farewell::Said, context);
            }
            (Farewell::OweClose(_), Some(ConnectionClose::ID)) => self.close_crossed = true,
            _ => {}
        }
    }

    /// Follows anything that may have published, or let the closing get further.
    pub(super) fn settle_down(&mut self, context: &mut Context<'_>) {
        self.session.credit.ask_back(self.session.id, false, context);
        self.notice_alarm(context);
        self.session.review_hoard(context);
        self.session.review_unread(context);
        self.repay_last_deliveries(context);
        if self.stage == Stage::Draining && self.stashing.is_empty() {
            return self.begin_closing(context);
        }
        if self.stage == Stage::ClosingChannels && self.open_channels == 0 && !self.awaits_answer {
            if context.catalog.has_exclusive_queues(self.session.id) {
                self.stage = Stage::DeletingExclusiveQueues;
                let (change, channel) =
                    (Change::DeleteExclusiveQueues(self.session.id), Some(self.session.id.channel(0)));
                context.outbox.send(ShardId::SEQUENCER, Command::Propose { change, channel });
            } else {
                self.finish_closing(context);
            }
        }
    }

    pub(super) fn finish_closing(&mut self, context: &mut Context<'_>) {
        self.stage = Stage::Closed;
        self.heartbeat.stop();
        if self.is_counted {
            context.commons.connections -= 1;
            self.session.leave(Occupant::Connection, context);
        }
        if self.session.is_held {
            context.commons.held.retain(|&slot| slot != self.session.id.slot);
        }
        self.session.credit.ask_back(self.session.id, true, context);
        self.session.review_hoard(context);
        self.repay_last_deliveries(context);
        match std::mem::replace(&mut self.farewell, Farewell::Said) {
            Farewell::OweClose(fault) => {
                self.send_close(&fault);
                if self.close_crossed {
                    self.session.output.send_past_mute(ConnectionCloseOk {});
                    self.farewell = Farewell::Said;
                }
            }
            Farewell::OweCloseOk => {
                self.session.output.send(0, ConnectionCloseOk {});
                self.farewell = Farewell::AwaitHangUp;
            }
            other => self.farewell = other,
        }
        self.session.output.mute();
        if !self.wants_socket_closed() {
            self.stage_deadline = self.stage_deadline.min(context.now + CLOSE_TIMEOUT_MS);
        }
        tracing::debug!(peer = %self.peer.address, "connection closed");
    }

    /// Deliveries take memory until they have left, even if their channels are long closed.
    fn repay_last_deliveries(&mut self, context: &mut Context<'_>) {
        if self.is_closed() && self.session.output.is_empty() {
            self.session.credit.repay_deliveries(self.session.id, true, context.outbox);
        }
    }

    fn send_close(&mut self, Fault { exception, method }: &Fault) {
        let text = exception.reply_text();
        let (reply_code, reply_text) = (exception.code() as u16, text.as_bytes());
        self.session
            .output
            .send(0, ConnectionClose { reply_code, reply_text, class_id: method.class, method_id: method.method });
        self.session.output.mute();
        self.farewell = Farewell::AwaitCloseOk;
    }
}
