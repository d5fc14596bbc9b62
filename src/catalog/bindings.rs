//! Binding and unbinding. Each binding is known to both of its ends and to its source's matcher.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Applied, Catalog, Definition, Effect, Exchange, ExchangeId, QueueEntry, VhostId, refuse_default_exchange};
use crate::amqp::{Exception, TableBuf};
use crate::model::{ConnectionId, QueueId};
use crate::routing;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DestinationName {
    Queue(String),
    Exchange(String),
}

#[derive(Debug)]
pub struct BindingSpec {
    pub vhost: Arc<str>,
    pub source: String,
    pub destination: DestinationName,
    pub key: String,
    pub arguments: TableBuf,
    /// Who asks: another connection's exclusive queue is out of reach.
    pub by: Option<ConnectionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Destination {
    Queue(QueueId),
    Exchange(ExchangeId),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Binding {
    pub source: ExchangeId,
    destination: Destination,
    key: Box<str>,
    /// In canonical form, so that equal bindings compare equal.
    arguments: TableBuf,
}

pub(super) type Bindings = BTreeSet<Arc<Binding>>;

impl Catalog {
    /// The bindings that have the exchange as their source.
    pub fn bindings_from<'c>(&'c self, exchange: &'c Exchange) -> impl Iterator<Item = BindingSpec> {
        exchange.outgoing.iter().map(|binding| self.spec_of(binding))
    }

    pub fn bindings_to_exchange<'c>(&'c self, exchange: &'c Exchange) -> impl Iterator<Item = BindingSpec> {
        exchange.incoming.iter().map(|binding| self.spec_of(binding))
    }

    pub fn bindings_to_queue<'c>(&'c self, queue: &'c QueueEntry) -> impl Iterator<Item = BindingSpec> {
        queue.incoming.iter().map(|binding| self.spec_of(binding))
    }

    pub(super) fn bind(&mut self, spec: &BindingSpec, effects: &mut Vec<Effect>) -> Result<Applied, Exception> {
        let binding = Arc::new(self.resolve(self.binding_vhost(spec)?, spec)?);
        self.exchange(binding.source).matcher.check(&spec.key, spec.arguments.as_table())?;
        self.check_access(&binding, spec.by)?;
        let durable = self.is_durable(&binding);
        let changed = self.exchange_mut(binding.source).outgoing.insert(binding.clone());
        if changed {
            self.footprint_bytes += self.bytes_of(&binding);
            self.incoming_mut(binding.destination).insert(binding.clone());
            let indexed = self.indexed(&binding);
            self.exchange_mut(binding.source).matcher.insert(indexed);
            effects.extend(durable.then(|| Effect::Store(self.definition_of(&binding))));
        }
        Ok(Applied { changed, durable })
    }

    pub(super) fn unbind(&mut self, spec: &BindingSpec, effects: &mut Vec<Effect>) -> Result<Applied, Exception> {
        let Ok(binding) = self.resolve(self.binding_vhost(spec)?, spec) else { return Ok(Applied::ALREADY_GONE) };
        self.check_access(&binding, spec.by)?;
        let durable = self.is_durable(&binding);
        let changed = self.exchange(binding.source).outgoing.contains(&binding);
        if changed {
            let unused = self.remove_binding(&binding, effects);
            self.remove_exchanges(unused.into_iter().collect(), effects);
        }
        Ok(Applied { changed, durable })
    }

    /// Returns the source if it is auto-delete and this was its last binding.
    pub(super) fn remove_binding(&mut self, binding: &Binding, effects: &mut Vec<Effect>) -> Option<ExchangeId> {
        effects.extend(self.is_durable(binding).then(|| Effect::Unstore(self.definition_of(binding))));
        self.footprint_bytes -= self.bytes_of(binding);
        self.incoming_mut(binding.destination).remove(binding);
        let indexed = self.indexed(binding);
        let source = self.exchange_mut(binding.source);
        source.matcher.remove(indexed);
        source.outgoing.remove(binding);
        (source.spec.auto_delete && source.outgoing.is_empty()).then_some(binding.source)
    }

    fn binding_vhost(&self, spec: &BindingSpec) -> Result<VhostId, Exception> {
        if let DestinationName::Exchange(name) = &spec.destination {
            refuse_default_exchange(name)?;
        }
        refuse_default_exchange(&spec.source)?;
        self.vhost(&spec.vhost)
    }

    pub(super) fn resolve(&self, vhost: VhostId, spec: &BindingSpec) -> Result<Binding, Exception> {
        let source = self.require_exchange(vhost, spec.source.as_bytes())?;
        let destination = match &spec.destination {
            DestinationName::Queue(name) => Destination::Queue(self.require_queue(vhost, name)?.id),
            DestinationName::Exchange(name) => Destination::Exchange(self.require_exchange(vhost, name.as_bytes())?),
        };
        Ok(Binding {
            source,
            destination,
            key: spec.key.as_str().into(),
            arguments: spec.arguments.as_table().canonical(),
        })
    }

    fn check_access(&self, binding: &Binding, by: Option<ConnectionId>) -> Result<(), Exception> {
        match (binding.destination, by) {
            (Destination::Queue(queue), Some(connection)) => {
                self.queues[queue.slot as usize].spec.check_access(connection)
            }
            _ => Ok(()),
        }
    }

    fn incoming_mut(&mut self, destination: Destination) -> &mut Bindings {
        match destination {
            Destination::Queue(queue) => &mut self.queues[queue.slot as usize].incoming,
            Destination::Exchange(exchange) => &mut self.exchange_mut(exchange).incoming,
        }
    }

    /// A destination's name, and whether it is durable.
    fn describe(&self, destination: Destination) -> (&str, bool) {
        match destination {
            Destination::Queue(queue) => {
                let spec = &self.queues[queue.slot as usize].spec;
                (&spec.name, spec.durable)
            }
            Destination::Exchange(exchange) => {
                let spec = &self.exchange(exchange).spec;
                (&spec.name, spec.durable)
            }
        }
    }

    fn bytes_of(&self, binding: &Binding) -> usize {
        self.binding_bytes(self.exchange(binding.source), &binding.key, binding.arguments.as_table())
    }

    fn is_durable(&self, binding: &Binding) -> bool {
        self.exchange(binding.source).spec.durable && self.describe(binding.destination).1
    }

    fn indexed<'b>(&self, binding: &'b Binding) -> routing::Binding<'b, Destination> {
        let Binding { destination, ref key, ref arguments, .. } = *binding;
        let is_queue = matches!(destination, Destination::Queue(_));
        let identity = xxh3_64_with_seed(self.describe(destination).0.as_bytes(), is_queue.into());
        routing::Binding { key, arguments: arguments.as_table(), destination, identity }
    }

    fn definition_of(&self, binding: &Binding) -> Definition {
        let BindingSpec { vhost, source, destination, key, arguments, .. } = self.spec_of(binding);
        Definition::Binding {
            vhost: vhost.to_string(),
            source,
            destination,
            key,
            arguments: arguments.as_table().as_bytes().to_vec(),
        }
    }

    fn spec_of(&self, binding: &Binding) -> BindingSpec {
        let (source, name) = (&self.exchange(binding.source).spec, self.describe(binding.destination).0.to_owned());
        BindingSpec {
            vhost: source.vhost.clone(),
            source: source.name.to_string(),
            destination: match binding.destination {
                Destination::Queue(_) => DestinationName::Queue(name),
                Destination::Exchange(_) => DestinationName::Exchange(name),
            },
            key: binding.key.to_string(),
            arguments: binding.arguments.clone(),
            by: None,
        }
    }
}
