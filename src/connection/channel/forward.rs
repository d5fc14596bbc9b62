//! A whole record goes once to each shard that has a queue for it, or back to its publisher.

use bytes::Bytes;

use super::{Confirms, Context, Session, Unmarked};
use crate::amqp::ReplyCode;
use crate::amqp::method::BasicReturn;
use crate::catalog::REPLY_TO;
use crate::limits::{MESSAGE_OVERHEAD_BYTES, QUEUES_PER_CHARGE};
use crate::mail::{Origin, Parcel, Receipt};
use crate::model::{ChannelId, QueueId, Record, ShardCounter, Traits};

/// A whole record.
#[derive(Clone, Copy)]
pub(super) enum Message<'a> {
    /// Its head and its body.
    Parts([&'a [u8]; 2]),
    Whole(&'a Bytes),
}

impl Message<'_> {
    pub fn to_bytes(self) -> Bytes {
        match self {
            Self::Parts(parts) => parts.concat().into(),
            Self::Whole(record) => record.clone(),
        }
    }
}

/// Where a message goes, and what its queues need to know of it.
#[derive(Clone, Copy)]
pub(super) struct Envelope<'a> {
    pub queues: &'a [QueueId],
    pub traits: Traits,
    pub body_bytes: usize,
    pub mandatory: bool,
}

/// The parts of a channel that sending a message takes.
pub(super) struct Forwarder<'a> {
    pub channel: ChannelId,
    pub confirms: Option<&'a mut Confirms>,
    pub unmarked: &'a mut Unmarked,
}

impl Forwarder<'_> {
    #[inline(always)]
    pub fn forward(
        &mut self,
        message: Message<'_>,
        envelope: Envelope<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) {
        let receipt = self
            .confirms
            .as_ref()
            .map(|confirms| Receipt { origin: Origin::Channel(self.channel), first_tag: confirms.next_tag() });
        let mut shards = 0;
        for queues in envelope.queues.chunk_by(|left, right| left.shard == right.shard) {
            let shard = queues[0].shard;
            let payload = match message {
                Message::Parts(parts) => context.outbox.pack(shard, parts),
                Message::Whole(record) => context.outbox.carry(shard, record),
            };
            context.outbox.publish(queues, payload, envelope.body_bytes, envelope.traits, receipt);
            session.credit.charge_publish(
                shard,
                (payload.len() + MESSAGE_OVERHEAD_BYTES) * queues.len().div_ceil(QUEUES_PER_CHARGE),
            );
            self.unmarked.insert(shard);
            shards += 1;
        }
        let meter = &mut context.commons.meter;
        meter.add(ShardCounter::Received, 1);
        meter.add(ShardCounter::Routed, envelope.queues.len() as u64);
        if shards == 0 && envelope.mandatory {
            meter.add(ShardCounter::UnroutableReturned, 1);
            send_back(self.channel.number, &message.to_bytes(), session);
        } else if shards == 0 {
            meter.add(ShardCounter::UnroutableDropped, 1);
        }
        if let Some(confirms) = &mut self.confirms {
            confirms.expect(shards, self.channel.number, &mut session.output, context.commons);
        }
    }
}

#[cold]
fn send_back(channel: u16, bytes: &Bytes, session: &mut Session) {
    let record = Record::first(bytes);
    let (exchange, routing_key) = (record.exchange(), record.routing_key());
    // A reply to a requester that has left is not the replier's problem.
    if !(exchange.is_empty()
        && routing_key.strip_prefix(REPLY_TO.as_bytes()).is_some_and(|token| token.starts_with(b".")))
    {
        let method = BasicReturn {
            reply_code: ReplyCode::NoRoute as u16,
            reply_text: ReplyCode::NoRoute.name(),
            exchange,
            routing_key,
        };
        session.output.send_message(channel, method, Parcel::whole(bytes), session.frame_max);
    }
}
