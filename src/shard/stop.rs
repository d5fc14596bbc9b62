//! Stopping in order: close the connections, wait until no shard has more for the queues, and write
//! a last checkpoint, so that the next start has no log to read.

use super::Shard;
use crate::connection::Connection;
use crate::mail::Command;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stop {
    Running,
    Closing,
    Quiet,
    AllQuiet,
    Saving,
    Saved { cleanly: bool },
}

impl Shard {
    pub fn handle_stop(&mut self) {
        self.services.stop = self.services.stop.max(Stop::Closing);
        self.with_every_connection(Connection::stop);
    }

    /// Once the shard has stopped: whether all that it had to write is on disk. It still has to be
    /// run until the other shards have stopped too.
    pub fn has_stopped(&self) -> Option<bool> {
        let Stop::Saved { cleanly } = self.services.stop else { return None };
        let store = &self.services.store;
        let defined = store.definitions.is_done();
        let said_goodbye = self.connections.iter().all(|(_, connection)| connection.wants_socket_closed());
        (said_goodbye && (defined || store.is_failing())).then_some(cleanly && defined)
    }

    pub(super) fn advance_stop(&mut self) {
        let services = &mut self.services;
        let shards = services.catalog.shards();
        if services.stop == Stop::Closing
            && self.transfers.unanswered == 0
            && self.connections.iter().all(|(_, connection)| connection.is_closed())
        {
            services.stop = Stop::Quiet;
            services.outbox.broadcast(|| Command::Quiet);
        }
        if services.stop == Stop::Quiet && self.quiet_shards == shards {
            services.stop = Stop::AllQuiet;
            // Those of a deleted delayed exchange were meant to go with it.
            for entry in
                self.queues.iter_mut().filter(|entry| entry.is_retired() && entry.queue.gauges().dead_letters > 0)
            {
                let (queue, lost) = (&*entry.spec.name, entry.queue.dead_letters());
                tracing::warn!(queue, lost, "dropping the dead letters of a deleted queue, which no target has taken");
            }
        }
    }
}
