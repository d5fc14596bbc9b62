//! A broker with all its listeners on free ports, and the ways to set it up.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::*;
use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use shardmq::amqp::Properties;
use shardmq::amqp::method::{TxCommit, TxSelect};
use tempfile::TempDir;

use crate::client::{Client, password_of};
use crate::http::Api;
use crate::support::Raw;
use crate::support::process::{self, BINARY, Process};
use crate::support::raw::{message_frames, to_queue};

pub const SHARDS: usize = 3;
/// Patterns for configure, write and read.
pub type Rights<'a> = [&'a str; 3];
pub const EVERYTHING: Rights = [".*"; 3];

pub struct Server {
    process: Option<Process>,
    folder: TempDir,
}

/// The process.
impl Server {
    pub fn stopped() -> Self {
        Self { process: None, folder: TempDir::new().unwrap() }
    }

    #[track_caller]
    pub fn with(flags: &[&str]) -> Self {
        let mut server = Self::stopped();
        server.start(server.command().args(flags));
        server
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file beside the data folder, where the broker runs.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    /// The binary in the broker's folder, with these words alone.
    pub fn tool(&self, words: &str) -> Command {
        let mut command = process::command(BINARY);
        command.current_dir(self.folder.path()).args(words.split_whitespace());
        command
    }

    /// Names no AMQP address and no number of shards.
    pub fn bare_command(&self) -> Command {
        let mut command = self.tool("--data-dir data --log-format json");
        command.args(["--http-listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]);
        command
    }

    pub fn command(&self) -> Command {
        let mut command = self.bare_command();
        command.args(["--listen", "127.0.0.1:0", "--shards", &SHARDS.to_string()]);
        command
    }

    /// Stops the broker first if it runs.
    #[track_caller]
    pub fn start(&mut self, command: &mut Command) {
        self.stop();
        self.process = Some(Process::spawn(command));
        self.await_event("listening");
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.start(&mut self.command());
    }

    pub fn crash(&mut self) {
        self.process = None;
    }

    #[track_caller]
    pub fn crash_and_restart(&mut self) {
        self.crash();
        self.restart();
    }

    /// Expects a clean exit, and returns the whole log.
    #[track_caller]
    pub fn stop(&mut self) -> String {
        let Some(mut process) = self.process.take() else { return String::new() };
        process.signal(Signal::TERM);
        assert!(process.exit_status().success());
        process.log().join("\n")
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the broker was started")
    }

    /// The fields of the first event with this message.
    #[track_caller]
    pub fn await_event(&self, message: &str) -> Value {
        let find = || self.process().events().into_iter().find(|event| event["fields"]["message"] == message);
        crate::support::eventually(true, || find().is_some());
        find().unwrap()["fields"].take()
    }

    #[track_caller]
    pub fn address(&self, announcement: &str) -> SocketAddr {
        self.await_event(announcement)["address"].as_str().unwrap().parse().unwrap()
    }
}

/// A broker must live through its test.
impl Drop for Server {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.stop();
        }
    }
}

/// Runs a command that must not start a broker, and returns all that it says.
#[track_caller]
pub fn refusal_to_start(command: &mut Command) -> String {
    let mut process = Process::spawn(command);
    let status = process.exit_status();
    assert!(matches!(status.code(), Some(1 | 2)), "{status}");
    process.log().join("\n")
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Its clients.
impl Server {
    pub fn socket(&self) -> Raw {
        Raw::connect(self.address("listening"))
    }

    /// With channel 1 open.
    #[track_caller]
    pub fn connect(&self, user: &str, vhost: &str) -> Raw {
        self.socket().enter(user, vhost).expect("the user may connect")
    }

    /// Declares a durable queue, and stores in it the numbers from 0.
    #[track_caller]
    pub fn fill(&self, queue: &str, count: u64) {
        let (mut client, mut persistent) = (self.connect("guest", "/"), Vec::new());
        Properties { delivery_mode: Some(2), ..Default::default() }.encode(&mut persistent);
        client.declare(queue).unwrap();
        client.ask(1, TxSelect::default()).unwrap();
        for number in 0..count {
            client.write(&message_frames(1, to_queue(queue), &persistent, number.to_string().as_bytes()));
        }
        client.ask(1, TxCommit::default()).unwrap();
    }

    #[track_caller]
    pub fn accepts(&self, user: &str, password: &str) -> bool {
        self.socket().tries(user, password)
    }
}

/// What guest does over the API.
impl Server {
    #[track_caller]
    pub fn put(&self, path: &str, body: Value) {
        Api::of_process(self.process()).put(path, body);
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        Api::of_process(self.process()).delete(path);
    }

    /// Guest may do everything in it.
    #[track_caller]
    pub fn add_vhost(&self, name: &str) {
        self.put(&format!("vhosts/{name}"), json!({}));
        self.grant("guest", name, EVERYTHING);
    }

    /// With the password that [`password_of`] gives, under a hash that is quick to check.
    #[track_caller]
    pub fn put_user(&self, name: &str, tags: &str) {
        let hash = [&b"salt"[..], &Sha256::digest(format!("salt{}", password_of(name)))].concat();
        self.put(&format!("users/{name}"), json!({ "password_hash": BASE64_STANDARD.encode(hash), "tags": tags }));
    }

    #[track_caller]
    pub fn add_user(&self, name: &str, vhost: &str, rights: Rights) {
        self.put_user(name, "");
        self.grant(name, vhost, rights);
    }

    #[track_caller]
    pub fn grant(&self, user: &str, vhost: &str, [configure, write, read]: Rights) {
        let path = format!("permissions/{}/{user}", vhost.replace('/', "%2F"));
        self.put(&path, json!({ "configure": configure, "write": write, "read": read }));
    }
}
