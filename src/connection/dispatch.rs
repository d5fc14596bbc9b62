//! From frames to their channels. A channel exists from its first frame until it has closed.
//!
//! Once a frame has had to wait, it and all later ones of its channel go to that channel's stash,
//! and are taken from there in order.

use std::mem;

use super::channel::{Channel, Progress};
use super::{Commons, Connection, Context, Fault, Stage};
use crate::amqp::method::{BasicAck, BasicNack, BasicReject};
use crate::amqp::{Exception, Frame, ReplyCode};

impl Connection {
    #[inline(always)]
    pub(super) fn handle_frame(&mut self, frame: Frame<'_>, context: &mut Context<'_>) -> Result<(), Fault> {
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
            if let Some(channel) = &mut self.channels[usize::from(number)] {
                channel.stash = Default::default();
            }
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
