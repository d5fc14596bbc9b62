//! Plays steps to one broker, and notes all that comes of each.
//!
//! Channels and connections are opened when a step needs them, so a script goes on after an error.

use std::collections::btree_map::{BTreeMap, Entry};
use std::thread::sleep;
use std::time::Duration;

use lapin::uri::AMQPUri;
use shardmq::amqp::method::*;
use shardmq::amqp::{Properties, ReplyCode};

use crate::channel::{Channel, pick};
use crate::exclusions::{Situation, excludes, hides_consumer_count};
use crate::link;
use crate::names::Names;
use crate::outcome::{self, Outcome};
use crate::script::{Action, CONNECTIONS, Content, DIRECT_REPLY_TO, LOGIN, MethodBuf, Place, Step};
use crate::support::Raw;

/// Each connection's channel for counting and cleaning up, which scripts don't use.
const WATCH_CHANNEL: u16 = 9;

pub struct Player<'a> {
    url: &'a AMQPUri,
    names: Names,
    links: [Option<Raw>; CONNECTIONS],
    channels: BTreeMap<Place, Channel>,
    habits: Vec<(Place, MethodBuf)>,
    /// The queues that may exist, each with the connection to ask about it.
    queues: Vec<(String, usize)>,
    /// The declarations of queues and exchanges so far.
    declarations: Vec<MethodBuf>,
    /// The `reply_to` of the messages received, by step and consumer.
    reply_addresses: BTreeMap<(usize, String), Vec<u8>>,
    step: usize,
    pub outcome: Outcome,
}

impl<'a> Player<'a> {
    pub fn new(url: &'a AMQPUri, names_seed: u64) -> Self {
        Self {
            url,
            names: Names::new(url, names_seed),
            links: Default::default(),
            channels: BTreeMap::new(),
            habits: Vec::new(),
            queues: Vec::new(),
            declarations: Vec::new(),
            reply_addresses: BTreeMap::new(),
            step: 0,
            outcome: Outcome::default(),
        }
    }

    /// Begins a new outcome, and returns once the broker has answered, if it has to.
    pub fn play(&mut self, &Step { place, ref action }: &Step) {
        self.step += 1;
        self.outcome.heard.clear();
        self.open(place);
        let channel = self.channels.get_mut(&place).expect("the channel opens");
        let (method, content) = match action {
            Action::Call(method) => (Some(method.clone()), None),
            Action::Habit(method) => {
                self.habits.push((place, method.clone()));
                (Some(method.clone()), None)
            }
            Action::Publish(method, content) => (Some(method.clone()), Some(self.signed(content))),
            &Action::Answer { nth, mandatory } => {
                let addresses: Vec<_> = self.reply_addresses.values().collect();
                let to = |routing_key| MethodBuf::new(BasicPublish { routing_key, mandatory, ..Default::default() });
                let content = Content::new(Properties::default(), format!("answer {}", self.step).into());
                (pick(&addresses, nth).map(|address| to(address)), Some(content))
            }
            &Action::Settle { nth, verdict } => (channel.settlement(nth, verdict), None),
            &Action::Cancel { nth, no_wait } => {
                let consumer = pick(&channel.consumers, nth);
                (consumer.map(|it| MethodBuf::new(BasicCancel { consumer_tag: &it.tag, no_wait })), None)
            }
            Action::Drain { queue } => {
                let get = MethodBuf::new(BasicGet { ticket: 0, queue, no_ack: true });
                while self.call(place, &get, None).is_some_and(|it| matches!(it.get(), Method::BasicGetOk(_))) {}
                return;
            }
            Action::CloseChannel => (Some(MethodBuf::new(ChannelClose::default())), None),
            Action::CloseConnection | Action::Vanish => {
                self.close_other_channels(place);
                if let Action::CloseConnection = action {
                    self.ask(Place { channel: 0, ..place }, ConnectionClose::default());
                }
                self.forget_connection(place.connection);
                return;
            }
        };
        if let Some(method) = method {
            self.call(place, &method, content.as_ref());
        }
    }

    /// Makes round trips through every queue and channel until they bring nothing new.
    pub fn settle(&mut self, pause: Duration) {
        self.look();
        loop {
            let before = self.outcome.clone();
            sleep(pause);
            self.look();
            if self.outcome == before {
                return;
            }
        }
    }

