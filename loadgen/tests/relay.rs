//! The real binary against its own relay, directly and through a proxy that tampers with deliveries.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Output, Stdio};
use std::thread;

use serde_json::{Value, json};
use shardmq::amqp::method::{BasicDeliver, ConnectionClose};
use shardmq::amqp::{Encode, Frame, FrameKind, MethodId};

fn loadgen() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shardmq-loadgen"));
    command.env_remove("AMQP_URL");
    command
}

struct Relay {
    process: Child,
    url: String,
}

impl Relay {
    fn start() -> Self {
        let mut process = loadgen().arg("relay").stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, url }
    }

    /// The URL of a proxy that sends what `tamper` makes of each delivery, and of its number.
    fn behind(&self, tamper: impl FnMut(usize, Vec<u8>) -> Vec<u8> + Clone + Send + 'static) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("amqp://{}", listener.local_addr().unwrap());
        let address = self.url.trim_start_matches("amqp://").to_owned();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let relay = TcpStream::connect(&address).unwrap();
                let (mut from, mut to) = (client.try_clone().unwrap(), relay.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
                let tamper = tamper.clone();
                thread::spawn(move || pass_on(relay, client, tamper));
            }
        });
        url
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn pass_on(
    relay: TcpStream,
    mut client: TcpStream,
    mut tamper: impl FnMut(usize, Vec<u8>) -> Vec<u8>,
) -> io::Result<()> {
    let mut relay = BufReader::new(relay);
    let mut next_frame = || {
        let mut bytes = Vec::new();
        while let missing @ 1.. = Frame::missing_bytes(&bytes) {
            let start = bytes.len();
            bytes.resize(start + missing, 0);
            relay.read_exact(&mut bytes[start..])?;
        }
        io::Result::Ok(bytes)
    };
    let mut deliveries = 0;
    loop {
        let mut bytes = next_frame()?;
        let frame = Frame::take(&mut &bytes[..], usize::MAX).unwrap().unwrap();
        if frame.kind == FrameKind::Method && MethodId::of(frame.payload) == Ok(BasicDeliver::ID) {
            bytes = tamper(deliveries, [bytes, next_frame()?, next_frame()?].concat());
            deliveries += 1;
        }
        client.write_all(&bytes)?;
    }
}

fn run(url: &str, arguments: &str) -> Output {
    loadgen().args(["run", "--url", url]).args(arguments.split(' ')).output().unwrap()
}

/// The exit code and the summary.
fn summary(url: &str, arguments: &str) -> (i32, Value) {
    let output = run(url, &format!("{arguments} --json -"));
    eprintln!("{}", String::from_utf8_lossy(&output.stderr));
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap())
}

fn assert_error(output: &Output, text: &str) {
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && errors.contains(text), "{}: {errors}", output.status);
}

#[test]
fn every_message_is_accounted_for() {
    let relay = Relay::start();
    for (arguments, count) in [
        ("firehose", 20_000),
        ("firehose --size 0", 1000),
        ("firehose --size 9", 1000),
        ("firehose --window 1", 100),
        ("work", 5001),
        ("work --threads 2", 5001),
        ("work --frame-by-frame --ack shuffled --headers 20", 2000),
        ("large", 40),
        ("large --size 9MiB --window 64MiB --frame-by-frame", 4),
        ("quiet", 5),
        ("groups --consumers 1", 2000),
        ("large --size 9MiB --window 64MiB", 4),
        ("durable", 3000),
        ("durable-single", 300),
        ("topic --bindings 300", 2000),
        ("headers", 2000),
        ("priorities", 2000),
        ("transactions", 1005),
        ("latency", 200),
        ("churn", 20),
        ("declares-50", 120),
        ("binding-churn --bindings 600", 20),
    ] {
        let (code, rows) = summary(&relay.url, &format!("{arguments} --count {count} --duration 0s"));
        assert_eq!((code, &rows[0]["median"]["count"]), (0, &json!(f64::from(count))), "{arguments}");
    }
}

