//! Mailboxes: a lock-free channel to a thread, and a doorbell that is rung only if that thread sleeps.
//!
//! The channel has no bound of its own and never blocks: credit bounds what is sent.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use crossbeam_channel::{Receiver, Sender};
use rustix::event::{EventfdFlags, eventfd};

struct Doorbell {
    is_asleep: AtomicBool,
    /// An event counter. It is watched for edges and never read: it can't fill up in a lifetime.
    bell: OwnedFd,
}

impl Doorbell {
    /// The fences here and in `prepare_to_sleep` pair up: either the sender sees the flag, or the
    /// receiver sees the mail.
    fn ring_if_asleep(&self) {
        fence(Ordering::SeqCst);
        if self.is_asleep.load(Ordering::Relaxed) && self.is_asleep.swap(false, Ordering::Relaxed) {
            rustix::io::write(&self.bell, &1u64.to_ne_bytes()).expect("an event counter takes a write");
        }
    }
}

pub struct Address<T> {
    sender: Sender<T>,
    doorbell: Arc<Doorbell>,
}

impl<T> Clone for Address<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), doorbell: self.doorbell.clone() }
    }
}

impl<T> Address<T> {
    /// Mail for a thread that has ended is dropped.
    pub fn send(&self, mail: T) {
        if self.sender.send(mail).is_ok() {
            self.doorbell.ring_if_asleep();
        }
    }
}

pub struct Mailbox<T> {
    receiver: Receiver<T>,
    doorbell: Arc<Doorbell>,
}

impl<T> Mailbox<T> {
    pub fn receive(&self) -> Option<T> {
        self.receiver.try_recv().ok()
    }

    pub fn len(&self) -> usize {
        self.receiver.len()
    }

    pub fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }

    /// After this the bell rings as soon as there is mail; at once if there is some, or if the
    /// owner is `busy` and only gives way to other tasks.
    pub fn prepare_to_sleep(&self, busy: bool) {
        self.doorbell.is_asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if busy || !self.is_empty() {
            self.doorbell.ring_if_asleep();
        }
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.doorbell.bell.as_fd()
    }

    pub fn wake_up(&self) {
        self.doorbell.is_asleep.store(false, Ordering::Relaxed);
    }
}

pub fn mailbox<T>() -> io::Result<(Address<T>, Mailbox<T>)> {
    let doorbell = Arc::new(Doorbell { is_asleep: AtomicBool::new(false), bell: eventfd(0, EventfdFlags::CLOEXEC)? });
    let (sender, receiver) = crossbeam_channel::unbounded();
    Ok((Address { sender, doorbell: doorbell.clone() }, Mailbox { receiver, doorbell }))
}
