//! A client's connection with its channels: the handshake, blocking calls, and the methods
//! that a broker may send at any time.

use std::io;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use shardmq::amqp::method::*;
use shardmq::amqp::{FRAME_MIN_BYTES, Frame, FrameKind, LongStr, PROTOCOL_HEADER, ReplyCode, TableBuf, Value};

use crate::endpoint::Endpoint;
use crate::placement::Landing;
use crate::tls::Session;
use crate::wire::{FRAME_MAX_BYTES, Wire};

/// The first channel, and for most loads the only one.
pub const CHANNEL: u16 = 1;
/// Calls sent before their answers are read: few enough that the answers fit a socket's buffer.
const PIPELINE_CALLS: usize = 256;
const CAPABILITIES: [&str; 5] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
];

pub struct Link {
    pub wire: Wire,
    pub frame_max_bytes: usize,
    pub landing: Option<Landing>,
    channels: u16,
    timeout: Duration,
    heartbeat_interval: Duration,
    last_heartbeat: Instant,
}

impl Link {
    pub fn open(endpoint: &Endpoint, timeout: Duration) -> Result<Self> {
        let socket =
            connect(endpoint, timeout).with_context(|| format!("can't connect to {:?}", endpoint.addresses))?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        let mut link = Self {
            wire: Wire::new(socket)?,
            frame_max_bytes: FRAME_MAX_BYTES,
            landing: None,
            channels: 1,
            timeout,
            heartbeat_interval: Duration::ZERO,
            last_heartbeat: Instant::now(),
        };
        if let Some(name) = endpoint.tls_name.clone() {
            let config = endpoint.trust.clone().context("an amqps:// URL needs --tls-ca")?;
            link.wire.tls =
                Some(Session::open(config, name, &link.wire.socket).context("the TLS handshake failed")?.into());
        }
        link.shake_hands(endpoint).context("the AMQP handshake failed")?;
        Ok(link)
    }

    fn shake_hands(&mut self, endpoint: &Endpoint) -> Result<()> {
        self.wire.out.extend_from_slice(&PROTOCOL_HEADER);
        self.landing =
            Landing::of(ConnectionStart::decode(&self.await_method(ConnectionStart::ID)?)?.server_properties);

        let capabilities: TableBuf = CAPABILITIES.into_iter().map(|name| (name, Value::Bool(true))).collect();
        let properties = TableBuf::default()
            .with("product", env!("CARGO_PKG_NAME"))
            .with("capabilities", Value::Table(capabilities.as_table()));
        let response = format!("\0{}\0{}", endpoint.user, endpoint.password);
        ConnectionStartOk {
            client_properties: properties.as_table(),
            mechanism: "PLAIN",
            response: LongStr(response.as_bytes()),
            locale: "en_US",
        }
        .encode(0, &mut self.wire.out);

        let ConnectionTune { channel_max, frame_max, heartbeat } =
            ConnectionTune::decode(&self.await_method(ConnectionTune::ID)?)?;
        if frame_max > 0 {
            self.frame_max_bytes = (frame_max as usize).clamp(FRAME_MIN_BYTES, FRAME_MAX_BYTES);
        }
        self.heartbeat_interval = Duration::from_secs(heartbeat.into()) / 2;
        let out = &mut self.wire.out;
        ConnectionTuneOk { channel_max, frame_max: self.frame_max_bytes as u32, heartbeat }.encode(0, out);
        ConnectionOpen { virtual_host: &endpoint.vhost, ..Default::default() }.encode(0, out);
        self.await_method(ConnectionOpenOk::ID)?;
        self.call(ChannelOpen::default(), ChannelOpenOk::ID).map(drop)
    }

    /// Opens further channels, so that there are `channels` in all.
    pub fn open_channels(&mut self, channels: u16) -> Result<()> {
        self.call_many((channels - self.channels).into(), ChannelOpenOk::ID, |link, _| {
            link.channels += 1;
            ChannelOpen::default().encode(link.channels, &mut link.wire.out);
        })
        .map(drop)
    }

    /// Queues a method for the next write.
    pub fn send(&mut self, method: impl Encode) {
        method.encode(CHANNEL, &mut self.wire.out);
    }

    /// Sends a method and returns the payload of its answer.
    pub fn call(&mut self, method: impl Encode, answer: MethodId) -> Result<Vec<u8>> {
        self.send(method);
        self.await_method(answer)
    }

    /// Makes `count` calls, each queued by `send`, without waiting for one before the next.
    pub fn call_many(
        &mut self,
        count: usize,
        answer: MethodId,
        mut send: impl FnMut(&mut Self, usize),
    ) -> Result<Vec<Vec<u8>>> {
        let mut answers = Vec::with_capacity(count);
        while answers.len() < count {
            let batch = answers.len()..count.min(answers.len() + PIPELINE_CALLS);
            batch.clone().for_each(|index| send(self, index));
            for _ in batch {
                answers.push(self.await_method(answer)?);
            }
        }
        Ok(answers)
    }

