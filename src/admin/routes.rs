//! Every route of the API, under the role that it takes. Handlers check virtual hosts, and AMQP
//! checks permissions.

use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::{from_fn_with_state, map_request, map_response};
use axum::routing::{delete, get, post, put};
use axum::{Extension, Router};

use super::access::{self, Role};
use super::call::{Api, BodyLimit};
use super::failure::Failure;
use super::{
    backlog, bindings, channels, connections, consumers, definitions, exchanges, health, history, intake, messages,
    node, permissions, policies, queues, shards, trace, ui, unread, users, vhosts,
};
use crate::limits::{HTTP_BODY_BYTES, HTTP_IMPORT_BYTES};

/// Checks that hold whenever the one node answers.
const TRIVIAL_CHECKS: [&str; 5] = [
    "virtual-hosts",
    "is-in-service",
    "ready-to-serve-clients",
    "node-is-quorum-critical",
    "metadata-store/initialized",
];

pub(super) fn routes(api: Api) -> Router {
    let only = |role, routes: Router<_>| routes.route_layer(from_fn_with_state(role, access::require));
    let login = from_fn_with_state(api.broker.clone(), access::log_in);
    let count_unread = from_fn_with_state(api.unread.clone(), unread::count);
    let all = only(Role::Management, management())
        .merge(only(Role::Policymaker, policymaker()))
        .merge(only(Role::Monitoring, monitoring()))
        .merge(only(Role::Administrator, administrator()));
    let routed = Router::new().nest("/api", all).fallback(async || Failure::not_found()).with_state(Arc::new(api));
    let api = Router::new().fallback_service(routed).layer(map_request(without_last_slash));
    ui::routes().fallback_service(api.layer(count_unread).layer(login)).layer(map_response(ui::confine))
}

async fn without_last_slash(mut request: Request) -> Request {
    let uri = request.uri();
    if let Some(path) = uri.path().strip_suffix('/')
        && let Ok(trimmed) = format!("{path}?{}", uri.query().unwrap_or_default()).parse()
    {
        *request.uri_mut() = trimmed;
    }
    request
}

fn management() -> Router<Arc<Api>> {
    let checks = TRIVIAL_CHECKS.iter().map(|check| format!("/health/checks/{check}"));
    checks
        .fold(Router::new(), |routes, path| routes.route(&path, get(health::check_alive)))
        .route("/health/checks/alarms", get(health::check_alarms))
        .route("/health/checks/local-alarms", get(health::check_alarms))
        .route("/health/checks/port-listener/{key}", get(health::check_port))
        .route("/health/checks/protocol-listener/{key}", get(health::check_protocols))
        .route("/aliveness-test/{vhost}", get(health::check_alive))
        .route("/overview", get(node::overview))
        .route("/cluster-name", get(node::cluster_name))
        .route("/feature-flags", get(node::feature_flags))
        .route("/whoami", get(users::whoami))
        .route("/vhosts", get(vhosts::list))
        .route("/vhost-limits", get(vhosts::list_limits))
        .route("/vhost-limits/{vhost}", get(vhosts::list_limits))
        .route("/policies", get(policies::list::<false>))
        .route("/policies/{vhost}", get(policies::list::<false>))
        .route("/operator-policies", get(policies::list::<true>))
        .route("/operator-policies/{vhost}", get(policies::list::<true>))
        .route("/exchanges", get(exchanges::list))
        .route("/exchanges/{vhost}", get(exchanges::list))
        .route("/exchanges/{vhost}/{name}", get(exchanges::show).put(exchanges::declare).delete(exchanges::delete))
        .route(
            "/exchanges/{vhost}/{name}/publish",
            post(messages::publish).layer(Extension(BodyLimit(HTTP_BODY_BYTES))),
        )
        .route("/exchanges/{vhost}/{name}/route", post(trace::route))
        .route("/exchanges/{vhost}/{name}/bindings/source", get(bindings::from_exchange))
        .route("/exchanges/{vhost}/{name}/bindings/destination", get(bindings::to_exchange))
        .route("/queues", get(queues::list))
        .route("/queues/detailed", get(queues::list))
        .route("/queues/{vhost}", get(queues::list))
        .route("/queues/{vhost}/{name}", get(queues::show).put(queues::declare).delete(queues::delete))
        .route("/queues/{vhost}/{name}/contents", delete(queues::purge))
        .route("/queues/{vhost}/{name}/get", post(messages::get))
        .route("/queues/{vhost}/{name}/messages", get(backlog::browse))
        .route("/queues/{vhost}/{name}/move", post(backlog::move_to))
        .route("/queues/{vhost}/{name}/retry", post(backlog::retry))
        .route("/queues/{vhost}/{name}/pause", put(backlog::pause::<true>).delete(backlog::pause::<false>))
        .route("/queues/{vhost}/{name}/bindings", get(bindings::to_queue))
        .route("/bindings", get(bindings::list))
        .route("/bindings/{vhost}", get(bindings::list))
        .route("/bindings/{vhost}/e/{source}/{kind}/{name}", get(bindings::list_between).post(bindings::bind))
        .route("/bindings/{vhost}/e/{source}/{kind}/{name}/{key}", get(bindings::show).delete(bindings::unbind))
        .route("/connections", get(connections::list))
        .route("/connections/{name}", get(connections::show).delete(connections::close))
        .route("/connections/{name}/channels", get(channels::list_of_connection))
        .route("/connections/username/{name}", get(connections::list_of_user).delete(connections::close_of_user))
        .route("/vhosts/{vhost}/connections", get(connections::list))
        .route("/vhosts/{vhost}/channels", get(channels::list))
        .route("/channels", get(channels::list))
        .route("/channels/{name}", get(channels::show))
        .route("/consumers", get(consumers::list))
        .route("/consumers/{vhost}", get(consumers::list))
}

