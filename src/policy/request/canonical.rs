//! The canonical request. Rules, the key and the origin all see this one form, so nothing that
//! reaches the origin can differ from what a response is stored under.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Version, header};

use super::access::Guarded;
use super::{arrival, bypass, credentials, query};
use crate::config::values::is_any;
use crate::config::{Config, Esi, Route};
use crate::observe::Reason;
use crate::policy::headers::cache_control::Directives;
use crate::policy::headers::fields;
use crate::policy::{Arrival, Host, Key, KeyBuilder};

#[derive(Clone, Debug)]
pub struct Request {
    pub arrival: Arrival,
    pub method: Method,
    pub version: Version,
    pub host: Host,
    pub target: PathAndQuery,
    pub headers: HeaderMap,
    /// Position in `Sites::routes`.
    pub route: usize,
    pub key: Key,
    /// A digest of the extra key parts, when the request has any.
    pub partition: Option<Key>,
    /// The guards that a visitor must pass.
    pub guarded: Option<Arc<Guarded>>,
    pub audience: Audience,
    /// Why the cache stays out of it altogether.
    pub bypass: Option<Reason>,
    /// Why it may be served stored copies but adds none.
    pub read_only: Option<Reason>,
    pub conditional: bool,
    pub ranged: bool,
    pub only_if_cached: bool,
    /// Under `honor_client_no_cache`, the age at which the client wants a copy revalidated.
    pub max_age: Option<Duration>,
    pub upgrade: Option<HeaderValue>,
    /// Parameters to put back on a redirect.
    pub stripped_query: String,
    /// For a POST or a QUERY that only reads. `method` is then GET.
    pub content: Option<Arc<Content>>,
    /// The target and headers before any setting changed them, where other requests may be made from this one.
    pub as_sent: Option<Arc<(PathAndQuery, HeaderMap)>>,
}

#[derive(Debug)]
pub struct Content {
    pub method: Method,
    pub bytes: Bytes,
}

/// How personal the origin's answer to a request might be, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audience {
    Anonymous,
    Cookie,
    Credentials,
}

/// Which fields of interest a request has, found in one pass.
#[derive(Default)]
struct Seen<'a> {
    host: Option<&'a HeaderValue>,
    hosts: usize,
    cookie_lines: usize,
    authorization: bool,
    connection: bool,
    conditional: bool,
    precondition: bool,
    range: bool,
    directives: bool,
}

