//! The command line.

mod check;
mod options;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::options::{LogFormat, Options};
use crate::runtime;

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
}

pub fn main() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    start_logging(&options);
    // One shard that is gone would leave its queues and connections hanging.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::abort();
    }));
    let succeeded = match command {
        Some(Command::Check) => options.data_dir().and_then(|folder| check::run(&folder)),
        None => options.config().and_then(|config| runtime::run(&config)).inspect(|&cleanly| {
            if cleanly {
                tracing::info!("stopped")
            } else {
                tracing::error!("stopped without a last checkpoint; the next start will read the logs")
            }
        }),
    };
    match succeeded {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("shardmq: {error}.");
            ExitCode::FAILURE
        }
    }
}

fn start_logging(options: &Options) {
    let logs =
        tracing_subscriber::fmt().with_max_level(options.log_level).with_target(false).with_writer(std::io::stderr);
    match options.log_format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().init(),
    }
}
