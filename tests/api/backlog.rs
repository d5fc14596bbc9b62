//! Browsing, moving and pausing.

use std::ops::Range;

use serde_json::{Value, json};

use crate::http::{Api, HTTP, with_api};
use crate::support::*;

fn payloads(page: &Value) -> Vec<&str> {
    page["items"].as_array().unwrap().iter().map(|item| item["payload"].as_str().unwrap().trim_end()).collect()
}

fn browse(api: &Api, queue: &str, query: &str) -> Value {
    api.get(&format!("queues/%2F/{queue}/messages?{query}"))
}

/// Numbered persistent messages of a KiB.
fn fill(channel: &Channel, queue: &str, range: Range<usize>) {
    channel.publish_all("", range.map(|number| (queue, format!("{number:<1024}"), persistent())));
}

fn all_of(api: &Api, queue: &str) -> Vec<String> {
    let (mut found, mut from) = (Vec::new(), String::new());
    loop {
        let page = browse(api, queue, &format!("count=500&truncate=8{from}"));
        found.extend(payloads(&page).into_iter().map(String::from));
        let Some(next) = page["next"].as_str() else { return found };
        from = format!("&from={next}");
    }
}

fn restart(broker: &mut Broker) -> Api {
    broker.restart_with(&HTTP);
    Api::of(broker)
}

#[test]
fn a_restart_flags_nothing_in_a_stream() {
    with_api(|broker, _| {
        let channel = broker.channel();
        let stream = channel.durable_queue("log", table! { "x-queue-type" => "stream" });
        fill(&channel, &stream, 0..1);
        broker.kill();
        broker.start(1, &HTTP);
        assert_eq!(browse(&Api::of(broker), &stream, "")["items"][0]["redelivered"], false);
    });
}

#[test]
fn browsing_shows_ready_messages_in_order_and_changes_nothing() {
    with_api(|broker, api| {
        let channel = broker.channel();
        let queue = channel.queue_with("q", table! { "x-max-priority" => 9 });
        channel.send(&queue, ["held", "requeued", "é", "last"]);
        let (_held, requeued) = (channel.get(&queue), channel.get(&queue));
        channel.requeue(requeued.tag);
        channel.send_with(&queue, "urgent", properties().with_priority(9));

        let page = browse(&api, &queue, "count=2");
        assert_eq!((payloads(&page), &page["messages_ready"]), (vec!["urgent", "requeued"], &json!(4)));
        assert_eq!([&page["items"][0]["redelivered"], &page["items"][1]["redelivered"]], [false, true]);
        assert_eq!(page["items"][0]["properties"], json!({ "priority": 9 }));
        let rest = browse(&api, &queue, &format!("count=2&truncate=1&from={}", page["next"].as_str().unwrap()));
        assert_eq!((payloads(&rest), &rest["next"]), (vec!["", "l"], &Value::Null));
        assert_eq!(rest["items"][0]["payload_bytes"], 2);
        assert_eq!(payloads(&browse(&api, &queue, "position=3&encoding=base64")), ["bGFzdA=="]);
        assert!(payloads(&browse(&api, &queue, &format!("position={}", u64::MAX))).is_empty());
        for query in ["count=0", "count=501", "from=x", "position=-1"] {
            assert_eq!(api.status("GET", &format!("queues/%2F/{queue}/messages?{query}"), Value::Null), 400, "{query}");
        }
        let left = [(); 4].map(|()| channel.get(&queue));
        assert_eq!(bodies(&left), ["urgent", "requeued", "é", "last"]);
        assert_eq!(left.map(|message| message.redelivered), [false, true, false, false]);
    });
}

#[test]
fn a_backlog_on_disk_is_browsed_past_its_gaps_and_stays_there() {
    with_api(|broker, _| {
        let channel = broker.channel();
        let queue = channel.durable_queue("q", table! {});
        for start in (0..4000).step_by(1000) {
            fill(&channel, &queue, start..start + 1000);
            channel.send(&queue, ["transient"; 3]);
        }
        let api = restart(broker);
        for position in [3998, 0, 999, 2500] {
            let page = browse(&api, &queue, &format!("position={position}&count=2"));
            assert_eq!(payloads(&page), numbers(position..position + 2));
        }
        assert_eq!(all_of(&api, &queue), numbers(0..4000));
        assert_eq!(api.get(&format!("queues/%2F/{queue}"))["memory"], 0);
        assert_eq!(broker.channel().get(&queue).body.trim_end(), "0");
    });
}

