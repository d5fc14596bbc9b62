//! The codec against the `amq-protocol` crate, and against input that is cut short or garbled.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, gen_frame};
use amq_protocol::protocol::{self, AMQPClass, basic::AMQPProperties};
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable, LongString, ShortString};
use fastrand::Rng;
use shardmq::amqp::{
    ArrayBuf, ContentHeader, DecodeError, Encode, Frame, FrameError, FrameKind, LongStr, MAX_NESTING, Method, MethodId,
    Properties, Table, TableBuf, Value, method,
};

fn for_seeds(count: u64, mut test: impl FnMut(&mut Rng)) {
    (0..count).for_each(|seed| test(&mut Rng::with_seed(seed)));
}

/// A random value of ours, and the same as the oracle's type. Ours borrow from leaked memory.
trait Twin<Theirs>: Sized {
    fn draw(rng: &mut Rng) -> (Self, Theirs);
}

macro_rules! twin_numbers {
    ($($number:ident)*) => {$(
        impl Twin<$number> for $number {
            fn draw(rng: &mut Rng) -> (Self, Self) {
                let number = rng.$number(..);
                (number, number)
            }
        }
    )*};
}

twin_numbers!(u8 u16 u32 u64 i8 i16 i32 i64);

impl Twin<bool> for bool {
    fn draw(rng: &mut Rng) -> (Self, Self) {
        let bit = rng.bool();
        (bit, bit)
    }
}

impl Twin<ShortString> for &'static str {
    fn draw(rng: &mut Rng) -> (Self, ShortString) {
        let length = if rng.u8(..16) == 0 { 255 } else { rng.usize(..8) };
        let text: String = (0..length).map(|_| rng.choice(['a', 'b', '.', 'é', '兔']).unwrap()).collect();
        let text = &*text.leak();
        let text = &text[..text.floor_char_boundary(255)];
        (text, text.into())
    }
}

impl Twin<ShortString> for &'static [u8] {
    fn draw(rng: &mut Rng) -> (Self, ShortString) {
        let (ours, theirs) = <&str>::draw(rng);
        (ours.as_bytes(), theirs)
    }
}

impl Twin<LongString> for LongStr<'static> {
    fn draw(rng: &mut Rng) -> (Self, LongString) {
        let length = if rng.u8(..16) == 0 { 300 } else { rng.usize(..8) };
        let bytes = &*(0..length).map(|_| rng.u8(..)).collect::<Vec<_>>().leak();
        (LongStr(bytes), bytes.into())
    }
}

impl Twin<FieldTable> for Table<'static> {
    fn draw(rng: &mut Rng) -> (Self, FieldTable) {
        // The oracle writes entries sorted by key, and each key once.
        let entries: std::collections::BTreeMap<_, _> =
            (0..rng.usize(..6)).map(|_| (<&str>::draw(rng).0, Value::draw(rng))).collect();
        let ours: TableBuf = entries.iter().map(|(key, (value, _))| (key, *value)).collect();
        let mut theirs = FieldTable::default();
        for (key, (_, value)) in entries {
            theirs.insert(key.into(), value);
        }
        (Box::leak(Box::new(ours)).as_table(), theirs)
    }
}

