//! What these tests do with a [`Raw`] connection, all on channel 1.

use std::io::{Read, Write};

use shardmq::amqp::method::*;

use crate::support::raw::{Received, TUNING, announcing};
use crate::support::{Raw, reply_text};

/// The text of a channel.close or a connection.close.
pub type Refusal = String;

pub fn refused<T>(code: u16, detail: &str) -> Result<T, Refusal> {
    Err(reply_text(code, detail))
}

pub fn password_of(user: &str) -> String {
    if user == "guest" { user.to_owned() } else { format!("{user}'s password") }
}

pub trait Client: Sized {
    /// The next method, unless it closes something. A close is answered.
    fn reply(&mut self) -> Result<Received, Refusal>;
    fn say(&mut self, channel: u16, method: impl Encode);
    /// The handshake up to connection.start-ok.
    fn offer(&mut self, mechanism: &str, response: &str);

    #[track_caller]
    fn ask(&mut self, channel: u16, method: impl Encode) -> Result<(), Refusal> {
        self.say(channel, method);
        self.reply().map(drop)
    }

    #[track_caller]
    fn offer_password(&mut self, user: &str, password: &str) {
        self.offer("PLAIN", &format!("\0{user}\0{password}"));
    }

    /// Whether the login that was offered is accepted.
    #[track_caller]
    fn is_accepted(&mut self) -> bool {
        self.reply().inspect_err(|text| assert!(text.starts_with("ACCESS_REFUSED - Login was refused"))).is_ok()
    }

    #[track_caller]
    fn tries(mut self, user: &str, password: &str) -> bool {
        self.offer_password(user, password);
        self.is_accepted()
    }

    /// The handshake after connection.start-ok.
    #[track_caller]
    fn open(&mut self, virtual_host: &str) -> Result<(), Refusal> {
        self.reply()?;
        self.say(0, TUNING);
        self.ask(0, ConnectionOpen { virtual_host, ..Default::default() })
    }

    /// The whole handshake, and channel 1.
    #[track_caller]
    fn enter(mut self, user: &str, vhost: &str) -> Result<Self, Refusal> {
        self.offer_password(user, &password_of(user));
        self.open(vhost)?;
        self.ask(1, ChannelOpen::default()).map(|()| self)
    }

    /// Fails if what was sent before has closed the channel.
    #[track_caller]
    fn sync(&mut self) -> Result<(), Refusal> {
        self.ask(1, BasicQos::default())
    }

    /// A durable one.
    #[track_caller]
    fn declare(&mut self, queue: &str) -> Result<(), Refusal> {
        self.ask(1, QueueDeclare { queue, durable: true, ..Default::default() })
    }

    /// How many messages are ready, and how many consumers there are.
    #[track_caller]
    fn counts(&mut self, queue: &str) -> Result<(u32, u32), Refusal> {
        self.say(1, QueueDeclare { queue, passive: true, ..Default::default() });
        let reply = self.reply()?;
        let ok = QueueDeclareOk::decode(&reply.payload).unwrap();
        Ok((ok.message_count, ok.consumer_count))
    }
}

impl<S: Read + Write> Client for Raw<S> {
    #[track_caller]
    fn reply(&mut self) -> Result<Received, Refusal> {
        let received = self.next_frame();
        let (text, answer) = match received.method() {
            Method::ChannelClose(close) => (close.reply_text, Method::ChannelCloseOk(ChannelCloseOk {})),
            Method::ConnectionClose(close) => (close.reply_text, Method::ConnectionCloseOk(ConnectionCloseOk {})),
            _ => return Ok(received),
        };
        self.send(received.channel, answer);
        Err(String::from_utf8_lossy(text).into_owned())
    }

    #[track_caller]
    fn say(&mut self, channel: u16, method: impl Encode) {
        self.send(channel, method);
    }

    #[track_caller]
    fn offer(&mut self, mechanism: &str, response: &str) {
        self.log_in(announcing("authentication_failure_close").as_table(), mechanism, response.as_bytes());
    }
}
