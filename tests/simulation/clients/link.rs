//! A client's connection, in real frames over whatever carries bytes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Deref;
use std::rc::Rc;

use shardmq::amqp::method::*;
use shardmq::amqp::{
    ContentHeader, FRAME_OVERHEAD_BYTES, Frame, FrameKind, LongStr, PROTOCOL_HEADER, Properties, TableBuf, Value,
};
use shardmq::limits::{CHANNEL_MAX, FRAME_MAX_BYTES};

#[derive(Default)]
pub struct InFlight {
    pub to_broker: Vec<u8>,
    pub to_client: Vec<u8>,
    /// The client has closed its socket, and only waits to learn when the broker is done with it.
    pub is_hung_up: bool,
    /// The broker has closed its socket.
    pub is_closed: bool,
}

/// The bytes on their way over one connection. The client has one end, and the network the other.
#[derive(Clone, Default)]
pub struct Wire(Rc<RefCell<InFlight>>);

impl Wire {
    /// Whether the other end has been dropped.
    pub fn is_abandoned(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }

    /// For the network: whether the client will send no more.
    pub fn has_ended(&self) -> bool {
        self.is_abandoned() || self.borrow().is_hung_up
    }
}

impl Deref for Wire {
    type Target = RefCell<InFlight>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// A method from the broker, with the content that followed it.
#[derive(Hash)]
pub struct Incoming {
    pub channel: u16,
    method: Vec<u8>,
    properties: Vec<u8>,
    pub body: Vec<u8>,
    /// `None` until the header of a method's content has come.
    body_size: Option<usize>,
}

impl Incoming {
    pub fn method(&self) -> Method<'_> {
        Method::decode(&self.method).expect("the broker sends valid methods")
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties::decode(&self.properties).expect("the broker sends valid properties")
    }
}

pub struct Link {
    pub wire: Wire,
    frame_max: usize,
    /// The start of a frame.
    partial: Vec<u8>,
    incoming: VecDeque<Incoming>,
}

impl Link {
    /// Sends the whole handshake, and opens channels from 1 on. `receive` passes over the replies.
    pub fn open(wire: Wire, channels: u16) -> Self {
        let link = Self::shake_hands(wire, FRAME_MAX_BYTES);
        (1..=channels).for_each(|channel| link.send(channel, ChannelOpen::default()));
        link
    }

    pub fn shake_hands(wire: Wire, frame_max: usize) -> Self {
        wire.borrow_mut().to_broker.extend(PROTOCOL_HEADER);
        let link = Self { wire, frame_max, partial: Vec::new(), incoming: VecDeque::new() };
        let capabilities = TableBuf::default().with("consumer_cancel_notify", Value::Bool(true));
        let properties = TableBuf::default().with("capabilities", Value::Table(capabilities.as_table()));
        let (client_properties, response) = (properties.as_table(), LongStr(b"\0guest\0guest"));
        link.send(0, ConnectionStartOk { client_properties, mechanism: "PLAIN", response, locale: "en_US" });
        link.send(0, ConnectionTuneOk { channel_max: CHANNEL_MAX, frame_max: frame_max as u32, heartbeat: 0 });
        link.send(0, ConnectionOpen { virtual_host: "/", ..Default::default() });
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
        for payload in body.chunks(self.frame_max - FRAME_OVERHEAD_BYTES) {
            Frame { kind: FrameKind::Body, channel, payload }.encode(out);
        }
    }

    pub fn receive(&mut self) -> Option<Incoming> {
        self.partial.append(&mut self.wire.borrow_mut().to_client);
        let mut rest = &self.partial[..];
        while let Some(Frame { kind, channel, payload }) = Frame::take(&mut rest, self.frame_max).expect("valid frames")
        {
            match (kind, self.incoming.back_mut()) {
                (FrameKind::Method, _) => {
                    let body_size = match MethodId::of(payload).unwrap() {
                        ConnectionStart::ID | ConnectionTune::ID | ConnectionOpenOk::ID | ChannelOpenOk::ID => continue,
                        BasicDeliver::ID | BasicGetOk::ID | BasicReturn::ID => None,
                        _ => Some(0),
                    };
                    let (method, properties, body) = (payload.to_vec(), Vec::new(), Vec::new());
                    self.incoming.push_back(Incoming { channel, method, properties, body, body_size });
                }
                (FrameKind::Header, Some(last)) => {
                    let ContentHeader { body_size, properties, .. } = ContentHeader::decode(payload).unwrap();
                    (last.body_size, last.properties) = (Some(body_size as usize), properties.to_vec());
                }
                (FrameKind::Body, Some(last)) => last.body.extend_from_slice(payload),
                _ => panic!("a stray {kind:?} frame"),
            }
        }
        self.partial.drain(..self.partial.len() - rest.len());
        self.incoming.pop_front_if(|first| first.body_size == Some(first.body.len()))
    }
}
