//! Asking the origin for a response that may be stored.

use http::{HeaderMap, Method, header};

use super::{Fetcher, RequestContext};
use crate::observe::Reason;
use crate::origin::{OriginRequest, Received, Upload};
use crate::policy::forward::forwarding;
use crate::policy::headers::{encoding, fields};

/// What the origin is asked beyond the plain request.
#[derive(Clone, Copy, Default)]
pub struct Asking {
    pub gzip: bool,
    /// Whether the client's conditions go with it.
    pub conditions: bool,
    /// Whether the client's range does.
    pub range: bool,
}

pub fn headers(fetcher: &Fetcher, context: &RequestContext, asking: Asking) -> HeaderMap {
    let route = context.route();
    let server = &context.snapshot.config.server;
    let mut headers = forwarding::headers_for_cache(&context.request, route, server, &fetcher.name);
    fields::remove_where(&mut headers, |name| match *name {
        header::IF_NONE_MATCH | header::IF_MODIFIED_SINCE => !asking.conditions,
        header::RANGE | header::IF_RANGE => !asking.range,
        _ => false,
    });
    if route.request_headers.set.iter().all(|(name, _)| name != header::ACCEPT_ENCODING) {
        headers.insert(header::ACCEPT_ENCODING, encoding::offer(asking.gzip));
    }
    headers
}

/// Sends a read. `first_origin` is tried first, in place of the one whose turn it is.
pub fn send<'a>(
    context: &'a RequestContext,
    method: Method,
    headers: &'a (dyn Fn() -> HeaderMap + Sync),
    first_origin: Option<usize>,
) -> impl Future<Output = Result<Received, Reason>> + 'a {
    let target = &context.request.target;
    let priority = context.priority();
    let content = context.request.content.as_deref();
    context.upstream().send(OriginRequest {
        method: content.map_or(method, |content| content.method.clone()),
        content: content.map(|content| &content.bytes),
        target,
        headers,
        spelling: context.client.spelling.as_ref(),
        keeps_header_case: context.sees_header_case(),
        upload: Upload::none(),
        pinned: context.client.pinned.as_ref(),
        is_upgrade: false,
        takes_trailers: false,
        priority,
        client: context.request.arrival.client,
        first_origin,
    })
}
