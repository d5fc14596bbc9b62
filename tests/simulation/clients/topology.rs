//! The queues, exchanges and bindings that one seed's clients declare and delete, again and again.

use fastrand::Rng;
use shardmq::model::{Millis, Overflow};

use super::fact::{Fact, Known, Tick};
use super::history::{BindingId, ExchangeId, QueueId};
use super::mix::{Dice, LONG_MS};

/// Messages have one of so many routing keys.
pub const KEYS: u8 = 3;
/// Names a message's group, and in a stream is what readers filter by.
pub const GROUP_HEADER: &str = "x-stream-filter-value";
pub const GROUPS: [u8; 5] = [0, 0, 1, 2, 3];
pub const TTLS_MS: [Millis; 5] = [0, 5, 40, 300, LONG_MS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Classic,
    Quorum,
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Durable,
    Transient,
    AutoDelete,
    Exclusive,
    Leased,
}

impl Lifetime {
    pub fn is_durable(self) -> bool {
        !matches!(self, Self::Transient | Self::Exclusive)
    }

    fn is_fickle(self) -> bool {
        !matches!(self, Self::Durable | Self::Transient)
    }
}

/// What arguments and policies both can say.
#[derive(Debug, Default)]
pub struct Rules {
    pub ttl_ms: Option<Millis>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub delivery_limit: Option<u64>,
    pub dead_letters: bool,
    /// Which returns are followed by a back-off, and its least length.
    pub retry: Option<(&'static str, Millis)>,
}

impl Rules {
    fn new(kind: Kind, has_graveyard: bool, percent: u8, random: &mut Rng) -> Self {
        if kind == Kind::Stream {
            let (ttl_ms, max_bytes) = (random.maybe(percent, &[1_000]), random.maybe(percent, &[200, 20_000]));
            return Self { ttl_ms, max_bytes, ..Self::default() };
        }
        let retry = random.maybe(percent, &[("all", 5), ("all", 80), ("failed", 30), ("returned", 30)]);
        Self {
            retry,
            ttl_ms: random.maybe(percent, &TTLS_MS),
            max_length: random.maybe(percent, &[0, 1, 5, 30]),
            max_bytes: random.maybe(percent / 2, &[200, 20_000]),
            delivery_limit: random.maybe(2 * percent, &[0, 1, 3]).filter(|_| kind == Kind::Quorum || retry.is_some()),
            dead_letters: has_graveyard && random.chance(80),
        }
    }

    pub fn is_limited(&self) -> bool {
        self.max_length.or(self.max_bytes).is_some()
    }
}

#[derive(Debug)]
pub struct Queue {
    pub name: String,
    pub kind: Kind,
    pub lifetime: Lifetime,
    pub max_priority: Option<u8>,
    pub is_grouped: bool,
    pub single_active: bool,
    pub timeout_ms: Option<Millis>,
    pub overflow: Overflow,
    /// Where its dead letters go: always a later queue, so that the queues passed name a letter's way.
    pub graveyard: Option<QueueId>,
    pub rules: Rules,
    pub policy: Option<Rules>,
    pub exists: Fact,
    pub has_policy: Fact,
    pub is_paused: Fact,
    /// Made false by purges, and never true.
    pub contents: Fact,
}

impl Queue {
    fn new(number: usize, count: usize, percent: u8, random: &mut Rng) -> Self {
        let kind =
            random.pick(&[Kind::Classic, Kind::Classic, Kind::Classic, Kind::Quorum, Kind::Quorum, Kind::Stream]);
        let takes_away = kind != Kind::Stream;
        let is_grouped = takes_away && random.chance(25);
        let overflows = [Overflow::DropHead, Overflow::RejectPublish, Overflow::RejectPublishDlx];
        let brief =
            [Lifetime::Transient, Lifetime::Transient, Lifetime::AutoDelete, Lifetime::Exclusive, Lifetime::Leased];
        let lifetime = random.maybe(25, &brief).filter(|_| kind == Kind::Classic).unwrap_or(Lifetime::Durable);
        let graveyard =
            (takes_away && number + 1 < count && random.chance(70)).then(|| QueueId(random.usize(number + 1..count)));
        Self {
            // The last part scatters the queues over the shards anew for each seed.
            name: format!("q{number}-{}", random.u8(..)),
            kind,
            lifetime,
            max_priority: random.maybe(25, &[1, 4]).filter(|_| kind == Kind::Classic && !is_grouped),
            is_grouped,
            single_active: takes_away && random.chance(20),
            timeout_ms: random.maybe(percent / 2, &[300]).filter(|_| takes_away),
            overflow: if takes_away { random.pick(&overflows) } else { Overflow::DropHead },
            graveyard,
            rules: Rules::new(kind, graveyard.is_some(), percent, random),
            policy: random.chance(percent).then(|| Rules::new(kind, graveyard.is_some(), 40, random)),
            exists: Fact::new(lifetime.is_fickle()),
            has_policy: Fact::new(false),
            is_paused: Fact::new(lifetime.is_fickle()),
            contents: Fact::new(false),
        }
    }

    /// The broker offers a refused message again and again, so it has to fit into the empty queue.
    fn admit_in_the_end(&mut self) {
        for rules in
            std::iter::once(&mut self.rules).chain(&mut self.policy).filter(|_| self.overflow != Overflow::DropHead)
        {
            (rules.max_length, rules.max_bytes) = (rules.max_length.map(|length| length.max(1)), None);
        }
    }

    /// All that may have applied at some time since then.
    pub fn rules_since(&self, from: Tick) -> impl Iterator<Item = &Rules> {
        std::iter::once(&self.rules).chain(self.policy.as_ref().filter(|_| self.has_policy.since(from) != Known::No))
    }

