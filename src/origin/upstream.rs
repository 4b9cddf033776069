//! Sending one request to a route's origins. It moves on to the next when one does not accept a
//! connection, and is repeated at most once after it may have been sent, and only if that is safe.

use std::error::Error;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body::Body;
use hyper::body::Incoming;
use smallvec::SmallVec;

use super::health::Attempt;
use super::transport::connect::{MAX_HEADER_LINES, USUAL_HEADER_LINES};
use super::transport::{Connection, Needs, Spelling, http2};
use super::{Backend, OriginBody, OriginLimits, Pinned, Priority, Upload, bucket, signing};
use crate::clock::{Clock, Time};
use crate::config;
use crate::memory::Budget;
use crate::net::descriptors::{self, is_our_shortage};
use crate::observe::{Count, CountersBySite, Latency, Reason, SiteCounters};
use crate::policy::cache::storability;
use crate::policy::forward::rewrite;
use crate::policy::headers::fields;

pub struct Upstream {
    pub limits: Arc<OriginLimits>,
    pub counters: Arc<SiteCounters>,
    settings: config::Upstream,
    backends: Vec<Arc<Backend>>,
    next: AtomicUsize,
    clock: Clock,
    budget: Arc<Budget>,
}

/// What every origin is handed, and what outlives a reload.
pub struct OriginDeps {
    pub clock: Clock,
    pub counters: Arc<CountersBySite>,
    pub budget: Arc<Budget>,
}

pub struct OriginRequest<'a> {
    pub method: Method,
    pub target: &'a PathAndQuery,
    /// Called once for each try.
    pub headers: &'a (dyn Fn() -> HeaderMap + Sync),
    pub spelling: Option<&'a Spelling>,
    /// Whether the response may go to a client that sees the letter case of header names.
    pub keeps_header_case: bool,
    pub upload: Upload,
    /// The origin connections that this client has logged in. It must use no others.
    pub pinned: Option<Arc<Pinned>>,
    /// The body of a POST or a QUERY that only reads, and so may be sent again.
    pub content: Option<&'a Bytes>,
    pub is_upgrade: bool,
    /// The client has said `TE: trailers`, which gRPC servers insist on.
    pub takes_trailers: bool,
    pub priority: Priority,
    pub client: IpAddr,
    /// Which to try first, in place of the one whose turn it is.
    pub first_origin: Option<usize>,
}

/// A response whose hop-by-hop fields are gone, and when it was asked for.
pub type Received = (Response<OriginBody>, Time);

enum Fault {
    /// The connection had closed before anything was written, or the origin has said that it did nothing.
    Unsent(Upload),
    /// It closed with no response.
    Closed(hyper::Error),
    Invalid(hyper::Error),
    Timeout,
    Client(Reason),
}

impl Upstream {
    pub(super) fn new(
        settings: config::Upstream,
        backends: Vec<Arc<Backend>>,
        limits: Arc<OriginLimits>,
        counters: Arc<SiteCounters>,
        OriginDeps { clock, budget, .. }: &OriginDeps,
    ) -> Self {
        let clock = clock.clone();
        let budget = budget.clone();
        Self { limits, settings, backends, next: 0.into(), clock, counters, budget }
    }

    /// How far behind ours the clock of any of its origins is known to run.
    pub fn clock_skew(&self) -> Duration {
        self.backends.iter().map(|backend| backend.skew.known()).max().unwrap_or_default()
    }

    pub(super) fn retry_if_due(&self, now: Time) {
        if !self.settings.maintenance {
            self.backends.iter().for_each(|backend| backend.retry_if_due(&self.settings, now));
        }
    }

