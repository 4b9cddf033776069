//! Where a request's time went. Each moment counts towards at most one step, so the steps never add up to more than
//! the whole. What is left over is the edge's own time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// A quicker request is not slow.
pub const SLOW_THRESHOLD: Duration = Duration::from_millis(100);

/// A request that makes more calls, as for the slices of a large file, forgets whom the quickest asked.
const MAX_CALLS: usize = 8;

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
    /// Of several calls, as for a page and its fragments, this is of the one that took longest.
    #[serde(flatten)]
    pub asked: Asked,
}

/// Whom one call has asked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Asked {
    /// The origin that answered, or else the last that was tried.
    pub origin: Option<Arc<str>>,
    /// Another that was tried and failed. Of several, the one that took longest.
    pub failed_origin: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StepTime {
    /// How long after the request's start it first began, and last ended. Other steps may lie between.
    pub began: Duration,
    pub ended: Duration,
    pub took: Duration,
}

/// Times one visitor's request, together with the subrequests that it waits for.
pub struct Stopwatch(Mutex<State>);

struct State {
    started: Instant,
    /// This much of the time since then has been given to its steps.
    counted: Duration,
    timing: Timing,
    /// How many subrequests are at each step.
    at_step: [u32; Step::ALL.len()],
    /// How many wait for more of a response's body.
    awaiting_body: u32,
    awaits_upload: bool,
    /// The response's head has been handed over to be sent.
    is_sending: bool,
    /// The step that brought the latest response's head, and so is waited for while its body is.
    source_of_body: Option<Step>,
    /// The one that has ended last is last.
    calls: SmallVec<[Call; 1]>,
    calls_begun: u32,
}

/// One request to a route's origins, from the queue to the end of its body.
struct Call {
    number: u32,
    awaits_head: bool,
    took: Duration,
    asked: Asked,
}

/// A step that is under way. Dropping it ends the step.
pub struct Timer<'a> {
    stopwatch: &'a Stopwatch,
    /// `None` stands for waiting for a body, which counts towards whichever step brought its head.
    step: Mutex<Option<Step>>,
    /// The number of the call that it times, if it times one.
    call: Option<u32>,
}

impl Step {
    /// When fragments of a page are at different steps, the moment counts towards the first of them here.
    pub const ALL: [Self; 5] = [Self::Queue, Self::Connect, Self::Origin, Self::Wait, Self::Visitor];

    const OF_A_CALL: [Self; 3] = [Self::Queue, Self::Connect, Self::Origin];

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
        let sum = self.steps[step as usize].get_or_insert(StepTime { took: Duration::ZERO, ..time });
        sum.took += time.took;
        sum.ended = sum.ended.max(time.ended);
    }
}

