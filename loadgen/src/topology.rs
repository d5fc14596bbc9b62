//! The queues, exchange and bindings of a load, and the routes that messages take through them.
//!
//! Route `r` matches exactly one binding, and leads to queue `r % queues`; a fanout has one route.

use anyhow::Result;
use clap::ValueEnum;
use shardmq::amqp::method::*;
use shardmq::amqp::{TableBuf, Value};

use crate::link::Link;
use crate::meter::Run;
use crate::placement::Layout;
use crate::settings::{Exchange, Settings, Wait};

pub const GROUP_HEADER: &str = "group";
/// A day: no run takes as long.
pub const LONG_WAIT_MS: u64 = 86_400_000;

/// The key and table of a binding, or the routing key and headers of a message.
#[derive(Default)]
pub struct Address {
    pub key: String,
    pub table: TableBuf,
}

pub struct Topology<'a> {
    settings: &'a Settings,
    layout: &'a Layout<'a>,
    pub exchange: &'a str,
    durable: bool,
}

impl<'a> Topology<'a> {
    pub fn new(run: &'a Run) -> Self {
        let settings = run.settings;
        Self {
            settings,
            layout: &run.layout,
            exchange: if settings.exchange == Exchange::Default { "" } else { &settings.name },
            durable: settings.durable || settings.persistent || !settings.queue_type.is_empty(),
        }
    }

    pub fn queue(&self, index: usize) -> String {
        self.layout.queue_name(format!("{}.{index}", self.settings.name), index)
    }

    /// The queue that messages for queue `index` are routed to: itself, or the one they expire in.
    fn entrance(&self, index: usize) -> String {
        let queue = self.queue(index);
        if self.dead_letters() { self.layout.queue_name(queue + ".ttl", index) } else { queue }
    }

    fn dead_letters(&self) -> bool {
        !self.settings.ttl.is_zero() || self.settings.wait == Wait::Expiry
    }

    /// The queue whose retries outlast the run.
    pub fn waiting_room(&self) -> String {
        self.layout.queue_name(self.queue(0) + ".waiting", 0)
    }

    /// A multiple of the number of queues, but for a fanout.
    pub fn routes(&self) -> usize {
        if self.settings.exchange == Exchange::Fanout { 1 } else { self.bindings() }
    }

    pub fn bindings(&self) -> usize {
        self.settings.bindings.max(1).next_multiple_of(self.settings.queues)
    }

    pub fn message_address(&self, route: usize) -> Address {
        let keyed = |key| Address { key, ..Address::default() };
        match self.settings.exchange {
            Exchange::Default => keyed(self.entrance(route)),
            Exchange::Direct => keyed(route.to_string()),
            Exchange::Fanout => Address::default(),
            Exchange::Topic => keyed(format!("region{}.item{route}.order.created", route % 10)),
            Exchange::Headers => Address {
                key: String::new(),
                table: TableBuf::default().with("kind", "order").with("item", route.to_string().as_str()),
            },
        }
    }

    pub fn binding_address(&self, route: usize) -> Address {
        let mut address = self.message_address(route);
        match self.settings.exchange {
            Exchange::Topic if route.is_multiple_of(2) => address.key = format!("*.item{route}.#"),
            Exchange::Topic => address.key = format!("region{}.item{route}.*.created", route % 10),
            Exchange::Headers => address.table.push("x-match", "all"),
            _ => {}
        }
        address
    }

    pub fn create(&self, link: &mut Link) -> Result<()> {
        let Settings { queues, ttl, exchange, wait, .. } = *self.settings;
        link.call_many(queues, QueueDeclareOk::ID, |link, index| self.send_declare(link, index))?;
        if self.dead_letters() {
            link.call_many(queues, QueueDeclareOk::ID, |link, index| {
                let mut arguments = (self.queue_arguments())
                    .with("x-dead-letter-exchange", "")
                    .with("x-dead-letter-routing-key", self.queue(index).as_str());
                if !ttl.is_zero() {
                    arguments.push("x-message-ttl", Value::I64(ttl.as_millis() as i64));
                }
                self.send_declare_as(link, &self.entrance(index), &arguments);
            })?;
        }
        if wait == Wait::Retry {
            let arguments = with_retries(self.queue_arguments(), [LONG_WAIT_MS; 2]);
            self.send_declare_as(link, &self.waiting_room(), &arguments);
            link.await_method(QueueDeclareOk::ID)?;
        }
        if exchange != Exchange::Default {
            let kind = exchange.to_possible_value().expect("no type is hidden");
            let (kind, arguments) = match wait {
                Wait::Delay => ("x-delayed-message", TableBuf::default().with("x-delayed-type", kind.get_name())),
                _ => (kind.get_name(), TableBuf::default()),
            };
            let (exchange, durable, arguments) = (self.exchange, self.durable, arguments.as_table());
            link.call(
                ExchangeDeclare { exchange, kind, durable, arguments, ..Default::default() },
                ExchangeDeclareOk::ID,
            )?;
            link.call_many(self.bindings(), QueueBindOk::ID, |link, route| self.send_bind(link, route))?;
        }
        Ok(())
    }

