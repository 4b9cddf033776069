//! Accepting QUIC connections. Each thread has an endpoint of its own, so that a connection stays on one.

use std::io;
use std::net::UdpSocket;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, OptionFuture, join_all};
use h3::error::Code;
use parking_lot::Mutex;
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{
    AsyncTimer, AsyncUdpSocket, Endpoint, EndpointConfig, Incoming, Runtime, ServerConfig, TokioRuntime,
};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::ids::{self, Ids, Owner};
use super::link::{BASE_WINDOW, to_quic};
use super::reader::Routes;
use super::resets::StatelessResets;
use super::sharing::Outbox;
use super::socket::{ThreadSocket, Udp};
use super::{connection, dispatch};
use crate::origin::transport::UPLOAD_WINDOW;
use crate::server::conn::admission::Transport;
use crate::server::conn::stream::MAX_STREAMS;
use crate::server::request::handler::Client;
use crate::server::workers::Assignment;
use crate::server::{Port, ServerContext, Workers};

/// Handshakes that one thread has with addresses that may be forged. Further clients first prove theirs by a Retry.
const UNPROVEN: usize = 16;
/// How long a closed connection is driven, so that its client is told. A later packet gets a stateless reset.
const CLOSING: Duration = Duration::from_millis(20);

/// One thread's.
struct Listener<A> {
    endpoint: Endpoint,
    spawned: Arc<Spawned>,
    unproven: Arc<Semaphore>,
    resets: Arc<StatelessResets>,
    assign: A,
    port: Port,
    closing: CancellationToken,
    server: Arc<ServerContext>,
}

