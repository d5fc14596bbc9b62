//! The configuration file. Its keys are the options' names, and its values become their defaults:
//! so a flag wins over the environment, and that over the file.

use std::path::Path;

use clap::{ArgAction, Command};
use toml::{Table, Value};

use crate::runtime::StartError;

pub(super) fn apply(path: &Path, mut command: Command) -> Result<Command, StartError> {
    let invalid = |cause: String| {
        StartError::new(format!("{}: {}", path.display(), cause.trim_end()), "`shardmq --help` lists the options")
    };
    let text = std::fs::read_to_string(path).map_err(|error| {
        StartError::new(format!("cannot read {}: {error}", path.display()), "It must be a TOML file in UTF-8")
    })?;
    // The parser's own report quotes the line, which may hold a password.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let line = error.span().map_or(0, |span| text[..span.start].matches('\n').count()) + 1;
        invalid(format!("line {line}: {}", error.message()))
    })?;
    for (key, value) in table {
        let id = key.replace('-', "_");
        let option = command.get_arguments().find(|option| option.get_id() == &id && id != "config");
        let is_list =
            matches!(option.ok_or_else(|| invalid(format!("unknown key {key:?}")))?.get_action(), ArgAction::Append);
        let items = match value {
            Value::Array(items) if is_list => items,
            single => vec![single],
        };
        let texts = items.into_iter().map(|item| match item {
            Value::String(text) => Ok(text),
            Value::Integer(_) | Value::Boolean(_) => Ok(item.to_string()),
            other => Err(invalid(format!("{key:?} takes no {}", other.type_str()))),
        });
        let texts = texts.collect::<Result<Vec<_>, _>>()?;
        // On its own first: clap takes a bad default for a bug in the program.
        let alone = option.into_iter().map(|option| {
            clap::Arg::new("value")
                .long(id.replace('_', "-"))
                .action(ArgAction::Append)
                .value_parser(option.get_value_parser().clone())
        });
        let words = texts.iter().map(|text| format!("--{}={text}", id.replace('_', "-")));
        Command::new("").no_binary_name(true).args(alone).try_get_matches_from(words).map_err(|error| {
            invalid(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned())
        })?;
        command = command.mut_arg(id, |option| option.default_values(texts));
    }
    Ok(command)
}
