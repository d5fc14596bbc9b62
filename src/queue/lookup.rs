//! Finding a message's record on its shelf, and asking the disk for it if it isn't in memory.

use std::ops::Range;

use super::serve::Interrupted;
use super::shelf::{Place, Shelf};
use crate::limits::READ_AHEAD_EXTENTS;
use crate::model::StoreId;
use crate::store::Store;

/// A message whose record is in memory. Good until the lane next changes.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub sequence: u64,
    pub block: usize,
}

pub(super) enum Lookup {
    Nothing,
    /// Asked for from disk.
    Loading,
    At(Position),
}

impl Lookup {
    #[inline]
    pub fn position(self) -> Result<Option<Position>, Interrupted> {
        match self {
            Self::Nothing => Ok(None),
            Self::Loading => Err(Interrupted::Waiting),
            Self::At(position) => Ok(Some(position)),
        }
    }
}

/// How a shelf asks for its extents.
pub(super) struct Loader<'a> {
    pub store: &'a mut Store,
    pub queue: StoreId,
    /// Whether the cache has room for reading ahead.
    pub reads_ahead: bool,
}

impl Shelf {
    /// Finds the first record in `range`.
    #[inline]
    pub fn find(&mut self, mut range: Range<u64>, loader: &mut Loader<'_>) -> Lookup {
        while !range.is_empty() {
            match self.reach(range.start, loader) {
                Ok(found) => return found,
                Err(gap_end) => range.start = gap_end,
            }
        }
        Lookup::Nothing
    }

    /// Fails with the end of the gap that the number lies in.
    #[inline(always)]
    pub fn reach(&mut self, sequence: u64, loader: &mut Loader<'_>) -> Result<Lookup, u64> {
        match self.locate(sequence) {
            Place::Block(block) => Ok(Lookup::At(Position { sequence, block })),
            Place::Extent(at) => {
                self.start_loading(at..at + 1).for_each(|extent| loader.store.load(loader.queue, extent));
                Ok(Lookup::Loading)
            }
            Place::Gap(end) => Err(end),
        }
    }

    #[inline]
    pub fn read_ahead(&mut self, from: u64, loader: &mut Loader<'_>) {
        if loader.reads_ahead && from < self.stored_end {
            let at = self.extent_from(from);
            self.start_loading(at..at + 1 + READ_AHEAD_EXTENTS)
                .for_each(|extent| loader.store.load(loader.queue, extent));
        }
    }
}
