//! Passwords: imported, changed, guessed at, and never shown.

use std::net::SocketAddr;

use base64::prelude::*;
use serde_json::json;
use shardmq::amqp::method::*;
use shardmq::amqp::{Frame, LongStr, PROTOCOL_HEADER};
use shardmq::limits::{Budget, LOGIN_GUESSES_MAX, LOGIN_REFUSAL_DELAY_MS, MIB};
use shardmq::runtime::Folder;
use shardmq::shard::{self, Shard};
use tempfile::TempDir;

use crate::client::{Client, password_of};
use crate::server::{EVERYTHING, SHARDS, Server, assert_says};
use crate::support::Raw;
use crate::support::raw::{GUEST, announcing, method_frame, to_queue};

fn add_argon2_user(server: &Server, name: &str) {
    server.put(&format!("users/{name}"), json!({ "password": password_of(name), "tags": "" }));
    server.grant(name, "/", EVERYTHING);
}

#[test]
fn hashes_that_rabbitmq_made_work() {
    let hashes = [
        ("sha256", "/qmBFptS2nzfo/W2nqN7f4N19Lb2K1/0brEM3D611q2SDpc+"),
        ("sha512", "fvY9En0J3fhbAKIxl9qeDXGQVOikRie9I0wR+NfnztSd9j5G0PV3rDDrjhgahhXy0M7eVH5/2zFAUMLuyumiacq6a/A="),
        ("md5", "cT9aaP8T5f2iQwbkqmC8U8SrQag="),
    ];
    let user = |(name, hash): (&str, &str)| {
        let algorithm = format!("rabbit_password_hashing_{name}");
        json!({ "name": name, "password_hash": hash, "hashing_algorithm": algorithm, "tags": [] })
    };
    let users: Vec<_> =
        hashes.into_iter().map(user).chain([json!({ "name": "none", "password_hash": "", "tags": [] })]).collect();
    let mut server = Server::stopped();
    let file = server.file("definitions.json", json!({ "users": users }).to_string());
    server.start(server.command().arg("--definitions").arg(file));
    server.restart();
    for (name, _) in hashes {
        assert!(server.accepts(name, "pässword"), "{name}");
        assert!(!server.accepts(name, "password"), "{name}");
    }
    assert!(!server.accepts("none", ""));
}

#[test]
fn no_shard_remembers_a_password_that_has_changed() {
    let server = Server::with(&[]);
    let on_each_shard = |password| [(); SHARDS].map(|()| server.accepts("ann", password));
    server.put("users/ann", json!({ "password": "old", "tags": "" }));
    assert_eq!(on_each_shard("old"), [true; SHARDS]);
    server.put("users/ann", json!({ "password": "new", "tags": "" }));
    assert_eq!(on_each_shard("old"), [false; SHARDS]);
    assert_eq!(on_each_shard("new"), [true; SHARDS]);
}

fn offering(server: &Server, user: &str, password: &str) -> Raw {
    let mut raw = server.socket();
    raw.offer_password(user, password);
    raw
}

#[test]
fn a_storm_of_logins_all_get_in() {
    let mut server = Server::with(&[]);
    add_argon2_user(&server, "ann");
    server.restart();
    let storm: Vec<_> = (0..3 * LOGIN_GUESSES_MAX).map(|_| offering(&server, "ann", &password_of("ann"))).collect();
    storm.into_iter().for_each(|mut raw| raw.open("/").unwrap());
}

#[test]
fn a_flood_of_wrong_passwords_keeps_nobody_else_out() {
    let server = Server::with(&[]);
    ["flooded", "known", "newcomer"].into_iter().for_each(|name| add_argon2_user(&server, name));
    let mut worker = server.connect("known", "/");
    worker.declare("q").unwrap();

    let guess = |number: usize| offering(&server, ["flooded", "known"][number % 2], &number.to_string());
    let flood: Vec<_> = (0..3 * LOGIN_GUESSES_MAX).map(guess).collect();
    worker.publish(to_queue("q"), b"through the flood");
    assert_eq!(server.connect("known", "/").counts("q").map(drop), Ok(()));
    assert_eq!(worker.get("q").body(), b"through the flood");
    assert!(server.accepts("newcomer", &password_of("newcomer")));
    // Those who leave while their passwords wait must not confuse whoever comes after them.
    drop(flood);
    assert!(!server.accepts("newcomer", "wrong"));
    assert_eq!(server.connect("newcomer", "/").sync(), Ok(()));
}

