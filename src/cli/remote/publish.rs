//! `shardmq publish`.

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Field, Format, Scope, Task, object, parse_field, read_at_most};
use crate::cli::api::{Api, route};
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::output;
use crate::limits::{HTTP_BODY_BYTES, HTTP_SMALL_BODY_BYTES};

/// What fits a request in base64, beside the properties.
const BODY_BYTES_MAX: usize = (HTTP_BODY_BYTES - HTTP_SMALL_BODY_BYTES) / 4 * 3;
/// The API's name for the exchange that has none.
const DEFAULT_EXCHANGE: &str = "amq.default";

#[derive(Args)]
pub(in crate::cli) struct Publish {
    /// Without --exchange, the name of a queue
    routing_key: String,
    /// Without one, standard input is read
    body: Option<OsString>,
    /// Where to publish [default: the default exchange]
    #[arg(short, long, value_name = "NAME")]
    exchange: Option<String>,
    /// Publish each line of standard input as a message
    #[arg(short, long, conflicts_with = "body")]
    lines: bool,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    properties: Properties,
}

#[derive(Args, Serialize)]
struct Properties {
    /// A header, whose value is JSON or else text; may be repeated
    #[arg(short = 'H', long = "header", value_name = "KEY=VALUE", value_parser = parse_field)]
    #[serde(skip)]
    headers: Vec<Field>,
    /// The message needn't outlast a restart of the broker
    #[arg(long)]
    #[serde(skip)]
    transient: bool,
    /// Such as application/json
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// From 0 to 255
    #[arg(long, value_name = "N")]
    priority: Option<u8>,
    /// The message's time to live, in milliseconds
    #[arg(long, value_name = "MS")]
    expiration: Option<String>,
    /// The application's name for the message
    #[arg(long, value_name = "TEXT")]
    message_id: Option<String>,
    /// What ties a reply to its request
    #[arg(long, value_name = "TEXT")]
    correlation_id: Option<String>,
    /// Where replies should go
    #[arg(long, value_name = "QUEUE")]
    reply_to: Option<String>,
}

impl Properties {
    fn json(self) -> Value {
        let mut properties = json!(self);
        properties["delivery_mode"] = if self.transient { 1 } else { 2 }.into();
        if !self.headers.is_empty() {
            properties["headers"] = object(self.headers);
        }
        properties
    }
}

impl Task for Publish {
    fn run(self, api: &Api, format: Format) -> Outcome {
        let Self { routing_key, body, exchange, lines, scope, properties } = self;
        let exchange = exchange.as_deref().filter(|name| !name.is_empty()).unwrap_or(DEFAULT_EXCHANGE);
        let (route, properties) = (route!("exchanges/{}/{}/publish", scope.one(), exchange), properties.json());
        let mut published = 0u64;
        let mut publish = |body: &[u8]| {
            let message = json!({
                "routing_key": routing_key, "properties": properties,
                "payload": BASE64_STANDARD.encode(body), "payload_encoding": "base64",
            });
            if api.post::<Value>(route, &message)?["routed"] != true {
                let cause = format!("'{exchange}' leads to no queue with the key '{routing_key}'");
                return Err(Failure::new(Exit::NotFound, cause));
            }
            published += 1;
            Ok(())
        };
        if body.is_none() && io::stdin().is_terminal() {
            output::note("Reading from the terminal, until Ctrl-D");
        }
        let outcome = match body {
            Some(body) => publish(body.as_bytes()),
            None if lines => each_line(publish),
            None => publish(&read_at_most(io::stdin(), BODY_BYTES_MAX)?),
        };
        if lines && outcome.is_err() {
            output::note(&format!("Stopped at line {}", published + 1));
        }
        outcome.and(format.print(&json!({ "published": published }), Vec::new))
    }
}

fn each_line(mut take: impl FnMut(&[u8]) -> Outcome) -> Outcome {
    let (mut input, mut line) = (io::stdin().lock(), Vec::new());
    while input.by_ref().take(BODY_BYTES_MAX as u64 + 1).read_until(b'\n', &mut line)? > 0 {
        let whole = read_at_most(&line[..], BODY_BYTES_MAX)?;
        take(whole.strip_suffix(b"\r\n").or(whole.strip_suffix(b"\n")).unwrap_or(&whole))?;
        line.clear();
    }
    Ok(())
}
