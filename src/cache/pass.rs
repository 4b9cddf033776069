//! Requests that go to the origin as they are, and what their responses do to the store.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method, Response, StatusCode, header};

use super::exchange::Exchange;
use super::fetch::Fetch;
use super::lookup::Need;
use super::{Answer, Body};
use crate::flight::Joined;
use crate::observe::{Forward, Outcome, Reason};
use crate::origin::{OriginBody, OriginRequest, Priority, Received, Upload};
use crate::policy::storability::{self, Candidate};
use crate::policy::{Audience, Key, Request, encoding, fields, forwarding, location, query, tags};
use crate::purge::Purge;

impl Exchange {
    pub async fn bypass(self: &Arc<Self>, upload: Upload, reason: Reason) -> Answer {
        let outcome =
            Outcome::forwarded(if reason == Reason::Method { Forward::Method } else { Forward::Bypass });
        let lease = self.cache.ledger.sequence();
        let (mut response, requested) = match self.forward(upload).await {
            Ok(received) => received,
            Err(failure) => return Answer::failure(outcome, failure),
        };
        let outcome = Outcome { origin_status: Some(response.status()), ..outcome };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return self
                .tunnel(response, outcome)
                .unwrap_or_else(|failure| Answer::failure(outcome, failure));
        }
        if !self.request.method.is_safe() && response.status().as_u16() < 400 {
            self.invalidate(response.headers()).await;
            if let Some(as_get) = self.as_representation(&response, requested) {
                return Self::new(self.cache.clone(), self.snapshot.clone(), as_get)
                    .keep_posted((response, requested), lease, outcome)
                    .await;
            }
        }
        match self.allow_stream(&mut response) {
            Ok(()) => self.pass_on(response, outcome.because(reason)),
            Err(failure) => Answer::failure(outcome, failure),
        }
    }

    /// A miss by a request that may not add to the store.
    pub async fn read_without_filling(self: &Arc<Self>, need: Need, reason: Reason) -> Answer {
        let outcome = need.outcome();
        let mut response = match self.forward(Upload::none()).await {
            Ok((response, _)) => response,
            Err(failure) => return self.fall_back(&need, outcome, failure).await,
        };
        let outcome = Outcome { origin_status: Some(response.status()), ..outcome };
        let failure = match response.status() {
            status if status.is_informational() => Some(Reason::OriginUnreachable),
            status if storability::is_server_failure(status) => {
                self.fallback(&need, Reason::OriginError).map(|_| Reason::OriginError)
            }
            _ => self.allow_stream(&mut response).err(),
        };
        match failure {
            Some(failure) => self.fall_back(&need, outcome, failure).await,
            None => self.pass_on(response, outcome.because(reason)),
        }
    }

    /// Moves an event stream from the site's fetches to its streams, so that it cannot starve pages.
    pub fn allow_stream(&self, response: &mut Response<OriginBody>) -> Result<(), Reason> {
        if fields::is_event_stream(response.headers()) {
            response.body_mut().hold(self.upstream().limits.enter_stream()?);
            response.body_mut().allow_silence(self.snapshot.config.server.idle_timeout);
        }
        Ok(())
    }

    async fn forward(&self, upload: Upload) -> Result<Received, Reason> {
        let Self { cache, snapshot, request, .. } = self;
        self.admit()?;
        let headers =
            || forwarding::origin_headers(request, self.route(), &snapshot.config.server, &cache.name);
        let method = request.method.clone();
        self.upstream()
            .send(OriginRequest {
                method,
                target: &request.target,
                headers: &headers,
                upload,
                priority: self.priority,
                first_origin: None,
            })
            .await
    }

    fn pass_on(&self, response: Response<OriginBody>, outcome: Outcome) -> Answer {
        Answer::passed_on(response.map(|body| Body::passing(Bytes::new(), body)), outcome, &self.request)
    }

    fn tunnel(&self, mut response: Response<OriginBody>, outcome: Outcome) -> Result<Answer, Reason> {
        self.request.upgrade.as_ref().ok_or(Reason::OriginUnreachable)?;
        let tunnel = (hyper::upgrade::on(&mut response), self.upstream().limits.enter_stream()?);
        let answer = Answer::passed_on(
            response.map(|_| Body::empty()),
            outcome.because(Reason::Upgrade),
            &self.request,
        );
        Ok(Answer { tunnel: Some(Box::new(tunnel)), ..answer })
    }

    /// RFC 9111, 4.4.
    async fn invalidate(&self, response: &HeaderMap) {
        let Self { cache, snapshot, request, .. } = self;
        let sites = &snapshot.config.sites;
        let named = [header::LOCATION, header::CONTENT_LOCATION].map(|name| response.get(name));
        let named =
            named.into_iter().filter_map(|reference| location::target_on_same_host(request, reference?));
        let mut keys = vec![];
        for target in named.chain([request.target.to_string()]) {
            let route = sites
                .route_for(&sites.all[self.route().site_id], target.split('?').next().unwrap_or_default());
            let target = query::rewrite(&target, &route.keying).map_or(target, |rewritten| rewritten.target);
            keys.extend(
                [false, true]
                    .map(|https| Key::of_url(route, https, request.host.header().as_bytes(), &target)),
            );
        }
        let site = &self.route().site;
        if let Some(cluster) = &cache.cluster {
            // The owner goes first, or a request here could bring its copy back.
            cluster.tell_changed(site, keys.clone()).await;
        }
        cache.invalidator.forget(site, &keys);
        // These are the origin's own words, so they may be purges.
        let mut purge = Purge {
            tags: tags::invalidated_groups(response),
            site: Some(self.route().site.to_string()),
            ..Purge::default()
        };
        // Ghost lists the paths that a change affects, or `/*`.
        for path in fields::list(response, "x-cache-invalidate").filter(|path| path.starts_with(b"/")) {
            if path.ends_with(b"*") { &mut purge.prefixes } else { &mut purge.urls }
                .push(String::from_utf8_lossy(path).into());
        }
        if !purge.is_empty() {
            cache.invalidator.purge(&purge, sites, "origin").await.ok();
        }
    }

    /// The GET that this response to a POST also answers, if it says that it does (RFC 9110, 9.3.3).
    fn as_representation(
        &self,
        response: &Response<OriginBody>,
        requested: crate::clock::Time,
    ) -> Option<Request> {
        let (request, headers, status) = (&self.request, response.headers(), response.status());
        let named = location::target_on_same_host(request, headers.get(header::CONTENT_LOCATION)?)?;
        let eligible =
            request.method == Method::POST && status == StatusCode::OK && request.read_only.is_none();
        (eligible && named == request.target.as_str() && !encoding::is_encoded(headers)).then_some(())?;
        // As for a request with cookies, only the origin's own lifetime will do.
        let request =
            Request { audience: request.audience.max(Audience::Cookie), ..request.for_whole_object() };
        let candidate = Candidate {
            request: &request,
            route: self.route(),
            status,
            headers,
            requested,
            received: requested,
            draw: 0.0,
        };
        candidate.assess().is_ok().then_some(request)
    }

    async fn keep_posted(self: Arc<Self>, received: Received, lease: u64, outcome: Outcome) -> Answer {
        let Joined::Leader(permit) = self.join_or_lead(self.scope(false, None, None), |_| false) else {
            return self.pass_on(received.0, outcome);
        };
        let fetched = Fetch { lease, ..Fetch::new(self.clone(), permit, None, Priority::Visitor) }
            .accept(received)
            .await;
        self.deliver(fetched, &Need::new(Forward::Method), outcome).await
    }
}
