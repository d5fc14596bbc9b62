//! shardmq: a thread-per-core AMQP 0-9-1 message broker.

pub mod amqp;
pub mod routing;
