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

/// A token says whose a request is. Among entries that have the same one, or none, the request must name its site.
/// A refusal comes with the entry in whose dialect it is to be said.
pub fn choose<'a>(
    (first, others): (&'a Compat, &[&'a Compat]),
    request: &Parts,
    sites: &Sites,
) -> Result<&'a Compat, (&'a Compat, ApiError)> {
    let entries = || [first].into_iter().chain(others.iter().copied());
    let offered = offered_tokens(&request.headers);
    let mut allowed: Vec<_> = entries().filter(|entry| authorise(request, &offered, entry).is_ok()).collect();
    let has_token = allowed.iter().any(|entry| !entry.tokens.is_empty());
    allowed.retain(|entry| !has_token || !entry.tokens.is_empty());
    let named = named_sites(request, sites).find_map(|site| {
        let mut own = allowed.iter().copied().chain(entries()).filter(|entry| entry.site == site.name);
        // A site that takes any host is named by every request, which shows nothing if it refuses this one.
        own.find(|entry| !site.hosts.is_empty() || authorise(request, &offered, entry).is_ok())
    });
    let is_allowed = |entry: &Compat| allowed.iter().any(|other| other.site == entry.site);
    let chosen = match (named, &allowed[..]) {
        (Some(named), _) if is_allowed(named) || !has_token => named,
        (_, []) => first,
        (_, [one, rest @ ..]) if rest.iter().all(|entry| entry.site == one.site) => one,
        (_, [one, ..]) => {
            let advice = "several sites share this port, and the request names none of them; send the site's \
                          host in `Host`, or give each [[compat]] a token of its own";
            return Err((one, ApiError::bad_request(advice)));
        }
    };
    authorise(request, &offered, chosen).map(|()| chosen).map_err(|error| (chosen, error))
}

/// The sites that a request names, most exact first: by Fastly's service or Cloudflare's zone, by the host of what is
/// to be purged, and by `Host`.
fn named_sites<'a>(request: &Parts, sites: &'a Sites) -> impl Iterator<Item = &'a Site> {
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
    let hosts = hosts.into_iter().filter_map(|host| Host::parse(&host, false)).chain(own_host);
    by_id.into_iter().chain(hosts.filter_map(|host| sites.for_host(host.name())))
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
