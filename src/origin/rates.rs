//! How often each client may reach a site's origins.

use std::hash::Hash;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use crate::config::Rate;
use crate::observe::{Reason, RequestId};
use crate::policy::subscriber;

const MAX_RATED_CLIENTS: u64 = 50_000;
/// A page's fragments come close together. One that comes after this many other requests counts again.
const MAX_REMEMBERED_REQUESTS: u64 = 10_000;

/// Under a site's `rate_limit`.
#[derive(Clone)]
pub struct ClientRates {
    quota: Quota,
    counts: Counts<IpAddr>,
}

impl ClientRates {
    pub fn new(per_second: f64, burst: u32) -> Option<Self> {
        Some(Self { quota: quota(per_second, burst)?, counts: Counts::default() })
    }

    pub fn admit(&self, client: IpAddr, from_peer: Option<RequestId>) -> Result<(), Reason> {
        self.counts.once_for(from_peer, || self.counts.take(subscriber(client), self.quota))
    }
}

/// Under the `rate_limit` of each rule of a site. They share one table, so that rules cannot multiply its size.
#[derive(Clone, Default)]
pub struct RuleRates {
    /// By `Rate::id` and the client.
    counts: Counts<([u8; 8], IpAddr)>,
}

impl RuleRates {
    pub fn admit(&self, rates: &[Rate], client: IpAddr, from_peer: Option<RequestId>) -> Result<(), Reason> {
        self.counts.once_for(from_peer, || {
            for rate in rates {
                let quota = quota(rate.per_second, rate.burst as u32).ok_or(Reason::RateLimited)?;
                self.counts.take((rate.id, subscriber(client)), quota)?;
            }
            Ok(())
        })
    }
}

#[derive(Clone)]
struct Counts<Client> {
    limiters: Cache<Client, Arc<DefaultDirectRateLimiter>>,
    /// The requests, taken by other nodes, that have been counted here.
    counted: Cache<RequestId, ()>,
}

impl<Client: Hash + Eq + Send + Sync + 'static> Default for Counts<Client> {
    fn default() -> Self {
        Self { limiters: most_recent(MAX_RATED_CLIENTS), counted: most_recent(MAX_REMEMBERED_REQUESTS) }
    }
}

impl<Client: Hash + Eq + Send + Sync + 'static> Counts<Client> {
    fn take(&self, client: Client, quota: Quota) -> Result<(), Reason> {
        let limiter = self.limiters.get_with(client, || Arc::new(RateLimiter::direct(quota)));
        limiter.check().map_err(|_| Reason::RateLimited)
    }

    /// A peer asks for each fragment of a page apart, under the page's id. So a request with an id is counted only once.
    fn once_for(
        &self,
        from_peer: Option<RequestId>,
        count: impl FnOnce() -> Result<(), Reason>,
    ) -> Result<(), Reason> {
        match from_peer {
            Some(id) => self.counted.try_get_with(id, count).map_err(|reason| *reason),
            None => count(),
        }
    }
}

fn quota(per_second: f64, burst: u32) -> Option<Quota> {
    Some(Quota::with_period(Duration::from_secs_f64(1.0 / per_second))?.allow_burst(NonZeroU32::new(burst)?))
}

fn most_recent<K, V>(capacity: u64) -> Cache<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    Cache::builder().max_capacity(capacity).eviction_policy(EvictionPolicy::lru()).build()
}
