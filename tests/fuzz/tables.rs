//! Names and field tables: mostly ones that mean something to the broker, and some of any shape.

use shardmq::amqp::{ArrayBuf, MAX_NESTING, TableBuf, Value};

use crate::tape::Tape;

/// The routing keys too, so that the default exchange leads somewhere.
pub const QUEUES: &[&str] = &["a", "b", "c", "d"];
pub const EXCHANGES: &[&str] = &["", "x", "y", "amq.topic", "amq.headers", "amq.fanout"];
const ODD_NAMES: &[&str] = &["", "#", "*.#.a", "a.b", "1", "amq.a", "amq.rabbitmq.reply-to", "amq.rabbitmq.reply-to.a"];

/// What a key is given when it isn't given just anything.
#[derive(Clone, Copy)]
pub enum Usual {
    Number,
    True,
    Word(&'static [&'static str]),
    Words(&'static [&'static str]),
    Tables(Vocabulary),
}

use Usual::*;

pub type Vocabulary = &'static [(&'static str, Usual)];

pub const QUEUE_ARGUMENTS: Vocabulary = &[
    ("x-queue-type", Word(&["quorum", "stream", "classic"])),
    ("x-dead-letter-exchange", Word(EXCHANGES)),
    ("x-dead-letter-routing-key", Word(QUEUES)),
    ("x-message-ttl", Number),
    ("x-expires", Number),
    ("x-max-length", Number),
    ("x-max-length-bytes", Number),
    ("x-max-priority", Number),
    ("x-overflow", Word(&["reject-publish", "reject-publish-dlx", "drop-head"])),
    ("x-single-active-consumer", True),
    ("x-delivery-limit", Number),
    ("x-consumer-timeout", Number),
    ("x-delayed-retry-type", Word(&["all", "failed", "returned", "disabled"])),
    ("x-delayed-retry-min", Number),
    ("x-delayed-retry-max", Number),
    ("x-group-header", Word(&["h", "x-death"])),
    ("x-max-age", Word(AGES)),
    ("x-queue-mode", Word(&["lazy"])),
];
pub const EXCHANGE_ARGUMENTS: Vocabulary = &[
    ("x-delayed-type", Word(EXCHANGE_KINDS)),
    ("alternate-exchange", Word(EXCHANGES)),
    ("hash-header", Word(&["h"])),
    ("hash-property", Word(&["message_id", "correlation_id", "timestamp"])),
];
pub const BINDING_ARGUMENTS: Vocabulary =
    &[("h", Word(QUEUES)), ("n", Number), ("x-match", Word(&["any", "all", "any-with-x", "all-with-x"]))];
pub const CONSUMER_ARGUMENTS: Vocabulary = &[
    ("x-stream-offset", Word(&["first", "last", "next", "1s"])),
    ("x-stream-offset", Number),
    ("x-priority", Number),
    ("x-consumer-timeout", Number),
    ("x-stream-filter", Words(QUEUES)),
    ("x-stream-match-unfiltered", True),
];
pub const HEADERS: Vocabulary = &[
    ("h", Word(QUEUES)),
    ("n", Number),
    ("x-delay", Number),
    ("CC", Words(QUEUES)),
    ("BCC", Words(QUEUES)),
    ("x-stream-filter-value", Word(QUEUES)),
    ("x-stream-offset", Number),
    ("x-delivery-count", Number),
    ("x-death", Tables(&[("queue", Word(QUEUES)), ("reason", Word(&["rejected", "expired"])), ("count", Number)])),
];
pub const CLIENT_PROPERTIES: Vocabulary = &[("capabilities", True), ("connection_name", Word(QUEUES))];

pub const EXCHANGE_KINDS: &[&str] = &["topic", "fanout", "direct", "headers", "x-consistent-hash", "x-delayed-message"];
const AGES: &[&str] = &["1s", "1m", "18446744073709551615Y"];

/// It fits a short string.
pub fn name(tape: &mut Tape, usual: &[&str]) -> String {
    match tape.below(32) {
        0..29 => tape.pick(usual).to_owned(),
        29 => tape.pick(ODD_NAMES).to_owned(),
        30 => tape.pick(&["a", "€", "#.*"]).repeat(255).chars().take(tape.pick(&[85, 84])).collect(),
        _ => String::from_utf8_lossy(tape.bytes(16)).into_owned(),
    }
}

pub fn table(tape: &mut Tape, vocabulary: Vocabulary) -> TableBuf {
    let mut table = TableBuf::default();
    (0..tape.below(4)).for_each(|_| {
        let entry = tape.pick(vocabulary);
        add(tape, &mut table, entry);
    });
    table
}

/// Adds those entries of the vocabulary that have these keys.
pub fn add_all(tape: &mut Tape, table: &mut TableBuf, vocabulary: Vocabulary, keys: &[&str]) {
    vocabulary.iter().filter(|(key, _)| keys.contains(key)).for_each(|&entry| add(tape, table, entry));
}

fn add(tape: &mut Tape, table: &mut TableBuf, (key, usual): (&str, Usual)) {
    let array = |items: Vec<Value>| items.into_iter().collect::<ArrayBuf>();
    match usual {
        _ if tape.one_in(32) => {
            let key = tape.bytes(8);
            add_anything(tape, table, key);
        }
        _ if tape.one_in(16) => add_anything(tape, table, key.as_bytes()),
        Number => table.push(key, Value::I64(tape.number() as i64)),
        True => table.push(key, Value::Bool(true)),
        Word(words) => table.push(key, &*name(tape, words)),
        Words(words) => {
            table.push(key, Value::Array(array(vec![(*name(tape, words)).into(), tape.pick(words).into()]).as_array()))
        }
        Tables(vocabulary) => {
            let entry = self::table(tape, vocabulary);
            table.push(key, Value::Array(array(vec![Value::Table(entry.as_table())]).as_array()));
        }
    }
}

fn add_anything(tape: &mut Tape, table: &mut TableBuf, key: &[u8]) {
    let (number, text) = (tape.number(), tape.bytes(8).repeat(tape.pick(&[1, 40, 1_000])));
    let value = tape.pick(&[
        Value::Void,
        Value::Bool(number > 0),
        Value::I8(number as i8),
        Value::U8(number as u8),
        Value::I16(number as i16),
        Value::U16(number as u16),
        Value::I32(number as i32),
        Value::U32(number as u32),
        Value::I64(number as i64),
        Value::F32(f32::from_bits(number as u32)),
        Value::F64(f64::from_bits(number)),
        Value::Decimal { scale: number as u8, value: number as u32 },
        Value::Timestamp(number),
        Value::String(&text),
        Value::Bytes(&text),
    ]);
    let (depth, shapes) = (tape.pick(&[0, 0, 0, 1, 2, MAX_NESTING - 1, MAX_NESTING]), tape.byte());
    add_nested(table, key, value, depth, shapes);
}

/// The bits of `shapes` choose between tables and arrays.
fn add_nested(table: &mut TableBuf, key: &[u8], value: Value, depth: usize, shapes: u8) {
    let mut wrapped = |value: Value| add_nested(table, key, value, depth - 1, shapes.rotate_right(1));
    match depth {
        0 => table.push(key, value),
        _ if shapes & 1 == 0 => wrapped(Value::Array(ArrayBuf::from_iter([value]).as_array())),
        _ => wrapped(Value::Table(TableBuf::default().with("h", value).as_table())),
    }
}
