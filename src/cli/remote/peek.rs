//! `shardmq peek`.

use std::io::{self, IsTerminal, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Args, value_parser};
use serde::Deserialize;
use serde_json::Value;

use super::{Format, Scope, Task, name};
use crate::cli::api::{Api, route};
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::output;
use crate::cli::table::Form::{Bytes, Text};
use crate::cli::table::{self, Column};
use crate::limits::BROWSE_MESSAGES_MAX;

/// What people see of a body.
const SHOWN_BYTES: u64 = 4096;

const CARD: &[Column] = &[
    ("Id", "/id", Text),
    ("Exchange", "/exchange", Text),
    ("Routing key", "/routing_key", Text),
    ("Redelivered", "/redelivered", Text),
    ("Properties", "/properties", Text),
    ("Headers", "/headers", Text),
    ("Size", "/payload_bytes", Bytes),
];

#[derive(Args)]
pub(in crate::cli) struct Peek {
    #[arg(value_parser = name())]
    queue: String,
    /// How many to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    count: u64,
    /// How many to pass over first
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u64,
    /// Write one message's body as it is, to a file or a pipe
    #[arg(long, conflicts_with_all = ["json", "count"])]
    raw: bool,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Deserialize)]
struct Page {
    items: Vec<Value>,
    next: Option<String>,
}

impl Task for Peek {
    fn run(self, api: &Api, format: Format) -> Outcome {
        if self.raw {
            return self.write_body(api);
        }
        if format.json {
            let mut messages = Vec::new();
            self.browse(api, "", |page| {
                messages.extend(page);
                Ok(())
            })?;
            return output::json(&messages.into());
        }
        let show = |page: Vec<Value>| output::lines(page.into_iter().flat_map(describe));
        if self.browse(api, &format!("&truncate={SHOWN_BYTES}"), show)? == 0 {
            output::note(&self.nothing());
        }
        Ok(())
    }
}

impl Peek {
    /// Returns how many there were.
    fn browse(&self, api: &Api, options: &str, mut take: impl FnMut(Vec<Value>) -> Outcome) -> Outcome<u64> {
        let route = route!("queues/{}/{}/messages", self.scope.one(), self.queue);
        let (mut next, mut seen) = (Some(format!("position={}", self.skip)), 0);
        while let Some(start) = next.filter(|_| seen < self.count) {
            let count = (self.count - seen).min(BROWSE_MESSAGES_MAX as u64);
            let page: Page = api.get(&format!("{route}?{start}&count={count}{options}"))?;
            seen += page.items.len() as u64;
            next = page.next.map(|id| route!("from={}", id).clone());
            take(page.items)?;
        }
        Ok(seen)
    }

    fn write_body(&self, api: &Api) -> Outcome {
        if io::stdout().is_terminal() {
            return Err(Failure::new(
                Exit::Usage,
                "a body may hold what a terminal obeys. Redirect the output of --raw",
            ));
        }
        let write = |message: Value| {
            let body = BASE64_STANDARD.decode(message["payload"].as_str().unwrap_or_default());
            let mut output = io::stdout().lock();
            output.write_all(&body.map_err(io::Error::other)?).and_then(|()| output.flush())
        };
        match self.browse(api, "&encoding=base64", |page| Ok(page.into_iter().try_for_each(write)?))? {
            0 => Err(Failure::new(Exit::NotFound, self.nothing())),
            _ => Ok(()),
        }
    }

    fn nothing(&self) -> String {
        let after = if self.skip > 0 { format!(" after the first {}", self.skip) } else { String::new() };
        format!("'{}' has no ready messages{after}", self.queue)
    }
}

/// The body is indented, so that it can't pass for another message's card.
fn describe(mut message: Value) -> Vec<String> {
    if let Some(headers) = message.get_mut("properties").and_then(|all| all.as_object_mut()?.remove("headers")) {
        message["headers"] = headers;
    }
    let mut lines = table::card(CARD, &message);
    lines.extend(message["payload"].as_str().unwrap_or_default().lines().map(|line| format!("  | {line}")));
    if message["payload_encoding"] == "base64" {
        lines.push("  (in base64)".to_owned());
    }
    if message["payload_bytes"].as_u64() > Some(SHOWN_BYTES) {
        lines.push("  (cut short; --raw and --json give all)".to_owned());
    }
    lines.push(String::new());
    lines
}
