//! Declaring and deleting exchanges. An exchange takes its bindings with it, those from it and those
//! to it, and a delayed one its hidden queue.

use std::sync::Arc;

use super::bindings::Destination;
use super::equivalence::{check_argument, check_attribute, check_name_argument};
use super::policies::ALTERNATE_EXCHANGE;
use super::{Applied, Bindings, Catalog, Definition, Effect, QueueSpec, RESERVED_PREFIX, Resource, VhostId};
use crate::amqp::{Exception, ReplyCode, TableBuf};
use crate::model::{QueueId, StoreId};
use crate::routing::{DELAYED_TYPE, ExchangeKind, Matcher};

/// Name, type, and whether it is internal. The nameless one routes by the names of queues.
const STANDARD_EXCHANGES: [(&str, ExchangeKind, bool); 8] = [
    ("", ExchangeKind::Direct, false),
    ("amq.direct", ExchangeKind::Direct, false),
    ("amq.fanout", ExchangeKind::Fanout, false),
    ("amq.topic", ExchangeKind::Topic, false),
    ("amq.headers", ExchangeKind::Headers, false),
    ("amq.match", ExchangeKind::Headers, false),
    ("amq.rabbitmq.trace", ExchangeKind::Topic, true),
    ("amq.rabbitmq.log", ExchangeKind::Topic, true),
];

/// Good for as long as the catalog's version stays the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExchangeId(pub(super) u32);

#[derive(Debug)]
pub struct ExchangeSpec {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
}

impl ExchangeSpec {
    pub fn resource(&self) -> Resource<'_> {
        Resource::exchange(&self.vhost, self.name.as_bytes())
    }
}

pub struct Exchange {
    pub spec: Arc<ExchangeSpec>,
    pub vhost: VhostId,
    /// Where a delayed exchange's messages wait.
    pub delay_queue: Option<QueueId>,
    pub(super) alternate: Option<Box<[u8]>>,
    pub(super) matcher: Matcher<Destination>,
    pub(super) outgoing: Bindings,
    pub(super) incoming: Bindings,
}

/// Whether the name is kept for the exchanges that every virtual host has.
pub fn is_standard_exchange(name: &str) -> bool {
    name.is_empty() || name.starts_with(RESERVED_PREFIX)
}

pub fn refuse_default_exchange(name: &str) -> Result<(), Exception> {
    if name.is_empty() {
        return Err(ReplyCode::AccessRefused.because("operation not permitted on the default exchange"));
    }
    Ok(())
}

impl Catalog {
    #[inline]
    pub fn find_exchange(&self, vhost: VhostId, name: &[u8]) -> Option<ExchangeId> {
        self.vhosts[vhost.0].exchanges.get(name).copied()
    }

    pub fn require_exchange(&self, vhost: VhostId, name: &[u8]) -> Result<ExchangeId, Exception> {
        self.find_exchange(vhost, name).ok_or_else(|| Resource::exchange(self.vhost_name(vhost), name).not_found())
    }

    #[inline]
    pub fn exchange(&self, id: ExchangeId) -> &Exchange {
        &self.exchanges[id.0 as usize]
    }

    pub fn exchanges(&self) -> impl Iterator<Item = &Exchange> {
        self.exchanges.iter().map(|(_, exchange)| exchange)
    }

    pub(super) fn exchange_mut(&mut self, id: ExchangeId) -> &mut Exchange {
        &mut self.exchanges[id.0 as usize]
    }

    pub(super) fn add_standard_exchanges(&mut self, vhost: VhostId) {
        for (name, kind, internal) in STANDARD_EXCHANGES {
            let (vhost_name, arguments) = (self.vhost_name(vhost).clone(), TableBuf::default());
            let spec = ExchangeSpec {
                vhost: vhost_name,
                name: name.into(),
                kind,
                durable: true,
                auto_delete: false,
                internal,
                arguments,
            };
            self.add_exchange(vhost, Arc::new(spec)).expect("standard exchanges have no arguments to refuse");
        }
    }

