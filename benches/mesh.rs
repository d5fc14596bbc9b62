//! What it costs to send messages to another shard: packing a batch, the channel, and waking the receiver.

use std::hint::black_box;
use std::thread;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use shardmq::mail::{Batch, Outbox};
use shardmq::model::{QueueId, ShardId, Traits};
use shardmq::runtime::mesh::{Mailbox, mailbox};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const QUEUE: QueueId = QueueId { shard: ShardId(1), slot: 0, generation: 0 };
const HEAD: [u8; 32] = [1; 32];
const BODY: [u8; 256] = [7; 256];

fn pack(outbox: &mut Outbox, messages: u64) -> Batch {
    for _ in 0..messages {
        let payload = outbox.pack(QUEUE.shard, black_box([&HEAD, &BODY]));
        outbox.publish(&[QUEUE], payload, BODY.len(), Traits::default(), None);
    }
    outbox.seal(QUEUE.shard, 0).expect("there is mail")
}

#[derive(Clone, Copy, Debug)]
enum Waiting {
    Spinning,
    /// On the doorbell, as an idle shard does.
    Asleep,
}

/// A function that waits for the next mail.
fn receiver<T>(mailbox: Mailbox<T>, waiting: Waiting) -> impl FnMut() -> T {
    let (set, mut events) = (epoll::create(CreateFlags::CLOEXEC).unwrap(), Vec::with_capacity(1));
    epoll::add(&set, mailbox.bell(), EventData::new_u64(0), EventFlags::IN | EventFlags::ET).unwrap();
    move || loop {
        match (mailbox.receive(), waiting) {
            (Some(mail), _) => return mail,
            (None, Waiting::Spinning) => std::hint::spin_loop(),
            (None, Waiting::Asleep) => {
                mailbox.prepare_to_sleep(false);
                events.clear();
                rustix::io::retry_on_intr(|| epoll::wait(&set, spare_capacity(&mut events), None)).unwrap();
                mailbox.wake_up();
            }
        }
    }
}

/// Hands `work` a function that sends a batch to another thread, and waits until it is back.
fn with_echo(waiting: Waiting, work: impl FnOnce(&mut dyn FnMut(Batch) -> Batch)) {
    let ((there, their_mailbox), (back, own_mailbox)) = (mailbox().unwrap(), mailbox().unwrap());
    let echo =
        thread::spawn(move || std::iter::from_fn(receiver(their_mailbox, waiting)).for_each(|batch| back.send(batch)));
    let mut receive = receiver(own_mailbox, waiting);
    work(&mut |batch| {
        there.send(Some(batch));
        receive()
    });
    there.send(None);
    echo.join().unwrap();
}

fn batches(criterion: &mut Criterion) {
    for messages in [1, 64] {
        let mut outbox = Outbox::new(ShardId(0), 2);
        let mut group = criterion.benchmark_group(format!("mesh/batch of {messages}"));
        group.throughput(Throughput::Elements(messages));
        group.bench_function("pack", |bencher| bencher.iter(|| pack(&mut outbox, messages)));
        group.bench_function("pack, send and receive on one thread", |bencher| {
            let (address, mailbox) = mailbox().unwrap();
            bencher.iter(|| {
                address.send(pack(&mut outbox, messages));
                mailbox.receive().unwrap()
            });
        });
        for waiting in [Waiting::Spinning, Waiting::Asleep] {
            group.bench_function(format!("round trip between threads/{waiting:?}"), |bencher| {
                with_echo(waiting, |round_trip| bencher.iter(|| round_trip(pack(&mut outbox, messages))));
            });
        }
    }
}

criterion_group!(benches, batches);
criterion_main!(benches);
