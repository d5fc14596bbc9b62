//! A client that says whatever the tape does. It checks that all that it hears is well-formed, and
//! answers a close, so that a refusal doesn't end the session.

use std::collections::BTreeMap;

use shardmq::amqp::method::*;
use shardmq::amqp::{ContentHeader, Frame, FrameKind, PROTOCOL_HEADER, Properties};

use crate::clients::{Network, Wire};
use crate::frames;
use crate::machine::Machine;
use crate::tape::Tape;

const CHANNELS: [u16; 2] = [1, 2];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Expecting {
    #[default]
    Method,
    Header,
    Body(u64),
}

#[derive(Default)]
struct Channel {
    expecting: Expecting,
    tags: Vec<u64>,
}

pub struct Peer {
    wire: Wire,
    heard: Vec<u8>,
    channels: BTreeMap<u16, Channel>,
    /// The broker has closed the connection, or may be waiting for the rest of a frame.
    is_spent: bool,
}

impl Peer {
    pub fn connect(machine: &mut Machine, tape: &mut Tape) -> Self {
        let wire = machine.connect().expect("the broker takes a connection");
        let mut peer = Self { wire, heard: Vec::new(), channels: BTreeMap::new(), is_spent: false };
        let mut bytes = Vec::new();
        frames::handshake(tape, &mut bytes);
        CHANNELS.into_iter().for_each(|channel| ChannelOpen::default().encode(channel, &mut bytes));
        (0..tape.below(5)).for_each(|_| frames::declare_queue(tape, CHANNELS[0], &mut bytes));
        peer.send(bytes, tape);
        peer
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent || self.wire.borrow().is_closed
    }

    pub fn speak(&mut self, tape: &mut Tape) {
        let (channel, mut bytes) = (tape.pick(&CHANNELS), Vec::new());
        frames::request(tape, channel, &mut self.channels.entry(channel).or_default().tags, &mut bytes);
        self.send(bytes, tape);
    }

    fn send(&mut self, mut bytes: Vec<u8>, tape: &mut Tape) {
        match tape.below(32) {
            30 => bytes = mangle_a_payload(&bytes, tape),
            31 => {
                tape.mangle(&mut bytes);
                self.is_spent = tape.flag();
            }
            _ => {}
        }
        self.wire.borrow_mut().to_broker.append(&mut bytes);
    }

    pub fn listen(&mut self) {
        let wire = &mut *self.wire.borrow_mut();
        self.heard.append(&mut wire.to_client);
        if self.heard.starts_with(&PROTOCOL_HEADER[..1]) {
            return assert!(PROTOCOL_HEADER.starts_with(&self.heard));
        }
        let mut rest = &self.heard[..];
        while let Some(Frame { kind, channel: number, payload }) = Frame::take(&mut rest, usize::MAX).expect("a frame")
        {
            let channel = self.channels.entry(number).or_default();
            let missing = |bytes| if bytes == 0 { Expecting::Method } else { Expecting::Body(bytes) };
            channel.expecting = match (channel.expecting, kind) {
                (Expecting::Method, FrameKind::Heartbeat) if number == 0 => Expecting::Method,
                (Expecting::Method, FrameKind::Method) => {
                    let method = Method::decode(payload).expect("the broker sends valid methods");
                    self.is_spent |= matches!(method, Method::ConnectionClose(_) | Method::ConnectionCloseOk(_));
                    channel.answer(number, method, &mut wire.to_broker)
                }
                (Expecting::Header, FrameKind::Header) => {
                    let header = ContentHeader::decode(payload).expect("the broker sends valid headers");
                    Properties::decode(header.properties).expect("the broker sends valid properties");
                    missing(header.body_size)
                }
                (Expecting::Body(bytes), FrameKind::Body) if payload.len() as u64 <= bytes => {
                    missing(bytes - payload.len() as u64)
                }
                (expecting, kind) => panic!("a {kind:?} frame in place of a {expecting:?}"),
            };
        }
        self.heard.drain(..self.heard.len() - rest.len());
    }
}

impl Channel {
    fn answer(&mut self, number: u16, method: Method, out: &mut Vec<u8>) -> Expecting {
        match method {
            Method::BasicDeliver(BasicDeliver { delivery_tag, .. })
            | Method::BasicGetOk(BasicGetOk { delivery_tag, .. }) => {
                self.tags.push(delivery_tag);
                return Expecting::Header;
            }
            Method::BasicReturn(_) => return Expecting::Header,
            Method::ChannelOpenOk(_) => self.tags.clear(),
            Method::ChannelClose(_) => {
                ChannelCloseOk {}.encode(number, out);
                ChannelOpen::default().encode(number, out);
            }
            Method::ConnectionClose(_) => ConnectionCloseOk {}.encode(0, out),
            _ => {}
        }
        Expecting::Method
    }
}

/// The frames stay frames, so that the damage gets as far as the parsers of methods, properties and tables.
fn mangle_a_payload(bytes: &[u8], tape: &mut Tape) -> Vec<u8> {
    let mut rest = bytes.strip_prefix(&PROTOCOL_HEADER).unwrap_or(bytes);
    let mut out = bytes[..bytes.len() - rest.len()].to_vec();
    let frames: Vec<_> = std::iter::from_fn(|| Frame::take(&mut rest, usize::MAX).expect("a frame")).collect();
    let chosen = tape.below(frames.len());
    for (index, frame) in frames.into_iter().enumerate() {
        let mut payload = frame.payload.to_vec();
        if index == chosen {
            tape.mangle(&mut payload);
        }
        Frame { payload: &payload, ..frame }.encode(&mut out);
    }
    out
}
