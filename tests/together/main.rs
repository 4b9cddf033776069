//! Features together. `suite/mod.rs` says how it works, how to run more seeds and how a new feature joins.

#[path = "../support/mod.rs"]
mod support;

mod suite;

use suite::{Disturbance, Feature, Plan};

#[test]
fn features_work_together() {
    suite::run_seeds(None);
}

/// This counts the seeds with a fleet too, which `tests/fleet/together.rs` runs.
#[test]
fn every_pair_of_features_occurs_under_each_disturbance() {
    let plans: Vec<Plan> = Plan::CI_SEEDS.map(Plan::from_seed).collect();
    for &disturbance in Disturbance::ALL {
        for &first in Feature::ALL {
            for &second in Feature::ALL {
                let occurs = |plan: &Plan| plan.suffers(disturbance) && plan.has(first) && plan.has(second);
                assert!(
                    plans.iter().any(occurs),
                    "no seed has {first:?} and {second:?} under {disturbance:?}"
                );
            }
        }
    }
}

/// A feature that was always on could hide a fault in the code that runs without it.
#[test]
fn every_feature_is_also_off_in_some_seed() {
    for &feature in Feature::ALL {
        assert!(Plan::CI_SEEDS.map(Plan::from_seed).any(|plan| !plan.has(feature)), "{feature:?}");
    }
}

#[test]
fn a_seed_always_gives_the_same_steps_and_they_need_only_what_is_on() {
    for seed in 0..200 {
        let plan = Plan::from_seed(seed);
        assert_eq!(plan.steps, Plan::from_seed(seed).steps);
        for step in &plan.steps {
            assert!(plan.allows(step), "seed {seed} cannot take the step: {step}");
        }
    }
}
