//! Errors as JSON that names the cause, and the reading of request bodies that gives most of them.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, Uri, header};
use http_body::Body as _;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::json;

use crate::memory::{Budget, Part};
use crate::net::Stalled;
use crate::purge::PurgeError;

const BODY_TIMEOUT: Duration = Duration::from_secs(20);
/// What a request is counted for anyway covers a body of this size, so a usual purge never lacks room.
const ALWAYS_READ: usize = 4 << 10;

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
pub async fn read_body(body: Body, limit: usize, budget: &Arc<Budget>) -> Result<Bytes, ApiError> {
    let too_large =
        || ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit} bytes"));
    let late = || ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive");
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let most = body.size_hint().exact().map_or(limit, |length| length as usize);
    let read = async {
        let mut body = Limited::new(body, limit);
        let mut bytes = vec![];
        let mut charge = budget.charge(Part::Uploads, 0);
        while let Some(frame) = body.frame().await {
            let unreadable = |error: crate::net::BoxError| match () {
                () if error.is::<LengthLimitError>() => too_large(),
                () if error.source().is_some_and(|cause| cause.is::<Stalled>()) => late(),
                () => ApiError::bad_request(format!("the body could not be read: {error}")),
            };
            let data = frame.map_err(unreadable)?.into_data().unwrap_or_default();
            let length = bytes.len() + data.len();
            if length > bytes.capacity() {
                let room = length.max((2 * bytes.len()).min(most));
                if room > ALWAYS_READ && !charge.grow_for_upload(room as u64, true).await {
                    return Err(ApiError::new(
                        StatusCode::SERVICE_UNAVAILABLE,
                        "too many large bodies are being read",
                    ));
                }
                bytes.reserve_exact(room - bytes.len());
            }
            bytes.extend_from_slice(&data);
        }
        Ok(charge.attach_as_it_is(bytes))
    };
    tokio::time::timeout(BODY_TIMEOUT, read).await.unwrap_or_else(|_| Err(late()))
}
