//! The broker as a whole: the overview, and its one node.

use std::net::SocketAddr;

use serde::ser::SerializeMap;
use serde_json::{Value, json};

use super::access::Role;
use super::call::{Call, found, reply};
use super::failure::Answer;
use super::figures::{self, Totals, put_reading};
use super::{Service, connections};
use crate::connection::Transport;
use crate::model::{Reading, ShardCounter};
use crate::routing::ExchangeKind;
use crate::runtime::ProcessUsage;
use crate::shard::ShardReport;

/// The release of RabbitMQ whose API this one follows. Tools choose what to ask by it.
pub(super) const RABBITMQ_VERSION: &str = "4.2.0";
pub(super) const PRODUCT_NAME: &str = env!("CARGO_PKG_NAME");
pub(super) const PRODUCT_VERSION: &str = env!("CARGO_PKG_VERSION");

/// Those of RabbitMQ's flags whose promise to clients holds here.
const FEATURE_FLAGS: [(&str, &str); 5] = [
    ("implicit_default_bindings", "The default exchange reaches every queue by its name"),
    ("quorum_queue", "Queues can have the type quorum"),
    ("stream_filtering", "Consumers of a stream can filter it"),
    ("stream_queue", "Queues can have the type stream"),
    ("virtual_host_metadata", "Virtual hosts have a description and tags"),
];

/// Of the one node, and so of the cluster.
pub(super) fn name() -> String {
    format!("shardmq@{}", sysinfo::System::host_name().unwrap_or_default())
}

pub(super) struct Shards(Vec<ShardReport>);

impl Shards {
    pub async fn ask(call: &Call) -> Self {
        Self(figures::of_shards(&call.broker).await.into_iter().map(|(report, _)| report).collect())
    }

    fn sum(&self, counter: ShardCounter) -> Reading {
        let mut sum = Reading::default();
        self.0.iter().for_each(|report| sum += report.counters[counter]);
        sum
    }

    fn open(&self, opened: ShardCounter, closed: ShardCounter) -> u64 {
        self.sum(opened).count - self.sum(closed).count
    }

    fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        self.0.iter().for_each(|report| totals.add_shard(report));
        totals
    }

    fn rates(&self, counters: &[(&str, ShardCounter)]) -> serde_json::Map<String, Value> {
        let write = || {
            let mut map = serde::Serializer::serialize_map(serde_json::value::Serializer, None)?;
            counters.iter().try_for_each(|&(name, counter)| put_reading(&mut map, name, self.sum(counter)))?;
            serde_json::from_value(map.end()?)
        };
        write().expect("every key is text")
    }

    pub fn alarms(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().filter_map(|report| report.alarm)
    }
}

pub(super) fn listeners(call: &Call) -> Vec<(&'static str, SocketAddr)> {
    let amqp = call.broker.facts.listeners.iter();
    let amqp =
        amqp.map(|&(address, transport)| (if transport == Transport::Tls { "amqp/ssl" } else { "amqp" }, address));
    let http = call.api.listeners.iter().map(|&(service, address)| match service {
        Service::Http => ("http", address),
        Service::Https => ("https", address),
        Service::Metrics => ("http/prometheus", address),
    });
    amqp.chain(http).collect()
}

