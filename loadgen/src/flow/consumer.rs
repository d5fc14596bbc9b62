//! One connection's consuming: follows deliveries frame by frame, has them checked, and settles them.
//!
//! A consumer's tag is its queue's place in the connection's list, so a delivery needs no look-up by name.

use std::mem;

use anyhow::{Context, Result, ensure};
use shardmq::amqp::method::*;
use shardmq::amqp::{ContentHeader, Frame, FrameKind, Properties, TableBuf};

use super::audit::{Audit, Fate};
use super::stamp::STAMP_BYTES;
use super::{Plan, REPLY_QUEUE};
use crate::link::{CHANNEL, Link};
use crate::settings::{Ack, Phase, Wait};
use crate::wire::split_frame;

const ACK_FRAME_BYTES: usize = 21;
const ACK_TAG_OFFSET: usize = 11;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The end of a message's way.
    Sink,
    /// Sends each message back to its caller.
    Server,
    /// Takes the replies, which several servers may have reordered.
    Caller,
}

struct Source {
    name: String,
    channel: u16,
    ack_frame: [u8; ACK_FRAME_BYTES],
}

impl Source {
    fn new(name: String, channel: u16) -> Self {
        let mut ack_frame = Vec::new();
        BasicAck::default().encode(channel, &mut ack_frame);
        Self { name, channel, ack_frame: ack_frame.try_into().expect("an ack has a fixed size") }
    }
}

/// The delivery whose frames are arriving.
#[derive(Default)]
struct Delivery {
    source: usize,
    tag: u64,
    redelivered: bool,
    body_bytes: u64,
    missing_bytes: u64,
    stamp: Vec<u8>,
}

pub struct Consumer {
    role: Role,
    ack: Ack,
    polls: bool,
    reads_stream: bool,
    /// That of a delivery which isn't requeued.
    fate: Fate,
    sources: Vec<Source>,
    delivery: Delivery,
    /// The acks that wait for the end of a read, to be shuffled.
    held_acks: Vec<u8>,
    pub audit: Audit,
}

impl Consumer {
    /// Subscribes to its share of the queues. A drain only queues its requests: its time starts with them.
    pub fn subscribe(plan: &Plan, index: usize, link: &mut Link) -> Result<Self> {
        let settings = plan.settings;
        let places = (index % settings.places()..settings.places()).step_by(settings.consumers);
        let on_each_channel = |place| {
            let name = plan.topology.queue(place % settings.queues);
            (CHANNEL..=settings.channels).map(move |channel| (place, Source::new(name.clone(), channel)))
        };
        let (places, sources): (Vec<_>, _) = places.flat_map(on_each_channel).unzip();
        let role = if settings.calls > 0 { Role::Server } else { Role::Sink };
        let consumer = Self::new(plan, role, sources, Audit::new(plan, index, places.into_iter()));
        if consumer.polls {
            consumer.poll(&mut link.wire.out);
            return Ok(consumer);
        }
        if consumer.ack != Ack::None {
            let qos = BasicQos { prefetch_count: settings.prefetch, ..Default::default() };
            link.call_many(settings.channels.into(), BasicQosOk::ID, |link, index| {
                qos.encode(CHANNEL + index as u16, &mut link.wire.out)
            })?;
        }
        if plan.phase == Phase::Drain {
            (0..consumer.sources.len()).for_each(|source| consumer.send_consume(link, source));
        } else {
            link.call_many(consumer.sources.len(), BasicConsumeOk::ID, |link, source| {
                consumer.send_consume(link, source)
            })?;
        }
        Ok(consumer)
    }

    pub fn of_replies(plan: &Plan, link: &mut Link) -> Result<Self> {
        let sources = vec![Source::new(REPLY_QUEUE.to_owned(), CHANNEL)];
        let consumer = Self::new(plan, Role::Caller, sources, Audit::new(plan, 0, 0..1));
        consumer.send_consume(link, 0);
        link.await_method(BasicConsumeOk::ID)?;
        Ok(consumer)
    }

    fn new(plan: &Plan, role: Role, sources: Vec<Source>, audit: Audit) -> Self {
        let settings = plan.settings;
        let in_order =
            role == Role::Sink && settings.ack != Ack::Requeue && settings.wait == Wait::None && settings.groups == 0;
        Self {
            role,
            ack: if role == Role::Caller { Ack::None } else { settings.ack },
            polls: settings.get && role != Role::Caller,
            reads_stream: settings.is_stream(),
            fate: if in_order { Fate::Arrives } else { Fate::ArrivesInAnyOrder },
            sources,
            delivery: Delivery::default(),
            held_acks: Vec::new(),
            audit,
        }
    }

    fn send_consume(&self, link: &mut Link, source: usize) {
        let Source { name: queue, channel, .. } = &self.sources[source];
        let arguments: TableBuf =
            self.reads_stream.then_some(("x-stream-offset", "first".into())).into_iter().collect();
        let (no_ack, arguments) = (self.ack == Ack::None, arguments.as_table());
        BasicConsume { queue, consumer_tag: &source.to_string(), no_ack, arguments, ..Default::default() }
            .encode(*channel, &mut link.wire.out);
    }

    /// RabbitMQ's channels hold back acks for a busy quorum queue. A cancel passes them on; a close would drop them.
    pub fn cancel(&self, link: &mut Link) {
        for source in 0..if self.polls { 0 } else { self.sources.len() } {
            BasicCancel { consumer_tag: &source.to_string(), no_wait: true }
                .encode(self.sources[source].channel, &mut link.wire.out);
        }
    }

