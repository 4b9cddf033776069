//! One connection, from handshake to close, as a series of stages.

use std::net::IpAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::batched::{Queue, TLS_BATCH};
use super::proxy_protocol::{self, Proxied};
use super::resting::Resting;
use super::speaking::Speaking;
use crate::net::Socket;
use crate::server::conn::activity::Activity;
use crate::server::conn::stopping::unless_stopping;
use crate::server::request::handler::Client;
use crate::server::{Port, ServerContext};
use crate::tls;

/// It gives the next stage. Each is a future of its own, so that a connection holds only what its present stage needs.
struct Stage(BoxFuture<'static, Option<Stage>>);

pub fn serve(
    stream: TcpStream,
    activity: Arc<Activity>,
    port: Port,
    server: Arc<ServerContext>,
) -> impl Future<Output = ()> {
    let mut stage = Stage(Box::pin(open(stream, activity, port, server)));
    async move {
        while let Some(next) = stage.0.await {
            stage = next;
        }
    }
}

/// The PROXY header and the TLS handshake.
async fn open(
    mut stream: TcpStream,
    activity: Arc<Activity>,
    port: Port,
    server: Arc<ServerContext>,
) -> Option<Stage> {
    let mut peer = activity.peer;
    let tls = port.relayed_tls.unwrap_or(activity.is_tls);
    let mut https = tls;
    let mut could_use_udp = port.is_udp_possible;
    if port.private.is_none()
        && port.relayed_tls.is_none()
        && server.snapshot.load().config.server.expects_proxy_header(peer)
    {
        let proxied = Box::pin(read_proxy_header(&mut stream, peer, &server)).await?;
        peer = proxied.client.unwrap_or(peer);
        https |= proxied.used_tls;
        could_use_udp = false;
    }
    let client = Client {
        peer,
        tls,
        https,
        could_use_udp,
        private: port.private,
        destination: port.destination,
        activity,
        logins: Default::default(),
        server,
    };
    let stream = Socket::new(stream, (!client.tls).then(|| client.server.mirrors.clone()));
    let Some(acceptor) = port.tls else { return Some(choose_protocol(Speaking::new(stream, client))) };
    let mut stream = handshake(stream, acceptor, &client).await?;
    stream.get_mut().1.set_buffer_limit(Some(TLS_BATCH));
    Some(choose_protocol(Speaking::new(stream, client)))
}

fn handshake<'a>(
    stream: Socket,
    acceptor: TlsAcceptor,
    client: &'a Client,
) -> BoxFuture<'a, Option<Box<TlsStream<Socket>>>> {
    let server = &*client.server;
    let snapshot = server.snapshot.load();
    if client.private.is_none() && tls::depends_on_hello(&snapshot.config, &server.certificates) {
        return Box::pin(async move {
            let accepting = tls::accept_by_hello(
                stream,
                &acceptor,
                &server.certificates,
                &server.snapshot,
                &server.clock,
            );
            unless_stopping(server, accepting).await?.map(Box::new)
        });
    }
    let timeout = snapshot.config.limits.handshake_timeout;
    Box::pin(async move {
        let accepting = tokio::time::timeout(timeout, acceptor.accept(stream));
        Some(Box::new(unless_stopping(server, accepting).await?.ok()?.ok()?))
    })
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

fn choose_protocol(mut speaking: Speaking<impl Queue>) -> Stage {
    Stage(Box::pin(async move {
        Some(if speaking.is_http2().await? {
            Stage(Box::pin(speaking.http2().map(|()| None)))
        } else {
            speak_http1(speaking)
        })
    }))
}

fn speak_http1(speaking: Speaking<impl Queue>) -> Stage {
    Stage(Box::pin(speaking.http1().map(|resting| resting.map(rest))))
}

fn rest(resting: Resting<impl Queue>) -> Stage {
    Stage(Box::pin(
        resting.wait().map(|woken| woken.map(|(stream, client)| resume(Speaking::new(stream, client)))),
    ))
}

fn resume(speaking: Speaking<impl Queue>) -> Stage {
    Stage(Box::pin(async move {
        speaking.reserve_buffers().await?;
        Some(speak_http1(speaking))
    }))
}
