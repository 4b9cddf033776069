//! The host that a request is for, in the one spelling that both the key and the origin see.

use http::{HeaderMap, HeaderValue, Uri, header};

use crate::policy::headers::fields::number;

const MAX_NAME: usize = 253;

/// For each byte, whether a name that has it can stay as it is. Every request's name is looked up here.
static IS_CANONICAL: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = matches!(byte as u8, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
        byte += 1;
    }
    table
};

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// Lower case, without a trailing dot or the scheme's default port.
    authority: HeaderValue,
    name_length: usize,
}

impl Host {
    /// From the URL's authority and the `Host` header, which must agree if both are there.
    pub fn of_request(uri: &Uri, header: Option<&HeaderValue>, https: bool) -> Option<Self> {
        let from_header = header.map(|value| Self::from_header(value, https));
        let Some(authority) = uri.authority() else { return from_header? };
        let from_uri = Self::parse(authority.as_str(), https)?;
        from_header.is_none_or(|host| host.as_ref() == Some(&from_uri)).then_some(from_uri)
    }

    pub fn parse(authority: &str, https: bool) -> Option<Self> {
        Self::from_header(&HeaderValue::from_str(authority).ok()?, https)
    }

    fn from_header(value: &HeaderValue, https: bool) -> Option<Self> {
        Self::already_canonical(value, https).or_else(|| Self::respell(value.to_str().ok()?, https))
    }

    /// What nearly every request has, found in one pass and without a copy.
    fn already_canonical(value: &HeaderValue, https: bool) -> Option<Self> {
        let bytes = value.as_bytes();
        let name_length =
            bytes.iter().position(|byte| !IS_CANONICAL[usize::from(*byte)]).unwrap_or(bytes.len());
        let plain_port = match &bytes[name_length..] {
            [] => true,
            [b':', b'0', ..] => false,
            [b':', port @ ..] => {
                number(port).is_some_and(|port| port <= 65_535 && port != default_port(https))
            }
            _ => false,
        };
        let plain = plain_port && (1..=MAX_NAME).contains(&name_length) && bytes[name_length - 1] != b'.';
        plain.then(|| Self { authority: value.clone(), name_length })
    }

    fn respell(text: &str, https: bool) -> Option<Self> {
        let name_end =
            if text.starts_with('[') { text.find(']')? + 1 } else { text.find(':').unwrap_or(text.len()) };
        let (name, port_text) = text.split_at(name_end);
        let name = name.strip_suffix('.').unwrap_or(name);
        let valid = match name.strip_prefix('[') {
            Some(address) => address.strip_suffix(']')?.parse::<std::net::Ipv6Addr>().is_ok(),
            None => {
                name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_'))
            }
        };
        if !valid || name.is_empty() || name.len() > MAX_NAME {
            return None;
        }
        let port = match port_text {
            "" | ":" => default_port(https),
            _ => number(port_text.strip_prefix(':')?.as_bytes()).filter(|port| *port <= 65_535)?,
        };
        let port = if port == default_port(https) { String::new() } else { format!(":{port}") };
        let authority = HeaderValue::try_from(name.to_ascii_lowercase() + &port).ok()?;
        Some(Self { authority, name_length: name.len() })
    }

    /// The request's `Host`, if it differs by letter case or by its port. A trailing dot is never passed on,
    /// since an origin with several sites might take it for another of them.
    pub fn other_spelling<'a>(&self, headers: &'a HeaderMap) -> Option<&'a HeaderValue> {
        let written = headers.get(header::HOST)?;
        (*written != self.authority && written.as_bytes().get(self.name_length) != Some(&b'.'))
            .then_some(written)
    }

    /// Without the port.
    pub fn name(&self) -> &str {
        &self.as_str()[..self.name_length]
    }

    /// As `name`, without the cost of checking that it is text.
    pub fn name_bytes(&self) -> &[u8] {
        &self.authority.as_bytes()[..self.name_length]
    }

    pub fn port(&self) -> Option<&str> {
        str::from_utf8(self.authority.as_bytes()[self.name_length..].strip_prefix(b":")?).ok()
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(self.authority.as_bytes()).unwrap_or_default()
    }

    pub fn header(&self) -> &HeaderValue {
        &self.authority
    }
}

fn default_port(https: bool) -> u64 {
    if https { 443 } else { 80 }
}