/// Keeps the task that quinn last asked to have spawned, so that we choose its thread and its end.
#[derive(Default)]
struct Spawned(Mutex<Option<BoxFuture<'static, ()>>>);

/// `port` is the one for TLS at the same address. It takes new connections until `closing`, which a stop must cancel too.
pub fn open(
    socket: socket2::Socket,
    port: &Port,
    workers: &Workers,
    server: &Arc<ServerContext>,
    closing: &CancellationToken,
) -> io::Result<()> {
    let closed = CancellationToken::new();
    let mut endpoints = vec![];
    let udp = Udp::new(socket)?;
    let tag = ids::random();
    let config = server_config(server)?;
    let resets = Arc::new(StatelessResets::default());
    let mut queues = vec![];
    for (thread, runtime) in (0..=u8::MAX).zip(workers.runtimes()) {
        let (queue, socket) = ThreadSocket::new(udp.clone());
        let spawned = Arc::new(Spawned::default());
        let mut own = EndpointConfig::default();
        let ids = Ids { owner: Owner { tag, thread }, socket: socket.clone(), resets: resets.clone() };
        own.cid_generator(move || Box::new(ids.clone()));
        let endpoint =
            Endpoint::new_with_abstract_socket(own, Some(config.clone()), socket, spawned.clone())?;
        endpoints.push(endpoint.clone());
        runtime.spawn(closed.clone().run_until_cancelled_owned(spawned.take()));
        let assign = workers.assigner(Some(thread.into()));
        let unproven = Arc::new(Semaphore::new(UNPROVEN));
        let (resets, port, server) = (resets.clone(), port.clone(), server.clone());
        let listener =
            Listener { endpoint, spawned, unproven, resets, assign, port, closing: closing.clone(), server };
        runtime.spawn(closed.clone().run_until_cancelled_owned(listener.accept()));
        queues.push(queue);
    }
    let runtimes: Vec<_> = workers.runtimes().take(queues.len()).cloned().collect();
    workers.first().spawn(close_after_reload(endpoints, closing.clone(), closed.clone(), server.clone()));
    let routes = Routes { tag, threads: queues, outbox: Outbox::new()? };
    dispatch::start(udp, routes, &runtimes, server, closing, closed)
}

/// QUIC's connections need their port, so one that a reload has dropped stays for them, for up to `shutdown_timeout`.
/// At a stop or an upgrade it stays for as long as the process does.
async fn close_after_reload(
    endpoints: Vec<Endpoint>,
    closing: CancellationToken,
    closed: CancellationToken,
    server: Arc<ServerContext>,
) {
    closing.cancelled().await;
    if server.is_draining.load(SeqCst) {
        return;
    }
    let timeout = server.snapshot.load().config.server.shutdown_timeout;
    tokio::time::timeout(timeout, join_all(endpoints.iter().map(Endpoint::wait_idle))).await.ok();
    for endpoint in &endpoints {
        endpoint.close(to_quic(Code::H3_NO_ERROR), b"");
    }
    tokio::time::sleep(CLOSING).await;
    closed.cancel();
}

fn server_config(server: &ServerContext) -> io::Result<ServerConfig> {
    // It allows no early data, which could be replayed.
    let tls = QuicServerConfig::try_from(server.certificates.tls(&[b"h3"])?).map_err(io::Error::other)?;
    let mut transport = quinn::TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(MAX_STREAMS.into())
        // A client needs three, and may try one of an unknown type.
        .max_concurrent_uni_streams(4_u32.into())
        .stream_receive_window(UPLOAD_WINDOW.into())
        .receive_window(BASE_WINDOW.into())
        .datagram_receive_buffer_size(None)
        // The watchdog has the timeouts.
        .max_idle_timeout(None);
    let mut config = ServerConfig::with_crypto(Arc::new(tls));
    config
        .transport_config(Arc::new(transport))
        .max_incoming(256)
        .incoming_buffer_size(16 << 10)
        .incoming_buffer_size_total(512 << 10);
    Ok(config)
}

impl<A: Fn(usize) -> Option<Assignment>> Listener<A> {
    async fn accept(self) {
        while let Some(incoming) = self.endpoint.accept().await {
            self.take(incoming);
            tokio::task::yield_now().await;
        }
    }

    /// A client that is refused falls back to TCP.
    fn take(&self, incoming: Incoming) {
        let server = &self.server;
        let peer = incoming.remote_address().ip().to_canonical();
        if server.successor.get().is_some() && !incoming.remote_address_validated() {
            // Its next try reaches the process that has taken over, unless our Retry has given it our tag.
            return incoming.ignore();
        }
        // QUIC has no PROXY header, so the client would be trusted as the load balancer is.
        if self.closing.is_cancelled() || server.snapshot.load().config.server.expects_proxy_header(peer) {
            return incoming.refuse();
        }
        let mut unproven = None;
        if !incoming.remote_address_validated() {
            unproven = self.unproven.clone().try_acquire_owned().ok();
            if unproven.is_none() || !server.budget.has_plenty() {
                return drop(incoming.retry());
            }
        }
        let activity = match self.port.try_admit(peer, Transport::Quic, &self.assign, server) {
            Ok((activity, _)) => activity,
            Err(lack) => {
                lack.dismiss_idle(server);
                lack.report_refusal(server);
                return incoming.refuse();
            }
        };
        self.resets.note_opened(incoming.remote_address());
        let Ok(connecting) = incoming.accept() else { return };
        let client = Client {
            server: server.clone(),
            peer,
            tls: true,
            https: true,
            could_use_udp: true,
            private: None,
            destination: self.port.destination.clone(),
            activity: activity.clone(),
            logins: Default::default(),
        };
        let handshake = async move {
            let _unproven = unproven;
            connecting.await.ok()
        };
        let (in_use, unused) = oneshot::channel();
        let driver = self.spawned.take();
        let serving = connection::serve(handshake, client, self.resets.clone(), in_use);
        activity.set_task(tokio::spawn(serving).abort_handle());
        // quinn would keep a closed connection for three round trips, whose length the client can choose.
        server.connections.spawn(async move {
            let _counted = activity;
            tokio::select! {
                biased;
                _ = driver => {}
                () = async {
                    unused.await.ok();
                    tokio::time::sleep(CLOSING).await;
                } => {}
            }
        });
    }
}

impl Spawned {
    fn take(&self) -> OptionFuture<BoxFuture<'static, ()>> {
        self.0.lock().take().into()
    }
}

impl Runtime for Spawned {
    fn new_timer(&self, deadline: Instant) -> Pin<Box<dyn AsyncTimer>> {
        TokioRuntime.new_timer(deadline)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        *self.0.lock() = Some(task);
    }

    fn wrap_udp_socket(&self, socket: UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        TokioRuntime.wrap_udp_socket(socket)
    }
}

impl std::fmt::Debug for Spawned {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Spawned")
    }
}
