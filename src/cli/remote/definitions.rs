//! `shardmq definitions`.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Format, Scope, Task, name, read_at_most};
use crate::cli::api::Api;
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::output;
use crate::limits::HTTP_IMPORT_BYTES;

const PRIVATE: u32 = 0o600;

#[derive(Args)]
pub(in crate::cli) struct Definitions {
    #[command(subcommand)]
    action: Action,
    /// Only the queues, exchanges, bindings and policies of this virtual host
    #[arg(short = 'p', long, value_name = "NAME", value_parser = name(), global = true)]
    vhost: Option<String>,
}

#[derive(Subcommand)]
enum Action {
    /// Writes the definitions as JSON, with password hashes
    Export {
        /// It is made private [default: standard output]
        file: Option<PathBuf>,
    },
    /// Imports a file that shardmq or RabbitMQ has exported: all of it, or nothing
    Import {
        /// Or - for standard input
        file: PathBuf,
    },
}

impl Task for Definitions {
    fn run(self, api: &Api, format: Format) -> Outcome {
        let route = Scope { vhost: self.vhost }.all("definitions");
        match self.action {
            Action::Export { file: Some(path) } if path != Path::new("-") => {
                let text = format!("{:#}\n", api.get::<Value>(&route)?);
                write_privately(&path, &text).map_err(|error| Failure::of_file(&path, error))
            }
            Action::Export { .. } => output::json(&api.get(&route)?),
            Action::Import { file } => {
                let text = match file.to_str() {
                    Some("-") => read_at_most(io::stdin(), HTTP_IMPORT_BYTES),
                    _ => File::open(&file).and_then(|file| read_at_most(file, HTTP_IMPORT_BYTES)),
                };
                let text = text.map_err(|error| Failure::of_file(&file, error))?;
                if text.is_empty() {
                    return Err(Failure::of_file(&file, "it is empty"));
                }
                let answer: Value = api.call(Method::POST, &route, &text).map_err(|failure| match failure.exit {
                    Exit::Failed => Failure::of_file(&file, format!("{failure}. Nothing was imported")),
                    _ => failure,
                })?;
                let notes = answer["without_effect"].as_array().cloned().unwrap_or_default();
                let line = |note: &Value| format!("Without effect: {}", note.as_str().unwrap_or_default());
                format.print(&json!({ "without_effect": notes }), || notes.iter().map(line).collect())
            }
        }
    }
}

fn write_privately(path: &Path, text: &str) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(PRIVATE).open(path)?;
    // It may have existed, or be a device.
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(PRIVATE))?;
    }
    file.write_all(text.as_bytes())
}
