//! The only place that reads the wall clock, so that a test can replace it.

use std::ops::{Add, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The time by which an [`Edge`](crate::Edge) judges freshness. Network timeouts do not use it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Clock {
    /// Milliseconds since 1970, when the clock is stopped.
    stopped_at: Option<Arc<AtomicU64>>,
}

impl Clock {
    /// A clock that stands at `start`, and a function that moves it forward.
    pub fn manual(start: SystemTime) -> (Self, impl Fn(Duration) + Clone + Send + Sync + 'static) {
        let millis = Arc::new(AtomicU64::new(Time::from(start).0));
        let clock = Self { stopped_at: Some(millis.clone()) };
        (clock, move |step: Duration| {
            millis.fetch_add(whole_millis(step), Ordering::SeqCst);
        })
    }

    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    pub(crate) fn now(&self) -> Time {
        match &self.stopped_at {
            Some(millis) => Time(millis.load(Ordering::SeqCst)),
            None => SystemTime::now().into(),
        }
    }
}

/// Milliseconds since 1970. Arithmetic saturates, since origins choose many of the operands.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub(crate) struct Time(pub u64);

impl Time {
    pub const NEVER: Self = Self(u64::MAX);
    /// The last moment that date formats can express.
    const END_OF_9999: u64 = 253_402_300_799_000;

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// Rounded down to the resolution of an HTTP date.
    pub fn whole_seconds(self) -> Self {
        Self(self.0 - self.0 % 1000)
    }

    pub fn to_system(self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.0.min(Self::END_OF_9999))
    }

    pub fn rfc3339(self) -> humantime::Rfc3339Timestamp {
        humantime::format_rfc3339_millis(self.to_system())
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(whole_millis(time.duration_since(UNIX_EPOCH).unwrap_or_default()))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(whole_millis(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(whole_millis(span)))
    }
}

fn whole_millis(span: Duration) -> u64 {
    span.as_secs().saturating_mul(1000).saturating_add(span.subsec_millis().into())
}
