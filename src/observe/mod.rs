//! The `Outcome` of a request, and its views: `Cache-Status`, the access log, spans and the counters.

mod access_log;
mod counters;
mod log_line;
mod outcome;
mod reason;
mod request_id;
mod secrets;
mod sites;
mod slow;
mod spans;
mod tail;
mod timeline;
mod timing;
mod top;
mod trace;
mod words;

use std::sync::atomic::{AtomicUsize, Ordering};

pub use self::access_log::AccessLog;
pub use self::counters::{Count, Counters, FORWARDS, Gauge, LATENCY_BOUNDS, Latency};
pub use self::log_line::{LogLine, Logged, push_address};
pub use self::outcome::{Forward, Outcome, Verdict, X_CACHE};
pub use self::reason::Reason;
pub use self::request_id::RequestId;
pub use self::secrets::without_secrets;
pub use self::sites::{CountersBySite, SiteCounters};
pub use self::slow::{SLOW_WINDOW, SlowRequests};
pub use self::spans::{SpanQueue, Spans};
pub use self::tail::{Filter, MAX_WATCHERS, Tail};
pub use self::timeline::{Activity, SPANS, Timeline};
pub use self::timing::{Asked, SLOW_THRESHOLD, Step, Stopwatch, Timer, Timing, milliseconds};
pub use self::top::{Tally, Top};
pub use self::trace::{Sampler, TRACEPARENT, TRACESTATE, Trace, TraceParent};
pub use self::words::{counted, roughly};

/// A small number that differs between threads, for picking a shard.
pub fn thread_slot() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        static SLOT: usize = NEXT.fetch_add(1, Ordering::Relaxed);
    }
    SLOT.with(|slot| *slot)
}
