//! More messages than anyone takes.

use std::io::{ErrorKind, Read};
use std::thread;
use std::time::Duration;

use shardmq::amqp::method::*;
use shardmq::amqp::{Properties, Value};
use shardmq::limits::{KIB, MIB};

use super::{Case, refused};
use crate::client::{Client, dying_into, no_arguments, persistent, through};
use crate::subject::{MESSAGE_BYTES_MAX, Subject};
use crate::support::eventually;
use crate::support::raw::{NO_PROPERTIES, to_queue};

pub const CASES: &[Case] = &[
    Case { name: "fast-publishers", memory_limit_mib: 128, sizes: &[50_000, 500_000], offend: fast_publishers },
    Case { name: "purge", memory_limit_mib: 128, sizes: &[1_000_000, 10_000_000], offend: purge },
    Case { name: "never-ack", memory_limit_mib: 128, sizes: &[500_000, 5_000_000], offend: never_ack },
    Case { name: "never-read", memory_limit_mib: 128, sizes: &[15, 150], offend: never_read },
    Case { name: "unread-gets", memory_limit_mib: 128, sizes: &[15, 150], offend: unread_gets },
    Case { name: "unread-returns", memory_limit_mib: 128, sizes: &[15, 150], offend: unread_returns },
    Case { name: "endless-transactions", memory_limit_mib: 128, sizes: &[1], offend: endless_transactions },
    Case { name: "dead-letter-loops", memory_limit_mib: 128, sizes: &[5_000, 50_000], offend: dead_letter_loops },
];

/// Long enough for the broker to do all that it is going to.
const SETTLING: Duration = Duration::from_millis(300);

/// A client that has put so many messages into the queue `backlog`.
fn backlog(subject: &Subject, body_bytes: usize, count: usize) -> Client {
    let mut client = subject.client();
    client.declare("backlog", &no_arguments());
    client.flood(to_queue("backlog"), NO_PROPERTIES, body_bytes, count);
    assert_eq!(client.ready("backlog"), count);
    client
}

/// Four publish, half of them persistently, and one consumer takes a message a millisecond.
fn fast_publishers(subject: &Subject, messages: usize) -> String {
    let mut consumer = backlog(subject, 0, 0);
    consumer.prefetch(1);
    consumer.consume("backlog", "slow");
    let mut taken = 0;
    thread::scope(|scope| {
        let publishers = [true, false, true, false].map(|is_persistent| {
            scope.spawn(move || {
                let properties = if is_persistent { persistent(Properties::default()) } else { NO_PROPERTIES.into() };
                let mut publisher = subject.client();
                publisher.flood(to_queue("backlog"), &properties, KIB, messages / 4);
                publisher.ready("backlog");
            })
        });
        while !publishers.iter().all(|publisher| publisher.is_finished()) {
            let (tag, _) = consumer.delivery();
            consumer.ack(tag);
            taken += 1;
            thread::sleep(Duration::from_millis(1));
        }
    });
    drop(consumer);
    let mut observer = subject.client();
    eventually(messages - taken, || observer.ready("backlog"));
    format!("is paced by the disk; {} wait there", messages - taken)
}

fn purge(subject: &Subject, messages: usize) -> String {
    let purged = QueuePurgeOk { message_count: messages as u32 };
    backlog(subject, 16, messages).call(1, QueuePurge { queue: "backlog", ..Default::default() }, purged);
    "purges them all".to_owned()
}

/// Competing consumers get single messages, which are the dearest to keep track of.
fn never_ack(subject: &Subject, messages: usize) -> String {
    let mut publisher = backlog(subject, 16, messages);
    let mut consumer = subject.client();
    let tags = ["a", "b", "c", "d", "e", "f", "g", "h"];
    for consumer_tag in tags {
        consumer.send(1, BasicConsume { queue: "backlog", consumer_tag, ..Default::default() });
    }
    consumer.socket.set_read_timeout(Some(SETTLING)).unwrap();
    let (mut sink, mut ready) = (vec![0; MIB], usize::MAX);
    loop {
        match consumer.socket.read(&mut sink) {
            Ok(count) => assert_ne!(count, 0, "the consumer is disconnected"),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::WouldBlock);
                if std::mem::replace(&mut ready, publisher.ready("backlog")) == ready {
                    break;
                }
            }
        }
    }
    drop(consumer);
    eventually(messages, || publisher.ready("backlog"));
    format!("waits after {} messages, which all come back", messages - ready)
}

