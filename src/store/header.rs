//! The first bytes of every log and segment, which give its format's version.
//!
//! They have a checksum, so that a flipped bit isn't taken for a newer format.

use std::io;

use super::{AlignedBuffer, Disk, FileName};

/// The version of all files in a data folder.
pub const FORMAT_VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"shardmq\0";
pub(super) const FILE_HEADER_BYTES: usize = MAGIC.len() + 8;

pub(super) enum Header {
    Version(u32),
    /// As a crash leaves a file before its first sync.
    Unwritten,
    Damaged,
}

pub(super) fn file_header(version: u32) -> Vec<u8> {
    let start = [&MAGIC[..], &version.to_le_bytes()].concat();
    [&start[..], &crc32fast::hash(&start).to_le_bytes()].concat()
}

pub(super) fn read(disk: &dyn Disk, file: FileName, buffer: &mut AlignedBuffer) -> io::Result<Header> {
    let bytes = disk.read(file, 0, FILE_HEADER_BYTES, buffer)?;
    let version = bytes.get(MAGIC.len()..).and_then(<[u8]>::first_chunk).map(|bytes| u32::from_le_bytes(*bytes));
    Ok(match version {
        Some(version) if bytes == file_header(version) => Header::Version(version),
        _ if bytes.iter().all(|&byte| byte == 0) => Header::Unwritten,
        _ => Header::Damaged,
    })
}

pub(super) fn refuse_newer_files(disk: &dyn Disk) -> io::Result<()> {
    let mut buffer = AlignedBuffer::default();
    for (file, _) in disk.list()? {
        // A file that can't be read is no reason to keep all other queues from starting.
        if let Ok(Header::Version(version)) = read(disk, file, &mut buffer)
            && version > FORMAT_VERSION
        {
            let cause =
                format!("{file} has the newer format {version}, and this shardmq reads format {FORMAT_VERSION}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
    }
    Ok(())
}
