//! Refreshing a stored head from a 304 or a response to HEAD (RFC 9111, 3.2, 4.3.4 and 4.3.5).

use http::{HeaderMap, HeaderName, header};

use super::vary;
use crate::policy::headers::conditional::{Validators, weakly_equal};
use crate::policy::headers::fields;

/// Whether `newer` describes the stored body. If not, the body must be fetched again.
pub fn confirms(stored: &HeaderMap, newer: &HeaderMap) -> bool {
    let old = Validators::of(stored);
    let new = Validators::of(newer);
    let same_validator = match (old.etag, new.etag, old.last_modified, new.last_modified) {
        (Some(old), Some(new), ..) => weakly_equal(old, new),
        (.., Some(old), Some(new)) => {
            old == new || fields::date(old).is_some_and(|old| Some(old) == fields::date(new))
        }
        _ => true,
    };
    // Servers that add `Vary: Accept-Encoding` while compressing often leave it off a 304.
    let varies_on = |headers| {
        vary::names(headers)
            .map(|names| names.into_iter().filter(|name| name != header::ACCEPT_ENCODING).collect::<Vec<_>>())
    };
    same_validator && (!newer.contains_key(header::VARY) || varies_on(stored) == varies_on(newer))
}

/// As `confirms`, but a 200 to HEAD vouches for nothing by itself, so all that it says must agree.
pub fn head_confirms(stored: &HeaderMap, length: u64, newer: &HeaderMap) -> bool {
    let stated_length = newer.get(header::CONTENT_LENGTH).map(|value| fields::number(value.as_bytes()));
    [header::ETAG, header::LAST_MODIFIED]
        .iter()
        .all(|name| newer.get(name).is_none_or(|new| stored.get(name) == Some(new)))
        && stated_length.is_none_or(|stated| stated == Some(length))
        && confirms(stored, newer)
}

pub fn merge(stored: &mut HeaderMap, newer: &HeaderMap) {
    // The stored bytes are described by these, and stay as they are.
    let describes_body = |name: &HeaderName, stored: &HeaderMap| match *name {
        header::CONTENT_LENGTH | header::CONTENT_ENCODING | header::CONTENT_RANGE | header::VARY => true,
        header::ETAG => stored.contains_key(header::ETAG),
        _ => matches!(name.as_str(), "content-md5" | "content-digest" | "repr-digest"),
    };
    for name in newer.keys() {
        if !describes_body(name, stored) {
            stored.remove(name);
            for value in newer.get_all(name) {
                stored.append(name, value.clone());
            }
        }
    }
}
