//! Carries out what `decide` says. Visitors' requests, peers' and subrequests all go through the loop in `get`.
//!
//! ```text
//!   decide ──Serve───► the stored object
//!     ▲    ──Lead────► fetch ─────────────► its response, or a stale copy if it fails
//!     │    ──Join────► wait, then judge ──► the same
//!     └─────────────────────┘ not for this request, purged, or abandoned
//!          ──LeadAsStranger──► fetch without cookies and credentials, then judge
//!          ──Own─────► forward whole, and then perhaps fetch as a stranger
//!          ──Pass────► forward as it is
//!          ──Refuse──► a stale copy, or a failure
//! ```

use std::ops::ControlFlow;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use http::Response;

use super::decide::{Decision, decide, is_worth_asking_owner, may_be_first};
use super::file_check;
use super::judge::{Judgement, judge, verdict_for};
use super::lookup::{Hit, Miss, Refresh};
use super::requester::{Requester, Waits};
use super::served::{Failure, Served, Source};
use crate::body::Body;
use crate::clock::{Clock, Time};
use crate::fetch::{self, FetchRequest, Fetcher, LeaderResult, Purpose, RequestContext};
use crate::flight::{FetchResult, FetchScope, Fetched, Flights, Permit, Sharing, Waiter};
use crate::observe::{self, Count, Counters, Forward, Outcome, Reason, Verdict};
use crate::origin::{ConfigSnapshot, Received};
use crate::policy::Request;
use crate::policy::cache::storability;
use crate::store::{Object, Query, Store, Stored};

pub struct Cache {
    pub store: Arc<Store>,
    pub flights: Arc<Flights>,
    pub fetcher: Arc<Fetcher>,
    pub clock: Clock,
    pub counters: Arc<Counters>,
}

/// A `Decision`, once the flight that it names has been joined or started.
enum Step {
    Serve(Hit),
    Wait(Waiter, Miss),
    Lead(Permit, Miss),
    LeadAsStranger(Permit, Miss),
    /// Nobody waits for this flight. It only shows a second request that it is the second.
    Own(Option<Permit>, Reason, Miss),
    Pass(Reason, Miss),
    Refuse(Reason, Miss),
}

impl Cache {
    /// A visitor's hit from memory. It takes no lock and no task, unless it starts a refresh.
    #[inline]
    pub fn hit(
        self: &Arc<Self>,
        snapshot: &Arc<ConfigSnapshot>,
        request: &Request,
        now: Time,
    ) -> Option<Hit> {
        let route = snapshot.route(request);
        let waits = Waits::default();
        let requester = self.requester(snapshot, request, &Purpose::Visitor, &waits, now);
        let stored = self.store.peek(&route.site, request.key);
        let Decision::Serve(hit) = decide(&requester, &stored, &[], self.fetcher.purges(), now) else {
            return None;
        };
        // The disk may have a stale copy that is better than a stored server error.
        if hit.object.meta.status.is_server_error() && self.store.disk.is_some() {
            return None;
        }
        if !file_check::is_surely_current(&hit.object.meta, request, route, now) {
            return None;
        }
        let wins_draw = || {
            let freshness = hit.object.meta.freshness(request.audience, route);
            let draw = 1.0 - fastrand::f64();
            hit.object.is_hot_near_expiry()
                && freshness.refreshes_early(route.lifetimes.early_refresh, draw, now)
        };
        if hit.refresh == Refresh::Now || (hit.refresh == Refresh::Early && wins_draw()) {
            self.start(RequestContext::refresh_for(snapshot.clone(), request, hit.object.clone()));
        }
        self.store.sizing.served(request.key, &hit.object, now);
        Some(hit)
    }

