//! A stream: a queue whose consumers each read it from a place of their own, and take nothing away.
//!
//! A message's offset is its sequence number. All messages stay fresh in the one lane until
//! retention drops them from its head, which is what a time to live and a length limit do anyway.
//! Only synced messages are read, so an offset that a client has seen never means another message.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::consumers::Turn;
use super::lane::Lane;
use super::lookup::{Loader, Position};
use super::serve::{Interrupted, TurnBudget};
use super::{Arrival, Context, Queue};
use crate::amqp::Value;
use crate::limits::MESSAGE_OVERHEAD_BYTES;
use crate::mail::{Parcel, Run};
use crate::model::{Millis, Record, Records, Seat, StreamFilter, StreamReading, StreamStart, Traits};

const OFFSET_HEADER: &str = "x-stream-offset";

struct Reader {
    /// The next offset to look at.
    position: u64,
    /// While it searches for the first message from a time on: the time, and how far that can be.
    search: Option<(Millis, u64)>,
    filter: Option<StreamFilter>,
    /// It has left the line for want of messages.
    is_resting: bool,
}

#[derive(Default)]
pub(super) struct Stream {
    readers: BTreeMap<Seat, Reader>,
    resting: Vec<Seat>,
    synced_end: u64,
    /// Whether the shard has been asked to say when more is synced.
    awaits_sync: bool,
    /// Times never fall, so that they can be searched.
    last_time: Millis,
}

impl Stream {
    pub fn remove_reader(&mut self, seat: Seat) {
        if self.readers.remove(&seat).is_some_and(|reader| reader.is_resting) {
            self.resting.retain(|&other| other != seat);
        }
    }

    pub fn positions(&self) -> impl Iterator<Item = u64> {
        self.readers.values().map(|reader| reader.position)
    }
}

impl Reader {
    /// The next message to look at, below `end`.
    fn advance(&mut self, lane: &mut Lane, end: u64, loader: &mut Loader<'_>) -> Result<Option<Position>, Interrupted> {
        self.position = self.position.max(lane.first_ready().unwrap_or(lane.next()));
        while let Some((time, limit)) = &mut self.search
            && self.position < *limit
        {
            let middle = self.position.midpoint(*limit);
            match lane.shelf.find(middle..*limit, loader).position()?.filter(|&found| lane.record(found).time() < *time)
            {
                Some(older) => self.position = older.sequence + 1,
                None => *limit = middle,
            }
        }
        self.search = None;
        let found = lane.shelf.find(self.position..end, loader).position()?;
        self.position = found.map_or(self.position.max(end), |position| position.sequence);
        lane.shelf.read_ahead(self.position, loader);
        Ok(found)
    }
}

impl Queue {
    pub(super) fn add_reader(&mut self, seat: Seat, StreamReading { start, filter }: StreamReading, now: Millis) {
        let next = self.lane_mut(0).next();
        let (position, since) = match start {
            StreamStart::Offset(offset) => (offset.min(next), None),
            StreamStart::Last => (next.saturating_sub(1), None),
            StreamStart::Time(time) => (0, Some(time)),
            StreamStart::Age(age_ms) => (0, Some(now.saturating_sub(age_ms))),
        };
        let reader = Reader { position, search: since.map(|time| (time, next)), filter, is_resting: false };
        self.stream().readers.insert(seat, reader);
    }

    /// Each message gets its offset as a header once, however many will read it.
    pub(super) fn append_to_stream(&mut self, arrival: Arrival<'_>, context: &mut Context<'_>) {
        let first = self.lane_mut(0).next();
        let stream = self.stream();
        stream.last_time = stream.last_time.max(context.now);
        let sizes = Records(arrival.records.bytes).map(|record| record.bytes_with_header(OFFSET_HEADER));
        let mut records = Vec::with_capacity(sizes.sum());
        for (offset, record) in (first..).zip(Records(arrival.records.bytes)) {
            let start = records.len();
            record.write_with_header(OFFSET_HEADER, Value::I64(offset as i64), &mut records);
            Record::set_time(&mut records[start..], stream.last_time);
            Record::exempt_from_expiry(&mut records[start..]);
        }
        let (records, traits) = (Bytes::from(records), Traits { expires: false, ..arrival.traits });
        self.append(0, Arrival { records: Parcel::whole(&records), traits, ..arrival }, context);
    }

