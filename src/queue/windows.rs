//! How much this shard has delivered to each connection that hasn't reached the socket yet.
//! A client that stops reading closes its window, and its messages stay in their queues.
//!
//! An open window takes a message of any size. When all windows together hold too much for that,
//! they are jammed: queues whose next message is large wait in line, and small messages pass.
//!
//! While the shard has all the unacknowledged messages that it can keep track of, they are rationed:
//! no consumer gets more than a few.

use std::collections::{BTreeSet, VecDeque};

use hashbrown::{HashMap, HashSet};
use slab::Slab;

use crate::limits::{DELIVERY_WINDOW_BYTES, UNACKED_FLOOR, UNACKED_MAX, UNREAD_FLOOR_BYTES};
use crate::model::{ConnectionId, QueueId, Seat};

/// Every connection gets this much. It exceeds a lot, so credit for a closed window always comes.
const FLOOR_BYTES: usize = UNREAD_FLOOR_BYTES;

#[derive(Clone, Copy)]
pub struct WindowId(u32);

struct Window {
    connection: ConnectionId,
    in_flight_bytes: usize,
    consumers: u32,
    /// Consumers that found the window closed, in the order in which they will get another turn.
    stalled: VecDeque<(QueueId, Seat)>,
}

pub struct Windows {
    windows: Slab<Window>,
    by_connection: HashMap<ConnectionId, WindowId, ahash::RandomState>,
    /// What all windows hold beyond their floors; from where on they shrink to those, and are jammed.
    excess_bytes: usize,
    excess_limit_bytes: usize,
    jam_bytes: usize,
    /// The queues that wait for the jam to end, in order and as a set.
    line: VecDeque<QueueId>,
    in_line: HashSet<QueueId, ahash::RandomState>,
    /// The most unacknowledged messages that a consumer may have just now.
    pub(super) unacked_max: u32,
    /// The queues with a consumer that has had its ration. It may settle nothing until it gets more.
    rationed: BTreeSet<QueueId>,
}

impl Windows {
    pub fn new(excess_limit_bytes: usize, jam_bytes: usize) -> Self {
        Self {
            windows: Slab::new(),
            by_connection: HashMap::default(),
            excess_bytes: 0,
            excess_limit_bytes,
            jam_bytes,
            line: VecDeque::new(),
            in_line: HashSet::default(),
            unacked_max: UNACKED_MAX,
            rationed: BTreeSet::new(),
        }
    }

    #[inline]
    pub fn is_jammed(&self) -> bool {
        self.excess_bytes >= self.jam_bytes
    }

    /// Whether the queue's next message has to wait. If so, the queue will be served when it needn't.
    #[inline]
    pub(super) fn holds_back(&mut self, queue: QueueId, message_bytes: impl FnOnce() -> usize) -> bool {
        let waits = self.is_jammed() && message_bytes() > FLOOR_BYTES;
        if waits && self.in_line.insert(queue) {
            self.line.push_back(queue);
        }
        waits
    }

    /// The next queue that was held back, while there is no jam.
    pub fn poll_jammed(&mut self) -> Option<QueueId> {
        if self.is_jammed() { None } else { self.line.pop_front().inspect(|queue| _ = self.in_line.remove(queue)) }
    }

    pub fn set_rationing(&mut self, is_on: bool) {
        self.unacked_max = if is_on { UNACKED_FLOOR } else { UNACKED_MAX };
    }

    /// A consumer that holds so many messages can't take another.
    #[inline]
    pub(super) fn note_full(&mut self, queue: QueueId, unacked: u32) {
        if self.unacked_max == UNACKED_FLOOR && unacked >= UNACKED_FLOOR {
            self.rationed.insert(queue);
        }
    }

    /// The next queue whose consumers may have more, once the rationing is over.
    pub fn poll_rationed(&mut self) -> Option<QueueId> {
        if self.unacked_max == UNACKED_FLOOR { None } else { self.rationed.pop_first() }
    }

    pub(super) fn forget_queue(&mut self, queue: QueueId) {
        self.rationed.remove(&queue);
    }

    pub fn open(&self) -> usize {
        self.windows.len()
    }

    pub(super) fn join(&mut self, connection: ConnectionId) -> WindowId {
        let open = || {
            WindowId(self.windows.insert(Window {
                connection,
                in_flight_bytes: 0,
                consumers: 0,
                stalled: VecDeque::new(),
            }) as u32)
        };
        let id = *self.by_connection.entry(connection).or_insert_with(open);
        self.windows[id.0 as usize].consumers += 1;
        id
    }

    pub(super) fn leave(&mut self, id: WindowId) {
        self.windows[id.0 as usize].consumers -= 1;
        self.forget_if_unused(id);
    }

    #[inline]
    pub(super) fn room_bytes(&self, id: WindowId) -> usize {
        let size = if self.excess_bytes < self.excess_limit_bytes { DELIVERY_WINDOW_BYTES } else { FLOOR_BYTES };
        size.saturating_sub(self.windows[id.0 as usize].in_flight_bytes)
    }

    #[inline]
    pub(super) fn spend(&mut self, id: WindowId, bytes: usize) {
        self.set_in_flight(id, |in_flight| in_flight + bytes);
    }

    pub(super) fn stall(&mut self, id: WindowId, queue: QueueId, seat: Seat) {
        self.windows[id.0 as usize].stalled.push_back((queue, seat));
    }

    pub fn handle_credit(&mut self, connection: ConnectionId, bytes: usize) {
        let id = self.by_connection[&connection];
        self.set_in_flight(id, |in_flight| in_flight - bytes);
        self.forget_if_unused(id);
    }

    /// The next consumer that waits for this connection's window, while it has room.
    pub fn poll_stalled(&mut self, connection: ConnectionId) -> Option<(QueueId, Seat)> {
        let id = *self.by_connection.get(&connection).filter(|id| self.room_bytes(**id) > 0)?;
        self.windows[id.0 as usize].stalled.pop_front()
    }

    #[inline]
    fn set_in_flight(&mut self, id: WindowId, change: impl FnOnce(usize) -> usize) {
        let in_flight = &mut self.windows[id.0 as usize].in_flight_bytes;
        self.excess_bytes -= in_flight.saturating_sub(FLOOR_BYTES);
        *in_flight = change(*in_flight);
        self.excess_bytes += in_flight.saturating_sub(FLOOR_BYTES);
    }

    fn forget_if_unused(&mut self, id: WindowId) {
        let window = &self.windows[id.0 as usize];
        if window.consumers == 0 && window.in_flight_bytes == 0 {
            self.by_connection.remove(&window.connection);
            self.windows.remove(id.0 as usize);
        }
    }
}
