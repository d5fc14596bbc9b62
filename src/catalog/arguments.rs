//! The arguments of queues and consumers: which are valid, which a redeclaration must repeat, and
//! what they mean. The order of each list is the order in which RabbitMQ complains.

use std::collections::BTreeSet;

use super::QueueSpec;
use super::equivalence::check_argument;
use super::terms::{check_name_argument, plain, type_name};
use crate::amqp::{Exception, ReplyCode, Table, Value};
use crate::limits::{DELIVERY_LIMIT, TTL_MAX_MS};
use crate::model::{DeadLetterRoute, DeliveryLimit, Overflow, QueueSettings, QueueType};

const TYPE: &str = "x-queue-type";
const EXPIRES: &str = "x-expires";
const MESSAGE_TTL: &str = "x-message-ttl";
const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
const DEAD_LETTER_KEY: &str = "x-dead-letter-routing-key";
const MAX_LENGTH: &str = "x-max-length";
const MAX_LENGTH_BYTES: &str = "x-max-length-bytes";
const MAX_PRIORITY: &str = "x-max-priority";
const OVERFLOW: &str = "x-overflow";
const SINGLE_ACTIVE_CONSUMER: &str = "x-single-active-consumer";
const DELIVERY_LIMIT_KEY: &str = "x-delivery-limit";
const CONSUMER_TIMEOUT: &str = "x-consumer-timeout";
// These tune RabbitMQ's storage and clustering. They are checked and compared, and change nothing here.
const DEAD_LETTER_STRATEGY: &str = "x-dead-letter-strategy";
const IN_MEMORY_LENGTH: &str = "x-max-in-memory-length";
const IN_MEMORY_BYTES: &str = "x-max-in-memory-bytes";
const MODE: &str = "x-queue-mode";
const VERSION: &str = "x-queue-version";
const GROUP_SIZE: &str = "x-quorum-initial-group-size";
const MASTER_LOCATOR: &str = "x-queue-master-locator";
const LEADER_LOCATOR: &str = "x-queue-leader-locator";

#[rustfmt::skip]
const CLASSIC_KEYS: &[&str] = &[
    EXPIRES, MESSAGE_TTL, DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, MAX_LENGTH, MAX_LENGTH_BYTES, MAX_PRIORITY, OVERFLOW,
    MODE, VERSION, SINGLE_ACTIVE_CONSUMER, TYPE, MASTER_LOCATOR, LEADER_LOCATOR,
];
#[rustfmt::skip]
const QUORUM_KEYS: &[&str] = &[
    DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, DEAD_LETTER_STRATEGY, EXPIRES, MAX_LENGTH, MAX_LENGTH_BYTES, IN_MEMORY_LENGTH,
    IN_MEMORY_BYTES, OVERFLOW, SINGLE_ACTIVE_CONSUMER, TYPE, GROUP_SIZE, DELIVERY_LIMIT_KEY, MESSAGE_TTL, LEADER_LOCATOR,
];
const STREAM_KEYS: &[&str] = &["x-max-age", "x-stream-max-segment-size-bytes", "x-initial-cluster-size"];

