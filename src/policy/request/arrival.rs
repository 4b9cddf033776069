//! Who is asking. Only a trusted proxy's claims about the visitor or the URL are believed.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderName, header};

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
    /// Whether the visitor used TLS, to us or to a trusted proxy.
    pub https: bool,
}

impl Arrival {
    pub fn new(peer: IpAddr, tls: bool, headers: &HeaderMap, server: &Server) -> Self {
        let mut arrival = Self { id: RequestId::random(), peer, client: peer, https: tls };
        if !server.trusts(peer) {
            return arrival;
        }
        let claims = |name: &HeaderName, parameter: &[u8]| -> Vec<&[u8]> {
            if server.trusted_headers.contains(name) && headers.contains_key(name) {
                fields::list(headers, name).collect()
            } else if server.trusted_headers.contains(&header::FORWARDED) {
                forwarded_parameters(headers)
                    .filter(|(key, _)| key.eq_ignore_ascii_case(parameter))
                    .map(|p| p.1)
                    .collect()
            } else {
                vec![]
            }
        };
        // Each proxy appends whom it saw, so only what is right of the first stranger can be believed.
        for claimed in claims(&FOR, b"for").into_iter().rev().map_while(address) {
            arrival.client = claimed;
            if !server.trusts(claimed) {
                break;
            }
        }
        if let Some(proto) = claims(&PROTO, b"proto").last() {
            arrival.https = proto.eq_ignore_ascii_case(b"https") || proto.eq_ignore_ascii_case(b"wss");
        }
        arrival
    }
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
        } else if is_claim(name) && !names_client(name) && name != PROTO {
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

/// Fields by which applications let a proxy say who is asking, or for what.
pub fn is_claim(name: &HeaderName) -> bool {
    const CLAIMS: [&str; 8] = [
        "forwarded",
        "proxy",
        "x-real-ip",
        "x-original-url",
        "x-rewrite-url",
        "x-host",
        "x-original-host",
        "x-url-scheme",
    ];
    let text = name.as_str();
    // Most names are ruled out by their first letter.
    if !matches!(text.as_bytes(), [b'f' | b'p' | b'x', ..]) {
        return false;
    }
    let forwarded = (text.starts_with("x-") || text.starts_with("x_")) && text[2..].starts_with("forwarded");
    forwarded || fields::is_spelling_of_any(text, &CLAIMS)
}

fn forwarded_parameters(headers: &HeaderMap) -> impl Iterator<Item = (&[u8], &[u8])> {
    let pairs = fields::list(headers, header::FORWARDED).flat_map(|hop| hop.split(|&byte| byte == b';'));
    pairs.filter_map(|pair| fields::split_once(pair.trim_ascii(), b'=')).map(|(key, value)| {
        (key, value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\"")).unwrap_or(value))
    })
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
