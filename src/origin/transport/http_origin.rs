//! An origin that speaks HTTP/1.1 or HTTP/2, on a port or a Unix socket.

use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body::{Body, SizeHint};
use hyper::body::Incoming;
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;

use super::client::connect::{self, MAX_HEADER_LINES, USUAL_HEADER_LINES};
use super::client::http2;
use super::{
    Connection, Download, Fault, Needs, Pinned, Pool, Resolver, Sent, Transport, Try, Upload, with_causes,
};
use crate::body::Polled;
use crate::clock::Time;
use crate::config::{self, OriginUrl};
use crate::memory::Part;
use crate::net::descriptors::{self, is_our_shortage};
use crate::net::{client_tls, unix};
use crate::observe::Reason;

/// What an HTTP/1.1 connection holds for as long as it is open: its socket, its task, and hyper's first buffers.
const CONNECTION: u64 = 24 << 10;
/// The most that its buffers hold of a body beside that.
const BUFFERS: u64 = 88 << 10;

pub struct HttpOrigin {
    url: OriginUrl,
    ca: Vec<CertificateDer<'static>>,
    /// It holds a copy of every root, so it is made only when it is first needed.
    tls: OnceLock<Result<Arc<ClientConfig>, String>>,
    resolver: Arc<Resolver>,
    pool: Arc<Pool>,
    /// It has sent more than the usual number of header lines.
    has_long_heads: AtomicBool,
    /// It has answered `HTTP_1_1_REQUIRED`.
    requires_http1: AtomicBool,
}

/// A body that holds its connection until it ends. One that is dropped sooner closes the connection.
struct HttpBody {
    body: Incoming,
    connection: Option<Connection>,
    pool: Arc<Pool>,
    /// Where the connection goes back to, if not to the pool.
    pinned: Option<Arc<Pinned>>,
}

