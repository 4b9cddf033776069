//! Telling a browser where its request's time went, in `Server-Timing`.

use std::fmt::Write;
use std::time::Duration;

use http::{HeaderMap, HeaderName};

use crate::observe::{Outcome, Timing, Verdict, milliseconds};
use crate::policy::headers::fields;

static SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");

/// `whole` is the time since the request came. The origin's own metrics stay only if it made this response for this
/// request, since on a stored copy they describe somebody else's. The origin's address is never told.
pub fn add(outcome: &Outcome, timing: &Timing, whole: Duration, headers: &mut HeaderMap) {
    let is_own_fetch = matches!(outcome.verdict, Verdict::Miss | Verdict::Bypass) && !outcome.collapsed;
    if !is_own_fetch {
        headers.remove(&SERVER_TIMING);
    }
    let mut text = format!("cache;desc={}", outcome.verdict.token());
    let steps = timing.steps().map(|(step, took)| (step.token(), took));
    for (name, took) in steps.chain([("edge", timing.own_time(whole))]) {
        write!(text, ", {name};dur={:.1}", milliseconds(took)).ok();
    }
    headers.append(&SERVER_TIMING, fields::text_value(text));
}
