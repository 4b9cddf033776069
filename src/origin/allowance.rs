//! How many pages a site's origins may be working on for clients who are not readers. It does no I/O.
//!
//! `max_fetches` is often far more than an origin has workers. A swarm then queues inside the origin, where a reader
//! cannot pass it. This notices such a queue and moves it to the edge:
//!
//! ```text
//!   Open ──nearly all pages are late──► Measuring ──few at once are quick──► Limited
//!    ▲                                    │    ▲                              │  │
//!    ├────few at once are as slow─────────┘    └────────now and then──────────┘  │
//!    └────nobody has been held back for a while──────────────────────────────────┘
//! ```
//!
//! Only pages are timed, so a long poll or an API's slow answer is no sign of a queue. Nor can pages say how many of
//! those the origin can take, so there is no limit while they take up more of its time than pages do.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use http::{Response, StatusCode, header};

use crate::clock::Time;
use crate::policy::headers::cache_control::Directives;

/// So few at once are taken not to wait for each other. The allowance is never less.
const FEW: usize = 4;
/// Answers are judged this many at a time. Fewer requests than this at the origin are no swarm.
const ROUND: usize = 16;
/// A page is late once it has taken twice the usual time and this much more.
const LATE_MARGIN: Duration = Duration::from_millis(50);
/// The clock has whole milliseconds, so a smaller difference says nothing.
const RESOLUTION: Duration = Duration::from_millis(2);
const ROUNDS_BETWEEN_MEASURES: u32 = 128;
/// How long the best round and the last reader are remembered.
const MEMORY: Duration = Duration::from_mins(10);
const OPENS_AFTER: Duration = Duration::from_secs(10);
/// No request is taken for a long poll sooner than this.
const LEAST_OVERDUE: Duration = Duration::from_secs(1);
/// How many requests show what the allowance is being used for.
const RECENT: usize = 32;

#[derive(Default)]
pub struct Allowance {
    phase: Phase,
    /// The requests that count against it, by their numbers, and when each was sent.
    at_origin: BTreeMap<u64, Time>,
    last_number: u64,
    /// Requests up to this number were sent under an earlier limit, so they say nothing of this one.
    changed_after: u64,
    /// How many pages have been answered.
    answers: u64,
    round: Vec<Sample>,
    /// Whether a request has had to wait during this round.
    has_held_back: bool,
    /// How long each of the last requests counted against it, and whether it was for a page.
    recent: VecDeque<(Duration, bool)>,
    /// The times of the last pages that had the origin almost to themselves.
    alone: VecDeque<Duration>,
    /// The lowest mean of a recent round, and when that was.
    best: Option<(Duration, Time)>,
    latest: Duration,
    last_held: Time,
    last_reader: Option<Time>,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Open,
    /// Only a few are sent, to learn how long a page takes with no queue. `before` is the round that led here.
    Measuring {
        before: Load,
        is_confirmed: bool,
    },
    Limited {
        limit: usize,
        usual: Duration,
        rounds: u32,
    },
}

/// So many at once took so long each.
#[derive(Clone, Copy)]
struct Load {
    at_once: usize,
    took: Duration,
    /// The standard error of `took`, which is a mean.
    error: Duration,
}

struct Sample {
    took: Duration,
    /// How many pages were answered in that time, itself included. By Little's law, so many were at the origin.
    at_once: usize,
}

/// A request that counts against the allowance until it is given to `ended`.
pub struct Sent {
    number: u64,
    at: Time,
    answers_before: u64,
}

impl Allowance {
    /// `None` while the origin has no queue.
    pub fn limit(&self) -> Option<usize> {
        match self.phase {
            Phase::Open => None,
            Phase::Measuring { .. } => Some(FEW),
            Phase::Limited { limit, .. } => Some(limit),
        }
    }

    pub fn has_room(&self) -> bool {
        self.limit().is_none_or(|limit| self.at_origin.len() < limit)
    }

    /// With no readers there is nobody to make room for.
    pub fn saw_reader(&mut self, when: Time) {
        self.last_reader = Some(when);
    }

    /// A request is waiting for room.
    pub fn held_back(&mut self, now: Time) {
        self.last_held = now;
        self.has_held_back = true;
    }

