//! One miniature cache for each size of memory, all fed with the same sample of keys and scaled down to match
//! (Waldspurger, Saemundsson, Ahmad and Park, 2017). It is pure.

use std::time::Duration;

use super::miniature::{Miniature, Use};
use crate::clock::Time;
use crate::config::Eviction;

/// The sizes, as multiples of the real one.
pub const FACTORS: [f64; 6] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0];
pub const REAL: usize = 2;
const LARGEST: usize = FACTORS.len() - 1;
/// The sample is halved until the miniature of the real size would hold no more than this.
const ENOUGH_ENTRIES: usize = 2048;
/// No miniature holds more than this, whatever the objects' sizes.
const MAX_ENTRIES: usize = 10 * ENOUGH_ENTRIES;
/// With fewer than this, objects have grown too large for the sample, and it starts afresh.
const TOO_FEW_ENTRIES: usize = 32;
const HALF_LIFE: Duration = Duration::from_hours(1);

pub struct Simulation {
    capacity: u64,
    eviction: Eviction,
    /// One key in two to this power is sampled.
    pub halvings: u32,
    miniatures: [Miniature; FACTORS.len()],
    /// When it saw its first object.
    pub began: Option<Time>,
    /// These four fade. Misses and objects are scaled up to stand for all keys.
    misses: [f64; FACTORS.len()],
    /// How many more objects the largest miniature has come to hold.
    pub added: f64,
    pub requests: f64,
    hits: f64,
    /// The real cache's totals of requests and hits, and when they were last given.
    counted: (u64, u64, Time),
}

pub fn is_sampled(id: u64, halvings: u32) -> bool {
    id.leading_zeros() >= halvings
}

impl Simulation {
    pub fn new(capacity: u64, eviction: Eviction) -> Self {
        let miniatures = FACTORS.map(|factor| Miniature::new((capacity as f64 * factor) as u64, eviction));
        let (misses, counted) = Default::default();
        Self {
            capacity,
            eviction,
            halvings: 0,
            miniatures,
            began: None,
            misses,
            added: 0.0,
            requests: 0.0,
            hits: 0.0,
            counted,
        }
    }

    /// Whether even the smallest size has had no need to choose among objects.
    pub fn has_room(&self) -> bool {
        !self.miniatures[0].is_half_full()
    }

    pub fn access(&mut self, used: Use) {
        if !is_sampled(used.id, self.halvings) {
            return;
        }
        let stands_for = if used.is_request { (1u64 << self.halvings) as f64 } else { 0.0 };
        self.began.get_or_insert(used.time);
        let held = self.held_by_largest();
        for (miniature, misses) in self.miniatures.iter_mut().zip(&mut self.misses) {
            *misses += if miniature.access(used) { 0.0 } else { stands_for };
        }
        self.added += self.held_by_largest() - held;
        self.fit_sample();
    }

    pub fn forget(&mut self, id: u64) {
        let held = self.held_by_largest();
        self.miniatures.iter_mut().for_each(|miniature| _ = miniature.remove(id));
        self.added += self.held_by_largest() - held;
    }

    fn held_by_largest(&self) -> f64 {
        ((self.miniatures[LARGEST].len() as u64) << self.halvings) as f64
    }

    /// Takes the real cache's totals.
    pub fn count(&mut self, requests: u64, hits: u64, now: Time) {
        let (requests_before, hits_before, then) =
            std::mem::replace(&mut self.counted, (requests, hits, now));
        let kept =
            if then == Time(0) { 1.0 } else { 0.5f64.powf(now.since(then).div_duration_f64(HALF_LIFE)) };
        self.misses.iter_mut().for_each(|misses| *misses *= kept);
        self.added *= kept;
        self.requests = (self.requests + (requests as f64 - requests_before as f64)) * kept;
        self.hits = (self.hits + (hits as f64 - hits_before as f64)) * kept;
    }

    /// The hit ratio for each of `FACTORS`. The real size has the ratio that was measured, and the miniatures give only
    /// how the others differ from it. So the luck of which hot keys are in the sample cancels out.
    pub fn curve(&self) -> [f64; FACTORS.len()] {
        std::array::from_fn(|size| {
            // More memory never hits less, so a sample that says so has erred.
            let misses = match size <= REAL {
                true => self.misses[size..=REAL].iter().copied().fold(0.0, f64::max),
                false => self.misses[REAL..=size].iter().copied().fold(f64::MAX, f64::min),
            };
            let measured = self.requests - self.hits;
            // Real misses beyond the miniature's happen at any size. If there are fewer, the miniatures count too many.
            let misses = match measured - self.misses[REAL] {
                unexplained if unexplained >= 0.0 || self.misses[REAL] == 0.0 => misses + unexplained,
                _ => misses * measured / self.misses[REAL],
            };
            ((self.requests - misses) / self.requests.max(1.0)).clamp(0.0, 1.0)
        })
    }

    fn fit_sample(&mut self) {
        let real = &self.miniatures[REAL];
        let largest = &self.miniatures[LARGEST];
        let would_hold =
            (self.capacity >> self.halvings) as f64 * largest.len() as f64 / largest.used().max(1) as f64;
        let has_plenty = largest.len() > ENOUGH_ENTRIES && would_hold > ENOUGH_ENTRIES as f64;
        if has_plenty || self.miniatures.iter().any(|miniature| miniature.len() > MAX_ENTRIES) {
            self.halvings += 1;
            let halvings = self.halvings;
            self.miniatures
                .iter_mut()
                .for_each(|one| one.halve(1 << halvings, |id| is_sampled(id, halvings)));
        } else if self.halvings > 0
            && real.is_half_full()
            && real.len() < TOO_FEW_ENTRIES
            && would_hold < 4.0 * TOO_FEW_ENTRIES as f64
        {
            *self = Self { counted: self.counted, ..Self::new(self.capacity, self.eviction) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn used(page: u64, weight: u32, second: u64) -> Use {
        let id = fastrand::Rng::with_seed(page).u64(..);
        let time = Time(second * 1000);
        Use { id, weight, time, fresh: 60, usable: 60, is_request: true }
    }

    #[test]
    fn a_loop_hits_only_in_the_sizes_that_hold_it_and_only_while_its_pages_are_fresh() {
        for (seconds_per_round, ratio) in [(1, 0.75), (60, 0.0)] {
            let mut simulation = Simulation::new(10_000_000, Eviction::Lru);
            for round in 0..4 {
                (0..15_000).for_each(|page| simulation.access(used(page, 1000, round * seconds_per_round)));
            }
            simulation.count(60_000, 0, Time(0));
            let off = simulation.curve().into_iter().zip([0.0, 0.0, 0.0, ratio, ratio, ratio]);
            assert!(
                off.into_iter().all(|(found, right)| (found - right).abs() < 0.04),
                "{:?}",
                simulation.curve()
            );
        }
    }

    #[test]
    fn the_sample_shrinks_for_endless_small_objects_and_starts_afresh_for_large_ones() {
        let mut simulation = Simulation::new(1 << 27, Eviction::TinyLfu);
        (0..1_000_000).for_each(|page| simulation.access(used(page, 600, 0)));
        assert_eq!(simulation.halvings, 7);
        assert!(simulation.miniatures.iter().all(|miniature| miniature.len() < 9000));
        (0..400_000).for_each(|page| simulation.access(used(2_000_000 + page / 2, 100_000, 0)));
        assert!(simulation.halvings < 2, "{}", simulation.halvings);
    }
}
