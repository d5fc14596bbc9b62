//! The task that drives one shard: it reads sockets and mail, runs the shard, and writes what comes of it.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_lite::stream::BoxedLocal;
use futures_lite::{FutureExt, StreamExt};

use super::clock::Clock;
use super::mesh::{Address, Mailbox};
use super::parking::Parking;
use super::sockets::Sockets;
use super::workers::Workers;
use crate::limits::READ_BYTES;
use crate::mail::Batch;
use crate::model::{Millis, ShardId};
use crate::shard::Shard;
use crate::store::Done;

/// For this long after its last traffic a shard waits on its sockets, and only then parks in the
/// executor: parking and waking cost more than twice as much as a message does.
const LINGER: Duration = Duration::from_millis(20);
/// How often free disk space is looked up: under traffic, and while parked.
const DISK_CHECK_MS: Millis = 10;
const PARKED_TICK_MS: Millis = 500;

pub(super) enum Mail {
    Batch(Batch),
    Disk(Done),
    Accepted(OwnedFd, SocketAddr),
    Stop,
}

pub(super) struct Wiring {
    pub clock: Clock,
    /// For how long after its last traffic the shard polls without sleeping.
    pub spin: Duration,
    pub mailbox: Mailbox<Mail>,
    pub sockets: Sockets,
    pub peers: Arc<[Address<Mail>]>,
    /// Counts connections, which are dealt to the shards in turn: the kernel's hash spreads a few badly.
    pub dealt: Arc<AtomicUsize>,
    pub workers: Workers,
    /// Told once whether the shard has stopped cleanly.
    pub stopped: Option<crossbeam_channel::Sender<bool>>,
}

pub(super) struct Driver {
    shard: Shard,
    wiring: Wiring,
    disk_check_at: Millis,
    buffer: Box<[u8]>,
}

impl Driver {
    pub fn new(shard: Shard, wiring: Wiring) -> Self {
        Self { shard, wiring, disk_check_at: 0, buffer: vec![0; READ_BYTES].into() }
    }

    /// Runs for as long as the process does.
    pub async fn run(mut self, mut incoming: BoxedLocal<(OwnedFd, SocketAddr)>) {
        let mut parking = Parking::default();
        let (mut last_traffic, mut has_traffic, mut is_accepting) = (Instant::now(), true, false);
        loop {
            let instant = Instant::now();
            let now = self.wiring.clock.millis_at(instant);
            if has_traffic {
                last_traffic = instant;
            }
            self.turn(now);

            let Wiring { clock, spin, mailbox, sockets, peers, dealt, .. } = &mut self.wiring;
            let quiet_for = instant - last_traffic;
            has_traffic = self.shard.has_work() || sockets.readable() > 0 || !mailbox.is_empty();
            let mut timeout = Duration::ZERO;
            // Even a busy shard visits the executor when that has a completion, or an accept to submit.
            let gives_way = !is_accepting || glommio::executor().need_preempt();
            if gives_way || (!has_traffic && quiet_for >= *spin) {
                mailbox.prepare_to_sleep(gives_way);
                let time_left = clock.time_until(self.shard.deadline().min(now + PARKED_TICK_MS));
                if gives_way || quiet_for >= LINGER {
                    let accepted = incoming.next().or(parking.park(sockets.set(), time_left)).await;
                    is_accepting = accepted.is_none();
                    if let Some((socket, peer)) = accepted {
                        peers[dealt.fetch_add(1, Ordering::Relaxed) % peers.len()].send(Mail::Accepted(socket, peer));
                    }
                } else {
                    timeout = time_left.min(LINGER);
                }
            }
            sockets.wait(timeout);
            mailbox.wake_up();
            has_traffic |= sockets.readable() > 0 || !mailbox.is_empty();
        }
    }

    fn turn(&mut self, now: Millis) {
        self.shard.set_time(now);
        if now >= self.disk_check_at {
            self.disk_check_at = now + DISK_CHECK_MS;
            self.shard.handle_disk_space(self.wiring.workers.disk_is_low());
        }
        while let Some(slot) = self.wiring.sockets.next_writable() {
            self.write(slot);
        }
        self.receive_mail();
        let mut unprocessed_bytes = 0;
        for _ in 0..self.wiring.sockets.readable() {
            unprocessed_bytes += self.wiring.sockets.next_readable().map_or(0, |slot| self.read(slot));
            // Messages go on their way while they are still in the cache.
            if unprocessed_bytes >= READ_BYTES {
                unprocessed_bytes = 0;
                self.process();
                self.receive_mail();
            }
        }
        self.process();
        if let Some(cleanly) = self.shard.has_stopped() {
            self.wiring.stopped.take().into_iter().for_each(|stopped| _ = stopped.send(cleanly));
        }
    }

    fn receive_mail(&mut self) {
        for _ in 0..self.wiring.mailbox.len() {
            match self.wiring.mailbox.receive() {
                Some(Mail::Batch(batch)) => self.shard.handle_batch(batch),
                Some(Mail::Disk(done)) => self.shard.handle_done(done),
                Some(Mail::Accepted(socket, peer)) => self.accept(socket, peer),
                Some(Mail::Stop) => self.shard.handle_stop(),
                None => break,
            }
        }
    }

    fn process(&mut self) {
        self.shard.run();
        // Before the sockets, so that other threads can work while this one writes.
        self.dispatch();
        while let Some(slot) = self.shard.poll_connection() {
            self.write(slot);
        }
        self.dispatch();
    }

    fn dispatch(&mut self) {
        let own = self.shard.id();
        for (to, peer) in
            ShardId::all(self.wiring.peers.len()).zip(self.wiring.peers.iter()).filter(|(to, _)| *to != own)
        {
            self.shard.poll_batch(to).into_iter().for_each(|batch| peer.send(Mail::Batch(batch)));
        }
        while let Some(job) = self.shard.poll_job() {
            self.wiring.workers.start(job);
        }
    }

    fn accept(&mut self, socket: OwnedFd, peer: SocketAddr) {
        if let Some(slot) = self.shard.handle_accept(peer)
            && let Err(error) = self.wiring.sockets.insert(slot, socket)
        {
            tracing::warn!(%peer, %error, "cannot watch a connection");
            self.shard.handle_hang_up(slot);
        }
    }

    fn read(&mut self, slot: u32) -> usize {
        let buffer = &mut self.buffer[..self.shard.read_allowance(slot)];
        match self.wiring.sockets.read(slot, buffer) {
            Some(Ok(bytes @ 1..)) => {
                self.shard.handle_input(slot, &buffer[..bytes]);
                return bytes;
            }
            Some(_) => self.hang_up(slot),
            None => {}
        }
        0
    }

    /// One write. After it the shard reports the connection again, for the rest.
    fn write(&mut self, slot: u32) {
        let sockets = &mut self.wiring.sockets;
        let Some(output) = self.shard.output(slot) else { return sockets.close(slot) };
        match (!output.is_empty()).then(|| sockets.write(slot, output)).flatten() {
            Some(Ok(bytes)) => self.shard.handle_written(slot, bytes),
            Some(Err(_)) => self.shard.handle_write_failure(slot),
            None if self.shard.read_allowance(slot) > 0 => sockets.resume_reading(slot),
            None => {}
        }
    }

    fn hang_up(&mut self, slot: u32) {
        self.wiring.sockets.close(slot);
        self.shard.handle_hang_up(slot);
    }
}
