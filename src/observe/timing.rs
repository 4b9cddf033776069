//! Where a request's time went. Each moment counts towards at most one step, so the steps never add up to more than
//! the whole. What is left over is the edge's own time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// A quicker request is not slow.
pub const SLOW_THRESHOLD: Duration = Duration::from_millis(100);

/// What a request can be kept waiting by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Waiting for a slot at the origin.
    Queue,
    /// Looking up the origin's name, connecting, and the TLS handshake.
    Connect,
    /// Waiting for the origin's answer, head or body.
    Origin,
    /// Waiting for another request's fetch, or for another node.
    Wait,
    /// Waiting for the visitor to send a body, or to take the response.
    Visitor,
}

/// The steps of one request, as far as it has come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timing {
    /// In the order of `Step::ALL`. A step that the request never took has none.
    steps: [Option<StepTime>; Step::ALL.len()],
    /// The origin that was asked. Of several, as for a page and its fragments, the one that took longest.
    pub origin: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StepTime {
    /// How long after the request's start it first began.
    pub began: Duration,
    pub took: Duration,
}

/// Times one visitor's request, together with the subrequests that it waits for.
pub struct Stopwatch(Mutex<State>);

struct State {
    started: Instant,
    /// Time up to here has been given to its step.
    counted_until: Instant,
    timing: Timing,
    /// How many subrequests are at each step.
    at_step: [u32; Step::ALL.len()],
    /// How many wait for more of a response's body.
    awaiting_body: u32,
    awaits_upload: bool,
    /// The response's head has been handed over to be sent.
    is_sending: bool,
    /// How long `timing.origin` took.
    longest_fetch: Duration,
}

/// A step that is under way. Dropping it ends the step.
pub struct Timer<'a> {
    stopwatch: &'a Stopwatch,
    /// `None` stands for waiting for a body, which counts towards whichever step brought its head.
    step: Mutex<Option<Step>>,
}

impl Step {
    /// When fragments of a page are at different steps, the moment counts towards the first of them here.
    pub const ALL: [Self; 5] = [Self::Queue, Self::Connect, Self::Origin, Self::Wait, Self::Visitor];

    pub fn token(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Connect => "connect",
            Self::Origin => "origin",
            Self::Wait => "wait",
            Self::Visitor => "visitor",
        }
    }
}

impl Timing {
    pub fn of(&self, step: Step) -> Option<StepTime> {
        self.steps[step as usize]
    }

    /// The steps that the request took, and how long each lasted.
    pub fn steps(&self) -> impl Iterator<Item = (Step, Duration)> {
        Step::ALL.into_iter().filter_map(|step| Some((step, self.of(step)?.took)))
    }

    /// What is left of `whole` for the edge itself.
    pub fn own_time(&self, whole: Duration) -> Duration {
        self.steps().fold(whole, |left, (_, took)| left.saturating_sub(took))
    }

    /// The token of the step that took most of `whole`, or `edge`.
    pub fn delay(&self, whole: Duration) -> &'static str {
        let longest = self.steps().max_by_key(|(_, took)| *took);
        longest.filter(|(_, took)| *took > self.own_time(whole)).map_or("edge", |(step, _)| step.token())
    }

    fn add(&mut self, step: Step, time: StepTime) {
        self.steps[step as usize].get_or_insert(StepTime { took: Duration::ZERO, ..time }).took += time.took;
    }
}

