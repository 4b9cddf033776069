//! From a URL that an operator typed to the request that a visitor would make for it.

use std::net::Ipv4Addr;

use http::{HeaderMap, HeaderValue, Request, header};

use super::Admin;
use crate::config::{Config, values};
use crate::observe::{Reason, RequestId};
use crate::policy::{Arrival, Visit};

impl Admin {
    /// A bare path is taken to be on the `Host` in `headers` or else the first site, and a URL without a scheme to be as most visitors' are.
    pub(super) fn visit(&self, url: &str, mut headers: HeaderMap, config: &Config) -> Result<Visit, String> {
        let url = values::as_browsers_send(url.trim().split('#').next().unwrap_or_default());
        let scheme =
            if config.tls.redirect_http || config.server.listen.is_empty() { "https" } else { "http" };
        let named = config.sites.all[0].hosts.iter().find(|host| !host.starts_with('*'));
        let given = headers.remove(header::HOST).and_then(|host| host.to_str().ok().map(str::to_owned));
        let full = match (url.starts_with('/'), given.as_ref().or(named)) {
            (true, Some(host)) => format!("{scheme}://{host}{url}"),
            (true, None) => format!("{scheme}://{}{url}", self.public_address),
            (false, _) if url.split(['/', '?']).next().is_some_and(|start| start.ends_with(':')) => {
                url.to_string()
            }
            (false, _)
                if url
                    .split(['/', '?'])
                    .next()
                    .is_some_and(|host| host.contains(['.', ':']) || host == "localhost") =>
            {
                format!("{scheme}://{url}")
            }
            (false, _) => String::new(),
        };
        let mistake =
            || format!(r#"{url:?} is not a URL or a path; write "https://example.com/page" or "/page""#);
        let (mut parts, ()) = Request::get(full).body(()).map_err(|_| mistake())?.into_parts();
        let scheme = parts
            .uri
            .scheme_str()
            .filter(|scheme| matches!(*scheme, "http" | "https"))
            .ok_or_else(mistake)?;
        let local = Ipv4Addr::LOCALHOST.into();
        let arrival =
            Arrival { id: RequestId::random(), peer: local, client: local, https: scheme == "https" };
        headers
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static(concat!("selvedge/", env!("CARGO_PKG_VERSION"))));
        let host = parts.uri.host().unwrap_or_default().to_owned();
        parts.headers = headers;
        Visit::new(parts, false, arrival, config).map_err(|reason| match reason {
            Reason::UnknownHost => format!("no site serves the host {host}"),
            reason => reason.cause().into(),
        })
    }
}
