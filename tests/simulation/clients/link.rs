//! A client's connection, in real frames over whatever carries bytes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Deref;
use std::rc::Rc;

use shardmq::amqp::method::*;
use shardmq::amqp::{ContentHeader, FRAME_OVERHEAD_BYTES, Frame, FrameKind, LongStr, PROTOCOL_HEADER, Properties};
use shardmq::limits::FRAME_MAX_BYTES;

#[derive(Default)]
pub struct InFlight {
    pub to_broker: Vec<u8>,
    pub to_client: Vec<u8>,
}

/// The bytes on their way over one connection. The client has one end, and the network the other.
#[derive(Clone, Default)]
pub struct Wire(Rc<RefCell<InFlight>>);

impl Wire {
    /// Whether the other end has been dropped.
    pub fn is_abandoned(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }
}

impl Deref for Wire {
    type Target = RefCell<InFlight>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// A method from the broker, with the body that followed it.
pub struct Incoming {
    pub channel: u16,
    method: Vec<u8>,
    pub body: Vec<u8>,
    /// `None` until the header of a method's content has come.
    body_size: Option<usize>,
}

impl Incoming {
    pub fn method(&self) -> Method<'_> {
        Method::decode(&self.method).expect("the broker sends valid methods")
    }
}

pub struct Link {
    wire: Wire,
    incoming: VecDeque<Incoming>,
}

impl Link {
    /// Sends the whole handshake, and opens channels from 1 on. `receive` passes over the replies.
    pub fn open(wire: Wire, channels: u16) -> Self {
        wire.borrow_mut().to_broker.extend(PROTOCOL_HEADER);
        let link = Self { wire, incoming: VecDeque::new() };
        let response = LongStr(b"\0guest\0guest");
        link.send(0, ConnectionStartOk { mechanism: "PLAIN", response, locale: "en_US", ..Default::default() });
        link.send(0, ConnectionTuneOk { channel_max: channels, frame_max: FRAME_MAX_BYTES as u32, heartbeat: 0 });
        link.send(0, ConnectionOpen { virtual_host: "/", ..Default::default() });
        (1..=channels).for_each(|channel| link.send(channel, ChannelOpen::default()));
        link
    }

    pub fn send(&self, channel: u16, method: impl Encode) {
        method.encode(channel, &mut self.wire.borrow_mut().to_broker);
    }

    pub fn publish(&self, channel: u16, publish: BasicPublish, properties: &Properties, body: &[u8]) {
        self.send(channel, publish);
        let (out, mut encoded) = (&mut self.wire.borrow_mut().to_broker, Vec::new());
        properties.encode(&mut encoded);
        ContentHeader::basic(body.len() as u64, &encoded).encode(channel, out);
        for payload in body.chunks(FRAME_MAX_BYTES - FRAME_OVERHEAD_BYTES) {
            Frame { kind: FrameKind::Body, channel, payload }.encode(out);
        }
    }

    pub fn receive(&mut self) -> Option<Incoming> {
        let bytes = &mut self.wire.borrow_mut().to_client;
        let mut rest = &bytes[..];
        while let Some(Frame { kind, channel, payload }) = Frame::take(&mut rest, usize::MAX).expect("valid frames") {
            match (kind, self.incoming.back_mut()) {
                (FrameKind::Method, _) => {
                    let body_size = match MethodId::of(payload).unwrap() {
                        ConnectionStart::ID | ConnectionTune::ID | ConnectionOpenOk::ID | ChannelOpenOk::ID => continue,
                        BasicDeliver::ID | BasicGetOk::ID => None,
                        _ => Some(0),
                    };
                    self.incoming.push_back(Incoming { channel, method: payload.to_vec(), body: vec![], body_size });
                }
                (FrameKind::Header, Some(last)) => {
                    last.body_size = Some(ContentHeader::decode(payload).unwrap().body_size as usize)
                }
                (FrameKind::Body, Some(last)) => last.body.extend_from_slice(payload),
                _ => panic!("a stray {kind:?} frame"),
            }
        }
        bytes.drain(..bytes.len() - rest.len());
        self.incoming.pop_front_if(|first| first.body_size == Some(first.body.len()))
    }
}
