//! Looking at ready messages without taking them: by priority, and then by age.
//!
//! Only the extents that a page shows are read, and they leave the cache again at once.

use std::ops::Range;

use bytes::Bytes;

use super::serve::{Interrupted, TurnBudget};
use super::shelf::Place;
use super::{Context, Queue};
use crate::limits::HTTP_BODY_BYTES;
use crate::model::{Records, first_of_lane, lane_of};

/// Comes before every message, as it lies beyond the highest lane.
pub(super) const HEAD: u64 = u64::MAX;

pub struct Glimpse {
    pub sequence: u64,
    pub redelivered: bool,
    pub record: Bytes,
}

/// A page of a queue, which may take several turns to fill.
pub struct Page {
    pub messages: Vec<Glimpse>,
    /// Where to go on. `None` at the queue's end.
    pub next: Option<u64>,
    skip: u64,
    count: usize,
    bytes: usize,
    has_loaded: bool,
}

impl Page {
    /// For `count` messages, which come `skip` places behind the sequence number `from`.
    pub fn new(from: Option<u64>, skip: u64, count: usize) -> Self {
        Self { messages: Vec::new(), next: from.or(Some(HEAD)), skip, count, bytes: 0, has_loaded: false }
    }

    fn is_full(&self) -> bool {
        self.messages.len() >= self.count || self.bytes >= HTTP_BODY_BYTES
    }

    pub fn is_complete(&self) -> bool {
        self.next.is_none() || self.is_full()
    }
}

impl Queue {
    pub fn browse(&mut self, page: &mut Page, context: &mut Context<'_>) -> Result<(), Interrupted> {
        let mut budget = TurnBudget::whole();
        while let Some(first) = page.next.and_then(|from| self.first_ready_from(from)) {
            let mut run = self.lanes[lane_of(first)].ready_run_at(first);
            page.next = Some(first);
            while !run.is_empty() {
                if page.is_full() {
                    self.forget_browsed(page);
                    return Ok(());
                }
                budget.check()?;
                run.start = self.browse_step(run.clone(), page, &mut budget, context)?;
                page.next = Some(run.start);
            }
        }
        page.next = None;
        self.forget_browsed(page);
        Ok(())
    }

    /// The first ready number from `from` on, in its lane or a lower one. It may lie in a gap.
    pub(super) fn first_ready_from(&self, from: u64) -> Option<u64> {
        self.served_lanes().rev().filter(|&lane| lane <= lane_of(from)).find_map(|lane| {
            self.lanes[lane].first_ready_from(if lane == lane_of(from) { from } else { first_of_lane(lane) })
        })
    }

    /// Shows or skips the part of `run` that lies in one place, and returns where that ends.
    fn browse_step(
        &mut self,
        run: Range<u64>,
        page: &mut Page,
        budget: &mut TurnBudget,
        context: &mut Context<'_>,
    ) -> Result<u64, Interrupted> {
        budget.spend(0, 1);
        let lane = &mut self.lanes[lane_of(run.start)];
        let at = match lane.shelf.locate(run.start) {
            Place::Gap(end) => return Ok(end.min(run.end)),
            Place::Block(at) => at,
            Place::Extent(at) => {
                let extent = lane.shelf.extents[at].extent;
                let end = extent.end.min(run.end);
                // Without gaps, numbers count messages. With them, only the whole is known.
                let has_gaps = extent.tally.messages < extent.end - extent.first;
                let messages = if has_gaps { extent.tally.messages } else { end - run.start };
                if messages <= page.skip && (!has_gaps || extent.range() == (run.start..end)) {
                    page.skip -= messages;
                    return Ok(end);
                }
                if lane.shelf.start_loading(at..at + 1).count() > 0 {
                    self.forget_browsed(page);
                    page.has_loaded = true;
                    context.store.load(self.store_id, extent);
                }
                return Err(Interrupted::Waiting);
            }
        };

        let end = lane.shelf.blocks[at].range.end.min(run.end);
        let first = end.min(run.start.saturating_add(page.skip));
        page.skip -= first - run.start;
        if first == end {
            return Ok(end);
        }
        let block = &mut lane.shelf.blocks[at];
        let records = block.freeze().records.slice(block.offset_of(first)..);
        for (sequence, record) in (first..end).zip(Records(&records)) {
            if page.is_full() {
                return Ok(sequence);
            }
            page.bytes += record.as_bytes().len();
            let record = records.slice_ref(record.as_bytes());
            let redelivered = self.stream.is_none() && lane.is_redelivery(sequence);
            page.messages.push(Glimpse { sequence, redelivered, record });
        }
        Ok(end)
    }

    fn forget_browsed(&mut self, page: &mut Page) {
        if std::mem::take(&mut page.has_loaded) {
            self.evict(true);
        }
    }
}
