//! Every metric: its name, its meaning, and where its value comes from.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use super::page::{Page, only};
use super::{Queues, Snapshot};
use crate::admin::node::{self, PRODUCT_VERSION, RABBITMQ_VERSION};
use crate::model::{QueueCounter, ShardCounter as Counter};
use crate::queue::{Gauges, QueueReport};
use crate::runtime::Load;
use crate::shard::ShardReport;

/// A name, its meaning, and the source of its value.
type Rows<T> = &'static [(&'static str, &'static str, T)];

/// Each is the sum of some counters over all shards.
#[rustfmt::skip]
const TOTALS: Rows<&[Counter]> = &[
    ("rabbitmq_global_messages_received", "Messages received from publishers", &[Counter::Received]),
    ("rabbitmq_global_messages_routed", "Messages routed, once for each queue", &[Counter::Routed]),
    ("rabbitmq_global_messages_confirmed", "Messages confirmed to publishers", &[Counter::Confirmed]),
    ("rabbitmq_global_messages_unroutable_dropped", "Messages that no queue took", &[Counter::UnroutableDropped]),
    ("rabbitmq_global_messages_unroutable_returned", "Mandatory messages returned", &[Counter::UnroutableReturned]),
    ("rabbitmq_global_messages_delivered", "Messages delivered or fetched", &[Counter::Delivered, Counter::Fetched]),
    ("rabbitmq_global_messages_redelivered", "Messages delivered again", &[Counter::Redelivered]),
    ("rabbitmq_global_messages_acknowledged", "Messages acknowledged by consumers", &[Counter::Acknowledged]),
    ("rabbitmq_global_messages_get_empty", "Times that basic.get found nothing", &[Counter::FetchedNothing]),
    ("rabbitmq_connections_opened", "Connections opened", &[Counter::ConnectionsOpened]),
    ("rabbitmq_connections_closed", "Connections closed", &[Counter::ConnectionsClosed]),
    ("rabbitmq_channels_opened", "Channels opened", &[Counter::ChannelsOpened]),
    ("rabbitmq_channels_closed", "Channels closed", &[Counter::ChannelsClosed]),
    ("rabbitmq_queues_declared", "Queue declarations that were not passive", &[Counter::QueuesDeclared]),
    ("rabbitmq_queues_created", "Queues created", &[Counter::QueuesCreated]),
    ("rabbitmq_queues_deleted", "Queues deleted", &[Counter::QueuesDeleted]),
];

/// How many have opened, less how many have closed.
const OPEN: Rows<[Counter; 2]> = &[
    ("rabbitmq_connections", "Open connections", [Counter::ConnectionsOpened, Counter::ConnectionsClosed]),
    ("rabbitmq_channels", "Open channels", [Counter::ChannelsOpened, Counter::ChannelsClosed]),
    (
        "rabbitmq_global_publishers",
        "Open channels that published",
        [Counter::PublishersOpened, Counter::PublishersClosed],
    ),
];

/// Summed over all queues, or else for each.
const DEPTHS: Rows<fn(Gauges) -> u64> = &[
    ("rabbitmq_queue_messages", "Messages in any state", |queue| queue.messages),
    ("rabbitmq_queue_messages_ready", "Messages ready for delivery", |queue| queue.ready),
    ("rabbitmq_queue_messages_unacked", "Messages delivered and not acknowledged", |queue| queue.unacknowledged),
    ("shardmq_queue_messages_delayed", "Messages that wait for a delay or a back-off", |queue| queue.delayed),
    ("shardmq_queue_messages_dlx", "Dead letters that their targets have yet to store", |queue| queue.dead_letters),
    ("rabbitmq_queue_consumers", "Consumers of queues", |queue| queue.consumers),
];

const QUEUE_TOTALS: Rows<&[QueueCounter]> = &[
    ("rabbitmq_queue_messages_published", "Messages that the queue took", &[QueueCounter::Published]),
    ("rabbitmq_queue_messages_redelivered", "Messages delivered again", &[QueueCounter::Redelivered]),
    ("rabbitmq_queue_messages_acked", "Messages acknowledged", &[QueueCounter::Acknowledged]),
    ("rabbitmq_queue_get_empty", "Times that basic.get found nothing", &[QueueCounter::FetchedNothing]),
    // Under RabbitMQ's name this would mean only the deliveries that need no acknowledgement.
    (
        "shardmq_queue_messages_delivered",
        "Messages delivered or fetched",
        &[QueueCounter::Delivered, QueueCounter::Fetched],
    ),
];

const SHARD_TOTALS: Rows<Counter> = &[
    ("shardmq_cross_shard_batches", "Batches received from other shards", Counter::BatchesReceived),
    ("shardmq_cross_shard_bytes", "Bytes of messages in those batches", Counter::BatchBytesReceived),
    ("shardmq_dead_letters_lost", "Dead letters that had nowhere to go", Counter::DeadLettersLost),
];

