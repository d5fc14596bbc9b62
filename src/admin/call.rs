//! One request to the API, as its handler sees it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Bytes, HttpBody, to_bytes};
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Service;
use super::access::Role;
use super::client::Client;
use super::failure::{Answer, Failure};
use super::history::History;
use super::json::{self, Name};
use super::listing::Listing;
use super::unread::Unread;
use crate::catalog::{Catalog, Change, User, VhostId};
use crate::limits::{HTTP_BODY_MS, HTTP_SMALL_BODY_BYTES};
use crate::runtime::Handle;

pub(super) struct Api {
    pub broker: Arc<Handle>,
    pub listeners: Vec<(Service, SocketAddr)>,
    pub node: Name,
    pub history: Arc<History>,
    /// Held from reading a virtual host to writing it back: tools set its limits all at once.
    pub vhost_edits: tokio::sync::Mutex<()>,
    /// Turns for the requests that may have a large body, or that hold messages.
    pub large_bodies: Arc<Semaphore>,
    /// Turns for every other `GET`.
    pub listings: Arc<Semaphore>,
    pub unread: Unread,
}

/// The parts of a path. Those that a route lacks are empty.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Target {
    pub vhost: String,
    pub name: String,
    pub source: String,
    pub kind: String,
    pub key: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Conditions {
    #[serde(deserialize_with = "json::loose")]
    pub if_empty: bool,
    #[serde(deserialize_with = "json::loose")]
    pub if_unused: bool,
    #[serde(deserialize_with = "json::loose")]
    pub dry_run: bool,
}

pub(super) struct Call {
    pub api: Arc<Api>,
    pub broker: Arc<Handle>,
    pub user: Arc<User>,
    pub target: Target,
    pub listing: Listing,
    pub conditions: Conditions,
    pub body: Bytes,
    turn: Option<OwnedSemaphorePermit>,
}

/// On a route that takes more than [`HTTP_SMALL_BODY_BYTES`].
#[derive(Clone, Copy)]
pub(super) struct BodyLimit(pub usize);

impl FromRequest<Arc<Api>> for Call {
    type Rejection = Failure;

    async fn from_request(request: Request, api: &Arc<Api>) -> Answer<Self> {
        let (mut head, body) = request.into_parts();
        let user: Arc<User> = head.extensions.remove().expect("every route is behind the login");
        let Path(target) = Path::from_request_parts(&mut head, &()).await.map_err(Failure::bad_request)?;
        let Query(listing) = Query::try_from_uri(&head.uri).map_err(Failure::bad_request)?;
        let Query(conditions) = Query::try_from_uri(&head.uri).map_err(Failure::bad_request)?;
        let limit = head.extensions.get().map_or(HTTP_SMALL_BODY_BYTES, |&BodyLimit(limit)| limit);
        let is_small = limit == HTTP_SMALL_BODY_BYTES
            || body.size_hint().upper().is_some_and(|size| size <= HTTP_SMALL_BODY_BYTES as u64);
        let mut turn = if is_small { None } else { api.large_bodies.clone().acquire_owned().await.ok() };
        let body = timeout(Duration::from_millis(HTTP_BODY_MS), to_bytes(body, limit))
            .await
            .map_err(|_| Failure::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body took too long"))?
            .map_err(|error| Failure::bad_request(format!("cannot read a body of up to {limit} bytes: {error}")))?;
        // Only now, so that a body which never comes holds up nobody else.
        if turn.is_none() && head.method.is_safe() {
            turn = api.listings.clone().acquire_owned().await.ok();
        }
        // The body and the turn may have taken a while.
        let is_unchanged = |now: &Arc<User>| (&now.password, &now.tags) == (&user.password, &user.tags);
        if !api.broker.catalog().user(&user.name).is_some_and(is_unchanged) {
            return Err(Failure::not_authorised("The user has changed since this request began"));
        }
        Ok(Self { api: api.clone(), broker: api.broker.clone(), user, target, listing, conditions, body, turn })
    }
}

/// The status of a `PUT`.
pub(super) fn stored(existed: bool) -> Answer {
    Ok(if existed { StatusCode::NO_CONTENT } else { StatusCode::CREATED }.into_response())
}

pub(super) fn done() -> Answer {
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) fn reply(body: impl Serialize) -> Answer {
    Ok(Json(body).into_response())
}

pub(super) fn found<T>(thing: Option<T>) -> Answer<T> {
    thing.ok_or_else(Failure::not_found)
}

/// The virtual hosts that a listing covers.
pub(super) type Scope = ahash::HashSet<VhostId>;

impl Call {
    pub fn body<T: DeserializeOwned>(&self) -> Answer<T> {
        json::parse(&self.body).map_err(|error| {
            if error.is_data() {
                Failure::bad_request(error)
            } else {
                Failure::bad_request(format!("not_json: {error}"))
            }
        })
    }

    /// Before an answer of messages. Those may wait for the disk, so listings get their turn back.
    pub async fn reserve_for_messages(&mut self) -> Answer<()> {
        self.turn = None;
        self.turn = self.api.large_bodies.clone().acquire_owned().await.ok();
        self.api.unread.require_room()
    }

    /// The name in the path, for something that is to be made or named over AMQP.
    pub fn name(&self) -> Answer<Name> {
        Name::checked(&self.target.name)
    }

    pub fn is(&self, role: Role) -> bool {
        role.is_held_by(&self.user)
    }

    pub fn may_see(&self, catalog: &Catalog, vhost: VhostId) -> bool {
        self.is(Role::Administrator) || catalog.permission(vhost, &self.user.name).is_some()
    }

    /// The virtual host in the path.
    pub fn vhost(&self, catalog: &Catalog) -> Answer<VhostId> {
        let vhost = found(catalog.vhost(&self.target.vhost).ok())?;
        let refused = || Failure::not_authorised("User not authorised to access virtual host");
        self.may_see(catalog, vhost).then_some(vhost).ok_or_else(refused)
    }

    /// The virtual host in the path, or else all that the user may see.
    pub fn scope(&self, catalog: &Catalog) -> Answer<Scope> {
        if self.target.vhost.is_empty() {
            return Ok(catalog.vhosts().filter(|&vhost| self.may_see(catalog, vhost)).collect());
        }
        Ok(Scope::from_iter([self.vhost(catalog)?]))
    }

    /// The catalog is locked for just this long, so never across an `await`.
    pub fn read<T>(&self, look: impl FnOnce(&Catalog) -> Answer<T>) -> Answer<T> {
        look(&self.broker.catalog())
    }

    pub async fn change(&self, change: Change) -> Answer<()> {
        Ok(self.broker.propose(change).await?)
    }

    /// A channel to the virtual host in the path, as the user.
    pub async fn client(&self) -> Answer<Client> {
        Client::open(&self.broker, &self.user, &self.target.vhost, &self.target.name).await
    }
}
