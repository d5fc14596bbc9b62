//! Publishing: a method, a header and any body frames become one record. A message whose body
//! is one frame is copied once, from the read buffer to its batch; any other is assembled first.

use bytes::Bytes;

use super::forward::{Envelope, Forwarder, Message};
use super::route::Route;
use super::{Channel, Context, Fault, Progress, Session};
use crate::amqp::method::BasicPublish;
use crate::amqp::{ContentHeader, Exception, Frame, FrameKind, Properties, ReplyCode};
use crate::limits::KIB;
use crate::model::{Content, RecordHead, ShardCounter, Traits};

/// A head up to this size is small enough to keep on every channel, unaccounted.
const SMALL_HEAD_BYTES: usize = 2 * KIB;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expecting {
    #[default]
    Method,
    Header,
    Body {
        missing_bytes: usize,
    },
}

/// The message that is being received.
#[derive(Default)]
pub(super) struct Publisher {
    expecting: Expecting,
    head: RecordHead,
    route: Route,
    mandatory: bool,
    traits: Traits,
    body_bytes: usize,
    /// The record so far, if it is large or comes in several body frames.
    assembly: Vec<u8>,
}

impl Publisher {
    #[inline]
    pub fn expects_content(&self) -> bool {
        self.expecting != Expecting::Method
    }

    #[inline(always)]
    pub fn begin(&mut self, publish: BasicPublish<'_>) -> Result<(), Exception> {
        if publish.immediate {
            return Err(ReplyCode::NotImplemented.because("immediate=true"));
        }
        let same_exchange = same(self.head.exchange(), publish.exchange);
        if !same_exchange || !same(self.head.routing_key(), publish.routing_key) {
            self.head.set_route(publish.exchange, publish.routing_key);
            self.route.forget(same_exchange);
        }
        (self.mandatory, self.expecting) = (publish.mandatory, Expecting::Header);
        Ok(())
    }

    #[cold]
    pub fn out_of_order(&self, frame: Frame<'_>) -> Fault {
        let blame = |detail| Fault::of(BasicPublish::ID)(ReplyCode::UnexpectedFrame.because(detail));
        match self.expecting {
            _ if frame.kind == FrameKind::Heartbeat => Fault::unexpected(frame),
            Expecting::Method if frame.kind == FrameKind::Method => Fault::malformed(frame),
            Expecting::Method => {
                ReplyCode::UnexpectedFrame.because("expected method frame, got non method frame instead").into()
            }
            Expecting::Header => blame("expected content header for class 60, got non content header frame instead"),
            Expecting::Body { .. } => blame("expected content body, got non content body frame instead"),
        }
    }

    /// Adds to the record so far, which starts with the head.
    fn assemble(
        &mut self,
        part: &[u8],
        missing_bytes: usize,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let head = if self.assembly.is_empty() { self.head.as_bytes() } else { &[] };
        let added = head.len() + part.len();
        session.hoard(added, context.commons)?;
        if self.assembly.capacity() - self.assembly.len() < added {
            let spare_bytes = session.hoard.spare_bytes(self.assembly.len() + added, context.commons);
            self.assembly.reserve_exact(added + missing_bytes.min(spare_bytes));
        }
        self.assembly.extend_from_slice(head);
        self.assembly.extend_from_slice(part);
        if head.len() > SMALL_HEAD_BYTES {
            self.head.forget_content();
        }
        Ok(())
    }
}

/// An empty slice is common here, and not worth a call.
#[inline(always)]
fn same(left: &[u8], right: &[u8]) -> bool {
    left.len() == right.len() && (left.is_empty() || left == right)
}

impl Channel {
    pub fn abandon_content(&mut self, session: &mut Session, context: &mut Context<'_>) {
        session.unhoard(self.publisher.assembly.len(), context.commons);
        context.commons.upkeep.remove(self.publisher.route.upkeep_bytes);
        self.publisher = Publisher::default();
    }

