//! What keeps us within the authority's rate limits: the waits that it has asked for, and a count of the orders that
//! clients have caused. Both are saved, and told to peers. Everything here is pure.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::failure::printable;
use crate::clock::Time;

/// A longer `Retry-After` is cut to this, so that one mistake cannot stop renewals for good.
pub const LONGEST_WAIT: Duration = Duration::from_hours(7 * 24);
const HOUR: Duration = Duration::from_hours(1);
const MAX_WAITS: usize = 4096;
const MAX_NAME_LENGTH: usize = 255;
/// When this many names in a row meet a limit, it is taken to be the account's.
const ACCOUNT_LIMIT_AFTER: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    every_name: Option<Wait>,
    by_name: HashMap<String, Wait>,
    /// When orders were placed for names on demand that had no certificate.
    orders: Vec<Time>,
    /// The names that have met a limit which does not mention them, since a certificate was last issued.
    #[serde(skip)]
    limited_in_a_row: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// With `None`, it is for every name.
    pub name: Option<String>,
    pub until: Time,
    pub reason: String,
}

impl Limits {
    /// The longest wait that holds for `name`.
    pub fn wait_for(&self, name: &str, now: Time) -> Option<&Wait> {
        let waits = self.every_name.iter().chain(self.by_name.get(name));
        waits.filter(|wait| now < wait.until).max_by_key(|wait| wait.until)
    }

    pub fn holds_every_name(&self, now: Time) -> bool {
        self.every_name.as_ref().is_some_and(|wait| now < wait.until)
    }

    /// Notes a limit that an order for `name` has met, and gives the waits that follow from it. Authorities do not
    /// say whose limit it is, and one name's must not stop the others.
    pub fn note_limit(&mut self, name: &str, wait: Wait, now: Time) -> Vec<Wait> {
        let domain = name.rmatch_indices('.').nth(1).map_or(name, |(dot, _)| &name[dot + 1..]);
        let row = &mut self.limited_in_a_row;
        let may_be_the_accounts = wait.name.is_some() && !wait.reason.contains(domain);
        if may_be_the_accounts && row.len() < ACCOUNT_LIMIT_AFTER && !row.iter().any(|other| other == name) {
            row.push(name.to_owned());
        }
        let mut waits = vec![wait.clone()];
        if may_be_the_accounts && row.len() == ACCOUNT_LIMIT_AFTER {
            row.clear();
            // It is a guess, so it holds for an hour at most.
            waits.push(Wait { name: None, until: wait.until.min(now + HOUR), ..wait });
        }
        for wait in &waits {
            self.add(wait.clone(), now);
        }
        waits
    }

    pub fn note_issued(&mut self) {
        self.limited_in_a_row.clear();
    }

    /// Takes our own wait or a peer's. No wait is ever shortened.
    pub fn add(&mut self, wait: Wait, now: Time) {
        let wait =
            Wait { until: wait.until.min(now + LONGEST_WAIT), reason: printable(&wait.reason), ..wait };
        let known = wait.name.as_ref().map_or(self.every_name.as_ref(), |name| self.by_name.get(name));
        if known.is_some_and(|known| known.until >= wait.until) {
            return;
        }
        match wait.name.clone() {
            None => self.every_name = Some(wait),
            Some(name) if name.len() <= MAX_NAME_LENGTH => _ = self.by_name.insert(name, wait),
            Some(_) => {}
        }
        if self.by_name.len() > MAX_WAITS {
            let soonest =
                self.by_name.values().min_by_key(|wait| wait.until).and_then(|wait| wait.name.clone());
            self.by_name.remove(&soonest.unwrap_or_default());
        }
    }

    pub fn recent_orders(&self, now: Time) -> usize {
        self.orders.iter().filter(|placed| now < **placed + HOUR).count()
    }

    /// Whether a name on demand that has no certificate may have an order. `elsewhere` is the peers' count. Names that
    /// have failed before get only half, so that they cannot keep new customers out.
    pub fn has_room_for_order(&self, per_hour: usize, elsewhere: usize, has_failed: bool, now: Time) -> bool {
        let most = if has_failed { per_hour.div_ceil(2) } else { per_hour };
        self.recent_orders(now).saturating_add(elsewhere) < most
    }

    pub fn note_order(&mut self, now: Time) {
        self.orders.push(now);
    }

    pub fn forget_old(&mut self, now: Time) {
        self.every_name.take_if(|wait| wait.until <= now);
        self.by_name.retain(|_, wait| now < wait.until);
        self.orders.retain(|placed| now < *placed + HOUR);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Time = Time(86_400_000);

    fn limit(limits: &mut Limits, name: &str, reason: &str) {
        limits.note_limit(name, Wait { name: Some(name.into()), until: DAY, reason: reason.into() }, Time(0));
    }

    #[test]
    fn a_limit_is_the_accounts_only_when_three_names_in_a_row_meet_it_unmentioned() {
        let mut limits = Limits::default();
        let until = |limits: &Limits, name| limits.wait_for(name, Time(0)).map(|wait| wait.until);
        for name in ["a.busy.test", "b.busy.test", "c.busy.test"] {
            limit(&mut limits, name, "too many certificates for busy.test");
        }
        for name in ["a.test", "a.test", "b.test"] {
            limit(&mut limits, name, "too many orders");
        }
        limits.note_issued();
        for name in ["c.test", "d.test"] {
            limit(&mut limits, name, "too many orders");
        }
        assert_eq!(until(&limits, "other.test"), None);
        limit(&mut limits, "e.test", "too many orders");
        assert_eq!(
            [until(&limits, "other.test"), until(&limits, "e.test")],
            [Some(Time(0) + HOUR), Some(DAY)]
        );
    }

    #[test]
    fn a_peers_waits_are_bounded_in_number_and_length() {
        let mut limits = Limits::default();
        for number in 0..MAX_WAITS + 10 {
            let name = Some(format!("{number}.test"));
            limits.add(Wait { name, until: Time::NEVER, reason: "a".repeat(2000) }, Time(0));
        }
        assert_eq!(limits.by_name.len(), MAX_WAITS);
        let is_cut = |wait: &Wait| wait.until == Time(0) + LONGEST_WAIT && wait.reason.len() < 1000;
        assert!(limits.by_name.values().all(is_cut));
    }
}
