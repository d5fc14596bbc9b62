//! Keeping what consumers leave unread or unacknowledged within the budget, and going on when there is room.

use super::Shard;
use crate::mail::Command;
use crate::model::ConnectionId;

impl Shard {
    /// Queues are served one at a time, so that those who get nothing keep their places.
    pub(super) fn handle_delivery_credit(&mut self, connection: ConnectionId, bytes: usize) {
        self.services.windows.handle_credit(connection, bytes);
        while let Some(queue) = self.services.windows.poll_jammed() {
            if let Some(entry) = self.queues.activate(queue) {
                _ = entry.queue.serve(&mut self.services.for_queue());
            }
        }
        while let Some((queue, seat)) = self.services.windows.poll_stalled(connection) {
            if let Some(entry) = self.queues.activate(queue) {
                entry.queue.resume(seat);
                _ = entry.queue.serve(&mut self.services.for_queue());
            }
        }
    }

    /// Follows the serving of queues.
    pub(super) fn review_deliveries(&mut self) {
        let services = &mut self.services;
        services.windows.set_rationing(self.queues.total().unacknowledged >= services.commons.budget.unacked);
        while let Some(queue) = services.windows.poll_rationed() {
            self.queues.activate(queue).into_iter().for_each(|entry| entry.queue.resume_all());
        }
        // Only a connection's own shard can tell whether its client has stopped reading.
        let is_jammed = services.windows.is_jammed();
        if is_jammed != std::mem::replace(&mut self.said_jammed, is_jammed) {
            services.outbox.broadcast(|| Command::Jammed(is_jammed));
        }
    }
}
