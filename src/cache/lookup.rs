//! What the store has for a request, and whether it may be served as it is. Serving and `explain`
//! both ask here, and nothing is returned that has not just been checked against the ledger.

use std::sync::Arc;
use std::time::Duration;

use super::Cache;
use crate::clock::Time;
use crate::config::Route;
use crate::observe::{Forward, Outcome, Reason, Verdict};
use crate::policy::Request;
use crate::policy::freshness::{Trouble, Use};
use crate::policy::vary::Variant;
use crate::store::{Meta, Object};

/// After a failed refresh, the origin is left alone for this long while a stale copy will do.
const BACKOFF: Duration = Duration::from_secs(1);

pub enum Lookup {
    Usable(Usable),
    Needed(Need),
}

pub struct Usable {
    pub object: Arc<Object>,
    pub outcome: Outcome,
    /// Whether to refresh it in the background.
    pub refresh: bool,
}

pub struct Need {
    pub forward: Forward,
    /// The copy to revalidate, and to fall back on.
    pub stale: Option<Arc<Object>>,
    /// Another variant, which shows how the URL varies.
    pub sibling: Option<Arc<Object>>,
    /// Why a copy that is there may not be used at all.
    pub reason: Option<Reason>,
}

impl Need {
    pub fn new(forward: Forward) -> Self {
        Self { forward, stale: None, sibling: None, reason: None }
    }

    pub fn outcome(&self) -> Outcome {
        Outcome { reason: self.reason, ..Outcome::forwarded(self.forward) }
    }
}

impl Cache {
    /// Whether a copy is safe from the purges that this node may not have heard of.
    #[inline]
    pub fn vouches_for(&self, meta: &Meta, now: Time) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| cluster.vouches_for(meta.terms.requested(), now))
    }

    /// `first_look` counts toward the URL's popularity, and may start an early refresh.
    pub fn look_up(
        &self,
        request: &Request,
        route: &Route,
        now: Time,
        first_look: bool,
        from_disk: Option<&Arc<Object>>,
    ) -> Lookup {
        let mut need = Need::new(Forward::UriMiss);
        let variants = self.store.variants(&route.site, &request.key, first_look);
        for object in variants.iter().flat_map(|variants| variants.iter()).chain(from_disk) {
            if !Variant::matches(object.meta.variant.as_deref(), request, route) {
                need.sibling =
                    need.sibling.or_else(|| object.meta.check(&self.ledger).is_ok().then(|| object.clone()));
                continue;
            }
            if object.meta.check(&self.ledger).is_err() {
                continue;
            }
            if !self.vouches_for(&object.meta, now) {
                need.reason = Some(Reason::Unconfirmed);
                continue;
            }
            if !object.meta.terms.admits(request.audience) {
                need.forward = Forward::Request;
                continue;
            }
            if let Some(usable) = self.as_it_is(object, request, route, now, first_look) {
                return Lookup::Usable(usable);
            }
            let fresh = object.meta.freshness(request.audience).is_fresh(now);
            (need.forward, need.stale) =
                (if fresh { Forward::Request } else { Forward::Stale }, Some(object.clone()));
            break;
        }
        if need.forward == Forward::UriMiss && need.sibling.is_some() {
            need.forward = Forward::VaryMiss;
        }
        self.stored_error(&need, request, route, now).map_or(Lookup::Needed(need), Lookup::Usable)
    }

    fn as_it_is(
        &self,
        object: &Arc<Object>,
        request: &Request,
        route: &Route,
        now: Time,
        may_refresh: bool,
    ) -> Option<Usable> {
        let freshness = object.meta.freshness(request.audience);
        let usable = |outcome, refresh| Some(Usable { object: object.clone(), outcome, refresh });
        let outcome = |verdict| from_store(&object.meta, request, verdict, now);
        let backing_off = || object.last_failure().is_some_and(|(_, time)| now.since(time) < BACKOFF);
        match freshness.use_for(request, &route.lifetimes, now) {
            Use::Fresh => {
                let beta = route.lifetimes.early_refresh;
                let early = may_refresh
                    && freshness.nears_expiry(beta, now)
                    && object.is_hot_near_expiry()
                    && freshness.refreshes_early(beta, 1.0 - fastrand::f64(), now);
                usable(
                    outcome(Verdict::Hit),
                    early && !backing_off() && !self.hit_for_miss.is_set(request, now),
                )
            }
            Use::Held => usable(outcome(Verdict::Stale), false),
            // Under a marker, a refresh on this visitor's behalf would never replace it.
            Use::WhileRevalidating if !self.hit_for_miss.is_set(request, now) => {
                usable(outcome(Verdict::Stale), !backing_off())
            }
            Use::WhileRevalidating | Use::Revalidate => {
                let (reason, _) =
                    object.last_failure().filter(|(reason, _)| freshness.survives(trouble(*reason), now))?;
                // Once the origin has hung, nobody is made to wait for it while this copy will do.
                let spared = backing_off() || reason == Reason::OriginTimeout;
                spared.then(|| usable(outcome(Verdict::Stale).because(reason), !backing_off()))?
            }
        }
    }

    fn stored_error(&self, need: &Need, request: &Request, route: &Route, now: Time) -> Option<Usable> {
        let errors = self.store.error_variants(&request.key)?;
        let error = errors.iter().find(|error| {
            is_for(&error.meta, request, route)
                && error.meta.check(&self.ledger).is_ok()
                && self.vouches_for(&error.meta, now)
                && error.meta.freshness(request.audience).use_for(request, &route.lifetimes, now)
                    == Use::Fresh
        })?;
        let (object, outcome) = match fallback(need.stale.as_ref(), request, Reason::OriginError, self, now) {
            Some(stale) if error.meta.status.is_server_error() => {
                (stale, from_store(&stale.meta, request, Verdict::Stale, now).because(Reason::OriginError))
            }
            _ => (error, from_store(&error.meta, request, Verdict::Hit, now)),
        };
        Some(Usable { object: object.clone(), outcome, refresh: false })
    }
}

/// Whether a response is one that this request may be given, purges and age aside.
pub fn is_for(meta: &Meta, request: &Request, route: &Route) -> bool {
    meta.terms.admits(request.audience) && Variant::matches(meta.variant.as_deref(), request, route)
}

/// The stale copy, if it is still alive and may stand in for an origin that failed for `reason`.
pub fn fallback<'a>(
    stale: Option<&'a Arc<Object>>,
    request: &Request,
    reason: Reason,
    cache: &Cache,
    now: Time,
) -> Option<&'a Arc<Object>> {
    stale.filter(|stale| {
        stale.meta.check(&cache.ledger).is_ok()
            && cache.vouches_for(&stale.meta, now)
            && stale.meta.freshness(request.audience).survives(trouble(reason), now)
    })
}

pub fn from_store(meta: &Meta, request: &Request, verdict: Verdict, now: Time) -> Outcome {
    Outcome { ttl: Some(meta.freshness(request.audience).ttl(now)), ..Outcome::new(verdict) }
}

fn trouble(reason: Reason) -> Trouble {
    if reason == Reason::OriginError { Trouble::Error } else { Trouble::Outage }
}
