//! The vocabulary that all rooms share: ids, the stored form of a message, sets of sequence
//! numbers, a queue's settings, and counters.

mod ids;
mod meter;
mod record;
mod seq_set;
mod settings;
mod stream;

pub use ids::{ChannelId, ConnectionId, ConsumerId, QueueId, Seat, ShardId, StoreId, first_of_lane, lane_of};
pub use meter::{Meter, QueueCounter, Reading, Readings, ShardCounter};
pub use record::{Content, DELAY_HEADER, Record, RecordHead, Records, Traits, delay_ms, parse_expiration};
pub use seq_set::SeqSet;
pub use settings::{DeadLetterRoute, DeathReason, DeliveryLimit, Overflow, QueueSettings, QueueType, Retry, Return};
pub use stream::{StreamFilter, StreamReading, StreamStart};

/// Milliseconds since the Unix epoch, on a clock that never steps while the broker runs.
pub type Millis = u64;

/// A time that never comes.
pub const NEVER: Millis = Millis::MAX;
