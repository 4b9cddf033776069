//! Accepting connections. Nothing that goes wrong with one, or with descriptors, ends the loop.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

use super::workers::Assignment;
use super::{Front, Port, Workers, connection};
use crate::observe::Count;

/// Private ports have a limit of their own, so that a flood of visitors cannot lock operators out.
const MAX_PRIVATE_CONNECTIONS: usize = 2048;
const BUSY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 2\r\ncontent-length: 0\r\n\r\n";

pub fn bind(address: SocketAddr, beside: &[SocketAddr]) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        // `[::]` takes IPv4 too, unless that is listed by itself.
        socket.set_only_v6(beside.iter().any(|other| other.is_ipv4() && other.port() == address.port()))?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(8192)?;
    Ok(socket.into())
}

impl Port {
    pub fn open(
        self,
        listener: std::net::TcpListener,
        workers: &Workers,
        front: &Arc<Front>,
    ) -> io::Result<()> {
        let _context = workers.first().enter();
        let accepting = self.accept(TcpListener::from_std(listener)?, workers.assigner(), front.clone());
        front.connections.spawn(front.draining.clone().run_until_cancelled_owned(accepting));
        Ok(())
    }

    async fn accept(
        self,
        listener: TcpListener,
        assign: impl Fn(usize) -> Option<Assignment>,
        front: Arc<Front>,
    ) {
        let mut failing = false;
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
            let public_limit = front.snapshot.load().config.limits.connections;
            let limit = if self.beside_visitors { public_limit } else { 0 };
            match assign(limit.saturating_add(self.private.as_ref().map_or(0, |_| MAX_PRIVATE_CONNECTIONS))) {
                Some(assignment) => _ = self.hand_over(stream, peer, assignment, &front),
                None => {
                    front.counters.add(Count::ConnectionsRefused, 1);
                    if self.tls.is_none() {
                        stream.into_std().and_then(|mut stream| stream.write(BUSY)).ok();
                    }
                }
            }
        }
    }

    fn hand_over(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
        assignment: Assignment,
        front: &Arc<Front>,
    ) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let runtime = assignment.runtime.clone();
        let stream = if assignment.index == 0 {
            stream
        } else {
            let (stream, _context) = (stream.into_std()?, runtime.enter());
            TcpStream::from_std(stream)?
        };
        let serving =
            connection::serve(stream, peer.ip().to_canonical(), self.clone(), front.clone(), assignment);
        front.connections.spawn_on(serving, &runtime);
        Ok(())
    }
}
