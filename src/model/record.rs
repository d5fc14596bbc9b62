//! A message as the broker holds it: one run of bytes, written once by the publisher's shard and
//! the same in mail, in queues and on disk. `docs/formats.md` gives the layout.

use std::num::IntErrorKind;
use std::ops::Range;

use super::Millis;
use crate::amqp::{PERSISTENT, Properties, Table, Value};
use crate::limits::TTL_MAX_MS;

// Offsets in the header.
const LENGTH: usize = 0;
const PROPERTIES_LENGTH: usize = 4;
const HIDDEN_LENGTH: usize = 8;
const TIME: usize = 12;
const FLAGS: usize = 20;
const PRIORITY: usize = 21;
const EXCHANGE_LENGTH: usize = 22;
const KEY_LENGTH: usize = 23;
const HEADER_BYTES: usize = 24;

// Bits of the flags.
const IS_PERSISTENT: u8 = 1;
const EXPIRES: u8 = 2;

/// The least time that consumers get to come to a message that waits behind others.
const OFFER_MS: u64 = 10;

pub const DELAY_HEADER: &str = "x-delay";

/// What a queue needs to know of a message's properties.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traits {
    pub persistent: bool,
    pub expires: bool,
    pub priority: u8,
}

impl Traits {
    #[inline]
    pub fn of(properties: &Properties<'_>) -> Self {
        Self {
            persistent: properties.delivery_mode == Some(PERSISTENT),
            expires: properties.expiration.is_some(),
            priority: properties.priority.unwrap_or(0),
        }
    }
}

/// The `expiration` property as a number, if it is one that a time to live may be.
pub fn parse_expiration(text: &[u8]) -> Option<u64> {
    let number: i64 = str::from_utf8(text).ok()?.parse().ok()?;
    u64::try_from(number).ok().filter(|&ttl| ttl <= TTL_MAX_MS)
}

/// How long a delayed exchange holds the message, if at all. Clients write the number in any form.
pub fn delay_ms(properties: &Properties<'_>) -> Option<u64> {
    let delay = match properties.headers?.get(DELAY_HEADER)? {
        Value::F32(number) => number as i64,
        Value::F64(number) => number as i64,
        Value::String(text) | Value::Bytes(text) => match str::from_utf8(text).ok()?.parse::<i64>() {
            Err(error) if *error.kind() == IntErrorKind::PosOverflow => i64::MAX,
            number => number.ok()?,
        },
        other => other.as_integer()?,
    };
    u64::try_from(delay).ok().filter(|&delay| delay > 0)
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    header: &'a [u8; HEADER_BYTES],
    bytes: &'a [u8],
}

impl<'a> Record<'a> {
    /// The record that `bytes` starts with.
    #[inline(always)]
    pub fn first(bytes: &'a [u8]) -> Self {
        let header = bytes.first_chunk().expect("a record starts with its header");
        Self { header, bytes: &bytes[..length_at(header, LENGTH)] }
    }

    /// The record that is all of `bytes`, if each of its parts can be read.
    #[inline]
    pub fn checked(bytes: &'a [u8]) -> Option<Self> {
        let header = bytes.first_chunk().filter(|header| length_at(header, LENGTH) == bytes.len())?;
        let record = Self { header, bytes };
        Properties::decode(bytes.get(record.properties_at())?).ok()?;
        Table::decode(record.hidden_headers()).ok().map(|_| record)
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn time(self) -> Millis {
        u64::from_le_bytes(self.header[TIME..TIME + 8].try_into().expect("eight bytes"))
    }

    #[inline(always)]
    pub fn set_time(record: &mut [u8], time: Millis) {
        record[TIME..TIME + 8].copy_from_slice(&time.to_le_bytes());
    }

    #[inline]
    pub fn traits(self) -> Traits {
        let flags = self.header[FLAGS];
        Traits {
            persistent: flags & IS_PERSISTENT != 0,
            expires: flags & EXPIRES != 0,
            priority: self.header[PRIORITY],
        }
    }

    #[inline(always)]
    pub fn exchange(self) -> &'a [u8] {
        &self.bytes[exchange_at(self.header)]
    }

