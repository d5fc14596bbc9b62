//! One connection's publishing: when it may send, how much, and what it still waits for.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use shardmq::amqp::method::*;

use super::check::Seen;
use super::ring::Ring;
use super::{Flow, Plan};
use crate::link::{CHANNEL, Link};
use crate::settings::{Phase, Receipt};
use crate::wire::Wire;

/// Time for the threads to start, so that the first paced messages are not late.
const START_DELAY_NS: f64 = 2e6;

/// When a paced producer's messages are meant to leave, whatever has happened to earlier ones.
#[derive(Clone, Copy)]
struct Schedule {
    first_ns: f64,
    interval_ns: f64,
}

impl Schedule {
    fn time_ns(self, number: u64) -> u64 {
        (self.first_ns + number as f64 * self.interval_ns) as u64
    }

    fn due_by(self, now_ns: u64) -> u64 {
        ((now_ns as f64 - self.first_ns) / self.interval_ns + 1.0) as u64
    }
}

pub struct Producer {
    pub index: usize,
    pub published: u64,
    quota: u64,
    ring: Ring,
    /// The part of the ring that is stamped and not yet written.
    unsent: Range<usize>,
    schedule: Option<Schedule>,
    receipt: Receipt,
    /// The messages whose receipt has come, counted from 0.
    settled: Seen,
    /// How many messages the commits sent so far cover.
    committed: u64,
}

impl Producer {
    pub fn new(plan: &Plan, index: usize, link: &mut Link) -> Result<Self> {
        let settings = plan.settings;
        match settings.receipt() {
            Receipt::Confirm(_) => drop(link.call(ConfirmSelect::default(), ConfirmSelectOk::ID)?),
            Receipt::Commit(_) => drop(link.call(TxSelect {}, TxSelectOk::ID)?),
            Receipt::None | Receipt::Reply(_) => {}
        }
        let schedule = (settings.rate > 0).then(|| {
            let gap_ns = 1e9 / settings.rate as f64;
            Schedule {
                first_ns: START_DELAY_NS + index as f64 * gap_ns,
                interval_ns: settings.producers as f64 * gap_ns,
            }
        });
        Ok(Self {
            index,
            published: 0,
            quota: settings.quota(index, settings.producers),
            ring: Ring::new(plan, index, link.frame_max_bytes),
            unsent: 0..0,
            schedule,
            receipt: settings.receipt(),
            settled: Seen::default(),
            committed: 0,
        })
    }

    /// Stamps the next batch, if there is one and all limits allow. The wire must have nothing unsent.
    pub fn prepare(&mut self, flow: &Flow, now_ns: u64, out: &mut Vec<u8>) -> bool {
        if flow.meter.is_over(now_ns) {
            self.quota = self.published;
        }
        let allowed = match self.receipt {
            Receipt::None => u64::MAX,
            Receipt::Confirm(limit) | Receipt::Commit(limit) | Receipt::Reply(limit) => self.settled.len() + limit,
        };
        let due = self.schedule.map_or(u64::MAX, |schedule| schedule.due_by(now_ns));
        let wanted = self.quota.min(allowed).min(due).saturating_sub(self.published);
        let count = wanted.min(flow.plan.batch_messages).min(self.ring.left_in_lap());
        let sends = count > 0 && flow.reserve(count);
        if sends {
            let mut numbers = self.published..;
            self.unsent = match self.schedule {
                Some(schedule) => self.ring.stamp(count, || schedule.time_ns(numbers.next().unwrap_or_default())),
                None => self.ring.stamp(count, || now_ns),
            };
            self.published += count;
            if self.receipt == Receipt::None && flow.plan.phase == Phase::Fill {
                flow.meter.completed.fetch_add(count, Relaxed);
            }
        }
        let commits = matches!(self.receipt, Receipt::Commit(_))
            && self.published == allowed.min(self.quota)
            && self.committed < self.published;
        if commits {
            self.committed = self.published;
            TxCommit {}.encode(CHANNEL, out);
        }
        sends || commits
    }

    pub fn write(&mut self, wire: &mut Wire) -> Result<()> {
        self.unsent.start += wire.write(self.ring.bytes(self.unsent.clone()))?;
        Ok(())
    }

    pub fn handle_confirm(&mut self, confirm: BasicAck) -> Result<()> {
        self.settled.insert_confirm(confirm, self.published)
    }

    pub fn handle_commit_ok(&mut self) {
        self.settled.insert_below(self.committed);
    }

    pub fn handle_replies(&mut self, count: u64) {
        self.settled.insert_below(self.settled.len() + count);
    }

    pub fn settled(&self) -> u64 {
        self.settled.len()
    }

    pub fn is_finished(&self) -> bool {
        self.published == self.quota
            && self.unsent.is_empty()
            && (self.receipt == Receipt::None || self.settled.len() >= self.published)
    }
}
