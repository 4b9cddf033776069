//! The limits that protect a site's origins: a cap on requests at once, a bounded queue served in order, a
//! separate cap on streams, and a rate for each client.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

use super::cap::{Cap, Slot};
use crate::config::SiteLimits;
use crate::observe::Reason;

const MAX_RATED_CLIENTS: u64 = 50_000;

#[derive(Clone)]
pub struct OriginLimits {
    pub settings: SiteLimits,
    fetches: Arc<Cap>,
    queue: Arc<Cap>,
    streams: Arc<Cap>,
    rates: Option<(Quota, moka::sync::Cache<IpAddr, Arc<DefaultDirectRateLimiter>>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    /// Someone is waiting: it queues for its turn.
    Visitor,
    /// A refresh or warming: it takes only a turn that nobody is waiting for.
    Background,
}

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
            fetches: Cap::new(settings.max_fetches),
            queue: Cap::new(settings.max_queue),
            streams: Cap::new(settings.max_streams),
            rates,
        }
    }

    /// The same caps at their new sizes, so that requests already at the origin go on counting.
    pub fn reconfigured(&self, settings: SiteLimits) -> Self {
        self.fetches.resize(settings.max_fetches);
        self.queue.resize(settings.max_queue);
        self.streams.resize(settings.max_streams);
        let same_rate = settings.client_rate == self.settings.client_rate;
        let rates = if same_rate { self.rates.clone() } else { Self::new(settings).rates };
        Self { settings, rates, ..self.clone() }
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
        if let Some(slot) = self.fetches.try_take() {
            return Ok(slot);
        }
        if priority == Priority::Background {
            return Err(Reason::OriginBusy);
        }
        let _queued = self.queue.try_take().ok_or(Reason::OriginBusy)?;
        let turn = Box::pin(tokio::time::timeout(self.settings.queue_timeout, self.fetches.take()));
        turn.await.ok().flatten().ok_or(Reason::OriginBusy)
    }

    /// A place for a tunnel or an event stream, to hold instead of a fetch's.
    pub fn enter_stream(&self) -> Result<Slot, Reason> {
        self.streams.try_take().ok_or(Reason::OriginBusy)
    }

    /// Fetches at the origin, requests queued, and streams open.
    pub fn load(&self) -> (usize, usize, usize) {
        (self.fetches.held(), self.queue.held(), self.streams.held())
    }
}
