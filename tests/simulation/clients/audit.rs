//! A client for directed tests.

use shardmq::amqp::method::*;
use shardmq::amqp::{PERSISTENT, Properties};

use super::link::{Incoming, Link};
use super::{Down, Network};

/// A client that waits for each reply.
pub struct Auditor<'a, N> {
    network: &'a mut N,
    link: Link,
}

impl<'a, N: Network> Auditor<'a, N> {
    pub fn connect(network: &'a mut N) -> Result<Self, Down> {
        Ok(Self { link: Link::open(network.connect()?, 1), network })
    }

    /// In confirm mode. Returns whether the message was confirmed.
    pub fn publish(&mut self, queue: &str, persistent: bool, body: &[u8]) -> Result<bool, Down> {
        let properties = Properties { delivery_mode: persistent.then_some(PERSISTENT), ..Default::default() };
        self.link.publish(1, BasicPublish { routing_key: queue.as_bytes(), ..Default::default() }, &properties, body);
        Ok(matches!(self.receive()?.method(), Method::BasicAck(_)))
    }

    /// The reply, whatever it is.
    pub fn ask(&mut self, request: impl Encode) -> Result<Incoming, Down> {
        self.link.send(1, request);
        self.receive()
    }

    /// `None` if there is no such queue.
    pub fn count(&mut self, queue: &str) -> Result<Option<u32>, Down> {
        Ok(match self.ask(QueueDeclare { queue, passive: true, ..Default::default() })?.method() {
            Method::QueueDeclareOk(ok) => Some(ok.message_count),
            Method::ChannelClose(ChannelClose { reply_code: 404, .. }) => None,
            other => panic!("a passive declaration gets {other:?}"),
        })
    }

    pub fn receive(&mut self) -> Result<Incoming, Down> {
        let mut incoming = None;
        self.network.wait_until("the broker answers", |_| {
            incoming = self.link.receive();
            incoming.is_some()
        })?;
        Ok(incoming.unwrap())
    }
}
