//! The client's side of a request that memory could not answer at once.
//!
//! ```text
//!   look up ──usable──────────────────────────────► serve
//!      │ ▲
//!      ▼ └── not for me, purged, or abandoned ──┐
//!    join_or_lead ──a flight suits──► wait for its head ┴─► take it, or fall back on its failure
//!      │
//!      └──none does──► lead a fetch ───────────────► take it, or fall back on its failure
//! ```
//!
//! A waiter takes only what could have been a hit for it. After a round it joins only flights that
//! started after it arrived, so a purge costs it at most one more.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use tokio::sync::oneshot;

use super::fetch::{Fetch, Fetched};
use super::handoff::Want;
use super::lookup::{self, Lookup, Need, Usable};
use super::respond::Plan;
use super::{Answer, Body, Cache, ConfigSnapshot};
use crate::clock::Time;
use crate::config::Route;
use crate::flight::{FetchScope, Flight, Joined, Landing, Permit, Reader, Shared, Waiter};
use crate::observe::{Count, Outcome, Reason, Verdict};
use crate::origin::{Priority, Upload, Upstream};
use crate::policy::freshness::Use;
use crate::policy::vary::Variant;
use crate::policy::{Key, Request, forwarding, storability};
use crate::purge::{PurgeState, Subject};
use crate::store::Object;

/// After this many flights that were not for it, a request fetches for itself.
const MAX_ROUNDS: usize = 6;
/// How long a client waits for a body's end when that would get it a coding or a range.
const FILL_PATIENCE: Duration = Duration::from_millis(250);

pub struct Exchange {
    pub cache: Arc<Cache>,
    pub snapshot: Arc<ConfigSnapshot>,
    pub request: Request,
    pub priority: Priority,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// This node took the request.
    Front,
    /// A peer did, and asks for this.
    Owner(Want),
}

/// What a request has learned from the flights that it has waited for.
struct Search {
    /// The ledger's sequence when it arrived.
    arrival: u64,
    arrived: Time,
    rounds: usize,
    group: Option<Key>,
    alone: bool,
    /// What the disk had, once it has been asked.
    recalled: Option<Option<Arc<Object>>>,
}

impl Exchange {
    pub fn new(cache: Arc<Cache>, snapshot: Arc<ConfigSnapshot>, request: Request) -> Arc<Self> {
        Arc::new(Self { cache, snapshot, request, priority: Priority::Visitor, role: Role::Front })
    }

    /// For fetching the whole of what this request asked about, in the background.
    pub fn for_whole_object(&self) -> Arc<Self> {
        let (cache, snapshot, request) =
            (self.cache.clone(), self.snapshot.clone(), self.request.for_whole_object());
        Arc::new(Self { cache, snapshot, request, priority: Priority::Visitor, role: self.role })
    }

    pub fn route(&self) -> &Route {
        self.snapshot.route(&self.request)
    }

    pub fn upstream(&self) -> &Upstream {
        self.snapshot.origins.for_route(self.request.route)
    }

    /// Counts a visitor's request to the origin against their rate.
    pub fn admit(&self) -> Result<(), Reason> {
        if self.priority == Priority::Visitor {
            self.upstream().limits.admit(self.request.arrival.client)
        } else {
            Ok(())
        }
    }

    pub async fn answer(self: &Arc<Self>, upload: Upload) -> Answer {
        let answer = match self.request.bypass {
            _ if forwarding::has_looped(&self.request.headers, &self.cache.name) => {
                Answer::refusal(Reason::Loop)
            }
            // Its own task, so that the store hears of the change even if the client leaves.
            Some(reason) if !self.request.method.is_safe() => {
                let this = self.clone();
                let sent = tokio::spawn(async move { this.bypass(upload, reason).await });
                sent.await.unwrap_or_else(|_| Answer::refusal(Reason::OriginUnreachable))
            }
            Some(reason) => Box::pin(self.bypass(upload, reason)).await,
            None => self.through_cache().await,
        };
        let shed = matches!(answer.outcome.reason, Some(Reason::OriginBusy | Reason::TooManyWaiters));
        self.cache.counters.add(Count::Shed, (shed && self.priority == Priority::Visitor).into());
        answer.finish(&self.request, &self.snapshot)
    }

