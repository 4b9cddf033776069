//! Asking a key's owner before the origin. Its copy is taken under our own lease, with the age and
//! staleness that it has. Whatever goes wrong with a peer, the next choice or the origin is asked.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Response, StatusCode};
use http_body::Body as _;

use super::assess::most_unsliced;
use super::{
    FetchRequest, Fetcher, LeaderResult, RequestContext, error_page, failover, hints, store_response,
};
use crate::clock::Time;
use crate::cluster::messages::encode;
use crate::cluster::peer::{self, Peer, PeerReply, PeerRequest, Want};
use crate::flight::{FetchResult, Fetched, Flight, Sharing};
use crate::observe::{Count, Outcome, Reason, Step, Verdict};
use crate::origin::{OriginBody, Priority, Standing};
use crate::policy::Audience;
use crate::policy::cache::storability::Storable;

/// An owner that takes longer than this may have the request in its queue.
const HURRY_AFTER: Duration = Duration::from_millis(50);

/// The owner's answer from its store, for a request that may cause no fetch that stores.
pub async fn stored_at_owner(fetcher: &Arc<Fetcher>, context: &Arc<RequestContext>) -> Option<LeaderResult> {
    if !fetcher.asks_a_peer(context) {
        return None;
    }
    let owner = fetcher.cluster.as_ref()?.peers_for(context.request.key).into_iter().next()?;
    match Box::pin(ask(fetcher, context, &owner, Want::StoredAnswer, context.standing())).await? {
        (PeerReply::Answer(outcome), response) => {
            note_sharing(fetcher, context, outcome, &response);
            Some(relayed(response, outcome))
        }
        _ => None,
    }
}

/// A request with cookies has had a hit at the owner. The next one may then ask for the copy itself, as a stranger
/// would, which counts towards `hot_after` and lets this node choose its coding. A file in slices has no such copy.
fn note_sharing(
    fetcher: &Fetcher,
    context: &RequestContext,
    outcome: Outcome,
    response: &Response<OriginBody>,
) {
    let request = &context.request;
    let now = fetcher.clock.now();
    // The owner may have first been asked for a range of it.
    let most_unsliced = most_unsliced(fetcher, context, false);
    let is_whole = response.status() == StatusCode::OK
        && response.body().size_hint().exact().is_some_and(|length| length <= most_unsliced);
    if request.audience == Audience::Cookie
        && outcome.verdict == Verdict::Hit
        && is_whole
        && fetcher.sharing_of(request, now) == Sharing::Unknown
    {
        fetcher.sharing.note_shared(request, request.audience, now);
    }
}

/// Ends with a peer's answer, or gives the fetch back to go on to the origin.
pub async fn try_peers(mut fetch: FetchRequest) -> ControlFlow<LeaderResult, FetchRequest> {
    let fetcher = fetch.fetcher.clone();
    let context = fetch.context.clone();
    let scope = &fetch.permit.scope;
    let (Some(cluster), key) = (&fetcher.cluster, context.request.key) else {
        return ControlFlow::Continue(fetch);
    };
    let asked = fetcher.clock.now();
    // A URL that is not being shared gains nothing from a hop.
    if fetcher.hit_for_miss.is_set(&context.request, asked) || context.is_for_own_file() {
        return ControlFlow::Continue(fetch);
    }
    let want = if scope.partial { Want::Answer } else { Want::Copy };
    let owners = if scope.forwarded { cluster.peers_for(key) } else { Default::default() };
    for (choice, owner) in owners.iter().enumerate() {
        let Some((reply, response)) = ask_for_flight(&fetcher, &context, owner, want, &fetch.permit).await
        else {
            continue;
        };
        // The fault may lie in the owner's own way to the origin, so one more node tries.
        let is_cut_off = |reason| matches!(reason, Some(Reason::OriginUnreachable | Reason::OriginDown));
        if choice == 0 && matches!(&reply, PeerReply::Failed(outcome) if is_cut_off(outcome.reason)) {
            continue;
        }
        if fetch.stale.is_none() && !cluster.is_hot(key, 1 + fetch.permit.waiters()) {
            fetch.may_store = Err(Reason::Peer);
        }
        return ControlFlow::Break(take(fetch, reply, response, asked).await);
    }
    if fetch.stale.is_none()
        && !scope.partial
        && let Some(previous) = cluster.previous_owner(key)
        && let Some((reply @ PeerReply::Copy(..), response)) =
            ask(&fetcher, &context, &previous, Want::FreshCopy, context.standing()).await
    {
        return ControlFlow::Break(take(fetch, reply, response, asked).await);
    }
    ControlFlow::Continue(fetch)
}

