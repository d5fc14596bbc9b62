//! The commands that manage a running broker through its API. They print data on standard output,
//! remarks on standard error, and nothing for a change that has succeeded.

mod bindings;
mod connections;
mod definitions;
mod exchanges;
mod peek;
mod permissions;
mod policies;
mod publish;
mod queues;
mod status;
mod top;
mod users;
mod vhosts;

use std::io::{self, IsTerminal, Read};

use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use serde_json::{Map, Value};

use super::api::{Api, Remote, route};
use super::failure::{Exit, Failure, Outcome};
use super::migrate::Migrate;
use super::output;
use super::table::{self, Column};
use crate::catalog::DEFAULT_VHOST;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Shows how the broker is doing. Exits with 6 while publishers are blocked
    Status(Call<status::Status>),
    /// Shows the shards and the busiest queues, live, until Ctrl-C
    Top(Call<top::Top>),
    /// Lists, declares, empties, pauses and deletes queues, and moves messages
    Queues(Call<queues::Queues>),
    /// Lists, declares and deletes exchanges
    Exchanges(Call<exchanges::Exchanges>),
    /// Lists, adds and deletes bindings
    Bindings(Call<bindings::Bindings>),
    /// Lists and closes clients' connections
    Connections(Call<connections::Connections>),
    /// Publishes a message, and waits for its confirm
    Publish(Call<publish::Publish>),
    /// Shows a queue's messages without consuming or reordering them
    Peek(Call<peek::Peek>),
    /// Lists, adds, changes and deletes users
    Users(Call<users::Users>),
    /// Lists, sets and deletes users' permissions
    Permissions(Call<permissions::Permissions>),
    /// Lists, adds, limits and deletes virtual hosts
    Vhosts(Call<vhosts::Vhosts>),
    /// Lists, sets and deletes policies
    Policies(Call<policies::Policies>),
    /// Exports and imports definitions
    Definitions(Call<definitions::Definitions>),
    /// Copies a running RabbitMQ's definitions, and moves its queued messages here
    Migrate(Call<Migrate>),
}

impl Command {
    pub fn run(self) -> Outcome {
        match self {
            Self::Status(call) => call.run(),
            Self::Top(call) => call.run(),
            Self::Queues(call) => call.run(),
            Self::Exchanges(call) => call.run(),
            Self::Bindings(call) => call.run(),
            Self::Connections(call) => call.run(),
            Self::Publish(call) => call.run(),
            Self::Peek(call) => call.run(),
            Self::Users(call) => call.run(),
            Self::Permissions(call) => call.run(),
            Self::Vhosts(call) => call.run(),
            Self::Policies(call) => call.run(),
            Self::Definitions(call) => call.run(),
            Self::Migrate(call) => call.run(),
        }
    }
}

pub(super) trait Task: Args {
    fn run(self, api: &Api, format: Format) -> Outcome;
}

#[derive(Args)]
pub(super) struct Call<T: Task> {
    #[command(flatten)]
    task: T,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: Remote,
}

impl<T: Task> Call<T> {
    fn run(self) -> Outcome {
        self.task.run(&self.remote.connect()?, self.format)
    }
}

#[derive(Clone, Copy, Args)]
pub(super) struct Format {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

impl Format {
    pub fn print(self, value: &Value, for_people: impl FnOnce() -> Vec<String>) -> Outcome {
        if self.json { output::json(value) } else { output::lines(for_people()) }
    }

    fn list(self, columns: &[Column], items: Vec<Value>) -> Outcome {
        if self.json { output::json(&items.into()) } else { output::lines(table::rows(columns, &items)) }
    }
}

#[derive(Args)]
struct Scope {
    /// The virtual host [default: /, but lists cover all]
    #[arg(short = 'p', long, value_name = "NAME", value_parser = name(), global = true)]
    vhost: Option<String>,
}

impl Scope {
    fn one(&self) -> &str {
        self.vhost.as_deref().unwrap_or(DEFAULT_VHOST)
    }

    /// The route of a list.
    fn all(&self, kind: &str) -> String {
        self.vhost.as_ref().map_or_else(|| kind.to_owned(), |vhost| kind.to_owned() + route!("/{}", vhost))
    }
}

/// With an empty name, a route would be that of something else.
fn name() -> NonEmptyStringValueParser {
    NonEmptyStringValueParser::new()
}

/// For what loses messages.
#[derive(Args)]
struct Consent {
    /// Don't ask first
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// `route` is that of the queue, the delayed exchange or the virtual host whose messages would go.
    fn obtain(&self, api: &Api, verb: &str, route: &str) -> Outcome {
        if self.yes {
            return Ok(());
        }
        let doomed: Value = api.get(route)?;
        let held = if doomed["messages"].is_null() { "/messages_delayed" } else { "/messages" };
        let [name, messages] = [("/name", table::Form::Text), (held, table::Form::Count)]
            .map(|(pointer, form)| table::cell(&doomed, pointer, form));
        let holding = format!("'{name}' holds {messages} {}", if messages == "1" { "message" } else { "messages" });
        if !io::stdin().is_terminal() {
            return Err(Failure::new(Exit::Usage, format!("{holding}. To {verb} it, give --yes")));
        }
        output::note(&format!("{holding}. Really {verb} it? [y/N]"));
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        let agrees = matches!(&*answer.trim().to_lowercase(), "y" | "yes");
        agrees.then_some(()).ok_or_else(|| Failure::new(Exit::Failed, "nothing was changed"))
    }
}

type Field = (String, Value);

/// The value is JSON if it can be, and else text. So is a number that JSON would change, such as 1.10.
fn parse_field(text: &str) -> Result<Field, &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    let parsed = serde_json::from_str::<Value>(value).ok();
    let parsed = parsed.filter(|json| json.as_number().is_none_or(|number| number.to_string() == value));
    Ok((key.to_owned(), parsed.unwrap_or_else(|| value.into())))
}

fn object(fields: Vec<Field>) -> Value {
    Map::from_iter(fields).into()
}

#[derive(Args)]
struct Arguments {
    /// An argument, whose value is JSON or else text; may be repeated
    #[arg(short, long = "arg", value_name = "KEY=VALUE", value_parser = parse_field)]
    arguments: Vec<Field>,
}

impl Arguments {
    fn json(self) -> Value {
        object(self.arguments)
    }
}

/// What queues and exchanges are both declared with.
#[derive(Args)]
struct Declaration {
    #[arg(value_parser = name())]
    name: String,
    /// It won't outlast a restart of the broker
    #[arg(long)]
    transient: bool,
    /// It is deleted when its last consumer or binding goes
    #[arg(long)]
    auto_delete: bool,
    #[command(flatten)]
    arguments: Arguments,
}

impl Declaration {
    fn json(self) -> Value {
        serde_json::json!({
            "durable": !self.transient, "auto_delete": self.auto_delete, "arguments": self.arguments.json(),
        })
    }
}

/// Refuses what the API would, before it fills the memory.
fn read_at_most(input: impl Read, limit_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if input.take(limit_bytes as u64 + 1).read_to_end(&mut bytes)? > limit_bytes {
        return Err(io::Error::other(format!("the API takes no more than {}", ByteSize(limit_bytes as u64))));
    }
    Ok(bytes)
}
