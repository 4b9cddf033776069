//! Parsers for single values, shared by the file, the flags and the variables.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, StatusCode, header};
use ipnet::IpNet;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use wildmatch::WildMatchPattern;

use super::table::Parsed;

/// A pattern in which `*` stands for any text, slashes included.
pub type Glob = WildMatchPattern<'*', '\0'>;

/// Text that must never be printed.
#[derive(Clone, PartialEq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Compares digests, so that the time taken reveals neither content nor length.
    pub fn matches(&self, offered: &[u8]) -> bool {
        self.is_among(&[Self::digest_of(offered)])
    }

    /// As `matches`, for several texts that are to be compared with several secrets. Each is given by `digest_of`.
    pub fn is_among(&self, digests: &[Vec<u8>]) -> bool {
        let own = Sha256::digest(&self.0);
        digests.iter().any(|digest| own.as_slice().ct_eq(digest).into())
    }

    pub fn digest_of(text: &[u8]) -> Vec<u8> {
        Sha256::digest(text).to_vec()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("<secret>")
    }
}

pub fn secret(text: &str) -> Parsed<Secret> {
    match text.trim() {
        "" => Err("the secret is empty".into()),
        text if text.contains(char::is_control) => Err("the secret must be one line of text".into()),
        text => Ok(Secret(text.to_owned())),
    }
}

/// A name that is safe in URLs, logs and metric labels.
pub fn name(text: &str) -> Parsed<String> {
    let allowed = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    if !text.is_empty() && text.len() <= 253 && text.chars().all(allowed) {
        Ok(text.to_owned())
    } else {
        Err(format!("{text:?} is not a name; use letters, digits, `-`, `_` and `.`"))
    }
}

pub fn flag(text: &str) -> Parsed<bool> {
    choice(text, &[("true", true), ("false", false)])
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("{text:?} is not one of {}", names.join(", "))
    })
}

pub fn count(text: &str) -> Parsed<usize> {
    count_in(text, 0, 100_000_000)
}

pub fn positive_count(text: &str) -> Parsed<usize> {
    count_in(text, 1, 100_000_000)
}

pub fn count_in(text: &str, least: usize, most: usize) -> Parsed<usize> {
    let number = text.parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("{text:?} is not a whole number from {least} to {most}"))
}

pub fn number_in(text: &str, least: f64, most: f64) -> Parsed<f64> {
    let number = text.parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("{text:?} is not a number from {least} to {most}"))
}

