//! Errors as JSON that names the cause, and the reading of request bodies that gives most of them.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, Uri, header};
use http_body::Body as _;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::purge::PurgeError;

const BODY_TIMEOUT: Duration = Duration::from_secs(20);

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
    crate::purge::parse_json(body).map_err(ApiError::bad_request)
}

/// Reads a body of at most `limit` bytes.
pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, ApiError> {
    // Strangers can send bodies to the public hooks. What passes `FREE` is drawn from one pool, so
    // that many large ones cannot add up, and cannot keep the usual small ones out either.
    const FREE: usize = 64 << 10;
    static POOL: Semaphore = Semaphore::const_new(128 << 20);
    let too_large =
        || ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit} bytes"));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let read = async {
        let (mut body, mut bytes, mut drawn) =
            (Limited::new(body, limit), vec![], POOL.try_acquire_many(0).ok());
        while let Some(frame) = body.frame().await {
            let unreadable = |error: crate::net::BoxError| match error.is::<LengthLimitError>() {
                true => too_large(),
                false => ApiError::bad_request(format!("the body could not be read: {error}")),
            };
            let data = frame.map_err(unreadable)?.into_data().unwrap_or_default();
            if bytes.len() > FREE
                && let Some(drawn) = &mut drawn
            {
                let busy = |_| {
                    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "too many large bodies are being read")
                };
                drawn.merge(POOL.try_acquire_many(data.len() as u32).map_err(busy)?);
            }
            bytes.extend_from_slice(&data);
        }
        Ok(bytes.into())
    };
    let late = |_| Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive"));
    tokio::time::timeout(BODY_TIMEOUT, read).await.unwrap_or_else(late)
}
