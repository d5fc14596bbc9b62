//! The broker's life: check the machine, recover the data, start the shards, and stop them on a signal.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use socket2::Socket;

use super::clock::Clock;
use super::driver::{Mail, Wiring};
use super::executor::Launch;
use super::mesh::{self, Address};
use super::sockets::Sockets;
use super::workers::Workers;
use super::{Folder, StartError, host, listeners};
use crate::limits::Budget;
use crate::model::ShardId;
use crate::shard;

const DEFAULT_PORT: u16 = 5672;
/// A disk that takes longer than this is left to the next start's recovery.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Config {
    /// Loopback if empty.
    pub listen: Vec<SocketAddr>,
    pub shards: usize,
    /// Shards are pinned to these in turn.
    pub cpus: Vec<usize>,
    pub spin: Duration,
    pub data_dir: PathBuf,
    pub memory_limit_bytes: usize,
    pub disk_free_limit_bytes: Option<u64>,
    pub max_message_bytes: usize,
}

/// Runs the broker until it is told to stop. Returns whether it has stopped cleanly.
pub fn run(config: &Config) -> Result<bool, StartError> {
    let Config { shards, ref cpus, ref data_dir, .. } = *config;
    let failed = |what: &'static str| {
        move |error| StartError::new(format!("cannot {what}: {error}"), "Check this process's limits (ulimit -a)")
    };
    let mut signals = Signals::new([SIGTERM, SIGINT]).map_err(failed("handle signals"))?;
    let connections = host::connection_limit(shards, config.listen.len().max(2))?;
    host::check_io_uring()?;
    let (addresses, mut listeners): (Vec<_>, Vec<_>) = bind(config)?.into_iter().unzip();

    let folder = Arc::new(Folder::open(data_dir, true)?);
    let unrecoverable = |error| {
        let cause = format!("cannot recover the data folder {}: {error}", data_dir.display());
        StartError::new(cause, "No message was changed. Check the disk and its free space, and run `shardmq check`")
    };
    let disk_bytes = folder.space().map_err(unrecoverable)?.total_bytes as usize;
    let budget = Budget::new(shards, config.memory_limit_bytes, disk_bytes, config.max_message_bytes, connections);
    let disk_free_limit = config.disk_free_limit_bytes.unwrap_or((shards * budget.disk_reserve_bytes()) as u64);
    let seeds = shard::recover(&*folder, shards, budget, host::random).map_err(unrecoverable)?;

    let mailboxes =
        (0..shards).map(|_| mesh::mailbox()).collect::<Result<Vec<_>, _>>().map_err(failed("connect the shards"))?;
    let peers: Arc<[Address<Mail>]> = mailboxes.iter().map(|(address, ..)| address.clone()).collect();
    let (clock, dealt) = (Clock::start(), Arc::default());
    let ((ready, started), (stopped, stops)) = (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
    for ((id, seed), (home, mailbox)) in ShardId::all(shards).zip(seeds).zip(mailboxes) {
        let workers = Workers::new(id, folder.clone(), home, disk_free_limit, &host::allowed_cpus());
        // A spinning shard would keep the one that it waits for off their core.
        let spin = if shards > cpus.len() { Duration::ZERO } else { config.spin };
        let sockets = Sockets::new(mailbox.bell()).map_err(failed("watch sockets"))?;
        let launch = Launch {
            cpu: cpus[id.index() % cpus.len()],
            seed,
            wiring: Wiring {
                clock,
                spin,
                mailbox,
                sockets,
                peers: peers.clone(),
                dealt: Arc::clone(&dealt),
                workers,
                stopped: Some(stopped.clone()),
            },
            listeners: listeners.iter_mut().filter_map(Vec::pop).collect(),
        };
        let ready = ready.clone();
        std::thread::Builder::new()
            .name(format!("shard-{}", id.0))
            .spawn(move || launch.run(ready))
            .map_err(failed("start a shard"))?;
    }
    drop(ready);
    started.iter().collect::<Result<(), _>>()?;

    let (version, memory_limit) = (env!("CARGO_PKG_VERSION"), config.memory_limit_bytes);
    tracing::info!(version, shards, data_dir = %data_dir.display(), memory_limit, disk_free_limit, connections, "started");
    addresses.iter().for_each(|address| tracing::info!(%address, "listening"));

    signals.forever().next();
    tracing::info!("stopping");
    peers.iter().for_each(|shard| shard.send(Mail::Stop));
    let deadline = Instant::now() + STOP_TIMEOUT;
    let results: Vec<bool> = (0..shards).map_while(|_| stops.recv_deadline(deadline).ok()).collect();
    if results.len() == shards {
        folder.close();
    }
    Ok(results.len() == shards && !results.contains(&false))
}

fn bind(config: &Config) -> Result<Vec<(SocketAddr, Vec<Socket>)>, StartError> {
    let loopback =
        [SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_PORT)), SocketAddr::from((Ipv6Addr::LOCALHOST, DEFAULT_PORT))];
    let mut bound = Vec::new();
    for &address in if config.listen.is_empty() { &loopback[..] } else { &config.listen } {
        match listeners::bind(address, config.shards) {
            Ok(sockets) => bound.push(sockets),
            Err(error) if config.listen.is_empty() && address.is_ipv6() && error.kind() != ErrorKind::AddrInUse => {
                tracing::debug!(%error, "this machine has no IPv6");
            }
            Err(error) => return Err(listeners::explain(address, &error)),
        }
    }
    Ok(bound)
}
