//! Which consumer is the single active one, and who follows it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Who may receive.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Sharing {
    #[default]
    Everyone,
    /// The first to come, and when it leaves the earliest of the highest priority.
    SingleActive,
    /// The earliest of the highest priority, once the one before it has settled all that it holds.
    SingleActiveByPriority,
}

/// The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    pub priority: Reverse<i64>,
    pub generation: u32,
    pub slot: u32,
}

/// Consumers are known by their slots.
#[derive(Default)]
pub(super) struct Succession {
    sharing: Sharing,
    /// Who is the active one, and who should be. While they differ, nobody receives.
    active: Option<u32>,
    successor: Option<u32>,
    candidates: BTreeSet<Candidate>,
}

impl Succession {
    pub fn new(sharing: Sharing) -> Self {
        Self { sharing, ..Self::default() }
    }

    #[inline]
    pub fn is_single(&self) -> bool {
        self.sharing != Sharing::Everyone
    }

    pub fn active(&self) -> Option<u32> {
        self.active
    }

    #[inline(always)]
    pub fn may_receive(&self, slot: u32) -> bool {
        !self.is_single() || (self.active, self.successor) == (Some(slot), Some(slot))
    }

    #[inline]
    pub fn awaits_hand_over(&self) -> bool {
        self.active != self.successor
    }

    pub fn hand_over(&mut self) {
        self.active = self.successor;
    }

    pub fn add(&mut self, candidate: Candidate) {
        if self.is_single() {
            self.candidates.insert(candidate);
            self.elect();
        }
    }

    pub fn remove(&mut self, candidate: &Candidate) {
        self.candidates.remove(candidate);
        self.active.take_if(|slot| *slot == candidate.slot);
        self.elect();
    }

    fn elect(&mut self) {
        let incumbent = self.active.filter(|_| self.sharing == Sharing::SingleActive);
        self.successor = incumbent.or(self.candidates.first().map(|first| first.slot));
    }
}
