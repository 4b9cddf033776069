//! Content codings. The origin is only ever offered gzip or nothing for a response that may be
//! stored, so the many spellings of `Accept-Encoding` cost at most two fetches, and browsers one.

use http::{HeaderMap, HeaderValue, header};

use super::fields;
use crate::config::Route;

/// Below this, a coding's own framing eats the gain.
pub const MIN_COMPRESSED_LENGTH: u64 = 256;

/// In our order of preference.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    Brotli,
    Zstd,
    Gzip,
}

impl Coding {
    pub const ALL: [Self; 3] = [Self::Brotli, Self::Zstd, Self::Gzip];

    pub fn token(self) -> &'static str {
        match self {
            Self::Brotli => "br",
            Self::Zstd => "zstd",
            Self::Gzip => "gzip",
        }
    }

    /// Makes a response's fields fit its body in this coding.
    pub fn describe(self, headers: &mut HeaderMap) {
        headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static(self.token()));
        // RFC 9110, 8.8.3.3: other bytes may not share a strong validator.
        if let Some(etag) = headers.get_mut(header::ETAG).filter(|etag| !etag.as_bytes().starts_with(b"W/")) {
            *etag = fields::text_value([b"W/", etag.as_bytes()].concat());
        }
        fields::remove_where(headers, |name| {
            matches!(name.as_str(), "accept-ranges" | "content-md5" | "content-digest" | "repr-digest")
        });
    }

    /// The coding that a request weighs highest, unless it prefers none.
    pub fn preferred(request: &HeaderMap) -> Option<Self> {
        let (weights, identity) = weights(request);
        let best = Self::ALL.into_iter().rev().max_by_key(|coding| weights[*coding as usize])?;
        (weights[best as usize] >= identity.max(1)).then_some(best)
    }
}

pub fn accepts_gzip(request: &HeaderMap) -> bool {
    weights(request).0[Coding::Gzip as usize] > 0
}

/// Where we compress, we want the plain bytes.
pub fn wants_gzip_from_origin(request: &HeaderMap, route: &Route) -> bool {
    !route.compress && accepts_gzip(request)
}

pub fn offer(gzip: bool) -> HeaderValue {
    HeaderValue::from_static(if gzip { "gzip" } else { "identity" })
}

pub fn is_encoded(response: &HeaderMap) -> bool {
    fields::list(response, header::CONTENT_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"identity"))
}

pub fn is_compressible(response: &HeaderMap) -> bool {
    const ENDINGS: [&str; 8] = ["json", "xml", "javascript", "/wasm", "/ttf", "/otf", "icon", "mpegurl"];
    let media_type = fields::media_type(response.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes));
    // Their messages are framed, and compressed one by one if at all.
    let is_rpc_stream =
        ["application/grpc", "application/connect+"].iter().any(|start| media_type.starts_with(start));
    !is_encoded(response)
        && !is_rpc_stream
        && (media_type.starts_with("text/") || ENDINGS.iter().any(|end| media_type.ends_with(end)))
}

/// The weight of each coding, and the weight given to `identity` by name.
fn weights(request: &HeaderMap) -> ([u16; 3], u16) {
    let (mut named, mut others, mut identity) = ([None; 3], 0, 0);
    for (name, weight) in fields::list(request, header::ACCEPT_ENCODING).map(fields::weighted) {
        match Coding::ALL.into_iter().find(|coding| name.eq_ignore_ascii_case(coding.token().as_bytes())) {
            Some(coding) => named[coding as usize] = Some(weight),
            None if name == b"*" => others = weight,
            None if name.eq_ignore_ascii_case(b"identity") => identity = weight,
            None => {}
        }
    }
    (named.map(|weight| weight.unwrap_or(others)), identity)
}
