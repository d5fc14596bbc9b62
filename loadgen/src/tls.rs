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
