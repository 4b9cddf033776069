//! The only place that reads the wall clock, so that a test can replace it.
//!
//! The edge's time is the wall clock's until that is set back. It then runs on at the pace of the monotonic clock, so
//! that nothing lives longer for it, and stays ahead by that lead. What is shown to others is the wall clock's time.

use std::ops::{Add, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Rounding alone can make a lead of less than this.
const LEAST_LEAD: u64 = 10;

/// The time by which an [`Edge`](crate::Edge) judges freshness. Network timeouts do not use it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Clock(Arc<Run>);

/// All its numbers are milliseconds.
#[derive(Debug)]
struct Run {
    source: Source,
    /// The most that the wall clock has been ahead of the monotonic one.
    offset: AtomicU64,
    /// A wall clock that shows less than this has been set back.
    reached: AtomicU64,
    lead: AtomicU64,
}

#[derive(Clone, Debug)]
enum Source {
    System { started: Instant },
    Manual(Arc<Hands>),
}

#[derive(Debug)]
struct Hands {
    elapsed: AtomicU64,
    /// The date at which none had elapsed.
    start: AtomicU64,
}

/// What the machine's clock shows, even under a manual one. The times of files are by this.
#[expect(clippy::disallowed_methods, reason = "this is the clock")]
pub(crate) fn system_time() -> Time {
    SystemTime::now().into()
}

impl Default for Clock {
    fn default() -> Self {
        Self::of(Source::System { started: Instant::now() })
    }
}

impl Clock {
    /// A clock that stands at `start`, and a function that moves it forward.
    pub fn manual(start: SystemTime) -> (Self, impl Fn(Duration) + Clone + Send + Sync + 'static) {
        let hands = Arc::new(Hands { elapsed: 0.into(), start: Time::from(start).0.into() });
        (Self::of(Source::Manual(hands.clone())), move |step: Duration| {
            hands.elapsed.fetch_add(whole_millis(step), SeqCst);
        })
    }

    /// Sets a manual clock's date back, as one can a machine's. No time passes, and any other clock is left alone.
    pub fn set_back(&self, step: Duration) {
        if let Source::Manual(hands) = &self.0.source {
            _ = hands.start.fetch_update(SeqCst, SeqCst, |start| Some((Time(start) - step).0));
        }
    }

    /// The same clock as a process that has just started finds it, with no lead.
    pub(crate) fn for_new_run(&self) -> Self {
        Self::of(self.0.source.clone())
    }

    fn of(source: Source) -> Self {
        let clock = Self(Arc::new(Run { source, offset: 0.into(), reached: 0.into(), lead: 0.into() }));
        clock.tick();
        clock
    }

    #[inline]
    pub(crate) fn now(&self) -> Time {
        if let Source::System { .. } = self.0.source {
            let wall = self.wall();
            if wall.0 >= self.0.reached.load(Relaxed) {
                return wall;
            }
        }
        self.compare()
    }

    /// Call it on a timer. A step back that is shorter than the time since the last call is noticed only at the next.
    pub(crate) fn tick(&self) {
        let now = self.compare();
        self.0.reached.store(if self.lead().is_zero() { now.0 } else { u64::MAX }, Relaxed);
    }

    /// How far `now` is ahead of the wall clock.
    #[inline]
    pub(crate) fn lead(&self) -> Duration {
        Duration::from_millis(self.0.lead.load(Relaxed))
    }

    /// What the wall clock showed at a recent `time`.
    #[inline]
    pub(crate) fn on_wall(&self, time: Time) -> Time {
        Time(time.0.saturating_sub(self.0.lead.load(Relaxed)))
    }

    /// For dates that others read or have written.
    #[inline]
    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    pub(crate) fn wall(&self) -> Time {
        match &self.0.source {
            Source::System { .. } => SystemTime::now().into(),
            Source::Manual(hands) => {
                Time(hands.start.load(SeqCst).saturating_add(hands.elapsed.load(SeqCst)))
            }
        }
    }

    /// How long the machine has been running, where the system says. Setting the clock does not change it. It reads a file.
    pub(crate) fn uptime(&self) -> Option<Duration> {
        if let Source::Manual(_) = self.0.source {
            return Some(Duration::from_millis(self.elapsed()));
        }
        let text = std::fs::read_to_string("/proc/uptime").ok()?;
        Duration::try_from_secs_f64(text.split(' ').next()?.parse().ok()?).ok()
    }

    /// Gives the time, and notes its lead. The monotonic clock is read on both sides, so that a pause between readings is not taken for a step.
    #[inline(never)]
    fn compare(&self) -> Time {
        let before = self.elapsed();
        let wall = self.wall();
        let offset = wall.0.saturating_sub(self.elapsed());
        let most = self.0.offset.load(Relaxed);
        if offset > most {
            self.0.offset.fetch_max(offset, Relaxed);
        }
        let lead = before.saturating_add(most).saturating_sub(wall.0);
        let lead = if lead < LEAST_LEAD { 0 } else { lead };
        // Every thread reads this, so it is written only when it has really changed.
        if lead.abs_diff(self.0.lead.load(Relaxed)) >= LEAST_LEAD {
            self.0.lead.store(lead, Relaxed);
        }
        Time(wall.0 + lead)
    }

    fn elapsed(&self) -> u64 {
        match &self.0.source {
            Source::System { started } => whole_millis(started.elapsed()),
            Source::Manual(hands) => hands.elapsed.load(SeqCst),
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
