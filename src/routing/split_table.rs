//! A hash table that grows and shrinks in parts once it is large. Rehashing a million entries at
//! once would stop a shard for a third of a second.

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::is_sparse;

/// Rehashing this many takes under a millisecond.
const WHOLE_MAX: usize = 3500;
const PARTS: usize = 512;

pub struct SplitTable<T> {
    /// One, or `PARTS`.
    parts: SmallVec<[HashTable<T>; 1]>,
    len: usize,
}

impl<T> SplitTable<T> {
    pub fn new() -> Self {
        Self { parts: SmallVec::from_buf([HashTable::new()]), len: 0 }
    }

    #[inline]
    pub fn find(&self, hash: u64, is_wanted: impl FnMut(&T) -> bool) -> Option<&T> {
        self.parts[self.part_of(hash)].find(hash, is_wanted)
    }

    pub fn find_mut(&mut self, hash: u64, is_wanted: impl FnMut(&T) -> bool) -> Option<&mut T> {
        let part = self.part_of(hash);
        self.parts[part].find_mut(hash, is_wanted)
    }

    /// For an entry that isn't there.
    pub fn insert(&mut self, entry: T, hash: impl Fn(&T) -> u64) {
        if self.len == WHOLE_MAX && self.parts.len() == 1 {
            self.divide(PARTS, &hash);
        }
        self.place(entry, &hash);
        self.len += 1;
    }

    pub fn remove(&mut self, its_hash: u64, is_wanted: impl FnMut(&T) -> bool, hash: impl Fn(&T) -> u64) {
        let part = self.part_of(its_hash);
        let part = &mut self.parts[part];
        let Ok(entry) = part.find_entry(its_hash, is_wanted) else { return };
        entry.remove();
        self.len -= 1;
        if is_sparse(part.len(), part.capacity()) {
            part.shrink_to_fit(&hash);
        }
        if self.parts.len() > 1 && is_sparse(self.len, WHOLE_MAX) {
            self.divide(1, &hash);
        }
    }

    /// By bits that a part itself doesn't use: it takes the lowest and the highest.
    #[inline]
    fn part_of(&self, hash: u64) -> usize {
        (hash >> 32) as usize & (self.parts.len() - 1)
    }

    fn place(&mut self, entry: T, hash: &impl Fn(&T) -> u64) {
        let its_hash = hash(&entry);
        let part = self.part_of(its_hash);
        self.parts[part].insert_unique(its_hash, entry, hash);
    }

    fn divide(&mut self, parts: usize, hash: &impl Fn(&T) -> u64) {
        let old = std::mem::replace(&mut self.parts, (0..parts).map(|_| HashTable::new()).collect());
        old.into_iter().flatten().for_each(|entry| self.place(entry, hash));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_found_through_splitting_and_joining() {
        let hash = |number: &usize| (*number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (mut table, numbers) = (SplitTable::new(), 0..10 * WHOLE_MAX);
        numbers.clone().for_each(|number| table.insert(number, hash));
        assert!(table.parts.iter().all(|part| part.len() < WHOLE_MAX));
        for number in numbers {
            assert_eq!(table.find(hash(&number), |entry| *entry == number), Some(&number));
            table.remove(hash(&number), |entry| *entry == number, hash);
            assert_eq!(table.find(hash(&number), |entry| *entry == number), None);
        }
        assert_eq!(table.parts.iter().map(HashTable::capacity).collect::<Vec<_>>(), [0]);
    }
}
