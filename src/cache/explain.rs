//! What would become of a request, by the serving path's own rules. If no stored copy would answer it, the
//! origin is asked. Nothing is stored, and nothing counts as a request.

use std::sync::Arc;

use http::response::Parts;
use http::{HeaderMap, Method, StatusCode, header};
use http_body::Body as _;
use http_body_util::BodyExt;

use super::exchange::Exchange;
use super::lookup::{self, Lookup, Need};
use super::{Cache, ConfigSnapshot};
use crate::observe::{Reason, Verdict};
use crate::origin::Priority;
use crate::policy::conditional::Validators;
use crate::policy::freshness::FreshnessInfo;
use crate::policy::{Request, encoding, forwarding, location, storability};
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
    pub kept: Option<(FreshnessInfo, Vec<u8>)>,
    /// Seconds of freshness left, if it is the stored one.
    pub ttl: Option<i64>,
}

impl Cache {
    pub async fn explain(self: &Arc<Self>, snapshot: &Arc<ConfigSnapshot>, request: &Request) -> Explanation {
        let (route, now) = (snapshot.route(request), self.clock.now());
        let to_https = snapshot.config.tls.redirect_http && !request.arrival.https;
        let redirected =
            (to_https || location::rule_redirect(request, route).is_some()).then_some(Reason::Redirect);
        let looped = forwarding::has_looped(&request.headers, &self.name).then_some(Reason::Loop);
        let in_memory =
            [self.store.variants(&route.site, &request.key, false), self.store.error_variants(&request.key)];
        let copies = in_memory.iter().flatten().flat_map(|variants| variants.iter());
        let mut copies: Vec<_> =
            copies.filter(|copy| copy.meta.check(&self.ledger).is_ok()).cloned().collect();
        let ours = request.target.path().starts_with(location::OWN_PATHS).then_some(Reason::Edge);
        if let Some(reason) = ours.or(redirected).or(looped).or(request.bypass) {
            return Explanation { verdict: Verdict::Bypass, reason: Some(reason), response: None, copies };
        }
        let exchange = Exchange::new(self.clone(), snapshot.clone(), request.clone());
        let mut from_disk = None;
        if let Some(disk) = self
            .store
            .disk
            .as_ref()
            .filter(|_| !copies.iter().any(|copy| lookup::is_for(&copy.meta, request, route)))
        {
            let this = exchange.clone();
            from_disk =
                disk.read(request.key, move |meta| lookup::is_for(meta, &this.request, this.route())).await;
            copies.extend(from_disk.clone());
        }
        match self.look_up(request, route, now, false, from_disk.as_ref()) {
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
            Lookup::Needed(_) if request.only_if_cached => Explanation {
                verdict: Verdict::Miss,
                reason: Some(Reason::OnlyIfCached),
                response: None,
                copies,
            },
            Lookup::Needed(need) => Explanation { copies, ..exchange.try_origin(&need).await },
        }
    }
}

impl Exchange {
    async fn try_origin(&self, need: &Need) -> Explanation {
        let found = |verdict, reason, response| Explanation { verdict, reason, response, copies: vec![] };
        let examined = self.examine_origin().await;
        let failure = match &examined {
            Ok((response, _)) => {
                storability::is_server_failure(response.status).then_some(Reason::OriginError)
            }
            Err(reason) => Some(*reason),
        };
        if let Some(stale) = failure.and_then(|reason| self.fallback(need, reason)) {
            return found(Verdict::Stale, failure, Some(Examined::stored(&stale.meta)));
        }
        let Ok((response, refusal)) = examined else { return found(Verdict::Miss, failure, None) };
        let reason = self.request.read_only.or(refusal).or(need.reason);
        let is_unchanged = |stale: &Arc<Object>| {
            let (ours, theirs) = (stale.meta.head.validators(), Validators::of(&response.headers));
            !stale.meta.own_etag
                && ours
                    .etag
                    .or(ours.last_modified)
                    .is_some_and(|same| theirs.etag.or(theirs.last_modified) == Some(same))
        };
        let revalidates = reason.is_none() && need.stale.as_ref().is_some_and(is_unchanged);
        found(if revalidates { Verdict::Revalidated } else { Verdict::Miss }, reason, Some(response))
    }

    /// The origin's response, and why it may not be stored.
    async fn examine_origin(&self) -> Result<(Examined, Option<Reason>), Reason> {
        let offer_gzip = encoding::wants_gzip_from_origin(&self.request.headers, self.route());
        let headers = || self.headers_for_fetch(offer_gzip, false, false);
        let (response, requested) = self.send(Method::GET, &headers, Priority::Visitor, None).await?;
        let (status, is_sliced) = (response.status(), self.sliced_length(&response, None, true).is_some());
        let (Parts { headers, .. }, mut body) = response.into_parts();
        let mut kept = self
            .assess(status, &headers, requested)
            .and_then(|storable| Ok((storable.terms, self.sort(&headers, &storable, b"")?.tags.0)));
        let (max_body, stated) =
            (self.cache.store.max_body(&self.route().site, status), body.size_hint().exact());
        let mut length = stated.unwrap_or(0);
        while kept.is_ok() && stated.is_none() && length <= max_body {
            let Some(frame) = body.frame().await else { break };
            length +=
                frame.map_err(|_| Reason::OriginUnreachable)?.data_ref().map_or(0, |data| data.len() as u64);
        }
        kept =
            kept.and_then(|kept| (length <= max_body || is_sliced).then_some(kept).ok_or(Reason::TooLarge));
        let refusal = kept.as_ref().err().copied();
        Ok((Examined { status, headers, kept: kept.ok(), ttl: None }, refusal))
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
