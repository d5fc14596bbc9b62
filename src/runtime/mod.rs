//! Where the shards meet the machine: pinned glommio executors, sockets, the disk, and the channels
//! between threads. The rooms that a shard runs know of none of these.

mod authenticator;
mod certificates;
mod clock;
mod descriptors;
mod driver;
mod executor;
mod folder;
mod handle;
mod host;
mod index_file;
mod listeners;
pub mod mesh;
mod parking;
mod reset;
mod server;
mod sockets;
mod tls;
mod workers;

pub use certificates::{TlsFiles, crypto_provider, read_certificates};
pub use driver::Load;
pub use folder::{Folder, Space};
pub use handle::{Facts, Handle};
pub use host::{ProcessUsage, allowed_cpus, memory_bytes};
pub use listeners::{Addresses, bind_all};
pub use reset::reset_password;
pub use server::{Broker, Config};

/// Why the broker can't start, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{cause}. {remedy}")]
pub struct StartError {
    cause: String,
    remedy: String,
}

impl StartError {
    pub fn new(cause: impl ToString, remedy: impl ToString) -> Self {
        Self { cause: cause.to_string(), remedy: remedy.to_string() }
    }
}
