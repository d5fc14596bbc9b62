//! The topology in the broker's words: the arguments of declarations, and the definitions of policies.

use shardmq::amqp::{TableBuf, Value};
use shardmq::model::Overflow;

use super::topology::{Exchange, GROUP_HEADER, Kind, Lifetime, Node, Queue, Rules, Topology};

const LEASE_MS: u64 = 150;

impl Topology {
    pub fn arguments(&self, node: Node) -> TableBuf {
        match node {
            Node::Queue(queue) => self.queue_arguments(&self.queues[queue]),
            Node::Exchange(exchange) => {
                let Exchange { kind, is_delayed, alternate, .. } = self.exchanges[exchange];
                let alternate = alternate.map(|it| ("alternate-exchange", Value::from(&*self.exchanges[it].name)));
                alternate.into_iter().chain(is_delayed.then(|| ("x-delayed-type", kind.into()))).collect()
            }
        }
    }

    /// The rules as the keys of a policy, or with the `prefix` "x-" as arguments.
    pub fn definition(&self, queue: &Queue, rules: &Rules, prefix: &str) -> TableBuf {
        let Rules { ttl_ms, max_length, max_bytes, delivery_limit, dead_letters, retry } = *rules;
        let max_age = ttl_ms.filter(|_| queue.kind == Kind::Stream).map(|ms| format!("{}s", ms / 1_000));
        let graveyard = queue.graveyard.filter(|_| dead_letters);
        let keys = [
            ("message-ttl", number(ttl_ms.filter(|_| max_age.is_none()))),
            ("max-age", max_age.as_deref().map(Value::from)),
            ("max-length", number(max_length)),
            ("max-length-bytes", number(max_bytes)),
            ("delivery-limit", number(delivery_limit)),
            ("dead-letter-exchange", graveyard.map(|_| "".into())),
            ("dead-letter-routing-key", graveyard.map(|it| (*self.queues[it].name).into())),
            ("delayed-retry-type", retry.map(|(kind, _)| kind.into())),
            ("delayed-retry-min", number(retry.map(|(_, min_ms)| min_ms))),
            ("delayed-retry-max", number(retry.map(|(_, min_ms)| 3 * min_ms))),
        ];
        keys.into_iter().filter_map(|(key, value)| Some((format!("{prefix}{key}"), value?))).collect()
    }

    fn queue_arguments(&self, queue: &Queue) -> TableBuf {
        let overflow = match queue.overflow {
            Overflow::DropHead => None,
            Overflow::RejectPublish => Some("reject-publish".into()),
            Overflow::RejectPublishDlx => Some("reject-publish-dlx".into()),
        };
        let kind = format!("{:?}", queue.kind).to_lowercase();
        let arguments = [
            ("x-queue-type", Some(Value::from(&*kind))),
            ("x-overflow", overflow),
            ("x-single-active-consumer", queue.single_active.then_some(Value::Bool(true))),
            ("x-group-header", queue.is_grouped.then(|| GROUP_HEADER.into())),
            ("x-max-priority", number(queue.max_priority.map(u64::from))),
            ("x-consumer-timeout", number(queue.timeout_ms)),
            ("x-expires", number((queue.lifetime == Lifetime::Leased).then_some(LEASE_MS))),
        ];
        let given = arguments.into_iter().filter_map(|(key, value)| Some((key, value?)));
        given.fold(self.definition(queue, &queue.rules, "x-"), |table, (key, value)| table.with(key, value))
    }
}

fn number(number: Option<u64>) -> Option<Value<'static>> {
    number.map(|number| Value::I64(number as i64))
}