    pub fn sent(&mut self, now: Time) -> Sent {
        self.last_number += 1;
        self.at_origin.insert(self.last_number, now);
        Sent { number: self.last_number, at: now, answers_before: self.answers }
    }

    /// `was_page` is false if it failed, or its answer was anything else.
    pub fn ended(&mut self, sent: &Sent, was_page: bool, now: Time) {
        if self.at_origin.remove(&sent.number).is_some() {
            let took = now.since(sent.at);
            self.note_use(if was_page { took } else { took.min(self.overdue()) }, was_page);
        }
        if !was_page {
            return;
        }
        self.answers += 1;
        let sample =
            Sample { took: now.since(sent.at), at_once: (self.answers - sent.answers_before) as usize };
        self.latest = sample.took;
        if sample.at_once <= FEW {
            self.alone.truncate(FEW - 1);
            self.alone.push_front(sample.took);
        }
        if sent.number <= self.changed_after {
            return;
        }
        self.round.push(sample);
        let needed = match self.phase {
            Phase::Open | Phase::Measuring { .. } => ROUND,
            Phase::Limited { limit, .. } => limit.max(ROUND),
        };
        if self.round.len() >= needed {
            let phase = self.after_round(now);
            self.enter(phase);
        }
    }

    /// Call it on a timer.
    pub fn tick(&mut self, now: Time) {
        if self.limit().is_none() {
            return;
        }
        let overdue = self.overdue();
        let before = self.at_origin.len();
        self.at_origin.retain(|_, sent| now.since(*sent) <= overdue);
        for _ in self.at_origin.len()..before {
            self.note_use(overdue, false);
        }
        if now.since(self.last_held) >= OPENS_AFTER || !self.is_mostly_pages() {
            self.enter(Phase::Open);
        }
    }

    /// What has waited far longer than the pages that are being answered is in no queue. It may be a long poll.
    fn overdue(&self) -> Duration {
        LEAST_OVERDUE.max(2 * self.latest)
    }

    fn note_use(&mut self, took: Duration, was_page: bool) {
        self.recent.truncate(RECENT - 1);
        self.recent.push_front((took, was_page));
    }

    fn is_mostly_pages(&self) -> bool {
        let time_of = |pages: bool| -> Duration {
            self.recent.iter().filter(|(_, was_page)| *was_page == pages).map(|(took, _)| *took).sum()
        };
        time_of(true) >= time_of(false)
    }

    fn enter(&mut self, phase: Phase) {
        let before = self.limit();
        self.phase = phase;
        self.round.clear();
        self.has_held_back = false;
        if self.limit() != before {
            self.changed_after = self.last_number;
        }
    }

    fn after_round(&mut self, now: Time) -> Phase {
        let load = Load::of(&self.round);
        match self.phase {
            Phase::Open if self.looks_like_queue(load, now) => {
                self.last_held = now;
                Phase::Measuring { before: load, is_confirmed: false }
            }
            Phase::Open => {
                let replaces = |(best, since)| {
                    load.took <= best || (now.since(since) > MEMORY && !is_late(load.took, best))
                };
                if self.best.is_none_or(replaces) {
                    self.best = Some((load.took, now));
                }
                Phase::Open
            }
            Phase::Measuring { before, is_confirmed: false } if !is_late(before.took, load.took) => {
                // The pages have simply become slower.
                self.best = Some((before.took, now));
                Phase::Open
            }
            Phase::Measuring { before, .. } => {
                Phase::Limited { limit: before.workers(load.took).max(FEW), usual: load.took, rounds: 0 }
            }
            Phase::Limited { limit, rounds: ROUNDS_BETWEEN_MEASURES.., .. } => {
                Phase::Measuring { before: Load { at_once: limit, ..load }, is_confirmed: true }
            }
            Phase::Limited { limit, usual, rounds } => {
                // Few at once do not wait, so if they are slower, the last measure was too low.
                let usual = if limit == FEW { usual.max(load.took) } else { usual };
                Phase::Limited {
                    limit: next_limit(limit, usual, load, self.has_held_back),
                    usual,
                    rounds: rounds + 1,
                }
            }
        }
    }

