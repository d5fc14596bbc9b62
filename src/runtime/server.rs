//! The broker's life: check the machine, recover the data, start the shards, and stop them on a signal.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use rustls::ServerConfig;
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use socket2::Socket;

use super::clock::Clock;
use super::descriptors::Descriptors;
use super::driver::{Driver, Mail, Wiring};
use super::executor::Launch;
use super::handle::Mirror;
use super::mesh::{self, Address};
use super::sockets::Sockets;
use super::workers::Workers;
use super::{Addresses, Facts, Folder, Handle, StartError, TlsFiles, host, listeners};
use crate::catalog::Quotas;
use crate::connection::Transport;
use crate::limits::Budget;
use crate::model::ShardId;
use crate::shard::{self, Seed};

/// A disk that takes longer than this is left to the next start's recovery.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
/// How often the handle's copy of the catalog catches up when nobody reads it.
const CATCH_UP: Duration = Duration::from_secs(1);

pub struct Config {
    /// Loopback if empty; for TLS, only if there is a certificate.
    pub listen: Vec<SocketAddr>,
    pub tls_listen: Vec<SocketAddr>,
    pub tls: Option<TlsFiles>,
    pub shards: usize,
    /// Shards are pinned to these in turn.
    pub cpus: Vec<usize>,
    pub spin: Duration,
    pub data_dir: PathBuf,
    pub memory_limit_bytes: usize,
    pub disk_free_limit_bytes: Option<u64>,
    pub max_message_bytes: usize,
    pub quotas: Quotas,
    /// Whether anyone will call [`Handle::catalog`]. The copy behind it is as large as a shard's.
    pub mirrors_catalog: bool,
}

/// An address, with a socket for each shard.
struct Listener {
    address: SocketAddr,
    transport: Transport,
    sockets: Vec<Socket>,
}

/// A broker whose shards run. It takes clients only from `serve` on.
pub struct Broker {
    handle: Arc<Handle>,
    listeners: Vec<Listener>,
    tls: Option<TlsFiles>,
    signals: Signals,
    /// Says for each shard whether it has stopped cleanly.
    stops: Receiver<bool>,
}

fn failed(what: &'static str) -> impl Fn(io::Error) -> StartError {
    move |error| StartError::new(format!("cannot {what}: {error}"), "Check this process's limits (ulimit -a)")
}

impl Broker {
    pub fn start(config: Config) -> Result<Self, StartError> {
        let Config { shards, ref data_dir, .. } = config;
        let signals = Signals::new([SIGTERM, SIGINT, SIGHUP]).map_err(failed("handle signals"))?;
        // Loopback, the default, is two addresses.
        let descriptors = Descriptors::claim(shards, config.listen.len().max(2) + config.tls_listen.len().max(2))?;
        descriptors.grow_table();
        host::check_io_uring()?;
        host::check_threads(shards)?;
        let tls = config.tls.as_ref().map(TlsFiles::load).transpose()?;
        let mut listeners = bind(&config.listen, Transport::Tcp, shards)?;
        if tls.is_some() {
            listeners.extend(bind(&config.tls_listen, Transport::Tls, shards)?);
        }

        let folder = Arc::new(Folder::open(data_dir, true)?);
        let unrecoverable = |error| {
            let cause = format!("cannot recover the data folder {}: {error}", data_dir.display());
            StartError::new(cause, "No message was changed. Check the disk and its free space, and run `shardmq check`")
        };
        let disk_bytes = folder.space().map_err(unrecoverable)?.total_bytes as usize;
        let connections = descriptors.amqp_connections;
        let budget = Budget::new(shards, config.memory_limit_bytes, disk_bytes, config.max_message_bytes, connections);
        let mut seeds = shard::recover(&*folder, shards, budget, host::random).map_err(unrecoverable)?;
        seeds.iter_mut().for_each(|seed| seed.quotas = config.quotas);
        // Recovery frees many times what it leaves, and this thread won't allocate again, which is when that goes back.
        mimalloc::collect(true);

        let facts = Facts {
            started: Instant::now(),
            listeners: listeners.iter().map(|listener| (listener.address, listener.transport)).collect(),
            cpus: config.cpus.iter().copied().cycle().take(shards).collect(),
            memory_limit_bytes: config.memory_limit_bytes as u64,
            disk_free_limit_bytes: config
                .disk_free_limit_bytes
                .unwrap_or((shards * budget.disk_reserve_bytes()) as u64),
            connection_limit: connections,
            http_connection_limit: descriptors.http_connections,
        };
        // A spinning shard would keep the one that it waits for off their core.
        let spin = if shards > config.cpus.len() { Duration::ZERO } else { config.spin };
        let (handle, stops) = launch(seeds, facts, folder, spin, config.mirrors_catalog)?;
        tls.into_iter().for_each(|tls| use_tls(&handle, &tls));

        let Facts { memory_limit_bytes: memory_limit, disk_free_limit_bytes: disk_free_limit, .. } = handle.facts;
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(version, shards, data_dir = %data_dir.display(), memory_limit, disk_free_limit, connections, "started");
        Ok(Self { handle: Arc::new(handle), listeners, tls: config.tls, signals, stops })
    }

    pub fn handle(&self) -> &Arc<Handle> {
        &self.handle
    }

