//! What the runtime knows of a client before it has sent any AMQP.

use std::net::SocketAddr;
use std::sync::Arc;

/// The other end of a socket.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    pub transport: Transport,
    /// Who the peer has proved to be before any AMQP, and may log in as with EXTERNAL.
    pub identity: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Tls,
    /// The broker's own HTTP API, acting for a user. Such a connection is neither listed nor counted.
    Internal,
}

impl From<SocketAddr> for Peer {
    fn from(address: SocketAddr) -> Self {
        Self { address, local_address: address, transport: Transport::Tcp, identity: None }
    }
}

impl Peer {
    /// The connection's name in the HTTP API.
    pub fn name(&self) -> String {
        format!("{} -> {}", self.address, self.local_address)
    }
}
