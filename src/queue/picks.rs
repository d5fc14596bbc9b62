//! Copies of single records, taken or read shortly before they are wanted.
//!
//! Messages come due in any order, so loading their extents would read a thousand for each one.
//! Those on disk are asked for in batches, and as with commits, a batch is whatever has been wanted
//! while the last one was being read.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{Bytes, BytesMut};
use hashbrown::HashMap;

use super::lane::{Lane, Loader};
use super::serve::Interrupted;
use super::shelf::Place;
use super::timetable::Entry;
use super::{Context, Queue, capacity_after_burst};
use crate::limits::SHARE_BYTES;
use crate::model::{Millis, QueueSettings, Record, lane_of};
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
    /// By due time: the room that is left in the last buffer, and that buffer's size.
    packs: BTreeMap<Millis, (BytesMut, usize)>,
    unasked: Vec<u64>,
    /// Jobs under way.
    reads: usize,
    pub bytes: usize,
}

impl Picks {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// For the next batch, unless the record is in memory.
    pub fn want(&mut self, Entry { due, sequence, note }: Entry, lane: &mut Lane) {
        match lane.shelf.locate(sequence) {
            Place::Block(at) => {
                let copy = self.copy(lane.shelf.blocks[at].record(sequence).as_bytes(), due);
                self.put(sequence, Slot::Here(copy));
            }
            Place::Extent(_) => {
                self.put(sequence, Slot::Coming(note as usize));
                self.unasked.push(sequence);
            }
            Place::Gap(_) => {}
        }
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

    pub fn tidy(&mut self, now: Millis) {
        self.packs.extract_if(..=now, |_, _| true).for_each(drop);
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

    /// Copies that are due together lie together. Strewn over the heap, they took a fifth of the time.
    fn copy(&mut self, record: &[u8], due: Millis) -> Bytes {
        let (pack, size) = self.packs.entry(due).or_default();
        if pack.capacity() < record.len() {
            *size = (2 * *size).min(SHARE_BYTES).max(record.len());
            *pack = BytesMut::with_capacity(*size);
        }
        pack.extend_from_slice(record);
        pack.split().freeze()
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