const SHARD_GAUGES: Rows<fn(&ShardReport) -> u64> = &[
    ("shardmq_queues", "Queues that the shard owns", |shard| shard.queues as u64),
    ("shardmq_message_memory_bytes", "Memory that the shard's messages take", |shard| shard.memory_bytes),
    ("shardmq_publishers_blocked", "1 while the shard blocks its publishers", |shard| shard.alarm.is_some().into()),
];

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let page = &mut Page(encoder);
        self.write_process(page)?;
        self.write_totals(page)?;
        self.write_shards(page)?;
        match &self.queues {
            Some(queues) => write_queues(queues, page),
            None => DEPTHS.iter().try_for_each(|(name, help, depth)| {
                page.gauge(name, help, only(self.sum(|shard| depth(shard.gauges))))
            }),
        }
    }
}

impl Snapshot {
    fn sum(&self, value: impl Fn(&ShardReport) -> u64) -> u64 {
        self.shards.iter().map(|(report, _)| value(report)).sum()
    }

    fn count(&self, counter: Counter) -> u64 {
        self.sum(|shard| shard.counters[counter].count)
    }

    fn by_shard<'s, T>(
        &'s self,
        value: impl Fn(&'s ShardReport, &'s Load) -> T,
    ) -> impl Iterator<Item = ([(&'static str, usize); 1], T)> {
        self.shards.iter().enumerate().map(move |(index, (report, load))| ([("shard", index)], value(report, load)))
    }

    fn write_process(&self, page: &mut Page<'_>) -> fmt::Result {
        let name = node::name();
        let identity = [
            ("rabbitmq_node", &*name),
            ("rabbitmq_cluster", &*name),
            ("rabbitmq_endpoint", if self.queues.is_some() { "per-object" } else { "aggregated" }),
        ];
        page.gauge("rabbitmq_identity_info", "The names that dashboards join on", [(identity, 1)])?;
        let versions = [("rabbitmq_version", RABBITMQ_VERSION), ("shardmq_version", PRODUCT_VERSION)];
        page.gauge("rabbitmq_build_info", "The version, and that of RabbitMQ which it matches", [(versions, 1)])?;
        [
            ("shardmq_uptime_seconds", "Time since the start", Some(self.uptime.as_secs())),
            ("rabbitmq_process_resident_memory_bytes", "Resident memory", self.process.resident_bytes),
            ("rabbitmq_resident_memory_limit_bytes", "Memory that messages may take", Some(self.memory_limit_bytes)),
            ("rabbitmq_disk_space_available_bytes", "Free space on the data folder's disk", self.disk_free_bytes),
            ("rabbitmq_disk_space_available_limit_bytes", "Less blocks publishers", Some(self.disk_free_limit_bytes)),
            ("rabbitmq_process_open_fds", "Open files", self.process.open_files),
            ("rabbitmq_process_max_fds", "The limit on open files", self.process.open_files_limit),
        ]
        .into_iter()
        .try_for_each(|(name, help, value)| page.gauge(name, help, value.into_iter().flat_map(only)))
    }

    fn write_totals(&self, page: &mut Page<'_>) -> fmt::Result {
        for (name, help, counters) in TOTALS {
            page.counter(name, help, only(counters.iter().map(|&counter| self.count(counter)).sum::<u64>()))?;
        }
        for &(name, help, [opened, closed]) in OPEN {
            page.gauge(name, help, only(self.count(opened) - self.count(closed)))?;
        }
        page.gauge("rabbitmq_queues", "Queues", only(self.sum(|shard| shard.queues as u64)))?;
        page.gauge("rabbitmq_global_consumers", "Consumers", only(self.sum(|shard| shard.gauges.consumers)))
    }

    fn write_shards(&self, page: &mut Page<'_>) -> fmt::Result {
        let busy = self.by_shard(|_, load| load.busy.as_secs_f64());
        page.counter("shardmq_busy_seconds", "Time spent working, not waiting or spinning", busy)?;
        for &(name, help, counter) in SHARD_TOTALS {
            page.counter(name, help, self.by_shard(|shard, _| shard.counters[counter].count))?;
        }
        for (name, help, value) in SHARD_GAUGES {
            page.gauge(name, help, self.by_shard(|shard, _| value(shard)))?;
        }
        let (syncs, waits) = (self.by_shard(|_, load| &load.syncs_us), self.by_shard(|shard, _| &shard.waits_ms));
        page.histogram("shardmq_sync_seconds", "Time to write and sync a commit of the log", 1e6, syncs)?;
        page.histogram("shardmq_message_wait_seconds", "Time from arrival to first delivery", 1e3, waits)
    }
}

fn write_queues(queues: &Queues, page: &mut Page<'_>) -> fmt::Result {
    for (name, help, depth) in DEPTHS {
        page.gauge(name, help, by_queue(queues, |queue| depth(queue.gauges)))?;
    }
    let bytes = by_queue(queues, |queue| queue.ready_bytes);
    page.gauge("rabbitmq_queue_messages_ready_bytes", "Size of the bodies of ready messages", bytes)?;
    QUEUE_TOTALS.iter().try_for_each(|(name, help, counters)| {
        let total = |queue: &QueueReport| counters.iter().map(|&counter| queue.counters[counter].count).sum();
        page.counter(name, help, by_queue(queues, total))
    })
}

fn by_queue(queues: &Queues, value: impl Fn(&QueueReport) -> u64) -> impl Iterator<Item = ([(&str, &str); 2], u64)> {
    queues.iter().map(move |(spec, report)| ([("vhost", &*spec.vhost), ("queue", &*spec.name)], value(report)))
}
