//! The destinations that one entry of an index leads to.
//!
//! Several bindings can put a destination in the same entry, so each is counted, and stays until
//! its last binding goes. Most entries have one destination, which needs no allocation.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

#[derive(Default)]
pub enum Destinations<D> {
    #[default]
    None,
    One(D),
    #[expect(clippy::box_collection, reason = "halves the size of the other variants")]
    Many(Box<BTreeMap<D, u32>>),
}

impl<D: Copy + Ord> Destinations<D> {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    pub fn insert(&mut self, destination: D) {
        match self {
            Self::None => *self = Self::One(destination),
            Self::One(first) => {
                *self = Self::Many(Box::new(BTreeMap::from([(*first, 1)])));
                self.insert(destination);
            }
            Self::Many(counts) => *counts.entry(destination).or_default() += 1,
        }
    }

    pub fn remove(&mut self, destination: D) {
        match self {
            Self::One(only) if *only == destination => *self = Self::None,
            Self::None | Self::One(_) => {}
            Self::Many(counts) => {
                count_down(counts, destination);
                if let (1, Some((&only, 1))) = (counts.len(), counts.first_key_value()) {
                    *self = Self::One(only);
                }
            }
        }
    }

    #[inline]
    pub fn append_to(&self, found: &mut Vec<D>) {
        match self {
            Self::None => {}
            Self::One(only) => found.push(*only),
            Self::Many(counts) => found.extend(counts.keys()),
        }
    }
}

/// Takes one `item` out of a multiset.
pub fn count_down<T: Ord>(counts: &mut BTreeMap<T, u32>, item: T) {
    if let Entry::Occupied(mut count) = counts.entry(item) {
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
    }
}
