//! One queue: its messages, its consumers, and the features that its settings switch on.
//!
//! Commands only change the queue's state. [`Queue::serve`] then does whatever has become
//! possible, once a turn, so that a burst of publishes leaves as one run.

mod browse;
mod consumers;
mod dead_letters;
mod death;
mod delays;
mod delivery_counts;
mod expiry;
mod grouped;
mod groups;
mod imminent;
mod lane;
mod leaving;
mod length;
mod lookup;
mod moves;
mod picks;
mod priority;
mod report;
mod requests;
mod restore;
mod retries;
mod schedule;
mod serve;
mod shelf;
mod spill;
mod stream;
mod succession;
mod timetable;
mod transitions;
mod windows;

use std::collections::VecDeque;
use std::ops::Range;

use hdrhistogram::Histogram;
use smallvec::SmallVec;

pub use self::browse::{Glimpse, Page};
use self::consumers::Consumers;
use self::dead_letters::DeadLetters;
pub use self::dead_letters::Ticket;
pub use self::death::DeadLetter;
use self::delivery_counts::DeliveryCounts;
use self::expiry::Expiry;
use self::groups::Groups;
use self::lane::Lane;
use self::lookup::Loader;
pub use self::moves::{Departure, Destination, Move, Obstacle};
pub use self::report::{Gauges, QueueReport};
pub use self::requests::Reply;
use self::schedule::Schedule;
pub use self::serve::Interrupted;
pub use self::shelf::Footprint;
pub use self::spill::SpillOrder;
use self::stream::Stream;
use self::succession::Sharing;
pub use self::windows::Windows;
use crate::mail::{Origin, Outbox, Outcome, Parcel, Prefetch};
use crate::model::{
    ChannelId, DeathReason, Meter, Millis, QueueCounter, QueueId, QueueSettings, QueueType, Seat, SeqSet, StoreId,
    Traits,
};
use crate::store::{Store, Tally};

/// What a queue needs of its shard.
pub struct Context<'a> {
    pub now: Millis,
    pub outbox: &'a mut Outbox,
    pub store: &'a mut Store,
    pub windows: &'a mut Windows,
    pub waits_ms: &'a mut Histogram<u64>,
    /// Whether the cache has room for reading ahead.
    pub read_ahead: bool,
    /// While the broker stops, nothing leaves a queue.
    pub stopping: bool,
}

impl Context<'_> {
    #[inline(always)]
    fn loader(&mut self, queue: StoreId) -> Loader<'_> {
        Loader { store: self.store, queue, reads_ahead: self.read_ahead }
    }
}

/// What a collection should shrink to once a burst has left it nearly empty, with room for the next.
fn capacity_after_burst(len: usize, capacity: usize) -> Option<usize> {
    (len < capacity / 64).then(|| 16 * len)
}

/// Messages with the same traits, end to end.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub records: Parcel<'a>,
    pub tally: Tally,
    pub traits: Traits,
    /// Whether the queue should keep a reference to the records, rather than a copy.
    pub share: bool,
    /// `None` if nobody wants to hear what becomes of them.
    pub origin: Option<Origin>,
}

pub struct Queue {
    id: QueueId,
    store_id: StoreId,
    /// By lane number, up to the highest that has had a message.
    lanes: SmallVec<[Lane; 1]>,
    consumers: Consumers,
    /// Channels whose `basic.get` waits for the disk.
    gets: VecDeque<ChannelId>,
    /// Whether anything of the queue has been logged, and whether its state may differ from the last checkpoint's.
    has_stored_state: bool,
    changed: bool,
    /// Whether messages beyond the length limit must go before any is delivered.
    must_trim: bool,
    /// Deliveries of high priority since the last ordinary one, in a quorum queue.
    priority_streak: u8,
    last_used: Millis,
    unacknowledged: u64,
    meter: Meter<{ QueueCounter::COUNT }>,
    expiry: Option<Box<Expiry>>,
    delivery_counts: Option<Box<DeliveryCounts>>,
    dead_letters: Option<Box<DeadLetters>>,
    schedule: Option<Box<Schedule>>,
    groups: Option<Box<Groups>>,
    stream: Option<Box<Stream>>,
    settings: QueueSettings,
}

impl Queue {
    pub fn new(id: QueueId, store_id: StoreId, settings: QueueSettings, now: Millis) -> Self {
        let sharing = match (settings.single_active_consumer, settings.kind) {
            (false, _) => Sharing::Everyone,
            (true, QueueType::Quorum) => Sharing::SingleActiveByPriority,
            (true, _) => Sharing::SingleActive,
        };
        Self {
            id,
            store_id,
            lanes: SmallVec::new(),
            consumers: Consumers::new(sharing),
            gets: VecDeque::new(),
            has_stored_state: false,
            changed: false,
            must_trim: false,
            priority_streak: 0,
            last_used: now,
            unacknowledged: 0,
            meter: Meter::new(now),
            expiry: settings.message_ttl_ms.map(|_| Box::default()),
            delivery_counts: (settings.kind == QueueType::Quorum || settings.retry.is_some()).then(Box::default),
            dead_letters: settings.dead_letter.as_ref().map(|_| Box::default()),
            schedule: (settings.kind == QueueType::Delay).then(Box::default),
            groups: settings.group_header.as_ref().map(|_| Box::default()),
            stream: (settings.kind == QueueType::Stream).then(Box::default),
            settings,
        }
    }

