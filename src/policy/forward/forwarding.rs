//! What the origin is told of a request. A visitor's own claims are never passed on.

use std::borrow::Cow::{self, Borrowed, Owned};

use http::{HeaderMap, HeaderName, HeaderValue, Version, header};

use super::visitor::VisitorValues;
use crate::config::{Esi, Route, Server};
use crate::observe::{TRACEPARENT, TRACESTATE, Trace};
use crate::policy::Request;
use crate::policy::headers::fields::{self, text_value};
use crate::policy::headers::list::HeaderList;
use crate::policy::headers::{conditional, dictionary, encoding};
use crate::policy::request::arrival::{FOR, PROTO, REAL_IP};
use crate::policy::request::claims::is_claim;
use crate::policy::request::cookies;
use crate::policy::request::header_kind::{self, REQUESTED_WITH};

static HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
pub static URI: HeaderName = HeaderName::from_static("x-forwarded-uri");
pub static METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
static CDN_LOOP: HeaderName = HeaderName::from_static("cdn-loop");
pub static REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
static CAPABILITY: HeaderName = HeaderName::from_static("surrogate-capability");

/// Room for our own lines, and for those that a fetch adds.
const ADDED_LINES: usize = 16;

/// One request that is about to be forwarded.
pub struct Forwarding<'a> {
    pub request: &'a Request,
    pub route: &'a Route,
    pub server: &'a Server,
    /// The edge's name in `CDN-Loop`.
    pub edge: &'a HeaderValue,
    /// Those of the first request on its connection.
    pub known: Option<&'a VisitorValues>,
    /// Given while tracing is on.
    pub trace: Option<&'a Trace>,
}

/// What the origin is asked beyond the plain request, in a fetch whose response may be stored.
#[derive(Clone, Copy, Default)]
pub struct Asking {
    pub gzip: bool,
    /// Whether the client's conditions go with it.
    pub conditions: bool,
    /// Whether the client's range does.
    pub range: bool,
}

/// What one of our own lines does to one of that name that the request has.
#[derive(Clone, Copy)]
enum Meeting {
    Replaces,
    /// The other is a trusted proxy's, or it would be gone.
    Yields,
    Follows,
    /// The peer's address is added to the other.
    ExtendsChain,
}

/// Whether a request has been through the edge called `edge` before (RFC 8586).
pub fn has_looped(headers: &HeaderMap, edge: &HeaderValue) -> bool {
    fields::list(headers, &CDN_LOOP).any(|hop| hop == edge.as_bytes())
}

