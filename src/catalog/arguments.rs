//! The arguments of queues: which are valid, which a redeclaration must repeat, and
//! what they mean. The order of each list is the order in which RabbitMQ complains.

use std::collections::BTreeSet;

use super::QueueSpec;
use super::equivalence::{check_argument, check_name_argument};
use crate::amqp::terms::{plain, type_name};
use crate::amqp::{Exception, ReplyCode, SHORT_STRING_MAX_BYTES, Table, TableBuf, Value};
use crate::limits::{DELIVERY_LIMIT, TTL_MAX_MS};
use crate::model::{DeadLetterRoute, DeliveryLimit, Overflow, QueueSettings, QueueType, Retry, Return};

pub const TYPE: &str = "x-queue-type";
const EXPIRES: &str = "x-expires";
const MESSAGE_TTL: &str = "x-message-ttl";
pub const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
const DEAD_LETTER_KEY: &str = "x-dead-letter-routing-key";
const MAX_LENGTH: &str = "x-max-length";
const MAX_LENGTH_BYTES: &str = "x-max-length-bytes";
const MAX_PRIORITY: &str = "x-max-priority";
const OVERFLOW: &str = "x-overflow";
const SINGLE_ACTIVE_CONSUMER: &str = "x-single-active-consumer";
const DELIVERY_LIMIT_KEY: &str = "x-delivery-limit";
pub(super) const CONSUMER_TIMEOUT: &str = "x-consumer-timeout";
const RETRY_TYPE: &str = "x-delayed-retry-type";
const RETRY_MIN: &str = "x-delayed-retry-min";
const RETRY_MAX: &str = "x-delayed-retry-max";
const GROUP_HEADER: &str = "x-group-header";
const MAX_AGE: &str = "x-max-age";
// These tune RabbitMQ's storage and clustering. They are checked and compared, and change nothing here.
const DEAD_LETTER_STRATEGY: &str = "x-dead-letter-strategy";
const IN_MEMORY_LENGTH: &str = "x-max-in-memory-length";
const IN_MEMORY_BYTES: &str = "x-max-in-memory-bytes";
const MODE: &str = "x-queue-mode";
const VERSION: &str = "x-queue-version";
const GROUP_SIZE: &str = "x-quorum-initial-group-size";
const MASTER_LOCATOR: &str = "x-queue-master-locator";
const LEADER_LOCATOR: &str = "x-queue-leader-locator";
const SEGMENT_BYTES: &str = "x-stream-max-segment-size-bytes";
const FILTER_BYTES: &str = "x-stream-filter-size-bytes";
const CLUSTER_SIZE: &str = "x-initial-cluster-size";

#[rustfmt::skip]
const CLASSIC_KEYS: &[&str] = &[
    EXPIRES, MESSAGE_TTL, DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, MAX_LENGTH, MAX_LENGTH_BYTES, MAX_PRIORITY, OVERFLOW,
    MODE, VERSION, SINGLE_ACTIVE_CONSUMER, TYPE, MASTER_LOCATOR, LEADER_LOCATOR, RETRY_TYPE, RETRY_MIN, RETRY_MAX,
    GROUP_HEADER, DELIVERY_LIMIT_KEY,
];
#[rustfmt::skip]
const QUORUM_KEYS: &[&str] = &[
    DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, DEAD_LETTER_STRATEGY, EXPIRES, MAX_LENGTH, MAX_LENGTH_BYTES, IN_MEMORY_LENGTH,
    IN_MEMORY_BYTES, OVERFLOW, SINGLE_ACTIVE_CONSUMER, TYPE, GROUP_SIZE, DELIVERY_LIMIT_KEY, MESSAGE_TTL, LEADER_LOCATOR,
    RETRY_TYPE, RETRY_MIN, RETRY_MAX, GROUP_HEADER,
];
const STREAM_KEYS: &[&str] =
    &[MAX_LENGTH_BYTES, TYPE, MAX_AGE, SEGMENT_BYTES, FILTER_BYTES, CLUSTER_SIZE, LEADER_LOCATOR];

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
    (RETRY_TYPE, |value| one_of(value, &["disabled", "all", "failed", "returned"], "invalid_delayed_retry_type")),
    (RETRY_MIN, |value| positive(value).and_then(ttl)),
    (RETRY_MAX, |value| positive(value).and_then(ttl)),
    (GROUP_HEADER, |value| {
        string(value)?;
        require(
            value.as_str().is_some_and(|name| (1..=SHORT_STRING_MAX_BYTES).contains(&name.len())),
            "invalid_header_name".to_owned(),
        )
    }),
    (MAX_AGE, |value| age_ms(value).map(drop)),
    (SEGMENT_BYTES, |value| natural(value).map(drop)),
    (FILTER_BYTES, |value| {
        natural(value).and_then(|n| require((16..=255).contains(&n), format!("{{out_of_range,{n}}}")))
    }),
    (CLUSTER_SIZE, |value| positive(value).map(drop)),
];

