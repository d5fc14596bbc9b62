//! One core's share of the broker: its connections, its queues, its copy of the catalog and its store.
//!
//! A shard has no I/O and no clock. Its driver tells it the time and gives it inputs (`handle_*`),
//! calls [`Shard::run`], and carries out what it then finds (`poll_*`).

mod accounts;
mod berths;
mod checkpoints;
mod connections;
mod deliveries;
mod errands;
mod inbox;
mod memory;
mod occupancy;
mod queues;
mod receipts;
mod reports;
mod seed;
mod sequencer;
mod stop;
mod storage;
mod timers;
mod transfers;

use std::collections::VecDeque;

use hdrhistogram::Histogram;

use self::berths::Queues;
use self::checkpoints::Progress;
use self::connections::Connections;
use self::errands::Errands;
pub use self::errands::{Intake, Tell};
use self::memory::Memory;
use self::receipts::Receipts;
pub use self::reports::ShardReport;
pub use self::seed::{Seed, recover, restore_definitions};
use self::sequencer::Sequencer;
use self::stop::Stop;
use self::timers::{Timer, Timers};
use self::transfers::Transfers;
use crate::catalog::Catalog;
use crate::connection::{self, Commons};
use crate::mail::{Batch, Outbox};
use crate::model::{Millis, ShardId};
use crate::queue::{self, Windows};
use crate::store::{Recovered, Store};

/// How often one `run` handles the mail that the shard sends itself. A declaration takes four rounds.
const ROUNDS_MAX: usize = 8;

/// Longer waits of messages are recorded as this: a month.
const WAIT_MAX_MS: u64 = 30 * 24 * 3_600_000;

/// All that a queue or a connection may use while it is borrowed from the shard.
struct Services {
    now: Millis,
    catalog: Catalog,
    outbox: Outbox,
    store: Store,
    windows: Windows,
    commons: Commons,
    memory: Memory,
    waits_ms: Histogram<u64>,
    timers: Timers,
    stop: Stop,
}

impl Services {
    #[inline]
    fn for_queue(&mut self) -> queue::Context<'_> {
        self.with_catalog().1
    }

    #[inline]
    fn with_catalog(&mut self) -> (&Catalog, queue::Context<'_>) {
        let context = queue::Context {
            now: self.now,
            outbox: &mut self.outbox,
            store: &mut self.store,
            windows: &mut self.windows,
            waits_ms: &mut self.waits_ms,
            read_ahead: self.memory.allows_read_ahead(),
            stopping: self.stop != Stop::Running,
        };
        (&self.catalog, context)
    }

    #[inline]
    fn for_connection(&mut self) -> connection::Context<'_> {
        connection::Context {
            now: self.now,
            catalog: &self.catalog,
            outbox: &mut self.outbox,
            commons: &mut self.commons,
        }
    }
}

pub struct Shard {
    id: ShardId,
    services: Services,
    connections: Connections,
    queues: Queues,
    /// Batches that are ahead of this shard's catalog, and those behind them from the same sender.
    held_batches: VecDeque<Batch>,
    receipts: Receipts,
    transfers: Transfers,
    checkpoint: Progress,
    errands: Errands,
    sequencer: Option<Sequencer>,
    disk_is_low: bool,
    /// Whether this shard has said that it can't write, and how many have.
    said_failing: bool,
    failing_shards: usize,
    /// Whether it has said that it holds large deliveries back.
    said_jammed: bool,
    /// How many shards have said that they are quiet.
    quiet_shards: usize,
}

impl Shard {
    pub fn new(seed: Seed, now: Millis) -> Self {
        let catalog = seed.catalog();
        let Seed { id, shards, budget, recovered: Recovered { store, queues: mut stored, .. }, secret, .. } = seed;
        let own: Vec<_> = catalog.all_queues().map(|queue| queue.id).filter(|queue| queue.shard == id).collect();
        let mut shard = Self {
            id,
            connections: Connections::default(),
            queues: Queues::default(),
            held_batches: VecDeque::new(),
            receipts: Receipts::new(catalog.version()),
            transfers: Transfers::default(),
            checkpoint: Progress::Idle,
            errands: Errands::default(),
            sequencer: (id == ShardId::SEQUENCER).then(|| Sequencer::new(shards, catalog.version())),
            disk_is_low: false,
            said_failing: false,
            failing_shards: 0,
            said_jammed: false,
            quiet_shards: 0,
            services: Services {
                now,
                catalog,
                outbox: Outbox::new(id, shards),
                store,
                windows: Windows::new(budget.transit_bytes, budget.unread_bytes),
                commons: Commons::new(budget, secret, now),
                waits_ms: Histogram::new_with_max(WAIT_MAX_MS, 2).expect("the bounds are valid"),
                memory: Memory::new(budget),
                timers: Timers::default(),
                stop: Stop::Running,
            },
        };
        own.into_iter().for_each(|queue| shard.create_queue(queue, &mut stored));
        shard
    }

    pub fn id(&self) -> ShardId {
        self.id
    }

    #[inline]
    pub fn set_time(&mut self, now: Millis) {
        self.services.now = now;
        self.services.commons.meter.advance(now);
    }

    /// Does a bounded amount of the work that the inputs so far have made possible.
    pub fn run(&mut self) {
        self.queues.start_turn();
        self.transfers.start_turn();
        while let Some(timer) = self.services.timers.poll_due(self.services.now) {
            match timer {
                Timer::Connection(slot) => self.handle_connection_timer(slot),
                Timer::Queue(berth) => self.queues.handle_timer(berth),
                Timer::Transfer(target) => self.offer_line(target),
            }
        }
        self.continue_dismantling();
        self.apply_policies();
        for _ in 0..ROUNDS_MAX {
            if let Some(batch) = self.poll_batch(self.id) {
                self.handle_batch(batch);
            }
            self.serve_queues();
            self.review_deliveries();
            self.release_if_roomy();
            self.release_publishers();
            if !self.services.outbox.has_mail_for(self.id) {
                break;
            }
        }
        self.run_errands();
        self.advance_stop();
        self.drive_store();
    }

    /// The mail for another shard.
    pub fn poll_batch(&mut self, to: ShardId) -> Option<Batch> {
        self.services.outbox.seal(to, self.services.catalog.version())
    }

    /// Whether `run` has more to do right away.
    pub fn has_work(&self) -> bool {
        self.services.outbox.has_mail_for(self.id)
            || self.queues.has_work()
            || self.checkpoint.has_work()
            || self.connections.has_news()
            || self.sequencer.as_ref().is_some_and(Sequencer::has_step_due)
    }

    /// When `run` next has something to do if no input comes.
    pub fn deadline(&self) -> Millis {
        self.services.timers.deadline().min(self.services.store.deadline())
    }
}
