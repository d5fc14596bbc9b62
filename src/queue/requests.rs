//! What channels ask of a queue and wait for.

use super::{Context, Queue};
use crate::amqp::ReplyCode;
use crate::catalog::Resource;
use crate::mail::{Answer, Consume, QueueRequest};
use crate::model::{ChannelId, QueueType, first_of_lane};

/// What the shard does about a request.
pub enum Reply {
    Now(Answer),
    /// Once the log is synced.
    WhenStored(Answer),
    /// The queue answers by itself when it is served.
    Later,
    /// Deletes the queue, and says how many messages it had.
    Delete(u64),
}

impl Queue {
    /// `name` is for refusals.
    pub fn handle_request(
        &mut self,
        channel: ChannelId,
        request: QueueRequest,
        name: Resource<'_>,
        context: &mut Context<'_>,
    ) -> Reply {
        // The request must see all that came before it done.
        _ = self.serve(context);
        let refuse = |code: ReplyCode, detail: String| Reply::Now(Answer::Refused(code.because(detail)));
        let quorum = self.settings.kind == QueueType::Quorum;
        let (is_stream, removable) = (self.stream.is_some(), self.reported_length() + self.waiting());
        match request {
            QueueRequest::Purge | QueueRequest::Get if is_stream => {
                let method = if matches!(request, QueueRequest::Get) { "basic.get" } else { "queue.purge" };
                refuse(ReplyCode::NotImplemented, format!("{method} not supported by stream queues {name}"))
            }
            QueueRequest::Inspect => {
                self.last_used = context.now;
                Reply::Now(Answer::Counts { messages: self.reported_length(), consumers: self.consumers.len() })
            }
            QueueRequest::Purge => {
                let answer = Answer::Counts { messages: removable, consumers: self.consumers.len() };
                self.purge(context);
                if self.has_stored_state { Reply::WhenStored(answer) } else { Reply::Now(answer) }
            }
            QueueRequest::Delete { if_empty, if_unused } if quorum && (if_empty || if_unused) => {
                let flag = if if_unused { "if-unused" } else { "if-empty" };
                let detail = format!(
                    "cannot delete {name}. queue.delete operations with {flag} flag set are not supported by quorum queues"
                );
                refuse(ReplyCode::NotImplemented, detail)
            }
            QueueRequest::Delete { if_empty: true, .. } if removable > 0 || self.dead_letters_are_held_up() => {
                refuse(ReplyCode::PreconditionFailed, format!("{name} not empty"))
            }
            QueueRequest::Delete { if_unused: true, .. } if self.has_consumers() => {
                refuse(ReplyCode::PreconditionFailed, format!("{name} in use"))
            }
            QueueRequest::Delete { .. } => Reply::Delete(removable),
            QueueRequest::Get if quorum && self.settings.single_active_consumer => refuse(
                ReplyCode::ResourceLocked,
                format!(
                    "cannot obtain access to locked {name}. basic.get operations are not supported by <<\"quorum\">> queues with single active consumer"
                ),
            ),
            QueueRequest::Get => {
                self.last_used = context.now;
                self.gets.push_back(channel);
                Reply::Later
            }
            QueueRequest::Consume(request) if (quorum || is_stream) && request.prefetch.shared => {
                refuse(ReplyCode::NotImplemented, format!("{name} does not support global qos"))
            }
            QueueRequest::Consume(request) => {
                let request = Consume { exclusive: request.exclusive && !quorum && !is_stream, ..*request };
                let Some(seat) = self.consumers.add(channel, &request, context.windows) else {
                    return refuse(ReplyCode::AccessRefused, format!("{name} in exclusive use"));
                };
                request.reading.into_iter().for_each(|reading| self.add_reader(seat, reading, context.now));
                Reply::Now(Answer::Consuming { seat, timeout_ms: self.settings.consumer_timeout_ms })
            }
            QueueRequest::Detach(seat) => {
                self.consumers.detach(seat);
                Reply::Now(Answer::Done)
            }
            QueueRequest::Cancel(seat) => {
                self.consumers.remove(seat, context.windows);
                self.stream.iter_mut().for_each(|stream| stream.remove_reader(seat));
                self.last_used = context.now;
                // A broker that stops takes the consumers with it, and that is no reason to delete.
                let abandoned = self.settings.auto_delete && !self.has_consumers() && !context.stopping;
                if abandoned { Reply::Delete(self.reported_length()) } else { Reply::Now(Answer::Done) }
            }
        }
    }

    /// Empties the queue of all but its dead letters, and tells those who wait on it that it is gone.
    pub fn retire(&mut self, context: &mut Context<'_>) {
        self.purge(context);
        self.gets.drain(..).for_each(|channel| context.outbox.answer(channel, Answer::Gone(self.id)));
        std::mem::take(&mut self.consumers).end(context);
        context.windows.forget_queue(self.id);
        // Nothing is ready again, so that there is nothing to wait for but the dead letters.
        (self.unacknowledged, self.settings.delivery_limit) = (0, None);
    }

    /// Follows `retire`.
    pub fn delete(mut self, context: &mut Context<'_>) {
        // Its segments may be removed before the catalog's commit, so the log has to cover for them.
        for lane in 0..self.lanes.len() {
            let all = first_of_lane(lane)..self.lanes[lane].next();
            self.note_settled(all, context);
        }
        if self.has_stored_state {
            context.store.forget_queue(self.store_id, context.now);
        }
    }

    fn purge(&mut self, context: &mut Context<'_>) {
        for lane in self.served_lanes() {
            self.lanes[lane].purge().into_iter().for_each(|range| self.note_settled(range, context));
        }
    }
}
