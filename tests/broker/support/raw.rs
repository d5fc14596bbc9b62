//! A blocking client that works in frames and bytes, and checks each reply exactly.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use shardmq::amqp::method::*;
use shardmq::amqp::{
    ContentHeader, FRAME_MIN_BYTES, FRAME_OVERHEAD_BYTES, Frame, FrameKind, LongStr, PROTOCOL_HEADER, Table, TableBuf,
    Value,
};

use super::{PATIENCE, check_test_limit, reply_text};

pub const FRAME_MAX: usize = 131_072;
pub const TUNING: ConnectionTuneOk = ConnectionTuneOk { channel_max: 2047, frame_max: FRAME_MAX as u32, heartbeat: 0 };
pub const GUEST: &[u8] = b"\0guest\0guest";
/// Encoded properties with no flag set.
pub const NO_PROPERTIES: &[u8] = &[0, 0];

pub fn method_frame(channel: u16, method: impl Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    method.encode(channel, &mut bytes);
    bytes
}

pub fn header_frame(channel: u16, body_size: usize, properties: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    ContentHeader::basic(body_size as u64, properties).encode(channel, &mut bytes);
    bytes
}

pub fn frame(kind: FrameKind, channel: u16, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    Frame { kind, channel, payload }.encode(&mut bytes);
    bytes
}

pub fn to_queue(queue: &str) -> BasicPublish<'_> {
    BasicPublish { routing_key: queue.as_bytes(), ..Default::default() }
}

/// A whole publish, in frames that fit any frame size.
pub fn message_frames(channel: u16, publish: BasicPublish, properties: &[u8], body: &[u8]) -> Vec<u8> {
    let mut bytes = [method_frame(channel, publish), header_frame(channel, body.len(), properties)].concat();
    for payload in body.chunks(FRAME_MIN_BYTES - FRAME_OVERHEAD_BYTES) {
        Frame { kind: FrameKind::Body, channel, payload }.encode(&mut bytes);
    }
    bytes
}

/// Client properties that announce one capability.
pub fn announcing(capability: &str) -> TableBuf {
    let capabilities = TableBuf::default().with(capability, Value::Bool(true));
    TableBuf::default().with("capabilities", Value::Table(capabilities.as_table()))
}

#[derive(Debug)]
pub struct Received {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: Vec<u8>,
}

impl Received {
    #[track_caller]
    pub fn method(&self) -> Method<'_> {
        assert_eq!(self.kind, FrameKind::Method);
        Method::decode(&self.payload).expect("the broker sends valid methods")
    }
}

pub struct Content {
    pub properties: Vec<u8>,
    pub body_frames: Vec<Vec<u8>>,
}

impl Content {
    pub fn body(&self) -> Vec<u8> {
        self.body_frames.concat()
    }
}

pub struct Raw<S = TcpStream> {
    socket: S,
    unread: Vec<u8>,
}

impl Raw {
    pub fn connect(address: SocketAddr) -> Self {
        Self::connect_through(address, |socket| socket)
    }

    /// Under a layer such as TLS.
    pub fn connect_through<S>(address: SocketAddr, layer: impl FnOnce(TcpStream) -> S) -> Raw<S> {
        let socket = TcpStream::connect_timeout(&address, PATIENCE).expect("the broker listens");
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Raw { socket: layer(socket), unread: Vec::new() }
    }

    /// Ends the input, and waits until the broker has dealt with all of it and closed the socket.
    #[track_caller]
    pub fn hang_up(self) {
        // This fails if the broker was first.
        let _ = self.socket.shutdown(Shutdown::Write);
        self.remaining_bytes();
    }
}

/// Getting connected.
impl<S: Read + Write> Raw<S> {
    /// Logs in as guest, and opens the connection and channel 1.
    #[track_caller]
    pub fn opened(self) -> Self {
        self.opened_with(Table::default(), TUNING)
    }

    #[track_caller]
    pub fn opened_with(mut self, client_properties: Table, tuning: ConnectionTuneOk) -> Self {
        self.log_in(client_properties, "PLAIN", GUEST);
        self.finish_handshake(tuning);
        self
    }

    /// The handshake up to connection.start-ok.
    #[track_caller]
    pub fn log_in(&mut self, client_properties: Table, mechanism: &str, response: &[u8]) {
        self.write(&PROTOCOL_HEADER);
        self.receive(0, ConnectionStart::ID);
        self.send(0, ConnectionStartOk { client_properties, mechanism, response: LongStr(response), locale: "en_US" });
    }

    /// The handshake from connection.tune on, and channel 1.
    #[track_caller]
    pub fn finish_handshake(&mut self, tuning: ConnectionTuneOk) {
        self.receive(0, ConnectionTune::ID);
        self.send(0, tuning);
        self.call(0, ConnectionOpen { virtual_host: "/", ..Default::default() }, ConnectionOpenOk::default());
        self.open_channel(1);
    }

    #[track_caller]
    pub fn open_channel(&mut self, channel: u16) {
        self.call(channel, ChannelOpen::default(), ChannelOpenOk::default());
    }
}

