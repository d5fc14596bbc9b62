//! Message groups: which one a message is in, and whether the broker keeps its promises about them.
//!
//! The group follows from a message's identity, so a consumer needn't read the header. A consumer
//! holds a group from reading one of its messages until just before it writes the ack: for less
//! time than the broker must assume, so an overlap that is seen here is real.

use super::check::Order;
use super::stamp::MessageId;
use crate::report::Faults;
use crate::settings::Settings;

pub const NAME_BYTES: usize = 8;

/// One of `groups`, evenly and in no pattern.
#[inline(always)]
fn group_of(id: MessageId, groups: u32) -> u32 {
    fastrand::Rng::with_seed(id.0).u32(..groups)
}

/// The value of a message's group header.
#[inline(always)]
pub fn name_of(id: MessageId, groups: u32) -> [u8; NAME_BYTES] {
    let group = group_of(id, groups);
    std::array::from_fn(|digit| b'a' + (group >> (4 * digit) & 15) as u8)
}

pub struct Groups {
    /// The index of the consumer that holds each group.
    holders: Vec<Option<u32>>,
    /// For each group, and in it each producer.
    orders: Vec<Order>,
    producers: usize,
}

impl Groups {
    pub fn new(settings: &Settings) -> Self {
        let (groups, producers) = (settings.groups as usize, settings.producers);
        Self { holders: vec![None; groups], orders: vec![Order::default(); groups * producers], producers }
    }

    /// Checks a delivery to `consumer`, and returns the group that it now holds.
    pub fn hold(&mut self, id: MessageId, consumer: u32, faults: &mut Faults) -> usize {
        let group = group_of(id, self.holders.len() as u32) as usize;
        faults.shared += u64::from(self.holders[group].replace(consumer).is_some_and(|holder| holder != consumer));
        faults.reordered += u64::from(self.orders[group * self.producers + id.stream()].steps_back(id.sequence()));
        group
    }

    pub fn release(&mut self, group: usize) {
        self.holders[group] = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_must_keep_its_order_and_move_only_when_released() {
        let mut groups = Groups::new(&Settings { groups: 1, ..Settings::default() });
        let mut faults = Faults::default();
        groups.hold(MessageId(0), 0, &mut faults);
        groups.hold(MessageId(1), 0, &mut faults);
        groups.release(0);
        groups.hold(MessageId(3), 1, &mut faults);
        assert!(!faults.any());
        groups.hold(MessageId(2), 0, &mut faults);
        assert_eq!(faults, Faults { shared: 1, reordered: 1, ..Faults::default() });
    }

    #[test]
    fn every_group_is_used_and_has_a_name_of_its_own() {
        let names: std::collections::HashSet<_> = (0..10_000).map(|id| name_of(MessageId(id), 300)).collect();
        assert_eq!(names.len(), 300);
    }
}
