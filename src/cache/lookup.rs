//! Which stored object, if any, answers a request as it is. Nothing is returned that has not just been
//! checked against the ledger.

use std::sync::Arc;
use std::time::Duration;

use super::requester::Requester;
use crate::clock::Time;
use crate::config::Route;
use crate::fetch::Purpose;
use crate::observe::{Forward, Outcome, Reason, Verdict};
use crate::policy::Request;
use crate::policy::cache::freshness::{Freshness, Use};
use crate::policy::cache::vary::Variant;
use crate::purge::Purges;
use crate::store::{Object, Stored};

/// After a failed refresh, the origin is left alone for this long while a stale copy will do.
const BACKOFF: Duration = Duration::from_secs(1);

pub struct Hit {
    pub object: Arc<Object>,
    pub outcome: Outcome,
    pub(super) refresh: Refresh,
}

/// Whether a copy that is served is to be refreshed in the background.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refresh {
    No,
    /// It is near its expiry, so it is refreshed by chance if it is popular.
    Early,
    Now,
}

pub struct Miss {
    pub forward: Forward,
    /// The copy to revalidate, and to fall back on.
    pub stale: Option<Arc<Object>>,
    /// Another variant, which shows how the URL varies.
    pub(super) sibling: Option<Arc<Object>>,
    /// Why a copy that is there may not be used at all.
    pub reason: Option<Reason>,
}

impl Hit {
    fn new(object: &Arc<Object>, freshness: Freshness<'_>, verdict: Verdict, now: Time) -> Self {
        let outcome = Outcome { ttl: Some(freshness.ttl(now)), ..Outcome::new(verdict) };
        Self { object: object.clone(), outcome, refresh: Refresh::No }
    }
}

impl Miss {
    pub fn new(forward: Forward) -> Self {
        Self { forward, stale: None, sibling: None, reason: None }
    }

    pub fn outcome(&self) -> Outcome {
        Outcome { reason: self.reason, ..Outcome::forwarded(self.forward) }
    }

    /// The stale copy, if it may stand in for an origin that has failed for `reason`.
    pub fn fallback(
        &self,
        request: &Request,
        route: &Route,
        reason: Reason,
        purges: Purges<'_>,
        now: Time,
    ) -> Option<Hit> {
        let stale = self
            .stale
            .as_ref()
            .filter(|stale| stale.meta.can_stand_in(request.audience, route, reason, purges, now))?;
        let mut hit = Hit::new(stale, stale.meta.freshness(request.audience, route), Verdict::Stale, now);
        hit.outcome.reason = Some(reason);
        Some(hit)
    }
}

#[inline]
pub fn look_up(
    requester: &Requester<'_>,
    stored: &Stored,
    purges: Purges<'_>,
    now: Time,
) -> Result<Hit, Miss> {
    let mut alive = stored.objects().filter(|object| object.meta.check(purges.ledger).is_ok());
    match requester.purpose {
        // A slice is as fresh as the head that led to it.
        Purpose::Slice(_) => match alive.next() {
            Some(slice) => Ok(Hit::new(slice, slice.meta.freshness_as_stored(), Verdict::Hit, now)),
            None => Err(Miss::new(Forward::Partial)),
        },
        Purpose::Refresh(copy) => {
            let stale = alive.find(|object| object.meta.order == copy.meta.order).cloned();
            Err(Miss { stale, ..Miss::new(Forward::Stale) })
        }
        _ => choose(requester, alive, purges, now)
            .or_else(|miss| stored_error(requester, stored, &miss, purges, now).ok_or(miss)),
    }
}

#[inline]
fn choose<'a>(
    requester: &Requester<'_>,
    alive: impl Iterator<Item = &'a Arc<Object>>,
    purges: Purges<'_>,
    now: Time,
) -> Result<Hit, Miss> {
    let Requester { request, route, .. } = *requester;
    let mut miss = Miss::new(Forward::UriMiss);
    for object in alive {
        let meta = &object.meta;
        if !meta.has_stamp_of(route) {
            continue;
        }
        if !Variant::matches(meta.variant.as_deref(), request, route) {
            miss.sibling.get_or_insert_with(|| object.clone());
        } else if !purges.confirmation.covers(meta.terms.requested(), now) {
            miss.reason = Some(Reason::Unconfirmed);
        } else if !meta.terms.admits(request.audience, route) {
            miss.forward = Forward::Request;
        } else if let Some(hit) = as_it_is(requester, object, now) {
            return Ok(hit);
        } else {
            let is_fresh = meta.freshness(request.audience, route).is_fresh(now);
            miss.forward = if is_fresh { Forward::Request } else { Forward::Stale };
            miss.stale = Some(object.clone());
            break;
        }
    }
    if miss.forward == Forward::UriMiss && miss.sibling.is_some() {
        miss.forward = Forward::VaryMiss;
    }
    Err(miss)
}

/// The copy, if it may be served without asking the origin first.
#[inline]
fn as_it_is(requester: &Requester<'_>, object: &Arc<Object>, now: Time) -> Option<Hit> {
    let lifetimes = &requester.route.lifetimes;
    let freshness = object.meta.freshness(requester.request.audience, requester.route);
    let backing_off = || object.last_failure().is_some_and(|(_, time)| now.since(time) < BACKOFF);
    let (verdict, reason, refresh) = match freshness.use_for(requester.request, lifetimes, now) {
        Use::Fresh if freshness.nears_expiry(lifetimes.early_refresh, now) && !requester.hit_for_miss => {
            (Verdict::Hit, None, Refresh::Early)
        }
        Use::Fresh => (Verdict::Hit, None, Refresh::No),
        Use::Held => (Verdict::Stale, None, Refresh::No),
        // Under hit-for-miss, a refresh is not likely to replace the copy.
        Use::WhileRevalidating if !requester.hit_for_miss => (Verdict::Stale, None, Refresh::Now),
        Use::WhileRevalidating | Use::Revalidate => match object.last_failure()? {
            // Once the origin has hung, nobody is made to wait for it while this copy will do.
            (reason, _)
                if freshness.survives(reason, now) && (backing_off() || reason == Reason::OriginTimeout) =>
            {
                (Verdict::Stale, Some(reason), Refresh::Now)
            }
            _ => return None,
        },
    };
    let mut hit = Hit::new(object, freshness, verdict, now);
    hit.outcome.reason = reason;
    if refresh != Refresh::No && requester.may_fill() && !backing_off() {
        hit.refresh = refresh;
    }
    Some(hit)
}

/// A fresh stored error, or the stale copy that may stand in for it.
fn stored_error(
    requester: &Requester<'_>,
    stored: &Stored,
    miss: &Miss,
    purges: Purges<'_>,
    now: Time,
) -> Option<Hit> {
    let Requester { request, route, .. } = *requester;
    let error = stored.errors().iter().find(|error| {
        error.meta.is_for(request, route)
            && error.meta.check(purges.ledger).is_ok()
            && purges.confirmation.covers(error.meta.terms.requested(), now)
            && error.meta.freshness(request.audience, route).use_for(request, &route.lifetimes, now)
                == Use::Fresh
    })?;
    if error.meta.status.is_server_error()
        && let Some(stale) = miss.fallback(request, route, Reason::OriginError, purges, now)
    {
        return Some(stale);
    }
    Some(Hit::new(error, error.meta.freshness(request.audience, route), Verdict::Hit, now))
}
