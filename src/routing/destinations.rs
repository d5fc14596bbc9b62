//! The destinations that one entry of an index leads to.
//!
//! Several bindings can put a destination in the same entry, so each is counted, and stays until
//! its last binding goes. Most entries have one destination, which needs no allocation.

use std::hash::Hash;

use ahash::RandomState;
use hashbrown::HashMap;

use super::is_sparse;

#[derive(Default)]
pub enum Destinations<D> {
    #[default]
    None,
    One(D),
    Many(Box<Many<D>>),
}

impl<D: Copy + Eq + Hash> Destinations<D> {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    pub fn insert(&mut self, destination: D) {
        match self {
            Self::None => *self = Self::One(destination),
            Self::One(first) => {
                let mut many = Box::new(Many { list: Vec::new(), places: HashMap::default() });
                many.insert(*first);
                many.insert(destination);
                *self = Self::Many(many);
            }
            Self::Many(many) => many.insert(destination),
        }
    }

    pub fn remove(&mut self, destination: D) {
        match self {
            Self::One(only) if *only == destination => *self = Self::None,
            Self::None | Self::One(_) => {}
            Self::Many(many) => {
                many.remove(destination);
                if let [only] = many.list[..]
                    && many.places[&only].bindings == 1
                {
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
            Self::Many(many) => found.extend_from_slice(&many.list),
        }
    }
}

/// A list without gaps, so that a match is one copy, and an index, so that a change is O(1).
pub struct Many<D> {
    list: Vec<D>,
    places: HashMap<D, Place, RandomState>,
}

struct Place {
    index: u32,
    bindings: u32,
}

impl<D: Copy + Eq + Hash> Many<D> {
    fn insert(&mut self, destination: D) {
        let place = self.places.entry(destination).or_insert_with(|| {
            self.list.push(destination);
            Place { index: self.list.len() as u32 - 1, bindings: 0 }
        });
        place.bindings += 1;
    }

    fn remove(&mut self, destination: D) {
        let Some(place) = self.places.get_mut(&destination) else { return };
        place.bindings -= 1;
        if place.bindings > 0 {
            return;
        }
        let index = place.index;
        self.places.remove(&destination);
        self.list.swap_remove(index as usize);
        if let Some(moved) = self.list.get(index as usize).and_then(|moved| self.places.get_mut(moved)) {
            moved.index = index;
        }
        if is_sparse(self.list.len(), self.list.capacity()) {
            self.list.shrink_to_fit();
            self.places.shrink_to_fit();
        }
    }
}
