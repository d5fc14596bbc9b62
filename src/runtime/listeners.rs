//! Listening. Every shard has its own socket on each address, and accepts from it; connections are
//! then dealt to the shards in turn, because the kernel's hash spreads a few of them badly.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use glommio::net::TcpListener;
use socket2::{Domain, Socket, Type};

use super::StartError;
use super::driver::Mail;
use super::mesh::Address;

/// The kernel cuts this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// One socket for each shard, and the address that they got.
pub(super) fn bind(address: SocketAddr, shards: usize) -> io::Result<(SocketAddr, Vec<Socket>)> {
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
    let first = open(address, false)?;
    first.set_reuse_port(shards > 1)?;
    let address = first.local_addr()?.as_socket().unwrap_or(address);
    let others = (1..shards).map(|_| open(address, true));
    Ok((address, std::iter::once(Ok(first)).chain(others).collect::<io::Result<_>>()?))
}

pub(super) fn explain(address: SocketAddr, error: &io::Error) -> StartError {
    let (cause, remedy) = match error.kind() {
        ErrorKind::AddrInUse => {
            ("the port is in use".to_owned(), "Stop the program that has it, or choose another with --listen")
        }
        ErrorKind::PermissionDenied => {
            (error.to_string(), "Choose a port above 1023 with --listen, or grant CAP_NET_BIND_SERVICE")
        }
        _ => (error.to_string(), "Give --listen an address of this machine"),
    };
    StartError::new(format!("cannot listen on {address}: {cause}"), remedy)
}

/// `dealt` counts the connections of all shards.
pub(super) async fn accept_forever(socket: Socket, shards: Arc<[Address<Mail>]>, dealt: Arc<AtomicUsize>) {
    #[allow(unsafe_code)]
    // SAFETY: the descriptor is a listening TCP socket, and `into_raw_fd` gives up its ownership.
    let listener = unsafe { TcpListener::from_raw_fd(socket.into_raw_fd()) };
    loop {
        match listener.shared_accept().await {
            Ok(stream) => shards[dealt.fetch_add(1, Ordering::Relaxed) % shards.len()].send(Mail::Accepted(stream)),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                glommio::timer::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
        // An accept that succeeds at once doesn't yield.
        futures_lite::future::yield_now().await;
    }
}
