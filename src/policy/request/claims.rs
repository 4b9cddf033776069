//! The request headers that an origin would take for its proxy's word, or its own server's. A visitor may send none.
//!
//! Many servers turn a header into a variable, and then cannot tell `X-Real-IP` from `X_Real_IP` or `X.Real.IP`. So the
//! names here are written with hyphens, and a name is read with a hyphen for each character but a letter or a digit.

use http::{HeaderMap, HeaderName, header};

use crate::policy::headers::fields;

/// No name or prefix here is as long.
const MAX_NAME: usize = 40;

/// Whether only a trusted proxy may send this field.
#[inline(always)]
pub fn is_claim(name: &HeaderName) -> bool {
    !fields::is_everyday(name) && is_rare_name_a_claim(name.as_str().as_bytes())
}

fn is_rare_name_a_claim(name: &[u8]) -> bool {
    if name.iter().all(|&byte| fields::as_hyphen(byte) == byte) {
        return is_reserved(name);
    }
    read_loosely(name, |name| is_reserved(name) || has_one_spelling(name))
}

/// Whether this field, in any spelling, gives the visitor's address.
pub fn is_about_address(name: &HeaderName) -> bool {
    read_loosely(name.as_str().as_bytes(), gives_address)
}

/// An origin that varies on `X-Device` may have read it from `X_Device`. So a response varies on every other
/// spelling that its request had, and is not taken for the answer to a request with neither.
pub fn vary_on_aliases(request: &HeaderMap, response: &mut HeaderMap) {
    let mut aliases = vec![];
    for varied in fields::list(response, header::VARY) {
        for name in request.keys().filter(|name| fields::is_alias(name.as_str().as_bytes(), varied)) {
            if !aliases.contains(name) {
                aliases.push(name.clone());
            }
        }
    }
    for name in aliases {
        response.append(header::VARY, name.into());
    }
}

fn read_loosely(name: &[u8], test: impl Fn(&[u8]) -> bool) -> bool {
    let mut loose = [0; MAX_NAME];
    for (read, written) in loose.iter_mut().zip(name) {
        *read = fields::as_hyphen(*written);
    }
    test(&loose[..name.len().min(MAX_NAME)])
}

fn is_reserved(name: &[u8]) -> bool {
    // The variable's own name, as in `HTTP_X_REAL_IP`.
    let name = match name.strip_prefix(b"http-") {
        Some(b"host") => return true,
        Some(rest) => rest,
        None => name,
    };
    gives_address(name) || describes_request(name) || is_server_variable(name) || steers_framework(name)
}

/// A CDN's own, such as `CF-Connecting-IP`, are not here. An origin reads one only if it has been set up behind that
/// CDN, and then needs it.
fn gives_address(name: &[u8]) -> bool {
    matches!(
        name,
        b"forwarded"
            | b"forwarded-for"
            | b"x-forwarded-for"
            | b"x-real-ip"
            | b"client-ip"
            | b"x-client-ip"
            | b"x-cluster-client-ip"
            | b"x-original-for"
            | b"x-original-forwarded-for"
            | b"x-remote-addr"
            | b"x-remote-ip"
            | b"remote-addr"
            | b"remote-host"
            | b"remote-port"
    )
}

/// What a proxy says of the URL that it was asked for, or of who has logged in to it.
fn describes_request(name: &[u8]) -> bool {
    name.starts_with(b"x-forwarded")
        || name.starts_with(b"ssl-client-")
        || name.starts_with(b"x-ssl-client-")
        || matches!(
            name,
            b"x-host"
                | b"x-original-host"
                | b"x-original-url"
                | b"x-original-uri"
                | b"x-original-prefix"
                | b"x-original-proto"
                | b"x-original-method"
                | b"x-rewrite-url"
                | b"x-envoy-original-path"
                | b"x-script-name"
                | b"x-scheme"
                | b"x-url-scheme"
                | b"x-arr-ssl"
                | b"front-end-https"
                | b"x-remote-user"
                | b"client-cert"
                | b"client-cert-chain"
        )
}

/// Those of CGI (RFC 3875, 4.1), and what Apache, nginx, IIS, PHP and WSGI add.
fn is_server_variable(name: &[u8]) -> bool {
    matches!(
        name,
        b"proxy"
            | b"https"
            | b"script-name"
            | b"script-filename"
            | b"script-uri"
            | b"script-url"
            | b"path-info"
            | b"path-translated"
            | b"orig-path-info"
            | b"orig-script-name"
            | b"query-string"
            | b"request-method"
            | b"request-scheme"
            | b"request-uri"
            | b"raw-uri"
            | b"unencoded-url"
            | b"iis-wasurlrewritten"
            | b"document-root"
            | b"document-uri"
            | b"gateway-interface"
            | b"server-addr"
            | b"server-name"
            | b"server-port"
            | b"server-protocol"
            | b"server-software"
            | b"remote-user"
            | b"remote-ident"
            | b"redirect-remote-user"
            | b"redirect-status"
            | b"php-self"
            | b"php-value"
            | b"php-admin-value"
            | b"php-auth-user"
            | b"php-auth-pw"
            | b"wsgi-url-scheme"
    )
}

/// What the parts of Next.js tell each other, and what Rack takes for an offer to send its files.
fn steers_framework(name: &[u8]) -> bool {
    if let Some(rest) = name.strip_prefix(b"x-middleware-") {
        // Next.js's own script sends this one from browsers.
        return rest != b"prefetch";
    }
    name.starts_with(b"x-invoke-")
        || matches!(
            name,
            b"x-matched-path" | b"x-now-route-matches" | b"x-sendfile-type" | b"x-accel-mapping"
        )
}

/// Fields that may come, but only as they are written here: we, or a CDN in front, set them or act on them.
fn has_one_spelling(name: &[u8]) -> bool {
    matches!(
        name,
        b"x-request-id"
            | b"cdn-loop"
            | b"surrogate-capability"
            | b"auth-type"
            | b"content-length"
            | b"content-type"
            | b"content-encoding"
            | b"transfer-encoding"
            | b"keep-alive"
            | b"proxy-authorization"
            | b"proxy-connection"
            | b"accept-charset"
            | b"accept-encoding"
            | b"accept-language"
            | b"cache-control"
            | b"user-agent"
            | b"if-match"
            | b"if-none-match"
            | b"if-modified-since"
            | b"if-unmodified-since"
            | b"if-range"
            | b"x-requested-with"
            | b"hx-request"
            | b"cf-connecting-ip"
            | b"cf-visitor"
            | b"true-client-ip"
            | b"fastly-client-ip"
    )
}
