//! What a load consists of. Each setting is declared once, with its flag and its default.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use serde::Serialize;

use crate::flow::STAMP_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Load {
    Messages(Phase),
    Requests(Request),
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// Producers and consumers at once.
    Steady,
    /// Producers alone. The queues stay.
    Fill,
    /// Consumers alone, on the queues that a fill with the same settings left.
    Drain,
}

/// What each client does, over and over, waiting for every answer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    Connect,
    Declare,
    Bind,
    BindAndUnbind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Exchange {
    Default,
    Direct,
    Fanout,
    Topic,
    Headers,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Ack {
    /// Consume in no-ack mode
    None,
    /// Send one basic.ack for each message
    Each,
    /// The same, but shuffle those for the messages of one read
    Shuffled,
    /// Reject and requeue each message once, then ack it
    Requeue,
}

/// What keeps a message from its consumer for a time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Wait {
    /// Nothing
    None,
    /// Its x-delay, in an x-delayed-message exchange
    Delay,
    /// The queue's x-delayed-retry-min, once it is requeued
    Retry,
    /// Its expiration, in a queue that dead-letters to the consumed one
    Expiry,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Placement {
    /// Wherever the broker puts them
    Any,
    /// All on shard 0, so that no message leaves it
    Local,
    /// Connections on the even shards and queues on the odd ones, so that every message crosses and comes back
    Remote,
}

/// What a producer waits for, and how many messages may lack it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Receipt {
    None,
    Confirm(u64),
    Commit(u64),
    Reply(u64),
}

