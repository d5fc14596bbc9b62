//! What dying does to a message: its `x-death` history, its new route, and the check for cycles.

use bytes::Bytes;

use crate::amqp::{Array, ArrayBuf, Properties, SHORT_STRING_MAX_BYTES, Table, TableBuf, Value};
use crate::catalog::{BLIND_COPY_HEADER, carbon_copies};
use crate::model::{Content, DELAY_HEADER, DeadLetterRoute, DeathReason, Millis, Record, RecordHead, Traits, delay_ms};

const HISTORY: &str = "x-death";
/// Hidden headers: the history is the broker's and not a client's; `CC` no longer routes.
const HAS_DIED: &str = "died";
const REKEYED: &str = "rekeyed";

pub struct DeadLetter {
    pub(super) sequence: u64,
    pub(super) reason: DeathReason,
    pub record: Bytes,
}

impl DeadLetter {
    pub(super) fn new(
        sequence: u64,
        old: Record<'_>,
        reason: DeathReason,
        queue: &str,
        route: &DeadLetterRoute,
        now: Millis,
    ) -> Self {
        let properties = old.properties();
        let (headers, hidden) = (properties.headers.unwrap_or_default(), hidden_headers(old));
        let has_died = hidden.get(HAS_DIED).is_some();

        let is_same_death = |entry: &Table<'_>| {
            entry.get("queue") == Some(queue.into()) && entry.get("reason") == Some(reason.name().into())
        };
        let history = if has_died { history(headers) } else { Array::default() };
        let latest = match entries(history).find(is_same_death) {
            Some(earlier) => counted_again(earlier),
            None => first_entry(old, &properties, reason, queue, now),
        };
        let others = entries(history).filter(|entry| !is_same_death(entry));
        let history: ArrayBuf = std::iter::once(latest.as_table()).chain(others).map(Value::Table).collect();

        let (exchange, queue, reason_name) = (Value::String(old.exchange()), queue.into(), reason.name().into());
        let last = [
            (HISTORY, Value::Array(history.as_array())),
            ("x-last-death-exchange", exchange),
            ("x-last-death-queue", queue),
            ("x-last-death-reason", reason_name),
        ];
        let first = [
            ("x-first-death-exchange", exchange),
            ("x-first-death-queue", queue),
            ("x-first-death-reason", reason_name),
        ];
        let added = || {
            last.into_iter().chain(first.into_iter().filter(|_| !has_died)).map(|(key, value)| (key.as_bytes(), value))
        };
        let kept = headers.iter().filter(|(key, _)| !key.starts_with(b"x-") || added().all(|(added, _)| added != *key));
        let headers: TableBuf = kept.chain(added()).collect();

        let hidden = match route.routing_key {
            Some(_) => TableBuf::default().with(HAS_DIED, Value::Void).with(REKEYED, Value::Void),
            None if has_died => hidden.to_buf(),
            None => hidden.to_buf().with(HAS_DIED, Value::Void),
        };
        let mut encoded = Vec::with_capacity(old.encoded_properties().len() + headers.as_table().as_bytes().len());
        Properties { headers: Some(headers.as_table()), expiration: None, ..properties }.encode(&mut encoded);
        let mut head = RecordHead::default();
        head.set_route(&route.exchange, route.routing_key.as_deref().unwrap_or(old.routing_key()));
        head.set_content(&Content {
            hidden_headers: hidden.as_table().as_bytes(),
            properties: &encoded,
            traits: Traits { expires: false, ..old.traits() },
            time: now,
            body_bytes: old.body().len(),
        });
        Self { sequence, reason, record: [head.as_bytes(), old.body()].concat().into() }
    }

    pub(super) fn delayed(sequence: u64, old: Record<'_>, now: Millis) -> Self {
        let mut record = Vec::new();
        write_delayed(old, now, &mut record);
        Self { sequence, reason: DeathReason::Due, record: record.into_boxed_slice().into() }
    }

    pub fn reason(&self) -> DeathReason {
        self.reason
    }

    /// All keys that the letter is routed by. `headers` are its own.
    pub fn routing_keys<'a>(&'a self, headers: Table<'a>) -> impl Iterator<Item = &'a [u8]> {
        let record = Record::first(&self.record);
        visible_keys(record, headers).chain(carbon_copies(hidden_headers(record).get(BLIND_COPY_HEADER)))
    }

    /// Whether the letter has died in `queue` before, with no client's rejection since.
    pub fn would_cycle(headers: Table<'_>, queue: &str) -> bool {
        let mut automatic = entries(history(headers))
            .take_while(|entry| entry.get("reason") != Some(DeathReason::Rejected.name().into()));
        automatic.any(|entry| entry.get("queue") == Some(queue.into()))
    }
}

