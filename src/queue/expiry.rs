//! Time to live, of messages and of the queue itself.
//!
//! Most messages expire in the order in which they came, so it is enough to watch each lane's head.
//! Only one that is due before some message ahead of it gets an entry in the timetable.

use smallvec::SmallVec;

use super::leaving::TRANSIENT;
use super::lookup::Position;
use super::serve::{Interrupted, TurnBudget};
use super::shelf::Place;
use super::timetable::Entry;
use super::{Arrival, Context, Queue};
use crate::model::{DeathReason, Millis, NEVER, Record, Records, first_of_lane, lane_of};
use crate::store::Purpose;

/// A new message is offered to consumers once before it can expire, which gives a time to live of
/// 0 its meaning. The offer lapses if the queue doesn't get to it within this time.
const GRACE_MS: u64 = 50;

/// Exists once a queue has a time to live, or has had a message with one.
#[derive(Default)]
pub(super) struct Expiry {
    lanes: SmallVec<[LaneExpiry; 1]>,
}

#[derive(Clone, Copy, Default)]
struct LaneExpiry {
    /// Messages from here on haven't been offered yet.
    offered_end: u64,
    /// The head when it was last looked at, and its deadline: no need to read it again before then.
    head: Option<(u64, Millis)>,
    /// The latest that a message of the lane expires by its own time to live, if that is known.
    latest: Option<Millis>,
}

/// Tells which of a lane's messages have expired.
#[derive(Clone, Copy)]
pub(super) struct ExpiryClock {
    now: Millis,
    queue_ttl_ms: Option<u64>,
    offered_end: u64,
}

impl ExpiryClock {
    #[inline]
    fn deadline(self, sequence: u64, record: Record<'_>) -> Millis {
        let Some(ttl_ms) = self.queue_ttl_ms.into_iter().chain(record.ttl_ms()).min() else { return NEVER };
        // A record's time is rounded down, and nothing may expire early.
        let deadline = if ttl_ms == 0 { 0 } else { record.time() + ttl_ms + 1 };
        if sequence >= self.offered_end { deadline.max(record.time() + GRACE_MS) } else { deadline }
    }

    #[inline]
    pub fn has_expired(self, sequence: u64, record: Record<'_>) -> bool {
        self.deadline(sequence, record) <= self.now
    }
}

impl Queue {
    /// When the queue next needs serving even if nothing happens to it.
    #[inline]
    pub fn deadline(&self) -> Millis {
        let heads = self.expiry.iter().flat_map(|expiry| &expiry.lanes).filter_map(|lane| lane.head);
        let scheduled = self.schedule.as_ref().map_or(NEVER, |schedule| schedule.deadline());
        heads.map(|(_, deadline)| deadline).fold(self.lease_end().min(scheduled), Millis::min)
    }

    /// When the queue is deleted for want of use. Not before its dead letters have left, or a restart would lose them.
    #[inline]
    pub fn lease_end(&self) -> Millis {
        self.settings
            .expires_ms
            .filter(|_| self.consumers.is_empty() && self.dead_letters() == 0)
            .map_or(NEVER, |expires_ms| self.last_used + expires_ms + 1)
    }

    #[inline]
    pub(super) fn expiry_clock(&self, sequence: u64, now: Millis) -> Option<ExpiryClock> {
        let offered_end = self.expiry.as_ref()?.lanes.get(lane_of(sequence)).map_or(0, |lane| lane.offered_end);
        Some(ExpiryClock { now, queue_ttl_ms: self.settings.message_ttl_ms, offered_end })
    }

    /// Consumers have had their chance at every message so far.
    #[inline]
    pub(super) fn end_grace(&mut self) {
        let Some(expiry) = &mut self.expiry else { return };
        expiry.lanes.resize(self.lanes.len(), LaneExpiry::default());
        for (state, lane) in expiry.lanes.iter_mut().zip(&self.lanes) {
            state.head = state.head.filter(|&(head, _)| head < state.offered_end);
            state.offered_end = lane.next();
        }
    }

