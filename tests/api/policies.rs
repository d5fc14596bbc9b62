//! Policies and limits, on what is already running.

use serde_json::{Value, json};

use crate::http::with_api;

#[test]
fn policies_reach_a_live_queue_and_leave_it_again() {
    with_api(|broker, api| {
        let channel = broker.channel();
        let (queue, grave) = (channel.queue("work"), channel.bound_queue("grave", "amq.fanout", ""));
        let definition = json!({ "max-length": 2, "dead-letter-exchange": "amq.fanout" });
        api.put("policies/%2F/p", json!({ "pattern": "^work", "definition": definition }));
        api.put("operator-policies/%2F/o", json!({ "pattern": "^work", "definition": { "max-length": 1 } }));
        channel.send(&queue, ["a", "b"]);
        assert_eq!(channel.await_message(&grave).body, "a");
        let effective = json!({ "max-length": 1, "dead-letter-exchange": "amq.fanout" });
        assert_eq!(
            api.get(&format!("queues/%2F/{queue}?columns=policy,operator_policy,effective_policy_definition")),
            json!({ "policy": "p", "operator_policy": "o", "effective_policy_definition": effective })
        );
        api.delete("policies/%2F/p");
        api.delete("operator-policies/%2F/o");
        channel.send(&queue, ["c", "d"]);
        assert_eq!(channel.drain(&queue), ["b", "c", "d"]);
    });
}

#[test]
fn policies_give_retries_to_a_live_queue_and_an_age_to_a_stream() {
    with_api(|broker, api| {
        let channel = broker.channel();
        let queue = channel.queue("work");
        api.put("queues/%2F/log", json!({ "durable": true, "arguments": { "x-queue-type": "stream" } }));
        let incomplete = json!({ "pattern": "", "definition": { "delayed-retry-type": "all" } });
        assert_eq!(api.status("PUT", "policies/%2F/p", incomplete), 400);
        let retries = json!({ "delayed-retry-type": "all", "delayed-retry-min": 600_000, "delivery-limit": 5 });
        api.put("policies/%2F/p", json!({ "pattern": "", "apply-to": "classic_queues", "definition": retries }));
        api.put("policies/%2F/s", json!({ "pattern": "", "apply-to": "streams", "definition": { "max-age": "1s" } }));

        channel.send(&queue, ["waits"]);
        channel.requeue(channel.get(&queue).tag);
        assert_eq!(channel.ready(&queue), 0);
        assert_eq!(
            api.get(&format!("queues/%2F/{queue}?columns=messages,messages_delayed,delivery_limit")),
            json!({ "messages": 1, "messages_delayed": 1, "delivery_limit": 5 })
        );
        channel.send("log", ["ages"]);
        channel.await_ready("log", 0);
        assert_eq!(api.status("POST", "queues/%2F/log/move", json!({ "to": queue })), 400);
    });
}

#[test]
fn a_policy_gives_a_live_exchange_an_alternate() {
    with_api(|broker, api| {
        let channel = broker.channel();
        let (exchange, queue) = (channel.exchange("main", "direct"), channel.bound_queue("rest", "amq.fanout", ""));
        channel.publish(&exchange, "", "lost");
        api.put("policies/%2F/p", json!({ "pattern": "^main", "definition": { "alternate-exchange": "amq.fanout" } }));
        channel.publish(&exchange, "", "kept");
        assert_eq!(channel.drain(&queue), ["kept"]);
        assert_eq!(api.get(&format!("exchanges/%2F/{exchange}"))["policy"], "p");
    });
}

#[test]
fn a_policymaker_diverts_only_what_they_may_read_to_where_they_may_write() {
    with_api(|_, guest| {
        guest.put("queues/%2F/theirs", Value::Null);
        guest.put("exchanges/%2F/theirs", Value::Null);
        let api = guest.user("app", "policymaker", Some("^own"));
        for key in ["dead-letter-exchange", "alternate-exchange"] {
            for (pattern, target, status) in [("^own", "theirs", 401), ("^theirs", "own", 401), ("^own", "own", 201)] {
                let policy = json!({ "pattern": pattern, "definition": { key: target } });
                assert_eq!(
                    api.status("PUT", &format!("policies/%2F/{key}"), policy),
                    status,
                    "{key} {pattern} {target}"
                );
            }
        }
    });
}

#[test]
fn a_virtual_host_keeps_to_its_limits() {
    with_api(|broker, api| {
        api.put("vhost-limits/%2F/max-queues", json!({ "value": 1 }));
        api.put("vhost-limits/%2F/max-connections", json!({ "value": 1 }));
        // The API's own connections don't count.
        let _only = broker.channel();
        assert_eq!(["a", "b"].map(|name| api.status("PUT", &format!("queues/%2F/{name}"), Value::Null)), [201, 400]);
        let vhost = json!({ "name": "/", "limits": { "max-queues": 2 } });
        api.post("definitions", json!({ "vhosts": [vhost], "queues": [{ "vhost": "/", "name": "imported" }] }));
        api.delete("vhost-limits/%2F/max-queues");
        api.put("queues/%2F/b", Value::Null);
        assert_eq!(api.get("vhost-limits"), json!([{ "vhost": "/", "value": { "max-connections": 1 } }]));
    });
}