impl Stopwatch {
    pub fn new(started: Instant) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            started,
            counted: Duration::ZERO,
            timing: Timing::default(),
            at_step: Default::default(),
            awaiting_body: 0,
            awaits_upload: false,
            is_sending: false,
            source_of_body: None,
            calls: SmallVec::new(),
            calls_begun: 0,
        })))
    }

    pub fn time(&self, step: Step) -> Timer<'_> {
        self.change(|state| state.begin(Some(step)));
        Timer { stopwatch: self, step: Mutex::new(Some(step)), call: None }
    }

    /// For a call to a route's origins. It begins in their queue.
    pub fn time_call(&self) -> Timer<'_> {
        let number = self.change(|state| {
            state.begin(Some(Step::Queue));
            state.begin_call().number
        });
        Timer { stopwatch: self, step: Mutex::new(Some(Step::Queue)), call: Some(number) }
    }

    /// For reading a response's body before the visitor is sent anything.
    pub fn time_body(&self) -> Timer<'_> {
        self.change(|state| state.begin(None));
        Timer { stopwatch: self, step: Mutex::new(None), call: None }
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

    /// Another node has fetched for this request, and says where its time went. That much of the wait for the node,
    /// which began at `asked`, is given to those steps.
    pub fn add_from_peer(&self, theirs: &Timing, asked: Instant) {
        self.change(|state| {
            let offset = asked.saturating_duration_since(state.started);
            let now = state.counted;
            let mut whole = Duration::ZERO;
            for step in Step::OF_A_CALL {
                if let (Some(time), Some(wait)) =
                    (theirs.of(step), &mut state.timing.steps[Step::Wait as usize])
                {
                    let took = time.took.min(wait.took);
                    wait.took -= took;
                    whole += took;
                    let [began, ended] =
                        [time.began, time.ended].map(|then| offset.saturating_add(then).min(now));
                    state.timing.add(step, StepTime { began, ended, took });
                }
            }
            if theirs.asked.origin.is_some() {
                let call = state.begin_call();
                *call = Call { awaits_head: false, took: whole, asked: theirs.asked.clone(), ..*call };
            }
        });
    }

    /// The steps so far, and the whole time since the start.
    pub fn read(&self) -> (Timing, Duration) {
        self.change(|state| {
            let longest = state.calls.iter().max_by_key(|call| call.took);
            let asked = longest.map(|call| call.asked.clone()).unwrap_or_default();
            (Timing { asked, ..state.timing }, state.counted)
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock();
        let now = state.started.elapsed();
        state.count_until(now);
        change(&mut state)
    }
}

impl State {
    fn count_until(&mut self, now: Duration) {
        let began = std::mem::replace(&mut self.counted, now);
        let Some(step) = self.present_step() else { return };
        let took = now.saturating_sub(began);
        self.timing.add(step, StepTime { began, ended: now, took });
        if Step::OF_A_CALL.contains(&step) {
            let awaited = self.calls.iter().position(|call| call.awaits_head);
            if let Some(index) = awaited.or(self.calls.len().checked_sub(1)) {
                self.calls[index].took += took;
            }
        }
    }

    fn present_step(&self) -> Option<Step> {
        let awaits_visitor = if self.is_sending { self.awaiting_body == 0 } else { self.awaits_upload };
        if awaits_visitor {
            return Some(Step::Visitor);
        }
        let source_of_body = self.source_of_body.filter(|_| self.awaiting_body > 0);
        Step::ALL.into_iter().find(|step| self.at_step[*step as usize] > 0).or(source_of_body)
    }

    fn begin(&mut self, step: Option<Step>) {
        *self.count_of(step) += 1;
    }

    fn end(&mut self, step: Option<Step>) {
        *self.count_of(step) -= 1;
        if matches!(step, Some(Step::Origin | Step::Wait)) {
            self.source_of_body = step;
        }
    }

    fn count_of(&mut self, step: Option<Step>) -> &mut u32 {
        match step {
            Some(step) => &mut self.at_step[step as usize],
            None => &mut self.awaiting_body,
        }
    }

    fn begin_call(&mut self) -> &mut Call {
        if self.calls.len() >= MAX_CALLS {
            let quickest = (0..self.calls.len())
                .min_by_key(|index| (self.calls[*index].awaits_head, self.calls[*index].took));
            self.calls.remove(quickest.unwrap_or(0));
        }
        self.calls_begun = self.calls_begun.wrapping_add(1);
        let index = self.calls.len();
        self.calls.push(Call {
            number: self.calls_begun,
            awaits_head: true,
            took: Duration::ZERO,
            asked: Asked::default(),
        });
        &mut self.calls[index]
    }

    fn end_call(&mut self, number: u32) {
        if let Some(index) = self.calls.iter().position(|call| call.number == number) {
            self.calls[index].awaits_head = false;
            self.calls[index..].rotate_left(1);
        }
    }
}

impl Timer<'_> {
    /// Says whom its call is asking.
    pub fn note(&self, asked: Asked) {
        let mut state = self.stopwatch.0.lock();
        if let Some(call) = state.calls.iter_mut().find(|call| Some(call.number) == self.call) {
            call.asked = asked;
        }
    }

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
        self.stopwatch.change(|state| {
            state.end(ended);
            if let Some(number) = self.call {
                state.end_call(number);
            }
        });
    }
}

/// To the microsecond.
pub fn milliseconds(span: Duration) -> f64 {
    span.as_micros() as f64 / 1000.0
}
