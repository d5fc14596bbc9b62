//! Queues, bindings and messages, and the shapes of listings.

use serde_json::{Value, json};

use crate::http::with_api;
use crate::support::*;

#[test]
fn a_message_comes_back_as_it_was_published() {
    with_api(|_, api| {
        api.put("queues/%2F/q", json!({ "durable": "true" }));
        let properties =
            json!({ "type": "t", "delivery_mode": 2, "headers": { "a": [1, 2.5, { "b": null }], "c": true } });
        let message =
            json!({ "routing_key": "q", "properties": properties, "payload": "/wA=", "payload_encoding": "base64" });
        assert_eq!(api.post("exchanges/%2F/amq.default/publish", message.clone())["routed"], true);
        assert_eq!(api.post("exchanges/%2F/amq.direct/publish", message)["routed"], false);
        for (mode, redelivered, left) in [("ack_requeue_true", false, 1), ("ack_requeue_false", true, 0)] {
            let got = api.post("queues/%2F/q/get", json!({ "count": 5, "ackmode": mode, "encoding": "auto" }));
            assert_eq!((&got[0]["properties"], &got[0]["payload"]), (&properties, &json!("/wA=")));
            assert_eq!(got[0]["redelivered"], redelivered);
            assert_eq!(api.get("queues/%2F/q")["messages"], left);
        }
        let stats = &api.get("queues/%2F/q")["message_stats"];
        assert_eq!([&stats["publish"], &stats["deliver_get"], &stats["ack"]], [1, 2, 1]);
        assert!(stats["publish_details"]["rate"].is_f64());
    });
}

#[test]
fn listings_are_filtered_sorted_and_paged() {
    with_api(|broker, api| {
        let channel = broker.channel();
        for (name, length) in [("a1", 2), ("a2", 3), ("a3", 1), ("b", 0)] {
            api.put(&format!("queues/%2F/{name}"), Value::Null);
            channel.send(name, vec!["body"; length]);
        }
        let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let _replies = channel.consume_with("amq.rabbitmq.reply-to", no_ack, FieldTable::default());
        for (query, names) in [
            ("page=1", &["a1", "a2", "a3", "b"][..]),
            ("page=2&page_size=3", &["b"]),
            ("page=1&name=A&sort=name&sort_reverse=true", &["a3", "a2", "a1"]),
            ("page=1&name=%5Ea%5B13%5D&use_regex=true&pagination=false", &["a1", "a3"]),
            ("page=1&page_size=2&sort=messages&sort_reverse=true", &["a2", "a1"]),
            ("page=1&name=none", &[]),
        ] {
            let expected: Value = names.iter().map(|name| json!({ "name": name })).collect();
            assert_eq!(api.get(&format!("queues/%2F?{query}&columns=name"))["items"], expected, "{query}");
        }
        assert_eq!(
            api.get("queues/%2F/a2?columns=message_stats.publish"),
            json!({ "message_stats": { "publish": 3 } })
        );
        for query in ["page=0", "page=2", "page=1&page_size=501", "page=x", &format!("columns={}", "name,".repeat(101))]
        {
            assert_eq!(api.status("GET", &format!("queues?{query}"), Value::Null), 400, "{query}");
        }
    });
}

#[test]
fn a_page_of_queues_has_the_order_of_the_whole_list() {
    with_api(|broker, api| {
        let channel = broker.channel();
        channel.declare(
            "d",
            QueueDeclareOptions { exclusive: true, auto_delete: true, ..Default::default() },
            table! {},
        );
        for (name, kind) in [("a", "stream"), ("b", "classic"), ("c", "quorum"), ("e", "classic")] {
            api.put(&format!("queues/%2F/{name}"), json!({ "durable": true, "arguments": { "x-queue-type": kind } }));
        }
        api.put("queues/%2F/b/pause", json!({}));
        for (route, pattern) in [("policies", "^b$"), ("operator-policies", "^c$")] {
            api.put(&format!("{route}/%2F/p"), json!({ "pattern": pattern, "definition": { "max-length": 1 } }));
        }
        for column in "node type durable auto_delete exclusive shard state policy operator_policy".split(' ') {
            for reverse in [false, true] {
                let route = format!("queues?columns=name&sort={column}&sort_reverse={reverse}");
                assert_eq!(api.get(&format!("{route}&page=1"))["items"], api.get(&route), "{route}");
            }
        }
    });
}

#[test]
fn a_binding_is_deleted_by_its_properties_key() {
    with_api(|_, api| {
        api.put("queues/%2F/q", Value::Null);
        let path = "bindings/%2F/e/amq.topic/q/q";
        for body in
            [json!({}), json!({ "routing_key": "~/#" }), json!({ "routing_key": "~/#", "arguments": { "a": 1 } })]
        {
            api.post(path, body);
        }
        let bindings = api.get(path).as_array().unwrap().clone();
        assert_eq!(bindings.len(), 3);
        for binding in bindings {
            let own = format!("{path}/{}", binding["properties_key"].as_str().unwrap().replace('%', "%25"));
            assert_eq!(api.get(&own), binding);
            api.delete(&own);
        }
        assert_eq!(api.get(path), json!([]));
    });
}

#[test]
fn what_amqp_cannot_carry_is_a_bad_request() {
    with_api(|_, api| {
        let long = "x".repeat(256);
        let deep = (0..100).fold(json!(1), |inner, _| json!({ "a": inner }));
        for (method, path, body) in [
            ("PUT", &*format!("queues/%2F/{long}"), Value::Null),
            ("PUT", &format!("vhosts/{long}"), Value::Null),
            ("PUT", "queues/%2F/q", json!({ "arguments": { &long: 1 } })),
            ("PUT", "queues/%2F/q", json!({ "arguments": deep })),
            ("PUT", "queues/%2F/q", json!({ "arguments": { "x-max-length": -1 } })),
            ("PUT", "exchanges/%2F/x", json!({ "type": long })),
            ("POST", "exchanges/%2F/amq.direct/publish", json!({ "routing_key": long, "payload": "" })),
            (
                "PUT",
                "users/u",
                json!({ "tags": "", "argon2_hash": "$argon2id$v=19$m=4000000000,t=2,p=1$c2FsdA$aGFzaA" }),
            ),
        ] {
            assert_eq!(api.status(method, path, body), 400, "{method} {path}");
        }
    });
}
