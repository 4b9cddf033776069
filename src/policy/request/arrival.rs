//! Who is asking. Only a trusted proxy's claims about the visitor or the URL are believed. With none configured, a proxy on
//! this machine is believed about the scheme.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderName, header};

use super::claims::{is_about_address, is_claim};
use crate::config::Server;
use crate::observe::RequestId;
use crate::policy::headers::fields;

pub static FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub static PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub static REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// What the server knows of a request beyond its head.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub id: RequestId,
    pub peer: IpAddr,
    /// The visitor: the peer, or whom a trusted proxy speaks for.
    pub client: IpAddr,
    /// Whether the visitor used TLS, to us or to a proxy that is believed.
    pub https: bool,
    /// Whether the peer came straight to a TLS address of ours, with no balancer's PROXY header or Unix socket between.
    pub could_use_udp: bool,
}

impl Arrival {
    pub fn new(peer: IpAddr, tls: bool, headers: &HeaderMap, server: &Server) -> Self {
        let mut arrival =
            Self { id: RequestId::random(), peer, client: peer, https: tls, could_use_udp: false };
        if !server.trusts(peer) {
            if server.believes_local_scheme && peer.is_loopback() {
                arrival.https = claims_https(headers).unwrap_or(tls);
            }
            return arrival;
        }
        let claims = |name: &HeaderName, parameter: &'static [u8]| -> Vec<&[u8]> {
            if server.trusted_headers.contains(name) && headers.contains_key(name) {
                fields::list(headers, name).collect()
            } else if server.trusted_headers.contains(&header::FORWARDED) {
                forwarded_values(headers, parameter).collect()
            } else {
                vec![]
            }
        };
        let mut clients = claims(&FOR, b"for");
        if clients.is_empty() {
            let gives_client = |name: &&HeaderName| {
                *name != header::FORWARDED
                    && fields::CLIENT_ADDRESSES.contains(&name.as_str())
                    && headers.contains_key(*name)
            };
            let name = server.trusted_headers.iter().find(gives_client);
            clients.extend(name.into_iter().flat_map(|name| fields::list(headers, name)));
        }
        // Each proxy appends whom it saw, so only what is right of the first stranger can be believed.
        for claimed in clients.into_iter().rev().map_while(address) {
            arrival.client = claimed;
            if !server.trusts(claimed) {
                break;
            }
        }
        if let Some(proto) = claims(&PROTO, b"proto").last() {
            arrival.https = is_secure(proto);
        }
        arrival
    }
}

/// What a proxy that nobody has described to us says of the scheme, in any of the usual ways. `X-Forwarded-Proto` goes
/// first, since a proxy that sets it may pass on the others from its client.
#[inline]
fn claims_https(headers: &HeaderMap) -> Option<bool> {
    let mut claimed = None;
    // One pass costs less than a lookup of each.
    for name in headers.keys() {
        let said = match name.as_str() {
            "x-forwarded-proto" => return fields::list(headers, name).last().map(is_secure),
            "forwarded" => forwarded_values(headers, b"proto").last(),
            "x-forwarded-scheme"
            | "x-forwarded-protocol"
            | "x-forwarded-ssl"
            | "x-scheme"
            | "x-url-scheme"
            | "front-end-https" => fields::list(headers, name).last(),
            _ => continue,
        };
        claimed = claimed.or(said.map(is_secure));
    }
    claimed
}

fn is_secure(claim: &[u8]) -> bool {
    ["https", "wss", "ssl", "on"].iter().any(|secure| claim.eq_ignore_ascii_case(secure.as_bytes()))
}

/// Every address that a request says it is forwarded for, believed or not. `None` is one that cannot be read.
pub fn named_addresses(headers: &HeaderMap) -> impl Iterator<Item = Option<IpAddr>> {
    let lines = headers.iter().filter(|(name, _)| fields::CLIENT_ADDRESSES.contains(&name.as_str()));
    let written = lines.flat_map(|(name, line)| {
        // Quotes are not heeded, since one from the client would hide what its proxy appends.
        let parts = line.as_bytes().split(|byte| matches!(byte, b',' | b';')).map(<[u8]>::trim_ascii);
        parts.filter(|part| !part.is_empty()).filter_map(move |part| match *name {
            header::FORWARDED => fields::split_once(part, b'=')
                .filter(|(key, _)| key.eq_ignore_ascii_case(b"for"))
                .map(|(_, value)| unquoted(value)),
            _ => Some(part),
        })
    });
    written.map(address)
}

/// Whether a request shows that a proxy has forwarded it.
pub fn is_forwarded(headers: &HeaderMap) -> bool {
    headers.keys().filter(|name| !fields::is_everyday(name)).map(HeaderName::as_str).any(|name| {
        name == "via" || name.starts_with("x-forwarded-") || fields::CLIENT_ADDRESSES.contains(&name)
    })
}

/// A trusted proxy's claims about the URL. They reach the origin, so they belong in the key.
pub fn keyed_claims<'a>(
    headers: &'a HeaderMap,
    peer: IpAddr,
    server: &'a Server,
) -> Vec<(&'a [u8], &'a [u8])> {
    let mut claims = vec![];
    if !server.trusts(peer) {
        return claims;
    }
    for name in &server.trusted_headers {
        if name == header::FORWARDED {
            let about_url =
                |key: &[u8]| !key.eq_ignore_ascii_case(b"for") && !key.eq_ignore_ascii_case(b"by");
            claims.extend(forwarded_parameters(headers).filter(|(key, _)| about_url(key)));
        } else if name != FOR && name != PROTO && is_claim(name) && !is_about_address(name) {
            claims.extend(
                headers.get_all(name).iter().map(|value| (name.as_str().as_bytes(), value.as_bytes())),
            );
        }
    }
    claims
}

/// Whether we fill this field with the visitor's address.
pub fn names_client(name: &HeaderName) -> bool {
    name == FOR || name == REAL_IP || name == header::FORWARDED
}

fn forwarded_values<'a>(headers: &'a HeaderMap, parameter: &'static [u8]) -> impl Iterator<Item = &'a [u8]> {
    forwarded_parameters(headers)
        .filter(|(key, _)| key.eq_ignore_ascii_case(parameter))
        .map(|(_, value)| value)
}

fn forwarded_parameters(headers: &HeaderMap) -> impl Iterator<Item = (&[u8], &[u8])> {
    let pairs = fields::list(headers, header::FORWARDED).flat_map(|hop| hop.split(|&byte| byte == b';'));
    pairs
        .filter_map(|pair| fields::split_once(pair.trim_ascii(), b'='))
        .map(|(key, value)| (key, unquoted(value)))
}

fn unquoted(value: &[u8]) -> &[u8] {
    value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\"")).unwrap_or(value)
}

fn address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let bare = text.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    bare.or_else(|| Some(text.parse::<SocketAddr>().ok()?.ip())).map(|address| address.to_canonical())
}

/// The address by which a client is counted. One subscriber holds a whole IPv6 /64.
pub fn subscriber(client: IpAddr) -> IpAddr {
    match client {
        IpAddr::V6(address) => std::net::Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
