//! The steps from a request as it was sent to a `Request`. Each has a type, so they cannot be taken in another order:
//!
//! ```text
//!   Routed::new ──► Routed ──take_password──► Screened ──classify──► Request
//! ```
//!
//! Only the last step copies or keys headers, and by then a password for the edge is no longer among them.
//! The steps are always inlined, since each would otherwise copy all that the one before it returned.

use std::sync::Arc;

use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Version, header};

use super::access::Guarded;
use super::canonical::{Original, QueryChange};
use super::classify::{self, Seen};
use super::guarding::{self, Asking};
use super::root_rules::{self, Overruled};
use super::routing::{self, Conditions, RequestLine};
use super::{audience, bypass, cookies, credentials, languages, query};
use crate::config::{Config, Esi, Guards, Route, Site, escapes};
use crate::observe::Reason;
use crate::policy::headers::cache_control::Directives;
use crate::policy::headers::fields;
use crate::policy::{Arrival, Audience, Host, Key, Request};

/// Its host, site and rule are known. Its rule has not changed its headers.
pub struct Routed<'a> {
    pub route: &'a Route,
    config: &'a Config,
    site: &'a Site,
    arrival: Arrival,
    method: Method,
    version: Version,
    host: Host,
    target: PathAndQuery,
    headers: HeaderMap,
    seen: Seen,
    /// Few requests have one, and the steps are cheaper for being small.
    upgrade: Option<Box<HeaderValue>>,
    /// On a site without conditions there are none.
    conditions: Option<Box<Conditions>>,
    /// Another rule, which keeps back the file that its path stands for in a root. The next step then fails.
    pub kept_back_by: Option<&'a Route>,
}

/// How a request's rule is found.
#[derive(Clone, Copy)]
enum Choice {
    ByRequest,
    /// It was chosen before, and had this `Route::condition_key`.
    ByConditionKey(Option<[u8; 16]>),
}

/// Its guards are known, and what was meant for the edge alone is out of its headers.
pub struct Screened<'a> {
    routed: Routed<'a>,
    guarded: Option<Arc<Guarded>>,
    password: Option<HeaderValue>,
}

impl<'a> Routed<'a> {
    #[inline(always)]
    pub fn new(parts: Parts, arrival: Arrival, config: &'a Config) -> Result<Self, Reason> {
        Self::with_rule(parts, arrival, config, Choice::ByRequest)
    }

    #[inline(always)]
    fn with_rule(parts: Parts, arrival: Arrival, config: &'a Config, choice: Choice) -> Result<Self, Reason> {
        let Parts { method, uri, version, mut headers, .. } = parts;
        let (seen, written_host) = Seen::of(&headers);
        if seen.hosts > 1 {
            return Err(Reason::BadHost);
        }
        let host = match Host::of_request(&uri, written_host, arrival.https) {
            Some(host) => host,
            None if version == Version::HTTP_10 && seen.hosts == 0 => {
                default_host(config, arrival.https).ok_or(Reason::BadHost)?
            }
            None => return Err(Reason::BadHost),
        };
        let target = target_of(uri, &method).ok_or(Reason::BadRequest)?;
        let site = config.sites.for_host(host.name_bytes()).ok_or(Reason::UnknownHost)?;
        let mut upgrade = None;
        if seen.connection {
            upgrade = requested_upgrade(&headers, version).map(Box::new);
            fields::remove_nominated(&mut headers);
        }
        // RFC 9113, 8.2.3: HTTP/2 splits cookies, and many origins read only the first line.
        if seen.cookie_lines > 1
            && let Some(joined) = fields::joined(&headers, header::COOKIE, b"; ")
        {
            headers.insert(header::COOKIE, fields::text_value(joined));
        }
        let sites = &config.sites;
        let (mut route, mut conditions) = match (choice, &site.routing) {
            (Choice::ByConditionKey(key), _) => {
                let route = sites.routes_for(site, target.path()).find(|route| route.condition_key == key);
                (route.ok_or(Reason::BadRequest)?, None)
            }
            (Choice::ByRequest, None) => (sites.route_for(site, target.path()), None),
            (Choice::ByRequest, Some(routing)) => {
                let path = escapes::upper_case(target.path());
                let line = RequestLine {
                    method: &method,
                    arrival: &arrival,
                    host: &host,
                    path: &path,
                    query: target.query(),
                };
                routing::prepare_headers(routing, line, &mut headers);
                let (route, conditions) = routing::choose_or_refuse(config, site, routing, line, &headers);
                (route, Some(conditions))
            }
        };
        let mut kept_back_by = None;
        if let (Some(root), Choice::ByRequest) = (&route.upstream.root, choice) {
            let rule_for = |path: &str| {
                let (Some(routing), Some(conditions)) = (&site.routing, &mut conditions) else {
                    return sites.route_for(site, path);
                };
                let line = RequestLine {
                    method: &method,
                    arrival: &arrival,
                    host: &host,
                    path,
                    query: target.query(),
                };
                let (other, found) = routing::choose_or_refuse(config, site, routing, line, &headers);
                // The answer depends on what these conditions have read, even if they refuse nothing.
                conditions.variance.add(&found.variance);
                other
            };
            match root_rules::overruled((route, root), &escapes::upper_case(target.path()), rule_for) {
                Some(Overruled::Refused(other)) => route = other,
                Some(Overruled::KeptBack(other)) => kept_back_by = Some(other),
                None => {}
            }
        }
        Ok(Self {
            route,
            config,
            site,
            arrival,
            method,
            version,
            host,
            target,
            headers,
            seen,
            upgrade,
            conditions,
            kept_back_by,
        })
    }

