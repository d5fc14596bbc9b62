//! One run of the broker: real shards on one thread, with fake time, mail, sockets and disk.
//!
//! Mail between two shards keeps its order, and so do a shard's jobs of one kind. All else is late
//! by chance, though never by more than a healthy machine's worst.

mod core;
mod disk;
mod setup;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use fastrand::Rng;
use shardmq::model::{Millis, NEVER, ShardId};
use shardmq::shard::{self, Shard};
use shardmq::store::Worker;

use self::core::Core;
pub use self::disk::{FakeDisk, Ignored};
pub use self::setup::Setup;
use crate::clients::{Down, Network, Wire};

/// More turns than this at one instant mean that a shard spins.
const TURNS_MAX: usize = 100_000;
/// A declaration waits for a failing disk without end, so the real broker gives up its stop too.
const STOP_PATIENCE_MS: Millis = 10_000;

pub struct Machine<'a> {
    disk: &'a FakeDisk,
    setup: Setup,
    random: Rng,
    now: Millis,
    cores: Vec<Core>,
    worker: Worker,
}

impl<'a> Machine<'a> {
    /// Boots a [cramped](Setup::cramped) machine.
    pub fn start(disk: &'a FakeDisk, shards: usize, now: Millis, mut random: Rng) -> io::Result<Self> {
        Self::boot(disk, Setup::cramped(shards, &mut random), now, random)
    }

    /// Recovers the disk. `now` is the wall clock, which need not follow from the last run's.
    pub fn boot(disk: &'a FakeDisk, setup: Setup, now: Millis, mut random: Rng) -> io::Result<Self> {
        let seeds = shard::recover(disk, setup.shards, setup.budget, || random.u128(..))?;
        let cores = seeds.into_iter().map(|seed| Core::new(Shard::new(seed, now), setup.shards)).collect();
        Ok(Self { disk, setup, random, now, cores, worker: Worker::default() })
    }

    pub fn shards(&self) -> usize {
        self.cores.len()
    }

    /// For what an operator does through the runtime.
    pub fn shard(&mut self, id: ShardId) -> &mut Shard {
        let core = &mut self.cores[id.index()];
        core.is_poked = true;
        core.shard.set_time(self.now);
        &mut core.shard
    }

    /// What the shards have lent out or wait for.
    pub fn open_accounts(&self) -> Vec<(&'static str, u64)> {
        self.cores.iter().flat_map(|core| core.shard.open_accounts()).collect()
    }

    /// Does all that is due up to and at `time`, each at its instant. A year takes no longer than its events.
    pub fn run_until(&mut self, time: Millis) -> Result<(), Down> {
        let mut turns = 0;
        loop {
            let is_low = self.disk.is_low();
            let due = self.cores.iter().map(|core| core.due(&self.setup, is_low)).fold(NEVER, Millis::min);
            turns = if due > self.now { 0 } else { turns + 1 };
            assert!(turns < TURNS_MAX, "a shard spins");
            self.now = self.now.max(due.min(time));
            if due > time {
                return Ok(());
            }
            self.take_turns()?;
        }
    }

    /// Stops in order. Returns whether all that there was to write is on disk.
    pub fn stop(&mut self) -> Result<bool, Down> {
        self.stop_while(Self::step)
    }

    /// Like `stop`, with the caller's way to let time pass.
    pub fn stop_while(&mut self, mut step: impl FnMut(&mut Self) -> Result<(), Down>) -> Result<bool, Down> {
        ShardId::all(self.cores.len()).for_each(|id| self.shard(id).handle_stop());
        let start = self.now;
        loop {
            if let Some(cleanly) = self.cores.iter().map(|core| core.shard.has_stopped()).collect::<Option<Vec<_>>>() {
                return Ok(!cleanly.contains(&false));
            }
            if self.now > start + STOP_PATIENCE_MS && self.disk.is_failing() {
                return Ok(false);
            }
            assert!(self.now < start + Self::PATIENCE_MS, "the shards don't stop: {:?}", self.open_accounts());
            step(self)?;
        }
    }

    /// One for each shard that has something to do, in any order.
    fn take_turns(&mut self) -> Result<(), Down> {
        let Self { disk, ref setup, ref mut random, now, ref mut cores, ref mut worker } = *self;
        let is_low = disk.is_low();
        let mut due: Vec<usize> = (0..cores.len()).filter(|&index| cores[index].due(setup, is_low) <= now).collect();
        random.shuffle(&mut due);
        for index in due {
            cores[index].turn(now, (disk, worker), setup, random)?;
            for to in ShardId::all(cores.len()).filter(|to| to.index() != index) {
                if let Some(batch) = cores[index].shard.poll_batch(to) {
                    cores[to.index()].mail[index].send(batch, now + setup.delay_ms(setup.mail_ms, random));
                }
            }
        }
        Ok(())
    }
}

impl Network for Machine<'_> {
    const ACK_HOLDS_AFTER_MS: Millis = 1_000;

    fn now(&self) -> Millis {
        self.now
    }

    fn connect(&mut self) -> Result<Wire, Down> {
        let id = ShardId(self.random.u8(..self.cores.len() as u8));
        let slot = self.shard(id).handle_accept(SocketAddr::from((Ipv4Addr::LOCALHOST, 1))).ok_or(Down)?;
        Ok(self.cores[id.index()].add_socket(slot))
    }

    fn step(&mut self) -> Result<(), Down> {
        self.now += self.setup.step_ms;
        self.take_turns()
    }

    fn disk_failures(&self) -> u32 {
        self.disk.failures()
    }
}
