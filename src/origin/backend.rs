//! One origin of one site: its addresses, connections and health. It outlives a reload.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::{HeaderValue, Request, header};
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;

use super::condition::{Condition, Results};
use super::health::Health;
use super::signing;
use super::skew::Skew;
use super::transport::{Connection, Needs, Pool, Resolver, Upload, connect};
use crate::clock::Time;
use crate::config::{self, OriginUrl, Route, Site};
use crate::net::descriptors::{self, is_our_shortage};
use crate::net::{client_tls, unix};
use crate::policy::headers::fields::text_value;

pub struct Backend {
    pub site: Arc<str>,
    pub url: OriginUrl,
    pub(super) health: Health,
    pub(super) results: Results,
    pub(super) pool: Pool,
    /// It has sent more than the usual number of header lines.
    pub(super) has_long_heads: AtomicBool,
    pub(super) skew: Skew,
    ca: Vec<CertificateDer<'static>>,
    /// It holds a copy of every root, so it is made only when it is first needed.
    tls: OnceLock<Result<Arc<ClientConfig>, String>>,
    resolver: Resolver,
    /// When the next health check may start; absent while one runs.
    next_check: Mutex<Option<Instant>>,
}

impl Backend {
    pub(super) fn new(route: &Route, url: &OriginUrl, threads: usize) -> Arc<Self> {
        let ca = route.upstream.ca.clone();
        Arc::new(Self {
            site: route.site.clone(),
            url: url.clone(),
            health: Health::default(),
            results: Results::default(),
            pool: Pool::new(threads),
            has_long_heads: false.into(),
            skew: Skew::default(),
            tls: OnceLock::new(),
            ca,
            resolver: Resolver::new(&url.host, url.port),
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

    /// A pooled connection to an address that the origin's name still has.
    pub(super) fn reuse(
        self: &Arc<Self>,
        settings: &config::Upstream,
        now: Time,
        instant: Instant,
        needs: Needs,
    ) -> Option<Connection> {
        let connection = loop {
            match self.pool.take(instant, needs)? {
                moved if moved.address.is_some_and(|address| !self.resolver.is_current(address)) => {
                    self.pool.retire(&moved)
                }
                connection => break connection,
            }
        };
        if connection.address.is_some() && self.resolver.is_due(now) {
            let this = self.clone();
            let timeout = settings.connect_timeout;
            tokio::spawn(async move { this.resolver.refresh(now, timeout).await });
        }
        Some(connection)
    }

    pub(super) async fn connect(
        &self,
        settings: &config::Upstream,
        now: Time,
        needs: Needs,
    ) -> io::Result<Connection> {
        let timeout = settings.connect_timeout.min(settings.timeout);
        if let Some(path) = &self.url.socket {
            let descriptor = descriptors::for_outgoing(timeout).await?;
            return connect::over(
                tokio::time::timeout(timeout, unix::connect(path)).await??,
                needs,
                Some(descriptor),
            )
            .await;
        }
        self.resolver.refresh(now, timeout).await?;
        let make = || client_tls(&self.ca).map(Arc::new).map_err(|error| error.to_string());
        let tls = self.url.https.then(|| self.tls.get_or_init(make).clone());
        let tls = tls.transpose().map_err(io::Error::other)?.map(|config| (config, &*self.url.host));
        let addresses = self.resolver.addresses();
        let descriptor = descriptors::for_outgoing(timeout).await?;
        let opening = connect::open(&addresses, tls, needs, Some(descriptor));
        let opened = tokio::time::timeout(timeout, opening).await;
        opened.unwrap_or_else(|elapsed| Err(elapsed.into())).inspect_err(|_| self.resolver.doubt())
    }

    /// Learns whether an origin that could not be reached is back. It only connects, and sends no request.
    pub(super) fn retry_if_due(self: &Arc<Self>, settings: &config::Upstream, now: Time) {
        if self.results.take_retry(now) {
            let this = self.clone();
            let settings = settings.clone();
            tokio::spawn(async move {
                this.results.retried(this.connect_once(&settings, now).await.is_ok(), now);
            });
        }
    }

    /// `route` is the one whose `health_check` applies.
    pub(super) fn check_if_due(self: &Arc<Self>, route: &Route, site: &Site, now: Time) {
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
        tokio::spawn(async move {
            let timeout = settings.timeout.min(Duration::from_secs(5));
            let result = tokio::time::timeout(timeout, this.check(&settings, host, now)).await;
            let result = result.unwrap_or_else(|elapsed| Err(elapsed.into()));
            let is_about_origin = !result.as_ref().is_err_and(is_our_shortage);
            match (is_about_origin && this.health.checked(result.is_ok()), result) {
                (true, Ok(())) => tracing::info!("origin {} passes its health check again", this.url),
                (true, Err(error)) => tracing::warn!("origin {} fails its health check: {error}", this.url),
                (false, _) => {}
            }
            *this.next_check.lock() = Some(Instant::now() + settings.health_interval);
        });
    }

    async fn check(&self, settings: &config::Upstream, host: HeaderValue, now: Time) -> io::Result<()> {
        let mut request = Request::get(settings.health_check.as_deref().unwrap_or("/"))
            .header(header::HOST, host)
            .header(header::USER_AGENT, "selvedge-health-check")
            .body(Upload::none())
            .map_err(io::Error::other)?;
        if let Some(keys) = &settings.s3 {
            signing::sign(&mut request, keys, &self.url, now).map_err(io::Error::other)?;
        }
        let status = self.connect_once(settings, now).await?.ask(request).await?.status();
        if status.as_u16() < 400 { Ok(()) } else { Err(io::Error::other(format!("it answered {status}"))) }
    }

    /// A connection that is not for the pool.
    async fn connect_once(&self, settings: &config::Upstream, now: Time) -> io::Result<Connection> {
        let needs = Needs {
            header_lines: connect::MAX_HEADER_LINES,
            header_case: false,
            http2: settings.http2,
            idle_timeout: Duration::ZERO,
        };
        self.connect(settings, now, needs).await
    }
}
