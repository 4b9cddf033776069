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
use super::{
    Asked, Forward, Outcome, Reason, RequestId, SLOW_THRESHOLD, Step, Timing, Trace, TraceParent,
    milliseconds,
};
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
    traced: Option<Box<Traced>>,
}

enum Traced {
    /// Tracing is off, and the request's `traceparent` is only passed on.
    ByCaller(TraceParent),
    Here(Trace),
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
    pub timing: &'a Timing,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    time: String,
    id: String,
    client: IpAddr,
    site: Option<&'a str>,
    method: &'a str,
    scheme: &'static str,
    host: Cow<'a, str>,
    target: String,
    protocol: String,
    status: u16,
    bytes: u64,
    duration_ms: f64,
    queue_ms: Option<f64>,
    connect_ms: Option<f64>,
    origin_ms: Option<f64>,
    wait_ms: Option<f64>,
    visitor_ms: Option<f64>,
    delay: &'static str,
    origin: Option<&'a str>,
    failed_origin: Option<&'a str>,
    trace_id: Option<String>,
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
    cause: Option<&'static str>,
}

impl Logged {
    /// `None` if nothing would show the request. `trace` is given while tracing is on.
    #[inline]
    pub fn of<B>(
        request: &Request<B>,
        format: AccessFormat,
        is_watched: bool,
        trace: Option<Trace>,
    ) -> Option<Self> {
        let headers: &HeaderMap = request.headers();
        let detail =
            |name| (is_watched || format != AccessFormat::Text).then(|| headers.get(name).cloned()).flatten();
        let traced = || trace.map(Traced::Here).or_else(|| TraceParent::of(headers).map(Traced::ByCaller));
        (is_watched || format != AccessFormat::Off || trace.is_some()).then(|| Self {
            format,
            method: request.method().clone(),
            uri: request.uri().clone(),
            version: request.version(),
            host: headers.get(header::HOST).cloned(),
            referer: detail(header::REFERER),
            user_agent: detail(header::USER_AGENT),
            traced: traced().map(Box::new),
        })
    }

    /// For a request that is in no log, but may turn out to be slow.
    pub fn in_case_slow(method: Method, host: HeaderValue, uri: Uri, version: Version) -> Self {
        let format = AccessFormat::Off;
        Self { format, method, uri, version, host: Some(host), referer: None, user_agent: None, traced: None }
    }

    pub fn goes_to_access_log(&self) -> bool {
        self.format != AccessFormat::Off
    }

    /// The edge's part in a trace, while tracing is on.
    pub fn trace(&self) -> Option<&Trace> {
        if let Some(Traced::Here(trace)) = self.traced.as_deref() { Some(trace) } else { None }
    }

    fn trace_id(&self) -> Option<String> {
        let (Traced::ByCaller(parent) | Traced::Here(Trace { onward: parent, .. })) =
            self.traced.as_deref()?;
        Some(hex::encode(parent.trace))
    }

    pub(super) fn method(&self) -> &str {
        self.method.as_str()
    }

    pub(super) fn path(&self) -> &str {
        self.uri.path()
    }

    pub(super) fn host(&self) -> &[u8] {
        let from_uri = self.uri.authority().map(|authority| authority.as_str());
        let from_uri = from_uri.and_then(|text| text.rsplit('@').next()).map(str::as_bytes);
        from_uri.or(self.host.as_ref().map(HeaderValue::as_bytes)).unwrap_or(b"-")
    }

    pub(super) fn target(&self) -> &[u8] {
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
        serde_json::to_writer(out.writer(), &self.as_tail_line()).ok();
        out.put_u8(b'\n');
    }

    /// Its line in the tail, without the two headers, which can be long.
    pub(super) fn to_keep(&self) -> serde_json::Value {
        let mut line = self.as_tail_line();
        line.logged.referer = None;
        line.logged.user_agent = None;
        serde_json::to_value(line).unwrap_or_default()
    }

    pub(super) fn scheme(&self) -> &'static str {
        if self.https { "https" } else { "http" }
    }

    fn as_tail_line(&self) -> TailLine<'_> {
        let cause = self.outcome.root_cause().map(Reason::cause).or(self.outcome.forward.map(Forward::cause));
        TailLine { logged: self.as_json(), cause }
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
        push_milliseconds(out, self.took);
        out.extend_from_slice(b"ms id=");
        out.extend_from_slice(&self.id.text());
        self.outcome.write_parameters(out);
        self.write_timing(out);
    }

    /// More parameters in the manner of `Cache-Status`, under the names that they have in JSON.
    fn write_timing(&self, out: &mut BytesMut) {
        if self.took >= SLOW_THRESHOLD {
            out.extend_from_slice(b"; delay=");
            out.extend_from_slice(self.timing.delay(self.took).as_bytes());
        }
        for (step, took) in self.timing.steps() {
            for part in ["; ", step.token(), "_ms="] {
                out.extend_from_slice(part.as_bytes());
            }
            push_milliseconds(out, took);
        }
        let Asked { origin, failed_origin } = &self.timing.asked;
        for (name, origin) in [("; origin=", origin), ("; failed_origin=", failed_origin)] {
            if let Some(origin) = origin {
                out.extend_from_slice(name.as_bytes());
                push_escaped(out, origin.as_bytes(), false);
            }
        }
        if let Some(id) = self.request.trace_id() {
            out.extend_from_slice(b"; trace_id=");
            out.extend_from_slice(id.as_bytes());
        }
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
        let time_of = |step| self.timing.of(step).map(|time| milliseconds(time.took));
        JsonLine {
            time: self.arrived.rfc3339().to_string(),
            id: self.id.to_string(),
            client: self.client,
            site: self.site,
            method: request.method.as_str(),
            scheme: self.scheme(),
            host: String::from_utf8_lossy(request.host()),
            target: without_secrets(request.target()),
            protocol: format!("{:?}", request.version),
            status: self.status.as_u16(),
            bytes: self.bytes,
            duration_ms: milliseconds(self.took),
            queue_ms: time_of(Step::Queue),
            connect_ms: time_of(Step::Connect),
            origin_ms: time_of(Step::Origin),
            wait_ms: time_of(Step::Wait),
            visitor_ms: time_of(Step::Visitor),
            delay: self.timing.delay(self.took),
            origin: self.timing.asked.origin.as_deref(),
            failed_origin: self.timing.asked.failed_origin.as_deref(),
            trace_id: request.trace_id(),
            cache: self.outcome.verdict.token(),
            cache_status: String::from_utf8_lossy(&cache_status).into_owned(),
            reason: self.outcome.reason.map(Reason::token),
            referer: request.referer.as_ref().map(|url| without_secrets(url.as_bytes())),
            user_agent: request.user_agent.as_ref().map(|agent| String::from_utf8_lossy(agent.as_bytes())),
        }
    }
}

fn push_milliseconds(out: &mut BytesMut, span: Duration) {
    let tenths = span.as_micros() as u64 / 100;
    push_number(out, tenths / 10);
    out.extend_from_slice(&[b'.', b'0' + (tenths % 10) as u8]);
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
