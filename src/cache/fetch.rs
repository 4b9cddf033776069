//! The origin's side of a flight, up to the response's head. It uses the cache's validators, and
//! lands the flight exactly once.
//!
//! ```text
//!   send ──no answer, or an error with a copy to fall back on──► failed
//!    │ ▲
//!    │ └── the old copy died meanwhile, or is not what the origin has ──┐
//!    ├──304, or 200 to HEAD──► merge with the old copy ─────────────────┴─► keep
//!    └──anything else────────► may it be stored? ──yes──► keep
//!                                     └──no──► pass to the leader alone
//! ```

use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method, Response, StatusCode, header};
use http_body::Body as _;

use super::exchange::Exchange;
use super::handoff::Loan;
use super::{Body, lookup};
use crate::flight::{Landing, Permit, Reader, Shared};
use crate::observe::{Outcome, Reason};
use crate::origin::{OriginBody, Priority, Received};
use crate::policy::storability;
use crate::policy::{Audience, encoding, fields, range, update};
use crate::store::Object;

/// A range of a file up to this size has the whole file fetched behind it, and a fill with this
/// much to go is finished even if every reader has left.
pub const SMALL_OBJECT: u64 = 8 << 20;

pub struct Fetch {
    pub exchange: Arc<Exchange>,
    pub permit: Permit,
    /// The copy being revalidated.
    pub stale: Option<Arc<Object>>,
    pub lease: u64,
    pub offered_gzip: bool,
    pub priority: Priority,
    /// Whether to keep it even if the store has not seen it asked for.
    pub wanted: bool,
    /// Its URL's last answer could not be shared, so the client's method and conditions go with it.
    pub expects_to_pass: bool,
    /// False for another node's object that is not hot here.
    pub keeps: bool,
    /// The outcome on the node that it came from, and what that node knows of it.
    pub borrowed: Option<(Outcome, Box<Loan>)>,
}

/// What the leader gets.
pub enum Fetched {
    Shared {
        shared: Shared,
        reader: Option<Reader>,
        /// Fields that are for the leader alone.
        withheld: HeaderMap,
        origin_status: StatusCode,
        revalidated: bool,
        stored: bool,
    },
    Passed {
        response: Response<Body>,
        reason: Reason,
        origin_status: StatusCode,
        revalidated: bool,
    },
    Failed {
        reason: Reason,
        origin_status: Option<StatusCode>,
    },
}

impl Fetch {
    pub fn new(
        exchange: Arc<Exchange>,
        permit: Permit,
        stale: Option<Arc<Object>>,
        priority: Priority,
    ) -> Self {
        let Exchange { cache, request, .. } = &*exchange;
        let marked = !permit.scope.open && cache.hit_for_miss.is_set(request, cache.clock.now());
        // A URL that is not being stored will not be compressed by us either.
        let offered_gzip = encoding::accepts_gzip(&request.headers) && (marked || !exchange.route().compress);
        let stale = stale.filter(|stale| stale.meta.check(&exchange.cache.ledger).is_ok());
        Self {
            lease: permit.lease,
            expects_to_pass: marked && stale.is_none(),
            offered_gzip,
            keeps: true,
            borrowed: None,
            wanted: stale.is_some() || exchange.priority == Priority::Background,
            exchange,
            permit,
            stale,
            priority,
        }
    }

    /// If another node answered, its outcome comes with it.
    pub async fn run(mut self) -> (Fetched, Option<Outcome>) {
        if self.exchange.cache.cluster.is_some() {
            match Box::pin(self.try_peers()).await {
                ControlFlow::Break(answered) => return answered,
                ControlFlow::Continue(this) => self = this,
            }
        }
        if self.permit.scope.forwarded
            && self.priority == Priority::Visitor
            && let Err(reason) = self.exchange.admit()
        {
            return (self.fail(reason, None), None);
        }
        (self.ask_origin().await, None)
    }

