//! A blocking `lapin` channel. Methods named after a thing (`queue`, `exchange`) take a label, declare
//! the thing under a name of the test's own, and return that name. All others take names.

use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use futures_lite::StreamExt;
use lapin::options::*;
use lapin::types::FieldTable;
use lapin::{BasicProperties, Confirmation, ErrorKind, Event, ExchangeKind, PublisherConfirm};

use super::connection::{Connection, block_on};
use super::{Consumer, Message, SEVERAL, eventually, properties, reply_text, table};

/// What became of a mandatory message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Acked,
    Nacked,
    /// Returned as unroutable, and then acked.
    Returned,
}

/// Unwinds from a failed method to [`Channel::refusal`].
struct Refused;

#[derive(Clone)]
pub struct Channel {
    pub(super) lapin: lapin::Channel,
    connection: Rc<Connection>,
    expects_refusal: bool,
}

/// The channel itself, and refusals.
impl Channel {
    #[track_caller]
    pub(super) fn open(connection: Rc<Connection>) -> Self {
        let lapin = block_on(connection.lapin.create_channel()).expect("the connection is open");
        Self { lapin, connection, expects_refusal: false }
    }

    /// Another channel on the same connection, without confirms.
    #[track_caller]
    pub fn sibling(&self) -> Self {
        Self::open(Rc::clone(&self.connection))
    }

    #[track_caller]
    pub fn confirming(self) -> Self {
        self.wait(self.lapin.confirm_select(ConfirmSelectOptions::default()));
        self
    }

    #[track_caller]
    pub fn close(&self) {
        self.wait(self.lapin.close(200, "done".into()));
    }

    #[track_caller]
    pub fn close_connection(&self) {
        self.wait(self.connection.lapin.close(200, "done".into()));
    }

    #[track_caller]
    pub fn update_secret(&self, secret: &str) {
        self.wait(self.connection.lapin.update_secret(secret.into(), "rotation".into()));
    }

    /// Shows that the channel is open, and that the broker has read all that was sent on it.
    #[track_caller]
    pub fn round_trip(&self) {
        self.check_exchange("amq.direct");
    }

    /// Runs `steps` on a new channel of this connection, and asserts that the broker closes it so.
    #[track_caller]
    pub fn refuses<T>(&self, code: u16, detail: impl AsRef<str>, steps: impl FnOnce(&Self) -> T) {
        assert_eq!(self.refusal(steps), Some((code, reply_text(code, detail.as_ref()))));
    }

    /// Runs `steps` on a new channel of this connection, up to the first that the broker refuses.
    #[track_caller]
    pub fn refusal<T>(&self, steps: impl FnOnce(&Self) -> T) -> Option<(u16, String)> {
        // A method without a reply fails only the next one, which `lapin` may not tell why.
        let mut errors = Box::pin(self.connection.lapin.events_listener().filter_map(|event| match event {
            Event::Error(error) => Some(error),
            _ => None,
        }));
        let channel = Self { expects_refusal: true, ..self.sibling() };
        let attempt = AssertUnwindSafe(|| {
            let _kept_alive = steps(&channel);
            channel.round_trip();
        });
        let unwound = panic::catch_unwind(attempt).err()?;
        if !unwound.is::<Refused>() {
            panic::resume_unwind(unwound);
        }
        match block_on(errors.next()).expect("a closed channel has a reason").kind() {
            ErrorKind::ProtocolError(error) => Some((error.get_id(), error.get_message().to_string())),
            other => panic!("not a refusal: {other:?}"),
        }
    }

    #[track_caller]
    pub(super) fn wait<T>(&self, future: impl Future<Output = lapin::Result<T>>) -> T {
        match block_on(future) {
            Ok(value) => value,
            Err(_) if self.expects_refusal => panic::resume_unwind(Box::new(Refused)),
            Err(error) => panic!("{error}"),
        }
    }
}

/// Exchanges and bindings.
impl Channel {
    #[track_caller]
    pub fn exchange(&self, label: &str, kind: &str) -> String {
        self.exchange_with(label, kind, ExchangeDeclareOptions::default(), table! {})
    }

    #[track_caller]
    pub fn exchange_with(&self, label: &str, kind: &str, options: ExchangeDeclareOptions, args: FieldTable) -> String {
        let name = self.connection.names.get(label);
        self.declare_exchange(&name, kind, options, args);
        name
    }

    #[track_caller]
    pub fn declare_exchange(&self, name: &str, kind: &str, options: ExchangeDeclareOptions, args: FieldTable) {
        self.wait(self.lapin.exchange_declare(name.into(), ExchangeKind::Custom(kind.into()), options, args));
    }

    /// A passive declare.
    #[track_caller]
    pub fn check_exchange(&self, name: &str) {
        let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
        self.declare_exchange(name, "direct", passive, table! {});
    }

    #[track_caller]
    pub fn has_exchange(&self, name: &str) -> bool {
        !matches!(self.refusal(|channel| channel.check_exchange(name)), Some((404, _)))
    }

