//! What of the catalog is stored, and in which form.
//!
//! Postcard knows fields and variants by position: changing their order, here or in the types that
//! these contain, changes the format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    BindingSpec, Change, DEFAULT_VHOST, DestinationName, Effect, ExchangeSpec, GUEST, Permission, Policy, QueueSpec,
    RESERVED_PREFIX, User, VhostSpec,
};
use crate::amqp::TableBuf;
use crate::model::StoreId;
use crate::routing::ExchangeKind;

/// Arguments are the entries of a field table.
#[derive(Debug, Serialize, Deserialize)]
pub enum Definition {
    Exchange {
        vhost: String,
        name: String,
        kind: String,
        auto_delete: bool,
        internal: bool,
        arguments: Vec<u8>,
    },
    Queue {
        vhost: String,
        name: String,
        id: StoreId,
        auto_delete: bool,
        arguments: Vec<u8>,
    },
    Binding {
        vhost: String,
        source: String,
        destination: DestinationName,
        key: String,
        arguments: Vec<u8>,
    },
    Vhost(Arc<VhostSpec>),
    User(Arc<User>),
    Permission(Arc<Permission>),
    Policy(Arc<Policy>),
    /// A new catalog has the default virtual host, guest and guest's permission. These say that one
    /// of them has been deleted, and take its key.
    NoDefaultVhost,
    NoGuest,
    NoGuestPermission,
    Pause {
        vhost: Arc<str>,
        queue: Arc<str>,
    },
    DelayedExchange {
        vhost: String,
        name: String,
        auto_delete: bool,
        internal: bool,
        arguments: Vec<u8>,
        queue: StoreId,
    },
}

impl Definition {
    /// `queue` has a delayed exchange's messages.
    pub(super) fn of_exchange(spec: &ExchangeSpec, queue: Option<StoreId>) -> Self {
        let (vhost, name, arguments) =
            (spec.vhost.to_string(), spec.name.to_string(), spec.arguments.as_table().as_bytes().to_vec());
        let ExchangeSpec { auto_delete, internal, .. } = *spec;
        match queue {
            Some(queue) => Self::DelayedExchange { vhost, name, auto_delete, internal, arguments, queue },
            None => Self::Exchange { vhost, name, kind: spec.kind.name().to_owned(), auto_delete, internal, arguments },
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

    pub(super) fn of_pause(spec: &QueueSpec) -> Self {
        Self::Pause { vhost: spec.vhost.clone(), queue: spec.name.clone() }
    }

    /// The effect of deleting what this defines.
    pub(super) fn unstore(self) -> Effect {
        let tombstone = [Self::NoDefaultVhost, Self::NoGuest, Self::NoGuestPermission]
            .into_iter()
            .find(|tombstone| tombstone.key() == self.key());
        tombstone.map_or(Effect::Unstore(self), Effect::Store)
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("plain data always encodes")
    }

    /// What tells this definition from all others: an exchange or a queue is known by its name.
    /// A key starts with the position of its kind's first variant, so no two kinds can share one.
    pub fn key(&self) -> Vec<u8> {
        match self {
            Self::Exchange { vhost, name, .. } | Self::DelayedExchange { vhost, name, .. } => {
                postcard::to_stdvec(&(0u8, vhost, name))
            }
            Self::Queue { vhost, name, .. } => postcard::to_stdvec(&(1u8, vhost, name)),
            Self::Binding { .. } | Self::Pause { .. } => postcard::to_stdvec(self),
            Self::Vhost(spec) => postcard::to_stdvec(&(3u8, &spec.name)),
            Self::NoDefaultVhost => postcard::to_stdvec(&(3u8, DEFAULT_VHOST)),
            Self::User(user) => postcard::to_stdvec(&(4u8, &user.name)),
            Self::NoGuest => postcard::to_stdvec(&(4u8, GUEST)),
            Self::Permission(permission) => postcard::to_stdvec(&(5u8, &permission.vhost, &permission.user)),
            Self::NoGuestPermission => postcard::to_stdvec(&(5u8, DEFAULT_VHOST, GUEST)),
            Self::Policy(policy) => postcard::to_stdvec(&(6u8, &policy.vhost, &policy.name, policy.is_operator)),
        }
        .expect("plain data always encodes")
    }

    /// The changes that restore encoded definitions, in an order that works. `None` if one is unreadable.
    pub fn restore(encoded: &[Vec<u8>]) -> Option<Vec<Change>> {
        let restored = encoded.iter().map(|bytes| postcard::from_bytes::<Self>(bytes).ok()?.into_change());
        let mut changes: Vec<Change> = restored.collect::<Option<_>>()?;
        changes.sort_by_key(|change| match change {
            Change::PutVhost(_) | Change::PutUser(_) => 0,
            Change::Bind(_) | Change::PauseQueue { .. } => 2,
            _ => 1,
        });
        Some(changes)
    }

    fn into_change(self) -> Option<Change> {
        let table = |entries: Vec<u8>| TableBuf::try_from(entries).ok();
        let exchange = |vhost: String, name: String, kind, auto_delete, internal, arguments| {
            let (vhost, name, arguments) = (vhost.into(), name.into(), table(arguments)?);
            Some(Arc::new(ExchangeSpec { vhost, name, kind, durable: true, auto_delete, internal, arguments }))
        };
        Some(match self {
            Self::Vhost(spec) => Change::PutVhost(spec),
            Self::User(user) => Change::PutUser(user),
            Self::Permission(permission) => Change::PutPermission(permission),
            Self::Policy(policy) => Change::PutPolicy(policy),
            Self::Pause { vhost, queue } => Change::PauseQueue { vhost, name: queue, paused: true },
            Self::NoDefaultVhost => Change::DeleteVhost(DEFAULT_VHOST.into()),
            Self::NoGuest => Change::DeleteUser(GUEST.into()),
            Self::NoGuestPermission => Change::DeletePermission { vhost: DEFAULT_VHOST.into(), user: GUEST.into() },
            Self::Exchange { vhost, name, kind, auto_delete, internal, arguments } => Change::DeclareExchange(
                exchange(vhost, name, ExchangeKind::parse(&kind)?, auto_delete, internal, arguments)?,
            ),
            Self::DelayedExchange { vhost, name, auto_delete, internal, arguments, queue } => {
                let spec = exchange(vhost, name, ExchangeKind::Delayed, auto_delete, internal, arguments)?;
                Change::RestoreDelayedExchange(spec, queue)
            }
            Self::Queue { vhost, name, id, auto_delete, arguments } => Change::DeclareQueue(Arc::new(QueueSpec {
                server_named: name.starts_with(RESERVED_PREFIX),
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
