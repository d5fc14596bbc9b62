//! The direct exchange: a binding matches if its key is the message's.

use std::hash::Hash;

use ahash::RandomState;

use super::destinations::Destinations;
use super::split_table::SplitTable;

pub struct Direct<D> {
    by_key: SplitTable<(Box<[u8]>, Destinations<D>)>,
    hasher: RandomState,
}

impl<D: Copy + Eq + Hash> Direct<D> {
    pub fn new() -> Self {
        Self { by_key: SplitTable::new(), hasher: RandomState::new() }
    }

    pub fn insert(&mut self, key: &str, destination: D) {
        let (key, hash) = (key.as_bytes(), |key: &[u8]| self.hasher.hash_one(key));
        match self.by_key.find_mut(hash(key), |(other, _)| **other == *key) {
            Some((_, destinations)) => destinations.insert(destination),
            None => self.by_key.insert((key.into(), Destinations::One(destination)), |(key, _)| hash(key)),
        }
    }

    pub fn remove(&mut self, key: &str, destination: D) {
        let (key, hash) = (key.as_bytes(), |key: &[u8]| self.hasher.hash_one(key));
        let Some((_, destinations)) = self.by_key.find_mut(hash(key), |(other, _)| **other == *key) else { return };
        destinations.remove(destination);
        if destinations.is_empty() {
            self.by_key.remove(hash(key), |(other, _)| **other == *key, |(key, _)| hash(key));
        }
    }

    #[inline]
    pub fn matches(&self, key: &[u8], found: &mut Vec<D>) {
        if let Some((_, destinations)) = self.by_key.find(self.hasher.hash_one(key), |(other, _)| **other == *key) {
            destinations.append_to(found);
        }
    }
}
