//! One client: bytes in, commands to shards out, and the reverse.
//!
//! Frames are handled where they lie in the read buffer. A channel that waits for an answer, or
//! may not publish just now, keeps its frames in a stash, and the other channels go on.

mod access;
mod channel;
mod closing;
mod commons;
mod credit;
mod dispatch;
mod effort;
mod faults;
mod handshake;
mod heartbeat;
mod hoard;
mod input;
mod login;
mod output;
mod peer;
mod report;
mod unread;
mod upkeep;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use self::access::Access;
use self::channel::Channel;
use self::closing::Farewell;
pub use self::commons::Commons;
use self::credit::Credit;
use self::effort::Effort;
use self::faults::Fault;
use self::heartbeat::Heartbeat;
use self::hoard::Hoard;
pub use self::login::Login;
pub use self::output::Output;
pub use self::peer::{Peer, Transport};
pub use self::report::{ChannelReport, ConnectionReport, ConsumerReport, Particulars};
use self::unread::Unread;
use crate::amqp::method::ConnectionUnblocked;
use crate::catalog::{Catalog, VhostId};
use crate::limits::{GETS_MAX, HANDSHAKE_FRAME_BYTES, HANDSHAKE_TIMEOUT_MS, HASTY_CLOSE_TIMEOUT_MS};
use crate::mail::{Outbox, ToChannel};
use crate::model::{ConnectionId, Millis, NEVER};

/// What a connection needs of its shard.
pub struct Context<'a> {
    pub now: Millis,
    pub catalog: &'a Catalog,
    pub outbox: &'a mut Outbox,
    pub commons: &'a mut Commons,
}

/// Stages only ever advance, so they are compared by order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    // The handshake, by what is expected next.
    Header,
    StartOk,
    LoggingIn,
    /// The login has failed, and the client will hear so in a moment.
    Refused,
    TuneOk,
    Open,
    Admission,
    Running,
    /// The broker has said that it stops, and takes only acknowledgements until the client agrees.
    Stopping,
    /// No more input is taken; stashed frames are still worked off.
    Draining,
    ClosingChannels,
    DeletingExclusiveQueues,
    Closed,
}

/// What becomes of input.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Intake {
    Open,
    /// Kept until the handshake has its answer.
    Held,
    /// Dropped: after a framing error nothing more can be understood.
    Over,
}

/// The part of a connection that its channels work with.
struct Session {
    id: ConnectionId,
    vhost: VhostId,
    user: Arc<str>,
    access: Option<Access>,
    is_internal: bool,
    /// The largest frame that the client takes, and the largest payload that we do.
    frame_max: usize,
    wants_cancel_notice: bool,
    wants_blocked_notice: bool,
    /// Whether an alarm has stopped its publishes.
    is_blocked: bool,
    /// Whether the connection is on its shard's list of held publishers.
    is_held: bool,
    output: Output,
    credit: Credit,
    effort: Effort,
    /// `basic.get`s that await their answers.
    gets: usize,
    hoard: Hoard,
    unread: Unread,
    /// No channel needs the clock before this.
    channels_deadline: Millis,
}

pub struct Connection {
    session: Session,
    peer: Peer,
    particulars: Particulars,
    stage: Stage,
    farewell: Farewell,
    /// The client has sent its own close before it could hear ours.
    close_crossed: bool,
    /// Whether it counts towards the limit on connections.
    is_counted: bool,
    /// When the handshake or the closing has taken too long.
    stage_deadline: Millis,
    /// The start of a frame that the last read ended in.
    partial: Vec<u8>,
    intake: Intake,
    held_input: Vec<u8>,
    /// A verdict on the login or on the admission is on its way.
    awaits_answer: bool,
    /// When the client may hear that its login has failed.
    refusal_at: Millis,
    /// By number.
    channels: Vec<Option<Box<Channel>>>,
    open_channels: usize,
    channel_max: u16,
    /// The channels that have frames in their stashes, and the size of those.
    stashing: BTreeSet<u16>,
    stash_bytes: usize,
    heartbeat: Heartbeat,
}

impl Connection {
    pub fn new(id: ConnectionId, peer: Peer, now: Millis) -> Self {
        Self {
            session: Session {
                id,
                vhost: VhostId::default(),
                user: Arc::default(),
                access: None,
                is_internal: peer.transport == Transport::Internal,
                frame_max: HANDSHAKE_FRAME_BYTES,
                wants_cancel_notice: false,
                wants_blocked_notice: false,
                is_blocked: false,
                is_held: false,
                output: Output::default(),
                credit: Credit::default(),
                effort: Effort::default(),
                gets: 0,
                hoard: Hoard::default(),
                unread: Unread::NOTHING,
                channels_deadline: NEVER,
            },
            peer,
            particulars: Particulars { connected_at: now, ..Particulars::default() },
            stage: Stage::Header,
            farewell: Farewell::NotYet,
            close_crossed: false,
            is_counted: false,
            stage_deadline: now + HANDSHAKE_TIMEOUT_MS,
            partial: Vec::new(),
            intake: Intake::Open,
            held_input: Vec::new(),
            awaits_answer: false,
            refusal_at: NEVER,
            channels: Vec::new(),
            open_channels: 0,
            channel_max: 0,
            stashing: BTreeSet::new(),
            stash_bytes: 0,
            heartbeat: Heartbeat::NONE,
        }
    }

