//! The answers that the edge writes itself. This is the one place where a failure becomes a response.

use http::{HeaderValue, Response, StatusCode, header};

use super::error_pages::{self, OwnPage};
use crate::body::Body;
use crate::cache::Failure;
use crate::config::{OwnAnswer, Respond, Route};
use crate::deliver::Answer;
use crate::observe::{Outcome, Reason};
use crate::policy::Request;
use crate::policy::forward::{cors, redirect};
use crate::policy::headers::fields;

/// What a route answers without the cache or the origin.
#[inline]
pub fn own_answer(request: &Request, route: &Route) -> Option<Box<Answer>> {
    if route.own_answer.is_none() && route.redirects.is_none() && route.cors.is_none() {
        return None;
    }
    preflight(request, route)
        .or_else(|| by_redirects(request, route).or_else(|| by_rule(request, route)).map(Box::new))
}

pub fn preflight(request: &Request, route: &Route) -> Option<Box<Answer>> {
    let settings = route.cors.as_ref().filter(|_| cors::is_preflight(request))?;
    let mut answer = Answer::new(Response::new(Body::empty()), Outcome::local(Reason::Preflight));
    let is_allowed = cors::allowed_origin(settings, &request.headers).is_some();
    *answer.response.status_mut() = if is_allowed { StatusCode::NO_CONTENT } else { StatusCode::FORBIDDEN };
    Some(Box::new(answer))
}

fn by_redirects(request: &Request, route: &Route) -> Option<Answer> {
    let found = redirect::by_file(request, route.redirects.as_ref()?)?;
    Some(match found.location {
        Some(location) if redirect::climbs(request, &location) => refusal_on(route, Reason::OutsidePrefix),
        Some(location) => redirect((found.status, fields::text_value(location))),
        None => respond(&Respond::status(found.status), route),
    })
}

fn by_rule(request: &Request, route: &Route) -> Option<Answer> {
    Some(match route.own_answer.as_deref()? {
        OwnAnswer::Respond(settings) => respond(settings, route),
        OwnAnswer::Redirect(settings) => match redirect::by_rule(request, route, settings) {
            Ok(location) => redirect((settings.status, location)),
            Err(reason) => refusal_on(route, reason),
        },
    })
}

fn respond(respond: &Respond, route: &Route) -> Answer {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = respond.status;
    match &respond.page {
        Some(page) => error_pages::fill(&mut response, page),
        None => error_pages::replace(&mut response, &route.error_pages),
    }
    response.headers_mut().extend(respond.headers.clone());
    Answer::new(response, Outcome::local(Reason::Respond))
}

/// For a request that goes no further.
pub fn refusal(reason: Reason) -> Answer {
    error_page(Failure::new(reason, Outcome::local(reason)))
}

/// As `refusal`, with the site's own page.
pub fn refusal_on(route: &Route, reason: Reason) -> Answer {
    error_page_on(route, Failure::new(reason, Outcome::local(reason)))
}

/// As `error_page`, with the site's own page.
pub fn error_page_on(route: &Route, failure: Failure) -> Answer {
    let reason = failure.reason;
    let mut answer = error_page(failure);
    if reason == Reason::Unauthorized {
        let challenge = format!(r#"Basic realm="{}", charset="UTF-8""#, route.site);
        answer.response.headers_mut().insert(header::WWW_AUTHENTICATE, fields::text_value(challenge));
    }
    error_pages::replace(&mut answer.response, &route.error_pages);
    answer
}

/// It has no body, which a client that does not read could make us hold.
pub fn overloaded() -> Answer {
    let mut answer = refusal(Reason::Overloaded);
    *answer.response.body_mut() = Body::empty();
    answer.response.extensions_mut().insert(OwnPage::Given);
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
    answer.response.extensions_mut().insert(OwnPage::BuiltIn);
    let headers = answer.response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if status == StatusCode::METHOD_NOT_ALLOWED {
        headers.insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
    }
    if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
        let seconds = if reason == Reason::Maintenance { "60" } else { "2" };
        headers.insert(header::RETRY_AFTER, HeaderValue::from_static(seconds));
    }
    answer
}

pub fn redirect((status, location): (StatusCode, HeaderValue)) -> Answer {
    let mut answer = page(status, Reason::Redirect, Outcome::local(Reason::Redirect));
    answer.response.headers_mut().insert(header::LOCATION, location);
    answer
}

fn page(status: StatusCode, reason: Reason, outcome: Outcome) -> Answer {
    // This page is the first that a new operator sees. The others are for visitors, who can mend nothing.
    let remedy = reason.remedy().filter(|_| reason == Reason::UnknownHost);
    let remedy = remedy.map(|remedy| format!("{remedy}\n")).unwrap_or_default();
    let mut response = Response::new(Body::bytes(format!("{status}\n{}\n{remedy}", reason.cause())));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    Answer::new(response, outcome)
}

fn status_for(reason: Reason) -> StatusCode {
    match reason {
        Reason::BucketMethod | Reason::FileMethod => StatusCode::METHOD_NOT_ALLOWED,
        Reason::NoObject
        | Reason::NoFile
        | Reason::HiddenFile
        | Reason::KeptByRule
        | Reason::LinkOutOfRoot => StatusCode::NOT_FOUND,
        Reason::BadHost | Reason::BadRequest | Reason::OutsidePrefix => StatusCode::BAD_REQUEST,
        Reason::SlowBody => StatusCode::REQUEST_TIMEOUT,
        Reason::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Reason::RequestHeadTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        Reason::UrlTooLong => StatusCode::URI_TOO_LONG,
        Reason::UnknownHost => StatusCode::MISDIRECTED_REQUEST,
        Reason::Forbidden | Reason::FileUnreadable => StatusCode::FORBIDDEN,
        Reason::Unauthorized => StatusCode::UNAUTHORIZED,
        Reason::RateLimited | Reason::TooManyPasswords => StatusCode::TOO_MANY_REQUESTS,
        Reason::OriginBusy
        | Reason::UnknownPath
        | Reason::OriginDown
        | Reason::TooManyWaiters
        | Reason::Overloaded
        | Reason::Maintenance
        | Reason::LoginCheckFailed
        | Reason::Draining => StatusCode::SERVICE_UNAVAILABLE,
        Reason::OriginTimeout | Reason::OnlyIfCached => StatusCode::GATEWAY_TIMEOUT,
        Reason::Loop => StatusCode::LOOP_DETECTED,
        _ => StatusCode::BAD_GATEWAY,
    }
}
