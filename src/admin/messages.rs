//! Publishing a message and getting some, each over an AMQP connection that lasts for the request.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::call::{Call, reply};
use super::failure::{Answer, Failure};
use super::json::{Fields, Name, loose, object};
use super::{exchanges, queues};
use crate::amqp::Properties;
use crate::amqp::method::{BasicAck, BasicGet, BasicGetOk, BasicNack, BasicPublish, ConfirmSelect, Method};
use crate::limits::{HTTP_BODY_BYTES, HTTP_SMALL_BODY_BYTES};

fn text(bytes: &[u8]) -> Name {
    Name(String::from_utf8_lossy(bytes).into())
}

macro_rules! properties_view {
    (texts: $($(#[$rename:meta])* $text:ident),*; numbers: $($number:ident: $type:ty),*) => {
        #[derive(Default, Serialize, Deserialize)]
        #[serde(default)]
        pub(super) struct PropertiesView {
            $($(#[$rename])* #[serde(skip_serializing_if = "Option::is_none")] $text: Option<Name>,)*
            $(#[serde(skip_serializing_if = "Option::is_none", deserialize_with = "loose")] $number: Option<$type>,)*
            #[serde(skip_serializing_if = "Option::is_none")]
            headers: Option<Fields>,
        }

        impl PropertiesView {
            fn of(properties: Properties<'_>) -> Self {
                let headers = properties.headers.map(|headers| Fields(headers.to_buf()));
                Self { $($text: properties.$text.map(text),)* $($number: properties.$number,)* headers }
            }

            pub fn properties(&self) -> Properties<'_> {
                let headers = self.headers.as_ref().map(|headers| headers.0.as_table());
                Properties { $($text: self.$text.as_deref().map(str::as_bytes),)* $($number: self.$number,)* headers }
            }
        }
    };
}

properties_view! {
    texts: content_type, content_encoding, correlation_id, reply_to, expiration, message_id,
        #[serde(rename = "type")] kind, user_id, app_id, cluster_id;
    numbers: delivery_mode: u8, priority: u8, timestamp: u64
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Encoding {
    #[default]
    #[serde(alias = "auto")]
    String,
    Base64,
}

#[derive(Deserialize)]
struct Publication {
    routing_key: Name,
    properties: Option<Box<RawValue>>,
    payload: String,
    #[serde(default)]
    payload_encoding: Encoding,
}

pub(super) async fn publish(call: Call) -> Answer {
    let exchange = call
        .read(|catalog| Ok(exchanges::find(&call, catalog, &call.target.name)?.spec.name.clone()))
        .map_err(|failure| failure.if_missing("exchange_not_found"))?;
    let Publication { routing_key, properties, payload, payload_encoding } = call.body()?;
    let text = properties.as_deref().map_or("null", RawValue::get);
    if text.len() > HTTP_SMALL_BODY_BYTES {
        return Err(Failure::bad_request(format!("the properties take more than {HTTP_SMALL_BODY_BYTES} bytes")));
    }
    let properties = object(&mut serde_json::Deserializer::from_str(text)).map_err(Failure::bad_request)?;
    let properties = PropertiesView::deserialize(Value::Object(properties)).map_err(Failure::bad_request)?;
    let body = match payload_encoding {
        Encoding::String => payload.into_bytes(),
        Encoding::Base64 => BASE64_STANDARD.decode(payload).map_err(Failure::bad_request)?,
    };
    let mut client = call.client().await?;
    client.call(ConfirmSelect::default()).await?;
    let (exchange, routing_key) = (exchange.as_bytes(), routing_key.as_bytes());
    client.send(BasicPublish { exchange, routing_key, mandatory: true, ..Default::default() });
    client.send_content(properties.properties(), &body);
    let mut routed = true;
    loop {
        match client.receive().await? {
            Method::BasicReturn(_) => routed = client.receive_content().await.map(|_| false)?,
            Method::BasicNack(_) => return Err(Failure::bad_request("Unable to publish message. Check queue limits.")),
            _ => break,
        }
    }
    client.close().await?;
    reply(json!({ "routed": routed }))
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

#[derive(Deserialize)]
struct Wish {
    #[serde(deserialize_with = "loose")]
    count: usize,
    ackmode: AckMode,
    #[serde(default)]
    encoding: Encoding,
    #[serde(default, deserialize_with = "loose")]
    truncate: Option<usize>,
}

/// How much of a body is shown, and how.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub encoding: Encoding,
    pub truncate: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct ContentView {
    exchange: Name,
    routing_key: Name,
    properties: PropertiesView,
    payload: String,
    payload_encoding: Encoding,
    payload_bytes: usize,
}

impl ContentView {
    /// `route` is the exchange and the routing key.
    pub fn of(route: [&[u8]; 2], properties: Properties<'_>, body: &[u8], cut: Cut) -> Self {
        let shown = body.len().min(cut.truncate.unwrap_or(usize::MAX));
        // A character that the cut divides doesn't make a text binary.
        let valid = body[..body.len().min(shown + char::MAX_LEN_UTF8 - 1)]
            .utf8_chunks()
            .next()
            .map_or("", |chunk| chunk.valid());
        let (payload, payload_encoding) = if cut.encoding == Encoding::String && valid.len() >= shown {
            (valid[..valid.floor_char_boundary(shown)].to_owned(), Encoding::String)
        } else {
            (BASE64_STANDARD.encode(&body[..shown]), Encoding::Base64)
        };
        let ([exchange, routing_key], properties) = (route.map(text), PropertiesView::of(properties));
        Self { exchange, routing_key, properties, payload, payload_encoding, payload_bytes: body.len() }
    }
}

#[derive(Serialize)]
struct MessageView {
    redelivered: bool,
    message_count: u32,
    #[serde(flatten)]
    content: ContentView,
}

pub(super) async fn get(mut call: Call) -> Answer {
    call.reserve_for_messages().await?;
    let queue = &call
        .read(|catalog| Ok(queues::find(&call, catalog)?.spec.name.clone()))
        .map_err(|failure| failure.if_missing("queue_not_found"))?;
    let wish: Wish = call.body()?;
    let mut client = call.client().await?;
    let (mut messages, mut held_bytes) = (Vec::new(), 0);
    while messages.len() < wish.count && held_bytes < HTTP_BODY_BYTES {
        let Method::BasicGetOk(BasicGetOk { redelivered, exchange, routing_key, message_count, .. }) =
            client.call(BasicGet { queue, ..Default::default() }).await?
        else {
            break;
        };
        let (exchange, routing_key) = (exchange.to_vec(), routing_key.to_vec());
        let (encoded, body) = client.receive_content().await?;
        let cut = Cut { encoding: wish.encoding, truncate: wish.truncate };
        let content =
            ContentView::of([&exchange, &routing_key], Properties::decode(&encoded).unwrap_or_default(), &body, cut);
        held_bytes += size_of::<MessageView>() + encoded.len() + content.payload.len();
        messages.push(MessageView { redelivered, message_count, content });
    }
    // This stands for all that the channel holds.
    let (delivery_tag, multiple) = (0, true);
    match wish.ackmode {
        AckMode::AckRequeueFalse => client.send(BasicAck { delivery_tag, multiple }),
        mode => {
            client.send(BasicNack { delivery_tag, multiple, requeue: !matches!(mode, AckMode::RejectRequeueFalse) })
        }
    }
    client.close().await?;
    reply(messages)
}
