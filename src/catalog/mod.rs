//! What is declared, and the rules for changing it.
//!
//! Every shard has its own copy, so routing takes no lock. The copies stay equal, ids included,
//! because each applies the same [`Change`]s in the same order and nothing here depends on the
//! order of a hash table.

mod access;
mod arguments;
mod bindings;
mod change;
mod consuming;
mod definition;
mod dismantling;
mod equivalence;
mod exchanges;
mod footprint;
mod password;
mod pattern;
mod policies;
mod queues;
mod resource;
mod router;
mod vhosts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hashbrown::HashMap;
use slab::Slab;

pub use self::access::{ADMINISTRATOR, GUEST, Permission, Right, User};
pub use self::arguments::{DEAD_LETTER_EXCHANGE, TYPE as QUEUE_TYPE};
use self::bindings::Bindings;
pub use self::bindings::{BindingSpec, Destination, DestinationName};
pub use self::change::{Applied, Change, Effect};
pub use self::consuming::ConsumerArguments;
pub use self::definition::Definition;
pub use self::exchanges::{Exchange, ExchangeId, ExchangeSpec, is_standard_exchange, refuse_default_exchange};
pub use self::password::Password;
pub use self::pattern::Pattern;
pub use self::policies::{ALTERNATE_EXCHANGE, ApplyTo, Policy};
pub use self::queues::{QueueEntry, QueueSpec, REPLY_TO};
use self::resource::RESERVED_PREFIX;
pub use self::resource::Resource;
pub use self::router::{BLIND_COPY_HEADER, COPY_HEADERS, Hop, Router, carbon_copies};
use self::vhosts::Vhost;
pub use self::vhosts::{DEFAULT_VHOST, Quotas, VhostId, VhostSpec};
use crate::model::{ConnectionId, QueueId};

/// Keyed by clients' text, hence with a keyed hash.
type Names<T> = HashMap<Arc<[u8]>, T, ahash::RandomState>;

pub struct Catalog {
    /// How many changes have been applied.
    version: u64,
    shards: usize,
    /// Counts the starts of the broker, and so keeps new queues' ids apart from stored ones.
    run: u32,
    /// In this run, which makes their ids.
    queues_created: u64,
    declared_queues: usize,
    footprint_bytes: usize,
    quotas: Quotas,
    users: BTreeMap<Arc<str>, Arc<User>>,
    vhosts: Vec<Vhost>,
    vhost_ids: BTreeMap<Arc<str>, VhostId>,
    exchanges: Slab<Exchange>,
    queues: Slab<QueueEntry>,
    exclusive_queues: HashMap<ConnectionId, BTreeSet<QueueId>, ahash::RandomState>,
}

impl Catalog {
    /// A catalog with the default virtual host and its guest, and with what `definitions` restore.
    pub fn new(shards: usize, run: u32, quotas: Quotas, definitions: &[Change]) -> Self {
        let mut catalog = Self {
            version: 0,
            shards,
            run,
            queues_created: 0,
            declared_queues: 0,
            footprint_bytes: 0,
            quotas,
            users: BTreeMap::new(),
            vhosts: Vec::new(),
            vhost_ids: BTreeMap::new(),
            exchanges: Slab::new(),
            queues: Slab::new(),
            exclusive_queues: HashMap::default(),
        };
        let built_in = [
            Change::PutVhost(Arc::new(VhostSpec {
                name: DEFAULT_VHOST.into(),
                description: "Default virtual host".to_owned(),
                ..VhostSpec::default()
            })),
            Change::PutUser(Arc::new(User::guest())),
            Change::PutPermission(Arc::new(Permission::everything(GUEST.into(), DEFAULT_VHOST.into()))),
        ];
        for change in built_in.iter().chain(definitions) {
            if let Err(refusal) = catalog.apply(change, &mut Vec::new()) {
                tracing::error!(cause = refusal.text(), "a stored definition cannot be restored");
            }
        }
        catalog
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn shards(&self) -> usize {
        self.shards
    }
}
