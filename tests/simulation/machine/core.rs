//! One shard and its driver, which is no kinder than the real one: it runs the shard only for an
//! input or at its deadline, and reads a paused socket again only when the shard names it.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use shardmq::mail::Batch;
use shardmq::model::{Millis, NEVER};
use shardmq::shard::Shard;
use shardmq::store::{Done, Job, Worker};

use super::{FakeDisk, Setup};
use crate::clients::{Down, Wire};

/// Reads of one socket in a turn, so that cuts don't slow a long message to a crawl.
const READS_MAX: usize = 4;

/// Things that arrive in order, each at its time or later.
pub struct Line<T>(VecDeque<(Millis, T)>);

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Line<T> {
    pub fn send(&mut self, item: T, due: Millis) {
        self.0.push_back((due, item));
    }

    fn due(&self) -> Millis {
        self.0.front().map_or(NEVER, |(due, _)| *due)
    }

    fn receive(&mut self, now: Millis) -> Option<T> {
        self.0.pop_front_if(|(due, _)| *due <= now).map(|(_, item)| item)
    }
}

/// Stays until the shard is done with its connection, which is how a client learns of that.
struct Socket {
    wire: Wire,
    is_paused: bool,
    is_full: bool,
}

impl Socket {
    fn is_readable(&self) -> bool {
        let wire = self.wire.borrow();
        !self.is_paused && !wire.is_closed && (!wire.to_broker.is_empty() || self.wire.has_ended())
    }

    fn has_room_again(&self, setup: &Setup) -> bool {
        self.is_full && (self.wire.borrow().to_client.len() < setup.socket_bytes || self.wire.has_ended())
    }
}

pub struct Core {
    pub shard: Shard,
    /// By sender.
    pub mail: Vec<Line<Batch>>,
    /// Someone other than the driver has used the shard.
    pub is_poked: bool,
    jobs: [Line<Job>; Job::KINDS.len()],
    results: [Line<Done>; Job::KINDS.len()],
    /// By the shard's slot.
    sockets: BTreeMap<u32, Socket>,
    stalled_until: Millis,
    disk_is_low: bool,
}

impl Core {
    pub fn new(shard: Shard, shards: usize) -> Self {
        Self {
            shard,
            mail: (0..shards).map(|_| Line::default()).collect(),
            is_poked: true,
            jobs: Default::default(),
            results: Default::default(),
            sockets: BTreeMap::new(),
            stalled_until: 0,
            disk_is_low: false,
        }
    }

    pub fn add_socket(&mut self, slot: u32) -> Wire {
        let wire = Wire::default();
        self.sockets.insert(slot, Socket { wire: wire.clone(), is_paused: false, is_full: false });
        wire
    }

    /// When the next turn is due, unless a client does something first.
    pub fn due(&self, setup: &Setup, disk_is_low: bool) -> Millis {
        let has_input = self.sockets.values().any(|socket| socket.is_readable() || socket.has_room_again(setup));
        if has_input || self.is_poked || self.shard.has_work() || disk_is_low != self.disk_is_low {
            return self.stalled_until;
        }
        let disk = self.jobs.iter().map(Line::due).chain(self.results.iter().map(Line::due));
        disk.chain(self.mail.iter().map(Line::due)).fold(self.shard.deadline(), Millis::min).max(self.stalled_until)
    }

    /// All of a turn but sending the mail.
    pub fn turn(
        &mut self,
        now: Millis,
        (disk, worker): (&FakeDisk, &mut Worker),
        setup: &Setup,
        random: &mut Rng,
    ) -> Result<(), Down> {
        (self.is_poked, self.disk_is_low) = (false, disk.is_low());
        self.shard.set_time(now);
        self.shard.handle_disk_space(self.disk_is_low);
        for (jobs, results) in self.jobs.iter_mut().zip(&mut self.results) {
            while let Some(job) = jobs.receive(now) {
                results.send(worker.run(job, disk), now + setup.delay_ms(setup.disk_ms, random));
                if disk.has_halted() {
                    return Err(Down);
                }
            }
            while let Some(done) = results.receive(now) {
                self.shard.handle_done(done);
            }
        }
        let first = random.usize(..self.mail.len());
        for sender in (first..self.mail.len()).chain(0..first) {
            while let Some(batch) = self.mail[sender].receive(now) {
                self.shard.handle_batch(batch);
            }
        }
        for (&slot, socket) in &mut self.sockets {
            if socket.has_room_again(setup) {
                socket.is_full = false;
                write(&mut self.shard, slot, socket, setup, random);
            }
            (0..READS_MAX).for_each(|_| read(&mut self.shard, slot, socket, setup, random));
        }
        self.shard.run();
        while let Some(slot) = self.shard.poll_connection() {
            write(&mut self.shard, slot, self.sockets.get_mut(&slot).expect("the slot was accepted"), setup, random);
            if !self.shard.has_connection(slot) {
                self.sockets.remove(&slot);
            }
        }
        while let Some(job) = self.shard.poll_job() {
            self.jobs[job.kind()].send(job, now + setup.delay_ms(setup.disk_ms, random));
        }
        if random.u8(..8) == 0 {
            self.stalled_until = now + setup.stall_ms(random);
        }
        Ok(())
    }
}

fn read(shard: &mut Shard, slot: u32, socket: &mut Socket, setup: &Setup, random: &mut Rng) {
    if !socket.is_readable() {
        return;
    }
    let (allowance, wire) = (shard.read_allowance(slot), &mut *socket.wire.borrow_mut());
    if allowance == 0 {
        socket.is_paused = true;
    } else if wire.to_broker.is_empty() {
        wire.is_closed = true;
        shard.handle_hang_up(slot);
    } else {
        let count = setup.cut(allowance.min(wire.to_broker.len()), random);
        shard.handle_input(slot, wire.to_broker.drain(..count).as_slice());
    }
}

fn write(shard: &mut Shard, slot: u32, socket: &mut Socket, setup: &Setup, random: &mut Rng) {
    let has_ended = socket.wire.has_ended();
    let wire = &mut *socket.wire.borrow_mut();
    let Some(output) = shard.output(slot) else { return wire.is_closed = true };
    let room = setup.socket_bytes.saturating_sub(wire.to_client.len());
    if wire.is_closed || socket.is_full || output.is_empty() || (room == 0 && !has_ended) {
        socket.is_full |= !wire.is_closed && !output.is_empty();
        socket.is_paused &= shard.read_allowance(slot) == 0;
    } else if has_ended && (room == 0 || random.bool()) {
        shard.handle_write_failure(slot);
    } else {
        let count = setup.cut(room.min(output.slices().map(|slice| slice.len()).sum()), random);
        let end = wire.to_client.len() + count;
        for slice in output.slices() {
            wire.to_client.extend_from_slice(&slice[..slice.len().min(end - wire.to_client.len())]);
        }
        shard.handle_written(slot, count);
    }
}
