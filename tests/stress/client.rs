//! The tests' raw client, with what it takes to do things in bulk.

use std::net::{SocketAddr, TcpStream};
use std::ops::{Deref, DerefMut};

use shardmq::amqp::method::*;
use shardmq::amqp::{FrameKind, PERSISTENT, Properties, TableBuf, Value};
use shardmq::limits::KIB;

use crate::support::Raw;
use crate::support::raw::{GUEST, Received, TUNING, message_frames, method_frame};

/// Methods on different channels are under way together, and share the broker's syncs.
const BULK_CHANNELS: u16 = 128;
const BULK_LOT: usize = 4096;

/// The code and text with which the broker has closed a channel or a connection.
pub type Refusal = (u16, String);

pub struct Client {
    raw: Raw,
    pub socket: TcpStream,
    channels: u16,
}

impl Deref for Client {
    type Target = Raw;

    fn deref(&self) -> &Raw {
        &self.raw
    }
}

impl DerefMut for Client {
    fn deref_mut(&mut self) -> &mut Raw {
        &mut self.raw
    }
}

impl Client {
    /// As guest, with channel 1 open.
    pub fn open(address: SocketAddr, virtual_host: &str) -> Result<Self, Refusal> {
        let mut twin = None;
        let mut raw = Raw::connect_through(address, |socket| twin.insert(socket).try_clone().unwrap());
        raw.log_in(Default::default(), "PLAIN", GUEST);
        raw.send(0, TUNING);
        raw.send(0, ConnectionOpen { virtual_host, ..Default::default() });
        let mut client = Self { raw, socket: twin.unwrap(), channels: 1 };
        client.skip_to(ConnectionOpenOk::ID)?;
        client.open_channel(1);
        Ok(client)
    }

    /// Returns how many messages are ready.
    pub fn declare(&mut self, queue: &str, arguments: &TableBuf) -> usize {
        self.count(QueueDeclare { queue, durable: true, arguments: arguments.as_table(), ..Default::default() }).1
    }

    /// Returns the name of a queue on this connection's own shard.
    pub fn declare_own(&mut self) -> String {
        self.count(QueueDeclare { exclusive: true, ..Default::default() }).0
    }

    pub fn ready(&mut self, queue: &str) -> usize {
        self.count(QueueDeclare { queue, passive: true, ..Default::default() }).1
    }

    pub fn declare_exchange(&mut self, exchange: &str, kind: &str, arguments: &TableBuf) {
        let arguments = arguments.as_table();
        let declare = ExchangeDeclare { exchange, kind, durable: true, arguments, ..Default::default() };
        self.call(1, declare, ExchangeDeclareOk {});
    }

    pub fn declare_delayed_exchange(&mut self, exchange: &str) {
        let arguments = no_arguments().with("x-delayed-type", Value::String(b"direct"));
        self.declare_exchange(exchange, "x-delayed-message", &arguments);
    }

    pub fn prefetch(&mut self, prefetch_count: u16) {
        self.call(1, BasicQos { prefetch_count, ..Default::default() }, BasicQosOk {});
    }

    /// Writes the frames of one message `count` times, as fast as the broker takes them.
    pub fn flood(&mut self, publish: BasicPublish<'_>, properties: &[u8], body_bytes: usize, count: usize) {
        let message = message_frames(1, publish, properties, &vec![0; body_bytes]);
        let per_lot = (256 * KIB).div_ceil(message.len());
        let lot = message.repeat(per_lot);
        (0..count / per_lot).for_each(|_| self.write(&lot));
        self.write(&lot[..count % per_lot * message.len()]);
    }

    /// Sends `count` methods, or fewer if one is refused. `method` is given a channel and a number.
    pub fn bulk(&mut self, count: usize, method: impl Fn(u16, usize) -> Vec<u8>) -> Result<(), Refusal> {
        (self.channels + 1..=BULK_CHANNELS).for_each(|channel| self.open_channel(channel));
        self.channels = BULK_CHANNELS;
        for first in (0..count).step_by(BULK_LOT) {
            let methods = (first..count.min(first + BULK_LOT)).zip((1..=BULK_CHANNELS).cycle());
            let mut lot: Vec<_> = methods.map(|(number, channel)| method(channel, number)).collect();
            lot.extend((1..=BULK_CHANNELS).map(|channel| method_frame(channel, ChannelFlow { active: true })));
            self.write(&lot.concat());
            (0..BULK_CHANNELS).try_for_each(|_| self.skip_to(ChannelFlowOk::ID).map(drop))?;
        }
        Ok(())
    }

    /// Reads up to the next method of this kind.
    pub fn skip_to(&mut self, id: MethodId) -> Result<Received, Refusal> {
        loop {
            let received = self.next_frame();
            if received.kind == FrameKind::Method {
                refusal(&received).map_or(Ok(()), Err)?;
                if MethodId::of(&received.payload) == Ok(id) {
                    return Ok(received);
                }
            }
        }
    }

    /// The next delivery's tag and body.
    pub fn delivery(&mut self) -> (u64, Vec<u8>) {
        let received = self.receive(1, BasicDeliver::ID);
        (BasicDeliver::decode(&received.payload).unwrap().delivery_tag, self.content().body())
    }

    pub fn ack(&mut self, delivery_tag: u64) {
        self.send(1, BasicAck { delivery_tag, multiple: false });
    }

    fn count(&mut self, declare: QueueDeclare<'_>) -> (String, usize) {
        self.send(1, declare);
        let received = self.receive(1, QueueDeclareOk::ID);
        let QueueDeclareOk { queue, message_count, .. } = QueueDeclareOk::decode(&received.payload).unwrap();
        (queue.to_owned(), message_count as usize)
    }
}

fn refusal(received: &Received) -> Option<Refusal> {
    match received.method() {
        Method::ChannelClose(ChannelClose { reply_code, reply_text, .. })
        | Method::ConnectionClose(ConnectionClose { reply_code, reply_text, .. }) => {
            Some((reply_code, String::from_utf8_lossy(reply_text).into_owned()))
        }
        _ => None,
    }
}

pub fn through<'a>(exchange: &'a str, key: &'a str) -> BasicPublish<'a> {
    BasicPublish { exchange: exchange.as_bytes(), routing_key: key.as_bytes(), ..Default::default() }
}

/// These properties and `delivery_mode` 2, encoded.
pub fn persistent(properties: Properties<'_>) -> Vec<u8> {
    let mut encoded = Vec::new();
    Properties { delivery_mode: Some(PERSISTENT), ..properties }.encode(&mut encoded);
    encoded
}

/// Encoded properties of a persistent message.
pub fn with_header(name: &str, value: Value<'_>) -> Vec<u8> {
    persistent(Properties { headers: Some(no_arguments().with(name, value).as_table()), ..Default::default() })
}

pub fn no_arguments() -> TableBuf {
    TableBuf::default()
}

/// The arguments of a queue whose dead letters go to another.
pub fn dying_into(queue: &str) -> TableBuf {
    no_arguments()
        .with("x-dead-letter-exchange", Value::String(b""))
        .with("x-dead-letter-routing-key", Value::String(queue.as_bytes()))
}
