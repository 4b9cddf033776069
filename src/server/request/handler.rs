//! Every request's way in and out. It goes to the port's own router, to the edge's own routes or to the pipeline.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::IpAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Instant;

use futures_util::future::{BoxFuture, Either};
use http::{Method, Response, Version, header};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;

use super::inbound::{Inbound, Received};
use super::pending::{Pending, Waiting};
use super::relayed::Relayed;
use super::routed::route;
use super::tracked::Tracked;
use crate::body::Body;
use crate::config::{Config, Tracing};
use crate::deliver::Answer;
use crate::fetch::ClientInfo;
use crate::observe::{Logged, Outcome, Reason, Stopwatch, Trace, TraceParent};
use crate::origin::{ConfigSnapshot, Upload};
use crate::policy::Arrival;
use crate::policy::forward::location;
use crate::policy::headers::fields;
use crate::policy::headers::spelling::Spelling;
use crate::proxy::{Answering, Edited, Incoming, Logins, reserve_for_request, synthetic};
use crate::server::ServerContext;
use crate::server::conn::activity::{Activity, RawHead};
use crate::server::relay::{Destination, Ticket};

/// One connection's view of the edge. `A` is something smaller while the connection rests.
pub struct Client<A = Arc<Activity>> {
    pub server: Arc<ServerContext>,
    pub peer: IpAddr,
    pub tls: bool,
    /// Whether the visitor used TLS, to us or to a balancer that has said so by the PROXY protocol.
    pub https: bool,
    /// As `Arrival::could_use_udp`.
    pub could_use_udp: bool,
    pub private: Option<axum::Router>,
    pub destination: Destination,
    pub activity: A,
    pub logins: Logins,
}

type Reply = Result<Response<Tracked>, Infallible>;
pub type Replying = Either<Ready<Reply>, BoxFuture<'static, Reply>>;

impl<A> Client<A> {
    pub fn with_activity<B>(self, activity: B) -> Client<B> {
        let Self { server, peer, tls, https, could_use_udp, private, destination, logins, .. } = self;
        Client { server, peer, tls, https, could_use_udp, private, destination, activity, logins }
    }
}

impl Client {
    pub fn handle(&self, mut request: http::Request<impl Received>) -> Replying {
        let multiplexed = request.version() >= Version::HTTP_2;
        let upgrade = request.extensions_mut().remove::<OnUpgrade>();
        let open = self.activity.open(multiplexed, upgrade.is_some() || !request.body().is_end_stream());
        let raw_head = self.activity.raw_head();
        let is_draining = self.server.is_draining.load(SeqCst);
        if is_draining && let Some(relay) = self.server.successor.get() {
            let ticket = Ticket {
                destination: self.destination.clone(),
                peer: self.peer,
                tls: self.https,
                could_use_udp: self.could_use_udp,
            };
            let relayed =
                Relayed { ticket, request, spelling: raw_head.bytes().map(Spelling::of), upgrade, open };
            let answering = relayed.answer(relay.clone(), self.server.clone());
            return Either::Right(Box::pin(async { Ok(answering.await) }));
        }
        if let Some(router) = &self.private {
            let routed = route(router, request, self.peer, &open);
            let budget = self.server.budget.clone();
            return Either::Right(Box::pin(async move {
                let mut response = routed.await;
                // A peer may be passing it on to a visitor.
                open.activity().spell_next_head(&mut response);
                Ok(response.map(|body| Tracked::new(body, open, None, &budget)))
            }));
        }
        let snapshot = self.server.snapshot.load();
        let trace =
            snapshot.config.tracing.as_ref().map(|tracing| self.trace(&request, tracing, &snapshot.config));
        let mut pending = Pending {
            open,
            site: None,
            method: request.method().clone(),
            version: request.version(),
            verbatim: !self.tls && !multiplexed,
            arrival: Arrival {
                could_use_udp: self.could_use_udp,
                ..Arrival::new(self.peer, self.https, request.headers(), &snapshot.config.server)
            },
            arrived: self.server.clock.now(),
            started: Instant::now(),
            logged: Logged::of(&request, snapshot.config.access_log, self.server.tail.is_watched(), trace),
            stopwatch: None,
            upgrade,
        };
        if pending.arrival.client != self.activity.peer {
            pending.open.paced().pace().lock().client = Some(pending.arrival.client);
        }
        let answering = self.answer(request, &raw_head, &mut pending, &snapshot, is_draining);
        let site = pending.site.map(|site| snapshot.origins.counters_of(site));
        match answering {
            Either::Left(answer) => Either::Left(ready(Ok(pending.finish(answer, &self.server, site)))),
            Either::Right(answering) => {
                let waiting = Waiting::new(&mut pending, self.server.clone(), site.cloned());
                Either::Right(Box::pin(async move {
                    let edited = answering.await;
                    Ok(waiting.finish(pending, edited))
                }))
            }
        }
    }

    #[inline(never)]
    fn trace<B>(&self, request: &http::Request<B>, tracing: &Tracing, config: &Config) -> Trace {
        let caller = TraceParent::of(request.headers());
        self.server.sampler.trace(caller, config.server.trusts(self.peer), tracing.sample)
    }

