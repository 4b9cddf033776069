//! The `Outcome` of a request, and its views: `Cache-Status`, the access log and the counters.

mod access_log;
mod counters;
mod log_line;
mod outcome;
mod reason;
mod secrets;
mod top;

use std::sync::atomic::{AtomicUsize, Ordering};

pub use self::access_log::AccessLog;
pub use self::counters::{Count, Counters, FORWARDS, LATENCY_BOUNDS, Latency};
pub use self::log_line::{LogLine, Logged, push_address};
pub use self::outcome::{Forward, Outcome, Verdict, X_CACHE};
pub use self::reason::Reason;
pub use self::secrets::without_secrets;

/// Ties a line of our access log to the origin's, which gets it as `X-Request-Id`.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct RequestId(u64);

impl RequestId {
    pub fn random() -> Self {
        Self(fastrand::u64(..))
    }

    pub fn text(self) -> [u8; 16] {
        std::array::from_fn(|index| b"0123456789abcdef"[(self.0 >> (60 - 4 * index)) as usize & 15])
    }
}

impl std::fmt::Display for RequestId {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

/// A small number that differs between threads, for picking a shard.
pub fn thread_slot() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        static SLOT: usize = NEXT.fetch_add(1, Ordering::Relaxed);
    }
    SLOT.with(|slot| *slot)
}
