//! One request as a line of text, JSON or the combined format. Visitors' text cannot break the
//! line or its quoting, and values that look like secrets are hidden.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt::Write;
use std::net::IpAddr;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, Version, header};
use serde::Serialize;

use super::outcome::push_number;
use super::secrets::{push_url, without_secrets};
use super::{Forward, Outcome, Reason, RequestId};
use crate::clock::Time;
use crate::config::AccessFormat;

/// What the log needs of a request, taken before the cache consumes it.
pub struct Logged {
    format: AccessFormat,
    method: Method,
    uri: Uri,
    version: Version,
    host: Option<HeaderValue>,
    referer: Option<HeaderValue>,
    user_agent: Option<HeaderValue>,
}

pub struct LogLine<'a> {
    pub request: &'a Logged,
    pub id: RequestId,
    pub arrived: Time,
    pub client: IpAddr,
    pub https: bool,
    pub site: Option<&'a str>,
    pub status: StatusCode,
    pub outcome: &'a Outcome,
    pub bytes: u64,
    pub took: Duration,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    time: String,
    id: String,
    client: IpAddr,
    method: &'a str,
    host: Cow<'a, str>,
    target: String,
    protocol: String,
    status: u16,
    bytes: u64,
    duration_ms: f64,
    cache: &'static str,
    cache_status: String,
    reason: Option<&'static str>,
    referer: Option<String>,
    user_agent: Option<Cow<'a, str>>,
}

#[derive(Serialize)]
struct TailLine<'a> {
    #[serde(flatten)]
    logged: JsonLine<'a>,
    site: Option<&'a str>,
    scheme: &'static str,
    cause: Option<&'static str>,
}

impl Logged {
    #[inline]
    pub fn of<B>(request: &Request<B>, format: AccessFormat, is_watched: bool) -> Option<Self> {
        let headers: &HeaderMap = request.headers();
        let detail =
            |name| (is_watched || format != AccessFormat::Text).then(|| headers.get(name).cloned()).flatten();
        (is_watched || format != AccessFormat::Off).then(|| Self {
            format,
            method: request.method().clone(),
            uri: request.uri().clone(),
            version: request.version(),
            host: headers.get(header::HOST).cloned(),
            referer: detail(header::REFERER),
            user_agent: detail(header::USER_AGENT),
        })
    }

    pub(super) fn path(&self) -> &str {
        self.uri.path()
    }

    fn host(&self) -> &[u8] {
        let from_uri = self.uri.authority().map(|authority| authority.as_str());
        let from_uri = from_uri.and_then(|text| text.rsplit('@').next()).map(str::as_bytes);
        from_uri.or(self.host.as_ref().map(HeaderValue::as_bytes)).unwrap_or(b"-")
    }

    fn target(&self) -> &[u8] {
        self.uri.path_and_query().map_or("", |target| target.as_str()).as_bytes()
    }
}

