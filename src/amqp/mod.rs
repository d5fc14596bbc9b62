//! The AMQP 0-9-1 wire format: frames, methods, field tables and message properties.
//!
//! Decoding borrows from its input and allocates nothing. Encoding appends to a `Vec<u8>`.

mod field;
mod frame;
pub mod method;
mod properties;
mod reply;
mod table;
pub mod terms;

pub use field::{DecodeError, LongStr, SHORT_STRING_MAX_BYTES};
pub use frame::{
    FRAME_END, FRAME_HEADER_BYTES, FRAME_MIN_BYTES, FRAME_OVERHEAD_BYTES, Frame, FrameError, FrameKind, PROTOCOL_HEADER,
};
pub use method::{Encode, Method, MethodId};
pub use properties::{ContentHeader, PERSISTENT, Properties};
pub use reply::{Exception, ReplyCode};
pub use table::{Array, ArrayBuf, MAX_NESTING, Table, TableBuf, Value};
