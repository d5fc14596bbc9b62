//! What the machine offers, and whether that is enough.

use std::sync::RwLock;
use std::{io, thread};

use rustix::io_uring::{io_uring_params, io_uring_setup};
use rustix::process::{Resource, Rlimit, getpid, getrlimit, setrlimit};
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use sysinfo::{MemoryRefreshKind, Process, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use super::StartError;
use crate::limits::{HASHERS_MAX, KIB};
use crate::store::Job;

/// Its own, its executor's helper, and one for each kind of disk job.
const THREADS_PER_SHARD: usize = 2 + Job::KINDS.len();
/// For signals, for HTTP, for writing metrics, and for passwords.
const OTHER_THREADS: usize = 3 + HASHERS_MAX;
/// glommio refuses to start with less.
const MEMLOCK_MIN_BYTES: u64 = 512 * KIB as u64;

/// The CPUs in this process's affinity mask.
pub fn allowed_cpus() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap_or_default().into_iter().map(|core| core.id).collect()
}

/// The machine's memory, or the limit of this process's control group if that is less.
pub fn memory_bytes() -> u64 {
    let mut system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    let own = own_process(&mut system).and_then(Process::cgroup_limits);
    own.map_or(system.total_memory(), |limits| limits.total_memory.min(system.total_memory()))
}

fn own_process(system: &mut System) -> Option<&Process> {
    let (pid, wanted) = (sysinfo::get_current_pid().ok()?, ProcessRefreshKind::nothing().without_tasks().with_memory());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    system.process(pid)
}

/// What this process holds, as far as `/proc` tells.
#[derive(Debug)]
pub struct ProcessUsage {
    pub resident_bytes: Option<u64>,
    pub open_files: Option<u64>,
    pub open_files_limit: Option<u64>,
}

impl ProcessUsage {
    pub fn measure() -> Self {
        let mut system = System::new();
        let process = own_process(&mut system);
        Self {
            resident_bytes: process.map(Process::memory),
            open_files: process.and_then(Process::open_files).map(|count| count as u64),
            open_files_limit: getrlimit(Resource::Nofile).current,
        }
    }

    /// Without the cost of counting the open files.
    pub fn resident_bytes() -> Option<u64> {
        own_process(&mut System::new()).map(Process::memory)
    }
}

/// Starts a thread that may run on any of the process's CPUs, even if its parent is pinned.
pub(super) fn spawn_unpinned(name: String, work: impl FnOnce() + Send + 'static) {
    let unpinned = move || {
        // The main thread is never pinned. Staying on the parent's core would be slower, not wrong.
        _ = sched_getaffinity(Some(getpid())).and_then(|cpus| sched_setaffinity(None, &cpus));
        work();
    };
    thread::Builder::new().name(name).spawn(unpinned).expect("there was room for this thread at the start");
}

pub(super) fn random() -> u128 {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .expect("every kernel with io_uring has getrandom");
    u128::from_le_bytes(bytes)
}

/// Raises a soft limit to the hard one, and returns it.
pub(super) fn raise_limit(resource: Resource) -> u64 {
    let Rlimit { current, maximum } = getrlimit(resource);
    let raised = setrlimit(resource, Rlimit { current: maximum, maximum }).is_ok();
    if raised { maximum } else { current }.unwrap_or(u64::MAX)
}

/// glommio would panic, or exit with a message that helps nobody.
pub(super) fn check_io_uring() -> Result<(), StartError> {
    let memlock = raise_limit(Resource::Memlock);
    if memlock < MEMLOCK_MIN_BYTES {
        let cause = format!("the limit on locked memory is {} KiB, too low for io_uring", memlock / KIB as u64);
        return Err(StartError::new(
            cause,
            "Raise it to 8192 KiB (ulimit -l, LimitMEMLOCK=, docker run --ulimit memlock=)",
        ));
    }
    #[allow(unsafe_code)]
    // SAFETY: with default parameters the call refers to no other descriptor, and the ring is never used.
    let ring = unsafe { io_uring_setup(1, &mut io_uring_params::default()) };
    ring.map(drop).map_err(|error| {
        let remedy = "shardmq needs Linux 5.8 or later with the sysctl kernel.io_uring_disabled at 0. In a container, \
                      use a seccomp profile that allows io_uring_setup, io_uring_enter and io_uring_register";
        StartError::new(format!("io_uring is not available: {}", io::Error::from(error)), remedy)
    })
}

/// Has as many threads at once as the broker can come to have. Most start with their first job, when a failure
/// could only end the process. Trying is the one way to know, since several limits apply and others share them.
pub(super) fn check_threads(shards: usize) -> Result<(), StartError> {
    let (needed, gate) = (OTHER_THREADS + shards * THREADS_PER_SHARD, RwLock::new(()));
    let outcome = thread::scope(|scope| {
        let _closed = gate.write();
        (0..needed).try_for_each(|_| thread::Builder::new().spawn_scoped(scope, || drop(gate.read())).map(drop))
    });
    outcome.map_err(|error| {
        StartError::new(
            format!("cannot start the {needed} threads that {shards} shards need: {error}"),
            "Raise the limit on processes (ulimit -u, TasksMax=, docker run --pids-limit), or use fewer --shards",
        )
    })
}
