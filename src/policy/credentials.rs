//! What the kind of a request's credentials means for forwarding it.

use http::{HeaderMap, HeaderValue, header};

/// Whether the credentials log in the connection that they are sent on, and not only the request.
pub fn log_in_connection(headers: &HeaderMap) -> bool {
    let schemes = ["ntlm", "negotiate", "nego2", "kerberos"];
    headers.get_all(header::AUTHORIZATION).iter().any(|value| has_scheme(value, &schemes))
}

fn has_scheme(value: &HeaderValue, schemes: &[&str]) -> bool {
    let scheme = value.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or_default();
    schemes.iter().any(|known| scheme.eq_ignore_ascii_case(known.as_bytes()))
}
