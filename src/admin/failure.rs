//! Refusals, with RabbitMQ's status codes and bodies.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::amqp::{Exception, ReplyCode};

pub type Answer<T = Response> = Result<T, Failure>;

#[derive(Debug, Serialize)]
pub struct Failure {
    #[serde(skip)]
    pub status: StatusCode,
    error: &'static str,
    pub reason: String,
}

impl Failure {
    pub fn new(status: StatusCode, error: &'static str, reason: impl ToString) -> Self {
        Self { status, error, reason: reason.to_string() }
    }

    pub fn bad_request(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub fn not_authorised(reason: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    /// For a route that acts on something, where that is missing.
    pub fn if_missing(self, reason: &str) -> Self {
        if self.status == StatusCode::NOT_FOUND { Self::new(self.status, "not_found", reason) } else { self }
    }

    pub fn unavailable(reason: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", reason)
    }

    pub fn of_reply(code: u16, text: &str) -> Self {
        let detail = text.split_once(" - ").map_or(text, |(_, detail)| detail);
        let is = |codes: &[ReplyCode]| codes.iter().any(|&known| known as u16 == code);
        if is(&[ReplyCode::AccessRefused, ReplyCode::NotAllowed]) {
            Self::not_authorised(detail)
        } else if is(&[ReplyCode::NotFound]) {
            Self::new(StatusCode::NOT_FOUND, "not_found", detail)
        } else if is(&[ReplyCode::ConnectionForced, ReplyCode::ResourceError, ReplyCode::InternalError]) {
            Self::unavailable(detail)
        } else {
            Self::bad_request(detail)
        }
    }
}

impl From<Exception> for Failure {
    fn from(refusal: Exception) -> Self {
        Self::of_reply(refusal.code() as u16, refusal.text())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::unavailable(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static("Basic realm=\"shardmq\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}
