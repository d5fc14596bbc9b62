//! One run of the broker: real shards on one thread, with fake time, mail, sockets and disk.
//!
//! Mail between two shards keeps its order, and so do a shard's jobs of one kind. All else is late
//! by chance, though never by more than a healthy machine's worst.

mod disk;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use fastrand::Rng;
use shardmq::limits::{Budget, KIB, MIB};
use shardmq::mail::Batch;
use shardmq::model::{Millis, ShardId};
use shardmq::shard::{self, Shard};
use shardmq::store::{Done, Job, Worker};

pub use self::disk::{FakeDisk, Ignored};
use crate::clients::{Down, Network, Wire};

const STEP_MS: Millis = 5;

/// Things that arrive in order, each after a delay.
struct Line<T>(VecDeque<(Millis, T)>);

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Line<T> {
    fn send(&mut self, item: T, now: Millis, random: &mut Rng) {
        let longest_ms = if random.u8(..10) == 0 { 80 } else { STEP_MS };
        self.0.push_back((now + random.u64(..=longest_ms), item));
    }

    fn receive(&mut self, now: Millis) -> Option<T> {
        self.0.pop_front_if(|(due, _)| *due <= now).map(|(_, item)| item)
    }
}

struct Core {
    shard: Shard,
    /// By sender.
    mail: Vec<Line<Batch>>,
    jobs: [Line<Job>; Job::KINDS.len()],
    results: [Line<Done>; Job::KINDS.len()],
    /// By the shard's slot.
    sockets: BTreeMap<u32, Wire>,
}

pub struct Machine<'a> {
    disk: &'a FakeDisk,
    random: Rng,
    now: Millis,
    cores: Vec<Core>,
    worker: Worker,
}

impl<'a> Machine<'a> {
    /// Recovers the disk, with budgets so small that logs roll over and memory runs out all the time.
    pub fn start(disk: &'a FakeDisk, shards: usize, now: Millis, mut random: Rng) -> io::Result<Self> {
        let mut size = |kib: &[usize]| random.choice(kib).unwrap() * KIB;
        let budget = Budget {
            spill_bytes: size(&[4, 32, 256]),
            cache_bytes: size(&[8, 256]),
            log_bytes: size(&[16, 64, 256]),
            ..Budget::new(shards, 0, 0, MIB, 1000)
        };
        let cores = shard::recover(disk, shards, budget, || random.u128(..))?.into_iter().map(|seed| Core {
            shard: Shard::new(seed, now),
            mail: (0..shards).map(|_| Line::default()).collect(),
            jobs: Default::default(),
            results: Default::default(),
            sockets: BTreeMap::new(),
        });
        Ok(Self { disk, cores: cores.collect(), random, now, worker: Worker::default() })
    }

    /// Stops in order. Returns whether all that there was to write is on disk.
    pub fn stop(&mut self) -> Result<bool, Down> {
        self.cores.iter_mut().for_each(|core| core.shard.handle_stop());
        let stopped = |machine: &Self| -> Option<Vec<bool>> {
            machine.cores.iter().map(|core| core.shard.has_stopped()).collect()
        };
        // A declaration waits for a failing disk without end, so the real broker gives up too.
        let limit = self.now + 10_000;
        let gives_up = |machine: &Self| machine.now > limit && machine.disk.is_failing();
        self.wait_until("the shards have stopped", |machine| stopped(machine).is_some() || gives_up(machine))?;
        Ok(stopped(self).is_some_and(|cleanly| !cleanly.contains(&false)))
    }

    fn turn(&mut self, index: usize) -> Result<(), Down> {
        let (now, random, core) = (self.now, &mut self.random, &mut self.cores[index]);
        core.shard.set_time(now);
        for (jobs, results) in core.jobs.iter_mut().zip(&mut core.results) {
            while let Some(job) = jobs.receive(now) {
                results.send(self.worker.run(job, self.disk), now, random);
                if self.disk.has_halted() {
                    return Err(Down);
                }
            }
            while let Some(done) = results.receive(now) {
                core.shard.handle_done(done);
            }
        }
        for line in &mut core.mail {
            while let Some(batch) = line.receive(now) {
                core.shard.handle_batch(batch);
            }
        }
        core.read_sockets();
        core.shard.run();
        core.write_sockets();
        while let Some(job) = core.shard.poll_job() {
            core.jobs[job.kind()].send(job, now, random);
        }
        for to in ShardId::all(self.cores.len()).filter(|to| to.index() != index) {
            if let Some(batch) = self.cores[index].shard.poll_batch(to) {
                self.cores[to.index()].mail[index].send(batch, now, random);
            }
        }
        Ok(())
    }
}

impl Core {
    fn read_sockets(&mut self) {
        self.sockets.retain(|&slot, wire| {
            if wire.is_abandoned() {
                self.shard.handle_hang_up(slot);
                return false;
            }
            let bytes = &mut wire.borrow_mut().to_broker;
            let count = self.shard.read_allowance(slot).min(bytes.len());
            if count > 0 {
                self.shard.handle_input(slot, bytes.drain(..count).as_slice());
            }
            true
        });
    }

    fn write_sockets(&mut self) {
        while let Some(slot) = self.shard.poll_connection() {
            let Some(wire) = self.sockets.get(&slot) else { continue };
            match self.shard.output(slot) {
                Some(output) if output.is_empty() => {}
                Some(output) => {
                    let bytes = &mut wire.borrow_mut().to_client;
                    let before = bytes.len();
                    output.slices().for_each(|slice| bytes.extend_from_slice(&slice));
                    self.shard.handle_written(slot, bytes.len() - before);
                }
                None => drop(self.sockets.remove(&slot)),
            }
        }
    }
}

impl Network for Machine<'_> {
    const ACK_HOLDS_AFTER_MS: Millis = 1_000;

    fn now(&self) -> Millis {
        self.now
    }

    fn connect(&mut self) -> Result<Wire, Down> {
        let core = self.random.choice(&mut self.cores).unwrap();
        let slot = core.shard.handle_accept(SocketAddr::from((Ipv4Addr::LOCALHOST, 1))).ok_or(Down)?;
        Ok(core.sockets.entry(slot).or_default().clone())
    }

    fn step(&mut self) -> Result<(), Down> {
        self.now += STEP_MS;
        let mut order: Vec<usize> = (0..self.cores.len()).collect();
        self.random.shuffle(&mut order);
        order.into_iter().try_for_each(|index| self.turn(index))
    }

    fn disk_failures(&self) -> u32 {
        self.disk.failures()
    }
}
