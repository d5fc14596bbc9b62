//! shardmq: a thread-per-core AMQP 0-9-1 message broker. `docs/architecture.md` is the map.
//!
//! The modules are listed in the order in which they build on each other.

#![deny(unsafe_code)]

pub mod limits;

pub mod amqp;

pub mod model;

pub mod routing;

pub mod store;

pub mod catalog;

pub mod mail;

pub mod queue;

pub mod connection;

pub mod shard;

pub mod runtime;

pub mod admin;

pub mod cli;
