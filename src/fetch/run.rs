//! One fetch, from choosing a source to the response's head.
//!
//! ```text
//!   a peer ──has it─────────────────────────────────────────────────────► store
//!      ▼
//!   origin ──no answer, or an error with a copy to fall back on──► failed
//!    │ ▲
//!    │ └── the old copy was purged meanwhile, or is not what the origin has ─┐
//!    ├──304, or 200 to HEAD──► merge with the old copy ──────────────────────┴─► store
//!    └──anything else────────► may it be stored? ──yes──► store
//!                                     └──no──► private to the leader
//! ```

use std::ops::ControlFlow;

use http::{Method, StatusCode, header};
use http_body::Body as _;

use super::assess::{SMALL_OBJECT, assess, sliced_length};
use super::origin::{self, Asking};
use super::streams::allow_stream;
use super::{FetchRequest, LeaderResult, Purpose, error_page, peer, revalidate, slice, store_response};
use crate::flight::{FetchResult, Fetched};
use crate::observe::Reason;
use crate::origin::{OriginBody, Received};
use crate::policy::cache::storability;
use crate::policy::headers::range;
use crate::store::Object;

pub async fn run(mut fetch: FetchRequest) -> LeaderResult {
    if let Purpose::Slice(slice) = &fetch.context.purpose {
        return Box::pin(slice::fetch(&fetch, slice)).await;
    }
    if fetch.fetcher.cluster.is_some() {
        match Box::pin(peer::try_peers(fetch)).await {
            ControlFlow::Break(result) => return result,
            ControlFlow::Continue(unanswered) => fetch = unanswered,
        }
    }
    if let Err(reason) = fetch.context.admit() {
        return fetch.failed(reason, None);
    }
    let mut validating = revalidate::candidate(&fetch);
    loop {
        let method = method(&fetch, validating.as_deref());
        let (response, requested) = match send(&fetch, method.clone(), validating.as_deref()).await {
            Ok(received) => received,
            Err(reason) => return fetch.failed(reason, None),
        };
        let status = response.status();
        if fetch.prefers_stale_to(status) {
            return fetch.failed(Reason::OriginError, Some(status));
        }
        let is_update =
            status == StatusCode::NOT_MODIFIED || (method == Method::HEAD && !status.is_server_error());
        match validating.take() {
            Some(old) if is_update => match revalidate::merge(&fetch, &old, &response) {
                Some(merged) => return revalidate::store(&fetch, &old, &response, merged, requested),
                // A purge may have killed the old copy. The body is asked for again under a lease that is newer than it.
                None => fetch.lease = fetch.fetcher.store.ledger.sequence(),
            },
            _ if method == Method::HEAD => {
                let refusal =
                    assess(&fetch.fetcher, &fetch.context, status, response.headers(), requested).err();
                return fetch.private(response.map(OriginBody::passed_on), refusal.unwrap_or(Reason::Method));
            }
            _ => return accept(fetch, (response, requested)).await,
        }
    }
}

/// A HEAD is fetched as a GET, so that it fills the cache, unless it can refresh a copy as it is.
fn method(fetch: &FetchRequest, validating: Option<&Object>) -> Method {
    let as_asked = validating.map_or(fetch.expects_to_pass, revalidate::can_refresh_by_head);
    if as_asked { fetch.context.request.method.clone() } else { Method::GET }
}

async fn send(fetch: &FetchRequest, method: Method, validating: Option<&Object>) -> Result<Received, Reason> {
    let range = fetch.permit.scope.partial;
    let asking = Asking { gzip: fetch.offers_gzip, conditions: fetch.expects_to_pass, range };
    let mut headers = origin::headers(&fetch.fetcher, &fetch.context, asking);
    if let Some(old) = validating {
        revalidate::add_validators(old, &mut headers);
    }
    origin::send(&fetch.fetcher, &fetch.context, method, headers, None, Some(&fetch.permit)).await
}

/// Takes a response that has a body of its own, and stores it if it may be.
pub async fn accept(fetch: FetchRequest, (mut response, requested): Received) -> LeaderResult {
    let fetcher = &fetch.fetcher;
    let context = &fetch.context.clone();
    let _reading = context.time_body();
    let origin_status = response.status();
    if origin_status.is_informational()
        || (origin_status == StatusCode::NOT_MODIFIED && !fetch.expects_to_pass)
    {
        return fetch.failed(Reason::OriginUnreachable, Some(origin_status));
    }
    let part = if origin_status == StatusCode::PARTIAL_CONTENT {
        range::content_range(response.headers())
    } else {
        None
    };
    let whole_length = part.as_ref().map(|(_, length)| *length);
    let is_whole = part.is_none_or(|(part, length)| {
        part == (0..length) && response.body().size_hint().exact() == Some(length)
    });
    let status = if whole_length.is_some() { StatusCode::OK } else { origin_status };
    let (reason, prefetch) = match assess(fetcher, context, status, response.headers(), requested) {
        Ok(storable)
            if !fetch.expects_to_pass
                && let Some(length) = sliced_length(fetcher, context, &response, whole_length, is_whole) =>
        {
            return store_response::sliced(&fetch, response, length, &storable);
        }
        Ok(storable) if is_whole => {
            if whole_length.is_some() {
                *response.status_mut() = status;
                response.headers_mut().remove(header::CONTENT_RANGE);
            }
            let result = Box::pin(store_response::with_body(fetch, response, storable, None)).await;
            return FetchResult { origin_status: Some(origin_status), ..result };
        }
        Ok(_) => {
            let most = SMALL_OBJECT.min(context.snapshot.config.cache.max_object);
            // An origin that answers even a plain GET with a range would be prefetched from without end.
            let is_worth_fetching =
                fetch.permit.scope.partial && whole_length.is_some_and(|length| length <= most);
            (Reason::Partial, is_worth_fetching && !storability::is_attachment(response.headers()))
        }
        Err(reason) if error_page::is_for_waiters(&fetch, &response) => {
            return Box::pin(error_page::share(&fetch, response, reason)).await;
        }
        Err(reason) => (reason, false),
    };
    if let Err(reason) = allow_stream(fetcher, context, &mut response) {
        return FetchResult::new(Fetched::Failed(reason), Some(origin_status));
    }
    let mut result = fetch.private(response.map(OriginBody::passed_on), reason);
    if let Fetched::Private { prefetch: wanted, .. } = &mut result.fetched {
        *wanted = prefetch;
    }
    result
}
