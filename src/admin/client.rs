//! An AMQP client with one channel, inside the process. It lasts for one HTTP request.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::failure::{Answer, Failure};
use crate::amqp::method::*;
use crate::amqp::{
    ContentHeader, FRAME_HEADER_BYTES, FRAME_OVERHEAD_BYTES, Frame, FrameKind, PROTOCOL_HEADER, Properties,
};
use crate::catalog::User;
use crate::limits::{FRAME_MAX_BYTES, HTTP_BODY_MS};
use crate::model::ShardId;
use crate::runtime::Handle;

const CHANNEL: u16 = 1;

pub(super) struct Client {
    stream: BufReader<UnixStream>,
    /// Goes out before the next read.
    output: Vec<u8>,
    frame: Vec<u8>,
}

impl Client {
    /// Connects to the shard that `queue` has, or would have.
    pub async fn open(broker: &Handle, user: &User, vhost: &str, queue: &str) -> Answer<Self> {
        let socket = broker.connect(ShardId::owner_of(vhost, queue, broker.facts.cpus.len()), user.name.clone())?;
        socket.set_nonblocking(true)?;
        let stream = BufReader::new(UnixStream::from_std(socket)?);
        let mut client = Self { stream, output: PROTOCOL_HEADER.to_vec(), frame: Vec::new() };
        client.receive().await?;
        ConnectionStartOk { mechanism: "EXTERNAL", locale: "en_US", ..Default::default() }
            .encode(0, &mut client.output);
        client.receive().await?;
        let tuning = ConnectionTuneOk { channel_max: CHANNEL, frame_max: FRAME_MAX_BYTES as u32, heartbeat: 0 };
        tuning.encode(0, &mut client.output);
        ConnectionOpen { virtual_host: vhost, ..Default::default() }.encode(0, &mut client.output);
        client.receive().await?;
        client.call(ChannelOpen::default()).await?;
        Ok(client)
    }

    pub fn send(&mut self, method: impl Encode) {
        method.encode(CHANNEL, &mut self.output);
    }

    pub fn send_content(&mut self, properties: Properties<'_>, body: &[u8]) {
        let mut encoded = Vec::new();
        properties.encode(&mut encoded);
        ContentHeader::basic(body.len() as u64, &encoded).encode(CHANNEL, &mut self.output);
        for payload in body.chunks(FRAME_MAX_BYTES - FRAME_OVERHEAD_BYTES) {
            Frame { kind: FrameKind::Body, channel: CHANNEL, payload }.encode(&mut self.output);
        }
    }

    pub async fn call(&mut self, method: impl Encode) -> Answer<Method<'_>> {
        self.send(method);
        self.receive().await
    }

    /// For a request that takes one method.
    pub async fn only(mut self, method: impl Encode) -> Answer<()> {
        self.call(method).await?;
        self.close().await
    }

    /// Returns once all that was sent has taken effect.
    pub async fn close(mut self) -> Answer<()> {
        self.call(ChannelClose::default()).await?;
        ConnectionClose::default().encode(0, &mut self.output);
        self.receive().await.map(drop)
    }

    pub async fn receive(&mut self) -> Answer<Method<'_>> {
        match Method::decode(self.payload().await?).map_err(Failure::unavailable)? {
            Method::ChannelClose(ChannelClose { reply_code, reply_text, .. })
            | Method::ConnectionClose(ConnectionClose { reply_code, reply_text, .. }) => {
                Err(Failure::of_reply(reply_code, &String::from_utf8_lossy(reply_text)))
            }
            method => Ok(method),
        }
    }

    /// The encoded properties, and the body.
    pub async fn receive_content(&mut self) -> Answer<(Vec<u8>, Vec<u8>)> {
        let header = ContentHeader::decode(self.payload().await?).map_err(Failure::unavailable)?;
        let (properties, size, mut body) = (header.properties.to_vec(), header.body_size as usize, Vec::new());
        while body.len() < size {
            body.extend_from_slice(self.payload().await?);
        }
        Ok((properties, body))
    }

    async fn payload(&mut self) -> Answer<&[u8]> {
        let exchange = async {
            // If the broker has hung up, what it said before explains why.
            _ = self.stream.write_all(&std::mem::take(&mut self.output)).await;
            self.frame.resize(FRAME_HEADER_BYTES, 0);
            self.stream.read_exact(&mut self.frame).await?;
            self.frame.resize(FRAME_HEADER_BYTES + Frame::missing_bytes(&self.frame), 0);
            self.stream.read_exact(&mut self.frame[FRAME_HEADER_BYTES..]).await
        };
        let late = |_| Failure::unavailable("the broker has not answered in time; publishers may be blocked");
        timeout(Duration::from_millis(HTTP_BODY_MS), exchange).await.map_err(late)??;
        Ok(Frame::announced_payload(&self.frame))
    }
}
