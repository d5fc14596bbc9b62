//! A batch is what one shard sends another in one turn. Commands that continue the one before
//! them are merged into it as they are added, so a steady flow becomes a few long runs.

use std::mem;
use std::ops::Range;

use bytes::Bytes;

use super::{Answer, Command, Outcome, Publish, Receipt, ToChannel, ToQueue};
use crate::limits::{PACK_BYTES, SHARE_BYTES};
use crate::model::{ChannelId, QueueId, Seat, ShardId, Traits};

/// A draft starts with room for as many commands as the last batch had, up to so many.
const COMMANDS_AHEAD_MAX: usize = 1024;

/// Records, end to end, in one of a batch's buffers.
#[derive(Clone, Copy, Debug)]
pub struct Payload {
    buffer: u32,
    start: u32,
    end: u32,
}

impl Payload {
    #[inline]
    pub fn len(self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    #[inline]
    pub fn open(self, buffers: &[Bytes]) -> Parcel<'_> {
        let buffer = &buffers[self.buffer as usize];
        Parcel { buffer, bytes: &buffer[self.start as usize..self.end as usize] }
    }
}

/// Bytes that can be read in place, or kept without a copy.
#[derive(Clone, Copy)]
pub struct Parcel<'a> {
    buffer: &'a Bytes,
    pub bytes: &'a [u8],
}

impl<'a> Parcel<'a> {
    pub fn whole(buffer: &'a Bytes) -> Self {
        Self { buffer, bytes: buffer }
    }

    /// `bytes` must be part of this parcel.
    #[inline]
    #[must_use]
    pub fn part(self, bytes: &'a [u8]) -> Self {
        Self { bytes, ..self }
    }

    #[inline]
    pub fn share(self) -> Bytes {
        self.buffer.slice_ref(self.bytes)
    }
}

/// Queues, in a batch's list of them.
#[derive(Clone, Copy, Debug)]
pub struct Targets {
    start: u32,
    end: u32,
}

impl Targets {
    #[inline]
    pub fn open(self, targets: &[QueueId]) -> &[QueueId] {
        &targets[self.start as usize..self.end as usize]
    }
}

#[derive(Debug)]
pub struct Batch {
    pub from: ShardId,
    /// The sender's. A receiver that is behind holds the batch until it has caught up.
    pub catalog_version: u64,
    pub commands: Vec<Command>,
    pub targets: Vec<QueueId>,
    pub buffers: Vec<Bytes>,
}

/// The batch that is being filled for one shard.
#[derive(Default)]
struct Draft {
    commands: Vec<Command>,
    targets: Vec<QueueId>,
    buffers: Vec<Bytes>,
    /// The buffer that small records are copied into, and the place that is kept for it.
    pack: Vec<u8>,
    pack_place: usize,
    packed_bytes: usize,
    /// The size of the batch before, as a guess at this one's.
    last_packed_bytes: usize,
}

impl Draft {
    #[inline(always)]
    fn pack(&mut self, parts: [&[u8]; 2]) -> Payload {
        let length = parts[0].len() + parts[1].len();
        if self.pack.capacity() - self.pack.len() < length {
            self.open_pack(length);
        }
        let start = self.pack.len() as u32;
        self.pack.extend_from_slice(parts[0]);
        self.pack.extend_from_slice(parts[1]);
        Payload { buffer: self.pack_place as u32, start, end: self.pack.len() as u32 }
    }

    #[inline(never)]
    fn open_pack(&mut self, length: usize) {
        self.seal_pack();
        // A trickle gets small packs, so that whoever shares one pins little.
        let expected = 2 * self.packed_bytes.max(self.last_packed_bytes);
        self.pack = Vec::with_capacity(expected.min(PACK_BYTES).max(length));
        self.pack_place = self.buffers.len();
        self.buffers.push(Bytes::new());
    }

    fn seal_pack(&mut self) {
        if !self.pack.is_empty() {
            self.packed_bytes += self.pack.len();
            self.buffers[self.pack_place] = mem::take(&mut self.pack).into();
        }
    }

    fn attach(&mut self, bytes: Bytes) -> Payload {
        let payload = Payload { buffer: self.buffers.len() as u32, start: 0, end: bytes.len() as u32 };
        self.buffers.push(bytes);
        payload
    }
}

/// A shard's drafts, one for each shard, itself included.
pub struct Outbox {
    from: ShardId,
    drafts: Box<[Draft]>,
}

impl Outbox {
    pub fn new(from: ShardId, shards: usize) -> Self {
        Self { from, drafts: (0..shards).map(|_| Draft::default()).collect() }
    }

    #[inline(always)]
    pub fn send(&mut self, to: ShardId, command: Command) {
        self.drafts[to.index()].commands.push(command);
    }

