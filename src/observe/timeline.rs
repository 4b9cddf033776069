//! The recent history of a set of counters, for charts. It is kept in three spans, the longer in coarser steps.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Count, Counters, Gauge, Latency, Reason};
use crate::clock::Time;

#[derive(Clone, Copy)]
pub struct Span {
    pub length: Duration,
    pub step: Duration,
}

pub const SPANS: [Span; 3] = [
    Span { length: Duration::from_mins(5), step: Duration::from_secs(2) },
    Span { length: Duration::from_hours(1), step: Duration::from_secs(20) },
    Span { length: Duration::from_hours(24), step: Duration::from_mins(8) },
];

/// What happened in one step.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize)]
pub struct Activity {
    pub hits: u64,
    pub misses: u64,
    pub bypasses: u64,
    pub errors: u64,
    pub shed: u64,
    /// Those of them that `unknown_path_share` refused.
    pub unknown_paths: u64,
    /// Connections that were refused or ended for lack of room.
    pub turned_away: u64,
    pub disk_errors: u64,
    pub origin_fetches: u64,
    pub origin_errors: u64,
    /// The origins' responses, and the time that their heads took in all.
    pub origin_responses: u64,
    pub origin_micros: u64,
    /// The most requests that were seen waiting at once.
    pub waiting: u64,
}

#[derive(Default)]
pub struct Timeline(Mutex<State>);

#[derive(Default)]
struct State {
    /// The counters when they were last sampled.
    totals: Activity,
    /// For each span, its steps by their start. Those in which nothing happened are left out.
    steps: [VecDeque<(Time, Activity)>; SPANS.len()],
}

impl Timeline {
    /// Puts all that has been counted since the last call into the present step.
    pub fn sample(&self, counters: &Counters, now: Time) {
        // An edge may have thousands of idle sites.
        if counters.is_unused() {
            return;
        }
        let mut state = self.0.lock();
        let totals = Activity::of(counters);
        let new = totals.combined(std::mem::replace(&mut state.totals, totals), u64::saturating_sub);
        let new = Activity { waiting: totals.waiting, ..new };
        for (span, steps) in SPANS.iter().zip(&mut state.steps) {
            let start = span.step_at(now);
            while steps.pop_front_if(|(oldest, _)| *oldest < start - span.length).is_some() {}
            match steps.back_mut() {
                _ if new == Activity::default() => {}
                // The clock may have been set back.
                Some((last, activity)) if *last >= start => *activity = activity.plus(new),
                _ => steps.push_back((start, new)),
            }
        }
    }

    /// Every step of the span at that position in `SPANS`, oldest first, and none that ended before `since`.
    pub fn steps(&self, span: usize, since: Time, now: Time) -> Vec<(Time, Activity)> {
        let state = self.0.lock();
        let Span { length, step } = SPANS[span];
        let [first, last] = [since.clamp(now - length, now), now].map(|time| SPANS[span].step_at(time));
        let kept = &state.steps[span];
        let activity = |start| kept.binary_search_by_key(&start, |(start, _)| *start).map(|at| kept[at].1);
        let starts = (first.0..=last.0).step_by(step.as_millis() as usize).map(Time);
        starts.map(|start| (start, activity(start).unwrap_or_default())).collect()
    }

    pub fn last_minute(&self, now: Time) -> Activity {
        let state = self.0.lock();
        let recent = state.steps[0].iter().filter(|(start, _)| now.since(*start) < Duration::from_mins(1));
        recent.fold(Activity::default(), |sum, (_, activity)| sum.plus(*activity))
    }
}

impl Span {
    /// The start of the step that `time` is in.
    pub fn step_at(&self, time: Time) -> Time {
        Time(time.0 - time.0 % self.step.as_millis() as u64)
    }
}

impl Activity {
    pub fn answers(&self) -> u64 {
        self.hits + self.misses + self.bypasses + self.errors
    }

    fn of(counters: &Counters) -> Self {
        let answers = counters.answers();
        let (origin_time, by_latency) = counters.histogram(Latency::Origin);
        Self {
            hits: answers.hits,
            misses: answers.misses,
            bypasses: answers.bypasses,
            errors: answers.errors,
            shed: counters.count(Count::Shed),
            unknown_paths: counters.reason(Reason::UnknownPath),
            turned_away: counters.count(Count::ConnectionsRefused) + counters.count(Count::ClientsDropped),
            disk_errors: counters.count(Count::DiskErrors),
            origin_fetches: counters.count(Count::OriginFetches),
            origin_errors: counters.count(Count::OriginErrors),
            origin_responses: by_latency.iter().sum(),
            origin_micros: origin_time.as_micros() as u64,
            waiting: counters.gauge(Gauge::Waiting),
        }
    }

    fn plus(self, other: Self) -> Self {
        self.combined(other, u64::saturating_add)
    }

    fn combined(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            hits: combine(self.hits, other.hits),
            misses: combine(self.misses, other.misses),
            bypasses: combine(self.bypasses, other.bypasses),
            errors: combine(self.errors, other.errors),
            shed: combine(self.shed, other.shed),
            unknown_paths: combine(self.unknown_paths, other.unknown_paths),
            turned_away: combine(self.turned_away, other.turned_away),
            disk_errors: combine(self.disk_errors, other.disk_errors),
            origin_fetches: combine(self.origin_fetches, other.origin_fetches),
            origin_errors: combine(self.origin_errors, other.origin_errors),
            origin_responses: combine(self.origin_responses, other.origin_responses),
            origin_micros: combine(self.origin_micros, other.origin_micros),
            waiting: self.waiting.max(other.waiting),
        }
    }
}
