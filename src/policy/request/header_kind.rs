//! What the name of a request's header says of it.

use http::{HeaderMap, HeaderName};

use crate::policy::headers::fields;

pub static REQUESTED_WITH: HeaderName = HeaderName::from_static("x-requested-with");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeaderKind {
    /// Browsers, curl or proxies send it by themselves.
    Usual,
    /// It commonly chooses the response, and origins commonly leave it out of `Vary`. So it joins the key.
    Choosing,
    /// It is named like a key, a token, a secret, a session or a user.
    Credential,
    /// Somebody's program has added it, so the origin may read it.
    Unusual,
}

impl HeaderKind {
    #[inline(always)]
    pub fn of(name: &HeaderName) -> Self {
        if fields::is_everyday(name) { Self::Usual } else { Self::of_rarer(name.as_str()) }
    }

    fn of_rarer(name: &str) -> Self {
        if is_usual(name) {
            return Self::Usual;
        }
        // Many origins read `Turbo_Frame` as `Turbo-Frame`.
        let name: String = name.bytes().map(fields::as_hyphen).map(char::from).collect();
        if is_choosing(&name) {
            Self::Choosing
        } else if is_named_like_credential(&name) {
            Self::Credential
        } else if is_for_tracing(&name) || has_proxys_prefix(&name) {
            Self::Usual
        } else if names_customer(&name) {
            Self::Choosing
        } else if name.starts_with("sec-") {
            // A script cannot set these, so they are the browser's own, or a gateway's.
            Self::Usual
        } else {
            Self::Unusual
        }
    }
}

/// Android's web view sends its application's name in `X-Requested-With`, as in `com.example.app`. In the key, that would
/// cost a copy for each application. So it is left out of fetches for the store instead.
#[inline]
pub fn is_from_web_view(request: &HeaderMap) -> bool {
    request.get(&REQUESTED_WITH).is_some_and(|value| value.as_bytes().contains(&b'.'))
}

/// Beside those of `fields::is_everyday`.
#[rustfmt::skip]
fn is_usual(name: &str) -> bool {
    match name {
        // Browsers and curl
        "accept-charset" | "connection" | "keep-alive" | "te" | "upgrade" | "http2-settings"
        | "dnt" | "cache-control" | "pragma" | "range" | "if-range" | "if-match" | "if-none-match"
        | "if-modified-since" | "if-unmodified-since" | "content-length" | "content-type" | "content-encoding"
        | "content-language" | "transfer-encoding" | "expect" | "purpose" | "x-purpose" | "x-moz" | "save-data"
        | "service-worker" | "alt-used" | "available-dictionary" | "dictionary-id" | "early-data" | "from"
        | "device-memory" | "downlink" | "dpr" | "ect" | "rtt" | "viewport-width" | "width" | "x-client-data"
        | "x-playback-session-id" => true,
        // Proxies
        "via" | "forwarded" | "x-real-ip" | "true-client-ip" | "cdn-loop" | "surrogate-capability" | "x-request-id"
        | "x-request-start" | "x-correlation-id" | "x-varnish" | "x-scheme" | "x-timer" | "x-amz-cf-id"
        | "x-original-forwarded-for" | "proxy-connection" | "proxy-authorization" | "cf-connecting-ip" | "cf-ray"
        | "cf-ipcountry" => true,
        "x-forwarded-for" | "x-forwarded-proto" | "x-forwarded-host" | "x-forwarded-port" | "traceparent" => true,
        _ => false,
    }
}

