//! What would become of a request, by the serving path's own rules. If no stored copy would answer it, the
//! origin is asked for the head. Nothing is stored, and nothing counts as a request.

use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode, header};
use http_body::Body as _;

use super::exchange::Exchange;
use super::lookup::{self, Lookup};
use super::{Cache, Live};
use crate::observe::{Reason, Verdict};
use crate::origin::Priority;
use crate::policy::freshness::Terms;
use crate::policy::{Visit, encoding, forwarding, location};
use crate::store::{Meta, Object};

pub struct Explanation {
    /// The `X-Cache` that it would get.
    pub verdict: Verdict,
    pub reason: Option<Reason>,
    /// The stored response that would answer, or else the origin's.
    pub response: Option<Examined>,
    /// The URL's live copies in memory, and any on disk that would answer.
    pub copies: Vec<Arc<Object>>,
}

pub struct Examined {
    pub status: StatusCode,
    /// As the origin sent them.
    pub headers: HeaderMap,
    /// Its terms and tags, if it may be stored.
    pub kept: Option<(Terms, Vec<u8>)>,
    /// Seconds of freshness left, if it is the stored one.
    pub ttl: Option<i64>,
}

impl Cache {
    pub async fn explain(self: &Arc<Self>, live: &Arc<Live>, visit: &Visit) -> Explanation {
        let (route, now) = (live.route(visit), self.clock.now());
        let to_https = live.config.tls.redirect_http && !visit.arrival.https;
        let redirected =
            (to_https || location::rule_redirect(visit, route).is_some()).then_some(Reason::Redirect);
        let looped = forwarding::has_looped(&visit.headers, &self.name).then_some(Reason::Loop);
        let in_memory =
            [self.store.variants(&route.site, &visit.key, false), self.store.error_variants(&visit.key)];
        let copies = in_memory.iter().flatten().flat_map(|variants| variants.iter());
        let mut copies: Vec<_> =
            copies.filter(|copy| copy.meta.check(&self.ledger).is_ok()).cloned().collect();
        if let Some(reason) = redirected.or(looped).or(visit.bypass) {
            return Explanation { verdict: Verdict::Bypass, reason: Some(reason), response: None, copies };
        }
        let exchange = Exchange::new(self.clone(), live.clone(), visit.clone());
        let mut from_disk = None;
        if let Some(disk) = self
            .store
            .disk
            .as_ref()
            .filter(|_| !copies.iter().any(|copy| lookup::is_for(&copy.meta, visit, route)))
        {
            let this = exchange.clone();
            from_disk =
                disk.read(visit.key, move |meta| lookup::is_for(meta, &this.visit, this.route())).await;
            copies.extend(from_disk.clone());
        }
        match self.look_up(visit, route, now, false, from_disk.as_ref()) {
            Lookup::Usable(usable) => {
                let response =
                    Some(Examined { ttl: usable.outcome.ttl, ..Examined::stored(&usable.object.meta) });
                Explanation {
                    verdict: usable.outcome.verdict,
                    reason: usable.outcome.reason,
                    response,
                    copies,
                }
            }
            Lookup::Needed(need) => {
                let (response, reason) = exchange.examine_origin().await;
                Explanation {
                    verdict: Verdict::Miss,
                    reason: reason.or(visit.read_only).or(need.reason),
                    response,
                    copies,
                }
            }
        }
    }
}

impl Exchange {
    async fn examine_origin(&self) -> (Option<Examined>, Option<Reason>) {
        let offer_gzip = encoding::wants_gzip_from_origin(&self.visit.headers, self.route());
        let headers = || self.headers_for_fetch(offer_gzip, false, false);
        let (response, requested) = match self.send(Method::GET, &headers, Priority::Visitor, None).await {
            Ok(received) => received,
            Err(reason) => return (None, Some(reason)),
        };
        let (status, max_body) =
            (response.status(), self.cache.store.max_body(&self.route().site, response.status()));
        let kept = self.assess(status, response.headers(), requested).and_then(|storable| {
            let tags = self.sort(response.headers(), &storable, b"")?.tags;
            let fits = response.body().size_hint().lower() <= max_body
                || self.sliced_length(&response, None, true).is_some();
            fits.then_some((storable.terms, tags.0)).ok_or(Reason::TooLarge)
        });
        let reason = kept
            .as_ref()
            .err()
            .map(|reason| if status.is_server_error() { Reason::OriginError } else { *reason });
        (
            Some(Examined { status, headers: response.into_parts().0.headers, kept: kept.ok(), ttl: None }),
            reason,
        )
    }
}

impl Examined {
    fn stored(meta: &Meta) -> Self {
        let mut headers = meta.head.to_map();
        if meta.own_etag {
            headers.remove(header::ETAG);
        }
        Self { status: meta.status, headers, kept: Some((meta.terms, meta.head.tags().to_vec())), ttl: None }
    }
}
