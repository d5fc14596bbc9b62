//! What is declared, and the rules for changing it.
//!
//! Every shard has its own copy, so routing takes no lock. The copies stay equal, ids included,
//! because each applies the same [`Change`]s in the same order and nothing here depends on the
//! order of a hash table.

mod arguments;
mod bindings;
mod change;
mod definition;
mod equivalence;
mod exchanges;
mod login;
mod queues;
mod router;
pub mod terms;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use hashbrown::HashMap;
use slab::Slab;

pub use self::arguments::check_consumer_arguments;
use self::bindings::Binding;
pub use self::bindings::{BindingSpec, DestinationName};
pub use self::change::{Applied, Change, Effect};
pub use self::definition::Definition;
pub use self::exchanges::{Exchange, ExchangeId, ExchangeSpec, refuse_default_exchange};
pub use self::login::authenticate;
pub use self::queues::{QueueEntry, QueueSpec, REPLY_TO};
pub use self::router::{Router, carbon_copies};
use crate::amqp::{Exception, ReplyCode};
use crate::model::{ConnectionId, QueueId};

/// Keyed by clients' text, hence with a keyed hash.
type Names<T> = HashMap<Arc<[u8]>, T, ahash::RandomState>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VhostId(usize);

impl VhostId {
    pub const DEFAULT: Self = Self(0);
}

struct Vhost {
    name: Arc<str>,
    exchanges: Names<ExchangeId>,
    queues: Names<QueueId>,
}

pub struct Catalog {
    /// How many changes have been applied.
    version: u64,
    shards: usize,
    /// Counts the starts of the broker, and so keeps new queues' ids apart from stored ones.
    run: u32,
    vhosts: Slab<Vhost>,
    exchanges: Slab<Exchange>,
    queues: Slab<QueueEntry>,
    exclusive_queues: HashMap<ConnectionId, BTreeSet<QueueId>, ahash::RandomState>,
}

impl Catalog {
    /// A catalog with the default virtual host and with what `definitions` restore.
    pub fn new(shards: usize, run: u32, definitions: &[Change]) -> Self {
        let mut catalog = Self {
            version: 0,
            shards,
            run,
            vhosts: Slab::new(),
            exchanges: Slab::new(),
            queues: Slab::new(),
            exclusive_queues: HashMap::default(),
        };
        let vhost = Vhost { name: "/".into(), exchanges: Names::default(), queues: Names::default() };
        let vhost = VhostId(catalog.vhosts.insert(vhost));
        catalog.add_standard_exchanges(vhost);
        for change in definitions {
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

    pub fn vhost(&self, name: &str) -> Result<VhostId, Exception> {
        let found = self.vhosts.iter().find(|(_, vhost)| *vhost.name == *name);
        found
            .map(|(slot, _)| VhostId(slot))
            .ok_or_else(|| ReplyCode::NotAllowed.because(format!("vhost {name} not found")))
    }

    pub fn vhost_name(&self, vhost: VhostId) -> &Arc<str> {
        &self.vhosts[vhost.0].name
    }
}

/// How refusals name a queue or an exchange.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    kind: &'static str,
    name: &'a [u8],
    vhost: &'a str,
}

impl<'a> Resource<'a> {
    pub fn queue(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: "queue", name: name.as_bytes(), vhost }
    }

    pub fn exchange(vhost: &'a str, name: &'a [u8]) -> Self {
        Self { kind: "exchange", name, vhost }
    }

    pub fn not_found(self) -> Exception {
        ReplyCode::NotFound.because(format!("no {self}"))
    }

    fn check_prefix(self) -> Result<(), Exception> {
        if self.name.starts_with(b"amq.") {
            let (kind, name) = (self.kind, String::from_utf8_lossy(self.name));
            return Err(
                ReplyCode::AccessRefused.because(format!("{kind} name '{name}' contains reserved prefix 'amq.*'"))
            );
        }
        Ok(())
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, String::from_utf8_lossy(self.name), self.vhost)
    }
}

type Bindings = BTreeSet<Arc<Binding>>;
