//! After a restart: compares all that the broker has of a tenant with what it had promised.

use shardmq::amqp::method::*;
use shardmq::amqp::{PERSISTENT, Properties};

use super::history::{Known, MessageId, QueueHistory};
use super::link::{Incoming, Link};
use super::tenant::{Tenant, describe};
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

    /// Bindings show in the messages that they have routed.
    pub fn check_definitions(&mut self, tenant: &mut Tenant) -> Result<(), Down> {
        let passive = ExchangeDeclare { exchange: &tenant.exchange, passive: true, ..Default::default() };
        assert!(self.call(passive)?.is_some() || !tenant.has_exchange, "the broker has lost {}", tenant.exchange);
        for queue in &mut tenant.queues {
            match (queue.exists, self.count(&queue.name)?) {
                (Known::Yes, None) => panic!("the broker has lost {}", queue.name),
                (Known::No, Some(_)) => panic!("{} should be gone", queue.name),
                (_, None) => queue.deleted(),
                (_, Some(_)) => queue.exists = Known::Yes,
            }
        }
        Ok(())
    }

    /// Reads every message. Without `drain`, those that aren't dead letters go back to their queues.
    pub fn check_messages(&mut self, tenant: &mut Tenant, drain: bool) -> Result<(), Down> {
        for queue in tenant.queues.iter_mut().filter(|queue| queue.exists == Known::Yes) {
            self.check_queue(queue, drain).inspect_err(|_| queue.doubt_deliveries())?;
        }
        // Dead letters may still be on their way.
        let deadline = self.network.now() + N::PATIENCE_MS;
        while tenant.has_graveyard {
            let get = BasicGet { queue: &tenant.graveyard, no_ack: false, ticket: 0 };
            let reply = self.call(get)?.expect("the broker has lost a graveyard");
            if let Method::BasicGetOk(BasicGetOk { delivery_tag, .. }) = reply.method() {
                let id = MessageId::of(&reply.body);
                assert!(tenant.rejected.contains(&id), "{} has {id:?}, which never died", tenant.graveyard);
                tenant.queues.iter_mut().for_each(|queue| queue.dying.retain(|dying| *dying != id));
                self.link.send(1, BasicAck { delivery_tag, multiple: false });
            } else if let Some(QueueHistory { name, dying, .. }) = tenant.queues.iter().find(|it| !it.dying.is_empty())
            {
                assert!(self.network.now() < deadline, "{name} has lost the dead letters {dying:?}");
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Shows that the broker takes durable declarations and persistent messages, if not at once.
    pub fn check_progress(mut self) -> Result<(), Down> {
        let deadline = self.network.now() + N::PATIENCE_MS;
        self.call(ConfirmSelect::default())?;
        for queue in &["probe-a", "probe-b", "probe-c", "probe-d", "probe-e", "probe-f"] {
            self.call(QueueDeclare { queue, durable: true, ..Default::default() })?;
            while !self.publish(queue, true, b"probe")? {
                assert!(self.network.now() < deadline, "the broker still refuses messages");
            }
            self.call(QueueDelete { queue, ..Default::default() })?;
        }
        Ok(())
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

    fn check_queue(&mut self, queue: &mut QueueHistory, drain: bool) -> Result<(), Down> {
        let count = self.count(&queue.name)?.expect("the queue was there a moment ago");
        self.call(BasicConsume { queue: &queue.name, consumer_tag: "c", ..Default::default() })?;
        let mut found = Vec::new();
        while found.len() < count as usize {
            let delivery = self.receive()?;
            let Method::BasicDeliver(BasicDeliver { redelivered, .. }) = delivery.method() else {
                panic!("{}", describe(delivery.method()))
            };
            found.push(MessageId::of(&delivery.body));
            queue.delivered(found[found.len() - 1], redelivered);
        }
        let cancelled = self.call(BasicCancel { consumer_tag: "c", no_wait: false })?.unwrap();
        assert!(cancelled.body.is_empty(), "{} has more than the {count} messages that it counts", queue.name);
        let last = self.call(BasicGet { queue: &queue.name, ..Default::default() })?.unwrap();
        assert!(last.body.is_empty(), "{} has more than the {count} messages that it counts", queue.name);
        queue.audited(&found);
        if drain {
            self.link.send(1, BasicAck { delivery_tag: 0, multiple: true });
            found.into_iter().for_each(|id| queue.settled(id, false, self.network.now()));
        }
        self.call(ChannelClose::default())?;
        self.link.send(1, ChannelOpen::default());
        Ok(())
    }

    pub fn count(&mut self, queue: &str) -> Result<Option<u32>, Down> {
        let reply = self.call(QueueDeclare { queue, passive: true, ..Default::default() })?;
        Ok(reply.map(|reply| match reply.method() {
            Method::QueueDeclareOk(ok) => ok.message_count,
            other => panic!("{}", describe(other)),
        }))
    }

    /// The reply, or `None` if what the request names is not found.
    fn call(&mut self, request: impl Encode) -> Result<Option<Incoming>, Down> {
        let reply = self.ask(request)?;
        match reply.method() {
            Method::ChannelClose(ChannelClose { reply_code: 404, .. }) => {
                self.link.send(1, ChannelCloseOk {});
                self.link.send(1, ChannelOpen::default());
                Ok(None)
            }
            close @ (Method::ChannelClose(_) | Method::ConnectionClose(_)) => panic!("{}", describe(close)),
            _ => Ok(Some(reply)),
        }
    }

    fn receive(&mut self) -> Result<Incoming, Down> {
        let mut incoming = None;
        self.network.wait_until("the broker answers, or delivers as many as it counts", |_| {
            incoming = self.link.receive();
            incoming.is_some()
        })?;
        Ok(incoming.unwrap())
    }
}
