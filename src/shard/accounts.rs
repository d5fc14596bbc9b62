//! What a shard has lent out or waits for. Once the clients have gone and the queues are empty, all
//! of it has to have come back: an account that hasn't is a leak, and would stall someone in the end.

use super::{Sequencer, Shard};

impl Shard {
    /// The accounts that aren't 0, by name.
    pub fn open_accounts(&self) -> Vec<(&'static str, u64)> {
        let (services, gauges) = (&self.services, self.queues.total());
        let counts = [
            ("connections", self.connections.iter().count()),
            ("delivery windows", services.windows.open()),
            ("bytes of messages", services.memory.bytes()),
            ("messages between queues", self.transfers.under_way()),
            ("deleted queues", self.queues.retired()),
            ("receipts", self.receipts.waiting()),
            ("held batches", self.held_batches.len()),
            ("failing shards", self.failing_shards),
        ];
        let totals = [
            ("consumers", gauges.consumers),
            ("unacknowledged messages", gauges.unacknowledged),
            ("admissions", self.sequencer.as_ref().map_or(0, Sequencer::admissions)),
        ];
        let counts = counts.into_iter().chain(services.commons.accounts()).map(|(name, count)| (name, count as u64));
        counts.chain(totals).filter(|&(_, count)| count > 0).collect()
    }

    /// Whether the slot's connection is still there. It outlives its socket until all its mail is answered.
    pub fn has_connection(&self, slot: u32) -> bool {
        self.connections.get(slot).is_some()
    }
}
