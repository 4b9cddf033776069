//! How an origin has been doing, as an operator would put it. It decides nothing: `health` chooses where requests go.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Time;

const RECENT: Duration = Duration::from_mins(1);
/// An origin hangs once it has answered nothing for this long while requests were waiting.
const SILENCE: Duration = Duration::from_secs(5);
/// One that cannot be reached, and is sent no request, is tried this often.
const RETRY: Duration = Duration::from_secs(2);
/// While an operator looks, one that has been asked nothing for this long is tried with a connection.
const QUIET: Duration = Duration::from_secs(5);
/// One that answers others is slow once this many have waited for as long.
const MANY_OVERDUE: usize = 10;
const MAX_CAUSE: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// It has answered a request or a health check lately.
    Up,
    /// Nothing is known against it, but it has answered nothing lately.
    Unchecked,
    /// It is in use, and many of its last requests have failed.
    Failing,
    Hanging,
    /// It answers some requests, and keeps many others waiting.
    Slow,
    /// Its breaker is open, it fails its health check, or it took no connection when that was last tried.
    Down,
    /// It was failing or down, and has been sent nothing for a minute.
    Untested,
}

impl State {
    pub const ALL: [Self; 7] =
        [Self::Up, Self::Unchecked, Self::Failing, Self::Hanging, Self::Slow, Self::Down, Self::Untested];

    pub fn token(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Unchecked => "unchecked",
            Self::Failing => "failing",
            Self::Hanging => "hanging",
            Self::Slow => "slow",
            Self::Down => "down",
            Self::Untested => "untested",
        }
    }
}

pub struct Condition {
    pub state: State,
    /// Requests that it has not begun to answer.
    pub waiting: usize,
    /// Those of them that have waited for `SILENCE`.
    pub overdue: usize,
    /// How long it has answered none of them.
    pub silence: Duration,
    /// Within the last minute.
    pub failures: u64,
    pub last_failure: Option<(Time, String)>,
    pub last_answer: Option<Time>,
    /// Whether it took the last connection that was only a probe, if that was lately.
    pub takes_connections: Option<bool>,
}

#[derive(Default)]
pub struct Results(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// A bit for each of the last results, the newest lowest. It is set for a failure.
    failed: u32,
    /// Recent seconds with their failures, oldest first.
    failures: VecDeque<(Time, u64)>,
    last_failure: Option<(Time, String)>,
    last_answer: Option<Time>,
    /// By the second in which they were sent.
    waiting: BTreeMap<Time, usize>,
    silent_since: Time,
    /// When the last request began that has had no answer since.
    last_asked: Option<Time>,
    /// While it cannot be reached, when to try a connection.
    retry_at: Option<Time>,
    /// It has taken a connection since it last failed.
    is_back: bool,
    /// When it was last tried with a connection alone, and whether it took that. A request's result replaces it.
    last_probe: Option<(Time, bool)>,
    /// When the last probe of a quiet origin began.
    probe_began: Option<Time>,
    /// Until when its last passed health check shows that it is up.
    checked_until: Option<Time>,
}

/// A request that counts as waiting until this is dropped.
pub struct Asked<'a>(&'a Results, Time);