    #[inline(always)]
    fn answer(
        &self,
        request: http::Request<impl Received>,
        raw_head: &RawHead<'_>,
        pending: &mut Pending,
        snapshot: &Arc<ConfigSnapshot>,
        is_draining: bool,
    ) -> Answering {
        let server = &self.server;
        let config = &snapshot.config;
        let has_body = !request.body().is_end_stream();
        if request.version() >= Version::HTTP_2 && pending.open.paced().stream.is_none() {
            return Either::Left(Edited::without_site(synthetic::overloaded()));
        }
        let fault = self.check_framing(&request, raw_head, has_body, config).err();
        if fault.is_none() {
            let path = request.uri().path();
            if path.starts_with(location::OWN_PATHS) || request.method().as_str() == "PURGE" {
                return self.answer_by_own_routes(request, pending);
            }
            if let Some(proof) =
                path.strip_prefix(location::ACME_PATHS).and_then(|token| server.certificates.proof(token))
            {
                return Either::Left(from_edge(Response::new(Body::bytes(proof))));
            }
        }
        let expects_continue = has_body && request.headers().contains_key(header::EXPECT);
        let (head, body) = request.into_parts();
        let body_length = if has_body { body.size_hint().lower() } else { 0 };
        let Pending { open, site, arrival, arrived, started, logged, stopwatch, upgrade, .. } = pending;
        let trace = logged.as_ref().and_then(Logged::trace).copied().map(Box::new);
        let inbound = has_body.then(|| Inbound::new(body, &head.headers, open));
        let detach = |restrictions| {
            let stopwatch = stopwatch.insert(Stopwatch::new(*started));
            let mut upload = Upload::none();
            if let Some(inbound) = inbound {
                upload = Upload::from_client(
                    inbound.timed_by(stopwatch.clone()).boxed(),
                    expects_continue,
                    &config.limits,
                );
                open.paced().pace().lock().upload = upload.progress();
                if upgrade.is_none() {
                    self.activity.follow(upload.progress());
                }
            }
            let spelling = raw_head.bytes().map(Spelling::of);
            let interim = open.paced().stream.as_ref().map(|stream| Arc::downgrade(stream) as Weak<_>);
            let forwarded = Some(self.activity.forwarded.get_or_init(Arc::default).clone());
            (
                upload,
                ClientInfo {
                    spelling,
                    forwarded,
                    interim,
                    is_one_of_many: self.activity.is_busy(),
                    connection: self.activity.footprint.counted(),
                    restrictions,
                    stopwatch: Some(stopwatch.clone()),
                    trace,
                },
            )
        };
        let incoming = Incoming {
            arrival: *arrival,
            arrived: *arrived,
            started: *started,
            has_body,
            body_length,
            fault,
            logins: &self.logins,
            is_draining,
            site,
            logged,
        };
        server.proxy.handle(snapshot, head, incoming, detach)
    }

    #[inline]
    fn check_framing(
        &self,
        request: &http::Request<impl Received>,
        raw_head: &RawHead<'_>,
        has_body: bool,
        config: &Config,
    ) -> Result<(), Reason> {
        let limit = config.limits.head_size;
        // hyper checks its limit on an HTTP/1 head only while that is incomplete.
        if request.version() < Version::HTTP_2
            && self.activity.footprint.may_hold_more_than(limit)
            && head_size(request) > limit
        {
            return Err(Reason::RequestHeadTooLarge);
        }
        if has_body { check_body(request, raw_head) } else { Ok(()) }
    }

    /// `PURGE` and `/.selvedge/` are addressed to the edge, and not to a site behind it.
    fn answer_by_own_routes(&self, request: http::Request<impl Received>, pending: &Pending) -> Answering {
        let Some(charge) =
            reserve_for_request(&self.server.budget, head_size(&request), self.activity.is_busy())
        else {
            return Either::Left(Edited::without_site(synthetic::overloaded()));
        };
        let routed = route(&self.server.own_routes, request, pending.arrival.client, &pending.open);
        Either::Right(Box::pin(async move {
            let _charge = charge;
            from_edge(routed.await)
        }))
    }
}

fn from_edge(response: Response<Body>) -> Edited {
    Edited::without_site(Answer::new(response, Outcome::local(Reason::Edge)))
}

fn head_size(request: &http::Request<impl Received>) -> u64 {
    fields::size(request.headers())
        + request.uri().path_and_query().map_or(0, |target| target.as_str().len() as u64)
}

/// RFC 9112, 6.1 and 6.3: framing that two servers could read differently is refused.
fn check_body(request: &http::Request<impl Received>, raw_head: &RawHead<'_>) -> Result<(), Reason> {
    let mut codings = request.headers().get_all(header::TRANSFER_ENCODING).iter();
    if let Some(coding) = codings.next() {
        let plain = coding.as_bytes().eq_ignore_ascii_case(b"chunked") && codings.next().is_none();
        if !plain || request.method() == Method::GET || raw_head.has_length() == Some(true) {
            return Err(Reason::BadRequest);
        }
    }
    Ok(())
}
