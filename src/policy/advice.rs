//! What is allowed, and yet costs hits or lets old pages linger. `explain` warns of these.

use http::{HeaderMap, header};

use super::cache_control::Directives;
use super::freshness::{FreshnessInfo, Source};
use super::{Audience, Request, encoding, fields, storability, vary};
use crate::config::Route;

const TRACKING: [&str; 5] = ["utm_", "fbclid", "gclid", "msclkid", "mc_eid"];

/// `kept` is the response's terms and whether it has tags, if it may be stored.
pub fn warnings(
    request: &Request,
    route: &Route,
    response: &HeaderMap,
    kept: Option<(&FreshnessInfo, bool)>,
) -> Vec<String> {
    let mut found = vec![];
    let mut warn = |applies: bool, text: &str| found.extend(applies.then(|| text.to_owned()));
    let varies = |name| vary::names(response).is_some_and(|names| names.contains(&name));
    let media_type = fields::media_type(response.get(header::CONTENT_TYPE).map(|value| value.as_bytes()));
    let is_asset = ["image/", "font/", "video/", "audio/", "css", "javascript"]
        .iter()
        .any(|kind| media_type.contains(kind));
    let keeps_cookies = !route.keying.strip_cookies.iter().any(|pattern| *pattern == "*");
    let sets_cookie = response.contains_key(header::SET_COOKIE) && !route.strip_set_cookie;
    let parameters = || request.target.query().unwrap_or_default().split('&');
    warn(
        varies(header::USER_AGENT),
        "`Vary: User-Agent` stores a copy for every browser version, so most visitors miss. Have the origin drop it.",
    );
    warn(
        varies(header::COOKIE) && keeps_cookies,
        "`Vary: Cookie` stores a copy for every visitor who has a cookie. Set `strip_cookies = [\"*\"]`.",
    );
    warn(
        varies(header::REFERER),
        "`Vary: Referer` stores a copy for every page that links here. Have the origin drop it.",
    );
    warn(
        is_asset && sets_cookie,
        "The origin sets a cookie on an asset, which rarely needs one. Stop that, or set `strip_set_cookie = true` for the path.",
    );
    warn(
        is_asset && request.audience == Audience::Cookie,
        "The request sends cookies for an asset, which rarely needs them. Set `strip_cookies = [\"*\"]` for the path.",
    );
    warn(
        parameters().any(|parameter| TRACKING.iter().any(|name| parameter.starts_with(name))),
        "A tracking parameter is in the key, so each campaign link misses. Set `strip_query`.",
    );
    let directives = Directives::of(response);
    warn(
        !is_asset && sets_cookie && (directives.private || directives.no_store),
        "The response also sets a cookie, which by itself would keep it from being stored.",
    );
    let Some((terms, has_tags)) = kept else { return found };
    warn(
        !storability::has_validator(response),
        "The origin sends no validator (`ETag` or `Last-Modified`), so each refresh fetches the whole body.",
    );
    warn(
        !terms.admits(Audience::Cookie) && keeps_cookies,
        "Visitors with a cookie that is not stripped do not get this copy, since the origin gives it no lifetime. Set `strip_cookies = [\"*\"]`.",
    );
    warn(
        terms.source == Source::LastModified,
        "The lifetime is a guess. Have the origin send one, or set `default_ttl`.",
    );
    warn(
        terms.expires <= terms.received,
        "It has no lifetime left on arrival, so the origin is asked about it for every request.",
    );
    warn(!has_tags && !is_asset, "It has no tags, so only a purge by URL, prefix or host reaches it.");
    warn(
        media_type.contains("html") && route.lifetimes.browser.is_none() && directives.max_age > Some(3600),
        "Browsers may keep this page for over an hour, and no purge reaches them. Use `s-maxage`, or set `browser_ttl`.",
    );
    warn(
        !route.compress && encoding::accepts_gzip(&request.headers) && encoding::is_compressible(response),
        "This text is sent uncompressed. Set `compress = true`.",
    );
    found
}
