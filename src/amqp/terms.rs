//! Values as RabbitMQ's refusals spell them, which is as Erlang terms. Clients match on these texts.

use super::Value;

/// A reply text is cut at 255 bytes, so spelling out more items than this would be wasted.
const ITEMS_MAX: usize = 128;

pub fn type_name(value: Value<'_>) -> &'static str {
    match value {
        Value::Bool(_) => "bool",
        Value::I8(_) => "byte",
        Value::U8(_) => "unsignedbyte",
        Value::I16(_) => "short",
        Value::U16(_) => "unsignedshort",
        Value::I32(_) => "signedint",
        Value::U32(_) => "unsignedint",
        Value::I64(_) => "long",
        Value::F32(_) => "float",
        Value::F64(_) => "double",
        Value::Decimal { .. } => "decimal",
        Value::Timestamp(_) => "timestamp",
        Value::String(_) => "longstr",
        Value::Bytes(_) => "binary",
        Value::Array(_) => "array",
        Value::Table(_) => "table",
        Value::Void => "void",
    }
}

/// Like [`term`], but text stands bare.
pub fn plain(value: Value<'_>) -> String {
    match value {
        Value::String(text) | Value::Bytes(text) => String::from_utf8_lossy(text).into_owned(),
        _ => term(value),
    }
}

pub fn term(value: Value<'_>) -> String {
    let typed = |value| format!("{},{}", type_name(value), term(value));
    match value {
        Value::Bool(value) => value.to_string(),
        Value::F32(number) => format!("{:?}", f64::from(number)),
        Value::F64(number) => format!("{number:?}"),
        Value::Decimal { scale, value } => format!("{{{scale},{value}}}"),
        Value::Timestamp(seconds) => seconds.to_string(),
        Value::String(bytes) | Value::Bytes(bytes) => binary(bytes),
        Value::Array(array) => format!("[{}]", joined(array.iter().map(|item| format!("{{{}}}", typed(item))))),
        Value::Table(table) => {
            format!("[{}]", joined(table.iter().map(|(key, value)| format!("{{{},{}}}", binary(key), typed(value)))))
        }
        _ => value.as_integer().map_or_else(|| "undefined".to_owned(), |number| number.to_string()),
    }
}

pub fn binary(bytes: &[u8]) -> String {
    if !bytes.is_empty() && bytes.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n' | b'\r')) {
        format!("<<{:?}>>", String::from_utf8_lossy(bytes))
    } else {
        format!("<<{}>>", joined(bytes.iter().map(u8::to_string)))
    }
}

fn joined(items: impl Iterator<Item = String>) -> String {
    items.take(ITEMS_MAX).collect::<Vec<_>>().join(",")
}
