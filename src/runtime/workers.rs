//! The threads that wait for the disk on a shard's behalf: one for each kind of job, so that a sync
//! of the log never queues behind a spill. Each starts with its first job.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use super::driver::Mail;
use super::mesh::Address;
use super::{Folder, host};
use crate::model::ShardId;
use crate::store::{Job, Worker};

pub(super) struct Workers {
    shard: ShardId,
    folder: Arc<Folder>,
    home: Address<Mail>,
    disk_free_limit_bytes: u64,
    disk_was_low: bool,
    threads: [Option<Sender<Job>>; Job::KINDS.len()],
}

impl Workers {
    pub fn new(shard: ShardId, folder: Arc<Folder>, home: Address<Mail>, disk_free_limit_bytes: u64) -> Self {
        Self { shard, folder, home, disk_free_limit_bytes, disk_was_low: false, threads: Default::default() }
    }

    pub fn start(&mut self, job: Job) {
        let kind = job.kind();
        let jobs = self.threads[kind].get_or_insert_with(|| {
            // crossbeam's receiver yields before it sleeps. On a core that it shares with a shard, it would then
            // not be woken by its next job, but wait for its turn while the disk stood idle.
            let (sender, jobs) = mpsc::channel();
            let (folder, home) = (self.folder.clone(), self.home.clone());
            host::spawn_unpinned(format!("{}-{}", Job::KINDS[kind], self.shard.0), move || {
                let mut worker = Worker::default();
                for job in jobs {
                    let started = Instant::now();
                    let done = worker.run(job, &*folder);
                    home.send(Mail::Disk(done, started.elapsed()));
                }
            });
            sender
        });
        jobs.send(job).expect("a worker runs as long as its shard");
    }

    pub fn disk_is_low(&mut self) -> bool {
        let Ok(space) = self.folder.space() else { return self.disk_was_low };
        let (free_bytes, limit_bytes) = (space.free_bytes, self.disk_free_limit_bytes);
        let is_low = free_bytes < limit_bytes;
        if is_low != std::mem::replace(&mut self.disk_was_low, is_low) && self.shard == ShardId::SEQUENCER {
            if is_low {
                tracing::warn!(free_bytes, limit_bytes, "low on disk: publishers are blocked");
            } else {
                tracing::info!(free_bytes, limit_bytes, "the disk has room again: publishers go on");
            }
        }
        is_low
    }
}
