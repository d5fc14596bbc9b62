//! One shard's side of the store: it gathers entries into group commits, and decides when a
//! checkpoint is due.
//!
//! At most one commit and one checkpoint are under way. A log file is reused only after a
//! checkpoint has covered all that it says, and is never written again after a failed commit.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::{io, mem};

use super::checkpoint::{CheckpointFailure, CheckpointJob, SegmentHold};
use super::definitions::DefinitionWriter;
use super::entry::ENTRY_HEADER_BYTES;
use super::holdings::{Holdings, Usage};
use super::index::{Key, LogState};
use super::job::Load;
use super::loads::Loads;
use super::log::{Commit, LogPosition};
use super::pick::Pick;
use super::segment::ExtentReader;
use super::{Checkpoint, Extent, FileId, FileName, IndexChange, Job, LogEntry, Rewritten};
use crate::limits::{LAZY_COMMIT_MS, LOG_BACKLOG_BYTES, RECLAIM_MS};
use crate::model::{Millis, NEVER, StoreId};

/// A commit that nobody waits for starts early at this size, well before publishers would be held.
const LAZY_COMMIT_BYTES: usize = LOG_BACKLOG_BYTES / 8;

/// The number of a commit. Whoever must not answer before something is on disk waits for one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Durability(u64);

enum Checkpointing {
    Idle,
    /// Each has the last commit of the old log. While the queues are planning: the keys of those deleted before.
    Planning(Durability, Vec<IndexChange>),
    /// Starts when the second commit has finished, which has all that happened during the planning.
    Planned(Durability, Durability, Box<CheckpointJob>),
    Running(Durability, FileId),
}

pub struct Store {
    reader: ExtentReader,
    log_bytes: u64,
    jobs: VecDeque<Job>,

    /// The use of a log file that new entries go to, and whether the other file is free.
    log: FileId,
    other_log_free: bool,
    log_failed: bool,
    positions: [LogPosition; 2],
    pending: Vec<LogEntry>,
    pending_bytes: usize,
    commit_at: Millis,
    committing: Option<FileId>,
    /// Whether the commit under way has entries, and so needs another after it: only a later
    /// commit shows that damage in it is no torn write.
    needs_seal: bool,
    started: Durability,
    /// The last commit that has failed, until a checkpoint has made up for it.
    lost: Option<Durability>,

    checkpointing: Checkpointing,
    checkpoint_failed: bool,
    reclaim_at: Millis,
    next_segment: FileId,
    holdings: Holdings,
    removals: Vec<IndexChange>,

    loads: Loads,
    pub definitions: DefinitionWriter,
}

impl Store {
    pub(super) fn new(reader: ExtentReader, log: FileId, log_file_bytes: [u64; 2], log_bytes: usize) -> Self {
        Self {
            reader,
            log_bytes: log_bytes as u64,
            jobs: VecDeque::new(),
            log,
            other_log_free: true,
            log_failed: false,
            positions: log_file_bytes.map(|file_bytes| LogPosition { end: 0, file_bytes }),
            pending: Vec::new(),
            pending_bytes: 0,
            commit_at: NEVER,
            committing: None,
            needs_seal: false,
            started: Durability(0),
            lost: None,
            checkpointing: Checkpointing::Idle,
            checkpoint_failed: false,
            reclaim_at: NEVER,
            // Serial 0 is recovery's.
            next_segment: FileId { serial: 1, ..log },
            holdings: Holdings::new(),
            removals: Vec::new(),
            loads: Loads::default(),
            definitions: DefinitionWriter::default(),
        }
    }

    pub(super) fn hold_segment(&mut self, hold: SegmentHold, bytes: u64) {
        self.holdings.hold(hold, bytes);
    }

    /// Adds an entry to the next commit, which starts soon even if nobody waits for it.
    #[inline]
    pub fn append(&mut self, entry: LogEntry, now: Millis) {
        self.commit_at = self.commit_at.min(now + LAZY_COMMIT_MS);
        if let (Some(LogEntry::Mark { queue, range, mark }), LogEntry::Mark { queue: of, range: more, mark: same }) =
            (self.pending.last_mut(), &entry)
            && (*queue, range.end, *mark) == (*of, more.start, *same)
        {
            range.end = more.end;
            return;
        }
        self.pending_bytes +=
            ENTRY_HEADER_BYTES + if let LogEntry::Messages { records, .. } = &entry { records.len() } else { 0 };
        self.pending.push(entry);
    }

    /// Asks for all that was appended to be synced at once. `None` if it is already.
    pub fn sync(&mut self) -> Option<Durability> {
        if self.pending.is_empty() && !self.log_failed {
            return self.committing.map(|_| self.started);
        }
        self.commit_at = 0;
        Some(Durability(self.started.0 + 1))
    }

