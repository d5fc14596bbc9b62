//! All of a message but its body: where it goes, and the properties that the settings call for.

use shardmq::amqp::method::BasicPublish;
use shardmq::amqp::{
    ContentHeader, Encode, FRAME_HEADER_BYTES, FRAME_OVERHEAD_BYTES, Frame, FrameKind, PERSISTENT, Properties, Value,
};

use super::groups::NAME_BYTES;
use super::{Plan, REPLY_QUEUE};
use crate::settings::{Settings, Wait};
use crate::topology::{Address, GROUP_HEADER};

/// What stands for a group's name until a message is stamped.
const NO_GROUP: &str = "????????";
const _: () = assert!(NO_GROUP.len() == NAME_BYTES);

pub struct Envelope<'a> {
    settings: &'a Settings,
    pub exchange: &'a str,
    pub address: Address,
    pub priority: u8,
    /// Its delay or its time to live, if the settings ask for either.
    pub wait_ms: u64,
}

/// Where the parts that get stamped are.
pub struct Offsets {
    pub group: Option<usize>,
    pub body: usize,
}

impl<'a> Envelope<'a> {
    pub fn new(plan: &'a Plan, route: usize) -> Self {
        let Plan { settings, topology, .. } = plan;
        let mut address = topology.message_address(route);
        for number in 0..settings.headers {
            address.table.push(format!("header-{number}"), "sixteen bytes ..");
        }
        if settings.groups > 0 {
            address.table.push(GROUP_HEADER, NO_GROUP);
        }
        Self { settings, exchange: topology.exchange, address, priority: 0, wait_ms: 0 }
    }

    /// Appends all frames of the message.
    pub fn encode(&self, channel: u16, body: &[u8], frame_max_bytes: usize, out: &mut Vec<u8>) -> Offsets {
        let (exchange, routing_key) = (self.exchange.as_bytes(), self.address.key.as_bytes());
        BasicPublish { exchange, routing_key, ..Default::default() }.encode(channel, out);
        ContentHeader::basic(body.len() as u64, &self.properties()).encode(channel, out);
        let find_group = || out.windows(NAME_BYTES).rposition(|bytes| bytes == NO_GROUP.as_bytes());
        let group = (self.settings.groups > 0).then(find_group).flatten();
        let offsets = Offsets { group, body: out.len() + FRAME_HEADER_BYTES };
        for payload in body.chunks(frame_max_bytes - FRAME_OVERHEAD_BYTES) {
            Frame { kind: FrameKind::Body, channel, payload }.encode(out);
        }
        offsets
    }

    fn properties(&self) -> Vec<u8> {
        let settings = self.settings;
        let mut headers = self.address.table.clone();
        if settings.wait == Wait::Delay {
            headers.push("x-delay", Value::I64(self.wait_ms as i64));
        }
        let expiration = (settings.wait == Wait::Expiry).then(|| self.wait_ms.to_string());
        let mut bytes = Vec::new();
        Properties {
            headers: Some(headers.as_table()).filter(|table| !table.is_empty()),
            delivery_mode: settings.persistent.then_some(PERSISTENT),
            priority: (settings.priorities > 1).then_some(self.priority),
            reply_to: (settings.calls > 0).then_some(REPLY_QUEUE.as_bytes()),
            expiration: expiration.as_ref().map(String::as_bytes),
            ..Properties::default()
        }
        .encode(&mut bytes);
        bytes
    }
}
