//! What to do with a request, given the store, the flights, the ledger and the time. It does no I/O.
//! Serving, `explain` and the model test all ask here.

use std::sync::Arc;

use http::Method;

use super::judge::verdict_for;
use super::lookup::{Hit, Miss, look_up};
use super::requester::Requester;
use crate::clock::Time;
use crate::fetch::Purpose;
use crate::flight::{FetchScope, Fetched, Flight, Shared, Sharing};
use crate::observe::{Forward, Reason};
use crate::origin::Priority;
use crate::policy::{Audience, Request};
use crate::purge::{PurgeState, Purges, Subject};
use crate::store::Stored;

/// After waiting in vain for this many flights, a request fetches for itself.
const MAX_ROUNDS: usize = 6;

pub enum Decision {
    Serve(Hit),
    /// Wait for the flight at this position.
    Join(usize, Miss),
    /// Start a flight.
    Lead(FetchScope, Miss),
    /// Start a flight without the request's cookies and credentials, and take its response as a waiter would.
    LeadAsStranger(FetchScope, Miss),
    /// Send the request on whole. Its answer is its own, and shows whether a stranger's fetch is worth making.
    Own(Reason, Miss),
    /// Send the request on as it is, and store nothing.
    Pass(Reason, Miss),
    /// Do not fetch.
    Refuse(Reason, Miss),
}

/// `flights` are those of the request's key, oldest first.
#[inline]
pub fn decide(
    requester: &Requester<'_>,
    stored: &Stored,
    flights: &[Arc<Flight>],
    purges: Purges<'_>,
    now: Time,
) -> Decision {
    match look_up(requester, stored, purges, now) {
        Ok(hit) => Decision::Serve(hit),
        Err(miss) => decide_miss(requester, miss, flights, purges, now),
    }
}

fn decide_miss(
    requester: &Requester<'_>,
    miss: Miss,
    flights: &[Arc<Flight>],
    purges: Purges<'_>,
    now: Time,
) -> Decision {
    if requester.request.only_if_cached {
        return Decision::Refuse(Reason::OnlyIfCached, miss);
    }
    // A read-only request's slices are fetched as usual, and are not stored.
    if let Some(reason) = requester.request.read_only
        && !requester.purpose.is_slice()
    {
        return Decision::Pass(reason, miss);
    }
    let scope = scope(requester, &miss);
    if requester.is_personal() && !(scope.open && waits_for_stranger(requester, &miss, flights)) {
        return Decision::Own(requester.request.audience.reason(), miss);
    }
    // A role's fetch has not answered it, so the origin is to see who is asking.
    if !scope.open && requester.request.goes_by_role() {
        return Decision::Own(Reason::RequestCookie, miss);
    }
    // Its answer is not likely to be stored, so the origin may as well see its trackers and its whole query, and may need them.
    if requester.hit_for_miss
        && miss.stale.is_none()
        && matches!(requester.purpose, Purpose::Visitor)
        && requester.request.has_more_than_stranger(requester.route)
    {
        let is_for_query = !requester.request.stripped_query().is_empty();
        return Decision::Own(if is_for_query { Reason::RequestQuery } else { Reason::RequestCookie }, miss);
    }
    let mut open = flights
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, flight)| scope.open && flight.scope.open && !flight.is_barred());
    if let Purpose::Refresh(_) = requester.purpose {
        // A refresh has nothing to do if its copy has been replaced, or is being replaced.
        let is_done = miss.stale.is_none() || open.any(|(_, flight)| refreshes_same_copy(flight, &scope));
        return if is_done {
            Decision::Refuse(Reason::Superseded, miss)
        } else {
            Decision::Lead(scope, miss)
        };
    }
    match open.find(|(_, flight)| may_join(requester, &scope, flight, purges, now)) {
        // The flight will store what a prefetch is for.
        Some(_) if requester.purpose.is_unattended() => Decision::Refuse(Reason::Superseded, miss),
        // Refusing a slice would break off a response that has already begun.
        Some((_, flight)) if flight.waiters() >= requester.max_waiters && !requester.purpose.is_slice() => {
            Decision::Refuse(Reason::TooManyWaiters, miss)
        }
        Some((index, _)) => Decision::Join(index, miss),
        // To fill the store it would have to become a GET, which uses up a one-time link.
        None if requester.request.method == Method::HEAD && !is_known_to_be_stored(requester, &miss) => {
            Decision::Own(Reason::Head, miss)
        }
        None if requester.is_personal() || requester.request.goes_by_role() => Decision::LeadAsStranger(
            FetchScope { audience: Audience::Stranger, partial: false, ..scope },
            miss,
        ),
        None => Decision::Lead(scope, miss),
    }
}

