//! What one consumer makes of the messages that reach it: it checks each against its stamp, and
//! passes what it saw on to the run, once for each read.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use shardmq::amqp::{Properties, Value};

use super::check::Order;
use super::stamp::{ID_BYTES, MessageId, Streams};
use super::{Flow, Plan};
use crate::meter::lock;
use crate::report::Faults;
use crate::settings::{Phase, Wait};

/// Beyond about one message in this time, only a sample of them is timed.
const SAMPLE_INTERVAL_NS: u64 = 2000;

/// What becomes of a delivery.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// It arrives, in the order of its stream.
    Arrives,
    /// It arrives, and may rightly have been overtaken.
    ArrivesInAnyOrder,
    /// It goes back to its queue, and arrives later.
    Requeued,
}

/// Where a queue's streams start in stamps, and in the ledger. They differ where a message has copies.
struct Origin {
    first_stream: usize,
    first_entry: usize,
    next_offset: i64,
}

pub struct Audit {
    consumer: u32,
    body_bytes: u64,
    wait: Wait,
    /// For each of the consumer's sources.
    origins: Vec<Origin>,
    streams_per_source: usize,
    orders: Vec<Order>,
    latency_stride: u64,
    /// Zero for never, if the stamps don't tell when a message is due.
    until_timed: u64,
    /// What came since the last `report`.
    arrivals: Vec<MessageId>,
    retries: Vec<MessageId>,
    unstamped: u64,
    due_times_ns: Vec<u64>,
    held_groups: Vec<usize>,
    pub faults: Faults,
}

impl Audit {
    /// `places` has the place in the ledger of each source's queue.
    pub fn new(plan: &Plan, consumer: usize, places: impl Iterator<Item = usize>) -> Self {
        let settings = plan.settings;
        let streams = Streams::new(settings);
        let origin = |place| Origin {
            first_stream: streams.first_for(place),
            first_entry: place * streams.per_queue(),
            next_offset: 0,
        };
        let origins: Vec<_> = places.map(origin).collect();
        Self {
            consumer: consumer as u32,
            body_bytes: settings.size as u64,
            wait: settings.wait,
            streams_per_source: streams.per_queue(),
            orders: vec![Order::default(); origins.len() * streams.per_queue()],
            origins,
            latency_stride: 1,
            until_timed: u64::from(plan.phase == Phase::Steady && settings.wait != Wait::Retry),
            arrivals: Vec::new(),
            retries: Vec::new(),
            unstamped: 0,
            due_times_ns: Vec::new(),
            held_groups: Vec::new(),
            faults: Faults::default(),
        }
    }

    /// The deliveries of a stream queue are numbered from 0, without a gap.
    pub fn check_offset(&mut self, source: usize, properties: &[u8]) -> Result<()> {
        let headers = Properties::decode(properties)?.headers;
        let offset = headers.and_then(|headers| headers.get("x-stream-offset")).and_then(Value::as_integer);
        let next = &mut self.origins[source].next_offset;
        self.faults.misnumbered += u64::from(offset != Some(*next));
        *next = offset.unwrap_or(*next).wrapping_add(1);
        Ok(())
    }

    /// Looks at the start of a body that has `body_bytes` in all.
    #[inline(always)]
    pub fn check(&mut self, source: usize, body: &[u8], body_bytes: u64, fate: Fate) {
        if body_bytes != self.body_bytes {
            self.faults.foreign += 1;
            return;
        }
        let Some((id, rest)) = body.split_first_chunk::<ID_BYTES>() else {
            self.unstamped += u64::from(fate != Fate::Requeued);
            return;
        };
        let id = MessageId(u64::from_le_bytes(*id));
        let origin = &self.origins[source];
        let lane = id.stream().wrapping_sub(origin.first_stream);
        if lane >= self.streams_per_source {
            self.faults.foreign += 1;
            return;
        }
        if fate != Fate::ArrivesInAnyOrder {
            let order = &mut self.orders[source * self.streams_per_source + lane];
            self.faults.reordered += u64::from(order.steps_back(id.sequence()));
        }
        let entry = MessageId::new(origin.first_entry + lane, id.sequence());
        if fate == Fate::Requeued {
            self.retries.extend((self.wait == Wait::Retry).then_some(entry));
            return;
        }
        self.arrivals.push(entry);
        if self.until_timed > 1 {
            self.until_timed -= 1;
        } else if let (1, Some(time)) = (self.until_timed, rest.first_chunk()) {
            self.until_timed = self.latency_stride;
            self.due_times_ns.push(u64::from_le_bytes(*time));
        }
    }

    /// Passes on what one read, at `now_ns`, has brought. Returns how many new messages that were.
    pub fn report(&mut self, flow: &Flow, now_ns: u64) -> u64 {
        if self.wait == Wait::Retry {
            self.time_retries(flow, now_ns);
        }
        if flow.plan.settings.groups > 0 {
            let mut groups = lock(&flow.groups);
            self.held_groups.extend(self.arrivals.iter().map(|&id| groups.hold(id, self.consumer, &mut self.faults)));
        }
        let new = lock(&flow.ledger).record(&self.arrivals) + mem::take(&mut self.unstamped);
        self.arrivals.clear();
        self.faults.early += self.due_times_ns.iter().filter(|&&due_ns| now_ns < due_ns).count() as u64;
        flow.meter.record_latencies(self.due_times_ns.drain(..).map(|due_ns| now_ns.saturating_sub(due_ns)));
        let completed = flow.meter.completed.fetch_add(new, Relaxed);
        // A message that could be early is always timed.
        if self.wait == Wait::None {
            // It follows the whole run's rate, and not the moment's, which would favour quiet moments.
            self.latency_stride = (completed * SAMPLE_INTERVAL_NS / now_ns.max(1)) | 1;
        }
        new
    }

    /// A retry's time counts from the read before its rejection, so the broker's can only start later.
    fn time_retries(&mut self, flow: &Flow, now_ns: u64) {
        let mut due_times_ns = lock(&flow.retries_due_ns);
        let due_ns = now_ns + flow.plan.settings.min_wait.as_millis() as u64 * 1_000_000;
        due_times_ns.extend(self.retries.drain(..).map(|id| (id.0, due_ns)));
        self.due_times_ns.extend(self.arrivals.iter().filter_map(|id| due_times_ns.remove(&id.0)));
    }

    /// Must come before the acks of what was reported are written.
    pub fn release_groups(&mut self, flow: &Flow) {
        let mut groups = lock(&flow.groups);
        self.held_groups.drain(..).for_each(|group| groups.release(group));
    }
}