    #[track_caller]
    pub fn delete_exchange(&self, name: &str) {
        self.delete_exchange_with(name, ExchangeDeleteOptions::default());
    }

    #[track_caller]
    pub fn delete_exchange_with(&self, name: &str, options: ExchangeDeleteOptions) {
        self.wait(self.lapin.exchange_delete(name.into(), options));
    }

    #[track_caller]
    pub fn bind(&self, exchange: &str, queue: &str, key: &str) {
        self.bind_with(exchange, queue, key, table! {});
    }

    #[track_caller]
    pub fn bind_with(&self, exchange: &str, queue: &str, key: &str, args: FieldTable) {
        self.wait(self.lapin.queue_bind(queue.into(), exchange.into(), key.into(), Default::default(), args));
    }

    #[track_caller]
    pub fn unbind(&self, exchange: &str, queue: &str, key: &str, args: FieldTable) {
        self.wait(self.lapin.queue_unbind(queue.into(), exchange.into(), key.into(), args));
    }

    #[track_caller]
    pub fn bind_exchange(&self, source: &str, target: &str, key: &str) {
        self.wait(self.lapin.exchange_bind(target.into(), source.into(), key.into(), Default::default(), table! {}));
    }

    #[track_caller]
    pub fn unbind_exchange(&self, source: &str, target: &str, key: &str) {
        self.wait(self.lapin.exchange_unbind(target.into(), source.into(), key.into(), Default::default(), table! {}));
    }
}

/// Queues.
impl Channel {
    #[track_caller]
    pub fn queue(&self, label: &str) -> String {
        self.queue_with(label, table! {})
    }

    #[track_caller]
    pub fn queue_with(&self, label: &str, args: FieldTable) -> String {
        self.declare(&self.connection.names.get(label), QueueDeclareOptions::default(), args)
    }

    #[track_caller]
    pub fn durable_queue(&self, label: &str, args: FieldTable) -> String {
        self.declare(&self.connection.names.get(label), QueueDeclareOptions::durable(), args)
    }

    #[track_caller]
    pub fn quorum_queue(&self, label: &str, mut args: FieldTable) -> String {
        args.insert("x-queue-type".into(), super::IntoValue::into_value("quorum"));
        self.durable_queue(label, args)
    }

    #[track_caller]
    pub fn bound_queue(&self, label: &str, exchange: &str, key: &str) -> String {
        let queue = self.queue(label);
        self.bind(exchange, &queue, key);
        queue
    }

    pub fn several_queues(&self) -> [String; SEVERAL] {
        std::array::from_fn(|index| self.queue(&format!("queue-{index}")))
    }

    /// Returns the name in the reply.
    #[track_caller]
    pub fn declare(&self, name: &str, options: QueueDeclareOptions, args: FieldTable) -> String {
        self.wait(self.lapin.queue_declare(name.into(), options, args)).name().to_string()
    }

    /// How many messages are ready, by a passive declare.
    #[track_caller]
    pub fn ready(&self, queue: &str) -> u32 {
        self.check_queue(queue).message_count()
    }

    #[track_caller]
    pub fn await_ready(&self, queue: &str, count: u32) {
        eventually(count, || self.ready(queue));
    }

    #[track_caller]
    pub fn consumers(&self, queue: &str) -> u32 {
        self.check_queue(queue).consumer_count()
    }

    #[track_caller]
    pub fn has_queue(&self, queue: &str) -> bool {
        !matches!(self.refusal(|channel| channel.check_queue(queue)), Some((404, _)))
    }

    #[track_caller]
    fn check_queue(&self, queue: &str) -> lapin::Queue {
        self.wait(self.lapin.queue_declare(queue.into(), QueueDeclareOptions::default().passive(), table! {}))
    }

    #[track_caller]
    pub fn purge(&self, queue: &str) -> u32 {
        self.wait(self.lapin.queue_purge(queue.into(), QueuePurgeOptions::default()))
    }

    #[track_caller]
    pub fn delete_queue(&self, queue: &str) -> u32 {
        self.delete_queue_with(queue, QueueDeleteOptions::default())
    }

    #[track_caller]
    pub fn delete_queue_with(&self, queue: &str, options: QueueDeleteOptions) -> u32 {
        self.wait(self.lapin.queue_delete(queue.into(), options))
    }
}

/// Publishing. In confirm mode these return when the broker has answered for every message.
impl Channel {
    #[track_caller]
    pub fn send(&self, queue: &str, bodies: impl IntoIterator<Item: AsRef<str>>) {
        self.publish_all("", bodies.into_iter().map(|body| (queue, body, properties())));
    }

    #[track_caller]
    pub fn send_with(&self, queue: &str, body: &str, properties: BasicProperties) {
        self.publish_with("", queue, body, properties);
    }

    #[track_caller]
    pub fn publish(&self, exchange: &str, key: &str, body: &str) {
        self.publish_with(exchange, key, body, properties());
    }

    #[track_caller]
    pub fn publish_with(&self, exchange: &str, key: &str, body: &str, properties: BasicProperties) {
        self.publish_all(exchange, [(key, body, properties)]);
    }

