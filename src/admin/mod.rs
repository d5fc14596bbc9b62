//! What operators reach over HTTP: RabbitMQ's management API, and metrics for Prometheus.
//!
//! All of it runs on one ordinary thread, and reaches the shards through a [`Handle`] alone.
//!
//! [`Handle`]: crate::runtime::Handle

mod listeners;
mod metrics;

pub use listeners::{Addresses, Listeners, Service};
