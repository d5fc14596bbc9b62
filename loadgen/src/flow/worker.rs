//! An event loop over some of the connections. A turn gives each producer one write, then each
//! socket with input one read, and one write for the acks.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use shardmq::amqp::method::*;
use shardmq::amqp::{Frame, FrameKind};

use super::Flow;
use super::consumer::Consumer;
use super::producer::Producer;
use crate::link::{Link, handle_unasked};
use crate::settings::Phase;
use crate::wire::{FRAME_MAX_BYTES, Poller};

/// The longest sleep, and so how late a deadline or a heartbeat can be noticed.
const TICK: Duration = Duration::from_millis(100);

/// A connection that publishes, consumes, or as the caller of an RPC does both.
pub struct Peer {
    pub link: Link,
    pub producer: Option<Producer>,
    pub consumer: Option<Consumer>,
}

impl Peer {
    fn write(&mut self, poller: &Poller, index: usize) -> Result<()> {
        match &mut self.producer {
            Some(producer) => producer.write(&mut self.link.wire)?,
            None => drop(self.link.wire.write(&[])?),
        }
        Ok(poller.follow(&mut self.link.wire, index)?)
    }

    fn read(&mut self, flow: &Flow) -> Result<()> {
        if !self.link.wire.read()? {
            return Ok(());
        }
        let now_ns = flow.meter.now_ns();
        let settled = self.producer.as_ref().map_or(0, Producer::settled);
        self.handle_frames()?;
        let new = self.consumer.as_mut().map(|consumer| {
            consumer.send_held_acks(&mut self.link.wire.out);
            consumer.audit.report(flow, now_ns)
        });
        if let Some(producer) = &mut self.producer {
            if let Some(replies) = new {
                producer.handle_replies(replies);
            }
            if flow.plan.phase == Phase::Fill {
                flow.meter.completed.fetch_add(producer.settled() - settled, Relaxed);
            }
        }
        Ok(())
    }

    fn handle_frames(&mut self) -> Result<()> {
        let wire = &mut self.link.wire;
        let (mut input, out) = (wire.inbox.unread(), &mut wire.out);
        loop {
            if let Some(consumer) = &mut self.consumer {
                input = consumer.handle_whole_deliveries(input, out)?;
            }
            let Some(frame) = Frame::take(&mut input, FRAME_MAX_BYTES)? else { break };
            match (frame.kind, &mut self.consumer) {
                (FrameKind::Method, consumer) => match (MethodId::of(frame.payload)?, consumer, &mut self.producer) {
                    (BasicDeliver::ID, Some(consumer), _) => {
                        consumer.handle_deliver(BasicDeliver::decode(frame.payload)?)?
                    }
                    (BasicAck::ID, _, Some(producer)) => producer.handle_confirm(BasicAck::decode(frame.payload)?)?,
                    (_, consumer, producer) => handle_method(frame.payload, consumer, producer, out)?,
                },
                (FrameKind::Header, Some(consumer)) => consumer.handle_header(frame.payload, out)?,
                (FrameKind::Body, Some(consumer)) => consumer.handle_body(frame.payload, out)?,
                (FrameKind::Heartbeat, _) => {}
                (_, None) => bail!("the broker sent a message to a connection that doesn't consume"),
            }
        }
        wire.inbox.keep(input.len());
        Ok(())
    }
}

#[inline(never)]
fn handle_method(
    payload: &[u8],
    consumer: &mut Option<Consumer>,
    producer: &mut Option<Producer>,
    out: &mut Vec<u8>,
) -> Result<()> {
    match (Method::decode(payload)?, consumer, producer) {
        (Method::BasicGetOk(got), Some(consumer), _) => consumer.begin(got.delivery_tag, got.redelivered)?,
        (Method::BasicGetEmpty(_), Some(consumer), _) => consumer.poll_next(out),
        (Method::BasicConsumeOk(_), Some(_), _) => {}
        (Method::TxCommitOk(_), _, Some(producer)) => producer.handle_commit_ok(),
        (other, ..) => handle_unasked(other, out)?,
    }
    Ok(())
}

