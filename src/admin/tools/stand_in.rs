//! Explaining a request that has been seen. The edge keeps no visitor's headers, so it makes up one with the same effect.

use http::request::Parts;
use http::{HeaderName, HeaderValue, header};

use super::typed_url::request_of;
use crate::config::{Config, Glob, Site};
use crate::observe::Reason;
use crate::policy::Arrival;

/// Stands for a value, and for the `*` in a pattern.
const MADE_UP: &str = "example";

/// A header that gives the request this reason. `costly` names the cookies that have kept the site's requests from hits.
/// Credentials are never made up, since the origin would be sent them.
pub fn header_for(
    reason: Reason,
    (head, arrival): (&Parts, Arrival),
    site: &Site,
    costly: &[String],
    config: &Config,
) -> Option<(HeaderName, HeaderValue)> {
    let bypasses = || config.sites.routes_of(site).iter().map(|route| &route.bypass);
    let name_like = |pattern: &Glob| pattern.to_string().replace('*', MADE_UP);
    let has_the_effect = |(name, value): &(HeaderName, HeaderValue)| {
        let mut head = head.clone();
        head.headers.append(name, value.clone());
        request_of(head, arrival, config).is_ok_and(|request| request.bypass == Some(reason))
    };
    match reason {
        Reason::RequestCookie if costly.is_empty() => cookies(&[MADE_UP.into()]),
        Reason::RequestCookie => cookies(costly),
        Reason::BypassCookie => bypasses()
            .flat_map(|bypass| bypass.cookies.iter().flatten())
            .filter_map(|pattern| cookies(&[name_like(pattern)]))
            .find(has_the_effect),
        Reason::BypassHeader => bypasses()
            .flat_map(|bypass| bypass.headers.iter().flatten())
            .filter_map(|pattern| Some((name_like(pattern).parse().ok()?, HeaderValue::from_static(MADE_UP))))
            .find(has_the_effect),
        _ => None,
    }
}

fn cookies(names: &[String]) -> Option<(HeaderName, HeaderValue)> {
    let pairs: Vec<_> = names.iter().map(|name| format!("{name}={MADE_UP}")).collect();
    Some((header::COOKIE, pairs.join("; ").parse().ok()?))
}
