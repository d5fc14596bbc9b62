//! `queue.declare`, which takes two rounds: the catalog makes sure of the queue, and then the queue's
//! shard counts its messages and consumers. A passive declaration takes only the second.

use std::sync::Arc;

use super::topology::cleaned;
use super::waiting::{Then, clamp};
use super::{Channel, Context, Session};
use crate::amqp::method::{QueueDeclare, QueueDeclareOk};
use crate::amqp::{Exception, Value};
use crate::catalog::{Change, DEAD_LETTER_EXCHANGE, QUEUE_TYPE, QueueSpec, REPLY_TO, Right};
use crate::mail::QueueRequest;
use crate::model::{QueueType, ShardCounter};

/// A declaration can find its queue being deleted, and is then made again.
#[derive(Clone, Copy)]
pub(super) enum Attempt {
    First,
    Second,
}

/// The queue that a declaration asks for, if the user may.
fn spec_of(
    declare: QueueDeclare<'_>,
    name: String,
    session: &Session,
    context: &mut Context<'_>,
) -> Result<QueueSpec, Exception> {
    let catalog = context.catalog;
    let (vhost, server_named) = (catalog.vhost_name(session.vhost).clone(), name.is_empty());
    let name = if server_named {
        context.commons.fresh_queue_name("amq.gen-", &vhost, session.id.shard, catalog.shards())
    } else {
        name
    };
    session.may_on_queue(Right::Configure, &name)?;
    if let Some(Value::String(exchange)) = declare.arguments.get(DEAD_LETTER_EXCHANGE) {
        session.may_on_queue(Right::Read, &name)?;
        session.may_on_exchange(Right::Write, exchange)?;
    }
    let mut arguments = declare.arguments.to_buf();
    let can_be_quorum = declare.durable && !declare.exclusive && !declare.auto_delete && !server_named;
    if catalog.vhost_spec(session.vhost).quorum_by_default
        && can_be_quorum
        && declare.arguments.get(QUEUE_TYPE).is_none()
        // One from before the default was set keeps its type.
        && catalog.queue_named(session.vhost, &name).is_none_or(|queue| queue.spec.kind() == QueueType::Quorum)
    {
        arguments.push(QUEUE_TYPE, QueueType::Quorum.name());
    }
    Ok(QueueSpec {
        vhost,
        name: name.into(),
        server_named,
        durable: declare.durable && !declare.exclusive,
        auto_delete: declare.auto_delete,
        owner: declare.exclusive.then_some(session.id),
        arguments,
        store_id: None,
    })
}

impl Channel {
    pub(super) fn declare_queue(
        &mut self,
        declare: QueueDeclare<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let name = cleaned(declare.queue);
        if name.starts_with(REPLY_TO) {
            // Clients declare these to learn whether direct reply-to works, or a requester is still there.
            if name != REPLY_TO {
                context.catalog.require_queue(session.vhost, &name)?;
            }
            self.send_declare_ok(name.into(), 0, 1, declare.no_wait, session);
        } else if declare.passive {
            let queue = Self::accessible_queue(&name, session, context)?;
            self.wait(Then::DeclareOk(queue.spec.clone(), None), declare.no_wait);
            self.ask(queue.id, QueueRequest::Inspect, context);
        } else {
            let spec = spec_of(declare, name, session, context)?;
            context.commons.meter.add(ShardCounter::QueuesDeclared, 1);
            self.propose_queue(Arc::new(spec), Attempt::First, declare.no_wait, context);
        }
        Ok(())
    }

    pub(super) fn declare_again(
        &mut self,
        spec: Arc<QueueSpec>,
        attempt: Attempt,
        no_wait: bool,
        session: &mut Session,
        context: &mut Context<'_>,
    ) {
        match attempt {
            Attempt::First => self.propose_queue(spec, Attempt::Second, no_wait, context),
            // This time it did exist after the client asked, and has expired or been deleted since.
            Attempt::Second => self.send_declare_ok(spec.name.clone(), 0, 0, no_wait, session),
        }
    }

    fn propose_queue(&mut self, spec: Arc<QueueSpec>, attempt: Attempt, no_wait: bool, context: &mut Context<'_>) {
        self.wait(Then::CountQueue(spec.clone(), attempt), no_wait);
        self.propose(Change::DeclareQueue(spec), context);
    }

    pub(super) fn count_declared_queue(
        &mut self,
        spec: Arc<QueueSpec>,
        attempt: Attempt,
        no_wait: bool,
        session: &mut Session,
        context: &mut Context<'_>,
    ) {
        let Some(queue) = context.catalog.queue_named(session.vhost, &spec.name) else {
            return self.declare_again(spec, attempt, no_wait, session, context);
        };
        self.wait(Then::DeclareOk(spec, Some(attempt)), no_wait);
        self.ask(queue.id, QueueRequest::Inspect, context);
    }

    pub(super) fn send_declare_ok(
        &mut self,
        name: Arc<str>,
        messages: u64,
        consumers: usize,
        no_wait: bool,
        session: &mut Session,
    ) {
        if !no_wait {
            let ok = QueueDeclareOk {
                queue: &name,
                message_count: clamp(messages),
                consumer_count: clamp(consumers as u64),
            };
            session.output.send(self.id.number, ok);
        }
        self.last_queue = Some(name);
    }
}
