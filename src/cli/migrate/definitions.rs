//! The old broker's export becomes an import here, which is all or nothing.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use serde_json::Value;

use crate::cli::api::Api;
use crate::cli::failure::{Failure, Outcome};

const COUNTED: [&str; 7] = ["vhosts", "users", "permissions", "policies", "exchanges", "queues", "bindings"];
/// Its messages wait in the exchange, where no client can read them.
const DELAYED_EXCHANGE: &str = "x-delayed-message";

#[derive(Serialize)]
pub(super) struct Copied {
    pub counts: BTreeMap<&'static str, usize>,
    pub not_carried: Vec<String>,
}

/// Of all virtual hosts, or of the `chosen` ones and their users.
pub(super) fn copy(there: &Api, here: &Api, chosen: Option<&[String]>, dry_run: bool) -> Outcome<Copied> {
    let mut all: Value = there.get("definitions")?;
    if let Some(chosen) = chosen {
        confine(&mut all, chosen);
    }
    let mut not_carried = Vec::new();
    // Another password, or other tags, would lock this very command out.
    let (user, users) = (&here.login.user, section(&all, "users").len());
    retain(&mut all, "users", |other| other["name"] != **user);
    if section(&all, "users").len() < users {
        not_carried.push(format!("password and tags of user '{user}', who runs this migration here"));
    }
    for exchange in section(&all, "exchanges").iter().filter(|exchange| exchange["type"] == DELAYED_EXCHANGE) {
        let [name, vhost] = ["name", "vhost"].map(|key| text(exchange, key));
        not_carried.push(format!("any messages that still wait in the delayed exchange '{name}' in vhost '{vhost}'"));
    }

    let answer: Value = here.post(&format!("definitions?dry-run={dry_run}"), &all).map_err(|failure| {
        Failure::new(failure.exit, format!("cannot import the definitions, so nothing was changed: {failure}"))
    })?;
    not_carried.extend(section(&answer, "without_effect").iter().filter_map(Value::as_str).map(String::from));
    Ok(Copied { counts: COUNTED.map(|name| (name, section(&all, name).len())).into(), not_carried })
}

fn confine(all: &mut Value, vhosts: &[String]) {
    let is_chosen = |entry: &Value, key: &str| vhosts.iter().any(|vhost| entry[key] == **vhost);
    retain(all, "vhosts", |vhost| is_chosen(vhost, "name"));
    let owned = ["permissions", "topic_permissions", "parameters", "policies", "exchanges", "queues", "bindings"];
    for name in owned.into_iter().chain(["global_parameters"]) {
        retain(all, name, |entry| is_chosen(entry, "vhost"));
    }
    let users: HashSet<_> = section(all, "permissions").iter().map(|entry| text(entry, "user").to_owned()).collect();
    retain(all, "users", |user| users.contains(text(user, "name")));
}

fn section<'v>(all: &'v Value, name: &str) -> &'v [Value] {
    all[name].as_array().map_or(&[], Vec::as_slice)
}

fn retain(all: &mut Value, name: &str, keep: impl Fn(&Value) -> bool) {
    if let Some(Value::Array(entries)) = all.get_mut(name) {
        entries.retain(keep);
    }
}

fn text<'v>(entry: &'v Value, key: &str) -> &'v str {
    entry[key].as_str().unwrap_or_default()
}
