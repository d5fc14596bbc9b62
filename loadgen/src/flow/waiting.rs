//! The messages that wait in the broker throughout a run, so that its timers have a crowd to search.

use anyhow::{Result, ensure};
use shardmq::amqp::method::*;

use super::Plan;
use super::check::Seen;
use super::envelope::Envelope;
use super::stamp::STAMP_BYTES;
use crate::link::{CHANNEL, Link};
use crate::settings::Wait;
use crate::topology::LONG_WAIT_MS;

/// Published before the broker is waited for.
const BATCH_MESSAGES: u64 = 5000;
/// It belongs to no stream, so it counts as foreign if it is ever delivered.
const BODY: [u8; STAMP_BYTES] = [u8::MAX; STAMP_BYTES];

pub fn park(plan: &Plan, link: &mut Link) -> Result<()> {
    let Plan { settings, topology, .. } = plan;
    let mut envelope = Envelope::new(plan, 0);
    if settings.wait == Wait::Retry {
        // All retries of one queue wait alike, so these need a queue of their own.
        envelope.exchange = "";
        envelope.address.key = topology.waiting_room();
        link.call(BasicConsume { queue: &envelope.address.key, ..Default::default() }, BasicConsumeOk::ID)?;
    } else {
        link.call(ConfirmSelect::default(), ConfirmSelectOk::ID)?;
    }
    let (mut random, mut confirmed) = (fastrand::Rng::with_seed(0), Seen::default());
    for start in (0..settings.waiting).step_by(BATCH_MESSAGES as usize) {
        let end = settings.waiting.min(start + BATCH_MESSAGES);
        for _ in start..end {
            envelope.wait_ms = LONG_WAIT_MS + random.u64(..LONG_WAIT_MS);
            envelope.encode(CHANNEL, &BODY, link.frame_max_bytes, &mut link.wire.out);
        }
        if settings.wait == Wait::Retry {
            for _ in start..end {
                let delivery = link.await_method(BasicDeliver::ID)?;
                ensure!(!BasicDeliver::decode(&delivery)?.redelivered, "the broker doesn't delay retries");
            }
            link.send(BasicNack { delivery_tag: end, multiple: true, requeue: true });
        } else {
            while confirmed.len() < end {
                confirmed.insert_confirm(BasicAck::decode(&link.await_method(BasicAck::ID)?)?, end)?;
            }
        }
    }
    link.close_channels().map(drop)
}
