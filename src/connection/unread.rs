//! Output that a client doesn't read.
//!
//! The queues' shards keep account of deliveries; here it is kept of returns and the answers to
//! gets. While either account is full, large messages go to nobody, so a client that holds some
//! and has stopped reading is disconnected. At any other time it may take as long as it likes.

use super::{Commons, Connection, Context, Session};
use crate::amqp::{Exception, ReplyCode};
use crate::limits::{UNREAD_FLOOR_BYTES, UNREAD_PATIENCE_MS, UNREAD_PROGRESS_BYTES, UNREAD_REVIEW_MS};
use crate::model::{Millis, NEVER};

pub(super) struct Unread {
    /// What the shard's account has of this connection.
    reply_bytes: usize,
    /// When the client counts as having stopped, and what it has read towards putting that off.
    pub deadline: Millis,
    progress_bytes: usize,
}

impl Unread {
    pub const NOTHING: Self = Self { reply_bytes: 0, deadline: NEVER, progress_bytes: 0 };

    #[inline]
    pub fn handle_written(&mut self, bytes: usize, all: bool, now: Millis) {
        self.progress_bytes += bytes;
        if all || self.progress_bytes >= UNREAD_PROGRESS_BYTES {
            (self.deadline, self.progress_bytes) = (if all { NEVER } else { now + UNREAD_PATIENCE_MS }, 0);
        }
    }
}

impl Commons {
    fn replies_are_jammed(&self) -> bool {
        self.unread_reply_bytes >= self.budget.unread_bytes
    }
}

impl Session {
    /// Whether a message of this size may be returned, or be the answer to a get.
    pub(super) fn check_reply_room(&self, bytes: usize, commons: &Commons) -> Result<(), Exception> {
        if commons.replies_are_jammed() && self.output.reply_bytes() + bytes > UNREAD_FLOOR_BYTES {
            return Err(ReplyCode::PreconditionFailed.because(format!(
                "returns and gets that clients haven't read take the {} bytes that a shard allows them",
                commons.budget.unread_bytes
            )));
        }
        Ok(())
    }

    /// Follows anything that may have added to the output, or emptied it.
    #[inline]
    pub(super) fn review_unread(&mut self, context: &mut Context<'_>) {
        let (unread, total) = (&mut self.unread, &mut context.commons.unread_reply_bytes);
        let reply_bytes = self.output.reply_bytes().saturating_sub(UNREAD_FLOOR_BYTES);
        *total = *total - std::mem::replace(&mut unread.reply_bytes, reply_bytes) + reply_bytes;
        if self.output.added_bytes() > UNREAD_FLOOR_BYTES {
            unread.deadline = if unread.deadline == NEVER { context.now + UNREAD_PATIENCE_MS } else { unread.deadline };
        } else {
            unread.deadline = NEVER;
        }
    }
}

impl Connection {
    pub(super) fn handle_stopped_reader(&mut self, context: &mut Context<'_>) {
        self.session.unread.deadline = context.now + UNREAD_REVIEW_MS;
        if context.commons.jammed_shards > 0 || context.commons.replies_are_jammed() {
            tracing::warn!(peer = %self.peer.address, "closing a connection that doesn't read, for want of its memory");
            self.hang_up(context);
        }
    }
}
