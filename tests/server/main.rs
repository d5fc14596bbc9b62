//! The broker as a server on a network: who may do what, TLS, limits, configuration and metrics.
//! The real binary, through real sockets, on several shards.

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../broker/support/mod.rs"]
mod support;

#[allow(dead_code)]
#[path = "../api/http.rs"]
mod http;

mod client;
mod server;

mod administrator;
mod command_line;
mod config_file;
mod deployment;
mod limits;
mod logins;
mod metrics;
mod permissions;
mod tls;
mod vhosts;
mod withdrawal;
