//! Short ways to write tables and properties, and to read deliveries.

use std::ops::Range;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};

/// A field table: `table! { "x-max-length" => 3, "x-overflow" => "reject-publish" }`.
macro_rules! table {
    ($($key:expr => $value:expr),* $(,)?) => {
        lapin::types::FieldTable::from(std::collections::BTreeMap::from([
            $((lapin::types::ShortString::from($key), $crate::support::IntoValue::into_value($value))),*
        ]))
    };
}

pub(crate) use table;

pub trait IntoValue {
    fn into_value(self) -> AMQPValue;
}

macro_rules! values_that_lapin_converts {
    ($($type:ty),*) => {$(
        impl IntoValue for $type {
            fn into_value(self) -> AMQPValue {
                self.into()
            }
        }
    )*};
}

values_that_lapin_converts!(bool, i8, u8, i16, u16, i32, u32, i64, f32, f64, FieldTable, AMQPValue);

impl IntoValue for &str {
    fn into_value(self) -> AMQPValue {
        AMQPValue::LongString(self.into())
    }
}

impl IntoValue for &String {
    fn into_value(self) -> AMQPValue {
        self.as_str().into_value()
    }
}

impl<T: IntoValue, const N: usize> IntoValue for [T; N] {
    fn into_value(self) -> AMQPValue {
        AMQPValue::FieldArray(Vec::from(self.map(T::into_value)).into())
    }
}

pub fn properties() -> BasicProperties {
    BasicProperties::default()
}

pub fn persistent() -> BasicProperties {
    properties().with_delivery_mode(2)
}

pub fn headers(table: FieldTable) -> BasicProperties {
    properties().with_headers(table)
}

/// Bodies that show their order.
pub fn numbers(range: Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

pub fn bodies(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| message.body.as_str()).collect()
}

#[derive(Debug)]
pub struct Message {
    pub tag: u64,
    pub redelivered: bool,
    pub exchange: String,
    pub routing_key: String,
    pub properties: BasicProperties,
    pub body: String,
}

impl Message {
    pub fn header(&self, key: &str) -> Option<AMQPValue> {
        self.properties.headers().as_ref()?.inner().get(key).cloned()
    }

    /// The entries of `x-death`, less their times, which must be there.
    #[track_caller]
    pub fn deaths(&self) -> Vec<FieldTable> {
        let Some(AMQPValue::FieldArray(deaths)) = self.header("x-death") else { panic!("no x-death in {self:?}") };
        let without_time = |death: &AMQPValue| {
            let mut fields = death.as_field_table().expect("a death is a table").inner().clone();
            assert!(matches!(fields.remove("time"), Some(AMQPValue::Timestamp(1..))), "no time in {death:?}");
            fields.into()
        };
        deaths.as_slice().iter().map(without_time).collect()
    }

    #[track_caller]
    pub fn assert_died_of(&self, reason: &str) {
        assert_eq!(self.header("x-last-death-reason"), Some(reason.into_value()));
    }

    pub fn delivery_count(&self) -> Option<i64> {
        self.header("x-delivery-count").map(|count| count.as_long_long_int().expect("Java casts it to Long"))
    }
}

impl From<Delivery> for Message {
    fn from(delivery: Delivery) -> Self {
        Self {
            tag: delivery.delivery_tag,
            redelivered: delivery.redelivered,
            exchange: delivery.exchange.to_string(),
            routing_key: delivery.routing_key.to_string(),
            properties: delivery.properties,
            body: String::from_utf8(delivery.data).expect("tests publish text"),
        }
    }
}