impl HttpOrigin {
    pub fn new(url: &OriginUrl, ca: &[CertificateDer<'static>], threads: usize) -> Self {
        Self {
            url: url.clone(),
            ca: ca.into(),
            tls: OnceLock::new(),
            resolver: Arc::new(Resolver::new(&url.host, url.port)),
            pool: Arc::new(Pool::new(threads)),
            has_long_heads: false.into(),
            requires_http1: false.into(),
        }
    }

    fn needs(&self, how: &Try<'_>) -> Needs {
        // Room for many lines costs every response, so it is left out where the request can be repeated with it.
        let is_usual = how.may_repeat && how.pinned.is_none() && !self.has_long_heads.load(Relaxed);
        Needs {
            header_lines: if is_usual { USUAL_HEADER_LINES } else { MAX_HEADER_LINES },
            header_case: how.keeps_header_case,
            // Neither a login of the connection nor a switch of protocols is possible over HTTP/2.
            http2: how.settings.http2
                && how.pinned.is_none()
                && !how.is_upgrade
                && (is_grpc(how) || !self.requires_http1.load(Relaxed)),
            idle_timeout: how.settings.idle_timeout,
        }
    }

    /// A pooled connection to an address that the origin's name still has.
    fn take_pooled(&self, how: &Try<'_>, needs: Needs) -> Option<Connection> {
        let connection = loop {
            match self.pool.take(how.started, needs)? {
                moved if moved.address.is_some_and(|address| !self.resolver.is_current(address)) => {
                    self.pool.retire(&moved)
                }
                connection => break connection,
            }
        };
        if connection.address.is_some() && self.resolver.is_due(how.now) {
            let resolver = self.resolver.clone();
            let now = how.now;
            let timeout = how.settings.connect_timeout;
            tokio::spawn(async move { resolver.refresh(now, timeout).await });
        }
        Some(connection)
    }

    async fn open_for(&self, how: &Try<'_>, needs: Needs) -> io::Result<Connection> {
        how.ask_for_room_if_short();
        let opening = self.open(how.settings, how.now, needs);
        if needs.http2 && !how.needs_new_connection {
            self.pool.open_shared(needs, opening).await
        } else {
            let connection = opening.await?;
            Ok(Connection {
                _charge: Some(Box::new(how.budget.charge(Part::Connections, CONNECTION))),
                ..connection
            })
        }
    }

    /// A connection that is not for the pool.
    async fn open_once(&self, settings: &config::Upstream, now: Time) -> io::Result<Connection> {
        let needs = Needs {
            header_lines: MAX_HEADER_LINES,
            header_case: false,
            http2: settings.http2 && !self.requires_http1.load(Relaxed),
            idle_timeout: Duration::ZERO,
        };
        self.open(settings, now, needs).await
    }

    async fn open(&self, settings: &config::Upstream, now: Time, needs: Needs) -> io::Result<Connection> {
        let timeout = settings.connect_timeout.min(settings.timeout);
        if let Some(path) = &self.url.socket {
            let descriptor = descriptors::for_outgoing(timeout).await?;
            let stream = tokio::time::timeout(timeout, unix::connect(path)).await??;
            return connect::over(stream, needs, Some(descriptor)).await;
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

    async fn exchange(
        &self,
        connection: &mut Connection,
        mut request: Request<Upload>,
        how: &Try<'_>,
        was_reused: bool,
    ) -> Result<Response<Incoming>, Fault> {
        let progress = request.body().progress();
        if request.body().size_hint().exact().is_none() {
            // hyper would drop such a body from a GET.
            request.headers_mut().insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if let Some(progress) = progress.clone() {
            hyper::ext::on_informational(&mut request, move |response| {
                if response.status() == StatusCode::CONTINUE {
                    progress.allow();
                }
            });
        }
        if how.takes_trailers && connection.is_multiplexed() {
            request.headers_mut().insert(header::TE, HeaderValue::from_static("trailers"));
        }
        let copy = if connection.is_multiplexed() { request.body().copy() } else { None };
        let mut sending = pin!(connection.send(request, how.spelling));
        let mut deadline = how.started + how.settings.timeout;
        let mut error = loop {
            match tokio::time::timeout_at(deadline.into(), &mut sending).await {
                Ok(Ok(response)) => return Ok(response),
                Ok(Err(error)) => break error,
                // The wait counts from the end of the upload, however long that takes.
                Err(_) => match progress.as_ref().and_then(|progress| progress.origin_idle_since()) {
                    Some(since) if since + how.settings.timeout > deadline => {
                        deadline = since + how.settings.timeout
                    }
                    _ => return Err(Fault::Timeout),
                },
            }
        };
        if let Some(reason) = progress.and_then(|progress| progress.fault()) {
            return Err(Fault::Refused(reason));
        }
        let unsent = error.take_message().map(Request::into_body);
        if !is_grpc(how) && self.learns_to_use_http1(error.error()) {
            let cause = "asked for HTTP/1.1 during an upload that cannot be sent again".into();
            let lost = Fault::Invalid { cause, reason: Reason::OriginUnreachable };
            return Err(unsent.or(copy).map_or(lost, Fault::TryAgain));
        }
        Err(match unsent.or(copy.filter(|_| http2::was_refused(error.error()))) {
            Some(upload) => Fault::Unsent { upload, was_reused },
            None => self.fault_of(&error.into_error(), connection, was_reused),
        })
    }

    /// True if the error is `HTTP_1_1_REQUIRED`. That is remembered, since a large upload can be sent only once.
    fn learns_to_use_http1(&self, error: &hyper::Error) -> bool {
        let is_required = http2::requires_http1(error);
        if is_required && !self.requires_http1.swap(true, Relaxed) {
            tracing::warn!(
                "origin {} requires HTTP/1.1, and gets that from now on despite `origin_http2`",
                self.url
            );
        }
        is_required
    }

    fn fault_of(&self, error: &hyper::Error, connection: &Connection, was_reused: bool) -> Fault {
        let had_little_room =
            connection.opened_for.header_lines < MAX_HEADER_LINES && !connection.is_multiplexed();
        if error.is_parse_too_large() && had_little_room {
            self.has_long_heads.store(true, Relaxed);
            return Fault::TryAgain(Upload::none());
        }
        let by = if connection.is_multiplexed() { " over HTTP/2, as `origin_http2` asks" } else { "" };
        let cause = format!("gave no valid response{by}: {}", with_causes(error));
        if error.is_parse_too_large() {
            Fault::Invalid { cause, reason: Reason::OriginHeadTooLarge }
        } else if error.is_parse() {
            Fault::Invalid { cause, reason: Reason::OriginUnreachable }
        } else {
            Fault::Closed { cause, was_reused }
        }
    }
}

impl Transport for HttpOrigin {
    fn send<'a>(&'a self, request: Request<Upload>, how: &'a Try<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            let needs = self.needs(how);
            let idle = match how.pinned {
                _ if how.needs_new_connection => None,
                Some(pinned) => Box::pin(pinned.take(&self.pool)).await,
                None => self.take_pooled(how, needs),
            };
            let was_idle = idle.is_some();
            let mut connection = match idle {
                Some(connection) => connection,
                None => match Box::pin(self.open_for(how, needs)).await {
                    Ok(connection) => connection,
                    Err(error) if is_our_shortage(&error) => {
                        tracing::warn!(
                            "the edge cannot open a connection to an origin: {error}; raise its limit on open files"
                        );
                        return Err(Fault::Refused(Reason::Overloaded));
                    }
                    Err(error) => return Err(Fault::Unreachable(error, request.into_body())),
                },
            };
            (how.on_connected)();
            // A server may refuse a stream on a connection that has only just opened.
            let was_reused = was_idle || (connection.is_multiplexed() && !how.needs_new_connection);
            let exchanged = self.exchange(&mut connection, request, how, was_reused).await;
            if matches!(exchanged, Err(Fault::Unsent { .. } | Fault::Closed { .. } | Fault::Timeout)) {
                self.pool.retire(&connection);
            }
            Ok(exchanged?.map(|body| -> Box<dyn Download> {
                let pinned = how.pinned.cloned();
                Box::new(HttpBody { body, connection: Some(connection), pool: self.pool.clone(), pinned })
            }))
        })
    }

    fn check<'a>(
        &'a self,
        request: Request<Upload>,
        settings: &'a config::Upstream,
        now: Time,
    ) -> BoxFuture<'a, io::Result<StatusCode>> {
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let mut connection = self.open_once(settings, now).await?;
            match connection.send(Request::from_parts(head.clone(), body), None).await {
                Ok(response) => Ok(response.status()),
                Err(error) if self.learns_to_use_http1(error.error()) => {
                    let again = Request::from_parts(head, Upload::none());
                    Ok(self.open_once(settings, now).await?.ask(again).await?.status())
                }
                Err(error) => Err(io::Error::other(error.into_error())),
            }
        })
    }

    fn reach<'a>(&'a self, settings: &'a config::Upstream, now: Time) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move { self.open_once(settings, now).await.map(drop) })
    }

    fn has_login(&self, pinned: &Pinned) -> bool {
        pinned.has(&self.pool)
    }

    fn close_idle(&self, is_room_needed: bool) {
        self.pool.close_idle(is_room_needed);
    }
}