/// What a message's history says of its latest death. A client may have written it.
pub(super) struct LastDeath<'a> {
    pub queue: &'a [u8],
    /// The exchange and the routing key that it had then.
    pub route: Option<(&'a [u8], &'a [u8])>,
}

impl<'a> LastDeath<'a> {
    pub fn of(record: Record<'a>) -> Option<Self> {
        let name = |value: Option<Value<'a>>| match value {
            Some(Value::String(name)) if name.len() <= SHORT_STRING_MAX_BYTES => Some(name),
            _ => None,
        };
        let entry = entries(history(record.properties().headers?)).next()?;
        let key = if let Some(Value::Array(keys)) = entry.get("routing-keys") { keys.iter().next() } else { None };
        Some(Self { queue: name(entry.get("queue"))?, route: name(entry.get("exchange")).zip(name(key)) })
    }
}

/// A delayed message goes on with its delay negated, so that it tells of it and isn't delayed again.
pub(super) fn write_delayed(old: Record<'_>, time: Millis, out: &mut Vec<u8>) {
    let (start, delay_ms) = (out.len(), delay_ms(&old.properties()).unwrap_or(0));
    old.write_with_header(DELAY_HEADER, Value::I64(-(delay_ms as i64)), out);
    Record::set_time(&mut out[start..], time);
}

fn hidden_headers(record: Record<'_>) -> Table<'_> {
    Table::decode(record.hidden_headers()).unwrap_or_default()
}

fn history(headers: Table<'_>) -> Array<'_> {
    if let Some(Value::Array(history)) = headers.get(HISTORY) { history } else { Array::default() }
}

fn entries(history: Array<'_>) -> impl Iterator<Item = Table<'_>> {
    history.iter().filter_map(|entry| if let Value::Table(entry) = entry { Some(entry) } else { None })
}

fn visible_keys<'a>(record: Record<'a>, headers: Table<'a>) -> impl Iterator<Item = &'a [u8]> {
    let copies = headers.get("CC").filter(|_| hidden_headers(record).get(REKEYED).is_none());
    std::iter::once(record.routing_key()).chain(carbon_copies(copies))
}

fn counted_again(entry: Table<'_>) -> TableBuf {
    let count = |value: Value<'_>| Value::I64(value.as_integer().unwrap_or(0) + 1);
    entry.iter().map(|(key, value)| (key, if key == b"count" { count(value) } else { value })).collect()
}

fn first_entry(
    record: Record<'_>,
    properties: &Properties<'_>,
    reason: DeathReason,
    queue: &str,
    now: Millis,
) -> TableBuf {
    let keys: ArrayBuf = visible_keys(record, properties.headers.unwrap_or_default()).map(Value::String).collect();
    let expiration = properties.expiration.map(|text| ("original-expiration", Value::String(text)));
    (expiration.into_iter().collect::<TableBuf>())
        .with("count", Value::I64(1))
        .with("reason", reason.name())
        .with("queue", queue)
        .with("time", Value::Timestamp(now / 1000))
        .with("exchange", Value::String(record.exchange()))
        .with("routing-keys", Value::Array(keys.as_array()))
}
