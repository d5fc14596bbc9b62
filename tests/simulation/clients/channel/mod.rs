//! A client's channel. It notes all in the history, and itself checks what one channel can tell:
//! replies, confirms, delivery tags and prefetch.

mod consuming;
mod declaring;
mod publishing;

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use shardmq::amqp::method::*;
use shardmq::catalog::REPLY_TO;

use super::fact::{Known, NEVER, Tick};
use super::history::{
    self, ChannelId, Consumer, ConsumerId, DeliveryId, History, MessageId, QueueId, Reading, Receipt, Verdict,
};
use super::link::{Incoming, Link};
use super::mix::{Action, Dice, Mix};
use super::topology::{Kind, Lifetime, Node};

const REPLIES_TAG: &str = "replies";

/// What a channel needs of its client.
pub struct Context<'a> {
    pub link: &'a Link,
    pub history: &'a mut History,
    pub mix: &'a Mix,
    pub random: &'a mut Rng,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Plain,
    Confirms,
    Transactions,
}

#[derive(Debug)]
enum Request {
    /// Its answer only shows that the broker has got so far.
    Other,
    /// Its success shows that these exist.
    Use(Vec<Node>),
    Delete {
        is_conditional: bool,
    },
    Consume(ConsumerId),
    Get(ConsumerId),
    Commit(Vec<MessageId>),
    Recover,
    Close,
}

#[derive(Debug)]
pub struct Channel {
    number: u16,
    pub id: ChannelId,
    mode: Mode,
    pending: VecDeque<(Request, Tick)>,
    /// It sends nothing more.
    is_closing: bool,
    is_requester: bool,
    /// Publishes without a receipt, or in a transaction without a commit.
    unanswered: VecDeque<MessageId>,
    last_confirm: u64,
    consumers: Vec<ConsumerId>,
    last_delivery_tag: u64,
    /// By delivery tag, as are the settlements that wait for a commit.
    held: BTreeMap<u64, DeliveryId>,
    uncommitted: BTreeMap<u64, (DeliveryId, Verdict)>,
    /// Whether the prefetch is for the whole channel, what it is, and the most that it has ever allowed.
    shares_prefetch: bool,
    prefetch: u16,
    prefetch_max: usize,
}

impl Channel {
    pub fn open(number: u16, context: &mut Context) -> Self {
        let Context { mix, random, .. } = context;
        let mode = match () {
            () if random.chance(mix.transactional) => Mode::Transactions,
            () if random.chance(mix.unconfirmed) => Mode::Plain,
            () => Mode::Confirms,
        };
        let (shares_prefetch, is_requester) = (random.chance(mix.shared_prefetch), random.chance(mix.requesters));
        let mut channel = Self { shares_prefetch, is_requester, ..Self::new(number, mode, context) };
        match mode {
            Mode::Plain => {}
            Mode::Confirms => _ = channel.ask(ConfirmSelect::default(), Request::Other, context),
            Mode::Transactions => _ = channel.ask(TxSelect {}, Request::Other, context),
        }
        channel.set_any_prefetch(context);
        if is_requester {
            let consume =
                BasicConsume { queue: REPLY_TO, consumer_tag: REPLIES_TAG, no_ack: true, ..Default::default() };
            channel.ask(consume, Request::Other, context);
        }
        channel
    }

    /// A channel that is there to take all that a queue has.
    pub fn open_drain(number: u16, queue: QueueId, context: &mut Context) -> Self {
        let mut channel = Self::new(number, Mode::Plain, context);
        channel.declare(Node::Queue(queue), context);
        channel.set_prefetch(200, context);
        let is_stream = context.history.topology.queues[queue].kind == Kind::Stream;
        channel.subscribe(
            Consumer { reading: is_stream.then_some(Reading::ALL), ..Consumer::new(channel.id, queue) },
            // On a slow socket, a large message would outlast its queue's timeout at every attempt.
            Some(i64::MAX),
            context,
        );
        channel
    }

    fn new(number: u16, mode: Mode, context: &mut Context) -> Self {
        context.link.send(number, ChannelOpen::default());
        let (channels, is_transactional) = (&mut context.history.channels, mode == Mode::Transactions);
        channels.push(history::Channel { is_transactional, round_trips: Vec::new(), ended: NEVER, is_lost: false });
        Self {
            number,
            id: ChannelId(channels.len() - 1),
            mode,
            pending: VecDeque::new(),
            is_closing: false,
            is_requester: false,
            unanswered: VecDeque::new(),
            last_confirm: 0,
            consumers: Vec::new(),
            last_delivery_tag: 0,
            held: BTreeMap::new(),
            uncommitted: BTreeMap::new(),
            shares_prefetch: false,
            prefetch: 0,
            prefetch_max: 0,
        }
    }

