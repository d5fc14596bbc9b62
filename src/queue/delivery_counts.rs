//! How often a quorum queue, or one with retries, has delivered each message, and its limit on that.
//!
//! A message below its lane's cursor has been delivered once, unless the lane knows it as unseen
//! or it is listed here. So a queue whose messages are acknowledged the first time keeps nothing.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::lane::Taken;
use super::lookup::Position;
use super::serve::Interrupted;
use super::{Context, Queue};
use crate::amqp::Value;
use crate::model::{DeathReason, DeliveryLimit, QueueType, lane_of};
use crate::store::Mark;

const HEADER: &str = "x-delivery-count";

#[derive(Default)]
pub(super) struct DeliveryCounts {
    /// Messages delivered more than once.
    times: BTreeMap<u64, u32>,
    /// In a quorum queue, requeued messages leave again in the order in which they came back. May list some that have left.
    requeued: VecDeque<u64>,
}

impl DeliveryCounts {
    pub fn marks(&self) -> impl Iterator<Item = (Range<u64>, Mark)> {
        self.times.iter().map(|(&sequence, &times)| (sequence..sequence + 1, Mark::Delivered(times)))
    }

    #[inline]
    pub fn forget(&mut self, range: Range<u64>) {
        if !self.times.is_empty() {
            self.times.extract_if(range, |_, _| true).for_each(drop);
        }
    }

    pub fn times(&self, sequence: u64) -> u32 {
        self.times.get(&sequence).copied().unwrap_or(1)
    }

    pub fn set(&mut self, range: Range<u64>, times: u32) {
        if times > 1 { self.times.extend(range.map(|sequence| (sequence, times))) } else { self.forget(range) }
    }
}

impl Queue {
    /// Returns the record to deliver in place of the stored one, if this is a redelivery.
    pub(super) fn count_delivery(
        &mut self,
        from: Position,
        taken: &Taken,
        context: &mut Context<'_>,
    ) -> Option<Vec<u8>> {
        let (counts, lane) = (self.delivery_counts.as_mut()?, lane_of(from.sequence));
        let earlier = if taken.returned { counts.times(from.sequence) } else { 0 };
        counts.set(taken.range.clone(), earlier.saturating_add(1));
        counts.requeued.pop_front_if(|first| *first == from.sequence);
        self.log(taken.range.clone(), Mark::Delivered(earlier.saturating_add(1)), context);
        if earlier == 0 {
            self.note_served_lane(lane);
            return None;
        }
        Some(self.lanes[lane].record(from).with_header(HEADER, Value::I64(earlier.into())))
    }

    /// A delivery never reached its client.
    pub(super) fn uncount_delivery(&mut self, range: Range<u64>, redelivered: bool, context: &mut Context<'_>) {
        let Some(counts) = &mut self.delivery_counts else { return };
        let times = if redelivered { (counts.times(range.start) - 1).max(1) } else { 0 };
        counts.set(range.clone(), times);
        self.log(range, Mark::Delivered(times), context);
    }

    pub(super) fn requeue_at_once(&mut self, sequence: u64) {
        self.put_back(sequence..sequence + 1, true);
        if let Some(counts) = &mut self.delivery_counts
            && self.settings.kind == QueueType::Quorum
            && self.groups.is_none()
        {
            counts.requeued.push_back(sequence);
        }
    }

    pub(super) fn next_requeued(&mut self, context: &mut Context<'_>) -> Result<Option<Position>, Interrupted> {
        while let Some(counts) = &mut self.delivery_counts
            && let Some(&sequence) = counts.requeued.front()
        {
            if !self.lanes[lane_of(sequence)].returned().contains(sequence) {
                counts.requeued.pop_front();
            } else if let Some(position) = self.open_unexpired(sequence, context)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    pub(super) fn restore_delivery_count(&mut self, range: Range<u64>, times: u32) {
        let lane = &mut self.lanes[lane_of(range.start)];
        if times == 0 {
            lane.mark_unseen(range.clone());
        } else {
            lane.end_wait(range.clone());
            lane.mark_seen(range.clone());
        }
        self.delivery_counts.iter_mut().for_each(|counts| counts.set(range.clone(), times));
    }

    /// A crash returns unacknowledged messages just as a requeue does.
    pub(super) fn enforce_delivery_limit_after_restart(&mut self, context: &mut Context<'_>) {
        for lane in (0..self.lanes.len()).filter(|_| self.settings.delivery_limit.is_some()).collect::<Vec<_>>() {
            let seen = self.lanes[lane].seen();
            for sequence in
                seen.runs().flatten().filter(|&sequence| self.is_over_delivery_limit(sequence)).collect::<Vec<_>>()
            {
                self.lanes[lane].hold(sequence..sequence + 1);
                self.condemn(sequence..sequence + 1, DeathReason::DeliveryLimit, context);
            }
        }
    }

    pub(super) fn is_over_delivery_limit(&self, sequence: u64) -> bool {
        match (&self.delivery_counts, self.settings.delivery_limit) {
            (Some(counts), Some(DeliveryLimit::Always(limit) | DeliveryLimit::IfRouted(limit))) => {
                counts.times(sequence) > limit
            }
            _ => false,
        }
    }
}
