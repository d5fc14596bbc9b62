//! One shard's thread: pinned to its core, with one glommio executor.

use std::time::Instant;

use core_affinity::CoreId;
use glommio::LocalExecutorBuilder;

use super::StartError;
use super::driver::{Driver, Wiring};
use crate::limits::KIB;
use crate::shard::{Seed, Shard};

/// The least that glommio takes. It is pinned in memory three times over, and we do no I/O from it.
const IO_MEMORY_BYTES: usize = 64 * KIB;

pub(super) struct Launch {
    pub cpu: usize,
    pub seed: Seed,
    pub wiring: Wiring,
}

impl Launch {
    /// Tells `ready` whether the shard has started, and then runs it.
    pub fn run(self, ready: crossbeam_channel::Sender<Result<(), StartError>>) {
        let Self { cpu, seed, wiring } = self;
        // Before anything is allocated, so that the shard's memory is near its core.
        if !core_affinity::set_for_current(CoreId { id: cpu }) {
            return drop(ready.send(Err(StartError::new(
                format!("cannot pin a shard to CPU {cpu}"),
                "Choose other CPUs with --cpus",
            ))));
        }
        let executor = match LocalExecutorBuilder::default().io_memory(IO_MEMORY_BYTES).make() {
            Ok(executor) => executor,
            Err(error) => {
                let remedy = "Raise the limit on locked memory (ulimit -l, LimitMEMLOCK=), or use fewer --shards";
                return drop(
                    ready.send(Err(StartError::new(format!("cannot set up io_uring for a shard: {error}"), remedy))),
                );
            }
        };
        executor.run(async move {
            let shard = Shard::new(seed, wiring.clock.millis_at(Instant::now()));
            drop(ready.send(Ok(())));
            drop(ready);
            Driver::new(shard, wiring).run().await;
        });
    }
}
