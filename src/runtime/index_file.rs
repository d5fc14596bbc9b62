//! The index, in two redb databases with the same content, so that damage to one costs nothing.
//!
//! A commit goes to one copy and then to the other, and each counts its commits. So the intact copy
//! with the higher count has every commit that has succeeded, and the other is mended from it.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use redb::backends::InMemoryBackend;
use redb::{Builder, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition, TableError};
use rustix::fs::{Advice, fadvise};
use rustix::io::Errno;

use super::folder::{damaged_folder, sync_folder};
use crate::limits::MIB;
use crate::store::{Index, IndexChange};

const FILES: [&str; 2] = ["index-0.redb", "index-1.redb"];
const RECORDS: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("shardmq-1");
const COMMITS: TableDefinition<'_, (), u64> = TableDefinition::new("commits");
/// The index is read once and then only written, so a cache needs to hold little.
const CACHE_BYTES: usize = MIB;

#[derive(Clone, Default)]
struct Content {
    commits: u64,
    records: BTreeMap<Vec<u8>, Vec<u8>>,
}

struct Copies {
    databases: Vec<Database>,
    commits: u64,
}

pub(super) struct IndexFile {
    folder: PathBuf,
    /// If not, the files are only read, and what redb would repair in them it repairs in memory.
    writable: bool,
    /// redb takes one writer at a time in any case. Closed after an error, from which only
    /// opening them again recovers.
    copies: Mutex<Option<Copies>>,
}

impl IndexFile {
    pub fn new(folder: &Path, writable: bool) -> Self {
        Self { folder: folder.to_owned(), writable, copies: Mutex::new(None) }
    }

    pub fn read(&self) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let mut slot = self.copies.lock().expect("a panic aborts");
        *slot = None;
        let (copies, content) = self.open()?;
        *slot = Some(copies);
        Ok(content.records.into_iter().collect())
    }

    pub fn commit(&self, changes: &[IndexChange]) -> io::Result<()> {
        let mut slot = self.copies.lock().expect("a panic aborts");
        let mut copies = match slot.take() {
            Some(copies) => copies,
            None => self.open()?.0,
        };
        copies.commits += 1;
        for (database, file) in copies.databases.iter().zip(FILES) {
            write(database, changes, copies.commits).map_err(|error| explain(file, &error))?;
        }
        *slot = Some(copies);
        Ok(())
    }

    pub fn close(&self) {
        *self.copies.lock().expect("a panic aborts") = None;
    }

    /// The files that the next start will replace, each with what is wrong with it.
    pub fn damaged_copies(&self) -> Vec<(&'static str, String)> {
        FILES.into_iter().filter_map(|file| Some((file, self.load(file).err()?.to_string()))).collect()
    }

    fn open(&self) -> io::Result<(Copies, Content)> {
        let loaded = FILES.map(|file| (file, self.load(file)));
        let errors = || loaded.iter().filter_map(|(file, result)| Some((*file, result.as_ref().err()?)));
        if let Some((file, error)) = errors().find(|(_, error)| !is_damage(error)) {
            return Err(explain(file, error));
        }
        let intact = loaded.iter().filter_map(|(_, result)| Some(&result.as_ref().ok()?.1));
        let best = intact.max_by_key(|content| content.commits).cloned().unwrap_or_default();
        // A copy without commits may be a replacement that was never filled.
        if best.commits == 0 && errors().any(|(_, error)| !is_missing(error)) {
            let causes = errors().map(|(file, error)| explain(file, error).to_string()).collect::<Vec<_>>().join("; ");
            return Err(io::Error::other(format!("no copy of the index is intact ({causes}); restore a backup")));
        }
        let mut copies = Copies { databases: Vec::new(), commits: best.commits };
        for (file, result) in loaded.into_iter().filter(|_| self.writable) {
            copies.databases.push(self.mend(file, result, &best).map_err(|error| explain(file, &error))?);
        }
        Ok((copies, best))
    }

    /// Opens a copy, and verifies all of it.
    fn load(&self, file: &str) -> Result<(Database, Content), redb::Error> {
        let (path, mut builder) = (self.folder.join(file), Builder::new());
        // Without the check, redb trusts a damaged page and may panic.
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
        let database = if self.writable {
            // After a failed sync the page cache passes off as clean what the disk doesn't have.
            fadvise(File::open(&path)?, 0, None, Advice::DontNeed).map_err(io::Error::from)?;
            builder.open(path)?
        } else {
            let (bytes, memory) = (fs::read(path)?, InMemoryBackend::new());
            if bytes.is_empty() {
                return Err(redb::Error::Corrupted("the file is empty".to_owned()));
            }
            memory.set_len(bytes.len() as u64)?;
            memory.write(0, &bytes)?;
            builder.create_with_backend(memory)?
        };
        let content = read(&database)?;
        Ok((database, content))
    }

    /// Brings a copy level with the `best`.
    fn mend(
        &self,
        file: &str,
        loaded: Result<(Database, Content), redb::Error>,
        best: &Content,
    ) -> Result<Database, redb::Error> {
        let (database, content) = match loaded {
            Ok(copy) => copy,
            Err(error) => {
                if !is_missing(&error) {
                    let aside = damaged_folder(&self.folder)?;
                    fs::rename(self.folder.join(file), aside.join(format!("{file}-{}", best.commits)))?;
                    sync_folder(&aside)?;
                }
                if best.commits > 0 {
                    tracing::error!(file, %error, "a copy of the index is damaged, and is made anew from the other");
                }
                self.create(file)?;
                self.load(file)?
            }
        };
        if content.commits < best.commits {
            let stale = content.records.keys().filter(|key| !best.records.contains_key(*key));
            let missing = best.records.iter().filter(|(key, value)| content.records.get(*key) != Some(value));
            let removals = stale.map(|key| (key.clone(), None));
            let changes: Vec<_> =
                removals.chain(missing.map(|(key, value)| (key.clone(), Some(value.clone())))).collect();
            write(&database, &changes, best.commits)?;
        }
        Ok(database)
    }

    /// By way of a draft, because a half-made file would pass for a damaged one.
    fn create(&self, file: &str) -> Result<(), redb::Error> {
        let draft = self.folder.join(format!("{file}.new"));
        // redb would create it readable by all.
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        drop(Database::create(&draft)?);
        fs::rename(draft, self.folder.join(file))?;
        Ok(sync_folder(&self.folder)?)
    }
}

