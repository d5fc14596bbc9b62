//! The least that looks like a broker: it rewrites publishes as deliveries, and so shows what TCP
//! and one copy cost on this machine.
//!
//! It is one queue without storage. What one read brings goes to the next consumer in turn, or
//! nowhere if there is none. Acks and prefetch are ignored, and it agrees to every declaration.

use std::mem;
use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result, bail, ensure};
use shardmq::amqp::method::*;
use shardmq::amqp::{ContentHeader, Frame, FrameKind, LongStr, PROTOCOL_HEADER};

use crate::link::CHANNEL;
use crate::wire::{FRAME_MAX_BYTES, Poller, Wire, split_frame};

const LISTENER: usize = usize::MAX;

struct Client {
    wire: Wire,
    greeted: bool,
    consumer_tag: Vec<u8>,
    delivered: u64,
    /// Counted only in confirm mode.
    published: Option<u64>,
}

struct Relay {
    poller: Poller,
    clients: Vec<Option<Client>>,
    /// Indexes of clients, the next to be served first.
    consumers: Vec<usize>,
}

pub fn serve(address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address).with_context(|| format!("can't listen on {address}"))?;
    println!("amqp://{}", listener.local_addr()?);
    let mut relay = Relay { poller: Poller::new()?, clients: Vec::new(), consumers: Vec::new() };
    relay.poller.add(&listener, LISTENER)?;
    loop {
        relay.poller.wait(None)?;
        while let Some((index, readable)) = relay.poller.next_ready() {
            if index == LISTENER {
                relay.accept(&listener)?;
            } else if let Some(mut client) = relay.clients[index].take() {
                match relay.serve_client(&mut client, index, readable) {
                    Ok(()) => relay.clients[index] = Some(client),
                    Err(error) => relay.forget(index, &error),
                }
            }
        }
    }
}

impl Relay {
    fn accept(&mut self, listener: &TcpListener) -> Result<()> {
        let (socket, _) = listener.accept()?;
        socket.set_nonblocking(true)?;
        let index = self.clients.iter().position(Option::is_none).unwrap_or(self.clients.len());
        self.clients.resize_with(self.clients.len().max(index + 1), || None);
        self.poller.add(&socket, index)?;
        let wire = Wire::new(socket)?;
        self.clients[index] =
            Some(Client { wire, greeted: false, consumer_tag: Vec::new(), delivered: 0, published: None });
        Ok(())
    }

    fn forget(&mut self, index: usize, error: &anyhow::Error) {
        self.consumers.retain(|&consumer| consumer != index);
        if !error.is::<std::io::Error>() {
            eprintln!("dropped a client: {error}");
        }
    }

    fn serve_client(&mut self, client: &mut Client, index: usize, readable: bool) -> Result<()> {
        if readable && client.wire.read()? {
            let mut inbox = mem::take(&mut client.wire.inbox);
            let mut input = inbox.unread();
            self.handle_input(client, index, &mut input)?;
            inbox.keep(input.len());
            client.wire.inbox = inbox;
        }
        client.wire.write(&[])?;
        Ok(self.poller.follow(&mut client.wire, index)?)
    }

    fn handle_input(&mut self, client: &mut Client, index: usize, input: &mut &[u8]) -> Result<()> {
        if !client.greeted {
            let Some(header) = input.split_off(..PROTOCOL_HEADER.len()) else { return Ok(()) };
            ensure!(header == PROTOCOL_HEADER, "it doesn't speak AMQP 0-9-1");
            client.greeted = true;
            let (mechanisms, locales) = (LongStr(b"PLAIN"), LongStr(b"en_US"));
            ConnectionStart { version_minor: 9, mechanisms, locales, ..Default::default() }
                .encode(0, &mut client.wire.out);
        }
        loop {
            let mut rest = *input;
            let Some(frame) = Frame::take(&mut rest, FRAME_MAX_BYTES)? else { return Ok(()) };
            if frame.kind == FrameKind::Method {
                match MethodId::of(frame.payload)? {
                    BasicAck::ID => {}
                    BasicPublish::ID if self.forward(client, input)? => continue,
                    BasicPublish::ID => return Ok(()),
                    _ => self.answer(client, index, frame)?,
                }
            }
            *input = rest;
        }
    }

