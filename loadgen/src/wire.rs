//! A socket with its buffers, blocking or not. Both the client and the relay stand on it.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::mem::{self, MaybeUninit};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use shardmq::amqp::{FRAME_HEADER_BYTES, Frame, FrameKind};

use crate::tls::Session;

/// The largest frame that is asked for or offered: RabbitMQ's default.
pub const FRAME_MAX_BYTES: usize = 128 << 10;
/// One read or write: large enough to hide the system call, small enough to stay in the L2 cache.
pub const CHUNK_BYTES: usize = 256 << 10;
/// A buffer starts at this size, and a remainder of this size is cheap to move.
const SMALL_BYTES: usize = 4 << 10;

/// The payload of the frame that `input` starts with and what follows it, if it is whole and of this kind.
#[inline(always)]
pub fn split_frame(mut input: &[u8], kind: FrameKind) -> Option<(&[u8], &[u8])> {
    if input.first() != Some(&(kind as u8)) {
        return None;
    }
    let frame = Frame::take(&mut input, FRAME_MAX_BYTES).ok()??;
    Some((frame.payload, input))
}

/// Bytes that were read and not yet parsed. It grows with the traffic, so idle connections are cheap.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    read_bytes: usize,
}

impl Inbox {
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Drops all but the last `length` unread bytes.
    pub fn keep(&mut self, length: usize) {
        self.start = self.end - length;
    }

    /// Space for `wanted` bytes after the unread ones.
    fn room(&mut self, wanted: usize) -> &mut [u8] {
        let unread = self.end - self.start;
        // Part of a large message is moved only after several times as much has been read.
        if self.start > 0 && (unread <= SMALL_BYTES || self.start >= 4 * unread) {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, unread);
        }
        if self.bytes.len() < self.end + wanted {
            self.bytes.resize(self.end + wanted, 0);
        }
        &mut self.bytes[self.end..][..wanted]
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.end += bytes.len();
    }

    pub fn fill(&mut self, mut socket: &TcpStream) -> io::Result<usize> {
        let wanted = self.read_bytes.max(SMALL_BYTES);
        let length = socket.read(self.room(wanted))?;
        self.end += length;
        if length == wanted {
            self.read_bytes = CHUNK_BYTES.min(2 * wanted);
        }
        Ok(length)
    }
}

pub struct Wire {
    pub socket: TcpStream,
    pub tls: Option<Box<Session>>,
    pub inbox: Inbox,
    /// Whole frames to send. Append only.
    pub out: Vec<u8>,
    sent_bytes: usize,
    /// If each frame gets a write of its own: what is left of the one that was begun.
    frame_left_bytes: Option<usize>,
    /// Whether the socket refused bytes at the last write.
    full: bool,
    awaits_room: bool,
}

impl Wire {
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self {
            socket,
            tls: None,
            inbox: Inbox::default(),
            out: Vec::new(),
            sent_bytes: 0,
            frame_left_bytes: None,
            full: false,
            awaits_room: false,
        })
    }

    /// Reads once. False if nothing came, at once or within a blocking socket's timeout.
    pub fn read(&mut self) -> io::Result<bool> {
        let result = match &mut self.tls {
            None => self.inbox.fill(&self.socket),
            Some(tls) => tls.read(&self.socket, &mut self.inbox),
        };
        match result {
            Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the other side closed the connection")),
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::Interrupted => self.read(),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// From now on. No frame may be half sent.
    pub fn write_frame_by_frame(&mut self) {
        self.frame_left_bytes = Some(0);
    }

    /// Writes what the socket takes of `first`, and then of `out`. Returns how much of `first` went.
    pub fn write(&mut self, first: &[u8]) -> io::Result<usize> {
        let Some(mut left_bytes) = self.frame_left_bytes else { return self.write_once(first, usize::MAX) };
        let mut unsent = first;
        loop {
            let next = if unsent.is_empty() { &self.out[self.sent_bytes..] } else { unsent };
            if left_bytes == 0 && !next.is_empty() {
                left_bytes = FRAME_HEADER_BYTES + Frame::missing_bytes(&next[..FRAME_HEADER_BYTES]);
            }
            let before = unsent.len() + self.out.len() - self.sent_bytes;
            let part = &unsent[..left_bytes.min(unsent.len())];
            unsent = &unsent[self.write_once(part, left_bytes - part.len())?..];
            let after = unsent.len() + self.out.len() - self.sent_bytes;
            left_bytes -= before - after;
            if self.full || after == 0 {
                self.frame_left_bytes = Some(left_bytes);
                return Ok(first.len() - unsent.len());
            }
        }
    }

    /// One write, of `first` and up to `out_bytes` of `out`.
    fn write_once(&mut self, first: &[u8], out_bytes: usize) -> io::Result<usize> {
        let rest = &self.out[self.sent_bytes..];
        let rest = &rest[..out_bytes.min(rest.len())];
        let both = [IoSlice::new(first), IoSlice::new(rest)];
        let result = match (&mut self.tls, first, rest) {
            (Some(tls), ..) => tls.write(&both, &self.socket),
            (None, [], []) => return Ok(0),
            (None, [], only) | (None, only, []) => self.socket.write(only),
            (None, ..) => self.socket.write_vectored(&both),
        };
        let length = match result {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => 0,
            other => other?,
        };
        self.full = length < first.len() + rest.len() || self.tls.as_ref().is_some_and(|tls| tls.has_output());
        self.sent_bytes += length.saturating_sub(first.len());
        if self.sent_bytes >= 4 * (self.out.len() - self.sent_bytes) {
            self.out.drain(..mem::take(&mut self.sent_bytes));
        }
        Ok(length.min(first.len()))
    }

    pub fn is_full(&self) -> bool {
        self.full
    }
}

/// Tells which of many wires, each known by an index, can be read or have room again.
pub struct Poller {
    epoll: OwnedFd,
    ready: Vec<(usize, bool)>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self { epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?, ready: Vec::new() })
    }

    pub fn add(&self, source: impl AsFd, index: usize) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, source, EventData::new_u64(index as u64), EventFlags::IN)?)
    }

    /// After a write: asks to hear of room in the socket for as long as it is full.
    pub fn follow(&self, wire: &mut Wire, index: usize) -> io::Result<()> {
        if wire.full != wire.awaits_room {
            wire.awaits_room = wire.full;
            let flags = if wire.full { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
            epoll::modify(&self.epoll, &wire.socket, EventData::new_u64(index as u64), flags)?;
        }
        Ok(())
    }

    /// Waits for events, which `next_ready` then hands out. False if there were none.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<bool> {
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        let mut room = [MaybeUninit::uninit(); 256];
        let events = match epoll::wait(&self.epoll, &mut room, timeout.as_ref()) {
            Err(rustix::io::Errno::INTR) => return Ok(false),
            result => result?.0,
        };
        let readiness = |event: &epoll::Event| (event.data.u64() as usize, { event.flags } != EventFlags::OUT);
        self.ready.extend(events.iter().rev().map(readiness));
        Ok(!events.is_empty())
    }

    /// An index, and whether there is something to read there.
    pub fn next_ready(&mut self) -> Option<(usize, bool)> {
        self.ready.pop()
    }
}
