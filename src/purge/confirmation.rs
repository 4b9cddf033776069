//! How sure a node is that it has heard of every purge. In a cluster, a node that is out of touch may have
//! missed some, so it serves only copies that it fetched a moment ago.

use std::time::Duration;

use super::Ledger;
use crate::clock::Time;

#[derive(Clone, Copy)]
pub struct Confirmation {
    /// Until this time the node counts as up to date.
    pub until: Time,
    /// After that, a copy must be younger than this,
    pub max_age: Duration,
    /// and must not have been fetched before this.
    pub fetched_since: Time,
}

/// All that a node knows of purges.
#[derive(Clone, Copy)]
pub struct Purges<'a> {
    pub ledger: &'a Ledger,
    pub confirmation: Confirmation,
}

impl Confirmation {
    /// A node without a cluster cannot miss a purge.
    pub const ALONE: Self = Self { until: Time::NEVER, max_age: Duration::ZERO, fetched_since: Time(0) };

    /// Whether a copy whose fetch began at `requested` may be served.
    #[inline]
    pub fn covers(&self, requested: Time, now: Time) -> bool {
        now < self.until || (now.since(requested) < self.max_age && requested >= self.fetched_since)
    }
}
