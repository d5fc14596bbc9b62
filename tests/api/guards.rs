//! Requests that must be refused, and states that must not be reached.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use shardmq::amqp::method::{BasicConsume, BasicConsumeOk};
use shardmq::limits::{HTTP_HEAD_BYTES, HTTP_UNREAD_BYTES};

use crate::http::{Api, HTTP, with_api};
use crate::support::eventually;

#[test]
fn senseless_or_oversized_bodies_are_refused() {
    with_api(|_, api| {
        let large = "x".repeat(300 << 10);
        for (method, path, body) in [
            ("PUT", "vhost-limits/%2F/max-connections", json!({ "value": null })),
            ("PUT", "users/u", json!({ "password_hash": "abcd", "tags": "" })),
            ("POST", "definitions", json!({ "queues": [{ "vhost": "/", "name": "a\n" }] })),
            (
                "PUT",
                "policies/%2F/p",
                json!({ "pattern": "((((?=.)){999}){999}){999}", "definition": { "expires": 1 } }),
            ),
            (
                "POST",
                "exchanges/%2F/amq.direct/publish",
                json!({ "routing_key": "", "payload": "", "properties": { "headers": { "a": large } } }),
            ),
        ] {
            assert_eq!(api.status(method, path, body), 400, "{path}");
        }
        api.post("exchanges/%2F/amq.direct/publish", json!({ "routing_key": "", "payload": large }));
        assert_eq!(api.post("definitions", json!({ "queue": [] })), json!({ "without_effect": ["section 'queue'"] }));
    });
}

#[test]
fn a_head_just_over_the_limit_is_refused() {
    with_api(|_, api| {
        let mut socket = TcpStream::connect(api.address).unwrap();
        let head = format!("GET /api/overview HTTP/1.1\r\nfiller: {}\r\n\r\n", "x".repeat(HTTP_HEAD_BYTES));
        socket.write_all(head.as_bytes()).unwrap();
        let mut status = [0; 12];
        socket.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 431");
    });
}

#[test]
fn a_user_who_is_deleted_in_mid_request_changes_nothing() {
    with_api(|_, api| {
        api.put("users/old", json!({ "password": "old", "tags": "administrator" }));
        api.login("old", "old").get("whoami");
        let body = json!({ "password": "x", "tags": "administrator" }).to_string();
        let mut socket = TcpStream::connect(api.address).unwrap();
        let (login, length) = (BASE64_STANDARD.encode("old:old"), body.len());
        let head = format!("host: localhost\r\nauthorization: Basic {login}\r\ncontent-length: {length}");
        write!(socket, "PUT /api/users/back HTTP/1.1\r\n{head}\r\nexpect: 100-continue\r\n\r\n").unwrap();
        let mut status = [0; 25];
        socket.read_exact(&mut status).unwrap();
        assert!(status.starts_with(b"HTTP/1.1 100"));
        api.delete("users/old");
        socket.write_all(body.as_bytes()).unwrap();
        socket.read_exact(&mut status).unwrap();
        assert!(status.starts_with(b"HTTP/1.1 401"));
    });
}

#[test]
fn direct_replies_take_no_place_among_the_queues() {
    with_api(|broker, api| {
        api.put("vhost-limits/%2F/max-queues", json!({ "value": 1 }));
        let mut client = broker.raw();
        let consume =
            BasicConsume { queue: "amq.rabbitmq.reply-to", consumer_tag: "t", no_ack: true, ..Default::default() };
        client.call(1, consume, BasicConsumeOk { consumer_tag: "t" });
        api.put("queues/%2F/q", json!({}));
        assert_eq!(api.status("PUT", "queues/%2F/r", json!({})), 400);
    });
}

#[test]
fn a_queue_that_expires_during_the_start_is_gone_from_the_api() {
    with_api(|broker, api| {
        let queue = |name: String| json!({ "vhost": "/", "name": name, "durable": true });
        api.post("definitions", json!({ "queues": (0..2000).map(|n| queue(format!("q{n}"))).collect::<Value>() }));
        let mut client = broker.raw();
        (0..8).for_each(|n| client.consume(&format!("q{n}"), &n.to_string()));
        api.put("policies/%2F/p", json!({ "pattern": "^q[0-7]$", "definition": { "expires": 1 } }));
        broker.kill();
        broker.start(4, &HTTP);
        let api = Api::of(broker);
        eventually(1992, || api.get("definitions")["queues"].as_array().unwrap().len());
    });
}

#[test]
fn answers_that_nobody_reads_do_not_pile_up() {
    // More than a socket's buffers take.
    const BODY_BYTES: usize = 16 << 20;
    with_api(|broker, api| {
        api.put("queues/%2F/q", json!({}));
        broker.channel().send("q", ["x".repeat(BODY_BYTES)]);
        let arguments = json!({ "filler": "x".repeat(100 << 10) });
        (0..3).for_each(|name| api.put(&format!("queues/%2F/{name}"), json!({ "arguments": arguments })));
        let leave_unread = |_| {
            let (mut socket, mut status) = (api.begin("GET", "queues/%2F/q/messages", &Value::Null), [0; 12]);
            socket.read_exact(&mut status).unwrap();
            assert_eq!(&status, b"HTTP/1.1 200");
            socket
        };
        let sockets: Vec<_> = (0..HTTP_UNREAD_BYTES / BODY_BYTES).map(leave_unread).collect();

        assert_eq!(api.status("GET", "queues", Value::Null), 503);
        assert_eq!(api.status("POST", "queues/%2F/q/get", json!({ "count": 1, "ackmode": "ack_requeue_false" })), 503);
        assert_eq!(api.get("queues/%2F/q")["messages_ready"], 1);
        drop(sockets);
        eventually(200, || api.status("GET", "queues", Value::Null));
    });
}
