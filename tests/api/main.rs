//! The management API as its clients see it: the real binary, through real sockets.

#[path = "../broker/support/mod.rs"]
#[allow(unused, reason = "these tests need only a part of it")]
mod support;

mod access;
mod backlog;
mod definitions;
mod guards;
mod http;
mod migrate;
mod objects;
mod policies;
