//! Requests that go to the origin as they are, and what their responses do to the store.

use std::sync::Arc;

use http::{HeaderMap, Method, Response, StatusCode, header};
use hyper::upgrade::OnUpgrade;
use tokio::time::Instant;

use super::mutations;
use crate::body::Body;
use crate::cache::{Cache, Failure, Served, Source};
use crate::clock::Time;
use crate::fetch::{self, Purpose, RequestContext};
use crate::invalidate::Invalidator;
use crate::net::Slot;
use crate::observe::{Forward, Outcome, Reason};
use crate::origin::{OriginBody, Upload};
use crate::policy::forward::location;
use crate::policy::headers::{encoding, fields, tags};
use crate::policy::request::query;
use crate::policy::{Audience, Key, Request};
use crate::purge::Purge;

pub struct Bypass {
    pub cache: Arc<Cache>,
    pub invalidator: Arc<Invalidator>,
}

/// The origin's response, and its end of the tunnel if it has switched protocols.
type Sent = Result<(Served, Option<Box<(OnUpgrade, Slot)>>), Failure>;

impl Bypass {
    /// Reads as much of a request's body as is read before the origin is asked.
    pub async fn buffer(
        &self,
        context: &RequestContext,
        upload: &mut Upload,
        reason: Reason,
    ) -> Result<(), Failure> {
        if upload.progress().is_none() {
            return Ok(());
        }
        if context.route().upstream.http2 && fields::is_grpc(&context.request.headers) {
            upload.allow_silence(context.snapshot.config.server.idle_timeout);
        }
        let buffered = Box::pin(upload.buffer(&self.cache.store.budget)).await;
        buffered.map_err(|failure| Failure::new(failure, forwarded(context, reason)))
    }

    /// Call `buffer` first.
    pub async fn send(
        self: &Arc<Self>,
        context: &Arc<RequestContext>,
        upload: Upload,
        reason: Reason,
    ) -> Sent {
        if context.request.method.is_safe() && reason != Reason::GraphqlMutation {
            return self.forward(context, upload, reason).await;
        }
        // It runs as a task, so that the store hears of the change even if the client leaves.
        let this = self.clone();
        let context = context.clone();
        let sent =
            self.invalidator.changes.spawn(async move { this.forward(&context, upload, reason).await }).await;
        sent.unwrap_or_else(|_| {
            Err(Failure::new(Reason::OriginUnreachable, Outcome::forwarded(Forward::Method)))
        })
    }

