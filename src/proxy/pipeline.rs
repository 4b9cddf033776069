//! The order of a request's stages. It is stated here and nowhere else.
//!
//! ```text
//!   handle   1 identify the client   2 route   3 take the password out   4 classify and key
//!   begin    5 guard   6 the edge's own answers   7 a hit in memory         ◄── a subrequest enters here
//!   resume   8 the cache, or pass                                           ──► and leaves here
//!   deliver  9 assemble an ESI page, or fit the response to its client
//!   edit    10 the edits of every response
//! ```
//!
//! Stages 1 to 7 never wait. So a hit goes on to 9 and 10 with no task, lock or boxed future. A request that needs its
//! password hashed or a login check's verdict stops at 5, and `resume` takes it on from there.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::{BoxFuture, Either};
use http::StatusCode;
use http::request::Parts;

use super::auth::access::{self, Access, Proofs};
use super::auth::proving::Proven;
use super::edit::{self, Edited};
use super::pass::reads::{Reading, Sent};
use super::progress::{Found, Progress};
use super::{Logins, Proxy, admission, esi, synthetic};
use crate::body::Body;
use crate::cache::{Failure, Served, Source};
use crate::clock::Time;
use crate::config::Route;
use crate::deliver::Answer;
use crate::fetch::{ClientInfo, Purpose, RequestContext, Restrictions, send_learned_hints};
use crate::memory::Budget;
use crate::observe::{Count, Logged, Outcome, Reason, Step, Stopwatch, Timing, Verdict};
use crate::origin::{ConfigSnapshot, Standing, Upload};
use crate::policy::forward::forwarding;
use crate::policy::request::cookies;
use crate::policy::{Arrival, Audience, Request, Routed};

pub type Answering = Either<Edited, BoxFuture<'static, Edited>>;

/// What the server knows of a request beside its head.
pub struct Incoming<'a> {
    pub arrival: Arrival,
    pub arrived: Time,
    pub started: Instant,
    pub has_body: bool,
    /// What its head says of its body's length, or else zero.
    pub body_length: u64,
    /// What is wrong with its head's size or its framing.
    pub fault: Option<Reason>,
    pub logins: &'a Logins,
    pub is_draining: bool,
    /// Set to its position in `Sites::all`, for the server's counts.
    pub site: &'a mut Option<usize>,
    /// If nothing has been kept for a log, it is set for a request that may turn out to be slow.
    pub logged: &'a mut Option<Logged>,
}

impl Proxy {
    /// A visitor's request. `detach` is called only if it has to wait, and takes what it needs of its connection.
    #[inline]
    pub fn handle(
        self: &Arc<Self>,
        snapshot: &Arc<ConfigSnapshot>,
        head: Parts,
        incoming: Incoming<'_>,
        detach: impl FnOnce(Restrictions) -> (Upload, ClientInfo),
    ) -> Answering {
        let Incoming {
            arrival,
            arrived: now,
            started,
            has_body,
            body_length,
            fault,
            logins,
            is_draining,
            site,
            logged,
        } = incoming;
        let without_waiting = || (Timing::default(), started.elapsed());
        let routed = match Routed::new(head, arrival, &snapshot.config) {
            Ok(routed) => routed,
            Err(reason) => {
                return Either::Left(Edited::without_site(synthetic::refusal(fault.unwrap_or(reason))));
            }
        };
        let route = routed.route;
        *site = Some(route.site_id);
        let was_set = |cookie: &[u8]| snapshot.origins.cookie_names(route.site_id).contains(cookie);
        let classified = match fault {
            Some(reason) => Err(reason),
            None => match routed.take_password(None) {
                Ok(screened) => screened.classify(has_body, was_set),
                Err(reason) => Err(reason),
            },
        };
        let mut request = match classified {
            Ok(request) => request,
            Err(reason) => {
                return Either::Left(Edited::on_route(synthetic::refusal_on(route, reason), route));
            }
        };
        if has_body && body_length > snapshot.body_limit(&request) {
            let refusal = synthetic::refusal_on(route, Reason::BodyTooLarge);
            return Either::Left(edit::edit(refusal, &request, snapshot, without_waiting));
        }
        let restrictions =
            Restrictions { pinned: logins.pinned_for(&request, &snapshot.config.server), is_draining };
        restrictions.apply(&mut request);
        self.top.count(now, || snapshot.locate(&request));

        let answer = match self.begin(snapshot, &request, now) {
            Progress::Refused(reason) => synthetic::refusal_on(route, reason),
            Progress::Answered(answer) => *answer,
            Progress::Hit(ref hit)
                if !esi::may_be_template(route, &hit.object)
                    && let Some(mut answer) =
                        self.deliverer.at_once(hit, &request, route, now, edit::spare_headers) =>
            {
                self.note_reader(snapshot, &request, hit.object.meta.status, now);
                edit::by_on_response(
                    &mut answer,
                    route.on_response_entry(hit.object.meta.terms.on_response),
                    false,
                );
                answer
            }
            progress => {
                keep_in_case_slow(&request, logged);
                return self.wait_for_answer(snapshot, request, progress, detach(restrictions), now);
            }
        };
        let edited = edit::edit(answer, &request, snapshot, without_waiting);
        if edited.body().length_if_sent_at_once().is_none() {
            keep_in_case_slow(&request, logged);
        }
        let budget = &self.cache.store.budget;
        if admission::lacks_room_to_send(&request.method, edited.body(), budget) {
            let (_, client) = detach(restrictions);
            return Either::Right(once_there_is_room(edited, &request, &client, route, budget));
        }
        edit::keep_as_spare(request.headers);
        Either::Left(edited)
    }

