//! Changes to the catalog. One shard checks them and puts them in order; a change is answered when
//! every shard has applied it and, if it is durable, when it is on disk.

use std::collections::{HashMap, VecDeque};

use super::Shard;
use crate::amqp::Exception;
use crate::catalog::{Applied, Change, Effect};
use crate::mail::{Answer, Command};
use crate::model::{ChannelId, ShardId};

pub(super) struct Sequencer {
    /// Each shard's version, as far as the sequencer knows.
    versions: Vec<u64>,
    /// The version of the last change that has to be written; of the write under way; on disk.
    last_durable: u64,
    writing: u64,
    synced: u64,
    /// Channels that wait for a version to be on disk, and then for one to be everywhere.
    awaiting_disk: VecDeque<(u64, ChannelId)>,
    awaiting_shards: VecDeque<(u64, ChannelId)>,
}

impl Sequencer {
    pub fn new(shards: usize, version: u64) -> Self {
        let (awaiting_disk, awaiting_shards) = (VecDeque::new(), VecDeque::new());
        Self {
            versions: vec![version; shards],
            last_durable: version,
            writing: version,
            synced: version,
            awaiting_disk,
            awaiting_shards,
        }
    }
}

impl Shard {
    pub(super) fn apply(&mut self, change: &Change) -> Result<Applied, Exception> {
        let mut effects = Vec::new();
        let applied = self.services.catalog.apply(change, &mut effects)?;
        for effect in effects {
            match (effect, &mut self.sequencer) {
                (Effect::QueueCreated(queue), _) if queue.shard == self.id => {
                    self.create_queue(queue, &mut HashMap::new())
                }
                (Effect::QueueDeleted(queue), _) if queue.shard == self.id => self.remove_queue(queue),
                (Effect::Store(definition), Some(sequencer)) => {
                    self.services.store.define(definition.key(), Some(definition.encode()));
                    sequencer.last_durable = self.services.catalog.version();
                }
                (Effect::Unstore(definition), Some(sequencer)) => {
                    self.services.store.define(definition.key(), None);
                    sequencer.last_durable = self.services.catalog.version();
                }
                _ => {}
            }
        }
        Ok(applied)
    }

    pub(super) fn handle_proposal(&mut self, change: Change, channel: Option<ChannelId>) {
        let Applied { changed, durable } = match self.apply(&change) {
            Ok(applied) => applied,
            Err(refusal) => {
                return channel
                    .into_iter()
                    .for_each(|channel| self.services.outbox.answer(channel, Answer::Refused(refusal.clone())));
            }
        };
        let catalog = &self.services.catalog;
        for shard in ShardId::all(catalog.shards()).filter(|&shard| changed && shard != self.id) {
            self.services.outbox.send(shard, Command::Apply(change.clone()));
        }
        let sequencer = self.sequencer.as_mut().expect("proposals go to the sequencer");
        match channel {
            Some(channel) if durable && sequencer.synced < sequencer.last_durable => {
                sequencer.awaiting_disk.push_back((sequencer.last_durable, channel))
            }
            Some(channel) => sequencer.awaiting_shards.push_back((catalog.version(), channel)),
            None => {}
        }
        self.handle_applied(self.id, catalog.version());
    }

    pub(super) fn handle_applied(&mut self, shard: ShardId, version: u64) {
        let sequencer = self.sequencer.as_mut().expect("shards report to the sequencer");
        sequencer.versions[shard.index()] = version;
        let everywhere = sequencer.versions.iter().copied().min().unwrap_or(version);
        while let Some((_, channel)) = sequencer.awaiting_shards.pop_front_if(|(awaited, _)| *awaited <= everywhere) {
            self.services.outbox.answer(channel, Answer::Done);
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
        ShardId::all(catalog.shards())
            .for_each(|shard| self.services.outbox.send(shard, Command::CatalogSynced(sequencer.synced)));
        while let Some((_, channel)) = sequencer.awaiting_disk.pop_front_if(|(awaited, _)| *awaited <= sequencer.synced)
        {
            sequencer.awaiting_shards.push_back((catalog.version(), channel));
        }
        self.handle_applied(self.id, catalog.version());
    }
}
