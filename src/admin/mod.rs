//! What operators reach over HTTP: RabbitMQ's management API, the web interface, and metrics for Prometheus.
//!
//! All of it runs on one ordinary thread, and reaches the shards through a [`Handle`] alone.
//! Definitions are read from the handle's copy of the catalog, and figures are asked for in small
//! lots. Whatever AMQP can do is done over AMQP, as the user, so its rules exist only once.
//!
//! [`Handle`]: crate::runtime::Handle

mod access;
mod backlog;
mod bindings;
mod call;
mod channels;
mod client;
mod connections;
mod consumers;
mod definitions;
mod exchanges;
mod failure;
mod figures;
mod health;
mod history;
mod import;
mod intake;
mod json;
mod listeners;
mod listing;
mod messages;
mod metrics;
mod node;
mod permissions;
mod policies;
mod queues;
mod ranking;
mod routes;
mod shards;
mod trace;
mod ui;
mod unread;
mod users;
mod vhosts;

pub use client::Client;
pub use failure::Failure;
pub use import::import_file;
pub use listeners::{Listeners, Service};
