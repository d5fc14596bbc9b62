//! `shardmq top`. It changes no mode of the terminal, so any signal may end it.

use std::io::{self, Write};
use std::time::Duration;

use clap::value_parser;
use console::{Term, truncate_str};
use serde_json::{Value, json};

use super::queues::{self, Order};
use super::{Format, Scope, Task, status};
use crate::cli::api::Api;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::output::{self, printable};
use crate::cli::table::Form::{Bytes, Count, Milliseconds, Percent, Text};
use crate::cli::table::{self, Column, cell};

/// More than a screen holds.
const QUEUES_ON_SCREEN: usize = 200;
const QUEUES_IN_PIPE: usize = 20;
const SHARDS_SHOWN: usize = 8;

const HOME: &str = "\x1b[H";
const CLEAR_REST_OF_LINE: &str = "\x1b[K";
const CLEAR_REST_OF_SCREEN: &str = "\x1b[J";

const SHARD_COLUMNS: &[Column] = &[
    ("Shard", "/shard", Count),
    ("CPU", "/cpu", Count),
    ("Busy", "/busy", Percent),
    ("Queues", "/queues", Count),
    ("Connections", "/connections", Count),
    ("Messages/s", "/rate", Count),
    ("Hottest queue", "/hottest_queues/0/name", Text),
];

#[derive(clap::Args)]
pub(in crate::cli) struct Top {
    /// Which queues come first
    #[arg(long, value_name = "COLUMN", default_value = "in")]
    sort: Order,
    /// Seconds between two looks
    #[arg(short, long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u64).range(1..))]
    interval: u64,
    /// Stop after so many looks
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    scope: Scope,
}

impl Task for Top {
    fn run(self, api: &Api, format: Format) -> Outcome {
        let screen = Some(Term::stdout()).filter(|screen| screen.is_term() && !format.json);
        for turn in 0..self.count.unwrap_or(u64::MAX) {
            if turn > 0 {
                std::thread::sleep(Duration::from_secs(self.interval));
            }
            match (self.look(api, if screen.is_some() { QUEUES_ON_SCREEN } else { QUEUES_IN_PIPE }), &screen) {
                (Ok(look), Some(screen)) => draw(screen, &lines(&look))?,
                (Ok(look), None) if format.json => output::line(&look.to_string())?,
                (Ok(look), None) => output::lines(lines(&look).into_iter().chain([String::new()]))?,
                // Whoever watches a restart wants to see the broker come back.
                (Err(failure), Some(screen)) if turn > 0 && failure.exit == Exit::Unreachable => {
                    draw(screen, &[printable(&failure.to_string()), "Trying again".to_owned()])?;
                }
                (Err(failure), _) => return Err(failure),
            }
        }
        Ok(())
    }
}

impl Top {
    fn look(&self, api: &Api, queue_count: usize) -> Outcome<Value> {
        let route = format!("{}?page=1&page_size={queue_count}&{}", self.scope.all("queues"), self.sort.query());
        let (status, shards) = (status::fetch(api)?, api.get::<Value>("shards?sort=busy&sort_reverse=true")?);
        Ok(json!({ "status": status, "shards": shards, "queues": api.get::<Value>(&route)?["items"] }))
    }
}

fn lines(look: &Value) -> Vec<String> {
    let status = &look["status"];
    let summary = |parts: &[Column]| {
        let known = parts.iter().filter(|(_, pointer, _)| status.pointer(pointer).is_some());
        known.map(|&(words, pointer, form)| words.replace("{}", &cell(status, pointer, form))).collect::<String>()
    };
    let mut lines = vec![
        summary(&[
            ("{}", "/node", Text),
            (", up {}", "/uptime_ms", Milliseconds),
            (", {} of memory", "/memory_bytes", Bytes),
            (", {} of disk free", "/disk_free_bytes", Bytes),
        ]),
        summary(&[
            ("Connections {}", "/connections", Count),
            ("   Consumers {}", "/consumers", Count),
            ("   Queues {}", "/queues", Count),
        ]),
        summary(&[
            ("In {}/s", "/published_per_second", Count),
            ("   Out {}/s", "/delivered_per_second", Count),
            ("   Ready {}", "/ready", Count),
            ("   Unacked {}", "/unacknowledged", Count),
        ]),
        summary(&[("PUBLISHERS ARE BLOCKED: {}", "/alarm", Text)]),
    ];
    let list = |key: &str| look[key].as_array().map_or(&[][..], Vec::as_slice);
    lines.extend(table::rows(SHARD_COLUMNS, list("shards")).into_iter().take(1 + SHARDS_SHOWN));
    lines.push(String::new());
    lines.extend(table::rows(queues::COLUMNS, list("queues")));
    lines
}

/// In one write and over the last picture, so that nothing flickers.
fn draw(screen: &Term, lines: &[String]) -> Outcome {
    let (height, width) = screen.size();
    let shown = lines.iter().take(usize::from(height).saturating_sub(1));
    let picture: String =
        shown.map(|line| format!("{CLEAR_REST_OF_LINE}{}\n", truncate_str(line, width.into(), "…"))).collect();
    let mut output = io::stdout().lock();
    output.write_all(format!("{HOME}{picture}{CLEAR_REST_OF_SCREEN}").as_bytes())?;
    Ok(output.flush()?)
}
