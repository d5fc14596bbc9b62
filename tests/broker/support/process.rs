//! A running `shardmq` and its log. It never outlives its test, and a failing test prints the log.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process};

use super::eventually;

pub const BINARY: &str = env!("CARGO_BIN_EXE_shardmq");

/// A command that the `SHARDMQ_` variables of whoever runs the tests can't influence.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("RUST_BACKTRACE", "1").stdin(Stdio::null());
    // Flags win over these.
    command.env("SHARDMQ_HTTP_LISTEN", "off").env("SHARDMQ_METRICS_LISTEN", "off");
    command
}

/// One value from a `status` file under `/proc`.
pub fn status_field(path: impl AsRef<Path>, key: &str) -> String {
    let status = fs::read_to_string(path).unwrap();
    status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap().trim().to_owned()
}

pub struct Process {
    child: Child,
    log: Arc<Mutex<Vec<String>>>,
    log_reader: JoinHandle<()>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().expect("the broker's binary runs");
        let lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let log = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&log);
        let log_reader = thread::spawn(move || lines.for_each(|line| sink.lock().unwrap().push(line)));
        Self { child, log, log_reader }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The lines on standard error so far.
    pub fn log(&self) -> Vec<String> {
        self.log.lock().unwrap().clone()
    }

    /// Those lines that are JSON.
    pub fn events(&self) -> Vec<serde_json::Value> {
        self.log().iter().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Waits until the log announces `N` listeners.
    #[track_caller]
    pub fn listeners<const N: usize>(&self) -> [SocketAddr; N] {
        let announced = || -> Vec<SocketAddr> {
            let listening = self.events().into_iter().filter(|event| event["fields"]["message"] == "listening");
            listening.map(|event| event["fields"]["address"].as_str().unwrap().parse().unwrap()).collect()
        };
        eventually(true, || announced().len() >= N || self.log_reader.is_finished());
        announced().try_into().expect("the broker starts, and announces each listener once")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the broker is running");
    }

    /// Waits for the process to end, and for the last of its log.
    #[track_caller]
    pub fn exit_status(&mut self) -> ExitStatus {
        eventually(true, || self.child.try_wait().unwrap().is_some() && self.log_reader.is_finished());
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("---- the log of process {} ----\n{}", self.id(), self.log().join("\n"));
        }
    }
}
