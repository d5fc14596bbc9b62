//! A small HTTP client, which sends whatever headers it is told to.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::process::Process;
use crate::support::{Broker, PATIENCE};

pub const HTTP: [&str; 2] = ["--http-listen", "127.0.0.1:0"];

/// Runs `test` against a broker of its own, with guest's view of its API.
pub fn with_api(test: impl FnOnce(&mut Broker, Api)) {
    Broker::test_own("api", 2, |broker| {
        broker.restart_with(&HTTP);
        let api = Api::of(broker);
        test(broker, api);
    });
}

#[derive(Clone)]
pub struct Api {
    pub address: SocketAddr,
    headers: Vec<(&'static str, String)>,
}

impl Api {
    pub fn of(broker: &mut Broker) -> Self {
        Self::of_process(broker.process())
    }

    pub fn of_process(process: &Process) -> Self {
        let events = process.events();
        let event = events.iter().find(|event| event["fields"]["message"] == "listening for HTTP").unwrap();
        Self::at(event["fields"]["address"].as_str().unwrap().parse().unwrap())
    }

    pub fn at(address: SocketAddr) -> Self {
        Self { address, headers: vec![("host", address.to_string())] }.login("guest", "guest")
    }

    pub fn header(&self, name: &'static str, value: &str) -> Self {
        let others = self.headers.iter().filter(|(other, _)| *other != name).cloned();
        Self { address: self.address, headers: others.chain([(name, value.to_owned())]).collect() }
    }

    pub fn login(&self, user: &str, password: &str) -> Self {
        self.header("authorization", &format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    /// Makes a user, with `pattern` for all three rights in `/`, and logs in. The hash is quick to check.
    pub fn user(&self, name: &str, tags: &str, pattern: Option<&str>) -> Self {
        let hash = &self.get("users/guest")["password_hash"];
        self.put(&format!("users/{name}"), json!({ "password_hash": hash, "tags": tags }));
        if let Some(pattern) = pattern {
            let rights = json!({ "configure": pattern, "write": pattern, "read": pattern });
            self.put(&format!("permissions/%2F/{name}"), rights);
        }
        self.login(name, "guest")
    }

    /// Sends a request, and leaves its answer unread. The path is under `/api/` unless it starts with a slash.
    pub fn begin(&self, method: &str, path: &str, body: &Value) -> TcpStream {
        let path = if path.starts_with('/') { path.to_owned() } else { format!("/api/{path}") };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("{method} {path} HTTP/1.1\r\n{headers}connection: close\r\ncontent-length: {}", body.len());
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        socket
    }

    pub fn send_for_text(&self, method: &str, path: &str, body: &Value) -> (u16, String) {
        let mut answer = String::new();
        self.begin(method, path, body).read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.to_owned())
    }

    /// The status, and the body or null.
    pub fn send(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let (status, text) = self.send_for_text(method, path, body);
        (status, serde_json::from_str(&text).unwrap_or_default())
    }

    pub fn status(&self, method: &str, path: &str, body: Value) -> u16 {
        self.send(method, path, &body).0
    }

    #[track_caller]
    fn succeed(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, answer) = self.send(method, path, &body);
        assert!((200..300).contains(&status), "{method} {path}: {status} {answer}");
        answer
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.succeed("GET", path, Value::Null)
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) {
        self.succeed("PUT", path, body);
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.succeed("POST", path, body)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.succeed("DELETE", path, Value::Null);
    }
}
