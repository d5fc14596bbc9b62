//! How the limit on open files is shared out. What the broker needs for itself is set aside first,
//! so that no flood of connections can keep it from opening its own files.

use std::io;

use rustix::process::Resource;

use super::{StartError, host};
use crate::limits::{HTTP_CONNECTIONS_MAX, REFUSED_CONNECTIONS};

/// Three rings, two event counters, the epoll set twice, a connection twice while it is accepted, and the
/// files of the disk's threads.
const DESCRIPTORS_PER_SHARD: usize = 14;
const OTHER_DESCRIPTORS: usize = 16;
/// The HTTP thread's executor and listeners, and its first connections.
const HTTP_DESCRIPTORS: usize = 12 + DESCRIPTORS_PER_HTTP_CONNECTION;
/// One to the API with both ends of its AMQP connection, and one for metrics.
const DESCRIPTORS_PER_HTTP_CONNECTION: usize = 4;
const CONNECTIONS_PER_SHARD_MIN: usize = 4;
/// Room for these takes 2 MiB of the kernel's memory.
const DESCRIPTORS_AHEAD_MAX: usize = 1 << 18;

pub(super) struct Descriptors {
    limit: usize,
    pub amqp_connections: usize,
    pub http_connections: usize,
}

impl Descriptors {
    /// Raises the limit as far as it goes. Each shard listens on so many `addresses`.
    pub fn claim(shards: usize, addresses: usize) -> Result<Self, StartError> {
        let limit = host::raise_limit(Resource::Nofile) as usize;
        let reserved =
            OTHER_DESCRIPTORS + HTTP_DESCRIPTORS + shards * (DESCRIPTORS_PER_SHARD + addresses + REFUSED_CONNECTIONS);
        let needed = reserved + shards * CONNECTIONS_PER_SHARD_MIN;
        if limit < needed {
            let cause = format!("the limit on open files is {limit}, too low for {shards} shards");
            let remedy = format!(
                "Raise it to {needed} and one more for each connection (ulimit -n, LimitNOFILE=), or use fewer --shards"
            );
            return Err(StartError::new(cause, remedy));
        }
        // HTTP gets an eighth of what is to spare.
        let more_http = ((limit - needed) / 8 / DESCRIPTORS_PER_HTTP_CONNECTION).min(HTTP_CONNECTIONS_MAX - 1);
        let amqp_connections = limit - reserved - more_http * DESCRIPTORS_PER_HTTP_CONNECTION;
        Ok(Self { limit, amqp_connections, http_connections: 1 + more_http })
    }

    /// The kernel doubles its table when that is full, and once there are threads waits for an RCU grace period each
    /// time: a shard that accepts a connection would stall for 10 to 20 ms. The table never shrinks.
    pub fn grow_table(&self) {
        // A failure costs only those stalls.
        _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), self.limit.min(DESCRIPTORS_AHEAD_MAX) as i32 - 1);
    }
}
