//! Where a lane's messages are: in blocks in memory, in extents on disk, or both.
//!
//! Blocks from `stored_end` on exist only in memory. Those before it are a cache of extents, and
//! a block never straddles two extents. A block goes as soon as its last message is settled.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::{AddAssign, Range, SubAssign};

use bytes::Bytes;

use crate::limits::{PACK_BYTES, READ_AHEAD_EXTENTS};
use crate::mail::{Outbox, Parcel, Payload};
use crate::model::{Record, Records, SeqSet, ShardId};
use crate::store::{Block, Extent, Tally};

/// From this size on, counting a reference costs a delivery less than a copy does.
const SHIP_SHARED_BYTES: usize = 2048;

/// Memory that messages take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// Not yet in a segment.
    pub unspilled_bytes: usize,
    pub cached_bytes: usize,
}

impl AddAssign for Footprint {
    fn add_assign(&mut self, other: Self) {
        self.unspilled_bytes += other.unspilled_bytes;
        self.cached_bytes += other.cached_bytes;
    }
}

impl SubAssign for Footprint {
    fn sub_assign(&mut self, other: Self) {
        self.unspilled_bytes -= other.unspilled_bytes;
        self.cached_bytes -= other.cached_bytes;
    }
}

enum Buffer {
    Growing(Vec<u8>),
    Shared(Bytes),
}

/// A block in memory.
pub(super) struct Resident {
    pub range: Range<u64>,
    buffer: Buffer,
    live: u32,
    /// The last place that was looked up, as a record's number and its offset: reading on is free.
    bookmark: (u32, u32),
}

impl Resident {
    fn new(range: Range<u64>, buffer: Buffer, live: u64) -> Self {
        Self { range, buffer, live: live as u32, bookmark: (0, 0) }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.buffer {
            Buffer::Growing(bytes) => bytes,
            Buffer::Shared(bytes) => bytes,
        }
    }

    #[inline]
    pub fn offset_of(&self, sequence: u64) -> usize {
        let wanted = (sequence - self.range.start) as u32;
        let (number, offset) = if self.bookmark.0 <= wanted { self.bookmark } else { (0, 0) };
        let passed = Records(&self.bytes()[offset as usize..]).take((wanted - number) as usize);
        offset as usize + passed.map(|record| record.as_bytes().len()).sum::<usize>()
    }

    #[inline]
    pub fn set_bookmark(&mut self, sequence: u64, offset: usize) {
        self.bookmark = ((sequence - self.range.start) as u32, offset as u32);
    }

