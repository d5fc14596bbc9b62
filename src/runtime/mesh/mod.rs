//! Mailboxes: a lock-free channel to a thread, and a doorbell that is rung only if that thread sleeps.
//!
//! The channel has no bound of its own and never blocks: credit bounds what is sent.

mod doorbell;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use crossbeam_channel::{Receiver, Sender};
use rustix::event::{EventfdFlags, eventfd};

use self::doorbell::Doorbell;

struct Door {
    doorbell: Doorbell,
    /// An event counter. It is watched for edges and never read: it can't fill up in a lifetime.
    bell: OwnedFd,
}

impl Door {
    fn ring(&self) {
        rustix::io::write(&self.bell, &1u64.to_ne_bytes()).expect("an event counter takes a write");
    }
}

pub struct Address<T> {
    sender: Sender<T>,
    door: Arc<Door>,
}

impl<T> Clone for Address<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), door: self.door.clone() }
    }
}

impl<T> Address<T> {
    /// Mail for a thread that has ended is dropped.
    pub fn send(&self, mail: T) {
        if self.sender.send(mail).is_ok() && self.door.doorbell.must_ring() {
            self.door.ring();
        }
    }
}

pub struct Mailbox<T> {
    receiver: Receiver<T>,
    door: Arc<Door>,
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
        if self.door.doorbell.fall_asleep(|| busy || !self.is_empty()) {
            self.door.ring();
        }
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.door.bell.as_fd()
    }

    pub fn wake_up(&self) {
        self.door.doorbell.wake_up();
    }
}

pub fn mailbox<T>() -> io::Result<(Address<T>, Mailbox<T>)> {
    let door = Arc::new(Door { doorbell: Doorbell::default(), bell: eventfd(0, EventfdFlags::CLOEXEC)? });
    let (sender, receiver) = crossbeam_channel::unbounded();
    Ok((Address { sender, door: door.clone() }, Mailbox { receiver, door }))
}
