//! Mail comes in. The shard's own takes the same way as that of others, less the channel.

use std::ops::Range;

use bytes::Bytes;

use super::Shard;
use super::receipts::Verdict;
use super::sequencer::Proposer;
use crate::limits::SHARE_BYTES;
use crate::mail::{Answer, Batch, Command, Origin, Parcel, Publish};
use crate::model::{QueueId, SeqSet, ShardCounter, ShardId};
use crate::queue::Arrival;
use crate::store::Tally;

/// When copies of a small run for each of its queues would come to this, they share one copy.
const FAN_OUT_SHARE_BYTES: usize = 4096;

impl Shard {
    pub fn handle_batch(&mut self, batch: Batch) {
        // The sequencer's batches carry the changes themselves, so they never wait.
        let is_ahead = |shard: &Self, batch: &Batch| batch.catalog_version > shard.services.catalog.version();
        if batch.from != ShardId::SEQUENCER
            && (is_ahead(self, &batch) || self.held_batches.iter().any(|held| held.from == batch.from))
        {
            return self.held_batches.push_back(batch);
        }
        let from = batch.from;
        self.handle_commands(batch);
        if from == ShardId::SEQUENCER {
            // A sender's versions only grow, so its batches stay in order.
            for batch in std::mem::take(&mut self.held_batches) {
                if is_ahead(self, &batch) { self.held_batches.push_back(batch) } else { self.handle_commands(batch) }
            }
        }
    }

    fn handle_commands(&mut self, Batch { from, catalog_version, commands, targets, buffers }: Batch) {
        if from != self.id {
            let meter = &mut self.services.commons.meter;
            meter.add(ShardCounter::BatchesReceived, 1);
            meter.add(ShardCounter::BatchBytesReceived, buffers.iter().map(|buffer| buffer.len() as u64).sum());
        }
        let version_before = self.services.catalog.version();
        for command in commands {
            match command {
                Command::Publish(publish) => {
                    self.handle_publish(from, &publish, publish.targets.open(&targets), publish.payload.open(&buffers))
                }
                Command::Queue(queue, command) => self.handle_queue_command(queue, command),
                Command::Channel(channel, mail) => {
                    self.with_connection(channel.slot, |connection, context| {
                        connection.handle_mail(channel.number, mail, &buffers, context)
                    });
                }
                Command::Transferred { tags, stored } => tags.for_each(|tag| self.handle_transferred(tag, stored)),
                Command::Moved { tags, stored } => tags.for_each(|tag| self.handle_moved(tag, stored)),
                Command::Mark { channel, sync: true } => self.when_stored(Verdict::Answer(channel, Answer::Done), 0),
                Command::Mark { channel, sync: false } => self.services.outbox.answer(channel, Answer::Done),
                Command::AskCredit { connection, bytes } => {
                    self.when_roomy(connection.shard, Command::PublishCredit { connection, bytes })
                }
                Command::PublishCredit { connection, bytes } => {
                    self.with_connection(connection.slot, |connection, context| {
                        connection.handle_publish_credit(bytes, context)
                    });
                }
                Command::DeliveryCredit { connection, bytes } => self.handle_delivery_credit(connection, bytes),
                Command::Propose { change, channel } => self.handle_proposal(change, channel.map(Proposer::Channel)),
                Command::Admit { occupant, vhost, channel } => self.handle_admit(occupant, vhost, channel),
                Command::Leave { occupant, vhost } => self.handle_leave(occupant, vhost),
                Command::Apply(change) => drop(self.apply(&change).expect("the sequencer has checked the change")),
                Command::Applied => self.handle_applied(from, catalog_version),
                Command::CatalogSynced(version) => self.handle_catalog_synced(version),
                Command::DiskFailing(true) => self.failing_shards += 1,
                Command::DiskFailing(false) => self.failing_shards -= 1,
                Command::Jammed(true) => self.services.commons.jammed_shards += 1,
                Command::Jammed(false) => self.services.commons.jammed_shards -= 1,
                Command::Quiet => self.quiet_shards += 1,
            }
        }
        if self.sequencer.is_none() && self.services.catalog.version() > version_before {
            self.services.outbox.send(ShardId::SEQUENCER, Command::Applied);
        }
    }

    #[inline]
    fn handle_publish(&mut self, from: ShardId, publish: &Publish, queues: &[QueueId], records: Parcel<'_>) {
        let length = records.bytes.len();
        let copy = (length < SHARE_BYTES && queues.len() > 1 && length * queues.len() >= FAN_OUT_SHARE_BYTES)
            .then(|| Bytes::copy_from_slice(records.bytes));
        let arrival = Arrival {
            records: copy.as_ref().map_or(records, Parcel::whole),
            tally: Tally { messages: publish.count.into(), body_bytes: publish.body_bytes },
            traits: publish.traits,
            origin: publish.receipt.map(|receipt| receipt.origin),
            share: length >= SHARE_BYTES || copy.is_some(),
        };
        let mut refused = SeqSet::default();
        // If any of the queues stores the messages: the catalog version that has the youngest of those.
        let mut stored_since = None;
        for &queue in queues {
            if let Some(entry) = self.queues.activate(queue) {
                entry.queue.publish(arrival, &mut refused, &mut self.services.for_queue());
                stored_since = stored_since.max(entry.queue.stores(publish.traits).then_some(entry.born));
            } else if arrival.origin == Some(Origin::Move) {
                refused.insert(0..publish.count.into());
            }
        }

        let Some(receipt) = publish.receipt else { return };
        let mut judge = |places: Range<u64>, stored: bool| {
            let tags = receipt.first_tag + places.start..receipt.first_tag + places.end;
            let verdict = Verdict::Publishes { from, origin: receipt.origin, tags };
            match stored_since {
                _ if places.is_empty() => {}
                Some(version) if stored => self.when_stored(verdict, version),
                _ => self.give(verdict, stored),
            }
        };
        let mut judged = 0;
        if !refused.is_empty() {
            for run in refused.runs() {
                judge(judged..run.start, true);
                judged = run.end;
                judge(run, false);
            }
        }
        judge(judged..publish.count.into(), true);
    }
}
