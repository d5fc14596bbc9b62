//! What a migration has done, or would do, and what it leaves behind.

use indicatif::HumanCount;
use serde_json::{Value, json};

use super::definitions::Copied;
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::table::{self, Column, Form};

/// One of the old broker's queues.
pub(super) struct Queue {
    pub vhost: String,
    pub name: String,
    pub auto_delete: bool,
    /// Of a stream: the offset from which it remains to be copied.
    pub offset: Option<u64>,
    pub moved: u64,
    /// Messages that it had when they were last counted.
    pub left: u64,
    /// Why they stay there.
    pub obstacle: Option<String>,
}

impl Queue {
    pub fn is_waiting(&self) -> bool {
        self.left > 0 && self.obstacle.is_none()
    }
}

pub(super) struct Report {
    dry_run: bool,
    pub definitions: Option<Copied>,
    pub queues: Vec<Queue>,
}

impl Report {
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, definitions: None, queues: Vec::new() }
    }

    /// Messages moved, and left. In a dry run all that wait count as moved.
    fn counts(&self, queue: &Queue) -> [u64; 2] {
        if self.dry_run && queue.is_waiting() { [queue.left, 0] } else { [queue.moved, queue.left] }
    }

    fn totals(&self) -> [u64; 2] {
        [0, 1].map(|which| self.queues.iter().map(|queue| self.counts(queue)[which]).sum())
    }

    /// The queues of which there is something to say.
    fn rows(&self) -> Vec<Value> {
        let row = |queue: &Queue| {
            let [moved, left] = self.counts(queue);
            json!({ "vhost": queue.vhost, "name": queue.name, "moved": moved, "left": left, "reason": queue.obstacle })
        };
        self.queues.iter().filter(|queue| queue.moved + queue.left > 0 || queue.obstacle.is_some()).map(row).collect()
    }

    pub fn json(&self) -> Value {
        let [moved, left] = self.totals();
        json!({ "dry_run": self.dry_run, "definitions": self.definitions, "queues": self.rows(), "moved": moved, "left": left })
    }

    pub fn lines(&self) -> Vec<String> {
        let [copied, moved_title, not_carried] = match self.dry_run {
            true => ["Would copy", "Would move", "Wouldn't carry"],
            false => ["Copied", "Moved", "Not carried"],
        };
        let mut lines = Vec::new();
        if let Some(definitions) = &self.definitions {
            let counts = definitions.counts.iter().map(|(kind, &count)| format!("{kind} {}", HumanCount(count as u64)));
            lines.push(format!("{copied} definitions: {}.", counts.collect::<Vec<_>>().join(", ")));
            lines.extend(definitions.not_carried.iter().map(|what| format!("{not_carried}: {what}")));
        }
        let columns: [Column; 5] = [
            ("Vhost", "/vhost", Form::Text),
            ("Queue", "/name", Form::Text),
            (moved_title, "/moved", Form::Count),
            ("Left", "/left", Form::Count),
            ("Why", "/reason", Form::Text),
        ];
        let rows = self.rows();
        if !rows.is_empty() {
            lines.extend([vec![String::new()], table::rows(&columns, &rows), vec![String::new()]].concat());
        }
        if !self.queues.is_empty() {
            let [moved, left] = self.totals().map(HumanCount);
            lines.push(format!("{moved_title} messages: {moved}. Left behind: {left}."));
        }
        lines
    }

    /// A queue that couldn't be emptied may hold messages that no count shows, as a consumer's unacknowledged ones.
    pub fn verdict(&self) -> Outcome {
        match self.queues.iter().filter(|queue| queue.obstacle.is_some()).count() {
            0 => Ok(()),
            count => Err(Failure::new(Exit::Failed, format!("queues that can't be emptied: {count}"))),
        }
    }
}