impl<'a> Forwarding<'a> {
    /// For a request whose answer is not stored. `Host` is as the client wrote it, since a signature covers it.
    pub fn headers_to_pass(&self) -> HeaderList<'a> {
        let Self { request, route, .. } = *self;
        let sent = request.member.as_ref().map_or(&request.headers, |member| &member.headers);
        let mut headers = self.origin_headers(sent, |_| false);
        self.apply_edits(&mut headers, |_| false);
        if route.upstream.host.is_none()
            && let Some(written) = request.host.other_spelling(&request.headers)
            && headers.get(&header::HOST) == Some(request.host.header())
        {
            headers.set(&header::HOST, Borrowed(written));
        }
        headers
    }

    /// For a request whose answer may be stored.
    pub fn headers_for_cache(&self, asking: Asking) -> HeaderList<'a> {
        let Self { request, route, .. } = *self;
        let is_left_out = |name: &HeaderName| match *name {
            header::CONTENT_LENGTH | header::EXPECT => true,
            header::IF_NONE_MATCH | header::IF_MODIFIED_SINCE => !asking.conditions,
            header::RANGE | header::IF_RANGE => !asking.range,
            _ => fields::is_method_override(name) || dictionary::is_kept_from_origin(name, route),
        };
        let mut headers = self.origin_headers(&request.headers, |name| match *name {
            header::ORIGIN => route.answers_for_origin_header(),
            _ if name == REQUESTED_WITH => {
                header_kind::is_from_web_view(&request.headers) && !route.keying.headers.contains(name)
            }
            _ => is_left_out(name),
        });
        if !request.audience.is_personal() && request.headers.contains_key(header::COOKIE) {
            set_cookies(&mut headers, cookies::only_keyed(&request.headers, &route.keying));
        }
        self.apply_edits(&mut headers, is_left_out);
        if let Some(content) = &request.content {
            headers.insert(&header::CONTENT_LENGTH, content.bytes.len().into());
        }
        if route.request_headers.set.iter().all(|(name, _)| name != header::ACCEPT_ENCODING) {
            headers.insert(&header::ACCEPT_ENCODING, encoding::offer(asking.gzip));
        }
        headers
    }

    /// For a login check, but for `Host`. The route's edits are left out, since they may hold the origin's secrets.
    pub fn headers_for_check(&self, sent: &'a HeaderMap) -> HeaderList<'a> {
        let mut headers = self.origin_headers(sent, fields::is_about_one_request);
        for name in [&CAPABILITY, &header::CONNECTION, &header::UPGRADE, &header::ACCEPT_ENCODING] {
            headers.remove(name);
        }
        set_cookies(&mut headers, cookies::without_trackers(sent));
        headers.insert(&URI, text_value(self.request.target_as_sent().to_string()));
        headers.insert(&METHOD, text_value(self.request.method_as_sent().to_string()));
        headers
    }

    /// `sent` stand in place of the request's own headers. `is_left_out` is not asked about `fields::is_everyday` names.
    fn origin_headers(
        &self,
        sent: &'a HeaderMap,
        is_left_out: impl Fn(&HeaderName) -> bool,
    ) -> HeaderList<'a> {
        let Self { request, route, server, .. } = *self;
        let host = Borrowed(route.upstream.host.as_ref().unwrap_or(request.host.header()));
        let mut headers = HeaderList::with_capacity(sent.len() + ADDED_LINES);
        let mut host = Some(host);
        if !sent.contains_key(header::HOST) {
            host.take().into_iter().for_each(|host| headers.push(&header::HOST, host));
        }
        // An alias is as long as its name, which rules out most fields at once.
        let length_bit = |name: &HeaderName| 1u64 << (name.as_str().len() % 64);
        let lengths = named_by_settings(route, server).fold(0, |lengths, name| lengths | length_bit(name));
        let mut has_name_of_ours = false;
        for (name, value) in sent {
            if name == header::HOST {
                host.take().into_iter().for_each(|host| headers.push(name, host));
                continue;
            }
            if lengths != 0 && lengths & length_bit(name) != 0 && is_alias_of_setting(name, route, server) {
                continue;
            }
            if !fields::is_everyday(name) {
                let is_claim = is_claim(name);
                let is_believed = || self.is_trusted(name) || route.keying.written_by_edge.contains(name);
                if fields::is_hop_by_hop(name) || is_left_out(name) || (is_claim && !is_believed()) {
                    continue;
                }
                has_name_of_ours |=
                    is_claim || [&header::VIA, &CDN_LOOP, &REQUEST_ID, &CAPABILITY].contains(&name);
            }
            headers.push(name, Borrowed(value));
        }
        if has_name_of_ours {
            self.own_lines(|name, value, meeting| self.merge(&mut headers, name, value, meeting));
        } else {
            self.own_lines(|name, value, _| headers.push(name, value));
        }
        if let Some(trace) = self.trace {
            headers.insert(&TRACEPARENT, trace.onward.header());
            if trace.caller.is_none() {
                // It would belong to some other trace than the one that begins here.
                headers.remove(&TRACESTATE);
            }
        }
        if let Some(protocol) = &request.upgrade {
            headers.push(&header::CONNECTION, Owned(HeaderValue::from_static("upgrade")));
            headers.push(&header::UPGRADE, Borrowed(protocol));
        }
        if request.conditional || request.ranged {
            remove_conditions_on_own_etag(&mut headers, request, sent);
        }
        headers
    }

    #[inline]
    fn own_lines(&self, mut add: impl FnMut(&'a HeaderName, Cow<'a, HeaderValue>, Meeting)) {
        let Self { request, route, edge, .. } = *self;
        let (address, port, forwarded) = match self.known.filter(|known| known.are_for(request)) {
            Some(known) => (Borrowed(&known.address), Borrowed(&known.port), Borrowed(&known.forwarded)),
            None => {
                let VisitorValues { address, port, forwarded, .. } = VisitorValues::of(request);
                (Owned(address), Owned(port), Owned(forwarded))
            }
        };
        add(&FOR, address.clone(), Meeting::ExtendsChain);
        add(&PROTO, Borrowed(scheme(request)), Meeting::Replaces);
        add(&HOST, Borrowed(request.host.header()), Meeting::Yields);
        add(&PORT, port, Meeting::Yields);
        add(&header::FORWARDED, forwarded, Meeting::Yields);
        add(&REAL_IP, address, Meeting::Yields);
        let id = text_value(request.arrival.id.text().to_vec());
        let by_id = if self.is_trusted(&REQUEST_ID) { Meeting::Yields } else { Meeting::Replaces };
        add(&REQUEST_ID, Owned(id), by_id);
        add(&header::VIA, Borrowed(via(request.version)), Meeting::Follows);
        add(&CDN_LOOP, Borrowed(edge), Meeting::Follows);
        // Replaced, or a visitor could have the origin send ESI markup that we would store as the page.
        add(&CAPABILITY, Borrowed(capability(route)), Meeting::Replaces);
    }

    #[inline(never)]
    fn merge(
        &self,
        headers: &mut HeaderList<'a>,
        name: &'a HeaderName,
        ours: Cow<'a, HeaderValue>,
        meeting: Meeting,
    ) {
        match meeting {
            Meeting::Yields if headers.get(name).is_some() => {}
            Meeting::Follows => headers.append(name, ours),
            Meeting::ExtendsChain if let Some(chain) = headers.joined(name) => {
                let peer = self.request.arrival.peer.to_string();
                headers.insert(name, text_value([&chain, &b", "[..], peer.as_bytes()].concat()));
            }
            _ => headers.set(name, ours),
        }
    }

    /// Applies `request_headers`.
    fn apply_edits(&self, headers: &mut HeaderList<'a>, is_left_out: impl Fn(&HeaderName) -> bool) {
        let edits = &self.route.request_headers;
        for name in &edits.remove {
            headers.remove(name);
        }
        for (name, value) in edits.set.iter().filter(|(name, _)| !is_left_out(name)) {
            headers.set(name, Borrowed(value));
        }
    }

    fn is_trusted(&self, name: &HeaderName) -> bool {
        self.server.trusts(self.request.arrival.peer) && self.server.trusted_headers.contains(name)
    }
}