    /// A policy has changed. Dead letters that are waiting still go, if the queue still has a way for them.
    pub fn reconfigure(&mut self, settings: QueueSettings) {
        // The deadlines that it knew were by the old time to live.
        if settings.message_ttl_ms != self.settings.message_ttl_ms {
            self.expiry = Some(Box::default());
            self.end_grace();
        }
        if settings.dead_letter.is_some() {
            self.dead_letters.get_or_insert_default();
        }
        if settings.retry.is_some() {
            self.delivery_counts.get_or_insert_default();
        }
        (self.settings, self.must_trim) = (settings, true);
    }

    #[inline]
    fn count(&mut self, counter: QueueCounter, count: u64, now: Millis) {
        self.meter.advance(now);
        self.meter.add(counter, count);
    }

    pub fn store_id(&self) -> StoreId {
        self.store_id
    }

    pub fn settings(&self) -> &QueueSettings {
        &self.settings
    }

    #[inline]
    pub fn has_consumers(&self) -> bool {
        !self.consumers.is_empty()
    }

    #[inline]
    pub fn ready(&self) -> Tally {
        let mut ready = Tally::default();
        self.served_lanes().for_each(|lane| ready += self.lanes[lane].ready());
        ready
    }

    /// How many messages wait for their time.
    #[inline]
    fn waiting(&self) -> u64 {
        if self.schedule.is_some() { self.lanes.iter().map(Lane::waiting).sum() } else { 0 }
    }

    /// Whether what it has in memory is likely to be wanted soon, or else costly to checkpoint often.
    #[inline]
    pub fn is_warm(&self) -> bool {
        self.has_consumers() || self.schedule.is_some()
    }

    #[inline]
    pub fn footprint(&self) -> Footprint {
        let mut footprint = self.schedule.as_ref().map(|schedule| schedule.footprint()).unwrap_or_default();
        self.lanes.iter().for_each(|lane| footprint += lane.shelf.footprint);
        footprint
    }

    /// Whether such a message goes to the log, so that its confirm has to wait.
    #[inline]
    pub fn stores(&self, traits: Traits) -> bool {
        self.settings.stored && (traits.persistent || self.settings.kind.stores_all())
    }

    /// Adds to `refused` the positions of those of the messages that the queue has no room for.
    #[inline]
    pub fn publish(&mut self, arrival: Arrival<'_>, refused: &mut SeqSet, context: &mut Context<'_>) {
        self.count(QueueCounter::Published, arrival.tally.messages, context.now);
        if self.stream.is_some() {
            self.append_to_stream(arrival, context);
        } else if self.refuses_overflow() || (self.is_limited() && arrival.origin == Some(Origin::Move)) {
            self.publish_within_limit(arrival, refused, context);
        } else {
            self.append(self.lane_for(arrival.traits.priority), arrival, context);
        }
    }

    /// A consumer or a get is done with messages that it held.
    #[inline]
    pub fn settle(&mut self, seat: Seat, range: Range<u64>, outcome: Outcome, context: &mut Context<'_>) {
        self.consumers.handle_settled(seat, (range.end - range.start) as u32);
        self.unacknowledged -= range.end - range.start;
        if outcome == Outcome::Ack {
            self.count(QueueCounter::Acknowledged, range.end - range.start, context.now);
        }
        match outcome {
            _ if self.stream.is_some() => {}
            Outcome::Ack | Outcome::Taken => self.discard(range, context),
            Outcome::Reject => self.condemn(range, DeathReason::Rejected, context),
            Outcome::Requeue(kind) => self.requeue(range, kind, context),
            Outcome::Unseen { redelivered } => {
                self.uncount_delivery(range.clone(), redelivered, context);
                self.put_back(range, redelivered);
            }
        }
    }

    pub fn handle_grant(&mut self, seat: Seat, count: u32) {
        self.consumers.handle_grant(seat, count);
    }

    pub fn set_prefetch(&mut self, seat: Seat, prefetch: Prefetch) {
        self.consumers.set_prefetch(seat, prefetch);
    }

    pub fn resume(&mut self, seat: Seat) {
        self.consumers.resume(seat);
    }

    pub fn resume_all(&mut self) {
        self.consumers.resume_all();
    }

    /// Adds empty lanes up to this one, if need be.
    #[inline]
    fn lane_mut(&mut self, number: usize) -> &mut Lane {
        while self.lanes.len() <= number {
            self.lanes.push(Lane::new(self.lanes.len()));
        }
        &mut self.lanes[number]
    }
}
