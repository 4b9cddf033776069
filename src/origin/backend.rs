//! One origin of one site: its transport and its health. It outlives a reload.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderValue, Request, header};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::task::JoinHandle;

use super::condition::{Condition, Results};
use super::health::Health;
use super::skew::Skew;
use super::transport::{self, DiskCalls, RequestHead, Transport, with_causes};
use crate::clock::{Clock, Time};
use crate::config::{self, OriginUrl, Route, Site};
use crate::net::descriptors::is_our_shortage;
use crate::policy::headers::fields::text_value;

pub struct Backend {
    pub site: Arc<str>,
    pub url: OriginUrl,
    pub(super) health: Health,
    pub(super) results: Results,
    pub(super) skew: Skew,
    /// The threads that may wait for its disk.
    pub(super) disk: DiskCalls,
    transport: Arc<dyn Transport>,
    ca: Vec<CertificateDer<'static>>,
    /// When the next health check may start; absent while one runs.
    next_check: Mutex<Option<Instant>>,
}

impl Backend {
    pub(super) fn new(route: &Route, url: &OriginUrl, threads: usize) -> Arc<Self> {
        let disk = DiskCalls::default();
        Arc::new(Self {
            site: route.site.clone(),
            url: url.clone(),
            health: Health::default(),
            results: Results::default(),
            skew: Skew::default(),
            transport: transport::for_origin(url, &route.upstream, threads, &disk),
            disk,
            ca: route.upstream.ca.clone(),
            next_check: Mutex::new(Some(Instant::now())),
        })
    }

    /// Only a request closes the breaker, and none may come while all traffic hits.
    pub fn is_up(&self) -> bool {
        !self.fails_checks() && (!self.health.is_open() || self.results.is_back())
    }

    pub fn fails_checks(&self) -> bool {
        self.health.fails_checks()
    }

    pub fn condition(&self, now: Time) -> Condition {
        self.results.condition(self.is_up(), self.fails_checks(), now)
    }

    pub(super) fn serves(&self, url: &OriginUrl, ca: &[CertificateDer<'static>]) -> bool {
        self.url == *url && self.ca == ca
    }

    /// How a route with these settings reaches it.
    pub(super) fn transport_for(&self, settings: &config::Upstream) -> Arc<dyn Transport> {
        transport::for_route(self.transport.clone(), &self.url, settings)
    }

    pub(super) fn close_idle(&self, is_room_needed: bool) {
        self.transport.close_idle(is_room_needed);
    }

    /// Learns whether an origin that could not be reached is back. It only connects, and sends no request.
    pub(super) fn retry_if_due(self: &Arc<Self>, settings: &config::Upstream, now: Time) {
        if self.results.take_retry(now) {
            let this = self.clone();
            let settings = settings.clone();
            tokio::spawn(async move {
                let failure = this.transport.reach(&settings, now).await.err();
                this.results.retried(failure.map(|error| with_causes(&error)), now);
            });
        }
    }

    /// Learns whether a quiet origin still takes connections. It sends no request.
    pub(super) fn probe(self: &Arc<Self>, settings: &config::Upstream, now: Time) -> JoinHandle<()> {
        self.results.begin_probe(now);
        let this = self.clone();
        let settings = settings.clone();
        tokio::spawn(async move {
            let failure = this.transport.reach(&settings, now).await.err();
            if !failure.as_ref().is_some_and(is_our_shortage) {
                this.results.probed(failure.map(|error| with_causes(&error)), now);
            }
        })
    }

    /// `route` is the one whose `health_check` applies.
    pub(super) fn check_if_due(self: &Arc<Self>, route: &Route, site: &Site, clock: &Clock) {
        if self.next_check.lock().take_if(|due| *due <= Instant::now()).is_none() {
            return;
        }
        let named = site.hosts.iter().find(|host| !host.starts_with('*')).cloned();
        let host = route
            .upstream
            .host
            .clone()
            .unwrap_or_else(|| text_value(named.unwrap_or_else(|| self.url.authority())));
        let this = self.clone();
        let settings = route.upstream.clone();
        let now = clock.now();
        let date = clock.wall();
        tokio::spawn(async move {
            let timeout = settings.timeout.min(Duration::from_secs(5));
            let result = tokio::time::timeout(timeout, this.check(&settings, host, date)).await;
            let result = result.unwrap_or_else(|elapsed| Err(elapsed.into()));
            let is_about_origin = !result.as_ref().is_err_and(is_our_shortage);
            this.results.checked(result.is_ok(), now + settings.health_interval);
            match (is_about_origin && this.health.checked(result.is_ok()), result) {
                (true, Ok(())) => tracing::info!("origin {} passes its health check again", this.url),
                (true, Err(error)) => tracing::warn!("origin {} fails its health check: {error}", this.url),
                (false, _) => {}
            }
            *this.next_check.lock() = Some(Instant::now() + settings.health_interval);
        });
    }

    /// `date` is the wall clock's, for a signature.
    async fn check(&self, settings: &config::Upstream, host: HeaderValue, date: Time) -> io::Result<()> {
        let request = Request::get(settings.health_check.as_deref().unwrap_or("/"))
            .header(header::HOST, host)
            .header(header::USER_AGENT, "selvedge-health-check")
            .body(())
            .map_err(io::Error::other)?;
        let (head, ()) = request.into_parts();
        let status = self.transport_for(settings).check(&RequestHead::of(&head), settings, date).await?;
        if status.as_u16() < 400 { Ok(()) } else { Err(io::Error::other(format!("it answered {status}"))) }
    }
}
