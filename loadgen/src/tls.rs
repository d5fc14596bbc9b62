//! The client's side of TLS. rustls works on buffers here, because it would read a socket 4 KiB at a time.

use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::wire::{CHUNK_BYTES, Inbox};

/// Trusts the authorities in a PEM file, and no others.
pub fn trusting(authorities: &Path) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(authorities)? {
        roots.add(certificate?)?;
    }
    ensure!(!roots.is_empty(), "it holds no certificate");
    #[expect(deprecated, reason = "it is the provider that the broker is built with")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let mut config = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    // Every broker does the same work for a connection, whether or not it can resume sessions.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

pub struct Session {
    connection: ClientConnection,
    encrypted: Inbox,
}

impl Session {
    /// Shakes hands on a blocking socket.
    pub fn open(config: Arc<ClientConfig>, name: ServerName<'static>, mut socket: &TcpStream) -> Result<Self> {
        let mut connection = ClientConnection::new(config, name)?;
        connection.set_buffer_limit(Some(CHUNK_BYTES));
        while connection.is_handshaking() {
            connection.complete_io(&mut socket)?;
        }
        Ok(Self { connection, encrypted: Inbox::default() })
    }

    /// Reads the socket once, and returns how much that gave. Nothing is held back, since a poll wouldn't tell of it.
    pub fn read(&mut self, socket: &TcpStream, plain: &mut Inbox) -> io::Result<usize> {
        let length = self.encrypted.fill(socket)?;
        let mut input = self.encrypted.unread();
        while !input.is_empty() && self.connection.read_tls(&mut input)? > 0 {
            self.connection.process_new_packets().map_err(io::Error::other)?;
            let mut reader = self.connection.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                let length = chunk.len();
                plain.append(chunk);
                reader.consume(length);
            }
        }
        self.encrypted.keep(0);
        Ok(length)
    }

    /// Returns how much was taken, which is nothing while earlier output waits for the socket.
    pub fn write(&mut self, slices: &[IoSlice<'_>], socket: &TcpStream) -> io::Result<usize> {
        self.flush(socket)?;
        let length = self.connection.writer().write_vectored(slices)?;
        match self.flush(socket) {
            Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Err(error),
            _ => Ok(length),
        }
    }

    pub fn has_output(&self) -> bool {
        self.connection.wants_write()
    }

    fn flush(&mut self, mut socket: &TcpStream) -> io::Result<()> {
        while self.has_output() {
            self.connection.write_tls(&mut socket)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;
    use std::thread;

    use rustls::{ServerConfig, ServerConnection, StreamOwned};

    use super::*;
    use crate::wire::{Poller, Wire};

    #[test]
    fn more_than_the_socket_holds_goes_there_and_back() {
        const BYTES: usize = 12 << 20;
        let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed(["host".into()]).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, cert.pem()).unwrap();
        let trust = trusting(file.path()).unwrap();
        let config = ServerConfig::builder_with_provider(trust.crypto_provider().clone());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![cert.into()], signing_key.serialize_der().try_into().unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut wire = Wire::new(TcpStream::connect(listener.local_addr().unwrap()).unwrap()).unwrap();
        let echo = thread::spawn(move || {
            let connection = ServerConnection::new(config.unwrap().into()).unwrap();
            let (mut stream, mut all) = (StreamOwned::new(connection, listener.accept()?.0), vec![0; BYTES]);
            stream.read_exact(&mut all)?;
            stream.write_all(&all).and_then(|()| stream.flush()).map(|()| stream)
        });

        wire.tls = Some(Session::open(trust, "host".try_into().unwrap(), &wire.socket).unwrap().into());
        wire.socket.set_nonblocking(true).unwrap();
        let mut poller = Poller::new().unwrap();
        poller.add(&wire.socket, 0).unwrap();
        let mut sent = vec![0; BYTES];
        fastrand::Rng::with_seed(1).fill(&mut sent);
        wire.out.clone_from(&sent);
        while wire.inbox.unread().len() < BYTES {
            wire.write(&[]).unwrap();
            poller.follow(&mut wire, 0).unwrap();
            assert!(poller.wait(Some(std::time::Duration::from_secs(20))).unwrap(), "the wire is stuck");
            wire.read().unwrap();
        }
        assert!(wire.inbox.unread() == sent);
        echo.join().unwrap().unwrap();
    }
}
