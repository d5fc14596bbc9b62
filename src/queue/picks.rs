//! Single records, read from disk shortly before they are wanted.
//!
//! Messages come due in any order, so loading their extents would read a thousand for each one.
//! They are asked for in batches, and as with commits, a batch is whatever has been wanted
//! while the last one was being read.

use std::ops::Range;

use bytes::Bytes;
use hashbrown::HashMap;

use super::lane::Lane;
use super::lookup::Loader;
use super::serve::Interrupted;
use super::shelf::Place;
use super::{Context, Queue, capacity_after_burst};
use crate::model::{QueueSettings, Record, lane_of};
use crate::store::Picked;

/// What a copy takes beyond its bytes.
const SLOT_BYTES: usize = 96;

enum Slot {
    /// With the size that is expected.
    Coming(usize),
    Here(Bytes),
    /// It has to be found in its lane.
    Missing,
}

impl Slot {
    fn bytes(&self) -> usize {
        SLOT_BYTES
            + match self {
                Self::Coming(bytes) => *bytes,
                Self::Here(record) => record.len(),
                Self::Missing => 0,
            }
    }
}

#[derive(Default)]
pub(super) struct Picks {
    slots: HashMap<u64, Slot, ahash::RandomState>,
    unasked: Vec<u64>,
    /// Jobs under way.
    reads: usize,
    pub bytes: usize,
}

impl Picks {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// For the next batch.
    pub fn want(&mut self, sequence: u64, bytes: usize) {
        self.put(sequence, Slot::Coming(bytes));
        self.unasked.push(sequence);
    }

    /// Starts the next batch if the last one is in.
    pub fn ask(&mut self, lanes: &[Lane], loader: &mut Loader<'_>) {
        if self.reads == 0 && !self.unasked.is_empty() {
            let sequences = std::mem::take(&mut self.unasked);
            self.read(sequences, false, lanes, loader);
        }
    }

    /// Reads those of the records that are on disk, without waiting for a batch.
    pub fn hurry(&mut self, mut sequences: Vec<u64>, lanes: &[Lane], loader: &mut Loader<'_>) {
        sequences.retain(|&sequence| !self.has(sequence));
        sequences.iter().for_each(|&sequence| self.put(sequence, Slot::Coming(0)));
        self.read(sequences, true, lanes, loader);
    }

    pub fn handle_picked(&mut self, picked: Picked) {
        self.reads -= 1;
        for (sequence, record) in picked.records {
            if self.has(sequence) {
                self.put(sequence, record.map_or(Slot::Missing, Slot::Here));
            }
        }
    }

    pub fn forget(&mut self, sequence: u64) {
        self.bytes -= self.slots.remove(&sequence).map_or(0, |slot| slot.bytes());
    }

    pub fn forget_all(&mut self, range: Range<u64>) {
        if !self.slots.is_empty() {
            range.for_each(|sequence| self.forget(sequence));
        }
    }

    pub fn shrink(&mut self) {
        if let Some(capacity) = capacity_after_burst(self.slots.len(), self.slots.capacity()) {
            self.slots.shrink_to(capacity);
        }
    }

    fn read(&mut self, mut sequences: Vec<u64>, is_urgent: bool, lanes: &[Lane], loader: &mut Loader<'_>) {
        sequences.sort_unstable();
        let mut rest = &sequences[..];
        while let Some(&first) = rest.first() {
            let shelf = &lanes[lane_of(first)].shelf;
            let count = if let Place::Extent(at) = shelf.locate(first) {
                let extent = shelf.extents[at].extent;
                let count = rest.partition_point(|&sequence| sequence < extent.end);
                loader.store.pick(loader.queue, extent, rest[..count].to_vec(), is_urgent);
                self.reads += 1;
                count
            } else {
                self.forget(first);
                1
            };
            rest = &rest[count..];
        }
    }

    fn has(&self, sequence: u64) -> bool {
        self.slots.contains_key(&sequence)
    }

    fn put(&mut self, sequence: u64, slot: Slot) {
        self.bytes += slot.bytes();
        self.bytes -= self.slots.insert(sequence, slot).map_or(0, |old| old.bytes());
    }
}

impl Queue {
    /// Shows a held message to `read`, and forgets its copy. `None` if the message was lost.
    pub(super) fn read_once<T>(
        &mut self,
        sequence: u64,
        context: &mut Context<'_>,
        read: impl FnOnce(Record<'_>, &QueueSettings) -> T,
    ) -> Result<Option<T>, Interrupted> {
        let result = match self.schedule.as_ref().and_then(|schedule| schedule.picks.slots.get(&sequence)) {
            Some(Slot::Coming(_)) => return Err(Interrupted::Waiting),
            Some(Slot::Here(record)) => Some(read(Record::first(record), &self.settings)),
            Some(Slot::Missing) | None => {
                let found = self.open(sequence, context)?;
                found.map(|position| read(self.lanes[lane_of(sequence)].record(position), &self.settings))
            }
        };
        self.schedule.iter_mut().for_each(|schedule| schedule.picks.forget(sequence));
        Ok(result)
    }
}