    pub fn act(&mut self, action: Action, context: &mut Context) {
        let may_ask = self.pending.len() < context.mix.pipeline;
        let queue = QueueId(context.random.usize(..context.history.topology.queues.len()));
        if self.is_closing || (may_ask && context.random.chance(30) && self.repair(context)) {
            return;
        }
        let lacks_consumers = self.consumers.len() < context.mix.consumers && context.random.chance(30);
        match if lacks_consumers { Action::Consume } else { action } {
            Action::Publish => self.publish_some(queue, context),
            Action::Settle => self.settle_some(context),
            _ if !may_ask => {}
            Action::Commit if self.mode == Mode::Transactions => self.commit(context),
            Action::Rollback if self.mode == Mode::Transactions => self.roll_back(context),
            Action::Recover if self.mode != Mode::Transactions => self.recover(context),
            Action::Cancel => self.cancel(context),
            Action::Qos => self.set_any_prefetch(context),
            Action::Redeclare => self.declare(Node::Queue(queue), context),
            Action::Unbind => self.unbind(context),
            Action::DeleteExchange => self.delete_exchange(context),
            Action::CloseChannel => {
                self.is_closing = true;
                self.ask(ChannelClose::default(), Request::Close, context);
            }
            _ if !Self::is_worth_trying(Node::Queue(queue), context) => {}
            Action::Consume => self.consume(queue, context),
            Action::Get | Action::Purge if context.history.topology.queues[queue].kind == Kind::Stream => {}
            Action::Get => self.get(queue, context),
            Action::Inspect => self.inspect(queue, context),
            Action::Purge => self.purge(queue, context),
            Action::DeleteQueue => self.delete_queue(queue, context),
            _ => self.ping(context),
        }
    }

    /// Finishes what it has begun, and acknowledges what comes.
    pub fn wind_down(&mut self, context: &mut Context) {
        if self.is_closing || self.is_settled() || !self.pending.is_empty() {
            return;
        }
        if let Some((&tag, _)) = self.held.last_key_value() {
            self.settle(tag, true, Verdict::Ack, context);
        }
        match self.mode {
            Mode::Transactions => self.commit(context),
            Mode::Plain => self.ping(context),
            Mode::Confirms => {}
        }
    }

    pub fn is_settled(&self) -> bool {
        self.pending.is_empty() && self.unanswered.is_empty() && self.held.is_empty() && self.uncommitted.is_empty()
    }

    pub fn consumers(&self) -> &[ConsumerId] {
        &self.consumers
    }

    /// The connection is being closed.
    pub fn silence(&mut self) {
        self.is_closing = true;
    }

    /// Returns whether the channel's number is free again.
    pub fn handle(&mut self, incoming: &Incoming, context: &mut Context) -> bool {
        match incoming.method() {
            Method::BasicAck(ack) => self.handle_confirm(ack.delivery_tag, ack.multiple, Receipt::Confirmed, context),
            Method::BasicNack(nack) => self.handle_confirm(nack.delivery_tag, nack.multiple, Receipt::Refused, context),
            Method::BasicReturn(_) => self.handle_return(incoming, context),
            Method::BasicDeliver(deliver) => self.handle_delivery(deliver, incoming, context),
            Method::BasicCancel(cancel) => self.handle_queue_gone(cancel.consumer_tag, context),
            Method::ChannelClose(close) => {
                assert!(
                    self.deserves(close, context.history),
                    "{self:?} is closed for no reason: {}",
                    text(close.reply_text)
                );
                context.link.send(self.number, ChannelCloseOk {});
                let has_crossed = matches!(self.pending.back(), Some((Request::Close, _)));
                self.end(false, context.history);
                return !has_crossed;
            }
            Method::ChannelCloseOk(_) if self.pending.is_empty() => return true,
            _ => return self.handle_answer(incoming, context),
        }
        false
    }

    /// The broker has answered a close that was sent at this tick.
    pub fn handle_closed(&mut self, asked: Tick, history: &mut History) {
        if history.channels[self.id].ended == NEVER {
            self.note_round_trip(self.pending.front().map_or(asked, |&(_, unanswered)| unanswered - 1), history);
            // A connection's close may overtake the answer to the one request that is under way.
            let is_answered = self.pending.len() <= 1 && (self.unanswered.is_empty() || self.mode != Mode::Confirms);
            assert!(is_answered, "{self:?} has closed with answers missing");
            self.end(false, history);
        }
    }

