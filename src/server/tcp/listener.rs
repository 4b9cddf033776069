//! Accepting connections. Nothing that goes wrong with one, or with descriptors, ends the loop.

use std::io::{self, Write};
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::connection;
use crate::net::unix;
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
        let accepting = self.accept(Listener::new(listener)?, workers.assigner(None), server.clone());
        server.connections.spawn(closing.clone().run_until_cancelled_owned(accepting));
        Ok(())
    }

    async fn accept(
        self,
        listener: Listener,
        assign: impl Fn(usize) -> Option<Assignment>,
        server: Arc<ServerContext>,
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
            self.take(stream, admission.admit(&self, peer, &assign, &server).await, &server);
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
