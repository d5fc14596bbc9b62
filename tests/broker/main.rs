//! The broker as its clients see it: the real binary, through real sockets, on one shard and on four.
//!
//! Set `SHARDMQ_TEST_URL` to put the same questions to a broker that is already running. Tests
//! marked `on_any_broker` hold for RabbitMQ 4.2 too, if it has the consistent-hash plugin; those
//! marked `on_shardmq` then pass without running.

mod support;

mod acknowledgements;
mod bindings;
mod budgets;
mod channels;
mod confirms;
mod consistent_hash;
mod consumers;
mod content;
mod dead_letters;
mod delays;
mod exchanges;
mod expiry;
mod greed;
mod groups;
mod handshake;
mod length_limits;
mod malformed;
mod matching;
mod prefetch;
mod priorities;
mod process;
mod queues;
mod quorum;
mod reply_to;
mod restarts;
mod retries;
mod streams;
mod traffic;
mod transactions;
