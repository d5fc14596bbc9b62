//! How a queue behaves, as its arguments say.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueueType {
    #[default]
    Classic,
    /// Stores every message and counts deliveries. It is not replicated.
    Quorum,
    /// Stores every message, and consumers take none away.
    Stream,
    /// Holds a delayed exchange's messages. No client can reach it.
    Delay,
}

impl QueueType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
            Self::Delay => "delay",
        }
    }

    /// Whether a durable queue stores transient messages too.
    #[inline]
    pub fn stores_all(self) -> bool {
        self != Self::Classic
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterRoute {
    pub exchange: Box<[u8]>,
    pub routing_key: Option<Box<[u8]>>,
}

/// How often a message may be requeued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryLimit {
    Always(u32),
    /// The default: it throws no work away, so it applies only if some queue will take the dead letter.
    IfRouted(u32),
}

/// How a message came back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    /// By `basic.reject`, or with the loss of its channel.
    Failed,
    /// By `basic.nack` or `basic.recover`.
    Released,
}

/// How long messages wait after they have come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// `None` for both kinds.
    pub only: Option<Return>,
    pub min_ms: u64,
    pub max_ms: u64,
}

impl Retry {
    pub fn delays(self, kind: Return) -> bool {
        self.only.is_none_or(|only| only == kind)
    }

    pub fn back_off_ms(self, deliveries: u32) -> u64 {
        self.min_ms.saturating_mul(deliveries.into()).min(self.max_ms)
    }
}

/// Stored by position: new reasons go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeathReason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
    /// No death: a delayed message leaves its hidden queue by the same way.
    Due,
}

impl DeathReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
            Self::Due => "due",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueSettings {
    pub kind: QueueType,
    /// Whether the queue outlives a restart. An exclusive queue never does.
    pub stored: bool,
    pub auto_delete: bool,
    pub message_ttl_ms: Option<u64>,
    pub expires_ms: Option<u64>,
    pub max_length: Option<u64>,
    pub max_length_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter: Option<DeadLetterRoute>,
    pub max_priority: u8,
    pub single_active_consumer: bool,
    pub delivery_limit: Option<DeliveryLimit>,
    pub consumer_timeout_ms: Option<u64>,
    pub retry: Option<Retry>,
    pub group_header: Option<Box<str>>,
    /// An operator has stopped deliveries.
    pub paused: bool,
}
