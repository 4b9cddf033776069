//! A request that missed and goes to the origin whole: a personal one, or a HEAD. Its answer is its own. But that answer
//! shows whether a stranger's fetch of the URL would be worth making.

use std::sync::Arc;

use http::{Method, Response, StatusCode};
use http_body::Body as _;

use super::assess::{SMALL_OBJECT, assess, sliced_length};
use super::pass::{forward, own_result};
use super::{Fetcher, LeaderResult, RequestContext};
use crate::clock::Time;
use crate::flight::{FetchResult, Fetched, Sharing};
use crate::observe::Reason;
use crate::origin::{OriginBody, Upload};
use crate::policy::cache::freshness::FreshnessInfo;
use crate::policy::cache::{browser_ttl, storability};
use crate::policy::forward::preconditions::IfMatch;
use crate::policy::headers::range;
use crate::policy::{Audience, Request};

/// `reason` is why its answer is its own. If the result says `prefetch`, the URL is to be fetched as a stranger.
pub async fn fetch_own(fetcher: &Fetcher, context: &Arc<RequestContext>, reason: Reason) -> LeaderResult {
    let (mut response, requested) = match forward(fetcher, context, Upload::none(), &IfMatch::AsSent).await {
        Ok(received) => received,
        Err(failure) => return FetchResult::new(Fetched::Failed(failure), None),
    };
    let request = &context.request;
    let now = fetcher.clock.now();
    let status = match response.status() {
        StatusCode::PARTIAL_CONTENT | StatusCode::NOT_MODIFIED => StatusCode::OK,
        status => status,
    };
    let assess_for =
        |context: &RequestContext| assess(fetcher, context, status, response.headers(), requested);
    // Most personal answers say that they are, and then there is no need to make the stranger's request.
    let reason = assess_for(context).err().unwrap_or(reason);
    let for_stranger = (reason == Reason::Head || reason == request.audience.reason())
        .then(|| context.for_store())
        .and_then(|stranger| Some((assess_for(&stranger).ok()?.terms, stranger)));

    if request.audience.is_personal() && !storability::is_server_failure(status) {
        match for_stranger {
            Some(_) => fetcher.hit_for_miss.clear(request),
            None => fetcher.hit_for_miss.set(request, now),
        }
    }
    let mut prefetch = false;
    if let Some((terms, stranger)) = for_stranger.filter(|_| status.as_u16() < 400) {
        prefetch = may_be_repeated(request, &terms)
            && plan_strangers_fetch(fetcher, &stranger, &response, &terms, now);
        browser_ttl::apply(context.route(), &terms, true, response.headers_mut(), fetcher.clock.on_wall(now));
    }
    let mut result = own_result(context, response, reason);
    if let Fetched::Private { prefetch: wanted, .. } = &mut result.fetched {
        *wanted = prefetch;
    }
    result
}

fn may_be_repeated(request: &Request, terms: &FreshnessInfo) -> bool {
    // A GET would use up a one-time link that a mail scanner has only looked at.
    request.method != Method::HEAD
        // RFC 9111, 3.5: the answer to credentials would have been storable only if it said so.
        && (request.audience != Audience::Credentials || terms.shared_with_credentials)
}

/// True if it is to be made now. A large body is not fetched with nobody to read it, so the next request fetches that.
fn plan_strangers_fetch(
    fetcher: &Fetcher,
    stranger: &RequestContext,
    response: &Response<OriginBody>,
    terms: &FreshnessInfo,
    now: Time,
) -> bool {
    let route = stranger.route();
    // Only strangers could take any other copy, and they fetch for themselves.
    if !terms.admits(Audience::Cookie, route)
        || fetcher.sharing.get(&stranger.request, now) == Sharing::Refused
    {
        return false;
    }
    let whole_length = range::content_range(response.headers()).map(|(_, length)| length);
    let length = whole_length.or(response.body().size_hint().exact()).unwrap_or(0);
    let max_body = fetcher.store.max_body(&route.site, StatusCode::OK);
    if length <= SMALL_OBJECT.min(max_body) {
        return true;
    }
    if length <= max_body || sliced_length(fetcher, stranger, response, whole_length, true).is_some() {
        fetcher.sharing.note_shared(&stranger.request, terms.widest_audience(route), now);
    }
    false
}
