//! A response's headers that give a visitor a session or a token, as `Set-Cookie` does. APIs use them where there are no cookies.

use http::{HeaderMap, HeaderName};

/// Such as `X-Auth-Token`, `Cart-Token` and `woocommerce-session`.
pub fn given_by(response: &HeaderMap) -> impl Iterator<Item = &HeaderName> {
    response.keys().filter(|name| is_named_like_token(name.as_str()))
}

fn is_named_like_token(name: &str) -> bool {
    const ENDINGS: [&str; 8] =
        ["token", "session", "sessionid", "session-id", "session_id", "jwt", "authorization", "csrf"];
    // These are about the next page of a list, or about the request that was served.
    const HARMLESS: [&str; 6] = ["page", "next", "continuation", "sync", "debug", "trace"];
    ENDINGS.iter().any(|ending| name.ends_with(ending)) && !HARMLESS.iter().any(|part| name.contains(part))
}

#[test]
fn a_name_is_known_for_what_it_is() {
    let tokens = "x-auth-token woocommerce-session vendure-auth-token cart-token authorization x-csrf-token x-csrftoken \
        access-token mcp-session-id x-jwt";
    let others = "surrogate-key x-next-page-token x-ms-continuation x-debug-token x-ratelimit-remaining-tokens \
        access-control-allow-credentials www-authenticate x-session-count";
    for (names, expected) in [(tokens, true), (others, false)] {
        for name in names.split_whitespace() {
            assert_eq!(is_named_like_token(name), expected, "{name}");
        }
    }
}
