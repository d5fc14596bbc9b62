//! `shardmq policies`.

use clap::{Args, Subcommand};
use serde_json::json;

use super::{Field, Format, Scope, Task, name, object, parse_field};
use crate::cli::api::{Api, route};
use crate::cli::failure::Outcome;
use crate::cli::table::Column;
use crate::cli::table::Form::Text;

const COLUMNS: &[Column] = &[
    ("Vhost", "/vhost", Text),
    ("Name", "/name", Text),
    ("Pattern", "/pattern", Text),
    ("Applies to", "/apply-to", Text),
    ("Priority", "/priority", Text),
    ("Definition", "/definition", Text),
];

#[derive(Args)]
pub(in crate::cli) struct Policies {
    #[command(subcommand)]
    action: Option<Action>,
    /// Operator policies, which cap what users' policies and arguments ask for
    #[arg(long, global = true)]
    operator: bool,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum Action {
    /// Lists policies. This is the default
    List,
    /// Adds a policy, or replaces it
    Set {
        #[arg(value_parser = name())]
        name: String,
        /// A regular expression for the names that it applies to
        pattern: String,
        /// Such as max-length=1000. A value is JSON, or else text
        #[arg(value_name = "KEY=VALUE", value_parser = parse_field, required = true)]
        definition: Vec<Field>,
        /// all, exchanges, queues, classic_queues, quorum_queues or streams
        #[arg(long, value_name = "KIND", default_value = "all")]
        apply_to: String,
        /// Of the policies that match, the one with the highest applies
        #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
        priority: i64,
    },
    /// Deletes a policy
    Delete {
        #[arg(value_parser = name())]
        name: String,
    },
}

impl Task for Policies {
    fn run(self, api: &Api, format: Format) -> Outcome {
        let kind = if self.operator { "operator-policies" } else { "policies" };
        let at = |name: &str| kind.to_owned() + route!("/{}/{}", self.scope.one(), name);
        match self.action.unwrap_or(Action::List) {
            Action::List => format.list(COLUMNS, api.get(&self.scope.all(kind))?),
            Action::Set { name, pattern, definition, apply_to, priority } => api.put(
                &at(&name),
                &json!({ "pattern": pattern, "definition": object(definition), "apply-to": apply_to, "priority": priority }),
            ),
            Action::Delete { name } => api.delete(&at(&name)),
        }
    }
}
