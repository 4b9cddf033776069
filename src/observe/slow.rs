//! The slowest recent requests. A few are kept for each site and cause, so that a crowd of slow downloads cannot hide a
//! full queue, nor a busy site a quiet one.

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use super::LogLine;
use crate::clock::Time;

/// A request is listed for this long.
pub const SLOW_WINDOW: Duration = Duration::from_secs(600);
/// Requests compete for a place only with those of the same period, so the list does not empty as the slowest expire.
const PERIOD: Duration = Duration::from_secs(300);
const KEPT_OF_A_KIND: usize = 5;
const CAPACITY: usize = 300;

#[derive(Default)]
pub struct SlowRequests(Mutex<Vec<Slow>>);

struct Slow {
    site: Option<Box<str>>,
    delay: &'static str,
    ended: Time,
    took: Duration,
    /// As the tail would show it.
    line: Value,
}

impl SlowRequests {
    pub fn record(&self, line: &LogLine<'_>, now: Time) {
        let delay = line.timing.delay(line.took);
        let period = |time: Time| time.0 / PERIOD.as_millis() as u64;
        let is_of_its_kind = |other: &Slow| {
            other.delay == delay && period(other.ended) == period(now) && other.site.as_deref() == line.site
        };
        let mut all = self.0.lock();
        all.retain(|slow| now.since(slow.ended) < SLOW_WINDOW);
        let has_enough_of_its_kind = all.iter().filter(|slow| is_of_its_kind(slow)).count() >= KEPT_OF_A_KIND;
        if has_enough_of_its_kind || all.len() >= CAPACITY {
            let rivals =
                all.iter().enumerate().filter(|(_, slow)| !has_enough_of_its_kind || is_of_its_kind(slow));
            match rivals.min_by_key(|(_, slow)| slow.took) {
                Some((quickest, slow)) if slow.took < line.took => all.swap_remove(quickest),
                _ => return,
            };
        }
        all.push(Slow {
            site: line.site.map(Box::from),
            delay,
            ended: now,
            took: line.took,
            line: line.to_keep(),
        });
    }

    /// Those of one site or of all, slowest first.
    pub fn list(&self, site: Option<&str>, now: Time) -> Vec<Value> {
        let mut all = self.0.lock();
        all.retain(|slow| now.since(slow.ended) < SLOW_WINDOW);
        all.sort_by_key(|slow| std::cmp::Reverse(slow.took));
        let chosen = all.iter().filter(|slow| site.is_none() || slow.site.as_deref() == site);
        chosen.map(|slow| slow.line.clone()).collect()
    }
}
