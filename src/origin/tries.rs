//! Tells a request's stopwatch how its tries at a route's origins go.

use std::sync::Arc;
use std::time::Duration;

use crate::observe::{Asked, Step, Timer};

/// Origins are given by their positions in `names`.
pub struct Tries<'a> {
    /// Absent if nobody waits for the request.
    timer: Option<Timer<'a>>,
    names: &'a [Arc<str>],
    /// The last origin that has given a response, which stands unless another gives one.
    answered: Option<usize>,
    /// The two origins whose tries have taken longest, so that one is left when the other is the one that answered.
    slowest: [Option<(Duration, usize)>; 2],
}

impl<'a> Tries<'a> {
    pub fn new(timer: Option<Timer<'a>>, names: &'a [Arc<str>]) -> Self {
        Self { timer, names, answered: None, slowest: [None; 2] }
    }

    pub fn begin(&self, origin: usize, first_step: Step) {
        if let Some(timer) = &self.timer {
            timer.note(self.asked(origin));
            timer.go_on_to(first_step);
        }
    }

    pub fn connected(&self) {
        if let Some(timer) = &self.timer {
            timer.go_on_to(Step::Origin);
        }
    }

    pub fn end(&mut self, origin: usize, took: Duration, has_answered: bool) {
        let same = self.slowest.iter().position(|entry| entry.is_some_and(|(_, other)| other == origin));
        let entry = &mut self.slowest[same.unwrap_or(1)];
        *entry = (*entry).max(Some((took, origin)));
        self.slowest.sort_by(|one, other| other.cmp(one));
        if has_answered {
            self.answered = Some(origin);
        } else if let (Some(timer), Some(earlier)) = (&self.timer, self.answered) {
            timer.note(self.asked(earlier));
        }
    }

    fn asked(&self, origin: usize) -> Asked {
        let failed = self.slowest.iter().flatten().find(|(_, other)| *other != origin);
        Asked {
            origin: Some(self.names[origin].clone()),
            failed_origin: failed.map(|(_, failed)| self.names[*failed].clone()),
        }
    }
}
