//! A producer's messages, encoded once. Sending them again takes only a new stamp in each.

use std::ops::Range;

use super::envelope::{Envelope, Offsets};
use super::stamp::{ID_BYTES, MessageId, STAMP_BYTES, Streams};
use super::{Plan, groups};
use crate::link::CHANNEL;
use crate::settings::Wait;
use crate::wire::CHUNK_BYTES;

/// About what the rings of all producers may take.
const TOTAL_BYTES: usize = 64 << 20;

struct Slot {
    offsets: Offsets,
    end_offset: usize,
    /// In the first lap.
    id: MessageId,
    wait_ns: u64,
}

pub struct Ring {
    bytes: Vec<u8>,
    slots: Vec<Slot>,
    body_bytes: usize,
    groups: u32,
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
        let mut random = fastrand::Rng::with_seed(producer as u64);
        random.fill(&mut body);

        let period = topology.routes() * settings.lanes();
        let priorities = usize::from(settings.priorities);
        let (mut bytes, mut slots) = (Vec::new(), Vec::new());
        while bytes.len() < CHUNK_BYTES.min(TOTAL_BYTES / settings.producers) || !slots.len().is_multiple_of(period) {
            let (id, lane) = streams.message(producer, slots.len());
            let mut envelope = Envelope::new(plan, slots.len() % topology.routes());
            envelope.priority = (lane % priorities) as u8;
            if matches!(settings.wait, Wait::Delay | Wait::Expiry) {
                envelope.wait_ms = random.u128(settings.min_wait.as_millis()..=settings.max_wait.as_millis()) as u64;
            }
            let offsets = envelope.encode(CHANNEL + (lane / priorities) as u16, &body, frame_max_bytes, &mut bytes);
            slots.push(Slot { offsets, end_offset: bytes.len(), id, wait_ns: envelope.wait_ms * 1_000_000 });
        }
        let lap_length = (slots.len() / streams.round()) as u64;
        Self { bytes, slots, body_bytes: body.len(), groups: settings.groups, next_slot: 0, lap_length, lap_start: 0 }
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
                let id = MessageId(slot.id.0 + self.lap_start);
                if let Some(offset) = slot.offsets.group {
                    self.bytes[offset..][..groups::NAME_BYTES].copy_from_slice(&groups::name_of(id, self.groups));
                }
                let body = &mut self.bytes[slot.offsets.body..];
                body[..ID_BYTES].copy_from_slice(&id.0.to_le_bytes());
                if self.body_bytes >= STAMP_BYTES {
                    body[ID_BYTES..STAMP_BYTES].copy_from_slice(&(next_time_ns() + slot.wait_ns).to_le_bytes());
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