    /// Refreshes `stale` in the background, unless that is already under way.
    pub fn refresh(self: Arc<Self>, stale: Arc<Object>) {
        let is_same =
            |flight: &Flight| flight.scope.refreshes.as_ref().is_some_and(|other| Arc::ptr_eq(other, &stale));
        if let Joined::Leader(permit) = self.join_or_lead(self.scope(true, None, Some(&stale)), is_same) {
            // A refresh that ended since the lookup has already replaced it.
            let variants = self.cache.store.variants(&self.route().site, &self.request.key, false);
            if variants.is_some_and(|variants| variants.iter().any(|object| Arc::ptr_eq(object, &stale))) {
                self.fetch_in_background(permit, Some(stale));
            }
        }
    }

    /// Fetches the whole object in the background, unless that is already under way.
    pub fn prefetch(self: Arc<Self>) {
        let is_whole =
            |flight: &Flight| !flight.scope.partial && flight.scope.partition == self.request.partition;
        if let Joined::Leader(permit) = self.join_or_lead(self.scope(true, None, None), is_whole) {
            self.fetch_in_background(permit, None);
        }
    }

    fn fetch_in_background(self: Arc<Self>, permit: Permit, stale: Option<Arc<Object>>) {
        self.cache.counters.add(Count::BackgroundRefreshes, 1);
        tokio::spawn(async move { drop(Fetch::new(self, permit, stale, Priority::Background).run().await) });
    }

    pub async fn through_cache(self: &Arc<Self>) -> Answer {
        let (cache, request) = (&self.cache, &self.request);
        let mut search = Search {
            arrival: cache.ledger.sequence(),
            arrived: cache.clock.now(),
            rounds: 0,
            group: None,
            alone: !self.route().coalesce,
            recalled: None,
        };
        loop {
            let need = match self.look_up(&search) {
                Lookup::Usable(usable) => return self.serve_usable(usable).await,
                Lookup::Needed(Need { stale: None, .. })
                    if search.recalled.is_none()
                        && cache.store.disk.as_ref().is_some_and(|disk| disk.may_have(request.key)) =>
                {
                    search.recalled = Some(Box::pin(self.recall()).await);
                    continue;
                }
                Lookup::Needed(need) => need,
            };
            if (request.only_if_cached || request.read_only.is_some())
                && self.is_forwarded()
                && let Some(answer) = Box::pin(self.peek_at_owner()).await
            {
                return answer;
            }
            if request.only_if_cached {
                return Answer::failure(Outcome::new(Verdict::Miss), Reason::OnlyIfCached);
            }
            if let Some(reason) = request.read_only {
                return Box::pin(self.read_without_filling(need, reason)).await;
            }
            let open = !search.alone
                && search.rounds < MAX_ROUNDS
                && !cache.hit_for_miss.is_set(request, cache.clock.now());
            let known = need
                .stale
                .as_ref()
                .or(need.sibling.as_ref())
                .and_then(|object| object.meta.variant.as_deref());
            let group = search.group.or_else(|| known.map(|variant| variant.group_of(request)));
            let scope = self.scope(open, group, need.stale.as_ref());
            match self.join_or_lead(scope, |flight| self.may_join(flight, group, &need, &search)) {
                Joined::Leader(permit) => return self.lead(permit, &search).await,
                Joined::Waiter(waiter) => match Box::pin(self.wait(waiter, &need, &mut search)).await {
                    Some(answer) => return answer,
                    None => search.rounds += 1,
                },
            }
        }
    }

    fn look_up(&self, search: &Search) -> Lookup {
        let recalled = search.recalled.as_ref().and_then(Option::as_ref);
        self.cache.look_up(&self.request, self.route(), self.cache.clock.now(), false, recalled)
    }

