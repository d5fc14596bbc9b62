//! Methods and messages as text. Brokers are compared by this text, so it leaves out just what may
//! differ between two right answers: the order of a table's keys, and the time of a death.

use std::fmt::{self, Debug};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use shardmq::amqp::{ArrayBuf, Method, Properties, Table, TableBuf, Value};
use xxhash_rust::xxh3::xxh3_64;

use crate::script::{Action, Content, PREFIX, Step};

/// Longer bodies are shown by their start, size and hash.
const SHOWN_BODY_BYTES: usize = 16;

pub fn method(method: Method<'_>) -> String {
    let text = tidy(method);
    // The variant only repeats the name of the struct inside it.
    text[text.find('(').unwrap() + 1..text.len() - 1].to_owned()
}

pub fn content(Content { properties, body }: &Content) -> String {
    let properties = match Properties::decode(properties) {
        Ok(properties) => {
            let headers = properties.headers.map(sorted);
            tidy(Properties { headers: headers.as_ref().map(TableBuf::as_table), ..properties })
        }
        Err(error) => format!("{error} in {properties:?}"),
    };
    match body.split_at_checked(SHOWN_BODY_BYTES) {
        Some((start, [_, ..])) => {
            format!("\"{}…\" ({} bytes, {:x}) {properties}", start.escape_ascii(), body.len(), xxh3_64(body) as u32)
        }
        _ => format!("\"{}\" {properties}", body.escape_ascii()),
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match &self.action {
            Action::Call(call) => method(call.get()),
            Action::Habit(call) => format!("always {}", method(call.get())),
            Action::Publish(publish, message) => format!("{} {}", method(publish.get()), content(message)),
            other => tidy(other),
        };
        write!(f, "{} {}", self.place, text.replace(PREFIX, ""))
    }
}

/// Sorts by key at every depth. Type tags stay: clients cast by them.
fn sorted(table: Table<'_>) -> TableBuf {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|&(key, _)| key);
    entries.into_iter().fold(TableBuf::default(), |out, (key, value)| match value {
        Value::Table(inner) => out.with(key, Value::Table(sorted(inner).as_table())),
        Value::Array(items) => {
            let tables: Vec<_> = items
                .iter()
                .map(|item| if let Value::Table(inner) = item { Some(sorted(inner)) } else { None })
                .collect();
            let items: ArrayBuf = (items.iter().zip(&tables))
                .map(|(item, table)| table.as_ref().map_or(item, |table| Value::Table(table.as_table())))
                .collect();
            out.with(key, Value::Array(items.as_array()))
        }
        Value::Timestamp(_) if key == b"time" => out.with(key, Value::Timestamp(0)),
        _ => out.with(key, value),
    })
}

/// `Debug` output with bytes as strings, and without the fields that are unset.
fn tidy(value: impl Debug) -> String {
    static BYTES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[[0-9]+(, [0-9]+)*\]").unwrap());
    static EMPTY: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(: |Some\(|String\()\[\]").unwrap());
    static UNSET: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" (ticket: 0|[a-z_]+: (false|None|\{\})),?").unwrap());
    let text = format!("{value:?}");
    let text = UNSET.replace_all(&text, "").replace(", }", " }").replace(" { }", "");
    let as_string = |list: &Captures<'_>| {
        let bytes: Vec<u8> = list[0].trim_matches(['[', ']']).split(", ").map(|byte| byte.parse().unwrap()).collect();
        format!("\"{}\"", bytes.escape_ascii()).replace("\\'", "'")
    };
    EMPTY.replace_all(&BYTES.replace_all(&text, as_string), "$1\"\"").into_owned()
}
