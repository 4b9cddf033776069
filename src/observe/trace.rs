//! A request's place in a distributed trace, as `traceparent` carries it (W3C Trace Context).

use std::num::NonZeroU32;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{HeaderMap, HeaderName, HeaderValue};

pub static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub static TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

/// How many requests a second are sampled only because a visitor's own header says so.
const MAX_SAMPLED_FOR_VISITORS: NonZeroU32 = NonZeroU32::new(100).unwrap();
const SAMPLED: u8 = 1;

/// One `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TraceParent {
    pub trace: [u8; 16],
    pub span: [u8; 8],
    pub is_sampled: bool,
}

/// The edge's own part in a trace.
#[derive(Clone, Copy, Debug)]
pub struct Trace {
    /// The caller's span, if the request came with one.
    pub caller: Option<[u8; 8]>,
    /// The span of the whole request at the edge.
    pub span: [u8; 8],
    /// What the origin is sent. Its span is that of the edge's call to the origin.
    pub onward: TraceParent,
}

/// Decides which requests have their spans exported.
pub struct Sampler {
    for_visitors: DefaultDirectRateLimiter,
}

impl TraceParent {
    /// `None` unless the request has exactly one, and that is valid.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let mut lines = headers.get_all(&TRACEPARENT).into_iter();
        let line = lines.next()?;
        lines.next().is_none().then(|| Self::parse(line.as_bytes()))?
    }

    fn parse(text: &[u8]) -> Option<Self> {
        let mut parts = text.split(|byte| *byte == b'-');
        let [version] = from_lower_case_hex(parts.next()?)?;
        let trace = from_lower_case_hex(parts.next()?).filter(|id| *id != [0; 16])?;
        let span = from_lower_case_hex(parts.next()?).filter(|id| *id != [0; 8])?;
        let [flags] = from_lower_case_hex(parts.next()?)?;
        // A later version may add parts.
        let is_valid = version != 0xff && (version > 0 || parts.next().is_none());
        is_valid.then_some(Self { trace, span, is_sampled: flags & SAMPLED != 0 })
    }

    pub fn header(&self) -> HeaderValue {
        let flags = if self.is_sampled { SAMPLED } else { 0 };
        let text = format!("00-{}-{}-{flags:02x}", hex::encode(self.trace), hex::encode(self.span));
        HeaderValue::try_from(text).unwrap_or(HeaderValue::from_static(""))
    }
}

impl Default for Sampler {
    fn default() -> Self {
        Self { for_visitors: RateLimiter::direct(Quota::per_second(MAX_SAMPLED_FOR_VISITORS)) }
    }
}

impl Sampler {
    /// Continues the caller's trace, or begins one. The caller's choice to sample is followed, but anyone can send a
    /// header, so one who is not a trusted proxy is followed only up to a rate. `share` of all others are sampled.
    pub fn trace(&self, caller: Option<TraceParent>, is_trusted: bool, share: f64) -> Trace {
        let is_drawn = || fastrand::f64() < share;
        let is_sampled = caller.map_or_else(is_drawn, |caller| {
            caller.is_sampled && (is_trusted || is_drawn() || self.for_visitors.check().is_ok())
        });
        let trace = caller.map_or_else(|| fastrand::u128(1..).to_be_bytes(), |caller| caller.trace);
        Trace {
            caller: caller.map(|caller| caller.span),
            span: new_span_id(),
            onward: TraceParent { trace, span: new_span_id(), is_sampled },
        }
    }
}

pub fn new_span_id() -> [u8; 8] {
    fastrand::u64(1..).to_be_bytes()
}

fn from_lower_case_hex<const N: usize>(text: &[u8]) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(text, &mut bytes).ok()?;
    (!text.iter().any(u8::is_ascii_uppercase)).then_some(bytes)
}

#[test]
fn a_visitor_cannot_have_every_request_sampled_and_a_trusted_proxy_can() {
    let sampler = Sampler { for_visitors: RateLimiter::direct(Quota::per_hour(NonZeroU32::new(3).unwrap())) };
    let caller = TraceParent { trace: [1; 16], span: [2; 8], is_sampled: true };
    let sampled = |is_trusted| {
        (0..50).filter(|_| sampler.trace(Some(caller), is_trusted, 0.0).onward.is_sampled).count()
    };
    assert_eq!([sampled(false), sampled(true)], [3, 50]);
}
