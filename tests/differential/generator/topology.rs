//! Steps that declare, bind and delete.

use shardmq::amqp::method::*;
use shardmq::amqp::{TableBuf, Value};

use super::Feature::*;
use super::{Generator, QUEUES, name};
use crate::script::{Action, DIRECT_REPLY_TO};

const NEVER_MS: i64 = 3_600_000;
const PATTERNS: [&str; 7] = ["#", "*", "red.*", "red.#", "*.fox.#", "#.den", "#.*"];

impl Generator {
    pub(super) fn declare_exchange(&mut self, exchange: &str) -> Action {
        let mut arguments = TableBuf::default();
        if self.errs() {
            arguments.push("alternate-exchange", self.junk());
        } else if self.uses(Alternates, 60) {
            arguments.push("alternate-exchange", &*self.exchange());
        }
        Action::call(ExchangeDeclare {
            ticket: 0,
            exchange,
            kind: if self.errs() { "crooked" } else { self.one_of(["direct", "fanout", "topic", "headers"]) },
            passive: self.errs(),
            durable: self.chance(30),
            auto_delete: self.uses(ShortLives, 25),
            internal: self.chance(3),
            no_wait: self.chance(10),
            arguments: arguments.as_table(),
        })
    }

    pub(super) fn declare_queue(&mut self, queue: &str, has_junk: bool) -> Action {
        let quorum = self.uses(Quorum, 50);
        let arguments = self.queue_arguments(queue, quorum, has_junk);
        Action::call(QueueDeclare {
            ticket: 0,
            queue,
            passive: self.errs(),
            durable: if quorum { !self.errs() } else { self.chance(30) },
            exclusive: if quorum { self.errs() } else { self.uses(ShortLives, 10) },
            auto_delete: if quorum { self.errs() } else { self.uses(ShortLives, 25) },
            // Nobody could clean up a queue whose name was never told.
            no_wait: !queue.is_empty() && self.chance(10),
            arguments: arguments.as_table(),
        })
    }

