//! Exporting definitions, and importing them over HTTP and at the start.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::Digest;

use crate::http::{Api, HTTP, with_api};

fn rabbit_user<D: Digest>(algorithm: &str) -> Value {
    let hash = BASE64_STANDARD.encode([&b"salt"[..], &D::digest(b"saltword")].concat());
    let hashing_algorithm = format!("rabbit_password_hashing_{algorithm}");
    json!({ "name": algorithm, "password_hash": hash, "hashing_algorithm": hashing_algorithm, "tags": ["administrator"] })
}

fn binding(source: &str, destination: &str) -> Value {
    json!({ "vhost": "v", "source": source, "destination": destination, "destination_type": "queue", "routing_key": "#" })
}

fn sample() -> Value {
    json!({
        "users": [
            rabbit_user::<sha2::Sha256>("sha256"), rabbit_user::<sha2::Sha512>("sha512"), rabbit_user::<md5::Md5>("md5"),
            { "name": "argon2", "password": "word", "tags": "administrator" },
        ],
        "vhosts": [{ "name": "v", "limits": [], "metadata": { "description": "d", "default_queue_type": "quorum" } }],
        "permissions": [{ "user": "md5", "vhost": "v", "configure": "^a", "write": "", "read": ".*" }],
        "topic_permissions": [{ "user": "md5", "vhost": "v", "exchange": "x", "write": "", "read": "" }],
        "parameters": [
            { "vhost": "v", "component": "vhost-limits", "name": "limits", "value": { "max-queues": 9, "max-channels": 8 } },
            { "vhost": "v", "component": "shovel", "name": "s", "value": { "src-uri": "amqp://u:secret@host" } },
            {
                "vhost": "v", "component": "operator_policy", "name": "o",
                "value": { "pattern": "", "definition": { "max-length": 5 } },
            },
        ],
        "policies": [{ "vhost": "v", "name": "p", "pattern": "q", "definition": { "ha-mode": "all", "expires": 99999 } }],
        "queues": [
            { "vhost": "v", "name": "q", "durable": true },
            { "vhost": "v", "name": "log", "durable": true, "arguments": { "x-queue-type": "stream" } },
        ],
        "exchanges": [
            { "vhost": "v", "name": "x", "type": "topic", "durable": true },
            { "vhost": "v", "name": "odd", "type": "x-random" },
        ],
        "bindings": [binding("x", "q"), binding("x", "log"), binding("odd", "q")],
    })
}

#[test]
fn an_import_names_what_has_no_effect() {
    with_api(|broker, api| {
        let notes = api.post("definitions", sample())["without_effect"].clone();
        assert_eq!(notes.as_array().unwrap().len(), 5, "{notes}");
        for word in ["topic permission", "shovel", "'ha-mode'", "'x-random'", "from 'odd' to 'q'"] {
            assert!(notes.to_string().contains(word), "{word} in {notes}");
            crate::support::eventually(true, || broker.process().log().concat().contains(word));
        }
        assert!(!broker.process().log().concat().contains("secret"));
        let queue = api.get("queues/v/q");
        assert_eq!(queue["type"], "quorum");
        assert_eq!(api.get("queues/v/log")["type"], "stream");
        assert_eq!(queue["effective_policy_definition"], json!({ "expires": 99999, "max-length": 5 }));

        let changed = api.post("definitions/v", json!({ "exchanges": [{ "name": "x", "type": "fanout" }] }));
        assert!(changed["without_effect"][0].as_str().unwrap().contains("exchange 'x'"));
        assert_eq!(api.get("exchanges/v/x")["type"], "topic");
    });
}

#[test]
fn one_bad_definition_keeps_all_out() {
    with_api(|_, api| {
        let before = api.get("definitions");
        for (kind, bad) in [
            ("bindings", binding("x", "missing")),
            ("queues", json!({ "vhost": "missing", "name": "q" })),
            ("queues", json!({ "vhost": "v", "name": "bad", "arguments": { "x-expires": 0 } })),
            ("permissions", json!({ "user": "missing", "vhost": "v", "configure": "", "write": "", "read": "" })),
            ("policies", json!({ "vhost": "v", "name": "bad", "pattern": "(", "definition": {} })),
        ] {
            let mut definitions = sample();
            definitions[kind].as_array_mut().unwrap().push(bad.clone());
            assert_eq!(api.status("POST", "definitions", definitions), 400, "{bad}");
            assert_eq!(api.get("definitions"), before, "{bad}");
        }
    });
}

#[test]
fn an_export_restores_another_broker_wholly() {
    let mut export = Value::Null;
    with_api(|_, api| {
        api.post("definitions", sample());
        api.delete("users/guest");
        export = api.login("md5", "word").get("definitions");
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("\u{feff}{export:#}").replace('\n', "\r\n")).unwrap();
    with_api(|broker, _| {
        let flags = [HTTP, ["--definitions", file.path().to_str().unwrap()]].concat();
        // Into a new broker, then over itself, and then from the disk alone.
        for flags in [&flags[..], &flags, &HTTP] {
            broker.restart_with(flags);
            let api = Api::of(broker);
            for user in ["sha256", "sha512", "md5", "argon2"] {
                assert_eq!(api.login(user, "word").get("definitions"), export, "{user}");
            }
        }
    });
}
