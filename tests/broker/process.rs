//! The program: flags, environment, log, start-up failures and shutdown.
//!
//! Tests that start a second process keep the first as a bystander, or as the holder of a port or folder.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use rustix::io::Errno;
use rustix::process::{Resource, Signal, geteuid, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use shardmq::amqp::method::*;
use shardmq::amqp::{PROTOCOL_HEADER, Table, TableBuf};
use tempfile::TempDir;

use crate::support::process::{BINARY, Process, command, status_field};
use crate::support::raw::*;
use crate::support::*;

/// A free port, and a log that tells it.
const FINDABLE: [&str; 4] = ["--listen", "127.0.0.1:0", "--log-format", "json"];

/// A second broker, with a data folder of its own.
struct Second {
    process: Process,
    _data_dir: TempDir,
}

impl Second {
    fn spawn(first: &Broker, flags: &[&str]) -> Self {
        Self::launch(
            command(BINARY).args(["--shards", &first.shards().to_string()]).args(flags),
            TempDir::new().unwrap(),
        )
    }

    /// `limit` is an option of util-linux's `prlimit`.
    fn under_limit(limit: &str, shards: usize) -> Self {
        let mut command = command("prlimit");
        command.args([limit, BINARY, "--shards", &shards.to_string()]).args(FINDABLE);
        Self::launch(&mut command, TempDir::new().unwrap())
    }

    /// The process inherits what `confine` does to a thread, which is one that no test runs on.
    fn confined(confine: impl FnOnce() + Send, flags: &[&str]) -> Self {
        let launch = || {
            confine();
            Self::launch(command(BINARY).args(FINDABLE).args(flags), TempDir::new().unwrap())
        };
        thread::scope(|scope| scope.spawn(launch).join().unwrap())
    }

    fn launch(command: &mut Command, data_dir: TempDir) -> Self {
        Self { process: Process::spawn(command.arg("--data-dir").arg(data_dir.path())), _data_dir: data_dir }
    }

    /// Waits until it listens.
    fn address(&self) -> SocketAddr {
        self.process.listeners::<1>()[0]
    }

    fn socket(&self) -> Raw {
        Raw::connect(self.address())
    }
}

/// Returns once a message is on disk.
fn store_a_message(client: &mut Raw) {
    let quorum = TableBuf::default().with("x-queue-type", "quorum");
    let declare = QueueDeclare { queue: "q", durable: true, arguments: quorum.as_table(), ..Default::default() };
    client.call(1, declare, QueueDeclareOk { queue: "q", ..Default::default() });
    client.call(1, ConfirmSelect::default(), ConfirmSelectOk {});
    client.publish(to_queue("q"), b"stored");
    client.receive(1, BasicAck::ID);
}

/// What `connection.start` says of where a new connection is.
fn shard_and_shards(mut socket: Raw) -> [i64; 2] {
    socket.write(&PROTOCOL_HEADER);
    let start = socket.receive(0, ConnectionStart::ID);
    let properties = ConnectionStart::decode(&start.payload).unwrap().server_properties;
    ["shard", "shards"].map(|key| properties.get(key).unwrap().as_integer().unwrap())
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
fn the_descriptor_table_has_grown_before_clients_come(broker: &mut Broker) {
    let size: u64 = status_field(format!("/proc/{}/status", broker.process().id()), "FDSize").parse().unwrap();
    assert!(size >= getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).min(100_000), "{size}");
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
fn a_restart_gets_the_same_port_at_once(broker: &Broker) {
    // No other test binds this loopback address, so the port stays free.
    let mut address = format!("127.0.2.{}:0", broker.shards());
    for signal in [Signal::TERM, Signal::KILL].repeat(4) {
        let mut second = Second::spawn(broker, &["--listen", &address, "--log-format", "json"]);
        address = second.address().to_string();
        second.socket().opened();
        second.process.signal(signal);
        second.process.exit_status();
    }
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
fn a_low_limit_is_named_with_its_remedy(broker: &Broker) {
    for (limit, words) in [
        ("--nofile=32", ["limit on open files is 32", "ulimit -n"]),
        ("--memlock=65536", ["limit on locked memory is 64 KiB", "ulimit -l"]),
    ] {
        assert_fails_saying(&mut Second::under_limit(limit, broker.shards()).process, &words);
    }
}

#[apply(on_shardmq)]
fn a_low_soft_limit_is_raised(broker: &Broker) {
    for limit in ["--nofile=32:", "--memlock=65536:"] {
        Second::under_limit(limit, broker.shards()).socket().opened().round_trip(1);
    }
}

#[apply(on_shardmq)]
fn missing_io_uring_is_named_with_its_remedy(broker: &Broker) {
    /// The same on every architecture.
    const IO_URING_SETUP: i64 = 425;
    let Ok(architecture) = std::env::consts::ARCH.try_into() else { return eprintln!("skipped: no seccomp filters") };
    // As Docker's default profile does it.
    let refuse = SeccompAction::Errno(Errno::PERM.raw_os_error() as u32);
    let filter = SeccompFilter::new([(IO_URING_SETUP, vec![])].into(), SeccompAction::Allow, refuse, architecture);
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    let shards = broker.shards().to_string();
    let mut second = Second::confined(|| seccompiler::apply_filter(&program).unwrap(), &["--shards", &shards]);
    assert_fails_saying(&mut second.process, &["io_uring is not available", "io_uring_disabled", "seccomp"]);
}

#[apply(on_shardmq)]
fn connections_beyond_the_descriptors_are_refused_and_others_go_on(broker: &Broker) {
    let second = Second::under_limit(&format!("--nofile={}", 16 + 48 * broker.shards()), broker.shards());
    second.address();
    let room =
        second.process.events().iter().find_map(|event| event["fields"]["connections"].as_u64()).unwrap() as usize;
    let mut admitted: Vec<_> = (0..room - room % broker.shards()).map(|_| second.socket().opened()).collect();
    let try_to_open = || {
        let mut client = second.socket();
        client.log_in(Table::default(), "PLAIN", GUEST);
        client.receive(0, ConnectionTune::ID);
        client.send(0, TUNING);
        client.send(0, ConnectionOpen { virtual_host: "/", ..Default::default() });
        client
    };
    for _ in 0..broker.shards() {
        let (code, text) = try_to_open().connection_error();
        assert!(code == 530 && text.contains("connection refused: the limit of"), "{code} {text}");
    }

    // More sockets than there are descriptors. The broker must keep enough to open its files.
    let flood: Vec<_> = (0..64 * broker.shards()).map(|_| second.socket()).collect();
    store_a_message(&mut admitted[0]);
    admitted.iter_mut().for_each(|client| client.round_trip(1));

    flood.into_iter().chain(admitted).for_each(Raw::hang_up);
    eventually(true, || matches!(try_to_open().next_frame().method(), Method::ConnectionOpenOk(_)));
}

#[test]
fn the_default_is_a_shard_for_each_allowed_cpu() {
    let allowed = allowed_cpus();
    // A control group's quota may allow fewer.
    let most = thread::available_parallelism().unwrap().get().min(4);
    for count in 1..=most {
        let mut mask = CpuSet::new();
        allowed.iter().rev().take(count).for_each(|&cpu| mask.set(cpu));
        let second = Second::confined(|| sched_setaffinity(None, &mask).unwrap(), &[]);
        assert_eq!(shard_and_shards(second.socket()), [0, count as i64]);
    }
}

/// The load generator's `--placement` relies on this.
#[apply(on_shardmq)]
fn connections_are_dealt_to_the_shards_in_turn(broker: &Broker) {
    let shards = broker.shards() as i64;
    for turn in 0..2 * shards {
        assert_eq!(shard_and_shards(broker.socket()), [turn % shards, shards]);
    }
}

#[test]
fn it_needs_no_root_and_little_locked_memory() {
    const MEMLOCK_BYTES: u64 = 8 << 20;
    /// Has no account. Locked memory is counted by user, so it must be one that runs nothing else.
    const USER: u32 = 65_432;
    let (data_dir, mut command) = (TempDir::new().unwrap(), command("prlimit"));
    // Any other user shares its limit with the brokers of the other tests.
    let shards = if geteuid().is_root() { "64" } else { "4" };
    if geteuid().is_root() {
        chown(data_dir.path(), Some(USER), Some(USER)).unwrap();
        let limit = getrlimit(Resource::Memlock).maximum.map_or(MEMLOCK_BYTES, |limit| limit.min(MEMLOCK_BYTES));
        command.uid(USER).gid(USER).arg(format!("--memlock={limit}"));
    }
    // The build folder may be closed to that user, so the binary is handed over as a descriptor.
    command.arg("/proc/self/fd/0").stdin(File::open(BINARY).unwrap());
    let second = Second::launch(command.args(FINDABLE).args(["--shards", shards]), data_dir);
    store_a_message(&mut second.socket().opened());
    let mut warnings = second.process.events().into_iter().filter(|event| event["level"] != "INFO");
    assert_eq!(warnings.find(|event| !event.to_string().contains("more shards than CPUs")), None);
}
