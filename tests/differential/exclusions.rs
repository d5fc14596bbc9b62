//! What is never played or compared: where shardmq differs from RabbitMQ on purpose, and where more
//! than one outcome is right.
//!
//! Scripts are also too short to reach the default delivery limit or an acknowledgement timeout,
//! which both differ on purpose, and they hold nothing that RabbitMQ answers with an internal error.

use shardmq::amqp::method::QueueDeclare;
use shardmq::amqp::{Method, Value};

use crate::channel::Channel;

/// A method that is about to be sent.
pub struct Situation<'a> {
    pub method: Method<'a>,
    pub channel: &'a Channel,
    /// Whether any channel has publishes that await a commit.
    pub is_amid_transaction: bool,
    /// Every declaration of a queue so far, this method included.
    pub declarations: Vec<QueueDeclare<'a>>,
}

const EXCLUSIONS: [fn(&Situation<'_>) -> bool; 6] = [
    raises_a_live_prefetch,
    drops_the_head_of_a_priority_queue,
    may_refuse_a_dead_letter,
    deletes_a_quorum_queue_amid_a_transaction,
    shares_prefetch_among_queues,
    gives_back_a_mixture,
];

pub fn excludes(situation: &Situation<'_>) -> bool {
    EXCLUSIONS.iter().any(|applies| applies(situation))
}

/// On purpose: shardmq raises the limit of live consumers too, as Celery needs.
fn raises_a_live_prefetch(Situation { method, channel, .. }: &Situation<'_>) -> bool {
    let Method::BasicQos(qos) = method else { return false };
    let is_raised = |limit| limit != 0 && (qos.prefetch_count == 0 || qos.prefetch_count > limit);
    !qos.global && channel.consumers.iter().any(|consumer| is_raised(consumer.prefetch))
}

/// On purpose: RabbitMQ drops the most urgent message first.
fn drops_the_head_of_a_priority_queue(Situation { method, .. }: &Situation<'_>) -> bool {
    let Method::QueueDeclare(queue) = method else { return false };
    let has = |key| queue.arguments.get(key).is_some();
    has("x-max-priority") && (has("x-max-length") || has("x-max-length-bytes")) && !refuses(queue)
}

/// On purpose: RabbitMQ loses a dead letter that its target refuses, and shardmq offers it again.
fn may_refuse_a_dead_letter(Situation { declarations, .. }: &Situation<'_>) -> bool {
    let may_reach = |source: &QueueDeclare<'_>, target: &QueueDeclare<'_>| match [
        "x-dead-letter-exchange",
        "x-dead-letter-routing-key",
    ]
    .map(|key| source.arguments.get(key))
    {
        [None, _] => false,
        [Some(Value::String(b"")), Some(key)] => key == target.queue.into(),
        _ => true,
    };
    let mut refusing = declarations.iter().filter(|queue| refuses(queue));
    refusing.any(|target| declarations.iter().any(|source| may_reach(source, target)))
}

/// On purpose: RabbitMQ fails the commit and closes the connection, though not for a classic queue.
fn deletes_a_quorum_queue_amid_a_transaction(situation: &Situation<'_>) -> bool {
    matches!(situation.method, Method::QueueDelete(_))
        && situation.is_amid_transaction
        && situation.declarations.iter().any(is_quorum)
}

/// A race: any of the queues may win the channel's last free place.
fn shares_prefetch_among_queues(Situation { method, channel, .. }: &Situation<'_>) -> bool {
    let mut queues: Vec<_> = channel.queues().collect();
    match method {
        Method::BasicQos(qos) if qos.global && qos.prefetch_count != 0 => {}
        Method::BasicConsume(consume) if channel.global_prefetch != 0 => queues.push(consume.queue),
        _ => return false,
    }
    // The empty name stands for different queues at different times.
    queues.windows(2).any(|pair| pair[0] != pair[1] || pair[0].is_empty())
}

/// A race: RabbitMQ gives back each consumer's share by itself, and the queue goes on between them.
fn gives_back_a_mixture(Situation { method, channel, .. }: &Situation<'_>) -> bool {
    use Method::{BasicNack, BasicRecover, BasicRecoverAsync};
    let gives_back = matches!(method, BasicRecover(_) | BasicRecoverAsync(_));
    (gives_back || matches!(method, BasicNack(nack) if nack.multiple)) && channel.holds_a_mixture()
}

/// On purpose: RabbitMQ counts whoever holds a message of a quorum queue as its consumer, even after a get.
pub fn hides_consumer_count(queue: &QueueDeclare<'_>) -> bool {
    is_quorum(queue)
}

fn is_quorum(queue: &QueueDeclare<'_>) -> bool {
    queue.arguments.get("x-queue-type") == Some("quorum".into())
}

fn refuses(queue: &QueueDeclare<'_>) -> bool {
    queue.arguments.get("x-overflow").and_then(Value::as_str).is_some_and(|mode| mode.starts_with("reject-publish"))
}
