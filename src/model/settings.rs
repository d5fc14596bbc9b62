//! How a queue behaves, as its arguments say.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueueType {
    #[default]
    Classic,
    /// Stores every message and counts deliveries. It is not replicated.
    Quorum,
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

/// Stored by position: new reasons go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeathReason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl DeathReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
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
    /// An operator has stopped deliveries.
    pub paused: bool,
}
