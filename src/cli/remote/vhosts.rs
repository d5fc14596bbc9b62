//! `shardmq vhosts`.

use clap::{Args, Subcommand};
use serde_json::json;

use super::{Consent, Format, Task, name};
use crate::cli::api::{Api, route};
use crate::cli::failure::Outcome;
use crate::cli::table::Column;
use crate::cli::table::Form::{Count, Text};

const COLUMNS: &[Column] = &[
    ("Name", "/name", Text),
    ("Messages", "/messages", Count),
    ("Queue type", "/default_queue_type", Text),
    ("Limits", "/limits", Text),
    ("Description", "/description", Text),
];

#[derive(Args)]
pub(in crate::cli) struct Vhosts {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Lists virtual hosts. This is the default
    List,
    /// Adds a virtual host in which you may do everything, or changes one
    Add {
        #[arg(value_parser = name())]
        name: String,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// The type of queues that are declared without one
        #[arg(long, value_name = "TYPE")]
        default_queue_type: Option<String>,
    },
    /// Sets a limit, or lifts it
    Limit {
        #[arg(value_parser = name())]
        name: String,
        #[arg(value_parser = ["max-connections", "max-channels", "max-queues"])]
        limit: String,
        /// Without one, the limit is lifted
        value: Option<u32>,
    },
    /// Deletes a virtual host with all that is in it
    Delete {
        #[arg(value_parser = name())]
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Task for Vhosts {
    fn run(self, api: &Api, format: Format) -> Outcome {
        match self.action.unwrap_or(Action::List) {
            Action::List => format.list(COLUMNS, api.get("vhosts")?),
            Action::Add { name, description, default_queue_type } => api.put(
                route!("vhosts/{}", name),
                &json!({ "description": description, "default_queue_type": default_queue_type }),
            ),
            Action::Limit { name, limit, value } => {
                let route = route!("vhost-limits/{}/{}", name, limit);
                value.map_or_else(|| api.delete(route), |value| api.put(route, &json!({ "value": value })))
            }
            Action::Delete { name, consent } => {
                let route = route!("vhosts/{}", name);
                consent.obtain(api, "delete", route).and_then(|()| api.delete(route))
            }
        }
    }
}
