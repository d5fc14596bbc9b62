//! The primitive fields that methods, tables and properties are made of.

use thiserror::Error;

/// The most that a name, a routing key or a table's key can have.
pub const SHORT_STRING_MAX_BYTES: usize = u8::MAX as usize;

/// Why a frame's payload could not be read.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum DecodeError {
    #[error("a field runs past the end of its frame")]
    Truncated,
    #[error("bytes are left over after the last field")]
    TrailingBytes,
    #[error("Malformed UTF-8 in shortstr")]
    NotUtf8,
    #[error("unknown method: class {0}, method {1}")]
    UnknownMethod(u16, u16),
    #[error("unknown field type {0:#04x} in a table")]
    UnknownFieldType(u8),
    #[error("tables and arrays are nested more than {} deep", super::MAX_NESTING)]
    TooDeep,
    #[error("unknown property flags")]
    UnknownProperty,
}

/// A string with a 32-bit length. As fields, `&str` and `&[u8]` are short strings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LongStr<'a>(pub &'a [u8]);

pub(super) struct Reader<'a> {
    rest: &'a [u8],
    /// Consecutive booleans share an octet: this is the octet, and the bit to read next or 0.
    bits: u8,
    next_bit: u8,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(input: &'a [u8]) -> Self {
        Self { rest: input, bits: 0, next_bit: 0 }
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline(always)]
    pub fn read<T: Field<'a>>(&mut self) -> Result<T, DecodeError> {
        T::read(self)
    }

    #[inline]
    pub fn finish(self) -> Result<(), DecodeError> {
        if self.rest.is_empty() { Ok(()) } else { Err(DecodeError::TrailingBytes) }
    }

    #[inline(always)]
    fn take(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        self.next_bit = 0;
        self.rest.split_off(..length).ok_or(DecodeError::Truncated)
    }
}

pub(super) struct Writer<'o> {
    out: &'o mut Vec<u8>,
    /// The bit of the last octet that the next boolean takes, or 0 if it needs a new octet.
    next_bit: u8,
}

impl<'o> Writer<'o> {
    #[inline]
    pub fn new(out: &'o mut Vec<u8>) -> Self {
        Self { out, next_bit: 0 }
    }

    #[inline(always)]
    pub fn write<'a>(&mut self, field: impl Field<'a>) -> &mut Self {
        field.write(self);
        self
    }

    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        self.next_bit = 0;
        self.out.extend_from_slice(bytes);
    }
}

/// Lets `write` append to `out`, and puts how much that was in the four bytes that `out` ended with.
#[inline(always)]
pub(super) fn write_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    write(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
}

pub(super) trait Field<'a>: Copy {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError>;
    fn write(self, writer: &mut Writer<'_>);
}

macro_rules! big_endian_fields {
    ($($number:ty),*) => {$(
        impl Field<'_> for $number {
            #[inline(always)]
            fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                let bytes = reader.take(size_of::<Self>())?;
                Ok(Self::from_be_bytes(bytes.try_into().expect("took as many bytes as the type has")))
            }

            #[inline(always)]
            fn write(self, writer: &mut Writer<'_>) {
                writer.put(&self.to_be_bytes());
            }
        }
    )*};
}

big_endian_fields!(u8, u16, u32, u64, i8, i16, i32, i64, f32, f64);

impl Field<'_> for bool {
    #[inline(always)]
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        if reader.next_bit == 0 {
            reader.bits = reader.read()?;
            reader.next_bit = 1;
        }
        let set = reader.bits & reader.next_bit != 0;
        reader.next_bit <<= 1;
        Ok(set)
    }

    #[inline(always)]
    fn write(self, writer: &mut Writer<'_>) {
        if writer.next_bit == 0 {
            writer.out.push(u8::from(self));
            writer.next_bit = 1;
        } else if self && let Some(octet) = writer.out.last_mut() {
            *octet |= writer.next_bit;
        }
        writer.next_bit <<= 1;
    }
}

impl<'a> Field<'a> for &'a [u8] {
    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let length: u8 = reader.read()?;
        reader.take(length.into())
    }

    #[inline(always)]
    fn write(self, writer: &mut Writer<'_>) {
        let length = u8::try_from(self.len()).expect("a short string has at most 255 bytes");
        writer.write(length).put(self);
    }
}

impl<'a> Field<'a> for &'a str {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        str::from_utf8(reader.read()?).map_err(|_| DecodeError::NotUtf8)
    }

    #[inline(always)]
    fn write(self, writer: &mut Writer<'_>) {
        writer.write(self.as_bytes());
    }
}

impl<'a> Field<'a> for LongStr<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let length: u32 = reader.read()?;
        reader.take(length as usize).map(LongStr)
    }

    #[inline]
    fn write(self, writer: &mut Writer<'_>) {
        writer.write(self.0.len() as u32).put(self.0);
    }
}
