//! What a message costs, in figures that no clock moves: allocations in the shards' logic, and writes
//! by the real binary. Work is done for a batch, so both should stay far below one for a message.
//!
//! `cargo test --test costs -- --nocapture` prints them. Allocations are the same in every run, and
//! their bounds are up to a third higher. Writes follow the pieces in which TCP brings a batch, and
//! their bounds allow for pieces of 64 KiB.

#[allow(dead_code, unused_imports, unused_macros, reason = "each suite uses a part of it")]
#[path = "broker/support/mod.rs"]
mod support;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use shardmq::amqp::method::*;
use shardmq::amqp::{Frame, FrameKind, LongStr, PERSISTENT, PROTOCOL_HEADER, Properties};
use shardmq::limits::{Budget, KIB, MIB};
use shardmq::model::{Millis, ShardId};
use shardmq::runtime::Folder;
use shardmq::shard::{self, Shard};
use shardmq::store::Worker;
use support::raw::{GUEST, TUNING, message_frames, method_frame};
use support::{Broker, PATIENCE, process};

const SHARDS: usize = 2;
const BATCH_MESSAGES: usize = 500;
/// The first batches let buffers and maps grow, and aren't counted.
const FIRST_BATCHES: usize = 4;
const COUNTED_BATCHES: usize = 10;

/// A load, after the generator's scenario of the same name.
#[derive(Clone, Copy)]
struct Shape {
    body_bytes: usize,
    exchange: &'static str,
    queues: usize,
    /// Messages take them in turn, and each leads to one queue; through a fanout, to all.
    routes: usize,
    acked: bool,
    durable: bool,
}

const PLAIN: Shape = Shape { body_bytes: 256, exchange: "", queues: 1, routes: 1, acked: true, durable: false };

macro_rules! costs {
    ($($name:ident: $shape:expr => $allocations:literal, $writes:literal;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn allocations() {
                assert_within($allocations, count_allocations($shape));
            }

            #[test]
            fn writes() {
                Broker::test_own(module_path!(), SHARDS, |broker| assert_within($writes, count_writes($shape, broker)));
            }
        }
    )*};
}

// The most allocations, and the most writes, for a batch.
costs! {
    firehose: Shape { body_bytes: 16, acked: false, ..PLAIN } => 16, 12;
    work: Shape { body_bytes: KIB, ..PLAIN } => 72, 50;
    durable: Shape { body_bytes: KIB, durable: true, ..PLAIN } => 104, 100;
    fanout: Shape { exchange: "amq.fanout", queues: 20, routes: 20, acked: false, ..PLAIN } => 68, 50;
    topic: Shape { exchange: "amq.topic", routes: BATCH_MESSAGES, acked: false, ..PLAIN } => 22, 25;
    // Each message finds its queue empty, and an empty queue keeps no buffer.
    many_queues: Shape { queues: BATCH_MESSAGES, routes: BATCH_MESSAGES, ..PLAIN } => 640, 25;
}

fn assert_within(bound: u64, cost: u64) {
    eprintln!("{cost} for a batch of {BATCH_MESSAGES} messages");
    assert!(cost <= bound, "a batch of {BATCH_MESSAGES} messages costs {cost}, and may cost {bound}");
}

fn count_allocations(shape: Shape) -> u64 {
    let path = tempfile::tempdir().unwrap();
    let machine = &RefCell::new(Machine::new(Folder::open(path.path(), true).unwrap()));
    shape.cost([0, 1].map(|core| Socket { machine, core }), || machine.borrow().allocations)
}

/// To sockets, to the disk, and to wake other threads. The kernel keeps no such count of `recv` or of waits.
fn count_writes(shape: Shape, broker: &mut Broker) -> u64 {
    let sockets = [(); 2].map(|()| {
        let socket = TcpStream::connect(broker.address()).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    });
    let io = format!("/proc/{}/io", broker.process().id());
    shape.cost(sockets, || process::status_field(&io, "syscw").parse().unwrap())
}

