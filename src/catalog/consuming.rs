//! The arguments of `basic.consume`.

use super::QueueSpec;
use super::arguments::{CONSUMER_TIMEOUT, age_ms, foreign, integer, invalid, natural};
use crate::amqp::method::BasicConsume;
use crate::amqp::terms::{term, type_name};
use crate::amqp::{Exception, ReplyCode, Table, Value};
use crate::model::{QueueType, StreamFilter, StreamReading, StreamStart};

const PRIORITY: &str = "x-priority";
const OFFSET: &str = "x-stream-offset";
const FILTER: &str = "x-stream-filter";
const MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";

pub struct ConsumerArguments {
    pub priority: i64,
    pub timeout_ms: Option<u64>,
    /// Of a stream.
    pub reading: Option<StreamReading>,
}

impl ConsumerArguments {
    pub fn check(queue: &QueueSpec, consume: &BasicConsume<'_>, prefetch: u16) -> Result<Self, Exception> {
        let (arguments, is_stream) = (consume.arguments, queue.kind() == QueueType::Stream);
        let priority = arguments.get(PRIORITY).map_or(Ok(0), integer);
        let priority = priority.map_err(|complaint| invalid(queue, PRIORITY, &complaint))?;
        let of_other_types: &[&str] = if is_stream { &[PRIORITY] } else { &[FILTER, MATCH_UNFILTERED, OFFSET] };
        if let Some(key) = of_other_types.iter().find(|key| arguments.get(key).is_some()) {
            return Err(foreign(queue, key));
        }
        let stream = queue.resource();
        if is_stream && prefetch == 0 {
            let detail = format!("consumer prefetch count is not set for stream {stream}");
            return Err(ReplyCode::PreconditionFailed.because(detail));
        }
        if is_stream && consume.no_ack {
            let detail = format!("automatic acknowledgement not supported by stream {stream}");
            return Err(ReplyCode::NotImplemented.because(detail));
        }
        let timeout_ms = arguments.get(CONSUMER_TIMEOUT).and_then(|value| natural(value).ok());
        Ok(Self { priority, timeout_ms, reading: is_stream.then(|| reading(queue, arguments)).transpose()? })
    }
}

fn reading(stream: &QueueSpec, arguments: Table<'_>) -> Result<StreamReading, Exception> {
    let refuse =
        |key, why: &str, value| invalid(stream, key, &format!("{{{why},{{{},{}}}}}", type_name(value), term(value)));
    let offset = arguments.get(OFFSET).unwrap_or("next".into());
    let start = start(offset).ok_or_else(|| refuse(OFFSET, "invalid_stream_offset_arg", offset))?;
    let Some(wanted) = arguments.get(FILTER) else { return Ok(StreamReading { start, filter: None }) };
    let items = if let Value::Array(array) = wanted { array.iter().collect() } else { vec![wanted] };
    let match_unfiltered = arguments.get(MATCH_UNFILTERED) == Some(Value::Bool(true));
    if items.is_empty() && !match_unfiltered {
        return Err(refuse(FILTER, "matches_nothing", wanted));
    }
    let values = items.into_iter().map(|item| match item {
        Value::String(value) => Ok(value.into()),
        other => Err(refuse(FILTER, "not_a_string", other)),
    });
    Ok(StreamReading {
        start,
        filter: Some(StreamFilter { values: values.collect::<Result<_, _>>()?, match_unfiltered }),
    })
}

fn start(offset: Value<'_>) -> Option<StreamStart> {
    Some(match offset {
        Value::String(b"first") => StreamStart::Offset(0),
        Value::String(b"last") => StreamStart::Last,
        Value::String(b"next") => StreamStart::Offset(u64::MAX),
        Value::String(_) => StreamStart::Age(age_ms(offset).ok()?),
        Value::Timestamp(seconds) => StreamStart::Time(seconds.saturating_mul(1_000)),
        _ => StreamStart::Offset(offset.as_integer()?.try_into().unwrap_or(0)),
    })
}