    /// To every shard, this one too.
    pub fn broadcast(&mut self, command: impl Fn() -> Command) {
        self.drafts.iter_mut().for_each(|draft| draft.commands.push(command()));
    }

    #[inline(always)]
    pub fn to_queue(&mut self, queue: QueueId, command: ToQueue) {
        self.send(queue.shard, Command::Queue(queue, command));
    }

    #[inline(always)]
    pub fn to_channel(&mut self, channel: ChannelId, command: ToChannel) {
        self.send(channel.shard, Command::Channel(channel, command));
    }

    pub fn answer(&mut self, channel: ChannelId, answer: Answer) {
        self.to_channel(channel, ToChannel::Answer(answer));
    }

    /// Copies the two parts, end to end, into the batch for `to`.
    #[inline(always)]
    pub fn pack(&mut self, to: ShardId, parts: [&[u8]; 2]) -> Payload {
        self.drafts[to.index()].pack(parts)
    }

    #[inline]
    pub fn attach(&mut self, to: ShardId, bytes: Bytes) -> Payload {
        self.drafts[to.index()].attach(bytes)
    }

    /// Copies a small record, and shares a large one.
    #[inline]
    pub fn carry(&mut self, to: ShardId, record: &Bytes) -> Payload {
        if record.len() < SHARE_BYTES { self.pack(to, [record, &[]]) } else { self.attach(to, record.clone()) }
    }

    /// Publishes one record, already in the batch, to queues that share a shard.
    #[inline(always)]
    pub fn publish(
        &mut self,
        queues: &[QueueId],
        payload: Payload,
        body_bytes: usize,
        traits: Traits,
        receipt: Option<Receipt>,
    ) {
        let draft = &mut self.drafts[queues[0].shard.index()];
        let mut known_targets = None;
        if let Some(Command::Publish(last)) = draft.commands.last_mut()
            && last.targets.open(&draft.targets) == queues
        {
            let next_receipt =
                last.receipt.map(|first| Receipt { first_tag: first.first_tag + u64::from(last.count), ..first });
            let adjacent = (last.payload.buffer, last.payload.end) == (payload.buffer, payload.start);
            if adjacent && last.traits == traits && next_receipt == receipt {
                last.payload.end = payload.end;
                last.count += 1;
                last.body_bytes += body_bytes as u64;
                return;
            }
            known_targets = Some(last.targets);
        }
        let targets = known_targets.unwrap_or_else(|| {
            let start = draft.targets.len() as u32;
            draft.targets.extend(queues.iter().copied());
            Targets { start, end: draft.targets.len() as u32 }
        });
        draft.commands.push(Command::Publish(Publish {
            targets,
            payload,
            count: 1,
            body_bytes: body_bytes as u64,
            traits,
            receipt,
        }));
    }

    #[inline(always)]
    pub fn settle(&mut self, queue: QueueId, seat: Seat, range: Range<u64>, outcome: Outcome) {
        if let Some(Command::Queue(last_queue, ToQueue::Settle { seat: last_seat, range: last, outcome: last_outcome })) =
            self.drafts[queue.shard.index()].commands.last_mut()
            && (last.end, *last_queue, *last_seat, *last_outcome) == (range.start, queue, seat, outcome)
        {
            last.end = range.end;
        } else {
            self.to_queue(queue, ToQueue::Settle { seat, range, outcome });
        }
    }

    #[inline]
    pub fn stored(&mut self, channel: ChannelId, tags: Range<u64>, stored: bool) {
        if let Some(Command::Channel(last_channel, ToChannel::Stored { tags: last, stored: last_stored })) =
            self.drafts[channel.shard.index()].commands.last_mut()
            && (last.end, *last_channel, *last_stored) == (tags.start, channel, stored)
        {
            last.end = tags.end;
        } else {
            self.to_channel(channel, ToChannel::Stored { tags, stored });
        }
    }

    pub fn has_mail_for(&self, to: ShardId) -> bool {
        !self.drafts[to.index()].commands.is_empty()
    }

    /// Takes the batch for `to`, if there is anything in it.
    pub fn seal(&mut self, to: ShardId, catalog_version: u64) -> Option<Batch> {
        let draft = Some(&mut self.drafts[to.index()]).filter(|draft| !draft.commands.is_empty())?;
        draft.seal_pack();
        if draft.packed_bytes > 0 {
            draft.last_packed_bytes = mem::take(&mut draft.packed_bytes);
        }
        let (commands, targets, buffers) =
            (mem::take(&mut draft.commands), mem::take(&mut draft.targets), mem::take(&mut draft.buffers));
        draft.commands.reserve(commands.len().min(COMMANDS_AHEAD_MAX));
        Some(Batch { from: self.from, catalog_version, commands, targets, buffers })
    }
}