    fn poll(&self, out: &mut Vec<u8>) {
        let queue = &self.sources[self.delivery.source].name;
        BasicGet { ticket: 0, queue, no_ack: self.ack == Ack::None }.encode(CHANNEL, out);
    }

    pub fn poll_next(&mut self, out: &mut Vec<u8>) {
        self.delivery.source = (self.delivery.source + 1) % self.sources.len();
        self.poll(out);
    }

    /// The common case, in a straight line: handles the deliveries of three frames that `input`
    /// starts with, and returns the rest. Whatever else comes is left to be handled frame by frame.
    #[inline(never)]
    pub fn handle_whole_deliveries<'a>(&mut self, mut input: &'a [u8], out: &mut Vec<u8>) -> Result<&'a [u8]> {
        while let Some((method, rest)) = split_frame(input, FrameKind::Method)
            && MethodId::of(method) == Ok(BasicDeliver::ID)
            && let Some((header, rest)) = split_frame(rest, FrameKind::Header)
            && let Some((body, rest)) = split_frame(rest, FrameKind::Body)
        {
            self.handle_deliver(BasicDeliver::decode(method)?)?;
            self.handle_header(header, out)?;
            self.handle_body(body, out)?;
            input = rest;
        }
        Ok(input)
    }

    #[inline(always)]
    pub fn handle_deliver(&mut self, deliver: BasicDeliver) -> Result<()> {
        let digit = |number: usize, byte: &u8| number.wrapping_mul(10).wrapping_add(byte.wrapping_sub(b'0').into());
        let source = deliver.consumer_tag.iter().fold(0, digit);
        ensure!(source < self.sources.len(), "the broker delivered to an unknown consumer tag");
        self.delivery.source = source;
        self.begin(deliver.delivery_tag, deliver.redelivered)
    }

    #[inline(always)]
    pub fn begin(&mut self, tag: u64, redelivered: bool) -> Result<()> {
        ensure!(self.delivery.missing_bytes == 0, "the broker began a delivery in the middle of another");
        (self.delivery.tag, self.delivery.redelivered) = (tag, redelivered);
        Ok(())
    }

    #[inline(always)]
    pub fn handle_header(&mut self, payload: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let header = ContentHeader::decode(payload)?;
        (self.delivery.body_bytes, self.delivery.missing_bytes) = (header.body_size, header.body_size);
        if self.role == Role::Server {
            begin_reply(header, out)?;
        } else if self.reads_stream {
            self.audit.check_offset(self.delivery.source, header.properties)?;
        }
        if header.body_size == 0 {
            if self.role != Role::Server {
                self.check(&[]);
            }
            self.settle(out);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn handle_body(&mut self, payload: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let (length, missing_bytes) = (payload.len() as u64, self.delivery.missing_bytes);
        ensure!(length <= missing_bytes && missing_bytes > 0, "the broker sent more of a body than it announced");
        self.delivery.missing_bytes -= length;
        if self.role == Role::Server {
            Frame { kind: FrameKind::Body, channel: CHANNEL, payload }.encode(out);
        } else if length == self.delivery.body_bytes {
            self.check(payload);
        } else {
            self.handle_part(payload);
        }
        if length == missing_bytes {
            self.settle(out);
        }
        Ok(())
    }

    /// A message counts when it is whole, so the stamp is kept until the last of its frames.
    fn handle_part(&mut self, part: &[u8]) {
        let stamp = &mut self.delivery.stamp;
        stamp.extend_from_slice(&part[..part.len().min(STAMP_BYTES - stamp.len())]);
        if self.delivery.missing_bytes == 0 {
            let stamp = mem::take(stamp);
            self.check(&stamp);
        }
    }

    #[inline(always)]
    fn requeues(&self) -> bool {
        self.ack == Ack::Requeue && !self.delivery.redelivered
    }

    #[inline(always)]
    fn check(&mut self, body: &[u8]) {
        let fate = if self.requeues() { Fate::Requeued } else { self.fate };
        self.audit.check(self.delivery.source, body, self.delivery.body_bytes, fate);
    }

    #[inline(always)]
    fn settle(&mut self, out: &mut Vec<u8>) {
        let source = &self.sources[self.delivery.source];
        if self.requeues() {
            BasicReject { delivery_tag: self.delivery.tag, requeue: true }.encode(source.channel, out);
        } else if self.ack != Ack::None {
            let out = if self.ack == Ack::Shuffled { &mut self.held_acks } else { &mut *out };
            let start = out.len();
            out.extend_from_slice(&source.ack_frame);
            out[start + ACK_TAG_OFFSET..][..8].copy_from_slice(&self.delivery.tag.to_be_bytes());
        }
        if self.polls {
            self.poll_next(out);
        }
    }

    pub fn send_held_acks(&mut self, out: &mut Vec<u8>) {
        fastrand::shuffle(self.held_acks.as_chunks_mut::<ACK_FRAME_BYTES>().0);
        out.append(&mut self.held_acks);
    }
}

fn begin_reply(request: ContentHeader, out: &mut Vec<u8>) -> Result<()> {
    const NO_PROPERTIES: &[u8] = &[0, 0];
    let routing_key = Properties::decode(request.properties)?.reply_to.context("a call arrived without reply_to")?;
    BasicPublish { routing_key, ..Default::default() }.encode(CHANNEL, out);
    ContentHeader::basic(request.body_size, NO_PROPERTIES).encode(CHANNEL, out);
    Ok(())
}