    /// Steers clear of most exclusions, which would leave the queue undeclared.
    fn queue_arguments(&mut self, queue: &str, quorum: bool, has_junk: bool) -> TableBuf {
        let may_refuse = self.uses(Refusals, 100);
        let target = name('q', self.rng.usize(usize::from(may_refuse)..QUEUES));
        let (exchange, key) = (self.exchange(), self.key());
        let mut entries: Vec<(&str, Value<'_>)> = Vec::new();
        let mut numbers = Vec::new();
        if quorum || self.chance(10) {
            entries.push(("x-queue-type", if quorum { "quorum" } else { "classic" }.into()));
        }
        if quorum && self.chance(60) {
            numbers.push(("x-delivery-limit", self.rng.i64(0..3)));
        }
        if !quorum && self.uses(Priorities, 60) {
            numbers.push(("x-max-priority", self.one_of([0, 1, 3, 9])));
        }
        if self.uses(Expiry, 40) {
            numbers.push(self.one_of([("x-message-ttl", 0), ("x-message-ttl", NEVER_MS), ("x-expires", NEVER_MS)]));
        }
        let refuses = may_refuse && !quorum && queue == name('q', 0);
        if refuses {
            entries.push(("x-overflow", self.one_of(["reject-publish", "reject-publish-dlx"]).into()));
        }
        if refuses || self.uses(Limits, 60) {
            let limits = [("x-max-length", self.rng.i64(0..5)), ("x-max-length-bytes", self.rng.i64(0..20))];
            numbers.push(self.one_of(limits));
        }
        if self.uses(SingleActive, 40) {
            entries.push(("x-single-active-consumer", Value::Bool(self.chance(90))));
        }
        if self.uses(DeadLetters, 70) {
            let routes =
                [("", Some(&target)), ("", Some(&target)), ("", None), (&exchange, Some(&key)), (&exchange, None)];
            let (exchange, key) = if may_refuse { routes[0] } else { self.one_of(routes) };
            entries.push(("x-dead-letter-exchange", exchange.into()));
            entries.extend(key.map(|key| ("x-dead-letter-routing-key", key.as_str().into())));
        }
        entries.extend(numbers.into_iter().map(|(key, number)| (key, self.integer(number))));
        for _ in 0..if has_junk { self.rng.u8(1..3) } else { 0 } {
            let key = self.one_of([
                "x-expires",
                "x-message-ttl",
                "x-dead-letter-exchange",
                "x-dead-letter-routing-key",
                "x-dead-letter-strategy",
                "x-max-length",
                "x-max-length-bytes",
                "x-max-in-memory-length",
                "x-max-priority",
                "x-max-age",
                "x-overflow",
                "x-queue-leader-locator",
                "x-queue-mode",
                "x-queue-type",
                "x-queue-version",
                "x-single-active-consumer",
                "x-unknown",
            ]);
            let junk = self.junk();
            // As a time, 256 would be valid, and would pass while the script plays.
            let is_time = key == "x-expires" || key == "x-message-ttl";
            entries.retain(|&(other, _)| other != key);
            entries.push((key, if is_time && junk == Value::I16(256) { Value::Timestamp(1) } else { junk }));
        }
        self.rng.shuffle(&mut entries);
        entries.into_iter().collect()
    }

    pub(super) fn redeclare(&mut self) -> Action {
        self.rng.choice(&self.declarations).unwrap().clone()
    }

    /// A declaration that clashes with an earlier one, or is wrong by itself, more often than not.
    pub(super) fn declare_carelessly(&mut self) -> Action {
        let mischief = std::mem::replace(&mut self.mischief, 15);
        let (exchange, queue) = (self.exchange(), self.queue());
        let action = match self.rng.u8(..10) {
            0 | 1 => self.declare_exchange(&exchange),
            2 => {
                let special = self.one_of(["", DIRECT_REPLY_TO]);
                self.declare_queue(special, false)
            }
            3..6 => {
                let has_junk = self.chance(30);
                self.declare_queue(&queue, has_junk && !queue.is_empty())
            }
            _ => {
                self.count += 1;
                self.declare_queue(&name('n', self.count), true)
            }
        };
        self.mischief = mischief;
        action
    }

    pub(super) fn bind(&mut self) -> Action {
        let (source, key) = (&self.exchange(), self.key());
        let routing_key = if self.chance(40) { self.one_of(PATTERNS) } else { &key };
        let mut arguments = self.criteria();
        if self.errs() {
            arguments.push("x-match", self.junk());
        } else if self.chance(50) {
            arguments.push("x-match", self.one_of(["all", "any", "all-with-x", "any-with-x"]));
        }
        let (ticket, no_wait, arguments) = (0, self.chance(10), arguments.as_table());
        if self.chance(25) {
            let destination = &self.exchange();
            let unbind = ExchangeUnbind { ticket, destination, source, routing_key, no_wait, arguments };
            self.bindings.push(Action::call(unbind));
            Action::call(ExchangeBind { ticket, destination, source, routing_key, no_wait, arguments })
        } else {
            let queue = &self.queue();
            self.bindings.push(Action::call(QueueUnbind { ticket, queue, exchange: source, routing_key, arguments }));
            Action::call(QueueBind { ticket, queue, exchange: source, routing_key, no_wait, arguments })
        }
    }

    pub(super) fn unbind(&mut self) -> Action {
        if self.errs() {
            self.bind();
        }
        self.rng.choice(&self.bindings).unwrap().clone()
    }

    pub(super) fn remove(&mut self) -> Action {
        let (ticket, no_wait, queue, exchange) = (0, self.chance(10), &self.queue(), &self.exchange());
        let (if_unused, if_empty) = (self.chance(20), self.chance(20));
        match self.rng.u8(..4) {
            0 => Action::call(ExchangeDelete { ticket, exchange, if_unused, no_wait }),
            1 | 2 => Action::call(QueueDelete { ticket, queue, if_unused, if_empty, no_wait }),
            _ => Action::call(QueuePurge { ticket, queue, no_wait }),
        }
    }
}
