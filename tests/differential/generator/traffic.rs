//! Steps that publish, consume and settle.

use shardmq::amqp::method::*;
use shardmq::amqp::{ArrayBuf, Properties, TableBuf, Value};

use super::Feature::*;
use super::Generator;
use crate::script::{Action, Content, DIRECT_REPLY_TO, LOGIN, MethodBuf, Verdict};

impl Generator {
    pub(super) fn publish(&mut self) -> Action {
        let (exchange, key) =
            if self.chance(55) { (String::new(), self.queue()) } else { (self.exchange(), self.key()) };
        let publish = BasicPublish {
            ticket: 0,
            exchange: exchange.as_bytes(),
            routing_key: key.as_bytes(),
            mandatory: self.chance(40),
            immediate: self.errs() && self.chance(10),
        };
        Action::Publish(MethodBuf::new(publish), self.content())
    }

    fn content(&mut self) -> Content {
        self.count += 1;
        let body = match self.rng.u8(..40) {
            0 => String::new(),
            1 => format!("m{}", self.count).repeat(5_000),
            _ => format!("m{}", self.count),
        };
        let mut headers = if self.chance(50) { self.criteria() } else { TableBuf::default() };
        for header in ["CC", "BCC"] {
            if self.errs() && self.chance(20) {
                headers.push(header, self.junk());
            } else if self.uses(Copies, 30) {
                let keys: Vec<_> = (0..self.rng.u8(..3)).map(|_| self.key()).collect();
                let keys: ArrayBuf = keys.iter().map(|key| key.as_str().into()).collect();
                headers.push(header, Value::Array(keys.as_array()));
            }
        }
        if self.uses(DeadLetters, 3) {
            headers.push(self.one_of(["x-death", "x-first-death-queue", "x-delivery-count"]), self.junk());
        }
        let mut properties = Properties {
            headers: Some(headers.as_table()).filter(|table| !table.is_empty() || self.chance(10)),
            delivery_mode: self.one_of([None, None, Some(1), Some(2)]),
            priority: self.uses(Priorities, 70).then(|| self.one_of([0, 1, 2, 4, 5, 200])),
            expiration: self.uses(Expiry, 25).then(|| self.one_of(["0", "3600000"]).as_bytes()),
            reply_to: self.uses(DirectReplyTo, 30).then_some(DIRECT_REPLY_TO.as_bytes()),
            ..Properties::default()
        };
        if self.chance(5) {
            properties.content_type = Some(b"text/plain");
            properties.correlation_id = Some(b"\xff\x00");
            properties.timestamp = Some(1_700_000_000);
            properties.user_id = Some(LOGIN.as_bytes());
            properties.app_id = Some(b"");
        }
        if self.errs() && self.chance(30) {
            properties.expiration = Some(self.one_of(["", "-1", "1.5", "soon", "315360000001"]).as_bytes());
        }
        if self.errs() && self.chance(20) {
            properties.user_id = Some(b"impostor");
        }
        Content::new(properties, body.into())
    }

    pub(super) fn answer(&mut self) -> Action {
        if self.uses(DirectReplyTo, 100) {
            Action::Answer { nth: self.rng.usize(..8), mandatory: self.chance(50) }
        } else {
            self.publish()
        }
    }

    pub(super) fn consume(&mut self) -> Action {
        self.count += 1;
        let is_direct = self.uses(DirectReplyTo, 10);
        let queue = if is_direct { DIRECT_REPLY_TO.to_owned() } else { self.queue() };
        let tag = match self.rng.u8(..10) {
            _ if !is_direct && self.errs() => "same".to_owned(),
            0 | 1 => String::new(),
            _ => format!("c{}", self.count),
        };
        let mut arguments = TableBuf::default();
        if self.errs() {
            arguments.push(self.one_of(["x-priority", "x-stream-offset", "x-unknown"]), self.junk());
        } else if self.uses(ConsumerPriorities, 70) {
            let priority = self.rng.i64(-1..3);
            arguments.push("x-priority", self.integer(priority));
        }
        Action::call(BasicConsume {
            ticket: 0,
            queue: &queue,
            consumer_tag: &tag,
            no_local: self.chance(5),
            no_ack: if is_direct { !self.errs() } else { self.chance(15) },
            exclusive: self.chance(5),
            no_wait: !tag.is_empty() && self.chance(10),
            arguments: arguments.as_table(),
        })
    }