/// Says what is wrong with a value.
type Rule = fn(Value<'_>) -> Result<(), String>;

const RULES: &[(&str, Rule)] = &[
    (EXPIRES, |value| positive(value).and_then(ttl)),
    (MESSAGE_TTL, |value| natural(value).and_then(ttl)),
    (DEAD_LETTER_KEY, |value| string(value).map(drop)),
    (DEAD_LETTER_STRATEGY, |value| one_of(value, &["at-most-once", "at-least-once"], "invalid_dlx_strategy")),
    (MAX_LENGTH, |value| natural(value).map(drop)),
    (MAX_LENGTH_BYTES, |value| natural(value).map(drop)),
    (IN_MEMORY_LENGTH, |value| natural(value).map(drop)),
    (IN_MEMORY_BYTES, |value| natural(value).map(drop)),
    (MAX_PRIORITY, |value| natural(value).and_then(|max| require(max <= 255, format!("{{max_value_exceeded,{max}}}")))),
    (OVERFLOW, |value| one_of(value, &["drop-head", "reject-publish", "reject-publish-dlx"], "invalid_overflow")),
    (MODE, |value| one_of(value, &["default", "lazy"], &format!("\"unsupported queue mode '{}'\"", plain(value)))),
    (VERSION, |value| {
        natural(value).and_then(|n| require(n == 1 || n == 2, format!("\"unsupported queue version '{n}'\"")))
    }),
    (SINGLE_ACTIVE_CONSUMER, |value| require(matches!(value, Value::Bool(_)), unacceptable(value))),
    (GROUP_SIZE, |value| positive(value).map(drop)),
    (LEADER_LOCATOR, |value| {
        one_of(value, &["client-local", "balanced", "random", "least-leaders"], "invalid_queue_locator_arg")
    }),
];

fn require(condition: bool, complaint: String) -> Result<(), String> {
    if condition { Ok(()) } else { Err(complaint) }
}

fn unacceptable(value: Value<'_>) -> String {
    format!("{{unacceptable_type,{}}}", type_name(value))
}

fn integer(value: Value<'_>) -> Result<i64, String> {
    value.as_integer().ok_or_else(|| format!("\"expected integer, got {}\"", type_name(value)))
}

fn natural(value: Value<'_>) -> Result<u64, String> {
    integer(value).and_then(|number| u64::try_from(number).map_err(|_| format!("{{value_negative,{number}}}")))
}

fn positive(value: Value<'_>) -> Result<u64, String> {
    natural(value).and_then(|number| require(number > 0, "{value_zero,0}".to_owned()).map(|()| number))
}

fn ttl(ms: u64) -> Result<(), String> {
    require(ms <= TTL_MAX_MS, format!("{{value_too_large,{ms}}}"))
}

fn string(value: Value<'_>) -> Result<&[u8], String> {
    if let Value::String(bytes) = value { Ok(bytes) } else { Err(unacceptable(value)) }
}

fn one_of(value: Value<'_>, choices: &[&str], complaint: &str) -> Result<(), String> {
    let text = string(value)?;
    require(choices.iter().any(|choice| choice.as_bytes() == text), complaint.to_owned())
}

fn invalid(spec: &QueueSpec, key: &str, complaint: &str) -> Exception {
    ReplyCode::PreconditionFailed.because(format!("invalid arg '{key}' for {}: {complaint}", spec.resource()))
}

fn foreign(spec: &QueueSpec, key: &str) -> Exception {
    let module = if kind(spec) == QueueType::Quorum { "rabbit_quorum_queue" } else { "rabbit_classic_queue" };
    ReplyCode::PreconditionFailed.because(format!("invalid arg '{key}' for {} of queue type {module}", spec.resource()))
}

fn get<'a>(spec: &'a QueueSpec, key: &str) -> Option<Value<'a>> {
    let value = spec.arguments.as_table().get(key);
    let untyped = key == TYPE && value.is_none_or(|value| value.as_str() == Some("undefined"));
    if untyped { Some("classic".into()) } else { value }
}

pub(super) fn kind(spec: &QueueSpec) -> QueueType {
    if get(spec, TYPE) == Some("quorum".into()) { QueueType::Quorum } else { QueueType::Classic }
}

fn keys(spec: &QueueSpec) -> &'static [&'static str] {
    if kind(spec) == QueueType::Quorum { QUORUM_KEYS } else { CLASSIC_KEYS }
}

pub(super) fn check_server_named(spec: &QueueSpec) -> Result<(), Exception> {
    if kind(spec) == QueueType::Quorum {
        return Err(
            ReplyCode::PreconditionFailed.because("Cannot declare a server-named queue for type rabbit_quorum_queue")
        );
    }
    Ok(())
}

