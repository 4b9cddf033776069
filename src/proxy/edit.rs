//! The last stage: what every response gets, whether it is a hit, a miss, a pass or the edge's own.
//! The edits see the same request in each case.

use std::cell::Cell;
use std::time::Duration;

use http::{HeaderMap, StatusCode};

use super::error_pages;
use crate::body::Body;
use crate::config::matching::rule_index::Variance;
use crate::config::{OnResponse, Route};
use crate::deliver::Answer;
use crate::observe::{Reason, RequestId, Timing};
use crate::origin::ConfigSnapshot;
use crate::policy::Request;
use crate::policy::cache::{on_response, vary};
use crate::policy::forward::{alt_svc, cors, location, server_timing};
use crate::policy::request::access::mark_private;

/// A larger map is not worth keeping.
const MAX_SPARE_CAPACITY: usize = 128;

thread_local! {
    /// The map of the last request that was answered at once. It becomes the next hit's response, and hyper then parses
    /// a later request into it. So a hit allocates no map.
    static SPARE_HEADERS: Cell<Option<HeaderMap>> = const { Cell::new(None) };
}

/// An answer that is ready to be sent. It can be made only here, so none can miss the edits.
pub struct Edited(Answer);

/// `timing` gives the request's steps and its whole time so far.
#[inline]
pub fn edit(
    mut answer: Answer,
    request: &Request,
    snapshot: &ConfigSnapshot,
    timing: impl FnOnce() -> (Timing, Duration),
) -> Edited {
    let route = snapshot.route(request);
    let status = answer.response.status();
    if route.error_pages.replace_origins
        && status != StatusCode::OK
        && !matches!(
            answer.outcome.reason,
            Some(Reason::Redirect | Reason::Respond | Reason::Preflight | Reason::LoginRefused)
        )
    {
        error_pages::replace_if_shown(&mut answer.response, &request.headers, &route.error_pages);
    }
    let lacks_parameters = status.is_redirection()
        && !request.stripped_query().is_empty()
        && answer.response.extensions().get::<location::SawWholeQuery>().is_none();
    let headers = answer.response.headers_mut();
    if lacks_parameters {
        location::restore_query(request, route, &snapshot.config.sites, headers);
    }
    if !route.keying.headers.is_empty() || request.variance.is_some() {
        name_what_was_read(request, route, headers);
    }
    if let Some(settings) = &route.cors {
        cors::apply(settings, request, headers);
        vary::add_all(headers, cors::varies_by(settings, request));
    }
    if !route.keying.cookies.is_empty() {
        vary::add(headers, "Cookie");
    }
    alt_svc::remove_origins(headers);
    if snapshot.config.tls.http3 {
        alt_svc::announce_http3(request, &snapshot.config.server, headers);
    }
    if route.server_timing {
        let (timing, whole) = timing();
        server_timing::add(&answer.outcome, &timing, whole, headers);
    }
    stamp_and_apply_settings(&mut answer, route);
    let cannot_be_told = |variance: &Variance| {
        variance.is_private || (variance.by_client && snapshot.config.sites.all[route.site_id].marks_private)
    };
    if request.guarded.as_ref().is_some_and(|guarded| guarded.is_private)
        || request.variance.as_deref().is_some_and(cannot_be_told)
    {
        mark_private(answer.response.headers_mut());
    }
    Edited(answer)
}

/// A cache nearer the visitor must keep apart what we keep apart.
#[inline(never)]
fn name_what_was_read(request: &Request, route: &Route, response: &mut HeaderMap) {
    let keying = &route.keying;
    let by_conditions = request.variance.as_ref().map_or(&[][..], |variance| &variance.headers);
    let names =
        keying.headers.iter().chain(by_conditions.iter().filter(|name| !keying.headers.contains(name)));
    vary::add_all(
        response,
        names.filter(|name| !keying.written_by_edge.contains(name)).map(|name| name.as_str()),
    );
}

/// Its entry is chosen by the response as the origin sent it. So it comes before the other edits, as that is delivered.
#[inline]
pub fn by_on_response(answer: &mut Answer, entry: Option<&OnResponse>, may_be_personal: bool) {
    match entry {
        Some(entry) if may_be_personal => on_response::edit_personal(entry, answer.response.headers_mut()),
        Some(entry) => entry.response_headers.apply(answer.response.headers_mut()),
        None => {}
    }
}

/// `response_headers` comes after our own fields, so that it can change or remove those too.
#[inline]
fn stamp_and_apply_settings(answer: &mut Answer, route: &Route) {
    answer.outcome.stamp(answer.response.headers_mut());
    route.response_headers.apply(answer.response.headers_mut());
}

impl Edited {
    /// For a refusal that does not depend on the request's headers.
    pub(super) fn on_route(mut answer: Answer, route: &Route) -> Self {
        stamp_and_apply_settings(&mut answer, route);
        Self(answer)
    }

    /// For an answer that belongs to no site.
    pub fn without_site(mut answer: Answer) -> Self {
        answer.outcome.stamp(answer.response.headers_mut());
        Self(answer)
    }

    #[inline]
    pub(super) fn body(&self) -> &Body {
        self.0.response.body()
    }

    /// `id` is the request's in the log.
    #[inline]
    pub fn into_answer(mut self, id: RequestId) -> Answer {
        if self.0.response.status().as_u16() >= 400 {
            error_pages::add_request_id(&mut self.0.response, id);
        }
        self.0
    }
}

/// An empty map.
#[inline]
pub fn spare_headers() -> HeaderMap {
    SPARE_HEADERS.take().unwrap_or_default()
}

#[inline]
pub fn keep_as_spare(mut headers: HeaderMap) {
    if headers.capacity() <= MAX_SPARE_CAPACITY {
        headers.clear();
        SPARE_HEADERS.set(Some(headers));
    }
}
