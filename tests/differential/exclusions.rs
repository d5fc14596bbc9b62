//! What is never played or compared: where shardmq differs from RabbitMQ on purpose, and where more
//! than one outcome is right.
//!
//! Scripts are also too short to reach the default delivery limit or an acknowledgement timeout,
//! which both differ on purpose, and they hold nothing that RabbitMQ answers with an internal error.

use shardmq::amqp::method::QueueDeclare;
use shardmq::amqp::{Method, Properties, Value};

use crate::channel::Channel;
use crate::script::DIRECT_REPLY_TO;

/// A method that is about to be sent.
pub struct Situation<'a> {
    pub method: Method<'a>,
    /// Those of the message, if the method is a publish.
    pub properties: Properties<'a>,
    pub channel: &'a Channel,
    /// Whether any channel has publishes that await a commit.
    pub is_amid_transaction: bool,
    /// Every declaration of a queue so far, this method included.
    pub declarations: Vec<QueueDeclare<'a>>,
}

impl Situation<'_> {
    fn declares(&self, is_wanted: impl Fn(&QueueDeclare<'_>) -> bool) -> bool {
        self.declarations.iter().any(is_wanted)
    }
}

const EXCLUSIONS: &[fn(&Situation<'_>) -> bool] = &[
    raises_a_live_prefetch,
    may_refuse_a_dead_letter,
    repeats_a_key_in_bcc,
    may_commit_in_part,
    may_expire_behind_a_higher_priority,
    may_overtake_within_a_commit,
    makes_a_quorum_queue_refuse,
    lifts_the_delivery_limit,
    may_carry_a_delivery_count,
    fetches_and_consumes_a_quorum_queue,
    may_take_turns_in_a_quorum_queue,
    may_call_off_a_takeover,
    may_count_an_expired_message,
    may_unbind_a_locked_queue,
    deletes_a_queue_amid_a_transaction,
    shares_prefetch_with_what_it_does_not_limit,
    shares_prefetch_among_queues,
    may_catch_its_own_dead_letter,
    may_race_the_message_it_displaces,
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

/// On purpose: RabbitMQ loses a dead letter that its target refuses, and shardmq offers it again.
fn may_refuse_a_dead_letter(situation: &Situation<'_>) -> bool {
    situation.declares(|target| refuses(target) && situation.declares(|source| may_dead_letter(source, target)))
}

/// On purpose: RabbitMQ then moves that key to the end of `routing-keys` in `x-death`.
fn repeats_a_key_in_bcc(Situation { method, properties, .. }: &Situation<'_>) -> bool {
    let (Method::BasicPublish(publish), Some(headers)) = (method, properties.headers) else { return false };
    let (Some(Value::Array(copies)), Some(Value::Array(blind))) = (headers.get("CC"), headers.get("BCC")) else {
        return false;
    };
    let mut visible = copies.iter().chain([Value::String(publish.routing_key)]);
    visible.any(|key| blind.iter().any(|other| other == key))
}

/// On purpose: if a queue refuses the publish, RabbitMQ still makes the acknowledgements.
fn may_commit_in_part(situation @ Situation { method, channel, .. }: &Situation<'_>) -> bool {
    matches!(method, Method::TxCommit(_))
        && channel.has_uncommitted_publishes
        && channel.has_uncommitted_settlements()
        && situation.declares(refuses)
}

/// On purpose: RabbitMQ looks for expired messages only when the most urgent one is due.
fn may_expire_behind_a_higher_priority(situation: &Situation<'_>) -> bool {
    situation.properties.expiration == Some(b"0") && situation.declares(has_priorities)
}

/// On purpose: shardmq sorts what arrives together, and RabbitMQ hands each to a waiting consumer in turn.
fn may_overtake_within_a_commit(situation: &Situation<'_>) -> bool {
    situation.properties.priority.is_some_and(|priority| priority > 0)
        && situation.channel.has_uncommitted_publishes
        && situation.declares(has_priorities)
}

/// On purpose: RabbitMQ's quorum queue overshoots its limit, and has no `reject-publish-dlx`.
fn makes_a_quorum_queue_refuse(situation: &Situation<'_>) -> bool {
    situation.declares(|queue| is_quorum(queue) && refuses(queue))
}

/// On purpose: RabbitMQ then requeues to the back.
fn lifts_the_delivery_limit(situation: &Situation<'_>) -> bool {
    situation.declares(|queue| is_quorum(queue) && integer(queue, "x-delivery-limit").is_some_and(|limit| limit < 0))
}

/// On purpose: in RabbitMQ a dead letter takes its delivery count to the next quorum queue.
fn may_carry_a_delivery_count(situation: &Situation<'_>) -> bool {
    situation.declares(|source| {
        is_quorum(source) && situation.declares(|target| is_quorum(target) && may_dead_letter(source, target))
    })
}

/// On purpose: when the channel closes, RabbitMQ's quorum queue takes back the fetched messages last.
fn fetches_and_consumes_a_quorum_queue(situation @ Situation { method, channel, .. }: &Situation<'_>) -> bool {
    let name = match method {
        Method::BasicGet(get) if !get.no_ack && channel.queues().any(|queue| queue == get.queue) => get.queue,
        Method::BasicConsume(consume) if channel.fetched_from().any(|queue| queue == consume.queue) => consume.queue,
        _ => return false,
    };
    situation.declares(|queue| queue.queue == name && is_quorum(queue))
}

/// On purpose: RabbitMQ remembers whose turn it is while one class of priorities is empty.
fn may_take_turns_in_a_quorum_queue(situation: &Situation<'_>) -> bool {
    situation.properties.priority.is_some_and(|priority| priority > 4) && situation.declares(is_quorum)
}

/// On purpose: RabbitMQ keeps an outranked single active consumer paused, even when its rival has left.
fn may_call_off_a_takeover(situation: &Situation<'_>) -> bool {
    let Method::BasicConsume(consume) = situation.method else { return false };
    consume.arguments.get("x-priority").is_some()
        && situation.declares(|queue| {
            queue.queue == consume.queue
                && is_quorum(queue)
                && queue.arguments.get("x-single-active-consumer").is_some()
        })
}

/// On purpose: a quorum queue's `basic.get-ok` in RabbitMQ counts the expired messages that come next.
fn may_count_an_expired_message(situation: &Situation<'_>) -> bool {
    situation.properties.expiration == Some(b"0") && situation.declares(is_quorum)
}

/// On purpose: RabbitMQ doesn't check who owns the queue if the binding isn't there.
fn may_unbind_a_locked_queue(situation: &Situation<'_>) -> bool {
    let Method::QueueUnbind(unbind) = situation.method else { return false };
    situation.declares(|queue| queue.queue == unbind.queue && queue.exclusive)
}

/// On purpose: RabbitMQ may fail the commit and close the connection.
fn deletes_a_queue_amid_a_transaction(situation: &Situation<'_>) -> bool {
    matches!(situation.method, Method::QueueDelete(_)) && situation.is_amid_transaction
}

/// On purpose: RabbitMQ applies a channel's limit to no-ack consumers, and to what was fetched before it was set.
fn shares_prefetch_with_what_it_does_not_limit(Situation { method, channel, .. }: &Situation<'_>) -> bool {
    match method {
        Method::BasicQos(qos) if qos.global && qos.prefetch_count != 0 => {
            channel.fetched_from().next().is_some()
                || channel.consumers.iter().any(|it| it.no_ack && it.queue != DIRECT_REPLY_TO)
        }
        Method::BasicConsume(it) => it.no_ack && it.queue != DIRECT_REPLY_TO && channel.global_prefetch != 0,
        _ => false,
    }
}

/// A race: what a closing channel gives back may die of that, and reach its other consumer on the way out.
fn may_catch_its_own_dead_letter(situation @ Situation { method, channel, .. }: &Situation<'_>) -> bool {
    let Method::BasicConsume(consume) = method else { return false };
    let feeds = |from: &str, to: &str| {
        situation.declares(|source| {
            source.queue == from
                && may_drop_a_requeued_message(source)
                && situation.declares(|target| target.queue == to && may_dead_letter(source, target))
        })
    };
    let mut others = channel.queues().filter(|&other| other != consume.queue);
    others.any(|other| feeds(other, consume.queue) || feeds(consume.queue, other))
}

/// A race: a message goes to two queues, and pushes a dead letter from the one into the other.
fn may_race_the_message_it_displaces(situation: &Situation<'_>) -> bool {
    situation.declares(|source| {
        has_length_limit(source) && situation.declares(|target| is_quorum(target) && may_dead_letter(source, target))
    })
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

fn has_priorities(queue: &QueueDeclare<'_>) -> bool {
    integer(queue, "x-max-priority").is_some_and(|max| max > 0)
}

fn refuses(queue: &QueueDeclare<'_>) -> bool {
    queue.arguments.get("x-overflow").and_then(Value::as_str).is_some_and(|mode| mode.starts_with("reject-publish"))
}

fn integer(queue: &QueueDeclare<'_>, key: &str) -> Option<i64> {
    queue.arguments.get(key)?.as_integer()
}

fn may_drop_a_requeued_message(queue: &QueueDeclare<'_>) -> bool {
    integer(queue, "x-message-ttl") == Some(0)
        || integer(queue, "x-delivery-limit").is_some()
        || has_length_limit(queue)
}

fn has_length_limit(queue: &QueueDeclare<'_>) -> bool {
    integer(queue, "x-max-length").or(integer(queue, "x-max-length-bytes")).is_some()
}

fn may_dead_letter(source: &QueueDeclare<'_>, target: &QueueDeclare<'_>) -> bool {
    match ["x-dead-letter-exchange", "x-dead-letter-routing-key"].map(|key| source.arguments.get(key)) {
        [None, _] => false,
        [Some(Value::String(b"")), Some(key)] => key == target.queue.into(),
        _ => true,
    }
}