impl Twin<AMQPValue> for Value<'static> {
    fn draw(rng: &mut Rng) -> (Self, AMQPValue) {
        fn both<A: Twin<B>, B>(
            rng: &mut Rng,
            ours: fn(A) -> Value<'static>,
            theirs: fn(B) -> AMQPValue,
        ) -> (Value<'static>, AMQPValue) {
            let (a, b) = A::draw(rng);
            (ours(a), theirs(b))
        }
        match rng.u8(..17) {
            0 => both(rng, Self::Bool, AMQPValue::Boolean),
            1 => both(rng, Self::I8, AMQPValue::ShortShortInt),
            2 => both(rng, Self::U8, AMQPValue::ShortShortUInt),
            3 => both(rng, Self::I16, AMQPValue::ShortInt),
            4 => both(rng, Self::U16, AMQPValue::ShortUInt),
            5 => both(rng, Self::I32, AMQPValue::LongInt),
            6 => both(rng, Self::U32, AMQPValue::LongUInt),
            7 => both(rng, Self::I64, AMQPValue::LongLongInt),
            8 => both::<i32, _>(rng, |n| Self::F32(n as f32 / 7.0), |n| AMQPValue::Float(n as f32 / 7.0)),
            9 => both::<i64, _>(rng, |n| Self::F64(n as f64 / 7.0), |n| AMQPValue::Double(n as f64 / 7.0)),
            10 => {
                let (scale, value) = (rng.u8(..), rng.u32(..));
                (Self::Decimal { scale, value }, AMQPValue::DecimalValue(DecimalValue { scale, value }))
            }
            11 => both(rng, Self::Timestamp, AMQPValue::Timestamp),
            12 => both(rng, |LongStr(bytes)| Self::String(bytes), AMQPValue::LongString),
            13 => both(rng, |LongStr(bytes)| Self::Bytes(bytes), |text| AMQPValue::ByteArray(text.as_bytes().into())),
            14 => {
                let (ours, theirs): (Vec<_>, Vec<_>) = (0..rng.usize(..6)).map(|_| Self::draw(rng)).unzip();
                let ours = Box::leak(Box::new(ArrayBuf::from_iter(ours)));
                (Self::Array(ours.as_array()), AMQPValue::FieldArray(theirs.into()))
            }
            15 => both(rng, Self::Table, AMQPValue::FieldTable),
            _ => (Self::Void, AMQPValue::Void),
        }
    }
}

impl Twin<AMQPProperties> for Properties<'static> {
    fn draw(rng: &mut Rng) -> (Self, AMQPProperties) {
        let (mut ours, mut theirs) = (Self::default(), AMQPProperties::default());
        macro_rules! maybe {
            ($($field:ident $setter:ident),*) => {$(
                if rng.bool() {
                    let (a, b) = Twin::draw(rng);
                    (ours.$field, theirs) = (Some(a), theirs.$setter(b));
                }
            )*};
        }
        maybe! {
            content_type with_content_type, content_encoding with_content_encoding, headers with_headers,
            delivery_mode with_delivery_mode, priority with_priority, correlation_id with_correlation_id,
            reply_to with_reply_to, expiration with_expiration, message_id with_message_id, timestamp with_timestamp,
            kind with_type, user_id with_user_id, app_id with_app_id, cluster_id with_cluster_id
        }
        (ours, theirs)
    }
}

/// Pairs each method with the oracle's, field by field. The oracle hides reserved fields, and
/// spells `no_wait` as the word after the braces.
macro_rules! twin_methods {
    ($($class:ident $module:ident { $($ours:ident $theirs:ident { $($field:ident)* } $($no_wait:ident)?,)* })*) => {
        #[allow(clippy::needless_update, unused_variables)]
        const METHODS: &[fn(&mut Rng) -> (Method<'static>, AMQPClass)] = &[$($(|rng| {
            $(let $field = Twin::draw(rng);)*
            $(let $no_wait = rng.bool();)?
            let ours = method::$ours { $($field: $field.0,)* $(no_wait: $no_wait,)? ..Default::default() };
            let theirs = protocol::$module::$theirs { $($field: $field.1,)* $($no_wait)? };
            (Method::$ours(ours), AMQPClass::$class(protocol::$module::AMQPMethod::$theirs(theirs)))
        },)*)*];
    };
}

