//! A channel gets a queue's messages in order, unless the earlier one was elsewhere at the time.
//! In a group not even then.

use std::collections::BTreeMap;

use super::Judge;
use crate::clients::fact::{NEVER, Tick};
use crate::clients::history::{Consumer, Delivery, Verdict};
use crate::clients::topology::Kind;

/// Each delivery is compared with so many before it.
const LOOK_BACK: usize = 8;

impl Judge<'_> {
    pub(super) fn check_order(&self, deliveries: &[&Delivery]) {
        let mut by_channel: BTreeMap<_, Vec<&Delivery>> = BTreeMap::new();
        for &second in deliveries.iter().filter(|it| it.item.deaths == 0) {
            let earlier = by_channel.entry(self.consumer(second).channel).or_default();
            for &first in earlier.iter().rev().take(LOOK_BACK) {
                self.require(!self.overtakes(first, second), "delivered out of order", &[first, second]);
            }
            earlier.push(second);
        }
    }

    /// Whether one message surely came to its queue before another.
    pub(super) fn came_before(&self, first: &Delivery, second: &Delivery) -> bool {
        let (early, late) = (self.message(first.item), self.message(second.item));
        // Delayed messages leave in the order of their times, but one that has to be sent again is late.
        let keeps_its_place = early.delay_ms.or(late.delay_ms).is_none()
            || (early.address == late.address
                && early.delay_ms.is_some()
                && early.delay_ms <= late.delay_ms
                && !self.queue(first.item).may_refuse(early.sent)
                && !self.may_be_doubled(first.item, first.received.max(second.received)));
        let was_sent_before =
            early.channel == late.channel && early.id < late.id && second.item.deaths == 0 && keeps_its_place;
        first.item.deaths == 0 && (was_sent_before || early.arrived() < late.released)
    }

    /// A group is at one consumer at a time, which gets a message only while it has all before it.
    pub(super) fn check_groups(&self, deliveries: &[&Delivery]) {
        let mut groups: BTreeMap<u8, Vec<&Delivery>> = BTreeMap::new();
        for &delivery in deliveries {
            self.message(delivery.item).group.inspect(|&group| groups.entry(group).or_default().push(delivery));
        }
        for deliveries in groups.values() {
            let compete = |first: &Delivery, second: &Delivery| {
                first.consumer != second.consumer && self.share_a_queue(first, second)
            };
            self.check_turns("a group is at two consumers", deliveries, |it| self.held_until(it), compete);
            for (at, &second) in deliveries.iter().enumerate() {
                for &first in deliveries[..at].iter().rev().take(LOOK_BACK) {
                    self.require(!self.overtakes_in_group(first, second), "a group is out of order", &[first, second]);
                }
            }
        }
    }

    fn overtakes_in_group(&self, first: &Delivery, second: &Delivery) -> bool {
        let is_later =
            self.consumer(first).channel == self.consumer(second).channel || self.held_until(second) > first.received;
        let has_it_already = |other: &Delivery| other.consumer == first.consumer && other.received < first.received;
        is_later
            && self.came_before(second, first)
            && !self.rivals_of(second).any(has_it_already)
            && !self.history.has_crashed(first.received, second.received)
            && self.share_a_queue(first, second)
    }

    fn overtakes(&self, first: &Delivery, second: &Delivery) -> bool {
        let (queue, [ahead, behind]) = (self.queue(first.item), [first, second].map(|it| self.message(it.item)));
        let (from, lanes) = (self.earliest(first), [ahead, behind].map(|it| queue.lane_of(it.priority)));
        let should_lead = if lanes[0] == lanes[1] {
            self.came_before(second, first)
        } else {
            lanes[1] > lanes[0] && queue.kind == Kind::Classic && behind.arrived() < from
        };

        let may_be_requeued = || {
            let is_known = self.rivals_of(first).next().is_some();
            first.is_flagged
                && (is_known || self.blind_consumers(first.item.queue, ahead.released, first.received).next().is_some())
        };
        // A single active consumer whose channel closes gives all back before the next one gets anything.
        let is_handed_over = queue.single_active && !self.consumer(first).is_get;
        let may_keep = |other: &Consumer, requeued: Tick| {
            if other.channel == self.consumer(first).channel {
                requeued > self.consumer(first).began
            } else {
                !is_handed_over || other.is_get || other.cancelled != NEVER
            }
        };
        should_lead
            && !(queue.may_count_deliveries() && may_be_requeued())
            && !self.may_be_away(second, from, first.received, may_keep)
            && self.share_a_queue(first, second)
    }

    /// Whether the message may not have been ready at some time between two ticks, before this delivery.
    /// `may_keep` is asked of each consumer that may have had it, with the tick of its requeue.
    pub(super) fn may_be_away(
        &self,
        delivery: &Delivery,
        from: Tick,
        to: Tick,
        may_keep: impl Fn(&Consumer, Tick) -> bool,
    ) -> bool {
        let item = delivery.item;
        let may_wait = self.queue(item).may_retry()
            && (self.rivals_of(delivery).any(|other| self.earliest(other) < to)
                || self.blind_consumers(item.queue, self.message(item).released, to).next().is_some());
        let was_held = self.rivals_of(delivery).any(|other| {
            let requeued = if let Some((Verdict::Requeue, at)) = other.settlement { at } else { NEVER };
            self.earliest(other) < to && self.channel(other).ended > from && may_keep(self.consumer(other), requeued)
        });
        may_wait
            || was_held
            || self.strays.iter().any(|other| {
                let channel = &self.history.channels[other.channel];
                let is_rival = other.queue == delivery.item.queue && other.channel != self.consumer(delivery).channel;
                let turns_back = other.began < to && channel.ended > from && channel.open_until() < delivery.received;
                is_rival && turns_back && may_keep(other, NEVER)
            })
    }
}
