//! A disk that promises no more than POSIX does.
//!
//! When the power goes, each sector that was written and not synced may or may not have landed,
//! and so may each change to the folder. Any call can fail, and a failed sync drops its data.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::{Mutex, MutexGuard};

use fastrand::Rng;
use shardmq::store::{AlignedBuffer, BLOCK_BYTES, Disk, FileName, IndexChange, WriteFile};

const SECTOR_BYTES: usize = 512;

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
    /// Makes those parts of the unsynced changes durable that `lands` picks, and forgets the others.
    fn settle(&mut self, mut lands: impl FnMut() -> bool) {
        for change in self.unsynced.drain(..) {
            match change {
                Change::Truncate if lands() => self.durable.clear(),
                Change::Truncate => {}
                Change::Write(offset, bytes) => {
                    for (at, sector) in (offset..).step_by(SECTOR_BYTES).zip(bytes.chunks(SECTOR_BYTES)) {
                        if lands() {
                            write_at(&mut self.durable, at, sector);
                        }
                    }
                }
            }
        }
    }

    fn tear(&mut self, random: &mut Rng) {
        let percent = random.choice([0, 50, 95, 100]).unwrap();
        self.settle(|| random.u8(..100) < percent);
        self.visible.clone_from(&self.durable);
    }
}

fn write_at(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    file.extend_from_slice(&vec![0; end.saturating_sub(file.len())]);
    file[offset..end].copy_from_slice(bytes);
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
}

impl State {
    /// Counts a call, and decides whether it fails.
    fn call(&mut self) -> io::Result<()> {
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

    /// From now on this share of all calls fails.
    pub fn fail(&self, percent: u8) {
        let mut state = self.state();
        (state.failure_percent, state.index_fails) = (percent, false);
    }

    /// Commits of the index fail, and don't land, until the next call of `fail`.
    pub fn fail_index(&self) {
        self.state().index_fails = true;
    }

    pub fn is_failing(&self) -> bool {
        let state = self.state();
        state.failure_percent > 0 || state.index_fails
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
        state.call()?;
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
        state.call()?;
        let bytes = &state.inodes[*state.names.get(&file).ok_or(ErrorKind::NotFound)?].visible;
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        let buffer = buffer.get(length.min(rest.len()));
        buffer.copy_from_slice(&rest[..buffer.len()]);
        Ok(buffer)
    }

    fn list(&self) -> io::Result<Vec<(FileName, u64)>> {
        let mut state = self.state();
        state.call()?;
        Ok(state.names.iter().map(|(&file, &inode)| (file, state.inodes[inode].visible.len() as u64)).collect())
    }

    fn remove(&self, file: FileName) -> io::Result<()> {
        let mut state = self.state();
        state.call()?;
        state.names.remove(&file);
        Ok(())
    }

    fn sync_folder(&self) -> io::Result<()> {
        let mut state = self.state();
        state.call()?;
        if state.ignored != Some(Ignored::FolderSync) {
            state.durable_names = state.names.clone();
        }
        Ok(())
    }

    fn set_aside(&self, name: &str, _: &[u8]) -> io::Result<()> {
        panic!("damage is reported: {name} is set aside")
    }

    fn read_index(&self) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let mut state = self.state();
        state.call()?;
        Ok(state.index.clone().into_iter().collect())
    }

    fn commit_index(&self, changes: &[IndexChange]) -> io::Result<()> {
        let could_land = !self.has_halted();
        let mut state = self.state();
        if state.index_fails {
            state.failures += 1;
            return Err(ErrorKind::StorageFull.into());
        }
        let result = state.call();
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
        let result = state.call();
        let count = blocks.len() / BLOCK_BYTES;
        let written = &blocks[..if result.is_ok() { count } else { state.random.usize(..=count) } * BLOCK_BYTES];
        let inode = &mut state.inodes[self.inode];
        write_at(&mut inode.visible, offset, written);
        inode.unsynced.push(Change::Write(offset, written.to_vec()));
        result
    }

    fn sync(&mut self) -> io::Result<()> {
        let state = &mut *self.disk.state();
        let result = state.call();
        let inode = &mut state.inodes[self.inode];
        match result {
            Ok(()) if state.ignored != Some(Ignored::FileSync) => inode.settle(|| true),
            Err(_) if state.calls_left != Some(0) => inode.tear(&mut state.random),
            _ => {}
        }
        result
    }
}
