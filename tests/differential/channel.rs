//! What a client knows of one channel, from the methods that it sent and received.

use shardmq::amqp::Method;
use shardmq::amqp::method::{BasicAck, BasicNack, BasicReject};

use crate::script::{DIRECT_REPLY_TO, MethodBuf, Verdict};

#[derive(Default)]
pub struct Channel {
    pub consumers: Vec<Consumer>,
    /// The limit that all consumers share; 0 is none.
    pub global_prefetch: u16,
    /// The limit that the next consumer gets; 0 is none.
    prefetch: u16,
    pub has_uncommitted_publishes: bool,
    mode: Mode,
    held: Vec<Held>,
    /// Settled in the open transaction.
    uncommitted: Vec<Held>,
    last_delivery_tag: u64,
    /// The queue of the latest get, unless it was no-ack.
    getting_from: Option<String>,
    consumers_started: usize,
}

#[derive(Default, PartialEq)]
enum Mode {
    #[default]
    Plain,
    Confirming,
    Transactional,
}

pub struct Consumer {
    pub tag: String,
    pub queue: String,
    pub prefetch: u16,
    pub no_ack: bool,
    number: usize,
}

/// An unsettled delivery. Within a step, deliveries to different consumers come in any order, and so
/// with any tags. The order of these fields is the same on every broker.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Held {
    step: usize,
    consumer: Option<usize>,
    tag: u64,
    queue: String,
}

impl Channel {
    pub fn sent(&mut self, method: Method<'_>) {
        match method {
            Method::BasicQos(qos) if qos.global => self.global_prefetch = qos.prefetch_count,
            Method::BasicQos(qos) => (self.prefetch, self.global_prefetch) = (qos.prefetch_count, 0),
            Method::BasicConsume(consume) => {
                self.consumers_started += 1;
                self.consumers.push(Consumer {
                    tag: consume.consumer_tag.to_owned(),
                    queue: consume.queue.to_owned(),
                    prefetch: self.prefetch,
                    no_ack: consume.no_ack,
                    number: self.consumers_started,
                });
            }
            Method::BasicCancel(cancel) => self.forget(cancel.consumer_tag),
            Method::BasicGet(get) => self.getting_from = (!get.no_ack).then(|| get.queue.to_owned()),
            Method::BasicAck(BasicAck { delivery_tag, multiple })
            | Method::BasicNack(BasicNack { delivery_tag, multiple, .. }) => self.release(delivery_tag, multiple),
            Method::BasicReject(reject) => self.release(reject.delivery_tag, false),
            Method::BasicRecover(_) | Method::BasicRecoverAsync(_) => self.held.clear(),
            Method::ConfirmSelect(_) => self.mode = Mode::Confirming,
            Method::TxSelect(_) => self.mode = Mode::Transactional,
            Method::BasicPublish(_) => self.has_uncommitted_publishes = self.mode == Mode::Transactional,
            Method::TxCommit(_) | Method::TxRollback(_) => {
                self.has_uncommitted_publishes = false;
                let settled = std::mem::take(&mut self.uncommitted);
                if let Method::TxRollback(_) = method {
                    self.held.extend(settled);
                }
            }
            _ => {}
        }
    }

    pub fn received(&mut self, method: Method<'_>, step: usize) {
        let (tag, consumer, held_from) = match method {
            Method::BasicGetOk(get) => (get.delivery_tag, None, self.getting_from.take()),
            Method::BasicDeliver(deliver) => {
                let consumer = self.consumers.iter().find(|it| it.tag.as_bytes() == deliver.consumer_tag);
                (
                    deliver.delivery_tag,
                    consumer.map(|it| it.number),
                    consumer.filter(|it| !it.no_ack).map(|it| it.queue.clone()),
                )
            }
            Method::BasicConsumeOk(ok) => {
                self.consumers.iter_mut().filter(|it| it.tag.is_empty()).for_each(|it| it.tag = ok.consumer_tag.into());
                return;
            }
            Method::BasicCancel(cancel) => {
                self.forget(cancel.consumer_tag);
                return;
            }
            _ => return,
        };
        assert_eq!(tag, self.last_delivery_tag + 1, "delivery tags count up by one");
        self.last_delivery_tag = tag;
        self.held.extend(held_from.map(|queue| Held { step, consumer, tag, queue }));
    }