fn policymaker() -> Router<Arc<Api>> {
    let policy = get(policies::show::<false>).put(policies::put::<false>).delete(policies::delete::<false>);
    Router::new()
        .route("/policies/{vhost}/{name}", policy)
        .route("/operator-policies/{vhost}/{name}", get(policies::show::<true>))
        .route("/parameters", get(node::none))
        .route("/parameters/{kind}", get(node::none))
        .route("/parameters/{kind}/{vhost}", get(node::none))
        .route("/global-parameters", get(node::none))
}

fn monitoring() -> Router<Arc<Api>> {
    Router::new()
        .route("/history", get(history::show))
        .route("/shards", get(shards::list))
        .route("/nodes", get(node::list))
        .route("/nodes/{name}", get(node::show))
        .route("/healthchecks/node", get(health::check_alive))
        .route("/healthchecks/node/{name}", get(health::check_alive))
}

fn administrator() -> Router<Arc<Api>> {
    let permission = get(permissions::show).put(permissions::put).delete(permissions::delete);
    Router::new()
        .route("/vhosts/{vhost}", get(vhosts::show).put(vhosts::put).delete(vhosts::delete))
        .route("/queues/{vhost}/{name}/messages", post(intake::take_in).layer(Extension(BodyLimit(HTTP_IMPORT_BYTES))))
        .route("/vhosts/{vhost}/permissions", get(permissions::list))
        .route("/vhosts/{vhost}/topic-permissions", get(node::none))
        .route("/vhost-limits/{vhost}/{name}", put(vhosts::put_limit).delete(vhosts::delete_limit))
        .route("/users", get(users::list))
        .route("/users/without-permissions", get(users::list_without_permissions))
        .route("/users/bulk-delete", post(users::delete_many))
        .route("/users/{name}", get(users::show).put(users::put).delete(users::delete))
        .route("/users/{name}/permissions", get(permissions::list))
        .route("/users/{name}/topic-permissions", get(node::none))
        .route("/permissions", get(permissions::list))
        .route("/permissions/{vhost}/{name}", permission)
        .route("/topic-permissions", get(node::none))
        .route("/operator-policies/{vhost}/{name}", put(policies::put::<true>).delete(policies::delete::<true>))
        .route(
            "/definitions",
            get(definitions::export).post(definitions::import).layer(Extension(BodyLimit(HTTP_IMPORT_BYTES))),
        )
        .route(
            "/definitions/{vhost}",
            get(definitions::export).post(definitions::import).layer(Extension(BodyLimit(HTTP_IMPORT_BYTES))),
        )
}
