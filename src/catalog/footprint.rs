//! The memory that queues, exchanges and bindings take, and the limit on it.
//!
//! The figures are estimates, a little above what was measured. They are for the whole broker, in
//! which every shard has a copy of the catalog, and the HTTP thread one more.

use super::{BindingSpec, Catalog, Change, Exchange, ExchangeSpec, QueueSpec};
use crate::amqp::{Exception, ReplyCode, Table};

/// On the queue's own shard, and then for each copy.
const QUEUE_BYTES: usize = 1536;
const QUEUE_COPY_BYTES: usize = 256;
const EXCHANGE_COPY_BYTES: usize = 768;
const BINDING_COPY_BYTES: usize = 256;

impl Catalog {
    /// Refuses a change that would declare something new once `limit_bytes` are taken. What is
    /// restored or imported isn't refused, nor is the one queue that a channel has for replies.
    pub fn check_room(&self, change: &Change, limit_bytes: usize) -> Result<(), Exception> {
        if self.footprint_bytes < limit_bytes {
            return Ok(());
        }
        let what = match change {
            Change::DeclareQueue(spec)
                if !spec.is_hidden() && self.queue_named(self.vhost(&spec.vhost)?, &spec.name).is_none() =>
            {
                "declare a queue"
            }
            Change::DeclareExchange(spec)
                if self.find_exchange(self.vhost(&spec.vhost)?, spec.name.as_bytes()).is_none() =>
            {
                "declare an exchange"
            }
            Change::Bind(spec) if self.lacks(spec) => "add a binding",
            _ => return Ok(()),
        };
        Err(ReplyCode::PreconditionFailed.because(format!(
            "cannot {what}: queues, exchanges and bindings take the {limit_bytes} bytes that --memory-limit allows them"
        )))
    }

    fn lacks(&self, spec: &BindingSpec) -> bool {
        let binding = self.vhost(&spec.vhost).and_then(|vhost| self.resolve(vhost, spec));
        binding.is_ok_and(|binding| !self.exchange(binding.source).outgoing.contains(&binding))
    }

    pub(super) fn queue_bytes(&self, spec: &QueueSpec) -> usize {
        QUEUE_BYTES + spec.name.len() + spec.arguments.as_table().as_bytes().len() + self.copies() * QUEUE_COPY_BYTES
    }

    pub(super) fn exchange_bytes(&self, spec: &ExchangeSpec) -> usize {
        self.copies() * (EXCHANGE_COPY_BYTES + spec.name.len() + spec.arguments.as_table().as_bytes().len())
    }

    pub(super) fn binding_bytes(&self, source: &Exchange, key: &str, arguments: Table<'_>) -> usize {
        // The binding has its text, and the index may have it once more.
        let text_bytes = 2 * (key.len() + arguments.as_bytes().len());
        self.copies() * (BINDING_COPY_BYTES + text_bytes + source.matcher.index_bytes(key, arguments))
    }

    fn copies(&self) -> usize {
        self.shards + 1
    }
}
