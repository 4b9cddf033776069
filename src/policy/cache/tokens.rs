//! A response's headers that give a visitor a session or a token, as `Set-Cookie` does. APIs use them where there are no cookies.

use http::{HeaderMap, HeaderName};

/// Such as `X-Auth-Token`, `Cart-Token` and `woocommerce-session`.
pub fn given_by(response: &HeaderMap) -> impl Iterator<Item = &HeaderName> {
    response.keys().filter(|name| is_named_like_token(name.as_str()))
}

fn is_named_like_token(name: &str) -> bool {
    const ENDINGS: [&str; 11] = [
        "token",
        "session",
        "sessionid",
        "session-id",
        "session_id",
        "jwt",
        "authorization",
        "csrf",
        "xsrf",
        "api-key",
        "auth-key",
    ];
    ENDINGS.iter().any(|ending| name.ends_with(ending)) && !is_harmless(name)
}

/// Whether it is about the request that was served, or about the next page of a list.
fn is_harmless(name: &str) -> bool {
    const BEFORE_TOKEN: [&str; 5] = ["page", "next", "nextpage", "continuation", "sync"];
    let last_word =
        name.strip_suffix("token").and_then(|rest| rest.rsplit(['-', '_']).find(|word| !word.is_empty()));
    name.split(['-', '_']).any(|word| matches!(word, "debug" | "trace"))
        || last_word.is_some_and(|word| BEFORE_TOKEN.contains(&word))
}

#[test]
fn a_name_is_known_for_what_it_is() {
    let tokens = "x-auth-token woocommerce-session vendure-auth-token cart-token authorization x-csrf-token x-csrftoken \
        access-token mcp-session-id x-jwt x-nextauth-token x-next-auth-token x-async-token x-page-session x-api-key x-xsrf";
    let others = "surrogate-key x-next-page-token x-ms-continuation x-debug-token x-ratelimit-remaining-tokens \
        access-control-allow-credentials www-authenticate x-session-count x-nextpagetoken x-sync-token";
    for (names, expected) in [(tokens, true), (others, false)] {
        for name in names.split_whitespace() {
            assert_eq!(is_named_like_token(name), expected, "{name}");
        }
    }
}
