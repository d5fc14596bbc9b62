//! Putting messages from another broker straight into a queue, exactly as they were there.
//!
//! A publish can't do that: its exchange and `CC` header would route it to other queues too, and
//! its `user_id` would have to be the publisher's. So this is for administrators.

use serde_json::json;

use super::backlog::step;
use super::call::{Call, reply};
use super::failure::{Answer, Failure};
use super::queues;
use crate::amqp::method::{BasicPublish, Method};
use crate::amqp::{ContentHeader, Frame, FrameKind, Properties};
use crate::limits::{FRAME_MAX_BYTES, QUEUE_TURN_BYTES};
use crate::model::{Content, RecordHead, Traits, parse_expiration};
use crate::shard::{Intake, Shard};

/// Its time is set when the queue gets it.
struct Incoming<'a> {
    publish: BasicPublish<'a>,
    properties: &'a [u8],
    traits: Traits,
    body: &'a [u8],
}

impl<'a> Incoming<'a> {
    fn take(input: &mut &'a [u8]) -> Result<Self, Box<dyn std::error::Error>> {
        let mut payload = |kind: FrameKind, max_bytes: usize| -> Result<_, Box<dyn std::error::Error>> {
            let frame = Frame::take(input, max_bytes)?.filter(|frame| frame.kind == kind);
            Ok(frame.ok_or_else(|| format!("expected a whole frame of type {}", kind as u8))?.payload)
        };
        let Method::BasicPublish(publish) = Method::decode(payload(FrameKind::Method, FRAME_MAX_BYTES)?)? else {
            return Err("expected basic.publish".into());
        };
        let header = ContentHeader::decode(payload(FrameKind::Header, FRAME_MAX_BYTES)?)?;
        let (properties, body) = (Properties::decode(header.properties)?, payload(FrameKind::Body, usize::MAX)?);
        if header.body_size != body.len() as u64 {
            return Err("the body is not as long as its header says".into());
        }
        if properties.expiration.is_some_and(|text| parse_expiration(text).is_none()) {
            return Err("invalid expiration".into());
        }
        Ok(Self { publish, properties: header.properties, traits: Traits::of(&properties), body })
    }

    fn record(&self) -> Vec<u8> {
        let Self { publish, properties, traits, body } = *self;
        let content = Content { hidden_headers: &[], properties, traits, time: 0, body_bytes: body.len() };
        RecordHead::assemble(publish.exchange, publish.routing_key, &content, body)
    }
}

fn messages(mut input: &[u8]) -> impl Iterator<Item = Answer<Incoming<'_>>> {
    let invalid = |error| Failure::bad_request(format!("invalid message: {error}"));
    std::iter::from_fn(move || (!input.is_empty()).then(|| Incoming::take(&mut input).map_err(invalid)))
}

pub(super) async fn take_in(call: Call) -> Answer {
    let queue = call.read(|catalog| Ok(queues::find(&call, catalog)?.id))?;
    let total = messages(&call.body).try_fold(0, |count, message| message.map(|_| count + 1))?;
    let (mut messages, mut offered) = (messages(&call.body).flatten().peekable(), 0);
    // A message that may not fit goes alone, or smaller ones would pass it if it is refused.
    let mut known_room_bytes = 0;
    loop {
        let (mut lot, mut bytes, mut body_bytes) = (Intake::default(), 0, 0);
        while bytes < QUEUE_TURN_BYTES
            && let Some(message) =
                messages.next_if(|next| bytes == 0 || body_bytes + next.body.len() as u64 <= known_room_bytes)
        {
            let record = message.record();
            bytes += record.len();
            body_bytes += message.body.len() as u64;
            lot.records.push(record);
        }
        let count = lot.records.len();
        let Intake { mut refused, obstacle, room, room_bytes, .. } = step(&call, queue, lot, Shard::take_in).await?;
        known_room_bytes = room_bytes.unwrap_or(u64::MAX);
        refused.sort_unstable();
        let refused: Vec<_> = refused.iter().map(|place| offered + place).collect();
        offered += count;
        if obstacle.is_some() || offered == total {
            return reply(json!({ "offered": offered, "refused": refused, "reason": obstacle, "room": room }));
        }
    }
}
