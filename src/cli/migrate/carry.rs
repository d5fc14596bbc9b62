//! Moving one queue's messages, window by window: take, store here, acknowledge there.
//!
//! The consumer is cancelled before a window is acknowledged, so between windows nothing is on its
//! way. Stopping there requeues nothing, which a quorum queue would count against its delivery limit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::ProgressBar;
use serde::Deserialize;

use super::report::Queue;
use super::source::{Source, unexpected};
use super::stream;
use crate::admin::Client;
use crate::amqp::method::*;
use crate::amqp::{ContentHeader, Frame, FrameKind, TableBuf, Value};
use crate::cli::api::{Api, route};
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::limits::MIB;

/// A window is about this large, and it is stored in lots of this size if its messages surprise.
const WINDOW_BYTES: usize = 4 * MIB;
/// It starts small, since the sizes are unknown, and at most this many can be duplicated by a crash.
const WINDOW_FIRST: usize = 16;
const WINDOW_MAX: usize = 2048;
/// Messages that were counted may have expired, or gone to another consumer.
pub(super) const QUIET: Duration = Duration::from_secs(1);
/// For so long a queue may have messages and deliver none.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
pub(super) const CONSUMER_TAG: &str = "shardmq-migrate";

pub(super) struct Carrier<'a> {
    pub here: &'a Api,
    pub bar: &'a ProgressBar,
    pub interrupted: &'a AtomicBool,
}

/// What the new broker says of a lot.
#[derive(Deserialize)]
struct Receipt {
    offered: usize,
    refused: Vec<usize>,
    reason: Option<String>,
    room: Option<u64>,
}

/// Messages that the old broker waits to hear of.
struct Window<'a> {
    here: &'a Api,
    route: &'a str,
    taken: usize,
    taken_bytes: usize,
    /// The next lot, and its delivery tags.
    frames: Vec<u8>,
    tags: Vec<u64>,
    stored: Vec<u64>,
    /// Of a stream: the offset behind what has been taken.
    offset: Option<u64>,
    /// How many more the queue here has room for.
    room: u64,
    /// Once this is set, nothing more is stored, as that would be out of order.
    obstacle: Option<Failure>,
}

impl Carrier<'_> {
    /// Moves as many messages as the queue had when it was last counted.
    pub async fn carry(&self, source: &mut Source<'_>, queue: &mut Queue) -> Outcome {
        let route = route!("queues/{}/{}/messages", queue.vhost, queue.name);
        let mut window = Window::open(self.here, route, queue.offset);
        let (mut wanted, mut size, mut silence) = (queue.left, WINDOW_FIRST, Duration::ZERO);
        let stream_end = queue.offset.map(|offset| offset + queue.left);
        loop {
            queue.left = window.unstored()
                + match stream_end.zip(window.offset) {
                    Some((end, offset)) => end.saturating_sub(offset),
                    // The answer also shows that the acknowledgements before it have arrived.
                    None => source.count(queue).await?.ready,
                };
            let is_over = wanted == 0 || queue.left == 0 || self.interrupted.load(Ordering::Relaxed);
            // What is neither stored nor acknowledged goes back with the connection, which an error ends.
            if is_over && window.unstored() == 0 {
                return Ok(());
            }
            window.obstacle.take().map_or(Ok(()), Err)?;
            (window.taken, window.taken_bytes, window.stored) = (0, 0, Vec::new());

            let count = wanted.min(queue.left).min(window.room).min(size as u64) as usize;
            let client = source.client(&queue.vhost).await?;
            // Such a queue would go, with all its messages, when its consumer does.
            if queue.auto_delete {
                window.fetch(client, &queue.name, count).await?;
            } else {
                window.consume(client, &queue.name, count).await?;
            }
            window.store();
            window.acknowledge(client);

            let stored = window.stored.len() as u64;
            (queue.moved, queue.offset) = (queue.moved + stored, window.offset);
            // A stream may deliver more than the prefetch.
            [queue.left, wanted] = [queue.left, wanted].map(|count| count.saturating_sub(stored));
            self.bar.inc(stored);
            // A few small messages say little of the next ones, so a window grows in steps.
            size = (WINDOW_BYTES * window.taken / window.taken_bytes.max(1)).clamp(1, WINDOW_MAX.min(4 * size));
            silence = if window.taken == 0 { silence + QUIET } else { Duration::ZERO };
            if silence >= PATIENCE {
                return Err(undelivered());
            }
        }
    }
}

