//! The answers that the edge writes itself. This is the one place where a failure becomes a response.

use http::{HeaderValue, Response, StatusCode, header};

use crate::cache::Failure;
use crate::config::Route;
use crate::deliver::Answer;
use crate::observe::{Outcome, Reason};
use crate::policy::{Request, fields, location};
use crate::store::Body;

/// What a route answers without the cache or the origin.
#[inline]
pub fn own_answer(request: &Request, route: &Route) -> Option<Answer> {
    location::rule_redirect(request, route).map(redirect)
}

/// For a request that goes no further.
pub fn refusal(reason: Reason) -> Answer {
    error_page(Failure::new(reason, Outcome::local(reason)))
}

/// For a request that has a site, and goes no further.
pub fn refusal_on(route: &Route, reason: Reason) -> Answer {
    let mut answer = refusal(reason);
    if reason == Reason::Unauthorized {
        let challenge = format!(r#"Basic realm="{}", charset="UTF-8""#, route.site);
        answer.response.headers_mut().insert(header::WWW_AUTHENTICATE, fields::text_value(challenge));
    }
    answer
}

/// It has no body, which a client that does not read could make us hold.
pub fn overloaded() -> Answer {
    let mut answer = refusal(Reason::Overloaded);
    *answer.response.body_mut() = Body::empty();
    answer
}

pub fn error_page(Failure { reason, outcome, must_revalidate }: Failure) -> Answer {
    let status = match (reason, outcome.origin_status) {
        // The origin's own error page may be personal, so a waiter gets only its status.
        (Reason::OriginError, Some(status)) => status,
        // RFC 9111, 5.2.2.2.
        (Reason::OriginUnreachable, _) if must_revalidate => StatusCode::GATEWAY_TIMEOUT,
        _ => status_for(reason),
    };
    let mut answer = page(status, reason, outcome);
    let headers = answer.response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
        headers.insert(header::RETRY_AFTER, HeaderValue::from_static("2"));
    }
    answer
}

pub fn redirect((status, location): (StatusCode, HeaderValue)) -> Answer {
    let mut answer = page(status, Reason::Redirect, Outcome::local(Reason::Redirect));
    answer.response.headers_mut().insert(header::LOCATION, location);
    answer
}

fn page(status: StatusCode, reason: Reason, outcome: Outcome) -> Answer {
    let mut response = Response::new(Body::bytes(format!("{status}\n{}\n", reason.cause())));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    Answer::new(response, outcome)
}

fn status_for(reason: Reason) -> StatusCode {
    match reason {
        Reason::BadHost | Reason::BadRequest => StatusCode::BAD_REQUEST,
        Reason::SlowBody => StatusCode::REQUEST_TIMEOUT,
        Reason::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Reason::RequestHeadTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        Reason::UrlTooLong => StatusCode::URI_TOO_LONG,
        Reason::UnknownHost => StatusCode::MISDIRECTED_REQUEST,
        Reason::Forbidden => StatusCode::FORBIDDEN,
        Reason::Unauthorized => StatusCode::UNAUTHORIZED,
        Reason::RateLimited | Reason::TooManyPasswords => StatusCode::TOO_MANY_REQUESTS,
        Reason::OriginBusy | Reason::OriginDown | Reason::TooManyWaiters | Reason::Overloaded => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        Reason::OriginTimeout | Reason::OnlyIfCached => StatusCode::GATEWAY_TIMEOUT,
        Reason::Loop => StatusCode::LOOP_DETECTED,
        _ => StatusCode::BAD_GATEWAY,
    }
}
