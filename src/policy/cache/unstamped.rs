//! A copy on disk that has no stamp. It was stored by headers alone, so its record is read again by today's rules.
//! A guessed lifetime needs nothing here, since `FreshnessInfo::freshness` sees that.

use http::{HeaderMap, StatusCode, header};

use super::freshness::FreshnessInfo;
use super::{assumptions, storability};
use crate::clock::Time;
use crate::config::Stamp;
use crate::policy::headers::cache_control::Binding;

pub fn reassess(terms: &mut FreshnessInfo, stamp: &mut Stamp, status: StatusCode, headers: &HeaderMap) {
    let has_lifetime = terms.expires > terms.born || terms.while_revalidating > 0;
    terms.kind = storability::kind_of(status, headers, has_lifetime);
    let came_with_cookie = Binding::of(headers).directives.withheld.contains(&header::SET_COOKIE);
    let may_hold_token = came_with_cookie && terms.expires_for_known == Time(0);
    // A 304 would confirm either of these, so they are fetched whole.
    if may_hold_token || assumptions::is_of_static_build(headers) {
        *stamp = Stamp::UNSAFE;
    }
}
