//! Publisher confirms. A publish is confirmed when every shard that took it has said so, and only
//! after all publishes before it: so one `basic.ack` with `multiple` can cover a whole run.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Channel, Context, Fault, Session};
use crate::amqp::method::{BasicAck, BasicNack, ConfirmSelect, ConfirmSelectOk};
use crate::amqp::{Exception, ReplyCode};
use crate::connection::{Commons, Output};
use crate::mail::Answer;
use crate::model::ShardCounter;

/// Set in a publish's state, beside the number of shards that have yet to answer.
const REFUSED: u16 = 1 << 15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    Client,
    /// Nothing is sent; the commit only needs to know whether anything was refused.
    Transaction {
        refused: bool,
    },
}

pub(super) struct Confirms {
    first_tag: u64,
    states: VecDeque<u16>,
    pub audience: Audience,
}

impl Confirms {
    pub fn new(audience: Audience) -> Self {
        Self { first_tag: 1, states: VecDeque::new(), audience }
    }

    pub fn unconfirmed(&self) -> u64 {
        self.states.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.states.is_empty()
    }

    #[inline]
    pub fn next_tag(&self) -> u64 {
        self.first_tag + self.states.len() as u64
    }

    #[inline]
    pub fn expect(&mut self, shards: u16, channel: u16, output: &mut Output, commons: &mut Commons) {
        self.states.push_back(shards);
        if shards == 0 {
            self.flush(channel, output, commons);
        }
    }

    fn record(&mut self, tags: Range<u64>, stored: bool) {
        let refused = if stored { 0 } else { REFUSED };
        let places = (tags.start - self.first_tag) as usize..(tags.end - self.first_tag) as usize;
        self.states.range_mut(places).for_each(|state| *state = (*state - 1) | refused);
    }

    fn flush(&mut self, channel: u16, output: &mut Output, commons: &mut Commons) {
        while let Some(&verdict @ (0 | REFUSED)) = self.states.front() {
            let count = self.states.iter().take_while(|&&state| state == verdict).count();
            self.states.drain(..count);
            self.first_tag += count as u64;
            let (delivery_tag, multiple) = (self.first_tag - 1, count > 1);
            match &mut self.audience {
                Audience::Transaction { refused } => *refused |= verdict == REFUSED,
                Audience::Client if verdict == REFUSED => {
                    output.send(channel, BasicNack { delivery_tag, multiple, requeue: true })
                }
                Audience::Client => {
                    commons.meter.add(ShardCounter::Confirmed, count as u64);
                    output.send(channel, BasicAck { delivery_tag, multiple });
                }
            }
        }
    }
}

impl Channel {
    pub(super) fn select_confirms(&mut self, select: ConfirmSelect, session: &mut Session) -> Result<(), Exception> {
        if self.transaction.is_some() {
            return Err(ReplyCode::PreconditionFailed.because("cannot switch from tx to confirm mode"));
        }
        self.confirms.get_or_insert_with(|| Confirms::new(Audience::Client));
        if !select.no_wait {
            session.output.send(self.id.number, ConfirmSelectOk {});
        }
        Ok(())
    }

    pub(super) fn handle_stored(
        &mut self,
        tags: Range<u64>,
        stored: bool,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Fault> {
        let confirms = self.confirms.as_mut().expect("a verdict was asked for");
        confirms.record(tags, stored);
        confirms.flush(self.id.number, &mut session.output, context.commons);
        if confirms.is_empty() && self.waiting.as_mut().is_some_and(|waiting| std::mem::take(&mut waiting.for_confirms))
        {
            return self.handle_answer(Answer::Done, &[], session, context);
        }
        Ok(())
    }
}
