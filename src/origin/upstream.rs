//! Sending one request to a route's origins: first the limits, then the choice of a healthy origin, then its transport.

use std::error::Error;
use std::io;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{Response, StatusCode};
use http_body::Body;

use super::allowance::is_page;
use super::health::Attempt;
use super::queue::Admission;
use super::retry::{Retries, Tier};
use super::rotation::Rotation;
use super::spooling;
use super::transport::client::exchange::Listener;
use super::transport::{
    Fault, InRoot, Located, RequestHead, Search, Sent, Transport, Try, Visitor, with_causes,
};
use super::tries::Tries;
use super::{Backend, OriginBody, OriginLimits, Pinned, Priority, Standing, Upload};
use crate::clock::{Clock, Time};
use crate::config;
use crate::flight::Flight;
use crate::memory::Budget;
use crate::net::Slot;
use crate::observe::{Count, CountersBySite, Latency, Reason, SiteCounters, Step, Stopwatch, Timer};
use crate::policy::cache::storability;
use crate::policy::headers::fields;

pub struct Upstream {
    pub limits: Arc<OriginLimits>,
    pub counters: Arc<SiteCounters>,
    settings: config::Upstream,
    /// Those of `origins`, and then those of `backup_origins`.
    backends: Vec<Arc<Backend>>,
    /// One for each backend.
    transports: Vec<Arc<dyn Transport>>,
    /// What the log calls each backend.
    names: Vec<Arc<str>>,
    rotation: Rotation,
    backup_rotation: Rotation,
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
    pub head: &'a RequestHead<'a>,
    /// Before any `rewrite`. It is what makes a path a known one.
    pub visitors_target: &'a PathAndQuery,
    pub listener: Listener<'a>,
    pub upload: Upload,
    /// The origin connections that this client has logged in. It must use no others.
    pub pinned: Option<&'a Arc<Pinned>>,
    /// The body of a POST or a QUERY that only reads, and so may be sent again.
    pub content: Option<&'a Bytes>,
    pub is_upgrade: bool,
    /// The client has said `TE: trailers`, which gRPC servers insist on.
    pub takes_trailers: bool,
    /// It is a gRPC call, whose origin may rightly send nothing until it has a first message.
    pub is_call: bool,
    pub priority: Priority,
    pub standing: Standing,
    /// The flight that it is sent for.
    pub flight: Option<&'a Flight>,
    pub client: IpAddr,
    /// Which to try first, in place of the one whose turn it is.
    pub first_origin: Option<usize>,
    /// For a route that has a `root`: what to look for there, and who is asking.
    pub search: Option<Box<(Search, Visitor<'a>)>>,
    /// Given if a visitor waits for it.
    pub stopwatch: Option<&'a Stopwatch>,
}

/// A response whose hop-by-hop fields are gone, and when it was asked for.
pub type Received = (Response<OriginBody>, Time);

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
        let transports = backends.iter().map(|backend| backend.transport_for(&settings)).collect();
        let in_rotation = settings.root.as_ref().map_or(settings.origins.len(), |root| root.php_fpm.len());
        let rotation = Rotation::new(in_rotation, &settings.weights);
        let backup_rotation = Rotation::new(settings.backup_origins.len(), &settings.backup_weights);
        let names = backends.iter().map(|backend| backend.url.to_string().into()).collect();
        Self {
            limits,
            settings,
            backends,
            transports,
            names,
            rotation,
            backup_rotation,
            clock,
            counters,
            budget,
        }
    }

    /// How far behind the edge's time the clock of any of its origins is known to run.
    pub fn clock_skew(&self) -> Duration {
        self.backends.iter().map(|backend| backend.skew.known()).max().unwrap_or_default()
            + whole_seconds_up(self.clock.lead())
    }

    pub(super) fn retry_if_due(&self, now: Time) {
        if !self.settings.maintenance {
            self.backends.iter().for_each(|backend| backend.retry_if_due(&self.settings, now));
        }
    }

    pub async fn send(&self, mut request: OriginRequest<'_>) -> Result<Received, Reason> {
        if self.settings.maintenance {
            return Err(Reason::Maintenance);
        }
        let in_root = match request.search.take().map(|search| *search) {
            Some((search, visitor)) => {
                let _looking = request.stopwatch.map(|stopwatch| stopwatch.time(Step::Origin));
                Some(Box::new(InRoot { located: Box::pin(self.locate(search)).await, visitor }))
            }
            None => None,
        };
        let in_root = in_root.as_deref();
        let timer = request.stopwatch.map(Stopwatch::time_call);
        let (Admission { slot, counted, went_first }, unknown_path_slot) = match in_root {
            Some(in_root) => Box::pin(self.take_slots_in_root(&mut request, in_root)).await?,
            None => self.take_slots(&request).await?,
        };
        if went_first {
            self.counters.add(Count::WentFirst, 1);
        }
        let requested = self.clock.now();
        self.counters.add(Count::OriginFetches, 1);
        if !self.settings.retry_statuses.is_empty() {
            self.limits.retries.earn();
        }
        let mut response =
            self.try_origins(&mut request, in_root, requested, timer).await.inspect_err(|reason| {
                use Reason::{OriginDown, OriginHeadTooLarge, OriginTimeout, OriginUnreachable};
                let is_origins_fault =
                    matches!(reason, OriginUnreachable | OriginTimeout | OriginDown | OriginHeadTooLarge);
                self.counters.add(Count::OriginErrors, is_origins_fault.into());
            })?;
        if let Some(mut counted) = counted {
            counted.was_page = is_page(&response);
        }
        let slot = match unknown_path_slot {
            Some(share) if response.status().as_u16() >= 400 => slot.with(share),
            _ => slot,
        };
        response.body_mut().hold_while_fetching(slot);
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            fields::remove_hop_by_hop(response.headers_mut());
        }
        self.limits.learn(request.visitors_target, response.status());
        Ok((response, requested))
    }

    /// What answers a request in the route's root now. It fails if the root cannot be read.
    pub async fn locate(&self, search: Search) -> io::Result<Located> {
        let disk = &self.backends[self.folder()].disk;
        disk.run(self.settings.timeout, move |wait| search.run(wait)).await
    }

    /// The position of a root's folder among the origins. Those before it are php-fpm.
    fn folder(&self) -> usize {
        self.settings.origins.len() - 1
    }

    /// As `take_slots`, for a route that has a root.
    async fn take_slots_in_root(
        &self,
        request: &mut OriginRequest<'_>,
        in_root: &InRoot<'_>,
    ) -> Result<(Admission, Option<Slot>), Reason> {
        let alone = |slot| (Admission { slot, counted: None, went_first: false }, None);
        if in_root.script().is_none() && self.folder() > 0 {
            // Beside PHP, `max_fetches` is the number of its workers, and a file needs none of them.
            return Ok(alone(self.limits.enter_stream()?));
        }
        if in_root.script().is_some() && request.upload.whole().is_none() {
            let preparing =
                spooling::prepare(&mut request.upload, &request.head.headers, &self.limits, request.standing);
            if let Some(place) = Box::pin(preparing).await? {
                let admission = self.limits.enter(request.priority, request.standing, None).await?;
                return Ok(alone(admission.slot.with(place)));
            }
        }
        self.take_slots(request).await
    }

    /// Its slot at the origin, and one among the unknown paths if its path is one of those.
    async fn take_slots(&self, request: &OriginRequest<'_>) -> Result<(Admission, Option<Slot>), Reason> {
        let mut standing = request.standing;
        if let Some(progress) = request.upload.progress().filter(|progress| !progress.is_finished()) {
            let (slot, cap) = Box::pin(self.limits.enter_transfer(standing)).await?;
            progress.cap.set(cap).ok();
            return Ok((Admission { slot, counted: None, went_first: false }, None));
        }
        let mut unknown_path_slot = None;
        // What the edge asks for itself is no scanner's, and yields to visitors anyway.
        if request.priority != Priority::Background && self.limits.is_unknown(request.visitors_target) {
            unknown_path_slot = Some(Box::pin(self.limits.enter_unknown(request.client, standing)).await?);
            // At the back of the queue it would keep its part of the share from a reader's new page.
            standing = standing.at_least(Standing::Newcomer);
        }
        Ok((self.limits.enter(request.priority, standing, request.flight).await?, unknown_path_slot))
    }

    async fn try_origins(
        &self,
        request: &mut OriginRequest<'_>,
        in_root: Option<&InRoot<'_>>,
        now: Time,
        timer: Option<Timer<'_>>,
    ) -> Result<Response<OriginBody>, Reason> {
        let mut tries = Tries::new(timer, &self.names);
        let has_upload = request.upload.progress().is_some();
        let is_paced = request.upload.progress().is_some_and(|progress| !progress.is_finished());
        // Neither an upload nor a call shows by its length how the origin is doing.
        let is_open_ended = is_paced || request.is_call;
        let may_repeat = request.content.is_some()
            || (request.upload.is_end_stream() && request.head.method.is_idempotent());
        let mut retries = self.plan_tries(request, in_root, may_repeat, now);
        let body_for_retry = self.body_for_retry(request);
        // The last answer that had one of `retry_statuses`. It stands unless another origin answers.
        let mut kept: Option<Box<Result<Response<OriginBody>, Reason>>> = None;
        let mut failure = Reason::OriginDown;
        while let Some((index, attempt)) = self.choose(&retries, now, is_open_ended, kept.is_some()) {
            let backend = &self.backends[index];
            let _asked = (!is_open_ended).then(|| backend.results.asked(now));
            let upload = request.take_upload();
            let is_folder =
                in_root.is_some_and(|in_root| in_root.script().is_none()) && index == self.folder();
            tries.begin(index, if is_folder { Step::Origin } else { Step::Connect });
            let how = Try {
                settings: &self.settings,
                budget: &self.budget,
                visitors_target: request.visitors_target,
                in_root,
                now,
                date: self.clock.on_wall(now),
                started: Instant::now(),
                needs_new_connection: retries.needs_new_connection,
                pinned: request.pinned,
                listener: request.listener,
                is_upgrade: request.is_upgrade,
                takes_trailers: request.takes_trailers,
                is_call: request.is_call,
                on_connected: &|| {
                    attempt.connected();
                    tries.connected();
                },
            };
            let sent = self.transports[index].send(request.head, upload, &how).await;
            let Try { started, date, .. } = how;
            let took = started.elapsed();
            tries.end(index, took, sent.is_ok());
            if kept.is_some() {
                self.count_retry(&sent, retries.is_backup(index));
            }
            let mut response = match sent {
                Ok(response) => {
                    response.map(|body| OriginBody::new(body, Some(self.settings.timeout), &self.budget))
                }
                Err(Fault::Timeout) if request.is_call => return Err(Reason::OriginTimeout),
                Err(Fault::Refused(Reason::NoFile))
                    if let Some(body) = &body_for_retry
                        && self.settings.retry_statuses.contains(&StatusCode::NOT_FOUND) =>
                {
                    request.upload = Upload::bytes(body.clone());
                    retries.rule_out(index);
                    kept = Some(Box::new(Err(Reason::NoFile)));
                    continue;
                }
                Err(fault) => {
                    match self.after_fault(fault, (index, attempt), &mut retries, &mut request.upload) {
                        Ok(reason) => failure = reason,
                        Err(reason) => return kept.map_or(Err(reason), |answer| *answer),
                    }
                    continue;
                }
            };
            self.counters.observe(Latency::Origin, took);
            backend.skew.observe(response.headers(), date);
            self.judge(backend, attempt, response.status(), is_paced);
            // A visitor who breaks off an upload can break the response too.
            if !has_upload {
                response.body_mut().report_to(backend.clone(), self.counters.clone(), self.clock.clone());
            }
            match &body_for_retry {
                Some(body) if self.settings.retry_statuses.contains(&response.status()) => {
                    request.upload = Upload::bytes(body.clone());
                    retries.rule_out(index);
                    kept = Some(Box::new(Ok(response)));
                }
                _ => return Ok(response),
            }
        }
        kept.map_or(Err(failure), |answer| *answer)
    }

    fn plan_tries(
        &self,
        request: &OriginRequest<'_>,
        in_root: Option<&InRoot<'_>>,
        may_repeat: bool,
        now: Time,
    ) -> Retries {
        let tier = |numbers: Range<usize>, rotation: &Rotation, wanted: Option<usize>| {
            let (start, count) = (numbers.start, numbers.len());
            let logged_in = || {
                let pinned = request.pinned?;
                self.transports[numbers].iter().position(|transport| transport.has_login(pinned))
            };
            let in_turn = || rotation.next(|index| self.backends[start + index].health.is_available(now));
            Tier { start, count, first: wanted.or_else(logged_in).unwrap_or_else(in_turn) }
        };
        let backups_start = self.settings.origins.len();
        let origins = match in_root.map(InRoot::script) {
            None => tier(0..backups_start, &self.rotation, request.first_origin),
            Some(Some(_)) => tier(0..self.folder(), &self.rotation, request.first_origin),
            // A file must not take one of php-fpm's turns.
            Some(None) => Tier { start: self.folder(), count: 1, first: 0 },
        };
        Retries::new(
            origins,
            tier(backups_start..self.backends.len(), &self.backup_rotation, None),
            may_repeat,
        )
    }

    /// A copy of its body, which may be empty, if `retry_statuses` applies to the request.
    fn body_for_retry(&self, request: &OriginRequest<'_>) -> Option<Bytes> {
        // A login holds only on its own connection.
        let applies = !self.settings.retry_statuses.is_empty()
            && (request.content.is_some() || request.head.method.is_idempotent())
            && request.pinned.is_none();
        applies.then(|| request.upload.whole())?
    }

    /// A request that `has_answer` already goes on only to a healthy origin, and only within the site's budget.
    fn choose(
        &self,
        retries: &Retries,
        now: Time,
        is_open_ended: bool,
        has_answer: bool,
    ) -> Option<(usize, Attempt<'_>)> {
        let is_in_budget =
            |index: &usize| !has_answer || self.limits.retries.allows(retries.is_backup(*index));
        let first_admitted = |last_resort| {
            retries.candidates().filter(is_in_budget).find_map(|index| {
                Some((index, self.backends[index].health.admit(now, last_resort, is_open_ended)?))
            })
        };
        first_admitted(false).or_else(|| if has_answer { None } else { first_admitted(true) })
    }

    /// For a try that `retry_statuses` has caused.
    fn count_retry(&self, sent: &Sent, is_backup: bool) {
        let has_failed = match sent {
            Ok(response) => {
                storability::is_server_failure(response.status())
                    || self.settings.retry_statuses.contains(&response.status())
            }
            Err(Fault::Closed { .. } | Fault::Invalid { .. } | Fault::Timeout) => true,
            // These have added nothing to an origin's load.
            Err(_) => return,
        };
        self.counters.add(Count::OriginRetries, 1);
        if has_failed {
            self.limits.retries.charge(is_backup);
        }
    }

    /// Records a fault. An error ends the request. Otherwise it goes on, and fails with the reason that is given if no
    /// origin is left. A body that was not sent goes back into `upload`.
    fn after_fault(
        &self,
        fault: Fault,
        (index, attempt): (usize, Attempt<'_>),
        retries: &mut Retries,
        upload: &mut Upload,
    ) -> Result<Reason, Reason> {
        let backend = &self.backends[index];
        let give_up = |cause: String, reason| {
            tracing::warn!("origin {} {cause}", backend.url);
            backend.results.failed(format!("it {cause}"), false, self.clock.now());
            Err(reason)
        };
        match fault {
            Fault::Unreachable(error, unsent) => {
                *upload = unsent;
                retries.rule_out(index);
                backend.results.failed(with_causes(&error), true, self.clock.now());
                self.blame(backend, attempt, &error, error.kind() == io::ErrorKind::ConnectionRefused);
                if error.kind() == io::ErrorKind::TimedOut {
                    return Ok(Reason::OriginTimeout);
                }
            }
            Fault::Unsent { upload: unsent, was_reused } => {
                *upload = unsent;
                retries.unsent(index, was_reused);
            }
            Fault::Closed { cause, was_reused } => {
                if !retries.closed(index, was_reused) {
                    return give_up(cause, Reason::OriginUnreachable);
                }
                self.counters.add(Count::OriginRetries, 1);
            }
            Fault::TryAgain(unsent) => {
                *upload = unsent;
                self.counters.add(Count::OriginRetries, 1);
            }
            Fault::Invalid { cause, reason } => return give_up(cause, reason),
            Fault::Timeout => {
                let error = io::Error::other("no response within `origin_timeout`");
                backend.results.failed(error.to_string(), false, self.clock.now());
                self.blame(backend, attempt, &error, false);
                return Err(Reason::OriginTimeout);
            }
            Fault::Refused(reason) => return Err(reason),
        }
        Ok(Reason::OriginUnreachable)
    }

    fn judge(&self, backend: &Backend, attempt: Attempt<'_>, status: StatusCode, is_paced: bool) {
        let failed = storability::is_server_failure(status);
        backend.results.answered(failed.then(|| format!("it answered {status}")), self.clock.now());
        self.counters.add(Count::OriginErrors, failed.into());
        if failed && self.settings.breaker.counts_5xx {
            // An origin may well give up on an upload that its visitor draws out.
            if !is_paced {
                self.blame(backend, attempt, &io::Error::other(format!("it answered {status}")), false);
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

impl OriginRequest<'_> {
    /// For one try. Only one that has sent nothing gives it back.
    fn take_upload(&mut self) -> Upload {
        let upload = std::mem::take(&mut self.upload);
        self.content.cloned().map_or(upload, Upload::bytes)
    }
}

/// Dates have whole seconds, so a part of one would make a new response look a second old.
fn whole_seconds_up(span: Duration) -> Duration {
    Duration::from_secs(span.as_secs() + u64::from(span.subsec_nanos() > 0))
}