    /// Serves clients until a signal says to stop. Returns whether the broker has stopped cleanly.
    pub fn serve(self) -> bool {
        let Self { handle, mut listeners, tls, mut signals, stops } = self;
        let shards = handle.shards.len();
        for shard in ShardId::all(shards) {
            let sockets = listeners
                .iter_mut()
                .filter_map(|listener| Some((listener.sockets.pop()?, listener.transport)))
                .collect();
            handle.call(shard, |driver| driver.listen(listeners::incoming(sockets)));
        }
        for Listener { address, transport, .. } in listeners {
            if transport == Transport::Tls {
                tracing::info!(%address, "listening for TLS")
            } else {
                tracing::info!(%address, "listening")
            }
        }

        let (signal, received) = crossbeam_channel::unbounded();
        host::spawn_unpinned("signals".to_owned(), move || {
            signals.forever().for_each(|number| _ = signal.send(number))
        });
        notify(NotifyState::Ready);
        loop {
            match received.recv_timeout(CATCH_UP) {
                Err(RecvTimeoutError::Timeout) => drop(handle.catch_up()),
                Ok(SIGHUP) => tls.iter().for_each(|files| reload_tls(&handle, files)),
                _ => break,
            }
        }

        tracing::info!("stopping");
        notify(NotifyState::Stopping);
        ShardId::all(shards).for_each(|shard| handle.call(shard, |driver| driver.shard.handle_stop()));
        let deadline = Instant::now() + STOP_TIMEOUT;
        let results: Vec<bool> = (0..shards).map_while(|_| stops.recv_deadline(deadline).ok()).collect();
        if results.len() == shards {
            handle.folder.close();
        }
        results.len() == shards && !results.contains(&false)
    }
}

/// Starts a thread for each seed, and waits until all run.
fn launch(
    seeds: Vec<Seed>,
    facts: Facts,
    folder: Arc<Folder>,
    spin: Duration,
    mirrors_catalog: bool,
) -> Result<(Handle, Receiver<bool>), StartError> {
    let mailboxes =
        seeds.iter().map(|_| mesh::mailbox()).collect::<Result<Vec<_>, _>>().map_err(failed("connect the shards"))?;
    let shards: Arc<[Address<Mail>]> = mailboxes.iter().map(|(address, _)| address.clone()).collect();
    let mirror = Mutex::new(mirrors_catalog.then(|| {
        // The sequencer's first mail: a queue can expire while other shards are still starting.
        let (watcher, changes) = crossbeam_channel::unbounded();
        let watch = |driver: &mut Driver| driver.shard.watch_catalog(move |change| _ = watcher.send(change));
        shards[ShardId::SEQUENCER.index()].send(Mail::Call(Box::new(watch)));
        Mirror { catalog: seeds[0].catalog(), changes }
    }));
    let (clock, dealt, authenticator) = (Clock::start(), Arc::default(), Arc::default());
    let ((ready, started), (stopped, stops)) = (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
    for ((id, seed), (home, mailbox)) in ShardId::all(shards.len()).zip(seeds).zip(mailboxes) {
        let wiring = Wiring {
            clock,
            spin,
            sockets: Sockets::new(mailbox.bell()).map_err(failed("watch sockets"))?,
            mailbox,
            peers: shards.clone(),
            dealt: Arc::clone(&dealt),
            workers: Workers::new(id, folder.clone(), home, facts.disk_free_limit_bytes),
            authenticator: Arc::clone(&authenticator),
            stopped: Some(stopped.clone()),
        };
        let (launch, ready) = (Launch { cpu: facts.cpus[id.index()], seed, wiring }, ready.clone());
        std::thread::Builder::new()
            .name(format!("shard-{}", id.0))
            .spawn(move || launch.run(ready))
            .map_err(failed("start a shard"))?;
    }
    drop(ready);
    started.iter().collect::<Result<(), _>>()?;

    Ok((Handle { facts, shards, mirror, authenticator, folder, tls: Mutex::new(None) }, stops))
}

/// Tells systemd, if that has started the broker.
fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify the service manager");
    }
}

fn use_tls(handle: &Handle, config: &Arc<ServerConfig>) {
    *handle.tls.lock().expect("a panic aborts") = Some(config.clone());
    for shard in handle.shard_ids() {
        let config = config.clone();
        handle.call(shard, |driver| driver.tls = Some(config));
    }
}

fn reload_tls(handle: &Handle, files: &TlsFiles) {
    match files.load() {
        Ok(config) => {
            use_tls(handle, &config);
            tracing::info!("reloaded the TLS certificates");
        }
        Err(error) => tracing::error!(%error, "keeping the old TLS certificates"),
    }
}

fn bind(addresses: &[SocketAddr], transport: Transport, shards: usize) -> Result<Vec<Listener>, StartError> {
    let (port, flag) = if transport == Transport::Tls { (5671, "--tls-listen") } else { (5672, "--listen") };
    let addresses = match addresses {
        [] => Addresses::Loopback { port, may_be_busy: false },
        given => Addresses::Given(given.to_vec()),
    };
    let bound = listeners::bind_all(addresses, shards, flag)?;
    Ok(bound.into_iter().map(|(address, sockets)| Listener { address, transport, sockets }).collect())
}
