//! `shardmq connections`.

use clap::{Args, Subcommand};

use super::{Format, Task, name};
use crate::cli::api::{Api, route};
use crate::cli::failure::Outcome;
use crate::cli::table::Column;
use crate::cli::table::Form::{Count, Text};

const COLUMNS: &[Column] = &[
    ("Name", "/name", Text),
    ("User", "/user", Text),
    ("Vhost", "/vhost", Text),
    ("State", "/state", Text),
    ("Channels", "/channels", Count),
    ("Client", "/client_properties/connection_name", Text),
];

#[derive(Args)]
pub(in crate::cli) struct Connections {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Lists connections. This is the default
    List,
    /// Closes a connection; its unacknowledged messages are requeued
    Close {
        /// As listed
        #[arg(value_parser = name())]
        name: String,
    },
}

impl Task for Connections {
    fn run(self, api: &Api, format: Format) -> Outcome {
        match self.action.unwrap_or(Action::List) {
            Action::List => format.list(COLUMNS, api.get("connections")?),
            Action::Close { name } => api.delete(route!("connections/{}", name)),
        }
    }
}
