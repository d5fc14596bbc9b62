//! Who may do what: logins, tags, virtual hosts and permissions.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use shardmq::limits::LOGIN_REFUSAL_DELAY_MS;

use crate::http::with_api;

/// Who is let in, by the initials of their tags: administrator, monitoring (o), policymaker and
/// management; `x` has management, but no permission in `/`. Then the answer that they get.
/// In this order each row finds what it needs, and the last leave nothing behind.
const ROUTES: &str = "
    aopmx 200 GET whoami overview cluster-name feature-flags vhosts vhost-limits policies operator-policies
    aopmx 200 GET exchanges queues queues/detailed bindings connections channels consumers connections/username/nobody
    aopmx 200 GET health/checks/alarms health/checks/local-alarms health/checks/virtual-hosts health/checks/is-in-service
    aopmx 200 GET health/checks/ready-to-serve-clients health/checks/node-is-quorum-critical
    aopmx 200 GET health/checks/metadata-store/initialized health/checks/protocol-listener/amqp091
    aopmx 503 GET health/checks/port-listener/1
    aopmx 404 GET connections/none connections/none/channels channels/none queues/none
    aopmx 404 DELETE connections/none
    a     204 DELETE connections/username/nobody
    aopm  200 GET aliveness-test/%2F vhost-limits/%2F policies/%2F operator-policies/%2F exchanges/%2F queues/%2F/
    aopm  200 GET bindings/%2F consumers/%2F vhosts/%2F/connections vhosts/%2F/channels
    aopm  201 PUT queues/%2F/q exchanges/%2F/x
    aopm  201 POST bindings/%2F/e/x/q/q bindings/%2F/e/amq.direct/e/x
    aopm  200 GET queues/%2F/q queues/%2F/q/bindings exchanges/%2F/x bindings/%2F/e/x/q/q bindings/%2F/e/x/q/q/k
    aopm  200 GET exchanges/%2F/x/bindings/source exchanges/%2F/x/bindings/destination
    aopm  200 POST exchanges/%2F/x/publish queues/%2F/q/get
    aopm  204 DELETE bindings/%2F/e/x/q/q/k bindings/%2F/e/amq.direct/e/x/k queues/%2F/q/contents
    aopm  204 DELETE queues/%2F/q exchanges/%2F/x
    ap    201 PUT policies/%2F/p
    ap    200 GET policies/%2F/p parameters parameters/shovel parameters/shovel/%2F global-parameters
    ap    204 DELETE policies/%2F/p
    ap    404 GET operator-policies/%2F/p
    ao    200 GET nodes healthchecks/node
    ao    404 GET nodes/none healthchecks/node/none
    a     201 PUT vhosts/v users/u permissions/v/u operator-policies/v/p
    a     204 PUT vhost-limits/v/max-queues
    a     200 GET vhosts/v vhosts/v/permissions vhosts/v/topic-permissions topic-permissions definitions definitions/v
    a     200 GET users users/u users/without-permissions users/u/permissions users/u/topic-permissions
    a     200 GET permissions permissions/v/u
    a     200 POST definitions definitions/v
    a     204 POST users/bulk-delete
    a     204 DELETE operator-policies/v/p vhost-limits/v/max-queues permissions/v/u users/u vhosts/v
";

#[test]
fn every_route_answers_each_kind_of_user() {
    // Each route takes from this what it needs.
    let body = json!({
        "routing_key": "k", "payload": "", "count": 1, "ackmode": "ack_requeue_true", "value": 1, "tags": "", "users": [],
        "pattern": "^none$", "definition": { "max-length": 1 }, "configure": "", "write": "", "read": "",
    });
    with_api(|_, guest| {
        let users = [
            ('a', guest.user("a", "administrator", Some(".*"))),
            ('o', guest.user("o", "monitoring", Some(".*"))),
            ('p', guest.user("p", "policymaker", Some(".*"))),
            ('m', guest.user("m", "management", Some(".*"))),
            ('x', guest.user("x", "management", None)),
            ('n', guest.user("n", "", Some(".*"))),
            ('-', guest.header("authorization", "")),
        ];
        for (initial, api) in users {
            for row in ROUTES.trim().lines() {
                let words: Vec<&str> = row.split_whitespace().collect();
                let [allowed, status, method, ref paths @ ..] = words[..] else { panic!("{row}") };
                let expected = if allowed.contains(initial) { status.parse().unwrap() } else { 401 };
                for path in paths {
                    let (status, answer) = api.send(method, path, &body);
                    assert_eq!(status, expected, "{method} {path} as {initial}: {answer}");
                }
            }
        }
    });
}