#[test]
fn several_brokers_are_compared() {
    let relay = Relay::start();
    let more = format!("--url {}#second --pid {} --pid 0", relay.url, relay.process.id());
    let (code, rows) = summary(&format!("{}#first", relay.url), &format!("work --duration 50ms --runs 3 {more}"));
    assert_eq!((code, &rows[0]["broker"], &rows[1]["broker"]), (0, &json!("first"), &json!("second")));
    assert_eq!(rows[1]["runs"].as_array().unwrap().len(), 3);
    assert!(rows[0]["median"]["anonymous_bytes"].as_f64().unwrap() > 0.0);
    assert!(rows[1]["median"]["anonymous_bytes"].is_null());
}

#[test]
fn a_pace_is_never_exceeded() {
    let relay = Relay::start();
    let (_, rows) = summary(&relay.url, "latency --rate 1000 --producers 3 --count 100");
    assert!(rows[0]["median"]["seconds"].as_f64().unwrap() >= 0.099);
}

fn assert_caught(fault: &str, tamper: impl FnMut(usize, Vec<u8>) -> Vec<u8> + Clone + Send + 'static) {
    let relay = Relay::start();
    assert_eq!(faults(&relay.behind(tamper), "firehose --count 100 --timeout 2s"), json!({fault: 1}));
}

/// Those that a failing run has.
fn faults(url: &str, arguments: &str) -> Value {
    let (code, mut rows) = summary(url, arguments);
    assert_eq!(code, 1);
    rows[0]["faults"].as_object_mut().unwrap().retain(|_, count| count != 0);
    rows[0]["faults"].take()
}

#[test]
fn a_broker_without_delays_or_streams_fails_the_run() {
    let relay = Relay::start();
    for scenario in ["delayed", "expiry --waiting 0"] {
        let arguments = format!("{scenario} --count 100 --min-wait 1h --max-wait 2h");
        assert_eq!(faults(&relay.url, &arguments), json!({"early": 100}));
    }
    assert_eq!(faults(&relay.url, "stream --count 100"), json!({"misnumbered": 100}));
}

#[test]
fn a_loss_fails_the_run() {
    assert_caught("lost", |number, delivery| if number == 50 { Vec::new() } else { delivery });
}

#[test]
fn a_duplicate_fails_the_run() {
    assert_caught("duplicated", |number, delivery| delivery.repeat(if number == 50 { 2 } else { 1 }));
}

#[test]
fn disorder_fails_the_run() {
    let mut held = Vec::new();
    assert_caught("reordered", move |number, mut delivery| {
        match number {
            50 => held.append(&mut delivery),
            _ => delivery.append(&mut held),
        }
        delivery
    });
}

#[test]
fn the_brokers_reason_for_closing_is_shown() {
    let relay = Relay::start();
    let url = relay.behind(|_, _| {
        let mut close = Vec::new();
        ConnectionClose { reply_code: 320, reply_text: b"going down", ..Default::default() }.encode(0, &mut close);
        close
    });
    assert_error(&run(&url, "firehose --count 1"), "the broker closed the connection: 320 going down");
}

#[test]
fn a_silent_server_is_given_up() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("amqp://{}", silent.local_addr().unwrap());
    assert_error(&run(&url, "work --timeout 100ms"), "no connection.start: the broker didn't answer");
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    let relay = Relay::start();
    assert_error(&run(&relay.url, "nothing"), "there is no scenario 'nothing'");
    assert_error(&run(&relay.url, "durable --transaction 5"), "exclude each other");
    assert_error(&run(&relay.url, "work --pid 0 --pid 0"), "one --pid for each --url");
    assert_error(&run(&relay.url, "work --placement local"), "--placement needs shardmq");
    assert_error(&run(&relay.url, "churn --placement remote"), "a scenario that sends messages");
}

#[test]
fn a_wrong_url_is_not_quoted_with_its_password() {
    let output = run("amqp://user:secret@127.0.0.1:0?heartbeat=1", "work");
    assert_error(&output, "--url number 1: query parameters");
    assert!(!String::from_utf8_lossy(&output.stderr).contains("secret"));
}

#[test]
fn the_disk_is_measured_and_left_clean() {
    let folder = tempfile::tempdir().unwrap();
    let output = loadgen().arg("disk").arg(folder.path()).args(["--duration", "10ms", "--json"]).output().unwrap();
    let limit: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(limit["rate"].as_f64().unwrap() > 0.0);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