    /// Whether the broker owes an answer to `method`.
    pub fn is_answered(&self, method: Method<'_>) -> bool {
        match method {
            Method::BasicPublish(_) => self.mode == Mode::Confirming,
            Method::BasicAck(_) | Method::BasicNack(_) | Method::BasicReject(_) | Method::BasicRecoverAsync(_) => false,
            Method::ExchangeDeclare(it) => !it.no_wait,
            Method::ExchangeDelete(it) => !it.no_wait,
            Method::ExchangeBind(it) => !it.no_wait,
            Method::ExchangeUnbind(it) => !it.no_wait,
            Method::QueueDeclare(it) => !it.no_wait,
            Method::QueueBind(it) => !it.no_wait,
            Method::QueuePurge(it) => !it.no_wait,
            Method::QueueDelete(it) => !it.no_wait,
            Method::BasicConsume(it) => !it.no_wait,
            Method::BasicCancel(it) => !it.no_wait,
            Method::ConfirmSelect(it) => !it.no_wait,
            _ => true,
        }
    }

    /// The method that settles the `nth` held delivery, if any is held.
    pub fn settlement(&mut self, nth: usize, verdict: Verdict) -> Option<MethodBuf> {
        self.held.sort();
        let chosen = pick(&self.held, nth)?;
        let same_step = self.held.iter().filter(|it| it.step == chosen.step);
        // A range that ended amid mixed deliveries would cover different ones on each broker.
        let mixed = same_step.clone().any(|it| it.consumer != chosen.consumer);
        let range_end = if mixed { same_step.map(|it| it.tag).max()? } else { chosen.tag };
        let tag = |multiple| if multiple { range_end } else { chosen.tag };
        Some(match verdict {
            Verdict::Ack { multiple } => MethodBuf::new(BasicAck { delivery_tag: tag(multiple), multiple }),
            Verdict::Nack { multiple, requeue } => {
                MethodBuf::new(BasicNack { delivery_tag: tag(multiple), multiple, requeue })
            }
            Verdict::Reject { requeue } => MethodBuf::new(BasicReject { delivery_tag: chosen.tag, requeue }),
        })
    }

    /// The queues that the channel consumes from.
    pub fn queues(&self) -> impl Iterator<Item = &str> {
        self.consumers.iter().map(|it| &*it.queue).filter(|&queue| queue != DIRECT_REPLY_TO)
    }

    /// Whether the channel holds messages of one queue that came through different consumers.
    pub fn holds_a_mixture(&self) -> bool {
        self.held
            .iter()
            .any(|one| self.held.iter().any(|other| one.queue == other.queue && one.consumer != other.consumer))
    }

    /// The queue of each unsettled message that came by a get.
    pub fn fetched_from(&self) -> impl Iterator<Item = &str> {
        self.held.iter().chain(&self.uncommitted).filter(|it| it.consumer.is_none()).map(|it| &*it.queue)
    }

    pub fn has_uncommitted_settlements(&self) -> bool {
        !self.uncommitted.is_empty()
    }

    fn forget(&mut self, tag: &str) {
        self.consumers.retain(|it| it.tag != tag);
    }

    fn release(&mut self, tag: u64, multiple: bool) {
        let released: Vec<_> =
            self.held.extract_if(.., |it| it.tag == tag || multiple && (tag == 0 || it.tag < tag)).collect();
        if self.mode == Mode::Transactional {
            self.uncommitted.extend(released);
        }
    }
}

/// The `nth` item, counting round and round.
pub fn pick<T>(items: &[T], nth: usize) -> Option<&T> {
    items.get(nth.checked_rem(items.len())?)
}
