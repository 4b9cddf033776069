//! What to do about memory, given an estimate. It is pure.

use std::time::Duration;

use super::simulation::{FACTORS, REAL};

/// With fewer requests than this, an estimate is mostly chance.
const ENOUGH_REQUESTS: u64 = 1000;
/// A smaller gain in the hit ratio is not worth acting on.
const WORTHWHILE: f64 = 0.01;
/// A crawler brings new objects for ever. Those that nobody has asked for again after this long are taken to be like that.
const LONG_ENOUGH: Duration = Duration::from_hours(24);

pub struct Estimate {
    /// For each of `FACTORS`.
    pub hit_ratios: [f64; FACTORS.len()],
    /// How many requests it rests on. Older ones count for less.
    pub requests: u64,
    pub sampled_share: f64,
    /// The share of those requests that added an object to the largest size. Their next requests may need more room.
    pub growth: f64,
    /// How long traffic has been watched.
    pub age: Duration,
}

/// Each size is a position in `FACTORS`.
#[derive(Debug, PartialEq)]
pub enum Advice {
    TooEarly,
    /// This is the least size that gives nearly all the gain. If `may_gain_more`, a larger one may yet prove better.
    Raise {
        size: usize,
        may_gain_more: bool,
    },
    /// More would buy nothing, and this size would have done as well.
    Enough {
        size: usize,
    },
}

impl Estimate {
    pub fn advice(&self) -> Advice {
        let best = self.hit_ratios.into_iter().fold(0.0, f64::max);
        let size = self.hit_ratios.iter().position(|ratio| best - ratio < WORTHWHILE).unwrap_or(REAL);
        // A first request misses at every size, so the curve is flat while a cache fills.
        let is_settled = self.growth < WORTHWHILE || self.age >= LONG_ENOUGH;
        match () {
            () if self.requests < ENOUGH_REQUESTS => Advice::TooEarly,
            () if size > REAL => {
                Advice::Raise { size, may_gain_more: !is_settled || size == FACTORS.len() - 1 }
            }
            () if is_settled => Advice::Enough { size },
            () => Advice::TooEarly,
        }
    }
}

#[test]
fn a_flat_curve_counts_only_once_the_cache_has_filled_and_a_gain_is_followed_to_its_end() {
    let flat = [0.2, 0.5, 0.5, 0.5, 0.5, 0.5];
    let rising = [0.2, 0.3, 0.4, 0.5, 0.62, 0.625];
    for (hit_ratios, requests, growth, hours, advice) in [
        (flat, 150, 0.0, 48, Advice::TooEarly),
        (flat, 5000, 0.3, 1, Advice::TooEarly),
        (flat, 5000, 0.3, 24, Advice::Enough { size: 1 }),
        (flat, 5000, 0.005, 0, Advice::Enough { size: 1 }),
        (rising, 5000, 0.005, 0, Advice::Raise { size: 4, may_gain_more: false }),
        (rising, 5000, 0.3, 0, Advice::Raise { size: 4, may_gain_more: true }),
        ([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], 5000, 0.0, 48, Advice::Raise { size: 5, may_gain_more: true }),
    ] {
        let age = Duration::from_hours(hours);
        assert_eq!(Estimate { hit_ratios, requests, sampled_share: 1.0, growth, age }.advice(), advice);
    }
}
