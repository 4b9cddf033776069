//! Makes a failing plan as small as time allows, and words the report.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::driver::{self, Failure};
use super::edges::StartNats;
use super::plan::Plan;
use super::steps::Step;

struct Shrinker {
    /// The smallest plan that is known to fail, and how it failed.
    plan: Plan,
    failure: Failure,
    start_nats: Option<StartNats>,
    deadline: Instant,
}

pub fn report(mut plan: Plan, failure: Failure, start_nats: Option<StartNats>) -> String {
    let replay = format!("TOGETHER_SEEDS={} {}", plan.seed, plan.command());
    let seconds = std::env::var("TOGETHER_SHRINK_SECONDS")
        .map_or(60, |text| text.parse().expect("TOGETHER_SHRINK_SECONDS is a whole number"));
    plan.steps.truncate(failure.steps_begun);
    let mut shrinker =
        Shrinker { plan, failure, start_nats, deadline: Instant::now() + Duration::from_secs(seconds) };
    shrinker.shrink();

    let Shrinker { plan, failure, .. } = shrinker;
    let steps: String =
        plan.steps.iter().enumerate().map(|(index, step)| format!("{:4}. {step}\n", index + 1)).collect();
    format!(
        "seed {} breaks the rule {:?}:\n\n{}\n\nFeatures: {:?}\nDisturbances: {:?}\n\nedge.toml:\n\n{}\nSteps:\n\n{steps}\n\
         To run the seed again: {replay}\n",
        plan.seed,
        failure.violation.rule,
        failure.violation.message,
        plan.features,
        plan.disturbances,
        failure.edge_toml,
    )
}

impl Shrinker {
    fn shrink(&mut self) {
        // Most failures need only their last steps, and a short plan makes every later attempt quick.
        for kept in [1, 4, 16, 64] {
            if self.plan.steps.len() > kept && self.try_without_steps(0..self.plan.steps.len() - kept) {
                break;
            }
        }
        self.drop_features();
        self.drop_steps();
        self.drop_features();
    }

    fn drop_features(&mut self) {
        for disturbance in self.plan.disturbances.clone() {
            let mut smaller = self.plan.clone();
            smaller.disturbances.remove(&disturbance);
            self.try_plan(smaller);
        }
        for feature in self.plan.features.clone() {
            let mut smaller = self.plan.clone();
            smaller.features.remove(&feature);
            if !smaller.needed_features().contains(&feature) {
                self.try_plan(smaller);
            }
        }
    }

    /// Tries without each half, then without each quarter, and so on down to single steps.
    fn drop_steps(&mut self) {
        let mut length = self.plan.steps.len();
        while length > 1 {
            length = length.div_ceil(2);
            let mut start = 0;
            while start < self.plan.steps.len() {
                if !self.try_without_steps(start..start + length) {
                    start += length;
                }
            }
        }
    }

    fn try_without_steps(&mut self, dropped: Range<usize>) -> bool {
        let mut smaller = self.plan.clone();
        smaller.steps.clear();
        // A release stays exactly if something before it holds back, or later steps would wait for ever.
        let mut is_holding = false;
        for (index, &step) in self.plan.steps.iter().enumerate() {
            if step == Step::Release {
                smaller.steps.extend(std::mem::take(&mut is_holding).then_some(step));
            } else if !dropped.contains(&index) {
                is_holding |= matches!(step, Step::Hold(..) | Step::SlowDisk | Step::MemoryIsFull);
                smaller.steps.push(step);
            }
        }
        smaller.steps.len() < self.plan.steps.len() && self.try_plan(smaller)
    }

    /// Takes the smaller plan if it breaks the same rule.
    fn try_plan(&mut self, mut smaller: Plan) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        smaller.steps = smaller.steps.iter().copied().filter(|step| smaller.allows(step)).collect();
        match driver::run(&smaller, self.start_nats) {
            Err(failure) if failure.violation.rule == self.failure.violation.rule => {
                smaller.steps.truncate(failure.steps_begun);
                self.plan = smaller;
                self.failure = *failure;
                true
            }
            _ => false,
        }
    }
}
