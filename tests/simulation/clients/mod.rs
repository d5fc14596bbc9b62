//! Clients that keep a broker busy with every feature, and hold it to its promises across restarts.
//!
//! They do no I/O of their own and assume nothing of timing, so they serve both the simulated broker
//! and the real one.

mod arguments;
mod audit;
mod channel;
mod client;
mod fact;
mod history;
mod judge;
mod link;
mod mix;
mod routing;
mod topology;

use std::collections::BTreeSet;

use fastrand::Rng;
use shardmq::model::Millis;

pub use self::audit::Auditor;
use self::channel::Channel;
use self::client::{Client, World};
pub use self::fact::{Known, Tick};
pub use self::history::{History, QueueId};
use self::judge::Judge;
pub use self::link::{Incoming, Link, Wire};
pub use self::mix::Dice;
use self::mix::Mix;
use self::topology::Topology;

/// Going through the history takes long, so a wait does it only this often.
const LOOK_MS: Millis = 200;

/// The broker is no more.
#[derive(Debug)]
pub struct Down;

/// A running broker, as its clients reach it.
pub trait Network {
    const ACK_HOLDS_AFTER_MS: Millis;
    const PATIENCE_MS: Millis = 30_000;

    fn now(&self) -> Millis;

    fn connect(&mut self) -> Result<Wire, Down>;

    /// Lets a little time pass, and moves bytes.
    fn step(&mut self) -> Result<(), Down>;

    /// How often the broker's disk has failed it so far.
    fn disk_failures(&self) -> u32;

    fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) -> Result<(), Down> {
        let deadline = self.now() + Self::PATIENCE_MS;
        while !holds(self) {
            assert!(self.now() < deadline, "waited in vain until {what}");
            self.step()?;
        }
        Ok(())
    }
}

/// How a run of the broker has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    CleanStop,
    Crash,
}

pub struct Clients {
    world: World,
    clients: Vec<Client>,
    /// The disk's failures before this run.
    earlier_failures: u32,
}

impl Clients {
    pub fn new(is_large: bool, mut random: Rng) -> Self {
        let (topology, mix) = (Topology::new(is_large, &mut random), Mix::new(is_large, &mut random));
        tracing::debug!("{topology:?} {mix:?}");
        let world = World { history: History::new(topology), mix, random, is_closing: false };
        Self { world, clients: Vec::new(), earlier_failures: 0 }
    }

    pub fn history(&mut self) -> &mut History {
        &mut self.world.history
    }

    /// To be called first in each run.
    pub fn handle_start(&mut self, network: &impl Network) {
        (self.world.history.now, self.earlier_failures) = (network.now(), network.disk_failures());
    }

    /// For the rest of the run the broker may close connections.
    pub fn expect_closing(&mut self) {
        self.world.is_closing = true;
    }

    pub fn handle_ending(&mut self, ending: Ending, network: &impl Network) {
        self.observe(network);
        self.clients.drain(..).for_each(|client| client.handle_ending(&mut self.world));
        self.world.history.end_run(ending);
        self.world.is_closing = false;
    }

    /// A start that is cut short is a crash too.
    pub fn handle_aborted_start(&mut self) {
        self.world.history.end_run(Ending::Crash);
    }

    /// One step in which the clients do random things.
    pub fn work(&mut self, network: &mut impl Network) -> Result<(), Down> {
        if self.open().count() < self.world.mix.connections {
            self.clients.push(Client::new(network.connect()?, &mut self.world.random));
        }
        self.work_on(network)
    }

    /// Like `work`, with no new connection.
    pub fn work_on(&mut self, network: &mut impl Network) -> Result<(), Down> {
        for _ in 0..self.world.mix.actions_per_step {
            let World { mix, random, .. } = &mut self.world;
            let action = mix.choose(random);
            if let Some(client) = random.choice(&mut self.clients).filter(|client| client.is_open()) {
                client.act(action, &mut self.world);
            }
        }
        self.listen(network)
    }

