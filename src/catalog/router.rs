//! From an exchange to the queues that a message reaches, through other exchanges and alternates.
//! Each exchange is visited once, so loops end, and all the work counts towards one limit on steps.

use hashbrown::HashSet;

use super::bindings::Destination;
use super::{Catalog, Exchange, ExchangeId};
use crate::amqp::{Properties, Value};
use crate::limits::{MATCH_STEP_BYTES, MATCH_STEPS_MAX};
use crate::model::{QueueId, delay_ms};
use crate::routing::Scratch;

/// The headers whose values are further routing keys.
pub const COPY_HEADERS: [&str; 2] = ["CC", BLIND_COPY_HEADER];
/// Consumers never see this one.
pub const BLIND_COPY_HEADER: &str = "BCC";

/// One step of a message's way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hop {
    pub from: ExchangeId,
    pub to: Destination,
    /// Taken because no binding matched.
    pub is_alternate: bool,
}

/// Buffers for routing, reused from message to message.
#[derive(Default)]
pub struct Router {
    scratch: Scratch,
    found: Vec<Destination>,
    pending: Vec<ExchangeId>,
    visited: HashSet<ExchangeId, ahash::RandomState>,
}

impl Router {
    /// Sets `queues` to where a message with these keys goes: sorted, so grouped by shard, and each
    /// once. Returns whether any other message with the same keys would go there too.
    #[inline]
    pub fn route(
        &mut self,
        catalog: &Catalog,
        start: ExchangeId,
        keys: &[&[u8]],
        properties: &Properties<'_>,
        queues: &mut Vec<QueueId>,
    ) -> bool {
        self.trace(catalog, start, keys, properties, queues, |_| {})
    }

    /// Routes, and tells `watch` of each step, possibly more than once.
    #[inline]
    pub fn trace(
        &mut self,
        catalog: &Catalog,
        start: ExchangeId,
        keys: &[&[u8]],
        properties: &Properties<'_>,
        queues: &mut Vec<QueueId>,
        mut watch: impl FnMut(Hop),
    ) -> bool {
        queues.clear();
        self.scratch.steps = 0;
        let mut by_keys_alone = true;
        let mut next = Some(start);
        while let Some(id) = next {
            let exchange = catalog.exchange(id);
            if exchange.spec.name.is_empty() {
                for queue in keys.iter().filter_map(|key| catalog.find_queue(exchange.vhost, key)) {
                    watch(Hop { from: id, to: Destination::Queue(queue), is_alternate: false });
                    queues.push(queue);
                }
            } else if let Some(waiting) = exchange.delay_queue.filter(|_| delay_ms(properties).is_some()) {
                by_keys_alone = false;
                queues.push(waiting);
            } else {
                by_keys_alone &= !exchange.matcher.reads_properties() && exchange.delay_queue.is_none();
                self.match_keys(exchange, keys, properties);
                let is_alternate = self.found.is_empty();
                if let Some(alternate) = exchange.alternate.as_ref().filter(|_| is_alternate) {
                    self.found.extend(catalog.find_exchange(exchange.vhost, alternate).map(Destination::Exchange));
                }
                for destination in self.found.drain(..) {
                    watch(Hop { from: id, to: destination, is_alternate });
                    match destination {
                        Destination::Queue(queue) => queues.push(queue),
                        Destination::Exchange(other) if other != start && self.visited.insert(other) => {
                            self.pending.push(other)
                        }
                        Destination::Exchange(_) => {}
                    }
                }
            }
            next = self.pending.pop().filter(|&next| self.charge_rereading(catalog.exchange(next), properties));
        }
        if !self.visited.is_empty() {
            self.visited.clear();
        }
        if self.steps() > MATCH_STEPS_MAX {
            queues.clear();
            self.pending.clear();
        }
        if queues.len() > 1 {
            queues.sort_unstable();
            queues.dedup();
        }
        by_keys_alone
    }

    /// The work that the last message took. Beyond `MATCH_STEPS_MAX` it was given up, and has no queues.
    #[inline]
    pub fn steps(&self) -> usize {
        self.scratch.steps
    }

    /// Counts the work of a further exchange that looks through the headers. Returns whether to go on.
    fn charge_rereading(&mut self, exchange: &Exchange, properties: &Properties<'_>) -> bool {
        if exchange.matcher.reads_properties() || exchange.delay_queue.is_some() {
            self.scratch.steps += properties.headers.unwrap_or_default().as_bytes().len() / MATCH_STEP_BYTES;
        }
        self.steps() <= MATCH_STEPS_MAX
    }

    #[inline]
    fn match_keys(&mut self, exchange: &Exchange, keys: &[&[u8]], properties: &Properties<'_>) {
        let takes_copies = exchange.matcher.takes_copies();
        let mut distinct = 0;
        for (number, key) in keys.iter().enumerate().take(if takes_copies { usize::MAX } else { 1 }) {
            if self.steps() > MATCH_STEPS_MAX {
                return;
            }
            exchange.matcher.matches(key, properties, &mut self.scratch, &mut self.found);
            if number == 0 {
                continue;
            }
            self.scratch.steps += 1 + key.len() / MATCH_STEP_BYTES;
            // Many keys may all match the same bindings.
            if self.found.len() > 2 * distinct {
                self.found.sort();
                self.found.dedup();
                distinct = self.found.len();
            }
        }
    }
}

/// The routing keys in the value of a `CC` or `BCC` header.
pub fn carbon_copies(header: Option<Value<'_>>) -> impl Iterator<Item = &[u8]> {
    let array = if let Some(Value::Array(array)) = header { array } else { Default::default() };
    array.iter().filter_map(|item| if let Value::String(key) = item { Some(key) } else { None })
}
