//! `shardmq status`.

use serde_json::{Value, json};

use super::{Format, Task};
use crate::cli::api::Api;
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::table::Form::{Bytes, Count, Milliseconds, Text};
use crate::cli::table::{self, Column};

const CARD: &[Column] = &[
    ("Node", "/node", Text),
    ("Version", "/version", Text),
    ("Up for", "/uptime_ms", Milliseconds),
    ("Shards", "/shards", Count),
    ("Listeners", "/listeners", Text),
    ("Connections", "/connections", Count),
    ("Channels", "/channels", Count),
    ("Consumers", "/consumers", Count),
    ("Queues", "/queues", Count),
    ("Ready", "/ready", Count),
    ("Unacknowledged", "/unacknowledged", Count),
    ("Delayed", "/delayed", Count),
    ("Published/s", "/published_per_second", Count),
    ("Delivered/s", "/delivered_per_second", Count),
    ("Memory", "/memory_bytes", Bytes),
    ("Memory limit", "/memory_limit_bytes", Bytes),
    ("Free disk", "/disk_free_bytes", Bytes),
    ("Alarm", "/alarm", Text),
];

#[derive(clap::Args)]
pub(in crate::cli) struct Status {}

impl Task for Status {
    fn run(self, api: &Api, format: Format) -> Outcome {
        let status = fetch(api)?;
        format.print(&status, || table::card(CARD, &status))?;
        match status["alarm"].as_str() {
            Some(alarm) => Err(Failure::new(Exit::Alarm, format!("publishers are blocked: {alarm}"))),
            None => Ok(()),
        }
    }
}

/// Lacks what the user may not see, and `alarm` if there is none.
pub(super) fn fetch(api: &Api) -> Outcome<Value> {
    let overview: Value = api.get("overview")?;
    let nodes: Value = match api.get("nodes") {
        Err(failure) if failure.exit == Exit::Denied => Value::Null,
        other => other?,
    };
    let alarm = match api.get::<Value>("health/checks/alarms") {
        Err(failure) if failure.exit == Exit::Alarm => Some(failure.to_string()),
        other => other.map(|_| None)?,
    };
    let listener = |one: &Value| {
        let [protocol, host, port] = ["/protocol", "/ip_address", "/port"].map(|key| table::cell(one, key, Text));
        if host.contains(':') { format!("{protocol} [{host}]:{port}") } else { format!("{protocol} {host}:{port}") }
    };
    let (node, objects, depth) = (&nodes[0], &overview["object_totals"], &overview["queue_totals"]);
    let rate = |name: &str| &overview["message_stats"][name]["rate"];
    let mut status = json!({
        "node": overview["node"], "version": overview["product_version"], "alarm": alarm,
        "listeners": overview["listeners"].as_array().map(|all| all.iter().map(listener).collect::<Vec<_>>()),
        "uptime_ms": node["uptime"], "shards": node["processors"],
        "memory_bytes": node["mem_used"], "memory_limit_bytes": node["mem_limit"], "disk_free_bytes": node["disk_free"],
        "connections": objects["connections"], "channels": objects["channels"],
        "consumers": objects["consumers"], "queues": objects["queues"],
        "ready": depth["messages_ready"], "unacknowledged": depth["messages_unacknowledged"],
        "delayed": depth["messages_delayed"],
        "published_per_second": rate("publish_details"), "delivered_per_second": rate("deliver_get_details"),
    });
    status.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    Ok(status)
}
