//! The commands themselves. Those on a message's way speak of runs of messages, not of single ones.

use std::ops::Range;

use super::{Payload, Targets};
use crate::amqp::Exception;
use crate::catalog::{Catalog, Change, VhostId};
use crate::limits::MESSAGE_OVERHEAD_BYTES;
use crate::model::{ChannelId, ConnectionId, ConsumerId, QueueId, Return, Seat, StreamReading, Traits};

#[derive(Debug)]
pub enum Command {
    Publish(Publish),
    Queue(QueueId, ToQueue),
    Channel(ChannelId, ToChannel),
    /// A target's verdict on dead letters.
    Transferred {
        tags: Range<u64>,
        stored: bool,
    },
    /// A target's verdict on messages that an operator moves.
    Moved {
        tags: Range<u64>,
        stored: bool,
    },

    /// Asks for [`Answer::Done`] once all earlier commands are done and, with `sync`, on disk.
    Mark {
        channel: ChannelId,
        sync: bool,
    },
    /// Asks for publish credit back, once the shard has room for more.
    AskCredit {
        connection: ConnectionId,
        bytes: usize,
    },
    PublishCredit {
        connection: ConnectionId,
        bytes: usize,
    },
    /// Deliveries of this cost have reached the connection's socket.
    DeliveryCredit {
        connection: ConnectionId,
        bytes: usize,
    },

    /// To the sequencer: check this change, and have every shard apply it.
    Propose {
        change: Change,
        channel: Option<ChannelId>,
    },
    Apply(Change),
    /// To the sequencer: the sender's catalog has the version that its batch carries.
    Applied,
    /// The catalog is on disk up to this version.
    CatalogSynced(u64),

    /// To the sequencer: count one more, if there is room. Without a channel to answer, in any case.
    Admit {
        occupant: Occupant,
        vhost: VhostId,
        channel: Option<ChannelId>,
    },
    Leave {
        occupant: Occupant,
        vhost: VhostId,
    },

    /// The sender's writes have begun to fail, or work again.
    DiskFailing(bool),
    /// Deliveries that clients haven't read have filled the sender's budget, or no longer do.
    Jammed(bool),
    /// The sender is stopping, and will send no more that needs storing.
    Quiet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Occupant {
    Connection,
    Channel,
}

impl Occupant {
    /// The most that the virtual host may have, and the broker.
    pub fn quotas(self, vhost: VhostId, catalog: &Catalog) -> [Option<u64>; 2] {
        [catalog.vhost_spec(vhost).quotas, catalog.quotas()]
            .map(|quotas| if self == Self::Connection { quotas.connections } else { quotas.channels })
    }
}

/// Messages with the same traits for the same queues of one shard.
#[derive(Debug)]
pub struct Publish {
    pub targets: Targets,
    pub payload: Payload,
    pub count: u32,
    pub body_bytes: u64,
    pub traits: Traits,
    pub receipt: Option<Receipt>,
}

/// Who wants to hear what became of a publish. Its messages have consecutive tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub origin: Origin,
    pub first_tag: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Channel(ChannelId),
    /// A dead letter from the sending shard, whose tag names the transfer.
    Transfer,
    /// An operator moves it, and it stays where it is unless the target has room.
    Move,
}

#[derive(Debug)]
pub enum ToQueue {
    Settle {
        seat: Seat,
        range: Range<u64>,
        outcome: Outcome,
    },
    /// Lets a consumer under a channel-wide prefetch have so many more messages.
    Grant {
        seat: Seat,
        count: u32,
    },
    SetPrefetch {
        seat: Seat,
        prefetch: Prefetch,
    },
    /// Always answered: if the queue is gone, with [`Answer::Gone`].
    Ask(ChannelId, QueueRequest),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ack,
    /// Delivered to a client that doesn't acknowledge.
    Taken,
    Reject,
    Requeue(Return),
    /// The client never saw these: they go back as if they had not been delivered.
    Unseen {
        redelivered: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prefetch {
    /// 0 is no limit.
    pub own: u16,
    /// Whether the consumer needs grants from its channel.
    pub shared: bool,
}

#[derive(Debug)]
pub enum QueueRequest {
    /// Counts messages and consumers. Any declaration, even a passive one, renews the queue's lease.
    Inspect,
    Purge,
    Delete {
        if_empty: bool,
        if_unused: bool,
    },
    Get,
    Consume(Box<Consume>),
    /// Stops the whole queue until this consumer is cancelled, so that what its channel gives back
    /// meanwhile is in place before anything later goes to another consumer.
    Detach(Seat),
    Cancel(Seat),
}

#[derive(Debug)]
pub struct Consume {
    pub consumer: ConsumerId,
    pub prefetch: Prefetch,
    pub priority: i64,
    pub exclusive: bool,
    pub reading: Option<StreamReading>,
}

#[derive(Debug)]
pub enum ToChannel {
    Deliver(Delivery),
    /// One shard's verdict on publishes.
    Stored {
        tags: Range<u64>,
        stored: bool,
    },
    /// The consumer's queue has work for it, and waits for a grant: of 0, if there is no room.
    Want(ConsumerId),
    Ungrant(ConsumerId, u32),
    /// The consumer's queue was deleted.
    Ended(ConsumerId),
    Answer(Answer),
}

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub consumer: ConsumerId,
    pub run: Run,
}

/// Messages with consecutive sequence numbers.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub first: u64,
    pub count: u32,
    pub redelivered: bool,
    pub payload: Payload,
}

impl Run {
    #[inline]
    pub fn range(&self) -> Range<u64> {
        self.first..self.first + u64::from(self.count)
    }

    /// What the run takes of a connection's delivery window.
    #[inline]
    pub fn cost(&self) -> usize {
        self.payload.len() + self.count as usize * MESSAGE_OVERHEAD_BYTES
    }
}

#[derive(Debug)]
pub enum Answer {
    Done,
    Refused(Exception),
    /// Something that had to be synced could not be.
    NotStored,
    /// The queue no longer exists, though the catalog may not know yet.
    Gone(QueueId),
    Counts {
        messages: u64,
        consumers: usize,
    },
    /// The request has deleted the queue, which the catalog may not know yet.
    Deleted {
        queue: QueueId,
        messages: u64,
    },
    Consuming {
        seat: Seat,
        timeout_ms: Option<u64>,
    },
    Got {
        run: Run,
        remaining: u64,
        timeout_ms: Option<u64>,
    },
    Empty,
}
