//! What a consumer wants of a stream.

use std::collections::BTreeSet;

use super::{Millis, Record};
use crate::amqp::Value;

const FILTER_HEADER: &str = "x-stream-filter-value";

#[derive(Debug)]
pub struct StreamReading {
    pub start: StreamStart,
    pub filter: Option<StreamFilter>,
}

#[derive(Clone, Copy, Debug)]
pub enum StreamStart {
    /// Or as near to it as the stream reaches.
    Offset(u64),
    Last,
    Time(Millis),
    /// So many milliseconds ago.
    Age(u64),
}

#[derive(Debug)]
pub struct StreamFilter {
    pub values: BTreeSet<Box<[u8]>>,
    /// Whether messages without a value pass.
    pub match_unfiltered: bool,
}

impl StreamFilter {
    pub fn passes(&self, record: Record<'_>) -> bool {
        match record.properties().headers.and_then(|headers| headers.get(FILTER_HEADER)) {
            Some(Value::String(value)) => self.values.contains(value),
            _ => self.match_unfiltered,
        }
    }
}
