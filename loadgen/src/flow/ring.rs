//! A producer's messages, encoded once. Sending them again takes only a new stamp in each.

use std::ops::Range;

use shardmq::amqp::method::BasicPublish;
use shardmq::amqp::{
    ContentHeader, Encode, FRAME_HEADER_BYTES, FRAME_OVERHEAD_BYTES, Frame, FrameKind, PERSISTENT, Properties,
};

use super::stamp::{ID_BYTES, MessageId, STAMP_BYTES, Streams};
use super::{Plan, REPLY_QUEUE};
use crate::link::CHANNEL;
use crate::wire::CHUNK_BYTES;

struct Slot {
    body_offset: usize,
    end_offset: usize,
    /// In the first lap.
    id: MessageId,
}

pub struct Ring {
    bytes: Vec<u8>,
    slots: Vec<Slot>,
    body_bytes: usize,
    next_slot: usize,
    /// How far each stream gets in one lap, and how far it has got in the laps so far.
    lap_length: u64,
    lap_start: u64,
}

impl Ring {
    pub fn new(plan: &Plan, producer: usize, frame_max_bytes: usize) -> Self {
        let Plan { settings, topology, .. } = plan;
        let streams = Streams::new(settings);
        // Random, so that a broker which compresses gains nothing within a message.
        let mut body = vec![0; settings.size];
        fastrand::Rng::with_seed(producer as u64).fill(&mut body);

        let period = topology.routes() * usize::from(settings.priorities);
        let (mut bytes, mut slots) = (Vec::new(), Vec::new());
        while bytes.len() < CHUNK_BYTES || !slots.len().is_multiple_of(period) {
            let address = topology.message_address(slots.len() % topology.routes());
            let (id, priority) = streams.message(producer, slots.len());
            let mut properties = Vec::new();
            Properties {
                headers: Some(address.table.as_table()).filter(|table| !table.is_empty()),
                delivery_mode: settings.persistent.then_some(PERSISTENT),
                priority: (settings.priorities > 1).then_some(priority),
                reply_to: (settings.calls > 0).then_some(REPLY_QUEUE.as_bytes()),
                ..Properties::default()
            }
            .encode(&mut properties);

            let (exchange, routing_key) = (topology.exchange.as_bytes(), address.key.as_bytes());
            BasicPublish { exchange, routing_key, ..Default::default() }.encode(CHANNEL, &mut bytes);
            ContentHeader::basic(body.len() as u64, &properties).encode(CHANNEL, &mut bytes);
            let body_offset = bytes.len() + FRAME_HEADER_BYTES;
            for payload in body.chunks(frame_max_bytes - FRAME_OVERHEAD_BYTES) {
                Frame { kind: FrameKind::Body, channel: CHANNEL, payload }.encode(&mut bytes);
            }
            slots.push(Slot { body_offset, end_offset: bytes.len(), id });
        }
        let lap_length = (slots.len() / streams.round()) as u64;
        Self { bytes, slots, body_bytes: body.len(), next_slot: 0, lap_length, lap_start: 0 }
    }

    /// The most that `stamp` can take at once.
    pub fn left_in_lap(&self) -> u64 {
        (self.slots.len() - self.next_slot) as u64
    }

    /// Stamps the next `count` messages, and returns where they are. They must be sent before the next call.
    #[inline(always)]
    pub fn stamp(&mut self, count: u64, mut next_time_ns: impl FnMut() -> u64) -> Range<usize> {
        let start = self.next_slot.checked_sub(1).map_or(0, |previous| self.slots[previous].end_offset);
        let slots = &self.slots[self.next_slot..][..count as usize];
        if self.body_bytes >= ID_BYTES {
            for slot in slots {
                let body = &mut self.bytes[slot.body_offset..];
                body[..ID_BYTES].copy_from_slice(&(slot.id.0 + self.lap_start).to_le_bytes());
                if self.body_bytes >= STAMP_BYTES {
                    body[ID_BYTES..STAMP_BYTES].copy_from_slice(&next_time_ns().to_le_bytes());
                }
            }
        }
        let end = slots.last().map_or(start, |slot| slot.end_offset);
        self.next_slot += slots.len();
        if self.next_slot == self.slots.len() {
            self.next_slot = 0;
            self.lap_start += self.lap_length;
        }
        start..end
    }

    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range]
    }
}