    /// Stages 5 to 7.
    #[inline(always)]
    fn begin(&self, snapshot: &Arc<ConfigSnapshot>, request: &Request, now: Time) -> Progress {
        match access::check(request, &snapshot.config, &self.https_port) {
            Access::Granted => self.once_let_in(snapshot, request, now),
            Access::NeedsTls(redirect) => Progress::Answered(Box::new(synthetic::redirect(redirect))),
            // A browser sends no credentials with a preflight.
            Access::Refused(Reason::Unauthorized) | Access::Undecided(_)
                if let Some(answer) = synthetic::preflight(request, snapshot.route(request)) =>
            {
                Progress::Answered(answer)
            }
            Access::Refused(reason) => Progress::Refused(reason),
            Access::Undecided(proofs) => Progress::AwaitsProof(proofs),
        }
    }

    #[inline(always)]
    fn once_let_in(&self, snapshot: &Arc<ConfigSnapshot>, request: &Request, now: Time) -> Progress {
        if let Some(answer) = synthetic::own_answer(request, snapshot.route(request)) {
            Progress::Answered(answer)
        } else if request.bypass.is_none()
            && let Some(hit) = self.cache.hit(snapshot, request, now)
        {
            if snapshot.route(request).refetch_purged {
                self.hot_pages.note_hit(request, &hit.object, &snapshot.config, now);
            }
            Progress::Hit(hit)
        } else {
            Progress::Miss
        }
    }

    /// Stages 5 to 7, for a request that the edge makes. A warm-up is the operator's, so no guard holds it back, and it does
    /// not count as a visitor's hit.
    pub(super) fn begin_subrequest(&self, context: &RequestContext) -> Progress {
        match context.purpose {
            Purpose::WarmUp => synthetic::own_answer(&context.request, context.route())
                .map_or(Progress::Miss, Progress::Answered),
            _ => self.begin(&context.snapshot, &context.request, self.cache.clock.now()),
        }
    }