    pub fn get<'a>(
        self: &'a Arc<Self>,
        context: &'a Arc<RequestContext>,
    ) -> impl Future<Output = Result<Served, Failure>> + 'a {
        if context.route().upstream.root.is_none() {
            Either::Left(self.find_or_fetch(context))
        } else {
            Either::Right(Box::pin(self.get_from_root(context)))
        }
    }

    /// A copy whose file has changed is dropped, and the request begins again.
    async fn get_from_root(self: &Arc<Self>, context: &Arc<RequestContext>) -> Result<Served, Failure> {
        if let Some(served) = self.unless_out_of_date(context).await? {
            return Ok(served);
        }
        let mut served = match self.unless_out_of_date(context).await? {
            Some(served) => served,
            // The old version is still being read for others.
            None => self.pass(context, &Miss::new(Forward::Stale), Reason::FileChanged).await?,
        };
        served.outcome.reason.get_or_insert(Reason::FileChanged);
        Ok(served)
    }

    async fn unless_out_of_date(
        self: &Arc<Self>,
        context: &Arc<RequestContext>,
    ) -> Result<Option<Served>, Failure> {
        let served = self.find_or_fetch(context).await?;
        // What a request has fetched for itself is as new as that request.
        let is_own_fetch = served.outcome.origin_status.is_some() && !served.outcome.collapsed;
        if let Some(copy) = served.source.meta().filter(|_| !is_own_fetch)
            && file_check::is_out_of_date(copy, context).await
        {
            self.store.discard(context.request.key, copy);
            return Ok(None);
        }
        Ok(Some(served))
    }

    async fn find_or_fetch(self: &Arc<Self>, context: &Arc<RequestContext>) -> Result<Served, Failure> {
        let mut waits =
            Waits { arrival: self.store.ledger.sequence(), arrived: self.clock.now(), ..Waits::default() };
        let mut now = Some(waits.arrived).filter(|_| self.store.disk.is_none());
        loop {
            let from_disk = match &context.purpose {
                Purpose::Refresh(copy) => Some(copy.clone()),
                _ if self.store.disk.is_none() => None,
                _ => Box::pin(self.read(context, context.request.read_only.is_none())).await.from_disk,
            };
            let now = now.take().unwrap_or_else(|| self.clock.now());
            return match self.step(context, from_disk.as_ref(), &waits, now) {
                Step::Serve(hit) => {
                    self.store.sizing.served(context.request.key, &hit.object, now);
                    if hit.refresh == Refresh::Now {
                        self.start(context.subrequest_for(Purpose::Refresh(hit.object.clone())));
                    }
                    Ok(Served::new(Source::Object(hit.object), hit.outcome))
                }
                Step::Wait(waiter, miss) => match self.wait(context, waiter, &miss, &waits).await {
                    ControlFlow::Break(served) => served,
                    ControlFlow::Continue(learned) => {
                        waits = learned;
                        continue;
                    }
                },
                Step::Lead(permit, miss) => {
                    self.take(context, &miss, self.lead(context, permit, &miss).await)
                }
                Step::LeadAsStranger(permit, miss) => {
                    match Box::pin(self.lead_as_stranger(context, permit, &miss, &waits)).await {
                        Some(served) => served,
                        None => {
                            waits.alone = true;
                            continue;
                        }
                    }
                }
                Step::Own(permit, reason, miss) => {
                    Box::pin(self.fetch_own(context, permit, &miss, reason)).await
                }
                Step::Pass(reason, miss) | Step::Refuse(reason @ Reason::OnlyIfCached, miss) => {
                    Box::pin(self.without_filling(context, &miss, reason)).await
                }
                Step::Refuse(reason, miss) => self.fall_back(context, &miss, reason, miss.outcome()),
            };
        }
    }

    /// What `get` would do if no fetch were in flight, and what the store has for the URL. It changes nothing.
    pub async fn dry_run(&self, context: &Arc<RequestContext>) -> (Decision, Stored) {
        let stored = self.read(context, false).await;
        let waits = Waits::default();
        let now = self.clock.now();
        let decide_by = |stored| {
            decide(&self.requester_for(context, &waits, now), stored, &[], self.fetcher.purges(), now)
        };
        match decide_by(&stored) {
            Decision::Serve(hit) if file_check::is_out_of_date(&hit.object.meta, context).await => {
                let nothing = Stored::default();
                (decide_by(&nothing), nothing)
            }
            decision => (decision, stored),
        }
    }

    /// Whether `get` would ask the key's owner before the origin, after this decision.
    pub fn would_ask_owner(&self, context: &RequestContext, decision: &Decision) -> bool {
        let waits = Waits::default();
        let requester = self.requester_for(context, &waits, self.clock.now());
        requester.asks_a_peer
            && match decision {
                Decision::Serve(_) => false,
                Decision::Refuse(reason, _) => *reason == Reason::OnlyIfCached,
                Decision::Own(reason, _) => {
                    is_worth_asking_owner(&context.request, *reason, may_be_first(&requester, *reason))
                }
                Decision::Join(..)
                | Decision::Lead(..)
                | Decision::LeadAsStranger(..)
                | Decision::Pass(..) => true,
            }
    }

    /// Whether memory has a copy for the request, of any age, that no purge has covered.
    pub fn has_unpurged_copy(&self, context: &RequestContext) -> bool {
        let route = context.route();
        self.store.get_again(&route.site, context.request.key, None).objects().any(|object| {
            let meta = &object.meta;
            meta.is_for(&context.request, route)
                && meta.check(&self.store.ledger).is_ok()
                && meta.purge_state.soft_purged().is_none()
        })
    }

    /// In a cluster, the key's owner may have a copy for a request that may not fill the store.
    async fn without_filling(
        &self,
        context: &Arc<RequestContext>,
        miss: &Miss,
        reason: Reason,
    ) -> Result<Served, Failure> {
        match fetch::stored_at_owner(&self.fetcher, context).await {
            Some(result) => self.take(context, miss, result),
            None if reason == Reason::OnlyIfCached => Err(Failure::new(reason, Outcome::new(Verdict::Miss))),
            None => self.pass(context, miss, reason).await,
        }
    }

    /// Forwards a request that missed, and stores nothing.
    pub async fn pass(
        &self,
        context: &RequestContext,
        miss: &Miss,
        reason: Reason,
    ) -> Result<Served, Failure> {
        self.take_unstored(context, miss, fetch::pass(&self.fetcher, context, reason).await)
    }

    async fn fetch_own(
        self: &Arc<Self>,
        context: &Arc<RequestContext>,
        permit: Option<Permit>,
        miss: &Miss,
        reason: Reason,
    ) -> Result<Served, Failure> {
        if is_worth_asking_owner(&context.request, reason, permit.is_some())
            && let Some(result) = fetch::stored_at_owner(&self.fetcher, context).await
        {
            return self.take(context, miss, result);
        }
        let result = fetch::fetch_own(&self.fetcher, context, reason).await;
        if let Fetched::Private { prefetch: true, .. } = result.fetched {
            self.start(context.subrequest_for(Purpose::Prefetch));
        }
        // Only now, so that the next request finds one flight or the other.
        drop(permit);
        self.take_unstored(context, miss, result)
    }

    /// `None` if the stranger's response is not for this request.
    async fn lead_as_stranger(
        self: &Arc<Self>,
        context: &Arc<RequestContext>,
        permit: Permit,
        miss: &Miss,
        waits: &Waits,
    ) -> Option<Result<Served, Failure>> {
        let mut result = self.lead(&context.for_store(), permit, miss).await;
        let now = self.clock.now();
        let requester = self.requester_for(context, waits, now);
        let is_usable = match &mut result.fetched {
            Fetched::Shareable { shared, withheld, .. } => {
                // A cookie for the stranger would replace this visitor's own.
                withheld.clear();
                verdict_for(&requester, shared, result.by_peer, self.fetcher.purges(), now).is_some()
            }
            Fetched::Failed(reason @ (Reason::OriginError | Reason::OriginUnreachable)) => {
                self.fallback(context, miss, *reason).is_some()
            }
            Fetched::Failed(_) => true,
            // It is right for the role, and has only found no room.
            Fetched::Private { reason: Reason::TooLarge | Reason::MemoryFull, response, .. } => {
                context.request.goes_by_role() && !response.headers().contains_key(http::header::SET_COOKIE)
            }
            Fetched::Private { .. } | Fetched::Abandoned => false,
        };
        is_usable.then(|| self.take(context, miss, result))
    }

    /// As `take`, for a response that was not fetched for the store. A stale copy may yet stand in for its error.
    fn take_unstored(
        &self,
        context: &RequestContext,
        miss: &Miss,
        mut result: LeaderResult,
    ) -> Result<Served, Failure> {
        if result.origin_status.is_some_and(storability::is_server_failure)
            && self.fallback(context, miss, Reason::OriginError).is_some()
        {
            result.fetched = Fetched::Failed(Reason::OriginError);
        }
        self.take(context, miss, result)
    }

    /// Stores the response to a POST as the response to the GET in `context`. `lease` is from before the POST was sent.
    pub async fn put(
        &self,
        context: &Arc<RequestContext>,
        received: Received,
        lease: u64,
    ) -> Result<Served, Failure> {
        let Request { key, audience, partition, .. } = context.request;
        let permit = Arc::new(self.flights.lock(key).lead(FetchScope::closed(audience, partition)));
        let mut request = FetchRequest::new(self.fetcher.clone(), context.clone(), permit, None);
        request.lease = lease;
        self.take(context, &Miss::new(Forward::Method), fetch::accept(request, received).await)
    }

    pub fn fallback(&self, context: &RequestContext, miss: &Miss, reason: Reason) -> Option<Hit> {
        miss.fallback(&context.request, context.route(), reason, self.fetcher.purges(), self.clock.now())
    }

    /// Starts a subrequest that nobody waits for.
    fn start(self: &Arc<Self>, context: Arc<RequestContext>) {
        let cache = self.clone();
        let mut getting: BoxFuture<'static, ()> = Box::pin(async move { drop(cache.get(&context).await) });
        // Polling it here registers its flight, so the next request finds that and starts no other.
        if (&mut getting).now_or_never().is_none() {
            tokio::spawn(getting);
        }
    }

    async fn read(&self, context: &Arc<RequestContext>, promotes: bool) -> Stored {
        let query = Query {
            site: &context.route().site,
            key: context.request.key,
            wanted: context.clone(),
            promotes,
            max_variants: context.snapshot.config.limits.variants,
            now: self.clock.now(),
        };
        self.store.get(query).await
    }

    fn step(
        &self,
        context: &RequestContext,
        from_disk: Option<&Arc<Object>>,
        waits: &Waits,
        now: Time,
    ) -> Step {
        let key = context.request.key;
        let requester = self.requester_for(context, waits, now);
        // A fetch stores before its flight ends. So with the key locked, a response that has just arrived
        // is found either in memory or among the flights.
        let locked = self.flights.lock(key);
        let stored = self.store.get_again(&requester.route.site, key, from_disk);
        // After a restart, only the disk knows which paths are real.
        if let Some(copy) = from_disk {
            context.upstream().limits.learn(&context.request.target, copy.meta.status);
        }
        match decide(&requester, &stored, locked.flights(), self.fetcher.purges(), now) {
            Decision::Serve(hit) => Step::Serve(hit),
            Decision::Join(index, miss) => Step::Wait(locked.join(index), miss),
            Decision::Lead(scope, miss) => Step::Lead(locked.lead(scope), miss),
            Decision::LeadAsStranger(scope, miss) => Step::LeadAsStranger(locked.lead(scope), miss),
            Decision::Own(reason, miss) => {
                let Request { audience, partition, .. } = context.request;
                Step::Own(
                    may_be_first(&requester, reason)
                        .then(|| locked.lead(FetchScope::closed(audience, partition))),
                    reason,
                    miss,
                )
            }
            Decision::Pass(reason, miss) => Step::Pass(reason, miss),
            Decision::Refuse(reason, miss) => Step::Refuse(reason, miss),
        }
    }

    async fn wait(
        &self,
        context: &RequestContext,
        waiter: Waiter,
        miss: &Miss,
        waits: &Waits,
    ) -> ControlFlow<Result<Served, Failure>, Waits> {
        if context.standing().is_favoured() {
            waiter.hurry();
        }
        let waiting = context.time(observe::Step::Wait);
        let result = waiter.wait().await;
        drop(waiting);
        let now = self.clock.now();
        match judge(
            &self.requester_for(context, waits, now),
            miss,
            &waiter.scope,
            result,
            self.fetcher.purges(),
            now,
        ) {
            Judgement::Take(shared, outcome) => match Source::of(shared.clone(), None) {
                Some(source) => ControlFlow::Break(Ok(Served::new(source, outcome))),
                None => ControlFlow::Continue(Waits { rounds: waits.rounds + 1, ..*waits }),
            },
            Judgement::TakeError(status, page, outcome) => {
                let mut response = Response::new(Body::bytes(page.body.clone()));
                (*response.status_mut(), *response.headers_mut()) = (status, page.headers.clone());
                ControlFlow::Break(Ok(Served::new(Source::Passed(response), outcome)))
            }
            Judgement::Fail(reason, outcome) => {
                ControlFlow::Break(self.fall_back(context, miss, reason, outcome))
            }
            Judgement::Again(learned) => ControlFlow::Continue(learned),
        }
    }

    async fn lead(
        self: &Arc<Self>,
        context: &Arc<RequestContext>,
        permit: Permit,
        miss: &Miss,
    ) -> LeaderResult {
        if context.purpose.is_unattended() {
            context.upstream().counters.add(Count::BackgroundRefreshes, 1);
        }
        let cache = self.clone();
        let context = context.clone();
        let permit = Arc::new(permit);
        let is_open = permit.scope.open;
        let request =
            FetchRequest::new(self.fetcher.clone(), context.clone(), permit.clone(), miss.stale.clone());
        let fetching = async move {
            let result = fetch::run(request).await;
            // The prefetch starts before the waiters wake, so that they can join it.
            if let Fetched::Private { prefetch: true, .. } = result.fetched {
                cache.start(context.subrequest_for(Purpose::Prefetch));
            }
            permit.publish(result.for_waiters());
            result
        };
        if !is_open {
            return Box::pin(fetching).await;
        }
        // Others may be waiting, so the fetch is a task that goes on if this client leaves.
        tokio::spawn(fetching).await.unwrap_or_else(|_| FetchResult::new(Fetched::Abandoned, None))
    }

    /// What the leader of a fetch is served.
    fn take(&self, context: &RequestContext, miss: &Miss, result: LeaderResult) -> Result<Served, Failure> {
        let mut outcome = Outcome { origin_status: result.origin_status, ..miss.outcome() };
        let (source, withheld) = match result.fetched {
            Fetched::Shareable { shared, stored, reader, withheld } => {
                (outcome.stored, outcome.reason) = (stored.is_ok(), stored.err().or(outcome.reason));
                (Source::of(shared, reader), withheld)
            }
            Fetched::Private { response, reason, .. } => {
                outcome.reason = Some(reason);
                (Some(Source::Passed(response)), Default::default())
            }
            Fetched::Failed(reason) => return self.fall_back(context, miss, reason, outcome),
            Fetched::Abandoned => (None, Default::default()),
        };
        let Some(source) = source else {
            return self.fall_back(context, miss, Reason::OriginUnreachable, outcome);
        };
        if result.revalidated {
            outcome.verdict = Verdict::Revalidated;
        }
        Ok(Served { source, outcome: result.by_peer.unwrap_or(outcome), withheld })
    }

    /// The stale copy where that is allowed, or else the failure.
    fn fall_back(
        &self,
        context: &RequestContext,
        miss: &Miss,
        reason: Reason,
        outcome: Outcome,
    ) -> Result<Served, Failure> {
        if let Some(stale) = self.fallback(context, miss, reason) {
            let outcome =
                Outcome { verdict: Verdict::Stale, ttl: stale.outcome.ttl, ..outcome.because(reason) };
            return Ok(Served::new(Source::Object(stale.object), outcome));
        }
        let must_revalidate = miss.stale.as_ref().is_some_and(|stale| stale.meta.terms.forbids_stale);
        Err(Failure { must_revalidate, ..Failure::new(reason, outcome) })
    }

    #[inline]
    fn requester<'a>(
        &self,
        snapshot: &'a ConfigSnapshot,
        request: &'a Request,
        purpose: &'a Purpose,
        waits: &'a Waits,
        now: Time,
    ) -> Requester<'a> {
        Requester {
            request,
            route: snapshot.route(request),
            purpose,
            from_peer: false,
            asks_a_peer: false,
            hit_for_miss: self.fetcher.hit_for_miss.is_set(request, now),
            sharing: Sharing::Unknown,
            max_waiters: snapshot.config.limits.waiters,
            waits,
        }
    }

    fn requester_for<'a>(&self, context: &'a RequestContext, waits: &'a Waits, now: Time) -> Requester<'a> {
        let requester = self.requester(&context.snapshot, &context.request, &context.purpose, waits, now);
        Requester {
            from_peer: context.is_from_peer(),
            sharing: self.fetcher.sharing_of(&context.request, now),
            asks_a_peer: self.fetcher.asks_a_peer(context),
            ..requester
        }
    }
}
