//! Which of a stream's messages remain to be copied. Nothing can be taken out of a stream, so each
//! copy carries the offset that it had there, and the last message here says where to go on.

use std::ops::Range;
use std::time::Duration;

use serde_json::Value as Json;

use super::carry::{CONSUMER_TAG, PATIENCE, QUIET, undelivered};
use super::report::Queue;
use crate::admin::Client;
use crate::amqp::method::*;
use crate::amqp::{Properties, TableBuf, Value};
use crate::cli::api::{Api, route};
use crate::cli::failure::{Exit, Failure, Outcome};

const OFFSET: &str = "x-stream-offset";
const OLD_OFFSET: &str = "x-migrated-offset";

/// A consumer's arguments.
pub(super) fn starting_at<'v>(offset: impl Into<Value<'v>>) -> TableBuf {
    TableBuf::default().with(OFFSET, offset)
}

/// A delivery's offset, and its properties with that in a header that the stream here leaves alone.
pub(super) fn stamp(encoded: &[u8]) -> Outcome<(u64, Vec<u8>)> {
    let lacking = || Failure::new(Exit::Failed, "the old broker has sent a message without an offset");
    let properties = Properties::decode(encoded).map_err(|_| lacking())?;
    let headers = properties.headers.unwrap_or_default();
    let offset = headers.get(OFFSET).and_then(Value::as_integer).ok_or_else(lacking)?;
    let (headers, mut stamped) = (headers.with_only(OLD_OFFSET, Value::I64(offset)), Vec::new());
    Properties { headers: Some(headers.as_table()), ..properties }.encode(&mut stamped);
    Ok((offset as u64, stamped))
}

/// The offsets that the old stream holds. Its `counted` messages may be a few seconds out of date.
pub(super) async fn offsets_there(client: &mut Client, stream: &str, counted: u64) -> Outcome<Range<u64>> {
    let patience = if counted == 0 { QUIET } else { PATIENCE };
    let Some(first) = glance(client, stream, "first", 1, patience).await?.first().copied() else {
        return if counted == 0 { Ok(0..0) } else { Err(undelivered()) };
    };
    // To RabbitMQ, `last` is a chunk of up to so many messages.
    let last = glance(client, stream, "last", u16::MAX, PATIENCE).await?.pop().ok_or_else(undelivered)?;
    Ok(first..last + 1)
}

/// The offsets of what a consumer gets at once.
async fn glance(client: &mut Client, queue: &str, start: &str, most: u16, patience: Duration) -> Outcome<Vec<u64>> {
    let (arguments, mut offsets) = (starting_at(start), Vec::new());
    let arguments = arguments.as_table();
    client.call(BasicQos { prefetch_count: most, ..Default::default() }).await?;
    client.call(BasicConsume { queue, consumer_tag: CONSUMER_TAG, arguments, ..Default::default() }).await?;
    client.has_input_within(patience).await?;
    client.send(BasicCancel { consumer_tag: CONSUMER_TAG, no_wait: false });
    while let Method::BasicDeliver(BasicDeliver { delivery_tag, .. }) = client.receive().await? {
        offsets.push(stamp(&client.receive_content().await?.0)?.0);
        client.send(BasicAck { delivery_tag, multiple: false });
    }
    Ok(offsets)
}

/// The old offset behind the last that an earlier run has copied.
pub(super) fn copied_end(here: &Api, queue: &Queue) -> Outcome<u64> {
    let route = route!("queues/{}/{}", queue.vhost, queue.name);
    let target: Json = match here.get(route) {
        Err(failure) if failure.exit == Exit::NotFound => return Ok(0),
        other => other?,
    };
    if target["type"] != "stream" {
        return Err(Failure::new(Exit::Failed, "it is a stream there, and not here"));
    }
    let Some(last) = target["messages_ready"].as_u64().and_then(|count| count.checked_sub(1)) else { return Ok(0) };
    let page: Json = here.get(&format!("{route}/messages?position={last}&count=1&truncate=0"))?;
    let offset = page["items"][0]["properties"]["headers"][OLD_OFFSET].as_u64();
    let cause = "the stream here ends with a message that is no copy, so it is unknown where to go on";
    offset.map(|offset| offset + 1).ok_or_else(|| Failure::new(Exit::Failed, cause))
}
