//! The guards that a request must pass, and what they do to its response.

use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderValue, Method, Uri, header};
use ipnet::IpNet;
use smallvec::SmallVec;
use url::Url;

use super::arrival::{self, Arrival};
use super::guarded_path::Reading;
use crate::config::{Guard, Route, Server, Site};
use crate::policy::headers::fields;

#[derive(Debug)]
pub struct Guarded {
    pub guards: SmallVec<[Arc<Guard>; 2]>,
    /// It is taken out of the request, so that the page is cached and the origin never sees the password.
    authorization: Option<HeaderValue>,
    /// The request's headers as they came, if `request_headers` may remove one that names a visitor.
    pub(super) unedited: Option<HeaderMap>,
}

impl Guarded {
    /// `route` is the one in force for `path`. A request that writes to `destinations` must pass their guards too.
    pub fn find(site: &Site, route: &Route, path: &str, destinations: &[String]) -> Option<Self> {
        let reading = std::cell::LazyCell::new(|| Reading::of(path, route.upstream.index.as_deref()));
        let others: Vec<_> = destinations.iter().map(|path| Reading::of(path, None)).collect();
        let is_reached =
            |pattern| reading.may_be(pattern) || others.iter().any(|other| other.may_be(pattern));
        let guards: SmallVec<_> = site
            .guards
            .iter()
            .filter(|guard| guard.paths.is_empty() || guard.paths.iter().any(is_reached))
            .cloned()
            .collect();
        (!guards.is_empty()).then_some(Self { guards, authorization: None, unedited: None })
    }

    pub fn takes_password(&self) -> bool {
        self.guards.iter().any(|guard| guard.passwords.is_some())
    }

    pub fn with_password(self, authorization: Option<HeaderValue>) -> Self {
        Self { authorization, ..self }
    }

    /// The client must be admitted, and so must everyone that it says it forwards for. That is never believed in a
    /// request's favour, but a proxy that is inside `allow` does not bring outsiders in with it.
    pub fn admits(&self, arrival: &Arrival, headers: &HeaderMap, server: &Server) -> bool {
        let Arrival { peer, client, .. } = *arrival;
        let headers = self.unedited.as_ref().unwrap_or(headers);
        if self.guards.iter().all(|guard| guard.allow.is_empty() && guard.deny.is_empty()) {
            return true;
        }
        let mut named = arrival::named_addresses(headers).peekable();
        let is_own_proxy = client == peer && (peer.is_loopback() || server.trusts(peer));
        if is_own_proxy && named.peek().is_none() && arrival::is_forwarded(headers) {
            return self.admits_address(Some(client)) && self.admits_address(None);
        }
        let is_hop = |address| client != peer && server.trusts(address);
        // An office's gateway may name a desk in the network behind it.
        let is_behind_client = |address| is_private(address) && !is_private(client);
        let mut visitors =
            named.filter(|named| !named.is_some_and(|address| is_hop(address) || is_behind_client(address)));
        self.admits_address(Some(client)) && visitors.all(|visitor| self.admits_address(visitor))
    }

    /// An address that is not known is in no list.
    fn admits_address(&self, address: Option<IpAddr>) -> bool {
        let has = |networks: &[IpNet]| {
            address.is_some_and(|address| networks.iter().any(|network| network.contains(&address)))
        };
        self.guards.iter().all(|guard| !has(&guard.deny) && (guard.allow.is_empty() || has(&guard.allow)))
    }

    /// The name and the password that were sent (RFC 7617).
    pub fn login(&self) -> Option<(String, Vec<u8>)> {
        let encoded = fields::credentials(self.authorization.as_ref()?, "basic")?;
        let decoded = STANDARD.decode(encoded).ok()?;
        let (name, password) = fields::split_once(&decoded, b':')?;
        Some((str::from_utf8(name).ok()?.into(), password.into()))
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_private() || address.is_loopback() || address.is_link_local(),
        IpAddr::V6(address) => {
            address.is_unique_local() || address.is_loopback() || address.is_unicast_link_local()
        }
    }
}

/// The paths that a MOVE or a COPY may write to. The host is left out, since an origin may ignore it.
pub fn destinations(method: &Method, path: &str, headers: &HeaderMap) -> Vec<String> {
    if !matches!(method.as_str(), "MOVE" | "COPY") {
        return vec![];
    }
    let mut paths = vec![];
    for written in headers.get_all(&fields::DESTINATION) {
        let written = String::from_utf8_lossy(written.as_bytes());
        let resolved = Url::parse(&format!("http://site{path}")).and_then(|base| base.join(&written));
        paths.extend(resolved.map(|url| url.path().to_owned()));
        // An origin may read it without resolving it.
        paths.extend(written.parse::<Uri>().map(|uri| uri.path().to_owned()));
    }
    paths
}

/// Keeps a guarded page out of shared caches nearer the visitor, which know nothing of the guard.
pub fn mark_private(response: &mut HeaderMap) {
    let stays = |member: &&[u8]| {
        let name = fields::split_once(member, b'=').map_or(*member, |(name, _)| name).trim_ascii();
        !["public", "private", "s-maxage"].iter().any(|shared| name.eq_ignore_ascii_case(shared.as_bytes()))
    };
    let members: Vec<_> = [&b"private"[..]]
        .into_iter()
        .chain(fields::list(response, header::CACHE_CONTROL).filter(stays))
        .collect();
    response.insert(header::CACHE_CONTROL, fields::text_value(members.join(&b", "[..])));
    // Other caches let these override `Cache-Control`.
    fields::remove_where(response, |name| {
        let name = name.as_str();
        name.ends_with("-cache-control")
            || matches!(name, "surrogate-control" | "edge-control" | "x-accel-expires")
    });
}