/// Whether a stranger's fetch is likely to answer a personal request. If not, the request waits for nobody.
fn waits_for_stranger(requester: &Requester<'_>, miss: &Miss, flights: &[Arc<Flight>]) -> bool {
    let request = requester.request;
    let has_copy_for_others = miss.stale.is_none() && miss.forward == Forward::Request;
    match requester.sharing {
        Sharing::Refused => false,
        _ if miss.stale.is_some() => true,
        _ if has_copy_for_others => false,
        Sharing::UpTo(widest) => request.audience <= widest,
        // The first request for a URL goes whole, so a private page is not fetched twice. A second one may be a crowd.
        Sharing::Unknown => {
            !flights.is_empty() && (request.audience == Audience::Cookie || request.is_likely_for_asset())
        }
    }
}

/// For `Decision::Own`: whether nothing is known yet of the URL's answers.
pub fn may_be_first(requester: &Requester<'_>, reason: Reason) -> bool {
    reason != Reason::Head && requester.sharing == Sharing::Unknown && !requester.hit_for_miss
}

/// For `Decision::Own`. Only a request that may take a page is worth a hop to the key's owner.
pub fn is_worth_asking_owner(request: &Request, reason: Reason, may_be_first: bool) -> bool {
    request.audience <= Audience::Cookie && (may_be_first || reason == Reason::Head)
}

fn is_known_to_be_stored(requester: &Requester<'_>, miss: &Miss) -> bool {
    miss.stale.is_some() || matches!(requester.sharing, Sharing::UpTo(_))
}

/// What the request's own fetch would be for. If that is not `open`, the request also joins no other flight.
fn scope(requester: &Requester<'_>, miss: &Miss) -> FetchScope {
    let Requester { request, waits, .. } = *requester;
    let coalesces = match requester.purpose {
        // A slice is checked against its head's validator, so it is the same whoever fetches it.
        Purpose::Slice(_) | Purpose::Refresh(_) | Purpose::Prefetch => true,
        Purpose::Visitor | Purpose::WarmUp => requester.route.coalesce && !expects_own_answer(requester),
    };
    let known =
        miss.stale.as_ref().or(miss.sibling.as_ref()).and_then(|object| object.meta.variant.as_deref());
    FetchScope {
        open: coalesces && !waits.alone && waits.rounds < MAX_ROUNDS,
        audience: request.audience,
        partition: request.partition,
        group: waits.group.or_else(|| known.map(|variant| variant.group_of(request))),
        refreshes: miss.stale.clone(),
        partial: request.ranged && miss.stale.is_none(),
        forwarded: requester.asks_a_peer,
        background: requester.purpose.priority() == Priority::Background,
    }
}

/// One visitor's private answer says nothing of a page that strangers are known to share with others like that visitor.
fn expects_own_answer(requester: &Requester<'_>) -> bool {
    requester.hit_for_miss && !(requester.is_personal() && matches!(requester.sharing, Sharing::UpTo(_)))
}

fn may_join(
    requester: &Requester<'_>,
    own: &FetchScope,
    flight: &Flight,
    purges: Purges<'_>,
    now: Time,
) -> bool {
    let Some(result) = flight.result() else { return is_worth_waiting_for(requester, own, flight, purges) };
    match &result.fetched {
        Fetched::Shareable { shared: Shared::Filling(_, fill), .. } if !fill.is_joinable() => false,
        Fetched::Shareable { shared, .. } => {
            verdict_for(requester, shared, result.by_peer, purges, now).is_some()
        }
        _ => false,
    }
}

/// Whether a flight whose head has not arrived is likely to answer the request.
fn is_worth_waiting_for(
    requester: &Requester<'_>,
    own: &FetchScope,
    flight: &Flight,
    purges: Purges<'_>,
) -> bool {
    let other = &flight.scope;
    // If a peer's request waited for a flight that asks a peer, two nodes could wait for each other.
    if (other.forwarded && requester.from_peer)
        || other.partition != own.partition
        || (other.partial && !requester.request.ranged)
    {
        return false;
    }
    let same_variant = other.group == own.group || refreshes_same_copy(flight, own);
    if requester.waits.rounds > 0 {
        // The request has waited in vain before, so it joins only a flight that began after it arrived.
        // It may take that one's response whatever is purged meanwhile.
        return flight.lease >= requester.waits.arrival && same_variant && other.audience <= own.audience;
    }
    (same_variant || other.group.is_none() || own.group.is_none())
        && !is_already_purged(requester, flight, purges)
}

fn refreshes_same_copy(flight: &Flight, own: &FetchScope) -> bool {
    flight
        .scope
        .refreshes
        .as_ref()
        .zip(own.refreshes.as_ref())
        .is_some_and(|(a, b)| a.meta.order == b.meta.order)
}

/// Whether a purge since the flight began covers its URL, or the tags that the URL had last time.
fn is_already_purged(requester: &Requester<'_>, flight: &Flight, purges: Purges<'_>) -> bool {
    let subject = || Subject {
        site: &requester.route.site,
        host: requester.request.host.name(),
        target: requester.request.target.as_str(),
        tags: flight.scope.refreshes.as_ref().map_or(b"", |stale| stale.meta.head.tags()),
        tag_filter: flight.scope.refreshes.as_ref().map_or(b"", |stale| stale.meta.head.tag_filter()),
    };
    purges.ledger.check(&PurgeState::new(flight.lease), subject).is_err()
}
