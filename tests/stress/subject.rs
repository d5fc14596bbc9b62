//! The broker under stress, and what the system knows of it.

use std::fs;
use std::net::SocketAddr;

use shardmq::limits::{KIB, MIB};
use tempfile::TempDir;

use crate::Setup;
use crate::client::Client;
use crate::http::{Api, HTTP};
use crate::support::eventually;
use crate::support::process::{Process, command, status_field};

pub const OPEN_FILES: usize = 4096;
pub const MESSAGE_BYTES_MAX: usize = 4 * MIB;

pub struct Subject {
    pub process: Process,
    pub address: SocketAddr,
    pub api: Api,
    pub shards: usize,
    data_dir: TempDir,
}

impl Subject {
    pub fn start(&Setup { ref binary, shards }: &Setup, memory_limit_bytes: usize) -> Self {
        // The system's temporary folder may be in memory.
        let data_dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut command = command("prlimit");
        command.arg(format!("--nofile={OPEN_FILES}")).arg(binary).arg("--data-dir").arg(data_dir.path());
        command.args(["--listen", "127.0.0.1:0", "--log-format", "json"]).args(HTTP);
        command.args([
            format!("--shards={shards}"),
            format!("--memory-limit={memory_limit_bytes}"),
            format!("--max-message-size={MESSAGE_BYTES_MAX}"),
        ]);
        let process = Process::spawn(&mut command);
        let [address] = process.listeners();
        eventually(true, || process.log().iter().any(|line| line.contains("listening for HTTP")));
        Self { api: Api::of_process(&process), process, address, shards, data_dir }
    }

    pub fn client(&self) -> Client {
        Client::open(self.address, "/").unwrap()
    }

    pub fn resident_bytes(&self) -> usize {
        self.memory_bytes("VmRSS")
    }

    pub fn peak_bytes(&self) -> usize {
        self.memory_bytes("VmHWM")
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.process.id())).unwrap().count()
    }

    /// The sizes of those files in the data folder whose names are chosen.
    pub fn file_bytes(&self, is_chosen: impl Fn(&str) -> bool) -> usize {
        let files = fs::read_dir(self.data_dir.path()).unwrap().map(Result::unwrap);
        let chosen = files.filter(|file| is_chosen(&file.file_name().to_string_lossy()));
        // A segment may go at any time.
        chosen.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len() as usize).sum()
    }

    /// What the broker has logged as its own faults.
    pub fn errors(&self) -> Vec<String> {
        self.process.log().into_iter().filter(|line| line.contains(r#""level":"ERROR""#)).collect()
    }

    fn memory_bytes(&self, field: &str) -> usize {
        let text = status_field(format!("/proc/{}/status", self.process.id()), field);
        text.trim_end_matches(" kB").parse::<usize>().unwrap() * KIB
    }
}
