//! Listening. Every shard has its own socket on each address, and accepts from it through io_uring.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::time::{Duration, Instant};

use futures_lite::stream::{self, BoxedLocal, StreamExt};
use glommio::net::{TcpListener, TcpStream};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::StartError;
use crate::connection::{Peer, Transport};

/// The kernel cuts this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// What `accept` passes on from one connection's network. The next one need not wait for that.
const CLIENT_FAILURES: [Errno; 9] = [
    Errno::CONNABORTED,
    Errno::NETDOWN,
    Errno::PROTO,
    Errno::NOPROTOOPT,
    Errno::HOSTDOWN,
    Errno::NONET,
    Errno::HOSTUNREACH,
    Errno::OPNOTSUPP,
    Errno::NETUNREACH,
];
/// Other errors say that descriptors or memory have run out, and would come again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// The kernel tears a ring down some time after its process has ended, and until then the ring's
/// accept keeps the port. So a port that is in use may be that of a broker which is gone.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
const RELEASE_POLL: Duration = Duration::from_millis(2);

pub(super) struct Accepted {
    pub socket: OwnedFd,
    pub peer: Peer,
}

pub enum Addresses {
    /// Possibly none.
    Given(Vec<SocketAddr>),
    /// This port of 127.0.0.1, and of ::1 if the machine has IPv6. If it may be busy and is, that is only a warning.
    Loopback { port: u16, may_be_busy: bool },
}

/// `flag` is the option that chooses the addresses.
pub fn bind_all(addresses: Addresses, shards: usize, flag: &str) -> Result<Vec<(SocketAddr, Vec<Socket>)>, StartError> {
    let (list, is_loopback, may_be_busy) = match addresses {
        Addresses::Given(list) => (list, false, false),
        Addresses::Loopback { port, may_be_busy } => {
            (vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()], true, may_be_busy)
        }
    };
    let mut bound = Vec::new();
    for address in list {
        match bind(address, shards) {
            Ok(listener) => bound.push(listener),
            Err(error) if is_loopback && address.is_ipv6() && error.kind() != ErrorKind::AddrInUse => {
                tracing::debug!(%error, "this machine has no IPv6");
            }
            Err(error) if may_be_busy => {
                tracing::warn!(cause = %explain(address, flag, &error), "running without {flag}");
                // Or else `localhost` would be one broker by IPv4, and another by IPv6.
                return Ok(Vec::new());
            }
            Err(error) => return Err(explain(address, flag, &error)),
        }
    }
    Ok(bound)
}

/// One socket for each shard, and the address that they got.
fn bind(address: SocketAddr, shards: usize) -> io::Result<(SocketAddr, Vec<Socket>)> {
    let open = |address: SocketAddr, share: bool| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(share)?;
        // Accepted sockets inherit this.
        socket.set_tcp_nodelay(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.bind(&address.into())?;
        socket.listen(BACKLOG).map(|()| socket)
    };
    // The first doesn't offer to share until it listens, so a port that anyone else has is refused.
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    let first = loop {
        match open(address, false) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < deadline => {
                std::thread::sleep(RELEASE_POLL);
            }
            outcome => break outcome?,
        }
    };
    first.set_reuse_port(shards > 1)?;
    let address = first.local_addr()?.as_socket().unwrap_or(address);
    let others = (1..shards).map(|_| open(address, true));
    Ok((address, std::iter::once(Ok(first)).chain(others).collect::<io::Result<_>>()?))
}

fn explain(address: SocketAddr, flag: &str, error: &io::Error) -> StartError {
    let (cause, remedy) = match error.kind() {
        ErrorKind::AddrInUse => {
            ("the port is in use".to_owned(), format!("Stop the program that has it, or choose another with {flag}"))
        }
        ErrorKind::PermissionDenied => {
            (error.to_string(), format!("Choose a port above 1023 with {flag}, or grant CAP_NET_BIND_SERVICE"))
        }
        _ => (error.to_string(), format!("Give {flag} an address of this machine")),
    };
    StartError::new(format!("cannot listen on {address}: {cause}"), remedy)
}

/// The connections that arrive on a shard's listening sockets.
pub(super) fn incoming(sockets: Vec<(Socket, Transport)>) -> BoxedLocal<Accepted> {
    let streams = sockets.into_iter().map(|(socket, transport)| {
        #[allow(unsafe_code)]
        // SAFETY: the descriptor is a listening TCP socket, and `into_raw_fd` gives up its ownership.
        let listener = unsafe { TcpListener::from_raw_fd(socket.into_raw_fd()) };
        stream::unfold(listener, move |listener| async move { Some((accept(&listener, transport).await, listener)) })
    });
    streams.fold(stream::pending().boxed_local(), |others, stream| others.race(stream).boxed_local())
}

async fn accept(listener: &TcpListener, transport: Transport) -> Accepted {
    loop {
        match listener.accept().await.map_err(io::Error::from).and_then(|stream| detach(&stream, transport)) {
            Ok(Some(connection)) => return connection,
            Ok(None) => {}
            Err(error) if Errno::from_io_error(&error).is_some_and(|errno| CLIENT_FAILURES.contains(&errno)) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                glommio::timer::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

/// Takes a connection away from this executor. `None` if the client has left already.
fn detach(stream: &TcpStream, transport: Transport) -> io::Result<Option<Accepted>> {
    #[allow(unsafe_code)]
    // SAFETY: the stream owns the descriptor, and outlives this borrow.
    let socket = unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) }.try_clone_to_owned()?;
    let addresses = stream.peer_addr().ok().zip(stream.local_addr().ok());
    Ok(addresses.map(|(address, local_address)| Accepted {
        socket,
        peer: Peer { address, local_address, transport, identity: None },
    }))
}
