//! The way of one request through the stages.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::{BoxFuture, Either};
use http::StatusCode;
use hyper::upgrade::OnUpgrade;

use super::access::{self, Access};
use super::bypass::Bypass;
use super::reads::Reads;
use super::verifier::Verifier;
use super::{error_pages, esi, reserve_for_request, synthetic};
use crate::cache::{Cache, Failure, Served, Source};
use crate::clock::Time;
use crate::deliver::{Answer, Deliverer};
use crate::fetch::{Call, Manner};
use crate::invalidate::Invalidator;
use crate::net::Slot;
use crate::observe::{Count, Outcome, Reason, Top};
use crate::origin::{ConfigSnapshot, Downstream};
use crate::policy::access::mark_private;
use crate::policy::rewrite::restore_location;
use crate::policy::{Request, fields, forwarding, location, vary};
use crate::store::Charge;

pub type Answering = Either<Answer, BoxFuture<'static, Answer>>;

pub struct Proxy {
    pub cache: Arc<Cache>,
    pub top: Top,
    pub(super) deliverer: Deliverer,
    pub(super) verifier: Verifier,
    pub reads: Reads,
    bypass: Arc<Bypass>,
    /// Where `tls.redirect_http` sends visitors.
    https_port: u16,
}

pub(super) struct Found {
    pub served: Served,
    /// The call as the cache saw it, for a read that came with a body.
    read: Option<Arc<Call>>,
    tunnel: Option<Box<(OnUpgrade, Slot)>>,
}

impl Proxy {
    pub fn new(
        cache: Arc<Cache>,
        invalidator: Arc<Invalidator>,
        threads: usize,
        https_port: u16,
    ) -> Arc<Self> {
        let (deliverer, top) = (Deliverer::new(cache.clone(), threads), Top::default());
        let bypass = Arc::new(Bypass { cache: cache.clone(), invalidator });
        Arc::new(Self {
            cache,
            deliverer,
            verifier: Verifier::default(),
            reads: Reads::default(),
            bypass,
            top,
            https_port,
        })
    }

    /// A visitor's request. What memory can answer is answered here, with no task, lock or boxed future.
    pub fn handle(
        self: &Arc<Self>,
        snapshot: &Arc<ConfigSnapshot>,
        request: Request,
        downstream: impl FnOnce() -> (Downstream, Manner),
        now: Time,
    ) -> Answering {
        self.top.count(now, || snapshot.locate(&request));
        // This comes first, so that no password is asked for in the clear.
        if let Some(answer) = self.https_redirect(snapshot, &request) {
            return Either::Left(answer);
        }
        match request.guarded.as_ref().map(|guarded| access::check(guarded, request.arrival.client)) {
            None | Some(Access::Granted) => self.serve(snapshot, request, downstream, now),
            Some(Access::Refused(reason)) => Either::Left(refuse(reason, &request, snapshot)),
            Some(undecided) => self.serve_once_decided(undecided, snapshot.clone(), request, downstream()),
        }
    }

    fn serve_once_decided(
        self: &Arc<Self>,
        access: Access,
        snapshot: Arc<ConfigSnapshot>,
        request: Request,
        downstream: (Downstream, Manner),
    ) -> Answering {
        let (proxy, Some(charge)) = (self.clone(), self.reserve(&request, &downstream.1)) else {
            return Either::Left(synthetic::overloaded());
        };
        Either::Right(Box::pin(async move {
            if let Err(reason) = access.decide(&proxy.verifier).await {
                return refuse(reason, &request, &snapshot);
            }
            drop(charge);
            match proxy.serve(&snapshot, request, || downstream, proxy.cache.clock.now()) {
                Either::Left(answer) => answer,
                Either::Right(answering) => answering.await,
            }
        }))
    }

    /// A request that has been let in.
    #[inline]
    fn serve(
        self: &Arc<Self>,
        snapshot: &Arc<ConfigSnapshot>,
        mut request: Request,
        downstream: impl FnOnce() -> (Downstream, Manner),
        now: Time,
    ) -> Answering {
        if let Some(answer) = synthetic::own_answer(&request, snapshot.route(&request)) {
            return Either::Left(edit_headers(answer, &request, snapshot));
        }
        if request.bypass.is_none()
            && let Some(hit) = self.cache.hit(snapshot, &request, now)
            && let route = snapshot.route(&request)
            && !esi::may_be_template(route, &hit.object)
            && let Some(answer) = Deliverer::at_once(&hit, &mut request, route, now)
        {
            return Either::Left(edit_headers(answer, &request, snapshot));
        }
        let (proxy, (downstream, manner)) = (self.clone(), downstream());
        let Some(charge) = self.reserve(&request, &manner) else {
            return Either::Left(synthetic::overloaded());
        };
        let call = Call::of_visitor(snapshot.clone(), request, manner);
        Either::Right(Box::pin(async move {
            let counters = &call.upstream().counters;
            let (started, _charge, _waiting) = (Instant::now(), charge, counters.waiting());
            let answer = proxy.answer(&call, downstream).await;
            if matches!(
                answer.outcome.reason,
                Some(Reason::OriginBusy | Reason::UnknownPath | Reason::TooManyWaiters)
            ) {
                counters.add(Count::Shed, 1);
            }
            proxy
                .top
                .count_cost(&answer.outcome, started.elapsed(), now, || call.snapshot.locate(&call.request));
            answer
        }))
    }

