//! All that the clients have sent and seen in the life of one data folder, for the judge to go through.

use std::hash::DefaultHasher;
use std::ops::{Index, IndexMut};
use std::sync::LazyLock;

use fastrand::Rng;
use shardmq::limits::{KIB, MIB};
use shardmq::model::{DeathReason, Millis};

use super::Ending;
use super::fact::{NEVER, Tick};
use super::topology::{Binding, Exchange, Queue, Topology};

macro_rules! ids {
    ($($id:ident of $item:ty),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $id(pub usize);

        impl Index<$id> for Vec<$item> {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self[id.0]
            }
        }

        impl IndexMut<$id> for Vec<$item> {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self[id.0]
            }
        }
    )*};
}

ids!(QueueId of Queue, ExchangeId of Exchange, BindingId of Binding);
ids!(MessageId of Message, DeliveryId of Delivery, ConsumerId of Consumer, ChannelId of Channel);

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; MIB];
    Rng::with_seed(0).fill(&mut bytes);
    bytes
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    Queue(QueueId),
    /// With a routing key.
    Exchange(ExchangeId, u8),
    /// A direct reply.
    Requester(ChannelId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    Confirmed,
    Refused,
    /// There are no confirms on its channel, but a later request has been answered.
    Read,
}

#[derive(Debug)]
pub struct Message {
    pub id: MessageId,
    pub channel: ChannelId,
    pub address: Address,
    pub body_bytes: usize,
    pub is_persistent: bool,
    pub is_mandatory: bool,
    pub priority: u8,
    pub ttl_ms: Option<Millis>,
    /// Only if it is published to a delayed exchange.
    pub delay_ms: Option<Millis>,
    pub group: Option<u8>,
    pub sent: Tick,
    /// In a transaction, when that was committed.
    pub released: Tick,
    pub receipt: Option<(Receipt, Tick)>,
    /// It has come back as unroutable, or as a reply has reached its requester.
    pub has_come_back: bool,
}

impl Message {
    pub fn body(&self) -> &'static [u8] {
        &NOISE[self.id.0 % (64 * KIB)..][..self.body_bytes]
    }

    /// By then it was in its queues.
    pub fn arrived(&self) -> Tick {
        if self.delay_ms.is_some() { NEVER } else { self.confirmed() }
    }

    pub fn confirmed(&self) -> Tick {
        if let Some((Receipt::Confirmed, at)) = self.receipt { at } else { NEVER }
    }
}

/// One message in one queue. It can be there several times, by different ways of dead-lettering.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item {
    pub message: MessageId,
    pub queue: QueueId,
    /// A bit for each queue that it has died in.
    pub deaths: u32,
}

impl Item {
    pub fn buried_in(self, queue: QueueId) -> Self {
        Self { queue, deaths: self.deaths | 1 << self.queue.0, ..self }
    }

    /// What it was in the queue where it last died.
    pub fn ancestor(self) -> Option<Self> {
        let last = self.deaths.checked_ilog2()?;
        Some(Self { queue: QueueId(last as usize), deaths: self.deaths ^ 1 << last, ..self })
    }

    /// Itself and all its ancestors.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |item| item.ancestor())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    Reject,
    Requeue,
}

#[derive(Debug)]
pub struct Delivery {
    pub item: Item,
    pub consumer: ConsumerId,
    pub received: Tick,
    pub is_flagged: bool,
    pub last_death: Option<DeathReason>,
    /// In a stream.
    pub offset: Option<u64>,
    /// In a transaction, with the tick of its commit.
    pub settlement: Option<(Verdict, Tick)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Offset(u64),
    Last,
    Next,
}

/// What a consumer wants of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub start: Start,
    pub only_group: Option<u8>,
}

impl Reading {
    pub const ALL: Self = Self { start: Start::Offset(0), only_group: None };
}

/// A consumer, or one `basic.get`.
#[derive(Debug)]
pub struct Consumer {
    pub channel: ChannelId,
    pub queue: QueueId,
    pub is_get: bool,
    pub no_ack: bool,
    pub is_exclusive: bool,
    pub reading: Option<Reading>,
    pub began: Tick,
    /// When the client sent its cancel.
    pub cancelled: Tick,
    /// When the client saw that no more would come, other than by the channel's end.
    pub ended: Tick,
}

