//! Publishing, with confirms, returns, transactions and direct replies.

use shardmq::amqp::method::*;
use shardmq::amqp::{PERSISTENT, Properties, TableBuf, Value};
use shardmq::catalog::REPLY_TO;
use shardmq::limits::MIB;
use shardmq::model::Millis;

use super::{Channel, Context, Mode, Request};
use crate::clients::fact::NEVER;
use crate::clients::history::{Address, ExchangeId, History, Message, MessageId, QueueId, Receipt};
use crate::clients::link::Incoming;
use crate::clients::mix::Dice;
use crate::clients::routing::{key_header, routing_key};
use crate::clients::topology::{GROUP_HEADER, GROUPS, KEYS, Node, TTLS_MS};

const DELAYS_MS: [Millis; 5] = [1, 30, 30, 200, 1_500];
const UNANSWERED_MAX: usize = 200;
const UNSENT_BYTES_MAX: usize = 2 * MIB;

impl Channel {
    pub(super) fn publish_some(&mut self, queue: QueueId, context: &mut Context) {
        let Context { history, random, link, .. } = context;
        let (node, address) = match random.choice(0..history.topology.exchanges.len()).filter(|_| random.bool()) {
            Some(it) => (Node::Exchange(ExchangeId(it)), Address::Exchange(ExchangeId(it), random.u8(..KEYS))),
            None => (Node::Queue(queue), Address::Queue(queue)),
        };
        let has_room = self.unanswered.len() < UNANSWERED_MAX && link.wire.borrow().to_broker.len() < UNSENT_BYTES_MAX;
        if has_room && Self::is_worth_trying(node, context) {
            let name = context.history.topology.name_of(node).to_owned();
            (0..context.random.usize(1..=context.mix.burst)).for_each(|_| self.publish(address, &name, context));
        }
    }

    /// `name` is that of the exchange, or the routing key for the default one.
    pub(super) fn publish(&mut self, address: Address, name: &str, context: &mut Context) {
        let Context { history, random, mix, link } = context;
        let (now, is_reply) = (history.tick(), matches!(address, Address::Requester(_)));
        let most_bytes = if random.chance(5) { mix.rare_bytes } else { mix.usual_bytes };
        let is_delayable = matches!(address, Address::Exchange(it, _) if history.topology.exchanges[it].is_delayed);
        let delay_ms = random.maybe(80, &DELAYS_MS).filter(|_| is_delayable);
        let message = Message {
            id: MessageId(history.messages.len()),
            channel: self.id,
            address,
            body_bytes: random.usize(..most_bytes),
            is_persistent: random.chance(mix.persistent),
            is_mandatory: !is_reply && delay_ms.is_none() && random.chance(mix.mandatory),
            priority: random.pick(&[0, 0, 0, 1, 3, 9]),
            ttl_ms: random.maybe(mix.expiring, &TTLS_MS).filter(|_| !is_reply),
            delay_ms,
            group: random.maybe(mix.grouped, &GROUPS),
            sent: now,
            released: if self.mode == Mode::Transactions { NEVER } else { now },
            receipt: None,
            has_come_back: false,
        };
        let (exchange, key, mut headers) = match address {
            Address::Exchange(_, key) => (name, routing_key(key), key_header(key)),
            _ => ("", name.to_owned(), TableBuf::default()),
        };
        delay_ms.inspect(|&ms| headers.push("x-delay", Value::I64(ms as i64)));
        message.group.inspect(|group| headers.push(GROUP_HEADER, &*group.to_string()));
        let expiration = message.ttl_ms.map(|ms| ms.to_string());
        let properties = Properties {
            timestamp: Some(message.id.0 as u64),
            delivery_mode: message.is_persistent.then_some(PERSISTENT),
            priority: Some(message.priority),
            expiration: expiration.as_deref().map(str::as_bytes),
            headers: Some(headers.as_table()).filter(|headers| !headers.is_empty()),
            reply_to: (self.is_requester && !is_reply && random.chance(30)).then_some(REPLY_TO.as_bytes()),
            ..Default::default()
        };
        let (exchange, routing_key, mandatory) = (exchange.as_bytes(), key.as_bytes(), message.is_mandatory);
        let publish = BasicPublish { exchange, routing_key, mandatory, ..Default::default() };
        link.publish(self.number, publish, &properties, message.body());
        tracing::debug!("{now} {:?} -> {message:?}", self.id);
        self.unanswered.push_back(message.id);
        history.messages.push(message);
    }

    pub(super) fn handle_confirm(&mut self, tag: u64, multiple: bool, receipt: Receipt, context: &mut Context) {
        let (history, count) = (&mut *context.history, tag.saturating_sub(self.last_confirm) as usize);
        let is_next = count == 1 || (multiple && count > 1);
        assert!(
            self.mode == Mode::Confirms && is_next && count <= self.unanswered.len(),
            "{self:?} gets confirm {tag}"
        );
        self.last_confirm = tag;
        for id in self.unanswered.drain(..count) {
            history.messages[id].receipt = Some((receipt, history.last_tick()));
        }
    }

    pub(super) fn handle_return(&mut self, incoming: &Incoming, context: &mut Context) {
        let message = identify(incoming, context.history);
        let is_due = message.channel == self.id && message.is_mandatory && message.receipt.is_none();
        assert!(is_due && !message.has_come_back, "{message:?} is returned");
        message.has_come_back = true;
    }

    pub(super) fn handle_reply(&mut self, incoming: &Incoming, context: &mut Context) {
        let message = identify(incoming, context.history);
        let is_due = message.address == Address::Requester(self.id) && message.released != NEVER;
        assert!(is_due && !message.has_come_back, "{self:?} gets the reply {message:?}");
        message.has_come_back = true;
    }

    pub(super) fn commit(&mut self, context: &mut Context) {
        let messages: Vec<_> = self.unanswered.drain(..).collect();
        let now = self.ask(TxCommit {}, Request::Commit(messages.clone()), context);
        messages.into_iter().for_each(|id| context.history.messages[id].released = now);
        for (id, verdict) in std::mem::take(&mut self.uncommitted).into_values() {
            context.history.deliveries[id].settlement = Some((verdict, now));
        }
    }

    pub(super) fn roll_back(&mut self, context: &mut Context) {
        self.ask(TxRollback {}, Request::Other, context);
        self.unanswered.clear();
        self.held.extend(std::mem::take(&mut self.uncommitted).into_iter().map(|(tag, (id, _))| (tag, id)));
    }
}

/// The message that has come, which must be unaltered.
pub(super) fn identify<'h>(incoming: &Incoming, history: &'h mut History) -> &'h mut Message {
    let Properties { timestamp, priority, delivery_mode, .. } = incoming.properties();
    let message = timestamp.and_then(|id| history.messages.get_mut(id as usize)).expect("a message that was sent");
    let has_its_properties = (priority, delivery_mode.is_some()) == (Some(message.priority), message.is_persistent);
    assert!(has_its_properties && incoming.body == message.body(), "{message:?} was altered");
    message
}
