//! One connection's TLS session, by rustls.

use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::{ServerConfig, ServerConnection};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::limits::READ_BYTES;

pub(super) struct Session {
    connection: ServerConnection,
    /// Output that is encrypted, but counts as written only once all of it is in the socket.
    encrypted_bytes: usize,
    is_identified: bool,
    /// The peer has said that it sends no more, though its socket may stay open.
    pub has_ended: bool,
}

impl Session {
    pub fn new(config: Arc<ServerConfig>) -> io::Result<Self> {
        let mut connection = ServerConnection::new(config).map_err(io::Error::other)?;
        connection.set_buffer_limit(Some(READ_BYTES));
        Ok(Self { connection, encrypted_bytes: 0, is_identified: false, has_ended: false })
    }

    /// Appends to `plain`.
    pub fn decrypt(&mut self, mut input: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
        // Nothing is taken after the peer has said that it closes.
        while !input.is_empty() && self.connection.read_tls(&mut input)? > 0 {
            let state = self.connection.process_new_packets();
            self.has_ended = state.map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?.peer_has_closed();
            let mut reader = self.connection.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                plain.extend_from_slice(chunk);
                let length = chunk.len();
                reader.consume(length);
            }
        }
        Ok(())
    }

    /// Once, after the handshake: the common name in the client's certificate.
    pub fn poll_identity(&mut self) -> Option<Arc<str>> {
        if self.connection.is_handshaking() || std::mem::replace(&mut self.is_identified, true) {
            return None;
        }
        let certificate = Certificate::from_der(self.connection.peer_certificates()?.first()?).ok()?;
        let name = certificate.tbs_certificate().subject().common_name().ok()??;
        Some(name.value().into())
    }

    /// Like a socket's. It also sends what the session has to say of its own, so `slices` may be empty.
    pub fn write(&mut self, slices: &[IoSlice<'_>], socket: &TcpStream) -> io::Result<usize> {
        if self.encrypted_bytes == 0 && !slices.is_empty() {
            self.flush(socket)?;
            self.encrypted_bytes = self.connection.writer().write_vectored(slices)?;
        }
        self.flush(socket).map(|()| std::mem::take(&mut self.encrypted_bytes))
    }

    /// As far as the socket takes it.
    pub fn say_goodbye(&mut self, socket: &TcpStream) {
        self.connection.send_close_notify();
        _ = self.flush(socket);
    }

    fn flush(&mut self, mut socket: &TcpStream) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut socket)?;
        }
        Ok(())
    }
}
