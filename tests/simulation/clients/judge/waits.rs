//! Nothing comes early: no delayed message, and no retry.

use super::Judge;
use crate::clients::history::Delivery;

impl Judge<'_> {
    pub(super) fn check_delay(&self, delivery: &Delivery) {
        let message = self.message(delivery.item);
        let is_due = message.delay_ms <= Some(self.history.elapsed_ms(message.released, delivery.received));
        self.require(is_due, "delivered before its delay was over", &[delivery]);
    }

    pub(super) fn check_back_offs(&self, deliveries: &[&Delivery]) {
        let queue = self.queue(deliveries[0].item);
        let Some(("all", _)) = queue.rules.retry else { return };
        let least_ms = queue.rules_since(0).filter_map(|rules| rules.retry).map(|(_, min_ms)| min_ms).min();
        for &[first, second] in deliveries.array_windows() {
            let (returned, is_later) = (self.held_until(first), self.held_until(second) > first.received);
            // A crash forgets a wait that hadn't reached the disk.
            let may_forget = self.history.was_troubled(self.message(first.item).released, second.received);
            if is_later && !may_forget && !self.may_be_doubled(first.item, second.received) {
                let has_waited = least_ms <= Some(self.history.elapsed_ms(returned, second.received));
                self.require(has_waited, "retried before its back-off was over", &[first, second]);
            }
        }
    }
}