/// As `ask`. If a reader joins the flight meanwhile, the owner is told by a reader's request that can cause no fetch.
async fn ask_for_flight(
    fetcher: &Arc<Fetcher>,
    context: &Arc<RequestContext>,
    owner: &Arc<Peer>,
    want: Want,
    flight: &Flight,
) -> Option<(PeerReply, Response<OriginBody>)> {
    let standing = context.standing();
    let mut asking = std::pin::pin!(ask(fetcher, context, owner, want, standing));
    if !standing.is_favoured() && context.priority() != Priority::Background {
        let hurrying = async {
            flight.hurried().await;
            tokio::time::sleep(HURRY_AFTER).await;
            ask(fetcher, context, owner, Want::FreshCopy, Standing::Reader).await;
        };
        tokio::select! {
            answer = &mut asking => return answer,
            () = hurrying => {}
        }
    }
    asking.await
}

async fn ask(
    fetcher: &Arc<Fetcher>,
    context: &Arc<RequestContext>,
    peer: &Arc<Peer>,
    want: Want,
    standing: Standing,
) -> Option<(PeerReply, Response<OriginBody>)> {
    let sent = fetcher.clock.now();
    let required = fetcher.cluster.as_ref()?.requirement()?;
    let mut request = PeerRequest::new(
        &context.request,
        context.route(),
        required,
        want,
        context.purpose.priority() == Priority::Background,
        standing,
    );
    request.is_timed = context.stopwatch().is_some();
    if let Some(trace) = &context.client().trace {
        request.continue_trace(trace);
    }
    fetcher.counters.add(Count::PeerRequests, 1);
    let asked = Instant::now();
    let _waiting = context.time(Step::Wait);
    let response = peer.call(peer::FETCH, encode(&request)).await;
    let mut response = response.inspect_err(|_| fetcher.counters.add(Count::PeerErrors, 1)).ok()?;
    let mut reply = PeerReply::take(response.headers_mut())?;
    if let (Some(theirs), Some(stopwatch)) = (peer::take_timing(response.headers_mut()), context.stopwatch())
    {
        stopwatch.add_from_peer(&theirs, asked);
    }
    if let PeerReply::Copy(_, copy) = &mut reply {
        copy.convert_times(sent);
    }
    let response = failover::guard(response, fetcher.clone(), context.clone(), want, &reply);
    Some((reply, response))
}

async fn take(
    fetch: FetchRequest,
    reply: PeerReply,
    response: Response<OriginBody>,
    asked: Time,
) -> LeaderResult {
    let context = fetch.context.clone();
    let _reading = context.time_body();
    hints::learn_from_peer(&fetch, &reply, &response, asked);
    match reply {
        PeerReply::Failed(outcome) => {
            fetch.failed(outcome.reason.unwrap_or(Reason::OriginUnreachable), outcome.origin_status)
        }
        _ if fetch.prefers_stale_to(response.status()) => {
            fetch.failed(Reason::OriginError, Some(response.status()))
        }
        PeerReply::Copy(outcome, copy) => {
            let withheld = copy.withheld.iter().filter_map(|name| name.parse().ok()).collect();
            let storable = Storable { terms: copy.terms, withheld };
            let result = store_response::with_body(fetch, response, storable, Some(copy)).await;
            let by_peer = matches!(result.fetched, Fetched::Shareable { .. }).then(|| by_peer(outcome));
            FetchResult { by_peer, ..result }
        }
        PeerReply::Answer(outcome) => match outcome.reason {
            // A range, or a file in slices, stays with its owner. It is no sign that the page has become private.
            None | Some(Reason::Partial | Reason::Purged | Reason::Superseded | Reason::Peer) => {
                relayed(response, outcome)
            }
            Some(_) if outcome.verdict == Verdict::Stale => relayed(response, outcome),
            Some(reason) if error_page::is_for_waiters(&fetch, &response) => {
                FetchResult { by_peer: Some(outcome), ..error_page::share(&fetch, response, reason).await }
            }
            Some(reason) => FetchResult {
                by_peer: Some(outcome),
                ..fetch.private(response.map(OriginBody::passed_on), reason)
            },
        },
    }
}

/// The owner's answer for this one request.
fn relayed(response: Response<OriginBody>, outcome: Outcome) -> LeaderResult {
    let status = response.status();
    let response = response.map(OriginBody::passed_on);
    let fetched = Fetched::private(response, status, Reason::Peer);
    FetchResult { by_peer: Some(by_peer(outcome)), ..FetchResult::new(fetched, Some(status)) }
}

fn by_peer(outcome: Outcome) -> Outcome {
    Outcome { reason: outcome.reason.or(Some(Reason::Peer)), ..outcome }
}
