//! Checks a message's properties and finds its queues. A channel that keeps publishing with the same
//! exchange and key routes once, until the catalog changes.

use super::{Context, Session};
use crate::amqp::terms::type_name;
use crate::amqp::{Exception, Properties, ReplyCode, Table, TableBuf, Value};
use crate::catalog::{BLIND_COPY_HEADER, COPY_HEADERS, ExchangeId, REPLY_TO, carbon_copies};
use crate::limits::{CARBON_COPIES_MAX, ROUTE_QUEUES_FLOOR};
use crate::model::{QueueId, RecordHead, parse_expiration};

#[derive(Default)]
pub(super) struct Route {
    catalog_version: u64,
    exchange: Option<ExchangeId>,
    /// Whether `queues` holds for any message with the same exchange and key.
    reusable: bool,
    queues: Vec<QueueId>,
    /// What the shard has been charged for a long list of them.
    pub upkeep_bytes: usize,
}

/// Properties that can't be passed on as the publisher sent them.
pub(super) struct Rewritten {
    pub properties: Vec<u8>,
    pub hidden_headers: TableBuf,
}

impl Route {
    #[inline]
    pub fn queues(&self) -> &[QueueId] {
        &self.queues
    }

    #[inline]
    pub fn forget(&mut self, same_exchange: bool) {
        self.reusable = false;
        self.exchange = self.exchange.filter(|_| same_exchange);
    }