fn has_proxys_prefix(name: &str) -> bool {
    ["x-forwarded-", "x-envoy-", "x-amzn-", "cf-", "cloudfront-", "fastly-", "fly-", "x-azure-"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

#[rustfmt::skip]
fn is_choosing(name: &str) -> bool {
    match name {
        "origin" | "prefer" | "x-requested-with" | "turbo-frame" | "x-livewire-navigate" | "api-version"
        | "x-api-version" | "accept-version" | "accept-profile" | "x-magento-cache-id" | "content-currency" | "store"
        | "rsc" | "next-url" | "x-nextjs-data" | "x-middleware-prefetch" | "x-alpine-request" | "x-alpine-target"
        | "datastar-request" | "x-ic-request" | "fx-request" => true,
        // A CDN in front says which scheme the visitor used.
        "cf-visitor" | "cloudfront-forwarded-proto" | "fastly-ssl" => true,
        // htmx names the page that asks, which is no more than `Referer` does.
        "hx-current-url" => false,
        _ => ["hx-", "x-pjax", "x-inertia", "x-up-", "next-router-"].iter().any(|prefix| name.starts_with(prefix)),
    }
}

/// These differ from request to request, and change no response.
fn is_for_tracing(name: &str) -> bool {
    let prefixes = ["x-b3-", "x-datadog-", "x-instana-", "x-posthog-", "x-openreplay-", "x-logrocket-"];
    name.contains("trace")
        || matches!(name, "b3" | "baggage" | "newrelic" | "request-id" | "hx-current-url")
        || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn is_named_like_credential(name: &str) -> bool {
    const PARTS: [&str; 25] = [
        "token",
        "secret",
        "session",
        "auth",
        "passw",
        "credential",
        "jwt",
        "signature",
        "key",
        "user",
        "login",
        "bearer",
        "identity",
        "principal",
        "access-code",
        "clientcert",
        "client-verify",
        "init-data",
        "openid",
        "device-id",
        "guest-id",
        "cart-id",
        "employee",
        "student",
        "persistent-id",
    ];
    const WORDS: [&str; 19] = [
        "email", "sid", "cert", "dn", "oidc", "pass", "pwd", "hmac", "sig", "otp", "ticket", "remote",
        "wsse", "uid", "eppn", "upn", "shib", "mellon", "saml",
    ];
    let has_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let is_suspect = has_any(&PARTS) || name.split('-').any(|word| WORDS.contains(&word));
    let is_harmless = has_any(&["csrf", "xsrf", "verificationtoken", "idempotency", "user-agent", "keyboard"])
        || is_for_tracing(name)
        || ["sec-websocket-", "sec-private-state-"].iter().any(|prefix| name.starts_with(prefix))
        // Our own handling of these decides whether they arrive, and keys them if they do.
        || name.starts_with("x-forwarded-");
    is_suspect && (!is_harmless || has_any(&["api-key", "auth-token"]))
}

/// Whether it says for which customer, or in which role, the request is made.
fn names_customer(name: &str) -> bool {
    const PARTS: [&str; 12] = [
        "tenant",
        "customer",
        "account",
        "client-id",
        "consumer",
        "member",
        "workspace",
        "organization",
        "role",
        "org-id",
        "company",
        "app-id",
    ];
    PARTS.iter().any(|part| name.contains(part))
}

#[test]
fn a_name_is_known_for_what_it_is() {
    let kinds = [
        (
            HeaderKind::Usual,
            "sec-fetch-user sec-websocket-key x-forwarded-for traceparent x-posthog-session-id",
        ),
        (
            HeaderKind::Choosing,
            "origin hx-request hx-target turbo-frame x-inertia rsc turbo_frame x.inertia x-tenant-id x-customer",
        ),
        (
            HeaderKind::Credential,
            "authorization x-api-key apikey api_key x-hasura-admin-secret private-token",
        ),
        (
            HeaderKind::Credential,
            "x-session-id cf-access-jwt-assertion x-user-id x-auth x-userid x-api-keys x-key1",
        ),
        (
            HeaderKind::Credential,
            "x-dynatrace-api-key x-azure-token fastly-key x-csrf-auth-token x-otp remote-groups",
        ),
        (HeaderKind::Usual, "sec-gpc sec-purpose sec-ch-ua-platform sec-speculation-tags x-amzn-trace-id"),
        (HeaderKind::Choosing, "x-org-id x-company-id x-app-id sec-roles"),
        (
            HeaderKind::Credential,
            "x-wsse x-uid openid x-device-id x-cart-id x-telegram-init-data x-amzn-mtls-clientcert-subject sec-username",
        ),
        (HeaderKind::Credential, "eppn x-employee-id shib-handler mellon-name-id x-upn persistent-id"),
        (HeaderKind::Unusual, "x-pick x-csrf-token x-xsrf-token idempotency-key x-keyboard"),
    ];
    for (expected, names) in kinds {
        for name in names.split(' ') {
            assert_eq!(HeaderKind::of(&name.parse().unwrap()), expected, "{name}");
        }
    }
}
