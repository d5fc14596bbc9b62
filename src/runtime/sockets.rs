//! A shard's sockets, in one edge-triggered epoll set.
//!
//! glommio arms a fresh poll for every read, and each visit to its reactor takes some ten system
//! calls. With a set, a turn learns of all its sockets in one call, and the executor has just the
//! set to watch while the shard sleeps.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, sendmsg};
use smallvec::SmallVec;

use crate::connection::Output;

/// How many slices one `sendmsg` takes, and how many events one look at the set.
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
    descriptor: OwnedFd,
    reading: Reading,
    /// The peer has closed, which no further event will say: read on to the end.
    is_ending: bool,
    is_full: bool,
}

pub(super) struct Sockets {
    set: OwnedFd,
    by_slot: Vec<Option<Socket>>,
    readable: VecDeque<u32>,
    writable: Vec<u32>,
}

impl Sockets {
    /// A write to `bell` ends a wait.
    pub fn new(bell: BorrowedFd<'_>) -> io::Result<Self> {
        let set = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&set, bell, EventData::new_u64(BELL), EventFlags::IN | EventFlags::ET)?;
        Ok(Self { set, by_slot: Vec::new(), readable: VecDeque::new(), writable: Vec::new() })
    }

    /// Is readable whenever `wait` would find something.
    pub fn set(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }

    pub fn insert(&mut self, slot: u32, descriptor: OwnedFd) -> io::Result<()> {
        self.by_slot.resize_with(self.by_slot.len().max(slot as usize + 1), || None);
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        epoll::add(&self.set, &descriptor, EventData::new_u64(slot.into()), interest)?;
        self.by_slot[slot as usize] =
            Some(Socket { descriptor, reading: Reading::Waiting, is_ending: false, is_full: false });
        Ok(())
    }

    pub fn close(&mut self, slot: u32) {
        self.by_slot[slot as usize] = None;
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

    /// `None` if there is nothing to read, or no room to read into; 0 bytes at the end of input.
    pub fn read(&mut self, slot: u32, buffer: &mut [u8]) -> Option<io::Result<usize>> {
        let (socket, room) = (self.by_slot[slot as usize].as_mut()?, buffer.len());
        if room == 0 {
            socket.reading = Reading::Paused;
            return None;
        }
        let result = recv(&socket.descriptor, buffer, RecvFlags::DONTWAIT).map(|(bytes, _)| bytes);
        // A short read has emptied a stream, as epoll(7) says.
        if result == Ok(room) || (socket.is_ending && result.is_ok()) {
            self.readable.push_back(slot);
        } else {
            socket.reading = Reading::Waiting;
        }
        (result != Err(Errno::AGAIN)).then(|| result.map_err(io::Error::from))
    }

    /// `None` if the socket takes nothing now; it will be reported as writable.
    pub fn write(&mut self, slot: u32, output: &Output) -> Option<io::Result<usize>> {
        let socket = self.by_slot[slot as usize].as_mut().filter(|socket| !socket.is_full)?;
        let slices: SmallVec<[IoSlice<'_>; 8]> = output.slices().take(SLICES_MAX).collect();
        let result = sendmsg(
            &socket.descriptor,
            &slices,
            &mut SendAncillaryBuffer::default(),
            SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
        );
        socket.is_full = result == Err(Errno::AGAIN);
        (!socket.is_full).then(|| result.map_err(io::Error::from))
    }
}
