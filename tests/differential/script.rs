//! A script: the steps that are played to both brokers.
//!
//! Each step makes sense whatever came before it, so any part of a script is a script too, which is
//! what lets a failing one shrink. What a broker makes up, such as a delivery tag, is named by its
//! position; a step that finds nothing in that position does nothing.

use std::fmt;

use shardmq::amqp::{Encode, Frame, Method, Properties};

/// Starts every name in a script. Each play puts a prefix of its own, of the same length, in its place.
pub const PREFIX: &str = "~~~~~~~~";
/// As a message's `user_id`, stands for the user who logged in.
pub const LOGIN: &str = "LOGIN";
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub const CONNECTIONS: usize = 2;
pub const CHANNELS: u16 = 2;

/// One channel of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub connection: usize,
    pub channel: u16,
}

impl Place {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..CONNECTIONS).flat_map(|connection| (1..=CHANNELS).map(move |channel| Self { connection, channel }))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", char::from(b'A' + self.connection as u8), self.channel)
    }
}

#[derive(Clone)]
pub struct Step {
    pub place: Place,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Action {
    Call(MethodBuf),
    /// Sends the method now, and again whenever the channel is reopened.
    Habit(MethodBuf),
    Publish(MethodBuf, Content),
    /// Publishes to the `reply_to` of a message that came earlier, on any channel.
    Answer {
        nth: usize,
        mandatory: bool,
    },
    /// Settles a delivery that the channel holds.
    Settle {
        nth: usize,
        verdict: Verdict,
    },
    /// Cancels one of the channel's consumers.
    Cancel {
        nth: usize,
        no_wait: bool,
    },
    /// Gets messages until there are none.
    Drain {
        queue: String,
    },
    CloseChannel,
    CloseConnection,
    /// Closes the socket without a word.
    Vanish,
}

#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    Ack { multiple: bool },
    Nack { multiple: bool, requeue: bool },
    Reject { requeue: bool },
}

#[derive(Clone, Debug)]
pub struct Content {
    /// Encoded properties.
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl Content {
    pub fn new(properties: Properties<'_>, body: Vec<u8>) -> Self {
        let mut encoded = Vec::new();
        properties.encode(&mut encoded);
        Self { properties: encoded, body }
    }
}

/// A method that owns its fields.
#[derive(Clone, Debug)]
pub struct MethodBuf(Vec<u8>);

impl MethodBuf {
    pub fn new(method: impl Encode) -> Self {
        let mut frame = Vec::new();
        method.encode(0, &mut frame);
        Self(Frame::take(&mut &frame[..], usize::MAX).unwrap().unwrap().payload.to_vec())
    }

    pub fn get(&self) -> Method<'_> {
        Method::decode(&self.0).unwrap()
    }
}

impl Action {
    pub fn call(method: impl Encode) -> Self {
        Self::Call(MethodBuf::new(method))
    }
}
