//! Where a message has gone, as far as that can be known while bindings come and go.

use std::collections::BTreeMap;

use shardmq::amqp::{TableBuf, Value};

use super::fact::{Known, Tick};
use super::history::{Address, BindingId, ExchangeId, QueueId};
use super::topology::{Node, Topology};

pub fn routing_key(key: u8) -> String {
    format!("key.{key}")
}

/// A message has its key as a header too, for exchanges that go by headers.
pub fn key_header(key: u8) -> TableBuf {
    TableBuf::default().with("key", Value::I32(key.into()))
}

impl Topology {
    /// The routing key and the arguments.
    pub fn terms_of(&self, binding: BindingId) -> (String, TableBuf) {
        let binding = &self.bindings[binding];
        match (self.exchanges[binding.source].kind, binding.key) {
            ("headers", key) => (String::new(), key.map(key_header).unwrap_or_default()),
            ("topic", Some(key)) => (format!("*.{key}"), TableBuf::default()),
            ("topic", None) => ("#.key.#".to_owned(), TableBuf::default()),
            (_, key) => (key.map_or("1".to_owned(), routing_key), TableBuf::default()),
        }
    }

    /// The queues that a message may have reached, if it was routed between these ticks.
    pub fn route(&self, address: Address, from: Tick, to: Tick) -> BTreeMap<QueueId, Known> {
        let (start, key) = match address {
            Address::Queue(queue) => (Node::Queue(queue), 0),
            Address::Exchange(exchange, key) => (Node::Exchange(exchange), key),
            Address::Requester(_) => return BTreeMap::new(),
        };
        let (mut reached, mut pending) = (BTreeMap::new(), vec![(start, Known::Yes)]);
        while let Some((node, known)) = pending.pop() {
            let known = known.min(self.existence(node).over(from, to));
            if known > reached.get(&node).copied().unwrap_or(Known::No) {
                reached.insert(node, known);
                if let Node::Exchange(exchange) = node {
                    pending.extend(
                        self.ways_out(exchange, key, from, to).into_iter().map(|(to, way)| (to, way.min(known))),
                    );
                }
            }
        }
        let queue = |(node, known)| if let Node::Queue(queue) = node { Some((queue, known)) } else { None };
        reached.into_iter().filter_map(queue).collect()
    }

    fn ways_out(&self, source: ExchangeId, key: u8, from: Tick, to: Tick) -> Vec<(Node, Known)> {
        let matching = self.bindings.iter().filter(|it| it.source == source && it.key.is_none_or(|it| it == key));
        let mut ways: Vec<_> = matching.map(|it| (it.destination, it.exists.over(from, to))).collect();
        ways.retain(|&(_, known)| known != Known::No);
        let is_unmatched = match ways.iter().map(|&(_, known)| known).max() {
            Some(Known::Yes) => Known::No,
            Some(_) => Known::InDoubt,
            None => Known::Yes,
        };
        if self.exchanges[source].kind == "x-consistent-hash" && ways.len() > 1 {
            ways.iter_mut().for_each(|(_, known)| *known = Known::InDoubt);
        }
        ways.extend(self.exchanges[source].alternate.map(|alternate| (Node::Exchange(alternate), is_unmatched)));
        ways
    }
}