impl LogLine<'_> {
    pub(super) fn write(&self, out: &mut BytesMut) {
        match self.request.format {
            AccessFormat::Text => self.write_text(out),
            AccessFormat::Json => _ = serde_json::to_writer(out.writer(), &self.as_json()),
            AccessFormat::Combined => self.write_combined(out),
            AccessFormat::Off => return,
        }
        out.put_u8(b'\n');
    }

    pub(super) fn write_for_tail(&self, out: &mut BytesMut) {
        let cause = self.outcome.root_cause().map(Reason::cause).or(self.outcome.forward.map(Forward::cause));
        let scheme = if self.https { "https" } else { "http" };
        serde_json::to_writer(
            out.writer(),
            &TailLine { logged: self.as_json(), site: self.site, scheme, cause },
        )
        .ok();
        out.put_u8(b'\n');
    }

    fn write_text(&self, out: &mut BytesMut) {
        push_time(out, self.arrived);
        out.put_u8(b' ');
        push_address(out, self.client);
        for word in [self.request.method.as_str(), ""] {
            out.put_u8(b' ');
            out.extend_from_slice(word.as_bytes());
        }
        push_escaped(out, self.request.host(), false);
        push_url(out, self.request.target(), |out, text| push_escaped(out, text, false));
        for word in [self.status.as_str(), self.outcome.verdict.token(), ""] {
            out.put_u8(b' ');
            out.extend_from_slice(word.as_bytes());
        }
        push_number(out, self.bytes);
        out.extend_from_slice(b"B ");
        let tenths = self.took.as_micros() as u64 / 100;
        push_number(out, tenths / 10);
        out.extend_from_slice(&[b'.', b'0' + (tenths % 10) as u8]);
        out.extend_from_slice(b"ms id=");
        out.extend_from_slice(&self.id.text());
        self.outcome.write_parameters(out);
    }

    fn write_combined(&self, out: &mut BytesMut) {
        push_address(out, self.client);
        let date = httpdate::fmt_http_date(self.arrived.to_system());
        let day = &date[5..7];
        let month = &date[8..11];
        let year = &date[12..16];
        let time = &date[17..25];
        write!(out, " - - [{day}/{month}/{year}:{time} +0000] \"{} ", self.request.method).ok();
        push_url(out, self.request.target(), |out, text| push_escaped(out, text, false));
        write!(out, " {:?}\" {} {} \"", self.request.version, self.status.as_str(), self.bytes).ok();
        push_url(out, or_dash(&self.request.referer), |out, text| push_escaped(out, text, true));
        out.extend_from_slice(b"\" \"");
        push_escaped(out, or_dash(&self.request.user_agent), true);
        write!(out, "\" {} {}", self.outcome.verdict.token(), self.id).ok();
    }

    fn as_json(&self) -> JsonLine<'_> {
        let request = self.request;
        let mut cache_status = BytesMut::from("selvedge");
        self.outcome.write_parameters(&mut cache_status);
        JsonLine {
            time: self.arrived.rfc3339().to_string(),
            id: self.id.to_string(),
            client: self.client,
            method: request.method.as_str(),
            host: String::from_utf8_lossy(request.host()),
            target: without_secrets(request.target()),
            protocol: format!("{:?}", request.version),
            status: self.status.as_u16(),
            bytes: self.bytes,
            duration_ms: self.took.as_micros() as f64 / 1000.0,
            cache: self.outcome.verdict.token(),
            cache_status: String::from_utf8_lossy(&cache_status).into_owned(),
            reason: self.outcome.reason.map(Reason::token),
            referer: request.referer.as_ref().map(|url| without_secrets(url.as_bytes())),
            user_agent: request.user_agent.as_ref().map(|agent| String::from_utf8_lossy(agent.as_bytes())),
        }
    }
}

fn push_escaped(out: &mut BytesMut, text: &[u8], quoted: bool) {
    let plain =
        |byte: u8| (byte.is_ascii_graphic() && byte != b'"' && byte != b'\\') || (quoted && byte == b' ');
    if text.iter().all(|&byte| plain(byte)) {
        return out.extend_from_slice(text);
    }
    for &byte in text {
        if plain(byte) {
            out.put_u8(byte);
        } else {
            write!(out, "\\x{byte:02X}").ok();
        }
    }
}

fn or_dash(value: &Option<HeaderValue>) -> &[u8] {
    value.as_ref().map_or(b"-", HeaderValue::as_bytes)
}

pub fn push_address(out: &mut BytesMut, address: IpAddr) {
    let IpAddr::V4(address) = address else {
        write!(out, "{address}").ok();
        return;
    };
    for (index, octet) in address.octets().into_iter().enumerate() {
        if index > 0 {
            out.put_u8(b'.');
        }
        push_number(out, octet.into());
    }
}

fn push_time(out: &mut BytesMut, time: Time) {
    thread_local! {
        /// Formatting a date costs as much as the rest of the line, so it is done once a second.
        static SECOND: RefCell<(Time, String)> = const { RefCell::new((Time::NEVER, String::new())) };
    }
    SECOND.with_borrow_mut(|(second, text)| {
        if *second != time.whole_seconds() {
            *second = time.whole_seconds();
            *text = time.rfc3339().to_string();
            text.truncate("2000-01-01T00:00:00.".len());
        }
        out.extend_from_slice(text.as_bytes());
    });
    let digit = |place: u64| b'0' + (time.0 / place % 10) as u8;
    out.extend_from_slice(&[digit(100), digit(10), digit(1), b'Z']);
}
