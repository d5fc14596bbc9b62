//! Channel 0: the handshake, and the methods of a running connection.

use super::{Connection, Context, Farewell, Fault, Intake, Session, Stage};
use crate::amqp::method::{
    ConnectionOpen, ConnectionOpenOk, ConnectionStart, ConnectionTuneOk, ConnectionUpdateSecretOk,
};
use crate::amqp::{
    Exception, FRAME_MIN_BYTES, Frame, FrameKind, LongStr, Method, PROTOCOL_HEADER, ReplyCode, TableBuf, Value,
};
use crate::limits::{CHANNEL_MAX, FRAME_MAX_BYTES};
use crate::mail::{Answer, Command, Occupant};
use crate::model::{NEVER, ShardCounter, ShardId};

/// What clients of AMQP 0-9 send. They understand 0-9-1.
const OLDER_PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x01\x01\x00\x09";

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

impl Connection {
    pub(super) fn handle_protocol_header(&mut self, input: &mut &[u8], context: &mut Context<'_>) {
        let missing = (PROTOCOL_HEADER.len() - self.partial.len()).min(input.len());
        self.partial.extend_from_slice(input.split_off(..missing).unwrap_or_default());
        if self.partial.len() < PROTOCOL_HEADER.len() {
            return;
        }
        let header = std::mem::take(&mut self.partial);
        if header != PROTOCOL_HEADER && header != OLDER_PROTOCOL_HEADER {
            tracing::info!(peer = %self.peer.address, header = %header.escape_ascii(), "closing a connection that doesn't speak AMQP 0-9-1");
            self.session.output.send_raw(&PROTOCOL_HEADER);
            self.intake = Intake::Over;
            return self.drain(Farewell::Said, context);
        }
        let capabilities: TableBuf = CAPABILITIES.into_iter().map(|name| (name, Value::Bool(true))).collect();
        let properties = TableBuf::default()
            .with("capabilities", Value::Table(capabilities.as_table()))
            .with("cluster_name", "shardmq")
            .with("copyright", "Copyright (c) the shardmq authors")
            .with("information", "Licensed under MIT OR Apache-2.0")
            .with("platform", "Rust")
            .with("product", "shardmq")
            .with("version", env!("CARGO_PKG_VERSION"))
            .with("shard", Value::I32(self.session.id.shard.0.into()))
            .with("shards", Value::I32(context.catalog.shards() as i32));
        let (mechanisms, locales) = (LongStr(self.mechanisms()), LongStr(b"en_US"));
        let start = ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties: properties.as_table(),
            mechanisms,
            locales,
        };
        self.session.output.send(0, start);
        self.stage = Stage::StartOk;
    }

    pub(super) fn handle_own_frame(&mut self, frame: Frame<'_>, context: &mut Context<'_>) -> Result<(), Fault> {
        if self.stage > Stage::Running {
            self.handle_frame_while_closing(frame, context);
            return Ok(());
        }
        let method = match frame.kind {
            FrameKind::Heartbeat if frame.payload.is_empty() => return Ok(()),
            FrameKind::Heartbeat => return Err(Fault::malformed(frame)),
            FrameKind::Method => Method::decode(frame.payload).map_err(|error| Fault::undecodable(frame, error))?,
            FrameKind::Header | FrameKind::Body => return Err(Fault::unexpected(frame)),
        };
        let blame = Fault::of(frame.method_id().unwrap_or_default());
        match (self.stage, method) {
            (Stage::StartOk, Method::ConnectionStartOk(start_ok)) => self.log_in(start_ok, context),
            (Stage::TuneOk, Method::ConnectionTuneOk(tune_ok)) => self.tune(tune_ok, context).map_err(blame)?,
            (Stage::Open, Method::ConnectionOpen(open)) => self.open(open, context).map_err(blame)?,
            // Only expiring tokens need renewing, and passwords aren't such.
            (Stage::Running, Method::ConnectionUpdateSecret(_)) => {
                self.session.output.send(0, ConnectionUpdateSecretOk {})
            }
            (Stage::Running, Method::ConnectionClose(_)) => self.drain(Farewell::OweCloseOk, context),
            (stage, _) => {
                let state = match stage {
                    Stage::StartOk => "starting",
                    Stage::TuneOk => "tuning",
                    Stage::Open => "opening",
                    _ => "running",
                };
                return Err(blame(
                    ReplyCode::ChannelError.because(format!("unexpected method in connection state {state}")),
                ));
            }
        }
        Ok(())
    }

    fn tune(
        &mut self,
        ConnectionTuneOk { channel_max, frame_max, heartbeat }: ConnectionTuneOk,
        context: &Context<'_>,
    ) -> Result<(), Exception> {
        let check = |name, value: u32, min: usize, max: usize| {
            let detail = format!("negotiated {name} = {value} is not between the allowed values {min} and {max}");
            if (min..=max).contains(&(value as usize)) { Ok(()) } else { Err(ReplyCode::NotAllowed.because(detail)) }
        };
        check("frame_max", frame_max, FRAME_MIN_BYTES, FRAME_MAX_BYTES)?;
        check("channel_max", channel_max.into(), 1, CHANNEL_MAX.into())?;
        (self.session.frame_max, self.channel_max) = (frame_max as usize, channel_max);
        self.heartbeat.start(heartbeat, context.now);
        self.stage = Stage::Open;
        Ok(())
    }

    fn open(&mut self, open: ConnectionOpen<'_>, context: &mut Context<'_>) -> Result<(), Exception> {
        self.session.vhost = context.catalog.vhost(open.virtual_host)?;
        self.session.authorize(context)?;
        let limit = context.commons.budget.connections;
        if context.commons.connections >= limit && !self.session.is_internal {
            return Err(ReplyCode::NotAllowed
                .because(format!("connection refused: the limit of {limit} connections a shard is reached")));
        }
        self.stage = Stage::Admission;
        if self.session.seek_admission(Occupant::Connection, 0, context) {
            (self.awaits_answer, self.intake) = (true, Intake::Held);
        } else {
            self.finish_opening(context);
        }
        Ok(())
    }

    pub(super) fn handle_admission(&mut self, answer: Answer, context: &mut Context<'_>) {
        self.awaits_answer = false;
        match answer {
            Answer::Refused(refusal) => self.close(Fault::of(ConnectionOpen::ID)(refusal), context),
            _ => self.finish_opening(context),
        }
        self.take_held_input(context);
    }

    fn finish_opening(&mut self, context: &mut Context<'_>) {
        self.is_counted = !self.session.is_internal;
        context.commons.connections += usize::from(self.is_counted);
        context.commons.meter.add(ShardCounter::ConnectionsOpened, self.is_counted.into());
        if self.stage == Stage::Admission {
            self.session.output.send(0, ConnectionOpenOk::default());
            (self.stage, self.intake, self.stage_deadline) = (Stage::Running, Intake::Open, NEVER);
            tracing::debug!(peer = %self.peer.address, user = &*self.session.user, "connection opened");
        }
    }
}

impl Session {
    /// Has a connection or a channel counted. Returns whether there is a limit, and so an answer to wait for.
    pub(super) fn seek_admission(&self, occupant: Occupant, number: u16, context: &mut Context<'_>) -> bool {
        let is_limited = !self.is_internal && occupant.quotas(self.vhost, context.catalog) != [None; 2];
        if !self.is_internal {
            let channel = is_limited.then_some(self.id.channel(number));
            context.outbox.send(ShardId::SEQUENCER, Command::Admit { occupant, vhost: self.vhost, channel });
        }
        is_limited
    }

    pub(super) fn leave(&self, occupant: Occupant, context: &mut Context<'_>) {
        if !self.is_internal {
            context.outbox.send(ShardId::SEQUENCER, Command::Leave { occupant, vhost: self.vhost });
            let counter = if occupant == Occupant::Connection {
                ShardCounter::ConnectionsClosed
            } else {
                ShardCounter::ChannelsClosed
            };
            context.commons.meter.add(counter, 1);
        }
    }
}
