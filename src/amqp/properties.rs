//! Content headers, and the message properties that they carry.

use super::field::{Reader, Writer};
use super::{DecodeError, Frame, FrameKind, Table};

/// The `delivery_mode` of a message that must survive a restart.
pub const PERSISTENT: u8 = 2;

/// The payload of a header frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_size: u64,
    /// Encoded [`Properties`], unchecked.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    /// The one class that has content.
    pub const BASIC_CLASS: u16 = 60;

    #[inline(always)]
    pub fn basic(body_size: u64, properties: &'a [u8]) -> Self {
        Self { class: Self::BASIC_CLASS, body_size, properties }
    }

    #[inline(always)]
    pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        let (class, _weight, body_size): (u16, u16, u64) = (reader.read()?, reader.read()?, reader.read()?);
        Ok(Self { class, body_size, properties: reader.rest() })
    }

    /// Appends the header as a whole frame.
    #[inline(always)]
    pub fn encode(&self, channel: u16, out: &mut Vec<u8>) {
        Frame::encode_with(
            FrameKind::Header,
            channel,
            out,
            #[inline(always)]
            |out| {
                Writer::new(out).write(u32::from(self.class) << 16).write(self.body_size);
                out.extend_from_slice(self.properties);
            },
        );
    }
}

macro_rules! properties {
    ($($bit:literal $name:ident: $type:ty),* $(,)?) => {
        /// A message's properties. Strings are bytes, because clients send what they like.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Properties<'a> { $(pub $name: Option<$type>),* }

        impl<'a> Properties<'a> {
            #[inline(always)]
            pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
                let mut reader = Reader::new(bytes);
                let flags: u16 = reader.read()?;
                if flags & !($(1 << $bit)|*) != 0 {
                    return Err(DecodeError::UnknownProperty);
                }
                let properties = Self {
                    $($name: if flags & 1 << $bit == 0 { None } else { Some(reader.read()?) }),*
                };
                reader.finish().map(|()| properties)
            }

            pub fn encode(&self, out: &mut Vec<u8>) {
                let mut writer = Writer::new(out);
                writer.write($(u16::from(self.$name.is_some()) << $bit)|*);
                $(if let Some(value) = self.$name {
                    writer.write(value);
                })*
            }
        }
    };
}

properties! {
    15 content_type: &'a [u8],
    14 content_encoding: &'a [u8],
    13 headers: Table<'a>,
    12 delivery_mode: u8,
    11 priority: u8,
    10 correlation_id: &'a [u8],
    9 reply_to: &'a [u8],
    8 expiration: &'a [u8],
    7 message_id: &'a [u8],
    6 timestamp: u64,
    5 kind: &'a [u8],
    4 user_id: &'a [u8],
    3 app_id: &'a [u8],
    2 cluster_id: &'a [u8],
}
