//! Consumers: asking queues for messages, and passing them on under delivery tags.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use slab::Slab;

use super::ledger::Source;
use super::waiting::Then;
use super::{Channel, Context, Phase, Session};
use crate::amqp::method::{BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk, BasicDeliver};
use crate::amqp::{Exception, ReplyCode, TableBuf};
use crate::catalog::{Catalog, ConsumerArguments, QueueEntry, QueueSpec, REPLY_TO, Right};
use crate::connection::ConsumerReport;
use crate::connection::upkeep::consumer_bytes;
use crate::mail::{Answer, Consume, Delivery, Outcome, Prefetch, QueueRequest, Run};
use crate::model::{ConsumerId, QueueId, Records, Seat, ShardCounter};

pub(super) struct Consumer {
    tag: Arc<str>,
    /// The seat is known once the queue has answered.
    pub source: Source,
    pub no_ack: bool,
    /// The limit that the consumer began with, and what its queue was last told.
    pub prefetch: u16,
    pub told: Prefetch,
    pub granted: u32,
    timeout_ms: Option<u64>,
    exclusive: bool,
    arguments: TableBuf,
}

#[derive(Default)]
pub(super) struct Consumers {
    slots: Slab<Consumer>,
    by_tag: HashMap<Arc<str>, ConsumerId, ahash::RandomState>,
    /// The consumer of direct replies, and the name of the queue behind it.
    pub replies: Option<(ConsumerId, Arc<str>)>,
    /// Tags whose queue is gone, and whose client doesn't know yet.
    ended: Vec<Arc<str>>,
    pub upkeep_bytes: usize,
}

impl Consumers {
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    #[inline]
    pub fn get(&mut self, id: ConsumerId) -> &mut Consumer {
        &mut self.slots[id.0 as usize]
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Consumer> {
        self.slots.iter_mut().map(|(_, consumer)| consumer)
    }

    pub fn seats(&self) -> Vec<(QueueId, Seat)> {
        self.slots.iter().map(|(_, consumer)| (consumer.source.queue, consumer.source.seat)).collect()
    }

    pub fn reports(&self) -> Vec<ConsumerReport> {
        let report = |(slot, consumer): (usize, &Consumer)| ConsumerReport {
            id: ConsumerId(slot as u32),
            tag: consumer.tag.clone(),
            queue: consumer.source.queue,
            no_ack: consumer.no_ack,
            exclusive: consumer.exclusive,
            prefetch: consumer.told.own,
            arguments: consumer.arguments.clone(),
        };
        self.slots.iter().map(report).collect()
    }

    #[inline]
    pub fn reply_queue(&self) -> Option<&str> {
        self.replies.as_ref().map(|(_, name)| &**name)
    }
}

impl Channel {
    pub(super) fn consume(
        &mut self,
        consume: BasicConsume<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let name = self.queue_name(consume.queue)?;
        if self.consumers.by_tag.contains_key(consume.consumer_tag) {
            return Err(
                ReplyCode::NotAllowed.because(format!("attempt to reuse consumer tag '{}'", consume.consumer_tag))
            );
        }
        let tag = if consume.consumer_tag.is_empty() {
            context.commons.fresh_name("amq.ctag-").into()
        } else {
            consume.consumer_tag.into()
        };
        if &*name == REPLY_TO {
            return self.declare_reply_queue(tag, consume, session, context);
        }
        self.subscribe(Self::readable_queue(&name, session, context)?, tag, consume, context).map(drop)
    }

    /// Whether the user may still read all that the channel consumes.
    pub fn check_consumers(&self, session: &Session, catalog: &Catalog) -> Result<(), Exception> {
        let names = self.consumers.seats().into_iter().filter_map(|(queue, _)| Some(&*catalog.queue(queue)?.spec.name));
        names
            .filter(|&name| Some(name) != self.consumers.reply_queue())
            .try_for_each(|name| session.may_on_queue(Right::Read, name))
    }

    pub(super) fn subscribe(
        &mut self,
        queue: &QueueEntry,
        tag: Arc<str>,
        consume: BasicConsume<'_>,
        context: &mut Context<'_>,
    ) -> Result<ConsumerId, Exception> {
        let ConsumerArguments { priority, timeout_ms, reading } =
            ConsumerArguments::check(&queue.spec, &consume, self.quota.per_consumer())?;
        self.restore_prefetch(context);
        let mut consumer = Consumer {
            tag: tag.clone(),
            source: Source { queue: queue.id, seat: Seat::NONE },
            no_ack: consume.no_ack,
            prefetch: self.quota.per_consumer(),
            told: Prefetch::default(),
            granted: 0,
            timeout_ms,
            exclusive: consume.exclusive,
            arguments: consume.arguments.to_buf(),
        };
        let bytes = consumer_bytes(&tag, consume.arguments.as_bytes());
        context.commons.upkeep.add_consumer(bytes, self.consumers.upkeep_bytes)?;
        self.consumers.upkeep_bytes += bytes;
        let prefetch = self.quota.prefetch_of(&consumer);
        consumer.told = prefetch;
        let id = ConsumerId(self.consumers.slots.insert(consumer) as u32);
        self.consumers.by_tag.insert(tag, id);
        self.wait(Then::ConsumeOk(id, queue.spec.clone()), consume.no_wait);
        self.ask_to_consume(
            queue.id,
            Consume { consumer: id, prefetch, priority, exclusive: consume.exclusive, reading },
            context,
        );
        Ok(id)
    }

