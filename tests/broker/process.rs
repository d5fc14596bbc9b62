//! The program: flags, environment, log, start-up failures and shutdown.
//!
//! Tests that start a second process keep the first as a bystander, or as the holder of a port or folder.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;

use rustix::process::{Signal, geteuid};
use rustix::thread::{CpuSet, sched_getaffinity};
use shardmq::amqp::method::*;
use tempfile::TempDir;

use crate::support::process::{BINARY, Process, command, status_field};
use crate::support::raw::*;
use crate::support::*;

/// A second broker, with a data folder of its own.
struct Second {
    process: Process,
    _data_dir: TempDir,
}

impl Second {
    fn spawn(first: &Broker, flags: &[&str]) -> Self {
        let data_dir = TempDir::new().unwrap();
        let mut command = command(BINARY);
        command.args(["--shards", &first.shards().to_string()]).args(flags).arg("--data-dir").arg(data_dir.path());
        Self { process: Process::spawn(&mut command), _data_dir: data_dir }
    }
}

/// Expects the process to fail, and to say why in one message that has all of `words`.
#[track_caller]
fn assert_fails_saying(process: &mut Process, words: &[&str]) {
    let status = process.exit_status();
    assert!(matches!(status.code(), Some(1..)), "it ended with {status}");
    let log = process.log();
    assert_eq!(log.iter().filter(|line| words.iter().all(|word| line.contains(word))).count(), 1);
    assert!(!log.iter().any(|line| line.contains("panicked")));
}

fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

/// One of this machine's own addresses that is not loopback.
fn outward_address() -> Option<Ipv4Addr> {
    let routes = fs::read_to_string("/proc/net/fib_trie").ok()?;
    let local = routes.lines().zip(routes.lines().skip(1)).filter(|(_, kind)| kind.contains("/32 host LOCAL"));
    local
        .filter_map(|(line, _)| line.rsplit(' ').next()?.parse().ok())
        .find(|address: &Ipv4Addr| !address.is_loopback())
}

#[apply(on_shardmq)]
fn sigterm_closes_clients_with_320_and_exits_cleanly(broker: &mut Broker) {
    let clients = [(); SEVERAL].map(|()| broker.raw());
    let _never_answers = broker.raw();
    let _never_spoke = broker.socket();
    broker.process().signal(Signal::TERM);
    for client in clients {
        let (code, text) = client.connection_error();
        assert!(code == 320 && text.starts_with("CONNECTION_FORCED - "), "{code} {text}");
    }
    assert!(broker.process().exit_status().success());
    broker.start(broker.shards(), &[]);
}

#[apply(on_shardmq)]
fn every_listener_serves_the_same_queues(broker: &Broker) {
    let other = if TcpListener::bind("[::1]:0").is_ok() { "[::1]:0" } else { "127.0.0.2:0" };
    let second = Second::spawn(broker, &["--listen", "127.0.0.1:0", "--listen", other, "--log-format", "json"]);
    let [mut writer, mut reader] = second.process.listeners().map(|address| Raw::connect(address).opened());
    writer.call(
        1,
        QueueDeclare { queue: "q", ..Default::default() },
        QueueDeclareOk { queue: "q", ..Default::default() },
    );
    reader.consume("q", "tag");
    writer.publish(to_queue("q"), b"across");
    reader.receive(1, BasicDeliver::ID);
    assert_eq!(reader.content().body(), b"across");
}

#[apply(on_shardmq)]
fn guest_logs_in_from_loopback_only(broker: &Broker) {
    let Some(own_address) = outward_address() else { return eprintln!("skipped: this machine has only loopback") };
    let second = Second::spawn(broker, &["--listen", &format!("{own_address}:0"), "--log-format", "json"]);
    let [address] = second.process.listeners();
    assert_eq!(address.ip(), IpAddr::V4(own_address));
    let mut client = Raw::connect(address);
    client.log_in(announcing("authentication_failure_close").as_table(), "PLAIN", GUEST);
    assert_eq!(client.connection_error().0, 403);
}

