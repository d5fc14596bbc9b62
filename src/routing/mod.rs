//! Which destinations a message goes to: one index of bindings for each type of exchange.
//!
//! A change costs at most O(log n) in the number of bindings, and a match follows the message
//! rather than the bindings. What matches depends only on the set of bindings, never on the order
//! in which they came, so every shard's copy routes alike.

mod consistent_hash;
mod destinations;
mod direct;
mod fanout;
mod headers;
mod scratch;
mod split_table;
mod topic;
mod trie;

use std::hash::Hash;

use self::consistent_hash::ConsistentHash;
use self::direct::Direct;
use self::fanout::Fanout;
use self::headers::Headers;
pub use self::scratch::Scratch;
use self::topic::Topic;
use crate::amqp::{Exception, Properties, ReplyCode, Table, Value};

pub const DELAYED_TYPE: &str = "x-delayed-type";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    /// Routes as the type in its argument does, but only when a message's delay is over.
    Delayed,
}

impl ExchangeKind {
    pub const ALL: [Self; 6] =
        [Self::Direct, Self::Fanout, Self::Headers, Self::Topic, Self::ConsistentHash, Self::Delayed];

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// The name in `exchange.declare`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::Delayed => "x-delayed-message",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Binding<'a, D> {
    pub key: &'a str,
    pub arguments: Table<'a>,
    pub destination: D,
    /// A hash of the destination's kind and name: the same on every shard and after a restart.
    pub identity: u64,
}

/// The bindings of one exchange, to destinations of type `D`.
pub struct Matcher<D>(Index<D>);

enum Index<D> {
    Direct(Direct<D>),
    Fanout(Fanout<D>),
    Topic(Box<Topic<D>>),
    Headers(Box<Headers<D>>),
    ConsistentHash(Box<ConsistentHash<D>>),
}

impl<D: Copy + Eq + Hash + Ord> Matcher<D> {
    pub fn new(kind: ExchangeKind, exchange_arguments: Table<'_>) -> Result<Self, Exception> {
        Ok(Self(match kind {
            ExchangeKind::Direct => Index::Direct(Direct::new()),
            ExchangeKind::Fanout => Index::Fanout(Fanout::new()),
            ExchangeKind::Topic => Index::Topic(Box::new(Topic::new())),
            ExchangeKind::Headers => Index::Headers(Box::new(Headers::new())),
            ExchangeKind::ConsistentHash => Index::ConsistentHash(Box::new(ConsistentHash::new(exchange_arguments)?)),
            ExchangeKind::Delayed => return Self::new(delayed_kind(exchange_arguments)?, exchange_arguments),
        }))
    }

    /// Whether this type of exchange takes a binding with that key and those arguments.
    pub fn check(&self, key: &str, arguments: Table<'_>) -> Result<(), Exception> {
        match self.0 {
            Index::Direct(_) | Index::Fanout(_) | Index::Topic(_) => Ok(()),
            Index::Headers(_) => headers::Mode::of(arguments).map(drop),
            Index::ConsistentHash(_) => consistent_hash::parse_weight(key).map(drop),
        }
    }

    /// Adds a binding that has passed [`check`](Self::check).
    pub fn insert(&mut self, Binding { key, arguments, destination, identity }: Binding<'_, D>) {
        match &mut self.0 {
            Index::Direct(index) => index.insert(key, destination),
            Index::Fanout(index) => index.insert(destination),
            Index::Topic(index) => index.insert(key, destination),
            Index::Headers(index) => index.insert(arguments, destination),
            Index::ConsistentHash(index) => index.insert(key, destination, identity),
        }
    }

    /// Undoes one [`insert`](Self::insert). The arguments may differ in order and integer width.
    pub fn remove(&mut self, Binding { key, arguments, destination, identity }: Binding<'_, D>) {
        match &mut self.0 {
            Index::Direct(index) => index.remove(key, destination),
            Index::Fanout(index) => index.remove(destination),
            Index::Topic(index) => index.remove(key, destination),
            Index::Headers(index) => index.remove(arguments, destination),
            Index::ConsistentHash(index) => index.remove(key, destination, identity),
        }
    }

    /// An estimate of the memory that a binding takes in the index, beyond one entry and its text.
    pub fn index_bytes(&self, key: &str, arguments: Table<'_>) -> usize {
        match self.0 {
            Index::Direct(_) | Index::Fanout(_) => 0,
            Index::Topic(_) => key.split('.').count() * trie::NODE_BYTES,
            // A criterion's name, its value, and its place in a set.
            Index::Headers(_) => arguments.iter().count() * 3 * trie::NODE_BYTES,
            Index::ConsistentHash(_) => consistent_hash::MEMBER_BYTES,
        }
    }

    /// Whether the keys in `CC` and `BCC` make a difference.
    #[inline]
    pub fn takes_copies(&self) -> bool {
        matches!(self.0, Index::Direct(_) | Index::Topic(_))
    }

    /// Whether a match depends on more than the routing key, and so can't be cached by key.
    pub fn reads_properties(&self) -> bool {
        match &self.0 {
            Index::Direct(_) | Index::Fanout(_) | Index::Topic(_) => false,
            Index::Headers(_) => true,
            Index::ConsistentHash(index) => index.reads_properties(),
        }
    }

    /// Appends the destinations of a message to `found`, some perhaps more than once.
    #[inline]
    pub fn matches(&self, key: &[u8], properties: &Properties<'_>, scratch: &mut Scratch, found: &mut Vec<D>) {
        match &self.0 {
            Index::Direct(index) => index.matches(key, found),
            Index::Fanout(index) => index.matches(found),
            Index::Topic(index) => index.matches(key, scratch, found),
            Index::Headers(index) => index.matches(properties.headers.unwrap_or_default(), scratch, found),
            Index::ConsistentHash(index) => found.extend(index.choose(key, properties, scratch)),
        }
    }
}

/// Whether a collection should give memory back. The slack keeps shrinking amortised O(1).
fn is_sparse(len: usize, capacity: usize) -> bool {
    len <= capacity / 8
}

fn delayed_kind(arguments: Table<'_>) -> Result<ExchangeKind, Exception> {
    let complaint = match arguments.get(DELAYED_TYPE).and_then(Value::as_str).and_then(ExchangeKind::parse) {
        Some(ExchangeKind::Delayed) => "'x-delayed-message' can't be used for 'x-delayed-type'",
        Some(kind) => return Ok(kind),
        None => "'x-delayed-type' must be an existing exchange type",
    };
    Err(ReplyCode::PreconditionFailed.because(format!("Invalid argument, {complaint}")))
}
