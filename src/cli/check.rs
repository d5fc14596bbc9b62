//! `shardmq check`.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};

use super::failure::{Exit, Outcome};
use super::output;
use crate::catalog::Change;
use crate::runtime::{Folder, StartError};
use crate::shard::restore_definitions;
use crate::store::{self, Index};

pub(super) fn run(path: &Path) -> Outcome {
    let folder = Folder::open(path, false)?;
    let (lines, intact) = verify(&folder)
        .map_err(|error| StartError::new(format!("cannot check {}: {error}", path.display()), "Check the disk"))?;
    output::lines(lines)?;
    if intact { Ok(()) } else { Err(Exit::Failed.into()) }
}

/// The report, and whether all is intact.
fn verify(folder: &Folder) -> io::Result<(Vec<String>, bool)> {
    let index = Index::read(folder)?;
    let definitions = restore_definitions(&index)?;
    let queues: HashMap<_, _> =
        definitions.iter().filter_map(Change::stored_queue).map(|(id, vhost, name)| (id, (vhost, name))).collect();

    let style =
        ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left").expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style);
    let report = store::check(
        folder,
        index,
        |queue| queues.contains_key(&queue),
        |done, total| {
            bar.set_length(total);
            bar.set_position(done);
        },
    )?;
    bar.finish_and_clear();

    let mut lines = Vec::new();
    for damage in &report.damage {
        let queue = damage.queue.and_then(|queue| queues.get(&queue));
        let whose = queue
            .map_or_else(|| "no known queue".to_owned(), |(vhost, name)| format!("queue {name:?} in vhost {vhost:?}"));
        lines.push(format!(
            "damaged: {} messages of {whose}, in {} from offset {}",
            damage.lost.messages, damage.file, damage.offset
        ));
    }
    lines.extend(
        report.damaged_headers.iter().map(|file| format!("damaged: the header of {file}, which costs no message")),
    );
    let copies = folder.damaged_index_copies();
    lines.extend(
        copies.iter().map(|(file, cause)| format!("damaged: {file}, which the other copy makes up for ({cause})")),
    );
    let intact = report.damage.is_empty() && report.damaged_headers.is_empty() && copies.is_empty();
    let verdict = if intact { "no damage" } else { "the broker will start, and set damaged records aside" };
    lines.push(format!("{} definitions and {} messages are intact; {verdict}", definitions.len(), report.records));
    Ok((lines, intact))
}
