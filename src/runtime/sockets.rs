//! A shard's sockets. One task drives them all; each has a waker that says which one glommio means.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use smallvec::SmallVec;

use crate::connection::Output;

/// How many slices one `sendmsg` takes.
const SLICES_MAX: usize = 128;

/// What has woken the task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Event {
    Readable(u32),
    Writable(u32),
    Bell,
}

/// Wakers must be `Sync`, hence the lock; only the shard's own thread takes it.
pub(super) struct Events {
    pending: Mutex<Vec<Event>>,
    task: Waker,
}

struct EventWaker(Event, Arc<Events>);

impl Wake for EventWaker {
    fn wake(self: Arc<Self>) {
        self.1.pending.lock().expect("a panic aborts").push(self.0);
        self.1.task.wake_by_ref();
    }
}

impl Events {
    pub fn new(task: Waker) -> Arc<Self> {
        Arc::new(Self { pending: Mutex::default(), task })
    }

    pub fn waker(self: &Arc<Self>, event: Event) -> Waker {
        Arc::new(EventWaker(event, self.clone())).into()
    }

    /// `empty` is left with the events.
    pub fn take(&self, empty: &mut Vec<Event>) {
        std::mem::swap(&mut *self.pending.lock().expect("a panic aborts"), empty);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    /// glommio will say when there is input.
    Waiting,
    InLine,
    /// There may be input, but the connection wants none now.
    Paused,
}

struct Socket {
    stream: TcpStream,
    readable: Waker,
    reading: Reading,
    is_full: bool,
}

pub(super) struct Sockets {
    events: Arc<Events>,
    by_slot: Vec<Option<Box<Socket>>>,
    line: VecDeque<u32>,
}

impl Sockets {
    pub fn new(events: Arc<Events>) -> Self {
        Self { events, by_slot: Vec::new(), line: VecDeque::new() }
    }

    pub fn insert(&mut self, slot: u32, stream: TcpStream) {
        self.by_slot.resize_with(self.by_slot.len().max(slot as usize + 1), || None);
        let readable = self.events.waker(Event::Readable(slot));
        self.by_slot[slot as usize] =
            Some(Box::new(Socket { stream, readable, reading: Reading::Waiting, is_full: false }));
        self.handle_readable(slot);
    }

    pub fn close(&mut self, slot: u32) {
        self.by_slot[slot as usize] = None;
    }

    pub fn handle_readable(&mut self, slot: u32) {
        self.change_reading(slot, Reading::Waiting);
    }

    pub fn resume_reading(&mut self, slot: u32) {
        self.change_reading(slot, Reading::Paused);
    }

    /// Returns whether the socket is still open.
    pub fn handle_writable(&mut self, slot: u32) -> bool {
        self.by_slot[slot as usize].as_mut().map(|socket| socket.is_full = false).is_some()
    }

    /// How many sockets are in line for reading.
    pub fn readable(&self) -> usize {
        self.line.len()
    }

    /// To be followed by `read`. `None` if the one whose turn it was has closed.
    pub fn next_readable(&mut self) -> Option<u32> {
        let slot = self.line.pop_front()?;
        self.by_slot[slot as usize].as_ref().filter(|socket| socket.reading == Reading::InLine).map(|_| slot)
    }

    /// `None` if there is nothing to read, or no room to read into; 0 bytes at the end of input.
    pub fn read(&mut self, slot: u32, buffer: &mut [u8]) -> Option<io::Result<usize>> {
        let socket = self.by_slot[slot as usize].as_mut()?;
        if buffer.is_empty() {
            socket.reading = Reading::Paused;
            return None;
        }
        let context = &mut Context::from_waker(&socket.readable);
        let Poll::Ready(result) = Pin::new(&mut socket.stream).poll_read(context, buffer) else {
            socket.reading = Reading::Waiting;
            return None;
        };
        // After a short read glommio has begun to wait, and one more call only hands it the waker.
        if matches!(result, Ok(bytes) if bytes > 0 && bytes < buffer.len())
            && Pin::new(&mut socket.stream).poll_read(context, &mut []).is_pending()
        {
            socket.reading = Reading::Waiting;
        } else {
            self.line.push_back(slot);
        }
        Some(result)
    }

    /// `None` if the socket takes nothing now; it will be reported as writable.
    pub fn write(&mut self, slot: u32, output: &Output) -> Option<io::Result<usize>> {
        let socket = self.by_slot[slot as usize].as_mut().filter(|socket| !socket.is_full)?;
        let slices: SmallVec<[IoSlice<'_>; 8]> = output.slices().take(SLICES_MAX).collect();
        // glommio's own vectored write sends only the first slice.
        #[allow(unsafe_code)]
        // SAFETY: the stream owns the descriptor, and outlives this call.
        let descriptor = unsafe { BorrowedFd::borrow_raw(socket.stream.as_raw_fd()) };
        match sendmsg(
            descriptor,
            &slices,
            &mut SendAncillaryBuffer::default(),
            SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
        ) {
            Err(rustix::io::Errno::AGAIN) => {}
            result => return Some(result.map_err(io::Error::from)),
        }
        let writable = self.events.waker(Event::Writable(slot));
        let Poll::Ready(result) =
            Pin::new(&mut socket.stream).poll_write(&mut Context::from_waker(&writable), &slices[0])
        else {
            socket.is_full = true;
            return None;
        };
        Some(result)
    }

    fn change_reading(&mut self, slot: u32, from: Reading) {
        if let Some(socket) = self.by_slot[slot as usize].as_mut().filter(|socket| socket.reading == from) {
            socket.reading = Reading::InLine;
            self.line.push_back(slot);
        }
    }
}
