//! Accepting connections. Nothing that goes wrong with one, or with descriptors, ends the loop.

use std::io::{self, Write};
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use socket2::{SockAddr, SockRef, Socket};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::connection;
use crate::net::unix;
use crate::server::bind::BACKLOG;
use crate::server::conn::admission::{Admission, Admitted};
use crate::server::workers::Assignment;
use crate::server::{Port, ServerContext, Workers};

const BUSY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 2\r\ncontent-length: 0\r\n\r\n";

enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    fn new(socket: Socket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        if socket.local_addr()?.is_unix() {
            UnixListener::from_std(OwnedFd::from(socket).into()).map(Self::Unix)
        } else {
            TcpListener::from_std(socket.into()).map(Self::Tcp)
        }
    }

    /// Gives the connections that the kernel has queued, which closing the socket would reset.
    fn close(self) -> Vec<(TcpStream, IpAddr)> {
        let socket = match &self {
            Self::Tcp(listener) => SockRef::from(listener),
            Self::Unix(listener) => SockRef::from(listener),
        };
        let queued = std::iter::from_fn(|| socket.accept().ok()).take(BACKLOG as usize);
        let adopt = |(stream, address): (Socket, SockAddr)| {
            let peer = address.as_socket().map_or(unix::PEER, |address| address.ip().to_canonical());
            stream.set_tcp_nodelay(true).ok();
            Some((unix::as_stream(stream).ok()?, peer))
        };
        queued.filter_map(adopt).collect()
    }

    async fn accept(&self) -> io::Result<(TcpStream, IpAddr)> {
        match self {
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                stream.set_nodelay(true).ok();
                Ok((stream, peer.ip().to_canonical()))
            }
            Self::Unix(listener) => {
                Ok((unix::as_stream(listener.accept().await?.0.into_std()?)?, unix::PEER))
            }
        }
    }
}

impl Port {
    /// It accepts until `closing`, which a stop must cancel too. Its connections go on after that.
    pub fn open(
        self,
        listener: Socket,
        workers: &Workers,
        server: &Arc<ServerContext>,
        closing: &CancellationToken,
    ) -> io::Result<()> {
        let _context = workers.first().enter();
        let listener = Listener::new(listener)?;
        let assign = workers.assigner(None);
        let (own, closing) = (server.clone(), closing.clone());
        server.connections.spawn(async move {
            closing.run_until_cancelled(self.accept(&listener, &assign, &own)).await;
            // At a stop or an upgrade, the queue is left to whichever process has the socket next.
            if !own.is_draining.load(SeqCst) {
                let mut admission = Admission::default();
                for (stream, peer) in listener.close() {
                    self.take(stream, admission.admit(&self, peer, &assign, &own).await, &own);
                }
            }
        });
        Ok(())
    }

    async fn accept(
        &self,
        listener: &Listener,
        assign: &impl Fn(usize) -> Option<Assignment>,
        server: &Arc<ServerContext>,
    ) {
        let mut failing = false;
        let mut admission = Admission::default();
        loop {
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!("cannot accept connections for now: {error}");
                    }
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            failing = false;
            self.take(stream, admission.admit(self, peer, assign, server).await, server);
        }
    }

    pub(super) fn take(&self, stream: TcpStream, admitted: Option<Admitted>, server: &Arc<ServerContext>) {
        match admitted {
            Some(admitted) => _ = self.hand_over(stream, admitted, server),
            None if self.tls.is_none() => _ = stream.into_std().and_then(|mut stream| stream.write(BUSY)),
            None => {}
        }
    }

    fn hand_over(
        &self,
        stream: TcpStream,
        (activity, runtime): Admitted,
        server: &Arc<ServerContext>,
    ) -> io::Result<()> {
        let stream = if runtime.id() == Handle::current().id() {
            stream
        } else {
            let stream = stream.into_std()?;
            let _context = runtime.enter();
            TcpStream::from_std(stream)?
        };
        let serving = connection::serve(stream, activity.clone(), self.clone(), server.clone());
        activity.set_task(server.connections.spawn_on(serving, &runtime).abort_handle());
        Ok(())
    }
}
