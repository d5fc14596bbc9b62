//! The data folder: the store's [`Disk`] on a real file system.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::OFlags;
use signal_hook::consts::SIGXFSZ;

use super::StartError;
use super::index_file::IndexFile;
use crate::limits::KIB;
use crate::store::{AlignedBuffer, BLOCK_BYTES, Disk, FORMAT_VERSION, FileName, IndexChange, WriteFile};

const FORMAT_FILE: &str = "FORMAT";
const FORMAT_PREFIX: &str = "shardmq data format ";
const DAMAGED_FOLDER: &str = "damaged";
/// Smaller reads go through the page cache, whose read-ahead serves their neighbours too.
const DIRECT_READ_BYTES: usize = 32 * KIB;
/// A file system that has no size, or doesn't know it, reports zeros. It counts as this large and empty.
const UNKNOWN_SIZE_BYTES: u64 = 1 << 50;

pub struct Folder {
    path: PathBuf,
    /// Locked for as long as it is open.
    directory: File,
    index: IndexFile,
}

pub struct Space {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl Folder {
    /// Opens and locks a data folder, and with `create` makes it if there is none. Without, it is only read.
    pub fn open(path: &Path, create: bool) -> Result<Self, StartError> {
        let unusable = |error: io::Error| {
            StartError::new(
                format!("cannot use the data folder {}: {error}", path.display()),
                "Check its permissions and its disk, or choose another with --data-dir",
            )
        };
        if create {
            // A write past RLIMIT_FSIZE ends the process, unless its signal is caught. Then it only fails.
            signal_hook::flag::register(SIGXFSZ, Arc::default()).map_err(unusable)?;
            create_folder(path).map_err(unusable)?;
        }
        let directory = File::open(path).map_err(unusable)?;
        directory.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StartError::new(
                format!("the data folder {} is in use by another shardmq", path.display()),
                "Stop that one, or choose another folder with --data-dir",
            ),
            TryLockError::Error(error) => unusable(error),
        })?;
        match fs::read(path.join(FORMAT_FILE)) {
            Ok(text) => check_format(path, &String::from_utf8_lossy(&text))?,
            Err(error) if error.kind() == ErrorKind::NotFound && create => {
                write_durably(path, FORMAT_FILE, format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n").as_bytes())
                    .map_err(unusable)?;
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(StartError::new(
                    format!("{} is not a data folder", path.display()),
                    "Name the right one with --data-dir",
                ));
            }
            Err(error) => return Err(unusable(error)),
        }
        Ok(Self { path: path.to_owned(), directory, index: IndexFile::new(path, create) })
    }

    pub fn space(&self) -> io::Result<Space> {
        let statistics = rustix::fs::fstatvfs(&self.directory)?;
        if statistics.f_blocks == 0 {
            return Ok(Space { total_bytes: UNKNOWN_SIZE_BYTES, free_bytes: UNKNOWN_SIZE_BYTES });
        }
        Ok(Space {
            total_bytes: statistics.f_blocks * statistics.f_frsize,
            free_bytes: statistics.f_bavail * statistics.f_frsize,
        })
    }

    /// The copies of the index that can't be used, each with the reason.
    pub fn damaged_index_copies(&self) -> Vec<(&'static str, String)> {
        self.index.damaged_copies()
    }

    /// Lets the index give back the room that it doesn't need.
    pub fn close(&self) {
        self.index.close();
    }

    /// Bypasses the page cache, on file systems that have a way to.
    fn open_direct(&self, file: FileName, options: &OpenOptions) -> io::Result<File> {
        let path = self.path.join(file.to_string());
        match options.clone().custom_flags(OFlags::DIRECT.bits() as i32).open(&path) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => options.open(&path),
            other => other,
        }
    }
}

fn check_format(folder: &Path, text: &str) -> Result<(), StartError> {
    let file = folder.join(FORMAT_FILE);
    match text.trim().strip_prefix(FORMAT_PREFIX).and_then(|version| version.parse::<u32>().ok()) {
        Some(FORMAT_VERSION) => Ok(()),
        Some(version) if version > FORMAT_VERSION => Err(StartError::new(
            format!(
                "the data folder {} has the newer format {version}, and this shardmq reads format {FORMAT_VERSION}",
                folder.display()
            ),
            "Nothing was changed. Use the version of shardmq that wrote it, or a later one",
        )),
        _ => Err(StartError::new(
            format!("{} is damaged, or not shardmq's", file.display()),
            format!("If this version wrote the folder, the file should read \"{FORMAT_PREFIX}{FORMAT_VERSION}\""),
        )),
    }
}

/// Creates a private folder and its parents, so that they survive a loss of power.
fn create_folder(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

/// Each thread has to hear of an error, so none shares a descriptor for this.
pub(super) fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Where damaged bytes are set aside. It is made when first needed.
pub(super) fn damaged_folder(data_folder: &Path) -> io::Result<PathBuf> {
    let folder = data_folder.join(DAMAGED_FOLDER);
    create_folder(&folder).map(|()| folder)
}

fn write_durably(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let draft = folder.join(format!("{name}.new"));
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, folder.join(name))?;
    sync_folder(folder)
}

impl Disk for Folder {
    fn create(&self, file: FileName, truncate: bool) -> io::Result<Box<dyn WriteFile + '_>> {
        Ok(Box::new(
            self.open_direct(file, OpenOptions::new().write(true).create(true).truncate(truncate).mode(0o600))?,
        ))
    }

    fn read<'b>(
        &self,
        file: FileName,
        offset: u64,
        length: usize,
        buffer: &'b mut AlignedBuffer,
    ) -> io::Result<&'b [u8]> {
        let direct = length >= DIRECT_READ_BYTES;
        let file = if direct {
            self.open_direct(file, OpenOptions::new().read(true))?
        } else {
            File::open(self.path.join(file.to_string()))?
        };
        let alignment = if direct { BLOCK_BYTES } else { 1 };
        let lead = offset as usize % alignment;
        let buffer = buffer.get((lead + length).next_multiple_of(alignment));
        let mut filled = 0;
        // A direct read stops off a block boundary only at the end of the file.
        while filled < buffer.len() && filled % alignment == 0 {
            match file.read_at(&mut buffer[filled..], offset - lead as u64 + filled as u64) {
                Ok(0) => break,
                Ok(bytes) => filled += bytes,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(&buffer[lead.min(filled)..filled.min(lead + length)])
    }

    fn list(&self) -> io::Result<Vec<(FileName, u64)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if let Some(file) = entry.file_name().to_str().and_then(FileName::parse) {
                // The entry's own metadata would give the length of a link.
                files.push((file, fs::metadata(entry.path())?.len()));
            }
        }
        Ok(files)
    }

    fn remove(&self, file: FileName) -> io::Result<()> {
        match fs::remove_file(self.path.join(file.to_string())) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    fn sync_folder(&self) -> io::Result<()> {
        sync_folder(&self.path)
    }

    fn set_aside(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        write_durably(&damaged_folder(&self.path)?, name, bytes)
    }

    fn read_index(&self) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        self.index.read()
    }

    fn commit_index(&self, changes: &[IndexChange]) -> io::Result<()> {
        self.index.commit(changes)
    }
}

impl WriteFile for File {
    fn write(&mut self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        self.write_all_at(blocks, offset)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}
