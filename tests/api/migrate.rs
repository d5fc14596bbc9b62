//! `shardmq migrate`. The old broker is a shardmq, or the one that these two variables name:
//!
//! ```sh
//! SHARDMQ_REFERENCE_URL=amqp://guest:guest@127.0.0.1:5673 SHARDMQ_REFERENCE_API=127.0.0.1:15673 \
//!     cargo test --test api migrate
//! ```
//!
//! Each test has a virtual host of its own there.

use std::env;
use std::panic::{self, AssertUnwindSafe};
use std::process::{Command, Stdio};

use lapin::uri::AMQPUri;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::http::{Api, HTTP, with_api};
use crate::support::process::{self, BINARY, Process};
use crate::support::*;

struct Pair<'a> {
    vhost: String,
    /// With its login.
    old_url: String,
    old_api: Api,
    old: Channel,
    api: Api,
    broker: &'a mut Broker,
}

fn with_pair(test: impl FnOnce(&mut Pair<'_>)) {
    let meet = |broker: &mut Broker, api: Api, mut uri: AMQPUri, old_api: Api| {
        let (vhost, login) = (format!("old {:08x}", fastrand::u32(..)), uri.authority.userinfo.clone());
        let old_api = old_api.login(&login.username, &login.password).header("content-type", "application/json");
        let old_url = format!("http://{}:{}@{}", login.username, login.password, old_api.address);
        uri.vhost.clone_from(&vhost);
        let vhost = vhost.replace(' ', "%20");
        old_api.put(&format!("vhosts/{vhost}"), json!({}));
        old_api.put(&format!("permissions/{vhost}/{}", login.username), everything());
        let mut pair = Pair { vhost, old_url, old_api, old: Broker::at(uri).channel(), api, broker };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| test(&mut pair)));
        pair.old_api.delete(&format!("vhosts/{}", pair.vhost));
        outcome.unwrap_or_else(|failure| panic::resume_unwind(failure));
    };
    with_api(|broker, api| match env::var("SHARDMQ_REFERENCE_API") {
        Ok(address) => {
            let uri = env::var("SHARDMQ_REFERENCE_URL").expect("both variables are set").parse().unwrap();
            let mut old_api = api.header("host", &address);
            old_api.address = address.parse().expect("an IP address and a port");
            meet(broker, api, uri, old_api);
        }
        Err(_) => {
            with_api(|old, old_api| meet(broker, api, format!("amqp://{}", old.address()).parse().unwrap(), old_api))
        }
    });
}

fn everything() -> Value {
    json!({ "configure": ".*", "write": ".*", "read": ".*" })
}

fn migrate(from: &str, to: &Api) -> Command {
    let mut command = process::command(BINARY);
    command.args(["migrate", "--from", from, "--url", &format!("http://{}", to.address)]);
    command
}

/// The exit code, the report, and the complaint.
fn finish(command: &mut Command) -> (i32, Value, String) {
    let output = command.arg("--json").output().unwrap();
    let report = serde_json::from_slice(&output.stdout).unwrap_or_default();
    (output.status.code().unwrap(), report, String::from_utf8(output.stderr).unwrap())
}

impl Pair<'_> {
    fn command(&self) -> Command {
        let mut command = migrate(&self.old_url, &self.api);
        command.args(["--vhost", &self.vhost.replace("%20", " ")]);
        command
    }

    #[track_caller]
    fn run(&self, flags: &[&str], expected_code: i32) -> Value {
        let (code, report, complaint) = finish(self.command().args(flags));
        assert_eq!(code, expected_code, "{complaint} {report:#}");
        report
    }

    /// A channel to the new broker.
    fn channel(&self) -> Channel {
        self.api.put(&format!("permissions/{}/guest", self.vhost), everything());
        Broker::at(format!("amqp://{}/{}", self.broker.address(), self.vhost).parse().unwrap()).channel()
    }

    fn fill(&self, queue: &str, count: usize) {
        self.old.publish_all("", numbers(0..count).into_iter().map(|body| (queue, body, persistent())));
    }

    fn has_arrived(&self, queue: &str) -> bool {
        let (_, queue) = self.api.send("GET", &format!("queues/{}/{queue}", self.vhost), &Value::Null);
        queue["messages"].as_u64() > Some(0)
    }

    fn take_all(&self, queue: &str) -> Vec<String> {
        let channel = self.channel();
        let count = channel.ready(queue) as usize;
        channel.consume_no_ack(queue).take(count).into_iter().map(|message| message.body).collect()
    }
}

