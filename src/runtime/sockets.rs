//! A shard's sockets, in one edge-triggered epoll set.
//!
//! glommio arms a fresh poll for every read, and each visit to its reactor takes some ten system
//! calls. With a set, a turn learns of all its sockets in one call, and the executor has just the
//! set to watch while the shard sleeps.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;
use rustls::ServerConfig;
use smallvec::SmallVec;
use socket2::SockRef;

use super::tls::Session;
use crate::connection::Output;
use crate::limits::READ_BYTES;

/// How many slices one write takes, and how many events one look at the set.
const SLICES_MAX: usize = 128;
const EVENTS_MAX: usize = 256;
/// In place of a slot.
const BELL: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    /// The set will say when there is input.
    Waiting,
    InLine,
    /// There may be input, but the connection wants none now.
    Paused,
}

struct Socket {
    /// Or a Unix socket, to which the same calls apply.
    stream: TcpStream,
    tls: Option<Box<Session>>,
    reading: Reading,
    /// The peer has closed, which no further event will say: read on to the end.
    is_ending: bool,
    is_full: bool,
}

impl Socket {
    fn tls_has_ended(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.has_ended)
    }
}

pub(super) struct Sockets {
    set: OwnedFd,
    by_slot: Vec<Option<Socket>>,
    readable: VecDeque<u32>,
    writable: Vec<u32>,
    /// What was last read, and what that came to under TLS.
    buffer: Box<[u8]>,
    decrypted: Vec<u8>,
}

pub(super) struct Input<'a> {
    pub bytes: &'a [u8],
    /// The name in the client's certificate, when that has just been verified.
    pub identity: Option<Arc<str>>,
}

impl Sockets {
    /// A write to `bell` ends a wait.
    pub fn new(bell: BorrowedFd<'_>) -> io::Result<Self> {
        let set = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&set, bell, EventData::new_u64(BELL), EventFlags::IN | EventFlags::ET)?;
        Ok(Self {
            set,
            by_slot: Vec::new(),
            readable: VecDeque::new(),
            writable: Vec::new(),
            buffer: vec![0; READ_BYTES].into(),
            decrypted: Vec::new(),
        })
    }

    /// Is readable whenever `wait` would find something.
    pub fn set(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }

    pub fn insert(&mut self, slot: u32, descriptor: OwnedFd, tls: Option<Arc<ServerConfig>>) -> io::Result<()> {
        self.by_slot.resize_with(self.by_slot.len().max(slot as usize + 1), || None);
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        let (stream, tls) = (TcpStream::from(descriptor), tls.map(Session::new).transpose()?.map(Box::new));
        stream.set_nonblocking(true)?;
        epoll::add(&self.set, &stream, EventData::new_u64(slot.into()), interest)?;
        self.by_slot[slot as usize] =
            Some(Socket { stream, tls, reading: Reading::InLine, is_ending: false, is_full: false });
        // Clients speak first, so this one can have its answer before the executor is asked for the next.
        self.readable.push_back(slot);
        Ok(())
    }

    pub fn close(&mut self, slot: u32) {
        if let Some(Socket { stream, tls: Some(mut tls), .. }) = self.by_slot[slot as usize].take() {
            tls.say_goodbye(&stream);
        }
    }

    /// The executor's own completions interrupt the wait.
    pub fn wait(&mut self, timeout: Duration) {
        let mut room = [MaybeUninit::uninit(); EVENTS_MAX];
        let events: &[Event] = match epoll::wait(&self.set, &mut room, timeout.try_into().ok().as_ref()) {
            Ok((events, _)) => events,
            Err(Errno::INTR) => &[],
            Err(error) => panic!("cannot wait for sockets: {error}"),
        };
        for &Event { flags, data, .. } in events {
            let Some(Some(socket)) = self.by_slot.get_mut(data.u64() as usize) else { continue };
            let (slot, has_failed) = (data.u64() as u32, flags.intersects(EventFlags::HUP | EventFlags::ERR));
            socket.is_ending |= has_failed || flags.contains(EventFlags::RDHUP);
            if (socket.is_ending || flags.contains(EventFlags::IN)) && socket.reading == Reading::Waiting {
                socket.reading = Reading::InLine;
                self.readable.push_back(slot);
            }
            if (has_failed || flags.contains(EventFlags::OUT)) && std::mem::take(&mut socket.is_full) {
                self.writable.push(slot);
            }
        }
    }

    pub fn resume_reading(&mut self, slot: u32) {
        if let Some(socket) = self.by_slot[slot as usize].as_mut().filter(|socket| socket.reading == Reading::Paused) {
            socket.reading = Reading::InLine;
            self.readable.push_back(slot);
        }
    }

    /// How many sockets are in line for reading.
    pub fn readable(&self) -> usize {
        self.readable.len()
    }

    /// To be followed by `read`. `None` if the one whose turn it was has closed.
    pub fn next_readable(&mut self) -> Option<u32> {
        let slot = self.readable.pop_front()?;
        self.by_slot[slot as usize].as_ref().filter(|socket| socket.reading == Reading::InLine).map(|_| slot)
    }

    /// A socket that was full, and has room again.
    pub fn next_writable(&mut self) -> Option<u32> {
        self.writable.pop()
    }

    /// Reads up to `room` bytes. `None` if there is nothing to read, or no room; the end of input is an error.
    pub fn read(&mut self, slot: u32, room: usize) -> Option<io::Result<Input<'_>>> {
        let socket = self.by_slot[slot as usize].as_mut()?;
        if room == 0 {
            socket.reading = Reading::Paused;
            return None;
        }
        let result = if socket.tls_has_ended() { Ok(0) } else { socket.stream.read(&mut self.buffer[..room]) };
        // A short read has emptied a stream, as epoll(7) says.
        let may_have_more = result.as_ref().is_ok_and(|&bytes| bytes == room || socket.is_ending);
        let input = match (result, &mut socket.tls) {
            (Err(error), _) => Err(error),
            (Ok(0), _) => Err(ErrorKind::UnexpectedEof.into()),
            (Ok(bytes), None) => Ok(Input { bytes: &self.buffer[..bytes], identity: None }),
            (Ok(bytes), Some(tls)) => {
                self.decrypted.clear();
                tls.decrypt(&self.buffer[..bytes], &mut self.decrypted)
                    .map(|()| Input { bytes: &self.decrypted, identity: tls.poll_identity() })
            }
        };
        if may_have_more || socket.tls_has_ended() {
            self.readable.push_back(slot);
        } else {
            socket.reading = Reading::Waiting;
        }
        Some(input).filter(|input| !input.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock))
    }

    /// `None` if nothing of `output` was written. A socket that is full will be reported as writable.
    pub fn write(&mut self, slot: u32, output: &Output) -> Option<io::Result<usize>> {
        let socket = self.by_slot[slot as usize].as_mut().filter(|socket| !socket.is_full)?;
        let slices: SmallVec<[IoSlice<'_>; 8]> = output.slices().take(SLICES_MAX).collect();
        let result = match &mut socket.tls {
            Some(tls) => tls.write(&slices, &socket.stream),
            None if slices.is_empty() => return None,
            // Unlike `writev`, this skips the checks that the kernel makes for files.
            None => SockRef::from(&socket.stream).send_vectored(&slices),
        };
        socket.is_full = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let wrote_nothing = socket.is_full || slices.is_empty() || matches!(result, Ok(0));
        (!wrote_nothing).then_some(result)
    }
}
