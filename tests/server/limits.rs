//! Limits on connections, channels and queues hold over all shards, and what ends makes room again.

use serde_json::json;
use shardmq::amqp::method::*;

use crate::client::{Client, Refusal, refused};
use crate::server::{SHARDS, Server, assert_says, refusal_to_start};
use crate::support::raw::{TUNING, method_frame};
use crate::support::{Raw, eventually};

const LIMIT: usize = SHARDS + 1;

/// With `LIMIT` of `what`, in all.
fn limited_in_all(what: &str) -> Server {
    let server = Server::with(&[&format!("--max-{what}={LIMIT}")]);
    server.add_vhost("v");
    server
}

/// With `LIMIT` of `what` in the virtual host `v`, set before the last start.
fn limited_in_v(what: &str) -> Server {
    let mut server = Server::with(&[]);
    server.add_vhost("v");
    server.put(&format!("vhost-limits/v/max-{what}"), json!({ "value": LIMIT }));
    server.restart();
    server
}

fn enter(server: &Server, vhost: &str) -> Result<Raw, Refusal> {
    server.socket().enter("guest", vhost)
}

/// Waits until there is room for exactly `LIMIT` connections with a channel each, and takes it.
#[track_caller]
fn fill(server: &Server, complaint: &str) -> Vec<Raw> {
    let mut open = Vec::new();
    eventually(LIMIT, || {
        open.extend(enter(server, "v"));
        open.len()
    });
    assert_eq!(enter(server, "v").map(drop), refused(530, complaint));
    open
}

/// Leaves without waiting for an answer, after so many of the steps that follow a login.
fn abort_after(steps: usize, server: &Server) {
    let mut raw = server.socket();
    raw.offer_password("guest", "guest");
    let frames = [
        method_frame(0, TUNING),
        method_frame(0, ConnectionOpen { virtual_host: "v", ..Default::default() }),
        method_frame(1, ChannelOpen::default()),
        method_frame(2, ChannelOpen::default()),
        method_frame(2, ChannelClose::default()),
        method_frame(0, ConnectionClose::default()),
    ];
    raw.write(&frames[..steps].concat());
    if steps.is_multiple_of(2) { raw.hang_up() } else { drop(raw) }
}

#[track_caller]
fn room_comes_back(server: &Server, complaint: &str) {
    let abort_at_each_step = || (0..=6).for_each(|steps| (0..SHARDS).for_each(|_| abort_after(steps, server)));
    let mut open = fill(server, complaint);
    abort_at_each_step();
    open[0].ask(0, ConnectionClose::default()).unwrap();
    open[1].ask(1, BasicRecover { requeue: false }).unwrap_err();
    drop(open);
    abort_at_each_step();
    drop(fill(server, complaint));
}

#[test]
fn connections_in_all() {
    let (server, complaint) =
        (limited_in_all("connections"), "connection refused: node connection limit (4) is reached");
    room_comes_back(&server, complaint);
    let _open = fill(&server, complaint);
    assert_eq!(enter(&server, "/").map(drop), refused(530, complaint));
}

#[test]
fn channels_in_all() {
    room_comes_back(&limited_in_all("channels"), "channel refused: node channel limit (4) is reached");
}

#[test]
fn connections_in_a_vhost() {
    let (server, complaint) =
        (limited_in_v("connections"), "access to vhost 'v' refused: connection limit (4) is reached");
    room_comes_back(&server, complaint);
    let _open = fill(&server, complaint);
    assert!(enter(&server, "/").is_ok());
    server.delete("vhost-limits/v/max-connections");
    assert!(enter(&server, "v").is_ok());
}

#[test]
fn channels_in_a_vhost() {
    let (server, complaint) = (limited_in_v("channels"), "access to vhost 'v' refused: channel limit (4) is reached");
    room_comes_back(&server, complaint);
    let mut open = fill(&server, complaint);
    for _ in 0..LIMIT {
        open[0].ask(1, ChannelClose::default()).unwrap();
        open[0].open_channel(1);
        open[1].counts("missing").unwrap_err();
        open[1].open_channel(1);
    }
}

#[test]
fn a_new_limit_counts_what_is_open_already() {
    let server = Server::with(&[]);
    let mut open = [(); 2].map(|()| server.connect("guest", "/"));
    server.put("vhost-limits/%2F/max-connections", json!({ "value": 1 }));
    assert_eq!(
        enter(&server, "/").map(drop),
        refused(530, "access to vhost '/' refused: connection limit (1) is reached")
    );
    open.iter_mut().for_each(|raw| raw.sync().unwrap());
}

#[test]
fn queues_in_all_and_in_a_vhost() {
    for (server, scope) in [(limited_in_all("queues"), "cluster"), (limited_in_v("queues"), "vhost \"v\"")] {
        let declare = |queue: &str| server.connect("guest", "v").declare(queue);
        (0..LIMIT).for_each(|number| declare(&number.to_string()).unwrap());
        let complaint = format!("cannot declare queue \"more\": queue limit in {scope} (4) is reached");
        assert_eq!(declare("more"), refused(406, &complaint));
        assert_eq!(declare("0"), Ok(()));
        assert_eq!(server.connect("guest", "/").declare("more").is_ok(), scope != "cluster");
        server.connect("guest", "v").ask(1, QueueDelete { queue: "0", ..Default::default() }).unwrap();
        assert_eq!(declare("more"), Ok(()));
    }
}

#[test]
fn a_lower_limit_loses_no_queue_at_the_next_start() {
    let mut server = Server::with(&[]);
    let queues = ["a", "b", "c"];
    queues.iter().for_each(|queue| server.connect("guest", "/").declare(queue).unwrap());
    server.put("vhost-limits/%2F/max-queues", json!({ "value": 2 }));
    server.start(server.command().arg("--max-queues=1"));
    queues.iter().for_each(|queue| assert_eq!(server.connect("guest", "/").counts(queue), Ok((0, 0))));
}

#[test]
fn a_lack_of_threads_is_named_with_its_remedy() {
    let server = Server::stopped();
    // No address space holds such a stack. A limit on processes wouldn't bind root.
    let said = refusal_to_start(server.command().env("RUST_MIN_STACK", (1u64 << 60).to_string()));
    assert_says(&said, "threads that 3 shards need");
    assert_says(&said, "ulimit -u");
    assert!(!server.path("data").exists());
}