#[apply(on_shardmq)]
fn flags_can_come_from_the_environment(broker: &Broker) {
    let data_dir = TempDir::new().unwrap();
    let not_yet_there = data_dir.path().join("made/at/start");
    let process = Process::spawn(
        command(BINARY)
            .env("SHARDMQ_LISTEN", "127.0.0.1:0")
            .env("SHARDMQ_SHARDS", broker.shards().to_string())
            .env("SHARDMQ_DATA_DIR", &not_yet_there)
            .env("SHARDMQ_LOG_FORMAT", "json")
            .env("SHARDMQ_MAX_MESSAGE_SIZE", "1KiB"),
    );
    let [address] = process.listeners();
    assert!(not_yet_there.is_dir());
    let mut client = Raw::connect(address).opened();
    client.publish(to_queue("anywhere"), &[0; 1025]);
    client.expect_channel_error(1, 406, "message size 1025 is larger than configured max size 1024", BasicPublish::ID);
}

#[apply(on_shardmq)]
fn shards_are_pinned_and_sharing_a_cpu_draws_a_warning(broker: &mut Broker) {
    let cpu = allowed_cpus().last().unwrap().to_string();
    broker.restart_with(&["--cpus", &cpu]);
    broker.channel().round_trip();

    let (shards, process) = (broker.shards(), broker.process());
    eventually(true, || {
        let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
        let masks = threads.map(|thread| status_field(thread.unwrap().path().join("status"), "Cpus_allowed_list"));
        masks.filter(|mask| *mask == cpu).count() >= shards
    });
    let warned = process.events().iter().any(|event| event["level"] == "WARN" && event.to_string().contains("CPU"));
    assert_eq!(warned, shards > 1);
}

#[apply(on_shardmq)]
fn the_log_is_text_unless_json_is_asked_for(broker: &mut Broker) {
    assert_eq!(broker.process().events().len(), broker.process().log().len());

    let second = Second::spawn(broker, &["--listen", "127.0.0.1:0"]);
    eventually(true, || second.process.log().iter().any(|line| line.contains("listening")));
    assert!(second.process.events().is_empty());
}

#[apply(on_shardmq)]
fn the_log_level_hides_what_is_below_it(broker: &Broker) {
    // This log won't tell the port. No other test binds this loopback address, so the port stays free.
    let host = format!("127.0.1.{}:0", broker.shards());
    let address = TcpListener::bind(host).unwrap().local_addr().unwrap();
    let mut second = Second::spawn(broker, &["--listen", &address.to_string(), "--log-level", "error"]);
    eventually(true, || std::net::TcpStream::connect(address).is_ok());
    Raw::connect(address).opened().round_trip(1);
    second.process.signal(Signal::TERM);
    assert!(second.process.exit_status().success());
    assert!(second.process.log().is_empty());
}

#[apply(on_shardmq)]
fn a_port_in_use_is_refused(broker: &Broker) {
    let address = broker.address().to_string();
    assert_fails_saying(&mut Second::spawn(broker, &["--listen", &address]).process, &[&address, "in use"]);
    broker.channel().round_trip();
}

#[apply(on_shardmq)]
fn a_data_folder_in_use_is_refused(broker: &Broker) {
    let mut second = Process::spawn(&mut broker.command(broker.shards()));
    assert_fails_saying(&mut second, &[broker.data_dir().to_str().unwrap(), "in use"]);
    broker.channel().durable_queue("unharmed", table! {});
}

#[apply(on_shardmq)]
fn a_bad_value_names_its_flag(broker: &Broker) {
    for flag in ["--listen", "--cpus", "--log-format", "--memory-limit"] {
        let mut second = Second::spawn(broker, &["--listen", "127.0.0.1:0", flag, "nonsense"]);
        assert_fails_saying(&mut second.process, &[flag, "nonsense"]);
    }
}

#[apply(on_shardmq)]
fn it_needs_no_root(broker: &Broker) {
    const NOBODY: u32 = 65534;
    let data_dir = TempDir::new().unwrap();
    // The build folder may be closed to that user, so the binary is handed over as a descriptor.
    let mut command = command("/proc/self/fd/0");
    command.stdin(File::open(BINARY).unwrap());
    command.args(["--listen", "127.0.0.1:0", "--log-format", "json", "--shards", &broker.shards().to_string()]);
    if geteuid().is_root() {
        chown(data_dir.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    let process = Process::spawn(command.arg("--data-dir").arg(data_dir.path()));
    let [address] = process.listeners();
    let declare = QueueDeclare { queue: "q", durable: true, ..Default::default() };
    Raw::connect(address).opened().call(1, declare, QueueDeclareOk { queue: "q", ..Default::default() });
}
