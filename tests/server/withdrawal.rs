//! Changes to users, rights and virtual hosts act on the connections that are open.

use shardmq::amqp::method::*;

use crate::client::{Client, password_of, refused};
use crate::server::{EVERYTHING, SHARDS, Server};
use crate::support::raw::to_queue;
use crate::support::{Raw, eventually};

/// Ann has a consumer of `q` on each shard, and each of those holds a message.
fn server_with_consumers() -> (Server, [Raw; SHARDS]) {
    let server = Server::with(&[]);
    server.add_vhost("v");
    server.add_user("ann", "v", EVERYTHING);
    let consumers = [(); SHARDS].map(|()| {
        let mut ann = server.connect("ann", "v");
        ann.declare("q").unwrap();
        ann.ask(1, BasicQos { prefetch_count: 1, ..Default::default() }).unwrap();
        ann.consume("q", "tag");
        ann.publish(to_queue("q"), b"held");
        ann.receive(1, BasicDeliver::ID);
        ann.content();
        ann
    });
    (server, consumers)
}

#[track_caller]
fn assert_all_are_told(consumers: &mut [Raw], code: u16, detail: &str) {
    consumers.iter_mut().for_each(|ann| assert_eq!(ann.reply().map(drop), refused(code, detail)));
}

#[track_caller]
fn assert_messages_are_back(server: &Server) {
    let mut guest = server.connect("guest", "v");
    eventually(Ok((SHARDS as u32, 0)), || guest.counts("q"));
}

#[test]
fn deleting_a_user_closes_their_connections() {
    let (server, mut consumers) = server_with_consumers();
    server.delete("users/ann");
    assert_all_are_told(&mut consumers, 320, "user 'ann' is deleted");
    assert_messages_are_back(&server);
    assert!(!server.accepts("ann", &password_of("ann")));
}

#[test]
fn deleting_a_permission_closes_connections() {
    let (server, mut consumers) = server_with_consumers();
    server.delete("permissions/v/ann");
    assert_all_are_told(&mut consumers, 320, "access to vhost 'v' is withdrawn from user 'ann'");
    assert_messages_are_back(&server);
}

#[test]
fn deleting_a_vhost_closes_its_connections_and_no_others() {
    let (server, mut consumers) = server_with_consumers();
    let mut elsewhere = server.connect("guest", "/");
    server.delete("vhosts/v");
    assert_all_are_told(&mut consumers, 320, "vhost 'v' is down");
    assert_eq!(elsewhere.sync(), Ok(()));
}

#[test]
fn withdrawing_the_right_to_read_closes_the_channels_that_consume() {
    let (server, mut consumers) = server_with_consumers();
    server.grant("ann", "v", ["", "", "^q$"]);
    consumers.iter_mut().for_each(|ann| ann.sync().unwrap());
    server.grant("ann", "v", [".*", ".*", "^other$"]);
    assert_all_are_told(&mut consumers, 403, "read access to queue 'q' in vhost 'v' refused for user 'ann'");
    assert_messages_are_back(&server);
    consumers.iter_mut().for_each(|ann| ann.open_channel(1));
}

#[test]
fn withdrawing_the_right_to_write_stops_the_next_publish() {
    let server = Server::with(&[]);
    for pattern in [".*", "default"] {
        server.add_user("ann", "/", ["", pattern, ""]);
        let mut ann = server.connect("ann", "/");
        ann.publish(to_queue("q"), b"");
        assert_eq!(ann.sync(), Ok(()));
        server.grant("ann", "/", ["", "other", ""]);
        ann.publish(to_queue("q"), b"");
        assert_eq!(
            ann.sync(),
            refused(403, "write access to exchange 'amq.default' in vhost '/' refused for user 'ann'")
        );
    }
}

#[test]
fn a_login_does_not_pass_to_a_later_user_of_the_same_name() {
    let server = Server::with(&[]);
    server.put_user("ann", "");
    let mut halfway = server.socket();
    halfway.offer_password("ann", &password_of("ann"));
    assert!(halfway.is_accepted());
    server.delete("users/ann");
    server.put("users/ann", serde_json::json!({ "password": "another", "tags": "" }));
    server.grant("ann", "/", EVERYTHING);
    assert_eq!(halfway.reply().map(drop), refused(320, "user 'ann' is deleted"));
}