    #[inline(always)]
    pub fn routing_key(self) -> &'a [u8] {
        &self.bytes[key_at(self.header)]
    }

    /// The entries of a table of headers that consumers must not see.
    pub fn hidden_headers(self) -> &'a [u8] {
        &self.bytes[key_at(self.header).end..self.properties_at().start]
    }

    /// The properties as the publisher encoded them.
    #[inline(always)]
    pub fn encoded_properties(self) -> &'a [u8] {
        &self.bytes[self.properties_at()]
    }

    pub fn properties(self) -> Properties<'a> {
        Properties::decode(self.encoded_properties()).expect("properties were checked when they were published")
    }

    #[inline(always)]
    pub fn body(self) -> &'a [u8] {
        &self.bytes[self.properties_at().end..]
    }

    /// The message's own time to live.
    #[inline]
    pub fn ttl_ms(self) -> Option<u64> {
        if self.traits().expires { self.properties().expiration.and_then(parse_expiration) } else { None }
    }

    /// When its own time to live is over, if it waits behind others.
    pub fn expires_at(self) -> Option<Millis> {
        // The time is rounded down, and nothing may expire early.
        self.ttl_ms().map(|ttl_ms| self.time().saturating_add(ttl_ms.max(OFFER_MS) + 1))
    }

    /// Its `expiration` is only a property from now on.
    pub fn exempt_from_expiry(record: &mut [u8]) {
        record[FLAGS] &= !EXPIRES;
    }

    /// A copy of the record in which the header has this value.
    pub fn with_header(self, name: &str, value: Value<'_>) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write_with_header(name, value, &mut bytes);
        bytes
    }

    /// The most that the record takes with a number under this name: with a table's length, the name's and a type.
    pub fn bytes_with_header(self, name: &str) -> usize {
        self.bytes.len() + size_of::<u32>() + 1 + name.len() + 1 + size_of::<u64>()
    }

    pub fn write_with_header(self, name: &str, value: Value<'_>, out: &mut Vec<u8>) {
        let (start, properties) = (out.len(), self.properties());
        let headers = properties.headers.unwrap_or_default().with_only(name, value);
        out.reserve(self.bytes_with_header(name));
        out.extend_from_slice(&self.bytes[..self.properties_at().start]);
        let properties_start = out.len();
        Properties { headers: Some(headers.as_table()), ..properties }.encode(out);
        let properties_length = out.len() - properties_start;
        out.extend_from_slice(self.body());
        let record = &mut out[start..];
        put_length(record, LENGTH, record.len());
        put_length(record, PROPERTIES_LENGTH, properties_length);
    }

    #[inline(always)]
    fn properties_at(self) -> Range<usize> {
        let start = key_at(self.header).end + length_at(self.header, HIDDEN_LENGTH);
        start..start + length_at(self.header, PROPERTIES_LENGTH)
    }
}

/// Iterates over records that lie end to end.
#[derive(Clone, Copy)]
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        if self.0.is_empty() {
            return None;
        }
        let record = Record::first(self.0);
        self.0 = &self.0[record.bytes.len()..];
        Some(record)
    }
}

/// All that a record holds between its routing key and its body.
pub struct Content<'a> {
    pub hidden_headers: &'a [u8],
    pub properties: &'a [u8],
    pub traits: Traits,
    pub time: Millis,
    pub body_bytes: usize,
}

/// Builds the part of a record that precedes the body. Reused from message to message, it also
/// remembers the last route.
pub struct RecordHead(Vec<u8>);

impl Default for RecordHead {
    fn default() -> Self {
        Self(vec![0; HEADER_BYTES])
    }
}

impl RecordHead {
    /// A whole record, for a message that doesn't come from a channel.
    pub fn assemble(exchange: &[u8], routing_key: &[u8], content: &Content<'_>, body: &[u8]) -> Vec<u8> {
        let mut head = Self::default();
        head.set_route(exchange, routing_key);
        head.set_content(content);
        [head.as_bytes(), body].concat()
    }

    #[inline(always)]
    pub fn set_route(&mut self, exchange: &[u8], routing_key: &[u8]) {
        self.0.truncate(HEADER_BYTES);
        self.0[EXCHANGE_LENGTH] = exchange.len() as u8;
        self.0[KEY_LENGTH] = routing_key.len() as u8;
        self.0.extend_from_slice(exchange);
        self.0.extend_from_slice(routing_key);
    }

    #[inline(always)]
    pub fn set_content(&mut self, content: &Content<'_>) {
        self.0.truncate(key_at(self.header()).end);
        if !content.hidden_headers.is_empty() {
            self.0.extend_from_slice(content.hidden_headers);
        }
        self.0.extend_from_slice(content.properties);
        let length = self.0.len() + content.body_bytes;
        let header = &mut self.0[..HEADER_BYTES];
        put_length(header, LENGTH, length);
        put_length(header, PROPERTIES_LENGTH, content.properties.len());
        put_length(header, HIDDEN_LENGTH, content.hidden_headers.len());
        Record::set_time(header, content.time);
        header[FLAGS] =
            (u8::from(content.traits.persistent) * IS_PERSISTENT) | (u8::from(content.traits.expires) * EXPIRES);
        header[PRIORITY] = content.traits.priority;
    }

    /// Gives back the memory of large properties.
    pub fn forget_content(&mut self) {
        self.0.truncate(key_at(self.header()).end);
        self.0.shrink_to_fit();
    }

    #[inline(always)]
    pub fn exchange(&self) -> &[u8] {
        &self.0[exchange_at(self.header())]
    }

    #[inline(always)]
    pub fn routing_key(&self) -> &[u8] {
        &self.0[key_at(self.header())]
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline(always)]
    fn header(&self) -> &[u8; HEADER_BYTES] {
        self.0.first_chunk().expect("a head starts with its header")
    }
}

#[inline(always)]
fn exchange_at(header: &[u8; HEADER_BYTES]) -> Range<usize> {
    HEADER_BYTES..HEADER_BYTES + usize::from(header[EXCHANGE_LENGTH])
}

#[inline(always)]
fn key_at(header: &[u8; HEADER_BYTES]) -> Range<usize> {
    let start = exchange_at(header).end;
    start..start + usize::from(header[KEY_LENGTH])
}

#[inline(always)]
fn length_at(header: &[u8; HEADER_BYTES], at: usize) -> usize {
    u32::from_le_bytes(header[at..at + 4].try_into().expect("four bytes")) as usize
}

#[inline(always)]
fn put_length(header: &mut [u8], at: usize, length: usize) {
    header[at..at + 4].copy_from_slice(&(length as u32).to_le_bytes());
}
