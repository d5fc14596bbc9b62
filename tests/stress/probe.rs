//! A well-behaved client, which times one message through a queue on each shard in turn.

use std::time::{Duration, Instant};

use shardmq::amqp::method::{BasicConsume, BasicConsumeOk};

use crate::client::Client;
use crate::subject::Subject;
use crate::support::raw::to_queue;

pub struct Probe {
    loops: Vec<(Client, String)>,
    sent: usize,
}

impl Probe {
    /// Connections are dealt to the shards in turn, so nobody else may be connecting.
    pub fn new(subject: &Subject) -> Self {
        let open = |_| {
            let mut client = subject.client();
            let queue = client.declare_own();
            let consume = BasicConsume { queue: &queue, consumer_tag: "probe", no_ack: true, ..Default::default() };
            client.call(1, consume, BasicConsumeOk { consumer_tag: "probe" });
            (client, queue)
        };
        Self { loops: (0..subject.shards).map(open).collect(), sent: 0 }
    }

    /// Each connection publishes to the next one's queue, so that every message crosses to another shard.
    pub fn time(&mut self) -> Duration {
        let (from, to) = (self.sent % self.loops.len(), (self.sent + 1) % self.loops.len());
        let (queue, body, began) = (self.loops[to].1.clone(), self.sent.to_be_bytes(), Instant::now());
        self.loops[from].0.publish(to_queue(&queue), &body);
        assert_eq!(self.loops[to].0.delivery().1, body);
        self.sent += 1;
        began.elapsed()
    }
}
