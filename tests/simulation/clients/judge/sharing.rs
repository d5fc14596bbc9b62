//! What only one consumer may have at a time: a message, or a whole queue. A settled message stays gone.

use shardmq::model::Millis;

use super::Judge;
use crate::clients::Ending;
use crate::clients::fact::{NEVER, Tick};
use crate::clients::history::{Delivery, Verdict};
use crate::clients::topology::Kind;

impl Judge<'_> {
    pub(super) fn check_repeats(&self, deliveries: &[&Delivery], ack_holds_after_ms: Millis) {
        let free_from = |delivery: &Delivery| match (delivery.settlement, self.proof_of_settlement(delivery)) {
            (Some((Verdict::Ack | Verdict::Reject, _)), Some(proof)) => {
                self.gone_until(delivery, proof, ack_holds_after_ms)
            }
            _ => self.held_until(delivery),
        };
        let is_one_message = |_: &Delivery, later: &Delivery| !self.may_be_doubled(later.item, later.received);
        self.check_turns("delivered while held, or after it was settled", deliveries, free_from, is_one_message);
    }

    pub(super) fn check_sole_consumer(&self, deliveries: &[&Delivery]) {
        let active_until = |delivery: &Delivery| {
            let until = self.consumer(delivery).cancelled.min(self.channel(delivery).open_until());
            // A quorum queue's consumer gives way to a higher one, once it holds nothing.
            if self.queue(delivery.item).kind == Kind::Quorum { until.min(self.held_until(delivery)) } else { until }
        };
        let compete = |first: &Delivery, second: &Delivery| {
            let consumers = [self.consumer(first), self.consumer(second)];
            first.consumer != second.consumer
                && (self.queue(first.item).single_active || consumers.iter().any(|it| it.is_exclusive))
                && consumers.iter().all(|it| !it.is_get)
                && self.share_a_queue(first, second)
        };
        if deliveries.iter().any(|it| self.queue(it.item).single_active || self.consumer(it).is_exclusive) {
            self.check_turns("two consumers are active at once", deliveries, active_until, compete);
        }
    }

    /// When the client learned that the broker had taken the settlement.
    pub(super) fn proof_of_settlement(&self, delivery: &Delivery) -> Option<Tick> {
        let (_, at) = delivery.settlement?;
        if self.consumer(delivery).no_ack { Some(at) } else { self.channel(delivery).proof_of(at) }
    }

    /// Of two that `compete`, one must have let go before the other was received.
    pub(super) fn check_turns(
        &self,
        complaint: &str,
        deliveries: &[&Delivery],
        until: impl Fn(&Delivery) -> Tick,
        compete: impl Fn(&Delivery, &Delivery) -> bool,
    ) {
        let mut holders: Vec<(&Delivery, Tick)> = Vec::new();
        for &later in deliveries {
            let later_until = until(later);
            holders.retain(|&(_, until)| until > later.received);
            for &(earlier, _) in holders.iter().filter(|(earlier, _)| later_until > earlier.received) {
                self.require(!compete(earlier, later), complaint, &[earlier, later]);
            }
            holders.push((later, later_until));
        }
    }

    /// A crash may bring a message back, unless its settlement was committed or had time to reach the disk.
    fn gone_until(&self, delivery: &Delivery, proof: Tick, ack_holds_after_ms: Millis) -> Tick {
        let (run, _) = self.history.runs_over(proof, proof).next().expect("every tick is in a run");
        let Some((Ending::Crash, end)) = run.end else { return NEVER };
        let is_committed = self.channel(delivery).is_transactional && !self.consumer(delivery).no_ack;
        let has_aged = !run.disk_has_failed && self.history.elapsed_ms(proof, end) > ack_holds_after_ms;
        if is_committed || has_aged { NEVER } else { end }
    }
}
