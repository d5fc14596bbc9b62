//! Looking at a data folder from outside, and tampering with it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use crate::support::process::{self, BINARY, Process};
use crate::support::*;

/// Every file directly in the folder, with its content.
pub fn snapshot(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

pub fn with_extension(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

pub fn segment_bytes(folder: &Path) -> usize {
    // A running broker may remove one at any moment.
    with_extension(folder, "segment").iter().map(|path| fs::metadata(path).map_or(0, |it| it.len() as usize)).sum()
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// The first file of this kind that has the text, and where.
#[track_caller]
pub fn find(folder: &Path, extension: &str, text: &str) -> (PathBuf, usize) {
    let search = |path: PathBuf| Some((path.clone(), memchr::memmem::find(&fs::read(path).unwrap(), text.as_bytes())?));
    with_extension(folder, extension).into_iter().find_map(search).expect("the text is on disk")
}

/// Runs `shardmq check`, which must change nothing. Returns its verdict and all that it printed.
#[track_caller]
pub fn check(folder: &Path) -> (bool, String) {
    let before = snapshot(folder);
    let Output { status, stdout, stderr } =
        process::command(BINARY).arg("check").arg("--data-dir").arg(folder).output().unwrap();
    let text = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert!(matches!(status.code(), Some(0 | 1)), "check ended with {status}: {text}");
    assert!(snapshot(folder) == before, "check has changed the folder");
    (status.success(), text)
}

#[track_caller]
pub fn assert_check_fails_saying(folder: &Path, words: &str) {
    let (passed, text) = check(folder);
    assert!(!passed && text.contains(words), "check says: {text}");
}

#[track_caller]
pub fn assert_start_fails_saying(broker: &Broker, words: &str) {
    let mut process = Process::spawn(&mut broker.command(1));
    assert_eq!(process.exit_status().code(), Some(1));
    assert!(matches!(&process.log()[..], [line] if line.contains(words)));
}