pub(super) async fn overview(call: Call) -> Answer {
    use ShardCounter::*;
    let sees_all = call.is(Role::Monitoring);
    let (scope, queues, exchanges) = call.read(|catalog| {
        let scope = if sees_all { catalog.vhosts().collect() } else { call.scope(catalog)? };
        let queues = catalog.queues().filter(|queue| scope.contains(&queue.vhost)).count();
        let exchanges = catalog.exchanges().filter(|exchange| scope.contains(&exchange.vhost)).count();
        Ok((scope, queues, exchanges))
    })?;
    let shards = Shards::ask(&call).await;
    let (totals, connections, channels) = if sees_all {
        (
            shards.totals(),
            shards.open(ConnectionsOpened, ConnectionsClosed),
            shards.open(ChannelsOpened, ChannelsClosed),
        )
    } else {
        let own = connections::visible(&call).await?;
        let channels = own.iter().map(|(connection, _)| connection.channels.len() as u64).sum();
        (figures::of_scope(&call, &scope).await, own.len() as u64, channels)
    };
    let node = &call.api.node;
    let exchange_types =
        ExchangeKind::ALL.map(|kind| json!({ "name": kind.name(), "description": kind.name(), "enabled": true }));
    let mut overview = json!({
        "product_name": PRODUCT_NAME, "product_version": PRODUCT_VERSION,
        "rabbitmq_version": RABBITMQ_VERSION, "management_version": RABBITMQ_VERSION,
        // Typed clients insist on these.
        "erlang_version": "", "erlang_full_version": "", "statistics_db_event_queue": 0,
        "cluster_name": node, "node": node, "cluster_tags": {}, "node_tags": {},
        "rates_mode": "basic", "disable_stats": false, "enable_queue_totals": false,
        "exchange_types": exchange_types,
        "message_stats": totals.message_stats,
        "queue_totals": totals.depth,
        "object_totals": {
            "connections": connections, "channels": channels, "consumers": totals.consumers,
            "queues": queues, "exchanges": exchanges,
        },
    });
    if sees_all {
        let outcomes =
            [("confirm", Confirmed), ("drop_unroutable", UnroutableDropped), ("return_unroutable", UnroutableReturned)];
        shards.rates(&outcomes).into_iter().for_each(|(name, value)| overview["message_stats"][name] = value);
        let churn = [
            ("connection_created", ConnectionsOpened),
            ("connection_closed", ConnectionsClosed),
            ("channel_created", ChannelsOpened),
            ("channel_closed", ChannelsClosed),
            ("queue_declared", QueuesDeclared),
            ("queue_created", QueuesCreated),
            ("queue_deleted", QueuesDeleted),
        ];
        overview["churn_rates"] = shards.rates(&churn).into();
        let listener = |(protocol, address): (_, SocketAddr)| json!({ "node": node, "protocol": protocol, "ip_address": address.ip(), "port": address.port() });
        let context = |(service, address): &(Service, SocketAddr)| {
            let description = if *service == Service::Metrics { "Metrics" } else { "Management API" };
            json!({ "node": node, "description": description, "path": "/", "port": address.port().to_string() })
        };
        overview["contexts"] = call.api.listeners.iter().map(context).collect();
        overview["listeners"] = listeners(&call).into_iter().map(listener).collect();
    }
    call.listing.one(overview)
}

async fn node(call: &Call) -> Answer<Value> {
    let (shards, facts, usage) = (Shards::ask(call).await, &call.broker.facts, ProcessUsage::measure());
    Ok(json!({
        "name": call.api.node, "type": "disc", "running": true, "being_drained": false, "partitions": [],
        "os_pid": std::process::id().to_string(),
        "uptime": facts.started.elapsed().as_millis() as u64,
        "processors": facts.cpus.len(),
        "mem_used": usage.resident_bytes, "mem_limit": facts.memory_limit_bytes, "mem_alarm": false,
        "disk_free": call.broker.disk_space()?.free_bytes, "disk_free_limit": facts.disk_free_limit_bytes,
        "disk_free_alarm": shards.alarms().next().is_some(),
        "fd_used": usage.open_files,
        "fd_total": usage.open_files_limit,
        "sockets_used": shards.open(ShardCounter::ConnectionsOpened, ShardCounter::ConnectionsClosed),
        "sockets_total": facts.connection_limit,
        "rates_mode": "basic", "enabled_plugins": [], "applications": [],
    }))
}

pub(super) fn check_node_name(call: &Call) -> Answer<()> {
    found((call.target.name.is_empty() || call.target.name == *call.api.node).then_some(()))
}

pub(super) async fn list(call: Call) -> Answer {
    call.listing.finish(vec![node(&call).await?], None)
}

pub(super) async fn show(call: Call) -> Answer {
    check_node_name(&call)?;
    call.listing.one(node(&call).await?)
}

pub(super) async fn cluster_name(call: Call) -> Answer {
    reply(json!({ "name": call.api.node }))
}

pub(super) async fn feature_flags(call: Call) -> Answer {
    let flag = |(name, description)| {
        json!({
            "name": name, "desc": description, "doc_url": "", "state": "enabled", "stability": "required",
            "provided_by": PRODUCT_NAME,
        })
    };
    call.listing.finish(FEATURE_FLAGS.map(flag).into(), None)
}

/// For kinds of things that don't exist here, and that tools list all the same.
pub(super) async fn none(call: Call) -> Answer {
    call.read(|catalog| call.scope(catalog))?;
    call.listing.all(Vec::<()>::new(), |()| ("", ""))
}
