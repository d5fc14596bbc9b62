//! The API's JSON as lines for people: a table of many things, or a card of one.

use bytesize::ByteSize;
use console::{Alignment, measure_text_width, pad_str};
use indicatif::{HumanCount, HumanDuration};
use serde_json::Value;

use super::output::printable;

const GAP: &str = "  ";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Text,
    /// Rounded. One that is absent is zero, as the API leaves out the rates of idle queues.
    Count,
    Bytes,
    /// Of a fraction.
    Percent,
    Milliseconds,
}

/// A title, the JSON pointer to a value, and how to write that.
pub(super) type Column = (&'static str, &'static str, Form);

pub(super) fn cell(item: &Value, pointer: &str, form: Form) -> String {
    let value = item.pointer(pointer).unwrap_or(&Value::Null);
    let number = value.as_f64().unwrap_or_default();
    match form {
        Form::Text => printable(&text(value)),
        Form::Count => HumanCount(number.round() as u64).to_string(),
        Form::Bytes => ByteSize(number as u64).to_string(),
        Form::Percent => format!("{:.0}%", number * 100.0),
        Form::Milliseconds => HumanDuration(std::time::Duration::from_millis(number as u64)).to_string(),
    }
}

fn text(value: &Value) -> String {
    let inner = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match value {
        Value::Null => String::new(),
        Value::Bool(is) => if *is { "yes" } else { "no" }.to_owned(),
        Value::Array(items) => items.iter().map(inner).collect::<Vec<_>>().join(", "),
        Value::Object(all) => {
            all.iter().map(|(key, value)| format!("{key}={}", inner(value))).collect::<Vec<_>>().join(" ")
        }
        other => inner(other),
    }
}

/// The titles, and a line for each item.
pub(super) fn rows(columns: &[Column], items: &[Value]) -> Vec<String> {
    let titles = columns.iter().map(|(title, ..)| title.to_uppercase()).collect();
    let cells = |item| columns.iter().map(|&(_, pointer, form)| cell(item, pointer, form)).collect();
    let sides = columns.iter().map(|(.., form)| if *form == Form::Text { Alignment::Left } else { Alignment::Right });
    align(&std::iter::once(titles).chain(items.iter().map(cells)).collect::<Vec<_>>(), &sides.collect::<Vec<_>>())
}

/// A line for each column of which the item has something to say.
pub(super) fn card(columns: &[Column], item: &Value) -> Vec<String> {
    let present = columns.iter().filter(|(_, pointer, _)| item.pointer(pointer).is_some());
    let pairs = present.map(|&(title, pointer, form)| vec![title.to_owned(), cell(item, pointer, form)]);
    align(&pairs.filter(|pair| !pair[1].is_empty()).collect::<Vec<_>>(), &[Alignment::Left; 2])
}

fn align(rows: &[Vec<String>], sides: &[Alignment]) -> Vec<String> {
    let widest = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: Vec<_> = (0..sides.len()).map(widest).collect();
    let line = |row: &Vec<String>| {
        let padded = row.iter().zip(&widths).zip(sides).map(|((cell, &width), &side)| pad_str(cell, width, side, None));
        padded.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
