//! Telling a visitor that HTTP/3 is here (RFC 7838), and only where it is.

use http::{HeaderMap, HeaderValue, header};

use crate::config::Server;
use crate::policy::Request;
use crate::policy::headers::fields;

/// The origin's own `Alt-Svc` names a port of the origin's, but a visitor would try that port on our host.
#[inline]
pub fn remove_origins(headers: &mut HeaderMap) {
    if headers.contains_key(header::ALT_SVC) {
        fields::remove_in_order(headers, |name| name == header::ALT_SVC);
    }
}

/// The port is the one that the visitor asked for, which may be mapped to another of ours. A visitor who came by a
/// proxy would try the proxy's port, so it is told nothing.
pub fn announce_http3(request: &Request, server: &Server, headers: &mut HeaderMap) {
    if request.arrival.could_use_udp && request.arrival.https && !server.trusts(request.arrival.peer) {
        let value = match request.host.port() {
            None => const { HeaderValue::from_static(r#"h3=":443"; ma=86400"#) },
            Some(port) => fields::text_value(format!(r#"h3=":{port}"; ma=86400"#)),
        };
        headers.insert(header::ALT_SVC, value);
    }
}
