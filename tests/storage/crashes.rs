//! SIGKILL at random moments, under the simulation's clients and their checks, and clean stops.
//!
//! `SHARDMQ_TEST_CRASHES=300` runs more rounds.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use shardmq::model::Millis;

use crate::clients::{Clients, Down, Ending, Network, Wire};
use crate::files::{check, segment_bytes};
use crate::support::process::Process;
use crate::support::*;

const ROUNDS: u32 = 8;

struct Sockets {
    address: SocketAddr,
    epoch: Instant,
    open: Vec<(TcpStream, Wire)>,
    /// Clients take the end of a wire for a sign that the broker is done with it, which can't be seen from here.
    closed: Vec<Wire>,
    buffer: Vec<u8>,
}

impl Sockets {
    fn new(broker: &Broker, epoch: Instant) -> Self {
        Self { address: broker.address(), epoch, open: Vec::new(), closed: Vec::new(), buffer: vec![0; 1 << 20] }
    }
}

impl Network for Sockets {
    /// The promised second, and as long again for a machine that is busy with other tests.
    const ACK_HOLDS_AFTER_MS: Millis = 2_000;

    fn now(&self) -> Millis {
        self.epoch.elapsed().as_millis() as Millis
    }

    fn connect(&mut self) -> Result<Wire, Down> {
        let (socket, wire) = (TcpStream::connect(self.address).map_err(|_| Down)?, Wire::default());
        socket.set_nodelay(true).and_then(|()| socket.set_nonblocking(true)).unwrap();
        self.open.push((socket, wire.clone()));
        Ok(wire)
    }

    fn step(&mut self) -> Result<(), Down> {
        thread::sleep(Duration::from_millis(1));
        for (socket, wire) in &mut self.open {
            let wire = &mut *wire.borrow_mut();
            let written = socket.write(&wire.to_broker).unwrap_or(0);
            wire.to_broker.drain(..written);
            match socket.read(&mut self.buffer) {
                Ok(bytes @ 1..) => wire.to_client.extend_from_slice(&self.buffer[..bytes]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => wire.is_closed = true,
            }
        }
        let ended = self.open.extract_if(.., |(_, wire)| wire.borrow().is_closed || wire.has_ended());
        self.closed.extend(ended.map(|(_, wire)| wire));
        Ok(())
    }

    fn disk_failures(&self) -> u32 {
        0
    }
}

fn crash_round(broker: &mut Broker, clients: &mut Clients, epoch: Instant, random: &mut Rng) {
    let mut sockets = Sockets::new(broker, epoch);
    clients.handle_start(&sockets);
    (0..random.usize(..600)).for_each(|_| clients.work(&mut sockets).unwrap());
    // Time for acknowledgements to reach the disk.
    if random.u8(..4) == 0 {
        (0..random.usize(..2_500)).for_each(|_| clients.listen(&mut sockets).unwrap());
    }
    clients.expect_closing();
    let ending = if random.u8(..8) == 0 { Ending::CleanStop } else { Ending::Crash };
    if ending == Ending::CleanStop {
        broker.stop();
    } else {
        thread::sleep(Duration::from_micros(random.u64(..1_000)));
        broker.kill();
    }
    // Confirms may still be in the sockets.
    while !sockets.open.is_empty() {
        sockets.step().unwrap();
    }
    clients.handle_ending(ending, &sockets);
    let errors: Vec<_> = broker.process().events().into_iter().filter(|event| event["level"] == "ERROR").collect();
    assert!(errors.is_empty(), "{errors:?}");

    while random.u8(..3) == 0 {
        let _killed_when_dropped = Process::spawn(&mut broker.command(random.usize(1..=4)));
        let longest_ms = random.choice([30, 100, 300]).unwrap();
        thread::sleep(Duration::from_micros(random.u64(..1_000 * longest_ms)));
        clients.handle_aborted_start();
    }
    let memory_limit = random.choice(["1MiB", "1MiB", "1GiB"]).unwrap();
    broker.start(random.usize(1..=4), &["--memory-limit", memory_limit]);
}

#[test]
fn promises_hold_through_sigkill() {
    let rounds = std::env::var("SHARDMQ_TEST_CRASHES").map_or(ROUNDS, |text| text.parse().expect("a number"));
    // Each data folder gets other queues and clients.
    for (seed, first) in (0..).zip((0..rounds).step_by(20)) {
        Broker::test_own(module_path!(), 2, |broker| {
            let (mut random, epoch) = (Rng::with_seed(seed), Instant::now());
            let mut clients = Clients::new(true, random.fork());
            (first..rounds).take(20).for_each(|_| crash_round(broker, &mut clients, epoch, &mut random));

            let mut sockets = Sockets::new(broker, epoch);
            clients.handle_start(&sockets);
            let left = |_: &Sockets| (segment_bytes(broker.data_dir()) > 0).then(|| "segments are left".to_owned());
            clients.drain(&mut sockets, left).unwrap();
            clients.judge::<Sockets>();
            broker.kill();
            let (intact, report) = check(broker.data_dir());
            assert!(intact, "{report}");
            broker.start(1, &[]);
        });
    }
}

#[apply(on_shardmq)]
fn after_a_clean_stop_every_ack_holds_and_only_the_delivered_are_flagged(broker: &mut Broker) {
    let channel = broker.channel();
    let queue = channel.durable_queue("work", table! {});
    channel.publish_all("", numbers(0..6).into_iter().map(|body| (&queue, body, persistent())));
    let tags = [(); 4].map(|()| channel.get(&queue).tag);
    channel.ack(tags[0]);
    channel.requeue(tags[1]);
    channel.ack(tags[3]);
    channel.round_trip();
    broker.restart();
    broker.restart();

    let channel = broker.channel();
    assert_eq!(channel.ready(&queue), 4);
    let messages = channel.consume(&queue).take(4);
    let found: Vec<_> = messages.iter().map(|message| (message.body.as_str(), message.redelivered)).collect();
    assert_eq!(found, [("1", true), ("2", true), ("4", false), ("5", false)]);
}
