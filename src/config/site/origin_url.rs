//! The address of an origin: scheme, host and port, a Unix socket, or a folder.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use http::Uri;

use crate::config::read::table::Parsed;
use crate::config::read::values;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OriginUrl {
    pub kind: OriginKind,
    pub https: bool,
    /// A name or an address, without brackets.
    pub host: String,
    pub port: u16,
    /// Connected to in place of the host and port.
    pub socket: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum OriginKind {
    Http,
    FastCgi,
    /// It has no host or port.
    Folder(PathBuf),
}

impl OriginUrl {
    pub fn of_folder(path: &Path) -> Self {
        Self { kind: OriginKind::Folder(path.to_owned()), ..Self::of_socket(None) }
    }

    /// An address as php-fpm's own `listen` has it, or a socket after `unix:`. A socket's path is relative to `folder`.
    pub fn of_php_fpm(text: &str, folder: &Path) -> Parsed<Self> {
        let mistake = || {
            format!(
                r#"{text:?} is not php-fpm's address; write "unix:/run/php/php-fpm.sock" or "127.0.0.1:9000""#
            )
        };
        let written = match text {
            port if port.parse::<u16>().is_ok() => format!("127.0.0.1:{port}"),
            path if !path.contains(':') && (path.contains('/') || path.ends_with(".sock")) => {
                format!("unix:{path}")
            }
            other if other.starts_with("unix:") || (other.contains(':') && !other.contains('/')) => {
                other.into()
            }
            _ => return Err(mistake()),
        };
        let url = match values::socket_path(&written, folder)? {
            None => Self::parse(&written).map_err(|_| mistake())?,
            socket => Self::of_socket(socket),
        };
        Ok(Self { kind: OriginKind::FastCgi, https: false, ..url })
    }

    fn of_socket(socket: Option<PathBuf>) -> Self {
        Self { kind: OriginKind::Http, https: false, host: "localhost".into(), port: 80, socket }
    }

    /// Whether an application may know itself by this address, and write it in its links.
    pub fn is_web_server(&self) -> bool {
        self.kind == OriginKind::Http
    }

    /// As `parse`, or a Unix socket whose path is relative to `folder`.
    pub fn of_origin(text: &str, folder: &Path) -> Parsed<Self> {
        if let Some(advice) = other_kind_of_origin(text.trim(), folder) {
            return Err(advice);
        }
        match values::socket_path(text, folder)? {
            None => Self::parse(text),
            socket => Ok(Self::of_socket(socket)),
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
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        Ok((Self { kind: OriginKind::Http, https, host, port, socket: None }, target))
    }

    /// As it stands in a `Host` header.
    pub fn authority(&self) -> String {
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        if self.port == if self.https { 443 } else { 80 } { host } else { format!("{host}:{}", self.port) }
    }
}

/// What to write instead, for something that is no web server.
fn other_kind_of_origin(text: &str, folder: &Path) -> Option<String> {
    let php = |address: &str| {
        format!(
            r#"php-fpm is no web server; write php_fpm = "{address}" and root = "/the/site/folder" in place of `origins` (--php-fpm and --root)"#
        )
    };
    let path = text.strip_prefix("file://").or(text.strip_prefix("file:")).unwrap_or(text);
    // A bare word may be both a folder and a container's name.
    let is_folder_here = path.contains('/') && !path.contains(':') && folder.join(path).is_dir();
    let is_path = is_folder_here || (path.starts_with(['/', '.', '~']) && !path.starts_with("//"));
    match text.split_once("://") {
        // The caller refuses it without repeating the password.
        _ if text.contains('@') => None,
        Some((scheme, address)) if matches!(&*scheme.to_ascii_lowercase(), "fastcgi" | "fcgi") => {
            let address = address.trim_end_matches('/');
            Some(php(&if address.starts_with('/') { format!("unix:{address}") } else { address.into() }))
        }
        _ if let Some(socket) = text.strip_prefix("fastcgi+") => Some(php(socket)),
        _ if is_path && path.ends_with(".sock") && path.contains("fpm") => Some(php(&format!("unix:{path}"))),
        _ if is_path && path.ends_with(".sock") => Some(format!(r#"for a Unix socket, write "unix:{path}""#)),
        _ if is_path => Some(format!(
            "{path:?} is a folder, not a web server; to serve its files, write root = {path:?} in place of `origins` (--root)"
        )),
        _ => None,
    }
}

impl fmt::Display for OriginUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.kind, &self.socket) {
            (OriginKind::Folder(path), _) => write!(out, "file:{}", path.display()),
            (OriginKind::FastCgi, Some(path)) => write!(out, "fastcgi+unix:{}", path.display()),
            (OriginKind::FastCgi, None) => write!(out, "fastcgi://{}", self.authority()),
            (OriginKind::Http, Some(path)) => write!(out, "unix:{}", path.display()),
            (OriginKind::Http, None) => {
                write!(out, "{}://{}", if self.https { "https" } else { "http" }, self.authority())
            }
        }
    }
}
