//! A connection's timeouts. One timer looks at the connection now and then, so that a request sets none.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use super::activity::{Activity, Phase};
use crate::config::Config;

/// The most that an HTTP/2 stream sends before the next has its turn.
const FRAME: u64 = 16 << 10;
/// A timeout is noticed within this fraction of itself.
const CHECKS_PER_TIMEOUT: u32 = 8;

pub struct Watchdog {
    idle: Duration,
    head: Duration,
    write: Duration,
    timer: Pin<Box<Sleep>>,
    /// The wait that the timer was last set for; zero until it is first set.
    interval: Duration,
    /// What the connection was doing when the timer was last set, and since when at the latest.
    seen: (Phase, Instant),
}

impl Watchdog {
    pub fn new(config: &Config) -> Self {
        Self {
            idle: config.server.idle_timeout,
            head: config.limits.head_timeout,
            write: config.limits.write_timeout,
            timer: Box::pin(tokio::time::sleep(Duration::ZERO)),
            interval: Duration::ZERO,
            seen: (Phase::Working, Instant::now()),
        }
    }

    pub fn limit_idling(&mut self, limit: Duration) {
        self.idle = self.idle.min(limit);
    }

    pub fn forget_idling(&mut self) {
        if let (Phase::Idle(_), since) = &mut self.seen {
            *since = Instant::now();
        }
    }

    pub fn limit_head(&mut self, limit: Duration) {
        self.head = self.head.min(limit);
    }

    pub fn poll_expired(&mut self, activity: &Activity, context: &mut Context<'_>) -> Poll<()> {
        let phase = activity.phase();
        let limit = match phase {
            Phase::Idle(_) => self.idle,
            Phase::AwaitingHead(_) => self.head,
            // An HTTP/2 stream may start waiting for its reader without this task being woken.
            Phase::AwaitingReader(_) | Phase::Working => self.write,
        };
        let interval = limit / CHECKS_PER_TIMEOUT;
        if !self.interval.is_zero() && self.interval <= interval && !self.timer.is_elapsed() {
            return Poll::Pending;
        }
        let now = Instant::now();
        if self.seen.0 != phase {
            self.seen = (phase, now);
        } else if phase != Phase::Working && now >= self.seen.1 + limit {
            return Poll::Ready(());
        }
        if activity.is_multiplexed() && !self.reset_stalled_streams(activity, now.into_std()) {
            return Poll::Ready(());
        }
        self.interval = interval;
        self.timer.as_mut().reset(now + interval);
        if self.timer.as_mut().poll(context).is_ready() {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// False if the connection has only streams that are stalled and cannot be reset.
    fn reset_stalled_streams(&self, activity: &Activity, now: std::time::Instant) -> bool {
        let streams = activity.streams.open.all();
        let written = activity.written();
        let is_congested = activity.was_blocked.swap(false, Relaxed) || activity.is_blocked();
        let mut stuck = 0;
        for stream in &streams {
            let wait = stream.pace.lock().wait(now).filter(|wait| !wait.for_upload);
            let quiet = wait.map_or(Duration::ZERO, |wait| wait.since_byte);
            if quiet <= self.interval {
                stream.written_when_moving.store(written, Relaxed);
            }
            // On a slow link, a stream may only be waiting for the others to have their turns.
            let awaits_turn = is_congested
                && written - stream.written_when_moving.load(Relaxed)
                    < 2 * FRAME * (streams.len() as u64 + 4);
            stuck += usize::from(quiet >= self.write && !awaits_turn && !stream.reset());
        }
        streams.is_empty() || stuck < streams.len()
    }
}