pub fn duration(text: &str) -> Parsed<Duration> {
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // In lower case, `5M` is five minutes rather than five months.
        Err(_) => humantime::parse_duration(&text.to_ascii_lowercase()).ok(),
    };
    parsed
        .filter(|span| *span <= CENTURY)
        .ok_or_else(|| format!(r#"{text:?} is not a duration; write "90s", "5 min" or a number of seconds"#))
}

pub fn timeout(text: &str) -> Parsed<Duration> {
    Some(duration(text)?)
        .filter(|span| !span.is_zero())
        .ok_or_else(|| r#"must be above zero, such as "30s""#.into())
}

pub fn size(text: &str) -> Parsed<u64> {
    let size = text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|bytes| *bytes < 1 << 56)
        .ok_or_else(|| format!(r#"{text:?} is not a size; write "256MiB" or "1 GB""#))
}

pub fn size_from(text: &str, least: u64) -> Parsed<u64> {
    match size(text)? {
        bytes if bytes < least => {
            Err(format!("{text:?} is {bytes} bytes; the least is {}", bytesize::ByteSize::b(least)))
        }
        bytes => Ok(bytes),
    }
}

pub fn memory(text: &str) -> Parsed<u64> {
    size_from(text, 64 << 10)
}

/// `127.0.0.1:8080`, `localhost:8080`, `:8080` for every interface, or a bare port on loopback.
pub fn address(text: &str) -> Parsed<SocketAddr> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let full = match text {
        port if port.parse::<u16>().is_ok() => format!("127.0.0.1:{port}"),
        port if port.starts_with(':') && port[1..].parse::<u16>().is_ok() => format!("0.0.0.0{port}"),
        other => other.to_owned(),
    };
    let resolved = full.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    resolved.ok_or_else(|| match full.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() && host.contains(char::is_alphabetic) && name(host).is_ok() => {
            format!(r#"no address is known for {host:?}; check the name, or write ":{port}" for every address of this machine"#)
        }
        _ => format!(r#"{text:?} is not an address and port, such as "127.0.0.1:8080""#),
    })
}

/// The path in `unix:/run/app.sock`, if the text has that form. `unix:80` is a host and a port.
pub fn socket_path(text: &str, folder: &Path) -> Parsed<Option<PathBuf>> {
    if let Some((_, path)) = text.split_once("://unix:/") {
        return Err(format!(
            r#"a socket has no scheme; write "unix:/{}""#,
            path.split(':').next().unwrap_or_default()
        ));
    }
    let is_path = |path: &&str| path.trim_end_matches('/').parse::<u16>().is_err();
    let Some(path) = text.trim().strip_prefix("unix:").filter(is_path) else { return Ok(None) };
    // Rebuilding it drops the extra slashes of `unix:///run/app.sock`.
    let whole: PathBuf = folder.join(path).components().collect();
    if path.is_empty() || std::os::unix::net::SocketAddr::from_pathname(&whole).is_err() {
        return Err(format!(
            r#"{text:?} needs a path of about 100 bytes at most, such as "unix:/run/app.sock""#
        ));
    }
    Ok(Some(whole))
}

pub fn network(text: &str) -> Parsed<IpNet> {
    // Clients' addresses are compared as IPv4 where they are only mapped into IPv6.
    let canonical = |network: IpNet| match network.addr().to_canonical() {
        same if same == network.addr() => network,
        mapped => network
            .prefix_len()
            .checked_sub(96)
            .and_then(|length| IpNet::new(mapped, length).ok())
            .unwrap_or(network),
    };
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map(canonical)
        .map_err(|_| format!(r#"{text:?} is not an address or network, such as "10.0.0.0/8""#))
}

/// A host name, with or without a port, in the ASCII form that browsers send.
pub fn ascii_host(text: &str) -> Cow<'_, str> {
    let (name, port) = text.split_at(text.find(':').unwrap_or(text.len()));
    match url::Host::parse(name) {
        Ok(host) if !name.is_ascii() => format!("{host}{port}").into(),
        _ => text.into(),
    }
}

/// A full URL, or one without its scheme, with its host as `ascii_host` gives it.
pub fn with_ascii_host(url: &str) -> String {
    let start = url.find("://").filter(|at| !url[..*at].contains(['/', '?'])).map_or(0, |at| at + 3);
    let end = url[start..].find(['/', '?', '#']).map_or(url.len(), |length| start + length);
    [&url[..start], &ascii_host(&url[start..end]), &url[end..]].concat()
}

/// Whether a site's `hosts` have `host`, by its name or by a wildcard.
pub fn covers_host(hosts: &[String], host: &str) -> bool {
    hosts
        .iter()
        .any(|listed| listed.strip_prefix('*').map_or(listed == host, |suffix| host.ends_with(suffix)))
}

pub fn header_name(text: &str) -> Parsed<HeaderName> {
    text.parse().map_err(|_| format!("{text:?} is not a header name"))
}

pub fn editable_header(text: &str) -> Parsed<HeaderName> {
    match header_name(text)? {
        header::HOST => Err("Host is set with `origin_host`".into()),
        name
        @ (header::CONTENT_LENGTH | header::TRANSFER_ENCODING | header::CONNECTION | header::UPGRADE) => {
            Err(format!("{name} frames the message and cannot be edited"))
        }
        name => Ok(name),
    }
}

pub fn header_value(text: &str) -> Parsed<HeaderValue> {
    HeaderValue::from_bytes(text.as_bytes()).map_err(|_| "a header's value must be one line of text".into())
}

pub fn glob(text: &str) -> Parsed<Glob> {
    if text.is_empty() {
        Err(r#"the pattern is empty; "*" matches everything"#.into())
    } else {
        Ok(Glob::new(text))
    }
}

pub fn is_any(patterns: &[Glob], text: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(text))
}

pub fn path_glob(text: &str) -> Parsed<Glob> {
    if !text.starts_with(['/', '*']) {
        return Err(format!(r#"{text:?} never matches a path; start it with / or *, as in "/api/*""#));
    }
    if text.contains('?') {
        return Err(format!("{text:?} never matches, since rules see the path without its query"));
    }
    glob(&as_browsers_send(text))
}

/// Percent-encodes what a browser would when this text is typed into its address bar.
pub fn as_browsers_send(url: &str) -> Cow<'_, str> {
    const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');
    utf8_percent_encode(url, UNSAFE).into()
}

/// Percent-encodes the characters that would end a URL's path or query, or be read as a wildcard.
pub fn as_literal(text: &str) -> String {
    const SPECIAL: &AsciiSet = &CONTROLS.add(b'#').add(b'?').add(b'*');
    utf8_percent_encode(text, SPECIAL).to_string()
}

pub fn tag(text: &str) -> Parsed<String> {
    if text.is_empty() || text.contains(char::is_control) {
        return Err(format!("{text:?} is not a tag; write one line of text"));
    }
    Ok(text.to_ascii_lowercase())
}

/// The status of a redirect.
pub fn redirect_status(text: &str) -> Parsed<StatusCode> {
    const STATUSES: &[(&str, StatusCode)] = &[
        ("301", StatusCode::MOVED_PERMANENTLY),
        ("302", StatusCode::FOUND),
        ("303", StatusCode::SEE_OTHER),
        ("307", StatusCode::TEMPORARY_REDIRECT),
        ("308", StatusCode::PERMANENT_REDIRECT),
    ];
    choice(text, STATUSES)
}

/// Standard methods are known in any letter case.
pub fn method(text: &str) -> Parsed<Method> {
    // HTTP allows a `|` or a `*` in a method's name, but here those are attempts at a pattern.
    let is_word = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    text.to_ascii_uppercase().parse().ok().filter(|_| is_word).ok_or_else(|| {
        format!(r#"{text:?} is not a method; write "POST", or a list such as ["PUT", "DELETE"]"#)
    })
}

/// Identifies a text, the same in every release and on every node.
pub fn digest<const N: usize>(text: &str) -> [u8; N] {
    let digest = Sha256::digest(text);
    std::array::from_fn(|index| digest[index])
}
