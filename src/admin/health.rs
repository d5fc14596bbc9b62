//! `/api/health/checks`, and the older routes that ask the same.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::json;

use super::call::{Call, reply};
use super::failure::{Answer, Failure};
use super::node::{Shards, check_node_name, listeners};

fn verdict(complaint: Option<impl Serialize>) -> Answer {
    let Some(reason) = complaint else { return reply(json!({ "status": "ok" })) };
    Ok((StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "status": "failed", "reason": reason }))).into_response())
}

/// Passes once every shard has answered.
pub(super) async fn check_alive(call: Call) -> Answer {
    check_node_name(&call)?;
    call.read(|catalog| call.scope(catalog))?;
    Shards::ask(&call).await;
    verdict(None::<()>)
}

pub(super) async fn check_alarms(call: Call) -> Answer {
    verdict(Shards::ask(&call).await.alarms().next())
}

pub(super) async fn check_port(call: Call) -> Answer {
    let port: u16 = call.target.key.parse().map_err(|_| Failure::bad_request("Invalid port"))?;
    verdict((!listeners(&call).iter().any(|(_, address)| address.port() == port)).then_some("No active listener"))
}

pub(super) async fn check_protocols(call: Call) -> Answer {
    let listeners = listeners(&call);
    let is_served = |wanted: &str| {
        let wanted = match wanted {
            "amqp091" | "amqp0-9-1" => "amqp",
            "amqps" | "amqp/tls" => "amqp/ssl",
            "prometheus" => "http/prometheus",
            other => other,
        };
        listeners.iter().any(|(protocol, _)| *protocol == wanted)
    };
    verdict((!call.target.key.to_lowercase().split(',').all(is_served)).then_some("No active listener"))
}
