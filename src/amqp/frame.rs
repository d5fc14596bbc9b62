//! Frames: type, channel and payload size, then the payload, then an end octet.

use thiserror::Error;

use super::MethodId;
use super::field::write_sized;

pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";
pub const FRAME_HEADER_BYTES: usize = 7;
pub const FRAME_OVERHEAD_BYTES: usize = FRAME_HEADER_BYTES + 1;
/// The smallest `frame_max` that peers may agree on.
pub const FRAME_MIN_BYTES: usize = 4096;
pub const FRAME_END: u8 = 0xCE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

/// After any of these the stream can't be cut into frames any more.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum FrameError {
    #[error("unknown frame type {0}")]
    UnknownKind(u8),
    #[error("a frame of {size} bytes is larger than the maximum of {max}")]
    TooLarge { size: usize, max: usize },
    #[error("invalid frame end marker {0}")]
    BadEnd(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    pub const HEARTBEAT: Frame<'static> = Frame { kind: FrameKind::Heartbeat, channel: 0, payload: &[] };

    /// Takes the first frame off `input`, or leaves `input` alone if the frame isn't whole yet.
    #[inline(always)]
    pub fn take(input: &mut &'a [u8], max_payload: usize) -> Result<Option<Self>, FrameError> {
        let Some((header, rest)) = input.split_first_chunk::<FRAME_HEADER_BYTES>() else { return Ok(None) };
        let kind = match header[0] {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(FrameError::UnknownKind(other)),
        };
        let size = payload_size(header);
        if size > max_payload {
            return Err(FrameError::TooLarge { size, max: max_payload });
        }
        match rest.split_at_checked(size) {
            Some((payload, [FRAME_END, rest @ ..])) => {
                *input = rest;
                Ok(Some(Frame { kind, channel: u16::from_be_bytes([header[1], header[2]]), payload }))
            }
            Some((_, [end, ..])) => Err(FrameError::BadEnd(*end)),
            _ => Ok(None),
        }
    }

    /// How many more bytes the frame that `start` begins needs before `take` can say more.
    pub fn missing_bytes(start: &[u8]) -> usize {
        start.first_chunk().map_or(FRAME_HEADER_BYTES, |header| payload_size(header) + FRAME_OVERHEAD_BYTES)
            - start.len()
    }

    /// If `header` announces a body of `min_size` or more: takes what `input` has of it as a frame of
    /// its own, and leaves `header` announcing the rest. A last byte always stays with the end octet.
    pub fn split_body(header: &mut [u8; FRAME_HEADER_BYTES], input: &mut &'a [u8], min_size: usize) -> Option<Self> {
        let size = Some(payload_size(header)).filter(|&size| header[0] == FrameKind::Body as u8 && size >= min_size)?;
        let payload = input.split_off(..input.len().min(size - 1))?;
        header[3..].copy_from_slice(&((size - payload.len()) as u32).to_be_bytes());
        Some(Frame { kind: FrameKind::Body, channel: u16::from_be_bytes([header[1], header[2]]), payload })
    }

    /// As much as there is of the payload of the frame that `start` begins.
    pub fn announced_payload(start: &[u8]) -> &[u8] {
        start.split_first_chunk().map_or(&[], |(header, rest)| &rest[..payload_size(header).min(rest.len())])
    }

    /// Which method the frame has, if it has one.
    pub fn method_id(&self) -> Option<MethodId> {
        MethodId::of(self.payload).ok().filter(|_| self.kind == FrameKind::Method)
    }

    /// The bytes that precede the payload.
    #[inline(always)]
    pub fn header(&self) -> [u8; FRAME_HEADER_BYTES] {
        let [c0, c1] = self.channel.to_be_bytes();
        let [s0, s1, s2, s3] = (self.payload.len() as u32).to_be_bytes();
        [self.kind as u8, c0, c1, s0, s1, s2, s3]
    }

    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.header());
        out.extend_from_slice(self.payload);
        out.push(FRAME_END);
    }

    /// Appends a frame whose payload `write_payload` appends.
    #[inline(always)]
    pub(super) fn encode_with(
        kind: FrameKind,
        channel: u16,
        out: &mut Vec<u8>,
        write_payload: impl FnOnce(&mut Vec<u8>),
    ) {
        out.extend_from_slice(&Frame { kind, channel, payload: &[] }.header());
        write_sized(out, write_payload);
        out.push(FRAME_END);
    }
}

#[inline(always)]
fn payload_size(header: &[u8; FRAME_HEADER_BYTES]) -> usize {
    u32::from_be_bytes([header[3], header[4], header[5], header[6]]) as usize
}
