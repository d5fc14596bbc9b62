//! Whole methods and messages over a [`Raw`] connection, to the broker at any URL.

use std::net::ToSocketAddrs;

use lapin::uri::AMQPUri;
use shardmq::amqp::method::*;

use crate::script::{Content, MethodBuf};
use crate::support::raw::{Raw, TUNING, announcing, message_frames, method_frame};

/// The least that RabbitMQ takes, so that modest bodies span frames.
const FRAME_MAX_BYTES: u32 = 8192;

pub fn connect(url: &AMQPUri) -> Raw {
    let mut addresses = (&*url.authority.host, url.authority.port).to_socket_addrs().expect("the host is known");
    let mut raw = Raw::connect(addresses.next().unwrap());
    let login = format!("\0{}\0{}", url.authority.userinfo.username, url.authority.userinfo.password);
    raw.log_in(announcing("consumer_cancel_notify").as_table(), "PLAIN", login.as_bytes());
    raw.receive(0, ConnectionTune::ID);
    raw.send(0, ConnectionTuneOk { frame_max: FRAME_MAX_BYTES, ..TUNING });
    raw.call(0, ConnectionOpen { virtual_host: &url.vhost, ..Default::default() }, ConnectionOpenOk::default());
    raw
}

pub fn frames(channel: u16, method: Method<'_>, content: Option<&Content>) -> Vec<u8> {
    match (method, content) {
        (Method::BasicPublish(publish), Some(it)) => message_frames(channel, publish, &it.properties, &it.body),
        _ => method_frame(channel, method),
    }
}

pub fn receive(raw: &mut Raw) -> (u16, MethodBuf, Option<Content>) {
    let frame = raw.next_frame();
    let method = frame.method();
    let has_content = matches!(method, Method::BasicDeliver(_) | Method::BasicGetOk(_) | Method::BasicReturn(_));
    let content = has_content.then(|| raw.content()).map(|it| Content { body: it.body(), properties: it.properties });
    (frame.channel, MethodBuf::new(method), content)
}
