//! Long runs against the real binary, on loopback: overload and soak. See `docs/testing.md`.

#[path = "../broker/support/mod.rs"]
#[allow(unused, reason = "these runs need only a part of it")]
mod support;

#[path = "../api/http.rs"]
#[allow(unused, reason = "these runs need only a part of it")]
mod http;

mod client;
mod overload;
mod probe;
mod soak;
mod subject;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Overloads a broker, or soaks it
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    setup: Setup,
    #[command(subcommand)]
    run: Run,
}

#[derive(clap::Args)]
struct Setup {
    /// The broker to start
    #[arg(long, global = true, default_value = support::process::BINARY)]
    binary: PathBuf,
    #[arg(long, global = true, default_value_t = 2)]
    shards: usize,
}

#[derive(Subcommand)]
enum Run {
    /// Clients that ask too much, each beside one that doesn't
    Overload(overload::Options),
    /// Mixed traffic, churn and idle gaps
    Soak(soak::Options),
}

fn main() -> ExitCode {
    let Cli { setup, run } = Cli::parse();
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).expect("a soft limit may reach the hard one");
    let breaches = match run {
        Run::Overload(options) => overload::run(&setup, &options),
        Run::Soak(options) => soak::run(&setup, &options),
    };
    breaches.iter().for_each(|breach| println!("FAILED: {breach}"));
    if breaches.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