    /// Deletes everything, with `more_queues` beyond the settings'. Returns how many messages
    /// went too, apart from those in the waiting room.
    pub fn delete(&self, link: &mut Link, more_queues: usize) -> Result<u64> {
        if !self.exchange.is_empty() {
            link.call(ExchangeDelete { exchange: self.exchange, ..Default::default() }, ExchangeDeleteOk::ID)?;
        }
        if self.settings.wait == Wait::Retry {
            link.call(QueueDelete { queue: &self.waiting_room(), ..Default::default() }, QueueDeleteOk::ID)?;
        }
        let mut names: Vec<_> = (0..self.settings.queues + more_queues).map(|index| self.queue(index)).collect();
        if self.dead_letters() {
            names.extend((0..self.settings.queues).map(|index| self.entrance(index)));
        }
        let answers = link.call_many(names.len(), QueueDeleteOk::ID, |link, index| {
            link.send(QueueDelete { queue: &names[index], ..Default::default() });
        })?;
        answers.iter().map(|answer| Ok(u64::from(QueueDeleteOk::decode(answer)?.message_count))).sum()
    }

    pub fn send_declare(&self, link: &mut Link, index: usize) {
        let Settings { wait, min_wait, max_wait, .. } = *self.settings;
        let mut arguments = self.queue_arguments();
        if wait == Wait::Retry {
            arguments = with_retries(arguments, [min_wait, max_wait].map(|wait| wait.as_millis() as u64));
        }
        self.send_declare_as(link, &self.queue(index), &arguments);
    }

    pub fn send_bind(&self, link: &mut Link, route: usize) {
        self.send_bind_to(link, &self.entrance(route % self.settings.queues), route);
    }

    pub fn send_bind_to(&self, link: &mut Link, queue: &str, route: usize) {
        let Address { key, table } = self.binding_address(route);
        let (exchange, arguments) = (self.exchange, table.as_table());
        link.send(QueueBind { queue, exchange, routing_key: &key, arguments, ..Default::default() });
    }

    pub fn send_unbind(&self, link: &mut Link, route: usize) {
        let Address { key, table } = self.binding_address(route);
        let queue = &self.entrance(route % self.settings.queues);
        link.send(QueueUnbind {
            ticket: 0,
            queue,
            exchange: self.exchange,
            routing_key: &key,
            arguments: table.as_table(),
        });
    }

    fn send_declare_as(&self, link: &mut Link, queue: &str, arguments: &TableBuf) {
        link.send(QueueDeclare { queue, durable: self.durable, arguments: arguments.as_table(), ..Default::default() });
    }

    fn queue_arguments(&self) -> TableBuf {
        let Settings { queue_type, queue_arg, priorities, groups, .. } = self.settings;
        let mut arguments = TableBuf::default();
        if !queue_type.is_empty() {
            arguments.push("x-queue-type", queue_type.as_str());
        }
        // Quorum queues have priorities of their own, and refuse the argument.
        if *priorities > 1 && queue_type != "quorum" {
            arguments.push("x-max-priority", Value::I32(i32::from(*priorities) - 1));
        }
        if *groups > 0 {
            arguments.push("x-group-header", GROUP_HEADER);
        }
        for (key, text) in queue_arg {
            let typed = text.parse().map(Value::I64).or_else(|_| text.parse().map(Value::Bool));
            arguments.push(key, typed.unwrap_or(text.as_str().into()));
        }
        arguments
    }
}

fn with_retries(arguments: TableBuf, [min_ms, max_ms]: [u64; 2]) -> TableBuf {
    arguments
        .with("x-delayed-retry-type", "all")
        .with("x-delayed-retry-min", Value::I64(min_ms as i64))
        .with("x-delayed-retry-max", Value::I64(max_ms as i64))
}
