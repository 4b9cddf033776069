//! How often each client may reach a site's origins.

use std::hash::Hash;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use crate::observe::{Reason, RequestId};
use crate::policy::subscriber;

const MAX_RATED_CLIENTS: u64 = 50_000;
/// A page's fragments come close together. One that comes after this many other requests counts again.
const MAX_REMEMBERED_REQUESTS: u64 = 10_000;

#[derive(Clone)]
pub struct ClientRates {
    quota: Quota,
    clients: Cache<IpAddr, Arc<DefaultDirectRateLimiter>>,
    /// The requests, taken by other nodes, that have been counted here.
    counted: Cache<RequestId, ()>,
}

impl ClientRates {
    pub fn new(per_second: f64, burst: u32) -> Option<Self> {
        let quota = Quota::with_period(Duration::from_secs_f64(1.0 / per_second))?
            .allow_burst(NonZeroU32::new(burst)?);
        Some(Self {
            quota,
            clients: most_recent(MAX_RATED_CLIENTS),
            counted: most_recent(MAX_REMEMBERED_REQUESTS),
        })
    }

    /// Counts a request against its client's rate.
    pub fn admit(&self, client: IpAddr) -> Result<(), Reason> {
        self.clients
            .get_with(subscriber(client), || Arc::new(RateLimiter::direct(self.quota)))
            .check()
            .map_err(|_| Reason::RateLimited)
    }

    /// As `admit`, unless `request` has been counted. A peer asks for each fragment of a page apart, under the page's id.
    pub fn admit_once(&self, client: IpAddr, request: RequestId) -> Result<(), Reason> {
        self.counted.try_get_with(request, || self.admit(client)).map_err(|reason| *reason)
    }
}

fn most_recent<K, V>(capacity: u64) -> Cache<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    Cache::builder().max_capacity(capacity).eviction_policy(EvictionPolicy::lru()).build()
}