impl Consumer {
    pub fn new(channel: ChannelId, queue: QueueId) -> Self {
        let (is_get, no_ack, is_exclusive, reading) = Default::default();
        Self { channel, queue, is_get, no_ack, is_exclusive, reading, began: NEVER, cancelled: NEVER, ended: NEVER }
    }
}

#[derive(Debug)]
pub struct Channel {
    pub is_transactional: bool,
    /// When requests were sent and answered. Each shows that the broker has taken all before it.
    pub round_trips: Vec<(Tick, Tick)>,
    /// By then the broker had given back all that it held.
    pub ended: Tick,
    /// Whether the client may have missed the last deliveries.
    pub is_lost: bool,
}

impl Channel {
    /// The broker had not begun to close it by then.
    pub fn open_until(&self) -> Tick {
        self.round_trips.last().map_or(0, |&(asked, _)| asked)
    }

    /// When the client learned that the broker had taken what was sent at this tick.
    pub fn proof_of(&self, sent: Tick) -> Option<Tick> {
        self.round_trips
            .get(self.round_trips.partition_point(|&(asked, _)| asked < sent))
            .map(|&(_, answered)| answered)
    }
}

/// From a start of the broker to its end.
#[derive(Debug, Default)]
pub struct Run {
    pub end: Option<(Ending, Tick)>,
    pub disk_has_failed: bool,
}

pub struct History {
    pub topology: Topology,
    pub messages: Vec<Message>,
    pub deliveries: Vec<Delivery>,
    pub consumers: Vec<Consumer>,
    pub channels: Vec<Channel>,
    pub runs: Vec<Run>,
    /// The broker's clock, now and at each tick.
    pub now: Millis,
    pub times: Vec<Millis>,
    /// A digest of all that has arrived, and when.
    pub trace: DefaultHasher,
}

impl History {
    pub fn new(topology: Topology) -> Self {
        let (messages, deliveries, consumers, channels) = Default::default();
        let (runs, times, trace) = (vec![Run::default()], vec![0], DefaultHasher::new());
        Self { topology, messages, deliveries, consumers, channels, runs, now: 0, times, trace }
    }

    pub fn tick(&mut self) -> Tick {
        self.times.push(self.now);
        self.last_tick()
    }

    pub fn last_tick(&self) -> Tick {
        self.times.len() - 1
    }

    pub fn run(&mut self) -> &mut Run {
        self.runs.last_mut().expect("there is always a run")
    }

    pub fn conclude(&mut self, began: Tick, succeeded: bool) {
        let now = self.tick();
        self.topology.conclude(began, now, succeeded);
    }

    pub fn end_run(&mut self, ending: Ending) {
        self.run().end = Some((ending, self.tick()));
        self.runs.push(Run::default());
        for node in self.topology.nodes() {
            if !self.topology.is_durable(node) {
                let now = self.tick();
                self.topology.begin_deleting(node, now);
                self.conclude(now, true);
            }
        }
    }

    /// The runs that have a part of the time between two ticks, each with its end if that is in there too.
    pub fn runs_over(&self, from: Tick, to: Tick) -> impl Iterator<Item = (&Run, Option<(Ending, Tick)>)> {
        let place = |tick| self.runs.partition_point(|run| run.end.is_some_and(|(_, end)| end < tick));
        let runs = self.runs.get(place(from)..=place(to)).unwrap_or_default();
        runs.iter().map(move |run| (run, run.end.filter(|&(_, end)| end < to)))
    }

    pub fn has_restarted(&self, from: Tick, to: Tick) -> bool {
        self.runs_over(from, to).any(|(_, end)| end.is_some())
    }

    pub fn has_crashed(&self, from: Tick, to: Tick) -> bool {
        self.runs_over(from, to).any(|(_, end)| matches!(end, Some((Ending::Crash, _))))
    }

    /// Whether the broker may have had to do something again.
    pub fn was_troubled(&self, from: Tick, to: Tick) -> bool {
        self.has_crashed(from, to) || self.runs_over(from, to).any(|(run, _)| run.disk_has_failed)
    }

    /// The most by which the clock, which may step between runs, was ahead of its time at `from`.
    pub fn elapsed_ms(&self, from: Tick, to: Tick) -> Millis {
        let ends = self.runs_over(from, to).filter_map(|(_, end)| end).map(|(_, end)| self.times[end]);
        ends.fold(self.times[to], Millis::max).saturating_sub(self.times[from])
    }
}
