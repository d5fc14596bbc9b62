//! The direct exchange: a binding matches if its key is the message's.

use std::hash::Hash;

use ahash::RandomState;
use hashbrown::HashMap;

use super::destinations::Destinations;
use super::is_sparse;

pub struct Direct<D>(HashMap<Box<[u8]>, Destinations<D>, RandomState>);

impl<D: Copy + Eq + Hash> Direct<D> {
    pub fn new() -> Self {
        Self(HashMap::default())
    }

    pub fn insert(&mut self, key: &str, destination: D) {
        self.0.entry(key.as_bytes().into()).or_default().insert(destination);
    }

    pub fn remove(&mut self, key: &str, destination: D) {
        let Some(destinations) = self.0.get_mut(key.as_bytes()) else { return };
        destinations.remove(destination);
        if destinations.is_empty() {
            self.0.remove(key.as_bytes());
            if is_sparse(self.0.len(), self.0.capacity()) {
                self.0.shrink_to_fit();
            }
        }
    }

    #[inline]
    pub fn matches(&self, key: &[u8], found: &mut Vec<D>) {
        if let Some(destinations) = self.0.get(key) {
            destinations.append_to(found);
        }
    }
}
