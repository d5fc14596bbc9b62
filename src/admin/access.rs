//! Who is asking, and what their tags allow.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::time::{Instant, sleep_until};

use super::failure::{Answer, Failure};
use crate::catalog::{ADMINISTRATOR, GUEST, User};
use crate::limits::LOGIN_REFUSAL_DELAY_MS;
use crate::runtime::Handle;

#[derive(Clone, Copy)]
pub(super) enum Role {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

impl Role {
    pub fn is_held_by(self, user: &User) -> bool {
        let tags: &[&str] = match self {
            Self::Management => &["management", "policymaker", "monitoring"],
            Self::Policymaker => &["policymaker"],
            Self::Monitoring => &["monitoring"],
            Self::Administrator => &[],
        };
        user.has_tag(ADMINISTRATOR) || tags.iter().any(|tag| user.has_tag(tag))
    }
}

pub(super) async fn require(
    State(role): State<Role>,
    Extension(user): Extension<Arc<User>>,
    request: Request,
    next: Next,
) -> Answer {
    if role.is_held_by(&user) {
        return Ok(next.run(request).await);
    }
    Err(Failure::not_authorised(match role {
        Role::Management => "Not management user",
        Role::Policymaker => "User not authorised to access object",
        Role::Monitoring => "Not monitor user",
        Role::Administrator => "Not administrator user",
    }))
}

/// Lets a request on only with its user attached.
pub(super) async fn log_in(
    State(broker): State<Arc<Handle>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Answer {
    let headers = request.headers();
    if is_cross_site(headers) {
        return Err(Failure::new(StatusCode::FORBIDDEN, "forbidden", "Requests from other sites' pages are refused"));
    }
    let refused = || Failure::new(StatusCode::UNAUTHORIZED, "not_authorized", "Not_Authorized");
    let (name, password) = credentials(headers).ok_or_else(refused)?;
    let refusal_at = Instant::now() + Duration::from_millis(LOGIN_REFUSAL_DELAY_MS);
    let may_try = name != GUEST || is_meant_for_loopback(headers);
    if may_try && let Some(user) = broker.authenticate(&name, &password, peer.ip()).await {
        request.extensions_mut().insert(user);
        return Ok(next.run(request).await);
    }
    // Only the name of a user who exists: any other may be a password in the wrong field.
    let user = if broker.catalog().user(&name).is_some() { name.as_str() } else { "" };
    tracing::warn!(%peer, user, "wrong HTTP credentials, or guest from or for another host");
    sleep_until(refusal_at).await;
    Err(refused())
}

fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn credentials(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = header(headers, "authorization")?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let mut parts = pair.splitn(2, |&byte| byte == b':');
    Some((str::from_utf8(parts.next()?).ok()?.to_owned(), parts.next()?.to_vec()))
}

/// A browser adds remembered credentials to the requests of any page.
fn is_cross_site(headers: &HeaderMap) -> bool {
    let is_own = |origin: &str| {
        origin
            .split_once("://")
            .zip(header(headers, "host"))
            .is_some_and(|((_, from), to)| from.eq_ignore_ascii_case(to))
    };
    header(headers, "origin").is_some_and(|origin| !is_own(origin))
        || matches!(header(headers, "sec-fetch-site"), Some("cross-site" | "same-site"))
}

/// A page whose name was made to resolve to this host comes from loopback too, and so does whoever
/// a local proxy relays. The first still sends its own name, and the second is announced.
fn is_meant_for_loopback(headers: &HeaderMap) -> bool {
    let is_loopback = |authority: Authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    };
    header(headers, "host").is_some_and(|host| host.parse().is_ok_and(is_loopback))
        && !["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|&name| headers.contains_key(name))
}