/// Sending.
impl<S: Read + Write> Raw<S> {
    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).expect("the broker reads");
    }

    #[track_caller]
    pub fn send(&mut self, channel: u16, method: impl Encode) {
        self.write(&method_frame(channel, method));
    }

    /// Publishes on channel 1.
    #[track_caller]
    pub fn publish(&mut self, publish: BasicPublish, body: &[u8]) {
        self.write(&message_frames(1, publish, NO_PROPERTIES, body));
    }

    #[track_caller]
    pub fn call(&mut self, channel: u16, request: impl Encode, reply: impl Encode) {
        self.send(channel, request);
        self.expect(channel, reply);
    }

    /// Shows that the channel is open, and that nothing else was on its way before the reply.
    #[track_caller]
    pub fn round_trip(&mut self, channel: u16) {
        let passive = ExchangeDeclare { exchange: "amq.direct", kind: "direct", passive: true, ..Default::default() };
        self.call(channel, passive, ExchangeDeclareOk {});
    }

    /// Subscribes on channel 1.
    #[track_caller]
    pub fn consume(&mut self, queue: &str, consumer_tag: &str) {
        self.call(1, BasicConsume { queue, consumer_tag, ..Default::default() }, BasicConsumeOk { consumer_tag });
    }

    /// Takes a message that must be there, on channel 1.
    #[track_caller]
    pub fn get(&mut self, queue: &str) -> Content {
        self.send(1, BasicGet { queue, no_ack: true, ticket: 0 });
        self.receive(1, BasicGetOk::ID);
        self.content()
    }
}

/// Receiving.
impl<S: Read + Write> Raw<S> {
    /// The next frame, or `None` if the broker has closed the socket.
    #[track_caller]
    pub fn frame(&mut self) -> Option<Received> {
        loop {
            let mut rest = &self.unread[..];
            if let Some(frame) = Frame::take(&mut rest, usize::MAX).expect("the broker sends valid frames") {
                let received = Received { kind: frame.kind, channel: frame.channel, payload: frame.payload.to_vec() };
                self.unread.drain(..self.unread.len() - rest.len());
                return Some(received);
            }
            if !self.read_more() {
                return None;
            }
        }
    }

    /// All that arrives until the broker closes the socket.
    #[track_caller]
    pub fn remaining_bytes(mut self) -> Vec<u8> {
        while self.read_more() {}
        self.unread
    }

    #[track_caller]
    fn read_more(&mut self) -> bool {
        check_test_limit();
        let mut chunk = [0; 16 << 10];
        let count = match self.socket.read(&mut chunk) {
            Ok(count) => count,
            Err(error) if error.kind() == ErrorKind::ConnectionReset => 0,
            Err(error) if error.kind() == ErrorKind::Interrupted => return true,
            Err(error) => panic!("the broker neither answers nor closes: {error}"),
        };
        self.unread.extend_from_slice(&chunk[..count]);
        count > 0
    }

    /// The next frame, which must come.
    #[track_caller]
    pub fn next_frame(&mut self) -> Received {
        self.frame().expect("the broker keeps the socket open")
    }

    /// The next frame, which must be a method of this kind.
    #[track_caller]
    pub fn receive(&mut self, channel: u16, id: MethodId) -> Received {
        let received = self.next_frame();
        let method = received.method();
        let found = (received.channel, MethodId::of(&received.payload).unwrap());
        assert_eq!(found, (channel, id), "expected {}, but got {}", id.name(), describe(method));
        received
    }

    /// The next frame must be exactly this method.
    #[track_caller]
    pub fn expect(&mut self, channel: u16, method: impl Encode) {
        let encoded = method_frame(channel, method);
        let expected = Method::decode(Frame::take(&mut &encoded[..], usize::MAX).unwrap().unwrap().payload).unwrap();
        let received = self.next_frame();
        assert_eq!((received.channel, describe(received.method())), (channel, describe(expected)));
    }

    /// The header and body frames that follow a method.
    #[track_caller]
    pub fn content(&mut self) -> Content {
        let first = self.next_frame();
        assert_eq!(first.kind, FrameKind::Header);
        let header = ContentHeader::decode(&first.payload).unwrap();
        let mut content = Content { properties: header.properties.to_vec(), body_frames: Vec::new() };
        let mut missing = header.body_size as usize;
        while missing > 0 {
            let part = self.next_frame();
            assert_eq!((part.kind, part.channel), (FrameKind::Body, first.channel));
            missing = missing.checked_sub(part.payload.len()).expect("a body is as long as announced");
            content.body_frames.push(part.payload);
        }
        content
    }

    /// Expects channel.close with this reason, and leaves it unanswered.
    #[track_caller]
    pub fn expect_channel_error(&mut self, channel: u16, reply_code: u16, detail: &str, failed: MethodId) {
        let text = reply_text(reply_code, detail);
        let MethodId { class: class_id, method: method_id } = failed;
        self.expect(channel, ChannelClose { reply_code, reply_text: text.as_bytes(), class_id, method_id });
    }

    /// Expects connection.close with this reason.
    #[track_caller]
    pub fn expect_connection_error(mut self, reply_code: u16, detail: &str, failed: MethodId) {
        let text = reply_text(reply_code, detail);
        let MethodId { class: class_id, method: method_id } = failed;
        self.expect(0, ConnectionClose { reply_code, reply_text: text.as_bytes(), class_id, method_id });
    }

    /// Expects connection.close, answers it, and returns its code and text.
    #[track_caller]
    pub fn connection_error(mut self) -> (u16, String) {
        let received = self.receive(0, ConnectionClose::ID);
        let close = ConnectionClose::decode(&received.payload).unwrap();
        // After a framing error the broker needn't wait for the answer.
        let _ = self.socket.write_all(&method_frame(0, ConnectionCloseOk {}));
        (close.reply_code, String::from_utf8_lossy(close.reply_text).into_owned())
    }
}

/// As `Debug`, but with a readable reply text.
fn describe(method: Method) -> String {
    match method {
        Method::ChannelClose(ChannelClose { reply_code, reply_text, class_id, method_id })
        | Method::ConnectionClose(ConnectionClose { reply_code, reply_text, class_id, method_id }) => {
            let scope = if matches!(method, Method::ChannelClose(_)) { "channel" } else { "connection" };
            format!("{scope}.close {reply_code} at {class_id}/{method_id}: {}", String::from_utf8_lossy(reply_text))
        }
        _ => format!("{method:?}"),
    }
}