    /// Whether publishers should be held until the disk has caught up.
    pub fn is_behind(&self) -> bool {
        self.pending_bytes > LOG_BACKLOG_BYTES.min(self.log_bytes as usize)
            || (self.log_is_full() && !self.other_log_free)
    }

    /// Whether the last attempt to write failed.
    pub fn is_failing(&self) -> bool {
        self.log_failed || self.checkpoint_failed || self.definitions.is_failing()
    }

    /// Whether a failed commit has taken marks with it, so that a crash would bring settled messages back.
    pub fn has_lost_marks(&self) -> bool {
        self.lost.is_some()
    }

    /// Starts the next commit if it is due. Returns it if it has failed at once.
    pub fn poll_commit(&mut self, now: Millis) -> Option<Durability> {
        if !self.may_commit() || (now < self.commit_at && self.pending_bytes < LAZY_COMMIT_BYTES) {
            return None;
        }
        self.commit_at = NEVER;
        self.started.0 += 1;
        self.pending_bytes = 0;
        let entries = mem::take(&mut self.pending);
        if self.log_failed {
            self.lost = Some(self.started);
            return self.lost;
        }
        self.needs_seal = !entries.is_empty();
        self.committing = Some(self.log);
        self.jobs.push_back(Job::Commit(Commit {
            file: FileName::log(self.log),
            marker: self.reader.secret.marker(self.log),
            position: self.positions[self.log.turn()],
            log_bytes: self.log_bytes,
            entries,
        }));
        None
    }

    /// Returns which commit has finished, and whether it is on disk.
    pub fn handle_commit(&mut self, result: io::Result<LogPosition>, now: Millis) -> (Durability, bool) {
        let log = self.committing.take().expect("a commit was under way");
        match &result {
            Ok(position) => self.positions[log.turn()] = *position,
            Err(error) => {
                tracing::error!(%error, file = %FileName::log(log), "cannot write the log; its publishes are refused");
                self.log_failed |= log == self.log;
                self.lost = Some(self.started);
                self.reclaim_at = now;
            }
        }
        if self.needs_seal && log == self.log {
            self.commit_at = self.commit_at.min(now + LAZY_COMMIT_MS);
        }
        (self.started, result.is_ok())
    }

    /// Notes that something on disk may have become garbage.
    #[inline]
    pub fn want_reclaim(&mut self, now: Millis) {
        if !self.holdings.is_empty() {
            self.reclaim_at = self.reclaim_at.min(now + RECLAIM_MS);
        }
    }

    pub fn forget_queue(&mut self, queue: StoreId, now: Millis) {
        self.removals.push(Key::Queue(queue).remove());
        self.reclaim_at = self.reclaim_at.min(now + RECLAIM_MS);
    }

    /// Whether to plan a checkpoint now. The `last` one is tried even right after a failure.
    pub fn checkpoint_is_due(&self, memory_wanted: bool, last: bool, now: Millis) -> bool {
        let urgent = memory_wanted || self.log_is_full() || self.log_failed;
        matches!(self.checkpointing, Checkpointing::Idle)
            && self.committing.is_none()
            && (last || now >= self.reclaim_at || (urgent && !self.checkpoint_failed))
    }

    /// After a failure every state has to be written again, and room is too scarce for tidying up.
    pub fn last_checkpoint_failed(&self) -> bool {
        self.checkpoint_failed
    }

    /// Whether the next checkpoint should find out what is garbage. That takes a look at every
    /// extent, which a long backlog can't afford at each spill.
    pub fn wants_survey(&self, now: Millis) -> bool {
        now >= self.reclaim_at || self.holdings.are_few()
    }

    /// The segments that a checkpoint should move out of, with at most `budget_bytes` live between them.
    pub fn sparse_segments(&self, usage: &Usage, budget_bytes: u64) -> HashSet<FileId> {
        self.holdings.sparse(usage, budget_bytes)
    }

    /// Begins a checkpoint: ends the current log with one more commit, and returns that if it has failed at once.
    pub fn switch_log(&mut self, surveys: bool, now: Millis) -> Option<Durability> {
        self.commit_at = if self.pending.is_empty() && self.commit_at > 0 { NEVER } else { 0 };
        let failed = self.poll_commit(now);
        if mem::take(&mut self.other_log_free) {
            self.log.serial += 1;
            self.positions[self.log.turn()].end = 0;
            self.log_failed = false;
        }
        if surveys {
            self.reclaim_at = NEVER;
        }
        self.checkpointing = Checkpointing::Planning(self.started, mem::take(&mut self.removals));
        failed
    }