    /// Stages 5 to 8, for a request that the edge makes.
    pub(super) fn find<'a>(
        &'a self,
        context: &'a Arc<RequestContext>,
    ) -> BoxFuture<'a, Result<Found, Failure>> {
        Box::pin(self.resume(context, self.begin_subrequest(context), Upload::none()))
    }

    /// Goes on from where `begin` stopped, to the end of stage 8.
    pub(super) async fn resume(
        &self,
        context: &Arc<RequestContext>,
        progress: Progress,
        upload: Upload,
    ) -> Result<Found, Failure> {
        match progress {
            Progress::Refused(reason) => return Err(refused(reason)),
            Progress::Answered(answer) => return Ok(Found::Own(answer)),
            Progress::Hit(hit) => {
                return Ok(Found::Served(Served::new(Source::Object(hit.object), hit.outcome)));
            }
            Progress::AwaitsProof(proofs) => return self.resume_once_proven(context, proofs, upload).await,
            Progress::Miss => {}
        }
        if self.has_looped(&context.request) {
            return Err(refused(Reason::Loop));
        }
        send_learned_hints(&self.cache.fetcher, context);
        match context.request.bypass {
            None => Ok(Found::Served(self.cache.get(context).await?)),
            Some(reason) => Box::pin(self.pass(context, upload, reason)).await,
        }
    }

    /// The rest of stage 5, and then 6 to 8.
    fn resume_once_proven<'a>(
        &'a self,
        context: &'a Arc<RequestContext>,
        proofs: Box<Proofs>,
        upload: Upload,
    ) -> BoxFuture<'a, Result<Found, Failure>> {
        Box::pin(async move {
            let let_in =
                match self.prover.prove(&self.cache.fetcher, context, &proofs).await.map_err(refused)? {
                    Proven::TurnedAway(answer) => return Ok(Found::Own(answer)),
                    Proven::LetIn => context.clone(),
                    Proven::Member(request) => context.subrequest(*request),
                };
            let progress = self.once_let_in(&let_in.snapshot, &let_in.request, self.cache.clock.now());
            Ok(self.resume(&let_in, progress, upload).await?.for_subrequest(let_in))
        })
    }

    /// A request that is kept from the cache goes to the origin as it is, unless its body shows that it only reads.
    async fn pass(
        &self,
        context: &Arc<RequestContext>,
        mut upload: Upload,
        reason: Reason,
    ) -> Result<Found, Failure> {
        self.forwarder.buffer(context, &mut upload, reason).await?;
        let Reading { read, mutation } =
            self.reads.of(&context.request, || Sent::of(&upload), &context.snapshot.config);
        let reason = match read.map(|read| context.subrequest(*read)) {
            Ok(read) => match read.request.bypass {
                None => return Ok(self.find(&read).await?.for_subrequest(read)),
                Some(reason) => reason,
            },
            Err(reason) => reason,
        };
        self.forwarder.send(context, upload, reason, mutation).await
    }

    /// Stage 9.
    pub(super) async fn deliver(
        self: &Arc<Self>,
        context: &Arc<RequestContext>,
        found: Found,
    ) -> Result<Answer, Failure> {
        let (served, in_place, tunnel) = match found {
            Found::Own(answer) => return Ok(*answer),
            Found::Served(served) => (served, None, None),
            Found::InPlace(served, subrequest) => (*served, Some(subrequest), None),
            Found::Tunnel(served, tunnel) => (*served, None, Some(tunnel)),
        };
        let context = in_place.as_ref().unwrap_or(context);
        let entry = served.source.on_response(&context.request, context.route());
        let is_template = esi::marked(context.route(), &served.source).is_some();
        let may_be_personal = entry.is_some() && (is_template || served.may_be_personal(&context.request));
        let is_in_hand = match &served.source {
            Source::Object(_) => true,
            Source::Passed(response) => matches!(response.body(), Body::Bytes(_)),
            Source::Filling(..) => false,
        };
        let _reading = if is_in_hand { None } else { context.time_body() };
        let mut answer = if is_template {
            Box::pin(esi::deliver(self, context, served)).await?
        } else {
            Answer { tunnel, ..self.deliverer.deliver(context, served).await? }
        };
        edit::by_on_response(&mut answer, entry, may_be_personal);
        Ok(answer)
    }

    /// The rest of the stages, for a visitor's request that has to wait.
    fn wait_for_answer(
        self: &Arc<Self>,
        snapshot: &Arc<ConfigSnapshot>,
        request: Request,
        progress: Progress,
        (mut upload, client): (Upload, ClientInfo),
        now: Time,
    ) -> Answering {
        let mut charge = admission::reserve_for(&request, &client, &self.cache.store.budget);
        if charge.is_none() && !admission::may_wait_for_room(&request, &client) {
            return Either::Left(Edited::on_route(synthetic::overloaded(), snapshot.route(&request)));
        }
        if upload.progress().is_some() {
            upload.set_limit(snapshot.body_limit(&request));
        }
        let proxy = self.clone();
        let standing = self.standing_of(snapshot, &request, &progress, now);
        let context = RequestContext::of_visitor(snapshot.clone(), request, client, standing);
        Either::Right(Box::pin(async move {
            let budget = &proxy.cache.store.budget;
            if charge.is_none() {
                charge = Box::pin(admission::wait_for_room(&context.request, context.client(), budget)).await;
            }
            let Some(_charge) = charge else {
                return Edited::on_route(synthetic::overloaded(), context.route());
            };
            let _waiting = context.upstream().counters.waiting();
            let answer = match proxy.resume(&context, progress, upload).await {
                Ok(found) => proxy.deliver(&context, found).await,
                Err(failure) => Err(failure),
            };
            let mut answer =
                answer.unwrap_or_else(|failure| synthetic::error_page_on(context.route(), failure));
            if let Some(cookies) = context.login_cookies().get() {
                cookies::add_unless_set(answer.response.headers_mut(), cookies.iter().cloned());
            }
            // A hit on disk, at a peer, or one that had to be assembled or compressed first.
            if answer.outcome.verdict == Verdict::Hit {
                proxy.note_reader(&context.snapshot, &context.request, answer.response.status(), now);
            }
            proxy.count_wait(&context, &answer.outcome, now);
            let request = &context.request;
            let edited = edit::edit(answer, request, &context.snapshot, || {
                context.stopwatch().map(Stopwatch::read).unwrap_or_default()
            });
            if admission::lacks_room_to_send(&request.method, edited.body(), budget) {
                return once_there_is_room(edited, request, context.client(), context.route(), budget).await;
            }
            edited
        }))
    }

    /// A scanner has hits too, on stored errors.
    #[inline]
    fn note_reader(&self, snapshot: &ConfigSnapshot, request: &Request, status: StatusCode, now: Time) {
        if status.as_u16() < 400
            && self.readers.note_hit(snapshot.route(request).site_id, request.arrival.client, now)
        {
            snapshot.upstream(request).limits.saw_reader();
        }
    }

    /// Its place in the origin's queue, should there be one.
    fn standing_of(
        &self,
        snapshot: &ConfigSnapshot,
        request: &Request,
        progress: &Progress,
        now: Time,
    ) -> Standing {
        let may_share_fetch = matches!(progress, Progress::Miss)
            && request.bypass.is_none()
            && request.read_only.is_none()
            && request.audience <= Audience::Cookie;
        if may_share_fetch && self.hot_pages.contains(request, now) {
            return Standing::HotPage;
        }
        self.readers.note_miss(snapshot.route(request).site_id, request, now)
    }

    fn count_wait(&self, context: &RequestContext, outcome: &Outcome, now: Time) {
        if matches!(outcome.reason, Some(Reason::OriginBusy | Reason::UnknownPath | Reason::TooManyWaiters)) {
            context.upstream().counters.add(Count::Shed, 1);
        }
        if outcome.reason == Some(Reason::RequestCookie) {
            let route = context.route();
            self.top.count_cookies(
                &route.site,
                cookies::personal_names(&context.request.headers, &route.keying),
                now,
            );
        }
        let method = &context.request.method;
        // A quick page that has waited in the queue has cost the origin little.
        let at_origin = || Some(context.stopwatch()?.read().0.of(Step::Origin)?.took);
        self.top.count_cost(
            outcome,
            method,
            || at_origin().unwrap_or_default(),
            now,
            || context.snapshot.locate(&context.request),
        );
    }

    pub(super) fn has_looped(&self, request: &Request) -> bool {
        forwarding::has_looped(&request.headers, &self.cache.fetcher.name)
    }
}

/// A long response that has found no room to be sent in, or a refusal if none is made.
#[cold]
fn once_there_is_room(
    edited: Edited,
    request: &Request,
    client: &ClientInfo,
    route: &Route,
    budget: &Arc<Budget>,
) -> BoxFuture<'static, Edited> {
    budget.shortage.notify_one();
    let may_wait = admission::may_wait_for_room(request, client) && admission::holds_little(edited.body());
    let refusal = Edited::on_route(synthetic::overloaded(), route);
    let (budget, connection) = (budget.clone(), client.connection);
    Box::pin(async move {
        if may_wait && budget.wait_for_room_to_send(connection).await { edited } else { refusal }
    })
}

fn keep_in_case_slow(request: &Request, logged: &mut Option<Logged>) {
    logged.get_or_insert_with(|| {
        let uri = request.target_as_sent().clone().into();
        Logged::in_case_slow(request.method.clone(), request.host.header().clone(), uri, request.version)
    });
}

fn refused(reason: Reason) -> Failure {
    Failure::new(reason, Outcome::local(reason))
}
