//! What the connections of one shard have in common.

use std::collections::VecDeque;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::Login;
use super::hoard::Hoards;
use super::output::SpareBuffers;
use super::upkeep::Upkeep;
use crate::catalog::Router;
use crate::limits::Budget;
use crate::model::{Meter, Millis, ShardCounter, ShardId};

pub struct Commons {
    pub budget: Budget,
    pub router: Router,
    /// Why publishers are blocked, if they are.
    pub alarm: Option<&'static str>,
    /// How many shards hold large deliveries back.
    pub jammed_shards: usize,
    pub meter: Meter<{ ShardCounter::COUNT }>,
    pub logins: Vec<Login>,
    pub(super) spare_buffers: SpareBuffers,
    pub(super) connections: usize,
    /// Publishes that their shards haven't made room for yet.
    pub(super) transit_bytes: usize,
    pub(super) stash_bytes: usize,
    pub(super) hoards: Hoards,
    pub(super) unread_reply_bytes: usize,
    pub(super) upkeep: Upkeep,
    /// Connections that wait for the shard, rather than for their own credit.
    pub(super) held: VecDeque<u32>,
    /// Fresh names are a hash of these.
    secret: u128,
    names: u64,
}

impl Commons {
    pub fn new(budget: Budget, secret: u128, now: Millis) -> Self {
        Self {
            budget,
            router: Router::default(),
            alarm: None,
            jammed_shards: 0,
            meter: Meter::new(now),
            logins: Vec::new(),
            spare_buffers: SpareBuffers::default(),
            connections: 0,
            transit_bytes: 0,
            stash_bytes: 0,
            hoards: Hoards::default(),
            unread_reply_bytes: 0,
            upkeep: Upkeep::new(budget.upkeep_bytes),
            held: VecDeque::new(),
            secret,
            names: 0,
        }
    }

    #[inline]
    pub(super) fn is_congested(&self) -> bool {
        self.transit_bytes > self.budget.transit_bytes
    }

    /// What the connections have on loan, by name.
    pub fn accounts(&self) -> [(&'static str, usize); 8] {
        [
            ("counted connections", self.connections),
            ("bytes of publish credit", self.transit_bytes),
            ("stashed bytes", self.stash_bytes),
            ("hoarded bytes", self.hoards.bytes),
            ("unread bytes of replies", self.unread_reply_bytes),
            ("bytes of channels and consumers", self.upkeep.bytes()),
            ("held publishers", self.held.len()),
            ("jammed shards", self.jammed_shards),
        ]
    }

    /// The slot of the next held connection, while publishers may go on.
    pub fn poll_released(&mut self) -> Option<u32> {
        if self.alarm.is_some() || self.is_congested() { None } else { self.held.pop_front() }
    }

    /// `prefix` and 22 characters that can't be guessed.
    pub(super) fn fresh_name(&mut self, prefix: &str) -> String {
        self.names += 1;
        let hash = Sha256::new_with_prefix(self.secret.to_le_bytes()).chain_update(self.names.to_le_bytes()).finalize();
        format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(&hash[..size_of::<u128>()]))
    }

    /// A name that puts its queue on the shard of the connection that asked for it.
    pub(super) fn fresh_queue_name(&mut self, prefix: &str, vhost: &str, home: ShardId, shards: usize) -> String {
        loop {
            let name = self.fresh_name(prefix);
            if ShardId::owner_of(vhost, &name, shards) == home {
                return name;
            }
        }
    }
}
