//! The configuration file. Its keys are the options' names, and its values become their defaults:
//! so a flag wins over the environment, and that over the file.

use std::collections::HashSet;
use std::path::Path;

use clap::builder::ValueParser;
use clap::{Arg, ArgAction, Command};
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
    let mut seen = HashSet::new();
    for (key, value) in table {
        let id = key.replace('-', "_");
        let option = command.get_arguments().find(|option| option.get_id() == &id && id != "config");
        let option = option.ok_or_else(|| invalid(format!("unknown key {key:?}")))?;
        if !seen.insert(id.clone()) {
            return Err(invalid(format!("{key:?} is given twice, with dashes and with underscores")));
        }
        let texts = texts(option, value).map_err(|complaint| invalid(format!("{key:?} {complaint}")))?;
        check(option, &key, &texts).map_err(invalid)?;
        command = command.mut_arg(id, |option| option.default_values(texts));
    }
    Ok(command)
}

/// The value as it would follow the flag.
fn texts(option: &Arg, value: Value) -> Result<Vec<String>, String> {
    let items = match value {
        Value::Array(items) if matches!(option.get_action(), ArgAction::Append) => items,
        single => vec![single],
    };
    if items.is_empty() {
        return Err("is empty; leave it out to get the default".to_owned());
    }
    // A password such as 1_000 or 0xff would not come back as it was typed.
    let is_text = option.get_value_parser().type_id() == ValueParser::string().type_id();
    let text = |item| match item {
        Value::String(text) => Ok(text),
        Value::Integer(_) | Value::Boolean(_) if !is_text => Ok(item.to_string()),
        other => Err(format!("takes no {}", other.type_str())),
    };
    items.into_iter().map(text).collect()
}

/// Parses the values on their own, because clap takes a bad default for a bug in the program.
fn check(option: &Arg, key: &str, texts: &[String]) -> Result<(), String> {
    let alone = Arg::new("value")
        .num_args(1..)
        .value_delimiter(option.get_value_delimiter())
        .value_parser(option.get_value_parser().clone());
    let parsed = Command::new("")
        .arg(alone)
        .try_get_matches_from(["", "--"].into_iter().chain(texts.iter().map(|text| &**text)));
    parsed.map(drop).map_err(|error| {
        let report = error.to_string();
        let first_paragraph: Vec<_> = report.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
        first_paragraph.join(" ").trim_start_matches("error: ").replace("'[value]...'", &format!("{key:?}"))
    })
}