    pub(super) fn finish_consume(
        &mut self,
        id: ConsumerId,
        queue: &QueueSpec,
        answer: Answer,
        no_wait: bool,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let Answer::Consuming { seat, timeout_ms } = answer else {
            self.remove_consumer(id, context);
            return Err(if let Answer::Refused(exception) = answer { exception } else { queue.resource().not_found() });
        };
        let consumer = self.consumers.get(id);
        (consumer.source.seat, consumer.timeout_ms) = (seat, consumer.timeout_ms.or(timeout_ms));
        if !no_wait {
            session.output.send(self.id.number, BasicConsumeOk { consumer_tag: &consumer.tag });
        }
        Ok(())
    }

    pub(super) fn cancel(&mut self, cancel: BasicCancel<'_>, session: &mut Session, context: &mut Context<'_>) {
        match self.consumers.by_tag.remove_entry(cancel.consumer_tag) {
            Some((tag, id)) => {
                let Source { queue, seat } = self.consumers.get(id).source;
                self.wait(Then::CancelOk(id, tag), cancel.no_wait);
                self.ask(queue, QueueRequest::Cancel(seat), context);
            }
            None if cancel.no_wait => {}
            None => session.output.send(self.id.number, BasicCancelOk { consumer_tag: cancel.consumer_tag }),
        }
    }

    pub(super) fn finish_cancel(
        &mut self,
        id: ConsumerId,
        tag: &str,
        no_wait: bool,
        session: &mut Session,
        context: &mut Context<'_>,
    ) {
        self.remove_consumer(id, context);
        if !no_wait {
            session.output.send(self.id.number, BasicCancelOk { consumer_tag: tag });
        }
    }

    pub(super) fn handle_ended(&mut self, id: ConsumerId, session: &mut Session, context: &mut Context<'_>) {
        let tag = self.consumers.get(id).tag.clone();
        if self.consumers.by_tag.contains_key(&tag) && session.wants_cancel_notice {
            self.consumers.ended.push(tag);
        }
        self.remove_consumer(id, context);
        self.announce_ended_consumers(session);
    }

    /// Not during a method: a client that deletes the queue that it consumes expects `delete-ok` first.
    pub(super) fn announce_ended_consumers(&mut self, session: &mut Session) {
        if !self.is_waiting() && matches!(self.phase, Phase::Open) {
            for tag in self.consumers.ended.drain(..) {
                session.output.send(self.id.number, BasicCancel { consumer_tag: &tag, no_wait: true });
            }
        }
    }

    /// The consumer may be gone already, if its queue was deleted while it was being cancelled.
    fn remove_consumer(&mut self, id: ConsumerId, context: &mut Context<'_>) {
        if let Some(mut consumer) = self.consumers.slots.try_remove(id.0 as usize) {
            let bytes = consumer_bytes(&consumer.tag, consumer.arguments.as_table().as_bytes());
            context.commons.upkeep.remove(bytes);
            self.consumers.upkeep_bytes -= bytes;
            self.consumers.by_tag.remove(&consumer.tag);
            self.consumers.replies.take_if(|(replies, _)| *replies == id);
            self.quota.forget(id, &mut consumer);
            self.grant_freed_room(context);
        }
    }

    #[inline]
    pub(super) fn deliver(
        &mut self,
        Delivery { consumer: id, run }: Delivery,
        buffers: &[Bytes],
        session: &mut Session,
        context: &mut Context<'_>,
    ) {
        let consumer = self.consumers.get(id);
        let Consumer { source, no_ack, timeout_ms, .. } = *consumer;
        self.quota.reclaim(consumer, run.count);
        session.credit.charge_delivery(source.queue.shard, run.cost());
        let Some(first_tag) = self.accept(run, source, no_ack, timeout_ms, session, context) else { return };

        let (consumer_tag, parcel) = (self.consumers.get(id).tag.as_bytes(), run.payload.open(buffers));
        for (delivery_tag, record) in (first_tag..).zip(Records(parcel.bytes)) {
            let (exchange, routing_key) = (record.exchange(), record.routing_key());
            let method =
                BasicDeliver { consumer_tag, delivery_tag, redelivered: run.redelivered, exchange, routing_key };
            session.output.deliver(self.id.number, method, record, parcel, session.frame_max);
        }
    }

    /// Gives a run its delivery tags and returns the first. If the client can't have it, it goes back.
    #[inline(always)]
    pub(super) fn accept(
        &mut self,
        run: Run,
        source: Source,
        no_ack: bool,
        timeout_ms: Option<u64>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Option<u64> {
        let deliverable = matches!(self.phase, Phase::Open) && !session.output.is_muted();
        if deliverable {
            let (meter, count) = (&mut context.commons.meter, run.count.into());
            meter.add(if source.seat == Seat::NONE { ShardCounter::Fetched } else { ShardCounter::Delivered }, count);
            meter.add(ShardCounter::Redelivered, if run.redelivered { count } else { 0 });
        }
        if no_ack || !deliverable {
            let outcome = if deliverable { Outcome::Taken } else { Outcome::Unseen { redelivered: run.redelivered } };
            context.outbox.settle(source.queue, source.seat, run.range(), outcome);
            self.unmarked.insert(source.queue.shard);
            return deliverable.then(|| self.ledger.issue(run.count));
        }
        let first_tag = self.ledger.issue(run.count);
        self.ledger.record(first_tag, source, run.range());
        if let Some(timeout_ms) = timeout_ms {
            let deadline =
                self.ledger.set_timeout(first_tag..first_tag + u64::from(run.count), timeout_ms, context.now);
            session.channels_deadline = session.channels_deadline.min(deadline);
        }
        Some(first_tag)
    }
}
