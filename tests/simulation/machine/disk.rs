//! A disk that promises no more than POSIX does.
//!
//! When the power goes, each sector that was written and not synced may or may not have landed,
//! and so may each change to the folder. Any call can fail, a failed sync drops its data, and
//! room can run out.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::sync::{Mutex, MutexGuard};

use fastrand::Rng;
use shardmq::limits::KIB;
use shardmq::store::{AlignedBuffer, BLOCK_BYTES, Disk, FileName, IndexChange, WriteFile};

const SECTOR_BYTES: usize = 512;
/// With less room than this the broker is told that the disk is low.
const LOW_BYTES: usize = 32 * KIB;

/// A kind of sync that the disk only pretends to make, as if the broker had left it out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ignored {
    FileSync,
    FolderSync,
}

enum Change {
    Truncate,
    Write(usize, Vec<u8>),
}

#[derive(Default)]
struct Inode {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

impl Inode {
    /// Makes those pieces of the unsynced changes durable that `lands` picks, and forgets the others.
    fn settle(&mut self, piece_bytes: usize, mut lands: impl FnMut() -> bool) {
        for change in self.unsynced.drain(..) {
            match change {
                Change::Truncate if lands() => self.durable.clear(),
                Change::Truncate => {}
                Change::Write(offset, bytes) => {
                    for (number, piece) in bytes.chunks(piece_bytes).enumerate() {
                        if lands() {
                            write_at(&mut self.durable, offset + number * piece_bytes, piece);
                        }
                    }
                }
            }
        }
    }

    fn tear(&mut self, random: &mut Rng) {
        let percent = random.choice([0, 50, 95, 100]).unwrap();
        self.settle(SECTOR_BYTES, || random.u8(..100) < percent);
        self.visible.clone_from(&self.durable);
    }
}

fn write_at(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset), 0);
    let (over, beyond) = bytes.split_at(bytes.len().min(file.len() - offset));
    file[offset..][..over.len()].copy_from_slice(over);
    file.extend_from_slice(beyond);
}

#[derive(Default)]
struct State {
    random: Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<FileName, usize>,
    durable_names: BTreeMap<FileName, usize>,
    index: BTreeMap<Vec<u8>, Vec<u8>>,
    ignored: Option<Ignored>,
    /// At 0 the disk has halted.
    calls_left: Option<u32>,
    failure_percent: u8,
    index_fails: bool,
    failures: u32,
    is_damaged: bool,
    /// What all files together may take.
    capacity_bytes: Option<usize>,
    trace: DefaultHasher,
}

impl State {
    fn used_bytes(&self) -> usize {
        self.names.values().map(|&inode| self.inodes[inode].visible.len()).sum()
    }

