//! Durable exchanges, queues and bindings as they are stored.
//!
//! Postcard knows fields and variants by position: changing their order changes the format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BindingSpec, Change, DestinationName, ExchangeSpec, QueueSpec};
use crate::amqp::Table;
use crate::model::StoreId;
use crate::routing::ExchangeKind;

/// Arguments are the entries of a field table.
#[derive(Debug, Serialize, Deserialize)]
pub enum Definition {
    Exchange { vhost: String, name: String, kind: String, auto_delete: bool, internal: bool, arguments: Vec<u8> },
    Queue { vhost: String, name: String, id: StoreId, auto_delete: bool, arguments: Vec<u8> },
    Binding { vhost: String, source: String, destination: DestinationName, key: String, arguments: Vec<u8> },
}

impl Definition {
    pub(super) fn of_exchange(spec: &ExchangeSpec) -> Self {
        Self::Exchange {
            vhost: spec.vhost.to_string(),
            name: spec.name.to_string(),
            kind: spec.kind.name().to_owned(),
            auto_delete: spec.auto_delete,
            internal: spec.internal,
            arguments: spec.arguments.as_table().as_bytes().to_vec(),
        }
    }

    pub(super) fn of_queue(spec: &QueueSpec, id: StoreId) -> Self {
        Self::Queue {
            vhost: spec.vhost.to_string(),
            name: spec.name.to_string(),
            id,
            auto_delete: spec.auto_delete,
            arguments: spec.arguments.as_table().as_bytes().to_vec(),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("plain data always encodes")
    }

    /// What tells this definition from all others: an exchange or a queue is known by its name.
    pub fn key(&self) -> Vec<u8> {
        match self {
            Self::Exchange { vhost, name, .. } => postcard::to_stdvec(&(0u8, vhost, name)),
            Self::Queue { vhost, name, .. } => postcard::to_stdvec(&(1u8, vhost, name)),
            Self::Binding { .. } => postcard::to_stdvec(self),
        }
        .expect("plain data always encodes")
    }

    /// The changes that restore encoded definitions, in an order that works. `None` if one is unreadable.
    pub fn restore(encoded: &[Vec<u8>]) -> Option<Vec<Change>> {
        let restored = encoded.iter().map(|bytes| postcard::from_bytes::<Self>(bytes).ok()?.into_change());
        let mut changes: Vec<Change> = restored.collect::<Option<_>>()?;
        changes.sort_by_key(|change| matches!(change, Change::Bind(_)));
        Some(changes)
    }

    fn into_change(self) -> Option<Change> {
        let table = |entries: Vec<u8>| Table::decode(&entries).ok().map(Table::to_buf);
        Some(match self {
            Self::Exchange { vhost, name, kind, auto_delete, internal, arguments } => {
                Change::DeclareExchange(Arc::new(ExchangeSpec {
                    vhost: vhost.into(),
                    name: name.into(),
                    kind: ExchangeKind::parse(&kind)?,
                    durable: true,
                    auto_delete,
                    internal,
                    arguments: table(arguments)?,
                }))
            }
            Self::Queue { vhost, name, id, auto_delete, arguments } => Change::DeclareQueue(Arc::new(QueueSpec {
                server_named: name.starts_with("amq."),
                vhost: vhost.into(),
                name: name.into(),
                durable: true,
                auto_delete,
                owner: None,
                arguments: table(arguments)?,
                store_id: Some(id),
            })),
            Self::Binding { vhost, source, destination, key, arguments } => Change::Bind(Arc::new(BindingSpec {
                vhost: vhost.into(),
                source,
                destination,
                key,
                arguments: table(arguments)?,
                by: None,
            })),
        })
    }
}
