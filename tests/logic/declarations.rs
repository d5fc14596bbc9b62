//! Changes to the default virtual host.

use std::sync::Arc;

use shardmq::amqp::TableBuf;
use shardmq::catalog::{BindingSpec, Catalog, Change, DEFAULT_VHOST, DestinationName, ExchangeSpec, QueueSpec, Quotas};
use shardmq::routing::ExchangeKind;

/// Of a broker with one shard.
pub fn catalog_of(changes: impl IntoIterator<Item = Change>) -> Catalog {
    let mut catalog = Catalog::new(1, 1, Quotas::default(), &[]);
    changes.into_iter().for_each(|change| apply(&mut catalog, &change));
    catalog
}

pub fn apply(catalog: &mut Catalog, change: &Change) {
    catalog.apply(change, &mut Vec::new()).unwrap();
}

pub fn queue(name: &str, arguments: TableBuf) -> Change {
    Change::DeclareQueue(Arc::new(QueueSpec {
        vhost: DEFAULT_VHOST.into(),
        name: name.into(),
        server_named: false,
        durable: false,
        auto_delete: false,
        owner: None,
        arguments,
        store_id: None,
    }))
}

pub fn exchange(name: &str, kind: ExchangeKind, arguments: TableBuf) -> Change {
    Change::DeclareExchange(Arc::new(ExchangeSpec {
        vhost: DEFAULT_VHOST.into(),
        name: name.into(),
        kind,
        durable: false,
        auto_delete: false,
        internal: false,
        arguments,
    }))
}

pub fn binding(source: &str, destination: DestinationName, key: &str, arguments: TableBuf) -> Change {
    let (vhost, source, key) = (DEFAULT_VHOST.into(), source.to_owned(), key.to_owned());
    Change::Bind(Arc::new(BindingSpec { vhost, source, destination, key, arguments, by: None }))
}

pub fn queue_binding(source: &str, queue: &str, key: &str, arguments: TableBuf) -> Change {
    binding(source, DestinationName::Queue(queue.to_owned()), key, arguments)
}
