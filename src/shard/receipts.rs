//! Answers that have to wait: for the log to be synced, for the catalog to be on disk, or for room.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Shard, Stop};
use crate::mail::{Answer, Command, Origin};
use crate::model::{ChannelId, QueueId, ShardId};
use crate::store::Durability;

/// Something that is said one way if the disk has done its part, and another if it hasn't.
pub(super) enum Verdict {
    Publishes {
        from: ShardId,
        origin: Origin,
        tags: Range<u64>,
    },
    Answer(ChannelId, Answer),
    /// A stream may be read up to this offset.
    Readable(QueueId, u64),
}

pub(super) struct Receipts {
    /// Each with its commit, and with the version of the catalog that must be on disk too.
    awaiting_log: VecDeque<(Durability, u64, Verdict)>,
    awaiting_catalog: Vec<(u64, Verdict)>,
    catalog_synced: u64,
    awaiting_room: Vec<(ShardId, Command)>,
}

impl Receipts {
    pub fn new(catalog_synced: u64) -> Self {
        Self { awaiting_log: VecDeque::new(), awaiting_catalog: Vec::new(), catalog_synced, awaiting_room: Vec::new() }
    }

    pub fn waiting(&self) -> usize {
        self.awaiting_log.len() + self.awaiting_catalog.len() + self.awaiting_room.len()
    }
}

impl Shard {
    /// Gives the verdict once all that has been logged is on disk, and the catalog up to `version`.
    #[inline]
    pub(super) fn when_stored(&mut self, verdict: Verdict, version: u64) {
        match self.services.store.sync() {
            Some(commit) => self.receipts.awaiting_log.push_back((commit, version, verdict)),
            None => self.when_defined(verdict, version),
        }
    }

    /// Sends something that lets more messages come, once there is room for them.
    pub(super) fn when_roomy(&mut self, to: ShardId, command: Command) {
        // What has just been published is counted only when its queues are served.
        self.receipts.awaiting_room.push((to, command));
    }

    pub(super) fn release_if_roomy(&mut self) {
        let crowded = self.services.memory.is_crowded() || self.services.store.is_behind();
        if !crowded || self.services.stop != Stop::Running {
            self.receipts.awaiting_room.drain(..).for_each(|(to, command)| self.services.outbox.send(to, command));
        }
    }

    pub(super) fn handle_committed(&mut self, commit: Durability, synced: bool) {
        while let Some((_, version, verdict)) =
            self.receipts.awaiting_log.pop_front_if(|(awaited, ..)| *awaited <= commit)
        {
            if synced { self.when_defined(verdict, version) } else { self.give(verdict, false) }
        }
    }

    pub(super) fn handle_catalog_synced(&mut self, version: u64) {
        self.receipts.catalog_synced = version;
        for (version, verdict) in std::mem::take(&mut self.receipts.awaiting_catalog) {
            self.when_defined(verdict, version);
        }
    }

    /// Says the verdict, to whoever waits for it.
    #[inline]
    pub(super) fn give(&mut self, verdict: Verdict, stored: bool) {
        let outbox = &mut self.services.outbox;
        match verdict {
            Verdict::Publishes { origin: Origin::Channel(channel), tags, .. } => outbox.stored(channel, tags, stored),
            Verdict::Publishes { origin: Origin::Transfer, from, tags } => {
                self.when_roomy(from, Command::Transferred { tags, stored })
            }
            Verdict::Publishes { origin: Origin::Move, from, tags } => {
                self.when_roomy(from, Command::Moved { tags, stored })
            }
            Verdict::Readable(stream, end) => {
                let is_synced = stored && !self.services.store.has_lost_marks();
                self.queues
                    .activate(stream)
                    .into_iter()
                    .for_each(|entry| entry.queue.handle_synced(is_synced.then_some(end)));
            }
            Verdict::Answer(channel, answer) => {
                // A purge vouches also for what was settled before it.
                let stored = stored && !self.services.store.has_lost_marks();
                outbox.answer(channel, if stored { answer } else { Answer::NotStored })
            }
        }
    }

    /// Gives the verdict once the catalog is on disk up to `version`.
    #[inline]
    fn when_defined(&mut self, verdict: Verdict, version: u64) {
        if version <= self.receipts.catalog_synced {
            self.give(verdict, true)
        } else {
            self.receipts.awaiting_catalog.push((version, verdict))
        }
    }
}