    /// Where the messages end that nobody may read yet, unless the shard is to report on some already.
    #[inline]
    pub fn unsynced_end(&self) -> Option<u64> {
        let (stream, end) = (self.stream.as_ref()?, self.lanes.first()?.next());
        (stream.synced_end < end && !stream.awaits_sync).then_some(end)
    }

    pub fn await_sync(&mut self) {
        self.stream().awaits_sync = true;
    }

    /// `None` if the log has failed.
    pub fn handle_synced(&mut self, end: Option<u64>) {
        let stream = self.stream();
        (stream.synced_end, stream.awaits_sync) = (end.unwrap_or(stream.synced_end), false);
        self.rouse_readers();
    }

    /// More has been synced, or read from disk.
    pub(super) fn rouse_readers(&mut self) {
        let Some(stream) = &mut self.stream else { return };
        for seat in stream.resting.drain(..) {
            stream.readers.entry(seat).and_modify(|reader| reader.is_resting = false);
            self.consumers.rejoin(seat);
        }
    }

    /// A reader that waits for the disk holds up no other.
    pub(super) fn deliver_to_readers(
        &mut self,
        budget: &mut TurnBudget,
        context: &mut Context<'_>,
    ) -> Result<(), Interrupted> {
        while let Some(seat) = self.consumers.first_in_line()
            && let Some(stream) = &mut self.stream
            && let Some(reader) = stream.readers.get_mut(&seat)
        {
            budget.check()?;
            let Ok(Some(from)) =
                reader.advance(&mut self.lanes[0], stream.synced_end, &mut context.loader(self.store_id))
            else {
                stream.resting.extend((!std::mem::replace(&mut reader.is_resting, true)).then_some(seat));
                self.consumers.leave_line();
                continue;
            };
            match self.turn_for(from, Some(seat), context) {
                Some(turn) => self.read_run(from, &turn, budget, context),
                None if self.consumers.first_in_line() == Some(seat) => break,
                None => {}
            }
        }
        Ok(())
    }

    /// Delivers the messages from `from` on that the reader wants, or skips those that it doesn't.
    fn read_run(&mut self, from: Position, turn: &Turn, budget: &mut TurnBudget, context: &mut Context<'_>) {
        let clock = self.expiry_clock(from.sequence, context.now);
        let Some(stream) = &mut self.stream else { return };
        let Some(reader) = stream.readers.get_mut(&turn.seat) else { return };
        let block = &mut self.lanes[0].shelf.blocks[from.block];
        let wants = |offset, record: Record<'_>| {
            reader.filter.as_ref().is_none_or(|filter| filter.passes(record))
                && clock.is_none_or(|clock| !clock.has_expired(offset, record))
        };
        let is_wanted = wants(from.sequence, block.record(from.sequence));
        let end = stream.synced_end.min(if is_wanted { from.sequence + u64::from(turn.room) } else { u64::MAX });
        let mut bytes = turn.bytes;
        let (tally, part) = block.span(from.sequence..end, |offset, record| {
            bytes = bytes.saturating_sub(record.as_bytes().len() + MESSAGE_OVERHEAD_BYTES);
            bytes > 0 && wants(offset, record) == is_wanted
        });
        reader.position = from.sequence + tally.messages;
        if is_wanted {
            let payload = block.ship(part, turn.channel.shard, context.outbox);
            let run = Run { first: from.sequence, count: tally.messages as u32, redelivered: false, payload };
            self.unacknowledged += tally.messages;
            self.send(run, turn, budget, context);
        } else {
            budget.spend(0, tally.messages);
        }
    }

    fn stream(&mut self) -> &mut Stream {
        self.stream.get_or_insert_default()
    }
}
