//! A queue's timetables, and their pages on disk.
//!
//! Pages are records in a lane of their own, so they are spilled, read and compacted as messages
//! are. They are never logged: a checkpoint stores the timetables whole, and after a crash the log's
//! messages and marks give the entries that have been made since.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::imminent::Imminent;
use super::lane::Lane;
use super::picks::Picks;
use super::serve::{Interrupted, TurnBudget};
use super::timetable::{Entry, Sheaf, Timetable};
use super::{Context, Footprint, Queue};
use crate::limits::LEAD_MS;
use crate::mail::Parcel;
use crate::model::{Content, Millis, NEVER, QueueType, Record, RecordHead, Traits, lane_of};
use crate::store::{Mark, Picked, Purpose, Tally};

const PURPOSES: [Purpose; 2] = [Purpose::Retry, Purpose::Leave];

/// Encoded: their flags, with none set.
const NO_PROPERTIES: &[u8] = &[0; 2];

/// Overdue entries that are kept beyond one for each unacknowledged message. Dead letters are held
/// too, and millions of those may wait for a target.
const OVERDUE_SPARE: u64 = 1024;

/// Exists once a queue has had a message that waits for its time, or expires before those ahead of it.
#[derive(Default)]
pub(super) struct Schedule {
    timetables: [Timetable; PURPOSES.len()],
    pub imminent: Imminent,
    /// Entries that came due while their messages were held, by number. They count again if those come back.
    overdue: BTreeMap<u64, Entry>,
    pub picks: Picks,
    /// When the queue was last served.
    now: Millis,
}

impl Schedule {
    #[inline]
    pub fn timetable(&mut self, purpose: Purpose) -> &mut Timetable {
        &mut self.timetables[purpose as usize]
    }

    /// Keeps an entry whose message is held. Without one, the message dies when it reaches the head.
    pub fn postpone(&mut self, entry: Entry, unacknowledged: u64) {
        if (self.overdue.len() as u64) < unacknowledged + OVERDUE_SPARE {
            self.overdue.insert(entry.sequence, entry);
        }
    }

    /// Held messages have come back.
    pub fn handle_return(&mut self, range: Range<u64>) {
        for (_, entry) in self.overdue.extract_if(range, |_, _| true) {
            self.timetables[Purpose::Leave as usize].insert(entry);
        }
    }

    #[inline]
    pub fn handle_gone(&mut self, range: Range<u64>) {
        if !self.overdue.is_empty() {
            self.overdue.extract_if(range, |_, _| true).for_each(drop);
        }
    }

    /// Whatever is due already waits for an answer or for a consumer, and is served when that comes.
    pub fn deadline(&self) -> Millis {
        let unready = self.timetables.iter().flat_map(Timetable::next_times);
        let times = unready
            .flat_map(|due| [due.saturating_sub(LEAD_MS), due])
            .chain(self.imminent.first().map(|first| first.due));
        times.filter(|&time| time > self.now).min().unwrap_or(NEVER)
    }

    pub fn footprint(&self) -> Footprint {
        let spillable = self.timetables.iter().map(|timetable| timetable.spillable_bytes(self.now + LEAD_MS));
        Footprint { unspilled_bytes: spillable.sum(), cached_bytes: self.picks.bytes + self.imminent.bytes }
    }

    pub fn marks(&self) -> impl Iterator<Item = (Range<u64>, Mark)> {
        let taken =
            self.imminent.entries().chain(self.overdue.values().copied()).map(|entry| entry.mark(Purpose::Leave));
        self.timetables.iter().zip(PURPOSES).flat_map(|(timetable, purpose)| timetable.marks(purpose)).chain(taken)
    }
}

impl Queue {
    #[inline]
    pub(super) fn schedule(&mut self) -> &mut Schedule {
        self.schedule.get_or_insert_default()
    }

    /// Does what has come due. It has a budget of its own, so that a busy queue is on time too.
    pub(super) fn keep_time(&mut self, context: &mut Context<'_>) -> Result<(), Interrupted> {
        self.schedule().now = context.now;
        let outcome = PURPOSES.map(|purpose| {
            let budget = &mut TurnBudget::whole();
            let outcome = match purpose {
                Purpose::Retry => self.end_back_offs(budget, context),
                Purpose::Leave => self.let_leave(budget, context),
            };
            let has_poured = self.pour_pages(purpose, context);
            self.page_out(purpose, false);
            self.schedule().timetable(purpose).shrink();
            if has_poured { Err(Interrupted::OutOfBudget) } else { outcome }
        });
        if let Some(schedule) = &mut self.schedule {
            schedule.picks.shrink();
            schedule.picks.ask(&self.lanes, &mut context.loader(self.store_id));
        }
        outcome.into_iter().fold(Ok(()), Result::max)
    }

    pub fn handle_picked(&mut self, picked: Picked) {
        self.schedule().picks.handle_picked(picked);
    }