impl Request {
    pub fn new(parts: Parts, has_body: bool, arrival: Arrival, config: &Config) -> Result<Self, Reason> {
        let Parts { method, uri, version, mut headers, .. } = parts;
        let seen = Seen::of(&headers);
        if seen.hosts > 1 {
            return Err(Reason::BadHost);
        }
        let host = match Host::of_request(&uri, seen.host, arrival.https) {
            Some(host) => host,
            None if version == Version::HTTP_10 && seen.hosts == 0 => {
                default_host(config, arrival.https).ok_or(Reason::BadHost)?
            }
            None => return Err(Reason::BadHost),
        };
        let seen = Seen { host: None, ..seen };
        let mut target = target_of(uri, &method).ok_or(Reason::BadRequest)?;
        if target.as_str().len() as u64 > config.limits.url_length {
            return Err(Reason::UrlTooLong);
        }
        let site = config.sites.for_host(host.name()).ok_or(Reason::UnknownHost)?;
        let route = config.sites.route_for(site, target.path());

        let is_kept = route.bodies.esi != Esi::Off
            || route.bodies.has_reads_with_content() && matches!(method, Method::POST | Method::QUERY);
        let mut as_sent = is_kept.then(|| (target.clone(), headers.clone()));

        let upgrade = if seen.connection { requested_upgrade(&headers, version) } else { None };
        if seen.connection {
            fields::remove_nominated(&mut headers);
        }
        if seen.cookie_lines > 1 {
            // RFC 9113, 8.2.3: HTTP/2 splits cookies, and many origins read only the first line.
            let joined = fields::joined(&headers, header::COOKIE, b"; ").unwrap_or_default();
            headers.insert(header::COOKIE, fields::text_value(joined));
        }
        let guarded = if site.guards.is_empty() {
            None
        } else {
            Guarded::find(&config.sites, route, target.path(), &mut headers)
        };
        if let Some((_, copied)) = &mut as_sent
            && guarded.as_ref().is_some_and(|guarded| guarded.takes_password())
        {
            copied.remove(header::AUTHORIZATION);
        }
        let by_rule =
            if site.has_bypass { bypass::by_rule(&config.sites, route, &headers, &target) } else { None };
        let bypass = match () {
            () if seen.authorization && credentials::log_in_connection(&headers) => {
                Some(Reason::ConnectionLogin)
            }
            () if !matches!(method, Method::GET | Method::HEAD) => Some(Reason::Method),
            () if upgrade.is_some() => Some(Reason::Upgrade),
            () if has_body => Some(Reason::RequestBody),
            () => by_rule.or(seen.precondition.then_some(Reason::Precondition)),
        };

        let edits = &route.request_headers;
        for name in edits.remove.iter().chain(edits.set.iter().map(|(name, _)| name)) {
            headers.remove(name);
        }
        let has_credentials = has_credentials(&headers, route, &seen);
        let is_signed = has_credentials && credentials::may_be_signed(&headers);
        let mut stripped_query = String::new();
        let rewritten = query::rewrite(target.as_str(), &route.keying);
        // Stored under a target that no purge names, its response could not be purged.
        let is_unkeyed =
            is_signed && rewritten.as_ref().is_some_and(|rewritten| rewritten.target != target.as_str());
        if !is_signed && let Some(rewritten) = rewritten {
            target = rewritten.target.try_into().map_err(|_| Reason::BadRequest)?;
            stripped_query = rewritten.stripped;
        }
        if seen.cookie_lines > 0
            && bypass.is_none()
            && !(is_signed && credentials::signature_lists(&headers, "cookie"))
        {
            strip_cookies(&mut headers, route);
        }
        // A fetch for the store would change these parts of the request, and so could break a signature.
        let must_go_unchanged = is_unkeyed
            || ((seen.conditional || seen.range)
                && target.query().is_some_and(credentials::presigns_conditions))
            || (method == Method::HEAD
                && (has_credentials || target.query().is_some_and(credentials::is_presigned)))
            || (is_signed
                && (seen.conditional
                    || seen.range
                    || host.other_spelling(&headers).is_some()
                    || ["accept-encoding", "content-length"]
                        .iter()
                        .any(|name| credentials::signature_lists(&headers, name))));
        let asked = if seen.directives { Directives::of(&headers) } else { Directives::default() };
        Ok(Self {
            key: Key::of_url(route, arrival.https, host.header().as_bytes(), target.as_str()),
            partition: partition(&headers, route, arrival.peer, config),
            audience: if has_credentials {
                Audience::Credentials
            } else {
                audience_by_cookies(&headers, route, &seen)
            },
            read_only: by_rule
                .or_else(|| read_only(&headers, route, &asked))
                .or(must_go_unchanged.then_some(Reason::Signed)),
            max_age: route.honor_client_no_cache.then(|| client_max_age(&headers, &asked)).flatten(),
            ranged: seen.range && method == Method::GET,
            conditional: seen.conditional,
            only_if_cached: asked.only_if_cached,
            route: route.id,
            guarded,
            arrival,
            method,
            version,
            host,
            target,
            headers,
            bypass,
            upgrade,
            stripped_query,
            content: None,
            as_sent: as_sent.map(Arc::new),
        })
    }

    /// The GET that the same visitor would make with these.
    pub fn sibling(
        &self,
        host: &Host,
        target: PathAndQuery,
        mut headers: HeaderMap,
        config: &Config,
    ) -> Result<Self, Reason> {
        headers.insert(header::HOST, host.header().clone());
        let (mut parts, ()) = http::Request::new(()).into_parts();
        (parts.uri, parts.version, parts.headers) = (target.into(), self.version, headers);
        let mut sibling = Self::new(parts, false, self.arrival, config)?;
        sibling.guarded = Guarded::inherit(sibling.guarded, self.guarded.as_deref());
        Ok(sibling)
    }

    /// Whether another site may have made a visitor's browser send this request with their cookies. The length of a
    /// compressed answer could then reveal a secret in it (BREACH), so it is left plain. `headers` are the visitor's.
    pub fn risks_breach(&self, headers: &HeaderMap) -> bool {
        let is_known = self.audience != Audience::Anonymous || headers.contains_key(header::COOKIE);
        match headers.get("sec-fetch-site") {
            Some(site) => is_known && site != "same-origin" && site != "none",
            // An older browser does not say. Without TLS there is nothing to reveal.
            None => is_known && self.arrival.https,
        }
    }

