//! The host that a request is for, in the one spelling that both the key and the origin see.

use http::{HeaderValue, Uri};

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
        let text = value.to_str().ok()?;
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
        if !valid || name.is_empty() || name.len() > 253 {
            return None;
        }
        let port = match port_text {
            "" | ":" => None,
            _ => Some(
                super::fields::number(port_text.strip_prefix(':')?.as_bytes()).map(u16::try_from)?.ok()?,
            ),
        };
        let port = port.filter(|port| *port != if https { 443 } else { 80 });
        let already_canonical = name.len() == name_end
            && (port.is_some() || port_text.is_empty())
            && !port_text.starts_with(":0")
            && !name.bytes().any(|byte| byte.is_ascii_uppercase());
        let authority = if already_canonical {
            value.clone()
        } else {
            let port = port.map(|port| format!(":{port}")).unwrap_or_default();
            HeaderValue::try_from(name.to_ascii_lowercase() + &port).ok()?
        };
        Some(Self { authority, name_length: name.len() })
    }

    /// Without the port.
    pub fn name(&self) -> &str {
        &self.as_str()[..self.name_length]
    }

    pub fn port(&self) -> Option<&str> {
        self.as_str()[self.name_length..].strip_prefix(':')
    }

    pub fn as_str(&self) -> &str {
        self.authority.to_str().unwrap_or_default()
    }

    pub fn header(&self) -> &HeaderValue {
        &self.authority
    }
}