#[test]
fn no_secret_reaches_the_log() {
    let mut server = Server::with(&["--log-level", "trace"]);
    server.put("users/ann", json!({ "password": "s3cret-right", "tags": "" }));
    assert!(server.accepts("ann", "s3cret-right"));
    assert!(!server.accepts("ann", "s3cret-wrong"));
    assert!(!server.accepts("s3cret-for-a-name", "ann"));
    for mechanism in ["PLAIN", "AMQPLAIN", "EXTERNAL", "s3cret-for-a-mechanism"] {
        let mut raw = server.socket();
        raw.offer(mechanism, "s3cret-malformed");
        assert!(!raw.is_accepted());
    }
    let update = ConnectionUpdateSecret { new_secret: LongStr(b"s3cret-token"), reason: "" };
    server.connect("guest", "/").ask(0, update).unwrap();
    let late = ConnectionStartOk { response: LongStr(b"\0ann\0s3cret-late"), ..Default::default() };
    server.connect("guest", "/").ask(0, late).unwrap_err();

    let mut log = server.stop();
    let administrator = [("SHARDMQ_ADMIN_USER", "root"), ("SHARDMQ_ADMIN_PASSWORD", "s3cret-root")];
    server.start(server.command().args(["--log-level", "trace"]).envs(administrator));
    assert!(server.accepts("root", "s3cret-root"));
    log += &server.stop();

    assert_says(&log, "wrong credentials");
    let as_numbers = format!("{:?}", b"s3cret").replace(['[', ']'], "");
    for secret in ["s3cret", &as_numbers, "$argon2", &BASE64_STANDARD.encode("guest:guest")] {
        assert!(!log.contains(secret), "{secret} is in:\n{log}");
    }
}

/// On a shard of the test's own, to which a connection can come from any address.
fn guest_is_accepted(address: &str, mechanism: &str) -> bool {
    let data = TempDir::new().unwrap();
    let folder = Folder::open(data.path(), true).unwrap();
    let seeds = shard::recover(&folder, 1, Budget::new(1, 64 * MIB, 1024 * MIB, MIB, 10), || 1).unwrap();
    let mut shard = Shard::new(seeds.into_iter().next().unwrap(), 0);
    let slot = shard.handle_accept(SocketAddr::new(address.parse().unwrap(), 50_000)).unwrap();
    let properties = announcing("authentication_failure_close");
    let login =
        ConnectionStartOk { client_properties: properties.as_table(), mechanism, response: LongStr(GUEST), locale: "" };
    shard.handle_input(slot, &[&PROTOCOL_HEADER[..], &method_frame(0, login)].concat());
    for now in [0, LOGIN_REFUSAL_DELAY_MS * 2] {
        shard.set_time(now);
        shard.run();
        while shard.poll_connection().is_some() {}
    }
    let output: Vec<u8> = shard.output(slot).unwrap().slices().flat_map(|slice| slice.to_vec()).collect();
    let mut rest = &output[..];
    let [_start, answer] = [(); 2].map(|()| Frame::take(&mut rest, usize::MAX).unwrap().unwrap());
    match Method::decode(answer.payload).unwrap() {
        Method::ConnectionTune(_) => true,
        Method::ConnectionClose(ConnectionClose { reply_code: 403, .. }) => false,
        other => panic!("{other:?}"),
    }
}

#[test]
fn guest_works_from_this_host_only() {
    for mechanism in ["PLAIN", "ANONYMOUS"] {
        for address in ["127.0.0.1", "::1", "::ffff:127.0.0.1"] {
            assert!(guest_is_accepted(address, mechanism), "{address}");
        }
        for address in ["192.0.2.1", "2001:db8::1", "::ffff:192.0.2.1"] {
            assert!(!guest_is_accepted(address, mechanism), "{address}");
        }
    }
}
