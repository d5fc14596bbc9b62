//! `shardmq definitions`.

use super::api::{Api, route};
use super::failure::Outcome;
use super::output;

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Prints the definitions as JSON. They hold password hashes
    Export {
        /// Only those of this virtual host
        #[arg(long)]
        vhost: Option<String>,
    },
}

pub(super) fn run(api: &Api, Action::Export { vhost }: Action) -> Outcome {
    output::json(&api.get(route!("definitions/{}", vhost.unwrap_or_default()))?)
}