fn require(condition: bool, complaint: String) -> Result<(), String> {
    if condition { Ok(()) } else { Err(complaint) }
}

fn unacceptable(value: Value<'_>) -> String {
    format!("{{unacceptable_type,{}}}", type_name(value))
}

pub(super) fn integer(value: Value<'_>) -> Result<i64, String> {
    value.as_integer().ok_or_else(|| format!("\"expected integer, got {}\"", type_name(value)))
}

pub(super) fn natural(value: Value<'_>) -> Result<u64, String> {
    integer(value).and_then(|number| u64::try_from(number).map_err(|_| format!("{{value_negative,{number}}}")))
}

fn positive(value: Value<'_>) -> Result<u64, String> {
    natural(value).and_then(|number| require(number > 0, "{value_zero,0}".to_owned()).map(|()| number))
}

fn ttl(ms: u64) -> Result<(), String> {
    require(ms <= TTL_MAX_MS, format!("{{value_too_large,{ms}}}"))
}

/// A number and a unit, such as `7D`.
pub(super) fn age_ms(value: Value<'_>) -> Result<u64, String> {
    const DAY: u64 = 86_400;
    let seconds = string(value)?.split_last().and_then(|(unit, number)| {
        let units = [(b's', 1), (b'm', 60), (b'h', 3_600), (b'D', DAY), (b'M', 30 * DAY), (b'Y', 365 * DAY)];
        let number: u64 = str::from_utf8(number).ok()?.parse().ok().filter(|&number| number > 0)?;
        Some(number.saturating_mul(units.into_iter().find(|(name, _)| name == unit)?.1))
    });
    // A thousand years are as good as more, and can be added to a time.
    seconds.map(|seconds| seconds.min(1_000 * 365 * DAY) * 1_000).ok_or_else(|| "invalid_max_age".to_owned())
}

fn string(value: Value<'_>) -> Result<&[u8], String> {
    if let Value::String(bytes) = value { Ok(bytes) } else { Err(unacceptable(value)) }
}

fn one_of(value: Value<'_>, choices: &[&str], complaint: &str) -> Result<(), String> {
    let text = string(value)?;
    require(choices.iter().any(|choice| choice.as_bytes() == text), complaint.to_owned())
}

pub(super) fn invalid(spec: &QueueSpec, key: &str, complaint: &str) -> Exception {
    ReplyCode::PreconditionFailed.because(format!("invalid arg '{key}' for {}: {complaint}", spec.resource()))
}

pub(super) fn foreign(spec: &QueueSpec, key: &str) -> Exception {
    let (queue, kind) = (spec.resource(), kind(spec).name());
    ReplyCode::PreconditionFailed.because(format!("invalid arg '{key}' for {queue} of queue type rabbit_{kind}_queue"))
}

fn get<'a>(spec: &'a QueueSpec, key: &str) -> Option<Value<'a>> {
    let value = spec.arguments.as_table().get(key);
    let untyped = key == TYPE && value.is_none_or(|value| value.as_str() == Some("undefined"));
    if untyped { Some("classic".into()) } else { value }
}

pub(super) fn kind(spec: &QueueSpec) -> QueueType {
    let name = get(spec, TYPE).and_then(Value::as_str);
    [QueueType::Quorum, QueueType::Stream, QueueType::Delay]
        .into_iter()
        .find(|kind| Some(kind.name()) == name)
        .unwrap_or_default()
}

