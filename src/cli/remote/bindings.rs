//! `shardmq bindings`.

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::{Arguments, Format, Scope, Task, name};
use crate::cli::api::{Api, route};
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::table::Column;
use crate::cli::table::Form::Text;

const COLUMNS: &[Column] = &[
    ("Vhost", "/vhost", Text),
    ("Exchange", "/source", Text),
    ("Key", "/routing_key", Text),
    ("To", "/destination_type", Text),
    ("Name", "/destination", Text),
    ("Arguments", "/arguments", Text),
];

#[derive(Args)]
pub(in crate::cli) struct Bindings {
    #[command(subcommand)]
    action: Option<BindingAction>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum BindingAction {
    /// Lists bindings but for the default exchange's. This is the default
    List,
    /// Binds a queue to an exchange
    Add(Binding),
    /// Deletes the binding with just this key and these arguments
    Delete(Binding),
}

#[derive(Args)]
struct Binding {
    #[arg(value_parser = name())]
    exchange: String,
    #[arg(value_parser = name())]
    queue: String,
    #[arg(default_value = "", hide_default_value = true)]
    key: String,
    /// QUEUE names another exchange
    #[arg(long)]
    to_exchange: bool,
    #[command(flatten)]
    arguments: Arguments,
}

impl Binding {
    /// The route of all bindings between its ends, and what tells it from those.
    fn locate(self, vhost: &str) -> (String, Value) {
        let kind = if self.to_exchange { "e" } else { "q" };
        let route = route!("bindings/{}/e/{}/{}/{}", vhost, self.exchange, kind, self.queue);
        (route.clone(), json!({ "routing_key": self.key, "arguments": self.arguments.json() }))
    }
}

impl Task for Bindings {
    fn run(self, api: &Api, format: Format) -> Outcome {
        match self.action.unwrap_or(BindingAction::List) {
            BindingAction::List => {
                let mut bindings: Vec<Value> = api.get(&self.scope.all("bindings"))?;
                bindings.retain(|binding| binding["source"] != "");
                format.list(COLUMNS, bindings)
            }
            BindingAction::Add(binding) => {
                let (route, body) = binding.locate(self.scope.one());
                api.post::<Value>(&route, &body).map(drop)
            }
            BindingAction::Delete(binding) => {
                let (between, wanted) = binding.locate(self.scope.one());
                let all: Vec<Value> = api.get(&between)?;
                let found =
                    all.iter().find(|one| ["routing_key", "arguments"].iter().all(|key| one[key] == wanted[key]));
                let missing = || Failure::new(Exit::NotFound, "there is no binding with that key and those arguments");
                let key = found.and_then(|binding| binding["properties_key"].as_str()).ok_or_else(missing)?;
                api.delete(&(between + route!("/{}", key)))
            }
        }
    }
}