#[test]
fn a_move_keeps_order_and_properties() {
    with_api(|broker, api| {
        let channel = broker.channel();
        let (source, bystander) = (channel.queue("source"), channel.queue("bystander"));
        channel.bind("amq.fanout", &source, "");
        let sent = headers(table! { "CC" => [&bystander] }).with_user_id("guest".into());
        let operator = api.user("operator", "management", Some(".*"));
        for target in channel.several_queues() {
            (0..4).for_each(|number| channel.publish_with("amq.fanout", "key", &number.to_string(), sent.clone()));
            let path = format!("queues/%2F/{source}/move");
            let third = browse(&api, &source, "")["items"][2]["id"].clone();
            assert_eq!(operator.post(&path, json!({ "to": target, "ids": [third, "99999"] }))["moved"], 1);
            assert_eq!(
                operator.post(&path, json!({ "to": target, "count": 2 })),
                json!({ "moved": 2, "targets": { &target: 2 }, "left": {}, "messages_ready": 1 })
            );
            assert_eq!(operator.post(&path, json!({ "to": target }))["messages_ready"], 0);
            let first = channel.get(&target);
            assert_eq!((&*first.body, &*first.exchange, &*first.routing_key), ("2", "amq.fanout", "key"));
            assert_eq!((first.properties, first.redelivered), (sent.clone(), false));
            assert_eq!(channel.drain(&target), ["0", "1", "3"]);
        }
        assert_eq!(channel.ready(&bystander), 0);
    });
}

#[test]
fn a_full_target_loses_nothing() {
    with_api(|broker, api| {
        let channel = broker.channel();
        for overflow in ["drop-head", "reject-publish", "reject-publish-dlx"] {
            let source = channel.queue(&format!("source-{overflow}"));
            let limits = table! { "x-max-length" => 3, "x-overflow" => overflow, "x-dead-letter-exchange" => "none" };
            let target = channel.queue_with(overflow, limits);
            fill(&channel, &source, 0..700);
            let answer = api.post(&format!("queues/%2F/{source}/move"), json!({ "to": target }));
            assert_eq!((&answer["moved"], &answer["left"]), (&json!(3), &json!({ "refused": 697 })));
            assert_eq!((all_of(&api, &target), all_of(&api, &source)), (numbers(0..3), numbers(3..700)));
            assert!(!channel.get(&source).redelivered);
        }
    });
}

