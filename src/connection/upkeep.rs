//! The memory that a shard's channels and consumers take. When its budget is used up, only those
//! who have few get more.

use crate::amqp::{Exception, ReplyCode};
use crate::limits::{CHANNELS_FLOOR, CONSUMERS_FLOOR_BYTES, KIB};

/// Estimates, a little above what was measured. A consumer's has its seat at the queue too.
const CHANNEL_BYTES: usize = KIB;
const CONSUMER_BYTES: usize = 384;

pub(super) struct Upkeep {
    bytes: usize,
    limit_bytes: usize,
}

/// What a consumer is charged.
pub(super) fn consumer_bytes(tag: &str, arguments: &[u8]) -> usize {
    CONSUMER_BYTES + tag.len() + arguments.len()
}

impl Upkeep {
    pub fn new(limit_bytes: usize) -> Self {
        Self { bytes: 0, limit_bytes }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// For a connection that has `channels` already.
    pub fn add_channel(&mut self, channels: usize) -> Result<(), Exception> {
        self.add(CHANNEL_BYTES, channels < CHANNELS_FLOOR, ReplyCode::NotAllowed)
    }

    pub fn remove_channel(&mut self) {
        self.bytes -= CHANNEL_BYTES;
    }

    /// For a channel whose consumers take `own_bytes` already.
    pub fn add_consumer(&mut self, bytes: usize, own_bytes: usize) -> Result<(), Exception> {
        self.add(bytes, own_bytes + bytes <= CONSUMERS_FLOOR_BYTES, ReplyCode::PreconditionFailed)
    }

    /// For the list of a message's queues, which its channel keeps.
    pub fn add_route(&mut self, bytes: usize) -> Result<(), Exception> {
        self.add(bytes, false, ReplyCode::PreconditionFailed)
    }

    /// Of consumers or a route.
    pub fn remove(&mut self, bytes: usize) {
        self.bytes -= bytes;
    }

    fn add(&mut self, bytes: usize, is_modest: bool, code: ReplyCode) -> Result<(), Exception> {
        if self.bytes >= self.limit_bytes && !is_modest {
            let limit = self.limit_bytes;
            return Err(code.because(format!("channels and consumers take the {limit} bytes that a shard allows them")));
        }
        self.bytes += bytes;
        Ok(())
    }
}
