//! Errors as JSON that names the cause, and the reading of request bodies that gives most of them.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, Uri, header};
use serde_json::json;

use crate::body::{Bounds, Reservation, Stop, collect};
use crate::memory::{Budget, Charge, Part, UploadKind};
use crate::net::Stalled;
use crate::purge::PurgeError;

const BODY_TIMEOUT: Duration = Duration::from_secs(20);
/// What a request is counted for anyway covers a body of this size, so a usual purge never lacks room.
const ALWAYS_READ: u64 = 4 << 10;

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(json!({ "error": self.message }))).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<PurgeError> for ApiError {
    fn from(error: PurgeError) -> Self {
        match error {
            PurgeError::Invalid(message) => Self::bad_request(message),
            _ => Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
        }
    }
}

impl From<axum::extract::rejection::PathRejection> for ApiError {
    fn from(rejection: axum::extract::rejection::PathRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl From<tokio::task::JoinError> for ApiError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

pub async fn no_route(uri: Uri) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path()))
}

pub async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
}

/// Reads a JSON object, whatever the request's content type says.
pub fn parse_json<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    crate::inspect::json::parse_json(body).map_err(ApiError::bad_request)
}

/// Reads a body of at most `limit` bytes.
pub async fn read_body(mut body: Body, limit: usize, budget: &Arc<Budget>) -> Result<Bytes, ApiError> {
    let mut room = BodyRoom(budget.charge(Part::Uploads, 0));
    let mut collected = collect(&mut body, Bounds { limit, timeout: BODY_TIMEOUT }, &mut room).await;
    let late = || ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive");
    Err(match &collected.end {
        Ok(()) => return Ok(room.0.attach_as_it_is(collected.take_bytes())),
        Err(Stop::TooLarge) => {
            ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit} bytes"))
        }
        Err(Stop::NoRoom) => {
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "too many large bodies are being read")
        }
        Err(Stop::TimedOut) => late(),
        Err(Stop::Broken(error)) if error.source().is_some_and(|cause| cause.is::<Stalled>()) => late(),
        Err(Stop::Broken(error)) => ApiError::bad_request(format!("the body could not be read: {error}")),
    })
}

struct BodyRoom(Charge);

impl Reservation for BodyRoom {
    fn covered(&self) -> u64 {
        self.0.bytes()
    }

    async fn cover(&mut self, bytes: u64, _: u64) -> bool {
        bytes <= ALWAYS_READ || self.0.grow_for_upload(bytes, UploadKind::Fast).await
    }

    /// Anyone can state a length, so room is taken only for what has arrived.
    async fn expect(&mut self, _: u64) -> bool {
        true
    }
}
