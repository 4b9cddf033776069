//! One connection, from handshake to close. It is dropped when the client keeps it waiting too long.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};

use super::activity::{Activity, Phase, Watched};
use super::batched::Batched;
use super::client::Client;
use super::http1::Lenient;
use super::workers::Assignment;
use super::{Front, Port};
use crate::config::Config;
use crate::net::Socket;

const MAX_STREAMS: u32 = 128;
/// How much of an HTTP/2 upload may wait for the origin to read it.
const STREAM_WINDOW: u32 = 256 << 10;
/// A timeout is noticed within this fraction of itself.
const CHECKS_PER_TIMEOUT: u32 = 8;

struct Watchdog {
    idle: Duration,
    head: Duration,
    write: Duration,
    timer: Pin<Box<Sleep>>,
    /// The wait that the timer was last set for; zero until it is first set.
    interval: Duration,
    /// What the connection was doing when the timer was last set, and since when at the latest.
    seen: (Phase, Instant),
}

pub async fn serve(stream: TcpStream, peer: IpAddr, port: Port, front: Arc<Front>, _assignment: Assignment) {
    let client = Client {
        peer,
        tls: port.tls.is_some(),
        private: port.private,
        activity: Arc::default(),
        logins: Default::default(),
        front,
    };
    let stream = Socket::new(stream, (!client.tls).then(|| client.front.mirrors.clone()));
    let Some(acceptor) = port.tls else { return Box::pin(speak_http(stream, client)).await };
    let patience = client.front.snapshot.load().config.limits.handshake_timeout;
    let handshake =
        client.front.draining.run_until_cancelled(tokio::time::timeout(patience, acceptor.accept(stream)));
    if let Some(Ok(Ok(stream))) = Box::pin(handshake).await {
        Box::pin(speak_http(stream, client)).await;
    }
}

async fn speak_http(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, client: Client) {
    let (front, activity) = (client.front.clone(), client.activity.clone());
    let (builder, mut watchdog) = {
        let config = &front.snapshot.load().config;
        (builder(config), Watchdog::new(config))
    };
    let io = TokioIo::new(Lenient::new(Watched {
        stream: Batched::new(stream, activity.clone()),
        activity: activity.clone(),
    }));
    let mut connection =
        pin!(builder.serve_connection_with_upgrades(io, service_fn(move |request| client.handle(request))));
    // Polled once, to be woken by it; after that a flag is cheaper than the token's lock.
    let mut draining = pin!(front.draining.cancelled());
    let (mut listening, mut closing) = (false, false);
    poll_fn(|context| {
        if !std::mem::replace(&mut listening, true) {
            _ = draining.as_mut().poll(context);
        }
        if connection.as_mut().poll(context).is_ready() {
            return Poll::Ready(());
        }
        if !closing && front.is_draining.load(Relaxed) {
            closing = true;
            connection.as_mut().graceful_shutdown();
            context.waker().wake_by_ref();
        }
        watchdog.poll_expired(&activity, context)
    })
    .await;
}

fn builder(config: &Config) -> Builder<TokioExecutor> {
    let head_size = config.limits.head_size;
    let mut builder = Builder::new(TokioExecutor::new());
    // The same size bounds what is queued for a slow reader.
    builder.http1().max_buf_size(head_size as usize).header_read_timeout(None).half_close(true);
    builder.http2().max_header_list_size(head_size.try_into().unwrap_or(u32::MAX));
    builder.http2().max_concurrent_streams(MAX_STREAMS).max_send_buf_size(64 << 10);
    // The connection's window has room for every stream's, so that stalled uploads cannot block the others.
    builder
        .http2()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS);
    builder
}

impl Watchdog {
    fn new(config: &Config) -> Self {
        Self {
            idle: config.server.idle_timeout,
            head: config.limits.head_timeout,
            write: config.limits.write_timeout,
            timer: Box::pin(tokio::time::sleep(Duration::ZERO)),
            interval: Duration::ZERO,
            seen: (Phase::Working, Instant::now()),
        }
    }

    fn poll_expired(&mut self, activity: &Activity, context: &mut Context<'_>) -> Poll<()> {
        let phase = activity.phase();
        let limit = match phase {
            Phase::Idle(_) => self.idle,
            Phase::AwaitingHead(_) => self.head,
            // An HTTP/2 stream may start waiting for its reader without this task being woken.
            Phase::AwaitingReader(_) | Phase::Working => self.write,
        };
        let interval = limit / CHECKS_PER_TIMEOUT;
        if !self.interval.is_zero() && self.interval <= interval && !self.timer.is_elapsed() {
            return Poll::Pending;
        }
        let now = Instant::now();
        if self.seen.0 != phase {
            self.seen = (phase, now);
        } else if phase != Phase::Working && now >= self.seen.1 + limit {
            return Poll::Ready(());
        }
        self.interval = interval;
        self.timer.as_mut().reset(now + interval);
        if self.timer.as_mut().poll(context).is_ready() {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }
}