    /// `last` says that the shard will log nothing more.
    pub fn write_checkpoint(&mut self, plan: Checkpoint, usage: Option<&Usage>, last: bool, now: Millis) {
        let Checkpointing::Planning(covered, removals) = mem::replace(&mut self.checkpointing, Checkpointing::Idle)
        else {
            unreachable!("the log has been switched");
        };
        let job = CheckpointJob {
            dead_segments: usage.map(|usage| self.holdings.take_unused(usage)).unwrap_or_default(),
            reader: self.reader,
            segment: self.next_segment,
            log: LogState { first: self.log, closed: last },
            removals,
            plan,
        };
        // Extents that are rewritten now leave garbage for the next round.
        let leaves_garbage = job.plan.rewrites.iter().any(|rewrite| !rewrite.extents.is_empty());
        if leaves_garbage {
            self.want_reclaim(now);
        }
        self.next_segment.serial += 1;
        let after = if self.pending.is_empty() { None } else { self.sync() };
        self.checkpointing = Checkpointing::Planned(covered, after.unwrap_or(self.started), Box::new(job));
    }

    /// Returns the new extents, unless the checkpoint has failed.
    pub fn handle_checkpoint(
        &mut self,
        result: Result<Vec<Rewritten>, CheckpointFailure>,
        now: Millis,
    ) -> Option<Vec<Rewritten>> {
        let Checkpointing::Running(covered, id) = mem::replace(&mut self.checkpointing, Checkpointing::Idle) else {
            unreachable!("a checkpoint was under way");
        };
        let failed_before = mem::replace(&mut self.checkpoint_failed, result.is_err());
        match result {
            Ok(rewritten) => {
                self.other_log_free = true;
                self.lost.take_if(|lost| *lost <= covered);
                if failed_before {
                    tracing::info!("checkpoints work again");
                    self.holdings.end_doubts();
                }
                if !rewritten.is_empty() {
                    self.hold_segment(Arc::new(id), rewritten.iter().map(|new| u64::from(new.extent.bytes)).sum());
                }
                // What was consumed while it was being written is garbage already.
                if failed_before || !rewritten.is_empty() {
                    self.want_reclaim(now);
                }
                Some(rewritten)
            }
            Err(CheckpointFailure { error, in_doubt, removals }) => {
                if !failed_before {
                    tracing::error!(%error, "cannot write a checkpoint; publishers are blocked until one succeeds");
                }
                if in_doubt {
                    self.holdings.hold_in_doubt(id);
                }
                self.log_failed |= self.lost.is_some();
                self.removals.extend(removals);
                self.reclaim_at = now + RECLAIM_MS;
                None
            }
        }
    }

    pub fn load(&mut self, queue: StoreId, extent: Extent) {
        self.loads.push(Load { reader: self.reader, queue, extent });
    }

    /// Reads some of an extent's messages. Whoever asks has counted the memory for them.
    pub fn pick(&mut self, queue: StoreId, extent: Extent, sequences: Vec<u64>, is_urgent: bool) {
        self.jobs.push_back(Job::Pick(Pick { reader: self.reader, queue, extent, sequences, is_urgent }));
    }

    pub fn handle_load(&mut self, failed: bool, now: Millis) {
        self.loads.handle_done(failed, now);
    }

    /// Starts a commit of all definitions so far, and says whether it did.
    pub fn poll_define(&mut self, now: Millis) -> bool {
        self.definitions.poll(now).map(|changes| self.jobs.push_back(Job::Define(changes))).is_some()
    }

    pub fn poll_job(&mut self, now: Millis) -> Option<Job> {
        if self.holdings.poll_sparser(now) {
            self.want_reclaim(now);
        }
        if let Some(job) = self.jobs.pop_front() {
            return Some(job);
        }
        // After a loss no commit starts before the checkpoint has finished.
        if let Checkpointing::Planned(covered, after, job) = &self.checkpointing
            && (self.started > *after || (self.committing.is_none() && (self.started == *after || self.lost.is_some())))
        {
            let running = Checkpointing::Running(*covered, job.segment);
            if let Checkpointing::Planned(.., job) = mem::replace(&mut self.checkpointing, running) {
                return Some(Job::Checkpoint(job));
            }
        }
        self.loads.poll(now).map(Job::Load)
    }

    /// When the store next has something to do that no finishing job will prompt.
    pub fn deadline(&self) -> Millis {
        let idle = self.committing.is_none();
        let due = [
            (true, self.holdings.deadline()),
            (self.may_commit(), self.commit_at),
            (idle && matches!(self.checkpointing, Checkpointing::Idle), self.reclaim_at),
            (true, self.loads.deadline()),
            (true, self.definitions.deadline()),
        ];
        due.into_iter().filter(|(applies, _)| *applies).map(|(_, at)| at).min().unwrap_or(NEVER)
    }

    /// A new log waits for the checkpoint that makes up for a lost commit, and fails with it. Otherwise
    /// a crash could keep later messages without those before them, and leave a gap in a stream.
    fn may_commit(&self) -> bool {
        let awaits_checkpoint = self.lost.is_some() && !matches!(self.checkpointing, Checkpointing::Idle);
        self.committing.is_none() && (self.log_failed || !awaits_checkpoint)
    }

    fn log_is_full(&self) -> bool {
        self.positions[self.log.turn()].end >= self.log_bytes
    }
}
