//! The answers that the edge writes itself: the one place where a failure becomes a response.

use http::{HeaderValue, Response, StatusCode, header};

use super::{Answer, Body};
use crate::observe::{Outcome, Reason};

impl Answer {
    pub fn new(response: Response<Body>, outcome: Outcome) -> Self {
        Self { response, outcome, tunnel: None }
    }

    pub fn refusal(reason: Reason) -> Self {
        Self::failure(Outcome::local(reason), reason)
    }

    /// The origin's own error page may be personal, so a waiter gets only its status.
    pub fn failure(outcome: Outcome, reason: Reason) -> Self {
        let status =
            outcome.origin_status.filter(|_| reason == Reason::OriginError).unwrap_or(status_for(reason));
        Self::page(status, reason.cause(), outcome.because(reason))
    }

    pub fn redirect(status: StatusCode, location: HeaderValue) -> Self {
        let mut answer = Self::page(status, Reason::Redirect.cause(), Outcome::local(Reason::Redirect));
        answer.response.headers_mut().insert(header::LOCATION, location);
        answer.response.headers_mut().remove(header::CACHE_CONTROL);
        answer
    }

    pub fn page(status: StatusCode, text: &str, outcome: Outcome) -> Self {
        let mut response = Response::new(Body::Bytes(format!("{status}\n{text}\n").into()));
        *response.status_mut() = status;
        response.extensions_mut().insert(super::lend::Failure);
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("2"));
        }
        Self::new(response, outcome)
    }
}

fn status_for(reason: Reason) -> StatusCode {
    match reason {
        Reason::BadHost | Reason::BadRequest => StatusCode::BAD_REQUEST,
        Reason::SlowBody => StatusCode::REQUEST_TIMEOUT,
        Reason::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Reason::UrlTooLong => StatusCode::URI_TOO_LONG,
        Reason::UnknownHost => StatusCode::MISDIRECTED_REQUEST,
        Reason::RateLimited => StatusCode::TOO_MANY_REQUESTS,
        Reason::OriginBusy | Reason::OriginDown | Reason::TooManyWaiters => StatusCode::SERVICE_UNAVAILABLE,
        Reason::OriginTimeout | Reason::OnlyIfCached => StatusCode::GATEWAY_TIMEOUT,
        Reason::Loop => StatusCode::LOOP_DETECTED,
        _ => StatusCode::BAD_GATEWAY,
    }
}
