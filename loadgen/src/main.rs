//! shardmq-loadgen: puts a load on any AMQP 0-9-1 broker, measures it, and checks every message.

mod disk;
mod endpoint;
mod flow;
mod link;
mod meter;
mod placement;
mod relay;
mod report;
mod requests;
mod scenario;
mod settings;
mod suite;
mod tls;
mod topology;
mod wire;

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A load generator for any AMQP 0-9-1 broker
#[derive(Parser)]
#[command(version, after_help = "Exits with 1 if a message failed a check, and with 2 on an error.")]
enum Command {
    /// Run scenarios on one broker, or compare several
    Run(Box<suite::Suite>),
    /// Show the scenarios
    List,
    /// Stand in for a broker that only rewrites publishes as deliveries: the limit that TCP sets
    Relay {
        /// Where to listen. The URL is printed
        #[arg(long, default_value = "127.0.0.1:0")]
        listen: SocketAddr,
    },
    /// Time plain writes, each followed by fdatasync: the limit that the disk sets
    Disk(disk::Disk),
}

fn main() -> ExitCode {
    execute(Command::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn execute(command: Command) -> Result<ExitCode> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    match command {
        Command::Run(suite) => return Ok(if suite.run()? { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        Command::List => {
            for scenario::Scenario { name, about, .. } in scenario::all() {
                println!("{name:21} {about}");
                if let Some(both) = name.strip_suffix("-drain") {
                    println!("{both:21} {both}-fill, then {name}");
                }
            }
        }
        Command::Relay { listen } => relay::serve(listen)?,
        Command::Disk(disk) => disk.run()?,
    }
    Ok(ExitCode::SUCCESS)
}
