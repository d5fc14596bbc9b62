//! Verifies every checksum that a start or a consumer would meet, and changes nothing.

use std::collections::BTreeMap;
use std::io;

use super::entry::{Kind, Secret};
use super::header::{self, Header};
use super::recovery::live_extents;
use super::replay::{QueueReplay, read_log};
use super::segment::ExtentReader;
use super::{AlignedBuffer, Damage, Disk, FileName, Index};
use crate::model::StoreId;

#[derive(Debug, Default)]
pub struct CheckReport {
    /// Intact messages, some of which may have been acknowledged.
    pub records: u64,
    pub damage: Vec<Damage>,
    /// Files whose header is damaged, which costs no message.
    pub damaged_headers: Vec<FileName>,
}

/// `progress` is told the bytes of segments that are done, and how many there are in all.
pub fn check(
    disk: &dyn Disk,
    mut index: Index,
    is_known: impl Fn(StoreId) -> bool,
    mut progress: impl FnMut(u64, u64),
) -> io::Result<CheckReport> {
    let mut report = CheckReport::default();
    let Some(folder) = index.folder else { return Ok(report) };
    let reader = ExtentReader { secret: Secret(folder.secret), run: folder.run + 1 };
    let files: BTreeMap<FileName, u64> = disk.list()?.into_iter().collect();
    let mut buffer = AlignedBuffer::default();
    for &file in files.keys() {
        let is_damaged = match (header::read(disk, file, &mut buffer)?, file) {
            (Header::Version(_), _) | (Header::Unwritten, FileName::Log { .. }) => false,
            // The next start removes a segment that the index doesn't know.
            (_, FileName::Segment(id)) => index.segments.contains_key(&id),
            (Header::Damaged, _) => true,
        };
        report.damaged_headers.extend(is_damaged.then_some(file));
    }
    let mut replays = BTreeMap::new();
    let mut extents = live_extents(&mut index, &files, &is_known);
    for log in index.logs.values() {
        let damage = read_log(disk, reader.secret, *log, &files, |entry| {
            report.records += u64::from(entry.kind == Kind::Message);
            // Damage to messages that the log has settled is no loss, so the marks matter.
            if entry.kind == Kind::Mark {
                let start = || QueueReplay::new(index.queues.remove(&entry.queue).unwrap_or_default());
                replays.entry(entry.queue).or_insert_with(start).apply(entry);
            }
        })?;
        report.damage.extend(damage.into_iter().map(|(damage, _)| damage));
    }
    for (queue, replay) in replays {
        replay.finish(extents.entry(queue).or_default());
    }

    let mut extents: Vec<_> =
        extents.iter().flat_map(|(queue, extents)| extents.iter().map(|extent| (*queue, extent))).collect();
    extents.sort_unstable_by_key(|(_, extent)| (extent.segment, extent.offset));
    let total = extents.iter().map(|(_, extent)| u64::from(extent.bytes)).sum();
    let mut done = 0;
    for (queue, extent) in extents {
        let damage = reader.visit(disk, (queue, extent), &mut buffer, |_| {
            report.records += 1;
            Ok(())
        })?;
        report.damage.extend(damage.map(|(damage, _)| damage));
        done += u64::from(extent.bytes);
        progress(done, total);
    }
    Ok(report)
}
