//! `basic.get`. No delivery window covers its answer, which counts among the connection's replies instead.

use std::sync::Arc;

use bytes::Bytes;

use super::ledger::Source;
use super::waiting::{Then, clamp};
use super::{Channel, Context, Session};
use crate::amqp::Exception;
use crate::amqp::method::{BasicGet, BasicGetEmpty, BasicGetOk};
use crate::catalog::QueueSpec;
use crate::mail::{Answer, Outcome, QueueRequest};
use crate::model::{QueueId, Record, Seat, ShardCounter};

pub(super) struct Getting {
    queue: QueueId,
    spec: Arc<QueueSpec>,
    no_ack: bool,
}

impl Channel {
    pub(super) fn get(
        &mut self,
        get: BasicGet<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let queue = Self::readable_queue(&self.queue_name(get.queue)?, session, context)?;
        self.wait(Then::GetOk(Getting { queue: queue.id, spec: queue.spec.clone(), no_ack: get.no_ack }), false);
        self.ask(queue.id, QueueRequest::Get, context);
        session.gets += 1;
        Ok(())
    }

    pub(super) fn finish_get(
        &mut self,
        getting: &Getting,
        answer: &Answer,
        buffers: &[Bytes],
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        session.gets -= 1;
        match *answer {
            Answer::Refused(ref refusal) => return Err(refusal.clone()),
            Answer::Got { run, remaining, timeout_ms } => {
                let source = Source { queue: getting.queue, seat: Seat::NONE };
                session.check_reply_room(run.payload.len(), context.commons).inspect_err(|_| {
                    let unseen = Outcome::Unseen { redelivered: run.redelivered };
                    context.outbox.settle(source.queue, source.seat, run.range(), unseen);
                    self.unmarked.insert(source.queue.shard);
                })?;
                let Some(delivery_tag) = self.accept(run, source, getting.no_ack, timeout_ms, session, context) else {
                    return Ok(());
                };
                let parcel = run.payload.open(buffers);
                let record = Record::first(parcel.bytes);
                let (exchange, routing_key) = (record.exchange(), record.routing_key());
                let method = BasicGetOk {
                    delivery_tag,
                    redelivered: run.redelivered,
                    exchange,
                    routing_key,
                    message_count: clamp(remaining),
                };
                session.output.send_message(self.id.number, method, parcel, session.frame_max);
            }
            Answer::Empty => {
                context.commons.meter.add(ShardCounter::FetchedNothing, 1);
                session.output.send(self.id.number, BasicGetEmpty::default());
            }
            _ => return Err(getting.spec.resource().not_found()),
        }
        Ok(())
    }
}
