//! Room for a stream: a tunnel, an event stream or a gRPC call. One may stay for hours and is not dropped for being
//! quiet, so streams together have a ceiling on memory, on descriptors and on connections. Past it only new ones are refused.

use http::Response;

use super::{Fetcher, RequestContext};
use crate::memory::{Part, Slack};
use crate::net::{Slot, descriptors};
use crate::observe::Reason;
use crate::origin::OriginBody;
use crate::policy::headers::fields;

/// What the origin's side holds while it is quiet. For a tunnel, that is little more than a socket.
const TUNNEL: u64 = 8 << 10;
const RESPONSE_STREAM: u64 = 16 << 10;

/// A tunnel keeps its visitor's connection to itself, so a quarter of `limits.connections` is left for others.
pub fn allow_tunnel(fetcher: &Fetcher, context: &RequestContext) -> Result<Slot, Reason> {
    let connections = context.snapshot.config.limits.connections;
    let counted = fetcher.tunnels.token();
    if fetcher.tunnels.len() > connections - connections / 4 {
        return Err(refusal("`limits.connections`"));
    }
    Ok(enter(fetcher, context, TUNNEL)?.with(counted))
}

/// Moves an event stream or a gRPC call from the site's fetches to its streams, so that it cannot starve pages.
pub fn allow_stream(
    fetcher: &Fetcher,
    context: &RequestContext,
    response: &mut Response<OriginBody>,
) -> Result<(), Reason> {
    if fields::is_event_stream(response.headers()) || fields::is_grpc(response.headers()) {
        response.body_mut().hold(enter(fetcher, context, RESPONSE_STREAM)?);
        response.body_mut().allow_silence(context.snapshot.config.server.idle_timeout);
    }
    Ok(())
}

fn enter(fetcher: &Fetcher, context: &RequestContext, bytes: u64) -> Result<Slot, Reason> {
    if !descriptors::has_room_for_stream() {
        return Err(refusal("the limit on open files"));
    }
    let slot = context.upstream().limits.enter_stream()?;
    let mut charge = fetcher.store.budget.charge(Part::Streams, 0);
    if !charge.try_grow_within(bytes, Slack::None) {
        return Err(refusal("`cache.visitor_memory`"));
    }
    Ok(slot.with(charge))
}

fn refusal(limit: &str) -> Reason {
    tracing::warn!("cannot open more tunnels or streams for now: they have their whole share of {limit}");
    Reason::Overloaded
}
