//! Changes to the catalog. One shard checks them and puts them in order; a change is answered when
//! every shard has applied it and, if it is durable, when it is on disk.

use std::collections::{HashMap, VecDeque};

use super::Shard;
use super::occupancy::Occupancy;
use crate::amqp::Exception;
use crate::catalog::{Applied, Change, Effect, VhostId};
use crate::connection::Connection;
use crate::mail::{Answer, Command, Occupant, Outbox};
use crate::model::{ChannelId, ShardCounter, ShardId};

/// Who waits for a change.
pub(super) enum Proposer {
    Channel(ChannelId),
    Operator(Box<dyn FnOnce(Result<(), Exception>)>),
}

impl Proposer {
    fn answer(self, result: Result<(), Exception>, outbox: &mut Outbox) {
        match self {
            Self::Channel(channel) => outbox.answer(channel, result.map_or_else(Answer::Refused, |()| Answer::Done)),
            Self::Operator(tell) => tell(result),
        }
    }
}

pub(super) struct Sequencer {
    occupancy: Occupancy,
    /// Is given every change, for a copy of the catalog that is kept off the shards.
    watcher: Option<Box<dyn FnMut(Change)>>,
    /// Each shard's version, as far as the sequencer knows.
    versions: Vec<u64>,
    /// The version of the last change that has to be written; of the write under way; on disk.
    last_durable: u64,
    writing: u64,
    synced: u64,
    /// Those who wait for a version to be on disk, and then for one to be everywhere.
    awaiting_disk: VecDeque<(u64, Proposer)>,
    awaiting_shards: VecDeque<(u64, Proposer)>,
    /// Deletions that go a step at a time, each with the version that its last step made.
    dismantling: VecDeque<(u64, Change, Option<Proposer>)>,
}

impl Sequencer {
    pub fn new(shards: usize, version: u64) -> Self {
        let (awaiting_disk, awaiting_shards) = (VecDeque::new(), VecDeque::new());
        Self {
            occupancy: Occupancy::default(),
            watcher: None,
            versions: vec![version; shards],
            last_durable: version,
            writing: version,
            synced: version,
            awaiting_disk,
            awaiting_shards,
            dismantling: VecDeque::new(),
        }
    }

    /// Steps wait for the slowest shard, so that they can't pile up in its mail.
    pub fn has_step_due(&self) -> bool {
        self.dismantling.front().is_some_and(|(step, ..)| self.versions.iter().all(|version| version >= step))
    }

    pub fn admissions(&self) -> u64 {
        self.occupancy.total()
    }
}

impl Shard {
    /// On the sequencer only. `tell` is called when the change is everywhere and on disk, or refused.
    pub fn propose(&mut self, change: Change, tell: impl FnOnce(Result<(), Exception>) + 'static) {
        self.handle_proposal(change, Some(Proposer::Operator(Box::new(tell))));
    }

    /// On the sequencer only. `watcher` is given each change before anyone is told of it.
    pub fn watch_catalog(&mut self, watcher: impl FnMut(Change) + 'static) {
        self.sequencer.as_mut().expect("only the sequencer is watched").watcher = Some(Box::new(watcher));
    }

    pub(super) fn handle_admit(&mut self, occupant: Occupant, vhost: VhostId, channel: Option<ChannelId>) {
        let occupancy = &mut self.sequencer.as_mut().expect("the sequencer counts").occupancy;
        let result = channel.map_or(Ok(()), |_| occupancy.check(occupant, vhost, &self.services.catalog));
        occupancy.add(occupant, vhost, result.is_ok().into());
        if let Some(channel) = channel {
            Proposer::Channel(channel).answer(result, &mut self.services.outbox);
        }
    }

    pub(super) fn handle_leave(&mut self, occupant: Occupant, vhost: VhostId) {
        self.sequencer.as_mut().expect("the sequencer counts").occupancy.add(occupant, vhost, -1);
    }

