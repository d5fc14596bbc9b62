//! Declaring, binding, purging and deleting.

use shardmq::amqp::method::*;

use super::{Channel, Context, Request};
use crate::clients::fact::Known;
use crate::clients::history::{BindingId, ExchangeId, QueueId};
use crate::clients::mix::Dice;
use crate::clients::topology::{Kind, Lifetime, Node};

impl Channel {
    /// Declares or binds something that seems to be missing. Returns whether there was anything.
    pub(super) fn repair(&mut self, context: &mut Context) -> bool {
        let topology = &context.history.topology;
        let can_be_made = |&id: &BindingId| {
            topology.bindings[id].exists.seems() == Known::No
                && topology.ends_of(id).iter().all(|&end| topology.existence(end).seems() == Known::Yes)
        };
        if let Some(node) = topology.nodes().find(|&node| topology.existence(node).seems() == Known::No) {
            self.declare(node, context);
        } else if let Some(binding) = (0..topology.bindings.len()).map(BindingId).find(can_be_made) {
            self.bind(binding, true, context);
        } else {
            return false;
        }
        true
    }

    pub(super) fn declare(&mut self, node: Node, context: &mut Context) {
        let topology = &context.history.topology;
        let (name, durable, table) =
            (&*topology.name_of(node).to_owned(), topology.is_durable(node), topology.arguments(node));
        let (arguments, request) = (table.as_table(), Request::Use(Vec::new()));
        match node {
            Node::Queue(id) => {
                let lifetime = topology.queues[id].lifetime;
                let (exclusive, auto_delete) = (lifetime == Lifetime::Exclusive, lifetime == Lifetime::AutoDelete);
                let declare =
                    QueueDeclare { queue: name, durable, exclusive, auto_delete, arguments, ..Default::default() };
                let now = self.ask(declare, request, context);
                context.history.topology.queues[id].exists.begin(true, now);
            }
            Node::Exchange(id) => {
                let kind =
                    if topology.exchanges[id].is_delayed { "x-delayed-message" } else { topology.exchanges[id].kind };
                let declare = ExchangeDeclare { exchange: name, kind, durable, arguments, ..Default::default() };
                let now = self.ask(declare, request, context);
                context.history.topology.exchanges[id].exists.begin(true, now);
            }
        }
    }

    pub(super) fn unbind(&mut self, context: &mut Context) {
        if let Some(binding) = context.random.choice(0..context.history.topology.bindings.len()) {
            self.bind(BindingId(binding), false, context);
        }
    }

    fn bind(&mut self, id: BindingId, binds: bool, context: &mut Context) {
        let topology = &context.history.topology;
        let (ends, (key, table)) = (topology.ends_of(id), topology.terms_of(id));
        let names = ends.map(|end| topology.name_of(end).to_owned());
        let (source, destination, routing_key, arguments) = (&*names[0], &*names[1], &*key, table.as_table());
        let (queue, exchange, ticket, no_wait) = (destination, source, 0, false);
        let method = match (ends[1], binds) {
            (Node::Queue(_), true) => {
                Method::QueueBind(QueueBind { ticket, queue, exchange, routing_key, no_wait, arguments })
            }
            (Node::Queue(_), false) => {
                Method::QueueUnbind(QueueUnbind { ticket, queue, exchange, routing_key, arguments })
            }
            (_, true) => {
                Method::ExchangeBind(ExchangeBind { ticket, destination, source, routing_key, no_wait, arguments })
            }
            (_, false) => {
                Method::ExchangeUnbind(ExchangeUnbind { ticket, destination, source, routing_key, no_wait, arguments })
            }
        };
        let now = self.ask(method, Request::Use(if binds { ends.into() } else { Vec::new() }), context);
        context.history.topology.bindings[id].exists.begin(binds, now);
    }

    pub(super) fn inspect(&mut self, id: QueueId, context: &mut Context) {
        let queue = &context.history.topology.queues[id].name.clone();
        self.ask(
            QueueDeclare { queue, passive: true, ..Default::default() },
            Request::Use(vec![Node::Queue(id)]),
            context,
        );
    }

    pub(super) fn purge(&mut self, id: QueueId, context: &mut Context) {
        let queue = &context.history.topology.queues[id].name.clone();
        let now = self.ask(QueuePurge { queue, ..Default::default() }, Request::Use(vec![Node::Queue(id)]), context);
        context.history.topology.queues[id].contents.begin(false, now);
    }

    pub fn delete_queue(&mut self, id: QueueId, context: &mut Context) {
        let queue = &context.history.topology.queues[id];
        let [if_empty, if_unused] = [(); 2].map(|()| queue.kind == Kind::Classic && context.random.chance(15));
        let delete = QueueDelete { queue: &queue.name.clone(), if_empty, if_unused, ..Default::default() };
        let now = self.ask(delete, Request::Delete { is_conditional: if_empty || if_unused }, context);
        context.history.topology.begin_deleting(Node::Queue(id), now);
    }

    pub(super) fn delete_exchange(&mut self, context: &mut Context) {
        let Some(id) = context.random.choice(0..context.history.topology.exchanges.len()).map(ExchangeId) else {
            return;
        };
        let delete =
            ExchangeDelete { exchange: &context.history.topology.exchanges[id].name.clone(), ..Default::default() };
        let now = self.ask(delete, Request::Delete { is_conditional: false }, context);
        context.history.topology.begin_deleting(Node::Exchange(id), now);
    }
}
