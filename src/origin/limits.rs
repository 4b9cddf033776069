//! The limits that protect a site's origins: a cap on requests at once, a bounded queue served in order,
//! separate caps on slow transfers, on streams and on unknown paths, and a rate for each client.

use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use http::uri::PathAndQuery;

use super::rates::ClientRates;
use super::unknown_paths::UnknownPaths;
use crate::config::SiteLimits;
use crate::memory::Budget;
use crate::net::{Cap, Slot};
use crate::observe::Reason;

#[derive(Clone)]
pub struct OriginLimits {
    pub settings: SiteLimits,
    fetches: Arc<Cap>,
    /// Requests whose visitor sets the pace. They hold one of these in place of a fetch's slot.
    transfers: Arc<Cap>,
    /// The part of the slots that requests from busy connections may have.
    bulk: Arc<Cap>,
    queue: Arc<Cap>,
    budget: Arc<Budget>,
    streams: Arc<Cap>,
    unknown: Option<Arc<UnknownPaths>>,
    pub rates: Option<ClientRates>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    /// Someone is waiting: it queues for its slot.
    Visitor,
    /// The same, for one of many requests on a connection. A few connections must not take every slot.
    Bulk,
    /// A refresh or warming: it takes only a slot that nobody is waiting for.
    Background,
}

impl OriginLimits {
    pub fn new(settings: SiteLimits, budget: Arc<Budget>) -> Self {
        let rates = settings.client_rate.and_then(|(rate, burst)| ClientRates::new(rate, burst as u32));
        let transfers = Cap::new(settings.max_transfers);
        Self {
            settings,
            fetches: Cap::with_overflow(settings.max_fetches, Some(transfers.clone())),
            transfers,
            bulk: Cap::new(three_quarters(settings.max_fetches)),
            budget,
            queue: Cap::new(settings.max_queue),
            streams: Cap::new(settings.max_streams),
            unknown: settings.unknown_path_slots.map(|slots| Arc::new(UnknownPaths::new(slots))),
            rates,
        }
    }

    /// The same caps at their new sizes, so that requests already at the origin go on counting.
    pub fn reconfigured(&self, settings: SiteLimits) -> Self {
        self.fetches.resize(settings.max_fetches);
        self.transfers.resize(settings.max_transfers);
        self.bulk.resize(three_quarters(settings.max_fetches));
        self.queue.resize(settings.max_queue);
        self.streams.resize(settings.max_streams);
        let same_rate = settings.client_rate == self.settings.client_rate;
        let rates =
            if same_rate { self.rates.clone() } else { Self::new(settings, self.budget.clone()).rates };
        let unknown = settings.unknown_path_slots.map(|slots| {
            let kept = self.unknown.clone().inspect(|unknown| unknown.resize(slots));
            kept.unwrap_or_else(|| Arc::new(UnknownPaths::new(slots)))
        });
        Self { settings, rates, unknown, ..self.clone() }
    }

    /// Hears that a path has answered with `status`, now or for a copy that is stored.
    #[inline]
    pub fn learn(&self, target: &PathAndQuery, status: StatusCode) {
        if let Some(unknown) = &self.unknown
            && status.as_u16() < 400
        {
            unknown.known.insert(target.path());
        }
    }

    /// Whether a request must first pass `enter_unknown`.
    #[inline]
    pub fn is_unknown(&self, target: &PathAndQuery) -> bool {
        self.unknown.as_ref().is_some_and(|unknown| !unknown.known.contains(target.path()))
    }

    pub async fn enter_unknown(&self, client: IpAddr) -> Result<Slot, Reason> {
        let queue = |quarters| {
            (4 * self.queue.held() < quarters * self.settings.max_queue)
                .then(|| self.queue.try_take())
                .flatten()
        };
        let entering = self.unknown.as_ref().ok_or(Reason::UnknownPath)?.enter(client, queue);
        tokio::time::timeout(self.settings.queue_timeout, entering)
            .await
            .ok()
            .flatten()
            .ok_or(Reason::UnknownPath)
    }

    pub async fn enter(&self, priority: Priority) -> Result<Slot, Reason> {
        if priority == Priority::Bulk {
            return Box::pin(self.enter_in_bulk()).await;
        }
        let slot = self.fetches.try_take();
        if self.fetches.free() * 2 < self.settings.max_fetches {
            // Slow visitors may be holding slots.
            self.budget.shortage.notify_one();
        }
        if let Some(slot) = slot {
            return Ok(slot);
        }
        if priority == Priority::Background {
            return Err(Reason::OriginBusy);
        }
        Box::pin(self.queue_for(&self.fetches)).await
    }

    /// A place for an upload that is sent on as it arrives, and the cap that it is under.
    pub async fn enter_transfer(&self) -> Result<(Slot, Arc<Cap>), Reason> {
        Ok((self.queue_for(&self.transfers).await?, self.transfers.clone()))
    }

    async fn enter_in_bulk(&self) -> Result<Slot, Reason> {
        let bulk = self.queue_for(&self.bulk).await?;
        Ok(self.enter(Priority::Visitor).await?.with(bulk))
    }

    async fn queue_for(&self, cap: &Arc<Cap>) -> Result<Slot, Reason> {
        if let Some(slot) = cap.try_take() {
            return Ok(slot);
        }
        // A quarter of the queue is kept for ordinary requests.
        let has_room = cap.overflow.is_some() || self.queue.held() < three_quarters(self.settings.max_queue);
        self.budget.shortage.notify_one();
        let _queued = has_room.then(|| self.queue.try_take()).flatten().ok_or(Reason::OriginBusy)?;
        let slot = tokio::time::timeout(self.settings.queue_timeout, cap.take());
        slot.await.ok().flatten().ok_or(Reason::OriginBusy)
    }

    pub fn transfers(&self) -> usize {
        self.transfers.held()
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

fn three_quarters(count: usize) -> usize {
    count - count / 4
}
