//! What operators have asked of queues and may have to wait for: a page to look at, a lot to move or to take in.
//!
//! An errand does one turn's work and goes back to whoever asked, who sends it again until it is
//! complete. It runs right after its queue is served, before what was read for it can be evicted.

use std::ops::Range;

use bytes::Bytes;

use super::berths::Entry;
use super::transfers::send_record;
use super::{Services, Shard, Stop};
use crate::mail::{Origin, Receipt};
use crate::model::{QueueId, QueueType, Record};
use crate::queue::{Departure, Interrupted, Move, Page};

/// Dropped uncalled if the queue is deleted, or the broker stops.
pub type Tell<T> = Box<dyn FnOnce(T)>;

enum Errand {
    Browse(Page, Tell<Page>),
    Move(Move, Tell<Move>),
}

/// Messages that await their targets' verdicts. They have consecutive tags.
struct Lot {
    tags: Range<u64>,
    unanswered: usize,
    cargo: Cargo,
}

enum Cargo {
    Move { source: QueueId, departures: Vec<Departure>, pass: Move, tell: Tell<Move> },
    Intake { queue: QueueId, intake: Intake, tell: Tell<Intake> },
}

/// Messages from outside the broker for one queue, and then what has become of them.
#[derive(Default)]
pub struct Intake {
    pub records: Vec<Vec<u8>>,
    /// By their places in `records`.
    pub refused: Vec<usize>,
    /// Why no more should follow.
    pub obstacle: Option<&'static str>,
    /// How many more the queue's length limit allows.
    pub room: Option<u64>,
    /// And how many bytes of bodies.
    pub room_bytes: Option<u64>,
}

#[derive(Default)]
pub(super) struct Errands {
    waiting: Vec<(QueueId, Errand)>,
    lots: Vec<Lot>,
    next_tag: u64,
}

impl Shard {
    pub fn browse(&mut self, queue: QueueId, page: Page, tell: Tell<Page>) {
        self.errands.waiting.push((queue, Errand::Browse(page, tell)));
    }

    pub fn move_lot(&mut self, queue: QueueId, pass: Move, tell: Tell<Move>) {
        self.errands.waiting.push((queue, Errand::Move(pass, tell)));
    }

    pub fn take_in(&mut self, queue: QueueId, mut intake: Intake, tell: Tell<Intake>) {
        let Services { commons, now, stop: Stop::Running, .. } = &self.services else { return };
        let mut records = std::mem::take(&mut intake.records);
        let fits = |record: &&Vec<u8>| Record::first(record).body().len() <= commons.budget.message_bytes;
        let accepted = if commons.alarm.is_some() { 0 } else { records.iter().take_while(fits).count() };
        intake.refused.extend(accepted..records.len());
        intake.obstacle = (accepted < records.len()).then_some("a message is larger than --max-message-size");
        records.iter_mut().for_each(|record| Record::set_time(record, *now));
        let records = records.into_iter().take(accepted).map(|record| (queue, record.into()));
        self.send_lot(Cargo::Intake { queue, intake, tell }, records);
    }

    pub(super) fn run_errands(&mut self) {
        for (queue, errand) in std::mem::take(&mut self.errands.waiting) {
            match self.run_errand(queue, errand) {
                Some(errand) => self.errands.waiting.push((queue, errand)),
                None => _ = self.queues.activate(queue),
            }
        }
    }

    /// Returns the errand if it waits for the disk.
    fn run_errand(&mut self, source: QueueId, errand: Errand) -> Option<Errand> {
        let entry = self.queues.get_mut(source).filter(|_| self.services.stop == Stop::Running)?;
        match errand {
            Errand::Browse(mut page, tell) => {
                if entry.queue.browse(&mut page, &mut self.services.for_queue()) == Err(Interrupted::Waiting) {
                    return Some(Errand::Browse(page, tell));
                }
                tell(page);
            }
            Errand::Move(mut pass, tell) => {
                let (catalog, mut context) = self.services.with_catalog();
                let (vhost, mut departures) = (entry.vhost, Vec::new());
                let find = |name: &[u8]| catalog.find_queue(vhost, name);
                let taken = entry.queue.take_departures(&mut pass, &mut departures, find, &mut context);
                if !departures.is_empty() {
                    let records: Vec<_> = departures.iter().map(|one| (one.target, one.record.clone())).collect();
                    self.send_lot(Cargo::Move { source, departures, pass, tell }, records);
                } else if taken == Err(Interrupted::Waiting) {
                    return Some(Errand::Move(pass, tell));
                } else {
                    tell(pass);
                }
            }
        }
        None
    }

    fn send_lot(&mut self, cargo: Cargo, records: impl IntoIterator<Item = (QueueId, Bytes)>) {
        let start = self.errands.next_tag;
        for (target, record) in records {
            let receipt = Receipt { origin: Origin::Move, first_tag: self.errands.next_tag };
            send_record(&record, target, receipt, &mut self.services.outbox);
            self.errands.next_tag += 1;
        }
        let tags = start..self.errands.next_tag;
        let unanswered = (tags.end - start) as usize;
        self.transfers.unanswered += unanswered;
        if unanswered == 0 { self.finish_lot(cargo) } else { self.errands.lots.push(Lot { tags, unanswered, cargo }) }
    }

    pub(super) fn handle_moved(&mut self, tag: u64, stored: bool) {
        self.transfers.unanswered -= 1;
        let lots = &mut self.errands.lots;
        let at = lots.iter().position(|lot| lot.tags.contains(&tag)).expect("a lot waits for all its verdicts");
        let place = (tag - lots[at].tags.start) as usize;
        match &mut lots[at].cargo {
            Cargo::Move { source, departures, pass, .. } => {
                if let Some(entry) = self.queues.activate(*source) {
                    entry.queue.handle_departed(pass, &departures[place], stored, &mut self.services.for_queue());
                }
            }
            Cargo::Intake { intake, .. } => intake.refused.extend((!stored).then_some(place)),
        }
        lots[at].unanswered -= 1;
        if lots[at].unanswered == 0 {
            let lot = lots.swap_remove(at);
            self.finish_lot(lot.cargo);
        }
    }

    fn finish_lot(&mut self, cargo: Cargo) {
        match cargo {
            Cargo::Move { pass, tell, .. } => tell(pass),
            Cargo::Intake { queue, mut intake, tell } => {
                let Some(Entry { queue, .. }) = self.queues.get_mut(queue) else { return };
                let (settings, ready) = (queue.settings(), queue.ready());
                intake.room = settings.max_length.map(|max| max.saturating_sub(ready.messages));
                // A stream's limit is its retention, which refuses nothing.
                let max_bytes = settings.max_length_bytes.filter(|_| settings.kind != QueueType::Stream);
                intake.room_bytes = max_bytes.map(|max| max.saturating_sub(ready.body_bytes));
                let is_full = intake.room == Some(0) || !intake.refused.is_empty();
                let obstacle = self.services.commons.alarm.or(intake.obstacle);
                intake.obstacle = obstacle.or(is_full.then_some("the queue is at its length limit"));
                tell(intake);
            }
        }
    }
}