    fn looks_like_queue(&self, load: Load, now: Time) -> bool {
        let Some((best, _)) = self.best else { return false };
        let usual = best.max(mean(self.alone.iter().copied())).max(RESOLUTION);
        // A queue delays every page. If some are still quick, the others are slow by themselves.
        let on_time = self.round.iter().filter(|sample| !is_late(sample.took, usual)).count();
        // Even one worker would have been through all that was there by then.
        let longest_queue = usual * 2 * load.at_once.min(1 << 20) as u32;
        self.last_reader.is_some_and(|seen| now.since(seen) < MEMORY)
            && self.at_origin.len() >= ROUND
            && on_time <= ROUND / 8
            && self.is_mostly_pages()
            && load.took <= longest_queue
    }
}

impl Load {
    /// The slowest is left out, so that one heavy page does not decide.
    fn of(round: &[Sample]) -> Self {
        let mut samples: Vec<_> = round.iter().collect();
        samples.sort_by_key(|sample| sample.took);
        samples.pop();
        let at_once = samples.iter().map(|sample| sample.at_once).sum::<usize>() / samples.len().max(1);
        let took = mean(samples.iter().map(|sample| sample.took));
        let squares: f64 =
            samples.iter().map(|sample| sample.took.abs_diff(took).as_secs_f64().powi(2)).sum();
        Self { at_once, took, error: Duration::from_secs_f64(squares.sqrt() / samples.len().max(1) as f64) }
    }

    /// How many of them the origin was really working on, if a page takes `usual` with no queue.
    fn workers(self, usual: Duration) -> usize {
        let share = usual.max(RESOLUTION).div_duration_f64(self.took.max(RESOLUTION));
        (self.at_once as f64 * share.min(1.0)) as usize
    }
}

/// It rises until pages begin to wait, and then falls to just under what the origin does at once.
fn next_limit(limit: usize, usual: Duration, load: Load, is_reached: bool) -> usize {
    if load.took > usual + usual / 8 + 2 * load.error + RESOLUTION {
        let workers = Load { at_once: limit, ..load }.workers(usual);
        (workers - workers / 16).max(limit - limit / 4).max(FEW)
    } else if is_reached {
        limit + (limit / 16).max(1)
    } else {
        limit
    }
}

fn is_late(took: Duration, usual: Duration) -> bool {
    took > 2 * usual + LATE_MARGIN
}

fn mean(times: impl ExactSizeIterator<Item = Duration>) -> Duration {
    let count = times.len().max(1) as u32;
    times.sum::<Duration>() / count
}