    pub(super) fn apply(&mut self, change: &Change) -> Result<Applied, Exception> {
        let mut effects = Vec::new();
        let applied = self.services.catalog.apply(change, &mut effects)?;
        // These look at every connection or queue, so an import of any size does each once.
        if effects.iter().any(|effect| matches!(effect, Effect::AccessChanged)) {
            self.with_every_connection(Connection::handle_access_changed);
        }
        if effects.iter().any(|effect| matches!(effect, Effect::PoliciesChanged)) {
            self.begin_applying_policies();
        }
        for effect in effects {
            match (effect, &mut self.sequencer) {
                (Effect::QueueCreated(queue), _) if queue.shard == self.id => {
                    self.services.commons.meter.add(ShardCounter::QueuesCreated, 1);
                    self.create_queue(queue, &mut HashMap::new());
                }
                (Effect::QueueDeleted(queue), _) if queue.shard == self.id => self.retire_queue(queue),
                (Effect::QueueChanged(queue), _) => self.reconfigure_queue(queue),
                (Effect::Store(definition), Some(sequencer)) => {
                    self.services.store.definitions.define(definition.key(), Some(definition.encode()));
                    sequencer.last_durable = self.services.catalog.version();
                }
                (Effect::Unstore(definition), Some(sequencer)) => {
                    self.services.store.definitions.define(definition.key(), None);
                    sequencer.last_durable = self.services.catalog.version();
                }
                _ => {}
            }
        }
        Ok(applied)
    }

    pub(super) fn handle_proposal(&mut self, change: Change, proposer: Option<Proposer>) {
        let Some(step) = self.services.catalog.step_before(&change) else { return self.enact(change, proposer) };
        self.enact(step, None);
        let sequencer = self.sequencer.as_mut().expect("proposals go to the sequencer");
        sequencer.dismantling.push_back((self.services.catalog.version(), change, proposer));
    }

    pub(super) fn continue_dismantling(&mut self) {
        if let Some(sequencer) = self.sequencer.as_mut().filter(|sequencer| sequencer.has_step_due())
            && let Some((_, change, proposer)) = sequencer.dismantling.pop_front()
        {
            self.handle_proposal(change, proposer);
        }
    }

    fn enact(&mut self, change: Change, proposer: Option<Proposer>) {
        let room = self.services.catalog.check_room(&change, self.services.commons.budget.declared_bytes);
        let Applied { changed, durable } = match room.and_then(|()| self.apply(&change)) {
            Ok(applied) => applied,
            Err(refusal) => {
                if let Some(proposer) = proposer {
                    proposer.answer(Err(refusal), &mut self.services.outbox);
                }
                return;
            }
        };
        let catalog = &self.services.catalog;
        for shard in ShardId::all(catalog.shards()).filter(|&shard| changed && shard != self.id) {
            self.services.outbox.send(shard, Command::Apply(change.clone()));
        }
        let sequencer = self.sequencer.as_mut().expect("proposals go to the sequencer");
        if let Some(watcher) = sequencer.watcher.as_mut().filter(|_| changed) {
            watcher(change);
        }
        match proposer {
            Some(proposer) if durable && sequencer.synced < sequencer.last_durable => {
                sequencer.awaiting_disk.push_back((sequencer.last_durable, proposer))
            }
            Some(proposer) => sequencer.awaiting_shards.push_back((catalog.version(), proposer)),
            None => {}
        }
        self.handle_applied(self.id, catalog.version());
    }

    pub(super) fn handle_applied(&mut self, shard: ShardId, version: u64) {
        let sequencer = self.sequencer.as_mut().expect("shards report to the sequencer");
        sequencer.versions[shard.index()] = version;
        let everywhere = sequencer.versions.iter().copied().min().unwrap_or(version);
        while let Some((_, proposer)) = sequencer.awaiting_shards.pop_front_if(|(awaited, _)| *awaited <= everywhere) {
            proposer.answer(Ok(()), &mut self.services.outbox);
        }
    }

    pub(super) fn write_definitions(&mut self) {
        if let Some(sequencer) = &mut self.sequencer
            && self.services.store.poll_define(self.services.now)
        {
            sequencer.writing = self.services.catalog.version();
        }
    }

    pub(super) fn handle_definitions_written(&mut self) {
        let (sequencer, catalog) =
            (self.sequencer.as_mut().expect("only the sequencer writes definitions"), &self.services.catalog);
        sequencer.synced = sequencer.writing;
        self.services.outbox.broadcast(|| Command::CatalogSynced(sequencer.synced));
        while let Some((_, proposer)) =
            sequencer.awaiting_disk.pop_front_if(|(awaited, _)| *awaited <= sequencer.synced)
        {
            sequencer.awaiting_shards.push_back((catalog.version(), proposer));
        }
        self.handle_applied(self.id, catalog.version());
    }
}
