//! Taking the connections that earlier processes relay, each as if it had come to its own port.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use socket2::Socket;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::net::{Channel, unix};
use crate::server::conn::admission::Admission;
use crate::server::relay::{Destination, Ticket};
use crate::server::workers::Assignment;
use crate::server::{Port, ServerContext, Workers};

/// The ports that the relay leads to.
#[derive(Default)]
pub struct RelayedPorts(Mutex<Vec<Arc<Reachable>>>);

struct Reachable {
    port: Port,
    assign: Box<dyn Fn(usize) -> Option<Assignment> + Send + Sync>,
    closing: CancellationToken,
}

impl RelayedPorts {
    /// It is forgotten some time after `closing`.
    pub fn add(&self, port: Port, workers: &Workers, closing: &CancellationToken) {
        let mut all = self.0.lock();
        all.retain(|other| !other.closing.is_cancelled());
        all.push(Arc::new(Reachable {
            port,
            assign: Box::new(workers.assigner(None)),
            closing: closing.clone(),
        }));
    }

    /// It may be one that is closing. A connection that comes just as this process retires must still be taken, and passed on.
    fn find(&self, destination: &Destination) -> Option<Arc<Reachable>> {
        let all = self.0.lock();
        all.iter().rfind(|one| one.port.destination == *destination).cloned()
    }
}

pub fn accept_relayed(
    relay: Socket,
    ports: Arc<RelayedPorts>,
    runtime: &Handle,
    server: &Arc<ServerContext>,
) -> io::Result<()> {
    let _context = runtime.enter();
    let relay = Channel::new(relay)?;
    let own = server.clone();
    let accepting = async move {
        let mut admission = Admission::default();
        loop {
            if let Ok((Ticket { destination, peer, tls, could_use_udp }, Some(socket))) =
                relay.receive().await
                && let Some(found) = ports.find(&destination)
                && let Ok(stream) = unix::as_stream(socket)
            {
                let port = Port {
                    tls: None,
                    is_udp_possible: could_use_udp,
                    relayed_tls: Some(tls),
                    ..found.port.clone()
                };
                port.take(stream, admission.admit(&port, peer, &found.assign, &own).await, &own);
            }
        }
    };
    server.connections.spawn(server.draining.clone().run_until_cancelled_owned(accepting));
    Ok(())
}