impl Shape {
    /// How far `counter` moves for a batch. Each is published, delivered and acked before the next.
    fn cost(self, sockets: [impl Read + Write; 2], counter: impl Fn() -> u64) -> u64 {
        let [mut producer, mut consumer] = sockets.map(Client::open);
        self.subscribe(&mut consumer);
        if self.durable {
            producer.call(ConfirmSelect::default(), ConfirmSelectOk::ID);
        }
        let batch = self.batch();
        let deliveries = BATCH_MESSAGES * if self.exchange == "amq.fanout" { self.queues } else { 1 };
        let (mut published, mut confirmed) = (0, 0);
        let mut pass = |batches| {
            for _ in 0..batches {
                producer.socket.write_all(&batch).unwrap();
                published += BATCH_MESSAGES as u64;
                let mut acks = Vec::new();
                for _ in 0..deliveries {
                    let delivery_tag = BasicDeliver::decode(&consumer.receive(BasicDeliver::ID)).unwrap().delivery_tag;
                    if self.acked {
                        BasicAck { delivery_tag, multiple: false }.encode(1, &mut acks);
                    }
                }
                consumer.socket.write_all(&acks).unwrap();
                while self.durable && confirmed < published {
                    confirmed = BasicAck::decode(&producer.receive(BasicAck::ID)).unwrap().delivery_tag;
                }
            }
            counter()
        };
        let before = pass(FIRST_BATCHES);
        (pass(COUNTED_BATCHES) - before).div_ceil(COUNTED_BATCHES as u64)
    }

    fn subscribe(self, client: &mut Client<impl Read + Write>) {
        let Self { exchange, durable, .. } = self;
        for queue in (0..self.queues).map(|number| number.to_string()) {
            client.call(QueueDeclare { queue: &queue, durable, ..Default::default() }, QueueDeclareOk::ID);
            client.call(BasicConsume { queue: &queue, no_ack: !self.acked, ..Default::default() }, BasicConsumeOk::ID);
        }
        for route in (0..self.routes).filter(|_| !exchange.is_empty()) {
            let (queue, routing_key) = (&(route % self.queues).to_string(), &format!("*.{route}.#"));
            client.call(QueueBind { queue, exchange, routing_key, ..Default::default() }, QueueBindOk::ID);
        }
    }

    fn batch(self) -> Vec<u8> {
        let mut properties = Vec::new();
        Properties { delivery_mode: self.durable.then_some(PERSISTENT), ..Default::default() }.encode(&mut properties);
        let message = |route: usize| {
            let key = if self.exchange.is_empty() { route.to_string() } else { format!("item.{route}.created") };
            let (exchange, routing_key) = (self.exchange.as_bytes(), key.as_bytes());
            let publish = BasicPublish { exchange, routing_key, ..Default::default() };
            message_frames(1, publish, &properties, &vec![0; self.body_bytes])
        };
        (0..self.routes).cycle().take(BATCH_MESSAGES).flat_map(message).collect()
    }
}

/// A connection with channel 1 open. It reads much at once, so that the broker never waits for it.
struct Client<S> {
    socket: S,
    unread: Vec<u8>,
    buffer: Vec<u8>,
    methods: VecDeque<Vec<u8>>,
}

impl<S: Read + Write> Client<S> {
    fn open(mut socket: S) -> Self {
        let mut greeting = PROTOCOL_HEADER.to_vec();
        ConnectionStartOk { mechanism: "PLAIN", response: LongStr(GUEST), locale: "en_US", ..Default::default() }
            .encode(0, &mut greeting);
        TUNING.encode(0, &mut greeting);
        ConnectionOpen { virtual_host: "/", ..Default::default() }.encode(0, &mut greeting);
        socket.write_all(&greeting).unwrap();
        let mut client = Self { socket, unread: Vec::new(), buffer: vec![0; MIB], methods: VecDeque::new() };
        for id in [ConnectionStart::ID, ConnectionTune::ID, ConnectionOpenOk::ID] {
            client.receive(id);
        }
        client.call(ChannelOpen::default(), ChannelOpenOk::ID);
        client
    }

