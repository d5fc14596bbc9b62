//! `basic.qos`. A consumer's own limit is kept by its queue. The channel-wide one is kept here, and
//! granted to the queues that ask for it: dividing it ahead of time would starve some at prefetch 1.

use std::collections::VecDeque;

use super::consume::Consumer;
use super::waiting::Then;
use super::{Channel, Context, Session};
use crate::amqp::method::{BasicQos, BasicQosOk};
use crate::amqp::{Exception, Method, ReplyCode};
use crate::mail::{Prefetch, ToQueue};
use crate::model::{ConsumerId, Millis};

/// A qos that no `basic.consume` follows within this time was meant for the consumers that exist,
/// and raises their limits. Celery makes room for tasks that it holds in that way.
const RAISE_DELAY_MS: u64 = 100;

/// Limits are 0 where there is none.
#[derive(Default)]
pub(super) struct Quota {
    per_consumer: u16,
    pub raise_at: Option<Millis>,
    raised: bool,
    shared: u16,
    granted: u64,
    /// Consumers that were refused a grant, in the order in which they will get one.
    wanting: VecDeque<ConsumerId>,
}

impl Quota {
    pub fn per_consumer(&self) -> u16 {
        self.per_consumer
    }

    pub fn shared(&self) -> u16 {
        self.shared
    }

    pub fn prefetch_of(&self, consumer: &Consumer) -> Prefetch {
        let own = match (consumer.prefetch, self.per_consumer) {
            (own, _) if !self.raised => own,
            (0, _) | (_, 0) => 0,
            (own, raised) => own.max(raised),
        };
        if consumer.no_ack { Prefetch::default() } else { Prefetch { own, shared: self.shared > 0 } }
    }

    /// The consumer has used or returned part of its grant.
    #[inline]
    pub fn reclaim(&mut self, consumer: &mut Consumer, count: u32) {
        let count = count.min(consumer.granted);
        consumer.granted -= count;
        self.granted -= u64::from(count);
    }

    pub fn forget(&mut self, id: ConsumerId, consumer: &mut Consumer) {
        self.reclaim(consumer, u32::MAX);
        self.wanting.retain(|&wanting| wanting != id);
    }
}

impl Channel {
    pub(super) fn set_qos(
        &mut self,
        qos: BasicQos,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        if qos.prefetch_size != 0 {
            return Err(ReplyCode::NotImplemented.because(format!("prefetch_size!=0 ({})", qos.prefetch_size)));
        }
        // As in RabbitMQ, a limit for each consumer takes the place of the channel's.
        self.quota.shared = if qos.global { qos.prefetch_count } else { 0 };
        if !qos.global {
            self.quota.per_consumer = qos.prefetch_count;
            if !self.quota.raised && !self.consumers.is_empty() {
                let raise_at = *self.quota.raise_at.get_or_insert(context.now + RAISE_DELAY_MS);
                session.channels_deadline = session.channels_deadline.min(raise_at);
            }
        }
        if self.quota.shared == 0 {
            self.quota.wanting.clear();
        }
        self.update_prefetch(context);
        self.grant_freed_room(context);
        self.wait(Then::Reply(Method::BasicQosOk(BasicQosOk {})), false);
        self.mark(false, context);
        self.proceed_if_answered(&[], session, context)
    }

    pub(super) fn raise_prefetch_if_due(&mut self, context: &mut Context<'_>) {
        if self.quota.raise_at.take_if(|at| *at <= context.now).is_some() {
            self.quota.raised = true;
            self.update_prefetch(context);
        }
    }

    /// The last qos was for a new consumer after all.
    pub(super) fn restore_prefetch(&mut self, context: &mut Context<'_>) {
        self.quota.raise_at = None;
        if std::mem::take(&mut self.quota.raised) {
            self.update_prefetch(context);
        }
    }

    pub(super) fn handle_want(&mut self, consumer: ConsumerId, context: &mut Context<'_>) {
        let room = self.room();
        if room == 0 && self.quota.shared > 0 {
            self.quota.wanting.push_back(consumer);
        }
        self.grant(consumer, room, context);
    }

    pub(super) fn handle_ungrant(&mut self, consumer: ConsumerId, count: u32, context: &mut Context<'_>) {
        self.quota.reclaim(self.consumers.get(consumer), count);
        self.grant_freed_room(context);
    }

    #[inline]
    pub(super) fn grant_freed_room(&mut self, context: &mut Context<'_>) {
        while !self.quota.wanting.is_empty() && self.room() > 0 {
            let share = self.room().div_ceil(self.quota.wanting.len() as u32);
            if let Some(consumer) = self.quota.wanting.pop_front() {
                self.grant(consumer, share, context);
            }
        }
    }

    fn room(&self) -> u32 {
        u64::from(self.quota.shared).saturating_sub(self.ledger.consumed + self.quota.granted) as u32
    }

    fn grant(&mut self, id: ConsumerId, count: u32, context: &mut Context<'_>) {
        let consumer = self.consumers.get(id);
        consumer.granted += count;
        self.quota.granted += u64::from(count);
        context.outbox.to_queue(consumer.source.queue, ToQueue::Grant { seat: consumer.source.seat, count });
    }

    fn update_prefetch(&mut self, context: &mut Context<'_>) {
        for consumer in self.consumers.iter_mut() {
            let prefetch = self.quota.prefetch_of(consumer);
            if std::mem::replace(&mut consumer.told, prefetch) != prefetch {
                context
                    .outbox
                    .to_queue(consumer.source.queue, ToQueue::SetPrefetch { seat: consumer.source.seat, prefetch });
                self.unmarked.insert(consumer.source.queue.shard);
            }
        }
    }
}
