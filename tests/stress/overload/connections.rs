//! Connections that are too many, too slow, or never finish what they begin.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use shardmq::amqp::PROTOCOL_HEADER;
use shardmq::amqp::method::*;
use shardmq::limits::{HANDSHAKE_TIMEOUT_MS, KIB, MIB};

use super::{Case, refused};
use crate::client::{Client, no_arguments};
use crate::subject::{MESSAGE_BYTES_MAX, OPEN_FILES, Subject};
use crate::support::raw::{NO_PROPERTIES, message_frames, to_queue};
use crate::support::{PATIENCE, eventually};

pub const CASES: &[Case] = &[
    Case { name: "slow-clients", memory_limit_mib: 128, sizes: &[3000], offend: slow_clients },
    Case { name: "half-sent", memory_limit_mib: 128, sizes: &[30, 300], offend: half_sent },
    Case { name: "connections", memory_limit_mib: 128, sizes: &[2 * OPEN_FILES], offend: too_many },
    Case { name: "http-bodies", memory_limit_mib: 128, sizes: &[20, 200], offend: http_bodies },
];

/// A third say nothing, a third shake hands at a byte a second, and a third publish at that pace.
fn slow_clients(subject: &Subject, clients: usize) -> String {
    let mut observer = subject.client();
    observer.declare("slow", &no_arguments());
    let sockets = || (0..clients / 3).map(|_| TcpStream::connect(subject.address).unwrap()).collect::<Vec<_>>();
    let mut publishers: Vec<Client> = (0..clients / 3).map(|_| subject.client()).collect();
    let (silent, shaking) = (sockets(), sockets());
    let message = message_frames(1, to_queue("slow"), NO_PROPERTIES, b"at last");
    let seconds = HANDSHAKE_TIMEOUT_MS as usize / 1000;
    for second in 0..seconds {
        for mut socket in &shaking {
            // This fails once the broker has closed it.
            _ = socket.write(&[*PROTOCOL_HEADER.get(second).unwrap_or(&1)]);
        }
        publishers.iter_mut().for_each(|publisher| publisher.write(&message[second..=second]));
        thread::sleep(Duration::from_secs(1));
    }
    silent.iter().chain(&shaking).for_each(|socket| _ = until_closed(socket));
    publishers.iter_mut().for_each(|publisher| publisher.write(&message[seconds..]));
    eventually(publishers.len(), || observer.ready("slow"));
    "is closed if the handshake takes 10 s, and otherwise served".to_owned()
}

fn until_closed(mut socket: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    bytes
}

/// Writes to all in turn, until each has taken `bytes` or none has taken any for a while.
/// Returns how much each has taken. One that the broker has closed takes no more.
fn push<'s>(sockets: impl Iterator<Item = &'s TcpStream>, bytes: &[u8]) -> Vec<usize> {
    let mut sockets: Vec<_> = sockets.map(|socket| (socket, 0)).collect();
    sockets.iter().for_each(|(socket, _)| socket.set_nonblocking(true).unwrap());
    let mut progressed = Instant::now();
    while progressed.elapsed() < Duration::from_millis(300) {
        for (socket, sent) in &mut sockets {
            if let Ok(count @ 1..) = socket.write(&bytes[*sent..bytes.len().min(*sent + 256 * KIB)]) {
                (*sent, progressed) = (*sent + count, Instant::now());
            }
        }
        thread::sleep(Duration::from_millis(1));
    }
    sockets.iter().for_each(|(socket, _)| socket.set_nonblocking(false).unwrap());
    sockets.into_iter().map(|(_, sent)| sent).collect()
}

/// All send the largest message but for its last byte. Later they finish.
fn half_sent(subject: &Subject, clients: usize) -> String {
    let mut observer = subject.client();
    observer.declare("large", &no_arguments());
    let message = message_frames(1, to_queue("large"), NO_PROPERTIES, &vec![0; MESSAGE_BYTES_MAX]);
    let publishers: Vec<Client> = (0..clients).map(|_| subject.client()).collect();
    let sent = push(publishers.iter().map(|publisher| &publisher.socket), &message[..message.len() - 1]);
    assert_eq!(observer.ready("large"), 0);
    let refusals: Vec<String> = thread::scope(|scope| {
        let finish = |(mut publisher, sent): (Client, usize)| {
            let rest = &message[sent..];
            scope.spawn(move || {
                publisher.write(rest);
                publisher.send(1, ChannelFlow { active: true });
                publisher.skip_to(ChannelFlowOk::ID).err().map(|refusal| refused(refusal, 406, "unfinished messages"))
            })
        };
        let threads: Vec<_> = publishers.into_iter().zip(sent).map(finish).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
    });
    eventually(clients - refusals.len(), || observer.ready("large"));
    let rest = refusals.first().map(|refusal| format!("; {} get {refusal}", refusals.len()));
    format!("takes turns, and {} arrive{}", clients - refusals.len(), rest.unwrap_or_default())
}

fn too_many(subject: &Subject, attempts: usize) -> String {
    let (mut open, descriptors) = (Vec::new(), subject.descriptors());
    let refusal = loop {
        match Client::open(subject.address, "/") {
            Ok(client) => open.push(client),
            Err(refusal) => break refused(refusal, 530, "limit"),
        }
    };
    let (admitted, began) = (open.len(), Instant::now());
    // These come faster than they can be told why not.
    let surplus: Vec<_> = (admitted..attempts).map(|_| TcpStream::connect(subject.address).unwrap()).collect();
    until_closed(surplus.last().unwrap());
    assert!(began.elapsed() < Duration::from_millis(HANDSHAKE_TIMEOUT_MS), "the last has been kept waiting");
    open.last_mut().unwrap().round_trip(1);
    drop((open, surplus));
    eventually(true, || subject.descriptors() <= descriptors + 2 * subject.shards);
    subject.client();
    format!("has {admitted}; then {refusal}, or a closed socket")
}

/// Half announce a gigabyte, and half send chunks without end.
fn http_bodies(subject: &Subject, clients: usize) -> String {
    let chunks = format!("10000\r\n{}\r\n", " ".repeat(64 * KIB)).repeat(24 * MIB / (64 * KIB));
    let request = |framing: &str| {
        let mut socket = TcpStream::connect(subject.api.address).unwrap();
        let head = "POST /api/exchanges/%2F/amq.direct/publish HTTP/1.1\r\nhost: localhost";
        write!(socket, "{head}\r\nauthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n{framing}\r\n\r\n").unwrap();
        socket
    };
    let framings = ["content-length: 1073741824", "transfer-encoding: chunked"];
    let sockets: Vec<_> = framings.into_iter().cycle().take(clients).map(request).collect();
    push(sockets.iter(), chunks.as_bytes());
    let mut statuses: Vec<_> = sockets.iter().map(until_closed).filter(|answer| !answer.is_empty()).collect();
    statuses.iter_mut().for_each(|answer| answer.truncate(12));
    statuses.dedup();
    assert_eq!(statuses.iter().map(|status| String::from_utf8_lossy(status)).collect::<Vec<_>>(), ["HTTP/1.1 400"]);
    subject.api.get("overview");
    "400, and a closed socket".to_owned()
}
