//! `/api/bindings`, and the bindings of one queue or exchange.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::call::{Call, done, found};
use super::failure::{Answer, Failure};
use super::json::{Fields, Name};
use super::{exchanges, queues};
use crate::amqp::method::{ExchangeBind, ExchangeUnbind, Method, QueueBind, QueueUnbind};
use crate::catalog::{BindingSpec, DestinationName, QueueEntry};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    #[default]
    #[serde(alias = "q")]
    Queue,
    #[serde(alias = "e")]
    Exchange,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct BindingDefinition {
    pub source: Name,
    pub vhost: Name,
    pub destination: Name,
    pub destination_type: Kind,
    pub routing_key: Name,
    pub arguments: Fields,
}

impl BindingDefinition {
    pub fn of(BindingSpec { vhost, source, destination, key, arguments, .. }: BindingSpec) -> Self {
        let (destination_type, destination) = match destination {
            DestinationName::Queue(name) => (Kind::Queue, name),
            DestinationName::Exchange(name) => (Kind::Exchange, name),
        };
        let [source, destination, routing_key] = [source, destination, key].map(|text| Name(text.into()));
        Self { source, vhost: Name(vhost), destination, destination_type, routing_key, arguments: Fields(arguments) }
    }

    /// The one that the default exchange has for every queue.
    fn implicit(queue: &QueueEntry) -> Self {
        let (vhost, name) = (Name::from(&queue.spec.vhost), Name::from(&queue.spec.name));
        Self { vhost, destination: name.clone(), routing_key: name, ..Self::default() }
    }

    /// Tells it from the others between the same two ends.
    fn properties_key(&self) -> String {
        let (key, arguments) = (utf8_percent_encode(&self.routing_key, ESCAPED), self.arguments.0.as_table());
        match (self.routing_key.is_empty(), arguments.is_empty()) {
            (true, true) => "~".to_owned(),
            (false, true) => key.to_string(),
            (_, false) => format!("{key}~{:016x}", xxh3_64(arguments.canonical().as_table().as_bytes())),
        }
    }
}

#[derive(Serialize)]
struct BindingView {
    properties_key: String,
    #[serde(flatten)]
    definition: BindingDefinition,
}

fn view(definition: BindingDefinition) -> BindingView {
    BindingView { properties_key: definition.properties_key(), definition }
}

fn answer(call: &Call, bindings: impl IntoIterator<Item = BindingDefinition>) -> Answer {
    let views = bindings.into_iter().map(view).collect();
    call.listing.all(views, |view: &BindingView| (&view.definition.vhost, &view.definition.source))
}

pub(super) async fn list(call: Call) -> Answer {
    let catalog = call.broker.catalog();
    let scope = call.scope(&catalog)?;
    let queues = catalog.queues().filter(|queue| scope.contains(&queue.vhost));
    let exchanges = catalog.exchanges().filter(|exchange| scope.contains(&exchange.vhost));
    let explicit = exchanges.flat_map(|exchange| catalog.bindings_from(exchange)).map(BindingDefinition::of);
    answer(&call, queues.map(BindingDefinition::implicit).chain(explicit))
}

pub(super) async fn to_queue(call: Call) -> Answer {
    let catalog = call.broker.catalog();
    let queue = queues::find(&call, &catalog)?;
    answer(
        &call,
        catalog.bindings_to_queue(queue).map(BindingDefinition::of).chain([BindingDefinition::implicit(queue)]),
    )
}

pub(super) async fn from_exchange(call: Call) -> Answer {
    let catalog = call.broker.catalog();
    let exchange = exchanges::find(&call, &catalog, &call.target.name)?;
    if exchange.spec.name.is_empty() {
        let queues = catalog.queues().filter(|queue| queue.vhost == exchange.vhost);
        return answer(&call, queues.map(BindingDefinition::implicit));
    }
    answer(&call, catalog.bindings_from(exchange).map(BindingDefinition::of))
}

pub(super) async fn to_exchange(call: Call) -> Answer {
    let catalog = call.broker.catalog();
    let exchange = exchanges::find(&call, &catalog, &call.target.name)?;
    answer(&call, catalog.bindings_to_exchange(exchange).map(BindingDefinition::of))
}

fn kind(call: &Call) -> Answer<Kind> {
    match call.target.kind.as_str() {
        "q" => Ok(Kind::Queue),
        "e" => Ok(Kind::Exchange),
        _ => Err(Failure::not_found()),
    }
}

/// Those between the two ends in the path.
fn between(call: &Call) -> Answer<Vec<BindingDefinition>> {
    let catalog = call.broker.catalog();
    let (vhost, name) = (call.vhost(&catalog)?, &call.target.name);
    let incoming: Option<Vec<_>> = match kind(call)? {
        Kind::Queue => catalog.queue_named(vhost, name).map(|queue| catalog.bindings_to_queue(queue).collect()),
        Kind::Exchange => catalog
            .find_exchange(vhost, name.as_bytes())
            .map(|id| catalog.bindings_to_exchange(catalog.exchange(id)).collect()),
    };
    let chosen = incoming.into_iter().flatten().filter(|binding| binding.source == call.target.source);
    Ok(chosen.map(BindingDefinition::of).collect())
}

/// Some clients escape the key once too seldom, and so send the bare routing key.
fn find(call: &Call) -> Answer<BindingDefinition> {
    let (mut bindings, key) = (between(call)?, &call.target.key);
    let is_bare =
        |binding: &BindingDefinition| *binding.routing_key == **key && binding.arguments.0.as_table().is_empty();
    let at = bindings.iter().position(|binding| binding.properties_key() == *key);
    let at = found(at.or_else(|| bindings.iter().position(is_bare)))?;
    Ok(bindings.swap_remove(at))
}

pub(super) async fn list_between(call: Call) -> Answer {
    answer(&call, between(&call)?)
}

pub(super) async fn show(call: Call) -> Answer {
    call.listing.one(view(find(&call)?))
}

pub(super) async fn bind(call: Call) -> Answer {
    call.read(|catalog| call.vhost(catalog))?;
    let binding: BindingDefinition = call.body()?;
    let (source, destination) = (&*exchanges::named(&call.target.source)?, &*call.name()?);
    let (routing_key, arguments) = (&*binding.routing_key, binding.arguments.0.as_table());
    let (ticket, no_wait) = (0, false);
    let method = match kind(&call)? {
        Kind::Queue => Method::QueueBind(QueueBind {
            ticket,
            queue: destination,
            exchange: source,
            routing_key,
            no_wait,
            arguments,
        }),
        Kind::Exchange => {
            Method::ExchangeBind(ExchangeBind { ticket, destination, source, routing_key, no_wait, arguments })
        }
    };
    call.client().await?.call_and_close(method).await?;
    let key = utf8_percent_encode(&binding.properties_key(), ESCAPED).to_string().replace("%7E", "~");
    let location = format!("{}/{key}", utf8_percent_encode(destination, ESCAPED));
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

pub(super) async fn unbind(call: Call) -> Answer {
    let BindingDefinition { source, destination, destination_type, routing_key, arguments, .. } = &find(&call)?;
    let (ticket, no_wait, arguments) = (0, false, arguments.0.as_table());
    let method = match destination_type {
        Kind::Queue => {
            Method::QueueUnbind(QueueUnbind { ticket, queue: destination, exchange: source, routing_key, arguments })
        }
        Kind::Exchange => {
            Method::ExchangeUnbind(ExchangeUnbind { ticket, destination, source, routing_key, no_wait, arguments })
        }
    };
    call.client().await?.call_and_close(method).await?;
    done()
}
