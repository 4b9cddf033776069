//! Who may do what. A source address never authorises: behind a local proxy, everyone is local.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::request::Parts;
use http::{HeaderMap, header};

use super::error::ApiError;
use super::state::Shared;
use crate::config;
use crate::policy::Host;
use crate::policy::headers::fields;

#[derive(Clone, Debug, PartialEq)]
pub enum Grant {
    Everything,
    /// Purging this site, and nothing else.
    Site(Arc<str>),
}

pub async fn require_admin(State(admin): Shared, request: Request, next: Next) -> Result<Response, ApiError> {
    let (parts, body) = request.into_parts();
    let grant = on_admin_port(&parts, &admin.snapshot.load().config.admin)?;
    match grant {
        Grant::Everything => Ok(next.run(Request::from_parts(parts, body)).await),
        Grant::Site(site) => Err(ApiError::forbidden(format!("this token may only purge the site {site:?}"))),
    }
}

pub fn on_admin_port(request: &Parts, settings: &config::Admin) -> Result<Grant, ApiError> {
    if settings.token.is_some() {
        return by_token(&request.headers, settings);
    }
    // With no token, these two are all that keep a web page in the operator's browser out.
    let host = Host::of_request(&request.uri, request.headers.get(header::HOST), false);
    let is_loopback = |host: &Host| {
        host.name() == "localhost"
            || host.name().trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    let refusal = |what| ApiError::forbidden(format!("without `admin.token`, the admin API refuses {what}"));
    let host = host.filter(is_loopback).ok_or_else(|| refusal("a Host other than localhost"))?;
    match request.headers.get(header::ORIGIN) {
        Some(origin) if *origin != format!("http://{}", host.as_str()) => {
            Err(refusal("requests from other web pages"))
        }
        _ => Ok(Grant::Everything),
    }
}

pub fn by_token(headers: &HeaderMap, settings: &config::Admin) -> Result<Grant, ApiError> {
    // Fastly's clients send `PURGE` to the site itself, with the token in a header of their own.
    let offered = bearer(headers)
        .or(headers.get("fastly-key").map(|key| key.as_bytes()))
        .ok_or_else(|| ApiError::unauthorized("send the admin token as `Authorization: Bearer TOKEN`"))?;
    if settings.token.as_ref().is_some_and(|token| token.matches(offered)) {
        return Ok(Grant::Everything);
    }
    let site = settings.site_tokens.iter().find(|(_, token)| token.matches(offered));
    site.map(|(site, _)| Grant::Site(site.clone()))
        .ok_or_else(|| ApiError::unauthorized("the token is wrong"))
}

pub fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    fields::credentials(headers.get(header::AUTHORIZATION)?, "bearer")
}