/// Each of `clients` does `ask` and never reads. Returns how many messages they have been given.
fn leave_unread(subject: &Subject, clients: usize, ask: impl Fn(&mut Client)) -> usize {
    let mut publisher = backlog(subject, MESSAGE_BYTES_MAX, clients);
    let mut stalled: Vec<Client> = (0..clients).map(|_| subject.client()).collect();
    stalled.iter_mut().for_each(ask);
    thread::sleep(4 * SETTLING);
    let given = clients - publisher.ready("backlog");
    drop(stalled);
    eventually(clients, || publisher.ready("backlog"));
    given
}

fn never_read(subject: &Subject, consumers: usize) -> String {
    let consume = |client: &mut Client| client.send(1, BasicConsume { queue: "backlog", ..Default::default() });
    format!("waits after {} messages of 4 MiB", leave_unread(subject, consumers, consume))
}

fn unread_gets(subject: &Subject, clients: usize) -> String {
    let get = |client: &mut Client| client.send(1, BasicGet { queue: "backlog", ..Default::default() });
    format!("gets {} messages of 4 MiB", leave_unread(subject, clients, get))
}

fn unread_returns(subject: &Subject, clients: usize) -> String {
    let mut stalled: Vec<Client> = (0..clients).map(|_| subject.client()).collect();
    let unroutable = BasicPublish { mandatory: true, ..to_queue("nowhere") };
    stalled.iter_mut().for_each(|client| client.flood(unroutable, NO_PROPERTIES, MESSAGE_BYTES_MAX, 1));
    let refusals: Vec<_> = stalled.iter_mut().filter_map(|client| client.skip_to(BasicReturn::ID).err()).collect();
    let returned = clients - refusals.len();
    let rest =
        refusals.into_iter().next_back().map(|refusal| format!("; then {}", refused(refusal, 406, "returns and gets")));
    format!("has {returned} messages of 4 MiB returned{}", rest.unwrap_or_default())
}

/// Eight connections publish a gigabyte between them, and never commit.
fn endless_transactions(subject: &Subject, _: usize) -> String {
    backlog(subject, 0, 0);
    let transact = || {
        let mut client = subject.client();
        client.call(1, TxSelect {}, TxSelectOk {});
        client.flood(to_queue("backlog"), NO_PROPERTIES, KIB, 128 * KIB);
        refused(client.skip_to(TxCommitOk::ID).unwrap_err(), 406, "unfinished messages and transactions")
    };
    let [outcome, ..] = thread::scope(|scope| [(); 8].map(|()| scope.spawn(transact)).map(|one| one.join().unwrap()));
    outcome
}

/// One ring of queues expires messages at once, and one overflows: the broker ends both loops. In
/// a third a consumer rejects each message, which is a loop that only it may end.
fn dead_letter_loops(subject: &Subject, messages: usize) -> String {
    let mut client = subject.client();
    for limit in ["x-message-ttl", "x-max-length"] {
        let ring: Vec<String> = (0..4).map(|number| format!("{limit}-{number}")).collect();
        for (queue, next) in ring.iter().zip(ring.iter().cycle().skip(1)) {
            client.declare(queue, &dying_into(next).with(limit, Value::I32(0)));
        }
        client.flood(through("", &ring[0]), &persistent(Properties::default()), KIB, messages);
    }
    client.declare("rejected", &dying_into("rejected"));
    client.flood(to_queue("rejected"), NO_PROPERTIES, KIB, 1000);
    client.consume("rejected", "rejecting");
    for _ in 0..messages {
        let (delivery_tag, _) = client.delivery();
        client.send(1, BasicReject { delivery_tag, requeue: false });
    }
    drop(client);
    let mut observer = subject.client();
    eventually(1000, || observer.ready("rejected"));
    eventually(1000, || subject.api.get("overview")["queue_totals"]["messages"].as_u64().unwrap());
    "loses what circles by itself, and keeps what it rejects".to_owned()
}
