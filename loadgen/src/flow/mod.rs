//! Loads of messages: one engine for every scenario that publishes or consumes.
//!
//! Producers are held to a window of messages that are published and not yet consumed, so a run
//! measures a steady flow. It ends when all have arrived, so every message is accounted for.

mod audit;
mod check;
mod consumer;
mod envelope;
mod groups;
mod producer;
mod ring;
mod stamp;
mod waiting;
mod worker;

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use anyhow::{Context, Result, ensure};

use self::check::Ledger;
use self::consumer::Consumer;
use self::groups::Groups;
use self::producer::Producer;
pub use self::stamp::STAMP_BYTES;
use self::stamp::{ID_BYTES, MAX_STREAMS, Streams};
use self::worker::{Peer, Worker};
use crate::meter::{Meter, Run, lock};
use crate::report::{Faults, Figures};
use crate::settings::{Phase, Settings, Wait};
use crate::topology::Topology;
use crate::wire::CHUNK_BYTES;

const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";
/// About what the frames around a body take.
const FRAMING_BYTES: usize = 64;

/// What follows from the settings.
struct Plan<'a> {
    settings: &'a Settings,
    phase: Phase,
    topology: Topology<'a>,
    window_deliveries: u64,
    /// The most in one write. A producer waits until the window has room for all it wants to send.
    batch_messages: u64,
    spins: bool,
}

impl<'a> Plan<'a> {
    fn new(run: &'a Run, phase: Phase) -> Self {
        let settings = run.settings;
        let message_bytes = (settings.size + FRAMING_BYTES) as u64;
        let window_messages = (settings.window as u64 / message_bytes / settings.copies()).max(1);
        // Open transactions hold their messages back, and must not be able to fill the window.
        let uncommitted = settings.transaction * settings.producers as u64;
        Self {
            settings,
            phase,
            topology: Topology::new(run),
            window_deliveries: (window_messages + uncommitted) * settings.copies(),
            batch_messages: (CHUNK_BYTES as u64).div_ceil(message_bytes).min(window_messages.div_ceil(4)),
            // No event tells a thread that another has made room in the window.
            spins: settings.spin || settings.rate > 0 || settings.threads > 1,
        }
    }

    /// How many deliveries, or in a fill receipts, one message leads to.
    fn completions(&self) -> u64 {
        if self.phase == Phase::Fill { 1 } else { self.settings.copies() }
    }
}

/// What the workers share.
struct Flow<'a> {
    plan: &'a Plan<'a>,
    meter: Meter<'a>,
    ledger: Mutex<Ledger>,
    groups: Mutex<Groups>,
    /// By message, for those that are requeued and not yet back.
    retries_due_ns: Mutex<HashMap<u64, u64>>,
    /// What the meter's count must reach for the messages published so far.
    expected: AtomicU64,
    publishing_workers: AtomicUsize,
}

impl Flow<'_> {
    fn in_flight(&self) -> u64 {
        self.expected.load(Relaxed).saturating_sub(self.meter.completed.load(Relaxed))
    }

    /// Takes room in the window for `count` messages, if it is there.
    fn reserve(&self, count: u64) -> bool {
        let completions = count * self.plan.completions();
        let fits = self.plan.phase == Phase::Fill || self.in_flight() + completions <= self.plan.window_deliveries;
        if fits {
            self.expected.fetch_add(completions, Relaxed);
        }
        fits
    }
}

