//! An AMQP client with one channel: inside the process for one HTTP request, or over TCP for a migration.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::failure::{Answer, Failure};
use crate::amqp::method::*;
use crate::amqp::{
    ContentHeader, FRAME_HEADER_BYTES, FRAME_OVERHEAD_BYTES, Frame, FrameKind, LongStr, PROTOCOL_HEADER, Properties,
    TableBuf, Value,
};
use crate::catalog::User;
use crate::limits::{FRAME_MAX_BYTES, HANDSHAKE_TIMEOUT_MS, HTTP_BODY_BYTES, HTTP_BODY_MS};
use crate::model::ShardId;
use crate::runtime::Handle;

const CHANNEL: u16 = 1;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Client {
    stream: BufReader<Box<dyn Stream>>,
    /// Goes out before the next read.
    output: Vec<u8>,
    frame: Vec<u8>,
    frame_max_bytes: usize,
}

impl Client {
    fn over(stream: impl Stream + 'static) -> Self {
        let stream: Box<dyn Stream> = Box::new(stream);
        Self {
            stream: BufReader::new(stream),
            output: PROTOCOL_HEADER.to_vec(),
            frame: Vec::new(),
            frame_max_bytes: FRAME_MAX_BYTES,
        }
    }

    /// Connects to the shard that `queue` has, or would have.
    pub(super) async fn open(broker: &Handle, user: &User, vhost: &str, queue: &str) -> Answer<Self> {
        let socket = broker.connect(ShardId::owner_of(vhost, queue, broker.facts.cpus.len()), user.name.clone())?;
        socket.set_nonblocking(true)?;
        let mut client = Self::over(UnixStream::from_std(socket)?);
        client.receive().await?;
        client.log_in("EXTERNAL", "", vhost).await?;
        Ok(client)
    }

    /// The first thing to receive is `connection.start`.
    pub async fn dial(host: &str, port: u16, tls: Option<Arc<ClientConfig>>) -> io::Result<Self> {
        let connect = async {
            let socket = TcpStream::connect((host, port)).await?;
            socket.set_nodelay(true)?;
            let Some(config) = tls else { return Ok(Self::over(socket)) };
            let name = host.to_owned().try_into().map_err(io::Error::other)?;
            TlsConnector::from(config).connect(name, socket).await.map(Self::over)
        };
        timeout(Duration::from_millis(HANDSHAKE_TIMEOUT_MS), connect).await?
    }

    /// Answers `connection.start`, and opens the channel.
    pub async fn log_in(&mut self, mechanism: &str, response: &str, virtual_host: &str) -> Answer<()> {
        let capabilities = TableBuf::default().with("authentication_failure_close", Value::Bool(true));
        let properties =
            TableBuf::default().with("product", "shardmq").with("capabilities", Value::Table(capabilities.as_table()));
        let (client_properties, response) = (properties.as_table(), LongStr(response.as_bytes()));
        ConnectionStartOk { client_properties, mechanism, response, locale: "en_US" }.encode(0, &mut self.output);
        if let Method::ConnectionTune(ConnectionTune { frame_max: offered @ 1.., .. }) = self.receive().await? {
            self.frame_max_bytes = FRAME_MAX_BYTES.min(offered as usize);
        }
        let tuning = ConnectionTuneOk { channel_max: CHANNEL, frame_max: self.frame_max_bytes as u32, heartbeat: 0 };
        tuning.encode(0, &mut self.output);
        ConnectionOpen { virtual_host, ..Default::default() }.encode(0, &mut self.output);
        self.receive().await?;
        self.call(ChannelOpen::default()).await.map(drop)
    }

    pub fn send(&mut self, method: impl Encode) {
        method.encode(CHANNEL, &mut self.output);
    }

    pub fn send_content(&mut self, properties: Properties<'_>, body: &[u8]) {
        let mut encoded = Vec::new();
        properties.encode(&mut encoded);
        ContentHeader::basic(body.len() as u64, &encoded).encode(CHANNEL, &mut self.output);
        for payload in body.chunks(self.frame_max_bytes - FRAME_OVERHEAD_BYTES) {
            Frame { kind: FrameKind::Body, channel: CHANNEL, payload }.encode(&mut self.output);
        }
    }

    pub async fn call(&mut self, method: impl Encode) -> Answer<Method<'_>> {
        self.send(method);
        self.receive().await
    }

    pub async fn call_and_close(mut self, method: impl Encode) -> Answer<()> {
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

    /// Sends nothing.
    pub async fn has_input_within(&mut self, patience: Duration) -> io::Result<bool> {
        timeout(patience, self.stream.fill_buf()).await.map_or(Ok(false), |input| input.map(|_| true))
    }

    async fn payload(&mut self) -> Answer<&[u8]> {
        let exchange = async {
            // If the broker has hung up, what it said before explains why.
            _ = self.stream.write_all(&std::mem::take(&mut self.output)).await;
            _ = self.stream.flush().await;
            self.frame.resize(FRAME_HEADER_BYTES, 0);
            self.stream.read_exact(&mut self.frame).await?;
            // Brokers let a frame of properties exceed what was agreed.
            Frame::take(&mut &*self.frame, HTTP_BODY_BYTES).map_err(|_| io::Error::other("the answer is not AMQP"))?;
            self.frame.resize(FRAME_HEADER_BYTES + Frame::missing_bytes(&self.frame), 0);
            self.stream.read_exact(&mut self.frame[FRAME_HEADER_BYTES..]).await
        };
        let late = |_| Failure::unavailable("the broker has not answered in time; publishers may be blocked");
        timeout(Duration::from_millis(HTTP_BODY_MS), exchange).await.map_err(late)??;
        Ok(Frame::announced_payload(&self.frame))
    }
}
