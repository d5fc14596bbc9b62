//! Where a message would go. The router that serves publishers is asked, and nothing is sent.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::bindings::Kind;
use super::call::{Call, found, reply};
use super::exchanges;
use super::failure::{Answer, Failure};
use super::json::{Name, object};
use super::messages::PropertiesView;
use crate::amqp::{TableBuf, Value};
use crate::catalog::{COPY_HEADERS, Catalog, Destination, Hop, Router, carbon_copies};
use crate::limits::{CARBON_COPIES_MAX, MATCH_STEPS_MAX};
use crate::model::{DELAY_HEADER, QueueId, delay_ms};

#[derive(Deserialize)]
struct Question {
    routing_key: Name,
    #[serde(default, deserialize_with = "object")]
    properties: serde_json::Map<String, serde_json::Value>,
}

#[derive(Serialize)]
struct HopView {
    source: Name,
    destination: Name,
    destination_type: Kind,
    alternate: bool,
}

fn queue_name(catalog: &Catalog, id: QueueId) -> Option<Name> {
    catalog.queue(id).filter(|queue| !queue.spec.is_hidden()).map(|queue| Name::from(&queue.spec.name))
}

fn view(catalog: &Catalog, hop: Hop) -> Option<HopView> {
    let exchange_name = |id| Name::from(&catalog.exchange(id).spec.name);
    let (destination_type, destination) = match hop.to {
        Destination::Queue(id) => (Kind::Queue, queue_name(catalog, id)?),
        Destination::Exchange(id) => (Kind::Exchange, exchange_name(id)),
    };
    Some(HopView { source: exchange_name(hop.from), destination, destination_type, alternate: hop.is_alternate })
}

pub(super) async fn route(call: Call) -> Answer {
    call.api.unread.require_room()?;
    let Question { routing_key, properties } = call.body()?;
    let properties = PropertiesView::deserialize(properties).map_err(Failure::bad_request)?;
    let mut properties = properties.properties();
    // A delayed message is asked about for where it goes in the end.
    let due =
        delay_ms(&properties).and(properties.headers).map(|headers| headers.with_only(DELAY_HEADER, Value::I64(0)));
    properties.headers = due.as_ref().map(TableBuf::as_table).or(properties.headers);
    let copies = COPY_HEADERS.map(|name| properties.headers.unwrap_or_default().get(name)).map(carbon_copies);
    let keys: Vec<_> = [routing_key.as_bytes()].into_iter().chain(copies.into_iter().flatten()).collect();
    if keys.len() > 1 + CARBON_COPIES_MAX {
        return Err(Failure::bad_request(format!("more than {CARBON_COPIES_MAX} keys in CC and BCC")));
    }
    let catalog = call.broker.catalog();
    let start = found(catalog.find_exchange(call.vhost(&catalog)?, exchanges::named(&call.target.name)?.as_bytes()))?;
    let (mut reached, mut hops) = (Vec::new(), Vec::new());
    let mut router = Router::default();
    router.trace(&catalog, start, &keys, &properties, &mut reached, |hop| hops.push(hop));
    if router.steps() > MATCH_STEPS_MAX {
        return Err(Failure::bad_request(format!(
            "matching takes more than {MATCH_STEPS_MAX} steps, so it would be refused"
        )));
    }
    hops.sort_unstable();
    hops.dedup();
    let mut names: Vec<_> = reached.into_iter().filter_map(|id| queue_name(&catalog, id)).collect();
    names.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let hops: Vec<_> = hops.into_iter().filter_map(|hop| view(&catalog, hop)).collect();
    reply(json!({ "queues": names, "hops": hops }))
}