    /// Deletes all that was declared.
    pub fn clean_up(mut self) {
        for (queue, connection) in std::mem::take(&mut self.queues) {
            self.watch(connection, QueueDelete { queue: &queue, ..Default::default() });
        }
        for declaration in std::mem::take(&mut self.declarations) {
            if let Method::ExchangeDeclare(ExchangeDeclare { exchange, .. }) = declaration.get() {
                self.watch(0, ExchangeDelete { exchange, ..Default::default() });
            }
        }
        for connection in 0..CONNECTIONS {
            if self.links[connection].is_some() {
                self.ask(Place { connection, channel: 0 }, ConnectionClose::default());
            }
        }
    }

    /// Sends one of the script's methods, unless it is excluded, and notes and returns the answer.
    fn call(&mut self, place: Place, call: &MethodBuf, content: Option<&Content>) -> Option<MethodBuf> {
        let method = call.get();
        let declarations = self.declarations.iter().chain([call]).filter_map(queue_declaration).collect();
        let is_amid_transaction = self.channels.values().any(|it| it.has_uncommitted_publishes);
        let properties = content.map(|it| Properties::decode(&it.properties).unwrap()).unwrap_or_default();
        if excludes(&Situation {
            method,
            properties,
            channel: &self.channels[&place],
            is_amid_transaction,
            declarations,
        }) {
            self.note(place.to_string(), "(excluded)");
            return None;
        }
        if may_end_connection(method, &self.channels[&place]) {
            self.close_other_channels(place);
        }
        if let Method::QueueDeclare(_) | Method::ExchangeDeclare(_) = method {
            self.declarations.push(call.clone());
        }
        if let Method::QueueDeclare(declare) = method {
            self.track(&declare.queue.replace(['\r', '\n'], ""), place.connection);
        }
        let channel = self.channels.get_mut(&place).unwrap();
        channel.sent(method);
        let is_answered = channel.is_answered(method);
        self.send(place, method, content);
        is_answered.then(|| self.hear_answer(place, true))
    }

    /// A connection's channels close in any order, and what one gives back may reach the next on its way out.
    fn close_other_channels(&mut self, place: Place) {
        for other in Place::all().filter(|&other| other.connection == place.connection && other != place) {
            if self.channels.contains_key(&other) {
                self.ask(other, ChannelClose::default());
                self.settle(Duration::from_millis(10));
            }
        }
    }

    fn look(&mut self) {
        self.visit_channels();
        self.outcome.queues.clear();
        for (queue, first_choice) in std::mem::take(&mut self.queues) {
            for connection in (0..CONNECTIONS).map(|turn| (first_choice + turn) % CONNECTIONS) {
                let declare = QueueDeclare { queue: &queue, passive: true, ..Default::default() };
                match self.watch(connection, declare).get() {
                    Method::QueueDeclareOk(QueueDeclareOk { message_count, consumer_count, .. }) => {
                        let counts = format!("{queue} has {message_count} ready, {consumer_count} consuming");
                        self.outcome.queues.push(self.names.normalise(&counts));
                        self.track(&queue, connection);
                    }
                    Method::ChannelClose(close) if close.reply_code == ReplyCode::ResourceLocked as u16 => continue,
                    _ => {}
                }
                break;
            }
        }
        self.outcome.queues.sort();
        self.visit_channels();
    }

    fn visit_channels(&mut self) {
        for place in Place::all() {
            if self.channels.contains_key(&place) {
                self.ask(place, ChannelFlow { active: true });
            }
        }
    }

    fn track(&mut self, queue: &str, connection: usize) {
        if !queue.is_empty() && !queue.starts_with(DIRECT_REPLY_TO) && self.queues.iter().all(|(it, _)| it != queue) {
            self.queues.push((queue.to_owned(), connection));
        }
    }

    fn watch(&mut self, connection: usize, method: impl Encode) -> MethodBuf {
        let place = Place { connection, channel: WATCH_CHANNEL };
        self.open(place);
        self.ask(place, method)
    }

    fn open(&mut self, place: Place) {
        if let Entry::Vacant(entry) = self.channels.entry(place) {
            entry.insert(Channel::default());
            self.ask(place, ChannelOpen::default());
            for (_, habit) in self.habits.clone().iter().filter(|&&(other, _)| other == place) {
                self.channels.get_mut(&place).expect("a habit is accepted").sent(habit.get());
                self.ask(place, habit.get());
            }
        }
    }

    /// Sends a method of the player's own. Its answer is no part of the outcome.
    fn ask(&mut self, place: Place, method: impl Encode) -> MethodBuf {
        self.send(place, MethodBuf::new(method).get(), None);
        self.hear_answer(place, false)
    }

