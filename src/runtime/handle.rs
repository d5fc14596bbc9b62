//! How other threads reach a running broker: by mail to its shards, and through a copy of the
//! catalog, so that reading definitions costs the shards nothing.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam_channel::Receiver;
use rustls::ServerConfig;
use tokio::sync::oneshot;

use super::authenticator::Authenticator;
use super::driver::{Driver, Load, Mail};
use super::folder::{Folder, Space};
use super::listeners::Accepted;
use super::mesh::Address;
use crate::amqp::Exception;
use crate::catalog::{Catalog, Change, Password, User};
use crate::connection::{Peer, Transport};
use crate::model::ShardId;
use crate::shard::Shard;

/// What doesn't change while the broker runs.
#[derive(Clone, Debug)]
pub struct Facts {
    pub started: std::time::Instant,
    pub listeners: Vec<(SocketAddr, Transport)>,
    /// By shard.
    pub cpus: Vec<usize>,
    pub memory_limit_bytes: u64,
    pub disk_free_limit_bytes: u64,
    pub connection_limit: usize,
    /// For the API, and again for metrics.
    pub http_connection_limit: usize,
}

pub struct Handle {
    pub facts: Facts,
    pub(super) shards: Arc<[Address<Mail>]>,
    pub(super) mirror: Mutex<Option<Mirror>>,
    pub(super) authenticator: Arc<Authenticator>,
    pub(super) folder: Arc<Folder>,
    pub(super) tls: Mutex<Option<Arc<ServerConfig>>>,
}

/// A copy of the catalog, and the changes that it has yet to take.
pub(super) struct Mirror {
    pub catalog: Catalog,
    pub changes: Receiver<Change>,
}

struct MirrorGuard<'h>(MutexGuard<'h, Option<Mirror>>);

impl Deref for MirrorGuard<'_> {
    type Target = Catalog;

    fn deref(&self) -> &Catalog {
        &self.0.as_ref().expect("whoever reads the catalog has asked for a mirror").catalog
    }
}

/// Starts something that calls back, and waits for that.
async fn answer<T: Send + 'static>(start: impl FnOnce(Box<dyn FnOnce(T) + Send>)) -> T {
    let (sender, receiver) = oneshot::channel();
    // Whoever asked may have lost interest.
    start(Box::new(move |value| _ = sender.send(value)));
    receiver.await.expect("shards and hashers run as long as the process")
}

impl Handle {
    /// Has every change that anyone has been told of. Don't hold it across an `await`.
    pub fn catalog(&self) -> impl Deref<Target = Catalog> {
        MirrorGuard(self.catch_up())
    }

    /// Frees the copy, once nobody will call [`Self::catalog`] again.
    pub fn drop_catalog(&self) {
        self.catch_up().take();
    }

    pub(super) fn catch_up(&self) -> MutexGuard<'_, Option<Mirror>> {
        let mut mirror = self.mirror.lock().expect("a panic aborts");
        if let Some(Mirror { catalog, changes }) = &mut *mirror {
            for change in changes.try_iter().take(changes.len()) {
                catalog.apply(&change, &mut Vec::new()).expect("the sequencer has checked the change");
            }
        }
        mirror
    }

    pub fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        ShardId::all(self.shards.len())
    }

    /// Returns when the change is on every shard and on disk.
    pub async fn propose(&self, change: Change) -> Result<(), Exception> {
        answer(|tell| self.call(ShardId::SEQUENCER, move |driver| driver.shard.propose(change, tell))).await
    }

    /// Runs `question` on the shard's thread, between two turns. It has to be quick.
    pub async fn ask<T: Send + 'static>(
        &self,
        shard: ShardId,
        question: impl FnOnce(&mut Shard) -> T + Send + 'static,
    ) -> T {
        answer(|tell| self.call(shard, move |driver| tell(question(&mut driver.shard)))).await
    }

    pub async fn load(&self, shard: ShardId) -> Load {
        answer(|tell| self.call(shard, move |driver| tell(driver.load()))).await
    }

    pub async fn authenticate(&self, name: &str, password: &[u8], address: IpAddr) -> Option<Arc<User>> {
        let user = self.catalog().user(name).filter(|user| user.may_connect_from(address))?.clone();
        let is_right = match user.password.is_slow() {
            true => answer(|tell| self.authenticator.check(user.clone(), password.to_vec(), address, tell)).await,
            false => user.password.matches(password),
        };
        is_right.then_some(user)
    }

    pub async fn hash_password(&self, password: &[u8]) -> Password {
        answer(|tell| self.authenticator.hash(password.to_vec(), tell)).await
    }

    /// An AMQP connection to `shard`, on which EXTERNAL logs in as `user`. What is done over it meets
    /// the same rules and permissions as what any client does.
    pub fn connect(&self, shard: ShardId, user: Arc<str>) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let peer = Peer { address, local_address: address, transport: Transport::Internal, identity: Some(user) };
        self.shards[shard.index()].send(Mail::Accepted(Box::new(Accepted { socket: theirs.into(), peer })));
        Ok(ours)
    }

    pub fn disk_space(&self) -> io::Result<Space> {
        self.folder.space()
    }

    /// As of the last reload.
    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.tls.lock().expect("a panic aborts").clone()
    }

    pub(super) fn call(&self, shard: ShardId, call: impl FnOnce(&mut Driver) + Send + 'static) {
        self.shards[shard.index()].send(Mail::Call(Box::new(call)));
    }
}