/// Whether it is HTML or has a lifetime. A redirect or a refusal may come from a server in front of the workers.
pub fn is_page<B>(response: &Response<B>) -> bool {
    let headers = response.headers();
    let is_html = || {
        let start = headers.get(header::CONTENT_TYPE).and_then(|value| value.as_bytes().get(..9));
        start.is_some_and(|start| start.eq_ignore_ascii_case(b"text/html"))
    };
    let has_lifetime = || {
        let directives = Directives::of(headers);
        directives.s_maxage.or(directives.max_age).is_some_and(|seconds| seconds > 0)
    };
    matches!(response.status(), StatusCode::OK | StatusCode::NOT_FOUND) && (is_html() || has_lifetime())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An origin with some workers and a queue of its own, behind 256 slots, in steps of a millisecond.
    struct Model {
        allowance: Allowance,
        workers: usize,
        now: Time,
        held: usize,
        queued: VecDeque<Sent>,
        working: Vec<(Time, Sent)>,
    }

    #[derive(Debug, Default)]
    struct Seen {
        answered: usize,
        was_limited: bool,
        /// The sum over all steps of the requests that waited inside the origin.
        queued: usize,
    }

    impl Model {
        fn new(workers: usize) -> Self {
            let mut allowance = Allowance::default();
            allowance.saw_reader(Time(0));
            Self { allowance, workers, now: Time(0), held: 0, queued: VecDeque::new(), working: vec![] }
        }

        fn run(&mut self, seconds: u64, per_second: u64, mut page_millis: impl FnMut() -> u64) -> Seen {
            let mut seen = Seen::default();
            for step in 0..seconds * 1000 {
                self.now.0 += 1;
                for (_, sent) in self.working.extract_if(.., |(end, _)| *end <= self.now) {
                    self.allowance.ended(&sent, true, self.now);
                    seen.answered += 1;
                }
                let arrivals = (step + 1) * per_second / 1000 - step * per_second / 1000;
                self.held = (self.held + arrivals as usize).min(2048);
                while self.held > 0
                    && self.allowance.has_room()
                    && self.queued.len() + self.working.len() < 256
                {
                    self.held -= 1;
                    self.queued.push_back(self.allowance.sent(self.now));
                }
                while self.working.len() < self.workers
                    && let Some(sent) = self.queued.pop_front()
                {
                    self.working.push((Time(self.now.0 + page_millis()), sent));
                }
                if self.held > 0 {
                    self.allowance.held_back(self.now);
                }
                if step % 100 == 0 {
                    self.allowance.tick(self.now);
                }
                seen.was_limited |= self.allowance.limit().is_some();
                seen.queued += self.queued.len();
            }
            seen
        }
    }

    #[test]
    fn a_swarm_queues_at_the_edge_and_the_origin_stays_busy() {
        for (workers, millis, spread) in [(16, 50, 0), (16, 50, 40), (5, 400, 200), (64, 100, 50), (8, 10, 5)]
        {
            let mut rng = fastrand::Rng::with_seed(1);
            let mut page = || rng.u64(millis - spread..=millis + spread);
            let capacity = workers as u64 * 1000 / millis;
            let mut model = Model::new(workers);
            model.run(30, 5 * capacity, &mut page);
            let seen = model.run(60, 5 * capacity, &mut page);
            let case = format!("{workers} workers at {millis} ms: {seen:?}");
            assert!(seen.queued / 60_000 <= workers / 2, "{case}");
            assert!(seen.answered as u64 >= 60 * capacity * 9 / 10, "{case}");
            model.held = 0;
            model.run(12, capacity / 4, &mut page);
            assert_eq!(model.allowance.limit(), None, "{case}");
        }
    }

    #[test]
    fn slow_pages_at_an_origin_with_room_limit_nobody() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut model = Model::new(1000);
        assert!(!model.run(10, 100, || 20).was_limited);
        assert!(!model.run(60, 100, || if rng.bool() { 20 } else { 3000 }).was_limited, "half are slow");
        let mut model = Model::new(1000);
        model.run(10, 100, || 20);
        assert!(!model.run(60, 100, || 2000).was_limited, "all have become slow");
    }

    #[test]
    fn an_origin_that_slows_by_degrees_is_measured_and_then_left_alone() {
        let mut model = Model::new(1000);
        (2..30).for_each(|step| _ = model.run(1, 200, || step * 10));
        model.run(15, 200, || 300);
        assert!(!model.run(60, 200, || 300).was_limited);
    }

    #[test]
    fn with_no_reader_nobody_is_held_back_until_one_comes() {
        let mut model = Model::new(16);
        model.allowance.last_reader = None;
        assert!(!model.run(10, 1600, || 50).was_limited);
        model.allowance.saw_reader(model.now);
        assert!(model.run(1, 1600, || 50).was_limited);
    }

    #[test]
    fn requests_that_hang_give_up_their_part_of_the_allowance() {
        let mut model = Model::new(16);
        model.run(5, 1600, || 50);
        let Model { mut allowance, now, .. } = model;
        assert!(!allowance.has_room());
        allowance.tick(now + 2 * LEAST_OVERDUE);
        assert!(allowance.has_room());
    }

    #[test]
    fn calls_to_an_api_are_not_held_back_once_a_burst_of_pages_is_over() {
        for call_time in [200, 30_000].map(Duration::from_millis) {
            let mut model = Model::new(4);
            model.run(5, 10, || 80);
            assert!(model.run(2, 200, || 80).was_limited);
            let Model { mut allowance, mut now, .. } = model;
            let mut calls = VecDeque::<Sent>::new();
            for _ in 0..50 {
                now = now + Duration::from_millis(100);
                while let Some(call) = calls.pop_front_if(|call| now.since(call.at) >= call_time) {
                    allowance.ended(&call, false, now);
                }
                for _ in 0..10 {
                    if allowance.has_room() {
                        calls.push_back(allowance.sent(now));
                    } else {
                        allowance.held_back(now);
                    }
                }
                allowance.tick(now);
            }
            assert_eq!(allowance.limit(), None, "{call_time:?}");
        }
    }
}
