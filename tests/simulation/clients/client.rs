//! One connection, from its handshake until the broker is done with it.

use std::collections::BTreeMap;
use std::hash::Hash;

use fastrand::Rng;
use shardmq::amqp::method::*;
use shardmq::limits::{FRAME_MAX_BYTES, KIB};
use shardmq::model::Millis;

use super::channel::{Channel, Context, text};
use super::fact::Tick;
use super::history::{History, QueueId};
use super::link::{Link, Wire};
use super::mix::{Action, Dice, Mix};
use super::topology::Kind;

const DEAFNESS_MAX_MS: Millis = 400;

/// What all clients have in common.
pub struct World {
    pub history: History,
    pub mix: Mix,
    pub random: Rng,
    /// The broker has been told to stop, or to close connections.
    pub is_closing: bool,
}

impl World {
    fn context<'a>(&'a mut self, link: &'a Link) -> Context<'a> {
        Context { link, history: &mut self.history, mix: &self.mix, random: &mut self.random }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Open,
    Closing(Tick),
    /// The client has gone, with or without the last deliveries, but the broker may still be at work for it.
    Left {
        is_lost: bool,
    },
    Over,
}

pub struct Client {
    link: Link,
    stage: Stage,
    channels: BTreeMap<u16, Channel>,
    deaf_until: Millis,
}

impl Client {
    pub fn new(wire: Wire, random: &mut Rng) -> Self {
        let link = Link::shake_hands(wire, random.pick(&[4 * KIB, FRAME_MAX_BYTES]));
        Self { link, stage: Stage::Open, channels: BTreeMap::new(), deaf_until: 0 }
    }

    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    pub fn is_over(&self) -> bool {
        self.stage == Stage::Over
    }

    pub fn channels(&self) -> impl Iterator<Item = &Channel> {
        self.channels.values()
    }

    pub fn act(&mut self, action: Action, world: &mut World) {
        match action {
            Action::CloseConnection => self.close(world),
            Action::Vanish => self.vanish(&mut world.random),
            Action::StopReading => self.deaf_until = world.history.now + world.random.u64(..DEAFNESS_MAX_MS),
            _ => {
                let number = world.random.u16(1..=world.mix.channels as u16);
                let context = &mut world.context(&self.link);
                self.channels.entry(number).or_insert_with(|| Channel::open(number, context)).act(action, context);
            }
        }
    }

    pub fn drain(&mut self, queue: QueueId, world: &mut World) {
        let number = queue.0 as u16 + 1;
        self.channels
            .entry(number)
            .or_insert_with(|| Channel::open_drain(number, queue, &mut world.context(&self.link)));
    }

    /// Follows `drain`, which takes nothing out of them.
    pub fn delete_streams(&mut self, world: &mut World) {
        for (&number, channel) in &mut self.channels {
            let queue = QueueId(usize::from(number) - 1);
            if world.history.topology.queues[queue].kind == Kind::Stream {
                channel.delete_queue(queue, &mut world.context(&self.link));
            }
        }
    }

    pub fn wind_down(&mut self, world: &mut World) {
        self.channels.values_mut().for_each(|channel| channel.wind_down(&mut world.context(&self.link)));
    }

    pub fn close(&mut self, world: &mut World) {
        self.link.send(0, ConnectionClose::default());
        self.channels.values_mut().for_each(Channel::silence);
        self.stage = Stage::Closing(world.history.tick());
    }

    pub fn vanish(&mut self, random: &mut Rng) {
        tracing::debug!("{:?} vanish", self.channels().map(|channel| channel.id).collect::<Vec<_>>());
        let unsent = self.link.wire.borrow().to_broker.len();
        self.link.wire.borrow_mut().to_broker.truncate(random.usize(..=unsent));
        self.leave(true);
    }

    /// Takes in what has arrived.
    pub fn react(&mut self, world: &mut World) {
        if world.history.now >= self.deaf_until {
            self.read(world);
        }
        if let Stage::Left { is_lost } = self.stage
            && self.link.wire.is_abandoned()
        {
            self.end(is_lost, world);
        }
    }

    /// What was in the socket when the broker ended still counts.
    pub fn handle_ending(mut self, world: &mut World) {
        self.channels.values_mut().for_each(Channel::silence);
        self.read(world);
        self.end(self.stage != Stage::Left { is_lost: false }, world);
    }

    fn read(&mut self, world: &mut World) {
        while matches!(self.stage, Stage::Open | Stage::Closing(_)) {
            let Some(incoming) = self.link.receive() else {
                if self.link.wire.borrow().is_closed {
                    assert!(world.is_closing, "the broker hangs up for no reason");
                    self.leave(true);
                }
                return;
            };
            let (now, number) = (world.history.tick(), incoming.channel);
            (world.history.now, &incoming).hash(&mut world.history.trace);
            tracing::debug!("{now} {:?} <- {:?}", self.channels.get(&number).map(|it| it.id), incoming.method());
            match (incoming.method(), self.stage) {
                (Method::ConnectionCloseOk(_), Stage::Closing(asked)) => {
                    self.channels.values_mut().for_each(|channel| channel.handle_closed(asked, &mut world.history));
                    self.leave(false);
                }
                (Method::ConnectionClose(ConnectionClose { reply_code, reply_text, .. }), _) => {
                    let has_reason = match reply_code {
                        320 => world.is_closing,
                        code => code == 541 && world.history.run().disk_has_failed,
                    };
                    assert!(has_reason, "a connection is closed for no reason: {}", text(reply_text));
                    self.link.send(0, ConnectionCloseOk {});
                    self.leave(false);
                }
                _ => {
                    let channel = self.channels.get_mut(&number).expect("frames come on open channels");
                    if channel.handle(&incoming, &mut world.context(&self.link)) {
                        self.channels.remove(&number);
                    }
                }
            }
        }
    }

    fn leave(&mut self, is_lost: bool) {
        self.link.wire.borrow_mut().is_hung_up = true;
        self.channels.values_mut().for_each(Channel::silence);
        self.stage = Stage::Left { is_lost };
    }

    fn end(&mut self, is_lost: bool, world: &mut World) {
        self.channels.values_mut().for_each(|channel| channel.end(is_lost, &mut world.history));
        self.stage = Stage::Over;
    }
}
