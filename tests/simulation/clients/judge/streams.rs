//! An offset means one message for ever, and a reader gets every offset from its start on.

use std::collections::BTreeMap;

use super::Judge;
use crate::clients::history::{Delivery, Reading, Start};

impl Judge<'_> {
    pub(super) fn check_stream(&self, deliveries: &[&Delivery]) {
        let (mut by_offset, mut by_item, mut by_reader) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for &delivery in deliveries {
            let (item, offset) = (delivery.item, delivery.offset.expect("a stream's messages have offsets"));
            let Reading { start, only_group } = self.consumer(delivery).reading.expect("a stream has only readers");
            let is_wanted = only_group.is_none_or(|group| self.message(item).group == Some(group));
            self.require(is_wanted && !delivery.is_flagged, "read against its filter, or flagged", &[delivery]);
            if let Some(earlier) = by_offset.insert(offset, delivery).filter(|it| self.share_a_queue(it, delivery)) {
                self.require(earlier.item == item, "one offset means two messages", &[earlier, delivery]);
            }
            if let Some(earlier) =
                by_item.insert(item, delivery).filter(|_| !self.may_be_doubled(item, delivery.received))
            {
                self.require(earlier.offset == Some(offset), "one message has two offsets", &[earlier, delivery]);
            }
            let has_retention = self.queue(item).rules_since(0).any(|it| it.ttl_ms.is_some() || it.is_limited());
            // A crash in the middle of a deletion may leave the stream, without its messages.
            let may_be_emptied = self.queue(item).exists.attempts.iter().any(|it| !it.value && !it.succeeded);
            let may_skip = has_retention || only_group.is_some();
            if let Some(last) = by_reader.insert(delivery.consumer, delivery) {
                let follows = if may_skip { last.offset < Some(offset) } else { last.offset == offset.checked_sub(1) };
                self.require(follows && !self.came_before(delivery, last), "read out of order", &[last, delivery]);
            } else {
                let starts_right = may_skip || may_be_emptied || self.may_start_with(start, delivery);
                self.require(starts_right, "read from the wrong place", &[delivery]);
            }
        }
    }

    fn may_start_with(&self, start: Start, delivery: &Delivery) -> bool {
        let was_there =
            delivery.item.deaths == 0 && self.message(delivery.item).arrived() < self.consumer(delivery).began;
        match start {
            // A stream that doesn't reach so far is read from its end.
            Start::Offset(offset) if was_there => delivery.offset == Some(offset),
            Start::Offset(offset) => delivery.offset <= Some(offset),
            Start::Last => true,
            Start::Next => !was_there,
        }
    }
}
