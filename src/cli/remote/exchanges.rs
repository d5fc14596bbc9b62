//! `shardmq exchanges`.

use clap::{Args, Subcommand};
use serde_json::Value;

use super::{Consent, Declaration, Format, Scope, Task, name};
use crate::cli::api::{Api, route};
use crate::cli::failure::Outcome;
use crate::cli::table::Column;
use crate::cli::table::Form::Text;

const COLUMNS: &[Column] = &[
    ("Vhost", "/vhost", Text),
    ("Name", "/name", Text),
    ("Type", "/type", Text),
    ("Durable", "/durable", Text),
    ("Delayed", "/messages_delayed", Text),
    ("Arguments", "/arguments", Text),
];

#[derive(Args)]
pub(in crate::cli) struct Exchanges {
    #[command(subcommand)]
    action: Option<ExchangeAction>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum ExchangeAction {
    /// Lists exchanges. This is the default
    List,
    /// Declares an exchange, durable unless you say otherwise
    Declare {
        #[command(flatten)]
        exchange: Declaration,
        /// direct, fanout, topic, headers, x-consistent-hash, or x-delayed-message with --arg x-delayed-type=TYPE
        #[arg(short = 't', long = "type", value_name = "TYPE", default_value = "direct")]
        kind: String,
    },
    /// Deletes an exchange with its bindings. Asks first if messages wait in it
    Delete {
        #[arg(value_parser = name())]
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Task for Exchanges {
    fn run(self, api: &Api, format: Format) -> Outcome {
        match self.action.unwrap_or(ExchangeAction::List) {
            ExchangeAction::List => format.list(COLUMNS, api.get(&self.scope.all("exchanges"))?),
            ExchangeAction::Declare { exchange, kind } => {
                let route = route!("exchanges/{}/{}", self.scope.one(), exchange.name);
                let mut body = exchange.json();
                body["type"] = kind.into();
                api.put(route, &body)
            }
            ExchangeAction::Delete { name, consent } => {
                let route = route!("exchanges/{}/{}", self.scope.one(), name);
                if api.get::<Value>(route)?["messages_delayed"].as_u64() > Some(0) {
                    consent.obtain(api, "delete", route)?;
                }
                api.delete(route)
            }
        }
    }
}
