//! The named loads: nothing but settings.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::settings::{Ack, Exchange, Load, Phase, Request, Settings, Wait};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    pub settings: Settings,
}

macro_rules! scenarios {
    ($($name:literal $about:literal { $($setting:ident: $value:expr),* $(; $base:expr)? })*) => {
        vec![$(Scenario {
            name: $name,
            about: $about,
            settings: Settings { $($setting: $value,)* ..None$(.or(Some($base.clone())))?.unwrap_or_default() },
        }),*]
    };
}

pub fn all() -> Vec<Scenario> {
    let backlog = Settings {
        count: 1_000_000,
        persistent: true,
        confirms: 10_000,
        prefetch: 2000,
        name: "lg.backlog".into(),
        ..Settings::default()
    };
    let durable = Settings { size: KIB, persistent: true, confirms: 1000, window: 4 * MIB, ..Settings::default() };
    // The window holds all that waits.
    let timed = Settings { waiting: 1000, window: 64 * MIB, ..durable.clone() };
    let stream = Settings { queue_type: "stream".into(), ..durable.clone() };
    let stream_backlog =
        Settings { queue_type: "stream".into(), count: 500_000, name: "lg.stream".into(), ..backlog.clone() };
    let catalog = Settings { durable: true, exchange: Exchange::Direct, count: 20_000, ..Settings::default() };
    scenarios! {
        "firehose" "16 B, one queue, no acks" { size: 16, ack: Ack::None }
        "work" "1 KiB, 4 producers, 4 consumers, acked singly" {
            size: KIB, producers: 4, consumers: 4, window: 4 * MIB
        }
        "durable" "1 KiB persistent, 1,000 confirms outstanding, acked" { ; durable }
        "durable-wide" "The same over 100 queues, 10 producers with 100 outstanding" {
            confirms: 100, producers: 10, consumers: 10, queues: 100; durable
        }
        "durable-single" "256 B persistent, 50 producers that wait for every confirm" {
            persistent: true, confirms: 1, producers: 50
        }
        "fanout" "256 B to 20 queues and consumers, no acks" {
            exchange: Exchange::Fanout, queues: 20, consumers: 20, ack: Ack::None, window: 8 * MIB
        }
        "topic" "256 B, 10,000 wildcard bindings, one matching, no acks" {
            exchange: Exchange::Topic, bindings: 10_000, ack: Ack::None
        }
        "headers" "256 B, 1,000 bindings, one matching, no acks" {
            exchange: Exchange::Headers, bindings: 1000, ack: Ack::None, window: MIB
        }
        "many-queues" "256 B over 2,000 queues, 4 producers, 4 consuming connections, acked" {
            queues: 2000, producers: 4, consumers: 4, window: 4 * MIB
        }
        "large" "256 KiB, acked" { size: 256 * KIB, window: 4 * MIB }
        "backlog-fill" "1M persistent of 256 B, confirmed, no consumer; leaves the queue" {
            load: Load::Messages(Phase::Fill); backlog
        }
        "backlog-drain" "Consumes, acks and checks what backlog-fill left" {
            load: Load::Messages(Phase::Drain); backlog
        }
        "churn" "Connect, declare, bind and close, one client after another" {
            load: Load::Requests(Request::Connect), exchange: Exchange::Direct
        }
        "latency" "256 B at 10,000 a second, no acks" { rate: 10_000, ack: Ack::None }
        "latency-busy" "256 B at 300,000 a second, acked" { rate: 300_000 }
        "quiet" "256 B, one at a time with pauses of 1 ms, no acks" {
            pause: Duration::from_millis(1), window: 1, ack: Ack::None
        }
        "idle" "5,000 connections, each with a channel, a queue and a consumer" { load: Load::Idle, clients: 5000 }
        "declares" "Durable queues, declared one by one" { load: Load::Requests(Request::Declare); catalog }
        "declares-50" "The same from 50 clients" { load: Load::Requests(Request::Declare), clients: 50; catalog }
        "binds" "Durable bindings, made one by one" { load: Load::Requests(Request::Bind); catalog }
        "binds-50" "The same from 50 clients" { load: Load::Requests(Request::Bind), clients: 50; catalog }
        "binding-churn" "Bind and unbind on a topic exchange that has 100,000 bindings" {
            load: Load::Requests(Request::BindAndUnbind), exchange: Exchange::Topic, bindings: 100_000,
            timeout: Duration::from_secs(600)
        }
        "priorities" "256 B at 10 priorities, acked" { priorities: 10 }
        "dead-letter" "256 B that expire after 5 ms and are consumed as dead letters" {
            ttl: Duration::from_millis(5), window: 8 * MIB
        }
        "requeue" "256 B, 4 consumers that requeue each message before they ack it" { ack: Ack::Requeue, consumers: 4 }
        "get" "256 B, 10 clients that poll with basic.get, acked" { get: true, consumers: 10, window: 256 * KIB }
        "transactions" "256 B, 10 producers that commit every 10 messages" { transaction: 10, producers: 10 }
        "rpc" "256 B each way by direct reply-to, 10 callers with 10 calls outstanding, 2 servers" {
            calls: 10, producers: 10, consumers: 2, ack: Ack::None
        }
        "delayed" "Like durable, with delays of 10 to 100 ms" { wait: Wait::Delay, exchange: Exchange::Direct; timed }
        "retry" "Like durable; each message is requeued once, and then waits for 10 ms" {
            wait: Wait::Retry, ack: Ack::Requeue; timed
        }
        "expiry" "Like durable; messages expire after 10 to 100 ms behind a live head, and are dead-lettered" {
            wait: Wait::Expiry; timed
        }
        "groups" "Like durable, in 10 message groups, with 4 consumers" { groups: 10, consumers: 4; durable }
        "stream" "Like durable, through a stream" { ; stream }
        "stream-100" "The same with 100 readers" { consumers: 100, window: 64 * MIB; stream }
        "stream-backlog-fill" "500k persistent of 256 B into a stream, confirmed, no reader; leaves the stream" {
            load: Load::Messages(Phase::Fill); stream_backlog
        }
        "stream-backlog-drain" "Reads what stream-backlog-fill left, from the first offset" {
            load: Load::Messages(Phase::Drain); stream_backlog
        }
    }
}

/// The scenarios that make up one run of `name`: itself, or for a backlog its two phases.
pub fn find(name: &str) -> Result<Vec<Scenario>> {
    let mut steps = all();
    steps.retain(|scenario| matches!(scenario.name.strip_prefix(name), Some("" | "-fill" | "-drain")));
    ensure!(!steps.is_empty(), "there is no scenario '{name}'; `shardmq-loadgen list` shows them");
    Ok(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_scenario_is_valid_and_has_a_name_of_its_own() {
        for scenario in all() {
            scenario.settings.validate().unwrap();
            assert_eq!(find(scenario.name).unwrap().len(), 1);
        }
    }

    #[test]
    fn a_backlog_is_filled_and_then_drained() {
        let loads: Vec<_> = find("backlog").unwrap().iter().map(|step| step.settings.load).collect();
        assert_eq!(loads, [Load::Messages(Phase::Fill), Load::Messages(Phase::Drain)]);
    }
}
