//! A request that has yet to be answered. It is counted and logged from its one outcome.

use std::sync::Arc;
use std::time::Instant;

use http::{Method, Response, StatusCode, Version, header};
use hyper::upgrade::OnUpgrade;

use super::entry::{Deferred, Entry, count_sent};
use super::tracked::Tracked;
use super::tunnel;
use crate::body::Body;
use crate::clock::Time;
use crate::deliver::Answer;
use crate::observe::{Logged, Outcome, Reason, SLOW_THRESHOLD, SiteCounters, Stopwatch, Timing, Verdict};
use crate::policy::Arrival;
use crate::policy::headers::fields;
use crate::proxy::Edited;
use crate::server::ServerContext;
use crate::server::conn::activity::Open;

/// What the log has for a request that got no answer, as nginx's does. It is never sent.
const VISITOR_LEFT: StatusCode = match StatusCode::from_u16(499) {
    Ok(status) => status,
    Err(_) => StatusCode::BAD_REQUEST,
};

/// What is kept of a request until it is answered.
pub struct Pending {
    pub open: Open,
    /// Its position in `Sites::all`, once that is known.
    pub site: Option<usize>,
    pub method: Method,
    pub version: Version,
    /// Whether its body will reach the socket as it is, without encryption or frames.
    pub verbatim: bool,
    pub arrival: Arrival,
    pub arrived: Time,
    pub started: Instant,
    pub logged: Option<Logged>,
    /// Given once it has to wait.
    pub stopwatch: Option<Arc<Stopwatch>>,
    pub upgrade: Option<OnUpgrade>,
}

/// A request whose answer has to be waited for. If it is dropped first, its visitor has left, and it is logged as that:
/// the slowest requests are those on which people give up.
pub struct Waiting {
    /// Absent once it has been answered.
    unanswered: Option<Unanswered>,
    server: Arc<ServerContext>,
    site: Option<Arc<SiteCounters>>,
}

struct Unanswered {
    logged: Logged,
    stopwatch: Arc<Stopwatch>,
    arrival: Arrival,
    arrived: Time,
}

impl Waiting {
    /// It keeps what `pending` has for the log, until `finish` gives that back.
    pub fn new(pending: &mut Pending, server: Arc<ServerContext>, site: Option<Arc<SiteCounters>>) -> Self {
        let unanswered = pending.stopwatch.clone().and_then(|stopwatch| {
            Some(Unanswered {
                logged: pending.logged.take()?,
                stopwatch,
                arrival: pending.arrival,
                arrived: pending.arrived,
            })
        });
        Self { unanswered, server, site }
    }

    pub fn finish(mut self, mut pending: Pending, edited: Edited) -> Response<Tracked> {
        if let Some(unanswered) = self.unanswered.take() {
            pending.logged = Some(unanswered.logged);
        }
        pending.finish(edited, &self.server, self.site.as_ref())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some(Unanswered { logged, stopwatch, arrival, arrived }) = self.unanswered.take() {
            let outcome = Outcome::new(Verdict::Miss).because(Reason::VisitorLeft);
            let entry = Entry { logged, arrival, arrived, status: VISITOR_LEFT, outcome, is_stream: false };
            entry.record(&self.server, self.site.as_deref(), 0, stopwatch.read());
        }
    }
}

impl Pending {
    pub fn finish(
        self,
        edited: Edited,
        server: &Arc<ServerContext>,
        site: Option<&Arc<SiteCounters>>,
    ) -> Response<Tracked> {
        let mut answer = edited.into_answer(self.arrival.id);
        answer.fit_to(&self.method);
        let Answer { mut response, outcome, tunnel } = answer;
        let status = response.status();
        let took = self.started.elapsed();
        server.counters.answered(&outcome, status, took);
        if let Some(site) = site {
            site.own.answered(&outcome, status, took);
        }
        if self.verbatim && status == StatusCode::OK {
            server.mirrors.notice(response.body().pieces());
        }
        if let (Some(origin), Some(client)) = (tunnel, self.upgrade) {
            tunnel::start(client, *origin, self.open.activity(), server);
        }
        if must_close(self.version, &self.method, &response, outcome.reason) {
            response.headers_mut().insert(header::CONNECTION, http::HeaderValue::from_static("close"));
            if self.version == Version::HTTP_10 {
                // Otherwise hyper adds `keep-alive`, if the client has asked for it.
                *response.version_mut() = Version::HTTP_10;
            }
        }
        self.open.activity().spell_next_head(&mut response);
        let entry = |logged, is_stream| Entry {
            logged,
            arrival: self.arrival,
            arrived: self.arrived,
            status,
            outcome,
            is_stream,
        };
        let deferred = match response.body().length_if_sent_at_once() {
            // It is as good as sent, and needs nothing kept for later.
            Some(length) => {
                let site = site.map(Arc::as_ref);
                count_sent(server, site, length);
                if let Some(logged) = self.logged
                    && (logged.goes_to_access_log()
                        || logged.trace().is_some()
                        || took >= SLOW_THRESHOLD
                        || server.tail.is_watched())
                {
                    let timing =
                        self.stopwatch.map_or((Timing::default(), took), |stopwatch| stopwatch.read());
                    entry(logged, false).record(server, site, length, timing);
                }
                None
            }
            None => {
                let stopwatch = self.stopwatch.unwrap_or_else(|| Stopwatch::new(self.started));
                stopwatch.begin_sending();
                // A gRPC call cannot be told from a stream, so it is slow only if its head was.
                let is_stream = fields::is_event_stream(response.headers())
                    || (took < SLOW_THRESHOLD && fields::is_grpc(response.headers()));
                let entry = self.logged.map(|logged| entry(logged, is_stream));
                Some(Arc::new(Deferred {
                    entry,
                    stopwatch,
                    server: server.clone(),
                    site: site.cloned(),
                    sent: 0.into(),
                }))
            }
        };
        response.map(|body| Tracked::new(body, self.open, deferred, &server.budget))
    }
}

#[inline]
fn must_close(version: Version, method: &Method, response: &Response<Body>, reason: Option<Reason>) -> bool {
    // HTTP/1.0 has no chunks, so only the close can end such a body.
    let ends_by_close =
        version == Version::HTTP_10 && method != Method::HEAD && response.body().remaining().is_none();
    ends_by_close
        || matches!(response.status(), StatusCode::PAYLOAD_TOO_LARGE | StatusCode::REQUEST_TIMEOUT)
        || matches!(reason, Some(Reason::BadRequest | Reason::RequestHeadTooLarge | Reason::Overloaded))
}
