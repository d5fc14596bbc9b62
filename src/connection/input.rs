//! From the bytes of a read to frames, and from frames to their channels.

use std::mem;

use super::channel::{Channel, Progress};
use super::{Commons, Connection, Context, Fault, Intake, Stage};
use crate::amqp::method::{BasicAck, BasicNack, BasicReject};
use crate::amqp::{Exception, Frame, ReplyCode};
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
        self.silent_ticks = 0;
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

    #[inline(always)]
    fn handle_frame(&mut self, frame: Frame<'_>, context: &mut Context<'_>) -> Result<(), Fault> {
        let channel = loop {
            match self.channels.get_mut(usize::from(frame.channel)) {
                Some(Some(channel))
                    if self.stage == Stage::Running || (self.stage == Stage::Stopping && settles(frame)) =>
                {
                    break channel;
                }
                _ if frame.channel == 0 => return self.handle_own_frame(frame, context),
                _ if self.stage < Stage::Running => return Err(Fault::unexpected(frame)),
                _ if self.stage > Stage::Running => return Ok(()),
                _ => self.add_channel(frame.channel, context.commons)?,
            }
        };
        if !channel.stash.is_empty() || channel.handle_frame(frame, &mut self.session, context)? == Progress::Wait {
            let bytes = channel.stash.push(frame);
            self.stash_bytes += bytes;
            context.commons.stash_bytes += bytes;
            self.stashing.insert(frame.channel);
        } else if channel.is_closed() {
            self.forget_if_closed(frame.channel, context.commons);
        }
        Ok(())
    }

    /// The channel is closed until it gets `channel.open`.
    #[cold]
    fn add_channel(&mut self, number: u16, commons: &mut Commons) -> Result<(), Exception> {
        if number > self.channel_max {
            return Err(ReplyCode::NotAllowed
                .because(format!("channel {number} is above the negotiated maximum of {}", self.channel_max)));
        }
        commons.upkeep.add_channel(self.open_channels)?;
        self.channels.resize_with(self.channels.len().max(usize::from(number) + 1), || None);
        self.channels[usize::from(number)] = Some(Box::new(Channel::new(self.session.id.channel(number))));
        self.open_channels += 1;
        Ok(())
    }

    /// Goes on with all stashed frames that need wait no longer.
    pub(super) fn resume(&mut self, context: &mut Context<'_>) {
        let mut from = 0;
        while let Some(&number) = self.stashing.range(from..).next() {
            self.resume_channel(number, context);
            from = number + 1;
        }
        self.settle_down(context);
    }

    /// Also forgets the channel if it has closed.
    pub(super) fn resume_channel(&mut self, number: u16, context: &mut Context<'_>) {
        while let Some(channel) = &mut self.channels[usize::from(number)] {
            let mut stash = mem::take(&mut channel.stash);
            let (before, mut outcome) = (stash.len(), Ok(Progress::Done));
            while let (Ok(Progress::Done), Some(frame)) = (&outcome, stash.first()) {
                if self.stage != Stage::Stopping || settles(frame) {
                    outcome = channel.handle_frame(frame, &mut self.session, context);
                }
                if !matches!(outcome, Ok(Progress::Wait)) {
                    stash.pop();
                }
            }
            self.stash_bytes -= before - stash.len();
            context.commons.stash_bytes -= before - stash.len();
            if stash.is_empty() {
                self.stashing.remove(&number);
            } else {
                channel.stash = stash;
            }
            match outcome {
                Err(fault) => self.handle_fault(number, fault, context),
                Ok(_) => return self.forget_if_closed(number, context.commons),
            }
        }
    }

    pub(super) fn drop_stashes(&mut self, commons: &mut Commons) {
        for number in mem::take(&mut self.stashing) {
            self.channels[usize::from(number)].iter_mut().for_each(|channel| drop(mem::take(&mut channel.stash)));
        }
        commons.stash_bytes -= mem::take(&mut self.stash_bytes);
    }

    pub(super) fn forget_if_closed(&mut self, number: u16, commons: &mut Commons) {
        let forgotten =
            self.channels[usize::from(number)].take_if(|channel| channel.is_closed() && channel.stash.is_empty());
        if forgotten.is_some() {
            self.open_channels -= 1;
            commons.upkeep.remove_channel();
        }
    }

    pub(super) fn handle_fault(&mut self, number: u16, fault: Fault, context: &mut Context<'_>) {
        match self.channels.get_mut(usize::from(number)) {
            Some(Some(channel)) if fault.exception.code().is_soft() => {
                tracing::info!(peer = %self.peer.address, channel = number, cause = fault.exception.text(), "closing a channel");
                channel.fail(fault, &mut self.session, context);
            }
            _ => self.close(fault, context),
        }
    }
}

/// Whether the frame acknowledges or rejects, which is all that counts while the broker stops.
fn settles(frame: Frame<'_>) -> bool {
    matches!(frame.method_id(), Some(BasicAck::ID | BasicNack::ID | BasicReject::ID))
}
