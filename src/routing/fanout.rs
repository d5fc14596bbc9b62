//! The fanout exchange: every binding matches.

use std::hash::Hash;

use super::destinations::Destinations;

pub struct Fanout<D>(Destinations<D>);

impl<D: Copy + Eq + Hash> Fanout<D> {
    pub fn new() -> Self {
        Self(Destinations::None)
    }

    pub fn insert(&mut self, destination: D) {
        self.0.insert(destination);
    }

    pub fn remove(&mut self, destination: D) {
        self.0.remove(destination);
    }

    #[inline]
    pub fn matches(&self, found: &mut Vec<D>) {
        self.0.append_to(found);
    }
}
