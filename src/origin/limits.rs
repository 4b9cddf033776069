//! What keeps an origin standing: a cap on requests at once, a bounded queue served in order, a
//! separate cap on streams, and a rate for each client.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::SiteLimits;
use crate::observe::Reason;

const MAX_RATED_CLIENTS: u64 = 50_000;

pub struct OriginLimits {
    pub settings: SiteLimits,
    fetches: Arc<Semaphore>,
    queue: Semaphore,
    streams: Arc<Semaphore>,
    rates: Option<(Quota, moka::sync::Cache<IpAddr, Arc<DefaultDirectRateLimiter>>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    /// Someone is waiting: it queues for its turn.
    Visitor,
    /// A refresh or warming: it takes only a turn that nobody is waiting for.
    Background,
}

/// One request's place at the origin.
pub type Slot = OwnedSemaphorePermit;

impl OriginLimits {
    pub fn new(settings: SiteLimits) -> Self {
        let rates = settings.client_rate.and_then(|(rate, burst)| {
            let quota = Quota::with_period(Duration::from_secs_f64(1.0 / rate))?
                .allow_burst(NonZeroU32::new(burst as u32)?);
            let clients = moka::sync::Cache::builder().max_capacity(MAX_RATED_CLIENTS);
            Some((quota, clients.eviction_policy(moka::policy::EvictionPolicy::lru()).build()))
        });
        Self {
            settings,
            fetches: Arc::new(Semaphore::new(settings.max_fetches)),
            queue: Semaphore::new(settings.max_queue),
            streams: Arc::new(Semaphore::new(settings.max_streams)),
            rates,
        }
    }

    /// Counts a request against its client's rate.
    pub fn admit(&self, client: IpAddr) -> Result<(), Reason> {
        let Some((quota, clients)) = &self.rates else { return Ok(()) };
        // One subscriber holds a whole /64.
        let client = match client {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        clients
            .get_with(client, || Arc::new(RateLimiter::direct(*quota)))
            .check()
            .map_err(|_| Reason::RateLimited)
    }

    pub async fn enter(&self, priority: Priority) -> Result<Slot, Reason> {
        // The semaphore hands freed slots to its queue first, so this never jumps it.
        if let Ok(slot) = self.fetches.clone().try_acquire_owned() {
            return Ok(slot);
        }
        let _queued = self
            .queue
            .try_acquire()
            .ok()
            .filter(|_| priority == Priority::Visitor)
            .ok_or(Reason::OriginBusy)?;
        let turn =
            Box::pin(tokio::time::timeout(self.settings.queue_timeout, self.fetches.clone().acquire_owned()));
        turn.await.ok().and_then(Result::ok).ok_or(Reason::OriginBusy)
    }

    /// A place for a tunnel or an event stream, to hold instead of a fetch's.
    pub fn enter_stream(&self) -> Result<Slot, Reason> {
        self.streams.clone().try_acquire_owned().map_err(|_| Reason::OriginBusy)
    }

    /// Fetches at the origin, requests queued, and streams open.
    pub fn load(&self) -> (usize, usize, usize) {
        (
            self.settings.max_fetches - self.fetches.available_permits(),
            self.settings.max_queue - self.queue.available_permits(),
            self.settings.max_streams - self.streams.available_permits(),
        )
    }
}