    /// `inherited` is the password that was taken out of a subrequest's parent.
    #[inline(always)]
    pub fn take_password(mut self, inherited: Option<&HeaderValue>) -> Result<Screened<'a>, Reason> {
        // Reading a path for its guards takes time in proportion to its length.
        if self.target.as_str().len() as u64 > self.config.limits.url_length {
            return Err(Reason::UrlTooLong);
        }
        if self.kept_back_by.is_some() {
            return Err(Reason::KeptByRule);
        }
        let mut password = inherited.cloned();
        let site = self.site;
        let guarded = site.guards.as_ref().and_then(|guards| self.meet_guards(guards, &mut password));
        Ok(Screened { routed: self, guarded, password })
    }

    /// The steps that remain, for a request without a body that no visitor has sent here: a peer's or an operator's.
    pub fn into_bodiless_request(self) -> Result<Request, Reason> {
        self.take_password(None)?.classify(false, |_| false)
    }

    /// A password for the edge is moved from its headers to `password`.
    #[inline(never)]
    fn meet_guards(&mut self, guards: &Guards, password: &mut Option<HeaderValue>) -> Option<Arc<Guarded>> {
        let Self { config, site, route, ref method, ref arrival, ref host, ref target, .. } = *self;
        let path = escapes::upper_case(target.path());
        let facts =
            RequestLine { method, arrival, host, path: &path, query: target.query() }.facts(&self.headers);
        let mut unused = Default::default();
        let variance = self.conditions.as_mut().map_or(&mut unused, |conditions| &mut conditions.variance);
        let mut found = guarding::find(guards, &Asking { config, site, route, arrival, facts }, variance)?;
        if found.takes_authorization(&self.headers)
            && let Some(mut sent) = self.headers.remove(header::AUTHORIZATION)
        {
            sent.set_sensitive(true);
            *password = Some(sent);
        }
        found.unedited = found.has_check().then(|| self.headers.clone());
        found.authorization.clone_from(password);
        Some(Arc::new(found))
    }
}

impl Screened<'_> {
    /// Works out what the cache may do with it, applies its rule's changes, and gives it a key.
    /// `was_set` says whether the origin has set a cookie of some name.
    #[inline(always)]
    pub fn classify(self, has_body: bool, was_set: impl Fn(&[u8]) -> bool) -> Result<Request, Reason> {
        let Self { routed, guarded, password } = self;
        let Routed {
            route,
            config,
            site,
            arrival,
            method,
            version,
            host,
            mut target,
            mut headers,
            seen,
            upgrade,
            conditions,
            kept_back_by: _,
        } = routed;

        // The origin could answer with a part of a template, and only a GET can be repeated for the whole.
        if seen.range && route.bodies.esi != Esi::Off && !matches!(method, Method::GET | Method::HEAD) {
            headers.remove(header::RANGE);
        }
        let may_have_subrequests = route.bodies.esi != Esi::Off
            || route.bodies.has_reads_with_content() && matches!(method, Method::POST | Method::QUERY);
        let original = may_have_subrequests
            .then(|| Arc::new(Original { target: target.clone(), headers: headers.clone(), password }));

        // A bypass goes by the request as it was sent, so this comes before the rule's changes.
        let by_rule = if site.has_bypass {
            let conditional = conditions.as_ref().map_or(&[][..], |conditions| &conditions.bypassing);
            bypass::by_rule(&config.sites, route, conditional, &headers, &target)
        } else {
            None
        };
        let bypass = classify::bypass(&method, &headers, seen, upgrade.is_some(), has_body, by_rule);

        let edits = &route.request_headers;
        for name in edits.remove.iter().chain(edits.set.iter().map(|(name, _)| name)) {
            // `cors` answers by it. It is edited again on its way to the origin.
            if name != header::ORIGIN || !route.answers_for_origin_header() {
                headers.remove(name);
            }
        }
        if !route.keying.languages.is_empty()
            && let Some(language) = languages::choose(&route.keying.languages, &headers)
        {
            headers.insert(header::ACCEPT_LANGUAGE, language.clone());
        }
        let has_credentials = classify::has_credentials(&headers, route, seen);
        let is_signed = has_credentials && credentials::may_be_signed(&headers);
        let mut query_change = None;
        // Stored under a target that no purge names, a response could not be purged.
        let mut is_unkeyed = false;
        match query::rewrite(target.as_str(), &route.keying).filter(|keyed| keyed.target != target.as_str()) {
            Some(_) if is_signed => is_unkeyed = true,
            Some(rewritten) => {
                let keyed = rewritten.target.try_into().map_err(|_| Reason::BadRequest)?;
                let sent = std::mem::replace(&mut target, keyed);
                query_change = Some(Arc::new(QueryChange { sent, stripped: rewritten.stripped }));
            }
            None => {}
        }
        if seen.cookie_lines > 0
            && bypass.is_none()
            && !(is_signed && credentials::signature_lists(&headers, "cookie"))
        {
            classify::strip_cookies(&mut headers, route);
        }

        let must_go_unchanged = is_unkeyed
            || classify::fetch_breaks_signed_url(&method, &target, seen)
            || (has_credentials && method == Method::HEAD)
            || (is_signed && classify::fetch_breaks_signed_headers(&headers, &host, seen));
        let asked = if seen.directives { Directives::of(&headers) } else { Directives::default() };
        Ok(Request {
            key: Key::of_url(route, arrival.https, host.header().as_bytes(), target.as_str()),
            partition: classify::partition(&headers, route, guarded.as_deref(), seen, arrival.peer, config),
            audience: classify::audience(&headers, route, seen, has_credentials, was_set),
            read_only: by_rule
                .or_else(|| classify::read_only(&headers, route, &asked))
                .or(must_go_unchanged.then_some(Reason::Signed)),
            max_age: route
                .honor_client_no_cache
                .then(|| classify::client_max_age(&headers, &asked))
                .flatten(),
            ranged: seen.range && method == Method::GET,
            conditional: seen.conditional || (seen.precondition && bypass.is_none()),
            only_if_cached: asked.only_if_cached,
            route: route.id,
            guarded,
            variance: conditions
                .filter(|found| !found.variance.is_empty())
                .map(|found| Arc::new(found.variance)),
            member: None,
            arrival,
            method,
            version,
            host,
            target,
            headers,
            bypass,
            upgrade,
            query_change,
            content: None,
            original,
        })
    }
}

