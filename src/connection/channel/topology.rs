//! The methods on exchanges, queues and bindings, as changes to the catalog and requests to queues.

use std::sync::Arc;

use super::waiting::Then;
use super::{Channel, Context, Session};
use crate::amqp::method::*;
use crate::amqp::{Exception, ReplyCode, Table, Value};
use crate::catalog::{
    ALTERNATE_EXCHANGE, BindingSpec, Change, DestinationName, ExchangeSpec, QueueEntry, Right, refuse_default_exchange,
};
use crate::mail::QueueRequest;
use crate::routing::ExchangeKind;

/// RabbitMQ drops line breaks from the names that are declared, bound and deleted.
pub(super) fn cleaned(name: &str) -> String {
    name.replace(['\r', '\n'], "")
}

/// The binding that a method names, if the user may.
fn binding(
    source: &str,
    destination: DestinationName,
    key: &str,
    arguments: Table<'_>,
    session: &Session,
    context: &Context<'_>,
) -> Result<Arc<BindingSpec>, Exception> {
    match &destination {
        DestinationName::Queue(name) => session.may_on_queue(Right::Write, name)?,
        DestinationName::Exchange(name) => session.may_on_exchange(Right::Write, name.as_bytes())?,
    }
    session.may_on_exchange(Right::Read, cleaned(source).as_bytes())?;
    let vhost = context.catalog.vhost_name(session.vhost).clone();
    Ok(Arc::new(BindingSpec {
        vhost,
        source: cleaned(source),
        destination,
        key: key.to_owned(),
        arguments: arguments.to_buf(),
        by: Some(session.id),
    }))
}

impl Channel {
    /// The empty name stands for the queue that the channel declared last.
    pub(super) fn queue_name(&self, name: &str) -> Result<Arc<str>, Exception> {
        if !name.is_empty() {
            return Ok(name.into());
        }
        self.last_queue.clone().ok_or_else(|| ReplyCode::NotFound.because("no previously declared queue"))
    }

