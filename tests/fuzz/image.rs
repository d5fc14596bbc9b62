//! A copy of a data folder, and the ways to spoil it. Checksums are made as `docs/formats.md` says.

use std::ops::Range;

use fastrand::Rng;
use shardmq::store::{AlignedBuffer, BLOCK_BYTES, Disk, FileName};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::machine::FakeDisk;
use crate::tape::Tape;

const FILE_HEADER_BYTES: usize = 16;
const ENTRY_HEADER_BYTES: usize = 29;
const MARKER: Range<usize> = 0..4;
const CHECKSUM: Range<usize> = 4..8;
const LENGTH: Range<usize> = 8..12;

#[derive(Clone)]
pub struct Image {
    files: Vec<(FileName, Vec<u8>)>,
    index: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Image {
    pub fn of(disk: &FakeDisk) -> Self {
        let mut buffer = AlignedBuffer::default();
        let read = |(file, bytes)| (file, disk.read(file, 0, bytes as usize, &mut buffer).unwrap().to_vec());
        Self { files: disk.list().unwrap().into_iter().map(read).collect(), index: disk.read_index().unwrap() }
    }

    pub fn into_disk(self) -> FakeDisk {
        let (disk, mut buffer) = (FakeDisk::new(Rng::with_seed(0), None), AlignedBuffer::default());
        for (file, bytes) in self.files {
            let blocks = buffer.get(bytes.len());
            blocks.copy_from_slice(&bytes);
            disk.create(file, true).and_then(|mut file| file.write(0, blocks).and_then(|()| file.sync())).unwrap();
        }
        disk.commit_index(&self.index.into_iter().map(|(key, value)| (key, Some(value))).collect::<Vec<_>>()).unwrap();
        disk.expect_damage();
        disk
    }

    /// What a disk may do to a log or a segment.
    pub fn damage(&mut self, tape: &mut Tape) {
        let [chosen, other] = [(); 2].map(|()| tape.below(self.files.len()));
        let Some((_, other)) = self.files.get(other).cloned() else { return };
        let bytes = &mut self.files[chosen].1;
        let block = tape.below(bytes.len() / BLOCK_BYTES) * BLOCK_BYTES;
        let stray = other.chunks(BLOCK_BYTES).nth(tape.below(other.len() / BLOCK_BYTES)).unwrap_or_default();
        match tape.below(12) {
            0..5 => entry_head(bytes, tape).into_iter().for_each(|(_, head)| tape.overwrite(&mut bytes[head])),
            5 => tape.overwrite(bytes),
            6 => bytes.iter_mut().take(FILE_HEADER_BYTES).for_each(|byte| *byte ^= u8::from(tape.one_in(8))),
            7 => bytes.iter_mut().skip(block).take(tape.pick(&[512, BLOCK_BYTES])).for_each(|byte| *byte = 0),
            8 => bytes[block..].iter_mut().zip(stray).for_each(|(byte, stray)| *byte = *stray),
            9 => bytes.truncate(block),
            10 => *bytes = other,
            _ => drop(self.files.remove(chosen)),
        }
    }

    /// Changes an entry, and gives it the right checksum.
    pub fn forge_entry(&mut self, tape: &mut Tape) {
        let chosen = tape.below(self.files.len());
        let Some((_, bytes)) = self.files.get_mut(chosen) else { return };
        let Some((start, head)) = entry_head(bytes, tape) else { return };
        tape.overwrite(&mut bytes[head]);
        seal_entry(&mut bytes[start..]);
    }

    /// Changes a record of the index, and gives it the right checksum.
    pub fn forge_record(&mut self, tape: &mut Tape) {
        let chosen = tape.below(self.index.len());
        let Some((key, value)) = self.index.get_mut(chosen) else { return };
        value.truncate(value.len() - size_of::<u32>());
        match tape.below(16) {
            0..8 => tape.mangle(value),
            8..14 => replace_varint(value, tape.below(256), tape.number()),
            14 => tape.overwrite(key),
            _ => return drop(self.index.remove(chosen)),
        }
        seal_record(key, value);
    }
}

fn seal_entry(entry: &mut [u8]) {
    let Some(payload) = entry[ENTRY_HEADER_BYTES..].get(..number(entry, LENGTH) as usize) else { return };
    let seed = xxh3_64_with_seed(&entry[LENGTH.start..ENTRY_HEADER_BYTES], number(entry, MARKER).into());
    let mut hasher = crc32fast::Hasher::new_with_initial(seed as u32);
    hasher.update(payload);
    entry[CHECKSUM].copy_from_slice(&hasher.finalize().to_le_bytes());
}

fn seal_record(key: &[u8], value: &mut Vec<u8>) {
    value.extend(crc32fast::hash(&[key, value].concat()).to_le_bytes());
}

fn number(bytes: &[u8], at: Range<usize>) -> u32 {
    u32::from_le_bytes(bytes[at].try_into().unwrap())
}

fn entry_starts(file: &[u8]) -> Option<Vec<usize>> {
    Some(memchr::memmem::find_iter(file, file.get(FILE_HEADER_BYTES..)?.get(MARKER)?).collect())
}

/// Where some entry starts, and the part of it that is parsed: from its length up to about its body.
fn entry_head(file: &[u8], tape: &mut Tape) -> Option<(usize, Range<usize>)> {
    let start = tape.pick(&entry_starts(file)?);
    let length = number(file[start..].get(..ENTRY_HEADER_BYTES)?, LENGTH) as usize;
    Some((start, start + LENGTH.start..file.len().min(start + ENTRY_HEADER_BYTES + length.min(64))))
}

fn replace_varint(bytes: &mut Vec<u8>, place: usize, number: u64) {
    let mut parts: Vec<&[u8]> = bytes.split_inclusive(|byte| byte & 0x80 == 0).collect();
    let (chosen, new) = (place % parts.len().max(1), postcard::to_stdvec(&number).unwrap());
    parts.get_mut(chosen).into_iter().for_each(|part| *part = &new);
    *bytes = parts.concat();
}

#[cfg(test)]
impl Image {
    /// Changes one byte in every entry of a kind.
    pub fn forge_entries(&mut self, kind: u8, offset: usize) {
        for (_, bytes) in &mut self.files {
            for start in entry_starts(bytes).into_iter().flatten() {
                if bytes[start + ENTRY_HEADER_BYTES - 1] == kind {
                    bytes[start + offset] ^= 0x7F;
                    seal_entry(&mut bytes[start..]);
                }
            }
        }
    }

    /// Replaces one number in every record of a kind.
    pub fn forge_records(&mut self, kind: u8, place: usize, number: u64) {
        for (key, value) in self.index.iter_mut().filter(|(key, _)| key[0] == kind) {
            value.truncate(value.len() - size_of::<u32>());
            replace_varint(value, place, number);
            seal_record(key, value);
        }
    }
}
