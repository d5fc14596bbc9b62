//! From the bytes of a read to frames, and how much may be read.

use std::mem;

use super::{Commons, Connection, Context, Fault, Intake, Stage};
use crate::amqp::Frame;
use crate::limits::{HELD_READ_BYTES, HOARD_FLOOR_BYTES, KIB, READ_BYTES, STASH_BYTES};

/// From this size on, saving a copy is worth taking a body in pieces.
const LONG_BODY_BYTES: usize = 8 * KIB;

impl Connection {
    /// How much to read from the socket now.
    #[inline]
    pub fn read_allowance(&self, commons: &Commons) -> usize {
        let stash_limit = if commons.stash_bytes > commons.budget.transit_bytes { 1 } else { STASH_BYTES };
        let room = self.session.credit.publish_room_bytes();
        if self.stage >= Stage::Stopping {
            READ_BYTES
        } else if self.intake == Intake::Held
            || self.session.hoard.waits_until.is_some()
            || (self.session.is_held && self.session.hoard.is_large())
            || self.stash_bytes >= stash_limit
            || room == 0
            || self.session.output.is_backed_up()
        {
            0
        } else if commons.alarm.is_some() || commons.is_congested() || self.stage < Stage::Running {
            HELD_READ_BYTES
        } else if commons.hoards_are_full() && !self.session.hoard.is_large() {
            HOARD_FLOOR_BYTES
        } else {
            room.clamp(HELD_READ_BYTES, READ_BYTES)
        }
    }

    pub fn handle_input(&mut self, input: &[u8], context: &mut Context<'_>) {
        self.heartbeat.note_life();
        self.particulars.received_bytes += input.len() as u64;
        self.take_input(input, context);
    }

    pub(super) fn take_held_input(&mut self, context: &mut Context<'_>) {
        let input = mem::take(&mut self.held_input);
        self.take_input(&input, context);
    }

    fn take_input(&mut self, mut input: &[u8], context: &mut Context<'_>) {
        if self.stage == Stage::Header {
            self.handle_protocol_header(&mut input, context);
        }
        while !input.is_empty() && self.intake == Intake::Open {
            if self.partial.is_empty() {
                input = self.handle_frames(input, context);
            }
            if self.intake == Intake::Open {
                self.continue_partial_frame(&mut input, context);
            }
        }
        if self.intake == Intake::Held {
            self.held_input.extend_from_slice(input);
        }
        self.settle_down(context);
    }

    /// A frame that straddles two reads is put together by copying, unless it is a long body:
    /// that goes to its channel in pieces, as if the client had cut it there.
    fn continue_partial_frame(&mut self, input: &mut &[u8], context: &mut Context<'_>) {
        let mut partial = mem::take(&mut self.partial);
        if let Ok(header) = partial.as_mut_slice().try_into()
            && let Some(piece) = Frame::split_body(header, input, LONG_BODY_BYTES)
            && let Err(fault) = self.handle_frame(piece, context)
        {
            self.handle_fault(piece.channel, fault, context);
        }
        let missing = Frame::missing_bytes(&partial).min(input.len());
        partial.extend_from_slice(input.split_off(..missing).unwrap_or_default());
        if !self.handle_frames(&partial, context).is_empty() {
            self.partial = partial;
        }
    }

    /// Returns what is left: an unfinished frame, or what has to be held.
    fn handle_frames<'i>(&mut self, mut input: &'i [u8], context: &mut Context<'_>) -> &'i [u8] {
        while self.intake == Intake::Open {
            match Frame::take(&mut input, self.session.frame_max) {
                Ok(Some(frame)) => {
                    if let Err(fault) = self.handle_frame(frame, context) {
                        self.handle_fault(frame.channel, fault, context);
                    }
                }
                Ok(None) => return input,
                Err(error) => {
                    self.intake = Intake::Over;
                    self.close(Fault::framing(error, input), context);
                }
            }
        }
        if self.intake == Intake::Held { input } else { &[] }
    }
}