pub(super) fn of_kind(kind: QueueType) -> TableBuf {
    TableBuf::default().with(TYPE, kind.name())
}

fn keys(spec: &QueueSpec) -> &'static [&'static str] {
    match kind(spec) {
        QueueType::Classic | QueueType::Delay => CLASSIC_KEYS,
        QueueType::Quorum => QUORUM_KEYS,
        QueueType::Stream => STREAM_KEYS,
    }
}

pub(super) fn check_server_named(spec: &QueueSpec) -> Result<(), Exception> {
    match kind(spec) {
        QueueType::Classic => Ok(()),
        other => Err(ReplyCode::PreconditionFailed
            .because(format!("Cannot declare a server-named queue for type rabbit_{}_queue", other.name()))),
    }
}

/// Checks a new queue.
pub(super) fn check(spec: &QueueSpec) -> Result<(), Exception> {
    let (arguments, keys) = (spec.arguments.as_table(), keys(spec));
    check_name_argument(spec.resource(), arguments, DEAD_LETTER_EXCHANGE)?;
    if let Some(value) = get(spec, TYPE) {
        let complaint = format!("\"unsupported queue type '{}'\"", plain(value));
        one_of(value, &["classic", "quorum", "stream"], &complaint)
            .map_err(|complaint| invalid(spec, TYPE, &complaint))?;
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
        if matches!(arguments.get(key), Some(Value::String(name)) if name.len() > SHORT_STRING_MAX_BYTES) {
            return Err(invalid(spec, key, "longer than 255 bytes"));
        }
    }
    for key in arguments.iter().filter_map(|(key, _)| str::from_utf8(key).ok()).collect::<BTreeSet<_>>() {
        // A classic queue counts deliveries only for its retries.
        let is_uncounted = key == DELIVERY_LIMIT_KEY && kind(spec) == QueueType::Classic && retry(arguments).is_none();
        if is_uncounted
            || !keys.contains(&key) && [CLASSIC_KEYS, QUORUM_KEYS, STREAM_KEYS].iter().any(|known| known.contains(&key))
        {
            return Err(foreign(spec, key));
        }
    }
    check_retry(arguments).map_err(|(key, complaint)| invalid(spec, key, complaint))?;
    if arguments.get(GROUP_HEADER).is_some() && arguments.get(MAX_PRIORITY).is_some() {
        return Err(invalid(
            spec,
            GROUP_HEADER,
            "priorities would reorder a group, so it can't go with 'x-max-priority'",
        ));
    }
    let properties =
        [(spec.auto_delete, "auto-delete"), (spec.owner.is_some(), "exclusive-owner"), (!spec.durable, "non-durable")];
    match properties.into_iter().find(|(has, _)| *has && kind(spec) != QueueType::Classic) {
        Some((_, name)) => {
            Err(ReplyCode::PreconditionFailed.because(format!("invalid property '{name}' for {}", spec.resource())))
        }
        None => Ok(()),
    }
}

pub(super) fn check_equivalent(received: &QueueSpec, current: &QueueSpec) -> Result<(), Exception> {
    // One that has no retries has no limit, and is as RabbitMQ's are.
    let counts = kind(current) != QueueType::Classic || get(current, RETRY_TYPE).is_some();
    keys(current)
        .iter()
        .filter(|&&key| counts || key != DELIVERY_LIMIT_KEY)
        .try_for_each(|key| check_argument(current.resource(), key, get(received, key), get(current, key)))
}

/// Whether the arguments for retries fit together. If not: which one is to blame, and why.
pub(super) fn check_retry(arguments: Table<'_>) -> Result<(), (&'static str, &'static str)> {
    let [min, max] = [RETRY_MIN, RETRY_MAX].map(|key| arguments.get(key).and_then(Value::as_integer));
    if min.is_none() && arguments.get(RETRY_TYPE).is_some_and(|kind| kind != "disabled".into()) {
        return Err((RETRY_TYPE, "it needs a 'delayed-retry-min'"));
    }
    if min.zip(max).is_some_and(|(min, max)| max < min) { Err((RETRY_MAX, "it is below the minimum")) } else { Ok(()) }
}

