//! The URLs that are asked for most, and those that cost the origin most. Requests are sampled once
//! there are many, tables have a fixed size, and old counts fade, so the figures are estimates.

use std::cell::Cell;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use http::Method;
use parking_lot::Mutex;

use super::{Outcome, Reason, without_secrets};
use crate::clock::Time;

const CAPACITY: usize = 200;
/// A site keeps up to this many entries however busy the others are, so that it can be seen alone.
const KEPT_FOR_A_SITE: usize = 10;
const HALF_LIFE: Duration = Duration::from_secs(300);
/// Each thread counts this many requests a second, and then ever fewer, down to one in `MOST_SKIPPED`.
const UNSAMPLED: u32 = 16;
const MOST_SKIPPED: u32 = 512;
const MAX_COOKIE_NAME: usize = 100;
const MAX_COOKIES_COUNTED: usize = 20;

#[derive(Default)]
pub struct Top {
    pub requested: Mutex<Table<String>>,
    /// By why it went there: the token of a reason, or else of `fwd`.
    pub fetched: Mutex<Table<(Method, String, &'static str)>>,
    pub causes: Mutex<Table<&'static str>>,
    /// The names of the cookies that have kept requests from hits.
    pub cookies: Mutex<Table<String>>,
}

/// Space-Saving (Metwally, Agrawal and El Abbadi, 2005): a newcomer takes the lightest entry's place and rank.
#[derive(Default)]
pub struct Table<K> {
    by_site: HashMap<Arc<str>, HashMap<K, Tally>>,
    length: usize,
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
    pub fn count(&self, now: Time, request: impl FnOnce() -> (Arc<str>, String)) {
        thread_local!(static SEEN: Cell<(Time, u32)> = const { Cell::new((Time(0), 0)) });
        if let Some(requests) = SEEN.with(|seen| sample(seen, now)) {
            let (site, url) = request();
            let url = without_secrets(url.as_bytes());
            self.requested.lock().add(&site, url, requests, requests, now);
        }
    }

    /// Counts a request that its cookies have kept from a hit. `names` are theirs.
    pub fn count_cookies<N: AsRef<str>>(&self, site: &Arc<str>, names: impl Iterator<Item = N>, now: Time) {
        thread_local!(static SEEN: Cell<(Time, u32)> = const { Cell::new((Time(0), 0)) });
        let Some(requests) = SEEN.with(|seen| sample(seen, now)) else { return };
        let mut cookies = self.cookies.lock();
        for name in names.filter(|name| name.as_ref().len() <= MAX_COOKIE_NAME).take(MAX_COOKIES_COUNTED) {
            cookies.add(site, name.as_ref().into(), requests, requests, now);
        }
    }

    /// Counts a request's time at the origin, if it was the one that went to the origin. `request` gives its site and URL.
    pub fn count_cost(
        &self,
        outcome: &Outcome,
        method: &Method,
        at_origin: impl FnOnce() -> Duration,
        now: Time,
        request: impl FnOnce() -> (Arc<str>, String),
    ) {
        thread_local!(static SEEN: Cell<(Time, u32)> = const { Cell::new((Time(0), 0)) });
        let reached_origin = outcome.origin_status.is_some() || outcome.reason == Some(Reason::OriginTimeout);
        if !reached_origin || outcome.collapsed {
            return;
        }
        let Some(forward) = outcome.forward else { return };
        let Some(requests) = SEEN.with(|seen| sample(seen, now)) else { return };
        let cause = outcome.root_cause().filter(|reason| *reason != Reason::Peer);
        let cause = cause.map_or(forward.token(), Reason::token);
        let millis = (at_origin().as_millis() as u64).max(1) * requests;
        let (site, url) = request();
        let url = without_secrets(url.as_bytes());
        self.fetched.lock().add(&site, (method.clone(), url, cause), requests, millis, now);
        self.causes.lock().add(&site, cause, requests, millis, now);
    }
}

impl<K: Clone + Eq + Hash> Table<K> {
    /// Of one site, or of all together.
    pub fn heaviest(&mut self, count: usize, site: Option<&str>, now: Time) -> Vec<(K, Tally)> {
        self.fade(now);
        let chosen = self.by_site.iter().filter(|(name, _)| site.is_none_or(|site| site == &***name));
        let mut merged = HashMap::<&K, Tally>::default();
        for (key, tally) in chosen.flat_map(|(_, entries)| entries) {
            merged.entry(key).or_default().add(tally.requests, tally.weight);
        }
        let mut all: Vec<_> = merged.into_iter().collect();
        all.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.weight));
        all.into_iter().take(count).map(|(key, tally)| (key.clone(), tally)).collect()
    }

    fn add(&mut self, site: &Arc<str>, key: K, requests: u64, weight: u64, now: Time) {
        self.fade(now);
        if let Some(tally) = self.by_site.get_mut(site).and_then(|entries| entries.get_mut(&key)) {
            return tally.add(requests, weight);
        }
        let inherited = if self.length == CAPACITY { self.remove_lightest().unwrap_or(0) } else { 0 };
        self.by_site.entry(site.clone()).or_default().insert(key, Tally { requests, weight, inherited });
        self.length += 1;
    }

    /// Returns its rank.
    fn remove_lightest(&mut self) -> Option<u64> {
        // Half of the table goes by weight alone, however many sites there are.
        let kept = KEPT_FOR_A_SITE.min(CAPACITY / 2 / self.by_site.len());
        let ranked =
            self.by_site.iter().filter(|(_, entries)| entries.len() > kept).flat_map(|(site, entries)| {
                entries.iter().map(move |(key, tally)| (tally.weight + tally.inherited, site, key))
            });
        let (rank, site, key) = ranked.min_by_key(|(rank, ..)| *rank)?;
        let site = site.clone();
        let key = key.clone();
        self.by_site.get_mut(&site)?.remove(&key);
        self.drop_empty_sites();
        Some(rank)
    }

    fn fade(&mut self, now: Time) {
        let halvings = (now.since(self.faded).as_secs() / HALF_LIFE.as_secs()).min(63);
        if halvings == 0 {
            return;
        }
        self.faded = now;
        for entries in self.by_site.values_mut() {
            entries.retain(|_, tally| {
                [&mut tally.requests, &mut tally.weight, &mut tally.inherited]
                    .into_iter()
                    .for_each(|count| *count >>= halvings);
                tally.requests > 0
            });
        }
        self.drop_empty_sites();
    }

    fn drop_empty_sites(&mut self) {
        self.by_site.retain(|_, entries| !entries.is_empty());
        self.length = self.by_site.values().map(HashMap::len).sum();
    }
}

impl Tally {
    fn add(&mut self, requests: u64, weight: u64) {
        (self.requests, self.weight) = (self.requests + requests, self.weight + weight);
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

#[test]
fn a_quiet_site_keeps_its_entries_beside_a_busy_one_and_the_table_its_size() {
    let mut table = Table::default();
    let [quiet, busy] = ["quiet", "busy"].map(Arc::from);
    table.add(&quiet, 0, 1, 1, Time(0));
    (1..1000).for_each(|key| table.add(&busy, key, 5, 5, Time(0)));
    assert_eq!(table.heaviest(5, Some("quiet"), Time(0)).len(), 1);
    (1000..2000).for_each(|key| table.add(&key.to_string().into(), key, 1, 1, Time(0)));
    assert_eq!(table.heaviest(usize::MAX, None, Time(0)).len(), CAPACITY);
}
