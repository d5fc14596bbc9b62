//! AMQP's values in JSON, and the looseness that RabbitMQ's tools rely on.

use std::ops::Deref;
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value as Json};

use super::failure::{Answer, Failure};
use crate::amqp::{ArrayBuf, SHORT_STRING_MAX_BYTES, Table, TableBuf, Value};

/// An empty text is an empty object.
pub(super) fn parse<T: DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    serde_json::from_slice(if text.is_empty() { b"{}" } else { text })
}

/// Text that fits an AMQP short string.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Option<String>")]
pub(super) struct Name(pub Arc<str>);

impl Name {
    pub fn checked(text: &str) -> Answer<Self> {
        Self::try_from(Some(text.to_owned())).map_err(Failure::bad_request)
    }
}

impl TryFrom<Option<String>> for Name {
    type Error = &'static str;

    fn try_from(text: Option<String>) -> Result<Self, Self::Error> {
        let text = text.unwrap_or_default();
        if text.len() <= SHORT_STRING_MAX_BYTES {
            Ok(Self(text.into()))
        } else {
            Err("a name or key is longer than 255 bytes")
        }
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<T: Clone + Into<Arc<str>>> From<&T> for Name {
    fn from(text: &T) -> Self {
        Self(text.clone().into())
    }
}

/// A number or a boolean, which may also come in quotes, or be null.
pub(super) fn loose<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(input: D) -> Result<T, D::Error> {
    match Json::deserialize(input)? {
        Json::Null => Ok(T::default()),
        Json::String(text) => serde_json::from_str(&text.to_lowercase()).map_err(D::Error::custom),
        value => T::deserialize(value).map_err(D::Error::custom),
    }
}

/// An object, which Erlang writes as a list if it is empty.
pub(super) fn object<'de, D: Deserializer<'de>>(input: D) -> Result<Map<String, Json>, D::Error> {
    match Json::deserialize(input)? {
        Json::Object(entries) => Ok(entries),
        Json::Null => Ok(Map::new()),
        Json::Array(items) if items.is_empty() => Ok(Map::new()),
        _ => Err(D::Error::custom("expected an object")),
    }
}

/// A list, or one text with commas.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Tags {
    List(Vec<String>),
    Text(String),
}

impl From<Tags> for Vec<String> {
    fn from(tags: Tags) -> Self {
        match tags {
            Tags::List(list) => list,
            Tags::Text(text) => text.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(Into::into).collect(),
        }
    }
}

/// A field table as an object.
#[derive(Clone, Default)]
pub(super) struct Fields(pub TableBuf);

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        Field(Value::Table(self.0.as_table())).serialize(output)
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let table = table_of(&object(input)?).map_err(D::Error::custom)?;
        Table::decode(table.as_table().as_bytes()).map_err(D::Error::custom)?;
        Ok(Self(table))
    }
}

fn table_of(entries: &Map<String, Json>) -> Result<TableBuf, &'static str> {
    entries.iter().try_fold(TableBuf::default(), |table, (key, value)| {
        Ok(table.with(&*Name::try_from(Some(key.clone()))?, Owned::of(value)?.as_value()))
    })
}

/// A [`Value`] only borrows an array or a table, so something has to hold those while it is written.
enum Owned<'j> {
    Plain(Value<'j>),
    Array(ArrayBuf),
    Table(TableBuf),
}

impl<'j> Owned<'j> {
    fn of(value: &'j Json) -> Result<Self, &'static str> {
        Ok(match value {
            Json::Null => Self::Plain(Value::Void),
            Json::Bool(value) => Self::Plain(Value::Bool(*value)),
            Json::Number(number) => Self::Plain(
                number.as_i64().map(Value::I64).or(number.as_f64().map(Value::F64)).ok_or("a number is too large")?,
            ),
            Json::String(text) => Self::Plain(text.as_str().into()),
            Json::Array(items) => {
                let items = items.iter().map(Self::of).collect::<Result<Vec<_>, _>>()?;
                Self::Array(items.iter().map(Owned::as_value).collect())
            }
            Json::Object(entries) => Self::Table(table_of(entries)?),
        })
    }

    fn as_value(&self) -> Value<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::Array(array) => Value::Array(array.as_array()),
            Self::Table(table) => Value::Table(table.as_table()),
        }
    }
}

struct Field<'v>(Value<'v>);

impl Serialize for Field<'_> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Bool(value) => value.serialize(output),
            Value::F32(number) => number.serialize(output),
            Value::F64(number) => number.serialize(output),
            Value::Decimal { scale, value } => (f64::from(value) / 10f64.powi(scale.into())).serialize(output),
            Value::Timestamp(seconds) => seconds.serialize(output),
            Value::String(bytes) | Value::Bytes(bytes) => String::from_utf8_lossy(bytes).serialize(output),
            Value::Array(array) => output.collect_seq(array.iter().map(Field)),
            Value::Table(table) => {
                output.collect_map(table.iter().map(|(key, value)| (String::from_utf8_lossy(key), Field(value))))
            }
            integer_or_void => integer_or_void.as_integer().serialize(output),
        }
    }
}
