//! `browser_ttl`: the lifetime that browsers are given in place of the origin's.

use http::{HeaderMap, header};

use super::freshness::{FreshnessInfo, ResponseKind};
use crate::clock::Time;
use crate::config::Route;
use crate::policy::headers::fields;

/// For a response below 400 that may be stored on `terms`. It `is_private` if a later cache could give it to the wrong
/// visitor. Returns whether the response's age now starts anew.
#[inline]
pub fn apply(
    route: &Route,
    terms: &FreshnessInfo,
    is_private: bool,
    headers: &mut HeaderMap,
    now: Time,
) -> bool {
    let Some(value) = route.lifetimes.browser.as_ref().filter(|_| !terms.restricts_clients) else {
        return false;
    };
    let has_origins_lifetime = terms.expires_for_known > Time(0);
    if route.lifetimes.browser_skips_assets && terms.kind == ResponseKind::Asset && has_origins_lifetime {
        return false;
    }
    let prefix: &[u8] = if is_private { b"private, " } else { b"" };
    let suffix: &[u8] = if terms.no_transform { b", no-transform" } else { b"" };
    headers.insert(header::CACHE_CONTROL, fields::text_value([prefix, value.as_bytes(), suffix].concat()));
    headers.remove(header::EXPIRES);
    // Browsers subtract the age that these two give, which would eat the lifetime just set.
    headers.insert(header::DATE, fields::date_value(now));
    headers.remove(header::AGE);
    true
}
