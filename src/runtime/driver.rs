//! The task that drives one shard: it reads sockets and mail, runs the shard, and writes what comes of it.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_lite::stream::{self, BoxedLocal};
use futures_lite::{FutureExt, StreamExt};
use hdrhistogram::Histogram;
use rustls::ServerConfig;

use super::authenticator::{Authenticator, KnownPasswords};
use super::clock::Clock;
use super::listeners::Accepted;
use super::mesh::{Address, Mailbox};
use super::parking::Parking;
use super::sockets::Sockets;
use super::workers::Workers;
use crate::connection::{Login, Transport};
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

/// Sockets that are written to before the next are read, or as many as were read. Those that have to wait gather
/// more output, so when writes are what limits a shard, each comes to carry more.
const WRITES_MIN: usize = 16;

/// Longer syncs are recorded as this: a minute.
const SYNC_MAX_US: u64 = 60_000_000;

pub(super) enum Mail {
    Batch(Batch),
    /// With the time that the job took.
    Disk(Done, Duration),
    Accepted(Box<Accepted>),
    Call(Box<dyn FnOnce(&mut Driver) + Send>),
}

/// How hard a shard has worked since the start.
#[derive(Clone, Debug)]
pub struct Load {
    /// Not counting the time spent waiting or spinning.
    pub busy: Duration,
    /// The time to write and sync a commit of the log, in microseconds.
    pub syncs_us: Histogram<u64>,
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
    pub authenticator: Arc<Authenticator>,
    /// Told once whether the shard has stopped cleanly.
    pub stopped: Option<crossbeam_channel::Sender<bool>>,
}

pub(super) struct Driver {
    pub shard: Shard,
    pub tls: Option<Arc<ServerConfig>>,
    incoming: BoxedLocal<Accepted>,
    /// Whether the kernel has our requests to accept.
    is_accepting: bool,
    wiring: Wiring,
    disk_check_at: Millis,
    known_passwords: KnownPasswords,
    load: Load,
}

impl Driver {
    pub fn new(shard: Shard, wiring: Wiring) -> Self {
        let load = Load {
            busy: Duration::ZERO,
            syncs_us: Histogram::new_with_max(SYNC_MAX_US, 2).expect("the bounds are valid"),
        };
        let (incoming, known_passwords) = (stream::pending().boxed_local(), KnownPasswords::default());
        Self { shard, tls: None, incoming, is_accepting: false, wiring, disk_check_at: 0, known_passwords, load }
    }

    pub fn listen(&mut self, incoming: BoxedLocal<Accepted>) {
        (self.incoming, self.is_accepting) = (incoming, false);
    }

    pub fn load(&self) -> Load {
        self.load.clone()
    }