    pub fn scheme(&self) -> &'static str {
        if self.arrival.https { "https" } else { "http" }
    }

    pub fn url(&self) -> String {
        format!("{}://{}{}", self.scheme(), self.host.as_str(), self.target)
    }

    /// The plain GET that fetches the whole of what this request asked about.
    pub fn for_whole_object(&self) -> Self {
        Self {
            method: Method::GET,
            conditional: false,
            ranged: false,
            max_age: None,
            bypass: None,
            ..self.clone()
        }
    }
}

impl<'a> Seen<'a> {
    fn of(headers: &'a HeaderMap) -> Self {
        let mut seen = Self::default();
        for (name, value) in headers {
            match *name {
                header::HOST => (seen.host, seen.hosts) = (Some(value), seen.hosts + 1),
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
        seen
    }
}

/// What an HTTP/1.0 request without `Host` is taken to be for: the site without `hosts`, or else the first site.
fn default_host(config: &Config, https: bool) -> Option<Host> {
    let sites = &config.sites;
    let Some(site) = sites.all.iter().find(|site| site.hosts.is_empty()) else {
        let named = sites.all.iter().flat_map(|site| &site.hosts).find(|host| !host.starts_with('*'))?;
        return Host::parse(named, https);
    };
    let origin = sites.fallback(site).upstream.origins.first();
    Host::parse(&origin.map_or("localhost".into(), |origin| origin.authority()), https)
}

fn target_of(uri: http::Uri, method: &Method) -> Option<PathAndQuery> {
    if method == Method::CONNECT {
        return None;
    }
    let target = uri.into_parts().path_and_query?;
    match target.as_str().as_bytes() {
        [b'/', ..] => Some(target),
        b"*" => (method == Method::OPTIONS).then_some(target),
        // An absolute URL with a query and no path.
        _ => format!("/{}", target.as_str()).try_into().ok(),
    }
}

fn requested_upgrade(headers: &HeaderMap, version: Version) -> Option<HeaderValue> {
    let nominated =
        fields::list(headers, header::CONNECTION).any(|token| token.eq_ignore_ascii_case(b"upgrade"));
    // A tunnel that speaks HTTP would carry requests past every rule.
    let is_http = |protocol: &[u8]| {
        let protocol = protocol.to_ascii_lowercase();
        [&b"h2"[..], b"http", b"tls"].iter().any(|family| protocol.starts_with(family))
    };
    let allowed =
        nominated && version == Version::HTTP_11 && !fields::list(headers, header::UPGRADE).any(is_http);
    if allowed { headers.get(header::UPGRADE).cloned() } else { None }
}

fn strip_cookies(headers: &mut HeaderMap, route: &Route) {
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

fn has_credentials(headers: &HeaderMap, route: &Route, seen: &Seen<'_>) -> bool {
    (seen.authorization && headers.contains_key(header::AUTHORIZATION))
        || route.keying.credential_headers.iter().any(|name| headers.contains_key(name))
}

fn audience_by_cookies(headers: &HeaderMap, route: &Route, seen: &Seen<'_>) -> Audience {
    // A cookie in the key cannot carry a response to someone who lacks it.
    let is_personal = seen.cookie_lines > 0
        && fields::cookies(headers).any(|(name, _)| !is_any(&route.keying.cookies, &name));
    if is_personal { Audience::Cookie } else { Audience::Anonymous }
}

fn partition(headers: &HeaderMap, route: &Route, peer: IpAddr, config: &Config) -> Option<Key> {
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

fn read_only(headers: &HeaderMap, route: &Route, asked: &Directives) -> Option<Reason> {
    if asked.no_store {
        return Some(Reason::RequestNoStore);
    }
    let agent = (!route.read_only_user_agents.is_empty()).then(|| headers.get(header::USER_AGENT))??;
    let agent = String::from_utf8_lossy(agent.as_bytes()).to_ascii_lowercase();
    is_any(&route.read_only_user_agents, &agent).then_some(Reason::ReadOnly)
}

fn client_max_age(headers: &HeaderMap, asked: &Directives) -> Option<Duration> {
    let pragma = !headers.contains_key(header::CACHE_CONTROL)
        && fields::list(headers, header::PRAGMA).any(|token| token.eq_ignore_ascii_case(b"no-cache"));
    let seconds = if asked.no_cache || pragma { Some(0) } else { asked.max_age };
    seconds.map(|seconds| Duration::from_secs(seconds.into()))
}