fn scheme(request: &Request) -> &'static HeaderValue {
    static SCHEMES: [HeaderValue; 2] = [HeaderValue::from_static("http"), HeaderValue::from_static("https")];
    &SCHEMES[usize::from(request.arrival.https)]
}

fn via(version: Version) -> &'static HeaderValue {
    static HTTP_10: HeaderValue = HeaderValue::from_static("1.0 selvedge");
    static HTTP_11: HeaderValue = HeaderValue::from_static("1.1 selvedge");
    static HTTP_2: HeaderValue = HeaderValue::from_static("2 selvedge");
    static HTTP_3: HeaderValue = HeaderValue::from_static("3 selvedge");
    match version {
        Version::HTTP_10 => &HTTP_10,
        Version::HTTP_2 => &HTTP_2,
        Version::HTTP_3 => &HTTP_3,
        _ => &HTTP_11,
    }
}

fn capability(route: &Route) -> &'static HeaderValue {
    static PLAIN: HeaderValue = HeaderValue::from_static("selvedge=\"Surrogate/1.0\"");
    static WITH_ESI: HeaderValue = HeaderValue::from_static("selvedge=\"Surrogate/1.0 ESI/1.0\"");
    if route.bodies.esi == Esi::Off { &PLAIN } else { &WITH_ESI }
}

/// The origin knows nothing of an `ETag` that we made.
fn remove_conditions_on_own_etag(headers: &mut HeaderList<'_>, request: &Request, sent: &HeaderMap) {
    let mut remove = |names: &[HeaderName]| names.iter().for_each(|name| headers.remove(name));
    if request.conditional && conditional::names_own_etag(sent, header::IF_NONE_MATCH) {
        remove(&[header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE]);
    }
    if request.conditional && request.bypass.is_none() && sent.contains_key(header::IF_MATCH) {
        // It names an `ETag` of ours, which only the whole body can be checked against.
        remove(&[header::IF_MATCH, header::IF_UNMODIFIED_SINCE, header::RANGE, header::IF_RANGE]);
    }
    if request.ranged && conditional::names_own_etag(sent, header::IF_RANGE) {
        remove(&[header::IF_RANGE, header::RANGE]);
    }
}

fn set_cookies(headers: &mut HeaderList<'_>, line: Option<Vec<u8>>) {
    match line {
        Some(line) => headers.insert(&header::COOKIE, text_value(line)),
        None => headers.remove(&header::COOKIE),
    }
}

/// Whether an origin could take this field for one that the settings name, though they do not act on it.
fn is_alias_of_setting(name: &HeaderName, route: &Route, server: &Server) -> bool {
    let written = name.as_str().as_bytes();
    named_by_settings(route, server).any(|setting| fields::is_alias(written, setting.as_str().as_bytes()))
        && named_by_settings(route, server).all(|setting| setting != name)
}

#[inline]
fn named_by_settings<'a>(route: &'a Route, server: &'a Server) -> impl Iterator<Item = &'a HeaderName> {
    let edits = &route.request_headers;
    let trusted = if server.trusted_proxies.is_empty() { &[][..] } else { &server.trusted_headers };
    let lists = [&route.keying.headers, &route.keying.credential_headers, &edits.remove, trusted];
    lists.into_iter().flatten().chain(edits.set.iter().map(|(name, _)| name))
}