    /// Runs for as long as the process does.
    pub async fn run(mut self) {
        let mut parking = Parking::default();
        let (mut last_traffic, mut has_traffic) = (Instant::now(), true);
        loop {
            let instant = Instant::now();
            let now = self.wiring.clock.millis_at(instant);
            if has_traffic {
                last_traffic = instant;
            }
            self.turn(now);
            if has_traffic {
                self.load.busy += instant.elapsed();
            }

            let Wiring { clock, spin, mailbox, sockets, peers, dealt, .. } = &mut self.wiring;
            let quiet_for = instant - last_traffic;
            has_traffic = self.shard.has_work() || sockets.readable() > 0 || !mailbox.is_empty();
            let mut timeout = Duration::ZERO;
            // Even a busy shard visits the executor when that has a completion, or an accept to submit.
            let gives_way = !self.is_accepting || glommio::executor().need_preempt();
            if gives_way || (!has_traffic && quiet_for >= *spin) {
                mailbox.prepare_to_sleep(gives_way);
                let time_left = clock.time_until(self.shard.deadline().min(now + PARKED_TICK_MS));
                if gives_way || quiet_for >= LINGER {
                    let accepted = self.incoming.next().or(parking.park(sockets.set(), time_left)).await;
                    self.is_accepting = accepted.is_none();
                    if let Some(accepted) = accepted {
                        peers[dealt.fetch_add(1, Ordering::Relaxed) % peers.len()]
                            .send(Mail::Accepted(Box::new(accepted)));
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
        let (mut reads, mut unprocessed_bytes) = (0, 0);
        for _ in 0..self.wiring.sockets.readable() {
            unprocessed_bytes += self.wiring.sockets.next_readable().map_or(0, |slot| self.read(slot));
            reads += 1;
            // Messages go on their way while they are still in the cache.
            if unprocessed_bytes >= READ_BYTES {
                unprocessed_bytes = 0;
                self.process(std::mem::take(&mut reads));
                self.receive_mail();
            }
        }
        self.process(reads);
        if let Some(cleanly) = self.shard.has_stopped() {
            self.wiring.stopped.take().into_iter().for_each(|stopped| _ = stopped.send(cleanly));
        }
    }

    fn receive_mail(&mut self) {
        let count = self.wiring.mailbox.len();
        if count > 0 {
            self.shard.set_time(self.wiring.clock.now());
        }
        for _ in 0..count {
            match self.wiring.mailbox.receive() {
                Some(Mail::Batch(batch)) => self.shard.handle_batch(batch),
                Some(Mail::Disk(done, took)) => {
                    if matches!(done, Done::Commit(_)) {
                        self.load.syncs_us.saturating_record(took.as_micros() as u64);
                    }
                    self.shard.handle_done(done);
                }
                Some(Mail::Accepted(accepted)) => self.accept(*accepted),
                Some(Mail::Call(call)) => call(self),
                None => break,
            }
        }
    }

    /// Runs the shard after so many reads, and passes on what comes of it.
    fn process(&mut self, reads: usize) {
        while let Some(login) = self.shard.poll_login() {
            self.check_login(login);
        }
        self.shard.run();
        // Before the sockets, so that other threads can work while this one writes.
        self.dispatch();
        let mut writes_left = reads.max(WRITES_MIN);
        while writes_left > 0
            && let Some(slot) = self.shard.poll_connection()
        {
            writes_left -= usize::from(self.write(slot));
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

    fn check_login(&mut self, Login { slot, user, password, address }: Login) {
        if let Some(verdict) = self.known_passwords.verdict(&user, &password) {
            return self.shard.handle_login(slot, verdict);
        }
        let home = self.wiring.peers[self.shard.id().index()].clone();
        self.wiring.authenticator.check(user.clone(), password.clone(), address, move |is_right| {
            home.send(Mail::Call(Box::new(move |driver| {
                if is_right {
                    driver.known_passwords.remember(&user, &password);
                }
                driver.shard.handle_login(slot, is_right);
            })));
        });
    }

    fn accept(&mut self, Accepted { socket, peer }: Accepted) {
        let (address, tls) = (peer.address, self.tls.clone().filter(|_| peer.transport == Transport::Tls));
        if let Some(slot) = self.shard.handle_accept(peer)
            && let Err(error) = self.wiring.sockets.insert(slot, socket, tls)
        {
            tracing::warn!(peer = %address, %error, "cannot take a connection");
            self.shard.handle_hang_up(slot);
        }
    }

    fn read(&mut self, slot: u32) -> usize {
        match self.wiring.sockets.read(slot, self.shard.read_allowance(slot)) {
            Some(Ok(input)) => {
                // Delays count from a message's time, which therefore must not be before it was sent.
                self.shard.set_time(self.wiring.clock.now());
                input.identity.into_iter().for_each(|name| self.shard.handle_identity(slot, name));
                self.shard.handle_input(slot, input.bytes);
                return input.bytes.len();
            }
            Some(Err(error)) => {
                if error.kind() == ErrorKind::InvalidData {
                    let peer = self.shard.peer_address(slot);
                    tracing::warn!(%peer, %error, "closing a connection whose TLS has failed");
                }
                self.wiring.sockets.close(slot);
                self.shard.handle_hang_up(slot);
            }
            None => {}
        }
        0
    }

    /// One write. After it the shard reports the connection again, for the rest. Returns whether it took a
    /// system call.
    fn write(&mut self, slot: u32) -> bool {
        let sockets = &mut self.wiring.sockets;
        let Some(output) = self.shard.output(slot) else {
            sockets.close(slot);
            return true;
        };
        let written = sockets.write(slot, output);
        match written {
            Some(Ok(bytes)) => self.shard.handle_written(slot, bytes),
            Some(Err(_)) => self.shard.handle_write_failure(slot),
            None if self.shard.read_allowance(slot) > 0 => sockets.resume_reading(slot),
            None => {}
        }
        written.is_some()
    }
}