    pub(super) fn cancel(&mut self) -> Action {
        Action::Cancel { nth: self.rng.usize(..4), no_wait: self.chance(15) }
    }

    pub(super) fn get(&mut self) -> Action {
        Action::call(BasicGet { ticket: 0, queue: &self.queue(), no_ack: self.chance(20) })
    }

    pub(super) fn settle(&mut self) -> Action {
        let (multiple, requeue) = (self.chance(25), self.chance(50));
        let verdicts = [Verdict::Ack { multiple }, Verdict::Nack { multiple, requeue }, Verdict::Reject { requeue }];
        Action::Settle { nth: self.rng.usize(..8), verdict: self.one_of(verdicts) }
    }

    pub(super) fn qos(&mut self) -> Action {
        let global = self.uses(GlobalPrefetch, 60);
        Action::call(BasicQos { prefetch_size: 0, prefetch_count: self.one_of([0, 1, 1, 2, 3]), global })
    }

    /// How a channel is set up each time that it opens.
    pub(super) fn habits(&mut self) -> Vec<Action> {
        let mut methods = Vec::new();
        if self.uses(Transactions, 50) {
            methods.push(MethodBuf::new(TxSelect {}));
        } else if self.chance(60) {
            methods.push(MethodBuf::new(ConfirmSelect::default()));
        }
        if self.chance(70) {
            let global = self.uses(GlobalPrefetch, 40);
            methods.push(MethodBuf::new(BasicQos { prefetch_size: 0, prefetch_count: self.rng.u16(1..4), global }));
        }
        if self.uses(DirectReplyTo, 90) {
            let (queue, consumer_tag) = (DIRECT_REPLY_TO, "replies");
            methods.push(MethodBuf::new(BasicConsume { queue, consumer_tag, no_ack: true, ..Default::default() }));
        }
        methods.into_iter().map(Action::Habit).collect()
    }

    pub(super) fn end_transaction(&mut self) -> Action {
        if self.chance(25) { Action::call(TxRollback {}) } else { Action::call(TxCommit {}) }
    }

    /// The ways to requeue all that a channel holds.
    pub(super) fn give_back(&mut self) -> Action {
        self.one_of([
            Action::CloseChannel,
            Action::CloseConnection,
            Action::Vanish,
            Action::call(BasicRecover { requeue: true }),
            Action::call(BasicRecoverAsync { requeue: true }),
            Action::call(BasicNack { delivery_tag: 0, multiple: true, requeue: true }),
        ])
    }

    /// Methods that are wrong, or at least odd, whatever came before.
    pub(super) fn misstep(&mut self) -> Action {
        let (delivery_tag, multiple) = (self.one_of([0, 1, 9999]), self.chance(50));
        self.one_of([
            Action::call(BasicAck { delivery_tag, multiple }),
            Action::call(BasicNack { delivery_tag, multiple, requeue: false }),
            Action::call(BasicReject { delivery_tag, requeue: true }),
            Action::call(BasicCancel { consumer_tag: "nobody", no_wait: false }),
            Action::call(BasicGet { ticket: 0, queue: DIRECT_REPLY_TO, no_ack: true }),
            Action::call(BasicQos { prefetch_size: 7, ..Default::default() }),
            Action::call(BasicQosOk {}),
            Action::call(BasicRecover { requeue: false }),
            Action::call(ChannelFlow { active: multiple }),
            Action::call(ChannelOpen::default()),
            Action::call(AccessRequest::default()),
            Action::call(ConfirmSelect { no_wait: multiple }),
            Action::call(TxSelect {}),
            Action::call(TxCommit {}),
            Action::call(TxRollback {}),
        ])
    }
}