fn retry(arguments: Table<'_>) -> Option<Retry> {
    let only = match arguments.get(RETRY_TYPE)?.as_str()? {
        "all" => None,
        "failed" => Some(Return::Failed),
        "returned" => Some(Return::Released),
        _ => return None,
    };
    let [min_ms, max_ms] = [RETRY_MIN, RETRY_MAX].map(|key| natural(arguments.get(key)?).ok());
    Some(Retry { only, min_ms: min_ms?, max_ms: max_ms.or(min_ms)? })
}

pub(super) fn check_value(key: &str, value: Value<'_>) -> Result<(), String> {
    RULES.iter().filter(|(known, _)| *known == key).try_for_each(|(_, rule)| rule(value))
}

/// Whether a policy may give the argument although it changes nothing.
pub(super) fn is_inert(key: &str) -> bool {
    [
        DEAD_LETTER_STRATEGY,
        IN_MEMORY_LENGTH,
        IN_MEMORY_BYTES,
        MODE,
        VERSION,
        LEADER_LOCATOR,
        SEGMENT_BYTES,
        FILTER_BYTES,
        CLUSTER_SIZE,
    ]
    .contains(&key)
}

/// The meaning of checked `arguments`: the queue's own, and those of its policies.
pub(super) fn settings(spec: &QueueSpec, arguments: Table<'_>) -> QueueSettings {
    let kind = kind(spec);
    let number = |key| natural(arguments.get(key)?).ok();
    let name = |key| string(arguments.get(key)?).ok().map(Box::from);
    let bare = QueueSettings { kind, stored: spec.durable, ..QueueSettings::default() };
    if kind == QueueType::Delay {
        let route = DeadLetterRoute { exchange: spec.name.as_bytes().into(), routing_key: None };
        return QueueSettings { dead_letter: Some(route), ..bare };
    }
    let (max_length_bytes, consumer_timeout_ms) = (number(MAX_LENGTH_BYTES), number(CONSUMER_TIMEOUT));
    if kind == QueueType::Stream {
        let message_ttl_ms = arguments.get(MAX_AGE).and_then(|age| age_ms(age).ok());
        return QueueSettings { message_ttl_ms, max_length_bytes, consumer_timeout_ms, ..bare };
    }
    let retry = retry(arguments);
    let counts_deliveries = kind == QueueType::Quorum || retry.is_some();
    let dead_letter =
        name(DEAD_LETTER_EXCHANGE).map(|exchange| DeadLetterRoute { exchange, routing_key: name(DEAD_LETTER_KEY) });
    QueueSettings {
        auto_delete: spec.auto_delete,
        message_ttl_ms: number(MESSAGE_TTL),
        expires_ms: number(EXPIRES),
        max_length: number(MAX_LENGTH),
        max_length_bytes,
        overflow: match arguments.get(OVERFLOW).and_then(Value::as_str) {
            Some("reject-publish") => Overflow::RejectPublish,
            Some("reject-publish-dlx") => Overflow::RejectPublishDlx,
            _ => Overflow::DropHead,
        },
        // In RabbitMQ too, any maximum makes at least two levels.
        max_priority: number(MAX_PRIORITY).map_or(0, |max| max.max(1) as u8),
        single_active_consumer: arguments.get(SINGLE_ACTIVE_CONSUMER) == Some(Value::Bool(true)),
        delivery_limit: match arguments.get(DELIVERY_LIMIT_KEY).and_then(Value::as_integer) {
            Some(limit) => u32::try_from(limit).ok().filter(|_| counts_deliveries).map(DeliveryLimit::Always),
            None => (counts_deliveries && dead_letter.is_some()).then_some(DeliveryLimit::IfRouted(DELIVERY_LIMIT)),
        },
        consumer_timeout_ms,
        dead_letter,
        retry,
        group_header: arguments.get(GROUP_HEADER).and_then(Value::as_str).map(Box::from),
        ..bare
    }
}