pub(super) fn undelivered() -> Failure {
    Failure::new(Exit::Failed, "the old broker delivers none of its messages")
}

impl<'a> Window<'a> {
    /// An empty lot asks whether the queue is here, and has room.
    fn open(here: &'a Api, route: &'a str, offset: Option<u64>) -> Self {
        let (frames, tags, stored) = Default::default();
        let mut window =
            Self { here, route, taken: 0, taken_bytes: 0, frames, tags, stored, offset, room: 0, obstacle: None };
        window.store();
        window
    }

    fn unstored(&self) -> u64 {
        (self.taken - self.stored.len()) as u64
    }

    async fn consume(&mut self, client: &mut Client, queue: &str, count: usize) -> Outcome {
        client.call(BasicQos { prefetch_count: count as u16, ..Default::default() }).await?;
        let arguments = self.offset.map_or_else(TableBuf::default, |at| stream::starting_at(Value::I64(at as i64)));
        client.send(BasicConsume {
            queue,
            consumer_tag: CONSUMER_TAG,
            arguments: arguments.as_table(),
            ..Default::default()
        });
        self.receive(client).await?;
        while self.taken < count && client.has_input_within(QUIET).await? {
            self.receive(client).await?;
        }
        client.send(BasicCancel { consumer_tag: CONSUMER_TAG, no_wait: false });
        while self.receive(client).await? {}
        Ok(())
    }

    async fn fetch(&mut self, client: &mut Client, queue: &str, count: usize) -> Outcome {
        while self.taken < count {
            client.send(BasicGet { queue, ..Default::default() });
            if !self.receive(client).await? {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether it was a message that came.
    async fn receive(&mut self, client: &mut Client) -> Outcome<bool> {
        match client.receive().await? {
            Method::BasicDeliver(BasicDeliver { delivery_tag, exchange, routing_key, .. })
            | Method::BasicGetOk(BasicGetOk { delivery_tag, exchange, routing_key, .. }) => {
                BasicPublish { exchange, routing_key, ..Default::default() }.encode(0, &mut self.frames);
                self.tags.push(delivery_tag);
            }
            Method::BasicConsumeOk(_) | Method::BasicCancelOk(_) | Method::BasicGetEmpty(_) => return Ok(false),
            other => return Err(unexpected(other)),
        }
        let (mut properties, body) = client.receive_content().await?;
        if self.offset.is_some() {
            let (offset, stamped) = stream::stamp(&properties)?;
            (self.offset, properties) = (Some(offset + 1), stamped);
        }
        ContentHeader::basic(body.len() as u64, &properties).encode(0, &mut self.frames);
        Frame { kind: FrameKind::Body, channel: 0, payload: &body }.encode(&mut self.frames);
        self.taken += 1;
        self.taken_bytes += properties.len() + body.len();
        if self.frames.len() >= WINDOW_BYTES {
            self.store();
        }
        Ok(true)
    }

    fn store(&mut self) {
        let (frames, tags) = (std::mem::take(&mut self.frames), std::mem::take(&mut self.tags));
        if self.obstacle.is_some() {
            return;
        }
        let receipt = self.here.call(ureq::http::Method::POST, self.route, &frames);
        let failure = receipt.map(|Receipt { offered, refused, reason, room }| {
            let places = (0..offered).filter(|place| refused.binary_search(place).is_err());
            self.stored.extend(places.filter_map(|place| tags.get(place)));
            self.room = room.unwrap_or(u64::MAX);
            reason.map(|reason| Failure::new(Exit::Failed, reason))
        });
        let here = |failure: Failure| Failure::new(failure.exit, format!("the new broker: {failure}"));
        self.obstacle = failure.unwrap_or_else(Some).map(here);
    }

    fn acknowledge(&self, client: &mut Client) {
        let multiple = self.unstored() == 0;
        let from = if multiple { self.stored.len().saturating_sub(1) } else { 0 };
        self.stored[from..].iter().for_each(|&delivery_tag| client.send(BasicAck { delivery_tag, multiple }));
    }
}
