//! `shardmq permissions`.

use clap::{Args, Subcommand};
use serde_json::json;

use super::{Format, Scope, Task, name};
use crate::cli::api::{Api, route};
use crate::cli::failure::Outcome;
use crate::cli::table::Column;
use crate::cli::table::Form::Text;

const COLUMNS: &[Column] = &[
    ("Vhost", "/vhost", Text),
    ("User", "/user", Text),
    ("Configure", "/configure", Text),
    ("Write", "/write", Text),
    ("Read", "/read", Text),
];

#[derive(Args)]
pub(in crate::cli) struct Permissions {
    #[command(subcommand)]
    action: Option<PermissionAction>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum PermissionAction {
    /// Lists permissions. This is the default
    List,
    /// Lets a user into a virtual host. Each right is a pattern of names: '.*' for all, '' for none
    Set {
        #[arg(value_name = "USER", value_parser = name())]
        name: String,
        /// What they may declare and delete
        configure: String,
        /// What they may publish to
        write: String,
        /// What they may consume from
        read: String,
    },
    /// Shuts a user out of a virtual host
    Delete {
        #[arg(value_name = "USER", value_parser = name())]
        name: String,
    },
}

impl Task for Permissions {
    fn run(self, api: &Api, format: Format) -> Outcome {
        match self.action.unwrap_or(PermissionAction::List) {
            PermissionAction::List => {
                let permissions = match &self.scope.vhost {
                    Some(vhost) => api.get(route!("vhosts/{}/permissions", vhost)),
                    None => api.get("permissions"),
                };
                format.list(COLUMNS, permissions?)
            }
            PermissionAction::Set { name, configure, write, read } => api.put(
                route!("permissions/{}/{}", self.scope.one(), name),
                &json!({ "configure": configure, "write": write, "read": read }),
            ),
            PermissionAction::Delete { name } => api.delete(route!("permissions/{}/{}", self.scope.one(), name)),
        }
    }
}
