//! Telling a visitor that HTTP/3 is here (RFC 7838).

use http::{HeaderMap, HeaderValue, header};

use crate::config::Server;
use crate::policy::Request;
use crate::policy::headers::fields;

/// The port is the one that the visitor asked for, which may be mapped to another of ours. A visitor who came by a
/// proxy would try the proxy's port, so it is told nothing.
pub fn announce_http3(request: &Request, server: &Server, headers: &mut HeaderMap) {
    if request.arrival.tls && request.arrival.https && !server.trusts(request.arrival.peer) {
        let value = match request.host.port() {
            None => const { HeaderValue::from_static(r#"h3=":443"; ma=86400"#) },
            Some(port) => fields::text_value(format!(r#"h3=":{port}"; ma=86400"#)),
        };
        headers.insert(header::ALT_SVC, value);
    }
}
