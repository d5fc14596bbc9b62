//! What came of one step on one broker: the thing that is compared.

use std::collections::BTreeMap;

use shardmq::amqp::method::*;

use crate::render;
use crate::script::{Content, Place};

#[derive(Clone, Default, PartialEq)]
pub struct Outcome {
    /// What the broker sent, by channel and consumer. Order is promised only within each.
    pub heard: BTreeMap<String, Vec<String>>,
    /// Each queue's counts afterwards.
    pub queues: Vec<String>,
}

impl Outcome {
    pub fn heard_lines(&self) -> impl Iterator<Item = String> {
        self.heard.iter().flat_map(|(stream, texts)| texts.iter().map(move |text| format!("{stream} <- {text}")))
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.heard_lines().chain(self.queues.iter().cloned())
    }
}

/// The stream that a broker's method belongs to, and its text there.
pub fn entry(place: Place, method: Method<'_>, content: Option<&Content>) -> (String, String) {
    let stream = match method {
        Method::BasicDeliver(deliver) => format!("{place} {}", deliver.consumer_tag.escape_ascii()),
        Method::BasicConsumeOk(BasicConsumeOk { consumer_tag })
        | Method::BasicCancelOk(BasicCancelOk { consumer_tag })
        | Method::BasicCancel(BasicCancel { consumer_tag, .. }) => format!("{place} {consumer_tag}"),
        _ => place.to_string(),
    };
    // A channel checks its own delivery tags. With one publish in flight, `multiple` says nothing.
    let text = match method {
        Method::BasicDeliver(it) => render::method(method).replace(&format!(" delivery_tag: {},", it.delivery_tag), ""),
        Method::BasicAck(_) | Method::BasicNack(_) => render::method(method).replace(", multiple: true", ""),
        _ => render::method(method),
    };
    match content {
        Some(content) => (stream, format!("{text} {}", render::content(content))),
        None => (stream, text),
    }
}