/// Unlike gRPC-Web, gRPC cannot do without HTTP/2.
fn is_grpc(how: &Try<'_>) -> bool {
    how.is_call && how.takes_trailers
}

impl HttpBody {
    fn give_back_connection(&mut self) {
        match (self.connection.take(), &self.pinned) {
            (Some(connection), Some(pinned)) => pinned.put(self.pool.clone(), connection),
            (Some(connection), None) => self.pool.put(connection),
            (None, _) => {}
        }
    }
}

impl Download for HttpBody {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if frame.is_none() || self.body.is_end_stream() {
            self.give_back_connection();
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    /// Over HTTP/2, trailers may follow the last byte.
    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        // Over HTTP/2, hyper takes the `Content-Length` of a HEAD or a 304 for that of a body.
        if self.body.is_end_stream() { SizeHint::with_exact(0) } else { self.body.size_hint() }
    }

    fn buffered(&self, before: u64, arrived: u64) -> u64 {
        if self.connection.as_ref().is_some_and(Connection::is_multiplexed) {
            self.size_hint().exact().unwrap_or(before + 3 * arrived).min(http2::WINDOW.into())
        } else {
            // hyper holds the next piece, and a buffer for the one after it.
            (3 * arrived).max(before).min(BUFFERS)
        }
    }
}

impl Drop for HttpBody {
    fn drop(&mut self) {
        if self.body.is_end_stream() {
            self.give_back_connection();
        }
    }
}
