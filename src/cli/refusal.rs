//! The API's refusals in words that name the cause: its own are often no more than "Not Found".

use percent_encoding::percent_decode_str;
use serde_json::Value;
use ureq::http::StatusCode;

use super::api::Api;
use super::failure::{Exit, Failure};

pub(super) fn explain(api: &Api, route: &str, status: StatusCode, answer: &[u8]) -> Failure {
    let (address, user) = (&api.address, &api.login.user);
    let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
    let Some(reason) = answer["reason"].as_str() else {
        let exit = if status == StatusCode::UNAUTHORIZED { Exit::Denied } else { Exit::Failed };
        return Failure::new(exit, format!("{address} answers {status}"));
    };
    let reason = reason.replace('\n', " ");
    let (exit, cause) = match (status, reason.trim()) {
        (StatusCode::UNAUTHORIZED, "Not_Authorized") => {
            (Exit::Denied, format!("{address} refuses the login of '{user}'"))
        }
        (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, reason) => {
            (Exit::Denied, format!("'{user}' may not do that: {reason}"))
        }
        (_, "vhost_or_user_not_found") => (Exit::NotFound, "there is no such user, or no such virtual host".to_owned()),
        (StatusCode::NOT_FOUND, reason) if reason == "Not Found" || reason.ends_with("_not_found") => {
            (Exit::NotFound, format!("there is no {}", subject(route, reason)))
        }
        (StatusCode::NOT_FOUND, reason) => (Exit::NotFound, reason.to_owned()),
        (StatusCode::SERVICE_UNAVAILABLE, reason) if route.starts_with("health/") => (Exit::Alarm, reason.to_owned()),
        (_, reason) => (Exit::Failed, reason.to_owned()),
    };
    Failure::new(exit, cause)
}

fn subject(route: &str, reason: &str) -> String {
    let path = route.split('?').next().unwrap_or_default();
    let names: Vec<_> = path.split('/').map(|name| percent_decode_str(name).decode_utf8_lossy()).collect();
    let names: Vec<&str> = names.iter().map(|name| &**name).collect();
    let (vhost, thing) = match names[..] {
        ["users", name, ..] => return format!("user '{name}'"),
        ["connections", name] => return format!("connection '{name}'"),
        [_, vhost] | ["vhosts" | "vhost-limits", vhost, ..] => return format!("virtual host '{vhost}'"),
        [_, vhost, ..] if reason == "vhost_not_found" => return format!("virtual host '{vhost}'"),
        ["queues", vhost, name, ..] => (vhost, format!("queue '{name}'")),
        ["exchanges", vhost, name, ..] => (vhost, format!("exchange '{name}'")),
        ["policies" | "operator-policies", vhost, name] => (vhost, format!("policy '{name}'")),
        ["permissions", vhost, user] => (vhost, format!("permission for '{user}'")),
        ["bindings", vhost, _, source, _, target, ..] => (vhost, format!("way from '{source}' to '{target}'")),
        _ => return format!("route /api/{path}"),
    };
    format!("{thing} in the virtual host '{vhost}'")
}