    pub(super) fn reserve(&self, request: &Request, manner: &Manner) -> Option<Charge> {
        // Each line also takes a place in the header map.
        let head = fields::size(&request.headers)
            + 64 * request.headers.len() as u64
            + request.target.as_str().len() as u64;
        reserve_for_request(&self.cache.store.budget, head, manner.is_one_of_many)
    }

    pub(super) fn https_redirect(&self, snapshot: &ConfigSnapshot, request: &Request) -> Option<Answer> {
        // The origin may be answering ACME challenges of its own, which must stay on port 80.
        let applies = snapshot.config.tls.redirect_http
            && !request.arrival.https
            && !request.target.path().starts_with(location::ACME_PATHS);
        applies.then(|| synthetic::redirect(location::https_redirect(request, self.https_port)))
    }

    /// Answers a request that may have to wait.
    pub(super) async fn answer(self: &Arc<Self>, call: &Arc<Call>, downstream: Downstream) -> Answer {
        let answer = async {
            let Found { served, read, tunnel } = self.bypass_or_cache(call, downstream).await?;
            let call = read.as_ref().unwrap_or(call);
            if esi::marked(call.route(), &served.source).is_some() {
                return Box::pin(esi::deliver(self, call, served)).await;
            }
            Ok(Answer { tunnel, ..self.deliverer.deliver(call, served).await? })
        };
        let answer = answer.await.unwrap_or_else(|failure| synthetic::error_page_on(call.route(), failure));
        edit_headers(answer, &call.request, &call.snapshot)
    }

    pub(super) async fn bypass_or_cache(
        &self,
        call: &Arc<Call>,
        mut downstream: Downstream,
    ) -> Result<Found, Failure> {
        if self.has_looped(&call.request) {
            return Err(Failure::new(Reason::Loop, Outcome::local(Reason::Loop)));
        }
        let Some(mut reason) = call.request.bypass else {
            return Ok(Found { served: self.cache.get(call).await?, read: None, tunnel: None });
        };
        self.bypass.buffer(call, &mut downstream.upload, reason).await?;
        if reason == Reason::Method && call.route().bodies.has_reads_with_content() {
            reason = match self.reads.as_read(&call.request, downstream.upload.whole(), &call.snapshot.config)
            {
                Ok(_) if call.manner.is_draining => Reason::Draining,
                Ok(read) => return Box::pin(self.read(call, read)).await,
                Err(reason) => reason,
            };
        }
        let (served, tunnel) = Box::pin(self.bypass.send(call, downstream, reason)).await?;
        Ok(Found { served, read: None, tunnel })
    }

    /// A POST or a QUERY that only reads goes on as `request`.
    async fn read(&self, sent: &Call, request: Request) -> Result<Found, Failure> {
        let hit = self.cache.hit(&sent.snapshot, &request, self.cache.clock.now());
        let call = Call::of_visitor(sent.snapshot.clone(), request, sent.manner.clone());
        let served = match hit {
            Some(hit) => Served::new(Source::Object(hit.object), hit.outcome),
            None => self.cache.get(&call).await?,
        };
        Ok(Found { served, read: Some(call), tunnel: None })
    }

    pub(super) fn has_looped(&self, request: &Request) -> bool {
        forwarding::has_looped(&request.headers, &self.cache.fetcher.name)
    }
}

fn refuse(reason: Reason, request: &Request, snapshot: &ConfigSnapshot) -> Answer {
    edit_headers(synthetic::refusal_on(snapshot.route(request), reason), request, snapshot)
}

/// What the route adds to every answer, whatever its source.
#[inline]
fn edit_headers(mut answer: Answer, request: &Request, snapshot: &ConfigSnapshot) -> Answer {
    let (route, sites, status) = (snapshot.route(request), &snapshot.config.sites, answer.response.status());
    if status != StatusCode::OK && !matches!(answer.outcome.reason, Some(Reason::Redirect | Reason::Respond))
    {
        location::name_visitors_host(request, route, sites, answer.response.headers_mut());
        if let Some(rewrite) = &route.upstream.rewrite {
            restore_location(&request.host, request.target.path(), rewrite, answer.response.headers_mut());
        }
        if route.error_pages.replace_origins {
            error_pages::replace(&mut answer.response, &route.error_pages);
        }
    }
    let headers = answer.response.headers_mut();
    if !request.stripped_query.is_empty() && status.is_redirection() {
        location::restore_query(request, route, sites, headers);
    }
    // A cache nearer the visitor must keep apart what we keep apart.
    route.keying.headers.iter().for_each(|name| vary::add(headers, name.as_str()));
    if !route.keying.cookies.is_empty() {
        vary::add(headers, "Cookie");
    }
    route.response_headers.apply(headers);
    if request.guarded.is_some() {
        mark_private(headers);
    }
    answer
}