/// These know nothing of the cookies that the origin has set. A `RequestContext` adds that as it is made.
impl Request {
    /// Makes a request again from the form that these steps gave it, here or on another node. What its conditions read may
    /// be gone from that form, so its rule is found by `Route::condition_key`, and its variants stay as they are.
    pub fn again(
        parts: Parts,
        arrival: Arrival,
        condition_key: Option<[u8; 16]>,
        config: &Config,
    ) -> Option<Self> {
        let routed = Routed::with_rule(parts, arrival, config, Choice::ByConditionKey(condition_key)).ok()?;
        routed.into_bodiless_request().ok()
    }

    /// The plain GET by which the store is filled for this request. It is a stranger's, unless `share_personal` is set.
    pub fn for_store(&self, config: &Config) -> Self {
        let whole = Self { member: None, ..self.for_whole_object() };
        let is_stored_as_it_is =
            self.audience.is_personal() && config.sites.routes[self.route].share_personal;
        if is_stored_as_it_is { whole } else { whole.into_strangers(config) }
    }

    /// The same request without its credentials, and with only those cookies that are in its key.
    pub(super) fn into_strangers(mut self, config: &Config) -> Self {
        let route = &config.sites.routes[self.route];
        fields::remove_in_order(&mut self.headers, |name| audience::is_credential(name, route));
        cookies::retain_keyed(&mut self.headers, &route.keying);
        self.partition_again(config);
        self.audience = Audience::by_headers(&self.headers, route);
        self
    }

    /// For a request whose headers have changed.
    pub(super) fn partition_again(&mut self, config: &Config) {
        let route = &config.sites.routes[self.route];
        let (seen, _) = Seen::of(&self.headers);
        self.partition = classify::partition(
            &self.headers,
            route,
            self.guarded.as_deref(),
            seen,
            self.arrival.peer,
            config,
        );
    }

    /// The GET that the same visitor would make with these. It has its own rule, guards and key.
    pub fn subrequest(
        &self,
        host: &Host,
        target: PathAndQuery,
        headers: HeaderMap,
        config: &Config,
    ) -> Result<Self, Reason> {
        self.subrequest_in_place_of(Method::GET, host, target, headers, config)
    }

    /// The same, with the rule and the guards that a request by `method` has.
    pub fn subrequest_in_place_of(
        &self,
        method: Method,
        host: &Host,
        target: PathAndQuery,
        mut headers: HeaderMap,
        config: &Config,
    ) -> Result<Self, Reason> {
        headers.insert(header::HOST, host.header().clone());
        let (mut parts, ()) = http::Request::new(()).into_parts();
        parts.method = method;
        parts.uri = target.into();
        parts.version = self.version;
        parts.headers = headers;
        let password = self.original.as_ref().and_then(|original| original.password.as_ref());
        let mut screened = Routed::new(parts, self.arrival, config)?.take_password(password)?;
        screened.routed.method = Method::GET;
        screened.classify(false, |_| false)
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

#[inline(always)]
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
