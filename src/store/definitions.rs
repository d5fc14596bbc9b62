//! The catalog's records on their way to the index. What comes during one commit is the next, and
//! a commit that fails is made afresh, ahead of all that came after it.

use std::{io, mem};

use super::IndexChange;
use super::index::Key;
use crate::limits::RECLAIM_MS;
use crate::model::{Millis, NEVER};

#[derive(Default)]
pub struct DefinitionWriter {
    unwritten: Vec<IndexChange>,
    is_writing: bool,
    /// Set while the last commit has failed.
    retry_at: Option<Millis>,
}

impl DefinitionWriter {
    /// Adds a record to the next commit, or with `None` removes it.
    pub fn define(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        let key = Key::Definition(key);
        self.unwritten.push(match value {
            Some(value) => key.put(&value),
            None => key.remove(),
        });
    }

    /// Returns whether the definitions are on disk.
    pub fn handle_written(&mut self, result: Result<(), (io::Error, Vec<IndexChange>)>, now: Millis) -> bool {
        self.is_writing = false;
        let Err((error, changes)) = result else {
            self.retry_at = None;
            return true;
        };
        if self.retry_at.replace(now + RECLAIM_MS).is_none() {
            tracing::error!(%error, "cannot write the index; durable declarations wait until it works");
        }
        self.unwritten.splice(..0, changes);
        false
    }

    pub fn is_done(&self) -> bool {
        !self.is_writing && self.unwritten.is_empty()
    }

    pub(super) fn is_failing(&self) -> bool {
        self.retry_at.is_some()
    }

    /// The next commit, if it is due.
    pub(super) fn poll(&mut self, now: Millis) -> Option<Vec<IndexChange>> {
        (now >= self.deadline()).then(|| {
            self.is_writing = true;
            mem::take(&mut self.unwritten)
        })
    }

    pub(super) fn deadline(&self) -> Millis {
        if self.is_writing || self.unwritten.is_empty() { NEVER } else { self.retry_at.unwrap_or(0) }
    }
}
