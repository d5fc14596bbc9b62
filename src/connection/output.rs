//! What waits to be written to a client: encoded frames, with large bodies spliced in by reference.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

use crate::amqp::{ContentHeader, Encode, FRAME_END, FRAME_OVERHEAD_BYTES, Frame, FrameKind};
use crate::limits::{KIB, MIB, UNREAD_REPLY_BYTES};
use crate::mail::Parcel;
use crate::model::Record;

/// From this size on, one more slice costs the kernel less than a copy costs us.
const SPLICE_BYTES: usize = 8 * KIB;
/// The most that a shard keeps in spare buffers: a few delivery windows.
const SPARE_BYTES: usize = 4 * MIB;

/// A connection has a buffer only while it has output. In between they wait here, warm in the cache.
#[derive(Default)]
pub(super) struct SpareBuffers {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

#[derive(Default)]
pub struct Output {
    frames: Vec<u8>,
    written: usize,
    /// Each goes before the byte of `frames` at its offset.
    splices: VecDeque<(usize, Bytes)>,
    /// Since the output was last empty: what has been spliced in, and what has been added other than deliveries.
    spliced_bytes: usize,
    reply_bytes: usize,
    muted: bool,
}

impl Output {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// What to write next, in order.
    pub fn slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let mut at = self.written;
        let tail = self.splices.back().map_or(at, |(offset, _)| *offset);
        let spliced = self
            .splices
            .iter()
            .flat_map(move |(offset, body)| [&self.frames[std::mem::replace(&mut at, *offset)..*offset], body]);
        spliced.chain([&self.frames[tail..]]).filter(|slice| !slice.is_empty()).map(IoSlice::new)
    }

    /// Returns whether all has been written.
    pub(super) fn consume(&mut self, mut bytes: usize, spare: &mut SpareBuffers) -> bool {
        while bytes > 0 {
            match self.splices.front_mut() {
                Some((offset, body)) if *offset == self.written => {
                    let part = bytes.min(body.len());
                    body.advance(part);
                    bytes -= part;
                    self.splices.pop_front_if(|(_, body)| body.is_empty());
                }
                next => {
                    let part = next.map_or(bytes, |(offset, _)| bytes.min(*offset - self.written));
                    self.written += part;
                    bytes -= part;
                }
            }
        }
        let done = self.written == self.frames.len();
        if done {
            self.clear(spare);
        }
        done
    }

    /// Drops what waits, and all that is added from now on.
    pub(super) fn abandon(&mut self, spare: &mut SpareBuffers) {
        self.mute();
        self.clear(spare);
    }

    fn clear(&mut self, spare: &mut SpareBuffers) {
        let Self { mut frames, .. } = std::mem::replace(self, Self { muted: self.muted, ..Self::default() });
        if frames.capacity() > 0 && spare.bytes + frames.capacity() <= SPARE_BYTES {
            frames.clear();
            spare.bytes += frames.capacity();
            spare.buffers.push(frames);
        }
    }

    /// Call before adding much.
    #[inline]
    pub(super) fn borrow_buffer(&mut self, spare: &mut SpareBuffers) {
        if self.frames.capacity() == 0
            && let Some(buffer) = spare.buffers.pop()
        {
            spare.bytes -= buffer.capacity();
            self.frames = buffer;
        }
    }

    /// Nothing more is added.
    pub(super) fn mute(&mut self) {
        self.muted = true;
    }

    #[inline]
    pub(super) fn is_muted(&self) -> bool {
        self.muted
    }

    /// Since the output was last empty.
    #[inline]
    pub(super) fn added_bytes(&self) -> usize {
        self.frames.len() + self.spliced_bytes
    }

    /// The part of that which no delivery window accounts for.
    #[inline]
    pub(super) fn reply_bytes(&self) -> usize {
        self.reply_bytes
    }

    /// Whether the client asks for more than it reads.
    #[inline]
    pub(super) fn is_backed_up(&self) -> bool {
        self.reply_bytes > UNREAD_REPLY_BYTES
    }

    pub(super) fn send(&mut self, channel: u16, method: impl Encode) {
        self.reply(0, |output| method.encode(channel, &mut output.frames));
    }

    /// For the one method that may follow `connection.close`.
    pub(super) fn send_past_mute(&mut self, method: impl Encode) {
        method.encode(0, &mut self.frames);
    }

    pub(super) fn send_frame(&mut self, frame: Frame<'_>) {
        self.reply(0, |output| frame.encode(&mut output.frames));
    }

    pub(super) fn send_raw(&mut self, bytes: &[u8]) {
        self.reply(0, |output| output.frames.extend_from_slice(bytes));
    }

    /// A message that no delivery window accounts for: a return, or the answer to a get.
    pub(super) fn send_message(&mut self, channel: u16, method: impl Encode, record: Parcel<'_>, frame_max: usize) {
        self.reply(record.bytes.len(), |output| {
            output.deliver(channel, method, Record::first(record.bytes), record, frame_max)
        });
    }

    /// `record` lies in `parcel`. The output must not be muted.
    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        channel: u16,
        method: impl Encode,
        record: Record<'_>,
        parcel: Parcel<'_>,
        frame_max: usize,
    ) {
        let mut body = record.body();
        method.encode(channel, &mut self.frames);
        ContentHeader::basic(body.len() as u64, record.encoded_properties()).encode(channel, &mut self.frames);
        while !body.is_empty() {
            let payload;
            (payload, body) = body.split_at(body.len().min(frame_max - FRAME_OVERHEAD_BYTES));
            let frame = Frame { kind: FrameKind::Body, channel, payload };
            if payload.len() < SPLICE_BYTES {
                frame.encode(&mut self.frames);
            } else {
                self.frames.extend_from_slice(&frame.header());
                self.splices.push_back((self.frames.len(), parcel.part(payload).share()));
                self.spliced_bytes += payload.len();
                self.frames.push(FRAME_END);
            }
        }
    }

    /// Adds what isn't a delivery. `at_least_bytes` stands in for a body that is spliced rather than copied.
    fn reply(&mut self, at_least_bytes: usize, add: impl FnOnce(&mut Self)) {
        if !self.muted {
            let before = self.frames.len();
            add(self);
            self.reply_bytes += at_least_bytes.max(self.frames.len() - before);
        }
    }
}