    #[inline(always)]
    pub(super) fn handle_content(
        &mut self,
        frame: Frame<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<Progress, Fault> {
        match (self.publisher.expecting, frame.kind) {
            // The header is what routes, and every channel may have begun a publish before the rest did.
            (Expecting::Header, FrameKind::Header) if session.effort.is_resting() => return Ok(Progress::Wait),
            (Expecting::Header, FrameKind::Header) => {
                let header = ContentHeader::decode(frame.payload).map_err(|_| Fault::malformed(frame))?;
                self.handle_header(header, session, context)
            }
            (Expecting::Body { missing_bytes }, FrameKind::Body) if frame.payload.len() <= missing_bytes => {
                self.handle_body(frame.payload, missing_bytes - frame.payload.len(), session, context)
            }
            _ => return Err(self.publisher.out_of_order(frame)),
        }
        .map(|()| Progress::Done)
        .map_err(Fault::of(BasicPublish::ID))
    }

    #[inline(always)]
    fn handle_header(
        &mut self,
        header: ContentHeader<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let ContentHeader { class, body_size, properties: encoded } = header;
        if class != ContentHeader::BASIC_CLASS {
            return Err(ReplyCode::UnexpectedFrame
                .because(format!("expected content header for class 60, got one for class {class} instead")));
        }
        let max = context.commons.budget.message_bytes;
        if body_size > max as u64 {
            return Err(ReplyCode::PreconditionFailed
                .because(format!("message size {body_size} is larger than configured max size {max}")));
        }
        let properties = Properties::decode(encoded)
            .map_err(|error| ReplyCode::FrameError.because(format!("invalid message properties: {error}")))?;

        let publisher = &mut self.publisher;
        let rewritten =
            publisher.route.resolve(&publisher.head, &properties, self.consumers.reply_queue(), session, context)?;
        if publisher.mandatory && publisher.route.queues().is_empty() {
            session.check_reply_room(encoded.len() + body_size as usize, context.commons)?;
        }
        (publisher.traits, publisher.body_bytes) = (Traits::of(&properties), body_size as usize);
        let (hidden_headers, properties) = rewritten
            .as_ref()
            .map_or((&[][..], encoded), |new| (new.hidden_headers.as_table().as_bytes(), &new.properties));
        let content = Content {
            hidden_headers,
            properties,
            traits: publisher.traits,
            time: context.now,
            body_bytes: publisher.body_bytes,
        };
        publisher.head.set_content(&content);

        let missing_bytes = publisher.body_bytes;
        publisher.expecting = Expecting::Body { missing_bytes };
        if publisher.head.as_bytes().len() > SMALL_HEAD_BYTES {
            publisher.assemble(&[], missing_bytes, session, context)?;
        }
        if missing_bytes == 0 { self.handle_empty_body(session, context) } else { Ok(()) }
    }

    #[inline(never)]
    fn handle_empty_body(&mut self, session: &mut Session, context: &mut Context<'_>) -> Result<(), Exception> {
        self.handle_body(&[], 0, session, context)
    }

    #[inline(always)]
    fn handle_body(
        &mut self,
        part: &[u8],
        missing_bytes: usize,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let publisher = &mut self.publisher;
        let whole: Bytes;
        let message = if missing_bytes == 0 && publisher.assembly.is_empty() {
            Message::Parts([publisher.head.as_bytes(), part])
        } else {
            publisher.assemble(part, missing_bytes, session, context)?;
            if missing_bytes > 0 {
                publisher.expecting = Expecting::Body { missing_bytes };
                return Ok(());
            }
            session.unhoard(publisher.assembly.len(), context.commons);
            whole = std::mem::take(&mut publisher.assembly).into();
            Message::Whole(&whole)
        };
        publisher.expecting = Expecting::Method;
        if self.published == 0 {
            context.commons.meter.add(ShardCounter::PublishersOpened, 1);
        }
        self.published += 1;
        let Publisher { traits, body_bytes, mandatory, .. } = *publisher;
        let envelope = Envelope { queues: publisher.route.queues(), traits, body_bytes, mandatory };
        if let Some(transaction) = &mut self.transaction {
            return transaction.add_publish(message, envelope, session, context);
        }
        Forwarder { channel: self.id, confirms: self.confirms.as_mut(), unmarked: &mut self.unmarked }
            .forward(message, envelope, session, context);
        Ok(())
    }
}