    pub fn may_refuse(&self, from: Tick) -> bool {
        self.overflow != Overflow::DropHead && self.rules_since(from).any(Rules::is_limited)
    }

    pub fn may_retry(&self) -> bool {
        self.rules_since(0).any(|rules| rules.retry.is_some())
    }

    /// Such a queue also serves requeued messages first.
    pub fn may_count_deliveries(&self) -> bool {
        self.kind == Kind::Quorum || self.may_retry()
    }

    /// Messages in one lane keep their order.
    pub fn lane_of(&self, priority: u8) -> u8 {
        if self.kind == Kind::Quorum { (priority > 4).into() } else { priority.min(self.max_priority.unwrap_or(0)) }
    }
}

#[derive(Debug)]
pub struct Exchange {
    pub name: String,
    pub kind: &'static str,
    pub is_delayed: bool,
    pub is_durable: bool,
    pub alternate: Option<ExchangeId>,
    pub exists: Fact,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Queue(QueueId),
    Exchange(ExchangeId),
}

#[derive(Debug)]
pub struct Binding {
    pub source: ExchangeId,
    pub destination: Node,
    /// `None` matches all keys.
    pub key: Option<u8>,
    pub exists: Fact,
}

#[derive(Debug)]
pub struct Topology {
    pub queues: Vec<Queue>,
    pub exchanges: Vec<Exchange>,
    pub bindings: Vec<Binding>,
}

impl Topology {
    pub fn new(is_large: bool, random: &mut Rng) -> Self {
        let (count, percent) = (random.usize(1..=if is_large { 10 } else { 4 }), random.pick(&[0, 15, 40]));
        let mut queues: Vec<_> = (0..count).map(|number| Queue::new(number, count, percent, random)).collect();

        let count = random.usize(..=3);
        let exchange = |number| Exchange {
            name: format!("x{number}"),
            kind: random.pick(&["direct", "fanout", "topic", "headers", "x-consistent-hash"]),
            is_delayed: random.chance(25),
            is_durable: random.chance(85),
            alternate: random.chance(20).then(|| ExchangeId(random.usize(..count))),
            exists: Fact::new(false),
        };
        let exchanges: Vec<_> = (0..count).map(exchange).collect();
        for id in (0..queues.len()).map(QueueId) {
            if queues.iter().any(|it| it.graveyard == Some(id)) || exchanges.iter().any(|it| it.is_delayed) {
                queues[id].admit_in_the_end();
            }
        }
        let mut bindings = Vec::new();
        for (source, Exchange { kind, .. }) in exchanges.iter().enumerate() {
            let to_queues = (0..queues.len()).map(|it| (Node::Queue(QueueId(it)), 60, queues[it].lifetime.is_fickle()));
            let to_exchanges = (0..count).map(|it| (Node::Exchange(ExchangeId(it)), 15, false));
            for (destination, percent, is_fickle) in to_queues.chain(to_exchanges) {
                let has_key = *kind == "direct" || (matches!(*kind, "topic" | "headers") && random.bool());
                let (source, key, exists) =
                    (ExchangeId(source), has_key.then(|| random.u8(..KEYS)), Fact::new(is_fickle));
                bindings.extend(random.chance(percent).then_some(Binding { source, destination, key, exists }));
            }
        }
        Self { queues, exchanges, bindings }
    }

    pub fn queue_ids(&self) -> impl Iterator<Item = QueueId> + use<> {
        (0..self.queues.len()).map(QueueId)
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> + use<> {
        self.queue_ids().map(Node::Queue).chain((0..self.exchanges.len()).map(|it| Node::Exchange(ExchangeId(it))))
    }

    pub fn name_of(&self, node: Node) -> &str {
        match node {
            Node::Queue(queue) => &self.queues[queue].name,
            Node::Exchange(exchange) => &self.exchanges[exchange].name,
        }
    }

    pub fn existence(&self, node: Node) -> &Fact {
        match node {
            Node::Queue(queue) => &self.queues[queue].exists,
            Node::Exchange(exchange) => &self.exchanges[exchange].exists,
        }
    }

    pub fn ends_of(&self, binding: BindingId) -> [Node; 2] {
        [Node::Exchange(self.bindings[binding].source), self.bindings[binding].destination]
    }

    /// Ends the attempts that began together.
    pub fn conclude(&mut self, began: Tick, now: Tick, succeeded: bool) {
        let of_queues = self
            .queues
            .iter_mut()
            .flat_map(|it| [&mut it.exists, &mut it.has_policy, &mut it.is_paused, &mut it.contents]);
        let of_exchanges = self.exchanges.iter_mut().map(|it| &mut it.exists);
        let facts = of_queues.chain(of_exchanges).chain(self.bindings.iter_mut().map(|it| &mut it.exists));
        facts.for_each(|fact| fact.end(began, now, succeeded));
    }

    /// What hangs on the node goes with it.
    pub fn begin_deleting(&mut self, node: Node, now: Tick) {
        let bindings =
            self.bindings.iter_mut().filter(|it| [Node::Exchange(it.source), it.destination].contains(&node));
        bindings.for_each(|binding| binding.exists.begin(false, now));
        match node {
            Node::Queue(queue) => {
                self.queues[queue].exists.begin(false, now);
                self.queues[queue].is_paused.begin(false, now);
            }
            Node::Exchange(exchange) => self.exchanges[exchange].exists.begin(false, now),
        }
    }

    pub fn is_durable(&self, node: Node) -> bool {
        match node {
            Node::Queue(queue) => self.queues[queue].lifetime.is_durable(),
            Node::Exchange(exchange) => self.exchanges[exchange].is_durable,
        }
    }
}