    #[inline]
    pub fn output(&self) -> &Output {
        &self.session.output
    }

    pub fn handle_written(&mut self, bytes: usize, context: &mut Context<'_>) {
        self.particulars.sent_bytes += bytes as u64;
        if self.session.output.is_backed_up() {
            self.heartbeat.note_life();
        }
        let all = self.session.output.consume(bytes, &mut context.commons.spare_buffers);
        self.session.unread.handle_written(bytes, all, context.now);
        if all {
            if matches!(self.farewell, Farewell::AwaitHangUp) {
                self.stage_deadline = self.stage_deadline.min(context.now + HASTY_CLOSE_TIMEOUT_MS);
            }
            self.session.credit.repay_deliveries(self.session.id, false, context.outbox);
            self.resume(context);
        }
    }

    #[inline]
    pub fn handle_mail(&mut self, number: u16, mail: ToChannel, buffers: &[Bytes], context: &mut Context<'_>) {
        if number == 0 {
            // The connection itself asks only for admission, and to delete its exclusive queues.
            return match mail {
                ToChannel::Answer(answer) if self.awaits_answer => self.handle_admission(answer, context),
                _ => self.finish_closing(context),
            };
        }
        self.session.output.borrow_buffer(&mut context.commons.spare_buffers);
        let channel = self.channels[usize::from(number)].as_mut().expect("a channel outlives its mail");
        let (was_waiting, gets) = (channel.is_waiting(), self.session.gets);
        if let Err(fault) = channel.handle_mail(mail, buffers, &mut self.session, context) {
            self.handle_fault(number, fault, context);
        }
        if was_waiting {
            self.resume_channel(number, context);
            // The answer to a get may let another channel's go ahead.
            if gets == GETS_MAX { self.resume(context) } else { self.settle_down(context) }
        } else {
            self.session.review_unread(context);
        }
    }

    pub fn handle_publish_credit(&mut self, bytes: usize, context: &mut Context<'_>) {
        self.session.credit.handle_returned(bytes, context.commons);
        self.resume(context);
    }

    /// The shard has room for unfinished messages again, or it is this connection's turn to finish one.
    pub fn release_hoard(&mut self, context: &mut Context<'_>) {
        self.session.hoard.waits_until = None;
        self.settle_down(context);
    }

    /// A publisher that is out of credit isn't read, so no publish would bring it the notice.
    #[inline]
    pub fn notice_alarm(&mut self, context: &mut Context<'_>) {
        if context.commons.alarm.is_some()
            && self.stage == Stage::Running
            && self.session.credit.publish_room_bytes() == 0
        {
            self.session.hold(context.commons);
        }
    }

    /// The shard lets publishers go on.
    pub fn release(&mut self, context: &mut Context<'_>) {
        self.session.is_held = false;
        if std::mem::take(&mut self.session.is_blocked) && self.session.wants_blocked_notice {
            self.session.output.send(0, ConnectionUnblocked {});
        }
        self.resume(context);
    }

    #[inline]
    pub fn deadline(&self) -> Millis {
        self.stage_deadline
            .min(self.heartbeat.next_tick_at)
            .min(self.session.channels_deadline)
            .min(self.session.hoard.deadline())
            .min(self.session.unread.deadline)
            .min(self.session.effort.deadline())
    }

    pub fn handle_timer(&mut self, context: &mut Context<'_>) {
        if context.now >= self.stage_deadline && self.stage == Stage::Refused {
            self.refuse_login(context);
        } else if context.now >= self.stage_deadline {
            if self.stage < Stage::Running {
                tracing::info!(peer = %self.peer.address, "the handshake took too long");
            }
            self.hang_up(context);
        }
        if context.now >= self.session.unread.deadline {
            self.handle_stopped_reader(context);
        }
        if self.session.effort.handle_timer(context.now) {
            self.resume(context);
        }
        if context.now >= self.heartbeat.next_tick_at {
            self.handle_heartbeat_tick(context);
        }
        if context.now >= self.session.channels_deadline {
            self.session.channels_deadline = NEVER;
            for number in 0..self.channels.len() {
                if let Some(Err(fault)) =
                    self.channels[number].as_mut().map(|channel| channel.handle_timer(&mut self.session, context))
                {
                    self.handle_fault(number as u16, fault, context);
                }
            }
        }
        self.settle_down(context);
    }
}