    /// Publishes keys, bodies and properties without a pause between them.
    #[track_caller]
    pub fn publish_all(
        &self,
        exchange: &str,
        messages: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>, BasicProperties)>,
    ) {
        let mut confirms = Vec::new();
        for (key, body, properties) in messages {
            confirms.push(self.start_publish(exchange, key.as_ref(), body.as_ref(), properties, false));
        }
        for confirm in confirms {
            assert!(!self.wait(confirm).is_nack(), "the broker nacked a message");
        }
    }

    /// Publishes a mandatory message.
    #[track_caller]
    pub fn offer(&self, exchange: &str, key: &str, body: &str) -> Outcome {
        match self.wait(self.start_publish(exchange, key, body, properties(), true)) {
            Confirmation::Ack(None) => Outcome::Acked,
            Confirmation::Nack(None) => Outcome::Nacked,
            Confirmation::Ack(Some(returned)) => {
                assert_eq!((returned.reply_code, returned.reply_text.as_str()), (312, "NO_ROUTE"));
                let returned = Message::from(returned.delivery);
                assert_eq!([&returned.exchange, &returned.routing_key, &returned.body], [exchange, key, body]);
                Outcome::Returned
            }
            other => panic!("unexpected {other:?}"),
        }
    }

    #[track_caller]
    fn start_publish(
        &self,
        exchange: &str,
        key: &str,
        body: &str,
        properties: BasicProperties,
        mandatory: bool,
    ) -> PublisherConfirm {
        let options = BasicPublishOptions { mandatory, immediate: false };
        self.wait(self.lapin.basic_publish(exchange.into(), key.into(), options, body.as_bytes(), properties))
    }

    #[track_caller]
    pub fn transactional(self) -> Self {
        self.wait(self.lapin.tx_select());
        self
    }

    #[track_caller]
    pub fn commit(&self) {
        self.wait(self.lapin.tx_commit());
    }

    #[track_caller]
    pub fn rollback(&self) {
        self.wait(self.lapin.tx_rollback());
    }
}

/// Receiving and settling.
impl Channel {
    /// Gets a message that must be there, and leaves it unacked.
    #[track_caller]
    pub fn get(&self, queue: &str) -> Message {
        self.try_get(queue, false).expect("the queue has a message")
    }

    /// As [`Self::get`], for a message that may still be on its way.
    #[track_caller]
    pub fn await_message(&self, queue: &str) -> Message {
        let mut message = None;
        eventually(true, || {
            message = self.try_get(queue, false);
            message.is_some()
        });
        message.unwrap()
    }

    /// Removes all that is ready, and returns the bodies.
    #[track_caller]
    pub fn drain(&self, queue: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        while let Some(message) = self.try_get(queue, true) {
            bodies.push(message.body);
        }
        bodies
    }

    #[track_caller]
    fn try_get(&self, queue: &str, no_ack: bool) -> Option<Message> {
        self.wait(self.lapin.basic_get(queue.into(), BasicGetOptions { no_ack })).map(|got| got.delivery.into())
    }

    #[track_caller]
    pub fn consume(&self, queue: &str) -> Consumer {
        self.consume_with(queue, BasicConsumeOptions::default(), table! {})
    }

    #[track_caller]
    pub fn consume_no_ack(&self, queue: &str) -> Consumer {
        self.consume_with(queue, BasicConsumeOptions { no_ack: true, ..Default::default() }, table! {})
    }

    #[track_caller]
    pub fn consume_with(&self, queue: &str, options: BasicConsumeOptions, args: FieldTable) -> Consumer {
        let lapin = self.wait(self.lapin.basic_consume(queue.into(), "".into(), options, args));
        Consumer { channel: self.clone(), lapin }
    }

    #[track_caller]
    pub fn prefetch(&self, count: u16) {
        self.wait(self.lapin.basic_qos(count, BasicQosOptions { global: false }));
    }

    #[track_caller]
    pub fn global_prefetch(&self, count: u16) {
        self.wait(self.lapin.basic_qos(count, BasicQosOptions { global: true }));
    }

    #[track_caller]
    pub fn ack(&self, tag: u64) {
        self.wait(self.lapin.basic_ack(tag, BasicAckOptions { multiple: false }));
    }

    #[track_caller]
    pub fn ack_through(&self, tag: u64) {
        self.wait(self.lapin.basic_ack(tag, BasicAckOptions { multiple: true }));
    }

    /// Rejects for good.
    #[track_caller]
    pub fn reject(&self, tag: u64) {
        self.wait(self.lapin.basic_reject(tag, BasicRejectOptions { requeue: false }));
    }

    #[track_caller]
    pub fn requeue(&self, tag: u64) {
        self.wait(self.lapin.basic_reject(tag, BasicRejectOptions { requeue: true }));
    }

    #[track_caller]
    pub fn nack(&self, tag: u64, options: BasicNackOptions) {
        self.wait(self.lapin.basic_nack(tag, options));
    }

    #[track_caller]
    pub fn recover(&self) {
        self.wait(self.lapin.basic_recover(BasicRecoverOptions { requeue: true }));
    }
}