#[test]
fn permissions_hold_as_over_amqp() {
    with_api(|_, guest| {
        guest.put("queues/%2F/theirs", Value::Null);
        let api = guest.user("app", "management", Some("^own"));
        api.put("queues/%2F/own", Value::Null);
        for (method, path, body) in [
            ("PUT", "queues/%2F/other", Value::Null),
            ("PUT", "queues/%2F/own2", json!({ "arguments": { "x-dead-letter-exchange": "amq.direct" } })),
            ("DELETE", "queues/%2F/theirs", Value::Null),
            ("DELETE", "queues/%2F/theirs/contents", Value::Null),
            ("POST", "queues/%2F/theirs/get", json!({ "count": 1, "ackmode": "ack_requeue_true" })),
            ("POST", "exchanges/%2F/amq.default/publish", json!({ "routing_key": "theirs", "payload": "" })),
            ("POST", "bindings/%2F/e/amq.topic/q/own", Value::Null),
        ] {
            assert_eq!(api.status(method, path, body), 401, "{method} {path}");
        }
    });
}

#[test]
fn listings_show_only_what_is_the_users_to_see() {
    with_api(|broker, guest| {
        let channel = broker.channel();
        let _consumer = channel.consume(&channel.queue("queue"));
        let (outsider, monitor) = (guest.user("x", "management", None), guest.user("o", "monitoring", None));
        for path in ["queues", "exchanges", "bindings", "consumers", "connections", "channels", "vhosts"] {
            assert_eq!(outsider.get(path), json!([]), "{path}");
            assert_ne!(guest.get(path), json!([]), "{path}");
        }
        let totals = json!({ "connections": 1, "channels": 1, "consumers": 1, "queues": 1, "exchanges": 8 });
        assert_eq!(monitor.get("overview")["object_totals"], totals);
        assert_eq!(outsider.get("overview")["object_totals"]["queues"], 0);

        let name = monitor.get("connections")[0]["name"].as_str().unwrap().replace(' ', "%20").replace('>', "%3E");
        let path = format!("connections/{name}");
        let statuses = [&outsider, &monitor, &guest].map(|api| api.status("DELETE", &path, Value::Null));
        assert_eq!(statuses, [404, 401, 204]);
        assert_eq!(guest.get("connections"), json!([]));
    });
}

#[test]
fn web_pages_and_proxies_get_nowhere_as_guest() {
    with_api(|_, guest| {
        let user = guest.user("user", "management", None);
        for (name, value, as_guest, as_user) in [
            ("host", "localhost:15672", 200, 200),
            ("host", "[::1]:15672", 200, 200),
            ("host", "rebound.example", 401, 200),
            ("host", "127.0.0.1.example", 401, 200),
            ("x-forwarded-for", "192.0.2.1", 401, 200),
            ("origin", "https://other.example", 403, 403),
            ("origin", "null", 403, 403),
            ("sec-fetch-site", "cross-site", 403, 403),
        ] {
            let statuses = [&guest, &user].map(|api| api.header(name, value).status("GET", "whoami", Value::Null));
            assert_eq!(statuses, [as_guest, as_user], "{name}: {value}");
        }
    });
}

#[test]
fn a_wrong_password_is_refused_late_and_never_logged() {
    with_api(|broker, guest| {
        guest.put("users/ann", json!({ "password": "right-secret", "tags": "management" }));
        assert_eq!(guest.login("ann", "right-secret").get("whoami")["name"], "ann");
        for (user, password) in [("ann", "wrong-secret"), ("misplaced-secret", "ann")] {
            let began = Instant::now();
            assert_eq!(guest.login(user, password).status("GET", "whoami", Value::Null), 401);
            assert!(began.elapsed() >= Duration::from_millis(LOGIN_REFUSAL_DELAY_MS));
        }
        assert!(!broker.process().log().concat().contains("secret"));
    });
}