    fn call(&mut self, method: impl Encode, answer: MethodId) {
        self.socket.write_all(&method_frame(1, method)).unwrap();
        self.receive(answer);
    }

    /// The next method. Content is passed over.
    fn receive(&mut self, id: MethodId) -> Vec<u8> {
        while self.methods.is_empty() {
            let length = self.socket.read(&mut self.buffer).unwrap();
            assert!(length > 0, "no {} came", id.name());
            self.unread.extend_from_slice(&self.buffer[..length]);
            let mut rest = &self.unread[..];
            while let Some(frame) = Frame::take(&mut rest, usize::MAX).unwrap() {
                self.methods.extend((frame.kind == FrameKind::Method).then(|| frame.payload.to_vec()));
            }
            self.unread.drain(..self.unread.len() - rest.len());
        }
        let method = self.methods.pop_front().unwrap();
        assert_eq!(MethodId::of(&method), Ok(id), "{:?}", Method::decode(&method));
        method
    }
}

/// A shard with its one connection.
struct Core {
    shard: Shard,
    slot: u32,
    to_client: VecDeque<u8>,
}

/// Real shards and a real folder on this thread, where allocations can be counted. Nothing is ever late.
struct Machine {
    cores: Vec<Core>,
    folder: Folder,
    worker: Worker,
    now: Millis,
    allocations: u64,
}

impl Machine {
    fn new(folder: Folder) -> Self {
        let budget = Budget::new(SHARDS, 4096 * MIB, 4096 * MIB, MIB, 100);
        let cores = shard::recover(&folder, SHARDS, budget, || 1).unwrap().into_iter().map(|seed| {
            let mut shard = Shard::new(seed, 0);
            let slot = shard.handle_accept(SocketAddr::from((Ipv4Addr::LOCALHOST, 1))).unwrap();
            Core { shard, slot, to_client: VecDeque::new() }
        });
        Self { cores: cores.collect(), folder, worker: Worker::default(), now: 0, allocations: 0 }
    }

    /// Gives a shard as much of `input` as it takes in one read, and runs all until they rest.
    fn feed(&mut self, core: usize, input: &[u8]) -> usize {
        self.now += 1;
        self.cores.iter_mut().for_each(|core| core.shard.set_time(self.now));
        let slot = self.cores[core].slot;
        let length = self.cores[core].shard.read_allowance(slot).min(input.len());
        let counts = allocation_counter::measure(|| {
            self.cores[core].shard.handle_input(slot, &input[..length]);
            while (0..SHARDS).filter(|&core| self.turn(core)).count() > 0 {}
        });
        self.allocations += counts.count_total;
        length
    }

    /// Returns whether any shard may have more to do.
    fn turn(&mut self, core: usize) -> bool {
        let Core { shard, to_client, .. } = &mut self.cores[core];
        shard.run();
        let mut is_busy = false;
        while let Some(slot) = shard.poll_connection() {
            let before = to_client.len();
            shard.output(slot).expect("the connection stays open").slices().for_each(|slice| to_client.extend(&*slice));
            if to_client.len() > before {
                shard.handle_written(slot, to_client.len() - before);
            }
        }
        while let Some(job) = shard.poll_job() {
            shard.handle_done(self.worker.run(job, &self.folder));
            is_busy = true;
        }
        for to in ShardId::all(SHARDS).filter(|to| to.index() != core) {
            if let Some(batch) = self.cores[core].shard.poll_batch(to) {
                self.cores[to.index()].shard.handle_batch(batch);
                is_busy = true;
            }
        }
        is_busy || self.cores[core].shard.has_work()
    }
}

struct Socket<'a> {
    machine: &'a RefCell<Machine>,
    core: usize,
}

impl Read for Socket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.machine.borrow_mut().cores[self.core].to_client.read(buffer)
    }
}

impl Write for Socket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.machine.borrow_mut().feed(self.core, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
