//! Passwords come from a file, the environment or a prompt: every user of a machine can read a command line.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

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

#[derive(clap::Args)]
pub(super) struct NewPassword {
    /// A file that holds the new password, such as /dev/stdin [default: it is asked for]
    #[arg(long, value_name = "FILE")]
    new_password_file: Option<PathBuf>,
}

impl NewPassword {
    pub fn obtain(&self, user: &str) -> Outcome<String> {
        let password = match &self.new_password_file {
            Some(path) => read(path)?,
            None => {
                let ask = |prompt: &str| ask(prompt, "--new-password-file");
                let (first, second) = (ask(&format!("New password of {user}"))?, ask("Again")?);
                (first == second).then_some(first).ok_or_else(|| Failure::new(Exit::Failed, "the passwords differ"))?
            }
        };
        if password.is_empty() { Err(Failure::new(Exit::Failed, "the new password is empty")) } else { Ok(password) }
    }
}
