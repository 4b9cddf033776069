//! One connection, from handshake to close. It is dropped when the client keeps it waiting too long.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpStream;

use super::proxy_protocol::{self, Proxied};
use crate::config::Config;
use crate::net::Socket;
use crate::origin::transport::UPLOAD_WINDOW;
use crate::server::conn::activity::{Activity, Phase};
use crate::server::conn::lull::Lull;
use crate::server::conn::stopping::{RETIRED_IDLE, STOPPING_TIMEOUT, unless_stopping};
use crate::server::conn::stream::MAX_STREAMS;
use crate::server::conn::watchdog::Watchdog;
use crate::server::conn::watched::Watched;
use crate::server::http1::lenient::Lenient;
use crate::server::http2::batched::{Batched, Queue, TLS_BATCH};
use crate::server::http2::executor::Executor;
use crate::server::request::handler::Client;
use crate::server::{Port, ServerContext};

pub async fn serve(mut stream: TcpStream, activity: Arc<Activity>, port: Port, server: Arc<ServerContext>) {
    let mut peer = activity.peer;
    let tls = port.relayed_tls.unwrap_or(activity.is_tls);
    let mut https = tls;
    if port.private.is_none()
        && port.relayed_tls.is_none()
        && server.snapshot.load().config.server.expects_proxy_header(peer)
    {
        let Some(proxied) = Box::pin(read_proxy_header(&mut stream, peer, &server)).await else { return };
        peer = proxied.client.unwrap_or(peer);
        https |= proxied.used_tls;
    }
    let client = Client {
        peer,
        tls,
        https,
        private: port.private,
        destination: port.destination,
        activity,
        logins: Default::default(),
        server,
    };
    let stream = Socket::new(stream, (!client.tls).then(|| client.server.mirrors.clone()));
    let Some(acceptor) = port.tls else { return Box::pin(speak_http(stream, client)).await };
    let timeout = client.server.snapshot.load().config.limits.handshake_timeout;
    let handshake = unless_stopping(&client.server, tokio::time::timeout(timeout, acceptor.accept(stream)));
    if let Some(Ok(Ok(mut stream))) = Box::pin(handshake).await {
        stream.get_mut().1.set_buffer_limit(Some(TLS_BATCH));
        Box::pin(speak_http(stream, client)).await;
    }
}

async fn read_proxy_header(stream: &mut TcpStream, proxy: IpAddr, server: &ServerContext) -> Option<Proxied> {
    let timeout = server.snapshot.load().config.limits.handshake_timeout;
    let read =
        unless_stopping(server, tokio::time::timeout(timeout, proxy_protocol::read(stream))).await?.ok()?;
    if read.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::InvalidData) {
        tracing::warn!("{proxy} sent no PROXY header, which `proxy_protocol` requires of it");
    }
    read.ok()
}

async fn speak_http(stream: impl Queue + Send + 'static, client: Client) {
    let server = client.server.clone();
    let activity = client.activity.clone();
    let (builder, mut watchdog) = {
        let config = &server.snapshot.load().config;
        (builder(config, Executor(activity.clone())), Watchdog::new(config))
    };
    let io = TokioIo::new(Lenient::new(Watched {
        stream: Batched::new(stream, activity.clone()),
        activity: activity.clone(),
    }));
    let mut connection =
        pin!(builder.serve_connection_with_upgrades(io, service_fn(move |request| client.handle(request))));
    // Polled once, to be woken by it; after that a flag is cheaper than the token's lock.
    let mut draining = pin!(server.draining.cancelled());
    let mut listening = false;
    let mut closing = false;
    let mut lull = Lull::default();
    poll_fn(|context| {
        if !std::mem::replace(&mut listening, true) {
            _ = draining.as_mut().poll(context);
        }
        activity.begin_poll();
        if connection.as_mut().poll(context).is_ready() {
            return Poll::Ready(());
        }
        if !closing && server.is_draining.load(Relaxed) {
            watchdog.limit_idling(RETIRED_IDLE);
            let stays_open = match (server.successor.get(), activity.phase()) {
                (Some(_), _) if activity.is_multiplexed() => {
                    // Else one that has long been idle would be closed before its GOAWAY.
                    watchdog.forget_idling();
                    lull.poll(&server, &activity, context).is_pending()
                }
                (Some(_), _) => true,
                (None, Phase::AwaitingHead(_)) => {
                    watchdog.limit_head(STOPPING_TIMEOUT);
                    true
                }
                (None, _) => false,
            };
            if !stays_open {
                closing = true;
                connection.as_mut().graceful_shutdown();
                context.waker().wake_by_ref();
            }
        }
        watchdog.poll_expired(&activity, context)
    })
    .await;
}

fn builder(config: &Config, executor: Executor) -> Builder<Executor> {
    let head_size = config.limits.head_size;
    let mut builder = Builder::new(executor);
    // The same size bounds what is queued for a slow reader.
    builder.http1().max_buf_size(head_size as usize).header_read_timeout(None).half_close(true);
    builder.http2().max_header_list_size(head_size.try_into().unwrap_or(u32::MAX));
    builder.http2().max_concurrent_streams(MAX_STREAMS).max_send_buf_size(64 << 10);
    // The connection's window has room for every stream's, so that stalled uploads cannot block the others.
    builder
        .http2()
        .initial_stream_window_size(UPLOAD_WINDOW)
        .initial_connection_window_size(UPLOAD_WINDOW * MAX_STREAMS);
    builder
}