    /// Afterwards no lane's head has expired.
    #[inline]
    pub(super) fn expire(&mut self, budget: &mut TurnBudget, context: &mut Context<'_>) -> Result<(), Interrupted> {
        let Some(expiry) = &mut self.expiry else { return Ok(()) };
        expiry.lanes.resize(self.lanes.len(), LaneExpiry::default());
        self.served_lanes().try_for_each(|lane| self.expire_lane(lane, budget, context))
    }

    /// Before the messages are appended to the lane.
    pub(super) fn note_deadlines(&mut self, number: usize, arrival: Arrival<'_>) {
        let transient = if self.stores(arrival.traits) { 0 } else { TRANSIENT };
        let (lane, expiry) = (&self.lanes[number], self.expiry.get_or_insert_default());
        expiry.lanes.resize(self.lanes.len(), LaneExpiry::default());
        let latest = &mut expiry.lanes[number].latest;
        if !arrival.traits.expires {
            *latest = None;
            return;
        }
        if !lane.has_live_in(first_of_lane(number)..lane.next()) {
            *latest = Some(0);
        }
        for (sequence, record) in (lane.next()..).zip(Records(arrival.records.bytes)) {
            let due = record.expires_at().unwrap_or(NEVER);
            if latest.is_some_and(|latest| latest <= due) {
                *latest = Some(due);
            } else {
                let entry = Entry { due, sequence, note: record.body().len() as u32 | transient };
                self.schedule.get_or_insert_default().timetable(Purpose::Leave).insert(entry);
            }
        }
    }

    /// Finds a ready message that is to leave out of turn. If it has expired, it dies instead.
    pub(super) fn open_unexpired(
        &mut self,
        sequence: u64,
        context: &mut Context<'_>,
    ) -> Result<Option<Position>, Interrupted> {
        let found = self.open(sequence, context)?;
        if self.resident_deadline(sequence, context.now).is_none_or(|deadline| deadline > context.now) {
            return Ok(found);
        }
        self.pass_over(lane_of(sequence), sequence + 1, context);
        self.lanes[lane_of(sequence)].hold(sequence..sequence + 1);
        self.condemn(sequence..sequence + 1, DeathReason::Expired, context);
        Ok(None)
    }

    /// When a message expires, if it does and that takes no read to know.
    pub(super) fn resident_deadline(&mut self, sequence: u64, now: Millis) -> Option<Millis> {
        let (clock, shelf) = (self.expiry_clock(sequence, now)?, &mut self.lanes[lane_of(sequence)].shelf);
        let Place::Block(at) = shelf.locate(sequence) else { return None };
        Some(clock.deadline(sequence, shelf.blocks[at].record(sequence)))
    }

    fn expire_lane(
        &mut self,
        lane: usize,
        budget: &mut TurnBudget,
        context: &mut Context<'_>,
    ) -> Result<(), Interrupted> {
        let first_ready = self.lanes[lane].first_ready();
        let known = self.known_head(lane);
        if known.is_some_and(|(head, deadline)| Some(head) == first_ready && deadline > context.now) {
            return Ok(());
        }
        *known = None;
        while let Some(head) = self.head_of(lane, context)?
            && let Some(clock) = self.expiry_clock(head.sequence, context.now)
        {
            let deadline = clock.deadline(head.sequence, self.lanes[lane].record(head));
            if deadline > context.now {
                *self.known_head(lane) = Some((head.sequence, deadline));
                break;
            }
            budget.check()?;
            let taken = self.lanes[lane].take(head, u64::MAX, |sequence, record| clock.has_expired(sequence, record));
            budget.spend(0, taken.range.end - taken.range.start);
            self.condemn(taken.range, DeathReason::Expired, context);
        }
        Ok(())
    }

    fn known_head(&mut self, lane: usize) -> &mut Option<(u64, Millis)> {
        &mut self.expiry.get_or_insert_default().lanes[lane].head
    }
}
