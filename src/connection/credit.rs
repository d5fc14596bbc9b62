//! A connection's accounts with the shards: what it has published, and what they have delivered.
//!
//! Publish credit comes back when a shard has taken the messages and has room for more, never when
//! they are consumed. Acknowledgements, confirms and credit itself need none. So nothing waits in
//! a cycle.

use super::{Commons, Context, Session};
use crate::amqp::method::ConnectionBlocked;
use crate::limits::{CREDIT_LOT_BYTES, PUBLISH_WINDOW_BYTES};
use crate::mail::{Command, Outbox};
use crate::model::{ConnectionId, ShardId};

/// Bytes by shard.
#[derive(Default)]
struct Account {
    by_shard: Vec<usize>,
    total: usize,
}

impl Account {
    #[inline]
    fn add(&mut self, shard: ShardId, bytes: usize) {
        if self.by_shard.len() <= shard.index() {
            self.by_shard.resize(shard.index() + 1, 0);
        }
        self.by_shard[shard.index()] += bytes;
        self.total += bytes;
    }

    /// Empties the account if it has a lot's worth, or in any case.
    fn clear(&mut self, in_any_case: bool, mut send: impl FnMut(ShardId, usize)) -> usize {
        if self.total < CREDIT_LOT_BYTES && !in_any_case {
            return 0;
        }
        let entries = ShardId::all(self.by_shard.len()).zip(&mut self.by_shard);
        entries.filter(|(_, bytes)| **bytes > 0).for_each(|(shard, bytes)| send(shard, std::mem::take(bytes)));
        std::mem::take(&mut self.total)
    }
}

#[derive(Default)]
pub(super) struct Credit {
    published: Account,
    asked_bytes: usize,
    delivered: Account,
}

impl Credit {
    #[inline]
    pub fn publish_room_bytes(&self) -> usize {
        PUBLISH_WINDOW_BYTES.saturating_sub(self.published.total + self.asked_bytes)
    }

    pub fn is_settled(&self) -> bool {
        self.asked_bytes == 0
    }

    #[inline]
    pub fn charge_publish(&mut self, shard: ShardId, bytes: usize) {
        self.published.add(shard, bytes);
    }

    #[inline]
    pub fn charge_delivery(&mut self, shard: ShardId, bytes: usize) {
        self.delivered.add(shard, bytes);
    }

    pub fn ask_back(&mut self, connection: ConnectionId, in_any_case: bool, context: &mut Context<'_>) {
        let asked = self
            .published
            .clear(in_any_case, |shard, bytes| context.outbox.send(shard, Command::AskCredit { connection, bytes }));
        self.asked_bytes += asked;
        context.commons.transit_bytes += asked;
    }

    pub fn handle_returned(&mut self, bytes: usize, commons: &mut Commons) {
        self.asked_bytes -= bytes;
        commons.transit_bytes -= bytes;
    }

    /// Call when all deliveries so far have left.
    pub fn repay_deliveries(&mut self, connection: ConnectionId, in_any_case: bool, outbox: &mut Outbox) {
        self.delivered
            .clear(in_any_case, |shard, bytes| outbox.send(shard, Command::DeliveryCredit { connection, bytes }));
    }
}

impl Session {
    /// If not, the connection will be resumed when it may.
    #[inline(always)]
    pub(super) fn may_publish(&mut self, commons: &mut Commons) -> bool {
        // A connection that publishes little is no cause of congestion, and doesn't wait for it.
        let congested =
            commons.is_congested() && self.credit.published.total + self.credit.asked_bytes >= CREDIT_LOT_BYTES;
        if commons.alarm.is_some() || congested {
            self.hold(commons);
            return false;
        }
        self.credit.publish_room_bytes() > 0 && !self.effort.is_resting()
    }

    #[cold]
    pub(super) fn hold(&mut self, commons: &mut Commons) {
        if !std::mem::replace(&mut self.is_held, true) {
            commons.held.push_back(self.id.slot);
        }
        if let Some(reason) = commons.alarm
            && !std::mem::replace(&mut self.is_blocked, true)
            && self.wants_blocked_notice
        {
            self.output.send(0, ConnectionBlocked { reason });
        }
    }
}