pub struct Worker {
    /// Those that publish come first.
    pub peers: Vec<Peer>,
    producers: usize,
    /// Who is asked first, so that a tight window is shared fairly.
    next_producer: usize,
    /// With groups, acks wait until all sockets are read: else no two consumers would ever hold messages at once.
    unanswered: Vec<usize>,
    poller: Poller,
}

impl Worker {
    pub fn new(peers: Vec<Peer>) -> Result<Self> {
        let poller = Poller::new()?;
        for (index, peer) in peers.iter().enumerate() {
            peer.link.wire.socket.set_nonblocking(true)?;
            poller.add(&peer.link.wire.socket, index)?;
        }
        let producers = peers.iter().take_while(|peer| peer.producer.is_some()).count();
        Ok(Self { peers, producers, next_producer: 0, unanswered: Vec::new(), poller })
    }

    /// Runs until every message is through. Returns the time spent on work, as opposed to waiting for it.
    pub fn run(&mut self, flow: &Flow) -> Result<Duration> {
        let meter = &flow.meter;
        let (mut busy_ns, mut next_tick_ns) = (0, 0);
        let mut publishing = true;
        while !meter.is_aborted() {
            if !flow.plan.settings.pause.is_zero() && flow.in_flight() == 0 {
                thread::sleep(flow.plan.settings.pause);
            }
            let start_ns = meter.now_ns();
            if start_ns >= next_tick_ns {
                next_tick_ns = start_ns + TICK.as_nanos() as u64;
                self.tick()?;
            }
            let published = publishing && self.publish(flow, start_ns)?;
            if published {
                busy_ns += meter.now_ns() - start_ns;
            } else if publishing && self.peers.iter().flat_map(|peer| &peer.producer).all(Producer::is_finished) {
                publishing = false;
                flow.publishing_workers.fetch_sub(1, Release);
            }
            if flow.publishing_workers.load(Acquire) == 0 && flow.in_flight() == 0 {
                break;
            }
            if self.poller.wait(Some(if published || flow.plan.spins { Duration::ZERO } else { TICK }))? {
                let start_ns = meter.now_ns();
                self.serve_ready(flow)?;
                busy_ns += meter.now_ns() - start_ns;
            }
        }
        Ok(Duration::from_nanos(busy_ns))
    }

    fn tick(&mut self) -> Result<()> {
        let now = Instant::now();
        for (index, peer) in self.peers.iter_mut().enumerate() {
            peer.link.keep_alive(now);
            peer.write(&self.poller, index)?;
        }
        Ok(())
    }

    fn publish(&mut self, flow: &Flow, now_ns: u64) -> Result<bool> {
        let mut published = false;
        for index in (self.next_producer..self.producers).chain(0..self.next_producer) {
            let peer = &mut self.peers[index];
            if let Some(producer) = &mut peer.producer
                && !peer.link.wire.is_full()
                && producer.prepare(flow, now_ns, &mut peer.link.wire.out)
            {
                peer.write(&self.poller, index)?;
                published = true;
                self.next_producer = index + 1;
            }
        }
        Ok(published)
    }

    fn serve_ready(&mut self, flow: &Flow) -> Result<()> {
        while let Some((index, readable)) = self.poller.next_ready() {
            let peer = &mut self.peers[index];
            let read = if readable { peer.read(flow) } else { Ok(()) };
            if read.is_ok() && flow.plan.settings.groups > 0 {
                self.unanswered.push(index);
                continue;
            }
            // Also after an error: a close wants its close-ok.
            read.and(peer.write(&self.poller, index))?;
        }
        for index in self.unanswered.drain(..) {
            let peer = &mut self.peers[index];
            peer.consumer.iter_mut().for_each(|consumer| consumer.audit.release_groups(flow));
            peer.write(&self.poller, index)?;
        }
        Ok(())
    }
}
