//! The life of one data folder: runs under load that end in every way, and a last one that drains it.

use std::hash::{Hash, Hasher};

use fastrand::Rng;
use shardmq::limits::{Budget, KIB, MIB};
use shardmq::model::Millis;
use shardmq::shard::restore_definitions;
use shardmq::store::{self, CheckReport, FileName, Index};

use crate::clients::{Clients, Dice, Down, Ending, Network};
use crate::machine::{FakeDisk, Ignored, Machine, Setup};
use crate::operator::Operator;

/// One seed in so many has more of everything, and bodies that fill the windows of credit.
const LARGE_SEEDS: u32 = 500;
const BIRTH_MS: Millis = 1_800_000_000_000;
const CLOCK_STEP_MAX_MS: Millis = 2_000;

/// The accounts that messages keep open, with or without clients.
const MESSAGE_ACCOUNTS: [&str; 3] = ["bytes of messages", "messages between queues", "deleted queues"];

/// Returns a digest of all that the clients and the disk have seen.
pub fn simulate(seed: u64, ignored: Option<Ignored>) -> u64 {
    let mut random = Rng::with_seed(seed);
    let (disk, is_large) = (&FakeDisk::new(random.fork(), ignored), random.u32(..LARGE_SEEDS) == 0);
    let (clients, operator) = (Clients::new(is_large, random.fork()), Operator::new(random.fork()));
    let mut life = Life { disk, clients, operator, is_large, disk_fails: random.chance(35), random, now: BIRTH_MS };
    (0..life.random.usize(1..=if is_large { 6 } else { 3 })).for_each(|_| life.run());
    life.end().expect("the last run has no faults");

    let trace = &mut life.clients.history().trace;
    disk.trace().hash(trace);
    trace.finish()
}

struct Life<'a> {
    disk: &'a FakeDisk,
    clients: Clients,
    operator: Operator,
    is_large: bool,
    disk_fails: bool,
    random: Rng,
    now: Millis,
}

impl<'a> Life<'a> {
    fn run(&mut self) {
        let mut machine = self.start();
        let ending = self.serve(&mut machine).unwrap_or(Ending::Crash);
        tracing::info!(?ending, now = machine.now(), "the run has ended");
        std::mem::replace(&mut self.operator, Operator::new(self.random.fork())).handle_ending(self.clients.history());
        self.clients.handle_ending(ending, &machine);
        self.now = machine.now();
        if self.random.chance(30) {
            self.now = self.now - CLOCK_STEP_MAX_MS + self.random.u64(..2 * CLOCK_STEP_MAX_MS);
        }
        self.reset();
    }

