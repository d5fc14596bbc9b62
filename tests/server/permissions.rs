//! Every method that a client may send on an open connection, as a user with each set of rights.

use shardmq::amqp::TableBuf;
use shardmq::amqp::method::*;

use self::Right::*;
use crate::client::{Client, Refusal, refused};
use crate::server::{EVERYTHING, Server};
use crate::support::Raw;
use crate::support::raw::{message_frames, to_queue};

#[derive(Clone, Copy, Debug)]
enum Right {
    Configure,
    Write,
    Read,
}

const VHOST: &str = "rights";
const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// A name, the rights that it takes in the order in which they are checked, and the steps.
type Case = (&'static str, &'static [(Right, &'static str)], fn(&mut Raw) -> Result<(), Refusal>);

const Q: &str = "queue 'q'";
const X: &str = "exchange 'x'";
const Y: &str = "exchange 'y'";
const DEFAULT: &str = "exchange 'amq.default'";

/// Sends a method on channel 1, with defaults for the fields that aren't given.
macro_rules! ask {
    ($raw:expr, $method:ident { $($field:ident: $value:expr),* }) => {
        $raw.ask(1, $method { $($field: $value,)* ..Default::default() })
    };
}

fn naming(key: &str, exchange: &str) -> TableBuf {
    TableBuf::default().with(key, exchange)
}

fn publish(raw: &mut Raw, exchange: &str) -> Result<(), Refusal> {
    raw.publish(BasicPublish { exchange: exchange.as_bytes(), routing_key: b"nowhere", ..Default::default() }, b"");
    raw.sync()
}

fn tell(raw: &mut Raw, method: impl Encode) -> Result<(), Refusal> {
    raw.send(1, method);
    raw.sync()
}

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("exchange.declare", &[(Configure, X)], |raw| ask!(raw, ExchangeDeclare { exchange: "x", kind: "direct" })),
    ("exchange.declare, passive", &[], |raw| ask!(raw, ExchangeDeclare { exchange: "x", kind: "direct", passive: true })),
    ("exchange.declare, with an alternate", &[(Configure, "exchange 'a'"), (Read, "exchange 'a'"), (Write, Y)], |raw| {
        ask!(raw, ExchangeDeclare { exchange: "a", kind: "direct", arguments: naming("alternate-exchange", "y").as_table() })
    }),
    ("exchange.delete", &[(Configure, X)], |raw| ask!(raw, ExchangeDelete { exchange: "x" })),
    ("exchange.delete, missing", &[(Configure, "exchange 'no'")], |raw| ask!(raw, ExchangeDelete { exchange: "no" })),
    ("exchange.bind", &[(Write, Y), (Read, X)], |raw| ask!(raw, ExchangeBind { source: "x", destination: "y" })),
    ("exchange.unbind", &[(Write, Y), (Read, X)], |raw| ask!(raw, ExchangeUnbind { source: "x", destination: "y" })),
    ("queue.declare", &[(Configure, Q)], |raw| raw.declare("q")),
    ("queue.declare, with a line break", &[(Configure, Q)], |raw| raw.declare("q\n")),
    ("queue.declare, passive", &[], |raw| raw.counts("q").map(drop)),
    ("queue.declare, direct reply-to", &[], |raw| raw.declare(REPLY_TO)),
    ("queue.declare, with dead letters", &[(Configure, "queue 'd'"), (Read, "queue 'd'"), (Write, Y)], |raw| {
        ask!(raw, QueueDeclare { queue: "d", arguments: naming("x-dead-letter-exchange", "y").as_table() })
    }),
    ("queue.declare, dead letters by name", &[(Configure, "queue 'e'"), (Read, "queue 'e'"), (Write, DEFAULT)], |raw| {
        ask!(raw, QueueDeclare { queue: "e", arguments: naming("x-dead-letter-exchange", "").as_table() })
    }),
    ("queue.bind", &[(Write, Q), (Read, X)], |raw| ask!(raw, QueueBind { queue: "q", exchange: "x" })),
    ("queue.unbind", &[(Write, Q), (Read, X)], |raw| ask!(raw, QueueUnbind { queue: "q", exchange: "x" })),
    ("queue.purge", &[(Read, Q)], |raw| ask!(raw, QueuePurge { queue: "q" })),
    ("queue.delete", &[(Configure, Q)], |raw| ask!(raw, QueueDelete { queue: "q" })),
    ("queue.delete, missing", &[(Configure, "queue 'no'")], |raw| ask!(raw, QueueDelete { queue: "no" })),
    ("basic.publish", &[(Write, X)], |raw| publish(raw, "x")),
    ("basic.publish, by name", &[(Write, DEFAULT)], |raw| publish(raw, "")),
    ("basic.publish, in a transaction", &[(Write, X)], |raw| raw.ask(1, TxSelect {}).and_then(|()| publish(raw, "x"))),
    ("basic.consume", &[(Read, Q)], |raw| ask!(raw, BasicConsume { queue: "q" })),
    ("basic.consume, direct reply-to", &[], |raw| ask!(raw, BasicConsume { queue: REPLY_TO, no_ack: true })),
    ("basic.get", &[(Read, Q)], |raw| ask!(raw, BasicGet { queue: "q" })),
    ("basic.qos", &[], |raw| ask!(raw, BasicQos { prefetch_count: 1 })),
    ("basic.cancel", &[], |raw| ask!(raw, BasicCancel { consumer_tag: "tag" })),
    ("basic.ack", &[], |raw| tell(raw, BasicAck { delivery_tag: 0, multiple: true })),
    ("basic.nack", &[], |raw| tell(raw, BasicNack { delivery_tag: 0, multiple: true, requeue: true })),
    ("basic.reject", &[(Write, DEFAULT), (Read, Q)], |raw| {
        raw.ask(1, ConfirmSelect::default())?;
        raw.publish(to_queue("q"), b"");
        raw.reply()?;
        ask!(raw, BasicGet { queue: "q" })?;
        raw.content();
        tell(raw, BasicReject { delivery_tag: 1, requeue: false })
    }),
    ("basic.recover", &[], |raw| raw.ask(1, BasicRecover { requeue: true })),
    ("basic.recover-async", &[], |raw| tell(raw, BasicRecoverAsync { requeue: true })),
    ("confirm.select", &[], |raw| raw.ask(1, ConfirmSelect::default())),
    ("tx.commit", &[], |raw| raw.ask(1, TxSelect {}).and_then(|()| raw.ask(1, TxCommit {}))),
    ("tx.rollback", &[], |raw| raw.ask(1, TxSelect {}).and_then(|()| raw.ask(1, TxRollback {}))),
    ("channel.flow", &[], |raw| raw.ask(1, ChannelFlow { active: true })),
    ("channel.close", &[], |raw| ask!(raw, ChannelClose { reply_code: 200 })),
    ("access.request", &[], |raw| ask!(raw, AccessRequest { realm: "/data" })),
    ("connection.update-secret", &[], |raw| raw.ask(0, ConnectionUpdateSecret::default())),
    ("connection.close", &[], |raw| raw.ask(0, ConnectionClose { reply_code: 200, ..Default::default() })),
];

fn denied(right: Right, resource: &str, user: &str) -> Result<(), Refusal> {
    let right = format!("{right:?}").to_lowercase();
    refused(403, &format!("{right} access to {resource} in vhost '{VHOST}' refused for user '{user}'"))
}

fn server() -> Server {
    let server = Server::with(&[]);
    server.add_vhost(VHOST);
    server
}

#[test]
fn each_method_takes_the_rights_that_rabbitmq_asks_for() {
    let server = server();
    let mut keeper = server.connect("guest", VHOST);
    let mut wrong = Vec::new();
    for set in 0..8 {
        let (user, has) = (format!("rights-{set:03b}"), |right: Right| set & 4 >> right as u8 != 0);
        server.add_user(&user, VHOST, [Configure, Write, Read].map(|right| if has(right) { ".*" } else { "" }));
        for (name, needs, steps) in CASES {
            ask!(keeper, ExchangeDeclare { exchange: "x", kind: "direct" }).unwrap();
            ask!(keeper, ExchangeDeclare { exchange: "y", kind: "direct" }).unwrap();
            keeper.declare("q").unwrap();
            ask!(keeper, QueuePurge { queue: "q" }).unwrap();
            let missing = needs.iter().find(|(right, _)| !has(*right));
            let expected = missing.map_or(Ok(()), |&(right, resource)| denied(right, resource, &user));
            let mut raw = server.connect(&user, VHOST);
            let found = steps(&mut raw);
            raw.hang_up();
            if found != expected {
                wrong.push(format!("{name} as {user}: {found:?}, and not {expected:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn patterns_are_searched_for_in_names() {
    let server = server();
    server.add_user("ann", VHOST, [r"^(?!secret).*mine|^amq\.gen", "^amq.direct$", ""]);
    let declare = |queue| server.connect("ann", VHOST).declare(queue);
    assert_eq!(declare("all mine, all"), Ok(()));
    assert_eq!(declare(""), Ok(()));
    assert_eq!(declare("yours"), denied(Configure, "queue 'yours'", "ann"));
    assert_eq!(declare("secret of mine"), denied(Configure, "queue 'secret of mine'", "ann"));

    let mut ann = server.connect("ann", VHOST);
    assert_eq!(publish(&mut ann, "amq.direct"), Ok(()));
    assert_eq!(publish(&mut ann, "amq.topic"), denied(Write, "exchange 'amq.topic'", "ann"));
}

#[test]
fn a_refusal_does_not_tell_what_exists() {
    let server = server();
    server.add_user("ann", VHOST, [""; 3]);
    let ann = || server.connect("ann", VHOST);
    assert_eq!(ask!(ann(), BasicGet { queue: "q" }), denied(Read, Q, "ann"));
    assert_eq!(ask!(ann(), BasicConsume { queue: "q" }), denied(Read, Q, "ann"));
    assert_eq!(publish(&mut ann(), "x"), denied(Write, X, "ann"));
}

#[test]
fn only_an_impersonator_publishes_in_anothers_name() {
    let server = server();
    server.add_user("ann", VHOST, EVERYTHING);
    let publish_as = |raw: &mut Raw, user: &str| {
        let properties = [&[0, 0x10, user.len() as u8], user.as_bytes()].concat();
        raw.write(&message_frames(1, to_queue("nowhere"), &properties, b""));
        raw.sync()
    };
    let mismatch = refused(406, "user_id property set to 'bob' but authenticated user was 'ann'");
    assert_eq!(publish_as(&mut server.connect("ann", VHOST), "ann"), Ok(()));
    assert_eq!(publish_as(&mut server.connect("ann", VHOST), "bob"), mismatch);

    server.put_user("ann", "impersonator");
    let mut ann = server.connect("ann", VHOST);
    assert_eq!(publish_as(&mut ann, "bob"), Ok(()));
    server.put_user("ann", "administrator");
    assert_eq!(publish_as(&mut ann, "bob"), mismatch);
}
