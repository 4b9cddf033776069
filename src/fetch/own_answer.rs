//! A request that missed and goes to the origin whole: a personal one, a HEAD, or one with trackers under hit-for-miss.
//! Its answer is its own. But that answer shows whether a stranger's fetch of the URL would be worth making.

use std::sync::Arc;

use http::{HeaderMap, Method, Response, StatusCode};
use http_body::Body as _;

use super::assess::{SMALL_OBJECT, assess, sliced_length};
use super::pass::{forward, own_result};
use super::{Fetcher, LeaderResult, RequestContext};
use crate::clock::Time;
use crate::config::Route;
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
    let for_stranger = (matches!(
        reason,
        Reason::Head | Reason::RequestCookie | Reason::RequestQuery | Reason::Authorization
    ))
    .then(|| context.for_store())
    .and_then(|stranger| Some((assess_for(&stranger).ok()?.terms, stranger)));

    if request.audience.is_personal() && !storability::is_server_failure(status) {
        match for_stranger {
            Some(_) => fetcher.hit_for_miss.clear(request),
            None => fetcher.hit_for_miss.set(request, now),
        }
    }
    let is_storable = for_stranger.is_some();
    let mut prefetch = false;
    if let Some((terms, stranger)) = for_stranger.filter(|_| status.as_u16() < 400) {
        prefetch = may_be_repeated(request, &terms, response.headers(), context.route())
            && plan_strangers_fetch(fetcher, &stranger, &response, &terms, now);
        browser_ttl::apply(context.route(), &terms, true, response.headers_mut(), fetcher.clock.on_wall(now));
    }
    // The answer may depend on its trackers, so only a fetch without them can show that the page is stored again.
    if request.has_more_than_stranger(context.route())
        && fetcher.hit_for_miss.is_set(request, now)
        && (!is_storable || prefetch || fetcher.sharing_of(request, now) == Sharing::Refused)
    {
        fetcher.hit_for_miss.set(request, now);
    }
    let mut result = own_result(fetcher, context, response, reason);
    if let Fetched::Private { prefetch: wanted, .. } = &mut result.fetched {
        *wanted = prefetch;
    }
    result
}

/// Whether it is safe, and of use, to ask for the URL again as a stranger.
fn may_be_repeated(request: &Request, terms: &FreshnessInfo, response: &HeaderMap, route: &Route) -> bool {
    // A GET would use up a one-time link that a mail scanner has only looked at.
    if request.method == Method::HEAD || storability::is_attachment(response) {
        return false;
    }
    match request.audience {
        Audience::Stranger | Audience::Unusual => terms.expires > terms.received,
        // Only strangers could take any other copy, and they fetch for themselves.
        Audience::Cookie | Audience::Session => terms.admits(Audience::Cookie, route),
        // RFC 9111, 3.5: the answer to credentials would have been storable only if it said so.
        Audience::Credentials => terms.admits(Audience::Cookie, route) && terms.shared_with_credentials,
    }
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
    if fetcher.sharing_of(&stranger.request, now) == Sharing::Refused {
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
