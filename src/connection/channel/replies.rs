//! Direct reply-to. Replies pass through a hidden queue on the channel's shard, which lives as long as its consumer.

use std::sync::Arc;

use super::waiting::Then;
use super::{Channel, Context, Session};
use crate::amqp::method::BasicConsume;
use crate::amqp::{Exception, ReplyCode, TableBuf};
use crate::catalog::{Change, QueueSpec, REPLY_TO};
use crate::mail::Command;
use crate::model::ShardId;

impl Channel {
    pub(super) fn declare_reply_queue(
        &mut self,
        tag: Arc<str>,
        consume: BasicConsume<'_>,
        session: &Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        if !consume.no_ack {
            return Err(ReplyCode::PreconditionFailed.because("reply consumer cannot acknowledge"));
        }
        if self.consumers.replies.is_some() {
            return Err(ReplyCode::PreconditionFailed.because("reply consumer already set"));
        }
        let vhost = context.catalog.vhost_name(session.vhost).clone();
        let name: Arc<str> = context
            .commons
            .fresh_queue_name(&format!("{REPLY_TO}."), &vhost, self.id.shard, context.catalog.shards())
            .into();
        self.wait(Then::ConsumeReplies { tag, name: name.clone() }, consume.no_wait);
        let (owner, arguments) = (Some(session.id), TableBuf::default());
        let spec = QueueSpec {
            vhost,
            name,
            server_named: true,
            durable: false,
            auto_delete: true,
            owner,
            arguments,
            store_id: None,
        };
        self.propose(Change::DeclareQueue(Arc::new(spec)), context);
        Ok(())
    }

    pub(super) fn consume_replies(
        &mut self,
        tag: Arc<str>,
        name: &Arc<str>,
        no_wait: bool,
        session: &Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let consume = BasicConsume { no_ack: true, no_wait, ..BasicConsume::default() };
        let queue = context.catalog.require_queue(session.vhost, name)?;
        // A queue that has never had a consumer isn't deleted for want of one.
        let id = self.subscribe(queue, tag, consume, context).inspect_err(|_| {
            let delete = Command::Propose { change: Change::DeleteQueue(queue.id), channel: None };
            context.outbox.send(ShardId::SEQUENCER, delete);
        })?;
        self.consumers.replies = Some((id, name.clone()));
        Ok(())
    }
}