fn read(database: &Database) -> Result<Content, redb::Error> {
    let transaction = database.begin_read()?;
    let commits = match transaction.open_table(COMMITS) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(Content::default()),
        table => table?.get(())?.map_or(0, |count| count.value()),
    };
    let mut records = BTreeMap::new();
    for entry in transaction.open_table(RECORDS)?.iter()? {
        let (key, value) = entry?;
        // A commit that rewrites a page which has gone bad gives it a good checksum of redb's.
        if Index::verified(key.value(), value.value()).is_none() {
            return Err(redb::Error::Corrupted("a record has a wrong checksum".to_owned()));
        }
        records.insert(key.value().to_vec(), value.value().to_vec());
    }
    Ok(Content { commits, records })
}

/// One sync. redb may take damage to such a commit for a torn write and undo it, which the count shows.
fn write(database: &Database, changes: &[IndexChange], commits: u64) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    transaction.open_table(COMMITS)?.insert((), commits)?;
    let mut records = transaction.open_table(RECORDS)?;
    for (key, value) in changes {
        match value {
            Some(value) => records.insert(key.as_slice(), value.as_slice())?,
            None => records.remove(key.as_slice())?,
        };
    }
    drop(records);
    Ok(transaction.commit()?)
}

fn is_missing(error: &redb::Error) -> bool {
    matches!(error, redb::Error::Io(error) if error.kind() == ErrorKind::NotFound)
}

/// Whether the file is at fault, rather than a full disk, say, or a lack of permission.
fn is_damage(error: &redb::Error) -> bool {
    let redb::Error::Io(error) = error else { return true };
    matches!(Errno::from_io_error(error), None | Some(Errno::IO | Errno::NOENT))
}

fn explain(file: &str, error: &redb::Error) -> io::Error {
    io::Error::other(format!("{file}: {error}"))
}
