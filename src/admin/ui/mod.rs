//! The web interface: the files beside this one, as they are, and the headers that confine them.
//!
//! They hold no data, so they take no login. The pages get all that they show from the API.

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::Response;
use axum::routing::get;

/// Only these files run, they reach only this broker, and no script can turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embedded {
    ($($name:literal,)*) => { &[$((concat!("/ui/", $name), include_str!($name))),*] };
}

#[rustfmt::skip]
const FILES: &[(&str, &str)] = embedded![
    "logo.svg", "main.js", "shell.js",
    "core/api.js", "core/dom.js", "core/format.js", "core/history.js", "core/page.js", "core/session.js",
    "pages/bindings.js", "pages/connections.js", "pages/consumers.js", "pages/definitions.js", "pages/exchange.js",
    "pages/exchanges.js", "pages/login.js", "pages/messages.js", "pages/moving.js", "pages/overview.js",
    "pages/policies.js", "pages/publish.js", "pages/queue.js", "pages/queues.js", "pages/shards.js",
    "pages/users.js", "pages/vhosts.js",
    "style/base.css", "style/charts.css", "style/controls.css", "style/data.css", "style/dialogs.css",
    "style/layout.css", "style/messages.css", "style/routing.css",
    "widgets/chart.js", "widgets/diagram.js", "widgets/dialog.js", "widgets/fields.js", "widgets/finder.js",
    "widgets/icons.js", "widgets/offers.js", "widgets/parts.js", "widgets/payload.js", "widgets/table.js",
];

fn media_type(path: &str) -> &'static str {
    match path.rsplit_once('.') {
        Some((_, "js")) => "text/javascript; charset=utf-8",
        Some((_, "css")) => "text/css; charset=utf-8",
        Some((_, "svg")) => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}

pub(super) fn routes() -> Router {
    FILES.iter().chain(&[("/", include_str!("index.html"))]).fold(Router::new(), |routes, &(path, text)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, media_type(path))], text)))
    })
}

/// For the API's answers too, which hold users' text and password hashes.
pub(super) async fn confine(mut response: Response) -> Response {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