macro_rules! settings {
    ($($(#[$attribute:meta])* $name:ident: $type:ty = $default:expr,)*) => {
        #[derive(Clone, Debug, Serialize)]
        pub struct Settings { pub load: Load, $(pub $name: $type),* }

        impl Default for Settings {
            fn default() -> Self {
                Self { load: Load::Messages(Phase::Steady), $($name: $default),* }
            }
        }

        #[derive(Args, Debug)]
        #[command(next_help_heading = "Settings (each overrides the scenario's)")]
        pub struct Overrides { $($(#[$attribute])* $name: Option<$type>),* }

        impl Overrides {
            pub fn apply(&self, settings: Settings) -> Settings {
                Settings { load: settings.load, $($name: self.$name.clone().unwrap_or(settings.$name)),* }
            }
        }
    };
}

settings! {
    /// How long to run, such as 500ms or 2m; 0 for no limit
    #[arg(long, short, value_parser = humantime::parse_duration)]
    duration: Duration = Duration::from_secs(4),
    /// Stop after this many messages or requests, such as 100M; 0 for no limit
    #[arg(long, short = 'n', visible_alias = "messages", value_parser = parse_amount::<u64>)]
    count: u64 = 0,
    /// Messages a second over all producers, such as 10k; 0 for as many as the broker takes
    #[arg(long, short, value_parser = parse_amount::<u64>)]
    rate: u64 = 0,
    /// Bytes in a body, such as 1KiB. Latency needs 16, and telling messages apart needs 8
    #[arg(long, short, value_parser = parse_amount::<usize>)]
    size: usize = 256,
    /// Headers of 16 bytes in each message, besides those that route it
    #[arg(long)]
    headers: u8 = 0,
    /// Publishing connections
    #[arg(long, short, value_parser = parse_amount::<usize>)]
    producers: usize = 1,
    /// Consuming connections, which share out the queues; each reads the whole of a stream
    #[arg(long, short, value_parser = parse_amount::<usize>)]
    consumers: usize = 1,
    /// Channels on each connection. A producer takes them in turn; a consumer subscribes on each
    #[arg(long, value_parser = parse_amount::<u16>)]
    channels: u16 = 1,
    /// Connections, in the scenarios that send no messages
    #[arg(long, value_parser = parse_amount::<usize>)]
    clients: usize = 1,
    /// Queues; each producer takes them in turn, message by message
    #[arg(long, short, value_parser = parse_amount::<usize>)]
    queues: usize = 1,
    /// The type of exchange to publish to
    #[arg(long, short)]
    exchange: Exchange = Exchange::Default,
    /// Bindings over all queues; each message matches one. There is at least one for each queue
    #[arg(long, value_parser = parse_amount::<usize>)]
    bindings: usize = 0,
    /// How consumers settle messages
    #[arg(long)]
    ack: Ack = Ack::Each,
    /// Unacked messages for each consumer and queue; 0 for no limit
    #[arg(long)]
    prefetch: u16 = 500,
    /// Poll with basic.get instead of consuming
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    get: bool = false,
    /// Unconfirmed messages for each producer; 0 for no confirms
    #[arg(long, value_parser = parse_amount::<u64>)]
    confirms: u64 = 0,
    /// Messages in each transaction; 0 for no transactions
    #[arg(long)]
    transaction: u64 = 0,
    /// Unanswered calls for each producer, which consumers answer by direct reply-to; 0 for no RPC
    #[arg(long)]
    calls: u64 = 0,
    /// Persistent messages, in durable queues
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    persistent: bool = false,
    /// Durable queues and exchanges, even for transient messages
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    durable: bool = false,
    /// Priority levels, which producers take in turn
    #[arg(long)]
    priorities: u8 = 1,
    /// Publish to queues with this TTL, which dead-letter to the consumed ones; 0 for neither
    #[arg(long, value_parser = humantime::parse_duration)]
    ttl: Duration = Duration::ZERO,
    /// What makes each message wait. Latency then counts from when it is due
    #[arg(long)]
    wait: Wait = Wait::None,
    /// The shortest wait, in whole milliseconds
    #[arg(long, value_parser = humantime::parse_duration)]
    min_wait: Duration = Duration::from_millis(10),
    /// The longest wait. Delays and expirations are spread at random between the two
    #[arg(long, value_parser = humantime::parse_duration)]
    max_wait: Duration = Duration::from_millis(100),
    /// Further messages, of 16 bytes, that wait in the same way for a day or two
    #[arg(long, value_parser = parse_amount::<u64>)]
    waiting: u64 = 0,
    /// Message groups, of which each message is in one at random; 0 for none
    #[arg(long, value_parser = parse_amount::<u32>)]
    groups: u32 = 0,
    /// The x-queue-type of the queues, such as quorum or stream; makes them durable
    #[arg(long)]
    queue_type: String = String::new(),
    /// A further argument of the queues (repeatable); whole numbers, true and false keep their type
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_argument)]
    queue_arg: Vec<(String, String)> = Vec::new(),
    /// Which of shardmq's shards the connections and queues are on
    #[arg(long)]
    placement: Placement = Placement::Any,
    /// Bytes that may be published and not yet consumed
    #[arg(long, short, value_parser = parse_amount::<usize>)]
    window: usize = 2 << 20,
    /// Sleep for this long whenever every message has arrived
    #[arg(long, value_parser = humantime::parse_duration)]
    pause: Duration = Duration::ZERO,
    /// Write each frame with a system call of its own, as many client libraries do
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    frame_by_frame: bool = false,
    /// Event loops that share out the producers and consumers
    #[arg(long, short)]
    threads: usize = 1,
    /// Never sleep while waiting for messages. Always so with a rate or several threads
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    spin: bool = false,
    /// Give up when the broker has made no progress for this long
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Duration = Duration::from_secs(20),
    /// What the names of queues and exchanges start with [default: unique to the run]
    #[arg(long)]
    name: String = format!("lg.{:06x}", fastrand::u32(..1 << 24)),
}

/// A number with an optional decimal (`10k`, `1M`) or binary (`4KiB`) multiplier.
pub fn parse_amount<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    text.parse::<ByteSize>()?.as_u64().try_into().map_err(|_| "too large".to_owned())
}

fn parse_argument(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| key.len() <= 255).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

impl Settings {
    pub fn validate(&self) -> Result<()> {
        ensure!(
            ![self.producers, self.consumers, self.clients, self.queues, self.threads, self.lanes()].contains(&0),
            "producers, consumers, clients, channels, queues, threads and priorities start at 1"
        );
        ensure!(
            [self.confirms, self.transaction, self.calls].iter().filter(|&&limit| limit > 0).count() <= 1,
            "--confirms, --transaction and --calls exclude each other; set the scenario's own to 0"
        );
        ensure!(
            self.calls == 0
                || self.queues == 1 && self.ack != Ack::Requeue && self.load == Load::Messages(Phase::Steady),
            "--calls needs one queue, with consumers that run at the same time and don't requeue"
        );
        ensure!(
            self.bindings == 0 || !matches!(self.exchange, Exchange::Default | Exchange::Fanout),
            "--bindings needs a direct, topic or headers exchange"
        );
        if let Load::Messages(Phase::Fill | Phase::Drain) = self.load {
            ensure!(self.count > 0, "a backlog needs a --count");
        }
        ensure!(
            self.placement == Placement::Any || matches!(self.load, Load::Messages(_)),
            "--placement needs a scenario that sends messages"
        );
        ensure!(
            self.channels == 1 || self.receipt() == Receipt::None && !self.get,
            "--channels excludes --confirms, --transaction, --calls and --get"
        );
        ensure!(!self.timeout.is_zero(), "--timeout can't be 0");
        ensure!(self.name.len() <= 200, "--name has at most 200 bytes");
        self.validate_features()
    }

    /// Waits, groups and streams each have checks of their own, which hold only for a plain load.
    fn validate_features(&self) -> Result<()> {
        let waits = self.wait != Wait::None;
        let features = [waits, self.groups > 0, self.is_stream()].into_iter().filter(|&used| used).count();
        ensure!(features <= 1, "--wait, --groups and --queue-type stream exclude each other");
        ensure!(
            features == 0 || self.queues == 1 && self.lanes() == 1 && self.calls == 0 && self.ttl.is_zero(),
            "--wait, --groups and streams need one queue, channel and priority, and neither --calls nor --ttl"
        );
        ensure!(features == 0 || self.size >= STAMP_BYTES, "--wait, --groups and streams need a --size of 16 or more");
        ensure!(
            features == 0 || (self.ack == Ack::Requeue) == (self.wait == Wait::Retry),
            "--wait retry needs --ack requeue, which other waits, --groups and streams exclude"
        );
        ensure!(self.groups == 0 || self.ack != Ack::None, "--groups needs acks");
        ensure!(!waits || self.load == Load::Messages(Phase::Steady), "--wait needs producers and consumers at once");
        ensure!(self.wait != Wait::Delay || self.exchange != Exchange::Default, "--wait delay needs an --exchange");
        ensure!(waits || self.waiting == 0, "--waiting needs a --wait");
        ensure!(self.min_wait <= self.max_wait, "--min-wait is longer than --max-wait");
        Ok(())
    }

    pub fn is_stream(&self) -> bool {
        self.queue_type == "stream"
    }

    /// How many ways there are from one producer to one queue, each with an order of its own.
    pub fn lanes(&self) -> usize {
        usize::from(self.priorities) * usize::from(self.channels)
    }

    /// How many of what must each get its messages once there are: queues, or the readers of a stream.
    pub fn places(&self) -> usize {
        if self.is_stream() { self.consumers } else { self.queues }
    }

    pub fn receipt(&self) -> Receipt {
        match (self.confirms, self.transaction, self.calls) {
            (0, 0, 0) => Receipt::None,
            (limit, 0, 0) => Receipt::Confirm(limit),
            (_, limit, 0) => Receipt::Commit(limit),
            (_, _, limit) => Receipt::Reply(limit),
        }
    }

    /// How many places each message reaches.
    pub fn copies(&self) -> u64 {
        if self.exchange == Exchange::Fanout || self.is_stream() { self.places() as u64 } else { 1 }
    }

    /// The part of `count` that falls to one of `sharers`.
    pub fn quota(&self, index: usize, sharers: usize) -> u64 {
        if self.count == 0 { u64::MAX } else { share(self.count, index, sharers) }
    }

    /// When to stop starting new work. A backlog is of a size, however long that takes.
    pub fn deadline(&self) -> Duration {
        let backlog = matches!(self.load, Load::Messages(Phase::Fill | Phase::Drain));
        if backlog || self.duration.is_zero() { Duration::MAX } else { self.duration }
    }
}

/// How many of `total` things, dealt out in turn, go to the one at `index`.
pub fn share(total: u64, index: usize, sharers: usize) -> u64 {
    total / sharers as u64 + u64::from((index as u64) < total % sharers as u64)
}