    pub(super) fn readable_queue<'c>(
        name: &str,
        session: &Session,
        context: &Context<'c>,
    ) -> Result<&'c QueueEntry, Exception> {
        session.may_on_queue(Right::Read, name)?;
        Self::accessible_queue(name, session, context)
    }

    pub(super) fn accessible_queue<'c>(
        name: &str,
        session: &Session,
        context: &Context<'c>,
    ) -> Result<&'c QueueEntry, Exception> {
        let queue = context.catalog.require_queue(session.vhost, name)?;
        queue.spec.check_access(session.id).map(|()| queue)
    }

    fn change(&mut self, change: Change, reply: Method<'static>, no_wait: bool, context: &mut Context<'_>) {
        self.wait(Then::Reply(reply), no_wait);
        self.propose(change, context);
    }

    pub(super) fn declare_exchange(
        &mut self,
        declare: ExchangeDeclare<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let (name, reply) = (cleaned(declare.exchange), ExchangeDeclareOk {});
        if declare.passive {
            refuse_default_exchange(&name)?;
            context.catalog.require_exchange(session.vhost, name.as_bytes())?;
            if !declare.no_wait {
                session.output.send(self.id.number, reply);
            }
            return Ok(());
        }
        session.may_on_exchange(Right::Configure, name.as_bytes())?;
        // Whoever sets up a way from one thing to another must be allowed to move messages along it.
        if let Some(Value::String(alternate)) = declare.arguments.get(ALTERNATE_EXCHANGE) {
            session.may_on_exchange(Right::Read, name.as_bytes())?;
            session.may_on_exchange(Right::Write, alternate)?;
        }
        let unknown_type =
            || ReplyCode::PreconditionFailed.because(format!("unknown exchange type '{}'", declare.kind));
        let spec = ExchangeSpec {
            vhost: context.catalog.vhost_name(session.vhost).clone(),
            name: name.into(),
            kind: ExchangeKind::parse(declare.kind).ok_or_else(unknown_type)?,
            durable: declare.durable,
            auto_delete: declare.auto_delete,
            internal: declare.internal,
            arguments: declare.arguments.to_buf(),
        };
        self.change(
            Change::DeclareExchange(Arc::new(spec)),
            Method::ExchangeDeclareOk(reply),
            declare.no_wait,
            context,
        );
        Ok(())
    }

    pub(super) fn delete_exchange(
        &mut self,
        delete: ExchangeDelete<'_>,
        session: &Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        session.may_on_exchange(Right::Configure, cleaned(delete.exchange).as_bytes())?;
        let (vhost, name) = (context.catalog.vhost_name(session.vhost).clone(), cleaned(delete.exchange).into());
        let change = Change::DeleteExchange { vhost, name, if_unused: delete.if_unused };
        self.change(change, Method::ExchangeDeleteOk(ExchangeDeleteOk {}), delete.no_wait, context);
        Ok(())
    }

    pub(super) fn bind_exchange(
        &mut self,
        bind: ExchangeBind<'_>,
        session: &Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let spec = binding(
            bind.source,
            DestinationName::Exchange(cleaned(bind.destination)),
            bind.routing_key,
            bind.arguments,
            session,
            context,
        )?;
        self.change(Change::Bind(spec), Method::ExchangeBindOk(ExchangeBindOk {}), bind.no_wait, context);
        Ok(())
    }

    pub(super) fn unbind_exchange(
        &mut self,
        unbind: ExchangeUnbind<'_>,
        session: &Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let spec = binding(
            unbind.source,
            DestinationName::Exchange(cleaned(unbind.destination)),
            unbind.routing_key,
            unbind.arguments,
            session,
            context,
        )?;
        self.change(Change::Unbind(spec), Method::ExchangeUnbindOk(ExchangeUnbindOk {}), unbind.no_wait, context);
        Ok(())
    }

    pub(super) fn bind_queue(
        &mut self,
        bind: QueueBind<'_>,
        session: &Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let (queue, key) = self.queue_and_key(bind.queue, bind.routing_key)?;
        let spec = binding(bind.exchange, queue, &key, bind.arguments, session, context)?;
        self.change(Change::Bind(spec), Method::QueueBindOk(QueueBindOk {}), bind.no_wait, context);
        Ok(())
    }

    pub(super) fn unbind_queue(
        &mut self,
        unbind: QueueUnbind<'_>,
        session: &Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let (queue, key) = self.queue_and_key(unbind.queue, unbind.routing_key)?;
        let spec = binding(unbind.exchange, queue, &key, unbind.arguments, session, context)?;
        self.change(Change::Unbind(spec), Method::QueueUnbindOk(QueueUnbindOk {}), false, context);
        Ok(())
    }

    /// With neither given, the last declared queue's name is the key too.
    fn queue_and_key(&self, queue: &str, key: &str) -> Result<(DestinationName, Arc<str>), Exception> {
        let name = self.queue_name(queue)?;
        Ok((DestinationName::Queue(cleaned(&name)), if queue.is_empty() && key.is_empty() { name } else { key.into() }))
    }

    pub(super) fn purge_queue(
        &mut self,
        purge: QueuePurge<'_>,
        session: &Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let queue = Self::readable_queue(&self.queue_name(purge.queue)?, session, context)?;
        self.wait(Then::PurgeOk(queue.spec.clone()), purge.no_wait);
        self.ask(queue.id, QueueRequest::Purge, context);
        Ok(())
    }

    pub(super) fn delete_queue(
        &mut self,
        delete: QueueDelete<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let name = cleaned(&self.queue_name(delete.queue)?);
        session.may_on_queue(Right::Configure, &name)?;
        let queue = context.catalog.queue_named(session.vhost, &name);
        queue.map_or(Ok(()), |queue| queue.spec.check_access(session.id))?;
        self.wait(Then::DeleteOk, delete.no_wait);
        match queue {
            Some(queue) => self.ask(
                queue.id,
                QueueRequest::Delete { if_empty: delete.if_empty, if_unused: delete.if_unused },
                context,
            ),
            // Someone else may have just deleted it, and that may not be on disk yet.
            None => self.propose(Change::Nothing, context),
        }
        Ok(())
    }
}
