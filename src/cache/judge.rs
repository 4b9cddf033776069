//! What a waiter does with the result of the flight that it joined. It does no I/O.
//! A waiter takes only what could have been a hit for it, or a server error that is the same for everyone.

use http::StatusCode;

use super::lookup::Miss;
use super::requester::{Requester, Waits};
use crate::clock::Time;
use crate::flight::{ErrorPage, FetchResult, FetchScope, Fetched, Shared};
use crate::observe::{Outcome, Reason, Verdict};
use crate::policy::cache::freshness::Use;
use crate::policy::cache::storability;
use crate::policy::cache::vary::Variant;
use crate::purge::Purges;

pub enum Judgement<'a> {
    Take(&'a Shared, Outcome),
    /// Take the origin's error page, which is not stored.
    TakeError(StatusCode, &'a ErrorPage, Outcome),
    /// The failure is this request's too.
    Fail(Reason, Outcome),
    /// Decide again, knowing this.
    Again(Waits),
}

pub fn judge<'a>(
    requester: &Requester<'_>,
    miss: &Miss,
    scope: &FetchScope,
    result: &'a FetchResult,
    purges: Purges<'_>,
    now: Time,
) -> Judgement<'a> {
    let Requester { request, route, .. } = *requester;
    let audience = request.audience;
    let waits = Waits { rounds: requester.waits.rounds + 1, ..*requester.waits };
    // What a logged-in visitor got, even an error, says nothing of what a less personal request will get.
    let speaks_for_me = scope.audience <= audience;
    let again = |alone: bool| Judgement::Again(Waits { alone: alone && speaks_for_me, ..waits });
    let outcome = Outcome { origin_status: result.origin_status, collapsed: true, ..miss.outcome() };
    // An origin may fail or hang up on a stranger alone, as under a maintenance page that a cookie lifts.
    let may_be_refusal = result.origin_status.is_some_and(|status| status.is_server_error())
        || matches!(result.fetched, Fetched::Failed(Reason::OriginUnreachable));
    let failure = if let Fetched::Failed(reason) = result.fetched { reason } else { Reason::OriginError };
    let failed_for_stranger = may_be_refusal
        && requester.is_personal()
        && miss.fallback(request, route, failure, purges, now).is_none();
    let shared = match result.fetched {
        _ if failed_for_stranger => return again(true),
        Fetched::Shareable { ref shared, .. } => shared,
        Fetched::Private { status, reason, error_page: Some(ref page), .. }
            if miss.fallback(request, route, Reason::OriginError, purges, now).is_none() =>
        {
            if Variant::matches(page.variant.as_deref(), request, route) {
                return Judgement::TakeError(status, page, outcome.because(reason));
            }
            return Judgement::Again(Waits {
                group: page.variant.as_ref().map(|variant| variant.group_of(requester.request)),
                ..waits
            });
        }
        Fetched::Private { status, .. } if storability::is_server_failure(status) => {
            return if speaks_for_me { Judgement::Fail(Reason::OriginError, outcome) } else { again(false) };
        }
        Fetched::Abandoned => return again(false),
        // The whole object is being fetched, and can be joined.
        Fetched::Private { prefetch: true, .. } => return again(false),
        Fetched::Private { status, .. } => {
            // If the origin refused the leader's own request, it may well serve the next leader's.
            let was_refused = status.is_client_error()
                && (storability::is_about_request(status)
                    || storability::is_about_client(status, scope.audience));
            return again(!was_refused || requester.waits.rounds > 0);
        }
        // These failures are the leader's own.
        Fetched::Failed(Reason::RateLimited | Reason::Partial) => return again(false),
        Fetched::Failed(Reason::OriginBusy) if scope.background || requester.purpose.is_slice() => {
            return again(false);
        }
        // The origin answered with an event stream, and there was no room for one more.
        Fetched::Failed(Reason::OriginBusy) if result.origin_status.is_some() => return again(true),
        Fetched::Failed(Reason::OriginError) if !speaks_for_me => return again(false),
        Fetched::Failed(reason) => return Judgement::Fail(reason, outcome),
    };
    let meta = shared.meta();
    let verdict = verdict_for(requester, shared, result.by_peer, purges, now);
    if storability::is_server_failure(meta.status)
        && (!meta.terms.admits(audience, route)
            || miss.fallback(request, route, Reason::OriginError, purges, now).is_some())
    {
        return Judgement::Fail(Reason::OriginError, outcome);
    }
    if let Some(verdict) = verdict {
        return Judgement::Take(shared, taken(verdict, result, outcome));
    }
    // A purged response is fetched again for all waiters. Any other unusable response of the right variant
    // would be unusable again, so each waiter fetches alone.
    let was_purged = !shared.began_after(waits.arrival)
        && (meta.check(purges.ledger).is_err() || meta.purge_state.soft_purged().is_some());
    let is_my_variant = Variant::matches(meta.variant.as_deref(), request, route);
    let group = meta.variant.as_ref().map(|variant| variant.group_of(requester.request));
    Judgement::Again(Waits { group, alone: is_my_variant && !was_purged && speaks_for_me, ..waits })
}

/// The verdict with which a request may be given a flight's response, if it may.
pub fn verdict_for(
    requester: &Requester<'_>,
    shared: &Shared,
    by_peer: Option<Outcome>,
    purges: Purges<'_>,
    now: Time,
) -> Option<Verdict> {
    // The file's head has passed these checks already, and its slices are only the rest of that response.
    if requester.purpose.is_slice() {
        return Some(Verdict::Miss);
    }
    let meta = shared.meta();
    let Requester { request, route, waits, .. } = *requester;
    if !meta.is_for(request, route)
        || !shared.is_unpurged_for(waits.arrival, purges.ledger)
        || !purges.confirmation.covers(meta.terms.requested(), waits.arrived)
    {
        return None;
    }
    let came_stale = by_peer.is_some_and(|outcome| outcome.verdict == Verdict::Stale);
    // A soft purge that came after this request does not count against it.
    let soft_purged =
        if came_stale || !shared.began_after(waits.arrival) { meta.purge_state.soft_purged() } else { None };
    let freshness = meta.terms.freshness(request.audience, route, meta.status, soft_purged);
    // The time that the fetch took does not count against those who spent it waiting.
    if !came_stale && freshness.is_fresh(meta.terms.requested() + now.since(meta.terms.received)) {
        return Some(Verdict::Miss);
    }
    (freshness.use_for(request, &route.lifetimes, now) != Use::Revalidate).then_some(Verdict::Stale)
}

fn taken(verdict: Verdict, result: &FetchResult, outcome: Outcome) -> Outcome {
    match result.by_peer {
        Some(theirs) if verdict == Verdict::Miss || theirs.verdict == verdict => {
            Outcome { collapsed: theirs.forward.is_some(), stored: false, ..theirs }
        }
        _ if verdict == Verdict::Miss && result.revalidated => {
            Outcome { verdict: Verdict::Revalidated, ..outcome }
        }
        _ => Outcome { verdict, ..outcome },
    }
}