    /// One step in which the clients only take in what arrives.
    pub fn listen(&mut self, network: &mut impl Network) -> Result<(), Down> {
        network.step()?;
        self.observe(network);
        self.clients.iter_mut().for_each(|client| client.react(&mut self.world));
        self.clients.retain(|client| !client.is_over());
        Ok(())
    }

    /// With no more faults, every request is answered and the consumers get all that their queues owe.
    pub fn check_progress(&mut self, network: &mut impl Network) -> Result<(), Down> {
        self.settle(network, |_| {}, |_| None)
    }

    /// Takes all that any queue has, on a connection of its own, until `left` finds nothing left either.
    pub fn drain<N: Network>(&mut self, network: &mut N, left: impl Fn(&N) -> Option<String>) -> Result<(), Down> {
        self.clients.push(Client::new(network.connect()?, &mut self.world.random));
        let consume = |this: &mut Self| {
            let client = this.clients.last_mut().expect("the broker keeps the connection");
            this.world.history.topology.queue_ids().for_each(|queue| client.drain(queue, &mut this.world));
        };
        self.settle(network, consume, |_| None)?;
        let client = self.clients.last_mut().expect("the broker keeps the connection");
        client.delete_streams(&mut self.world);
        self.settle(network, consume, left)
    }

    /// Some close their connections, and the others just go. Nobody waits.
    pub fn leave(&mut self) {
        for client in self.clients.iter_mut().filter(|client| client.is_open()) {
            if self.world.random.bool() { client.close(&mut self.world) } else { client.vanish(&mut self.world.random) }
        }
    }

    /// Lets time pass until there is no `complaint`. Fails with it once nothing has been delivered for long.
    pub fn wait<N: Network>(
        &mut self,
        network: &mut N,
        mut complaint: impl FnMut(&mut Self, &N) -> Option<String>,
    ) -> Result<(), Down> {
        let start = network.now();
        while let Some(complaint) = complaint(self, network) {
            let History { deliveries, times, .. } = &self.world.history;
            // Deliveries that never end are a fault too.
            let last_progress =
                deliveries.last().map_or(start, |it| times[it.received]).clamp(start, start + 20 * N::PATIENCE_MS);
            assert!(network.now() < last_progress + N::PATIENCE_MS, "{complaint}");
            let end = network.now() + LOOK_MS;
            while network.now() < end {
                self.clients.iter_mut().for_each(|client| client.wind_down(&mut self.world));
                self.listen(network)?;
            }
            // The judge goes by the last tick's time, and messages expire also while nothing arrives.
            self.world.history.tick();
        }
        Ok(())
    }

    /// Fails if the history so far breaks a rule. Losses show only in waiting.
    pub fn judge<N: Network>(&self) {
        Judge::new(&self.world.history).check_all(N::ACK_HOLDS_AFTER_MS);
    }

    fn settle<N: Network>(
        &mut self,
        network: &mut N,
        prepare: impl Fn(&mut Self),
        left: impl Fn(&N) -> Option<String>,
    ) -> Result<(), Down> {
        self.wait(network, |this, network| {
            prepare(this);
            let channels = || this.open().flat_map(Client::channels);
            if let Some(channel) = channels().find(|channel| !channel.is_settled()) {
                return Some(format!("{channel:?} waits in vain"));
            }
            let consumers: Vec<_> = channels().flat_map(Channel::consumers).copied().collect();
            let listening: BTreeSet<_> = channels().map(|channel| channel.id).collect();
            Judge::new(&this.world.history).find_missing(&consumers, &listening).or_else(|| left(network))
        })
    }

    fn open(&self) -> impl Iterator<Item = &Client> {
        self.clients.iter().filter(|client| client.is_open())
    }

    fn observe(&mut self, network: &impl Network) {
        self.world.history.now = network.now();
        self.world.history.run().disk_has_failed = network.disk_failures() > self.earlier_failures;
    }
}