pub fn run(run: &Run, phase: Phase) -> Result<(Figures, Faults)> {
    let plan = Plan::new(run, phase);
    let streams = Streams::new(run.settings);
    ensure!(
        streams.queues * streams.per_queue() <= MAX_STREAMS,
        "queues × producers × channels × priorities exceeds {MAX_STREAMS}"
    );
    let topology = &plan.topology;
    let created = match phase {
        Phase::Steady => run.with_link(|link| topology.create(link)),
        Phase::Fill => run.with_link(|link| topology.delete(link, 0).and_then(|_| topology.create(link))),
        Phase::Drain => Ok(()),
    };
    let park = |()| if run.settings.waiting > 0 { run.with_link(|link| waiting::park(&plan, link)) } else { Ok(()) };
    let outcome = created.and_then(park).and_then(|()| exchange_messages(run, &plan));
    // A backlog stays for its drain, and after a drain that went wrong, for a look at it.
    let stays = match (&outcome, phase) {
        (Ok(_), Phase::Fill) => !run.interrupted.load(Relaxed),
        (Ok((_, faults)), Phase::Drain) => faults.any(),
        (Err(_), Phase::Drain) => true,
        _ => false,
    };
    let left = if stays { Ok(0) } else { run.with_link(|link| topology.delete(link, 0)).context("can't clean up") };
    let (figures, mut faults) = outcome?;
    let left = left?;
    // A stream keeps what was read.
    if phase != Phase::Fill && !faults.any() && !run.settings.is_stream() {
        let alive = if run.settings.wait == Wait::Expiry { run.settings.waiting } else { 0 };
        faults.surplus += left.saturating_sub(alive);
        faults.lost += alive.saturating_sub(left);
    }
    Ok((figures, faults))
}

fn exchange_messages(run: &Run, plan: &Plan) -> Result<(Figures, Faults)> {
    let settings = run.settings;
    let streams = Streams::new(settings);
    let mut workers = connect(run, plan)?;
    let mut published = vec![0; settings.producers];
    if plan.phase == Phase::Drain {
        published = (0..settings.producers).map(|producer| settings.quota(producer, settings.producers)).collect();
    }
    let flow = Flow {
        plan,
        ledger: Mutex::new(Ledger::new(streams.queues * streams.per_queue())),
        groups: Mutex::new(Groups::new(settings)),
        retries_due_ns: Mutex::default(),
        expected: AtomicU64::new(published.iter().sum::<u64>() * plan.completions()),
        publishing_workers: AtomicUsize::new(workers.len()),
        meter: Meter::start(run),
    };
    let measured = flow.meter.measure(&mut workers, |worker| worker.run(&flow))?;

    let mut faults = Faults::default();
    for mut peer in workers.into_iter().flat_map(|worker| worker.peers) {
        if let Some(producer) = &peer.producer {
            published[producer.index] = producer.published;
        }
        if let Some(consumer) = &peer.consumer {
            faults += consumer.audit.faults;
            consumer.cancel(&mut peer.link);
        }
        if !measured.stalled {
            faults.surplus += peer.link.close_channels()?;
            peer.link.close()?;
        }
    }
    if plan.phase != Phase::Fill && settings.size >= ID_BYTES {
        faults += lock(&flow.ledger).faults(streams.lengths(&published));
    } else {
        faults.lost += flow.in_flight();
        faults.surplus += flow.meter.completed.load(Relaxed).saturating_sub(flow.expected.load(Relaxed));
    }
    if measured.stalled {
        let stall = format!("nothing arrived for {:?} (see --timeout)", settings.timeout);
        ensure!(faults.any(), "{stall}, and confirms or commits are missing");
        eprintln!("warning: {stall}; what is missing counts as lost");
    }
    Ok((measured.figures, faults))
}

fn connect(run: &Run, plan: &Plan) -> Result<Vec<Worker>> {
    let settings = run.settings;
    let open = || {
        let mut link = run.connect()?;
        link.open_channels(settings.channels)?;
        if settings.frame_by_frame {
            link.wire.write_frame_by_frame();
        }
        anyhow::Ok(link)
    };
    let mut peers = Vec::new();
    for index in 0..if plan.phase == Phase::Drain { 0 } else { settings.producers } {
        let mut link = open()?;
        let consumer = (settings.calls > 0).then(|| Consumer::of_replies(plan, &mut link)).transpose()?;
        peers.push(Peer { producer: Some(Producer::new(plan, index, &mut link)?), consumer, link });
    }
    for index in 0..if plan.phase == Phase::Fill { 0 } else { settings.consumers } {
        let mut link = open()?;
        peers.push(Peer { producer: None, consumer: Some(Consumer::subscribe(plan, index, &mut link)?), link });
    }
    let threads = settings.threads.min(peers.len());
    let mut hands: Vec<_> = (0..threads).map(|_| Vec::new()).collect();
    for (index, peer) in peers.into_iter().enumerate() {
        hands[index % threads].push(peer);
    }
    hands.into_iter().map(Worker::new).collect()
}