impl Results {
    pub fn asked(&self, now: Time) -> Asked<'_> {
        let mut seen = self.0.lock();
        // Visitors who give up and are followed by others do not end a silence.
        if seen.waiting.is_empty() && seen.last_asked.is_none_or(|last| now.since(last) > SILENCE) {
            seen.silent_since = now;
        }
        *seen.waiting.entry(now.whole_seconds()).or_default() += 1;
        seen.last_asked = Some(now);
        Asked(self, now.whole_seconds())
    }

    /// It has sent the head of a response. `failure` is given for a server error.
    pub fn answered(&self, failure: Option<String>, now: Time) {
        let mut seen = self.0.lock();
        // What it got wrong before it stopped says nothing of it now.
        if seen.retry_at.take().is_some() {
            seen.failed = 0;
        }
        (seen.last_answer, seen.silent_since, seen.last_asked) = (Some(now), now, None);
        seen.last_probe = None;
        seen.note(failure, now);
    }

    pub fn failed(&self, cause: String, is_unreachable: bool, now: Time) {
        let mut seen = self.0.lock();
        seen.retry_at = is_unreachable.then_some(now + RETRY);
        seen.last_probe.take_if(|(_, has_connected)| *has_connected || !is_unreachable);
        seen.note(Some(cause), now);
    }

    pub fn is_retry_due(&self, now: Time) -> bool {
        self.0.lock().retry_at.is_some_and(|due| due <= now)
    }

    /// True if a connection should be tried now. Its result must then go to `retried`.
    pub fn take_retry(&self, now: Time) -> bool {
        self.0.lock().retry_at.as_mut().filter(|due| **due <= now).map(|due| *due = Time::NEVER).is_some()
    }

    pub fn retried(&self, failure: Option<String>, now: Time) {
        let mut seen = self.0.lock();
        // Otherwise a request has told us more meanwhile.
        if seen.retry_at != Some(Time::NEVER) {
            return;
        }
        seen.last_probe = Some((now, failure.is_none()));
        match failure {
            None => (seen.retry_at, seen.failed, seen.is_back) = (None, 0, true),
            Some(cause) => {
                seen.retry_at = Some(now + RETRY);
                seen.note_cause(cause, now);
            }
        }
    }

    /// Since when nothing has shown how it is, if that is long enough to try it with a connection.
    pub fn quiet_since(&self, now: Time) -> Option<Time> {
        let seen = self.0.lock();
        let since = seen.last_answer.max(seen.probe_began);
        let is_quiet = since.is_none_or(|time| now.since(time) >= QUIET);
        (is_quiet && seen.waiting.is_empty() && seen.retry_at.is_none()).then(|| since.unwrap_or_default())
    }

    /// The result must go to `probed`.
    pub fn begin_probe(&self, now: Time) {
        self.0.lock().probe_began = Some(now);
    }

    pub fn probed(&self, failure: Option<String>, began: Time) {
        let mut seen = self.0.lock();
        // A request has told us more meanwhile.
        if seen.last_answer.is_some_and(|time| time >= began) || seen.retry_at.is_some() {
            return;
        }
        seen.last_probe = Some((began, failure.is_none()));
        if let Some(cause) = failure {
            seen.retry_at = Some(began + RETRY);
            seen.note_cause(cause, began);
        }
    }

    /// `next_due` is when the next health check should begin.
    pub fn checked(&self, has_passed: bool, next_due: Time) {
        self.0.lock().checked_until = has_passed.then(|| next_due + RECENT);
    }

    pub fn is_back(&self) -> bool {
        self.0.lock().is_back
    }

    pub fn condition(&self, is_up: bool, fails_checks: bool, now: Time) -> Condition {
        let seen = self.0.lock();
        let waiting = seen.waiting.values().sum();
        let overdue = seen.waiting.range(..=now - SILENCE).map(|(_, count)| count).sum();
        let silence = if waiting > 0 { now.since(seen.silent_since) } else { Duration::ZERO };
        let is_unreachable = seen.retry_at.is_some();
        let takes_connections = seen
            .last_probe
            .filter(|(time, _)| now.since(*time) < RECENT)
            .map(|(_, has_connected)| has_connected);
        let has_answered = seen.last_answer.is_some_and(|time| now.since(time) < RECENT)
            || seen.checked_until.is_some_and(|until| now < until);
        // The last three in a row, or a quarter of the last 32 with one among the last ten.
        let is_failing =
            seen.failed & 0b111 == 0b111 || (seen.failed.count_ones() >= 8 && seen.failed & 0x3ff != 0);
        let is_recent = seen.last_failure.as_ref().is_some_and(|(time, _)| now.since(*time) < RECENT);
        let state = match () {
            () if fails_checks || (!is_up && (is_unreachable || is_recent)) => State::Down,
            () if is_unreachable && takes_connections == Some(false) => State::Down,
            () if is_unreachable => State::Failing,
            () if silence >= SILENCE => State::Hanging,
            () if is_failing && is_recent => State::Failing,
            () if overdue >= MANY_OVERDUE => State::Slow,
            () if !is_up || (is_failing && seen.failed & 1 == 1) => State::Untested,
            () if has_answered => State::Up,
            () => State::Unchecked,
        };
        let recent = seen.failures.iter().filter(|(second, _)| now.since(*second) < RECENT);
        Condition {
            state,
            waiting,
            overdue,
            silence,
            failures: recent.map(|(_, count)| count).sum(),
            last_failure: seen.last_failure.clone(),
            last_answer: seen.last_answer,
            takes_connections,
        }
    }
}

impl Seen {
    fn note(&mut self, failure: Option<String>, now: Time) {
        self.failed = self.failed << 1 | u32::from(failure.is_some());
        let Some(cause) = failure else { return };
        self.note_cause(cause, now);
        while self.failures.pop_front_if(|(second, _)| now.since(*second) >= RECENT).is_some() {}
        match self.failures.back_mut() {
            Some((second, count)) if *second >= now.whole_seconds() => *count += 1,
            _ => self.failures.push_back((now.whole_seconds(), 1)),
        }
    }

    fn note_cause(&mut self, mut cause: String, now: Time) {
        cause.truncate(
            cause.find(" (os error").unwrap_or(cause.len()).min(cause.floor_char_boundary(MAX_CAUSE)),
        );
        (self.last_failure, self.is_back) = (Some((now, cause)), false);
    }
}

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        let mut seen = self.0.0.lock();
        if seen.waiting.get_mut(&self.1).is_some_and(|count| std::mem::replace(count, *count - 1) == 1) {
            seen.waiting.remove(&self.1);
        }
    }
}