    fn free_bytes(&self) -> usize {
        self.capacity_bytes.map_or(usize::MAX, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    /// Counts a call, and decides whether it fails.
    fn call(&mut self, subject: impl Hash) -> io::Result<()> {
        subject.hash(&mut self.trace);
        self.calls_left = self.calls_left.map(|calls| calls.saturating_sub(1));
        if self.calls_left == Some(0) {
            return Err(io::Error::other("the machine has halted"));
        }
        if self.random.u8(..100) < self.failure_percent {
            self.failures += 1;
            return Err(if self.random.bool() { ErrorKind::StorageFull } else { ErrorKind::Other }.into());
        }
        Ok(())
    }
}

pub struct FakeDisk(Mutex<State>);

impl FakeDisk {
    pub fn new(random: Rng, ignored: Option<Ignored>) -> Self {
        Self(Mutex::new(State { random, ignored, ..State::default() }))
    }

    /// The machine halts in the middle of the last of these calls. With `None` it runs again.
    pub fn halt_after(&self, calls: Option<u32>) {
        self.state().calls_left = calls;
    }

    pub fn has_halted(&self) -> bool {
        self.state().calls_left == Some(0)
    }

    /// From now on this share of all calls fails, and there is room without end.
    pub fn fail(&self, percent: u8) {
        let mut state = self.state();
        (state.failure_percent, state.index_fails, state.capacity_bytes) = (percent, false, None);
    }

    /// Another program takes all room but this, until the next call of `fail`.
    pub fn fill(&self, free_bytes: usize) {
        let mut state = self.state();
        state.capacity_bytes = Some(state.used_bytes() + free_bytes);
    }

    pub fn is_low(&self) -> bool {
        self.state().free_bytes() < LOW_BYTES
    }

    /// A digest of all calls so far.
    pub fn trace(&self) -> u64 {
        self.state().trace.finish()
    }

    /// Commits of the index fail, and don't land, until the next call of `fail`.
    pub fn fail_index(&self) {
        self.state().index_fails = true;
    }

    pub fn is_failing(&self) -> bool {
        let state = self.state();
        state.failure_percent > 0 || state.index_fails || state.capacity_bytes.is_some()
    }

    /// How many calls have failed, other than by a halt.
    pub fn failures(&self) -> u32 {
        self.state().failures
    }

    pub fn lose_power(&self) {
        let State { random, inodes, names, durable_names, .. } = &mut *self.state();
        for name in names.keys().chain(durable_names.keys()).copied().collect::<BTreeSet<_>>() {
            if random.bool() {
                match names.get(&name) {
                    Some(&inode) => durable_names.insert(name, inode),
                    None => durable_names.remove(&name),
                };
            }
        }
        names.clone_from(durable_names);
        names.values().for_each(|&inode| inodes[inode].tear(random));
    }

    /// Someone has tampered with the files, so the broker may set bytes aside.
    #[allow(dead_code, reason = "only the fuzzer does")]
    pub fn expect_damage(&self) {
        self.state().is_damaged = true;
    }

    pub fn segments(&self) -> Vec<FileName> {
        self.state().names.keys().copied().filter(|file| matches!(file, FileName::Segment(_))).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl Disk for FakeDisk {
    fn create(&self, file: FileName, truncate: bool) -> io::Result<Box<dyn WriteFile + '_>> {
        let state = &mut *self.state();
        state.call(file)?;
        let inode = *state.names.entry(file).or_insert_with(|| {
            state.inodes.push(Inode::default());
            state.inodes.len() - 1
        });
        if truncate {
            state.inodes[inode].visible.clear();
            state.inodes[inode].unsynced.push(Change::Truncate);
        }
        Ok(Box::new(OpenFile { disk: self, inode }))
    }

    fn read<'b>(
        &self,
        file: FileName,
        offset: u64,
        length: usize,
        buffer: &'b mut AlignedBuffer,
    ) -> io::Result<&'b [u8]> {
        let mut state = self.state();
        state.call((file, offset, length))?;
        let bytes = &state.inodes[*state.names.get(&file).ok_or(ErrorKind::NotFound)?].visible;
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        let buffer = buffer.get(length.min(rest.len()));
        buffer.copy_from_slice(&rest[..buffer.len()]);
        Ok(buffer)
    }

    fn list(&self) -> io::Result<Vec<(FileName, u64)>> {
        let mut state = self.state();
        state.call("list")?;
        Ok(state.names.iter().map(|(&file, &inode)| (file, state.inodes[inode].visible.len() as u64)).collect())
    }

    fn remove(&self, file: FileName) -> io::Result<()> {
        let mut state = self.state();
        state.call(file)?;
        state.names.remove(&file);
        Ok(())
    }

    fn sync_folder(&self) -> io::Result<()> {
        let mut state = self.state();
        state.call("sync folder")?;
        if state.ignored != Some(Ignored::FolderSync) {
            state.durable_names = state.names.clone();
        }
        Ok(())
    }

    fn set_aside(&self, name: &str, _: &[u8]) -> io::Result<()> {
        assert!(self.state().is_damaged, "damage is reported: {name} is set aside");
        Ok(())
    }

    fn read_index(&self) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let mut state = self.state();
        state.call("read index")?;
        Ok(state.index.clone().into_iter().collect())
    }

    fn commit_index(&self, changes: &[IndexChange]) -> io::Result<()> {
        let could_land = !self.has_halted();
        let mut state = self.state();
        if state.index_fails {
            state.failures += 1;
            return Err(ErrorKind::StorageFull.into());
        }
        let result = state.call(changes);
        if result.is_ok() || (could_land && state.random.bool()) {
            for (key, value) in changes {
                match value {
                    Some(value) => state.index.insert(key.clone(), value.clone()),
                    None => state.index.remove(key),
                };
            }
        }
        result
    }
}

struct OpenFile<'a> {
    disk: &'a FakeDisk,
    inode: usize,
}

impl WriteFile for OpenFile<'_> {
    fn write(&mut self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        let offset = offset as usize;
        let aligned = [offset, blocks.len(), blocks.as_ptr().addr()].iter().all(|number| number % BLOCK_BYTES == 0);
        assert!(aligned, "direct I/O would refuse this write");
        let mut state = self.disk.state();
        let mut result = state.call((self.inode, offset, crc32fast::hash(blocks)));
        let mut count = blocks.len() / BLOCK_BYTES;
        let end = state.inodes[self.inode].visible.len().saturating_add(state.free_bytes());
        let fitting = end.saturating_sub(offset) / BLOCK_BYTES;
        if result.is_err() {
            count = state.random.usize(..=count);
        } else if fitting < count {
            state.failures += 1;
            result = Err(ErrorKind::StorageFull.into());
        }
        let written = &blocks[..count.min(fitting) * BLOCK_BYTES];
        let inode = &mut state.inodes[self.inode];
        write_at(&mut inode.visible, offset, written);
        inode.unsynced.push(Change::Write(offset, written.to_vec()));
        result
    }

    fn sync(&mut self) -> io::Result<()> {
        let state = &mut *self.disk.state();
        let result = state.call(self.inode);
        let inode = &mut state.inodes[self.inode];
        match result {
            Ok(()) if state.ignored != Some(Ignored::FileSync) => inode.settle(usize::MAX, || true),
            Err(_) if state.calls_left != Some(0) => inode.tear(&mut state.random),
            _ => {}
        }
        result
    }
}