    pub async fn send(&self, request: OriginRequest<'_>) -> Result<Received, Reason> {
        if self.settings.maintenance {
            return Err(Reason::Maintenance);
        }
        let target = rewrite::origin_target(&request.method, request.target, &self.settings)?;
        let visitors_target = request.target;
        let request = OriginRequest { target: &target, ..request };
        let mut share = None;
        let has_upload = request.upload.progress().is_some();
        let slot = match request.upload.progress() {
            Some(progress) if !progress.is_finished() => {
                let (slot, cap) = Box::pin(self.limits.enter_transfer()).await?;
                progress.cap.set(cap).ok();
                slot
            }
            _ => {
                // What the edge asks for itself is no scanner's, and yields to visitors anyway.
                if request.priority != Priority::Background && self.limits.is_unknown(visitors_target) {
                    share = Some(Box::pin(self.limits.enter_unknown(request.client)).await?);
                }
                self.limits.enter(request.priority).await?
            }
        };
        let requested = self.clock.now();
        self.counters.add(Count::OriginFetches, 1);
        let mut response = self.try_origins(request, requested).await.inspect_err(|reason| {
            let ours = matches!(
                reason,
                Reason::OriginUnreachable
                    | Reason::OriginTimeout
                    | Reason::OriginDown
                    | Reason::OriginHeadTooLarge
            );
            self.counters.add(Count::OriginErrors, ours.into());
        })?;
        let slot = match share {
            Some(share) if response.status().as_u16() >= 400 => slot.with(share),
            _ => slot,
        };
        response.body_mut().hold(slot);
        // A visitor who breaks off an upload can break the response too.
        if !has_upload {
            response.body_mut().report_to(self.counters.clone(), self.clock.clone());
        }
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            fields::remove_hop_by_hop(response.headers_mut());
        }
        if self.settings.s3.is_some() {
            response = Box::pin(bucket::screen(response, target.path(), &self.budget)).await?;
        }
        self.limits.learn(visitors_target, response.status());
        Ok((response, requested))
    }

    async fn try_origins(
        &self,
        mut request: OriginRequest<'_>,
        now: Time,
    ) -> Result<Response<OriginBody>, Reason> {
        let mut may_repeat =
            request.content.is_some() || (request.upload.is_end_stream() && request.method.is_idempotent());
        let in_turn = || if self.backends.len() > 1 { self.next.fetch_add(1, Relaxed) } else { 0 };
        let pinned = request.pinned.take();
        let first = request
            .first_origin
            .or_else(|| pinned.as_ref()?.position(&self.backends))
            .unwrap_or_else(in_turn);
        let (mut ruled_out, mut failure, mut fresh) =
            (SmallVec::<[usize; 4]>::new(), Reason::OriginDown, false);
        let is_paced = request.upload.progress().is_some_and(|progress| !progress.is_finished());
        while let Some((index, attempt)) = self.choose(first, &ruled_out, now, is_paced) {
            let backend = &self.backends[index];
            let started = Instant::now();
            // An upload takes as long as its visitor does.
            let _asked = (!is_paced).then(|| backend.results.asked(now));
            let is_usual = may_repeat && pinned.is_none() && !backend.has_long_heads.load(Relaxed);
            let header_lines = if is_usual { USUAL_HEADER_LINES } else { MAX_HEADER_LINES };
            // Neither a login of the connection nor a switch of protocols is possible over HTTP/2.
            let http2 = self.settings.http2 && pinned.is_none() && !request.is_upgrade;
            let needs = Needs {
                header_lines,
                header_case: request.keeps_header_case,
                http2,
                idle_timeout: self.settings.idle_timeout,
            };
            let pooled = match &pinned {
                _ if fresh => None,
                Some(pinned) => Box::pin(pinned.take(backend)).await,
                None => backend.reuse(&self.settings, now, started, needs),
            };
            let reused = pooled.is_some();
            if !reused && !descriptors::can_spare_outgoing() {
                self.budget.shortage.notify_one();
            }
            let mut connection = match pooled {
                Some(connection) => connection,
                None => match Box::pin(self.connect(backend, now, needs, fresh)).await {
                    Ok(connection) => connection,
                    Err(error) if is_our_shortage(&error) => {
                        tracing::warn!(
                            "the edge cannot open a connection to an origin: {error}; raise its limit on open files"
                        );
                        return Err(Reason::Overloaded);
                    }
                    Err(error) => {
                        let timed_out = error.kind() == std::io::ErrorKind::TimedOut;
                        backend.results.failed(with_causes(&error), true, self.clock.now());
                        self.blame(
                            backend,
                            attempt,
                            &error,
                            error.kind() == std::io::ErrorKind::ConnectionRefused,
                        );
                        failure = if timed_out { Reason::OriginTimeout } else { Reason::OriginUnreachable };
                        ruled_out.push(index);
                        continue;
                    }
                },
            };
            attempt.connected();
            failure = Reason::OriginUnreachable;
            let exchanged = self.exchange(backend, &mut connection, &mut request, started).await;
            // A server may refuse a stream on a connection that has only just opened.
            let reused = reused || (connection.is_multiplexed() && !fresh);
            if matches!(exchanged, Err(Fault::Unsent(_) | Fault::Closed(_) | Fault::Timeout)) {
                backend.pool.retire(&connection);
            }
            match exchanged {
                Ok(response) => {
                    let took = started.elapsed();
                    let status = response.status();
                    self.counters.observe(Latency::Origin, took);
                    let failure =
                        storability::is_server_failure(status).then(|| format!("it answered {status}"));
                    backend.results.answered(failure, self.clock.now());
                    backend.skew.observe(response.headers(), now);
                    self.judge(backend, attempt, status, is_paced);
                    return Ok(response.map(|body| {
                        OriginBody::new(
                            body,
                            connection,
                            backend.clone(),
                            pinned,
                            self.settings.timeout,
                            &self.budget,
                        )
                    }));
                }
                Err(Fault::Unsent(upload)) => request.upload = upload,
                Err(Fault::Closed(_))
                    if may_repeat && (reused || self.backends.len() > ruled_out.len() + 1) =>
                {
                    may_repeat = false;
                    self.counters.add(Count::OriginRetries, 1);
                }
                Err(Fault::Invalid(error))
                    if error.is_parse_too_large()
                        && connection.opened_for.header_lines < MAX_HEADER_LINES
                        && !connection.is_multiplexed() =>
                {
                    backend.has_long_heads.store(true, Relaxed);
                    self.counters.add(Count::OriginRetries, 1);
                    continue;
                }
                Err(Fault::Closed(error) | Fault::Invalid(error)) => {
                    let by =
                        if connection.is_multiplexed() { " over HTTP/2, as `origin_http2` asks" } else { "" };
                    let cause = format!("gave no valid response{by}: {}", with_causes(&error));
                    tracing::warn!("origin {} {cause}", backend.url);
                    backend.results.failed(format!("it {cause}"), false, self.clock.now());
                    return Err(if error.is_parse_too_large() {
                        Reason::OriginHeadTooLarge
                    } else {
                        failure
                    });
                }
                Err(Fault::Timeout) => {
                    let error = std::io::Error::other("no response within `origin_timeout`");
                    backend.results.failed(error.to_string(), false, self.clock.now());
                    self.blame(backend, attempt, &error, false);
                    return Err(Reason::OriginTimeout);
                }
                Err(Fault::Client(reason)) => return Err(reason),
            }
            // A pooled connection may simply have expired; a new one that closes speaks against its origin.
            fresh = true;
            if !reused || self.backends.len() > ruled_out.len() + 1 && !may_repeat {
                ruled_out.push(index);
            }
        }
        Err(failure)
    }

    async fn connect(
        &self,
        backend: &Backend,
        now: Time,
        needs: Needs,
        fresh: bool,
    ) -> std::io::Result<Connection> {
        let opening = backend.connect(&self.settings, now, needs);
        if needs.http2 && !fresh { backend.pool.open_shared(needs, opening).await } else { opening.await }
    }

    fn choose(
        &self,
        first: usize,
        ruled_out: &[usize],
        now: Time,
        is_paced: bool,
    ) -> Option<(usize, Attempt<'_>)> {
        let in_turn = (0..self.backends.len()).map(|step| first.wrapping_add(step) % self.backends.len());
        [false, true].into_iter().find_map(|last_resort| {
            let mut candidates = in_turn.clone().filter(|index| !ruled_out.contains(index));
            candidates.find_map(|index| {
                Some((index, self.backends[index].health.admit(now, last_resort, is_paced)?))
            })
        })
    }

    async fn exchange(
        &self,
        backend: &Backend,
        connection: &mut Connection,
        request: &mut OriginRequest<'_>,
        started: Instant,
    ) -> Result<Response<Incoming>, Fault> {
        let progress = request.upload.progress();
        let upload = std::mem::take(&mut request.upload);
        let mut outgoing = Request::new(request.content.cloned().map_or(upload, Upload::bytes));
        *outgoing.method_mut() = request.method.clone();
        *outgoing.uri_mut() = request.target.clone().into();
        *outgoing.headers_mut() = (request.headers)();
        if let Some(keys) = &self.settings.s3
            && let Err(error) = signing::sign(&mut outgoing, keys, &backend.url, self.clock.now())
        {
            tracing::warn!("cannot sign a request for {}: {error}", backend.url);
            return Err(Fault::Client(Reason::OriginUnreachable));
        }
        if outgoing.body().size_hint().exact().is_none() {
            // hyper would drop such a body from a GET.
            outgoing.headers_mut().insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if let Some(progress) = progress.clone() {
            hyper::ext::on_informational(&mut outgoing, move |response| {
                if response.status() == StatusCode::CONTINUE {
                    progress.allow();
                }
            });
        }
        if request.takes_trailers && connection.is_multiplexed() {
            outgoing.headers_mut().insert(header::TE, HeaderValue::from_static("trailers"));
        }
        let copy = if connection.is_multiplexed() { outgoing.body().copy() } else { None };
        let mut sending = pin!(connection.send(outgoing, request.spelling));
        let mut deadline = started + self.settings.timeout;
        let mut error = loop {
            match tokio::time::timeout_at(deadline.into(), &mut sending).await {
                Ok(Ok(response)) => return Ok(response),
                Ok(Err(error)) => break error,
                // The wait counts from the end of the upload, however long that takes.
                Err(_) => match progress.as_ref().and_then(|progress| progress.origin_idle_since()) {
                    Some(since) if since + self.settings.timeout > deadline => {
                        deadline = since + self.settings.timeout
                    }
                    _ => return Err(Fault::Timeout),
                },
            }
        };
        Err(match (progress.and_then(|progress| progress.fault()), error.take_message()) {
            (Some(reason), _) => Fault::Client(reason),
            (None, Some(unsent)) => Fault::Unsent(unsent.into_body()),
            (None, None)
                if let Some(copy) = copy
                    && http2::was_refused(error.error()) =>
            {
                Fault::Unsent(copy)
            }
            (None, None) if error.error().is_parse() => Fault::Invalid(error.into_error()),
            (None, None) => Fault::Closed(error.into_error()),
        })
    }

    fn judge(&self, backend: &Backend, attempt: Attempt<'_>, status: StatusCode, is_paced: bool) {
        let failed = storability::is_server_failure(status);
        self.counters.add(Count::OriginErrors, failed.into());
        if failed && self.settings.breaker.counts_5xx {
            // An origin may well give up on an upload that its visitor draws out.
            if !is_paced {
                self.blame(backend, attempt, &std::io::Error::other(format!("it answered {status}")), false);
            }
        } else if attempt.succeeded() {
            tracing::info!("origin {} is answering again", backend.url);
        }
    }

    /// Logs the first failure of a run, and the one that opens the breaker.
    fn blame(&self, backend: &Backend, attempt: Attempt<'_>, error: &dyn Error, refused: bool) {
        let breaker = self.settings.breaker;
        match attempt.failed(breaker, refused, self.clock.now()) {
            count if count == breaker.failures => {
                tracing::warn!(
                    "origin {} is taken as down after {count} failures: {}",
                    backend.url,
                    with_causes(error)
                );
            }
            1 => tracing::warn!("origin {} failed: {}", backend.url, with_causes(error)),
            _ => {}
        }
    }
}

fn with_causes(error: &dyn Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}
