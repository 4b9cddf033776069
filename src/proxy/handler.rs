//! The way of one request through the stages.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::{BoxFuture, Either};
use http::StatusCode;

use super::bypass::Bypass;
use super::{reserve_for_request, synthetic};
use crate::cache::{Cache, Failure};
use crate::clock::Time;
use crate::deliver::{Answer, Deliverer};
use crate::fetch::{Call, Manner};
use crate::invalidate::Invalidator;
use crate::observe::{Count, Counters, Outcome, Reason};
use crate::origin::{ConfigSnapshot, Downstream};
use crate::policy::{Request, fields, forwarding, location, vary};

pub struct Proxy {
    pub cache: Arc<Cache>,
    pub(super) deliverer: Deliverer,
    bypass: Arc<Bypass>,
    counters: Arc<Counters>,
    /// Where `tls.redirect_http` sends visitors.
    https_port: u16,
}

impl Proxy {
    pub fn new(
        cache: Arc<Cache>,
        invalidator: Arc<Invalidator>,
        threads: usize,
        https_port: u16,
    ) -> Arc<Self> {
        let (deliverer, counters) = (Deliverer::new(cache.clone(), threads), cache.counters.clone());
        let bypass = Arc::new(Bypass { cache: cache.clone(), invalidator });
        Arc::new(Self { cache, deliverer, bypass, counters, https_port })
    }

    /// A visitor's request. What memory can answer is answered here, with no task, lock or boxed future.
    pub fn handle(
        self: &Arc<Self>,
        snapshot: &Arc<ConfigSnapshot>,
        mut request: Request,
        downstream: impl FnOnce() -> (Downstream, Manner),
        now: Time,
    ) -> Either<Answer, BoxFuture<'static, Answer>> {
        self.counters.top.count(now, || request.url());
        if let Some(answer) = self.own_answer(snapshot, &request) {
            return Either::Left(answer);
        }
        if request.bypass.is_none()
            && let Some(hit) = self.cache.hit(snapshot, &request, now)
            && let route = snapshot.route(&request)
            && let Some(answer) = Deliverer::at_once(&hit, &mut request, route, now)
        {
            return Either::Left(edit_headers(answer, &request, snapshot));
        }
        let (proxy, (downstream, manner)) = (self.clone(), downstream());
        // Each line also takes a place in the header map.
        let head = fields::size(&request.headers)
            + 64 * request.headers.len() as u64
            + request.target.as_str().len() as u64;
        let Some(charge) = reserve_for_request(&self.cache.store.budget, head, manner.is_one_of_many) else {
            return Either::Left(synthetic::overloaded());
        };
        let call = Call::of_visitor(snapshot.clone(), request, manner);
        Either::Right(Box::pin(async move {
            let (started, _charge) = (Instant::now(), charge);
            let answer = proxy.answer(&call, downstream).await;
            if matches!(answer.outcome.reason, Some(Reason::OriginBusy | Reason::TooManyWaiters)) {
                proxy.counters.add(Count::Shed, 1);
            }
            proxy.counters.top.count_cost(&answer.outcome, started.elapsed(), now, || call.request.url());
            answer
        }))
    }

    /// What the edge answers without the cache or the origin.
    pub(super) fn own_answer(&self, snapshot: &ConfigSnapshot, request: &Request) -> Option<Answer> {
        // The origin may be answering ACME challenges of its own, which must stay on port 80.
        if snapshot.config.tls.redirect_http
            && !request.arrival.https
            && !request.target.path().starts_with(location::ACME_PATHS)
        {
            return Some(synthetic::redirect(location::https_redirect(request, self.https_port)));
        }
        let redirect = location::rule_redirect(request, snapshot.route(request))?;
        Some(edit_headers(synthetic::redirect(redirect), request, snapshot))
    }

    /// Answers a request that may have to wait.
    pub(super) async fn answer(&self, call: &Arc<Call>, downstream: Downstream) -> Answer {
        let answer = self.bypass_or_cache(call, downstream).await.unwrap_or_else(synthetic::error_page);
        edit_headers(answer, &call.request, &call.snapshot)
    }

    async fn bypass_or_cache(&self, call: &Arc<Call>, downstream: Downstream) -> Result<Answer, Failure> {
        if self.has_looped(&call.request) {
            return Err(Failure::new(Reason::Loop, Outcome::local(Reason::Loop)));
        }
        let (served, tunnel) = match call.request.bypass {
            Some(reason) => Box::pin(self.bypass.send(call, downstream, reason)).await?,
            None => (self.cache.get(call).await?, None),
        };
        Ok(Answer { tunnel, ..self.deliverer.deliver(call, served).await? })
    }

    pub(super) fn has_looped(&self, request: &Request) -> bool {
        forwarding::has_looped(&request.headers, &self.cache.fetcher.name)
    }
}

/// What the route adds to every answer, whatever its source.
#[inline]
fn edit_headers(mut answer: Answer, request: &Request, snapshot: &ConfigSnapshot) -> Answer {
    let (route, sites, status) = (snapshot.route(request), &snapshot.config.sites, answer.response.status());
    let headers = answer.response.headers_mut();
    if status != StatusCode::OK && answer.outcome.reason != Some(Reason::Redirect) {
        location::name_visitors_host(request, route, sites, headers);
    }
    if !request.stripped_query.is_empty() && status.is_redirection() {
        location::restore_query(request, route, sites, headers);
    }
    // A cache nearer the visitor must keep apart what we keep apart.
    route.keying.headers.iter().for_each(|name| vary::add(headers, name.as_str()));
    if !route.keying.cookies.is_empty() {
        vary::add(headers, "Cookie");
    }
    route.response_headers.apply(headers);
    answer
}
