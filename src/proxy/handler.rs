//! The way of one request through the stages.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::{BoxFuture, Either};
use http::StatusCode;

use super::access::{self, Access};
use super::stages::{Found, Proxy};
use super::{error_pages, esi, synthetic};
use crate::clock::Time;
use crate::deliver::{Answer, Deliverer};
use crate::fetch::{ClientInfo, RequestContext};
use crate::observe::{Count, Reason};
use crate::origin::{ConfigSnapshot, Upload};
use crate::policy::Request;
use crate::policy::cache::vary;
use crate::policy::forward::rewrite::restore_location;
use crate::policy::forward::{alt_svc, location};
use crate::policy::request::access::mark_private;

pub type Answering = Either<Answer, BoxFuture<'static, Answer>>;

impl Proxy {
    /// A visitor's request. What memory can answer is answered here, with no task, lock or boxed future.
    pub fn handle(
        self: &Arc<Self>,
        snapshot: &Arc<ConfigSnapshot>,
        request: Request,
        sender: impl FnOnce() -> (Upload, ClientInfo),
        now: Time,
    ) -> Answering {
        self.top.count(now, || snapshot.locate(&request));
        // This comes first, so that no password is asked for in the clear.
        if let Some(answer) = self.https_redirect(snapshot, &request) {
            return Either::Left(answer);
        }
        match request.guarded.as_ref().map(|guarded| access::check(guarded, request.arrival.client)) {
            None | Some(Access::Granted) => self.serve(snapshot, request, sender, now),
            Some(Access::Refused(reason)) => Either::Left(refuse(reason, &request, snapshot)),
            Some(undecided) => self.serve_once_decided(undecided, snapshot.clone(), request, sender()),
        }
    }

    fn serve_once_decided(
        self: &Arc<Self>,
        access: Access,
        snapshot: Arc<ConfigSnapshot>,
        request: Request,
        sender: (Upload, ClientInfo),
    ) -> Answering {
        let (proxy, Some(charge)) = (self.clone(), self.reserve(&request, &sender.1)) else {
            return Either::Left(synthetic::overloaded());
        };
        Either::Right(Box::pin(async move {
            if let Err(reason) = access.decide(&proxy.verifier, &snapshot.route(&request).site).await {
                return refuse(reason, &request, &snapshot);
            }
            drop(charge);
            match proxy.serve(&snapshot, request, || sender, proxy.cache.clock.now()) {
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
        sender: impl FnOnce() -> (Upload, ClientInfo),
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
        let proxy = self.clone();
        let (upload, client) = sender();
        let Some(charge) = self.reserve(&request, &client) else {
            return Either::Left(synthetic::overloaded());
        };
        let context = RequestContext::of_visitor(snapshot.clone(), request, client);
        Either::Right(Box::pin(async move {
            let counters = &context.upstream().counters;
            let started = Instant::now();
            let _charge = charge;
            let _waiting = counters.waiting();
            let answer = proxy.answer(&context, upload).await;
            if matches!(
                answer.outcome.reason,
                Some(Reason::OriginBusy | Reason::UnknownPath | Reason::TooManyWaiters)
            ) {
                counters.add(Count::Shed, 1);
            }
            proxy.top.count_cost(&answer.outcome, started.elapsed(), now, || {
                context.snapshot.locate(&context.request)
            });
            answer
        }))
    }

    pub(super) fn https_redirect(&self, snapshot: &ConfigSnapshot, request: &Request) -> Option<Answer> {
        // The origin may be answering ACME challenges of its own, which must stay on port 80.
        let applies = snapshot.config.tls.redirect_http
            && !request.arrival.https
            && !request.target.path().starts_with(location::ACME_PATHS);
        applies.then(|| synthetic::redirect(location::https_redirect(request, self.https_port)))
    }

    /// Answers a request that may have to wait.
    pub(super) async fn answer(self: &Arc<Self>, context: &Arc<RequestContext>, upload: Upload) -> Answer {
        let answer = async {
            let Found { served, read, tunnel } = self.bypass_or_cache(context, upload).await?;
            let context = read.as_ref().unwrap_or(context);
            if esi::marked(context.route(), &served.source).is_some() {
                return Box::pin(esi::deliver(self, context, served)).await;
            }
            Ok(Answer { tunnel, ..self.deliverer.deliver(context, served).await? })
        };
        let answer =
            answer.await.unwrap_or_else(|failure| synthetic::error_page_on(context.route(), failure));
        edit_headers(answer, &context.request, &context.snapshot)
    }
}

fn refuse(reason: Reason, request: &Request, snapshot: &ConfigSnapshot) -> Answer {
    edit_headers(synthetic::refusal_on(snapshot.route(request), reason), request, snapshot)
}

/// What the route adds to every answer, whatever its source.
#[inline]
fn edit_headers(mut answer: Answer, request: &Request, snapshot: &ConfigSnapshot) -> Answer {
    let route = snapshot.route(request);
    let sites = &snapshot.config.sites;
    let status = answer.response.status();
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
    if snapshot.config.tls.http3 {
        alt_svc::announce_http3(request, &snapshot.config.server, headers);
    }
    route.response_headers.apply(headers);
    if request.guarded.is_some() {
        mark_private(headers);
    }
    answer
}
