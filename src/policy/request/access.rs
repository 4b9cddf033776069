//! The guards that a request must pass, and what they do to its response.

use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderValue, Method, Uri, header};
use ipnet::IpNet;
use smallvec::SmallVec;
use url::Url;

use super::guarded_path::Reading;
use crate::config::{Guard, Route, Site};
use crate::policy::headers::fields;

#[derive(Debug)]
pub struct Guarded {
    pub guards: SmallVec<[Arc<Guard>; 2]>,
    /// It is taken out of the request, so that the page is cached and the origin never sees the password.
    authorization: Option<HeaderValue>,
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
        (!guards.is_empty()).then_some(Self { guards, authorization: None })
    }

    pub fn takes_password(&self) -> bool {
        self.guards.iter().any(|guard| guard.passwords.is_some())
    }

    pub fn with_password(self, authorization: Option<HeaderValue>) -> Self {
        Self { authorization, ..self }
    }

    pub fn admits(&self, client: IpAddr) -> bool {
        let has = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&client));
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
