//! Shell completions and manual pages, made from the same declarations as `--help`.

use std::io::{self, Write};
use std::path::Path;

use clap::Command;
use clap_complete::Shell;

use super::failure::{Failure, Outcome};

pub(super) fn completions(mut command: Command, shell: Shell) -> Outcome {
    // The generator panics if it can't write.
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub(super) fn pages(command: Command, folder: Option<&Path>) -> Outcome {
    let Some(folder) = folder else { return Ok(clap_mangen::Man::new(command).render(&mut io::stdout())?) };
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(command, folder))
        .map_err(|error| Failure::of_file(folder, error))
}
