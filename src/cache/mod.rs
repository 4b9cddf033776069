//! The cache as a service: look up, then serve, join a fetch or make one.
//!
//! A hit is answered here and now, with no task, lock or boxed future. All else becomes an `Exchange`.

mod assess;
mod body;
mod borrow;
mod compress;
mod exchange;
mod explain;
mod fetch;
mod handoff;
mod keep;
mod lend;
mod lookup;
mod own;
mod pass;
mod recall;
mod respond;
mod resume;
mod slices;
mod warm;

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::{Context, Poll};
use std::time::Instant;

use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, Either};
use http::{HeaderValue, Response};
use hyper::upgrade::OnUpgrade;

pub use self::body::Body;
use self::exchange::Exchange;
pub use self::explain::{Examined, Explanation};
use self::lookup::Lookup;
use crate::clock::{Clock, Time};
use crate::cluster::Cluster;
use crate::config::{Config, Route};
use crate::flight::{Flights, HitForMiss};
use crate::invalidate::Invalidator;
use crate::observe::{Counters, Outcome};
use crate::origin::{Origins, Slot, Upload};
use crate::policy::{Request, fields};
use crate::purge::Ledger;
use crate::store::Store;

pub struct Cache {
    pub snapshot: ArcSwap<ConfigSnapshot>,
    pub clock: Clock,
    pub counters: Arc<Counters>,
    pub ledger: Arc<Ledger>,
    pub store: Arc<Store>,
    pub flights: Arc<Flights>,
    pub invalidator: Arc<Invalidator>,
    pub cluster: Option<Arc<Cluster>>,
    hit_for_miss: HitForMiss,
    /// URLs whose last body, of unknown length, turned out too large.
    outgrown: HitForMiss,
    /// This process's or its cluster's name in `CDN-Loop`.
    name: HeaderValue,
    /// Fills that go on with nobody reading.
    detached_fills: AtomicUsize,
    compressors: tokio::sync::Semaphore,
}

/// What a reload replaces. A request keeps the one that it started with.
pub struct ConfigSnapshot {
    pub config: Config,
    pub origins: Origins,
}

/// One request to the cache.
pub struct Call<'a> {
    pub snapshot: &'a Arc<ConfigSnapshot>,
    pub request: Request,
    pub upload: Upload,
    pub now: Time,
}

pub struct Answer {
    /// Not yet stamped with the outcome.
    pub response: Response<Body>,
    pub outcome: Outcome,
    /// The origin's end of a switched protocol, and its place under `max_streams`.
    pub tunnel: Option<Box<(OnUpgrade, Slot)>>,
}

pub struct CacheService<'a>(pub &'a Arc<Cache>);

impl Cache {
    pub fn new(
        config: Config,
        clock: Clock,
        counters: Arc<Counters>,
        invalidator: Arc<Invalidator>,
    ) -> Arc<Self> {
        let origins = Origins::new(&config, None, &clock, &counters);
        let (store, cluster) = (invalidator.store.clone(), invalidator.cluster.clone());
        let id = cluster
            .as_ref()
            .map_or_else(|| format!("{:016x}", fastrand::u64(..)), |cluster| cluster.loop_id());
        Arc::new(Self {
            compressors: tokio::sync::Semaphore::new(config.server.threads),
            snapshot: ArcSwap::from_pointee(ConfigSnapshot { config, origins }),
            ledger: store.ledger.clone(),
            flights: invalidator.flights.clone(),
            hit_for_miss: HitForMiss::default(),
            outgrown: HitForMiss::default(),
            name: fields::text_value(format!("selvedge; id={id}")),
            detached_fills: 0.into(),
            clock,
            counters,
            store,
            cluster,
            invalidator,
        })
    }

    pub fn reconfigure(&self, config: Config) {
        let origins = Origins::new(&config, Some(&self.snapshot.load().origins), &self.clock, &self.counters);
        self.snapshot.store(Arc::new(ConfigSnapshot { config, origins }));
    }

    pub fn has_outgrown(&self, request: &Request) -> bool {
        self.outgrown.is_set(request, self.clock.now())
    }

    /// The answer from memory, if it can be given without waiting.
    fn hit(
        self: &Arc<Self>,
        snapshot: &Arc<ConfigSnapshot>,
        request: &mut Request,
        now: Time,
    ) -> Option<Answer> {
        let route = snapshot.route(request);
        let Lookup::Usable(usable) = self.look_up(request, route, now, true, None) else { return None };
        if usable.object.content.slicing().is_some() {
            return None;
        }
        let plan = respond::Plan::for_object(&usable.object, request, route).ok()?;
        if usable.refresh {
            Exchange::new(self.clone(), snapshot.clone(), request.for_whole_object())
                .refresh(usable.object.clone());
        }
        // hyper parses the next request into the map that it sends, so reusing it spares both an allocation.
        let mut headers = std::mem::take(&mut request.headers);
        headers.clear();
        Some(plan.render(headers, usable.outcome, now).finish(request, snapshot))
    }
}

impl ConfigSnapshot {
    pub fn route(&self, request: &Request) -> &Route {
        &self.config.sites.routes[request.route]
    }
}

impl tower::Service<Call<'_>> for CacheService<'_> {
    type Response = Answer;
    type Error = Infallible;
    type Future = Either<Ready<Result<Answer, Infallible>>, BoxFuture<'static, Result<Answer, Infallible>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, Call { snapshot, mut request, upload, now }: Call<'_>) -> Self::Future {
        self.0.counters.top.count(now, || request.url());
        let at_once = match crate::policy::location::rule_redirect(&request, snapshot.route(&request)) {
            Some((status, location)) => Some(Answer::redirect(status, location).finish(&request, snapshot)),
            None if request.bypass.is_none() => self.0.hit(snapshot, &mut request, now),
            None => None,
        };
        match at_once {
            Some(answer) => Either::Left(ready(Ok(answer))),
            None => {
                let exchange = Exchange::new(self.0.clone(), snapshot.clone(), request);
                Either::Right(Box::pin(async move {
                    let started = Instant::now();
                    let answer = exchange.answer(upload).await;
                    let top = &exchange.cache.counters.top;
                    top.count_cost(&answer.outcome, started.elapsed(), now, || exchange.request.url());
                    Ok(answer)
                }))
            }
        }
    }
}