    /// Queues a heartbeat if one is due.
    pub fn keep_alive(&mut self, now: Instant) {
        if !self.heartbeat_interval.is_zero() && now >= self.last_heartbeat + self.heartbeat_interval {
            self.last_heartbeat = now;
            Frame::HEARTBEAT.encode(&mut self.wire.out);
        }
    }

    /// Sends a heartbeat if one is due.
    pub fn beat(&mut self) -> Result<()> {
        self.keep_alive(Instant::now());
        self.wire.write(&[])?;
        Ok(())
    }

    /// Returns once the broker has applied every ack, with how many deliveries came that nobody had read.
    pub fn close_channels(&mut self) -> Result<u64> {
        self.wire.socket.set_nonblocking(false)?;
        let close = ChannelClose { reply_code: ReplyCode::Success as u16, ..Default::default() };
        (CHANNEL..=self.channels).for_each(|channel| close.encode(channel, &mut self.wire.out));
        let mut deliveries = 0;
        while self.channels > 0 {
            match Method::decode(&self.next_method().context("no channel.close_ok")?)? {
                Method::ChannelCloseOk(_) => self.channels -= 1,
                Method::BasicDeliver(_) | Method::BasicGetOk(_) => deliveries += 1,
                Method::BasicGetEmpty(_) => {}
                other => self.handle_unasked(other)?,
            }
        }
        Ok(deliveries)
    }

    pub fn close(mut self) -> Result<()> {
        ConnectionClose { reply_code: ReplyCode::Success as u16, ..Default::default() }.encode(0, &mut self.wire.out);
        self.await_method(ConnectionCloseOk::ID).map(drop)
    }

    fn handle_unasked(&mut self, method: Method<'_>) -> Result<()> {
        // Also after an error: a close wants its close-ok.
        handle_unasked(method, &mut self.wire.out).and(self.beat())
    }

    pub fn await_method(&mut self, id: MethodId) -> Result<Vec<u8>> {
        loop {
            let payload = self.next_method().with_context(|| format!("no {}", id.name()))?;
            if MethodId::of(&payload)? == id {
                return Ok(payload);
            }
            self.handle_unasked(Method::decode(&payload)?)?;
        }
    }

    fn next_method(&mut self) -> Result<Vec<u8>> {
        let start = Instant::now();
        loop {
            self.beat()?;
            let mut input = self.wire.inbox.unread();
            ensure!(!input.starts_with(b"AMQP"), "the broker speaks another version of AMQP");
            let Some(frame) = Frame::take(&mut input, FRAME_MAX_BYTES)? else {
                let in_time = start.elapsed() < self.timeout && (self.wire.is_full() || self.wire.read()?);
                ensure!(in_time, "the broker didn't answer within {:?} (see --timeout)", self.timeout);
                continue;
            };
            let method = (frame.kind == FrameKind::Method).then(|| frame.payload.to_vec());
            self.wire.inbox.keep(input.len());
            if let Some(payload) = method {
                return Ok(payload);
            }
        }
    }
}

fn connect(endpoint: &Endpoint, timeout: Duration) -> io::Result<TcpStream> {
    let nowhere = Err(io::ErrorKind::AddrNotAvailable.into());
    endpoint.addresses.iter().fold(nowhere, |so_far, to| so_far.or_else(|_| TcpStream::connect_timeout(to, timeout)))
}

/// Deals with a method that answers nothing. Most of them end the run.
#[cold]
pub fn handle_unasked(method: Method<'_>, out: &mut Vec<u8>) -> Result<()> {
    let closed = |what, code, text| anyhow!("the broker closed the {what}: {code} {}", String::from_utf8_lossy(text));
    match method {
        Method::ConnectionBlocked(blocked) => eprintln!("warning: the broker blocked a producer: {}", blocked.reason),
        Method::ConnectionUnblocked(_) => eprintln!("the broker unblocked a producer"),
        Method::ConnectionClose(close) => {
            ConnectionCloseOk {}.encode(0, out);
            return Err(closed("connection", close.reply_code, close.reply_text));
        }
        Method::ChannelClose(close) => {
            ChannelCloseOk {}.encode(CHANNEL, out);
            return Err(closed("channel", close.reply_code, close.reply_text));
        }
        Method::BasicCancel(_) => bail!("the broker cancelled a consumer; was its queue deleted?"),
        Method::BasicNack(nack) => bail!("the broker refused message {} with basic.nack", nack.delivery_tag),
        other => bail!("the broker sent an unexpected {other:?}"),
    }
    Ok(())
}