fn row<'r>(report: &'r Value, queue: &str) -> &'r Value {
    report["queues"].as_array().unwrap().iter().find(|row| row["name"] == queue).expect("the report names the queue")
}

#[test]
fn definitions_and_messages_arrive_as_they_were() {
    with_pair(|pair| {
        let (old, vhost) = (&pair.old, &pair.vhost);
        let shop = old.exchange_with(
            "shop",
            "topic",
            ExchangeDeclareOptions { durable: true, ..Default::default() },
            table! {},
        );
        let queues =
            [old.durable_queue("classic/é", table! { "x-max-priority" => 5 }), old.quorum_queue("quorum", table! {})];
        queues.iter().for_each(|queue| old.bind(&shop, queue, "paid.#"));
        let bystander = old.durable_queue("bystander", table! {});
        let policy = json!({ "pattern": "^by", "definition": { "max-length": 7 }, "apply-to": "queues" });
        pair.old_api.put(&format!("policies/{vhost}/short"), policy);
        let sent = persistent().with_expiration("600000".into()).with_user_id("guest".into()).with_priority(1);
        let sent = sent.with_headers(table! { "CC" => [&bystander], "n" => table! { "deep" => 1.5 } });
        let large = "x".repeat(5 << 20);
        for body in ["", &large, "last"] {
            old.publish_with(&shop, "paid.card", body, sent.clone());
        }

        let plan = pair.run(&["--dry-run"], 0);
        assert_eq!([&plan["moved"], &plan["definitions"]["counts"]["queues"]], [6, 3]);
        assert_eq!(pair.api.status("GET", &format!("vhosts/{vhost}"), Value::Null), 404);

        // Not the messages' user, and with no permission in their virtual host.
        pair.api.user("mover", "administrator", None);
        let (code, report, complaint) =
            finish(pair.command().args(["--user", "mover"]).env("SHARDMQ_PASSWORD", "guest"));
        assert_eq!((code, &report["moved"], &report["left"]), (0, &json!(6), &json!(0)), "{complaint}");
        assert_eq!(pair.run(&[], 0)["moved"], 0);

        pair.broker.kill();
        pair.broker.start(3, &HTTP);
        pair.api = Api::of(pair.broker);
        let new = pair.channel();
        for queue in &queues {
            let messages = new.consume_no_ack(queue).take(3);
            assert!(bodies(&messages) == ["", &large, "last"]);
            for message in messages {
                assert_eq!((&message.exchange, &*message.routing_key), (&shop, "paid.card"));
                assert_eq!(message.properties, sent);
            }
            assert_eq!([new.ready(queue), pair.old.ready(queue)], [0, 0]);
        }
        assert_eq!(
            pair.api.get(&format!("queues/{}/{bystander}?columns=policy,messages", pair.vhost)),
            json!({ "policy": "short", "messages": 0 })
        );
        assert_eq!(new.offer(&shop, "paid.cash", ""), Outcome::Acked);
    });
}

#[test]
fn an_interrupted_migration_goes_on_without_loss_or_duplicate() {
    with_pair(|pair| {
        // One requeue would drop a message.
        let queue = pair.old.quorum_queue("q", table! { "x-delivery-limit" => 0 });
        pair.fill(&queue, 5000);
        let mut run = Process::spawn(pair.command().stdout(Stdio::null()));
        eventually(true, || pair.has_arrived(&queue));
        run.signal(Signal::INT);
        assert!(run.exit_status().code().is_some_and(|code| code <= 1));
        pair.run(&[], 0);
        assert!(pair.take_all(&queue) == numbers(0..5000));
    });
}

