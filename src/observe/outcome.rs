//! What happened to one request. Headers, the access log and the metrics are all views of it.

use std::cell::RefCell;

use bytes::BytesMut;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use serde::{Deserialize, Serialize};

use super::Reason;

pub static X_CACHE: HeaderName = HeaderName::from_static("x-cache");

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub verdict: Verdict,
    /// Why the request went toward the origin, if it did.
    pub forward: Option<Forward>,
    #[serde(with = "http_serde::option::status_code")]
    pub origin_status: Option<StatusCode>,
    /// Seconds since the origin made the response.
    pub age: u64,
    /// Seconds of freshness left in the stored copy that answered; negative when stale.
    pub ttl: Option<i64>,
    pub stored: bool,
    pub collapsed: bool,
    pub reason: Option<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Hit,
    Miss,
    Stale,
    Revalidated,
    Bypass,
}

/// The `fwd` values of RFC 9211, 2.2.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Forward {
    Bypass,
    Method,
    UriMiss,
    VaryMiss,
    Request,
    Stale,
    Partial,
}

impl Outcome {
    pub fn new(verdict: Verdict) -> Self {
        Self {
            verdict,
            forward: None,
            origin_status: None,
            age: 0,
            ttl: None,
            stored: false,
            collapsed: false,
            reason: None,
        }
    }

    /// The edge answered without the store or the origin.
    pub fn local(reason: Reason) -> Self {
        Self::new(Verdict::Bypass).because(reason)
    }

    pub fn forwarded(forward: Forward) -> Self {
        let verdict = if matches!(forward, Forward::Bypass | Forward::Method) {
            Verdict::Bypass
        } else {
            Verdict::Miss
        };
        Self { forward: Some(forward), ..Self::new(verdict) }
    }

    pub fn because(self, reason: Reason) -> Self {
        Self { reason: Some(reason), ..self }
    }

    /// The reason to tell an operator. When the origin fails, whether its error may be stored is beside the point.
    pub fn root_cause(&self) -> Option<Reason> {
        let has_failed = self.origin_status.is_some_and(|status| status.is_server_error());
        if has_failed { Some(Reason::OriginError) } else { self.reason }
    }

    /// Adds `Age`, `Via`, `X-Cache` and `Cache-Status`, after those of any cache nearer the origin.
    pub fn stamp(&self, headers: &mut HeaderMap) {
        thread_local! {
            /// Values are cut from one buffer, which spares each response two allocations.
            static SCRATCH: RefCell<BytesMut> = RefCell::default();
        }
        let (age, status) = SCRATCH.with_borrow_mut(|scratch| {
            if scratch.capacity() < 192 {
                scratch.reserve(4096);
            }
            push_number(scratch, self.age);
            let age = scratch.split().freeze();
            scratch.extend_from_slice(b"selvedge");
            self.write_parameters(scratch);
            (age, scratch.split().freeze())
        });
        if let (Ok(age), Ok(status)) =
            (HeaderValue::from_maybe_shared(age), HeaderValue::from_maybe_shared(status))
        {
            headers.insert(header::AGE, age);
            headers.append(header::CACHE_STATUS, status);
        }
        headers.append(header::VIA, const { HeaderValue::from_static("1.1 selvedge") });
        headers.insert(&X_CACHE, self.verdict.header());
    }

    /// The parameters of `Cache-Status`, each after `; `.
    pub fn write_parameters(&self, out: &mut BytesMut) {
        if let Some(forward) = self.forward {
            out.extend_from_slice(b"; fwd=");
            out.extend_from_slice(forward.token().as_bytes());
        } else if matches!(self.verdict, Verdict::Hit | Verdict::Stale) {
            out.extend_from_slice(b"; hit");
        }
        if let Some(status) = self.origin_status {
            out.extend_from_slice(b"; fwd-status=");
            out.extend_from_slice(status.as_str().as_bytes());
        }
        if let Some(ttl) = self.ttl {
            out.extend_from_slice(if ttl < 0 { b"; ttl=-" } else { b"; ttl=" });
            push_number(out, ttl.unsigned_abs());
        }
        if self.stored {
            out.extend_from_slice(b"; stored");
        }
        if self.collapsed {
            out.extend_from_slice(b"; collapsed");
        }
        if let Some(reason) = self.reason {
            out.extend_from_slice(b"; detail=");
            out.extend_from_slice(reason.token().as_bytes());
        }
    }
}

impl Verdict {
    pub const ALL: [Self; 5] = [Self::Hit, Self::Miss, Self::Stale, Self::Revalidated, Self::Bypass];

    fn header(self) -> HeaderValue {
        if self == Self::Hit {
            const { HeaderValue::from_static("HIT") }
        } else {
            HeaderValue::from_static(self.token())
        }
    }

    pub fn token(self) -> &'static str {
        match self {
            Self::Hit => "HIT",
            Self::Miss => "MISS",
            Self::Stale => "STALE",
            Self::Revalidated => "REVALIDATED",
            Self::Bypass => "BYPASS",
        }
    }
}

impl Forward {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Bypass | Self::Method => "The cache is not used for it.",
            Self::UriMiss => "It was not stored: it is new, or was purged or evicted.",
            Self::VaryMiss => "Only other variants of it were stored.",
            Self::Request => "The stored copy may not be given to this request.",
            Self::Stale => "The stored copy had expired.",
            Self::Partial => "This part of the file was not stored.",
        }
    }

    pub fn token(self) -> &'static str {
        match self {
            Self::Bypass => "bypass",
            Self::Method => "method",
            Self::UriMiss => "uri-miss",
            Self::VaryMiss => "vary-miss",
            Self::Request => "request",
            Self::Stale => "stale",
            Self::Partial => "partial",
        }
    }
}

pub(super) fn push_number(out: &mut BytesMut, number: u64) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}
