//! The index, in a redb database.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, TableError};

use crate::limits::MIB;
use crate::store::IndexChange;

const TABLE: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("shardmq-1");
/// The index is read once and then only written, so a cache needs to hold little.
const CACHE_BYTES: usize = MIB;

pub(super) struct IndexFile {
    path: PathBuf,
    /// redb takes one writer at a time in any case. Closed after an error, from which only
    /// opening it again recovers.
    database: Mutex<Option<Database>>,
}

impl IndexFile {
    pub fn new(folder: &Path) -> Self {
        Self { path: folder.join("index.redb"), database: Mutex::new(None) }
    }

    pub fn read(&self) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        self.with_database(|database| {
            let table = match database.begin_read()?.open_table(TABLE) {
                Err(TableError::TableDoesNotExist(_)) => return Ok(Vec::new()),
                table => table?,
            };
            table
                .iter()?
                .map(|entry| Ok(entry.map(|(key, value)| (key.value().to_vec(), value.value().to_vec()))?))
                .collect()
        })
    }

    pub fn commit(&self, changes: &[IndexChange]) -> io::Result<()> {
        self.with_database(|database| {
            let mut transaction = database.begin_write()?;
            // Otherwise redb would take damage to the last commit for a torn write, and quietly undo it.
            transaction.set_two_phase_commit(true);
            let mut table = transaction.open_table(TABLE)?;
            for (key, value) in changes {
                match value {
                    Some(value) => table.insert(key.as_slice(), value.as_slice())?,
                    None => table.remove(key.as_slice())?,
                };
            }
            drop(table);
            Ok(transaction.commit()?)
        })
    }

    pub fn close(&self) {
        *self.database.lock().expect("a panic aborts") = None;
    }

    fn with_database<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> io::Result<T> {
        let mut slot = self.database.lock().expect("a panic aborts");
        let attempt = || {
            let database = slot.take().map_or_else(|| self.open(), Ok)?;
            let result = work(&database)?;
            *slot = Some(database);
            Ok(result)
        };
        attempt().map_err(|error: redb::Error| io::Error::other(format!("{}: {error}", self.path.display())))
    }

    fn open(&self) -> Result<Database, redb::Error> {
        // redb would create it readable by all.
        OpenOptions::new().append(true).create(true).mode(0o600).open(&self.path)?;
        Ok(Database::builder().set_cache_size(CACHE_BYTES).create(&self.path)?)
    }
}
