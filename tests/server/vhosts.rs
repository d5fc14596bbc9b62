//! Virtual hosts share nothing, and they and their users outlast the process.

use serde_json::json;
use shardmq::amqp::method::*;
use shardmq::amqp::{TableBuf, Value};

use crate::client::{Client, password_of, refused};
use crate::server::{EVERYTHING, Server};
use crate::support::eventually;
use crate::support::raw::to_queue;

#[test]
fn the_same_names_in_two_vhosts_are_different_things() {
    let server = Server::with(&[]);
    let expiring =
        TableBuf::default().with("x-message-ttl", Value::I32(0)).with("x-dead-letter-exchange", "amq.fanout");
    let [mut one, mut two] = ["one", "two"].map(|vhost| {
        server.add_vhost(vhost);
        let mut raw = server.connect("guest", vhost);
        raw.declare("q").unwrap();
        raw.ask(1, QueueBind { queue: "q", exchange: "amq.fanout", ..Default::default() }).unwrap();
        raw.ask(1, QueueDeclare { queue: vhost, arguments: expiring.as_table(), ..Default::default() }).unwrap();
        raw
    });
    one.publish(to_queue("q"), b"by name");
    one.publish(BasicPublish { exchange: b"amq.fanout", ..Default::default() }, b"by binding");
    one.publish(to_queue("one"), b"as a dead letter");
    one.publish(to_queue("two"), b"to nowhere");
    eventually(Ok((3, 0)), || one.counts("q"));
    assert_eq!(two.counts("q"), Ok((0, 0)));

    two.ask(1, QueueDelete { queue: "q", ..Default::default() }).unwrap();
    assert_eq!(one.counts("q"), Ok((3, 0)));
    assert_eq!(one.counts("two"), refused(404, "no queue 'two' in vhost 'one'"));
}

#[test]
fn a_user_enters_only_where_there_is_a_permission() {
    let server = Server::with(&[]);
    server.add_vhost("one");
    server.add_user("ann", "one", [""; 3]);
    let enter = |vhost| server.socket().enter("ann", vhost).map(drop);
    assert_eq!(enter("one"), Ok(()));
    assert_eq!(enter("/"), refused(530, "access to vhost '/' refused for user 'ann'"));
    assert_eq!(enter("two"), refused(530, "vhost two not found"));
}

#[test]
fn what_was_set_up_and_what_was_deleted_stay_so() {
    let mut server = Server::with(&[]);
    for vhost in ["kept", "renewed"] {
        server.add_vhost(vhost);
        server.connect("guest", vhost).declare("q").unwrap();
    }
    server.put("users/ann", json!({ "password": password_of("ann"), "tags": "" }));
    server.grant("ann", "kept", ["^ann", "", ""]);
    server.grant("ann", "renewed", EVERYTHING);
    server.add_user("bob", "kept", EVERYTHING);
    server.add_user("cat", "renewed", EVERYTHING);
    server.delete("vhosts/renewed");
    server.add_vhost("renewed");
    server.grant("cat", "renewed", EVERYTHING);
    server.delete("users/bob");
    server.put_user("bob", "");
    server.delete("vhosts/%2F");
    server.delete("users/guest");

    for restart in [Server::crash_and_restart, Server::restart] {
        restart(&mut server);
        let enter = |user, vhost| server.socket().enter(user, vhost).map(drop);
        assert!(!server.accepts("guest", "guest"));
        assert_eq!(enter("ann", "/"), refused(530, "vhost / not found"));
        assert_eq!(enter("ann", "renewed"), refused(530, "access to vhost 'renewed' refused for user 'ann'"));
        assert_eq!(enter("bob", "kept"), refused(530, "access to vhost 'kept' refused for user 'bob'"));
        assert_eq!(server.connect("cat", "renewed").counts("q"), refused(404, "no queue 'q' in vhost 'renewed'"));
        let mut ann = server.connect("ann", "kept");
        assert_eq!(ann.counts("q"), Ok((0, 0)));
        assert_eq!(ann.declare("ann's"), Ok(()));
        assert_eq!(
            ann.declare("q"),
            refused(403, "configure access to queue 'q' in vhost 'kept' refused for user 'ann'")
        );
    }
}
