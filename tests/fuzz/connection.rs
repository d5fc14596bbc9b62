//! Frames and tables, through live connections. Whatever clients have sent, the broker answers in
//! well-formed frames, takes back what they held, serves the next client, and can read what it stored.

use fastrand::Rng;
use shardmq::amqp::Properties;
use shardmq::amqp::method::*;
use shardmq::model::Millis;

use crate::clients::{Link, Network};
use crate::machine::{FakeDisk, Machine, Setup};
use crate::peer::Peer;
use crate::tape::Tape;

pub const START: Millis = 1_800_000_000_000;
/// Long enough for most answers.
pub const ROUND_TRIP_MS: Millis = 200;
/// What queues keep open by themselves.
const LASTING_ACCOUNTS: [&str; 2] = ["bytes of messages", "messages between queues"];

pub fn fuzz(input: &[u8]) {
    let (tape, disk, mut now) = (&mut Tape(input), FakeDisk::new(Rng::with_seed(0), None), START);
    loop {
        let mut machine = boot(&disk, now, tape).expect("the broker can read what it wrote");
        let is_last = tape.is_empty();
        converse(&mut machine, tape);
        if tape.one_in(3) {
            disk.lose_power();
        } else {
            assert_all_is_taken_back(&mut machine);
            assert_serves_and_stops(&mut machine);
        }
        if is_last {
            return;
        }
        now = machine.now();
    }
}

pub fn boot<'d>(disk: &'d FakeDisk, now: Millis, tape: &mut Tape) -> std::io::Result<Machine<'d>> {
    let (shards, mut random) = (1 + tape.below(3), Rng::with_seed(tape.byte().into()));
    let setup = Setup { cut_percent: tape.pick(&[0, 30]), ..Setup::cramped(shards, &mut random) };
    Machine::boot(disk, setup, now, random)
}

pub fn wait(machine: &mut Machine, time_ms: Millis) {
    machine.run_until(machine.now() + time_ms).expect("the disk never halts");
}

/// Two clients take turns until the tape ends, or says that the run does.
pub fn converse(machine: &mut Machine, tape: &mut Tape) {
    let mut peers: [Option<Peer>; 2] = [None, None];
    while !tape.is_empty() && !tape.one_in(128) {
        let place = &mut peers[usize::from(tape.one_in(4))];
        match place {
            Some(peer) if !peer.is_spent() && !tape.one_in(128) => peer.speak(tape),
            _ => *place = Some(Peer::connect(machine, tape)),
        }
        let pause_ms = if tape.one_in(32) {
            tape.pick(&[2_000, 70_000])
        } else {
            tape.pick(&[ROUND_TRIP_MS, ROUND_TRIP_MS, 0, 5])
        };
        wait(machine, pause_ms);
        peers.iter_mut().flatten().for_each(Peer::listen);
    }
}

fn assert_all_is_taken_back(machine: &mut Machine) {
    let deadline = machine.now() + Machine::PATIENCE_MS;
    while !machine.open_accounts().iter().all(|(name, _)| LASTING_ACCOUNTS.contains(name)) {
        assert!(machine.now() < deadline, "the clients have left these behind: {:?}", machine.open_accounts());
        wait(machine, ROUND_TRIP_MS);
    }
}

pub fn assert_serves_and_stops(machine: &mut Machine) {
    let mut link = Link::open(machine.connect().expect("the broker takes a connection"), 1);
    let (queue, body) = ("the bystander's own", b"still here");
    link.send(1, QueueDeclare { queue, exclusive: true, ..Default::default() });
    link.publish(1, BasicPublish { routing_key: queue.as_bytes(), ..Default::default() }, &Properties::default(), body);
    link.send(1, BasicConsume { queue, no_ack: true, ..Default::default() });
    let deadline = machine.now() + Machine::PATIENCE_MS;
    while !std::iter::from_fn(|| link.receive()).any(|incoming| incoming.body == body) {
        assert!(machine.now() < deadline, "a new client isn't served");
        wait(machine, ROUND_TRIP_MS);
    }
    drop(link);
    assert!(machine.stop().expect("the disk never halts"), "the broker stops without its last checkpoint");
}
