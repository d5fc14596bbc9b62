//! Protocol errors, in RabbitMQ's words.

use crate::amqp::terms::binary;
use crate::amqp::{DecodeError, Exception, FRAME_OVERHEAD_BYTES, Frame, FrameError, MethodId, ReplyCode};

/// An exception, and the method that it is about.
#[derive(Debug)]
pub(super) struct Fault {
    pub exception: Exception,
    pub method: MethodId,
}

impl From<Exception> for Fault {
    fn from(exception: Exception) -> Self {
        Self { exception, method: MethodId::default() }
    }
}

impl Fault {
    pub fn of(method: MethodId) -> impl Fn(Exception) -> Self {
        move |exception| Self { exception, method }
    }

    /// `input` starts with the frame in question.
    #[cold]
    pub fn framing(error: FrameError, input: &[u8]) -> Self {
        let payload = Frame::announced_payload(input);
        let (payload, cause) = match error {
            FrameError::UnknownKind(_) => (payload, "unknown_frame".to_owned()),
            FrameError::BadEnd(octet) => (payload, format!("{{invalid_frame_end_marker,{octet}}}")),
            FrameError::TooLarge { size, max } => {
                (&[][..], format!("{{frame_too_large,{size},{}}}", max - FRAME_OVERHEAD_BYTES))
            }
        };
        ReplyCode::FrameError.because(format!("{}: {cause}", octets(input[0], payload))).into()
    }

    #[cold]
    pub fn malformed(frame: Frame<'_>) -> Self {
        ReplyCode::FrameError.because(format!("{}: unknown_frame", octets(frame.kind as u8, frame.payload))).into()
    }

    #[cold]
    pub fn unexpected(frame: Frame<'_>) -> Self {
        ReplyCode::UnexpectedFrame.because(octets(frame.kind as u8, frame.payload)).into()
    }

    #[cold]
    pub fn undecodable(frame: Frame<'_>, error: DecodeError) -> Self {
        let Ok(method) = MethodId::of(frame.payload) else { return Self::malformed(frame) };
        match error {
            DecodeError::NotUtf8 => ReplyCode::FrameError.because(error).into(),
            // The connection's own methods hold passwords, and this text is logged.
            DecodeError::Truncated | DecodeError::TrailingBytes if frame.channel != 0 => Self::of(method)(
                ReplyCode::FrameError.because(format!("cannot decode {}", binary(&frame.payload[4..]))),
            ),
            _ => Self::of(method)(ReplyCode::FrameError.because(error)),
        }
    }
}

/// The start of a frame, as RabbitMQ quotes it.
fn octets(kind: u8, payload: &[u8]) -> String {
    const SHOWN: usize = 16;
    let which = if payload.len() > SHOWN { "first 16" } else { "all" };
    format!("type {kind}, {which} octets = {}", binary(&payload[..payload.len().min(SHOWN)]))
}
