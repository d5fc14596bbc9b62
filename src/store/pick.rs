//! Reading single messages out of an extent, for those that are wanted in another order than they lie in.
//!
//! Nothing says where in its extent a message is, but entries name themselves and are sorted. So a
//! few short reads find one, each where the numbers seen so far suggest. Picking only saves time:
//! whatever it doesn't find is left to a load of the whole extent, which also deals with damage.

use std::cmp::Ordering;
use std::io;

use bytes::Bytes;

use super::entry::scan;
use super::segment::ExtentReader;
use super::{AlignedBuffer, Disk, Extent, FileName};
use crate::limits::KIB;
use crate::model::StoreId;

/// How far a probe reads to either side of where it expects its message.
const MARGIN_BYTES: u64 = 4 * KIB as u64;
/// A probe takes about as long as reading on for this much.
const PROBE_COST_BYTES: usize = 64 * KIB;
const PROBES_MAX: usize = 4;

pub struct Pick {
    pub(super) reader: ExtentReader,
    pub(super) queue: StoreId,
    pub(super) extent: Extent,
    /// Ascending.
    pub(super) sequences: Vec<u64>,
    /// Whether it may pass the others, which are reading ahead.
    pub(super) is_urgent: bool,
}

#[derive(Debug)]
pub struct Picked {
    pub queue: StoreId,
    pub records: Vec<(u64, Option<Bytes>)>,
}

impl Pick {
    pub(super) fn run(self, disk: &dyn Disk, buffer: &mut AlignedBuffer) -> Picked {
        let mut records: Vec<_> = self.sequences.iter().map(|&sequence| (sequence, None)).collect();
        if let Err(error) = self.fill(&mut records, disk, buffer) {
            tracing::debug!(%error, "cannot pick messages; their extent will be loaded");
        }
        Picked { queue: self.queue, records }
    }

    fn fill(
        &self,
        records: &mut [(u64, Option<Bytes>)],
        disk: &dyn Disk,
        buffer: &mut AlignedBuffer,
    ) -> io::Result<()> {
        if records.len() * PROBE_COST_BYTES < self.extent.bytes as usize {
            for (sequence, record) in &mut *records {
                *record = self.search(*sequence, disk, buffer)?;
            }
        }
        let mut missing = records.iter_mut().filter(|(_, record)| record.is_none()).peekable();
        if missing.peek().is_some() {
            self.reader.visit(disk, (self.queue, &self.extent), buffer, |entry| {
                while let Some((sequence, record)) = missing.next_if(|(sequence, _)| *sequence <= entry.sequence) {
                    *record = (*sequence == entry.sequence).then(|| Bytes::copy_from_slice(entry.payload));
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn search(&self, wanted: u64, disk: &dyn Disk, buffer: &mut AlignedBuffer) -> io::Result<Option<Bytes>> {
        let Extent { segment, offset, bytes, first, end, tally } = self.extent;
        let usual_bytes = u64::from(bytes) / tally.messages.max(1);
        let (mut sequences, mut place) = (first..end, offset..offset + u64::from(bytes));
        for probe in 0..PROBES_MAX {
            let passed = u128::from(place.end - place.start) * u128::from(wanted - sequences.start);
            let guess = place.start + (passed / u128::from(sequences.end - sequences.start)) as u64;
            let margin = (MARGIN_BYTES + usual_bytes) << probe;
            let start = guess.saturating_sub(margin).max(place.start);
            let length = (guess + usual_bytes + margin).min(place.end) - start;
            let window = disk.read(FileName::Segment(segment), start, length as usize, buffer)?;
            for (at, entry) in scan(window, self.reader.secret.marker(segment)) {
                if entry.queue != self.queue || !sequences.contains(&entry.sequence) {
                    continue;
                }
                match entry.sequence.cmp(&wanted) {
                    Ordering::Less => (sequences.start, place.start) = (entry.sequence + 1, start + at.end as u64),
                    Ordering::Greater => {
                        (sequences.end, place.end) = (entry.sequence, start + at.start as u64);
                        break;
                    }
                    Ordering::Equal => {
                        return Ok(self.reader.accepts(segment, entry).then(|| Bytes::copy_from_slice(entry.payload)));
                    }
                }
            }
        }
        Ok(None)
    }
}