    /// `reply_queue` is where the channel takes direct replies.
    #[inline(always)]
    pub fn resolve(
        &mut self,
        head: &RecordHead,
        properties: &Properties<'_>,
        reply_queue: Option<&str>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<Option<Box<Rewritten>>, Exception> {
        let exchange = match self.exchange {
            Some(exchange) if self.catalog_version == context.catalog.version() => exchange,
            _ => self.find_exchange(head.exchange(), session, context)?,
        };
        let wants_replies = properties.reply_to == Some(REPLY_TO.as_bytes());
        if wants_replies && reply_queue.is_none() {
            return Err(ReplyCode::PreconditionFailed.because("fast reply consumer does not exist"));
        }
        if let Some(text) = properties.expiration.filter(|text| parse_expiration(text).is_none()) {
            return Err(invalid_expiration(text));
        }
        let has_copies = match properties.headers {
            Some(headers) => check_copies(headers)?,
            None => false,
        };
        if let Some(user) =
            properties.user_id.filter(|user| *user != session.user.as_bytes() && !session.access().may_impersonate)
        {
            let detail = format!(
                "user_id property set to '{}' but authenticated user was '{}'",
                String::from_utf8_lossy(user),
                session.user
            );
            return Err(ReplyCode::PreconditionFailed.because(detail));
        }

        if has_copies {
            self.route_copies(exchange, head.routing_key(), properties, context);
            self.charge(session, context)?;
        } else if !self.reusable {
            let router = &mut context.commons.router;
            self.reusable =
                router.route(context.catalog, exchange, &[head.routing_key()], properties, &mut self.queues);
            self.charge(session, context)?;
        }
        Ok(if wants_replies || has_copies { rewrite(properties, reply_queue.filter(|_| wants_replies)) } else { None })
    }

    /// For the work and the memory that routing has taken.
    #[inline(always)]
    fn charge(&mut self, session: &mut Session, context: &mut Context<'_>) -> Result<(), Exception> {
        session.effort.charge(context.commons.router.steps(), context.now)?;
        let bytes = self.queues.capacity().saturating_sub(ROUTE_QUEUES_FLOOR) * size_of::<QueueId>();
        if bytes > self.upkeep_bytes {
            context.commons.upkeep.add_route(bytes - self.upkeep_bytes)?;
            self.upkeep_bytes = bytes;
        }
        Ok(())
    }

    #[inline(never)]
    fn route_copies(
        &mut self,
        exchange: ExchangeId,
        key: &[u8],
        properties: &Properties<'_>,
        context: &mut Context<'_>,
    ) {
        let copies =
            COPY_HEADERS.into_iter().flat_map(|name| carbon_copies(properties.headers.unwrap_or_default().get(name)));
        let keys: Vec<&[u8]> = std::iter::once(key).chain(copies).collect();
        context.commons.router.route(context.catalog, exchange, &keys, properties, &mut self.queues);
        self.reusable = false;
    }

    #[inline(never)]
    fn find_exchange(
        &mut self,
        name: &[u8],
        session: &mut Session,
        context: &Context<'_>,
    ) -> Result<ExchangeId, Exception> {
        session.may_publish_to(name)?;
        let id = context.catalog.require_exchange(session.vhost, name)?;
        let spec = &context.catalog.exchange(id).spec;
        if spec.internal {
            return Err(ReplyCode::AccessRefused.because(format!("cannot publish to internal {}", spec.resource())));
        }
        (self.catalog_version, self.exchange, self.reusable) = (context.catalog.version(), Some(id), false);
        Ok(id)
    }
}

/// Returns whether the headers name more routing keys.
#[inline(never)]
fn check_copies(headers: Table<'_>) -> Result<bool, Exception> {
    // A search of the bytes takes a tenth of the time that a walk through the entries does.
    let bytes = headers.as_bytes();
    let may_have = memchr::memchr_iter(b'C', bytes).any(|at| bytes.get(at + 1) == Some(&b'C'));
    if !may_have || COPY_HEADERS.iter().all(|name| headers.get(name).is_none()) {
        return Ok(false);
    }
    for name in COPY_HEADERS {
        if let Some(value) = headers.get(name).filter(|value| !matches!(value, Value::Array(_))) {
            let detail = format!("invalid message: {{unacceptable_type_in_header,\"{name}\",{}}}", type_name(value));
            return Err(ReplyCode::PreconditionFailed.because(detail));
        }
    }
    if COPY_HEADERS.into_iter().flat_map(|name| carbon_copies(headers.get(name))).count() > CARBON_COPIES_MAX {
        return Err(ReplyCode::PreconditionFailed
            .because(format!("invalid message: more than {CARBON_COPIES_MAX} keys in CC and BCC")));
    }
    Ok(true)
}

/// Hides the blind copies, and puts `reply_queue` in the place of the name that stands for it.
#[inline(never)]
fn rewrite(properties: &Properties<'_>, reply_queue: Option<&str>) -> Option<Box<Rewritten>> {
    let blind_copies = properties.headers.and_then(|headers| headers.get(BLIND_COPY_HEADER));
    if blind_copies.is_none() && reply_queue.is_none() {
        return None;
    }
    let visible: Option<TableBuf> = blind_copies
        .and(properties.headers)
        .map(|headers| headers.iter().filter(|(key, _)| *key != BLIND_COPY_HEADER.as_bytes()).collect());
    let mut encoded = Vec::new();
    Properties {
        headers: visible.as_ref().map(TableBuf::as_table).or(properties.headers),
        reply_to: reply_queue.map(str::as_bytes).or(properties.reply_to),
        ..*properties
    }
    .encode(&mut encoded);
    let hidden_headers = blind_copies.map(|keys| (BLIND_COPY_HEADER, keys)).into_iter().collect();
    Some(Box::new(Rewritten { properties: encoded, hidden_headers }))
}

#[cold]
fn invalid_expiration(text: &[u8]) -> Exception {
    let text = String::from_utf8_lossy(text);
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let rest = unsigned.trim_start_matches(|character: char| character.is_ascii_digit());
    let cause = match () {
        () if rest.len() == unsigned.len() => "no_integer".to_owned(),
        () if !rest.is_empty() => format!("{{leftover_string,{rest:?}}}"),
        () if text.starts_with('-') => format!("{{value_negative,{text}}}"),
        () => format!("{{value_too_large,{unsigned}}}"),
    };
    ReplyCode::PreconditionFailed.because(format!("invalid expiration '{text}': {cause}"))
}
