//! A client's conditions, judged against the response that we hold (RFC 9110, 13; RFC 9111, 4.3.2).

use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::fields;

const OWN_ETAG_BYTES: usize = 18;

/// The fields of a response that conditions refer to.
#[derive(Clone, Copy, Default)]
pub struct Validators<'a> {
    pub etag: Option<&'a [u8]>,
    pub last_modified: Option<&'a [u8]>,
    pub date: Option<&'a [u8]>,
}

impl<'a> Validators<'a> {
    pub fn of(response: &'a HeaderMap) -> Self {
        Self::from_lookup(|name| response.get(name).map(|value| value.as_bytes()))
    }

    pub fn from_lookup(get: impl Fn(&HeaderName) -> Option<&'a [u8]>) -> Self {
        Self {
            etag: get(&header::ETAG),
            last_modified: get(&header::LAST_MODIFIED),
            date: get(&header::DATE),
        }
    }

    /// Whether the client already has this response.
    pub fn not_modified(&self, request: &HeaderMap) -> bool {
        if request.contains_key(header::IF_NONE_MATCH) {
            let is_ours = |tag: &[u8]| tag == b"*" || self.etag.is_some_and(|etag| weakly_equal(tag, etag));
            return fields::list(request, header::IF_NONE_MATCH).any(is_ours);
        }
        let modified = self.last_modified.or(self.date).and_then(fields::date);
        fields::date_of(request, header::IF_MODIFIED_SINCE)
            .zip(modified)
            .is_some_and(|(since, modified)| modified <= since)
    }

    /// Whether `If-Match`, if there is one, names this response (RFC 9110, 13.1.1). A range needs exactly these bytes.
    /// Otherwise the weak form will do, which is what a client has that got them compressed.
    pub fn is_matched_by(&self, request: &HeaderMap, is_for_range: bool) -> bool {
        let is_ours = |tag: &[u8]| match self.etag {
            _ if tag == b"*" => true,
            Some(_) if is_for_range => self.strong_etag() == Some(tag),
            Some(etag) => weakly_equal(tag, etag),
            None => false,
        };
        !request.contains_key(header::IF_MATCH) || fields::list(request, header::IF_MATCH).any(is_ours)
    }

    /// Whether `If-Range`, if there is one, names exactly these bytes (RFC 9110, 13.1.5).
    pub fn range_applies(&self, request: &HeaderMap) -> bool {
        let Some(condition) = request.get(header::IF_RANGE).map(|value| value.as_bytes()) else {
            return true;
        };
        self.strong_etag() == Some(condition) || self.strong_date() == Some(condition)
    }

    pub fn strong_etag(&self) -> Option<&'a [u8]> {
        self.etag.filter(|etag| !etag.starts_with(b"W/"))
    }

    /// RFC 9110, 8.8.2.2: a file may change twice within the second in which it was served.
    pub fn strong_date(&self) -> Option<&'a [u8]> {
        self.last_modified.filter(|modified| {
            fields::date(modified).zip(self.date.and_then(fields::date)).is_some_and(|(m, d)| m < d)
        })
    }
}

/// An `ETag` from a body's digest, of a length that no common hash has, so that we can tell it later.
pub fn own_etag(digest: &[u8]) -> HeaderValue {
    fields::text_value(format!("\"{}\"", hex::encode(&digest[..OWN_ETAG_BYTES])))
}

/// Whether a condition names an `ETag` that we made, which the origin must not see.
pub fn names_own_etag(request: &HeaderMap, condition: HeaderName) -> bool {
    let is_ours = |tag: &[u8]| match tag.strip_prefix(b"W/").unwrap_or(tag) {
        [b'"', digits @ .., b'"'] => {
            digits.len() == OWN_ETAG_BYTES * 2 && digits.iter().all(u8::is_ascii_hexdigit)
        }
        _ => false,
    };
    fields::list(request, condition).any(is_ours)
}

pub fn weakly_equal(a: &[u8], b: &[u8]) -> bool {
    a.strip_prefix(b"W/").unwrap_or(a) == b.strip_prefix(b"W/").unwrap_or(b)
}

/// Removes the fields that describe a body, which a 304 does not have (RFC 9110, 15.4.5).
pub fn trim_to_304(headers: &mut HeaderMap) {
    for name in [
        header::CONTENT_LENGTH,
        header::CONTENT_RANGE,
        header::CONTENT_TYPE,
        header::CONTENT_ENCODING,
        header::CONTENT_LANGUAGE,
    ] {
        headers.remove(name);
    }
}

/// For a 412 or a 416 that answers in place of the response. What describes its body goes, and so does what would let a
/// later cache keep this in its place. The rest stays, such as the CORS fields without which a script cannot read the status.
pub fn trim_to_refusal(headers: &mut HeaderMap) {
    fields::remove_where(headers, |name| match name.as_str() {
        "etag" | "last-modified" | "expires" | "edge-control" | "x-accel-expires" | "trailer" => true,
        name if name.starts_with("content-security-policy") => false,
        name => name.starts_with("content-") || name.ends_with("cache-control") || name.ends_with("digest"),
    });
}
