//! The owner's side of a peer's request. It goes through the cache like a visitor's, with the same coalescing.

use std::sync::Arc;
use std::time::Instant;

use http::{Response, header};

use super::{Proxy, esi, synthetic};
use crate::body::Body;
use crate::cache::{Failure, Served, Source};
use crate::cluster::Cluster;
use crate::cluster::peer::{CopyDetails, PeerReply, PeerRequest, Want, attach_timing};
use crate::deliver::Answer;
use crate::fetch::{Purpose, RequestContext};
use crate::observe::{Count, Outcome, Reason, Stopwatch, Verdict};
use crate::origin::ConfigSnapshot;
use crate::store::Meta;

/// `None` declines, and the peer then asks its next choice.
pub async fn answer_peer(
    proxy: &Proxy,
    cluster: &Arc<Cluster>,
    snapshot: Arc<ConfigSnapshot>,
    message: &[u8],
) -> Option<Response<Body>> {
    let arrived = proxy.cache.clock.now();
    let stopwatch = Stopwatch::new(Instant::now());
    let asked: PeerRequest = serde_json::from_slice(message).ok()?;
    let _load = cluster.admit(asked.position).await?;
    let want = asked.want;
    let is_timed = asked.is_timed;
    let purpose = if asked.background { Purpose::WarmUp } else { Purpose::Visitor };
    let standing = asked.standing;
    let request = asked.into_request(&snapshot.config)?;
    if standing.is_favoured() {
        proxy.cache.flights.hurry(request.key);
    }
    let context = RequestContext::of_peer(snapshot, request, purpose, standing, stopwatch.clone());
    let (mut reply, mut response) = match reply(proxy, &context, want).await {
        // An event stream could last for hours, and would hold a place at the origin on two nodes.
        Ok((PeerReply::Answer(Outcome { reason: Some(Reason::EventStream), .. }), _)) => return None,
        Ok(replied) => replied,
        Err(failure) => (PeerReply::Failed(failure.outcome), synthetic::error_page(failure).response),
    };
    if let PeerReply::Copy(_, details) = &mut reply {
        details.arrived = arrived;
    }
    reply.attach(response.headers_mut());
    if is_timed {
        attach_timing(&stopwatch.read().0, response.headers_mut());
    }
    proxy.cache.counters.add(Count::PeerRequestsServed, 1);
    Some(response)
}

async fn reply(
    proxy: &Proxy,
    context: &Arc<RequestContext>,
    want: Want,
) -> Result<(PeerReply, Response<Body>), Failure> {
    let Served { source, outcome, withheld } = proxy.cache.get(context).await?;
    if want == Want::FreshCopy && outcome.verdict != Verdict::Hit {
        return Err(Failure::new(Reason::OnlyIfCached, Outcome::new(Verdict::Miss)));
    }
    let copy = |meta: &Meta, body| {
        let details = CopyDetails {
            withheld: withheld.keys().map(ToString::to_string).collect(),
            ..CopyDetails::of(meta)
        };
        let mut response = meta.response(body);
        response.headers_mut().extend(withheld.clone());
        Ok((PeerReply::Copy(outcome, Box::new(details)), response))
    };
    let wants_copy = matches!(want, Want::Copy | Want::FreshCopy);
    let is_template = |source: &Source| match source {
        Source::Object(object) => {
            object.content.slicing().is_none() && esi::may_be_template(context.route(), object)
        }
        _ => esi::marked(context.route(), source).is_some(),
    };
    match source {
        // A file in slices stays with its owner.
        Source::Object(object) if wants_copy && object.content.slicing().is_none() => {
            copy(&object.meta, Body::stored(&object.content))
        }
        Source::Filling(meta, _, reader) if wants_copy => copy(&meta, Body::stream(reader)),
        // The node that has the visitor assembles the page.
        source if is_template(&source) => {
            let mut response = esi::whole(source);
            response.headers_mut().extend(withheld);
            Ok((PeerReply::Answer(outcome), response))
        }
        source => {
            let Answer { mut response, outcome, .. } =
                proxy.deliverer.deliver(context, Served { source, outcome, withheld }).await?;
            response.headers_mut().insert(header::AGE, outcome.age.into());
            Ok((PeerReply::Answer(outcome), response))
        }
    }
}