/// Checks a new queue.
pub(super) fn check(spec: &QueueSpec) -> Result<(), Exception> {
    let (arguments, keys) = (spec.arguments.as_table(), keys(spec));
    check_name_argument(spec.resource(), arguments, DEAD_LETTER_EXCHANGE)?;
    if let Some(value) = get(spec, TYPE) {
        let complaint = format!("\"unsupported queue type '{}'\"", plain(value));
        one_of(value, &["classic", "quorum"], &complaint).map_err(|complaint| invalid(spec, TYPE, &complaint))?;
    }
    for &(key, rule) in RULES.iter().filter(|(key, _)| keys.contains(key)) {
        let Some(value) = arguments.get(key) else { continue };
        rule(value).map_err(|complaint| invalid(spec, key, &complaint))?;
        if key == DEAD_LETTER_KEY && arguments.get(DEAD_LETTER_EXCHANGE).is_none() {
            return Err(invalid(spec, key, "routing_key_but_no_dlx_defined"));
        }
    }
    // Deliveries carry both in short strings.
    for key in [DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY] {
        if matches!(arguments.get(key), Some(Value::String(name)) if name.len() > 255) {
            return Err(invalid(spec, key, "longer than 255 bytes"));
        }
    }
    for key in arguments.iter().filter_map(|(key, _)| str::from_utf8(key).ok()).collect::<BTreeSet<_>>() {
        if !keys.contains(&key) && [CLASSIC_KEYS, QUORUM_KEYS, STREAM_KEYS].iter().any(|known| known.contains(&key)) {
            return Err(foreign(spec, key));
        }
    }
    let properties =
        [(spec.auto_delete, "auto-delete"), (spec.owner.is_some(), "exclusive-owner"), (!spec.durable, "non-durable")];
    match properties.into_iter().find(|(has, _)| *has && kind(spec) == QueueType::Quorum) {
        Some((_, name)) => {
            Err(ReplyCode::PreconditionFailed.because(format!("invalid property '{name}' for {}", spec.resource())))
        }
        None => Ok(()),
    }
}

pub(super) fn check_equivalent(received: &QueueSpec, current: &QueueSpec) -> Result<(), Exception> {
    keys(current)
        .iter()
        .try_for_each(|key| check_argument(current.resource(), key, get(received, key), get(current, key)))
}

/// Checks the arguments of `basic.consume`. Returns the consumer's priority and its timeout.
pub fn check_consumer_arguments(queue: &QueueSpec, arguments: Table<'_>) -> Result<(i64, Option<u64>), Exception> {
    let priority = arguments
        .get("x-priority")
        .map_or(Ok(0), integer)
        .map_err(|complaint| invalid(queue, "x-priority", &complaint))?;
    if arguments.get("x-stream-offset").is_some() {
        return Err(foreign(queue, "x-stream-offset"));
    }
    Ok((priority, arguments.get(CONSUMER_TIMEOUT).and_then(|value| natural(value).ok())))
}

pub(super) fn check_value(key: &str, value: Value<'_>) -> Result<(), String> {
    RULES.iter().filter(|(known, _)| *known == key).try_for_each(|(_, rule)| rule(value))
}

/// Whether a policy may give the argument although it changes nothing.
pub(super) fn is_inert(key: &str) -> bool {
    [DEAD_LETTER_STRATEGY, IN_MEMORY_LENGTH, IN_MEMORY_BYTES, MODE, VERSION, LEADER_LOCATOR].contains(&key)
}

/// The meaning of checked `arguments`: the queue's own, and those of its policies.
pub(super) fn settings(spec: &QueueSpec, arguments: Table<'_>) -> QueueSettings {
    let kind = kind(spec);
    let number = |key| natural(arguments.get(key)?).ok();
    let name = |key| string(arguments.get(key)?).ok().map(Box::from);
    let dead_letter =
        name(DEAD_LETTER_EXCHANGE).map(|exchange| DeadLetterRoute { exchange, routing_key: name(DEAD_LETTER_KEY) });
    QueueSettings {
        paused: false,
        kind,
        stored: spec.durable,
        auto_delete: spec.auto_delete,
        message_ttl_ms: number(MESSAGE_TTL),
        expires_ms: number(EXPIRES),
        max_length: number(MAX_LENGTH),
        max_length_bytes: number(MAX_LENGTH_BYTES),
        overflow: match arguments.get(OVERFLOW).and_then(Value::as_str) {
            Some("reject-publish") => Overflow::RejectPublish,
            Some("reject-publish-dlx") => Overflow::RejectPublishDlx,
            _ => Overflow::DropHead,
        },
        // In RabbitMQ too, any maximum makes at least two levels.
        max_priority: number(MAX_PRIORITY).map_or(0, |max| max.max(1) as u8),
        single_active_consumer: arguments.get(SINGLE_ACTIVE_CONSUMER) == Some(Value::Bool(true)),
        delivery_limit: match arguments.get(DELIVERY_LIMIT_KEY).and_then(Value::as_integer) {
            Some(limit) => u32::try_from(limit).ok().filter(|_| kind == QueueType::Quorum).map(DeliveryLimit::Always),
            None => {
                (kind == QueueType::Quorum && dead_letter.is_some()).then_some(DeliveryLimit::IfRouted(DELIVERY_LIMIT))
            }
        },
        consumer_timeout_ms: number(CONSUMER_TIMEOUT),
        dead_letter,
    }
}
