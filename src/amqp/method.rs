//! Every method of AMQP 0-9-1 and of RabbitMQ's extensions, each declared once.
//!
//! Short strings are `&str`, checked as UTF-8, except on a message's way, where they are bytes.

use super::field::{Reader, Writer};
use super::{DecodeError, Frame, FrameKind, LongStr, Table};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MethodId {
    pub class: u16,
    pub method: u16,
}

impl MethodId {
    /// The id at the start of a method frame's payload.
    #[inline(always)]
    pub fn of(payload: &[u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        Ok(Self { class: reader.read()?, method: reader.read()? })
    }
}

/// A method that can be sent.
pub trait Encode {
    /// Appends the method as a whole frame. Panics on a short string of over 255 bytes.
    fn encode(&self, channel: u16, out: &mut Vec<u8>);
}

macro_rules! methods {
    ($($name:ident $(<$a:lifetime>)? = $class:literal $method:literal $text:literal { $($field:ident: $type:ty),* })*) => {
        $(
            #[doc = concat!("`", $text, "`")]
            #[derive(Clone, Copy, Debug, Default, PartialEq)]
            pub struct $name $(<$a>)? { $(pub $field: $type),* }

            impl $(<$a>)? $name $(<$a>)? {
                pub const ID: MethodId = MethodId { class: $class, method: $method };

                /// Reads the payload of a method frame whose id is `Self::ID`.
                #[inline(always)]
                pub fn decode(payload: &$($a)? [u8]) -> Result<Self, DecodeError> {
                    let mut reader = Reader::new(payload);
                    let _id: u32 = reader.read()?;
                    let method = Self { $($field: reader.read()?),* };
                    reader.finish().map(|()| method)
                }
            }

            impl $(<$a>)? Encode for $name $(<$a>)? {
                #[inline(always)]
                fn encode(&self, channel: u16, out: &mut Vec<u8>) {
                    Frame::encode_with(FrameKind::Method, channel, out, #[inline(always)] |out| {
                        Writer::new(out).write(($class as u32) << 16 | $method)$(.write(self.$field))*;
                    });
                }
            }
        )*

        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Method<'a> { $($name($name $(<$a>)?)),* }

        impl<'a> Method<'a> {
            /// Reads the payload of a method frame.
            pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
                match MethodId::of(payload)? {
                    $($name::ID => $name::decode(payload).map(Self::$name),)*
                    MethodId { class, method } => Err(DecodeError::UnknownMethod(class, method)),
                }
            }
        }

        impl Encode for Method<'_> {
            fn encode(&self, channel: u16, out: &mut Vec<u8>) {
                match self { $(Self::$name(method) => method.encode(channel, out)),* }
            }
        }

        impl MethodId {
            /// The name in the specification, such as `basic.publish`.
            pub fn name(self) -> &'static str {
                match self { $($name::ID => $text,)* _ => "unknown" }
            }
        }
    };
}

