//! What the broker has promised about one queue, by its confirms and replies and the client's acks.
//!
//! A message that is listed here may be delivered, and one that is `owed` must be. No other may.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use fastrand::Rng;
use shardmq::amqp::{TableBuf, Value};
use shardmq::limits::KIB;
use shardmq::model::Millis;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; 1024 * KIB];
    Rng::with_seed(0).fill(&mut bytes);
    bytes
});

/// All of a message follows from its number. Numbers grow in the order of publishing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageId(pub u64);

impl MessageId {
    /// Reads a body, and checks that it is unaltered.
    pub fn of(body: &[u8]) -> Self {
        let id = Self(u64::from_le_bytes(*body.first_chunk().expect("a body was altered")));
        assert!(body == id.body(), "the body of {id:?} was altered");
        id
    }

    pub fn body(self) -> Vec<u8> {
        let mut random = Rng::with_seed(self.0);
        let longest = match random.u16(..1000) {
            0 => 700 * KIB,
            1..10 => 80 * KIB,
            10..200 => 4 * KIB,
            _ => 100,
        };
        [&self.0.to_le_bytes(), &NOISE[random.usize(..KIB)..][..random.usize(..longest)]].concat()
    }

    pub fn is_persistent(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn priority(self) -> u8 {
        (self.0 >> 1 & 3) as u8 * 2
    }

    /// The next one with these properties.
    pub fn next(self, persistent: bool, random: &mut Rng) -> Self {
        Self((self.0 | 7) + 1 + (random.u64(..4) << 1) + u64::from(persistent))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Classic,
    Priority,
    Quorum,
    /// Its rejected messages go to the tenant's graveyard.
    DeadLettering,
    Transient,
}

/// Whether a definition exists. It is in doubt from a request until the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    Yes,
    No,
    InDoubt,
}

#[derive(Default)]
struct Message {
    owed: bool,
    /// Whether a client has seen it, and whether the broker may think that one has.
    delivered: bool,
    doubtful: bool,
    settled_at: Option<Millis>,
}

pub struct QueueHistory {
    pub name: String,
    pub kind: Kind,
    pub exists: Known,
    /// To the tenant's exchange.
    pub bound: Known,
    messages: BTreeMap<MessageId, Message>,
    /// Rejected messages that must be either still here or in the graveyard.
    pub dying: BTreeSet<MessageId>,
}

impl QueueHistory {
    pub fn new(name: String, kind: Kind) -> Self {
        Self { name, kind, exists: Known::No, bound: Known::No, messages: BTreeMap::new(), dying: BTreeSet::new() }
    }

    pub fn arguments(&self, graveyard: &str) -> TableBuf {
        let arguments = TableBuf::default();
        match self.kind {
            Kind::Classic | Kind::Transient => arguments,
            Kind::Priority => arguments.with("x-max-priority", Value::I32(4)),
            Kind::Quorum => {
                arguments.with("x-queue-type", Value::String(b"quorum")).with("x-delivery-limit", Value::I32(-1))
            }
            Kind::DeadLettering => arguments
                .with("x-dead-letter-exchange", Value::String(b""))
                .with("x-dead-letter-routing-key", Value::String(graveyard.as_bytes())),
        }
    }

    pub fn published(&mut self, id: MessageId) {
        self.messages.insert(id, Message::default());
    }

    pub fn confirmed(&mut self, id: MessageId) {
        self.messages.entry(id).and_modify(|message| message.owed = message.settled_at.is_none());
    }

    pub fn delivered(&mut self, id: MessageId, redelivered: bool) {
        let name = &self.name;
        let Some(message) = self.messages.get_mut(&id).filter(|message| message.settled_at.is_none()) else {
            panic!("{name} delivers {id:?}, which should be gone or never was there")
        };
        assert!(redelivered || !message.delivered, "{name} delivers {id:?} again without the flag");
        assert!(!redelivered || message.delivered || message.doubtful, "{name} flags {id:?} at its first delivery");
        message.delivered = true;
        message.owed |= self.dying.remove(&id);
    }

    /// Acknowledged, or with `dies` rejected into the graveyard.
    pub fn settled(&mut self, id: MessageId, dies: bool, now: Millis) {
        let Some(message) = self.messages.get_mut(&id) else { return };
        message.settled_at = Some(now);
        if std::mem::take(&mut message.owed) && dies {
            self.dying.insert(id);
        }
    }

    /// A purge or a delete has been asked for, which spares those that are `held`.
    pub fn may_be_emptied(&mut self, held: &BTreeSet<MessageId>) {
        self.messages.iter_mut().for_each(|(id, message)| message.owed &= held.contains(id));
        self.dying.clear();
    }

    pub fn purged(&mut self, spared: &BTreeSet<MessageId>) {
        self.messages.retain(|id, message| spared.contains(id) || message.settled_at.is_some());
    }

    pub fn deleted(&mut self) {
        *self = Self::new(std::mem::take(&mut self.name), self.kind);
    }

    /// Deliveries may have been lost on their way.
    pub fn doubt_deliveries(&mut self) {
        self.messages.values_mut().for_each(|message| message.doubtful = true);
    }

    /// Acks up to this time hold. Later ones may have been lost.
    pub fn judge_acks(&mut self, hold_until: Option<Millis>) {
        self.messages.retain(|_, message| message.settled_at.take().is_none_or(|at| Some(at) > hold_until));
    }

    pub fn restarted(&mut self) {
        match self.kind {
            Kind::Transient => self.deleted(),
            Kind::Quorum => {}
            _ => self.messages.retain(|id, _| id.is_persistent()),
        }
        self.dying.retain(|id| id.is_persistent());
    }

    /// `found` is all that the queue had after a restart, in the order of delivery.
    pub fn audited(&mut self, found: &[MessageId]) {
        let name = &self.name;
        let mut last_of_lane = BTreeMap::new();
        for &id in found {
            let last = last_of_lane.insert(self.lane_of(id), id);
            assert!(last < Some(id), "{name} delivers {id:?} after {last:?}");
        }
        let found: BTreeSet<_> = found.iter().collect();
        self.messages.retain(|id, message| {
            assert!(found.contains(id) || !message.owed, "{name} has lost {id:?}, which was confirmed");
            // What has come through one restart is on disk, confirmed or not.
            message.owed = true;
            found.contains(id)
        });
    }

    fn lane_of(&self, id: MessageId) -> u8 {
        match self.kind {
            Kind::Priority => id.priority().min(4),
            Kind::Quorum => (id.priority() > 4).into(),
            _ => 0,
        }
    }
}
