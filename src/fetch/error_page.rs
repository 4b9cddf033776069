//! A server error that may not be stored is still given to the requests that waited for it, unless it may be
//! personal. So they get the origin's own page and `Retry-After`, and the origin gets no more requests.

use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode, header};

use super::{FetchRequest, LeaderResult};
use crate::body::{Bounds, SEGMENT, Stop, collect};
use crate::flight::{ErrorPage, Fetched};
use crate::memory::Part;
use crate::observe::Reason;
use crate::origin::OriginBody;
use crate::policy::cache::storability;
use crate::policy::cache::vary::Variant;

const BODY_TIMEOUT: Duration = Duration::from_secs(5);

pub fn is_for_waiters(fetch: &FetchRequest, response: &Response<OriginBody>) -> bool {
    // A 500 is often a stack trace that quotes the request. With `Retry-After` it is a page made for everyone.
    let is_planned = response.status() != StatusCode::INTERNAL_SERVER_ERROR
        || response.headers().contains_key(header::RETRY_AFTER);
    storability::is_server_failure(response.status())
        && is_planned
        && fetch.permit.waiters() > 0
        && !storability::may_be_personal(fetch.context.request.audience, response.headers())
}

/// A page that is too large or too slow to read whole goes to the leader alone.
pub async fn share(fetch: &FetchRequest, response: Response<OriginBody>, reason: Reason) -> LeaderResult {
    let (parts, mut rest) = response.into_parts();
    let mut reserved = fetch.fetcher.store.budget.charge(Part::Downloads, 0);
    let mut collected =
        collect(&mut rest, Bounds { limit: SEGMENT, timeout: BODY_TIMEOUT }, &mut reserved).await;
    if let Err(Stop::Broken(_)) = collected.end {
        return fetch.failed(Reason::OriginError, Some(parts.status));
    }
    let is_whole = collected.end.is_ok();
    let body = reserved.attach_as_it_is(collected.take_bytes());
    let headers = parts.headers.clone();
    let mut result = fetch.private(Response::from_parts(parts, rest.passed_on_after(body.clone())), reason);
    if is_whole && let Fetched::Private { error_page, .. } = &mut result.fetched {
        let variant = Variant::of(&fetch.context.request, fetch.context.route(), &headers, fetch.offers_gzip);
        *error_page = Some(Arc::new(ErrorPage { headers, body, variant }));
    }
    result
}
