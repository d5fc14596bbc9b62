//! `shardmq users`.

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::{Format, Task, name};
use crate::catalog::ADMINISTRATOR;
use crate::cli::api::{Api, route};
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::password::NewPassword;
use crate::cli::table::Column;
use crate::cli::table::Form::Text;

const COLUMNS: &[Column] = &[("Name", "/name", Text), ("Tags", "/tags", Text)];

#[derive(Args)]
pub(in crate::cli) struct Users {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Lists users. This is the default
    List,
    /// Adds a user, who needs a permission too
    Add {
        #[command(flatten)]
        user: TaggedUser,
        #[command(flatten)]
        password: NewPassword,
        /// The user logs in by certificate only
        #[arg(long, conflicts_with = "new_password_file")]
        no_password: bool,
    },
    /// Changes a user's password
    SetPassword {
        #[arg(value_parser = name())]
        name: String,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Replaces a user's tags
    SetTags(TaggedUser),
    /// Deletes a user, and closes their connections
    Delete {
        #[arg(value_parser = name())]
        name: String,
    },
}

#[derive(Args)]
struct TaggedUser {
    #[arg(value_parser = name())]
    name: String,
    /// administrator, monitoring, policymaker, management or impersonator; applications need none
    #[arg(value_delimiter = ',')]
    tags: Vec<String>,
}

impl Task for Users {
    fn run(self, api: &Api, format: Format) -> Outcome {
        let find = |name: &str| api.get::<Value>(route!("users/{}", name));
        let put = |name: &str, user: Value| api.put(route!("users/{}", name), &user);
        match self.action.unwrap_or(Action::List) {
            // Without the hashes.
            Action::List => format.list(COLUMNS, api.get("users?columns=name,tags")?),
            Action::Add { user: TaggedUser { name, tags }, password, no_password } => match find(&name) {
                Ok(_) => Err(Failure::new(Exit::Failed, format!("'{name}' exists. Use set-password or set-tags"))),
                Err(failure) if failure.exit == Exit::NotFound => {
                    let password = if no_password { String::new() } else { password.obtain(&name)? };
                    put(&name, json!({ "password": password, "tags": tags }))
                }
                Err(failure) => Err(failure),
            },
            Action::SetPassword { name, password } => {
                let user = find(&name)?;
                put(&name, json!({ "password": password.obtain(&name)?, "tags": user["tags"] }))
            }
            Action::SetTags(TaggedUser { name, tags }) => {
                if !tags.iter().any(|tag| tag == ADMINISTRATOR) {
                    require_administrator_besides(api, &name)?;
                }
                find(&name).and_then(|_| put(&name, json!({ "tags": tags })))
            }
            Action::Delete { name } => {
                require_administrator_besides(api, &name)?;
                api.delete(route!("users/{}", name))
            }
        }
    }
}

/// Without one, it would take a restart to manage the broker again.
fn require_administrator_besides(api: &Api, name: &str) -> Outcome {
    let users: Vec<Value> = api.get("users?columns=name,tags")?;
    let mut tags =
        users.iter().filter(|user| user["name"] != name).filter_map(|user| user["tags"].as_array()).flatten();
    let refusal = || Failure::new(Exit::Failed, format!("'{name}' is the last administrator. Add another first"));
    tags.any(|tag| tag == ADMINISTRATOR).then_some(()).ok_or_else(refusal)
}
