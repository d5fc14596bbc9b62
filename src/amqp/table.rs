//! Field tables and arrays. A [`Table`] or [`Array`] is always well-formed: it is checked once,
//! when it is decoded, and its entries are read on demand.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::field::{Field, Reader, Writer, write_sized};
use super::{DecodeError, LongStr};

/// How deep tables and arrays may nest. It bounds the recursion of all that walks a value.
pub const MAX_NESTING: usize = 64;

/// A field's value, with the type tags of RabbitMQ's errata to the specification.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    Decimal {
        scale: u8,
        value: u32,
    },
    Timestamp(u64),
    /// Usually UTF-8, but not always.
    String(&'a [u8]),
    Bytes(&'a [u8]),
    Array(Array<'a>),
    Table(Table<'a>),
    Void,
}

impl<'a> Value<'a> {
    /// The number, whatever width the client chose for it.
    #[inline]
    pub fn as_integer(self) -> Option<i64> {
        match self {
            Self::I8(number) => Some(number.into()),
            Self::U8(number) => Some(number.into()),
            Self::I16(number) => Some(number.into()),
            Self::U16(number) => Some(number.into()),
            Self::I32(number) => Some(number.into()),
            Self::U32(number) => Some(number.into()),
            Self::I64(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_str(self) -> Option<&'a str> {
        if let Self::String(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    /// Appends an encoding that is the same for two values exactly if they mean the same:
    /// the width of numbers and the order of a table's entries make no difference.
    pub fn write_canonical(self, out: &mut Vec<u8>) {
        match self {
            Self::F32(number) => Self::F64(number.into()).write(out),
            Self::Table(table) => write_nested(b'F', out, |out| table.write_canonical(out)),
            Self::Array(array) => {
                write_nested(b'A', out, |out| array.iter().for_each(|item| item.write_canonical(out)))
            }
            _ => self.as_integer().map_or(self, Self::I64).write(out),
        }
    }

    /// Reads one value, without looking inside an array or table.
    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(match reader.read::<u8>()? {
            b't' => Self::Bool(reader.read::<u8>()? != 0),
            b'b' => Self::I8(reader.read()?),
            b'B' => Self::U8(reader.read()?),
            b's' => Self::I16(reader.read()?),
            b'u' => Self::U16(reader.read()?),
            b'I' => Self::I32(reader.read()?),
            b'i' => Self::U32(reader.read()?),
            b'l' | b'L' => Self::I64(reader.read()?),
            b'f' => Self::F32(reader.read()?),
            b'd' => Self::F64(reader.read()?),
            b'D' => Self::Decimal { scale: reader.read()?, value: reader.read()? },
            b'T' => Self::Timestamp(reader.read()?),
            b'S' => Self::String(reader.read::<LongStr>()?.0),
            b'x' => Self::Bytes(reader.read::<LongStr>()?.0),
            b'A' => Self::Array(Array(reader.read::<LongStr>()?.0)),
            b'F' => Self::Table(Table(reader.read::<LongStr>()?.0)),
            b'V' => Self::Void,
            other => return Err(DecodeError::UnknownFieldType(other)),
        })
    }

    fn write(self, out: &mut Vec<u8>) {
        let mut writer = Writer::new(out);
        match self {
            Self::Bool(value) => writer.write(b't').write(u8::from(value)),
            Self::I8(value) => writer.write(b'b').write(value),
            Self::U8(value) => writer.write(b'B').write(value),
            Self::I16(value) => writer.write(b's').write(value),
            Self::U16(value) => writer.write(b'u').write(value),
            Self::I32(value) => writer.write(b'I').write(value),
            Self::U32(value) => writer.write(b'i').write(value),
            Self::I64(value) => writer.write(b'l').write(value),
            Self::F32(value) => writer.write(b'f').write(value),
            Self::F64(value) => writer.write(b'd').write(value),
            Self::Decimal { scale, value } => writer.write(b'D').write(scale).write(value),
            Self::Timestamp(value) => writer.write(b'T').write(value),
            Self::String(bytes) => writer.write(b'S').write(LongStr(bytes)),
            Self::Bytes(bytes) => writer.write(b'x').write(LongStr(bytes)),
            Self::Array(array) => writer.write(b'A').write(LongStr(array.0)),
            Self::Table(table) => writer.write(b'F').write(table),
            Self::Void => writer.write(b'V'),
        };
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::String(text.as_bytes())
    }
}

/// Appends a table or array whose content `write_content` appends.
fn write_nested(tag: u8, out: &mut Vec<u8>, write_content: impl FnOnce(&mut Vec<u8>)) {
    Writer::new(out).write(tag).write(0u32);
    write_sized(out, write_content);
}

/// Checks the entries of a table (`keyed`) or the items of an array.
fn check(bytes: &[u8], keyed: bool, depth: usize) -> Result<(), DecodeError> {
    if depth > MAX_NESTING {
        return Err(DecodeError::TooDeep);
    }
    let mut reader = Reader::new(bytes);
    while !reader.rest().is_empty() {
        if keyed {
            reader.read::<&[u8]>()?;
        }
        match Value::read(&mut reader)? {
            Value::Table(table) => check(table.0, true, depth + 1)?,
            Value::Array(array) => check(array.0, false, depth + 1)?,
            _ => {}
        }
    }
    Ok(())
}

/// A borrowed field table. `==` compares bytes; see [`Table::canonical`] for meaning.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Table<'a>(&'a [u8]);

impl<'a> Table<'a> {
    /// Checks a table's entries, given without the length that precedes them on the wire.
    pub fn decode(entries: &'a [u8]) -> Result<Self, DecodeError> {
        check(entries, true, 1).map(|()| Self(entries))
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Some((reader.read().ok()?, Value::read(&mut reader).ok()?)))
    }

    /// The first value under `key`.
    pub fn get(self, key: &str) -> Option<Value<'a>> {
        self.iter().find_map(|(name, value)| (name == key.as_bytes()).then_some(value))
    }

    /// The same table sorted by key, with its values as [`Value::write_canonical`] writes them.
    pub fn canonical(self) -> TableBuf {
        let mut out = Vec::new();
        self.write_canonical(&mut out);
        TableBuf(out)
    }

    /// Runs for each message that is routed by a nested header, so it sorts on the stack.
    fn write_canonical(self, out: &mut Vec<u8>) {
        let mut entries: SmallVec<[_; 16]> = self.iter().collect();
        entries.sort_by_key(|&(key, _)| key);
        for (key, value) in entries {
            Writer::new(out).write(key);
            value.write_canonical(out);
        }
    }

    pub fn to_buf(self) -> TableBuf {
        TableBuf(self.0.to_vec())
    }

    /// A copy that ends with this entry, and has no other under its key.
    pub fn with_only(self, key: &str, value: Value<'_>) -> TableBuf {
        let mut table = TableBuf(Vec::with_capacity(self.0.len() + key.len() + 16));
        self.iter().filter(|(other, _)| *other != key.as_bytes()).for_each(|(other, value)| table.push(other, value));
        table.with(key, value)
    }
}

impl<'a> Field<'a> for Table<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Self::decode(reader.read::<LongStr>()?.0)
    }

    fn write(self, writer: &mut Writer<'_>) {
        writer.write(LongStr(self.0));
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(key, value)| (String::from_utf8_lossy(key), value))).finish()
    }
}

