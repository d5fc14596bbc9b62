//! The life of one data folder: runs under load that end in every way, and a last one that drains it.

use fastrand::Rng;
use shardmq::model::Millis;
use shardmq::shard::restore_definitions;
use shardmq::store::{self, CheckReport, FileName, Index};

use crate::clients::{Clients, Down, Ending, Network};
use crate::machine::{FakeDisk, Ignored, Machine};

const RUNS: usize = 6;

pub fn simulate(seed: u64, ignored: Option<Ignored>) {
    let mut random = Rng::with_seed(seed);
    let disk = &FakeDisk::new(random.fork(), ignored);
    let mut life = Life { disk, clients: Clients::new(random.fork()), random, now: 0, shards: 0 };
    (0..RUNS).for_each(|_| life.run());

    let mut machine = life.start();
    disk.halt_after(None);
    life.clients.drain(&mut machine).unwrap();
    life.clients.check_progress(&mut machine).unwrap();
    // Dead letters that were on their way have arrived by now.
    life.clients.drain(&mut machine).unwrap();
    machine.wait_until("the segments are gone", |_| disk.segments().is_empty()).unwrap();
}

struct Life<'a> {
    disk: &'a FakeDisk,
    clients: Clients,
    random: Rng,
    now: Millis,
    shards: usize,
}

impl<'a> Life<'a> {
    fn run(&mut self) {
        let mut machine = self.start();
        let ending = self.serve(&mut machine).unwrap_or(Ending::Crash);
        tracing::info!(?ending, now = machine.now(), "the run has ended");
        self.clients.handle_ending(ending, &machine);
        self.now = machine.now();
        self.reset();
    }

    /// Starts the broker with another number of shards, after attempts that crash or fail.
    fn start(&mut self) -> Machine<'a> {
        loop {
            assert_no_damage(self.disk);
            self.shards = (self.shards + self.random.usize(..3)) % 4 + 1;
            let failures = self.disk.failures();
            match self.random.u8(..10) {
                0..3 => self.disk.halt_after(Some(self.random.u32(1..60))),
                3 => self.disk.fail(5),
                _ => {}
            }
            tracing::info!(self.shards, "starting");
            match Machine::start(self.disk, self.shards, self.now, self.random.fork()) {
                Ok(machine) if !self.disk.has_halted() => {
                    self.disk.fail(0);
                    return machine;
                }
                Ok(_) => {}
                Err(error) => assert!(self.disk.has_halted() || self.disk.failures() > failures, "no start: {error}"),
            }
            self.clients.handle_aborted_start();
            self.reset();
        }
    }

    fn serve(&mut self, machine: &mut Machine) -> Result<Ending, Down> {
        let Self { disk, clients, random, .. } = self;
        clients.audit(machine)?;
        clients.work(machine, random.u64(..2_000))?;
        if random.u8(..3) == 0 {
            disk.fail(random.choice([2, 10, 50, 100]).unwrap());
            clients.work(machine, random.u64(..1_500))?;
            if random.u8(..4) == 0 {
                disk.fail(0);
                disk.fail_index();
                clients.work(machine, random.u64(..2_500))?;
            }
            if random.bool() {
                disk.fail(0);
                clients.work(machine, random.u64(..1_500))?;
                if random.bool() {
                    clients.check_progress(machine)?;
                }
            }
        }
        let stops = random.u8(..4) == 0;
        if !stops || random.u8(..4) == 0 {
            disk.halt_after(Some(random.u32(1..40)));
        }
        if stops {
            clients.pause(machine)?;
            return Ok(if machine.stop()? { Ending::CleanStop } else { Ending::Crash });
        }
        clients.work(machine, 1_000).map(|()| Ending::Crash)
    }

    /// Mostly the power goes. If only the process has ended, its unsynced writes are still at risk.
    fn reset(&mut self) {
        self.disk.halt_after(None);
        self.disk.fail(0);
        if self.random.u8(..4) > 0 {
            self.disk.lose_power();
        }
    }
}

pub fn assert_no_damage(disk: &FakeDisk) {
    let index = Index::read(disk).unwrap();
    let definitions = restore_definitions(&index).unwrap();
    let is_known = |queue| definitions.iter().filter_map(|it| it.stored_queue()).any(|(id, _)| id == queue);
    let CheckReport { mut damage, damaged_headers, .. } = store::check(disk, index, is_known, |_, _| {}).unwrap();
    // A disk that fails may be full, so dead segments are removed even if the index can't be told.
    let is_removed = |file| matches!(file, FileName::Segment(_)) && !disk.segments().contains(&file);
    damage.retain(|damage| disk.failures() == 0 || !is_removed(damage.file));
    assert!(damage.is_empty() && damaged_headers.is_empty(), "damage is reported: {damage:?} {damaged_headers:?}");
}