    async fn forward(&self, context: &RequestContext, upload: Upload, reason: Reason) -> Sent {
        let outcome = forwarded(context, reason);
        let lease = self.cache.store.ledger.sequence();
        let began = Instant::now();
        let sent = fetch::forward(&self.cache.fetcher, context, upload).await;
        let purges = reason == Reason::GraphqlMutation && context.route().bodies.purge_on_mutation;
        if purges && matches!(sent, Err(Reason::OriginUnreachable | Reason::OriginTimeout)) {
            Box::pin(mutations::purge_for_unknown(&self.invalidator, context)).await;
        }
        let (mut response, requested) = sent.map_err(|failure| Failure::new(failure, outcome))?;
        let outcome = Outcome { origin_status: Some(response.status()), ..outcome };
        let failed = |failure| Failure::new(failure, outcome);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            context.request.upgrade.as_ref().ok_or(failed(Reason::OriginUnreachable))?;
            let tunnel = (
                hyper::upgrade::on(&mut response),
                context.upstream().limits.enter_stream().map_err(failed)?,
            );
            let head = Source::Passed(response.map(|_| Body::empty()));
            return Ok((Served::new(head, outcome.because(Reason::Upgrade)), Some(Box::new(tunnel))));
        }
        if !context.request.method.is_safe() && response.status().as_u16() < 400 {
            location::name_visitors_host(
                &context.request,
                context.route(),
                &context.snapshot.config.sites,
                response.headers_mut(),
            );
            self.invalidate(context, response.headers(), began).await;
            if let Some(get) = self.get_answered_by(context, &response, requested) {
                return Ok((Box::pin(self.cache.put(&get, (response, requested), lease)).await?, None));
            }
        }
        fetch::allow_stream(context, &mut response).map_err(failed)?;
        let mut response = response.map(OriginBody::passed_on);
        if purges {
            Box::pin(mutations::purge_for(&self.cache.fetcher, &self.invalidator, context, &mut response))
                .await;
        }
        Ok((Served::new(Source::Passed(response), outcome.because(reason)), None))
    }

    /// Removes what an unsafe request has changed (RFC 9111, 4.4).
    async fn invalidate(&self, context: &RequestContext, response: &HeaderMap, began: Instant) {
        let request = &context.request;
        let route = context.route();
        let sites = &context.snapshot.config.sites;
        let named = [header::LOCATION, header::CONTENT_LOCATION].map(|name| response.get(name));
        // WebDAV's MOVE and COPY also change their destination.
        let named = named.into_iter().chain([request.headers.get("destination")]).flatten();
        let named = named.filter_map(|reference| location::on_same_site(request, route, sites, reference));
        let mut keys = vec![];
        for (host, target) in named.chain([(request.host.clone(), request.target.to_string())]) {
            let route =
                sites.route_for(&sites.all[route.site_id], target.split('?').next().unwrap_or_default());
            let keyed = query::rewrite(&target, &route.keying).map(|rewritten| rewritten.target);
            for target in keyed.iter().chain([&target, &location::with_usual_escapes(&target)]) {
                keys.extend(
                    [false, true].map(|https| Key::of_url(route, https, host.header().as_bytes(), target)),
                );
            }
        }
        keys.sort();
        keys.dedup();
        let site = &context.route().site;
        if let Some(cluster) = &self.invalidator.cluster {
            // The owner is told first, or a request here could bring its copy back.
            cluster.tell_changed(site, keys.clone()).await;
        }
        self.invalidator.forget_durably(site, &keys).await;
        // These come from the origin and not from a visitor, so they may write marks in the ledger.
        let mut purge = Purge {
            tags: tags::invalidated_groups(response),
            site: Some(context.route().site.to_string()),
            ..Purge::default()
        };
        // Ghost lists the paths that a change affects, or `/*`.
        for path in fields::list(response, "x-cache-invalidate").filter(|path| path.starts_with(b"/")) {
            if path == b"/*" && self.webhook_has_told(context, began).await {
                continue;
            }
            if path.ends_with(b"*") { &mut purge.prefixes } else { &mut purge.urls }
                .push(String::from_utf8_lossy(path).into());
        }
        purge.remove_strays(sites).into_iter().for_each(|cause| self.invalidator.refuse("origin", cause));
        if !purge.is_empty() {
            self.invalidator.purge(&purge, sites, "origin").await.ok();
        }
    }

    /// Whether this was an edit of a post in Ghost's admin, for which a webhook has purged just what changed.
    async fn webhook_has_told(&self, context: &RequestContext, began: Instant) -> bool {
        let site = &context.route().site;
        let path = context.request.target.path();
        ["/ghost/api/admin/posts/", "/ghost/api/admin/pages/"].iter().any(|start| path.starts_with(start))
            && context.snapshot.config.webhooks.iter().any(|hook| hook.purges_by_post && hook.site == *site)
            && self.invalidator.edits.any_since(site, began).await
    }

    /// The GET that this response to a POST also answers, if it says that it does (RFC 9110, 9.3.3).
    fn get_answered_by(
        &self,
        context: &RequestContext,
        response: &Response<OriginBody>,
        requested: Time,
    ) -> Option<Arc<RequestContext>> {
        let request = &context.request;
        let headers = response.headers();
        let status = response.status();
        let named = location::target_on_same_host(request, headers.get(header::CONTENT_LOCATION)?)?;
        let is_eligible = request.bypass == Some(Reason::Method)
            && !context.route().bodies.has_reads_with_content()
            && request.method == Method::POST
            && status == StatusCode::OK
            && request.read_only.is_none()
            && request.host.other_spelling(&request.headers).is_none();
        if !is_eligible || named != request.target.as_str() || encoding::is_encoded(headers) {
            return None;
        }
        // As for a request with cookies, only a lifetime that the origin gives will do.
        let request =
            Request { audience: request.audience.max(Audience::Cookie), ..request.for_whole_object() };
        let get = RequestContext::new(context.snapshot.clone(), request, Purpose::Visitor);
        fetch::assess(&self.cache.fetcher, &get, status, headers, requested).is_ok().then_some(get)
    }
}

fn forwarded(context: &RequestContext, reason: Reason) -> Outcome {
    let is_by_method = reason == Reason::Method || !context.request.method.is_safe();
    Outcome::forwarded(if is_by_method { Forward::Method } else { Forward::Bypass })
}
