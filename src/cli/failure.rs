//! Why a command has failed, as a sentence for people and an exit code for scripts.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitCode;

use super::output;
use crate::runtime::StartError;

pub(super) type Outcome<T = ()> = Result<T, Failure>;

pub(super) const EXIT_CODES: &str = "\
Exit codes: 0 done; 1 failed, or refused by the broker; 2 wrong usage; 3 no answer from the broker; 4 wrong login, or \
no right; 5 no such thing; 6 publishers are blocked; 141 the output was closed.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Failed = 1,
    /// As clap has it.
    Usage = 2,
    Unreachable = 3,
    Denied = 4,
    NotFound = 5,
    Alarm = 6,
    /// Whoever read the output has seen enough. A shell gives the same for SIGPIPE.
    OutputClosed = 141,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct Failure {
    pub exit: Exit,
    /// May hold anyone's text. It is empty if the command has said all there is to say.
    cause: String,
}

impl Failure {
    pub fn new(exit: Exit, cause: impl ToString) -> Self {
        Self { exit, cause: cause.to_string() }
    }

    pub fn of_file(path: &Path, error: impl ToString) -> Self {
        Self::new(Exit::Failed, format!("{}: {}", path.display(), error.to_string()))
    }

    pub fn report(&self) -> ExitCode {
        if !self.cause.is_empty() {
            output::note(&format!("shardmq: {}.", self.cause.trim_end_matches(['.', '\n'])));
        }
        ExitCode::from(self.exit as u8)
    }
}

impl From<Exit> for Failure {
    fn from(exit: Exit) -> Self {
        Self::new(exit, "")
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        Self::new(Exit::Failed, error)
    }
}

/// For the standard streams.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::BrokenPipe { Exit::OutputClosed.into() } else { Self::new(Exit::Failed, error) }
    }
}
