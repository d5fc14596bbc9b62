//! The threads that wait for the disk on a shard's behalf: one for each kind of job, so that a sync
//! of the log never queues behind a spill. Each starts with its first job.

use std::sync::Arc;

use crossbeam_channel::Sender;
use rustix::thread::{CpuSet, sched_setaffinity};

use super::Folder;
use super::driver::Mail;
use super::mesh::Address;
use crate::model::ShardId;
use crate::store::{Job, Worker};

pub(super) struct Workers {
    shard: ShardId,
    folder: Arc<Folder>,
    home: Address<Mail>,
    disk_free_limit_bytes: u64,
    disk_was_low: bool,
    /// Threads inherit the pinning of the shard that starts them; these are the CPUs that they get instead.
    cpus: CpuSet,
    threads: [Option<Sender<Job>>; Job::KINDS.len()],
}

impl Workers {
    pub fn new(
        shard: ShardId,
        folder: Arc<Folder>,
        home: Address<Mail>,
        disk_free_limit_bytes: u64,
        cpus: &[usize],
    ) -> Self {
        let mut set = CpuSet::new();
        cpus.iter().for_each(|&cpu| set.set(cpu));
        Self { shard, folder, home, disk_free_limit_bytes, disk_was_low: false, cpus: set, threads: Default::default() }
    }

    pub fn start(&mut self, job: Job) {
        let kind = job.kind();
        let jobs = self.threads[kind].get_or_insert_with(|| {
            let (sender, jobs) = crossbeam_channel::unbounded();
            let (folder, home, cpus) = (self.folder.clone(), self.home.clone(), self.cpus);
            let work = move || {
                // Staying on the shard's core would be slower, not wrong.
                let _ = sched_setaffinity(None, &cpus);
                let mut worker = Worker::default();
                jobs.iter().for_each(|job| home.send(Mail::Disk(worker.run(job, &*folder))));
            };
            let name = format!("{}-{}", Job::KINDS[kind], self.shard.0);
            std::thread::Builder::new().name(name).spawn(work).expect("cannot start a thread for the disk");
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
