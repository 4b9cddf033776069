//! The URLs that are asked for most, and those that cost the origin most. Requests are sampled once
//! there are many, tables have a fixed size, and old counts fade, so the figures are estimates.

use std::cell::Cell;
use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Outcome, Reason, without_secrets};
use crate::clock::Time;

const CAPACITY: usize = 200;
const MAX_URL: usize = 300;
const HALF_LIFE: Duration = Duration::from_secs(300);
/// Each thread counts this many requests a second, and then ever fewer, down to one in `MOST_SKIPPED`.
const UNSAMPLED: u32 = 16;
const MOST_SKIPPED: u32 = 512;

#[derive(Default)]
pub struct Top {
    pub requested: Mutex<Table<String>>,
    /// By why it went there: the token of a reason, or else of `fwd`.
    pub fetched: Mutex<Table<(String, &'static str)>>,
    pub causes: Mutex<Table<&'static str>>,
}

/// Space-Saving (Metwally, Agrawal and El Abbadi, 2005): a newcomer takes the lightest entry's place and rank.
#[derive(Default)]
pub struct Table<K> {
    entries: HashMap<K, Tally>,
    faded: Time,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub requests: u64,
    /// Requests, or milliseconds of the origin's time.
    pub weight: u64,
    inherited: u64,
}

impl Top {
    #[inline]
    pub fn count(&self, now: Time, url: impl FnOnce() -> String) {
        thread_local!(static SEEN: Cell<(Time, u32)> = const { Cell::new((Time(0), 0)) });
        if let Some(requests) = SEEN.with(|seen| sample(seen, now)) {
            self.requested.lock().add(shown(url()), requests, requests, now);
        }
    }

    /// Counts a request's wait, if it was the one that went to the origin.
    pub fn count_cost(&self, outcome: &Outcome, took: Duration, now: Time, url: impl FnOnce() -> String) {
        thread_local!(static SEEN: Cell<(Time, u32)> = const { Cell::new((Time(0), 0)) });
        let reached_origin = outcome.origin_status.is_some() || outcome.reason == Some(Reason::OriginTimeout);
        if !reached_origin || outcome.collapsed {
            return;
        }
        let Some(forward) = outcome.forward else { return };
        let Some(requests) = SEEN.with(|seen| sample(seen, now)) else { return };
        let cause =
            outcome.reason.filter(|reason| *reason != Reason::Peer).map_or(forward.token(), Reason::token);
        let millis = (took.as_millis() as u64).max(1) * requests;
        self.fetched.lock().add((shown(url()), cause), requests, millis, now);
        self.causes.lock().add(cause, requests, millis, now);
    }
}

impl<K: Clone + Eq + Hash> Table<K> {
    pub fn heaviest(&mut self, count: usize, now: Time) -> Vec<(K, Tally)> {
        self.fade(now);
        let mut all: Vec<_> = self.entries.iter().map(|(key, tally)| (key.clone(), *tally)).collect();
        all.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.weight));
        all.truncate(count);
        all
    }

    fn add(&mut self, key: K, requests: u64, weight: u64, now: Time) {
        self.fade(now);
        let mut inherited = 0;
        if self.entries.len() == CAPACITY && !self.entries.contains_key(&key) {
            let rank = |tally: &Tally| tally.weight + tally.inherited;
            let lightest =
                self.entries.iter().min_by_key(|(_, tally)| rank(tally)).map(|(key, _)| key.clone());
            inherited = lightest.and_then(|key| self.entries.remove(&key)).as_ref().map_or(0, rank);
        }
        let tally = self.entries.entry(key).or_insert(Tally { inherited, ..Tally::default() });
        (tally.requests, tally.weight) = (tally.requests + requests, tally.weight + weight);
    }

    fn fade(&mut self, now: Time) {
        let halvings = (now.since(self.faded).as_secs() / HALF_LIFE.as_secs()).min(63);
        if halvings > 0 {
            self.faded = now;
            self.entries.retain(|_, tally| {
                [&mut tally.requests, &mut tally.weight, &mut tally.inherited]
                    .into_iter()
                    .for_each(|count| *count >>= halvings);
                tally.requests > 0
            });
        }
    }
}

/// How many requests this one stands for, if it is to be counted.
#[inline]
fn sample(seen: &Cell<(Time, u32)>, now: Time) -> Option<u64> {
    let (second, count) = Some(seen.get())
        .filter(|(second, _)| *second == now.whole_seconds())
        .unwrap_or((now.whole_seconds(), 0));
    seen.set((second, count.saturating_add(1)));
    let one_in = (count / UNSAMPLED + 1).min(MOST_SKIPPED).next_power_of_two();
    (fastrand::u32(..) & (one_in - 1) == 0).then_some(one_in.into())
}

fn shown(url: String) -> String {
    let mut url = without_secrets(url.as_bytes());
    url.truncate(url.floor_char_boundary(MAX_URL));
    url
}
