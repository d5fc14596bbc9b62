//! The command line.

mod api;
mod check;
mod config_file;
mod definitions;
mod failure;
mod options;
mod output;
mod password;
mod serve;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::api::Remote;
use self::failure::{Exit, Outcome};
use self::options::{LogFormat, Options};
use crate::runtime::StartError;

/// A thread-per-core AMQP 0-9-1 message broker. Without a command, runs the broker.
#[derive(Parser)]
#[command(name = "shardmq", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Verifies the checksums in a stopped broker's data folder. Exits with 1 if any is wrong
    Check,
    /// Exports definitions
    Definitions {
        #[command(subcommand)]
        action: definitions::Action,
        #[command(flatten)]
        remote: Remote,
    },
}

pub fn main() -> ExitCode {
    parse().map_err(Into::into).and_then(run).map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

fn parse() -> Result<Cli, StartError> {
    let mut matches = Cli::command().get_matches();
    if matches.value_source("admin_password") == Some(ValueSource::CommandLine) {
        let remedy = "Use SHARDMQ_ADMIN_PASSWORD, --admin-password-file or the configuration file";
        return Err(StartError::new("every user of this machine can see a password on the command line", remedy));
    }
    if let Some(path) = matches.get_one::<std::path::PathBuf>("config") {
        matches = config_file::apply(path, Cli::command())?.get_matches();
    }
    Ok(Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()))
}

fn run(Cli { command, options }: Cli) -> Outcome {
    start_logging(&options);
    // One shard that is gone would leave its queues and connections hanging.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::abort();
    }));
    let verdict = |is_good: bool| if is_good { Ok(()) } else { Err(Exit::Failed.into()) };
    match command {
        None => verdict(serve::run(&options)?),
        Some(Command::Check) => verdict(check::run(&options.data_dir()?)?),
        Some(Command::Definitions { action, remote }) => definitions::run(&remote.connect()?, action),
    }
}

fn start_logging(options: &Options) {
    // The executor warns when it can't lock its I/O buffers in memory, which shards never use.
    let levels = Targets::new().with_default(options.log_level).with_target("glommio::sys::uring", LevelFilter::OFF);
    let logs =
        tracing_subscriber::fmt().with_max_level(options.log_level).with_target(false).with_writer(std::io::stderr);
    match options.log_format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).finish().with(levels).init(),
        LogFormat::Json => logs.json().finish().with(levels).init(),
    }
}
