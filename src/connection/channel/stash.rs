//! Frames that wait for their channel, kept as they came off the wire.

use crate::amqp::{FRAME_OVERHEAD_BYTES, Frame};

#[derive(Default)]
pub(in crate::connection) struct Stash {
    frames: Vec<u8>,
    start: usize,
}

impl Stash {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.frames.len() - self.start
    }

    /// Returns how many bytes that takes.
    pub fn push(&mut self, frame: Frame<'_>) -> usize {
        if self.start > self.frames.len() / 2 {
            self.frames.drain(..std::mem::take(&mut self.start));
        }
        frame.encode(&mut self.frames);
        frame.payload.len() + FRAME_OVERHEAD_BYTES
    }

    #[inline]
    pub fn first(&self) -> Option<Frame<'_>> {
        Frame::take(&mut &self.frames[self.start..], usize::MAX).ok()?
    }

    #[inline]
    pub fn pop(&mut self) {
        self.start += self.first().map_or(0, |frame| frame.payload.len() + FRAME_OVERHEAD_BYTES);
    }
}
