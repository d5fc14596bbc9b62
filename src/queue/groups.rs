//! Who may have which message of a queue with groups.
//!
//! The queue looks ahead of its consumers, and each message that it sees is *parked* in its group.
//! To its lane a parked message is as ready as any other. A group with unacknowledged messages
//! belongs to the consumer that has them, and any other is free. A group exists only while it has
//! messages here.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Bound, Range};

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::capacity_after_burst;
use crate::amqp::Value;
use crate::model::{Record, Seat};

/// After so many messages in a row, an owner is asked whether another consumer has less to do.
const TENURE_MESSAGES: u32 = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Name {
    /// Two values with one hash make one group, which breaks no promise.
    Hashed(u64),
    /// A message without the header is a group of its own.
    Alone(u64),
}

impl Name {
    pub fn of(sequence: u64, record: Record<'_>, header: &str) -> Self {
        match record.properties().headers.and_then(|headers| headers.get(header)) {
            None | Some(Value::Void) => Self::Alone(sequence),
            Some(Value::String(bytes) | Value::Bytes(bytes)) => Self::Hashed(xxh3_64(bytes)),
            Some(value) => {
                let mut canonical = Vec::new();
                value.write_canonical(&mut canonical);
                Self::Hashed(xxh3_64(&canonical))
            }
        }
    }
}

/// Whose a message is. `None` is anyone's, and sorts first.
pub(super) type Owner = Option<Seat>;

#[derive(Default)]
struct Group {
    /// Ascending.
    parked: VecDeque<u64>,
    owner: Owner,
    unacked: u32,
    /// Deliveries since the group was last free.
    tenure: u32,
    /// Its owner gets no more, so that it becomes free.
    is_yielding: bool,
}

impl Group {
    fn offer(&self) -> Option<(Owner, u64)> {
        Some((self.owner, *self.parked.front().filter(|_| !self.is_yielding)?))
    }
}

#[derive(Default)]
pub(super) struct Groups {
    groups: HashMap<Name, Group, ahash::RandomState>,
    /// Messages that are parked or unacknowledged.
    members: BTreeMap<u64, Name>,
    /// Each group's first parked message, unless that was found to be waiting.
    offers: BTreeSet<(Owner, u64)>,
    pub parked: usize,
    /// All messages before this have been seen.
    pub seen_end: u64,
}

impl Groups {
    pub fn knows(&self, sequence: u64) -> bool {
        self.members.contains_key(&sequence)
    }

    /// Returns the group's owner.
    pub fn park(&mut self, sequence: u64, name: Name) -> Owner {
        self.members.insert(sequence, name);
        self.change(name, |group| {
            park_in(group, sequence);
            group.owner
        })
    }

    /// The oldest message that `owner` may have.
    pub fn first_offer(&self, owner: Owner) -> Option<u64> {
        self.offers.range((owner, 0)..=(owner, u64::MAX)).next().map(|&(_, sequence)| sequence)
    }

    /// The consumers whose groups have something for them.
    pub fn owners(&self) -> impl Iterator<Item = Seat> {
        let after = |owner: Owner| self.offers.range((Bound::Excluded((owner, u64::MAX)), Bound::Unbounded)).next()?.0;
        std::iter::successors(after(None), move |&seat| after(Some(seat)))
    }

    /// Until the message returns or leaves.
    pub fn withdraw_offer(&mut self, owner: Owner, sequence: u64) {
        self.offers.remove(&(owner, sequence));
    }

    /// `should_yield` is told how many of the group's messages the consumer has.
    pub fn handle_delivered(&mut self, sequence: u64, seat: Seat, should_yield: impl FnOnce(u32) -> bool) {
        self.change(self.members[&sequence], |group| {
            group.parked.pop_front();
            (group.owner, group.unacked, group.tenure) = (Some(seat), group.unacked + 1, group.tenure.wrapping_add(1));
            // Nothing tells one fetching channel from another.
            group.is_yielding =
                seat == Seat::NONE || (group.tenure % TENURE_MESSAGES == 0 && should_yield(group.unacked));
        });
    }

    /// The messages are ready again, or will be after a back-off.
    pub fn handle_return(&mut self, range: Range<u64>) {
        for sequence in range {
            let Some(&name) = self.members.get(&sequence) else {
                self.seen_end = self.seen_end.min(sequence);
                continue;
            };
            self.change(name, |group| group.unacked -= u32::from(park_in(group, sequence)));
        }
    }

    pub fn handle_gone(&mut self, range: Range<u64>) {
        while let Some((&sequence, &name)) = self.members.range(range.clone()).next() {
            self.members.remove(&sequence);
            self.change(name, |group| match group.parked.binary_search(&sequence) {
                Ok(place) => drop(group.parked.remove(place)),
                Err(_) => group.unacked -= 1,
            });
        }
        if let Some(capacity) = capacity_after_burst(self.groups.len(), self.groups.capacity()) {
            self.groups.shrink_to(capacity);
        }
    }

    /// Makes every group's offer anew.
    pub fn renew_offers(&mut self) {
        self.offers = self.groups.values().filter_map(Group::offer).collect();
    }

    /// Keeps all that follows from a group in step with it.
    fn change<T>(&mut self, name: Name, change: impl FnOnce(&mut Group) -> T) -> T {
        let group = self.groups.entry(name).or_default();
        let (old_offer, old_parked) = (group.offer(), group.parked.len());
        let result = change(group);
        if group.unacked == 0 {
            (group.owner, group.tenure, group.is_yielding) = (None, 0, false);
        }
        self.parked = self.parked + group.parked.len() - old_parked;
        if let Some(offer) = old_offer.filter(|&offer| Some(offer) != group.offer()) {
            self.offers.remove(&offer);
        }
        self.offers.extend(group.offer());
        if group.unacked == 0 && group.parked.is_empty() {
            self.groups.remove(&name);
        }
        result
    }
}

/// Returns whether it wasn't parked before.
fn park_in(group: &mut Group, sequence: u64) -> bool {
    group.parked.binary_search(&sequence).map_err(|place| group.parked.insert(place, sequence)).is_err()
}