    /// The broker is done with the channel.
    pub fn end(&mut self, is_lost: bool, history: &mut History) {
        self.is_closing = true;
        self.consumers.clear();
        self.pending.drain(..).for_each(|(_, asked)| history.conclude(asked, false));
        if history.channels[self.id].ended == NEVER {
            (history.channels[self.id].ended, history.channels[self.id].is_lost) = (history.tick(), is_lost);
        }
    }

    fn ask(&mut self, method: impl Encode + std::fmt::Debug, request: Request, context: &mut Context) -> Tick {
        let now = context.history.tick();
        tracing::debug!("{now} {:?} -> {method:?}", self.id);
        context.link.send(self.number, method);
        self.pending.push_back((request, now));
        now
    }

    fn ping(&mut self, context: &mut Context) {
        self.ask(ChannelFlow { active: true }, Request::Other, context);
    }

    /// Mostly only what seems to be there, since an error costs the channel.
    fn is_worth_trying(node: Node, context: &mut Context) -> bool {
        context.history.topology.existence(node).seems() == Known::Yes || context.random.chance(10)
    }

    fn handle_answer(&mut self, incoming: &Incoming, context: &mut Context) -> bool {
        let (request, asked) = self.pending.pop_front().expect("an answer has its request");
        let (now, history) = (context.history.last_tick(), &mut *context.history);
        for node in Self::subjects(&request, history) {
            let topology = &history.topology;
            assert!(
                topology.existence(node).over(asked, now) != Known::No,
                "{} should be gone",
                topology.name_of(node)
            );
        }
        match (request, incoming.method()) {
            (Request::Close, _) => {
                self.handle_closed(asked, history);
                return true;
            }
            (Request::Use(_) | Request::Delete { .. }, _) => history.conclude(asked, true),
            (Request::Commit(messages), _) => {
                messages.into_iter().for_each(|id| history.messages[id].receipt = Some((Receipt::Confirmed, now)))
            }
            (Request::Get(consumer), answer) => {
                if let Method::BasicGetOk(BasicGetOk { delivery_tag, redelivered, .. }) = answer {
                    self.receive(consumer, delivery_tag, redelivered, incoming, context);
                }
                context.history.consumers[consumer].ended = now;
            }
            (_, Method::BasicCancelOk(ok)) => self.handle_cancelled(ok.consumer_tag, history),
            (Request::Consume(consumer), _) => self.consumers.push(consumer),
            (Request::Other | Request::Recover, _) => {}
        }
        self.note_round_trip(asked, context.history);
        false
    }

    fn note_round_trip(&mut self, asked: Tick, history: &mut History) {
        let now = history.last_tick();
        history.channels[self.id].round_trips.push((asked, now));
        while let Some(id) =
            self.unanswered.pop_front_if(|id| self.mode == Mode::Plain && history.messages[*id].sent < asked)
        {
            history.messages[id].receipt = Some((Receipt::Read, now));
        }
    }

    fn subjects(request: &Request, history: &History) -> Vec<Node> {
        match *request {
            Request::Use(ref nodes) => nodes.clone(),
            Request::Consume(id) | Request::Get(id) => vec![Node::Queue(history.consumers[id].queue)],
            _ => Vec::new(),
        }
    }

    /// Whether the broker may have had a reason to close the channel.
    fn deserves(&self, close: ChannelClose, history: &mut History) -> bool {
        let disk_has_failed = history.run().disk_has_failed;
        let (topology, since) = (&history.topology, history.channels[self.id].open_until());
        let (request, asked) =
            self.pending.front().map_or((&Request::Other, since), |(request, asked)| (request, *asked));
        let subjects = Self::subjects(request, history);
        match (close.reply_code, MethodId { class: close.class_id, method: close.method_id }) {
            (404, BasicPublish::ID) => topology.exchanges.iter().any(|it| it.exists.since(since) != Known::Yes),
            (404, _) => subjects.iter().any(|&node| topology.existence(node).since(asked) != Known::Yes),
            (403, BasicConsume::ID) => {
                history.consumers.iter().any(|it| it.is_exclusive && subjects == [Node::Queue(it.queue)])
            }
            (405, _) => topology.queues.iter().any(|it| it.lifetime == Lifetime::Exclusive),
            (406, TxCommit::ID) => disk_has_failed || topology.queues.iter().any(|it| it.may_refuse(since)),
            (406, QueueDelete::ID) => matches!(request, Request::Delete { is_conditional: true }),
            (406, MethodId { class: 0, .. }) => history
                .consumers
                .iter()
                .any(|it| it.channel == self.id && topology.queues[it.queue].timeout_ms.is_some()),
            _ => false,
        }
    }
}

pub fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("the broker sends text")
}