    pub fn record(&mut self, sequence: u64) -> Record<'_> {
        let offset = self.offset_of(sequence);
        self.set_bookmark(sequence, offset);
        Record::first(&self.bytes()[offset..])
    }

    /// Counts the first of the records in `range`, and those after it for as long as `more` says so.
    /// Returns where in the block they are.
    #[inline(always)]
    pub fn span(&mut self, range: Range<u64>, mut more: impl FnMut(u64, Record<'_>) -> bool) -> (Tally, Range<usize>) {
        let (first, start) = (range.start, self.offset_of(range.start));
        let (mut tally, mut end) = (Tally::default(), start);
        for (sequence, record) in range.zip(Records(&self.bytes()[start..])) {
            if sequence > first && !more(sequence, record) {
                break;
            }
            tally += Tally::of(record);
            end += record.as_bytes().len();
        }
        self.set_bookmark(first + tally.messages, end);
        (tally, start..end)
    }

    /// Puts some of the block's bytes into the batch for a shard.
    #[inline]
    pub fn ship(&self, part: Range<usize>, to: ShardId, outbox: &mut Outbox) -> Payload {
        match &self.buffer {
            Buffer::Shared(bytes) if part.len() >= SHIP_SHARED_BYTES => outbox.attach(to, bytes.slice(part)),
            _ => outbox.pack(to, [&self.bytes()[part], &[]]),
        }
    }

    /// Nothing is added to the block after this.
    pub fn freeze(&mut self) -> Block {
        let records = match &mut self.buffer {
            Buffer::Growing(bytes) => std::mem::take(bytes).into(),
            Buffer::Shared(bytes) => bytes.clone(),
        };
        self.buffer = Buffer::Shared(records.clone());
        Block { range: self.range.clone(), records }
    }

    fn footprint(&self, stored_end: u64) -> Footprint {
        let bytes = self.bytes().len() + size_of::<Self>();
        let cached_bytes = if self.range.start < stored_end { bytes } else { 0 };
        Footprint { unspilled_bytes: bytes - cached_bytes, cached_bytes }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    OnDisk,
    Loading,
    /// All of the extent's live messages are in blocks.
    Cached,
}

pub(super) struct Shelved {
    pub extent: Extent,
    presence: Presence,
}

pub(super) enum Place {
    Block(usize),
    Extent(usize),
    /// There is no message from the one asked for up to this number: it was transient or damaged.
    Gap(u64),
}

#[derive(Default)]
pub(super) struct Shelf {
    pub blocks: VecDeque<Resident>,
    pub extents: VecDeque<Shelved>,
    pub stored_end: u64,
    pub footprint: Footprint,
    /// The last blocks that had to be searched for.
    hints: [Cell<usize>; 2],
}

impl Shelf {
    pub fn restore(extents: Vec<Extent>, stored_end: u64) -> Self {
        let extents = extents.into_iter().map(|extent| Shelved { extent, presence: Presence::OnDisk }).collect();
        Self { extents, stored_end, ..Self::default() }
    }

    /// Keeps the records by sharing or by copying, into the last block if that `may_grow`.
    #[inline]
    pub fn append(&mut self, range: Range<u64>, records: Parcel<'_>, share: bool, may_grow: bool) {
        let count = range.end - range.start;
        if let Some(last) = self.blocks.back_mut()
            && let Buffer::Growing(bytes) = &mut last.buffer
        {
            if !share && last.range.end == range.start && may_grow && bytes.len() + records.bytes.len() <= PACK_BYTES {
                bytes.extend_from_slice(records.bytes);
                last.range.end = range.end;
                last.live += count as u32;
                self.footprint.unspilled_bytes += records.bytes.len();
                return;
            }
            if bytes.len() >= PACK_BYTES / 2 {
                bytes.shrink_to_fit();
                last.freeze();
            }
        }
        let buffer = if share { Buffer::Shared(records.share()) } else { Buffer::Growing(records.bytes.to_vec()) };
        let block = Resident::new(range, buffer, count);
        self.footprint += block.footprint(self.stored_end);
        self.blocks.push_back(block);
    }

    #[inline(always)]
    pub fn locate(&self, sequence: u64) -> Place {
        let block = self.block_from(sequence);
        let next_resident = self.blocks.get(block).map_or(u64::MAX, |block| block.range.start);
        if next_resident <= sequence {
            return Place::Block(block);
        }
        let at = self.extent_from(sequence);
        match self.extents.get(at) {
            Some(Shelved { extent, .. }) if extent.first > sequence => Place::Gap(extent.first.min(next_resident)),
            Some(Shelved { extent, presence: Presence::Cached }) => Place::Gap(extent.end.min(next_resident)),
            Some(_) => Place::Extent(at),
            None => Place::Gap(next_resident),
        }
    }

    /// The first block that ends after `sequence`.
    #[inline]
    pub fn block_from(&self, sequence: u64) -> usize {
        // Deliveries mostly go on in the block of the last one, and so do acknowledgements.
        let found = self
            .hints
            .iter()
            .map(Cell::get)
            .find(|&at| self.blocks.get(at).is_some_and(|block| block.range.contains(&sequence)));
        found.unwrap_or_else(|| {
            let at = self.blocks.partition_point(|block| block.range.end <= sequence);
            self.hints[1].set(self.hints[0].replace(at));
            at
        })
    }

    /// The first extent that ends after `sequence`.
    pub fn extent_from(&self, sequence: u64) -> usize {
        self.extents.partition_point(|shelved| shelved.extent.end <= sequence)
    }

    /// Exact for the messages in memory. The others count with their extent's average.
    pub fn body_bytes_in(&mut self, mut range: Range<u64>) -> u64 {
        let mut body_bytes = 0;
        while !range.is_empty() {
            let end = match self.locate(range.start) {
                Place::Block(at) => {
                    let block = &mut self.blocks[at];
                    let (end, offset) = (range.end.min(block.range.end), block.offset_of(range.start));
                    block.set_bookmark(range.start, offset);
                    let records = Records(&block.bytes()[offset..]).take((end - range.start) as usize);
                    body_bytes += records.map(|record| record.body().len() as u64).sum::<u64>();
                    end
                }
                Place::Extent(at) => {
                    let Extent { end, tally, .. } = self.extents[at].extent;
                    body_bytes += (range.end.min(end) - range.start) * tally.body_bytes / tally.messages.max(1);
                    end
                }
                Place::Gap(end) => end,
            };
            range.start = end;
        }
        body_bytes
    }

    /// Marks those of the extents that are only on disk as being loaded, and returns them.
    pub fn start_loading(&mut self, places: Range<usize>) -> impl Iterator<Item = Extent> {
        let places = places.start..places.end.min(self.extents.len());
        self.extents.range_mut(places).filter(|shelved| shelved.presence == Presence::OnDisk).map(|shelved| {
            shelved.presence = Presence::Loading;
            shelved.extent
        })
    }

    /// `None` if the extent has been rewritten or dropped since its load began.
    pub fn loading_extent(&mut self, extent: &Extent) -> Option<&mut Extent> {
        let at = self.extent_from(extent.first);
        let shelved = self
            .extents
            .get_mut(at)
            .filter(|shelved| shelved.extent == *extent && shelved.presence == Presence::Loading)?;
        Some(&mut shelved.extent)
    }

    /// Caches an extent's blocks, each with the number of its live messages.
    pub fn finish_loading(&mut self, range: Range<u64>, blocks: impl Iterator<Item = (Block, u64)>) {
        let extent = self.extent_from(range.start);
        self.extents[extent].presence = Presence::Cached;
        let start = self.block_from(range.start);
        let stale = self.blocks.range(start..).take_while(|block| block.range.start < range.end).count();
        self.blocks.drain(start..start + stale).for_each(|block| self.footprint -= block.footprint(self.stored_end));
        for (at, (block, live)) in (start..).zip(blocks.filter(|(_, live)| *live > 0)) {
            let block = Resident::new(block.range, Buffer::Shared(block.records), live);
            self.footprint += block.footprint(self.stored_end);
            self.blocks.insert(at, block);
        }
    }

    /// Puts a newly written extent in the place of all that it covers.
    pub fn replace(&mut self, extent: Extent) {
        let start = self.extent_from(extent.first);
        let covered = self.extents.range(start..).take_while(|old| old.extent.first < extent.end).count();
        let on_disk = self.extents.drain(start..start + covered).filter(|old| old.presence != Presence::Cached).count();
        self.extents.insert(
            start,
            Shelved { extent, presence: if on_disk == 0 { Presence::Cached } else { Presence::OnDisk } },
        );
        let stored_end = self.stored_end.max(extent.end);
        for block in
            self.blocks.range(self.block_from(self.stored_end)..).take_while(|block| block.range.start < stored_end)
        {
            self.footprint -= block.footprint(self.stored_end);
            self.footprint += block.footprint(stored_end);
        }
        self.stored_end = stored_end;
    }

    /// Notes that messages, all live until now, are settled.
    #[inline]
    pub fn release(&mut self, range: Range<u64>) {
        let mut at = self.block_from(range.start);
        while let Some(block) = self.blocks.get_mut(at).filter(|block| block.range.start < range.end) {
            block.live -= (range.end.min(block.range.end) - range.start.max(block.range.start)) as u32;
            if block.live > 0 {
                at += 1;
            } else {
                self.footprint -= block.footprint(self.stored_end);
                drop(if at == 0 { self.blocks.pop_front() } else { self.blocks.remove(at) });
            }
        }
    }

    /// Counts each block's live messages afresh.
    pub fn recount(&mut self, live_in: impl Fn(Range<u64>) -> u64) {
        self.blocks.iter_mut().for_each(|block| block.live = live_in(block.range.clone()) as u32);
        self.retain_blocks(|block| block.live > 0);
    }

    /// Drops the cache, but for the extents that have `wanted` messages and those that are read after them.
    pub fn evict(&mut self, wanted: impl IntoIterator<Item = Range<u64>>) {
        let (mut kept_extents, mut kept) = (SeqSet::default(), Vec::new());
        for range in wanted {
            let end = self.extents.len().min(self.extent_from(range.end) + 1 + READ_AHEAD_EXTENTS);
            kept_extents.insert(self.extent_from(range.start) as u64..end as u64);
        }
        for (at, shelved) in (0..).zip(&mut self.extents).filter(|(_, shelved)| shelved.presence != Presence::OnDisk) {
            if kept_extents.contains(at) {
                kept.push(shelved.extent.range());
            } else if shelved.presence == Presence::Cached {
                shelved.presence = Presence::OnDisk;
            }
        }
        let stored_end = self.stored_end;
        self.retain_blocks(|block| {
            let extent = kept.get(kept.partition_point(|extent| extent.end <= block.range.start));
            block.range.start >= stored_end || extent.is_some_and(|extent| extent.contains(&block.range.start))
        });
    }

    fn retain_blocks(&mut self, keep: impl Fn(&Resident) -> bool) {
        self.blocks.retain(|block| {
            let kept = keep(block);
            if !kept {
                self.footprint -= block.footprint(self.stored_end);
            }
            kept
        });
        self.blocks.shrink_to(2 * self.blocks.len());
    }
}