    /// Starts the broker on another machine, after attempts that crash or fail.
    fn start(&mut self) -> Machine<'a> {
        loop {
            assert_no_damage(self.disk);
            let (setup, failures) = (self.choose_machine(), self.disk.failures());
            match self.random.u8(..100) {
                0..15 => self.disk.halt_after(Some(self.random.u32(1..40))),
                15..30 if self.disk_fails => self.disk.fail(5),
                _ => {}
            }
            tracing::info!(?setup, "starting");
            match Machine::boot(self.disk, setup, self.now, self.random.fork()) {
                Ok(machine) if !self.disk.has_halted() => {
                    self.disk.fail(0);
                    self.clients.handle_start(&machine);
                    return machine;
                }
                Ok(_) => {}
                Err(error) => assert!(self.disk.has_halted() || self.disk.failures() > failures, "no start: {error}"),
            }
            self.clients.handle_aborted_start();
            self.reset();
        }
    }

    fn choose_machine(&mut self) -> Setup {
        let random = &mut self.random;
        let cramped = Setup::cramped(random.pick(&[1, 2, 2, 3, 3, 4, 5, 6, 7, 8]), random);
        let budget = Budget {
            transit_bytes: random.pick(&[KIB, 64 * KIB, 2 * MIB]),
            hoard_bytes: random.pick(&[0, MIB]),
            ..cramped.budget
        };
        Setup {
            budget,
            step_ms: random.pick(&[2, 5, 10]),
            mail_ms: random.pick(&[0, 5, 20]),
            disk_ms: random.pick(&[0, 5, 20]),
            stall_percent: random.pick(&[0, 3, 10]),
            cut_percent: random.pick(&[0, 20, 70]),
            socket_bytes: if self.is_large { 256 * KIB } else { random.pick(&[2 * KIB, 64 * KIB]) },
            ..cramped
        }
    }

    fn serve(&mut self, machine: &mut Machine) -> Result<Ending, Down> {
        self.work(machine, 250)?;
        if self.disk_fails && self.random.bool() {
            match self.random.u8(..5) {
                0 | 1 => self.disk.fill(self.random.pick(&[0, 20 * KIB, 60 * KIB])),
                2 => self.disk.fail_index(),
                _ => self.disk.fail(self.random.pick(&[2, 10, 50, 100])),
            }
            self.work(machine, 150)?;
            if self.random.bool() {
                self.disk.fail(0);
                self.work(machine, 100)?;
            }
        }
        if !self.disk.is_failing() && self.random.chance(50) {
            self.check_progress(machine)?;
            self.work(machine, 50)?;
        }
        // Time for acknowledgements to reach the disk, and for room to be reclaimed.
        if self.random.chance(30) {
            let end = machine.now() + self.random.u64(..2_000);
            while machine.now() < end {
                self.clients.listen(machine)?;
            }
        }
        let stops = self.random.chance(30);
        if !stops || self.random.chance(25) {
            self.disk.halt_after(Some(self.random.u32(1..30)));
        }
        if stops {
            self.clients.expect_closing();
            let is_clean = machine.stop_while(|machine| self.clients.work_on(machine))?;
            return Ok(if is_clean { Ending::CleanStop } else { Ending::Crash });
        }
        self.work(machine, 60).map(|()| Ending::Crash)
    }

    fn work(&mut self, machine: &mut Machine, steps_max: usize) -> Result<(), Down> {
        (0..self.random.usize(..steps_max * if self.is_large { 3 } else { 1 })).try_for_each(|_| {
            self.operator.act(machine, &mut self.clients);
            self.clients.work(machine)
        })
    }

    /// Once the faults have stopped, all that waited goes on, and clients that leave take nothing with them.
    fn check_progress(&mut self, machine: &mut Machine) -> Result<(), Down> {
        self.resume(machine)?;
        self.clients.check_progress(machine)?;
        if self.random.bool() {
            self.work(machine, 30)?;
            self.check_accounts(machine, &MESSAGE_ACCOUNTS)?;
        }
        Ok(())
    }

    fn end(&mut self) -> Result<(), Down> {
        let machine = &mut self.start();
        self.disk.halt_after(None);
        self.clients.judge::<Machine>();
        self.resume(machine)?;
        let disk = self.disk;
        self.clients.drain(machine, |machine| {
            let (accounts, segments) = (machine.open_accounts(), disk.segments());
            let has_messages = accounts.iter().any(|(name, _)| MESSAGE_ACCOUNTS.contains(name));
            (has_messages || !segments.is_empty()).then(|| format!("empty queues keep {accounts:?} and {segments:?}"))
        })?;
        self.clients.judge::<Machine>();
        self.check_accounts(machine, &[])
    }

    fn resume(&mut self, machine: &mut Machine) -> Result<(), Down> {
        self.operator.resume_all(machine, self.clients.history());
        self.clients.wait(machine, |clients, _| {
            (!self.operator.collect(clients.history())).then(|| "the operator waits in vain".to_owned())
        })
    }

    fn check_accounts(&mut self, machine: &mut Machine, spared: &[&str]) -> Result<(), Down> {
        self.clients.leave();
        self.clients.wait(machine, |_, machine| {
            let accounts = machine.open_accounts();
            accounts.iter().any(|(name, _)| !spared.contains(name)).then(|| format!("{accounts:?} have not come back"))
        })
    }

    /// Mostly the power goes. If only the process has ended, its unsynced writes are still at risk.
    fn reset(&mut self) {
        self.disk.halt_after(None);
        self.disk.fail(0);
        if self.random.chance(75) {
            self.disk.lose_power();
        }
    }
}

pub fn assert_no_damage(disk: &FakeDisk) {
    let index = Index::read(disk).unwrap();
    let definitions = restore_definitions(&index).unwrap();
    let is_known = |queue| definitions.iter().filter_map(|it| it.stored_queue()).any(|(id, ..)| id == queue);
    let CheckReport { mut damage, damaged_headers, .. } = store::check(disk, index, is_known, |_, _| {}).unwrap();
    // A disk that fails may be full, so dead segments are removed even if the index can't be told.
    let is_removed = |file| matches!(file, FileName::Segment(_)) && !disk.segments().contains(&file);
    damage.retain(|damage| disk.failures() == 0 || !is_removed(damage.file));
    assert!(damage.is_empty() && damaged_headers.is_empty(), "damage is reported: {damage:?} {damaged_headers:?}");
}