    /// Passes on the whole messages that `input` starts with. False if there was none.
    fn forward(&mut self, producer: &mut Client, input: &mut &[u8]) -> Result<bool> {
        let target = self.consumers.first().copied();
        let mut consumer = target.and_then(|index| self.clients[index].as_mut());
        let (mut count, mut rest) = (0, *input);
        while let Some((BasicPublish { exchange, routing_key, .. }, content)) = take_message(&mut rest)? {
            count += 1;
            if let Some(Client { wire, consumer_tag, delivered, .. }) = &mut consumer {
                *delivered += 1;
                BasicDeliver { consumer_tag, delivery_tag: *delivered, redelivered: false, exchange, routing_key }
                    .encode(CHANNEL, &mut wire.out);
                wire.out.extend_from_slice(content);
            }
        }
        *input = rest;
        if count == 0 {
            return Ok(false);
        }
        if let Some(published) = &mut producer.published {
            *published += count;
            BasicAck { delivery_tag: *published, multiple: true }.encode(CHANNEL, &mut producer.wire.out);
        }
        if let Some((consumer, index)) = consumer.zip(target) {
            self.consumers.rotate_left(1);
            // A consumer that has failed is dropped at its own next event.
            if !consumer.wire.is_full() && consumer.wire.write(&[]).is_ok() {
                self.poller.follow(&mut consumer.wire, index)?;
            }
        }
        Ok(true)
    }

    fn answer(&mut self, client: &mut Client, index: usize, frame: Frame) -> Result<()> {
        let answer = match Method::decode(frame.payload)? {
            Method::ConnectionStartOk(_) => Method::ConnectionTune(ConnectionTune {
                channel_max: CHANNEL,
                frame_max: FRAME_MAX_BYTES as u32,
                heartbeat: 0,
            }),
            Method::ConnectionTuneOk(_) | Method::BasicCancel(BasicCancel { no_wait: true, .. }) => return Ok(()),
            Method::ConnectionOpen(_) => Method::ConnectionOpenOk(Default::default()),
            Method::ConnectionClose(_) => Method::ConnectionCloseOk(Default::default()),
            Method::ChannelOpen(_) => Method::ChannelOpenOk(Default::default()),
            Method::ChannelClose(_) => {
                self.consumers.retain(|&consumer| consumer != index);
                Method::ChannelCloseOk(Default::default())
            }
            Method::ExchangeDeclare(_) => Method::ExchangeDeclareOk(Default::default()),
            Method::ExchangeDelete(_) => Method::ExchangeDeleteOk(Default::default()),
            Method::QueueDeclare(_) => Method::QueueDeclareOk(Default::default()),
            Method::QueueDelete(_) => Method::QueueDeleteOk(Default::default()),
            Method::QueueBind(_) => Method::QueueBindOk(Default::default()),
            Method::QueueUnbind(_) => Method::QueueUnbindOk(Default::default()),
            Method::BasicQos(_) => Method::BasicQosOk(Default::default()),
            Method::TxSelect(_) => Method::TxSelectOk(Default::default()),
            Method::TxCommit(_) => Method::TxCommitOk(Default::default()),
            Method::ConfirmSelect(_) => {
                client.published = Some(0);
                Method::ConfirmSelectOk(Default::default())
            }
            Method::BasicConsume(BasicConsume { consumer_tag, .. }) => {
                client.consumer_tag = consumer_tag.into();
                self.consumers.push(index);
                Method::BasicConsumeOk(BasicConsumeOk { consumer_tag })
            }
            _ => bail!("the relay can't do {}", MethodId::of(frame.payload)?.name()),
        };
        answer.encode(frame.channel, &mut client.wire.out);
        Ok(())
    }
}

/// Takes a publish off `input`, with the frames of its content, if all of it is there.
#[inline(always)]
fn take_message<'a>(input: &mut &'a [u8]) -> Result<Option<(BasicPublish<'a>, &'a [u8])>> {
    let Some((method, content)) = split_frame(input, FrameKind::Method) else { return Ok(None) };
    if MethodId::of(method)? != BasicPublish::ID {
        return Ok(None);
    }
    let mut rest = content;
    let Some(header) = Frame::take(&mut rest, FRAME_MAX_BYTES)? else { return Ok(None) };
    let mut missing_bytes = ContentHeader::decode(header.payload)?.body_size;
    while missing_bytes > 0 {
        let Some(body) = Frame::take(&mut rest, FRAME_MAX_BYTES)? else { return Ok(None) };
        missing_bytes = missing_bytes.saturating_sub(body.payload.len() as u64);
    }
    *input = rest;
    Ok(Some((BasicPublish::decode(method)?, &content[..content.len() - rest.len()])))
}
