//! The task that drives one shard: it reads sockets and mail, runs the shard, and writes what comes of it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_lite::{AsyncRead, FutureExt};
use glommio::net::{AcceptedTcpStream, UnixStream};
use glommio::timer::Timer;

use super::clock::Clock;
use super::mesh::{Address, Mailbox};
use super::sockets::{Event, Events, Sockets};
use super::workers::Workers;
use crate::limits::READ_BYTES;
use crate::mail::Batch;
use crate::model::{Millis, ShardId};
use crate::shard::Shard;
use crate::store::Done;

/// glommio looks at sockets only between tasks, so a busy shard lets it after this long.
const SLICE: Duration = Duration::from_micros(200);
/// glommio can park with a task still runnable. A tick bounds that stall: short while there is
/// traffic, long when idle. It also paces the checks for free disk space.
const BUSY_TICK_MS: Millis = 10;
const IDLE_TICK_MS: Millis = 500;

pub(super) enum Mail {
    Batch(Batch),
    Disk(Done),
    Accepted(AcceptedTcpStream),
    Stop,
}

pub(super) struct Wiring {
    pub clock: Clock,
    pub mailbox: Mailbox<Mail>,
    pub peers: Arc<[Address<Mail>]>,
    pub workers: Workers,
    /// Told whether the shard has stopped cleanly.
    pub stopped: crossbeam_channel::Sender<bool>,
}

struct Driver {
    shard: Shard,
    wiring: Wiring,
    sockets: Sockets,
    events: Arc<Events>,
    new_events: Vec<Event>,
    bell: UnixStream,
    bell_waker: Waker,
    timer: Timer,
    /// When the timer fires.
    wake_at: Millis,
    had_traffic: bool,
    disk_check_at: Millis,
    has_stopped: bool,
    buffer: Box<[u8]>,
}

/// Runs for as long as the process does.
pub(super) async fn drive(shard: Shard, wiring: Wiring, bell: UnixStream) {
    let events = Events::new(poll_fn(|context| Poll::Ready(context.waker().clone())).await);
    let mut driver = Driver {
        shard,
        wiring,
        sockets: Sockets::new(events.clone()),
        new_events: vec![Event::Bell],
        bell,
        bell_waker: events.waker(Event::Bell),
        events,
        timer: Timer::new(Duration::ZERO),
        wake_at: 0,
        had_traffic: false,
        disk_check_at: 0,
        has_stopped: false,
        buffer: vec![0; READ_BYTES].into(),
    };
    driver.handle_events();
    poll_fn(|context| driver.poll(context)).await
}

impl Driver {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.wiring.mailbox.wake_up();
        let started = Instant::now();
        let mut now = self.wiring.clock.millis_at(started);
        self.shard.set_time(now);
        self.events.take(&mut self.new_events);
        self.had_traffic |= !self.new_events.is_empty();
        self.handle_events();

        let busy = loop {
            self.turn(now);
            let busy = self.shard.has_work() || self.sockets.readable() > 0 || !self.wiring.mailbox.is_empty();
            let Some(instant) = busy.then(Instant::now).filter(|instant| *instant - started < SLICE) else {
                break busy;
            };
            now = self.wiring.clock.millis_at(instant);
            self.shard.set_time(now);
        };
        if !self.has_stopped
            && let Some(cleanly) = self.shard.has_stopped()
        {
            self.has_stopped = self.wiring.stopped.send(cleanly).is_ok();
        }
        let overdue = self.set_timer(now, context);
        self.wiring.mailbox.prepare_to_sleep(busy || overdue);
        Poll::Pending
    }

    fn handle_events(&mut self) {
        let mut events = std::mem::take(&mut self.new_events);
        for event in events.drain(..) {
            match event {
                Event::Readable(slot) => self.sockets.handle_readable(slot),
                Event::Writable(slot) if self.sockets.handle_writable(slot) => self.write(slot),
                Event::Writable(_) => {}
                Event::Bell => {
                    let context = &mut Context::from_waker(&self.bell_waker);
                    while matches!(Pin::new(&mut self.bell).poll_read(context, &mut [0; 64]), Poll::Ready(Ok(1..))) {}
                }
            }
        }
        self.new_events = events;
    }

    fn turn(&mut self, now: Millis) {
        if now >= self.disk_check_at {
            self.disk_check_at = now + BUSY_TICK_MS;
            self.shard.handle_disk_space(self.wiring.workers.disk_is_low());
        }
        for _ in 0..self.wiring.mailbox.len() {
            match self.wiring.mailbox.receive() {
                Some(Mail::Batch(batch)) => self.shard.handle_batch(batch),
                Some(Mail::Disk(done)) => self.shard.handle_done(done),
                Some(Mail::Accepted(stream)) => self.accept(stream),
                Some(Mail::Stop) => self.shard.handle_stop(),
                None => break,
            }
        }
        let mut unprocessed_bytes = 0;
        for _ in 0..self.sockets.readable() {
            unprocessed_bytes += self.sockets.next_readable().map_or(0, |slot| self.read(slot));
            // Messages go on their way while they are still in the cache.
            if unprocessed_bytes >= READ_BYTES {
                unprocessed_bytes = 0;
                self.process();
            }
        }
        self.process();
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

    fn accept(&mut self, stream: AcceptedTcpStream) {
        let stream = stream.bind_to_executor();
        if let Some(slot) = stream.peer_addr().ok().and_then(|peer| self.shard.handle_accept(peer)) {
            self.sockets.insert(slot, stream);
        }
    }

    fn read(&mut self, slot: u32) -> usize {
        let buffer = &mut self.buffer[..self.shard.read_allowance(slot)];
        match self.sockets.read(slot, buffer) {
            Some(Ok(bytes @ 1..)) => {
                self.shard.handle_input(slot, &buffer[..bytes]);
                return bytes;
            }
            Some(_) => self.hang_up(slot),
            None => {}
        }
        0
    }

    /// One write. If it leaves something, the shard reports the connection again.
    fn write(&mut self, slot: u32) {
        let Some(output) = self.shard.output(slot) else { return self.sockets.close(slot) };
        match (!output.is_empty()).then(|| self.sockets.write(slot, output)).flatten() {
            Some(Ok(bytes)) => self.shard.handle_written(slot, bytes),
            Some(Err(_)) => self.hang_up(slot),
            None if self.shard.read_allowance(slot) > 0 => self.sockets.resume_reading(slot),
            None => {}
        }
    }

    fn hang_up(&mut self, slot: u32) {
        self.sockets.close(slot);
        self.shard.handle_hang_up(slot);
    }

    /// Returns whether the deadline has passed already.
    fn set_timer(&mut self, now: Millis, context: &mut Context<'_>) -> bool {
        let fired = now >= self.wake_at;
        let deadline = self.shard.deadline().min(now + if self.had_traffic { BUSY_TICK_MS } else { IDLE_TICK_MS });
        if !fired && deadline >= self.wake_at {
            return false;
        }
        (self.wake_at, self.had_traffic) = (deadline, self.had_traffic && !fired);
        self.timer.reset(self.wiring.clock.time_until(deadline));
        let overdue = self.timer.poll(context).is_ready();
        if overdue {
            self.wake_at = 0;
        }
        overdue
    }
}