    fn send(&mut self, place: Place, method: Method<'_>, content: Option<&Content>) {
        let mut frames = link::frames(place.channel, method, content);
        self.names.localise(&mut frames);
        self.link(place).write(&frames);
    }

    fn link(&mut self, place: Place) -> &mut Raw {
        self.links[place.connection].get_or_insert_with(|| link::connect(self.url))
    }

    /// Notes all that comes on a connection, until `asker` has its answer or is closed.
    fn hear_answer(&mut self, asker: Place, is_scripted: bool) -> MethodBuf {
        loop {
            let (channel, heard, content) = link::receive(self.link(asker));
            let heard = self.censor(heard);
            let (place, method) = (Place { channel, ..asker }, heard.get());
            let is_unasked =
                matches!(method, Method::BasicDeliver(_) | Method::BasicReturn(_) | Method::BasicCancel(_));
            let is_error = matches!(method, Method::ChannelClose(_) | Method::ConnectionClose(_));
            let is_answer = place == asker && !is_unasked;
            if channel != WATCH_CHANNEL && (is_scripted || is_error || !is_answer) {
                self.note_method(place, method, content.as_ref());
            }
            if let Some(channel) = self.channels.get_mut(&place) {
                channel.received(method, self.step);
            }
            match method {
                Method::ConnectionClose(_) => {
                    self.link(place).send(0, ConnectionCloseOk {});
                    self.forget_connection(place.connection);
                    return heard;
                }
                Method::ChannelClose(_) => {
                    self.link(place).send(channel, ChannelCloseOk {});
                    self.channels.remove(&place);
                }
                Method::ChannelCloseOk(_) => drop(self.channels.remove(&place)),
                Method::QueueDeclareOk(ok) if is_scripted && ok.queue.starts_with("amq.") => {
                    self.track(ok.queue, place.connection);
                }
                _ => {}
            }
            if is_answer {
                return heard;
            }
        }
    }

    /// Zeroes a consumer count that isn't compared.
    fn censor(&mut self, heard: MethodBuf) -> MethodBuf {
        let Method::QueueDeclareOk(ok) = heard.get() else { return heard };
        let name = self.names.normalise(ok.queue);
        let mut hidden = self.declarations.iter().filter_map(queue_declaration).filter(hides_consumer_count);
        if hidden.any(|it| self.names.normalise(it.queue.trim_end()) == name) {
            return MethodBuf::new(QueueDeclareOk { consumer_count: 0, ..ok });
        }
        heard
    }

    fn note_method(&mut self, place: Place, method: Method<'_>, content: Option<&Content>) {
        let (stream, text) = outcome::entry(place, method, content);
        let stream = self.names.normalise(&stream);
        if let Some(address) = content.and_then(|it| Properties::decode(&it.properties).ok()?.reply_to) {
            self.reply_addresses.insert((self.step, stream.clone()), address.to_vec());
        }
        self.note(stream, &text);
    }

    fn note(&mut self, stream: String, text: &str) {
        self.outcome.heard.entry(stream).or_default().push(self.names.normalise(text));
    }

    fn forget_connection(&mut self, connection: usize) {
        self.links[connection] = None;
        self.channels.retain(|place, _| place.connection != connection);
    }

    /// `content` with the real user in place of [`LOGIN`].
    fn signed(&self, content: &Content) -> Content {
        let mut properties = Properties::decode(&content.properties).unwrap();
        if properties.user_id == Some(LOGIN.as_bytes()) {
            properties.user_id = Some(self.url.authority.userinfo.username.as_bytes());
        }
        Content::new(properties, content.body.clone())
    }
}

fn queue_declaration(method: &MethodBuf) -> Option<QueueDeclare<'_>> {
    if let Method::QueueDeclare(declare) = method.get() { Some(declare) } else { None }
}

fn may_end_connection(method: Method<'_>, channel: &Channel) -> bool {
    match method {
        Method::BasicPublish(publish) => publish.immediate,
        Method::BasicQos(qos) => qos.prefetch_size != 0,
        Method::BasicRecover(recover) => !recover.requeue,
        Method::BasicConsume(consume) => channel.consumers.iter().any(|it| it.tag == consume.consumer_tag),
        Method::ChannelFlow(flow) => !flow.active,
        Method::ChannelOpen(_) | Method::BasicQosOk(_) => true,
        _ => false,
    }
}