    pub(super) fn declare_exchange(
        &mut self,
        spec: &Arc<ExchangeSpec>,
        restored_queue: Option<StoreId>,
        effects: &mut Vec<Effect>,
    ) -> Result<Applied, Exception> {
        refuse_default_exchange(&spec.name)?;
        let (vhost, resource) = (self.vhost(&spec.vhost)?, spec.resource());
        let is_delayed = spec.kind == ExchangeKind::Delayed;
        if let Some(id) = self.find_exchange(vhost, spec.name.as_bytes()) {
            let current = &self.exchange(id).spec;
            check_attribute(resource, "type", spec.kind.name(), current.kind.name())?;
            check_attribute(resource, "durable", spec.durable, current.durable)?;
            check_attribute(resource, "auto_delete", spec.auto_delete, current.auto_delete)?;
            check_attribute(resource, "internal", spec.internal, current.internal)?;
            for key in [ALTERNATE_EXCHANGE].into_iter().chain(is_delayed.then_some(DELAYED_TYPE)) {
                let [received, current] = [spec, current].map(|spec| spec.arguments.as_table().get(key));
                check_argument(resource, key, received, current)?;
            }
            return Ok(Applied { changed: false, durable: spec.durable });
        }
        resource.check_prefix()?;
        check_name_argument(resource, spec.arguments.as_table(), ALTERNATE_EXCHANGE)?;
        let id = self.add_exchange(vhost, spec.clone())?;
        let queue =
            is_delayed.then(|| self.add_queue(vhost, &QueueSpec::for_delays(spec, restored_queue).into(), effects));
        let (queue, store_id) = queue.map(|queue| (queue.id, queue.store_id)).unzip();
        self.exchange_mut(id).delay_queue = queue;
        effects.extend(spec.durable.then(|| Effect::Store(Definition::of_exchange(spec, store_id))));
        Ok(Applied { changed: true, durable: spec.durable })
    }

    pub(super) fn delete_exchange(
        &mut self,
        vhost: &str,
        name: &str,
        if_unused: bool,
        effects: &mut Vec<Effect>,
    ) -> Result<Applied, Exception> {
        refuse_default_exchange(name)?;
        let resource = Resource::exchange(vhost, name.as_bytes());
        if is_standard_exchange(name) {
            return Err(ReplyCode::AccessRefused.because(format!("deletion of system {resource} not allowed")));
        }
        let Some(id) = self.find_exchange(self.vhost(vhost)?, name.as_bytes()) else {
            return Ok(Applied::ALREADY_GONE);
        };
        if if_unused && !self.exchange(id).outgoing.is_empty() {
            return Err(ReplyCode::PreconditionFailed.because(format!("{resource} in use")));
        }
        self.remove_exchanges(vec![id], effects);
        Ok(Applied::CHANGED)
    }

    /// Removes exchanges, and then the auto-delete ones that this leaves without bindings.
    pub(super) fn remove_exchanges(&mut self, mut doomed: Vec<ExchangeId>, effects: &mut Vec<Effect>) {
        while let Some(id) = doomed.pop() {
            let Some(exchange) = self.exchanges.get(id.0 as usize) else { continue };
            let bindings: Bindings = exchange.outgoing.union(&exchange.incoming).cloned().collect();
            doomed.extend(bindings.iter().filter_map(|binding| self.remove_binding(binding, effects)));
            let Exchange { spec, vhost, delay_queue, .. } = self.exchanges.remove(id.0 as usize);
            let store_id = delay_queue.map(|queue| self.remove_queue(queue, effects).store_id);
            self.vhosts[vhost.0].exchanges.remove(spec.name.as_bytes());
            self.footprint_bytes -= self.exchange_bytes(&spec);
            effects.extend(spec.durable.then(|| Effect::Unstore(Definition::of_exchange(&spec, store_id))));
        }
    }

    fn add_exchange(&mut self, vhost: VhostId, spec: Arc<ExchangeSpec>) -> Result<ExchangeId, Exception> {
        let (matcher, alternate) =
            (Matcher::new(spec.kind, spec.arguments.as_table())?, self.alternate_of(vhost, &spec));
        let name = spec.name.clone().into();
        self.footprint_bytes += self.exchange_bytes(&spec);
        let exchange = Exchange {
            spec,
            vhost,
            delay_queue: None,
            alternate,
            matcher,
            outgoing: Bindings::new(),
            incoming: Bindings::new(),
        };
        let id = ExchangeId(self.exchanges.insert(exchange) as u32);
        self.vhosts[vhost.0].exchanges.insert(name, id);
        Ok(id)
    }
}
