//! Sending a request to the origin as it is. Its response goes to that client alone, and is not stored.

use http::Response;

use super::{Fetcher, LeaderResult, RequestContext};
use crate::flight::{FetchResult, Fetched};
use crate::observe::Reason;
use crate::origin::{OriginBody, OriginRequest, Received, Upload};
use crate::policy::forward::forwarding;
use crate::policy::headers::fields;

pub async fn forward(
    fetcher: &Fetcher,
    context: &RequestContext,
    upload: Upload,
) -> Result<Received, Reason> {
    context.admit()?;
    let request = &context.request;
    let server = &context.snapshot.config.server;
    let headers = || forwarding::headers_to_pass(request, context.route(), server, &fetcher.name);
    let content = request.content.as_deref();
    let target = &request.target;
    let priority = context.priority();
    context
        .upstream()
        .send(OriginRequest {
            method: content.map_or(&request.method, |content| &content.method).clone(),
            content: content.map(|content| &content.bytes),
            target,
            headers: &headers,
            spelling: context.client.spelling.as_ref(),
            keeps_header_case: context.sees_header_case(),
            upload,
            pinned: context.client.pinned.as_ref(),
            is_upgrade: request.upgrade.is_some(),
            takes_trailers: context.route().upstream.http2 && fields::takes_trailers(&request.headers),
            priority,
            client: request.arrival.client,
            first_origin: None,
        })
        .await
}

/// Forwards a GET or HEAD that may not add to the store, for `reason`.
pub async fn pass(fetcher: &Fetcher, context: &RequestContext, reason: Reason) -> LeaderResult {
    let mut response = match forward(fetcher, context, Upload::none()).await {
        Ok((response, _)) => response,
        Err(failure) => return FetchResult::new(Fetched::Failed(failure), None),
    };
    let status = response.status();
    let fetched = match allow_stream(context, &mut response) {
        Ok(()) if status.is_informational() => Fetched::Failed(Reason::OriginUnreachable),
        Ok(()) => Fetched::private(response.map(OriginBody::passed_on), status, reason),
        Err(failure) => Fetched::Failed(failure),
    };
    FetchResult::new(fetched, Some(status))
}

/// Moves an event stream or a gRPC call from the site's fetches to its streams, so that it cannot starve pages.
pub fn allow_stream(context: &RequestContext, response: &mut Response<OriginBody>) -> Result<(), Reason> {
    if fields::is_event_stream(response.headers())
        || (context.route().upstream.http2 && fields::is_grpc(response.headers()))
    {
        response.body_mut().hold(context.upstream().limits.enter_stream()?);
        response.body_mut().allow_silence(context.snapshot.config.server.idle_timeout);
    }
    Ok(())
}