impl Stopwatch {
    pub fn new(started: Instant) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            started,
            counted_until: started,
            timing: Timing::default(),
            at_step: Default::default(),
            awaiting_body: 0,
            awaits_upload: false,
            is_sending: false,
            longest_fetch: Duration::ZERO,
        })))
    }

    pub fn time(&self, step: Step) -> Timer<'_> {
        self.change(|state| state.begin(Some(step)));
        Timer { stopwatch: self, step: Mutex::new(Some(step)) }
    }

    /// For reading a response's body before the visitor is sent anything.
    pub fn time_body(&self) -> Timer<'_> {
        self.change(|state| state.begin(None));
        Timer { stopwatch: self, step: Mutex::new(None) }
    }

    /// From here on the visitor is waited for, except while `set_awaiting_body` says otherwise.
    pub fn begin_sending(&self) {
        self.change(|state| state.is_sending = true);
    }

    pub fn set_awaiting_body(&self, is_awaited: bool) {
        self.change(|state| if is_awaited { state.begin(None) } else { state.end(None) });
    }

    pub fn set_awaiting_upload(&self, is_awaited: bool) {
        self.change(|state| state.awaits_upload = is_awaited);
    }

    /// Says that `origin` has been asked, and how long that has taken so far.
    pub fn note_origin(&self, origin: &Arc<str>, took: Duration) {
        self.0.lock().note_origin(origin, took);
    }

    /// Another node has fetched for this request, and says where its time went. That much of the wait for the node,
    /// which began at `asked`, is given to those steps.
    pub fn add_from_peer(&self, theirs: &Timing, asked: Instant) {
        self.change(|state| {
            let offset = asked.saturating_duration_since(state.started);
            for step in [Step::Queue, Step::Connect, Step::Origin] {
                if let (Some(time), Some(wait)) =
                    (theirs.of(step), &mut state.timing.steps[Step::Wait as usize])
                {
                    let took = time.took.min(wait.took);
                    wait.took -= took;
                    state
                        .timing
                        .add(step, StepTime { began: offset + time.began.min(asked.elapsed()), took });
                }
            }
            if let Some(origin) = &theirs.origin {
                state.note_origin(origin, asked.elapsed());
            }
        });
    }

    /// The steps so far, and the whole time since the start.
    pub fn read(&self) -> (Timing, Duration) {
        self.change(|state| (state.timing.clone(), state.counted_until - state.started))
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock();
        state.count_until(Instant::now());
        change(&mut state)
    }
}

impl State {
    fn count_until(&mut self, now: Instant) {
        let since = std::mem::replace(&mut self.counted_until, now);
        if let Some(step) = self.present_step() {
            self.timing.add(step, StepTime { began: since - self.started, took: now - since });
        }
    }

    fn present_step(&self) -> Option<Step> {
        let awaits_visitor = if self.is_sending { self.awaiting_body == 0 } else { self.awaits_upload };
        if awaits_visitor {
            return Some(Step::Visitor);
        }
        let source_of_body = || {
            let was_taken = |step: &Step| self.awaiting_body > 0 && self.timing.of(*step).is_some();
            [Step::Origin, Step::Wait].into_iter().find(was_taken)
        };
        Step::ALL.into_iter().find(|step| self.at_step[*step as usize] > 0).or_else(source_of_body)
    }

    fn begin(&mut self, step: Option<Step>) {
        *self.count_of(step) += 1;
    }

    fn end(&mut self, step: Option<Step>) {
        *self.count_of(step) -= 1;
    }

    fn count_of(&mut self, step: Option<Step>) -> &mut u32 {
        match step {
            Some(step) => &mut self.at_step[step as usize],
            None => &mut self.awaiting_body,
        }
    }

    fn note_origin(&mut self, origin: &Arc<str>, took: Duration) {
        if took >= self.longest_fetch {
            self.longest_fetch = took;
            if self.timing.origin.as_ref().is_none_or(|known| !Arc::ptr_eq(known, origin)) {
                self.timing.origin = Some(origin.clone());
            }
        }
    }
}

impl Timer<'_> {
    /// Ends its step and begins another.
    pub fn go_on_to(&self, next: Step) {
        let ended = self.step.lock().replace(next);
        self.stopwatch.change(|state| {
            state.end(ended);
            state.begin(Some(next));
        });
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        let ended = *self.step.get_mut();
        self.stopwatch.change(|state| state.end(ended));
    }
}

/// To the microsecond.
pub fn milliseconds(span: Duration) -> f64 {
    span.as_micros() as f64 / 1000.0
}