    async fn ask_origin(mut self) -> Fetched {
        // On a node that is cut off, the copy may have been purged, and a 304 would renew it for ever.
        let is_current = self.exchange.cache.cluster.as_ref().is_none_or(|cluster| cluster.is_current());
        let mut validating = self.stale.clone().filter(|stale| is_current && !stale.content.is_file());
        loop {
            let method = self.method(validating.as_deref());
            let (response, requested) = match self.send(method.clone(), validating.as_deref()).await {
                Ok(received) => received,
                Err(reason) => return self.fail(reason, None),
            };
            let status = response.status();
            let (cache, request) = (&self.exchange.cache, &self.exchange.request);
            if storability::is_server_failure(status)
                && lookup::fallback(
                    self.stale.as_ref(),
                    request,
                    Reason::OriginError,
                    cache,
                    cache.clock.now(),
                )
                .is_some()
            {
                return self.fail(Reason::OriginError, Some(status));
            }
            let is_update =
                status == StatusCode::NOT_MODIFIED || (method == Method::HEAD && !status.is_server_error());
            match validating.take().filter(|_| is_update) {
                Some(old) => {
                    if let Some(merged) = self.merge(&old, &response) {
                        return self.keep_refreshed(&old, merged, status, requested);
                    }
                    // The old lease may be older than the purge that killed the copy.
                    self.lease = cache.ledger.sequence();
                }
                None if method == Method::HEAD => {
                    let refusal = self.exchange.assess(status, response.headers(), requested).err();
                    return self.pass(
                        response.map(|body| Body::passing(Bytes::new(), body)),
                        refusal.unwrap_or(Reason::Method),
                    );
                }
                None => return self.accept((response, requested)).await,
            }
        }
    }

    /// A HEAD is fetched as a GET, so that it fills the cache, unless it can refresh a copy as it is.
    fn method(&self, validating: Option<&Object>) -> Method {
        let as_head = match validating.map(|old| &old.meta) {
            None => self.expects_to_pass,
            Some(old) if old.own_etag => !old.unconfirmed && old.purge_state.soft_purged().is_none(),
            Some(_) => true,
        };
        if as_head { self.exchange.request.method.clone() } else { Method::GET }
    }

    async fn send(&self, method: Method, validating: Option<&Object>) -> Result<Received, Reason> {
        let headers = || {
            let ranged = self.permit.scope.partial && self.stale.is_none();
            let mut headers =
                self.exchange.headers_for_fetch(self.offered_gzip, self.expects_to_pass, ranged);
            if let Some(old) = validating.filter(|old| !old.meta.own_etag) {
                let validators = old.meta.head.validators();
                for (name, value) in [
                    (header::IF_NONE_MATCH, validators.etag),
                    (header::IF_MODIFIED_SINCE, validators.last_modified),
                ] {
                    headers.extend(value.map(|value| (name, fields::text_value(value.to_vec()))));
                }
            }
            headers
        };
        self.exchange.send(method, &headers, self.priority, None).await
    }

    /// The old head as the origin has updated it, if the old body is alive and still the right one.
    fn merge(&self, old: &Object, response: &Response<OriginBody>) -> Option<HeaderMap> {
        let cache = &self.exchange.cache;
        old.meta.check(&cache.ledger).ok()?;
        let mut headers = old.meta.head.to_map();
        if old.meta.own_etag {
            headers.remove(header::ETAG);
        }
        let confirmed = match response.status() {
            StatusCode::NOT_MODIFIED => !old.meta.own_etag && update::confirms(&headers, response.headers()),
            status => {
                status == old.meta.status
                    && update::head_confirms(&headers, old.content.len(), response.headers())
            }
        };
        headers.insert(header::DATE, fields::date_value(cache.clock.now()));
        update::merge(&mut headers, response.headers());
        // Slices cannot make up a response that is for one client only.
        let usable = || {
            old.content.slicing().is_none()
                || self.exchange.assess(old.meta.status, &headers, cache.clock.now()).is_ok()
        };
        (confirmed && usable()).then_some(headers)
    }

