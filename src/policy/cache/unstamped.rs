//! A copy on disk that has no stamp. It was stored by headers alone, so its record is read again by today's rules.
//! A guessed lifetime needs nothing here, since `FreshnessInfo::freshness` sees that.

use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::freshness::{FreshnessInfo, LifetimeBasis};
use super::{assumptions, storability, tokens};
use crate::clock::Time;
use crate::config::{Route, Stamp};
use crate::policy::headers::cache_control::Binding;
use crate::policy::headers::fields;

/// `headers` are the origin's, without an `ETag` that the edge has added.
pub fn reassess(terms: &mut FreshnessInfo, stamp: &mut Stamp, status: StatusCode, headers: &HeaderMap) {
    let has_lifetime = terms.expires > terms.born || terms.while_revalidating > 0;
    terms.kind = storability::kind_of(status, headers, has_lifetime);
    let came_with_cookie = Binding::of(headers).directives.withheld.contains(&header::SET_COOKIE);
    let may_hold_token = (came_with_cookie && terms.expires_for_known == Time(0))
        || tokens::given_by(headers).next().is_some();
    // A 304 would confirm either of these, so they are fetched whole.
    if may_hold_token || assumptions::is_of_static_build(headers) {
        *stamp = Stamp::UNSAFE;
    } else if matches!(terms.source, LifetimeBasis::Ttl | LifetimeBasis::DefaultTtl)
        && may_be_chosen_for_one(headers)
    {
        *stamp = Stamp::UNSAFE_UNDER_PRESET;
    }
}

/// Whether a copy with this stamp, which is not the route's, is an unstamped one that the route may serve.
#[inline]
pub fn is_let_in(stamp: Stamp, route: &Route) -> bool {
    let is_unstamped = stamp == Stamp::default()
        || (stamp == Stamp::UNSAFE_UNDER_PRESET && !route.lifetimes.only_for_usual_requests);
    is_unstamped && route.first_stamp == route.stamp
}

/// A download may be guarded by address, JSON chosen by a key, and an image without a validator drawn for a session.
fn may_be_chosen_for_one(headers: &HeaderMap) -> bool {
    let media_type = fields::media_type(headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes));
    storability::is_download(headers)
        || media_type.ends_with("json")
        || (media_type.starts_with("image/") && !storability::has_validator(headers))
}
