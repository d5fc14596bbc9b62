//! The broker under test: a process and data folder of the test's own, or the one at `SHARDMQ_TEST_URL`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::time::Instant;

use lapin::uri::AMQPUri;
use rustix::process::Signal;
use tempfile::TempDir;

use super::connection::Connection;
use super::process::{self, BINARY, Process};
use super::{Channel, Raw, TEST_BEGAN};

const URL_VARIABLE: &str = "SHARDMQ_TEST_URL";

/// Gives a test names that no other test uses, and remembers them for cleaning up.
pub(super) struct Names {
    suffix: u32,
    given: RefCell<BTreeSet<String>>,
}

impl Names {
    pub fn get(&self, label: &str) -> String {
        let name = format!("{label}-{:08x}", self.suffix);
        self.given.borrow_mut().insert(name.clone());
        name
    }
}

pub struct Broker {
    /// Every process that has served this test, the current one last. A failure shows all their logs.
    processes: Vec<Process>,
    data_dir: TempDir,
    shards: usize,
    uri: AMQPUri,
    names: Rc<Names>,
}

impl Broker {
    /// Runs `test` against the broker at `SHARDMQ_TEST_URL`, or else against one of its own.
    pub fn test_any(test_name: &str, shards: usize, test: impl FnOnce(&mut Self)) {
        let Ok(url) = std::env::var(URL_VARIABLE) else { return Self::test_own(test_name, shards, test) };
        let mut broker = Self { shards, ..Self::at(url.parse().expect("an amqp:// URL")) };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| test(&mut broker)));
        broker.delete_what_was_named();
        outcome.unwrap_or_else(|failure| panic::resume_unwind(failure));
    }

    /// Runs `test` against a broker of its own, which must live through it and then stop cleanly.
    pub fn test_own(test_name: &str, shards: usize, test: impl FnOnce(&mut Self)) {
        if std::env::var_os(URL_VARIABLE).is_some() {
            return eprintln!("skipped, because {URL_VARIABLE} is set");
        }
        // Names decide shards: so placement differs between tests, and is the same in every run.
        let mut broker = Self::new(AMQPUri::default(), shards, crc32fast::hash(test_name.as_bytes()));
        broker.start(shards, &[]);
        test(&mut broker);
        broker.stop();
    }

    /// A broker that runs already.
    pub fn at(uri: AMQPUri) -> Self {
        Self::new(uri, 0, fastrand::u32(..))
    }

    fn new(uri: AMQPUri, shards: usize, suffix: u32) -> Self {
        TEST_BEGAN.set(Instant::now());
        let names = Rc::new(Names { suffix, given: RefCell::default() });
        Self { processes: Vec::new(), data_dir: TempDir::new().unwrap(), shards, uri, names }
    }

    fn delete_what_was_named(&self) {
        let channel = self.plain_channel();
        for name in self.names.given.take() {
            // An exclusive queue refuses, but goes with its connection.
            channel.refusal(|channel| {
                channel.delete_exchange(&name);
                channel.delete_queue(&name);
            });
        }
    }

    /// A name for a queue or exchange, the same each time for the same label.
    pub fn name(&self, label: &str) -> String {
        self.names.get(label)
    }

    /// A channel in confirm mode, on a new connection.
    #[track_caller]
    pub fn channel(&self) -> Channel {
        self.plain_channel().confirming()
    }

    /// A channel without confirms, on a new connection.
    #[track_caller]
    pub fn plain_channel(&self) -> Channel {
        Channel::open(Rc::new(Connection::open(self.uri.clone(), Rc::clone(&self.names))))
    }

    /// A socket on which nothing has been said.
    pub fn socket(&self) -> Raw {
        Raw::connect(self.address())
    }

    /// A raw connection with channel 1 open.
    #[track_caller]
    pub fn raw(&self) -> Raw {
        self.socket().opened()
    }

    pub fn address(&self) -> SocketAddr {
        (&*self.uri.authority.host, self.uri.authority.port).to_socket_addrs().unwrap().next().unwrap()
    }

    pub fn shards(&self) -> usize {
        self.shards
    }

    pub fn data_dir(&self) -> &Path {
        self.data_dir.path()
    }

    pub fn process(&mut self) -> &mut Process {
        self.processes.last_mut().expect("only tests marked `on_shardmq` have a process")
    }

    /// The command that starts a broker on this data folder and a free port.
    pub fn command(&self, shards: usize) -> Command {
        let mut command = process::command(BINARY);
        command.args(["--listen", "127.0.0.1:0", "--log-format", "json", "--shards", &shards.to_string()]);
        command.arg("--data-dir").arg(self.data_dir());
        command
    }

    /// Starts a stopped broker on the same data folder and a new port.
    #[track_caller]
    pub fn start(&mut self, shards: usize, flags: &[&str]) {
        self.processes.push(Process::spawn(self.command(shards).args(flags)));
        let [address] = self.process().listeners();
        self.shards = shards;
        self.uri.authority.host = address.ip().to_string();
        self.uri.authority.port = address.port();
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process().signal(Signal::TERM);
        let status = self.process().exit_status();
        assert!(status.success(), "the broker ended with {status}");
    }

    /// Sends SIGKILL, and expects that this is what ended the broker.
    #[track_caller]
    pub fn kill(&mut self) {
        self.process().signal(Signal::KILL);
        let status = self.process().exit_status();
        assert_eq!(status.signal(), Some(Signal::KILL.as_raw()), "the broker ended with {status}");
    }

    /// Stops the broker and starts it with another number of shards, so that queues change owners.
    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.start(self.other_shard_count(), &[]);
    }

    /// As [`Self::restart`], but by SIGKILL.
    #[track_caller]
    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.start(self.other_shard_count(), &[]);
    }

    /// Stops the broker and starts it with as many shards as before, and with `flags`.
    #[track_caller]
    pub fn restart_with(&mut self, flags: &[&str]) {
        self.stop();
        self.start(self.shards, flags);
    }

    /// Successive counts go 1, 4, 3, 2, 1.
    fn other_shard_count(&self) -> usize {
        if self.shards == 1 { 4 } else { self.shards - 1 }
    }
}
