//! One connection's consuming: follows deliveries frame by frame, checks them and settles them.
//!
//! A consumer's tag is its queue's place in the connection's list, so a delivery needs no look-up by name.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use shardmq::amqp::method::*;
use shardmq::amqp::{ContentHeader, Frame, FrameKind, Properties};

use super::check::Order;
use super::stamp::{ID_BYTES, MessageId, STAMP_BYTES, Streams};
use super::{Flow, Plan, REPLY_QUEUE};
use crate::link::{CHANNEL, Link};
use crate::meter::lock;
use crate::report::Faults;
use crate::settings::{Ack, Phase};
use crate::wire::split_frame;

/// Beyond about one message in this time, only a sample of them is timed.
const SAMPLE_INTERVAL_NS: u64 = 2000;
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
    /// Where the queue's streams start in stamps, and in the ledger. They differ behind a fanout.
    first_stream: usize,
    first_entry: usize,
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
    ack_frame: [u8; ACK_FRAME_BYTES],
    polls: bool,
    body_bytes: u64,
    sources: Vec<Source>,
    streams_per_source: usize,
    orders: Vec<Order>,
    delivery: Delivery,
    latency_stride: u64,
    /// Zero for never, if the stamps come from another run's clock.
    until_timed: u64,
    /// What came since the last `report`.
    arrivals: Vec<MessageId>,
    unstamped: u64,
    sent_times_ns: Vec<u64>,
    pub faults: Faults,
}

impl Consumer {
    /// Subscribes to its share of the queues. A drain only queues its requests: its time starts with them.
    pub fn subscribe(plan: &Plan, index: usize, link: &mut Link) -> Result<Self> {
        let settings = plan.settings;
        let queues = (index % settings.queues..settings.queues).step_by(settings.consumers);
        let role = if settings.calls > 0 { Role::Server } else { Role::Sink };
        let consumer = Self::new(plan, role, queues.map(|queue| (queue, plan.topology.queue(queue))));
        if consumer.polls {
            consumer.poll(&mut link.wire.out);
            return Ok(consumer);
        }
        if consumer.ack != Ack::None {
            link.call(BasicQos { prefetch_count: settings.prefetch, ..Default::default() }, BasicQosOk::ID)?;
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
        let consumer = Self::new(plan, Role::Caller, [(0, REPLY_QUEUE.to_owned())].into_iter());
        consumer.send_consume(link, 0);
        link.await_method(BasicConsumeOk::ID)?;
        Ok(consumer)
    }

    fn new(plan: &Plan, role: Role, queues: impl Iterator<Item = (usize, String)>) -> Self {
        let settings = plan.settings;
        let streams = Streams::new(settings);
        let sources: Vec<_> = queues
            .map(|(queue, name)| Source {
                name,
                first_stream: streams.first_for(queue),
                first_entry: queue * streams.per_queue(),
            })
            .collect();
        let mut ack_frame = Vec::new();
        BasicAck::default().encode(CHANNEL, &mut ack_frame);
        Self {
            role,
            ack: if role == Role::Caller { Ack::None } else { settings.ack },
            ack_frame: ack_frame.try_into().expect("an ack has a fixed size"),
            polls: settings.get && role != Role::Caller,
            body_bytes: settings.size as u64,
            streams_per_source: streams.per_queue(),
            orders: vec![Order::default(); sources.len() * streams.per_queue()],
            sources,
            delivery: Delivery::default(),
            latency_stride: 1,
            until_timed: u64::from(plan.phase == Phase::Steady),
            arrivals: Vec::new(),
            unstamped: 0,
            sent_times_ns: Vec::new(),
            faults: Faults::default(),
        }
    }

    fn send_consume(&self, link: &mut Link, source: usize) {
        let (queue, no_ack) = (&self.sources[source].name, self.ack == Ack::None);
        link.send(BasicConsume { queue, consumer_tag: &source.to_string(), no_ack, ..Default::default() });
    }

    /// RabbitMQ's channels hold back acks for a busy quorum queue. A cancel passes them on; a close would drop them.
    pub fn cancel(&self, link: &mut Link) {
        for source in 0..if self.polls { 0 } else { self.sources.len() } {
            link.send(BasicCancel { consumer_tag: &source.to_string(), no_wait: true });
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
        }
        if header.body_size == 0 {
            self.check(&[]);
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

    /// Looks at the start of a body.
    #[inline(always)]
    fn check(&mut self, body: &[u8]) {
        if self.delivery.body_bytes != self.body_bytes {
            self.faults.foreign += 1;
            return;
        }
        let Some((id, rest)) = body.split_first_chunk::<ID_BYTES>() else {
            self.unstamped += u64::from(self.role != Role::Server && !self.requeues());
            return;
        };
        let id = MessageId(u64::from_le_bytes(*id));
        let source = &self.sources[self.delivery.source];
        let lane = id.stream().wrapping_sub(source.first_stream);
        if lane >= self.streams_per_source {
            self.faults.foreign += 1;
            return;
        }
        // A message that this run has requeued is rightly behind its successors.
        if self.role == Role::Sink && (self.ack != Ack::Requeue || self.requeues()) {
            let order = &mut self.orders[self.delivery.source * self.streams_per_source + lane];
            self.faults.reordered += u64::from(order.steps_back(id.sequence()));
        }
        if self.requeues() {
            return;
        }
        self.arrivals.push(MessageId::new(source.first_entry + lane, id.sequence()));
        if self.until_timed > 1 {
            self.until_timed -= 1;
        } else if let (1, Some(time)) = (self.until_timed, rest.first_chunk()) {
            self.until_timed = self.latency_stride;
            self.sent_times_ns.push(u64::from_le_bytes(*time));
        }
    }

    #[inline(always)]
    fn settle(&mut self, out: &mut Vec<u8>) {
        if self.requeues() {
            BasicReject { delivery_tag: self.delivery.tag, requeue: true }.encode(CHANNEL, out);
        } else if self.ack != Ack::None {
            let start = out.len();
            out.extend_from_slice(&self.ack_frame);
            out[start + ACK_TAG_OFFSET..][..8].copy_from_slice(&self.delivery.tag.to_be_bytes());
        }
        if self.polls {
            self.poll_next(out);
        }
    }

    /// Passes on what one read, at `now_ns`, has brought. Returns how many new messages that were.
    pub fn report(&mut self, flow: &Flow, now_ns: u64) -> u64 {
        let new = lock(&flow.ledger).record(&self.arrivals) + mem::take(&mut self.unstamped);
        self.arrivals.clear();
        flow.meter.record_latencies(self.sent_times_ns.drain(..).map(|sent_ns| now_ns.saturating_sub(sent_ns)));
        let completed = flow.meter.completed.fetch_add(new, Relaxed);
        // It follows the whole run's rate, and not the moment's, which would favour quiet moments.
        self.latency_stride = (completed * SAMPLE_INTERVAL_NS / now_ns.max(1)) | 1;
        new
    }
}

fn begin_reply(request: ContentHeader, out: &mut Vec<u8>) -> Result<()> {
    const NO_PROPERTIES: &[u8] = &[0, 0];
    let routing_key = Properties::decode(request.properties)?.reply_to.context("a call arrived without reply_to")?;
    BasicPublish { routing_key, ..Default::default() }.encode(CHANNEL, out);
    ContentHeader::basic(request.body_size, NO_PROPERTIES).encode(CHANNEL, out);
    Ok(())
}