#[test]
fn a_crash_of_the_new_broker_loses_nothing() {
    with_pair(|pair| {
        let queue = pair.old.durable_queue("q", table! {});
        pair.fill(&queue, 5000);
        let mut run = Process::spawn(pair.command().stdout(Stdio::null()));
        eventually(true, || pair.has_arrived(&queue));
        pair.broker.kill();
        run.exit_status();
        pair.broker.start(1, &HTTP);
        pair.api = Api::of(pair.broker);
        pair.run(&[], 0);
        let (mut arrived, mut seen) = (pair.take_all(&queue), std::collections::HashSet::new());
        arrived.retain(|body| seen.insert(body.clone()));
        assert!(arrived == numbers(0..5000));
    });
}

#[test]
fn what_cannot_be_moved_stays_and_is_named() {
    with_pair(|pair| {
        let old = &pair.old;
        let private = old.declare("private", QueueDeclareOptions { exclusive: true, ..Default::default() }, table! {});
        let fleeting = QueueDeclareOptions { auto_delete: true, durable: true, ..Default::default() };
        let short = old.declare("short", fleeting, table! { "x-max-length" => 20 });
        let small = old.durable_queue("small", table! { "x-max-length-bytes" => 5 });
        let busy = old.durable_queue("busy", table! {});
        pair.run(&["--only", "definitions"], 0);
        let new = pair.channel();
        [&short, &small].into_iter().for_each(|queue| new.send(queue, ["here"]));
        [(&short, 20), (&small, 3), (&busy, 3)].into_iter().for_each(|(queue, count)| pair.fill(queue, count));
        old.prefetch(1);
        let mut consumer = old.consume(&busy);
        consumer.receive();

        let report = pair.run(&[], 1);
        for (queue, moved, left, reason) in [
            (&private, 0, 0, "exclusive"),
            (&short, 19, 1, "length limit"),
            (&small, 1, 2, "length limit"),
            (&busy, 0, 2, "consumers"),
        ] {
            let row = row(&report, queue);
            assert!(
                row["moved"] == moved && row["left"] == left && row["reason"].as_str().unwrap().contains(reason),
                "{row}"
            );
        }
        assert_eq!((new.drain(&short).len(), new.drain(&small)), (20, ["here", "0"].map(String::from).into()));

        let report = pair.run(&["--only", "messages", "--despite-consumers", "--queues", "^[sb]"], 0);
        assert_eq!((&report["moved"], &report["definitions"]), (&json!(5), &Value::Null));
        assert_eq!(
            [new.drain(&short), new.drain(&small), new.drain(&busy)],
            [numbers(19..20), numbers(1..3), numbers(1..3)]
        );
    });
}

#[test]
fn a_stream_is_copied_once_however_often_that_is_run() {
    with_pair(|pair| {
        let stream = pair.old.durable_queue("log", table! { "x-queue-type" => "stream" });
        pair.fill(&stream, 5000);
        assert_eq!(pair.run(&["--dry-run"], 0)["moved"], 5000);
        let mut run = Process::spawn(pair.command().stdout(Stdio::null()));
        eventually(true, || pair.has_arrived(&stream));
        pair.broker.kill();
        run.exit_status();
        pair.broker.start(1, &HTTP);
        pair.api = Api::of(pair.broker);
        pair.run(&[], 0);
        pair.old.send(&stream, ["5000"]);
        assert_eq!([&pair.run(&[], 0)["moved"], &pair.run(&[], 0)["moved"]], [1, 0]);

        let new = pair.channel();
        new.send(&stream, ["5001"]);
        assert!(row(&pair.run(&[], 1), &stream)["reason"].as_str().unwrap().contains("no copy"));
        new.prefetch(6000);
        let messages = new.consume_with(&stream, Default::default(), table! { "x-stream-offset" => 0 }).take(5002);
        assert!(bodies(&messages) == numbers(0..5002));
        assert_eq!(messages[4321].header("x-migrated-offset").and_then(|at| at.as_long_long_int()), Some(4321));
    });
}

