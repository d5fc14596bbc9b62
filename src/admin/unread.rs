//! The memory of answers that clients have yet to read.
//!
//! A large answer counts until its last byte is in the socket. Past the limit, a `GET` loses its large
//! answer. That to any other request may tell of a change, so it is always sent: a handler that can
//! give a large one asks for room before it acts.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::{Bytes, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;

use super::failure::{Answer, Failure};
use crate::limits::{HTTP_SMALL_BODY_BYTES, HTTP_UNREAD_BYTES};

/// In bytes.
#[derive(Clone, Default)]
pub(super) struct Unread(Arc<AtomicUsize>);

impl Unread {
    /// The answer's own size doesn't matter, so that none is too large ever to be sent.
    pub fn require_room(&self) -> Answer<()> {
        if self.0.load(Relaxed) >= HTTP_UNREAD_BYTES {
            return Err(Failure::unavailable("other clients have yet to read their large answers; try again"));
        }
        Ok(())
    }
}

struct Counted {
    body: Bytes,
    unread: Unread,
}

impl Counted {
    fn new(body: Bytes, unread: Unread) -> Self {
        unread.0.fetch_add(body.len(), Relaxed);
        Self { body, unread }
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.unread.0.fetch_sub(self.body.len(), Relaxed);
    }
}

pub(super) async fn count(State(unread): State<Unread>, request: Request, next: Next) -> Answer {
    let changes_nothing = request.method().is_safe();
    let response = next.run(request).await;
    if response.body().size_hint().lower() <= HTTP_SMALL_BODY_BYTES as u64 {
        return Ok(response);
    }
    if changes_nothing {
        unread.require_room()?;
    }
    let (head, body) = response.into_parts();
    let body = to_bytes(body, usize::MAX).await.map_err(Failure::unavailable)?;
    Ok(Response::from_parts(head, Bytes::from_owner(Counted::new(body, unread)).into()))
}