twin_methods! {
    Connection connection {
        ConnectionStart Start { version_major version_minor server_properties mechanisms locales },
        ConnectionStartOk StartOk { client_properties mechanism response locale },
        ConnectionSecure Secure { challenge }, ConnectionSecureOk SecureOk { response },
        ConnectionTune Tune { channel_max frame_max heartbeat },
        ConnectionTuneOk TuneOk { channel_max frame_max heartbeat },
        ConnectionOpen Open { virtual_host }, ConnectionOpenOk OpenOk {},
        ConnectionClose Close { reply_code reply_text class_id method_id }, ConnectionCloseOk CloseOk {},
        ConnectionBlocked Blocked { reason }, ConnectionUnblocked Unblocked {},
        ConnectionUpdateSecret UpdateSecret { new_secret reason }, ConnectionUpdateSecretOk UpdateSecretOk {},
    }
    Channel channel {
        ChannelOpen Open {}, ChannelOpenOk OpenOk {}, ChannelFlow Flow { active }, ChannelFlowOk FlowOk { active },
        ChannelClose Close { reply_code reply_text class_id method_id }, ChannelCloseOk CloseOk {},
    }
    Access access {
        AccessRequest Request { realm exclusive passive active write read }, AccessRequestOk RequestOk {},
    }
    Exchange exchange {
        ExchangeDeclare Declare { exchange kind passive durable auto_delete internal arguments } nowait,
        ExchangeDeclareOk DeclareOk {},
        ExchangeDelete Delete { exchange if_unused } nowait, ExchangeDeleteOk DeleteOk {},
        ExchangeBind Bind { destination source routing_key arguments } nowait, ExchangeBindOk BindOk {},
        ExchangeUnbind Unbind { destination source routing_key arguments } nowait, ExchangeUnbindOk UnbindOk {},
    }
    Queue queue {
        QueueDeclare Declare { queue passive durable exclusive auto_delete arguments } nowait,
        QueueDeclareOk DeclareOk { queue message_count consumer_count },
        QueueBind Bind { queue exchange routing_key arguments } nowait, QueueBindOk BindOk {},
        QueuePurge Purge { queue } nowait, QueuePurgeOk PurgeOk { message_count },
        QueueDelete Delete { queue if_unused if_empty } nowait, QueueDeleteOk DeleteOk { message_count },
        QueueUnbind Unbind { queue exchange routing_key arguments }, QueueUnbindOk UnbindOk {},
    }
    Basic basic {
        BasicQos Qos { prefetch_count global }, BasicQosOk QosOk {},
        BasicConsume Consume { queue consumer_tag no_local no_ack exclusive arguments } nowait,
        BasicConsumeOk ConsumeOk { consumer_tag },
        BasicCancel Cancel { consumer_tag } nowait, BasicCancelOk CancelOk { consumer_tag },
        BasicPublish Publish { exchange routing_key mandatory immediate },
        BasicReturn Return { reply_code reply_text exchange routing_key },
        BasicDeliver Deliver { consumer_tag delivery_tag redelivered exchange routing_key },
        BasicGet Get { queue no_ack }, BasicGetEmpty GetEmpty {},
        BasicGetOk GetOk { delivery_tag redelivered exchange routing_key message_count },
        BasicAck Ack { delivery_tag multiple }, BasicReject Reject { delivery_tag requeue },
        BasicNack Nack { delivery_tag multiple requeue },
        BasicRecoverAsync RecoverAsync { requeue }, BasicRecover Recover { requeue }, BasicRecoverOk RecoverOk {},
    }
    Confirm confirm { ConfirmSelect Select {} nowait, ConfirmSelectOk SelectOk {}, }
    Tx tx {
        TxSelect Select {}, TxSelectOk SelectOk {}, TxCommit Commit {}, TxCommitOk CommitOk {},
        TxRollback Rollback {}, TxRollbackOk RollbackOk {},
    }
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

fn by_oracle(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(Vec::new().into()).unwrap().write
}

fn payload(mut frame: &[u8]) -> &[u8] {
    Frame::take(&mut frame, usize::MAX).unwrap().unwrap().payload
}

#[test]
fn every_method_agrees_with_the_oracle() {
    for_seeds(50, |rng| {
        for draw in METHODS {
            let (mut ours, theirs) = draw(rng);
            if let Method::AccessRequestOk(reply) = &mut ours {
                reply.ticket = 1;
            }
            let channel = if matches!(theirs, AMQPClass::Connection(_)) { 0 } else { rng.u16(1..) };
            let frame = by_oracle(&AMQPFrame::Method(channel, theirs));
            assert_eq!(Method::decode(payload(&frame)), Ok(ours));
            assert_eq!(written(|out| ours.encode(channel, out)), frame, "{ours:?}");
        }
    });
}

#[test]
fn no_method_escapes_the_comparison() {
    let ids = (0..256).flat_map(|class| (0..256).map(move |method| MethodId { class, method }));
    assert_eq!(ids.filter(|id| id.name() != "unknown").count(), METHODS.len());
    assert_eq!(Method::decode(&[0, 60, 0, 41]), Err(DecodeError::UnknownMethod(60, 41)));
}

#[test]
fn properties_agree_with_the_oracle() {
    for_seeds(500, |rng| {
        let ((ours, properties), body_size) = (Properties::draw(rng), rng.u64(..));
        let frame = by_oracle(&AMQPFrame::Header(7, AMQPContentHeader { class_id: 60, body_size, properties }));
        let encoded = written(|out| ours.encode(out));
        let header = ContentHeader::basic(body_size, &encoded);
        assert_eq!(written(|out| header.encode(7, out)), frame);
        assert_eq!(ContentHeader::decode(payload(&frame)), Ok(header));
        assert_eq!(Properties::decode(&encoded), Ok(ours));
    });
}

#[test]
fn values_are_read_as_they_were_written() {
    for_seeds(500, |rng| {
        let values = [(); 3].map(|()| Value::draw(rng).0);
        assert_eq!(ArrayBuf::from_iter(values).as_array().iter().collect::<Vec<_>>(), values);
        let table = TableBuf::from_iter(["b", "a", "b"].into_iter().zip(values));
        let table = Table::decode(table.as_table().as_bytes()).unwrap();
        assert_eq!(["b", "a", "c"].map(|key| table.get(key)), [Some(values[0]), Some(values[1]), None]);
    });
}

#[test]
fn frames_are_the_same_wherever_the_stream_is_cut() {
    let sent = [
        Frame { kind: FrameKind::Body, channel: 258, payload: &[0xCE; 300] },
        Frame::HEARTBEAT,
        Frame { kind: FrameKind::Body, channel: 1, payload: b"x" },
    ];
    let theirs = [AMQPFrame::Body(258, vec![0xCE; 300]), AMQPFrame::Heartbeat, AMQPFrame::Body(1, b"x".to_vec())];
    let stream: Vec<_> = theirs.iter().flat_map(by_oracle).collect();
    assert_eq!(written(|out| sent.iter().for_each(|frame| frame.encode(out))), stream);
    for cut in 0..=stream.len() {
        let mut input = &stream[..cut];
        let mut taken: Vec<_> = std::iter::from_fn(|| Frame::take(&mut input, 300).unwrap()).collect();
        let (missing, mut rest) = (Frame::missing_bytes(input), &stream[cut - input.len()..]);
        let next_bytes = sent.get(taken.len()).map_or(0, |next| next.payload.len() + 8);
        assert_eq!(input.len() + missing, if input.len() < 7 { 7 } else { next_bytes });
        taken.extend(std::iter::from_fn(|| Frame::take(&mut rest, 300).unwrap()));
        assert_eq!(taken, sent);
    }
}

#[test]
fn bad_frames_are_refused_and_a_large_one_before_its_payload_comes() {
    let take = |mut input: &'static [u8]| Frame::take(&mut input, 4096);
    assert_eq!(take(&[4, 0, 0, 0, 0, 0, 0, 0xCE]), Err(FrameError::UnknownKind(4)));
    assert_eq!(take(&[3, 0, 1, 0, 0, 0, 1, 9, 0xCD]), Err(FrameError::BadEnd(0xCD)));
    assert_eq!(take(&[3, 0, 1, 0, 0, 16, 1]), Err(FrameError::TooLarge { size: 4097, max: 4096 }));
    assert_eq!(take(&[3, 0, 1, 0, 0, 16, 0]), Ok(None));
}

#[test]
fn bad_fields_are_refused_but_a_message_need_not_be_utf8() {
    assert_eq!(Table::decode(b"\x01aU\0\0"), Err(DecodeError::UnknownFieldType(b'U')));
    assert_eq!(Table::decode(b"\x01aA\0\0\0\x02I\0"), Err(DecodeError::Truncated));
    assert_eq!(Properties::decode(&[0, 1]), Err(DecodeError::UnknownProperty));
    assert_eq!(Method::decode(b"\0\x3c\0\x15\x01\xff"), Err(DecodeError::NotUtf8));
    assert_eq!(method::BasicPublish::decode(b"\0\x3c\0\x28\0\0\0\x01\xff\0").unwrap().routing_key, b"\xff");
    let table = Table::decode(b"\x01\xffL\0\0\0\0\0\0\0\x05").unwrap();
    assert_eq!(table.iter().next(), Some((&b"\xff"[..], Value::I64(5))));
}

/// Damages a valid payload in every way. What still decodes must survive being written again.
fn damage(rng: &mut Rng, valid: &[u8], rewrite: impl Fn(&[u8]) -> Result<Vec<u8>, DecodeError>) {
    for cut in 0..valid.len() {
        assert_eq!(rewrite(&valid[..cut]), Err(DecodeError::Truncated));
    }
    assert_eq!(rewrite(&[valid, &[0]].concat()), Err(DecodeError::TrailingBytes));
    for _ in 0..50 {
        let mut garbled = valid.to_vec();
        for _ in 0..1 << rng.u8(..5) {
            garbled[rng.usize(..valid.len())] = [0, 1, 255, b'F', b'A', rng.u8(..)][rng.usize(..6)];
        }
        if let Ok(rewritten) = rewrite(&garbled) {
            assert_eq!(rewritten.len(), garbled.len());
            assert_eq!(rewrite(&rewritten), Ok(rewritten));
        }
    }
}

#[test]
fn damaged_methods_never_panic() {
    for_seeds(10, |rng| {
        for draw in METHODS {
            let frame = written(|out| draw(rng).0.encode(1, out));
            damage(rng, payload(&frame), |bytes| {
                Method::decode(bytes).map(|method| payload(&written(|out| method.encode(1, out))).to_vec())
            });
        }
    });
}

#[test]
fn damaged_properties_never_panic() {
    for_seeds(200, |rng| {
        let encoded = written(|out| Properties::draw(rng).0.encode(out));
        damage(rng, &encoded, |bytes| {
            let properties = Properties::decode(bytes)?;
            let headers = properties.headers.unwrap_or_default();
            let canonical = headers.canonical();
            assert_eq!(Table::decode(canonical.as_table().as_bytes()).unwrap().iter().count(), headers.iter().count());
            Ok(written(|out| properties.encode(out)))
        });
    });
}

#[test]
fn nesting_is_limited() {
    // A table with one value, of tables or arrays within one another.
    let nested = |tag: u8, depth: usize| {
        let key: &[u8] = if tag == b'F' { &[0] } else { &[] };
        let mut bytes = vec![0];
        for inner in (0..depth - 1).rev() {
            bytes.push(tag);
            bytes.extend(((inner * (5 + key.len())) as u32).to_be_bytes());
            bytes.extend(if inner > 0 { key } else { &[] });
        }
        bytes
    };
    for tag in [b'F', b'A'] {
        let deepest = nested(tag, MAX_NESTING);
        assert_eq!(Table::decode(&deepest).unwrap().canonical().as_table().as_bytes(), deepest);
        assert_eq!(Table::decode(&nested(tag, MAX_NESTING + 1)), Err(DecodeError::TooDeep));
        assert_eq!(Table::decode(&nested(tag, 100_000)), Err(DecodeError::TooDeep));
    }
}

type Entry<'a> = (&'a [u8], Value<'a>);

/// The value with its numbers at their widest, and its tables' entries put in order by `arrange`.
fn widened(value: Value<'static>, arrange: &mut dyn FnMut(&mut [Entry<'_>])) -> Value<'static> {
    match value {
        Value::F32(number) => Value::F64(number.into()),
        Value::Array(array) => {
            let items: ArrayBuf = array.iter().map(|item| widened(item, arrange)).collect();
            Value::Array(Box::leak(Box::new(items)).as_array())
        }
        Value::Table(table) => {
            let mut entries: Vec<_> = table.iter().map(|(key, value)| (key, widened(value, arrange))).collect();
            arrange(&mut entries);
            Value::Table(Box::leak(Box::new(TableBuf::from_iter(entries))).as_table())
        }
        _ => value.as_integer().map_or(value, Value::I64),
    }
}

#[test]
fn the_canonical_form_forgets_width_and_order_and_nothing_else() {
    let canonical = |value| TableBuf::default().with("", value).as_table().canonical();
    for_seeds(500, |rng| {
        let sorted = Value::Table(Table::draw(rng).0);
        let expected = TableBuf::default().with("", widened(sorted, &mut |_| ()));
        assert_eq!(canonical(sorted), expected);
        assert_eq!(canonical(widened(sorted, &mut |entries| rng.shuffle(entries))), expected);
    });
}
