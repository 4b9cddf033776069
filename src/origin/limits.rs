//! The limits that protect a site's origins: a cap on requests at once, a bounded queue with readers first,
//! separate caps on slow transfers, on streams and on unknown paths, and a rate for each client.

use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use http::uri::PathAndQuery;

use super::Standing;
use super::queue::{Admission, Lane, Queue};
use super::rates::ClientRates;
use super::retry_budget::RetryBudget;
use super::unknown_paths::UnknownPaths;
use crate::clock::Clock;
use crate::config::SiteLimits;
use crate::flight::Flight;
use crate::memory::Budget;
use crate::net::{Cap, Slot};
use crate::observe::Reason;

#[derive(Clone)]
pub struct OriginLimits {
    pub settings: SiteLimits,
    fetches: Arc<Cap>,
    /// Requests whose visitor sets the pace. They hold one of these in place of a fetch's slot.
    transfers: Arc<Cap>,
    /// Uploads that go to PHP as they arrive. Each holds a worker for as long as its visitor likes.
    script_uploads: Arc<Cap>,
    /// It hands out `fetches`.
    queue: Arc<Queue>,
    /// The room for requests that wait, for whichever cap.
    places: Arc<Cap>,
    budget: Arc<Budget>,
    streams: Arc<Cap>,
    unknown: Option<Arc<UnknownPaths>>,
    pub rates: Option<ClientRates>,
    pub(super) retries: Arc<RetryBudget>,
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
    pub fn new(settings: SiteLimits, budget: Arc<Budget>, clock: Clock) -> Self {
        let rates = rates_for(settings);
        let transfers = Cap::new(settings.max_transfers);
        let fetches = Cap::with_overflow(settings.max_fetches, Some(transfers.clone()));
        Self {
            settings,
            queue: Queue::new(fetches.clone(), Cap::new(three_quarters(settings.max_fetches)), clock),
            fetches,
            transfers,
            script_uploads: Cap::new(script_uploads(settings)),
            budget,
            places: Cap::new(settings.max_queue),
            streams: Cap::new(settings.max_streams),
            unknown: settings.unknown_path_slots.map(|slots| Arc::new(UnknownPaths::new(slots))),
            rates,
            retries: Arc::default(),
        }
    }

    /// The same caps at their new sizes, so that requests already at the origin go on counting.
    pub fn reconfigured(&self, settings: SiteLimits) -> Self {
        self.queue.resize(settings.max_fetches, three_quarters(settings.max_fetches));
        self.transfers.resize(settings.max_transfers);
        self.script_uploads.resize(script_uploads(settings));
        self.places.resize(settings.max_queue);
        self.streams.resize(settings.max_streams);
        let same_rate = settings.client_rate == self.settings.client_rate;
        let rates = if same_rate { self.rates.clone() } else { rates_for(settings) };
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

    pub async fn enter_unknown(&self, client: IpAddr, standing: Standing) -> Result<Slot, Reason> {
        let queue = |quarters| {
            self.place_in_queue(4 * self.places.held() < quarters * self.settings.max_queue, standing)
        };
        let entering = self.unknown.as_ref().ok_or(Reason::UnknownPath)?.enter(client, queue);
        tokio::time::timeout(self.settings.queue_timeout, entering)
            .await
            .ok()
            .flatten()
            .ok_or(Reason::UnknownPath)
    }

    /// `flight` is the one that the request leads. If a reader joins that, the request waits as the reader would.
    pub(super) async fn enter(
        &self,
        priority: Priority,
        standing: Standing,
        flight: Option<&Flight>,
    ) -> Result<Admission, Reason> {
        let lane = Lane { standing, is_bulk: priority == Priority::Bulk };
        let admission = self.queue.try_enter(lane);
        if admission.is_none() || self.fetches.free() * 2 < self.settings.max_fetches {
            // Slow visitors may be holding slots.
            self.budget.shortage.notify_one();
        }
        match admission {
            Some(admission) => Ok(admission),
            None if priority == Priority::Background => Err(Reason::OriginBusy),
            None => Box::pin(self.wait_for_slot(lane, flight)).await.ok_or(Reason::OriginBusy),
        }
    }

    async fn wait_for_slot(&self, lane: Lane, flight: Option<&Flight>) -> Option<Admission> {
        let place = self.place_in_queue(!lane.is_bulk || self.has_spare_places(), lane.standing)?;
        let mut ticket = self.queue.join(lane, place);
        let waiting = async {
            if let Some(flight) = flight {
                tokio::select! {
                    admission = ticket.admitted() => return admission,
                    () = flight.hurried() => ticket.raise(Standing::Reader),
                }
            }
            ticket.admitted().await
        };
        tokio::time::timeout(self.settings.queue_timeout, waiting).await.ok()?
    }

    /// A place for an upload that is sent on as it arrives, and the cap that it is under.
    pub async fn enter_transfer(&self, standing: Standing) -> Result<(Slot, Arc<Cap>), Reason> {
        self.enter_under(&self.transfers, standing).await
    }

    /// The same for an upload to PHP, beside its fetch's slot.
    pub async fn enter_script_upload(&self, standing: Standing) -> Result<(Slot, Arc<Cap>), Reason> {
        self.enter_under(&self.script_uploads, standing).await
    }

    pub fn try_script_upload(&self) -> Option<(Slot, Arc<Cap>)> {
        Some((self.script_uploads.try_take()?, self.script_uploads.clone()))
    }

    async fn enter_under(&self, cap: &Arc<Cap>, standing: Standing) -> Result<(Slot, Arc<Cap>), Reason> {
        if let Some(slot) = cap.try_take() {
            return Ok((slot, cap.clone()));
        }
        self.budget.shortage.notify_one();
        let _place = self.place_in_queue(self.has_spare_places(), standing).ok_or(Reason::OriginBusy)?;
        let slot = tokio::time::timeout(self.settings.queue_timeout, cap.take());
        Ok((slot.await.ok().flatten().ok_or(Reason::OriginBusy)?, cap.clone()))
    }

    /// A quarter of the queue is kept for ordinary requests.
    fn has_spare_places(&self) -> bool {
        self.places.held() < three_quarters(self.settings.max_queue)
    }

    /// A free place, or else that of a request with less claim.
    fn place_in_queue(&self, may_take_free: bool, standing: Standing) -> Option<Slot> {
        may_take_free.then(|| self.places.try_take()).flatten().or_else(|| self.queue.displace(standing))
    }

    /// Hears that one of the site's clients has had a hit.
    pub fn saw_reader(&self) {
        self.queue.saw_reader();
    }

    /// How many pages the origins may be working on for clients who are not readers, while that is limited.
    pub fn allowance(&self) -> Option<usize> {
        self.queue.allowance()
    }

    pub fn free_slots(&self) -> usize {
        self.fetches.free()
    }

    pub(super) fn tick(&self) {
        self.queue.tick();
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
        (self.fetches.held(), self.places.held(), self.streams.held())
    }
}

fn rates_for(settings: SiteLimits) -> Option<ClientRates> {
    settings.client_rate.and_then(|(rate, burst)| ClientRates::new(rate, burst as u32))
}

/// Debian's pool has five workers, and `max_fetches` may not have been set to that.
fn script_uploads(settings: SiteLimits) -> usize {
    (settings.max_fetches / 2).clamp(1, 2)
}

fn three_quarters(count: usize) -> usize {
    count - count / 4
}
