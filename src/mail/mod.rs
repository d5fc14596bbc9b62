//! What shards say to each other, and how it is batched.
//!
//! Everything between a connection and a queue is a [`Command`], also when both are on one shard.
//! Commands from one shard to another arrive in the order in which they were sent; every ordering
//! promise that the broker makes to clients rests on that.

mod batch;
mod command;

pub use batch::{Batch, Outbox, Parcel, Payload, Targets};
pub use command::{
    Answer, Command, Consume, Delivery, Occupant, Origin, Outcome, Prefetch, Publish, QueueRequest, Receipt, Run,
    ToChannel, ToQueue,
};