methods! {
    ConnectionStart<'a> = 10 10 "connection.start" {
        version_major: u8, version_minor: u8, server_properties: Table<'a>, mechanisms: LongStr<'a>,
        locales: LongStr<'a>
    }
    ConnectionStartOk<'a> = 10 11 "connection.start_ok" {
        client_properties: Table<'a>, mechanism: &'a str, response: LongStr<'a>, locale: &'a str
    }
    ConnectionSecure<'a> = 10 20 "connection.secure" { challenge: LongStr<'a> }
    ConnectionSecureOk<'a> = 10 21 "connection.secure_ok" { response: LongStr<'a> }
    ConnectionTune = 10 30 "connection.tune" { channel_max: u16, frame_max: u32, heartbeat: u16 }
    ConnectionTuneOk = 10 31 "connection.tune_ok" { channel_max: u16, frame_max: u32, heartbeat: u16 }
    ConnectionOpen<'a> = 10 40 "connection.open" { virtual_host: &'a str, capabilities: &'a str, insist: bool }
    ConnectionOpenOk<'a> = 10 41 "connection.open_ok" { known_hosts: &'a str }
    ConnectionClose<'a> = 10 50 "connection.close" {
        reply_code: u16, reply_text: &'a [u8], class_id: u16, method_id: u16
    }
    ConnectionCloseOk = 10 51 "connection.close_ok" {}
    ConnectionBlocked<'a> = 10 60 "connection.blocked" { reason: &'a str }
    ConnectionUnblocked = 10 61 "connection.unblocked" {}
    ConnectionUpdateSecret<'a> = 10 70 "connection.update_secret" { new_secret: LongStr<'a>, reason: &'a str }
    ConnectionUpdateSecretOk = 10 71 "connection.update_secret_ok" {}

    ChannelOpen<'a> = 20 10 "channel.open" { out_of_band: &'a str }
    ChannelOpenOk<'a> = 20 11 "channel.open_ok" { channel_id: LongStr<'a> }
    ChannelFlow = 20 20 "channel.flow" { active: bool }
    ChannelFlowOk = 20 21 "channel.flow_ok" { active: bool }
    ChannelClose<'a> = 20 40 "channel.close" { reply_code: u16, reply_text: &'a [u8], class_id: u16, method_id: u16 }
    ChannelCloseOk = 20 41 "channel.close_ok" {}

    AccessRequest<'a> = 30 10 "access.request" {
        realm: &'a str, exclusive: bool, passive: bool, active: bool, write: bool, read: bool
    }
    AccessRequestOk = 30 11 "access.request_ok" { ticket: u16 }

    ExchangeDeclare<'a> = 40 10 "exchange.declare" {
        ticket: u16, exchange: &'a str, kind: &'a str, passive: bool, durable: bool, auto_delete: bool,
        internal: bool, no_wait: bool, arguments: Table<'a>
    }
    ExchangeDeclareOk = 40 11 "exchange.declare_ok" {}
    ExchangeDelete<'a> = 40 20 "exchange.delete" { ticket: u16, exchange: &'a str, if_unused: bool, no_wait: bool }
    ExchangeDeleteOk = 40 21 "exchange.delete_ok" {}
    ExchangeBind<'a> = 40 30 "exchange.bind" {
        ticket: u16, destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool, arguments: Table<'a>
    }
    ExchangeBindOk = 40 31 "exchange.bind_ok" {}
    ExchangeUnbind<'a> = 40 40 "exchange.unbind" {
        ticket: u16, destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool, arguments: Table<'a>
    }
    ExchangeUnbindOk = 40 51 "exchange.unbind_ok" {}

    QueueDeclare<'a> = 50 10 "queue.declare" {
        ticket: u16, queue: &'a str, passive: bool, durable: bool, exclusive: bool, auto_delete: bool,
        no_wait: bool, arguments: Table<'a>
    }
    QueueDeclareOk<'a> = 50 11 "queue.declare_ok" { queue: &'a str, message_count: u32, consumer_count: u32 }
    QueueBind<'a> = 50 20 "queue.bind" {
        ticket: u16, queue: &'a str, exchange: &'a str, routing_key: &'a str, no_wait: bool, arguments: Table<'a>
    }
    QueueBindOk = 50 21 "queue.bind_ok" {}
    QueuePurge<'a> = 50 30 "queue.purge" { ticket: u16, queue: &'a str, no_wait: bool }
    QueuePurgeOk = 50 31 "queue.purge_ok" { message_count: u32 }
    QueueDelete<'a> = 50 40 "queue.delete" { ticket: u16, queue: &'a str, if_unused: bool, if_empty: bool, no_wait: bool }
    QueueDeleteOk = 50 41 "queue.delete_ok" { message_count: u32 }
    QueueUnbind<'a> = 50 50 "queue.unbind" {
        ticket: u16, queue: &'a str, exchange: &'a str, routing_key: &'a str, arguments: Table<'a>
    }
    QueueUnbindOk = 50 51 "queue.unbind_ok" {}

    BasicQos = 60 10 "basic.qos" { prefetch_size: u32, prefetch_count: u16, global: bool }
    BasicQosOk = 60 11 "basic.qos_ok" {}
    BasicConsume<'a> = 60 20 "basic.consume" {
        ticket: u16, queue: &'a str, consumer_tag: &'a str, no_local: bool, no_ack: bool, exclusive: bool,
        no_wait: bool, arguments: Table<'a>
    }
    BasicConsumeOk<'a> = 60 21 "basic.consume_ok" { consumer_tag: &'a str }
    BasicCancel<'a> = 60 30 "basic.cancel" { consumer_tag: &'a str, no_wait: bool }
    BasicCancelOk<'a> = 60 31 "basic.cancel_ok" { consumer_tag: &'a str }
    BasicPublish<'a> = 60 40 "basic.publish" {
        ticket: u16, exchange: &'a [u8], routing_key: &'a [u8], mandatory: bool, immediate: bool
    }
    BasicReturn<'a> = 60 50 "basic.return" {
        reply_code: u16, reply_text: &'a str, exchange: &'a [u8], routing_key: &'a [u8]
    }
    BasicDeliver<'a> = 60 60 "basic.deliver" {
        consumer_tag: &'a [u8], delivery_tag: u64, redelivered: bool, exchange: &'a [u8], routing_key: &'a [u8]
    }
    BasicGet<'a> = 60 70 "basic.get" { ticket: u16, queue: &'a str, no_ack: bool }
    BasicGetOk<'a> = 60 71 "basic.get_ok" {
        delivery_tag: u64, redelivered: bool, exchange: &'a [u8], routing_key: &'a [u8], message_count: u32
    }
    BasicGetEmpty<'a> = 60 72 "basic.get_empty" { cluster_id: &'a str }
    BasicAck = 60 80 "basic.ack" { delivery_tag: u64, multiple: bool }
    BasicReject = 60 90 "basic.reject" { delivery_tag: u64, requeue: bool }
    BasicRecoverAsync = 60 100 "basic.recover_async" { requeue: bool }
    BasicRecover = 60 110 "basic.recover" { requeue: bool }
    BasicRecoverOk = 60 111 "basic.recover_ok" {}
    BasicNack = 60 120 "basic.nack" { delivery_tag: u64, multiple: bool, requeue: bool }

    ConfirmSelect = 85 10 "confirm.select" { no_wait: bool }
    ConfirmSelectOk = 85 11 "confirm.select_ok" {}

    TxSelect = 90 10 "tx.select" {}
    TxSelectOk = 90 11 "tx.select_ok" {}
    TxCommit = 90 20 "tx.commit" {}
    TxCommitOk = 90 21 "tx.commit_ok" {}
    TxRollback = 90 30 "tx.rollback" {}
    TxRollbackOk = 90 31 "tx.rollback_ok" {}
}
