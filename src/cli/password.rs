//! Passwords come from a file, the environment or a prompt: every user of a machine can read a command line.

use std::io::{self, IsTerminal};
use std::path::Path;

use super::failure::{Exit, Failure, Outcome};
use super::output::printable;

/// Without what editors add around it.
pub(super) fn read(path: &Path) -> Outcome<String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Failure::new(Exit::Failed, format!("cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

/// `otherwise` names the ways that a script has.
pub(super) fn ask(prompt: &str, otherwise: &str) -> Outcome<String> {
    if !io::stderr().is_terminal() {
        return Err(Failure::new(Exit::Usage, format!("there is no terminal to ask for a password. Give {otherwise}")));
    }
    Ok(rpassword::prompt_password(format!("{}: ", printable(prompt)))?)
}
