//! What the kind of a request's credentials means for forwarding it.

use http::{HeaderMap, HeaderValue, header};

use super::query;

/// Whether the credentials log in the connection that they are sent on, and not only the request.
pub fn log_in_connection(headers: &HeaderMap) -> bool {
    let schemes = ["ntlm", "negotiate", "nego2", "kerberos"];
    headers.get_all(header::AUTHORIZATION).iter().any(|value| has_scheme(value, &schemes))
}

/// Whether the request may carry a signature over its method, target and headers. A password or a token has none.
pub fn may_be_signed(headers: &HeaderMap) -> bool {
    let mut values = headers.get_all(header::AUTHORIZATION).iter();
    values.any(|value| !has_scheme(value, &["basic", "bearer"]))
        || headers.keys().any(|name| name.as_str().contains("signature"))
}

/// As `may_be_signed`, less the schemes that are known to cover no header.
pub fn may_sign_headers(headers: &HeaderMap) -> bool {
    let covers_none = |value| has_scheme(value, &["digest", "token"]);
    may_be_signed(headers)
        && !log_in_connection(headers)
        && !headers.get(header::AUTHORIZATION).is_some_and(covers_none)
}

/// Whether a signature lists a header among those that it covers, as AWS's and RFC 9421's do. `name` is in lower case.
pub fn signature_lists(headers: &HeaderMap, name: &str) -> bool {
    let mut lists =
        ["authorization", "signature", "signature-input"].into_iter().flat_map(|list| headers.get_all(list));
    lists.any(|list| memchr::memmem::find(&list.as_bytes().to_ascii_lowercase(), name.as_bytes()).is_some())
}

/// Whether the URL itself is signed, as those that object stores hand out are.
pub fn is_presigned(query: &str) -> bool {
    query.split('&').any(|parameter| query::name(parameter).to_ascii_lowercase().ends_with("signature"))
}

/// Whether a signed URL lists a condition or a range among the headers that it covers.
pub fn presigns_conditions(query: &str) -> bool {
    let lists = query
        .split('&')
        .map(str::to_ascii_lowercase)
        .filter(|parameter| query::name(parameter).ends_with("signedheaders"));
    is_presigned(query) && lists.into_iter().any(|list| list.contains("if-") || list.contains("range"))
}

fn has_scheme(value: &HeaderValue, schemes: &[&str]) -> bool {
    let scheme = value.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or_default();
    schemes.iter().any(|known| scheme.eq_ignore_ascii_case(known.as_bytes()))
}
