//! Which of the `[[compat]]` entries on a port a request is for. Several sites may share one.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::request::Parts;
use http::{HeaderMap, header};
use percent_encoding::percent_decode_str;

use super::pattern;
use crate::admin::access;
use crate::admin::error::ApiError;
use crate::admin::state::Peer;
use crate::config::{Compat, Secret, Site, Sites};
use crate::policy::Host;
use crate::policy::headers::fields;
use crate::policy::request::arrival;

/// Headers in which clients put a token.
const TOKEN_HEADERS: [&str; 3] = ["authorization", "fastly-key", "x-auth-key"];

/// A token says whose a request is. Otherwise it must name its site, or leave no doubt. It is never given to another site
/// than the one that it may mean, since its sender would take that purge for its own.
/// A refusal comes with the entry in whose dialect it is to be said.
pub fn choose<'a>(
    (first, others): (&'a Compat, &[&'a Compat]),
    request: &Parts,
    sites: &Sites,
) -> Result<&'a Compat, (&'a Compat, ApiError)> {
    let entries = || [first].into_iter().chain(others.iter().copied());
    let offered = offered_tokens(&request.headers);
    let accept = |entry: &'a Compat| {
        authorise(request, &offered, entry).map(|()| entry).map_err(|error| (entry, error))
    };
    let allowed: Vec<_> = entries().filter_map(|entry| accept(entry).ok()).collect();
    if entries().all(|entry| entry.site == first.site) {
        return accept(allowed.first().unwrap_or(&first));
    }
    let by_token: Vec<_> = allowed.iter().copied().filter(|entry| !entry.tokens.is_empty()).collect();
    if let Some(entry) = of_one_site(&by_token) {
        return Ok(entry);
    }
    let is_for_the_port = is_addressed_to_the_port(request, first);
    if let Some(site) = named_sites(request, sites, is_for_the_port).next() {
        let own = allowed.iter().copied().chain(entries()).find(|entry| entry.site == site.name);
        let has_none =
            || ApiError::bad_request("the site that the request names has no [[compat]] on this port");
        return own.map_or_else(|| Err((first, has_none())), accept);
    }
    let has_token = TOKEN_HEADERS.iter().any(|name| request.headers.contains_key(*name));
    let error = match of_one_site(&allowed) {
        _ if allowed.is_empty() => return accept(first),
        _ if has_token && by_token.is_empty() => ApiError::unauthorized("the token is wrong"),
        Some(entry) if is_for_the_port => return Ok(entry),
        _ => ApiError::bad_request(
            "several sites share this port, and the request names none of them; send the site's host in `Host`, or \
             give each [[compat]] a token of its own",
        ),
    };
    Err((first, error))
}

fn of_one_site<'a>(entries: &[&'a Compat]) -> Option<&'a Compat> {
    let (first, others) = entries.split_first()?;
    others.iter().all(|other| other.site == first.site).then_some(*first)
}

/// Whether `Host` is only how the sender reaches the edge, and so says nothing of a site.
fn is_addressed_to_the_port(request: &Parts, entry: &Compat) -> bool {
    Host::of_request(&request.uri, request.headers.get(header::HOST), false).is_none_or(|host| {
        let is_address = host.name().trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        is_address || !host.name().contains('.') || host.port() == Some(&entry.port.listen.port().to_string())
    })
}

/// The sites that a request names, most exact first: by Fastly's service or Cloudflare's zone, by the host of what is
/// to be purged, and by `Host`.
fn named_sites<'a>(
    request: &Parts,
    sites: &'a Sites,
    is_for_the_port: bool,
) -> impl Iterator<Item = &'a Site> {
    let path = percent_decode_str(request.uri.path()).decode_utf8_lossy();
    let segments: Vec<_> =
        path.trim_start_matches("/client/v4").split('/').filter(|part| !part.is_empty()).collect();
    let mut hosts = vec![];
    let mut by_id = None;
    match segments[..] {
        // For these the path is a page's.
        _ if request.method.as_str().starts_with("PURGE") || request.method == "BAN" => {}
        ["service" | "zones", id, ..] => by_id = sites.named(id),
        ["purge", "http:" | "https:", host, ..] | ["purge", host, ..] => hosts.push(host.to_owned()),
        ["zones"] => {
            let query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
            hosts.extend(query.filter(|(key, _)| key == "name").map(|(_, name)| name.into_owned()));
        }
        _ => {}
    }
    let by_ban = request.headers.get("x-host").and_then(|value| pattern::literals(value.to_str().ok()?).ok());
    hosts.extend(by_ban.unwrap_or_default());
    let own_host = Host::of_request(&request.uri, request.headers.get(header::HOST), false);
    // The site that takes any host would be named by the edge's own address.
    let by_own_host = own_host
        .and_then(|host| sites.for_host(host.name()))
        .filter(|site| !is_for_the_port || !site.hosts.is_empty());
    let by_target = hosts.into_iter().filter_map(|host| sites.for_host(Host::parse(&host, false)?.name()));
    by_id.into_iter().chain(by_target).chain(by_own_host)
}

/// Where both `allow` and a token are set, both must hold.
fn authorise(request: &Parts, offered: &[Vec<u8>], entry: &Compat) -> Result<(), ApiError> {
    let peer = request.extensions.get::<Peer>().map(|peer| peer.0);
    // Behind a proxy that is inside `allow`, it is the proxy's client that counts.
    let mut senders = [peer].into_iter().chain(arrival::named_addresses(&request.headers));
    let is_allowed = |sender: IpAddr| entry.allow.iter().any(|network| network.contains(&sender));
    if !entry.allow.is_empty()
        && let Some(outsider) = senders.find(|sender| !sender.is_some_and(is_allowed))
    {
        let outsider = outsider.map_or("an unknown address".into(), |address| address.to_string());
        return Err(ApiError::forbidden(format!("{outsider} is not in `allow`")));
    }
    if entry.tokens.is_empty() || entry.tokens.iter().any(|token| token.is_among(offered)) {
        Ok(())
    } else {
        Err(ApiError::unauthorized("the token is missing or wrong"))
    }
}

/// The digests of all that may be a token. Each client has its own place for one, and several let the operator choose
/// the header.
fn offered_tokens(headers: &HeaderMap) -> Vec<Vec<u8>> {
    let basic = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| STANDARD.decode(value.as_bytes().strip_prefix(b"Basic ")?).ok());
    let password =
        basic.as_deref().and_then(|pair| fields::split_once(pair, b':')).map(|(_, password)| password);
    let texts = headers.values().map(|value| value.as_bytes()).chain(access::bearer(headers)).chain(password);
    texts.map(Secret::digest_of).collect()
}
