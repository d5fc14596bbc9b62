//! `shardmq queues`.

use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Value, json};

use super::{Consent, Declaration, Format, Scope, Task, name};
use crate::cli::api::{Api, route};
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::table::Form::{Bytes, Count, Text};
use crate::cli::table::{self, Column};

/// The name is last, so that a long one pushes no figure off the screen.
pub(super) const COLUMNS: &[Column] = &[
    ("Ready", "/messages_ready", Count),
    ("Unacked", "/messages_unacknowledged", Count),
    ("Delayed", "/messages_delayed", Count),
    ("Consumers", "/consumers", Count),
    ("In/s", "/message_stats/publish_details/rate", Count),
    ("Out/s", "/message_stats/deliver_get_details/rate", Count),
    ("State", "/state", Text),
    ("Vhost", "/vhost", Text),
    ("Name", "/name", Text),
];

const DETAILS: &[Column] = &[
    ("Type", "/type", Text),
    ("Durable", "/durable", Text),
    ("Auto-delete", "/auto_delete", Text),
    ("Exclusive", "/exclusive", Text),
    ("Arguments", "/arguments", Text),
    ("Policy", "/policy", Text),
    ("Operator policy", "/operator_policy", Text),
    ("From policies", "/effective_policy_definition", Text),
    ("Ready bytes", "/message_bytes_ready", Bytes),
    ("Memory", "/memory", Bytes),
];

const MOVED: &[Column] = &[
    ("Moved", "/moved", Count),
    ("To", "/targets", Text),
    ("Left", "/left", Text),
    ("Still ready", "/messages_ready", Count),
];

#[derive(Args)]
pub(in crate::cli) struct Queues {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum Action {
    /// Lists queues with their figures. This is the default
    List {
        /// Only those whose names contain this
        text: Option<String>,
        /// Which come first
        #[arg(long, value_name = "COLUMN", default_value = "name")]
        sort: Order,
    },
    /// Shows all about one queue
    Show(Queue),
    /// Declares a queue, durable unless you say otherwise
    Declare(Declaration),
    /// Deletes a queue with its messages
    Delete {
        #[command(flatten)]
        queue: Queue,
        /// Only if it has no messages
        #[arg(long)]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(long)]
        if_unused: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Drops a queue's ready and delayed messages
    Purge {
        #[command(flatten)]
        queue: Queue,
        #[command(flatten)]
        consent: Consent,
    },
    /// Stops deliveries from a queue; it still takes messages
    Pause(Queue),
    /// Lets a paused queue deliver again
    Resume(Queue),
    /// Moves ready messages to another queue, without loss
    Move {
        #[command(flatten)]
        queue: Queue,
        /// The queue that gets them
        #[arg(value_parser = name())]
        to: String,
        #[command(flatten)]
        selection: Selection,
    },
    /// Sends dead letters back to the queues in which they died
    Retry {
        #[command(flatten)]
        queue: Queue,
        #[command(flatten)]
        selection: Selection,
    },
}

#[derive(Args)]
struct Queue {
    #[arg(value_name = "QUEUE", value_parser = name())]
    name: String,
}

#[derive(Args)]
struct Selection {
    /// At most so many [default: all that are ready]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Only the message with this id, which `peek` shows; may be repeated
    #[arg(long = "id", value_name = "ID", conflicts_with = "count")]
    ids: Option<Vec<String>>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Order {
    Name,
    Ready,
    Unacked,
    Consumers,
    In,
    Out,
}

impl Order {
    /// Names ascend, and figures descend.
    pub fn query(self) -> String {
        let key = match self {
            Self::Name => return "sort=vhost".to_owned(),
            Self::Ready => "messages_ready",
            Self::Unacked => "messages_unacknowledged",
            Self::Consumers => "consumers",
            Self::In => "message_stats.publish_details.rate",
            Self::Out => "message_stats.deliver_get_details.rate",
        };
        format!("sort={key}&sort_reverse=true")
    }
}

impl Task for Queues {
    fn run(self, api: &Api, format: Format) -> Outcome {
        let at = |name: &str, rest: &str| route!("queues/{}/{}", self.scope.one(), name).to_owned() + rest;
        match self.action.unwrap_or(Action::List { text: None, sort: Order::Name }) {
            Action::List { text, sort } => {
                let mut queues: Vec<Value> = api.get(&format!("{}?{}", self.scope.all("queues"), sort.query()))?;
                let text = text.unwrap_or_default();
                queues.retain(|queue| queue["name"].as_str().is_some_and(|name| name.contains(&text)));
                format.list(COLUMNS, queues)
            }
            Action::Show(queue) => {
                let queue = api.get(&at(&queue.name, ""))?;
                let (figures, names) = COLUMNS.split_at(COLUMNS.len() - 2);
                format.print(&queue, || table::card(&[names, figures, DETAILS].concat(), &queue))
            }
            Action::Declare(queue) => api.put(&at(&queue.name, ""), &queue.json()),
            Action::Delete { queue, if_empty, if_unused, consent } => {
                if !if_empty {
                    consent.obtain(api, "delete", &at(&queue.name, ""))?;
                }
                api.delete(&at(&queue.name, &format!("?if-empty={if_empty}&if-unused={if_unused}")))
            }
            Action::Purge { queue, consent } => {
                consent.obtain(api, "purge", &at(&queue.name, ""))?;
                api.delete(&at(&queue.name, "/contents"))
            }
            Action::Pause(queue) => api.put(&at(&queue.name, "/pause"), &json!({})),
            Action::Resume(queue) => api.delete(&at(&queue.name, "/pause")),
            Action::Move { queue, to, selection: Selection { count, ids } } => {
                transfer(api, format, &at(&queue.name, "/move"), json!({ "to": to, "count": count, "ids": ids }))
            }
            Action::Retry { queue, selection: Selection { count, ids } } => {
                transfer(api, format, &at(&queue.name, "/retry"), json!({ "count": count, "ids": ids }))
            }
        }
    }
}

fn transfer(api: &Api, format: Format, route: &str, wish: Value) -> Outcome {
    let report: Value = api.post(route, &wish)?;
    format.print(&report, || table::card(MOVED, &report))?;
    match report["left"].as_object().into_iter().flatten().filter_map(|(_, count)| count.as_u64()).sum() {
        0u64 if report["moved"].as_u64() < wish["ids"].as_array().map(|ids| ids.len() as u64) => {
            Err(Failure::new(Exit::NotFound, "not every id is that of a ready message"))
        }
        0 => Ok(()),
        left => Err(Failure::new(Exit::Failed, format!("{left} of the messages stay where they were"))),
    }
}
