//! Many messages and clients at once: nothing is lost, doubled or reordered, and nobody blocks a neighbour.

use std::collections::BTreeMap;
use std::thread;

use shardmq::amqp::method::*;

use crate::support::raw::*;
use crate::support::*;

#[apply(on_any_broker)]
fn every_queue_sees_each_publishers_messages_in_order(broker: &Broker) {
    const PUBLISHERS: usize = 4;
    const EACH: usize = 250;
    let channel = broker.channel();
    let exchange = channel.exchange("exchange", "fanout");
    let consumers = channel.several_queues().map(|queue| {
        channel.bind(&exchange, &queue, "");
        broker.channel().consume_no_ack(&queue)
    });

    let publishers = [(); PUBLISHERS].map(|()| broker.raw());
    thread::scope(|scope| {
        for (key, mut publisher) in numbers(0..PUBLISHERS).into_iter().zip(publishers) {
            let exchange = exchange.as_bytes();
            scope.spawn(move || {
                for body in numbers(0..EACH) {
                    publisher.publish(BasicPublish { exchange, ..to_queue(&key) }, body.as_bytes());
                }
                publisher.round_trip(1);
            });
        }
    });

    for mut consumer in consumers {
        let mut by_publisher = BTreeMap::<_, Vec<_>>::new();
        for message in consumer.take(PUBLISHERS * EACH) {
            by_publisher.entry(message.routing_key).or_default().push(message.body);
        }
        assert_eq!(Vec::from_iter(by_publisher.into_values()), vec![numbers(0..EACH); PUBLISHERS]);
        assert!(consumer.cancel().is_empty());
    }
}

#[apply(on_any_broker)]
fn workers_that_come_and_go_finish_every_job_once(broker: &Broker) {
    const JOBS: usize = 200;
    let channel = broker.channel();
    let queue = channel.queue("jobs");
    channel.send(&queue, numbers(0..JOBS));

    let mut random = fastrand::Rng::with_seed(1);
    let mut done = Vec::new();
    while done.len() < JOBS {
        let worker = broker.plain_channel();
        worker.prefetch(random.u16(1..20));
        let mut consumer = worker.consume(&queue);
        for _ in 0..random.usize(1..30).min(JOBS - done.len()) {
            let job = consumer.receive();
            if random.u8(..4) == 0 {
                worker.requeue(job.tag);
            } else {
                worker.ack(job.tag);
                done.push(job.body.parse::<usize>().unwrap());
            }
        }
        worker.close();
    }
    done.sort_unstable();
    assert_eq!(done, Vec::from_iter(0..JOBS));
    assert_eq!(channel.ready(&queue), 0);
}

#[apply(on_any_broker)]
fn pipelined_methods_are_answered_in_order(broker: &Broker) {
    let exchange = &broker.channel().exchange("exchange", "direct");
    let queues = numbers(0..SEVERAL).into_iter().map(|label| broker.name(&label)).collect::<Vec<_>>();
    let requests = queues.iter().flat_map(|queue| {
        let publish = BasicPublish { exchange: exchange.as_bytes(), ..to_queue(queue) };
        [
            method_frame(1, QueueDeclare { queue, ..Default::default() }),
            method_frame(1, QueueBind { queue, exchange, routing_key: queue, ..Default::default() }),
            message_frames(1, publish, NO_PROPERTIES, queue.as_bytes()).repeat(3),
            method_frame(1, BasicGet { queue, no_ack: true, ticket: 0 }),
            method_frame(1, BasicQos::default()),
            method_frame(1, QueueDelete { queue, ..Default::default() }),
        ]
    });
    let mut client = broker.raw();
    client.write(&requests.flatten().collect::<Vec<_>>());

    for queue in &queues {
        client.expect(1, QueueDeclareOk { queue, ..Default::default() });
        client.expect(1, QueueBindOk {});
        client.receive(1, BasicGetOk::ID);
        assert_eq!(client.content().body(), queue.as_bytes());
        client.expect(1, BasicQosOk {});
        client.expect(1, QueueDeleteOk { message_count: 2 });
    }
}

#[apply(on_any_broker)]
fn clients_that_race_to_declare_get_the_same_queue(broker: &Broker) {
    let queue = &broker.name("contested");
    let mut clients = [(); SEVERAL].map(|()| broker.raw());
    let declare = method_frame(1, QueueDeclare { queue, durable: true, ..Default::default() });
    let request = [declare, message_frames(1, to_queue(queue), NO_PROPERTIES, b"mine")].concat();
    clients.iter_mut().for_each(|client| client.write(&request));
    for client in &mut clients {
        client.receive(1, QueueDeclareOk::ID);
    }
    broker.channel().await_ready(queue, SEVERAL as u32);
}

#[apply(on_any_broker)]
fn a_consumer_that_stops_reading_holds_up_nobody(broker: &Broker) {
    const COUNT: usize = 300;
    let channel = broker.channel();
    let clogged = channel.queue("clogged");
    let mut stalled = broker.raw();
    stalled.consume(&clogged, "tag");
    // Far more than the sockets' buffers hold.
    let padding = " ".repeat(64 << 10);
    channel.send(&clogged, (0..COUNT).map(|n| format!("{padding}{n}")));

    for queue in channel.several_queues() {
        channel.send(&queue, ["unhindered"]);
        assert_eq!(channel.drain(&queue), ["unhindered"]);
    }
    for n in numbers(0..COUNT) {
        stalled.receive(1, BasicDeliver::ID);
        assert_eq!(stalled.content().body().strip_prefix(padding.as_bytes()), Some(n.as_bytes()));
    }
}
