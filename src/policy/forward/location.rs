//! URLs in `Location` and `Content-Location`: where they point, and the redirects we make ourselves.

use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, StatusCode, header};

use crate::config::{OriginUrl, Route, Sites};
use crate::policy::headers::fields;
use crate::policy::request::query;
use crate::policy::{Host, Request};

/// The edge answers these itself, on every site.
pub const OWN_PATHS: &str = "/.selvedge/";
pub const ACME_PATHS: &str = "/.well-known/acme-challenge/";

/// The host by which the visitor would reach `url`, if that is on the request's site. An application may also write
/// its links with the name by which the edge reaches it.
pub fn host_on_site(request: &Request, sites: &Sites, url: &url::Url) -> Option<Host> {
    let name = url.host_str().filter(|_| matches!(url.scheme(), "http" | "https"))?.trim_end_matches('.');
    let route = &sites.routes[request.route];
    let sent = || Host::parse(route.upstream.host.as_ref()?.to_str().ok()?, false);
    if name == request.host.name() {
        Some(request.host.clone())
    } else if is_listed(name, route, sites) {
        let port = request.host.port().map_or(String::new(), |port| format!(":{port}"));
        Host::parse(&format!("{name}{port}"), request.arrival.https)
    } else {
        let is_origin =
            route.upstream.all_origins().any(|origin| origin.is_web_server() && origin.host == name)
                || sent().is_some_and(|sent| sent.name() == name);
        is_origin.then(|| request.host.clone())
    }
}

/// The target that a reference names, if it is on the request's own host (RFC 9111, 4.4).
pub fn target_on_same_host(request: &Request, reference: &HeaderValue) -> Option<String> {
    let (host, target) = resolve(request, reference)?;
    (host == request.host).then_some(target)
}

/// The host and target that a reference names, if that is on the request's site.
pub fn on_same_site(
    request: &Request,
    route: &Route,
    sites: &Sites,
    reference: &HeaderValue,
) -> Option<(Host, String)> {
    let (host, target) = resolve(request, reference)?;
    (is_listed(host.name(), route, sites) || host.name() == request.host.name()).then_some((host, target))
}

/// Whether the route's site has `name` in its `hosts`. One without any takes every name, which says nothing of a URL.
fn is_listed(name: &str, route: &Route, sites: &Sites) -> bool {
    sites.for_host(name).is_some_and(|site| site.id == route.site_id && !site.hosts.is_empty())
}

/// The visitor's form of a URL that names the origin by its own address, or by `origin_host`.
pub(super) fn with_visitors_host(
    request: &Request,
    route: &Route,
    sites: &Sites,
    reference: &HeaderValue,
) -> Option<HeaderValue> {
    let (scheme, rest) = str::from_utf8(reference.as_bytes()).ok()?.split_once("//")?;
    let https = match &*scheme.to_ascii_lowercase() {
        "http:" => false,
        "https:" => true,
        "" => request.arrival.https,
        _ => return None,
    };
    let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let host = Host::parse(authority, https)?;
    let sent = route.upstream.host.as_ref().and_then(|sent| Host::parse(sent.to_str().ok()?, https));
    let names_origin = |origin: &OriginUrl| {
        let has_its_port = host.port().is_some_and(|port| port.parse() == Ok(origin.port));
        let is_sent_host =
            sent.as_ref().is_some_and(|sent| *sent == host || (sent.name() == host.name() && has_its_port));
        // A redirect to another scheme would become a redirect to itself.
        origin.is_web_server()
            && (origin.https == https || request.arrival.https == https)
            && (is_sent_host || origin.authority() == host.as_str())
    };
    let is_public = host == request.host
        || (host.port().is_none() && sites.for_host(host.name()).is_some_and(|site| !site.hosts.is_empty()));
    let url = format!("{}://{}{target}", request.scheme(), request.host.as_str());
    (!is_public && route.upstream.all_origins().any(names_origin)).then(|| fields::text_value(url))
}

/// Marks a response to a request that had its whole query. If a redirect leaves a parameter out, the origin meant that.
#[derive(Clone, Copy)]
pub struct SawWholeQuery;

/// Puts the parameters that `strip_query` took back on a redirect within the site.
pub fn restore_query(
    request: &Request,
    route: &Route,
    sites: &Sites,
    response: &mut HeaderMap,
) -> Option<()> {
    let location = response.get(header::LOCATION)?;
    on_same_site(request, route, sites, location)?;
    let text = str::from_utf8(location.as_bytes()).ok()?;
    let (url, fragment) = text.split_at(text.find('#').unwrap_or(text.len()));
    let present: Vec<_> =
        url.split_once('?').into_iter().flat_map(|(_, query)| query.split('&')).map(query::name).collect();
    let mut url = url.to_owned();
    for parameter in
        request.stripped_query().split('&').filter(|parameter| !present.contains(&query::name(parameter)))
    {
        url.push(if url.contains('?') { '&' } else { '?' });
        url.push_str(parameter);
    }
    response.insert(header::LOCATION, fields::text_value(url + fragment));
    Some(())
}

/// Marks a redirect that the edge has made in an origin's place. Its `Location` is the visitor's already.
#[derive(Clone, Copy)]
pub struct MadeForVisitor;

/// The same target as a folder's, unless it is one already.
pub fn with_final_slash(target: &PathAndQuery) -> Option<PathAndQuery> {
    // Two slashes would begin a host.
    let path = target.path().trim_start_matches(['/', '\\']);
    if path.is_empty() || path.ends_with('/') {
        return None;
    }
    let query = target.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("/{path}/{query}").try_into().ok()
}

/// The same URL over TLS on `port`.
pub fn https_redirect(request: &Request, port: u16) -> (StatusCode, HeaderValue) {
    // A request that names no port came to port 80, perhaps mapped; 443 is then mapped likewise.
    let port = if port == 443 || request.host.port().is_none() { String::new() } else { format!(":{port}") };
    (
        StatusCode::PERMANENT_REDIRECT,
        fields::text_value(format!("https://{}{port}{}", request.host.name(), request.target)),
    )
}

fn resolve(request: &Request, reference: &HeaderValue) -> Option<(Host, String)> {
    let reference = str::from_utf8(reference.as_bytes()).ok()?;
    let url = url::Url::parse(&request.url()).ok()?.join(reference).ok()?;
    let authority = &url[url::Position::BeforeHost..url::Position::AfterPort];
    // Resolving re-encodes some characters, and keys are made from targets as they were sent.
    let as_sent =
        reference.starts_with('/') && !reference.starts_with("//") && !reference.contains(['#', '\\']);
    let target = if as_sent { reference } else { &url[url::Position::BeforePath..url::Position::AfterQuery] };
    Some((Host::parse(authority, url.scheme() == "https")?, target.to_owned()))
}