    pub fn scope(&self, open: bool, group: Option<Key>, stale: Option<&Arc<Object>>) -> FetchScope {
        let Request { audience, partition, ranged, .. } = self.request;
        FetchScope {
            open,
            audience,
            partition,
            group,
            refreshes: stale.cloned(),
            partial: ranged && stale.is_none(),
            forwarded: self.is_forwarded(),
        }
    }

    pub fn join_or_lead(&self, scope: FetchScope, suits: impl Fn(&Flight) -> bool) -> Joined {
        self.cache.flights.join_or_lead(self.request.key, scope, suits)
    }

    fn may_join(&self, flight: &Flight, group: Option<Key>, need: &Need, search: &Search) -> bool {
        let (scope, request) = (&flight.scope, &self.request);
        match flight.landing() {
            None if scope.forwarded && self.role != Role::Front => false,
            Some(Landing::Shared { shared: Shared::Filling(_, fill), .. }) if !fill.is_joinable() => false,
            Some(Landing::Shared { shared, by_peer, .. }) => {
                self.could_take(shared, *by_peer, search).is_some()
            }
            Some(_) => false,
            None if scope.partition != request.partition || (scope.partial && !request.ranged) => false,
            None if !flight.is_worth_waiting_for(search.arrival, search.rounds > 0) => false,
            None => {
                let same_copy =
                    scope.refreshes.as_ref().zip(need.stale.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b));
                let same_variant = same_copy || scope.group == group;
                if search.rounds > 0 {
                    same_variant && scope.audience <= request.audience
                } else {
                    (same_variant || scope.group.is_none() || group.is_none()) && !self.is_doomed(flight)
                }
            }
        }
    }

    /// Whether a purge is already known to cover it: by its URL, or by the tags that it had last time.
    fn is_doomed(&self, flight: &Flight) -> bool {
        let subject = || Subject {
            site: &self.route().site,
            host: self.request.host.name(),
            target: self.request.target.as_str(),
            tags: flight.scope.refreshes.as_ref().map_or(b"", |stale| stale.meta.head.tags()),
        };
        self.cache.ledger.check(&PurgeState::new(flight.lease), subject).is_err()
    }

    /// The verdict with which this request may be given a flight's response.
    fn could_take(&self, shared: &Shared, by_peer: Option<Outcome>, search: &Search) -> Option<Verdict> {
        let (meta, request, route, arrival) = (shared.meta(), &self.request, self.route(), search.arrival);
        if !lookup::is_for(meta, request, route)
            || !shared.is_unpurged_for(arrival, &self.cache.ledger)
            || !self.cache.vouches_for(meta, search.arrived)
        {
            return None;
        }
        let came_stale = by_peer.is_some_and(|outcome| outcome.verdict == Verdict::Stale);
        let soft_purged =
            meta.purge_state.soft_purged().filter(|_| came_stale || !shared.began_after(arrival));
        let freshness = meta.terms.freshness(request.audience, soft_purged);
        // The time that the fetch took does not count against those who spent it waiting.
        let as_of = meta.terms.requested() + self.cache.clock.now().since(meta.terms.received);
        if freshness.is_fresh(as_of) && !came_stale {
            return Some(Verdict::Miss);
        }
        (freshness.use_for(request, &route.lifetimes, self.cache.clock.now()) != Use::Revalidate)
            .then_some(Verdict::Stale)
    }

    /// `None` sends the request round again.
    async fn wait(self: &Arc<Self>, waiter: Waiter, need: &Need, search: &mut Search) -> Option<Answer> {
        if waiter.position >= self.snapshot.config.limits.waiters {
            return Some(self.fall_back(need, need.outcome(), Reason::TooManyWaiters).await);
        }
        let landing = waiter.landed().await;
        let outcome = |origin_status| Outcome { origin_status, collapsed: true, ..need.outcome() };
        // What a logged-in visitor got, even an error, says nothing of what this one will.
        let speaks_for_me = waiter.scope.audience <= self.request.audience;
        match *landing {
            Landing::Abandoned => {}
            Landing::Unshareable => search.alone = speaks_for_me,
            Landing::Refused => search.alone = speaks_for_me && search.rounds > 0,
            Landing::Failed { reason: Reason::OriginError, .. } if !speaks_for_me => {}
            Landing::Failed { reason, origin_status } => {
                return Some(self.fall_back(need, outcome(origin_status), reason).await);
            }
            Landing::Shared { ref shared, origin_status, by_peer } => {
                let (meta, mut outcome) = (shared.meta(), outcome(Some(origin_status)));
                let verdict = self.could_take(shared, by_peer, search);
                if storability::is_server_failure(meta.status)
                    && (self.fallback(need, Reason::OriginError).is_some()
                        || verdict.is_none() && !meta.terms.admits(self.request.audience))
                {
                    return Some(self.fall_back(need, outcome, Reason::OriginError).await);
                }
                let Some(verdict) = verdict else {
                    let mine = Variant::matches(meta.variant.as_deref(), &self.request, self.route());
                    search.group = meta.variant.as_ref().map(|variant| variant.group_of(&self.request));
                    // Purged, another fetch will serve all who waited; otherwise it would be no more use than this.
                    let purged = !shared.began_after(search.arrival)
                        && (meta.check(&self.cache.ledger).is_err()
                            || meta.purge_state.soft_purged().is_some());
                    search.alone = mine && !purged && speaks_for_me;
                    return None;
                };
                let reader = match shared {
                    Shared::Whole(_) => None,
                    Shared::Filling(_, fill) => Some(fill.attach()?),
                };
                let revalidated = verdict == Verdict::Miss && origin_status == StatusCode::NOT_MODIFIED;
                outcome.verdict = if revalidated { Verdict::Revalidated } else { verdict };
                if let Some(theirs) =
                    by_peer.filter(|theirs| verdict == Verdict::Miss || theirs.verdict == verdict)
                {
                    outcome = Outcome { collapsed: theirs.forward.is_some(), stored: false, ..theirs };
                }
                let shared = shared.clone();
                drop(waiter);
                return Some(self.serve(shared, reader, outcome).await);
            }
        }
        None
    }

    async fn lead(self: &Arc<Self>, permit: Permit, search: &Search) -> Answer {
        // Now that the lease is taken: another fetch may just have stored it, and a dead copy's
        // validators must not be sent.
        let need = match self.look_up(search) {
            Lookup::Usable(usable) => {
                drop(permit);
                return self.serve_usable(usable).await;
            }
            Lookup::Needed(need) => need,
        };
        let outcome = need.outcome();
        // A peer may have it, so what is forwarded is counted only where it goes to the origin.
        if !permit.scope.forwarded
            && let Err(reason) = self.admit()
        {
            drop(permit);
            return self.fall_back(&need, outcome, reason).await;
        }
        let open = permit.scope.open;
        let fetch = Fetch::new(self.clone(), permit, need.stale.clone(), self.priority);
        let (fetched, by_peer) = if open {
            // Others may be waiting, so it must not end if this client leaves.
            let (sender, receiver) = oneshot::channel();
            tokio::spawn(async move { sender.send(fetch.run().await).ok() });
            receiver
                .await
                .unwrap_or((Fetched::Failed { reason: Reason::OriginUnreachable, origin_status: None }, None))
        } else {
            Box::pin(fetch.run()).await
        };
        let mut answer = self.deliver(fetched, &need, outcome).await;
        answer.outcome =
            by_peer.map_or(answer.outcome, |theirs| Outcome { age: answer.outcome.age, ..theirs });
        answer
    }

    pub async fn deliver(self: &Arc<Self>, fetched: Fetched, need: &Need, outcome: Outcome) -> Answer {
        let with_status = |origin_status, revalidated: bool| Outcome {
            origin_status: Some(origin_status),
            verdict: if revalidated { Verdict::Revalidated } else { outcome.verdict },
            ..outcome
        };
        match fetched {
            Fetched::Shared { shared, reader, withheld, origin_status, revalidated, stored } => {
                let outcome = Outcome {
                    stored,
                    reason: (!stored).then_some(Reason::Purged).or(outcome.reason),
                    ..with_status(origin_status, revalidated)
                };
                let mut answer = self.serve(shared, reader, outcome).await;
                answer.add_withheld(withheld);
                answer
            }
            Fetched::Passed { response, reason, origin_status, revalidated } => Answer::passed_on(
                response,
                with_status(origin_status, revalidated).because(reason),
                &self.request,
            ),
            Fetched::Failed { reason, origin_status } => {
                self.fall_back(need, Outcome { origin_status, ..outcome }, reason).await
            }
        }
    }

    pub fn fallback<'a>(&self, need: &'a Need, reason: Reason) -> Option<&'a Arc<Object>> {
        lookup::fallback(need.stale.as_ref(), &self.request, reason, &self.cache, self.cache.clock.now())
    }

    /// A stale copy where that is allowed, or else our own error page.
    pub async fn fall_back(self: &Arc<Self>, need: &Need, outcome: Outcome, reason: Reason) -> Answer {
        if let Some(stale) = self.fallback(need, reason) {
            let ttl =
                lookup::from_store(&stale.meta, &self.request, Verdict::Stale, self.cache.clock.now()).ttl;
            return self
                .serve_object(stale, Outcome { verdict: Verdict::Stale, ttl, ..outcome.because(reason) })
                .await;
        }
        let mut answer = Answer::failure(outcome, reason);
        // RFC 9111, 5.2.2.2: the status for a copy that had to be revalidated and could not be.
        if reason == Reason::OriginUnreachable
            && need.stale.as_ref().is_some_and(|stale| stale.meta.terms.forbids_stale)
        {
            answer = Answer::page(StatusCode::GATEWAY_TIMEOUT, reason.cause(), answer.outcome);
        }
        answer
    }

    async fn serve_usable(self: &Arc<Self>, usable: Usable) -> Answer {
        if self.role == Role::Owner(Want::FreshCopy) && usable.outcome.verdict != Verdict::Hit {
            return Answer::failure(Outcome::new(Verdict::Miss), Reason::OnlyIfCached);
        }
        if usable.refresh {
            self.for_whole_object().refresh(usable.object.clone());
        }
        self.serve_object(&usable.object, usable.outcome).await
    }

    async fn serve(self: &Arc<Self>, shared: Shared, reader: Option<Reader>, outcome: Outcome) -> Answer {
        let (meta, fill) = match &shared {
            Shared::Whole(object) => return self.serve_object(object, outcome).await,
            Shared::Filling(meta, fill) => (meta, fill),
        };
        let body = reader.map_or_else(Body::empty, Body::Filling);
        if self.lends() {
            return Answer::lent(meta, body, outcome);
        }
        let plan = Plan::new(meta, body, &self.request, self.route());
        if (plan.wanted_coding(&self.request).is_some() || (self.request.ranged && fill.length.is_none()))
            && let Ok(Some(object)) = Box::pin(tokio::time::timeout(FILL_PATIENCE, fill.finished())).await
        {
            return self.serve_object(&object, outcome).await;
        }
        plan.render(HeaderMap::with_capacity(16), outcome, self.cache.clock.now())
    }

    async fn serve_object(self: &Arc<Self>, object: &Arc<Object>, outcome: Outcome) -> Answer {
        if let Some(slicing) = object.content.slicing() {
            return self.clone().serve_sliced(object.clone(), slicing, outcome).await;
        }
        if self.lends() {
            return Answer::lent(
                &object.meta,
                Body::stored(&object.content, 0..object.content.len()),
                outcome,
            );
        }
        loop {
            match Plan::for_object(object, &self.request, self.route()) {
                Ok(plan) => {
                    return plan.render(HeaderMap::with_capacity(16), outcome, self.cache.clock.now());
                }
                Err(coding) => Box::pin(self.cache.compress(self.request.key, object, coding)).await,
            }
        }
    }
}
