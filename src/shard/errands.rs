//! What operators have asked of queues and may have to wait for: a page to look at, or a lot to move.
//!
//! An errand does one turn's work and goes back to whoever asked, who sends it again until it is
//! complete. It runs right after its queue is served, before what was read for it can be evicted.

use std::ops::Range;

use super::transfers::send_record;
use super::{Shard, Stop};
use crate::mail::{Origin, Receipt};
use crate::model::QueueId;
use crate::queue::{Departure, Interrupted, Move, Page};

/// Dropped uncalled if the queue is deleted, or the broker stops.
type Tell<T> = Box<dyn FnOnce(T)>;

enum Errand {
    Browse(Page, Tell<Page>),
    Move(Move, Tell<Move>),
}

/// Messages that await their targets' verdicts. They have consecutive tags.
struct Lot {
    source: QueueId,
    tags: Range<u64>,
    departures: Vec<Departure>,
    unanswered: usize,
    pass: Move,
    tell: Tell<Move>,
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
                    self.send_lot(source, departures, pass, tell);
                } else if taken == Err(Interrupted::Waiting) {
                    return Some(Errand::Move(pass, tell));
                } else {
                    tell(pass);
                }
            }
        }
        None
    }

    fn send_lot(&mut self, source: QueueId, departures: Vec<Departure>, pass: Move, tell: Tell<Move>) {
        let tags = self.errands.next_tag..self.errands.next_tag + departures.len() as u64;
        for (first_tag, Departure { target, record, .. }) in tags.clone().zip(&departures) {
            send_record(record, *target, Receipt { origin: Origin::Move, first_tag }, &mut self.services.outbox);
        }
        self.errands.next_tag = tags.end;
        self.transfers.unanswered += departures.len();
        self.errands.lots.push(Lot { source, tags, unanswered: departures.len(), departures, pass, tell });
    }

    pub(super) fn handle_moved(&mut self, tag: u64, stored: bool) {
        self.transfers.unanswered -= 1;
        let lots = &mut self.errands.lots;
        let at = lots.iter().position(|lot| lot.tags.contains(&tag)).expect("a lot waits for all its verdicts");
        let lot = &mut lots[at];
        if let Some(entry) = self.queues.activate(lot.source) {
            let departure = &lot.departures[(tag - lot.tags.start) as usize];
            entry.queue.handle_departed(&mut lot.pass, departure, stored, &mut self.services.for_queue());
        }
        lot.unanswered -= 1;
        if lot.unanswered == 0 {
            let Lot { pass, tell, .. } = lots.swap_remove(at);
            tell(pass);
        }
    }
}
