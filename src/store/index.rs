//! What the index holds: definitions, each queue's state as of a checkpoint, each segment's table
//! of extents, and where each shard's log goes on.
//!
//! Values are encoded by postcard, which knows fields and variants by position. Changing the
//! order of either, here or in the types that these contain, changes the format.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Disk, Extent, FileId, IndexChange, header};
use crate::model::{DeathReason, Millis, SeqSet, StoreId, first_of_lane};

/// What became of a range of messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mark {
    /// Acknowledged, dropped or purged.
    Settled,
    /// Delivered so many times in all. Only queues that count deliveries say so.
    Delivered(u32),
    /// On the way to the dead-letter exchange.
    Dead(DeathReason),
    /// Not ready until a timetable says so.
    Waiting,
    /// An entry of a timetable for each.
    Due { purpose: Purpose, due: Millis, note: u32 },
    /// So many pages of a timetable, from `record` on, have entries for some of them: none before `due`,
    /// and the last about `spread_ms` later.
    Paged { purpose: Purpose, due: Millis, spread_ms: u32, record: u64, pages: u8 },
    /// Not every number here has a stored message.
    Gaps,
}

/// What happens to a message when its time comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// It is ready again.
    Retry,
    /// It expires, or its delay is over.
    Leave,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneState {
    /// Messages from here on are all live.
    pub cursor: u64,
    /// Live messages below this are in segments; the log has the others.
    pub next: u64,
    /// Messages below this may have been delivered before a crash.
    pub doubtful_below: u64,
    /// The live messages below the cursor.
    pub unsettled: SeqSet,
}

impl LaneState {
    fn empty(lane: usize) -> Self {
        let first = first_of_lane(lane);
        Self { cursor: first, next: first, doubtful_below: first, unsettled: SeqSet::default() }
    }

    pub(super) fn is_live(&self, sequence: u64) -> bool {
        sequence >= self.cursor || self.unsettled.contains(sequence)
    }

    pub(super) fn any_live(&self, range: Range<u64>) -> bool {
        range.end > self.cursor || self.unsettled.first_run_in(range).is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueState {
    /// By lane number.
    pub lanes: Vec<LaneState>,
    /// Marks on live messages, oldest first.
    pub marks: Vec<(Range<u64>, Mark)>,
    /// Whether any message had a time to live of its own.
    pub expires: bool,
}

impl QueueState {
    /// Adds empty lanes up to this one, if need be.
    pub(super) fn lane_mut(&mut self, number: usize) -> &mut LaneState {
        while self.lanes.len() <= number {
            self.lanes.push(LaneState::empty(self.lanes.len()));
        }
        &mut self.lanes[number]
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Folder {
    pub secret: u64,
    pub run: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct LogState {
    /// The older of the two uses of the shard's log files that may hold something.
    pub first: FileId,
    /// The shard stopped in order, and its log holds nothing.
    pub closed: bool,
}

/// A segment's extents that belong to stored queues, counting only what outlives a restart.
pub(super) type SegmentTable = Vec<(StoreId, Extent)>;

#[derive(Serialize, Deserialize)]
pub(super) enum Key {
    Folder,
    Log(u8),
    Queue(StoreId),
    Segment(FileId),
    Definition(Vec<u8>),
}

impl Key {
    pub fn put(self, value: &impl Serialize) -> IndexChange {
        let key = encode(&self);
        let mut value = encode(value);
        let checksum = checksum(&key, &value);
        value.extend_from_slice(&checksum);
        (key, Some(value))
    }

    pub fn remove(self) -> IndexChange {
        (encode(&self), None)
    }
}

/// The index, as read at start.
#[derive(Default)]
pub struct Index {
    /// The catalog's own records.
    pub definitions: Vec<Vec<u8>>,
    pub(super) folder: Option<Folder>,
    pub(super) logs: BTreeMap<u8, LogState>,
    pub(super) queues: BTreeMap<StoreId, QueueState>,
    pub(super) segments: BTreeMap<FileId, SegmentTable>,
}

impl Index {
    /// Fails if a record is damaged: without it, live messages could be taken for dead ones.
    pub fn read(disk: &dyn Disk) -> io::Result<Self> {
        // First, because opening the index may write to it.
        header::refuse_newer_files(disk)?;
        let mut index = Self::default();
        for (key, value) in disk.read_index()? {
            index.add(&key, &value).ok_or_else(|| {
                io::Error::new(
                    io::ErrorKind::InvalidData,
                    "a record of the index is damaged; restore the folder from a backup",
                )
            })?;
        }
        Ok(index)
    }

    /// Puts one of the catalog's own records.
    pub fn define(key: Vec<u8>, value: Vec<u8>) -> IndexChange {
        Key::Definition(key).put(&value)
    }

    /// A record's value without its checksum, if that is right.
    pub fn verified<'v>(key: &[u8], value: &'v [u8]) -> Option<&'v [u8]> {
        value.split_last_chunk().filter(|(value, sum)| **sum == checksum(key, value)).map(|(value, _)| value)
    }

    fn add(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        let value = Self::verified(key, value)?;
        match decode(key)? {
            Key::Folder => self.folder = Some(decode(value).filter(Folder::is_sound)?),
            Key::Log(shard) => {
                let is_sound = |log: &LogState| log.first.shard == shard && log.first.is_sound();
                self.logs.insert(shard, decode(value).filter(is_sound)?);
            }
            Key::Queue(queue) => {
                self.queues.insert(queue, decode(value).filter(QueueState::is_sound)?);
            }
            Key::Segment(segment) => {
                let is_sound = |table: &SegmentTable| {
                    table.iter().all(|(_, extent)| extent.segment == segment && extent.is_sound())
                };
                self.segments.insert(segment, decode(value).filter(is_sound)?);
            }
            Key::Definition(_) => self.definitions.push(decode(value)?),
        }
        Some(())
    }
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().to_le_bytes()
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always encodes")
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}
