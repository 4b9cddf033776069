//! What a request's method and headers mean for the cache: whether it is kept out, how personal it is, and what joins its key.

use std::net::IpAddr;
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, header};

use super::{arrival, credentials};
use crate::config::values::is_any;
use crate::config::{Config, Route};
use crate::observe::Reason;
use crate::policy::headers::cache_control::Directives;
use crate::policy::headers::{conditional, fields};
use crate::policy::{Audience, Host, Key, KeyBuilder};

/// Which fields of interest a request came with, found in one pass.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub hosts: u32,
    pub cookie_lines: u32,
    pub authorization: bool,
    pub connection: bool,
    pub conditional: bool,
    pub precondition: bool,
    pub range: bool,
    pub directives: bool,
}

impl Seen {
    /// With the last `Host`.
    #[inline(always)]
    pub fn of(headers: &HeaderMap) -> (Self, Option<&HeaderValue>) {
        let mut seen = Self::default();
        let mut host = None;
        for (name, value) in headers {
            match *name {
                header::HOST => {
                    host = Some(value);
                    seen.hosts += 1;
                }
                header::COOKIE => seen.cookie_lines += 1,
                header::AUTHORIZATION => seen.authorization = true,
                header::CONNECTION => seen.connection |= value != "keep-alive",
                header::IF_NONE_MATCH | header::IF_MODIFIED_SINCE => seen.conditional = true,
                header::IF_MATCH | header::IF_UNMODIFIED_SINCE => seen.precondition = true,
                header::RANGE => seen.range = true,
                header::CACHE_CONTROL => seen.directives = true,
                _ => {}
            }
        }
        (seen, host)
    }
}

/// Why the cache stays out of a request altogether. `by_rule` is what the `bypass` settings say.
#[inline]
pub fn bypass(
    method: &Method,
    headers: &HeaderMap,
    seen: Seen,
    is_upgrade: bool,
    has_body: bool,
    by_rule: Option<Reason>,
) -> Option<Reason> {
    if seen.authorization && credentials::log_in_connection(headers) {
        Some(Reason::ConnectionLogin)
    } else if !matches!(*method, Method::GET | Method::HEAD) {
        Some(Reason::Method)
    } else if is_upgrade {
        Some(Reason::Upgrade)
    } else if has_body {
        Some(Reason::RequestBody)
    } else {
        // The origin judges a precondition, unless it names an `ETag` that only we know.
        let is_for_origin = seen.precondition && !conditional::names_own_etag(headers, header::IF_MATCH);
        by_rule.or(is_for_origin.then_some(Reason::Precondition))
    }
}

/// A fetch for the store turns a HEAD into a GET, and drops conditions and ranges. A URL's signature may cover those.
#[inline]
pub fn fetch_breaks_signed_url(method: &Method, target: &PathAndQuery, seen: Seen) -> bool {
    target.query().is_some_and(|query| {
        ((seen.conditional || seen.range) && credentials::presigns_conditions(query))
            || (method == Method::HEAD && credentials::is_presigned(query))
    })
}

/// For a request that is signed in its headers. A fetch for the store also sets `Host` and `Accept-Encoding` itself.
pub fn fetch_breaks_signed_headers(headers: &HeaderMap, host: &Host, seen: Seen) -> bool {
    seen.conditional
        || seen.range
        || host.other_spelling(headers).is_some()
        || ["accept-encoding", "content-length"]
            .iter()
            .any(|name| credentials::signature_lists(headers, name))
}

pub fn strip_cookies(headers: &mut HeaderMap, route: &Route) {
    let keying = &route.keying;
    if keying.strip_cookies.is_empty() {
        return;
    }
    let stays = |name: &str| is_any(&keying.cookies, name) || !is_any(&keying.strip_cookies, name);
    let kept: Vec<_> =
        fields::cookies(headers).filter(|(name, _)| stays(name)).map(|(_, pair)| pair).collect();
    match kept.join(&b"; "[..]) {
        none if none.is_empty() => headers.remove(header::COOKIE),
        kept => headers.insert(header::COOKIE, fields::text_value(kept)),
    };
}

pub fn has_credentials(headers: &HeaderMap, route: &Route, seen: Seen) -> bool {
    (seen.authorization && headers.contains_key(header::AUTHORIZATION))
        || route.keying.credential_headers.iter().any(|name| headers.contains_key(name))
}

#[inline]
pub fn audience(headers: &HeaderMap, route: &Route, seen: Seen, has_credentials: bool) -> Audience {
    if has_credentials {
        return Audience::Credentials;
    }
    // A cookie in the key cannot carry a response to someone who lacks it.
    let is_personal = seen.cookie_lines > 0
        && fields::cookies(headers).any(|(name, _)| !is_any(&route.keying.cookies, &name));
    if is_personal { Audience::Cookie } else { Audience::Anonymous }
}

/// The key of what keeps this request's copies apart from others for its URL.
#[inline]
pub fn partition(headers: &HeaderMap, route: &Route, peer: IpAddr, config: &Config) -> Option<Key> {
    let may_have_parts =
        !route.keying.headers.is_empty() || !route.keying.cookies.is_empty() || config.server.trusts(peer);
    if may_have_parts { key_of_parts(headers, route, peer, config) } else { None }
}

fn key_of_parts(headers: &HeaderMap, route: &Route, peer: IpAddr, config: &Config) -> Option<Key> {
    let mut key: Option<KeyBuilder> = None;
    for name in route.keying.headers.iter().filter(|name| headers.contains_key(*name)) {
        key.get_or_insert_default().part("header").part(name).parts(headers.get_all(name));
    }
    if !route.keying.cookies.is_empty() {
        let mut cookies: Vec<_> =
            fields::cookies(headers).filter(|(name, _)| is_any(&route.keying.cookies, name)).collect();
        cookies.sort_by(|a, b| a.0.cmp(&b.0));
        for (_, pair) in cookies {
            key.get_or_insert_default().part("cookie").part(pair);
        }
    }
    for (name, value) in arrival::keyed_claims(headers, peer, &config.server) {
        key.get_or_insert_default().part("forwarded").part(name).part(value);
    }
    key.map(|mut key| key.finish())
}

pub fn read_only(headers: &HeaderMap, route: &Route, asked: &Directives) -> Option<Reason> {
    if asked.no_store {
        return Some(Reason::RequestNoStore);
    }
    let agent = (!route.read_only_user_agents.is_empty()).then(|| headers.get(header::USER_AGENT))??;
    let agent = String::from_utf8_lossy(agent.as_bytes()).to_ascii_lowercase();
    is_any(&route.read_only_user_agents, &agent).then_some(Reason::ReadOnly)
}

pub fn client_max_age(headers: &HeaderMap, asked: &Directives) -> Option<Duration> {
    let pragma = !headers.contains_key(header::CACHE_CONTROL)
        && fields::list(headers, header::PRAGMA).any(|token| token.eq_ignore_ascii_case(b"no-cache"));
    let seconds = if asked.no_cache || pragma { Some(0) } else { asked.max_age };
    seconds.map(|seconds| Duration::from_secs(seconds.into()))
}
