//! What a connection tells an operator of itself.

use std::net::SocketAddr;
use std::sync::Arc;

use super::{Connection, Peer, Stage, Transport};
use crate::amqp::TableBuf;
use crate::catalog::VhostId;
use crate::model::{ChannelId, ConsumerId, Millis, QueueId};

/// What a connection keeps only to report it.
#[derive(Clone, Debug, Default)]
pub struct Particulars {
    pub connected_at: Millis,
    pub mechanism: &'static str,
    pub client_properties: TableBuf,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

#[derive(Debug)]
pub struct ConnectionReport {
    pub peer: Peer,
    pub particulars: Particulars,
    pub user: Arc<str>,
    pub vhost: VhostId,
    pub is_blocked: bool,
    pub frame_max: usize,
    pub channel_max: u16,
    pub heartbeat_seconds: u64,
    pub channels: Vec<ChannelReport>,
}

#[derive(Debug)]
pub struct ChannelReport {
    pub id: ChannelId,
    pub confirms: bool,
    pub transactional: bool,
    pub prefetch: u16,
    pub global_prefetch: u16,
    pub published: u64,
    pub delivered: u64,
    pub unacknowledged: u64,
    pub unconfirmed: u64,
    pub uncommitted_messages: u64,
    pub uncommitted_acks: u64,
    pub consumers: Vec<ConsumerReport>,
}

#[derive(Debug)]
pub struct ConsumerReport {
    pub id: ConsumerId,
    pub tag: Arc<str>,
    pub queue: QueueId,
    pub no_ack: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    pub arguments: TableBuf,
}

impl Connection {
    pub fn peer_address(&self) -> SocketAddr {
        self.peer.address
    }

    /// The peer and the user of an open connection that an operator may see.
    pub fn identity(&self) -> Option<(&Peer, &str)> {
        (self.stage == Stage::Running && self.peer.transport != Transport::Internal)
            .then_some((&self.peer, &self.session.user))
    }

    pub fn report(&self) -> Option<ConnectionReport> {
        Some(ConnectionReport {
            peer: self.identity()?.0.clone(),
            particulars: self.particulars.clone(),
            user: self.session.user.clone(),
            vhost: self.session.vhost,
            is_blocked: self.session.is_blocked,
            frame_max: self.session.frame_max,
            channel_max: self.channel_max,
            heartbeat_seconds: self.heartbeat.seconds.into(),
            channels: self.channels.iter().flatten().filter_map(|channel| channel.report()).collect(),
        })
    }
}