#[test]
fn dead_letters_go_back_to_where_they_died() {
    with_api(|broker, api| {
        let channel = broker.channel();
        let dead = channel.quorum_queue("dead", table! {});
        let route = table! { "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => &dead };
        let [one, other, gone] = ["one", "other", "gone"].map(|label| channel.queue_with(label, route.clone()));
        channel.send(&dead, ["alive"]);
        for (count, (queue, body)) in (2..).zip([(&one, "a"), (&gone, "orphan"), (&other, "b"), (&one, "c")]) {
            channel.bind("amq.direct", queue, body);
            channel.publish("amq.direct", body, body);
            channel.reject(channel.get(queue).tag);
            channel.await_ready(&dead, count);
        }
        channel.delete_queue(&gone);
        assert_eq!(
            api.post(&format!("queues/%2F/{dead}/retry"), Value::Null),
            json!({
                "moved": 3, "targets": { &one: 2, &other: 1 },
                "left": { "not_dead_letter": 1, "no_such_queue": 1 }, "messages_ready": 2,
            })
        );
        assert_eq!(channel.drain(&one), ["a", "c"]);
        let back = channel.get(&other);
        assert_eq!((&*back.exchange, &*back.routing_key, back.deaths().len()), ("amq.direct", "b", 1));
        channel.ack(back.tag);

        restart(broker);
        let channel = broker.channel();
        let left = [(); 2].map(|()| channel.get(&dead));
        assert_eq!(bodies(&left), ["alive", "orphan"]);
        assert!(left.iter().all(|message| !message.redelivered && message.delivery_count().is_none()));
    });
}

#[test]
fn a_retry_ends_though_its_messages_die_again_at_once() {
    with_api(|broker, api| {
        let channel = broker.channel();
        let dead = channel.queue("dead");
        let doomed =
            table! { "x-message-ttl" => 0, "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => &dead };
        fill(&channel, &channel.queue_with("doomed", doomed), 0..1500);
        channel.await_ready(&dead, 1500);
        assert_eq!(api.post(&format!("queues/%2F/{dead}/retry"), Value::Null)["moved"], 1500);
        channel.await_ready(&dead, 1500);
        assert_eq!(all_of(&api, &dead), numbers(0..1500));
    });
}

#[test]
fn a_crash_in_a_move_loses_nothing() {
    with_api(|broker, _| {
        let channel = broker.channel();
        let [source, target] = ["source", "target"].map(|label| channel.durable_queue(label, table! {}));
        fill(&channel, &source, 0..6000);
        let api = restart(broker);
        let _request = api.begin("POST", &format!("queues/%2F/{source}/move"), &json!({ "to": target }));
        let channel = broker.channel();
        eventually(true, || channel.ready(&target) > 500);
        broker.kill();
        broker.start(3, &HTTP);
        let api = Api::of(broker);
        let (arrived, stayed) = (all_of(&api, &target), all_of(&api, &source));
        assert_eq!((&arrived, &stayed), (&numbers(0..arrived.len()), &numbers(6000 - stayed.len()..6000)));
        assert!(arrived.len() + stayed.len() >= 6000, "{} and {}", arrived.len(), stayed.len());
    });
}

#[test]
fn a_paused_queue_delivers_nothing_even_after_a_restart() {
    with_api(|broker, api| {
        let channel = broker.channel();
        let (queue, parked) = (channel.durable_queue("q", table! {}), channel.queue("parked"));
        let (path, pause) = (format!("queues/%2F/{queue}"), format!("queues/%2F/{queue}/pause"));
        let consumer = channel.consume(&queue);
        api.put(&pause, Value::Null);
        ["a", "b"].into_iter().for_each(|body| channel.send_with(&queue, body, persistent()));
        assert!(channel.drain(&queue).is_empty() && consumer.cancel().is_empty());
        assert_eq!(api.post(&format!("{path}/move"), json!({ "to": parked, "count": 1 }))["moved"], 1);

        let api = restart(broker);
        let channel = broker.channel();
        let mut consumer = channel.consume(&queue);
        assert_eq!((channel.ready(&queue), &api.get(&path)["state"]), (1, &json!("paused")));
        api.delete(&pause);
        assert_eq!((&*consumer.receive().body, &api.get(&path)["state"]), ("b", &json!("running")));

        // The pause goes with its queue.
        api.put(&pause, Value::Null);
        api.delete(&path);
        api.put(&path, json!({ "durable": true }));
        assert_eq!(restart(broker).get(&path)["state"], "running");
    });
}

#[test]
fn each_takes_its_rights_and_a_sound_request() {
    with_api(|broker, api| {
        let channel = broker.channel();
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        channel.declare("private", exclusive, table! {});
        ["a", "b"].into_iter().for_each(|name| api.put(&format!("queues/%2F/{name}"), Value::Null));
        let statuses = |api: &Api, queue: &str| {
            let requests = [("GET", "messages"), ("POST", "move"), ("POST", "retry"), ("PUT", "pause")];
            requests.map(|(method, action)| {
                let body = if action == "move" { json!({ "to": "b" }) } else { Value::Null };
                api.status(method, &format!("queues/%2F/{queue}/{action}"), body)
            })
        };
        assert_eq!(statuses(&api.user("outsider", "administrator", None), "a"), [401; 4]);
        assert_eq!(statuses(&api.user("writer", "management", Some("^amq")), "a"), [401; 4]);
        assert_eq!(statuses(&api.user("owner", "management", Some("^a$")), "a"), [200, 401, 401, 204]);
        assert_eq!((statuses(&api, "private"), statuses(&api, "none")), ([400; 4], [404; 4]));
        for (body, status) in [
            (json!({}), 400),
            (json!({ "to": "a" }), 400),
            (json!({ "to": "b", "cont": 1 }), 400),
            (json!({ "to": "c" }), 404),
        ] {
            assert_eq!(api.status("POST", "queues/%2F/a/move", body), status);
        }
    });
}