    /// Takes a response with a body of its own.
    pub async fn accept(self, (mut response, requested): Received) -> Fetched {
        let origin_status = response.status();
        if origin_status.is_informational()
            || (origin_status == StatusCode::NOT_MODIFIED && !self.expects_to_pass)
        {
            return self.fail(Reason::OriginUnreachable, Some(origin_status));
        }
        let part = (origin_status == StatusCode::PARTIAL_CONTENT)
            .then(|| range::content_range(response.headers()))
            .flatten();
        let as_whole = if part.is_some() { StatusCode::OK } else { origin_status };
        let assessed = self.exchange.assess(as_whole, response.headers(), requested);
        let is_whole = part.as_ref().is_none_or(|(part, length)| {
            *part == (0..*length) && response.body().size_hint().exact() == Some(*length)
        });
        let sliced_length =
            self.exchange.sliced_length(&response, part.as_ref().map(|(_, length)| *length), is_whole);
        let reason = match assessed {
            Ok(storable) if let Some(length) = sliced_length.filter(|_| !self.expects_to_pass) => {
                return self.keep_sliced(response, length, &storable);
            }
            Ok(storable) if is_whole => {
                if part.is_some() {
                    *response.status_mut() = StatusCode::OK;
                    response.headers_mut().remove(header::CONTENT_RANGE);
                }
                return self.keep(response, storable, origin_status).await;
            }
            Ok(_) => {
                let max_object = self.exchange.snapshot.config.cache.max_object;
                if part.is_some_and(|(_, length)| length <= SMALL_OBJECT.min(max_object)) {
                    self.exchange.for_whole_object().prefetch();
                    self.permit.land(Landing::Abandoned);
                }
                Reason::Partial
            }
            Err(reason) => reason,
        };
        if let Err(reason) = self.exchange.allow_stream(&mut response) {
            self.permit.land(Landing::Unshareable);
            return Fetched::Failed { reason, origin_status: Some(origin_status) };
        }
        self.pass(response.map(|body| Body::passing(Bytes::new(), body)), reason)
    }

    /// Lands a response that only the leader may have.
    pub fn pass(self, response: Response<Body>, reason: Reason) -> Fetched {
        let (Exchange { cache, request, .. }, status) = (&*self.exchange, response.status());
        let passed = Fetched::Passed { response, reason, origin_status: status, revalidated: false };
        if storability::is_server_failure(status) {
            self.fail(Reason::OriginError, Some(status));
            return passed;
        }
        let about_request = matches!(status.as_u16(), 206 | 400 | 406 | 408 | 412..=417 | 429 | 431);
        // A firewall gives these to one bot, and the page to everyone else.
        let about_client = request.audience == Audience::Anonymous && matches!(status.as_u16(), 401 | 403);
        if reason == Reason::Method {
            cache.hit_for_miss.clear(request);
        } else if !about_request && !about_client {
            cache.hit_for_miss.set(request, cache.clock.now());
        }
        // The page has become private, or is gone: its old copy must not live on in a stale window.
        if let Some(stale) =
            self.stale.as_ref().filter(|_| !about_request && request.audience == Audience::Anonymous)
        {
            cache.store.discard(request.key, &stale.meta);
        }
        let refused = status.is_client_error() && (about_request || about_client);
        self.permit.land(if refused { Landing::Refused } else { Landing::Unshareable });
        passed
    }

    pub fn fail(self, reason: Reason, origin_status: Option<StatusCode>) -> Fetched {
        // A background fetch that found no free slot has yielded, and those behind it may queue.
        // One client's rate says nothing of theirs either.
        if (self.priority == Priority::Visitor || reason != Reason::OriginBusy)
            && reason != Reason::RateLimited
        {
            let speaks_for_all =
                reason != Reason::OriginError || self.exchange.request.audience == Audience::Anonymous;
            if let Some(stale) = self.stale.as_ref().filter(|_| speaks_for_all) {
                stale.record_failure(reason, self.exchange.cache.clock.now());
            }
            self.permit.land(Landing::Failed { reason, origin_status });
        }
        Fetched::Failed { reason, origin_status }
    }
}