    pub(super) fn restore_entry(&mut self, purpose: Purpose, entry: Entry) {
        self.schedule().timetable(purpose).insert(entry);
        if purpose == Purpose::Retry {
            self.restore_back_off(entry);
        }
    }

    pub(super) fn restore_sheaf(&mut self, purpose: Purpose, sheaf: Sheaf) {
        self.schedule().timetable(purpose).sheaves.insert(sheaf);
        self.page_lane().hold(sheaf.records());
    }

    /// Follows the last `restore_sheaf`. Recovery drops a sheaf's mark if none of its messages is left.
    pub(super) fn drop_unclaimed_pages(&mut self) {
        let number = self.page_lane_number();
        self.lanes.get_mut(number).map(Lane::purge);
    }

    /// Drops the sheaves whose messages are all gone.
    pub(super) fn drop_dead_pages(&mut self) {
        let Some(schedule) = &mut self.schedule else { return };
        let is_dead = |sheaf: &Sheaf| !self.lanes[lane_of(sheaf.first)].has_live_in(sheaf.span());
        let timetables = schedule.timetables.iter_mut();
        let dead: Vec<Sheaf> = timetables.flat_map(|timetable| timetable.sheaves.extract_if(.., is_dead)).collect();
        dead.into_iter().for_each(|sheaf| self.drop_pages(sheaf.records()));
    }

    /// Before a checkpoint.
    pub(super) fn tidy_schedule(&mut self) {
        if self.schedule.is_some() {
            PURPOSES.into_iter().for_each(|purpose| self.page_out(purpose, true));
        }
    }

    fn page_out(&mut self, purpose: Purpose, at_checkpoint: bool) {
        if !self.schedule().timetable(purpose).is_crowded(at_checkpoint) {
            return;
        }
        let mut timetable = std::mem::take(self.schedule().timetable(purpose));
        timetable.retain(|sequence| self.lanes[lane_of(sequence)].is_live(sequence));
        if timetable.is_crowded(true) {
            timetable.page_out(self.schedule().now + LEAD_MS, |entries| self.store_page(entries));
        }
        *self.schedule().timetable(purpose) = timetable;
        self.changed = true;
    }

    /// Returns the number of the page's record.
    fn store_page(&mut self, entries: &[Entry]) -> u64 {
        let body = postcard::to_stdvec(entries).expect("plain data always encodes");
        let content = Content {
            hidden_headers: &[],
            properties: NO_PROPERTIES,
            traits: Traits { persistent: true, ..Traits::default() },
            time: entries[0].due,
            body_bytes: body.len(),
        };
        let record = Bytes::from(RecordHead::assemble(&[], &[], &content, &body));
        let stored = self.settings.stored;
        self.has_stored_state |= stored;
        let lane = self.page_lane();
        let range = lane.append(Parcel::whole(&record), Tally::of(Record::first(&record)), true);
        lane.pass_over(range.end);
        lane.hold(range.clone());
        if stored {
            lane.lasting_end = range.end;
        }
        range.start
    }

    /// Asks for the pages that are wanted next, and returns whether any was at hand.
    fn pour_pages(&mut self, purpose: Purpose, context: &mut Context<'_>) -> bool {
        let Some(schedule) = &mut self.schedule else { return false };
        let wanted = schedule.timetable(purpose).wanted_pages(context.now + LEAD_MS);
        let loader = &mut context.loader(self.store_id);
        schedule.picks.hurry(wanted.iter().flat_map(|(_, records)| records.clone()).collect(), &self.lanes, loader);
        // Other entries are for messages that are ready, and those expire at the head without them.
        let is_awaited =
            purpose == if self.settings.kind == QueueType::Delay { Purpose::Leave } else { Purpose::Retry };
        let mut has_poured = false;
        for (mut sheaf, records) in wanted {
            for record in records {
                let decode = |record: Record<'_>, _: &_| postcard::from_bytes::<Vec<Entry>>(record.body()).ok();
                let Ok(entries) = self.read_once(record, context, decode).map(Option::flatten) else { break };
                // The messages of a lost page must not wait for ever. A delayed one says itself when it is due.
                if entries.is_none() && is_awaited {
                    self.lanes[lane_of(sheaf.first)].end_wait(sheaf.span());
                    self.regroup();
                }
                sheaf = self.schedule().timetable(purpose).pour(sheaf, &entries.unwrap_or_default());
                self.drop_pages(record..record + 1);
                has_poured = true;
            }
        }
        has_poured
    }

    fn drop_pages(&mut self, records: Range<u64>) {
        self.schedule().picks.forget_all(records.clone());
        self.page_lane().settle(records);
        self.changed = true;
    }

    fn page_lane(&mut self) -> &mut Lane {
        self.lane_mut(self.page_lane_number())
    }
}
