//! The command line: the broker itself, the commands for its host, and those that go through its API.

mod api;
mod check;
mod config_file;
mod failure;
mod manual;
mod migrate;
mod options;
mod output;
mod password;
mod refusal;
mod remote;
mod serve;
mod table;
mod trust;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::failure::{EXIT_CODES, Exit, Outcome};
use self::options::{LogFormat, Options, Place};
use self::password::NewPassword;
use crate::runtime::{self, StartError};

/// A thread-per-core AMQP 0-9-1 message broker. Without a command, runs the broker.
#[derive(Parser)]
#[command(name = "shardmq", version, args_conflicts_with_subcommands = true, after_long_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Remote(Box<remote::Command>),
    /// Verifies the checksums in a stopped broker's data folder. Exits with 1 if any is wrong
    Check(Place),
    /// Sets a user's password in a stopped broker's data folder
    ResetPassword {
        user: String,
        #[command(flatten)]
        password: NewPassword,
        #[command(flatten)]
        place: Place,
    },
    /// Prints the script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
    /// Prints the manual page, for `man -l -`
    Manual {
        /// Write it to this folder instead, with a page for each command
        folder: Option<PathBuf>,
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
    if let Some(path) = matches.get_one::<PathBuf>("config").filter(|_| matches.subcommand().is_none()) {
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
    match command {
        None => serve::run(&options)?.then_some(()).ok_or(Exit::Failed.into()),
        Some(Command::Remote(command)) => command.run(),
        Some(Command::Check(place)) => check::run(&data_dir(place)?),
        Some(Command::ResetPassword { user, password, place }) => {
            runtime::reset_password(&data_dir(place)?, &user, || password.obtain(&user))
        }
        Some(Command::Completions { shell }) => manual::completions(Cli::command(), shell),
        Some(Command::Manual { folder }) => manual::pages(Cli::command(), folder.as_deref()),
    }
}

/// The folder that a broker with these options would use.
fn data_dir(mut place: Place) -> Result<PathBuf, StartError> {
    if let Some(path) = &place.config {
        let mut configured = config_file::apply(path, Cli::command())?.get_matches_from(["shardmq"]);
        place.data_dir = place.data_dir.or(configured.remove_one("data_dir"));
    }
    place.data_dir()
}

fn start_logging(options: &Options) {
    // The executor warns when it can't lock its I/O buffers in memory, which shards never use.
    let levels = Targets::new().with_default(options.log_level).with_target("glommio::sys::uring", LevelFilter::OFF);
    let logs =
        tracing_subscriber::fmt().with_max_level(options.log_level).with_target(false).with_writer(std::io::stderr);
    // A line that can't be written would be reported on the same stream, with a panic.
    let logs = logs.log_internal_errors(false);
    match options.log_format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).finish().with(levels).init(),
        LogFormat::Json => logs.json().finish().with(levels).init(),
    }
}