/// An owned field table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Vec<u8>")]
pub struct TableBuf(Vec<u8>);

impl TryFrom<Vec<u8>> for TableBuf {
    type Error = DecodeError;

    fn try_from(entries: Vec<u8>) -> Result<Self, DecodeError> {
        Table::decode(&entries)?;
        Ok(Self(entries))
    }
}

impl TableBuf {
    pub fn push<'v>(&mut self, key: impl AsRef<[u8]>, value: impl Into<Value<'v>>) {
        Writer::new(&mut self.0).write(key.as_ref());
        value.into().write(&mut self.0);
    }

    #[must_use]
    pub fn with<'v>(mut self, key: impl AsRef<[u8]>, value: impl Into<Value<'v>>) -> Self {
        self.push(key, value);
        self
    }

    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

impl<'v, K: AsRef<[u8]>> FromIterator<(K, Value<'v>)> for TableBuf {
    fn from_iter<I: IntoIterator<Item = (K, Value<'v>)>>(entries: I) -> Self {
        entries.into_iter().fold(Self::default(), |table, (key, value)| table.with(key, value))
    }
}

/// A borrowed field array.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Array<'a>(&'a [u8]);

impl<'a> Array<'a> {
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Value::read(&mut reader).ok())
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// An owned field array.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ArrayBuf(Vec<u8>);

impl ArrayBuf {
    pub fn as_array(&self) -> Array<'_> {
        Array(&self.0)
    }
}

impl<'v> FromIterator<Value<'v>> for ArrayBuf {
    fn from_iter<I: IntoIterator<Item = Value<'v>>>(items: I) -> Self {
        let mut out = Vec::new();
        items.into_iter().for_each(|item| item.write(&mut out));
        Self(out)
    }
}
