//! The address of an origin: scheme, host and port, or a Unix socket.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use http::Uri;

use crate::config::read::table::Parsed;
use crate::config::read::values;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OriginUrl {
    pub https: bool,
    /// A name or an address, without brackets.
    pub host: String,
    pub port: u16,
    /// Connected to in place of the host and port.
    pub socket: Option<PathBuf>,
}

impl OriginUrl {
    /// As `parse`, or a Unix socket whose path is relative to `folder`.
    pub fn of_origin(text: &str, folder: &Path) -> Parsed<Self> {
        match values::socket_path(text, folder)? {
            None => Self::parse(text),
            socket => Ok(Self { https: false, host: "localhost".into(), port: 80, socket }),
        }
    }

    pub fn parse(text: &str) -> Parsed<Self> {
        match Self::parse_with_target(text)? {
            (origin, target) if target == "/" => Ok(origin),
            (origin, _) => Err(format!(
                "an origin has no path, since visitors' paths pass unchanged; write \"{origin}\", and for a prefix set `rewrite`"
            )),
        }
    }

    /// Splits a full URL into its origin and the rest. Without a scheme, port 443 means https.
    pub fn parse_with_target(text: &str) -> Parsed<(Self, String)> {
        let text = text.trim();
        let (scheme, rest) =
            text.split_once("://").map_or((None, text), |(scheme, rest)| (Some(scheme), rest));
        if rest.split('/').next().is_some_and(|authority| authority.contains('@')) {
            return Err("a URL cannot hold a user name or password; send them in a header".into());
        }
        let mistake = || format!(r#"{text:?} is not an http or https URL, such as "http://127.0.0.1:3000""#);
        let uri: Uri = format!("http://{rest}").parse().map_err(|_| mistake())?;
        let authority = uri.authority().ok_or_else(mistake)?;
        let host = authority.host();
        let bad_port =
            authority.as_str().len() > host.len() && authority.port_u16().is_none_or(|port| port == 0);
        let bad_brackets =
            host.contains(['[', ']']) && host.trim_matches(['[', ']']).parse::<Ipv6Addr>().is_err();
        if host.is_empty() || host.parse::<u16>().is_ok() || bad_port || bad_brackets {
            return Err(mistake());
        }
        let https = match scheme.map(str::to_ascii_lowercase).as_deref() {
            Some("http") => false,
            Some("https") => true,
            None => authority.port_u16() == Some(443),
            Some(_) => return Err(mistake()),
        };
        let port = authority.port_u16().unwrap_or(if https { 443 } else { 80 });
        let target =
            uri.query().map_or_else(|| uri.path().to_owned(), |query| format!("{}?{query}", uri.path()));
        Ok((
            Self { https, host: host.trim_matches(['[', ']']).to_ascii_lowercase(), port, socket: None },
            target,
        ))
    }

    /// As it stands in a `Host` header.
    pub fn authority(&self) -> String {
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        if self.port == if self.https { 443 } else { 80 } { host } else { format!("{host}:{}", self.port) }
    }
}

impl fmt::Display for OriginUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.socket {
            return write!(out, "unix:{}", path.display());
        }
        write!(out, "{}://{}", if self.https { "https" } else { "http" }, self.authority())
    }
}
