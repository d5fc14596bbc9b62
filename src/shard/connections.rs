//! A shard's connections, and its driver's view of them: by slot, as sockets to read and write.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use slab::Slab;

use super::{Shard, Stop, Timer};
use crate::connection::{Connection, Context, Login, Output, Peer};
use crate::mail::Command;
use crate::model::{ConnectionId, Millis, NEVER};

struct Entry {
    connection: Connection,
    armed: Millis,
    has_news: bool,
}

#[derive(Default)]
pub(super) struct Connections {
    entries: Slab<Box<Entry>>,
    /// Those that something has happened to since the driver last looked.
    news: VecDeque<u32>,
}

impl Connections {
    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    pub fn get(&self, slot: u32) -> Option<&Connection> {
        self.entries.get(slot as usize).map(|entry| &entry.connection)
    }

    /// No slot in use is this high.
    pub fn slots(&self) -> usize {
        self.entries.capacity()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Connection)> {
        self.entries.iter().map(|(slot, entry)| (slot as u32, &entry.connection))
    }

    #[inline]
    fn touch(&mut self, slot: u32) -> &mut Entry {
        let entry = &mut self.entries[slot as usize];
        if !std::mem::replace(&mut entry.has_news, true) {
            self.news.push_back(slot);
        }
        entry
    }
}

impl Shard {
    /// Returns the new connection's slot, or `None` if its socket is to be closed at once.
    pub fn handle_accept(&mut self, peer: impl Into<Peer>) -> Option<u32> {
        let full = self.connections.entries.len() >= self.services.commons.budget.sockets();
        if full || self.services.stop != Stop::Running {
            return None;
        }
        let slot = self.connections.entries.vacant_key() as u32;
        let connection = Connection::new(ConnectionId { shard: self.id, slot }, peer.into(), self.services.now);
        self.connections.entries.insert(Box::new(Entry { connection, armed: NEVER, has_news: false }));
        self.connections.touch(slot);
        Some(slot)
    }

    /// How much to read from a connection's socket. When it is 0, the connection will have news once it isn't.
    pub fn read_allowance(&self, slot: u32) -> usize {
        self.connections.entries[slot as usize].connection.read_allowance(&self.services.commons)
    }

    pub fn peer_address(&self, slot: u32) -> SocketAddr {
        self.connections.entries[slot as usize].connection.peer_address()
    }

    pub fn handle_input(&mut self, slot: u32, input: &[u8]) {
        self.with_connection(slot, |connection, context| connection.handle_input(input, context));
    }

    /// The peer has shown a valid certificate for this name.
    pub fn handle_identity(&mut self, slot: u32, name: Arc<str>) {
        self.with_connection(slot, |connection, _| connection.handle_identity(name));
    }

    /// A password that is too slow to check here.
    pub fn poll_login(&mut self) -> Option<Login> {
        self.services.commons.logins.pop()
    }

    pub fn handle_login(&mut self, slot: u32, accepted: bool) {
        self.with_connection(slot, |connection, context| connection.handle_login(accepted, context));
    }

    pub fn handle_written(&mut self, slot: u32, bytes: usize) {
        self.with_connection(slot, |connection, context| connection.handle_written(bytes, context));
    }

    /// What the client has sent until now is still read.
    pub fn handle_write_failure(&mut self, slot: u32) {
        self.with_connection(slot, Connection::handle_write_failure);
    }

    /// The socket's input has ended or failed.
    pub fn handle_hang_up(&mut self, slot: u32) {
        self.with_connection(slot, Connection::hang_up);
    }

    /// The next connection whose output or read allowance may have changed.
    pub fn poll_connection(&mut self) -> Option<u32> {
        let slot = self.connections.news.pop_front()?;
        let entry = &mut self.connections.entries[slot as usize];
        entry.has_news = false;
        if entry.connection.is_finished() {
            self.services.timers.cancel(Timer::Connection(slot), entry.armed);
            self.connections.entries.remove(slot as usize);
        } else {
            self.services.timers.arm(Timer::Connection(slot), &mut entry.armed, entry.connection.deadline());
        }
        Some(slot)
    }

    /// What to write to a connection's socket, or `None` if the socket is to be closed.
    pub fn output(&self, slot: u32) -> Option<&Output> {
        let connection = &self.connections.entries.get(slot as usize)?.connection;
        (!connection.wants_socket_closed()).then(|| connection.output())
    }

    #[inline]
    pub(super) fn with_connection(&mut self, slot: u32, handle: impl FnOnce(&mut Connection, &mut Context<'_>)) {
        handle(&mut self.connections.touch(slot).connection, &mut self.services.for_connection());
    }

    pub(super) fn with_every_connection(&mut self, handle: impl Fn(&mut Connection, &mut Context<'_>)) {
        let slots: Vec<u32> = self.connections.iter().map(|(slot, _)| slot).collect();
        slots.into_iter().for_each(|slot| self.with_connection(slot, &handle));
    }

    pub(super) fn handle_connection_timer(&mut self, slot: u32) {
        self.connections.touch(slot).armed = NEVER;
        self.with_connection(slot, Connection::handle_timer);
    }

    /// Lets held publishers go on, as far as the disk and the queues' shards allow.
    pub(super) fn release_publishers(&mut self) {
        // A shard that can't write gives no credit, and its publishers may be on any shard.
        let is_failing = self.services.store.is_failing();
        if is_failing != std::mem::replace(&mut self.said_failing, is_failing) {
            self.services.outbox.broadcast(|| Command::DiskFailing(is_failing));
        }
        let failing = (self.failing_shards > 0).then_some("cannot write to disk");
        let alarm = self.disk_is_low.then_some("low on disk").or(failing);
        if std::mem::replace(&mut self.services.commons.alarm, alarm).is_none() && alarm.is_some() {
            self.with_every_connection(Connection::notice_alarm);
        }
        while let Some(slot) = self.services.commons.poll_released() {
            self.with_connection(slot, Connection::release);
        }
        while let Some(slot) = self.services.commons.poll_hoarder() {
            self.with_connection(slot, Connection::release_hoard);
        }
    }
}