#[test]
fn no_message_passes_one_that_a_limit_of_bytes_has_refused() {
    with_pair(|pair| {
        let queue = pair.old.durable_queue("q", table! { "x-max-length-bytes" => 12 });
        pair.run(&["--only", "definitions"], 0);
        let new = pair.channel();
        new.send(&queue, ["here"]);
        pair.old.send(&queue, ["a", "b", "too long", "c"]);
        eventually(4, || pair.old.ready(&queue));
        assert_eq!(pair.run(&[], 1)["moved"], 2);
        assert_eq!(new.drain(&queue), ["here", "a", "b"]);
        pair.run(&[], 0);
        assert_eq!(new.drain(&queue), ["too long", "c"]);
    });
}

#[test]
fn a_wrong_address_or_login_changes_nothing() {
    with_pair(|pair| {
        pair.old.send(&pair.old.durable_queue("q", table! {}), ["stays"]);
        let (own, old) = (format!("http://{}", pair.api.address), pair.old_api.address);
        let with = |flags: &[&str]| finish(pair.command().args(flags));
        for ((code, _, complaint), expected, words) in [
            (finish(&mut migrate(&own, &pair.api)), 2, "the same broker"),
            (finish(&mut migrate(&format!("amqp://{old}"), &pair.api)), 2, "http://HOST"),
            (finish(&mut migrate(&format!("http://guest:secret@{old}"), &pair.api)), 4, "guest"),
            (with(&["--vhost", "none"]), 5, "no virtual host 'none'"),
            (with(&["--from-amqp", "amqp://user:secret@host"]), 2, "--from-amqp"),
            (with(&["--from-amqp", &format!("amqps://{}", pair.api.address)]), 3, "--from-amqp"),
        ] {
            assert!(
                code == expected && complaint.contains(words) && !complaint.contains("secret"),
                "{code} {complaint}"
            );
        }
        assert_eq!(pair.api.get("vhosts?columns=name"), json!([{ "name": "/" }]));
    });
}

#[test]
fn the_old_broker_may_ask_for_tls_and_a_certificate() {
    with_api(|_, api| {
        with_api(|old, _| {
            let rcgen::CertifiedKey { cert, signing_key } =
                rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
            let folder = tempfile::tempdir().unwrap();
            let pem = folder.path().join("both.pem").to_str().unwrap().to_owned();
            std::fs::write(&pem, cert.pem() + &signing_key.serialize_pem()).unwrap();
            let queue = old.channel().durable_queue("q", table! {});
            old.channel().send_with(&queue, "secret", persistent());
            let listeners = ["--https-listen=127.0.0.1:0", "--tls-listen=127.0.0.1:0", "--tls-require-client-cert"];
            old.restart_with(
                &[&listeners[..], &["--tls-cert", &pem, "--tls-key", &pem, "--tls-client-ca", &pem]].concat(),
            );
            let events = old.process().events();
            let event = events.iter().find(|event| event["fields"]["message"] == "listening for HTTPS").unwrap();
            let url = format!("https://{}", event["fields"]["address"].as_str().unwrap());
            assert_eq!(finish(&mut migrate(&url, &api)).0, 3);
            let (code, report, complaint) =
                finish(migrate(&url, &api).args(["--from-ca-file", &pem, "--from-identity-file", &pem]));
            assert_eq!((code, &report["moved"]), (0, &json!(1)), "{complaint}");
        });
    });
}

#[test]
fn only_an_administrator_puts_messages_straight_into_a_queue() {
    with_api(|_, api| {
        api.put("queues/%2F/q", Value::Null);
        let path = "queues/%2F/q/messages";
        assert_eq!(api.user("user", "management", Some(".*")).status("POST", path, Value::Null), 401);
        assert_eq!([api.status("POST", path, json!("no frames")), api.status("POST", path, Value::Null)], [400, 200]);
    });
}
