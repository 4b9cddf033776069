//! Sending a request to the origin as it is. Its response goes to that client alone, and is not stored.

use http::Response;

use super::{Call, Fetcher, LeaderResult};
use crate::flight::{FetchResult, Fetched};
use crate::observe::Reason;
use crate::origin::{OriginBody, OriginRequest, Received, Upload};
use crate::policy::forward::forwarding;
use crate::policy::headers::fields;

pub async fn forward(fetcher: &Fetcher, call: &Call, upload: Upload) -> Result<Received, Reason> {
    call.admit()?;
    let (request, server) = (&call.request, &call.snapshot.config.server);
    let headers = || forwarding::headers_to_pass(request, call.route(), server, &fetcher.name);
    let (content, target, priority) = (request.content.as_deref(), &request.target, call.priority());
    call.upstream()
        .send(OriginRequest {
            method: content.map_or(&request.method, |content| &content.method).clone(),
            content: content.map(|content| &content.bytes),
            target,
            headers: &headers,
            spelling: call.manner.spelling.as_ref(),
            keeps_header_case: call.sees_header_case(),
            upload,
            pinned: call.manner.pinned.clone(),
            is_upgrade: request.upgrade.is_some(),
            takes_trailers: call.route().upstream.http2 && fields::takes_trailers(&request.headers),
            priority,
            client: request.arrival.client,
            first_origin: None,
        })
        .await
}

/// Forwards a GET or HEAD that may not add to the store, for `reason`.
pub async fn pass(fetcher: &Fetcher, call: &Call, reason: Reason) -> LeaderResult {
    let mut response = match forward(fetcher, call, Upload::none()).await {
        Ok((response, _)) => response,
        Err(failure) => return FetchResult::new(Fetched::Failed(failure), None),
    };
    let status = response.status();
    let fetched = match allow_stream(call, &mut response) {
        Ok(()) if status.is_informational() => Fetched::Failed(Reason::OriginUnreachable),
        Ok(()) => Fetched::private(response.map(OriginBody::passed_on), status, reason),
        Err(failure) => Fetched::Failed(failure),
    };
    FetchResult::new(fetched, Some(status))
}

/// Moves an event stream or a gRPC call from the site's fetches to its streams, so that it cannot starve pages.
pub fn allow_stream(call: &Call, response: &mut Response<OriginBody>) -> Result<(), Reason> {
    if fields::is_event_stream(response.headers())
        || (call.route().upstream.http2 && fields::is_grpc(response.headers()))
    {
        response.body_mut().hold(call.upstream().limits.enter_stream()?);
        response.body_mut().allow_silence(call.snapshot.config.server.idle_timeout);
    }
    Ok(())
}
